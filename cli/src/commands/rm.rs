//! `retain rm`

use anyhow::{Result, anyhow};
use clap::builder::NonEmptyStringValueParser;
use retain_engine::Refusal;
use retain_engine::one_off::{Remove, RemoveRequest};
use retain_engine::report::Report;

use crate::args::ids::whole_ids;
use crate::args::protections::ProtectionArgs;
use crate::args::run::RunArgs;
use crate::console::exit::{self, Exit, Usage};
use crate::run::context::Context;
use crate::run::gate::Gate;
use crate::run::outcome::print_outcome;

/// Delete sessions, each with its subagents and continuations. If one cannot be deleted, none is.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The sessions' ids. Without `--yes`, or with `--trash`, a beginning that no other id has will do.
    #[arg(value_name = "ID", required_unless_present = "user")]
    ids: Vec<String>,
    /// All the sessions of the user with this id, in the store, the trash and the backups.
    #[arg(long, conflicts_with = "ids", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// Leave the user's sessions that are under a hold, and take the others.
    #[arg(long, requires = "user")]
    skip_held: bool,
    /// Why, such as the number of a request. It goes into the receipt.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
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
    // Where only whole ids count, looking up a short one can wait until it has been refused.
    let destroys_unasked = consent.yes && !args.trash;
    let ids = if destroys_unasked { args.ids.clone() } else { whole_ids(&job, &args.ids, false, host)? };
    let include = args.protections.lifted();
    let request = RemoveRequest {
        ids: ids.into_iter().collect(),
        user: args.user,
        skip_held: args.skip_held,
        reason: args.reason,
        to_trash: args.trash,
        erase: args.erase,
        include,
    };
    let remove = Remove::new(job, request, host)
        .or_else(|error| whole_ids(&stores.job(host)?, &args.ids, destroys_unasked, host).and(Err(error.into())))?;
    let can_have_learnt = remove.job.locations().iter().any(|store| &*store.kind == "zuno");
    if can_have_learnt && !args.keep_derived_experiences && !args.cleanup_derived_experiences {
        let usage = "say what happens to the Experiences that Zuno derived from these sessions: pass \
                     `--keep-derived-experiences` or `--cleanup-derived-experiences`";
        return Err(Usage(usage.into()).into());
    }
    let mut gate = Gate::at_terminal(consent.yes, args.protections.approval(), context);
    let run = remove.begin(host).inspect_err(|_| gate.deliver(&remove.job, host))?;
    if args.cleanup_derived_experiences && has_experiences(run.report()) {
        let why = "Zuno has derived Experiences from these sessions, and only a running Zuno can withdraw what was \
                   built on them. Delete the sessions there, or pass `--keep-derived-experiences`. Nothing was changed";
        return Err(run.refuse(Refusal::Unsafe(why.into())).into());
    }
    let report = gate.execute(run)?;
    // A session that came into use at the last moment is still there, which is not what was asked.
    let is_complete = remove.check(&report).is_ok() && remove.doubts().is_empty();
    for doubt in remove.doubts() {
        exit::report(anyhow!("the user may have more sessions: {doubt}"));
    }
    print_outcome(&report, output.format, stores).map(|exit| if is_complete { exit } else { Exit::Failed })
}

fn has_experiences(plan: &Report) -> bool {
    let mut detached = plan.stores.iter().flat_map(|store| &store.detached);
    detached.any(|detach| detach.table == "experience_record" && detach.rows > 0)
}
