//! `retain plan`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use retain_engine::session::FactSet;

use super::Context;
use crate::context::{FormatArg, load_job};
use crate::exit::Exit;
use crate::running::conclude;

/// Preview what a policy does. Nothing is changed.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The policy's file.
    policy: PathBuf,
    /// Save the plan, for `retain apply FILE`.
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Exit with 4 if a session is due or overdue.
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    output: FormatArg,
}

pub(super) fn run(args: Args, Context { host, terminal }: &Context) -> Result<Exit> {
    let job = load_job(&args.policy, host)?;
    let plan = job.saved_plan(job.plan(FactSet::default(), host));
    terminal.clear();
    if let Some(out) = &args.out {
        std::fs::write(out, serde_json::to_vec(&plan)?).with_context(|| format!("cannot write `{}`", out.display()))?;
    }
    Ok(match conclude(&plan.report, args.output.format)? {
        Exit::Done if args.check && plan.report.has_due() => Exit::Due,
        exit => exit,
    })
}
