//! Sessions that have lost their transcripts, and with those their pins, tags and links. Their backups still tell.

use index_vec::{IndexVec, index_vec};

use crate::layout::FileRole;
use crate::session::FactName::{Archived, Bytes, Created, Open, Updated};
use crate::session::{Fact, FactName, FactSet, Session, SessionIdx};
use crate::state::backups::Backups;
use crate::store::survey::Survey;

/// The facts that are about a session as it is now, and not about what it has been.
const OF_THE_PRESENT: FactSet = FactSet::of(&[Created, Updated, Bytes, Archived, Open]);

/// Gives each session whose transcripts are empty or gone the `facts` and links that its backups have.
pub(super) fn recall(survey: &mut Survey, backups: &Backups, facts: FactSet) {
    if backups.is_empty() || !survey.store.layout.has_transcripts() {
        return;
    }
    let mut has_text: IndexVec<SessionIdx, _> = index_vec![false; survey.inventory.sessions.len()];
    for (item, extent) in survey.listing.items.iter().zip(&survey.extents) {
        if item.line.role == FileRole::Transcript && extent.is_none_or(|extent| extent.bytes > 0) {
            survey.claimants(item).for_each(|at| has_text[at] = true);
        }
    }
    for (session, _) in survey.inventory.sessions.iter_mut().zip(has_text).filter(|(_, has_text)| !has_text) {
        for backup in backups.of(&session.id) {
            match backup.read() {
                Ok(backup) if backup.manifest.items.iter().any(|item| item.shows_activity) => {
                    add_earlier(session, &backup.manifest.sessions[0], facts);
                }
                Ok(_) => {}
                Err(_) => session.blocked = Some("it has no transcript, and its backup cannot be read".into()),
            }
        }
    }
}

/// A fact on which the two disagree is unknown, since either may be what has been lost.
fn add_earlier(session: &mut Session, earlier: &Session, facts: FactSet) {
    for &fact in FactName::STORED.iter().filter(|fact| facts.contains(**fact) && !OF_THE_PRESENT.contains(**fact)) {
        match (session.stored(fact), earlier.stored(fact)) {
            (_, Fact::NotApplicable) => {}
            (Fact::NotApplicable, was) => session.set(fact, was),
            (is, was) if is != was => session.set(fact, Fact::Unknown),
            _ => {}
        }
    }
    session.add_workplaces(earlier.projects());
    let lost: Vec<_> = earlier.links.iter().filter(|link| !session.links.contains(link)).cloned().collect();
    session.links.extend(lost);
}
