//! A shared session goes only once its remote copy is revoked.

use std::time::Duration;

use crate::error::{Refusal, Result};
use crate::host::{Host, http_client};
use crate::plan::{Target, Work};
use crate::session::{Fact, Text};
use crate::state::State;
use crate::store::reader::Revocation;
use crate::store::rows::Access;
use crate::store::survey::primary;
use crate::warning::Warning;

const TIMEOUT: Duration = Duration::from_secs(15);

/// A leaving session with a remote copy.
pub(crate) struct Share {
    id: Text,
    /// The request that revokes it, or why there is none. `None` where it seems to be revoked already.
    request: Result<Option<Revocation>, String>,
}

/// The shares that a store's plan takes with it.
pub(crate) fn of(target: &Target, work: &Work, host: &Host) -> Result<Vec<Share>> {
    let sessions =
        work.families().iter().flat_map(|family| &family.leaving).map(|at| &work.survey.inventory.sessions[*at]);
    let mut shared: Vec<_> =
        sessions.filter(|session| matches!(session.shared, Fact::Known(true) | Fact::Unknown)).collect();
    if shared.is_empty() {
        return Ok(Vec::new());
    }
    let store = &target.store;
    let revoked = State::of(&target.store)?.channel_memory()?.revoked;
    shared.retain(|session| !revoked.contains(&session.id));
    let databases = store.open_databases(Access::Read, host.now)?;
    let request =
        |id: &str| store.reader.revocation(store, primary(&databases).ok_or("its store has no database")?, id, host);
    Ok(shared.into_iter().map(|session| Share { id: session.id.clone(), request: request(&session.id) }).collect())
}

impl Share {
    /// The refusal that is certain before any request has been sent.
    pub(crate) fn hopeless(&self) -> Option<Refusal> {
        let detail = self.request.as_ref().err()?.clone();
        Some(Refusal::Unshare { session: self.id.to_string(), detail })
    }

    /// Revokes it. A failure refuses the run, or with `force` is a warning.
    pub(crate) fn revoke(self, target: &Target, force: bool, host: &Host) -> Result<Option<Warning>> {
        let Some(request) = self.request.transpose() else {
            let message = format!(
                "the share of {} has no secret any more: it was revoked already, or its remote copy survives",
                self.id
            );
            return Ok(Some(Warning::new("share-without-secret", message)));
        };
        let Err(detail) = request.and_then(|request| send(&request)) else {
            // A second request would fail, if this run does not get as far as removing the session.
            State::of(&target.store)?.update_channel(host, |memory| memory.revoked.insert(self.id))?;
            return Ok(None);
        };
        if !force {
            return Err(Refusal::Unshare { session: self.id.to_string(), detail }.into());
        }
        let message = format!(
            "remote unshare failed for shared session {}: {detail}; local rows were deleted because --force was \
             supplied and the remote copy may survive",
            self.id
        );
        Ok(Some(Warning::new("unshare-failed", message)))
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
