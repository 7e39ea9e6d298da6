//! `retain rm`

use anyhow::Result;
use retain_engine::Refusal;
use retain_engine::job::Task;
use retain_engine::one_off::{Remove, RemoveRequest};
use retain_engine::report::Report;

use crate::args::ids::whole_ids;
use crate::args::protections::ProtectionArgs;
use crate::args::run::RunArgs;
use crate::console::exit::{Exit, Usage};
use crate::run::context::Context;
use crate::run::gate::Gate;
use crate::run::outcome::print_outcome;

/// Delete sessions, each with its subagents and continuations. If one cannot be deleted, none is.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The sessions' ids. Without `--yes`, or with `--trash`, a beginning that no other id has will do.
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    /// Move them to the trash for 30 days instead.
    #[arg(long, conflicts_with = "erase")]
    trash: bool,
    /// Also remove every trace from unused database pages, logs, search indexes and the trash.
    #[arg(long)]
    erase: bool,
    /// Zuno: keep what the project has learnt from them. Zuno needs this flag or the next.
    #[arg(long, conflicts_with = "cleanup_derived_experiences")]
    keep_derived_experiences: bool,
    /// Zuno: go ahead only if the project has learnt nothing from them.
    #[arg(long)]
    cleanup_derived_experiences: bool,
    #[command(flatten)]
    common: RunArgs,
    #[command(flatten)]
    protections: ProtectionArgs,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let host = &context.host;
    let RunArgs { stores, consent, output } = &args.common;
    let job = stores.job(host)?;
    let ids = whole_ids(&job, &args.ids, consent.yes && !args.trash, host)?.into_iter().collect();
    let include = args.protections.lifted();
    let request = RemoveRequest { ids, to_trash: args.trash, erase: args.erase, include };
    let remove = Remove::new(job, request, host)?;
    let can_have_learnt = remove.job.locations().iter().any(|store| &*store.kind == "zuno");
    if can_have_learnt && !args.keep_derived_experiences && !args.cleanup_derived_experiences {
        let usage = "say what happens to the Experiences that Zuno derived from these sessions: pass \
                     `--keep-derived-experiences` or `--cleanup-derived-experiences`";
        return Err(Usage(usage.into()).into());
    }
    let run = remove.job.begin(&Task::Apply, "rm", host)?;
    remove.check(run.report())?;
    if args.cleanup_derived_experiences && has_experiences(run.report()) {
        let why = "Zuno has derived Experiences from these sessions, and only a running Zuno can withdraw what was \
                   built on them. Delete the sessions there, or pass `--keep-derived-experiences`. Nothing was changed";
        return Err(Refusal::Unsafe(why.into()).into());
    }
    let report = Gate::at_terminal(consent.yes, args.protections.approval(), context).execute(run)?;
    // A session that came into use at the last moment is still there, which is not what was asked.
    let is_complete = remove.check(&report).is_ok();
    print_outcome(&report, output.format, stores).map(|exit| if is_complete { exit } else { Exit::Failed })
}

fn has_experiences(plan: &Report) -> bool {
    let mut detached = plan.stores.iter().flat_map(|store| &store.detached);
    detached.any(|detach| detach.table == "experience_record" && detach.rows > 0)
}
