//! Sessions that have lost a transcript or their last writes, and with that their pins, tags and links. Their backups
//! still tell.

use index_vec::{IndexVec, index_vec};
use std::ops::Add;

use super::backups::{file_digests, is_current};
use crate::layout::{FileRole, Layout};
use crate::session::FactName::{Archived, Bytes, Cost, Created, Messages, Open, Tokens, Updated};
use crate::session::{Fact, FactName, FactSet, Session, SessionIdx};
use crate::state::backups::Backups;
use crate::state::bundle::{BundledItem, Manifest};
use crate::state::trash::Bundle;
use crate::store::survey::Survey;

/// The facts that are about a session as it is now, and not about what it has been.
const OF_THE_PRESENT: FactSet = FactSet::of(&[Created, Updated, Bytes, Archived, Open]);

/// A session's transcripts that are not empty.
#[derive(Clone, Copy, Default)]
pub(super) struct Transcripts {
    count: usize,
    /// The size of those that are files of lines, if any is. Those only grow, while a folder can shrink.
    pub(super) bytes: Option<u64>,
}

pub(super) fn transcript_sizes(survey: &Survey) -> IndexVec<SessionIdx, Transcripts> {
    let mut transcripts = index_vec![Transcripts::default(); survey.inventory.sessions.len()];
    for (item, extent) in survey.listing.items.iter().zip(&survey.extents) {
        if item.line.role == FileRole::Transcript && extent.is_none_or(|extent| extent.bytes > 0) {
            let only_grows = item.is_file() && item.place.path.0.extension().is_some_and(|it| it == "jsonl");
            let bytes = extent.filter(|_| only_grows).map(|extent| extent.bytes);
            for at in survey.claimants(item) {
                transcripts[at].count += 1;
                transcripts[at].bytes = transcripts[at].bytes.into_iter().chain(bytes).reduce(Add::add);
            }
        }
    }
    transcripts
}

/// Gives each session the `facts` and the links of those of its backups that have something which it has lost.
pub(super) fn recall(survey: &mut Survey, backups: &Backups, facts: FactSet) {
    let layout = &survey.store.layout;
    if backups.is_empty() {
        return;
    }
    // An agent's undo also makes rows older, and then their amounts are right.
    let facts = if layout.has_transcripts() { facts } else { facts.without(Messages).without(Tokens).without(Cost) };
    let transcripts = transcript_sizes(survey);
    let files = file_digests(survey);
    for at in survey.inventory.indices() {
        let own = backups.of(survey.id(at));
        let is_there = transcripts[at].count > 0 || !layout.has_transcripts();
        if matches!(own, [only] if is_there && is_current(only, survey, at, files[at])) {
            continue;
        }
        let has_lost_row = survey.store.has_database() && survey.rows[at].is_none();
        let session = &mut survey.inventory.sessions[at];
        // A transcript that was once seen to be shorter has lost its lines, even if it has grown again.
        let mut since = transcripts[at];
        for backup in own.iter().rev() {
            match backup.read() {
                Ok(Bundle { manifest, .. }) => {
                    let has_lost_pin = has_lost_row && manifest.sessions[0].pinned == Fact::Known(true);
                    if has_lost_pin || has_lost(session, since, &manifest, layout) {
                        add_earlier(session, &manifest.sessions[0], facts);
                        survey.recalled.insert(at);
                    }
                    let then = manifest.backup.map(|mark| mark.transcript_bytes).filter(|bytes| *bytes > 0);
                    since.bytes = since.bytes.map(|bytes| bytes.min(then.unwrap_or(bytes)));
                }
                Err(error) => session.blocked = Some(format!("it may have lost what its backup has: {error}").into()),
            }
        }
    }
}

/// Whether a session is older than its `backup`, as after a lost WAL, has fewer or shorter `transcripts`, or has begun anew.
fn has_lost(session: &Session, transcripts: Transcripts, backup: &Manifest, layout: &Layout) -> bool {
    let earlier = &backup.sessions[0];
    let is_older = session.updated.known().zip(earlier.updated.known()).is_some_and(|(now, then)| now < then);
    if is_older || !layout.has_transcripts() {
        return is_older;
    }
    let is_transcript = |item: &&BundledItem| {
        !item.shared && layout.transcript_patterns().any(|pattern| pattern.matches(item.place.key().1))
    };
    let began = earlier.created.known();
    // A folder's size says nothing about the records in it.
    (!layout.facts_blocks.is_empty() && session.last_turn < earlier.last_turn)
        || transcripts.count < backup.items.iter().filter(is_transcript).count()
        || transcripts.bytes.is_some_and(|now| backup.backup.as_ref().is_some_and(|then| now < then.transcript_bytes))
        || began.is_some_and(|began| session.created.known().is_none_or(|created| created > began))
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
    session.updated = session.updated.map(|updated| earlier.updated.known().map_or(updated, |was| updated.max(*was)));
    session.last_turn = session.last_turn.max(earlier.last_turn);
    session.add_workplaces(earlier.projects());
    let lost: Vec<_> = earlier.links.iter().filter(|link| !session.links.contains(link)).cloned().collect();
    session.links.extend(lost);
}
