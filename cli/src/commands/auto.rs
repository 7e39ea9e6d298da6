//! `retain auto`

use anyhow::{Result, bail, ensure};
use retain_engine::job::{Approval, Task};

use crate::context::Context;
use crate::exit::Exit;
use crate::flags::Format;
use crate::output::print;
use crate::running::{YesArg, ask, conclude, confirm_and_execute, failure};
use crate::unattended::auto::{self, Proposal};
use crate::unattended::cleanup::{Cleanup, PolicyArgs};
use crate::unattended::schedule::Scheduler;
use crate::unattended::{notify, show};

const NOT_SCHEDULED: &str = "the first run did not succeed, so nothing was scheduled";

/// Turn daily cleanup on or off, or see how it is going.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    answer: Option<Answer>,
    /// How results are printed.
    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
}

#[derive(Debug, clap::Subcommand)]
enum Answer {
    /// Show a policy's plan, apply it once, and then have it applied every day.
    On(On),
    /// Remove the schedule, and never ask again.
    Off,
    /// Do not ask for 7 days.
    Later,
    /// Show the answer, and how the last scheduled run went. This is the default.
    Status,
}

#[derive(Debug, clap::Args)]
pub(super) struct On {
    #[command(flatten)]
    policy: PolicyArgs,
    /// What starts the daily run. By default launchd on macOS, systemd where the user has it, and otherwise cron.
    #[arg(long, value_enum)]
    scheduler: Option<Scheduler>,
    #[command(flatten)]
    consent: YesArg,
    /// Let the first run go past the policy's limit. Scheduled runs never do.
    #[arg(long)]
    over_limit: bool,
}

impl On {
    /// `auto on` with no flags.
    pub(super) fn asking(policy: PolicyArgs) -> Self {
        Self { policy, scheduler: None, consent: YesArg { yes: false }, over_limit: false }
    }
}

pub(super) fn run(Args { answer, format }: Args, context: &Context) -> Result<Exit> {
    match answer.unwrap_or(Answer::Status) {
        Answer::On(on) => return turn_on(on, format, context),
        Answer::Off => auto::turn_off(&context.host)?,
        Answer::Later => auto::snooze(&context.host)?,
        Answer::Status => {}
    }
    show::standing(format, &context.host).map(|()| Exit::Done)
}

pub(super) fn turn_on(on: On, format: Format, context: &Context) -> Result<Exit> {
    let stores = on.policy.stores();
    let host = &context.host;
    let cleanup = Cleanup::of(&stores, host)?;
    let proposal = Proposal::new(&cleanup, on.scheduler, host)?;
    let run = cleanup.job.begin(&Task::Apply, "apply", host)?;
    // Also when nothing is due today: the consent is for every day to come.
    if !on.consent.yes {
        let what = if cleanup.is_new { "a 90-day trash policy" } else { "this policy" };
        context.terminal.clear();
        ask(&run, &format!("Apply {what} now, and every day without asking?"))?;
    }
    let provenance = run.provenance().clone();
    let approval = Approval { force: false, over_limit: on.over_limit || !on.consent.yes };
    let report = confirm_and_execute(run, true, approval, context)?;
    notify::receipt(&cleanup.job, provenance, &report, host);
    if format == Format::Table {
        let exit = conclude(&report, format, &stores)?;
        print("\n")?;
        ensure!(exit == Exit::Done, NOT_SCHEDULED);
    } else if let Some(why) = failure(&report) {
        bail!("{NOT_SCHEDULED}: {why}");
    }
    proposal.turn_on(host)?;
    show::standing(format, host).map(|()| Exit::Done)
}
