//! The routes of the server's policy: its plan, its trash, and whether it runs daily.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use retain_engine::decide::{self, Explanation};
use retain_engine::job::{Approval, Location, StoreTrash, Task};
use retain_engine::report::Report;
use retain_engine::session::FactSet;
use retain_engine::{Host, Job, Selection};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Server;
use super::endpoint::NoParameters;
use super::response::{ApiError, expect_consent};
use crate::auto::answer::{self, AutoStatus, PendingSchedule};
use crate::render::words::listed;
use crate::run::gate::Gate;
use crate::run::outcome::failure_reason;

/// The job for the stores that `choice` means. It is only compared with what was found, never opened.
pub(super) fn select_stores(job: Job, choice: Option<&str>) -> Result<Job, ApiError> {
    let Some(choice) = choice else { return Ok(job) };
    let found = job.locations();
    let is_named = |store: &Location| *store.name == *choice || store.path.as_os_str() == choice;
    let is_kind = !found.iter().any(is_named);
    let job = job.only(|store| if is_kind { *store.kind == *choice } else { is_named(store) });
    if job.locations().is_empty() {
        return Err(ApiError::invalid(format!("`store` is none of this server's stores, which are {}", names(&found))));
    }
    Ok(job)
}

/// What `store` can say to mean each of these: its name, or its path where that is not its own.
pub(super) fn names(stores: &[Location]) -> String {
    let name = |store: &Location| match stores.iter().filter(|other| other.name == store.name).count() {
        1 => format!("`{}`", store.name),
        _ => format!("`{}`", store.path.display()),
    };
    listed(&stores.iter().map(name).collect::<Vec<_>>())
}

/// A plan that the server keeps for a while.
#[derive(Serialize, JsonSchema)]
pub(super) struct Preview {
    /// What `/api/apply` knows it by.
    pub(super) plan: String,
    #[serde(flatten)]
    pub(super) report: Arc<Report>,
}

impl Preview {
    pub(super) fn new(server: &Server, report: Report) -> Result<Self> {
        let report = Arc::new(report);
        Ok(Self { plan: server.previews.keep(Arc::clone(&report))?, report })
    }
}

pub(super) fn plan(server: &Server, host: &Host, NoParameters {}: NoParameters) -> Result<Preview> {
    Preview::new(server, server.cleanup(host)?.job.plan(FactSet::default(), host))
}

/// Consent to a previewed plan.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Apply {
    /// The preview's `plan`.
    plan: String,
    /// Must be true.
    #[serde(default)]
    apply: bool,
    /// Remove shared sessions even if their remote copies cannot be revoked.
    #[serde(default)]
    force: bool,
    /// Go ahead although more goes than the limit allows, or the clock looks wrong.
    #[serde(default)]
    over_limit: bool,
}

pub(super) fn apply(server: &Server, host: &Host, request: Apply) -> Result<Report> {
    request.run(&server.cleanup(host)?.job, server, host)
}

impl Apply {
    fn run(self, job: &Job, server: &Server, host: &Host) -> Result<Report> {
        expect_consent(self.apply, "applying a plan")?;
        let gone = || ApiError::not_found("that plan has been applied, or is no longer kept; preview again");
        let task = Task::ApplySaved(server.previews.get(&self.plan).ok_or_else(gone)?);
        let report = self.gate().apply(job, &task, host)?;
        server.previews.forget(&self.plan);
        Ok(finished(report)?)
    }

    fn gate(&self) -> Gate<'static> {
        Gate::agreed(Approval { force: self.force, over_limit: self.over_limit })
    }
}

fn finished(report: Report) -> Result<Report, ApiError> {
    let Some(why) = failure_reason(&report) else { return Ok(report) };
    Err(ApiError::conflict("run_incomplete", format!("{why}; `retain log` shows what was done")))
}

/// A session.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Explain {
    /// Its whole id.
    id: String,
    /// The name, kind or path of its store, where several have that id.
    store: Option<String>,
}

pub(super) fn explain(server: &Server, host: &Host, request: Explain) -> Result<Explanation> {
    let job = select_stores(server.cleanup(host)?.job, request.store.as_deref())?;
    let mut found = job.judge(FactSet::default(), host).into_iter().flatten().filter_map(|store| {
        let session = store.inventory.position(&request.id)?;
        Some(decide::explain(&store.policy, &store.holds, &store.inventory, host.now, session))
    });
    match (found.next(), found.next()) {
        (Some(explanation), None) => Ok(explanation),
        (None, _) => bail!(ApiError::not_found("no store that can be read has that session")),
        _ => bail!(ApiError::invalid("several stores have that session; give the path of one as `store`")),
    }
}

/// The trash of each store.
#[derive(Serialize, JsonSchema)]
pub(super) struct Trash {
    stores: Vec<StoreTrash>,
}

pub(super) fn trash(server: &Server, host: &Host, NoParameters {}: NoParameters) -> Result<Trash> {
    Ok(Trash { stores: server.cleanup(host)?.job.trash(host) })
}

/// What comes back from the trash: give `ids` or `run`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Restore {
    /// These sessions, with their families.
    #[serde(default)]
    ids: BTreeSet<String>,
    /// All that this run trashed.
    run: Option<String>,
    /// Only in the store with this name, kind or path.
    store: Option<String>,
    /// Must be true.
    #[serde(default)]
    apply: bool,
}

pub(super) fn restore(server: &Server, host: &Host, request: Restore) -> Result<Report> {
    expect_consent(request.apply, "a restore")?;
    let selection = match (request.ids.is_empty(), request.run) {
        (false, None) => Selection::Ids(request.ids),
        (true, Some(run)) => Selection::Run(run),
        _ => bail!(ApiError::invalid("give either `ids` or `run`")),
    };
    let job = select_stores(server.cleanup(host)?.job, request.store.as_deref())?;
    Ok(finished(job.begin(&Task::Restore(selection), "restore", host)?.execute(Approval::default())?)?)
}

/// An answer to the advisor.
#[derive(Deserialize, JsonSchema)]
#[serde(tag = "answer", rename_all = "lowercase", deny_unknown_fields)]
pub(super) enum Answer {
    /// Apply a previewed plan, and then the policy every day.
    On(Apply),
    /// Never ask again, and remove the schedule.
    Off {},
    /// Do not ask for seven days.
    Later {},
}

pub(super) fn answer(server: &Server, host: &Host, answer: Answer) -> Result<AutoStatus> {
    let unscheduled = |error: anyhow::Error| ApiError::conflict("schedule_failed", format!("{error:#}"));
    match answer {
        Answer::On(first) => {
            let cleanup = server.cleanup(host)?;
            expect_consent(first.apply, "automatic cleanup")?;
            let proposal = PendingSchedule::new(&cleanup, None, &first.gate(), host).map_err(unscheduled)?;
            first.run(&cleanup.job, server, host)?;
            proposal.turn_on(host).map_err(unscheduled)?;
        }
        Answer::Off {} => answer::turn_off(host).map_err(unscheduled)?,
        Answer::Later {} => answer::snooze(host)?,
    }
    answer::status(host)
}
