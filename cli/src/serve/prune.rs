//! `/api/session/prune`, with the parameters and errors that clients of Zuno's own route expect.

use anyhow::{Result, bail};
use retain_engine::job::Approval;
use retain_engine::one_off::{Projects, Prune, PruneReport, PruneRequest};
use retain_engine::policy::{Action, Clock, Protection};
use retain_engine::{Error, Host};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Server;
use super::policy::names;
use super::response::{ApiError, expect_consent};
use crate::run::outcome::failure_reason;

/// Which sessions a prune selects.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Selection {
    /// Sessions older than this many days.
    older_than: u32,
    /// Every project. The default is the one that the server was started in.
    #[serde(default)]
    all_projects: bool,
    /// One project, by exactly the id or the directory that the store has for it. A directory covers those below it.
    project: Option<String>,
    /// The time that an age counts from; `updated` by default.
    by: Option<By>,
    /// Shared sessions too.
    #[serde(default)]
    include_shared: bool,
    /// Sessions touched within the hour too.
    #[serde(default)]
    include_recent: bool,
    /// The name, kind or path of one of the server's stores; needed where it has several.
    store: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum By {
    Updated,
    Created,
}

/// A prune that changes the store.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Mutation {
    #[serde(flatten)]
    selection: Selection,
    /// What happens to the sessions.
    action: Change,
    /// Must be true.
    #[serde(default)]
    apply: bool,
    /// Delete shared sessions even if their remote copies cannot be revoked.
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Change {
    Archive,
    Delete,
}

pub(super) fn preview(server: &Server, host: &Host, selection: Selection) -> Result<PruneReport> {
    run(&selection.prune(Action::Keep, server, host)?, Approval::default(), host)
}

pub(super) fn apply(server: &Server, host: &Host, mutation: Mutation) -> Result<PruneReport> {
    expect_consent(mutation.apply, "session prune mutation")?;
    let action = match mutation.action {
        Change::Archive => Action::Archive,
        Change::Delete => Action::Delete,
    };
    run(&mutation.selection.prune(action, server, host)?, Approval { force: mutation.force, over_limit: false }, host)
}

/// The request has been accepted by now, so whatever is invalid is in the store.
fn run(prune: &Prune, approval: Approval, host: &Host) -> Result<PruneReport> {
    match prune.run(host, |run| run.execute(approval)) {
        Ok((report, _)) if let Some(why) = failure_reason(&report) => bail!(ApiError::broken(why)),
        Ok((_, pruned)) => Ok(pruned),
        Err(Error::Unreadable(why)) => bail!(ApiError::broken(why)),
        Err(error) => Err(error.into()),
    }
}

impl Selection {
    fn prune(self, action: Action, server: &Server, host: &Host) -> Result<Prune> {
        let scope = match (self.all_projects, self.project) {
            (true, Some(_)) => bail!(ApiError::invalid("`allProjects` and `project` cannot be combined")),
            (false, Some(project)) => Projects::Known(project),
            (true, None) => Projects::All,
            (false, None) => Projects::Current,
        };
        let lifted = [(self.include_shared, Protection::Shared), (self.include_recent, Protection::Recent)];
        let request = PruneRequest {
            older_than: PruneRequest::days(self.older_than),
            by: if matches!(self.by, Some(By::Created)) { Clock::Created } else { Clock::Updated },
            scope,
            action,
            include: lifted.into_iter().filter_map(|(is_lifted, protection)| is_lifted.then_some(protection)).collect(),
            ..PruneRequest::default()
        };
        let stores = server.job(self.store.as_deref(), host)?;
        let found = stores.locations();
        if found.iter().any(|store| store.data != found[0].data) {
            bail!(ApiError::invalid(format!("several stores were found; give `store` one of {}", names(&found))));
        }
        Ok(Prune::new(stores, request, host)?)
    }
}
