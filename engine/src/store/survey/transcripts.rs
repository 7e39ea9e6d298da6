//! What a store's transcripts say about its sessions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use foldhash::{HashMap, HashSet};
use index_vec::{IndexVec, index_vec};

use super::{RowState, Survey};
use crate::error::{IfExists, IoContext, Result};
use crate::fs::FileType;
use crate::fs::dir::Dir;
use crate::layout::FileRole;
use crate::session::{Fact, FactName, FactSet, Session, SessionIdx, Text, Value};
use crate::sql::sessions::combine;
use crate::store::adapter::{Transcript, Unread};
use crate::store::files::Extent;
use crate::store::files::listing::{Item, ItemIdx, Listing};
use crate::store::records::Question;
use crate::warning::{Warning, WarningCode, and_more};

/// A prompt can stand for a title. Of one that is only shown, so many bytes are kept.
const SHOWN_TITLE: usize = 200;

impl Survey<'_> {
    pub(super) fn transcripts(&self) -> impl Iterator<Item = (ItemIdx, &str)> {
        let transcripts =
            self.listing.items.iter_enumerated().filter(|(_, item)| item.line.role == FileRole::Transcript);
        transcripts
            .filter_map(|(at, item)| Some((at, item.ids().next().filter(|id| self.store.adapter.is_session(id))?)))
    }

    pub(super) fn add_transcript_sessions(&self, found: &mut Vec<(Session, Option<RowState>)>) {
        let blank = blank();
        found.extend(self.transcripts().map(|(_, id)| (Session { id: id.into(), ..blank.clone() }, None)));
    }

    /// How many transcripts each session has.
    fn transcript_counts(&self) -> IndexVec<SessionIdx, u32> {
        let mut counts = index_vec![0; self.inventory.sessions.len()];
        for owner in self.transcripts().filter_map(|(_, id)| self.position(id)) {
            counts[owner] += 1;
        }
        counts
    }

    /// Returns why no session can be removed, if that depends on a transcript that cannot be read.
    pub(super) fn read_transcripts(&mut self, data: &Dir, facts: FactSet) -> Option<String> {
        let is_sign = |item: &Item| item.line.role != FileRole::Side && self.claimants(item).next().is_some();
        let chosen: Vec<_> = self.listing.items.indices().filter(|at| is_sign(&self.listing.items[*at])).collect();
        let mut unreadable = std::mem::take(&mut self.listing.nameless);
        self.has_nameless = !unreadable.is_empty();
        let counts = self.transcript_counts();
        // Which of a session's transcripts is the newest is known only once all have been read.
        let mut several: BTreeMap<SessionIdx, Vec<Session>> = BTreeMap::new();
        // In parts, so that only some descriptions are in memory beside the sessions.
        for part in chosen.chunks(1 << 14) {
            let described = self.listing.each(data, part, |folder, item| self.describe(folder, item, facts));
            for (&at, described) in part.iter().zip(described) {
                let (description, extent) = described.unwrap_or_else(|error| {
                    let path = self.listing.items[at].place.absolute(data.path());
                    unreadable.push(Unread { path, why: error.to_string() });
                    (Session::default(), None)
                });
                self.extents[at] = extent;
                for claimant in self.claimants(&self.listing.items[at]).collect::<Vec<_>>() {
                    if counts[claimant] > 1 {
                        several.entry(claimant).or_default().push(description.clone());
                    } else {
                        absorb(&mut self.inventory.sessions[claimant], &description);
                    }
                }
            }
        }
        for (claimant, descriptions) in several {
            let session = &mut self.inventory.sessions[claimant];
            if !self.store.layout.facts_blocks.is_empty() && are_unrelated(&descriptions) {
                session.blocked = Some("sessions of several projects may have its id".into());
            }
            absorb_all(session, descriptions);
        }
        if self.inventory.sessions.iter().any(|session| session.last_turn.is_some()) {
            for (session, row) in self.inventory.sessions.iter_mut().zip(&self.rows) {
                session.lacks_turns |= row.is_none() && session.last_turn.is_none();
            }
        }
        if let Some(Unread { why, .. }) = unreadable.first() {
            let others = and_more(unreadable.len());
            let message = format!("{why}{others}; its session stays until it is repaired or moved away");
            self.warnings.push(Warning::new(WarningCode::TranscriptUnreadable, message));
        }
        unreadable.extend(self.note_hidden(data));
        self.heed_gaps().or(self.keep_tied_to(&unreadable))
    }

    /// The titles in the transcripts of these sessions. One that cannot be read has none.
    pub(crate) fn read_titles(&self, sessions: &[SessionIdx]) -> Result<Vec<(SessionIdx, Text)>> {
        let by_id: HashMap<_, _> = sessions.iter().map(|at| (&*self.inventory.sessions[*at].id, *at)).collect();
        let (items, owners): (Vec<_>, Vec<SessionIdx>) =
            self.transcripts().filter_map(|(item, id)| Some((item, by_id.get(id)?))).unzip();
        let read = |folder: &Dir, item: &Item| self.describe(folder, item, FactSet::of(&[FactName::Title]));
        let mut described: BTreeMap<SessionIdx, Vec<Session>> = BTreeMap::new();
        for (owner, read) in owners.into_iter().zip(self.listing.each(&self.store.open_data()?, &items, read)) {
            described.entry(owner).or_default().extend(read.map(|(description, _)| description));
        }
        let title = |(owner, descriptions)| {
            let mut session = blank();
            absorb_all(&mut session, descriptions);
            Some((owner, session.title.known()?.clone()))
        };
        Ok(described.into_iter().filter_map(title).collect())
    }

    /// What one transcript, or one folder of a session's activity, says about its session.
    pub(crate) fn describe(&self, folder: &Dir, item: &Item, facts: FactSet) -> Result<(Session, Option<Extent>)> {
        let mut session = blank();
        let name = item.place.name();
        let shape = self.store.adapter.shape_of_activity().filter(|_| item.line.role == FileRole::Activity);
        if shape.is_some_and(|shape| ![shape, FileType::Symlink].contains(&item.kind)) {
            let why = if shape == Some(FileType::Directory) { "it is not a folder" } else { "it is not a file" };
            return Err(io::Error::other(why)).io_context("read", folder.path().join(name));
        }
        let is_one_file = item.is_file() || !item.line.pattern.has_open_end();
        let is_transcript = item.line.role == FileRole::Transcript;
        let read =
            |own: Option<&Transcript>| self.records.read(self.store, (folder, item), own, Question::Facts(facts));
        let reading;
        let extent = if is_transcript && is_one_file {
            let (file, meta) = folder.open_file(name)?;
            // Whatever emptied it has set its time, and a row beside it would take that for a turn.
            session.lacks_turns = meta.bytes == 0 && self.store.has_database();
            let transcript = Transcript { name, file, bytes: meta.bytes, modified: meta.modified };
            reading = Some(read(Some(&transcript))?);
            self.store
                .adapter
                .describe(transcript, facts, &mut session)
                .or_else(|cause| Err(cause).io_context("read", folder.path().join(name)))?;
            Some(Extent::from(meta))
        } else {
            reading = is_transcript.then(|| read(None)).transpose()?;
            if facts.includes(FactSet::ELSEWHERE) {
                session.add_workplaces(self.store.adapter.workplaces_in(folder, name)?);
            }
            Extent::of(folder, name, |target| {
                session.links.extend(self.needs_of_link(&target));
            })?
        };
        if is_transcript && !item.is_file() {
            session.created = Fact::or_unknown(extent.and_then(|extent| extent.newest));
        }
        if is_transcript && self.store.layout.files.iter().any(|line| line.archived) {
            session.archived = Fact::Known(item.line.archived);
        }
        if let Some(reading) = reading {
            reading.describe(facts, &mut session);
        }
        if !facts.contains(FactName::Title) {
            session.title = session.title.map(|title| title[..title.floor_char_boundary(SHOWN_TITLE)].into());
        }
        session.updated = Fact::or_not_applicable(extent.and_then(|extent| extent.newest).max(session.last_turn));
        Ok((session, extent))
    }

    /// The sessions that have gained a transcript since the survey, or that a new transcript depends on.
    pub(crate) fn newly_touched(&self, data: &Dir) -> Result<BTreeSet<SessionIdx>> {
        let mut touched = BTreeSet::new();
        if !self.store.layout.has_transcripts() {
            return Ok(touched);
        }
        let known: HashSet<_> = self.listing.items.iter().map(|item| item.place.path.0.as_os_str()).collect();
        let listing = Listing::take(&self.store.layout, data, &BTreeSet::new());
        if listing.blind_spot().is_some() {
            return Ok(self.inventory.indices().collect());
        }
        for item in listing
            .items
            .iter()
            .filter(|item| item.line.role != FileRole::Side && !known.contains(item.place.path.0.as_os_str()))
        {
            touched.extend(self.claimants(item));
            let described =
                item.place.open_folder(data).and_then(|folder| self.describe(&folder, item, FactSet::default()));
            let links = described.if_exists()?.map(|(session, _)| session.links).unwrap_or_default();
            touched.extend(links.iter().flat_map(|link| self.named(&link.to)));
        }
        Ok(touched)
    }
}

