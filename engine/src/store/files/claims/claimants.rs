//! Who claims each key value in a file's name: in this database, in its siblings and in the trash.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Claim, ClaimedValue, Departure, Departures, FilePlanner};
use crate::error::{Error, IoContext, Result};
use crate::fs::dir::Dir;
use crate::fs::probe;
use crate::layout::{FileRole, Gives, ID_KEY, ValueLine};
use crate::session::SessionIdx;
use crate::sqlite::{ClaimKind, Database, HeldValue};
use crate::store::Store;
use crate::store::files::listing::{Item, ItemIdx, Listing};
use crate::store::records::{Question, RecordReader};
use crate::store::survey::Survey;
use crate::warning::{Warning, WarningCode};

/// A leaving session that holds a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LeavingClaimant {
    pub(super) session: SessionIdx,
    pub(super) departure: Departure,
    pub(super) only_keeps: bool,
}

/// Who claims one value of a key.
#[derive(Default)]
pub(super) struct Claimants {
    pub(super) leaving: Vec<LeavingClaimant>,
    /// A session that stays claims it for certain.
    pub(super) claimed: bool,
    /// A session that stays mentions it in free text.
    pub(super) mentioned: bool,
    /// Something else needs it: a line that only keeps, a sibling database or the trash.
    kept: bool,
    /// The session last used of those that hold it, once that has been asked.
    pub(super) last_holder: Option<SessionIdx>,
}

impl Claimants {
    /// Whether nothing that stays holds it.
    pub(super) fn is_released(&self) -> bool {
        !(self.claimed || self.mentioned || self.kept)
    }

    /// Whether something needs it without claiming it.
    fn is_kept(&self) -> bool {
        self.mentioned || self.kept || self.leaving.iter().any(|leaver| leaver.only_keeps)
    }

    /// A `session` that the survey does not know stays.
    fn add(&mut self, session: Option<SessionIdx>, kind: ClaimKind, departures: &Departures) {
        let only_keeps = kind == ClaimKind::Keeps;
        let leaver =
            session.and_then(|session| Some(LeavingClaimant { session, departure: departures[session]?, only_keeps }));
        match (leaver, kind) {
            (Some(leaver), _) if self.leaving.last() == Some(&leaver) => {}
            (Some(leaver), _) => self.leaving.push(leaver),
            (None, ClaimKind::Claims) => self.claimed = true,
            (None, ClaimKind::Mentions) => self.mentioned = true,
            (None, ClaimKind::Keeps) => self.kept = true,
        }
    }
}

/// The claimants of each value that an item of a survey bears, by key.
#[derive(Default)]
pub(super) struct ClaimIndex<'a> {
    by_key: HashMap<&'a str, Values>,
}

/// The claimants of the values of one key.
#[derive(Default)]
struct Values {
    listed: HashMap<Box<str>, Claimants>,
    /// Those that no item bears, where a folder that could not be listed may have one that does.
    unlisted: Option<HashMap<Box<str>, Claimants>>,
}

impl Values {
    fn get_mut(&mut self, value: &str) -> Option<&mut Claimants> {
        self.listed.get_mut(value).or_else(|| Some(self.unlisted.as_mut()?.entry(value.into()).or_default()))
    }

    /// A session whose needs cannot be read may need any value, and its bundle must say so.
    fn keep_all_for(&mut self, session: Option<SessionIdx>, departures: &Departures) {
        self.listed.values_mut().for_each(|claimants| claimants.add(session, ClaimKind::Keeps, departures));
    }
}

/// Whether sessions can name files that another name for the store would list: those in the agent's usual home, or in
/// a folder beside one of its roots.
fn may_have_files_elsewhere(Survey { store, roots, .. }: &Survey) -> bool {
    let inside = roots.iter().map(|root| &root.path.0).filter(|path| path.is_relative() && path.iter().count() > 1);
    let inside: BTreeSet<_> = inside.map(|path| store.data.join(path)).collect();
    let has_others = |folder| !matches!(probe::entries(folder), Ok(all) if all.iter().all(|it| inside.contains(it)));
    (!store.other_homes.is_empty() && !store.layout.has_transcripts())
        || inside.iter().filter_map(|root| root.parent()).any(has_others)
}

