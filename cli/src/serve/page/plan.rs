//! The page itself: the last run, and a plan that can be applied.

use std::sync::Arc;

use anyhow::Result;
use askama::Template;
use retain_engine::{Host, Job, Receipt, WarningCode};

use super::{CLIENT_SCRIPT, PLAN_SCRIPT, STYLE, standby};
use crate::auto::advice::{self, Question};
use crate::auto::answer;
use crate::render::html::{self, Page};
use crate::render::summary::{Effect, Summary};
use crate::render::{auto_status, sentences, words};
use crate::serve::Server;
use crate::serve::endpoint::NoParameters;
use crate::serve::policy::Preview;
use crate::serve::response::{self, ApiError, Response};
use crate::serve::runs::Finished;

#[derive(Template)]
#[template(path = "live/index.html")]
struct Live<'a> {
    page: Page,
    summary: &'a Summary<'a>,
    /// The id that the plan is kept under.
    plan: &'a str,
    question: Option<Question>,
    /// What is wrong with the scheduled runs or the receipts.
    problems: Vec<String>,
    last: Option<(&'a Finished, Summary<'a>)>,
}

pub(in crate::serve) fn live(server: &Server, host: &Host, NoParameters {}: NoParameters) -> Result<Response> {
    // A plan of a store that is half changed would be out of date before it was read.
    if server.runs.progress().running {
        return Ok(standby(None));
    }
    Ok(render(server, host).map_or_else(|error| standby(Some(ApiError::of(error))), response::html))
}

fn render(server: &Server, host: &Host) -> Result<String> {
    let cleanup = server.cleanup(host)?;
    let preview = Preview::new(server, &cleanup.job, html::FACTS, host)?;
    let name = if cleanup.is_new {
        "the starter policy".into()
    } else {
        cleanup.file.file_name().unwrap_or_default().to_string_lossy()
    };
    let mut problems = Vec::from_iter(answer::problem(host).map(|why| format!("{}: {why}", auto_status::ALARM)));
    let last = last_run(server, &cleanup.job, &mut problems);
    let page = Page::of_plan(&preview.report, cleanup.job.policy(), &name);
    let subtitle = format!("What applying it would do, as of {}.", words::minute(preview.report.now));
    Ok(html::document(&Live {
        page: if preview.report.forecast { page } else { Page { subtitle, ..page } },
        summary: &Summary::of(&preview.report),
        plan: &preview.plan,
        // Whatever stops the advisor is on the page already, as the error of a store or of automatic cleanup.
        question: advice::advise(&server.stores, host).ok().and_then(|advice| advice.question),
        problems,
        last: last.as_ref().map(|run| (run, Summary::of(&run.report))),
    }))
}

/// The newest receipt, unless the server's own last run is as new: that also has titles, what had been agreed to, and
/// the stores that could not be given a receipt.
fn last_run(server: &Server, job: &Job, problems: &mut Vec<String>) -> Option<Finished> {
    let log = job.log("", 1).inspect_err(|error| problems.push(format!("The last run cannot be read: {error}")));
    let log = log.unwrap_or_default();
    problems.extend(log.errors.iter().map(|(store, error)| format!("A receipt in {store} cannot be read: {error}")));
    let recorded = log.runs.into_iter().next().map(|Receipt { provenance, report, .. }| Finished {
        command: provenance.command,
        started: provenance.started,
        report: Arc::new(report),
        shortfall: Vec::new(),
    });
    recorded.into_iter().chain(server.runs.last()).max_by_key(|run| run.report.run.clone())
}

impl Live<'_> {
    fn has_shares(&self) -> bool {
        self.summary.report.has_warning(WarningCode::Shared)
    }

    fn is_over_limit(&self) -> bool {
        self.summary.report.stores.iter().any(|store| store.over_limit.is_some())
    }
}

/// The routes that undo a run, as the script takes them.
fn undoing(run: &Summary) -> String {
    let routes = run.totals().into_iter().filter_map(|total| match total.effect {
        Effect::Trash | Effect::TrashBackup => Some("restore"),
        Effect::Archive => Some("unarchive"),
        _ => None,
    });
    let mut routes: Vec<_> = routes.collect();
    routes.dedup();
    routes.join(" ")
}