/// A session about which nothing applies yet.
pub(crate) fn blank() -> Session {
    let mut session = Session::default();
    for fact in FactName::STORED.iter().filter(|fact| **fact != FactName::Bytes) {
        session.set(*fact, Fact::NotApplicable);
    }
    session
}

/// Adds what several transcripts say about a session. Where they differ, a stale copy yields to the one in use.
pub(crate) fn absorb_all(session: &mut Session, mut descriptions: Vec<Session>) {
    // Copying a file can change its time, so that counts only where there is no turn to go by.
    let recency = |it: &Session| (it.last_turn, it.updated.known().copied().filter(|_| it.last_turn.is_none()));
    if descriptions.iter().any(|description| description.is_named_by_user) {
        for description in descriptions.iter_mut().filter(|description| !description.is_named_by_user) {
            description.title = Fact::NotApplicable;
        }
    }
    descriptions.sort_by_key(|description| Reverse(recency(description)));
    if let [newest, others @ ..] = &mut descriptions[..] {
        let tie = recency(newest);
        for rival in others.iter().take_while(|other| recency(other) == tie) {
            forget_disputed(newest, rival);
        }
    }
    for description in &descriptions {
        absorb(session, description);
    }
}

/// Whether these may be transcripts of different sessions, as where a user chose one id twice. A copy keeps its start.
fn are_unrelated(descriptions: &[Session]) -> bool {
    fn may_differ<T: PartialEq>(a: &Fact<T>, b: &Fact<T>) -> bool {
        *a == Fact::Unknown || *b == Fact::Unknown || a.known().zip(b.known()).is_some_and(|(a, b)| a != b)
    }
    let pairs = descriptions.iter().enumerate().flat_map(|(at, a)| descriptions[..at].iter().map(move |b| (a, b)));
    pairs.into_iter().any(|(a, b)| {
        a.project != b.project && may_differ(&a.project, &b.project) && may_differ(&a.created, &b.created)
    })
}

