//! `retain keep`

use anyhow::Result;
use jiff::Timestamp;
use retain_engine::job::{Approval, KeepRequest, Task};
use retain_engine::policy::parse_end;

use crate::args::run::RunArgs;
use crate::console::exit::{Exit, Usage};
use crate::run::context::Context;
use crate::run::gate::Gate;
use crate::run::outcome::print_outcome;

/// Keep sessions from every command and policy, and back them up against the agent's own cleanup.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// These sessions, each with its subagents and continuations.
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    /// Why they are kept.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Keep them through this day. By default, until `--remove`.
    #[arg(long, value_name = "DATE", value_parser = parse_end)]
    until: Option<Timestamp>,
    /// Stop keeping them, so that policies apply to them again.
    #[arg(long, conflicts_with_all = ["reason", "until"])]
    remove: bool,
    #[command(flatten)]
    common: RunArgs,
}

pub(super) fn run(Args { ids, reason, until, remove, common }: Args, context: &Context) -> Result<Exit> {
    let host = &context.host;
    if until.is_some_and(|until| until <= host.now) {
        return Err(Usage("`--until` is in the past; give a later date, or end a keep with `--remove`".into()).into());
    }
    let job = common.stores.job(host)?;
    // In a script, `s1` must never come to mean `s10`.
    let ids = if remove && common.consent.yes { ids } else { job.whole_ids(&ids, host)? }.into_iter().collect();
    let gate = Gate::at_terminal(common.consent.yes, Approval::default(), context);
    let (task, command, mut gate) = if remove {
        (Task::Release(ids), "keep --remove", gate.asking("Stop keeping them?".to_owned()))
    } else {
        (Task::Keep(KeepRequest { ids, reason, until }), "keep", gate)
    };
    let report = gate.execute(job.begin(&task, command, host)?)?;
    print_outcome(&report, common.output.format, &common.stores)
}
