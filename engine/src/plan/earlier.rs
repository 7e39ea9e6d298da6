//! What the backups of the sessions in a store tell, and the sessions themselves no longer do.

use foldhash::HashSet;
use rayon::prelude::*;

use crate::session::{Link, LinkKind, Session};
use crate::state::backups::Backups;
use crate::state::trash::Trash;

/// Ties each session again to its parent, in the store or among the stand-ins: an agent can clear that link as it deletes.
/// Gives the backups of earlier sessions with the same ids, which an erasure of the later ones would take.
pub(super) fn recall(sessions: &mut [Session], backups: &Backups, stand_ins: &Trash, has_holds: bool) -> Trash {
    let vanished = stand_ins.bundles.iter().map(|backup| &backup.manifest.sessions[0]);
    let ids: HashSet<_> = sessions.iter().chain(vanished).map(|session| session.id.clone()).collect();
    let is_to_parent = |link: &&Link| link.kind != LinkKind::Needs && ids.contains(&link.to);
    let recall_one = |session: &mut Session| {
        let mut namesakes = Vec::new();
        for file in backups.of(&session.id) {
            match backups.read(file) {
                Ok(backup) => {
                    let then = &backup.manifest.sessions[0];
                    if then.is_other_than(session.user.known(), session.created.known()) {
                        namesakes.push(backup);
                    } else if session.parents().next().is_none() {
                        session.links.extend(then.links.iter().filter(is_to_parent).cloned());
                    }
                }
                Err(error) if has_holds => {
                    session.blocked = Some(format!("a hold may cover it through its backup: {error}").into())
                }
                Err(_) => {}
            }
        }
        namesakes
    };
    let mut namesakes = Trash::default();
    namesakes.bundles.raw.par_extend(sessions.par_iter_mut().flat_map_iter(recall_one));
    namesakes
}
