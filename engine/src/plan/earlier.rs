//! What the backups of the sessions in a store tell, and the sessions themselves no longer do.

use foldhash::HashSet;
use rayon::prelude::*;

use crate::session::{Inventory, LinkKind, Session, Text};
use crate::state::backups::Backups;
use crate::state::trash::Trash;

/// Ties each session again to a parent that its agent has deleted, since that can clear the link. The parent is now a
/// stand-in, or has been restored.
///
/// Gives the backups of earlier sessions with the same ids, which an erasure of the later ones would take.
pub(super) fn recall(inventory: &mut Inventory, backups: &Backups, has_holds: bool) -> Trash {
    let in_store: HashSet<_> = inventory.sessions.iter().map(|session| session.id.clone()).collect();
    let is_deleted =
        |id: &Text| inventory.restored.contains_key(id) || !(in_store.contains(id) || backups.of(id).is_empty());
    let recall_one = |session: &mut Session| {
        let mut namesakes = Vec::new();
        for file in backups.of(&session.id) {
            match backups.read(file) {
                Ok(backup) => {
                    let then = &backup.manifest.sessions[0];
                    if then.is_other_than(session.user.known(), session.created.known()) {
                        namesakes.push(backup);
                    } else if session.parents().next().is_none() {
                        let ties = then.links.iter().filter(|link| link.kind != LinkKind::Needs);
                        session.links.extend(ties.filter(|link| is_deleted(&link.to)).cloned());
                    }
                }
                Err(error) if has_holds => {
                    session.blocked = Some(format!("a hold may cover it through its backup: {error}").into());
                }
                Err(_) => {}
            }
        }
        namesakes
    };
    let mut namesakes = Trash::default();
    namesakes.bundles.raw.par_extend(inventory.sessions.par_iter_mut().flat_map_iter(recall_one));
    namesakes
}
