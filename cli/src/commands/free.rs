//! `retain free`

use anyhow::Result;
use retain_engine::job::{Approval, Task};
use retain_engine::one_off::{Free, FreeRequest};
use retain_engine::report::Report;
use retain_engine::syntax::parse_size;

use crate::args::run::RunArgs;
use crate::console::exit::{Exit, note};
use crate::render::words::{counted, is_trivial, size};
use crate::run::context::Context;
use crate::run::gate::Gate;
use crate::run::outcome::print_outcome;

/// OpenCode Desktop needs each project's last session at launch.
const KEEP_LAST_IN: [&str; 1] = ["opencode"];

/// Free this much disk space with the least harm. No session is deleted: the longest idle go to the trash.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// How much, such as 500MB or 10GiB.
    #[arg(value_parser = parse_size)]
    size: u64,
    /// Print the policy that keeps the stores this small, and change nothing.
    #[arg(long)]
    emit_policy: bool,
    #[command(flatten)]
    common: RunArgs,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let host = &context.host;
    let RunArgs { stores, consent, output } = &args.common;
    let free = Free::new(stores.job(host)?, FreeRequest { bytes: args.size, keep_last_in: &KEEP_LAST_IN }, host)?;
    context.terminal.clear();
    if args.emit_policy {
        free.job.expect_whole_layouts()?;
        return output.show_text("policy", &free.policy_text).map(|()| Exit::Done);
    }
    let run = free.job.begin(&Task::Apply, "free", host)?;
    if !consent.yes && run.report().has_work() {
        context.terminal.clear();
        shortfall(run.report(), args.size).inspect(|text| note(text));
    }
    let report = Gate::at_terminal(consent.yes, Approval::default(), context).execute(run)?;
    let exit = print_outcome(&report, output.format, stores)?;
    shortfall(&report, args.size).filter(|_| !report.interrupted).inspect(|text| note(text));
    Ok(exit)
}

/// That a plan or a run does not reach `goal`, and what would free more.
fn shortfall(report: &Report, goal: u64) -> Option<String> {
    let totals = report.totals;
    if totals.bytes_returned >= goal {
        return None;
    }
    let mut ways = Vec::new();
    if report.failed() {
        ways.push(
            "fix the errors above; on a disk with no room at all, delete any file of a few MiB and run this again"
                .into(),
        );
    }
    if !is_trivial(totals.bytes_waiting) {
        ways.push(format!("stop the agents and run `retain optimize`, for {}", size(totals.bytes_waiting)));
    }
    let purge = "`retain trash purge --all` deletes the trash for good";
    ways.push(match totals.bytes_bundled {
        bytes if is_trivial(bytes) => purge.to_owned(),
        bytes => format!("{purge}, for at least {}", size(bytes)),
    });
    if totals.kept > 0 {
        ways.push(format!("`retain rm ID` deletes one of the {} that stay", counted(totals.kept, "session")));
    }
    ways.push("`retain status` shows what else uses the space".to_owned());
    let gain = size(totals.bytes_returned);
    let outcome =
        if report.applied { format!("this run freed {gain}") } else { format!("this plan frees about {gain}") };
    Some(format!(
        "retain cannot reach {} without deleting sessions: {outcome}. For more:\n- {}",
        size(goal),
        ways.join("\n- ")
    ))
}
