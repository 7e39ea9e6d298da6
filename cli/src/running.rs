//! The gate before every change to a store: show what will happen, ask, and only then do it.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use retain_engine::job::Approval;
use retain_engine::report::Report;
use retain_engine::{Refusal, Run};

use crate::commands::Context;
use crate::context::{Format, print, print_json};
use crate::exit::Exit;
use crate::render;

/// `--yes`
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct YesArg {
    /// Do not ask. Without a terminal, nothing changes unless this is given.
    #[arg(long, short)]
    pub(crate) yes: bool,
}

/// Executes a run that `yes`, or a person at a terminal, has agreed to.
pub(crate) fn confirm_and_execute(run: Run, yes: bool, mut approval: Approval, context: &Context) -> Result<Report> {
    context.terminal.clear();
    if !yes && run.report().has_work() {
        ask(&run)?;
        approval.over_limit = true;
    }
    context.terminal.catch_interrupts()?;
    let report = run.execute(approval);
    context.terminal.clear();
    Ok(report?)
}

fn ask(run: &Run) -> Result<()> {
    let mut screen = anstream::stderr();
    write!(screen, "{}", render::report(run.report()))?;
    if !io::stdin().is_terminal() {
        return Err(
            Refusal::Unsafe("there is no terminal to ask at, so nothing was changed; pass `--yes`".into()).into()
        );
    }
    for alarm in run.alarms() {
        writeln!(screen, "Careful: {}", render::plain(alarm))?;
    }
    write!(screen, "Go ahead? [y/N] ")?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer).is_ok() && ["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
        return Ok(());
    }
    Err(Refusal::Unsafe("cancelled; nothing was changed".into()).into())
}

/// Prints the report of a run, and says how the command ends.
pub(crate) fn conclude(report: &Report, format: Format) -> Result<Exit> {
    match format {
        Format::Table => print(&render::report(report))?,
        Format::Json => print_json(report)?,
    }
    Ok(Exit::failed_if(report.failed() || report.interrupted))
}
