//! A shared session goes only once its remote copy is revoked.

use std::time::Duration;

use crate::error::{Refusal, Result};
use crate::host::{Host, Request};
use crate::plan::shares::{self, Share, may_be_shared};
use crate::plan::{LocatedStore, StorePlan};
use crate::sql::Access;
use crate::state::State;
use crate::store::adapter::Revocation;
use crate::store::survey::primary_file;
use crate::warning::{Warning, WarningCode};

const TIMEOUT: Duration = Duration::from_secs(15);

/// The shares that a store's plan takes with it. They are read again, since a session can have been shared anew.
pub(crate) fn of(located: &LocatedStore, plan: &StorePlan, host: &Host) -> Result<Vec<Share>> {
    let sessions =
        plan.families().iter().flat_map(|family| &family.leaving).map(|at| &plan.survey.inventory.sessions[*at]);
    let shared: Vec<_> = sessions.filter(may_be_shared).collect();
    if shared.is_empty() {
        return Ok(Vec::new());
    }
    let revoked = State::of(&located.store)?.store_state()?.revoked;
    let databases = located.store.open_databases(Access::Read, host.now)?;
    Ok(shares::of(&shared, &revoked, &located.store, primary_file(&databases), host))
}

impl Share {
    /// The refusal that is certain before any request has been sent.
    pub(crate) fn certain_refusal(&self) -> Option<Refusal> {
        let detail = self.request.as_ref().err()?.clone();
        Some(Refusal::Unshare { session: self.id.to_string(), detail, revoked: Vec::new() })
    }

    /// Revokes it, and adds it to this run's `revoked`. A failure refuses the run, or with `force` is a warning.
    pub(crate) fn revoke(
        self,
        located: &LocatedStore,
        force: bool,
        revoked: &mut Vec<String>,
        host: &Host,
    ) -> Result<Option<Warning>> {
        let Some(request) = self.request.transpose() else { return Ok(None) };
        match request.and_then(|request| send(&request, host).map(|()| request.digest())) {
            Ok(digest) => {
                // A second request would fail: after a run that goes no further, or after a restore.
                State::of(&located.store)?.update_store_state(host, |stored| stored.revoked.insert(digest))?;
                revoked.push(self.id.to_string());
                Ok(None)
            }
            Err(detail) if force => {
                let message = format!(
                    "remote unshare failed for shared session {}: {detail}; local rows were deleted because --force \
                     was supplied and the remote copy may survive",
                    self.id
                );
                Ok(Some(Warning::new(WarningCode::UnshareFailed, message)))
            }
            Err(detail) => {
                Err(Refusal::Unshare { session: self.id.to_string(), detail, revoked: revoked.clone() }.into())
            }
        }
    }
}

fn send(Revocation { url, headers, body }: &Revocation, host: &Host) -> Result<(), String> {
    let request = Request {
        method: "DELETE",
        url: url.clone(),
        headers: headers.clone(),
        json: Some(body.clone()),
        timeout: TIMEOUT,
    };
    match host.http.send(&request, host) {
        Ok(reply) if reply.is_success() => Ok(()),
        Ok(reply) => Err(format!("{url} answered {}", reply.status)),
        Err(error) => Err(format!("{url}: {error}")),
    }
}
