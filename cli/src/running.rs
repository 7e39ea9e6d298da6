//! The gate before every change to a store: show what will happen, ask, and only then do it.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use retain_engine::job::{Approval, Task};
use retain_engine::report::Report;
use retain_engine::{Refusal, Run};

use crate::context::Context;
use crate::exit::{Exit, complain, complain_unless_seen, note};
use crate::flags::{Format, FormatArg, StoreArgs};
use crate::output::{print, print_json};
use crate::render;
use crate::render::page::Page;
use crate::render::style::{STRONG, WARNING, paint};

/// `--yes`
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct YesArg {
    /// Do not ask. Without a terminal, nothing changes unless this is given.
    #[arg(long, short)]
    pub(crate) yes: bool,
}

/// The flags of every command that changes stores and takes no policy.
#[derive(Debug, clap::Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) stores: StoreArgs,
    #[command(flatten)]
    pub(crate) consent: YesArg,
    #[command(flatten)]
    pub(crate) output: FormatArg,
}

impl RunArgs {
    /// Plans `task`, asks, does it, and prints what was done. `command` is what the receipt calls it.
    pub(crate) fn perform(&self, task: &Task, command: &str, context: &Context) -> Result<Exit> {
        let job = self.stores.job(&context.host)?;
        let run = job.begin(task, command, &context.host)?;
        let report = confirm_and_execute(run, self.consent.yes, Approval::default(), context)?;
        conclude(&report, self.output.format, &self.stores)
    }
}

/// Executes a run that `yes`, or a person at a terminal, has agreed to.
pub(crate) fn confirm_and_execute(run: Run, yes: bool, mut approval: Approval, context: &Context) -> Result<Report> {
    context.terminal.clear();
    let has_open_alarm = !run.alarms().is_empty() && !approval.over_limit;
    if !yes && (run.report().has_work() || has_open_alarm) {
        ask(&run, "Go ahead?")?;
        approval.over_limit = true;
    } else if !run.report().has_work() {
        announce_holds(&run);
    }
    context.terminal.catch_interrupts()?;
    let report = run.execute(approval);
    context.terminal.clear();
    Ok(report?)
}

/// A run that changes nothing else has still recorded its policy's holds.
fn announce_holds(run: &Run) {
    for hold in run.new_holds() {
        note(&format!("the hold `{hold}` is now on record, and binds until an `until` ends it"));
    }
}

/// Refuses where nobody can be asked. Standard input is not read.
pub(crate) fn expect_terminal() -> Result<()> {
    let refusal = || Refusal::Unsafe("there is no terminal to ask at, so nothing was changed; pass `--yes`".into());
    if io::stdin().is_terminal() { Ok(()) } else { Err(refusal().into()) }
}

/// Shows the plan, and refuses unless a person answers `question` with yes.
pub(crate) fn ask(run: &Run, question: &str) -> Result<()> {
    let mut screen = anstream::stderr();
    writeln!(screen, "{}", render::report(run.report()))?;
    announce_holds(run);
    expect_terminal()?;
    let mut page = Page::new();
    for alarm in run.alarms().iter().take(3) {
        page.labelled(0, WARNING, "Careful", alarm);
    }
    let totals = run.report().totals;
    let stakes =
        if totals.deleted + totals.purged > 0 { "What is deleted or purged cannot be brought back. " } else { "" };
    write!(screen, "{}{stakes}{} [y/N] ", page.finish(), paint(STRONG, question))?;
    let mut answer = String::new();
    let is_answered = io::stdin().read_line(&mut answer).is_ok() && answer.ends_with('\n');
    let is_agreed = is_answered && is_yes(&answer);
    // An empty line before the report, or the line break that was never typed.
    if is_agreed || !is_answered {
        writeln!(screen)?;
    }
    if is_agreed { Ok(()) } else { Err(Refusal::Unsafe("cancelled; nothing was changed".into()).into()) }
}

pub(crate) fn is_yes(answer: &str) -> bool {
    matches!(&*answer.trim().to_lowercase(), "y" | "yes")
}

/// Prints the report of a run on `stores`, with the way back, and says how the command ends.
pub(crate) fn conclude(report: &Report, format: Format, stores: &StoreArgs) -> Result<Exit> {
    match format {
        Format::Table => print(&render::next_step::outcome(report, &stores.flags()))?,
        Format::Json => print_json(report)?,
    }
    Ok(exit_for(report, format == Format::Table))
}

/// Repeats the errors of single stores on standard error, and says how the command ends.
/// `has_shown_errors` says that what was printed has them in words, as a table does.
pub(crate) fn exit_for(report: &Report, has_shown_errors: bool) -> Exit {
    let errors = report.stores.iter().filter_map(|store| Some((&*store.path, store.error.as_deref()?)));
    let exit = if has_shown_errors { complain_unless_seen(errors) } else { complain(errors) };
    if report.interrupted { Exit::Failed } else { exit }
}

/// Why a run that has a report did not succeed.
pub(crate) fn failure(report: &Report) -> Option<String> {
    let errors = report.stores.iter().filter_map(|store| Some(format!("{}: {}", store.name, store.error.as_ref()?)));
    let stopped = report.interrupted.then(|| "it was asked to stop".to_owned());
    errors.chain(stopped).reduce(|all, next| format!("{all}; {next}"))
}