impl<'a> ClaimIndex<'a> {
    /// Collects the claims of the store, its siblings and the trash. What cannot be read is taken to need everything that it could.
    pub(super) fn take<'v>(
        planner: &FilePlanner,
        values: impl Iterator<Item = &'v (&'a str, Box<str>)>,
        survey: &Survey<'a>,
        primary: Option<&Database>,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self>
    where
        'a: 'v,
    {
        let mut index = Self::of_values(values);
        let trashes = || planner.departures.iter().flatten().any(|it| it.to_trash);
        if survey.listing.unread().is_some() || (trashes() && may_have_files_elsewhere(survey)) {
            for key in survey.store.layout.files.iter().flat_map(|line| line.pattern.keys()) {
                index.by_key.entry(key).or_default().unlisted.get_or_insert_default();
            }
        }
        index.add_sessions(survey, primary, planner.departures)?;
        if let Some(folder) = survey.store.adapter.shared_folder()
            && let Err(error) = index.add_transcripts(survey, folder, planner.departures)
        {
            let message = format!("{error}; all of `{folder}` stays, since a transcript there may need any of it");
            warnings.push(Warning::new(WarningCode::TranscriptUnreadable, message));
            index.keep_all(|key| key == folder);
        }
        if let Err(error) = index.add_keys_of_transcripts(survey, planner.departures) {
            let message = format!("{error}; the files that it may name stay");
            warnings.push(Warning::new(WarningCode::TranscriptUnreadable, message));
            index.keep_all(|key| key != ID_KEY);
        }
        index.add_trash(planner.in_trash.as_ref());
        let siblings = if index.by_key.is_empty() { Vec::new() } else { survey.store.siblings()? };
        for sibling in &siblings {
            let has_key = index.has_key();
            let keep = |key: &str, value: &str| index.keep(key, value);
            if let Err(error) = survey.store.each_need_of_sibling(sibling, primary, planner.now, has_key, keep) {
                let sibling = sibling.display();
                let message = format!("`{sibling}` cannot be read, so the files that it may share stay: {error}");
                warnings.push(Warning::new(WarningCode::SiblingUnreadable, message));
                index.keep_all(|_| true);
            }
        }
        Ok(index)
    }

    /// An index of these values, with no claimant yet.
    pub(super) fn of_values<'v>(values: impl Iterator<Item = &'v (&'a str, Box<str>)>) -> Self
    where
        'a: 'v,
    {
        let mut index = Self::default();
        for (key, value) in values {
            index.by_key.entry(key).or_default().listed.entry(value.clone()).or_default();
        }
        index
    }

    pub(super) fn find_last_holders(&mut self, survey: &Survey, primary: &Database) -> Result<()> {
        let last_use = |at: &SessionIdx| survey.inventory.sessions[*at].updated.known().copied();
        self.each_claim(primary, |claimants, session, kind| {
            let holder = survey.position(session).filter(|_| kind != ClaimKind::Keeps);
            claimants.last_holder = claimants.last_holder.into_iter().chain(holder).max_by_key(last_use);
        })
    }

    /// The claimants of a value that one of the survey's items bears.
    pub(super) fn of(&self, key: &str, value: &str) -> &Claimants {
        &self.by_key[key].listed[value]
    }

    /// The values of an item that decide its fate. One that bears a session's id is that session's: a second key, as in
    /// `uploads/{user}/{id}`, can keep it, and gives it to no other session.
    pub(super) fn values_of<'i>(&'i self, item: &'i Item) -> impl Iterator<Item = ClaimedValue<'i>> {
        let all = item.values.iter().map(|(key, value)| ClaimedValue { key, value, claimants: self.of(key, value) });
        let is_owned =
            all.clone().any(|it| it.key == ID_KEY && (it.claimants.claimed || !it.claimants.leaving.is_empty()));
        all.filter(move |it| !is_owned || it.key == ID_KEY || it.claimants.is_kept())
    }

    /// What leaving sessions may need of a folder that could not be listed.
    pub(super) fn unlisted_needs(&self) -> impl Iterator<Item = (Claim, LeavingClaimant)> {
        self.by_key.iter().flat_map(|(key, values)| {
            values.unlisted.iter().flatten().flat_map(move |(value, claimants)| {
                claimants.leaving.iter().map(move |leaver| (((*key).to_owned(), value.to_string()), *leaver))
            })
        })
    }

    fn keep(&mut self, key: &str, value: &str) {
        if let Some(claimants) = self.by_key.get_mut(key).and_then(|values| values.listed.get_mut(value)) {
            claimants.kept = true;
        }
    }

    fn keep_all(&mut self, of_key: impl Fn(&str) -> bool) {
        for (_, values) in self.by_key.iter_mut().filter(|(key, _)| of_key(key)) {
            for claimants in values.listed.values_mut() {
                claimants.kept = true;
            }
        }
    }

    fn add_sessions(&mut self, survey: &Survey, primary: Option<&Database>, departures: &Departures) -> Result<()> {
        for (id, claimants) in self.by_key.get_mut(ID_KEY).into_iter().flat_map(|values| &mut values.listed) {
            for session in survey.named(id) {
                claimants.add(Some(session), ClaimKind::Claims, departures);
            }
        }
        let Some(primary) = primary else { return Ok(()) };
        self.each_claim(primary, |claimants, session, kind| claimants.add(survey.position(session), kind, departures))
    }

    /// Reads every transcript for the values of the `key` lines in `facts` blocks, if an item bears any.
    fn add_keys_of_transcripts(&mut self, survey: &Survey, departures: &Departures) -> Result<()> {
        let store = survey.store;
        let is_borne =
            |line: &ValueLine| matches!(&line.gives, Gives::Key { name, .. } if self.by_key.contains_key(&**name));
        if !store.layout.value_lines().any(is_borne) {
            return Ok(());
        }
        let (data, reader) = (store.open_data()?, RecordReader::default());
        let (listing, transcripts, mut outcome) = all_transcripts(store, &data);
        let readings = listing
            .each(&data, &transcripts, |folder, item| reader.open_and_read(store, (folder, item), Question::Keys));
        for (at, reading) in transcripts.into_iter().zip(readings) {
            let session = survey.claimants(&listing.items[at]).next();
            let Some(reading) = unless_failed(reading, &mut outcome) else {
                let keyed = self.by_key.iter_mut().filter(|(key, _)| **key != ID_KEY);
                keyed.for_each(|(_, values)| values.keep_all_for(session, departures));
                continue;
            };
            for (key, value, only_keeps) in reading.keys() {
                if let Some(claimants) = self.by_key.get_mut(key).and_then(|values| values.get_mut(value)) {
                    claimants.add(session, if only_keeps { ClaimKind::Keeps } else { ClaimKind::Claims }, departures);
                }
            }
        }
        outcome
    }

    /// Reads every transcript for the entries of the shared `folder` that it names, if that has any.
    fn add_transcripts(&mut self, survey: &Survey, folder: &str, departures: &Departures) -> Result<()> {
        let Some(entries) = self.by_key.get_mut(folder) else { return Ok(()) };
        let (store, data) = (survey.store, survey.store.open_data()?);
        let (listing, transcripts, mut outcome) = all_transcripts(store, &data);
        let named = listing.each(&data, &transcripts, |parent, item| {
            let name = item.place.name();
            store.adapter.shared_entries(parent.open_file(name)?.0).io_context("read", parent.path().join(name))
        });
        for (at, named) in transcripts.into_iter().zip(named) {
            let session = survey.claimants(&listing.items[at]).next();
            let Some(named) = unless_failed(named, &mut outcome) else {
                entries.keep_all_for(session, departures);
                continue;
            };
            // A session claims the entry that bears its own id anyway.
            for name in named.iter().filter(|name| survey.named(name).all(|owner| Some(owner) != session)) {
                if let Some(claimants) = entries.get_mut(name) {
                    claimants.add(session, ClaimKind::Keeps, departures);
                }
            }
        }
        outcome
    }

    fn add_trash(&mut self, needs: Option<&BTreeSet<Claim>>) {
        match needs {
            Some(needs) => needs.iter().for_each(|(key, value)| self.keep(key, value)),
            None => self.keep_all(|key| key != ID_KEY),
        }
    }

    /// Calls `note` with a value's claimants and a session's id, for each value that a session of `database` holds.
    fn each_claim(&mut self, database: &Database, mut note: impl FnMut(&mut Claimants, &str, ClaimKind)) -> Result<()> {
        database.each_held_value(self.has_key(), |HeldValue { session, key, value, kind }| {
            if let Some(claimants) = self.by_key.get_mut(key).and_then(|values| values.get_mut(value)) {
                note(claimants, session, kind);
            }
        })
    }

    /// Tells the keys that it has, without borrowing it.
    fn has_key(&self) -> impl Fn(&str) -> bool + use<'a> {
        let keys: Vec<_> = self.by_key.keys().copied().collect();
        move |key| keys.contains(&key)
    }
}

/// Lists the transcripts anew, since a survey's own listing may have been narrowed to what is about to go. The error says
/// why there may be more.
fn all_transcripts<'a>(store: &'a Store, data: &Dir) -> (Listing<'a>, Vec<ItemIdx>, Result<()>) {
    let listing = Listing::take(&store.layout, data, &BTreeSet::new());
    let hidden = listing.hidden.iter().find(|hidden| hidden.is_transcript);
    let outcome =
        hidden.map_or(Ok(()), |it| Err(Error::Unreadable(format!("`{}` is behind a symlink", it.path.display()))));
    let transcripts =
        listing.items.indices().filter(|at| listing.items[*at].line.role == FileRole::Transcript).collect();
    (listing, transcripts, outcome)
}

/// Keeps the first failure in `outcome`. The other transcripts are still read, since a bundle records what they need.
fn unless_failed<T>(reading: Result<T>, outcome: &mut Result<()>) -> Option<T> {
    match (reading, &outcome) {
        (Ok(read), _) => return Some(read),
        (Err(error), Ok(())) => *outcome = Err(error),
        (Err(_), Err(_)) => {}
    }
    None
}
