//! `retain plan`

use std::path::PathBuf;

use anyhow::Result;
use retain_engine::WarningCode;
use retain_engine::job::SavedPlan;
use retain_engine::session::{FactName, FactSet};
use retain_engine::{Host, Job};

use crate::args::shared::ReviewFormat;
use crate::auto::low_disk::LowDisk;
use crate::console::exit::{Exit, Usage};
use crate::console::output::{print, print_json};
use crate::files::read::load_job;
use crate::files::write::{expect_replaceable, has_ending, write_file};
use crate::render::screen::Screen;
use crate::render::style::WARNING;
use crate::render::words::shell_path;
use crate::render::{html, markdown, next_step};
use crate::run::context::Context;
use crate::run::metrics::MetricsArg;
use crate::run::outcome::exit_for;

/// Preview what a policy does. Nothing is changed.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The policy's file.
    policy: PathBuf,
    /// Save the plan as JSON, for `retain apply FILE`.
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Exit with 4 if a session is due, or is kept although old enough.
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    metrics: MetricsArg,
    /// How results are printed.
    #[arg(long, value_enum, default_value_t)]
    format: ReviewFormat,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let host = &context.host;
    let metrics = args.metrics.begin("plan", &args.policy, host)?;
    let (job, plan) = make_plan(&args, context).inspect_err(|error| metrics.failed(error))?;
    let ending = deliver(&args, &job, &plan, host);
    metrics.ended(&ending, &job, &plan.report);
    ending
}

fn make_plan(args: &Args, Context { host, terminal }: &Context) -> Result<(Job, SavedPlan)> {
    check_out(args)?;
    let facts = match args.format {
        ReviewFormat::Table | ReviewFormat::Json => FactSet::default(),
        ReviewFormat::Markdown => FactSet::of(&[FactName::Bytes]),
        ReviewFormat::Html => html::FACTS,
    };
    let job = load_job(&args.policy, host)?;
    let plan = job.saved_plan(job.plan(facts, host));
    terminal.clear();
    Ok((job, plan))
}

/// `--out` is easily mistaken for where the printed page goes.
fn check_out(args: &Args) -> Result<(), Usage> {
    let Some(out) = &args.out else { return Ok(()) };
    expect_replaceable("--out", out, Some(&args.policy))?;
    let format = match args.format {
        _ if has_ending(out, &["json"]) => return Ok(()),
        _ if has_ending(out, &["html", "htm"]) => "html",
        _ if has_ending(out, &["md", "markdown"]) => "markdown",
        ReviewFormat::Html => "html",
        ReviewFormat::Markdown => "markdown",
        ReviewFormat::Table | ReviewFormat::Json => return Ok(()),
    };
    let command = format!("retain plan {} --format {format} > {}", shell_path(&args.policy), shell_path(out));
    Err(Usage(format!("`--out` saves the plan as JSON, for `retain apply`; to save the page, redirect it:\n{command}")))
}

/// Saves the plan and prints it, and says how the command ends.
fn deliver(args: &Args, job: &Job, plan: &SavedPlan, host: &Host) -> Result<Exit> {
    if let Some(out) = &args.out {
        write_file(out, |file| Ok(serde_json::to_writer(file, plan)?))?;
    }
    let report = &plan.report;
    let name = args.policy.to_string_lossy();
    match args.format {
        ReviewFormat::Table => {
            let preview = next_step::preview(report, args.out.as_ref().unwrap_or(&args.policy));
            print(&(preview + &*low_disk_advice(job, report.totals.bytes_returned, host).unwrap_or_default()))
        }
        ReviewFormat::Json => print_json(report),
        ReviewFormat::Markdown => print(&markdown::plan(report, job.policy(), &name)),
        ReviewFormat::Html => print(&html::plan(report, job.policy(), &name)),
    }?;
    let may_miss_erasure = job.policy().erases() && report.has_warning(WarningCode::TrashUnreadable);
    Ok(match exit_for(report, args.format == ReviewFormat::Table) {
        Exit::Done if args.check && (report.has_due() || may_miss_erasure) => Exit::Due,
        exit => exit,
    })
}

/// Points to `retain free` where a disk is low even after the plan has returned so many bytes.
fn low_disk_advice(job: &Job, returned: u64, host: &Host) -> Option<String> {
    let disk = LowDisk::find(job, host).filter(|disk| !disk.is_saved_by(returned))?;
    let advice = format!("{} This plan is not enough. {}", disk.describe(), disk.free_advice());
    Some(format!("\n{}", Screen::of(|screen| screen.labelled(0, WARNING, "Low disk", &advice))))
}