/// Makes unknown each text on which two equally recent transcripts disagree.
fn forget_disputed(description: &mut Session, rival: &Session) {
    for &fact in FactName::STORED {
        if let (Fact::Known(own @ (Value::Text(_) | Value::Path(_))), Fact::Known(other)) =
            (description.stored(fact), rival.stored(fact))
            && own != other
        {
            description.set(fact, Fact::Unknown);
        }
    }
}

/// Adds what one more source says about a session.
pub(super) fn absorb(session: &mut Session, description: &Session) {
    if description.is_named_by_user && !session.is_named_by_user {
        session.title = Fact::NotApplicable;
        session.is_named_by_user = true;
    }
    for &fact in FactName::STORED {
        let said = description.stored(fact);
        if said != Fact::NotApplicable {
            session.set(fact, merge(session.stored(fact), said));
        }
    }
    session.add_workplaces(description.projects());
    session.links.extend(description.links.iter().cloned());
    session.last_turn = session.last_turn.max(description.last_turn);
    session.lacks_turns |= description.lacks_turns;
}

/// As [`combine`], but a tag counts whichever source has it.
fn merge(first: Fact<Value>, second: Fact<Value>) -> Fact<Value> {
    match (first, second) {
        (Fact::Known(Value::List(first)), Fact::Known(Value::List(second))) => {
            let added = second.iter().filter(|tag| !first.contains(tag));
            Fact::Known(Value::List(first.iter().chain(added).cloned().collect()))
        }
        (Fact::Known(Value::List(_)), Fact::Unknown) => Fact::Unknown,
        (first, second) => combine(first, second),
    }
}
