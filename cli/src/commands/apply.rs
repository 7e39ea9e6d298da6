//! `retain apply`

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use retain_engine::job::{Approval, SavedPlan, Task};
use retain_engine::policy::compile;
use retain_engine::syntax::Source;
use retain_engine::{Host, Job, kinds};

use super::Context;
use crate::context::{FormatArg, load_job};
use crate::exit::Exit;
use crate::running::{YesArg, conclude, confirm_and_execute};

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
    #[command(flatten)]
    output: FormatArg,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let (job, task) = load(&args.file, &context.host)?;
    let run = job.begin(&task, "apply", &context.host)?;
    let approval = Approval { force: args.force, over_limit: args.over_limit };
    conclude(&confirm_and_execute(run, args.consent.yes, approval, context)?, args.output.format)
}

fn load(file: &Path, host: &Host) -> Result<(Job, Task)> {
    let unreadable = || format!("cannot read `{}`", file.display());
    let mut first = Vec::new();
    std::fs::File::open(file).and_then(|file| file.take(64).read_to_end(&mut first)).with_context(unreadable)?;
    // No policy begins with a brace.
    if !first.trim_ascii_start().starts_with(b"{") {
        return Ok((load_job(file, host)?, Task::Apply));
    }
    let saved = SavedPlan::parse(&std::fs::read(file).with_context(unreadable)?).with_context(unreadable)?;
    let job = if saved.policy.is_file() {
        load_job(&saved.policy, host)?
    } else {
        Job::new(
            compile(&Source::new(saved.policy.to_string_lossy(), saved.policy_text), kinds())?,
            &saved.policy,
            host,
        )?
    };
    Ok((job, Task::ApplySaved(saved.report)))
}
