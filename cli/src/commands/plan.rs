//! `retain plan`

use std::path::PathBuf;

use anyhow::Result;
use retain_engine::session::{FactName, FactSet};

use crate::context::Context;
use crate::exit::Exit;
use crate::files::write_file;
use crate::flags::ReviewFormat;
use crate::input::load_job;
use crate::output::{print, print_json};
use crate::render::{self, html, markdown};
use crate::running::exit_for;
use crate::unattended::metrics::MetricsArg;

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
    metrics: MetricsArg,
    /// How results are printed.
    #[arg(long, value_enum, default_value_t)]
    format: ReviewFormat,
}

pub(super) fn run(args: Args, Context { host, terminal }: &Context) -> Result<Exit> {
    let facts = match args.format {
        ReviewFormat::Table | ReviewFormat::Json => FactSet::default(),
        ReviewFormat::Markdown => FactSet::of(&[FactName::Bytes]),
        ReviewFormat::Html => html::FACTS,
    };
    let planned = load_job(&args.policy, host).map(|job| (job.saved_plan(job.plan(facts, host)), job));
    terminal.clear();
    args.metrics.record("plan", planned.as_ref().map(|(plan, job)| (job, &plan.report)), host);
    let (plan, job) = planned?;
    if let Some(out) = &args.out {
        write_file(out, |file| Ok(serde_json::to_writer(file, &plan)?))?;
    }
    let report = &plan.report;
    let name = args.policy.to_string_lossy();
    match args.format {
        ReviewFormat::Table => print(&render::preview(report, args.out.as_ref().unwrap_or(&args.policy))),
        ReviewFormat::Json => print_json(report),
        ReviewFormat::Markdown => print(&markdown::plan(report, job.policy(), &name)),
        ReviewFormat::Html => print(&html::plan(report, job.policy(), &name)),
    }?;
    Ok(match exit_for(report) {
        Exit::Done if args.check && report.has_due() => Exit::Due,
        exit => exit,
    })
}
