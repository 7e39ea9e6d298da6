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
use super::previews::Kept;
use super::response::{ApiError, expect_consent};
use crate::auto::answer::{self, AutoStatus, PendingSchedule};
use crate::auto::policy::AutoPolicy;
use crate::render::words::listed;
use crate::run::gate::Gate;

/// The job for the stores that `choice` means. It is only compared with what was found, never opened.
pub(super) fn select_stores(job: Job, choice: Option<&str>) -> Result<Job, ApiError> {
    let Some(choice) = choice else { return Ok(job) };
    let found = job.locations();
    let is_named = |store: &Location| *store.name == *choice || store.path.as_os_str() == choice;
    // A name stays one while its store is out of reach.
    let is_kind = !found.iter().any(is_named) && job.policy().stores.iter().all(|line| *line.name != *choice);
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
    pub(super) fn new(server: &Server, job: &Job, facts: FactSet, host: &Host) -> Result<Self> {
        let report = Arc::new(job.plan(facts, host));
        let kept = Kept { report: Arc::clone(&report), policy_hash: job.policy().hash() };
        Ok(Self { plan: server.previews.keep(kept)?, report })
    }
}

pub(super) fn plan(server: &Server, host: &Host, NoParameters {}: NoParameters) -> Result<Preview> {
    Preview::new(server, &server.cleanup(host)?.job, FactSet::default(), host)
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

pub(super) fn apply(server: &Server, host: &Host, request: Apply) -> Result<Arc<Report>> {
    let job = server.cleanup(host)?.job;
    expect_consent(request.apply, "applying a plan")?;
    let agreed = request.preview_of(&job, server)?;
    request.run(&agreed, &job, server, host)
}

impl Apply {
    /// The preview that is agreed to, unless the policy is no longer the one that it showed.
    fn preview_of(&self, job: &Job, server: &Server) -> Result<Arc<Report>, ApiError> {
        let Some(Kept { report, policy_hash }) = server.previews.get(&self.plan) else {
            let gone = ApiError::not_found("that plan has been applied, or is no longer kept; preview again");
            return Err(gone.put_plainly("That plan had been applied already, or was too old. This is the plan now."));
        };
        if policy_hash != job.policy().hash() {
            let message = "the policy has changed since that preview; nothing was changed. Preview again";
            let plain =
                "The policy was edited after that plan was shown, so nothing was changed. This is its new plan.";
            return Err(ApiError::conflict("policy_changed", message).put_plainly(plain));
        }
        Ok(report)
    }

    fn run(&self, agreed: &Report, job: &Job, server: &Server, host: &Host) -> Result<Arc<Report>> {
        server.runs.watch("apply", Some(agreed), host, |host| {
            let report = self.gate().apply(job, &Task::ApplySaved(agreed.clone()), host)?;
            server.previews.forget(&self.plan);
            Ok(report)
        })
    }

    fn gate(&self) -> Gate<'static> {
        Gate::agreed(Approval { force: self.force, over_limit: self.over_limit })
    }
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
    let job = server.job(request.store.as_deref(), host)?;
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

/// What comes back: give `ids` or `run`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Restore {
    /// These sessions, with their families.
    #[serde(default)]
    ids: BTreeSet<String>,
    /// All that this run took.
    run: Option<String>,
    /// Only in the store with this name, kind or path.
    store: Option<String>,
    /// Must be true.
    #[serde(default)]
    apply: bool,
}

pub(super) fn restore(server: &Server, host: &Host, request: Restore) -> Result<Arc<Report>> {
    request.run(Task::Restore, "restore", server, host)
}

pub(super) fn unarchive(server: &Server, host: &Host, request: Restore) -> Result<Arc<Report>> {
    request.run(Task::Unarchive, "unarchive", server, host)
}

impl Restore {
    fn run(
        self,
        task: fn(Selection) -> Task,
        command: &'static str,
        server: &Server,
        host: &Host,
    ) -> Result<Arc<Report>> {
        expect_consent(self.apply, "bringing sessions back")?;
        let selection = match (self.ids.is_empty(), self.run) {
            (false, None) => Selection::Ids(self.ids),
            (true, Some(run)) => Selection::Run(run),
            _ => bail!(ApiError::invalid("give either `ids` or `run`")),
        };
        server.runs.perform(&server.job(self.store.as_deref(), host)?, &task(selection), command, host)
    }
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
            // A daily run is of a whole policy.
            let cleanup = AutoPolicy::of(&server.stores, host).map_err(ApiError::policy)?;
            expect_consent(first.apply, "automatic cleanup")?;
            let proposal = PendingSchedule::new(&cleanup, None, &first.gate(), host).map_err(unscheduled)?;
            let agreed = first.preview_of(&cleanup.job, server)?;
            first.run(&agreed, &cleanup.job, server, host)?;
            proposal.turn_on(host).map_err(unscheduled)?;
        }
        Answer::Off {} => answer::turn_off(host).map_err(unscheduled)?,
        Answer::Later {} => answer::snooze(host)?,
    }
    answer::status(host)
}
