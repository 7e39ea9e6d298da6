//! The routes of one session: `keep`, `rm --trash` and its export.

use std::sync::Arc;

use anyhow::{Result, bail};
use hyper::StatusCode;
use retain_engine::job::{Approval, KeepRequest, Listed, Task};
use retain_engine::one_off::{Remove, RemoveRequest};
use retain_engine::policy::{Protection, parse_end};
use retain_engine::report::Report;
use retain_engine::{Error, Host, Job};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Server;
use super::response::{ApiError, Response, expect_consent, response};
use crate::render::conversation::{Form, Page};
use crate::run::gate::Gate;

/// The session with exactly this id.
pub(super) fn find(job: &Job, id: &str, host: &Host) -> Result<Listed> {
    match job.session(id, host) {
        Ok(session) if *session.id == *id => Ok(session),
        Ok(_) => bail!(ApiError::not_found(format!("there is no session `{id}`; give its whole id"))),
        Err(Error::Usage(why)) => bail!(ApiError::not_found(why)),
        Err(error) => Err(error.into()),
    }
}

/// A session to keep, with its family.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Keep {
    /// Its whole id.
    id: String,
    /// The name, kind or path of its store.
    store: Option<String>,
    /// Why it is kept.
    reason: Option<String>,
    /// The last day on which it is kept. By default, there is none.
    until: Option<String>,
    /// Stop keeping it.
    #[serde(default)]
    remove: bool,
    /// Must be true.
    #[serde(default)]
    apply: bool,
}

pub(super) fn keep(server: &Server, host: &Host, request: Keep) -> Result<Arc<Report>> {
    expect_consent(request.apply, "a change to what is kept")?;
    let until = request.until.as_deref().map(parse_end).transpose().map_err(ApiError::invalid)?;
    if until.is_some_and(|until| until <= host.now) {
        bail!(ApiError::invalid("`until` is in the past").put_plainly("That day has passed. Choose a later one."));
    }
    let ids = [request.id].into();
    let (task, command) = if request.remove {
        (Task::Release(ids), "keep --remove")
    } else {
        (Task::Keep(KeepRequest { ids, reason: request.reason, until }), "keep")
    };
    server.runs.perform(&server.job(request.store.as_deref(), host)?, &task, command, host)
}

/// A session to move to the trash for 30 days, with its family.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Trash {
    /// Its whole id.
    id: String,
    /// The name, kind or path of its store.
    store: Option<String>,
    /// Also if it is recent, pinned, shared, not ended or the source of a memory. A hold still wins.
    #[serde(default)]
    include_protected: bool,
    /// Also if it is shared, and its remote copy cannot be revoked.
    #[serde(default)]
    force: bool,
    /// Must be true.
    #[serde(default)]
    apply: bool,
}

/// `rm --trash` of one session of `job`.
pub(super) fn trashing(job: Job, id: &str, include_protected: bool, host: &Host) -> Result<Remove> {
    let include = Protection::ALL.into_iter().filter(|it| include_protected && *it != Protection::Active).collect();
    let request = RemoveRequest { ids: [id.to_owned()].into(), to_trash: true, include, ..RemoveRequest::default() };
    Ok(Remove::new(job, request, host)?)
}

pub(super) fn trash(server: &Server, host: &Host, request: Trash) -> Result<Arc<Report>> {
    expect_consent(request.apply, "trashing a session")?;
    let job = server.job(request.store.as_deref(), host)?;
    let remove = trashing(job, &request.id, request.include_protected, host)?;
    server.runs.watch("rm", None, host, |host| {
        let run = remove.job.begin(&Task::Apply, "rm", host)?;
        remove.check(run.report())?;
        Gate::agreed(Approval { force: request.force, over_limit: false }).execute(run)
    })
}

/// A session to export.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Export {
    /// Its whole id.
    id: String,
    /// The name, kind or path of its store.
    store: Option<String>,
    /// `markdown` by default.
    #[serde(default)]
    format: Format,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Markdown,
    Json,
}

pub(super) fn export(server: &Server, host: &Host, request: Export) -> Result<Response> {
    let job = server.job(request.store.as_deref(), host)?;
    let session = find(&job, &request.id, host)?;
    let (form, media_type) = match request.format {
        Format::Markdown => (Form::Markdown, "text/markdown; charset=utf-8"),
        Format::Json => (Form::Json, "application/json"),
    };
    let mut document = Vec::new();
    job.open(&session, host, |it| Page::new(&session, it, host.now)?.write(&mut document, form, false))??;
    Ok(response(StatusCode::OK, media_type, document))
}
