//! The remote copies of leaving sessions, and what can be done about each.

use std::collections::BTreeSet;

use crate::host::Host;
use crate::session::{Fact, Session, Text};
use crate::sqlite::Database;
use crate::store::Store;
use crate::store::adapter::Revocation;
use crate::warning::{Warning, WarningCode, and_more, counted};

/// A leaving session with a remote copy.
pub(crate) struct Share {
    pub(crate) id: Text,
    /// The request that revokes it, or why there is none. `None` where it seems to be revoked already.
    pub(crate) request: Result<Option<Revocation>, String>,
}

/// Whether a session has a remote copy, or may have.
pub(crate) fn may_be_shared(session: &&Session) -> bool {
    matches!(session.shared, Fact::Known(true) | Fact::Unknown)
}

/// The shares of these sessions, but for those that an earlier run has `revoked`.
pub(crate) fn of(
    shared: &[&Session],
    revoked: &BTreeSet<String>,
    store: &Store,
    database: Option<&Database>,
    host: &Host,
) -> Vec<Share> {
    let request = |id: &str| store.adapter.revocation(store, database.ok_or("its store has no database")?, id, host);
    let shares = shared.iter().map(|session| Share { id: session.id.clone(), request: request(&session.id) });
    shares.filter(|share| !matches!(&share.request, Ok(Some(it)) if revoked.contains(&it.digest()))).collect()
}

/// What a run will do about `shares`.
pub(super) fn warnings(shares: &[Share]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let revocable = shares.iter().filter(|share| matches!(share.request, Ok(Some(_)))).count();
    if revocable > 0 {
        let sessions = counted(revocable, "shared session");
        let message = format!("the remote copy of {sessions} is revoked first; if that fails, the run needs `--force`");
        warnings.push(Warning::new(WarningCode::Shared, message));
    }
    let certain_refusal: Vec<_> = shares.iter().filter_map(|share| share.request.as_ref().err()).collect();
    if let Some(why) = certain_refusal.first() {
        let sessions = counted(certain_refusal.len(), "shared session");
        let message = format!("the remote copy of {sessions} cannot be revoked, so the run needs `--force`: {why}");
        warnings.push(Warning::new(WarningCode::Shared, message));
    }
    let spent: Vec<_> = shares.iter().filter(|share| matches!(share.request, Ok(None))).collect();
    if let Some(first) = spent.first() {
        let message = format!(
            "the share of {}{} has no secret any more: it was revoked already, or its remote copy survives",
            first.id,
            and_more(spent.len())
        );
        warnings.push(Warning::new(WarningCode::ShareWithoutSecret, message));
    }
    warnings
}
