//! `retain auto`

use anyhow::{Result, bail, ensure};
use retain_engine::job::{Approval, Task};

use crate::context::Context;
use crate::exit::Exit;
use crate::flags::{Format, StoreArgs};
use crate::output::print;
use crate::running::{Gate, YesArg, conclude, failure};
use crate::unattended::auto::{self, Proposal};
use crate::unattended::cleanup::{Cleanup, PolicyArgs};
use crate::unattended::schedule::Scheduler;
use crate::unattended::show;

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
    let host = &context.host;
    let cleanup = Cleanup::of(&on.policy.stores(), host)?;
    let approval = Approval { force: false, over_limit: on.over_limit };
    // It asks also when nothing is due today: the consent is for every day to come.
    let mut gate = Gate::at_terminal(on.consent.yes, approval, context).asking(question(&cleanup));
    let proposal = Proposal::new(&cleanup, on.scheduler, &gate, host)?;
    let report = gate.apply(&cleanup.job, &Task::Apply, host)?;
    if format == Format::Table {
        let stores =
            if cleanup.is_new { on.policy.stores() } else { StoreArgs::naming(&cleanup.job, cleanup.file.clone()) };
        let exit = conclude(&report, format, &stores)?;
        print("\n")?;
        ensure!(exit == Exit::Done, NOT_SCHEDULED);
    } else if let Some(why) = failure(&report) {
        bail!("{NOT_SCHEDULED}: {why}");
    }
    proposal.turn_on(host)?;
    show::standing(format, host).map(|()| Exit::Done)
}

fn question(Cleanup { file, is_new, .. }: &Cleanup) -> String {
    let file = file.display();
    if *is_new {
        format!("Save a 90-day trash policy as `{file}`, and apply it now and every day without asking?")
    } else {
        format!("Apply `{file}` now, and every day without asking?")
    }
}
