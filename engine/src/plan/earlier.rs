//! What the backups of the sessions in a store tell, and the sessions themselves no longer do.

use foldhash::HashSet;
use rayon::prelude::*;

use crate::session::{Link, LinkKind, Session};
use crate::state::backups::Backups;
use crate::state::trash::Trash;

/// Ties each session again to a parent that only a stand-in is left of: an agent can clear that link as it deletes.
///
/// Gives the backups through which only a hold binds their sessions. Those are of earlier sessions with the same ids,
/// which an erasure of the later ones would take, or have a parent that is in the store and no longer linked.
pub(super) fn recall(sessions: &mut [Session], backups: &Backups, stand_ins: &Trash, has_holds: bool) -> Trash {
    let vanished: HashSet<_> = stand_ins.bundles.iter().map(|backup| &backup.manifest.sessions[0].id).collect();
    let is_to_vanished = |link: &&Link| link.kind != LinkKind::Needs && vanished.contains(&link.to);
    let recall_one = |session: &mut Session| {
        let mut binding = Vec::new();
        for file in backups.of(&session.id) {
            match backups.read(file) {
                Ok(backup) => {
                    let then = &backup.manifest.sessions[0];
                    let is_namesake = then.is_other_than(session.user.known(), session.created.known());
                    if !is_namesake && session.parents().next().is_none() {
                        session.links.extend(then.links.iter().filter(is_to_vanished).cloned());
                    }
                    if is_namesake || then.parents().any(|parent| session.parents().all(|own| own != parent)) {
                        binding.push(backup);
                    }
                }
                Err(error) if has_holds => {
                    session.blocked = Some(format!("a hold may cover it through its backup: {error}").into())
                }
                Err(_) => {}
            }
        }
        binding
    };
    let mut binding = Trash::default();
    binding.bundles.raw.par_extend(sessions.par_iter_mut().flat_map_iter(recall_one));
    binding
}
