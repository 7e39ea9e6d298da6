//! A shared session goes only once its remote copy is revoked.

use std::time::Duration;

use crate::error::{Refusal, Result};
use crate::host::{Host, http_client};
use crate::plan::shares::{self, Share, may_be_shared};
use crate::plan::{Target, Work};
use crate::state::State;
use crate::store::reader::Revocation;
use crate::store::rows::Access;
use crate::store::survey::primary;
use crate::warning::Warning;

const TIMEOUT: Duration = Duration::from_secs(15);

/// The shares that a store's plan takes with it. They are read again, since a session can have been shared anew.
pub(crate) fn of(target: &Target, work: &Work, host: &Host) -> Result<Vec<Share>> {
    let sessions =
        work.families().iter().flat_map(|family| &family.leaving).map(|at| &work.survey.inventory.sessions[*at]);
    let shared: Vec<_> = sessions.filter(may_be_shared).collect();
    if shared.is_empty() {
        return Ok(Vec::new());
    }
    let revoked = State::of(&target.store)?.channel_memory()?.revoked;
    let databases = target.store.open_databases(Access::Read, host.now)?;
    Ok(shares::of(&shared, &revoked, &target.store, primary(&databases), host))
}

impl Share {
    /// The refusal that is certain before any request has been sent.
    pub(crate) fn hopeless(&self) -> Option<Refusal> {
        let detail = self.request.as_ref().err()?.clone();
        Some(Refusal::Unshare { session: self.id.to_string(), detail, revoked: Vec::new() })
    }

    /// Revokes it, and adds it to this run's `revoked`. A failure refuses the run, or with `force` is a warning.
    pub(crate) fn revoke(
        self,
        target: &Target,
        force: bool,
        revoked: &mut Vec<String>,
        host: &Host,
    ) -> Result<Option<Warning>> {
        let Some(request) = self.request.transpose() else { return Ok(None) };
        match request.and_then(|request| send(&request).map(|()| request.digest())) {
            Ok(digest) => {
                // A second request would fail: after a run that goes no further, or after a restore.
                State::of(&target.store)?.update_channel(host, |memory| memory.revoked.insert(digest))?;
                revoked.push(self.id.to_string());
                Ok(None)
            }
            Err(detail) if force => {
                let message = format!(
                    "remote unshare failed for shared session {}: {detail}; local rows were deleted because --force \
                     was supplied and the remote copy may survive",
                    self.id
                );
                Ok(Some(Warning::new("unshare-failed", message)))
            }
            Err(detail) => {
                Err(Refusal::Unshare { session: self.id.to_string(), detail, revoked: revoked.clone() }.into())
            }
        }
    }
}

fn send(Revocation { url, headers, body }: &Revocation) -> Result<(), String> {
    let request = http_client(TIMEOUT).delete(url).force_send_body().content_type("application/json");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
    match request.send(body).map(|reply| reply.status()) {
        Ok(status) if status.is_success() => Ok(()),
        Ok(status) => Err(format!("{url} answered {status}")),
        Err(error) => Err(format!("{url}: {error}")),
    }
}
