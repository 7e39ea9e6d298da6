//! `retain apply`

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use retain_engine::job::{Approval, SavedPlan, Task};
use retain_engine::policy::compile;
use retain_engine::report::Report;
use retain_engine::syntax::Source;
use retain_engine::{Host, Job, kinds};

use crate::context::Context;
use crate::exit::{Exit, note};
use crate::flags::{FormatArg, StoreArgs};
use crate::input::{is_lasting, load_job, open, source_from, unreadable};
use crate::running::{YesArg, conclude, confirm_and_execute};
use crate::unattended::metrics::MetricsArg;
use crate::unattended::{auto, notify};

/// Show what a policy does, ask, and do it.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A policy, or a plan that `retain plan --out` saved. A saved plan is planned again, and only the overlap runs.
    #[arg(value_name = "POLICY|PLAN")]
    file: PathBuf,
    #[command(flatten)]
    consent: YesArg,
    /// Remove shared sessions even if their remote copies cannot be revoked.
    #[arg(long)]
    force: bool,
    /// Go ahead although more goes than the limit allows, or the clock looks wrong.
    #[arg(long)]
    over_limit: bool,
    /// Run for the schedule of `retain auto on`, which is told how it went.
    #[arg(long, hide = true, requires = "yes", conflicts_with_all = ["over_limit", "force", "metrics"])]
    scheduled: bool,
    #[command(flatten)]
    metrics: MetricsArg,
    #[command(flatten)]
    output: FormatArg,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let Context { host, terminal } = context;
    let own = if args.scheduled { auto::begin_scheduled(host)? } else { host.clone() };
    let applied = apply(&args, &Context { host: own, terminal: terminal.clone() });
    if args.scheduled {
        auto::end_scheduled(applied.as_ref().map(|(_, report, _)| report), host);
    }
    args.metrics.record("apply", applied.as_ref().map(|(job, report, _)| (job, report)), host);
    let (job, report, policy) = applied?;
    conclude(&report, args.output.format, &StoreArgs::naming(&job, policy))
}

/// The job, what it did, and its policy's file.
fn apply(args: &Args, context: &Context) -> Result<(Job, Report, PathBuf)> {
    let (job, task, policy) = load(&args.file, &context.host)?;
    let run = job.begin(&task, "apply", &context.host)?;
    context.terminal.clear();
    for hold in run.new_holds() {
        note(&format!("the hold `{hold}` is now on record, and binds until an `until` ends it"));
    }
    let approval = Approval { force: args.force, over_limit: args.over_limit };
    let provenance = run.provenance().clone();
    let report = confirm_and_execute(run, args.consent.yes, approval, context)?;
    notify::receipt(&job, provenance, &report, &context.host);
    Ok((job, report, policy))
}

/// The job, its task, and its policy's file. `file` is read once, since it may be a pipe.
fn load(file: &Path, host: &Host) -> Result<(Job, Task, PathBuf)> {
    let job_of = |source: &Source, origin: &Path| anyhow::Ok(Job::new(compile(source, kinds())?, origin, host)?);
    let mut input = BufReader::new(open(file)?);
    // No policy begins with a brace.
    let start = input.fill_buf().with_context(|| unreadable(file))?;
    let skipped = if start.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    if !start[skipped..].trim_ascii_start().starts_with(b"{") {
        return Ok((job_of(&source_from(input, file)?, file)?, Task::Apply, file.to_owned()));
    }
    let mut json = Vec::new();
    input.read_to_end(&mut json).with_context(|| unreadable(file))?;
    let saved = SavedPlan::parse(&json[skipped..]).with_context(|| unreadable(file))?;
    let job = if is_lasting(&saved.policy) {
        load_job(&saved.policy, host)?
    } else {
        job_of(&Source::new(saved.policy.to_string_lossy(), saved.policy_text), &saved.policy)?
    };
    Ok((job, Task::ApplySaved(saved.report), saved.policy))
}
