//! `retain auto`

use anyhow::{Result, bail, ensure};
use retain_engine::job::{Approval, Task};

use crate::args::run::YesArg;
use crate::args::shared::{Format, StoreArgs};
use crate::auto::answer::{self, PendingSchedule};
use crate::auto::policy::{AutoPolicy, PolicyArgs};
use crate::auto::schedule::Scheduler;
use crate::console::exit::Exit;
use crate::console::output::print;
use crate::render::auto_status;
use crate::run::context::Context;
use crate::run::gate::Gate;
use crate::run::outcome::{failure_reason, print_outcome};

const NOT_SCHEDULED: &str = "the first run did not succeed, so nothing was scheduled";

/// Turn daily cleanup on or off, or see how it is going.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// How results are printed.
    #[arg(long, global = true, value_enum, default_value_t)]
    format: Format,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show a policy's plan, apply it once, and then have it applied every day.
    On(On),
    /// Remove the schedule, and never ask again.
    Off,
    /// Do not ask for 7 days.
    Later,
    /// Show whether cleanup is on, and how the last scheduled run went. This is the default.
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
    /// Let the first run exceed the policy's limit. Scheduled runs never do.
    #[arg(long)]
    over_limit: bool,
}

impl On {
    /// `auto on` with no flags.
    pub(super) fn asking(policy: PolicyArgs) -> Self {
        Self { policy, scheduler: None, consent: YesArg { yes: false }, over_limit: false }
    }
}

pub(super) fn run(Args { command, format }: Args, context: &Context) -> Result<Exit> {
    match command.unwrap_or(Command::Status) {
        Command::On(on) => return turn_on(on, format, context),
        Command::Off => answer::turn_off(&context.host)?,
        Command::Later => answer::snooze(&context.host)?,
        Command::Status => {}
    }
    auto_status::print(format, &context.host).map(|()| Exit::Done)
}

pub(super) fn turn_on(on: On, format: Format, context: &Context) -> Result<Exit> {
    let host = &context.host;
    let cleanup = AutoPolicy::of(&on.policy.stores(), host)?;
    let approval = Approval { force: false, over_limit: on.over_limit };
    // It asks also when nothing is due today: the consent is for every day to come.
    let mut gate = Gate::at_terminal(on.consent.yes, approval, context).asking(question(&cleanup));
    let proposal = PendingSchedule::new(&cleanup, on.scheduler, &gate, host)?;
    let report = gate.apply(&cleanup.job, &Task::Apply, host)?;
    if format == Format::Table {
        let stores =
            if cleanup.is_new { on.policy.stores() } else { StoreArgs::naming(&cleanup.job, cleanup.file.clone()) };
        let exit = print_outcome(&report, format, &stores)?;
        print("\n")?;
        ensure!(exit == Exit::Done, NOT_SCHEDULED);
    } else if let Some(why) = failure_reason(&report) {
        bail!("{NOT_SCHEDULED}: {why}");
    }
    proposal.turn_on(host)?;
    auto_status::print(format, host).map(|()| Exit::Done)
}

fn question(AutoPolicy { file, is_new, .. }: &AutoPolicy) -> String {
    let file = file.display();
    if *is_new {
        format!(
            "Save the default policy as `{file}`, and trash sessions unused for 90 days now and every day without asking?"
        )
    } else {
        format!("Apply `{file}` now, and every day without asking?")
    }
}
