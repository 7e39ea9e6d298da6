//! `retain prune`

use anyhow::Result;
use jiff::SignedDuration;
use retain_engine::one_off::{Projects, Prune, PruneRequest};
use retain_engine::policy::{Action, Clock};
use retain_engine::report::Report;
use retain_engine::syntax::parse_duration;
use retain_engine::{Host, Job};

use crate::args::protections::ProtectionArgs;
use crate::args::run::RunArgs;
use crate::args::shared::Format;
use crate::console::exit::{Exit, Usage};
use crate::render;
use crate::render::screen::Screen;
use crate::render::style::PLAIN;
use crate::run::context::Context;
use crate::run::gate::{Gate, expect_terminal};
use crate::run::outcome::{exit_for, print_outcome};

/// Archive, trash or delete the old sessions of one store, without a policy. By default, a preview.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A number of days, or a duration such as `12h` or `6mo`.
    #[arg(long, value_name = "DAYS", value_parser = parse_window, allow_negative_numbers = true)]
    older_than: SignedDuration,
    /// What the age counts from.
    #[arg(long, value_enum, default_value_t)]
    by: By,
    /// This project's id or directory. By default, the project of the working directory.
    #[arg(long, conflicts_with = "all_projects")]
    project: Option<String>,
    /// Every project.
    #[arg(long)]
    all_projects: bool,
    /// Only sessions of this source, such as `cron`.
    #[arg(long)]
    source: Option<String>,
    /// Only sessions whose title contains this, in any case.
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Only sessions whose model contains this, in any case.
    #[arg(long, value_name = "TEXT")]
    model: Option<String>,
    /// Only sessions for which this is true, such as `session.cost < 0.05`.
    #[arg(long, value_name = "EXPR")]
    when: Option<String>,
    /// Mark them as archived in their agent, without asking.
    #[arg(long, group = "action")]
    archive: bool,
    /// Move them to the trash, for 30 days.
    #[arg(long, group = "action")]
    trash: bool,
    /// Delete them for good.
    #[arg(long, group = "action")]
    delete: bool,
    /// Print the policy that these flags stand for, and do nothing else.
    #[arg(long)]
    emit_policy: bool,
    #[command(flatten)]
    common: RunArgs,
    #[command(flatten)]
    protections: ProtectionArgs,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum By {
    #[default]
    Updated,
    Created,
}

/// A part of an hour counts as a whole one, which keeps more.
fn parse_window(text: &str) -> Result<SignedDuration, String> {
    let text = text.trim();
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(PruneRequest::days(text.parse().unwrap_or(u32::MAX)));
    }
    Ok(SignedDuration::from_hours((parse_duration(text)?.as_secs() + 3599) / 3600))
}

impl Args {
    fn scope(&self) -> Projects {
        match &self.project {
            _ if self.all_projects => Projects::All,
            Some(project) => Projects::Project(project.clone()),
            None => Projects::Current,
        }
    }

    fn action(&self) -> Action {
        match self {
            Self { archive: true, .. } => Action::Archive,
            Self { trash: true, .. } => Action::Trash,
            Self { delete: true, .. } => Action::Delete,
            _ => Action::Keep,
        }
    }

    fn request(&self) -> PruneRequest {
        PruneRequest {
            older_than: self.older_than,
            by: match self.by {
                By::Updated => Clock::Updated,
                By::Created => Clock::Created,
            },
            scope: self.scope(),
            action: self.action(),
            include: self.protections.lifted(),
            when: self.when.clone(),
            source: self.source.clone(),
            title: self.title.clone(),
            model: self.model.clone(),
        }
    }
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let host = &context.host;
    let RunArgs { stores, consent, output } = &args.common;
    let is_agreed = consent.yes || !args.action().removes();
    if !is_agreed && !args.emit_policy {
        expect_terminal()?;
    }
    let job = stores.job(host)?;
    if args.emit_policy {
        job.expect_whole_layouts()?;
    }
    let prune = prepare(job, args.request(), host)?;
    if args.emit_policy {
        return output.show_text("policy", &prune.policy_text).map(|()| Exit::Done);
    }
    let mut gate = Gate::at_terminal(is_agreed, args.protections.approval(), context);
    let (report, pruned) = prune.run(host, |run| gate.execute(run))?;
    context.terminal.clear();
    if report.applied && output.format == Format::Table {
        return print_outcome(&report, output.format, stores);
    }
    output.show(&pruned, |screen| write_preview(screen, &report, &args.scope()))?;
    Ok(exit_for(&report, output.format == Format::Table))
}

/// With several stores to choose from, a failure is for want of `--store`.
fn prepare(job: Job, request: PruneRequest, host: &Host) -> Result<Prune> {
    let is_ambiguous = job.locations().windows(2).any(|pair| pair[0].data != pair[1].data);
    match Prune::new(job, request, host) {
        Err(error) if is_ambiguous => Err(Usage(error.to_string()).into()),
        prune => Ok(prune?),
    }
}

fn write_preview(screen: &mut Screen, report: &Report, scope: &Projects) {
    render::report::write(screen, report);
    screen.gap();
    if *scope == Projects::Current {
        screen.paragraph(0, PLAIN, "Only this project is covered; `--all-projects` covers the others too.");
    }
    if report.has_work() {
        screen.paragraph(0, PLAIN, "This is a preview. To apply it, add `--trash`, `--delete` or `--archive`.");
    }
}
