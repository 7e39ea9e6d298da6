//! The gate before every change to a store: show what will happen, ask, and only then do it.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use retain_engine::job::{Approval, Task};
use retain_engine::report::Report;
use retain_engine::{Host, Job, Refusal, Run};

use super::context::Context;
use super::notify;
use crate::console::exit::note;
use crate::console::progress::Terminal;
use crate::render::screen::Screen;
use crate::render::style::{STRONG, WARNING, paint};
use crate::{receipts, render};

/// Whether a run has been agreed to, and if not, when to ask.
enum Consent {
    /// By `--yes`, by a request to the server, or at the prompt.
    Given,
    /// A run that changes nothing needs none.
    AskIfNeeded,
    /// This question is asked even if nothing is due.
    Ask(String),
}

/// The one way from a plan to a change, for the terminal, the server and the schedule.
pub(crate) struct Gate<'a> {
    consent: Consent,
    approval: Approval,
    /// The server has none.
    terminal: Option<&'a Terminal>,
}

impl<'a> Gate<'a> {
    /// For a command, which asks unless it has `--yes`.
    pub(crate) fn at_terminal(yes: bool, approval: Approval, context: &'a Context) -> Self {
        let consent = if yes { Consent::Given } else { Consent::AskIfNeeded };
        Self { consent, approval, terminal: Some(&context.terminal) }
    }

    /// For a request that carries its consent.
    pub(crate) fn agreed(approval: Approval) -> Self {
        Self { consent: Consent::Given, approval, terminal: None }
    }

    /// Unless consent is given, asks `question`, and also when the run changes nothing.
    pub(crate) fn asking(self, question: String) -> Self {
        if self.is_agreed() { self } else { Self { consent: Consent::Ask(question), ..self } }
    }

    /// Applies a policy: plans `task`, asks, executes it, and tells the policy's `notify` lines how that ended.
    pub(crate) fn apply(&mut self, job: &Job, task: &Task, host: &Host) -> Result<Report> {
        let mut attempt = || {
            let run = job.begin(task, "apply", host).inspect_err(|_| self.deliver(job, host))?;
            let provenance = run.provenance().clone();
            anyhow::Ok((provenance, self.execute(run)?))
        };
        let (provenance, report) = attempt().inspect_err(|error| self.notify_failure(job, error, host))?;
        notify::receipt(job, provenance, &report, host);
        Ok(report)
    }

    /// Tells the `notify` lines of an error, but only after consent: they can run any program.
    pub(crate) fn notify_failure(&self, job: &Job, error: &anyhow::Error, host: &Host) {
        if self.is_agreed() {
            notify::failure(job, error, host);
        }
    }

    /// Asks where that is needed, executes `run`, and delivers its receipts.
    pub(crate) fn execute(&mut self, run: Run) -> Result<Report> {
        let (job, host) = run.job_and_host();
        if let Some(terminal) = self.terminal {
            terminal.clear();
            if let Err(error) = self.confirm(&run) {
                return Err(error.downcast().map_or_else(|error| error, |refusal| run.refuse(refusal).into()));
            }
            terminal.catch_interrupts()?;
        }
        let report = run.execute(self.approval);
        self.terminal.inspect(|terminal| terminal.clear());
        receipts::deliver(job, host);
        Ok(report?)
    }

    /// Delivers the receipt of a run that was refused before anyone was asked, if it had consent.
    pub(crate) fn deliver(&self, job: &Job, host: &Host) {
        if self.is_agreed() {
            receipts::deliver(job, host);
        }
    }

    fn confirm(&mut self, run: &Run) -> Result<()> {
        let has_work = run.report().has_work();
        let has_open_alarm = !run.alarms().is_empty() && !self.approval.over_limit;
        match &self.consent {
            Consent::Ask(question) => ask(run, question)?,
            Consent::AskIfNeeded if has_work || has_open_alarm => ask(run, "Go ahead?")?,
            _ => {
                if !has_work {
                    announce_holds(run);
                }
                return Ok(());
            }
        }
        // The prompt has shown the alarms.
        self.approval.over_limit = true;
        self.consent = Consent::Given;
        Ok(())
    }

    fn is_agreed(&self) -> bool {
        matches!(self.consent, Consent::Given)
    }
}

/// A run that changes nothing else has still recorded its policy's holds.
fn announce_holds(run: &Run) {
    for hold in run.new_holds() {
        note(&format!(
            "the hold `{hold}` is now recorded in the store, and stays in force until its `until` date, even if it is removed from the policy"
        ));
    }
}

/// Refuses where nobody can be asked. Standard input is not read.
pub(crate) fn expect_terminal() -> Result<()> {
    let refusal = || Refusal::Unsafe("there is no terminal to ask at, so nothing was changed; pass `--yes`".into());
    if io::stdin().is_terminal() { Ok(()) } else { Err(refusal().into()) }
}

/// Shows the plan, and refuses unless a person answers `question` with yes.
fn ask(run: &Run, question: &str) -> Result<()> {
    let mut stderr = anstream::stderr();
    writeln!(stderr, "{}", render::report(run.report()))?;
    announce_holds(run);
    expect_terminal()?;
    let mut screen = Screen::new();
    for alarm in run.alarms().iter().take(3) {
        screen.labelled(0, WARNING, "Careful", alarm);
    }
    let totals = run.report().totals;
    let stakes = if totals.deleted + totals.purged > 0 { "Deleted sessions cannot be restored. " } else { "" };
    write!(stderr, "{}{stakes}{} [y/N] ", screen.finish(), paint(STRONG, render::plain(question)))?;
    let mut answer = String::new();
    let is_answered = io::stdin().read_line(&mut answer).is_ok() && answer.ends_with('\n');
    let is_agreed = is_answered && is_yes(&answer);
    // An empty line before the report, or the line break that was never typed.
    if is_agreed || !is_answered {
        writeln!(stderr)?;
    }
    if is_agreed { Ok(()) } else { Err(Refusal::Unsafe("cancelled; nothing was changed".into()).into()) }
}

pub(crate) fn is_yes(answer: &str) -> bool {
    matches!(&*answer.trim().to_lowercase(), "y" | "yes")
}
