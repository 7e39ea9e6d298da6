//! Who holds each value that a file bears: in this database, in its siblings and in the trash.

use std::collections::BTreeSet;
use std::path::Path;

use foldhash::HashMap;
use jiff::Timestamp;

use super::{Claim, Departure, Situation};
use crate::error::{Error, IoContext, Result};
use crate::layout::{FileRole, ID_KEY};
use crate::store::files::listing::Listing;
use crate::store::rows::{Access, Database};
use crate::store::sqlite::{self, quoted};
use crate::store::survey::Survey;
use crate::warning::Warning;

/// How a session holds a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Grip {
    /// What bears the value is the session's.
    Claims,
    /// The value is in the session's free text.
    Mentions,
    /// The session needs what bears the value, and never takes it along.
    Keeps,
}

/// A leaving session that holds a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Leaver {
    pub(super) session: usize,
    pub(super) departure: Departure,
    pub(super) only_keeps: bool,
}

/// Who holds one value of a key.
#[derive(Default)]
pub(super) struct Holders {
    pub(super) leaving: Vec<Leaver>,
    /// A session that stays claims it for certain.
    pub(super) claimed: bool,
    /// A session that stays mentions it in free text.
    pub(super) mentioned: bool,
    /// Something else needs it: a line that only keeps, a sibling database or the trash.
    kept: bool,
}

impl Holders {
    /// Whether nothing that stays holds it.
    pub(super) fn is_released(&self) -> bool {
        !(self.claimed || self.mentioned || self.kept)
    }

    /// A `session` that the survey does not know stays.
    fn add(&mut self, session: Option<usize>, grip: Grip, departures: &[Option<Departure>]) {
        let only_keeps = grip == Grip::Keeps;
        let leaver = session.and_then(|session| Some(Leaver { session, departure: departures[session]?, only_keeps }));
        match (leaver, grip) {
            (Some(leaver), _) if self.leaving.last() == Some(&leaver) => {}
            (Some(leaver), _) => self.leaving.push(leaver),
            (None, Grip::Claims) => self.claimed = true,
            (None, Grip::Mentions) => self.mentioned = true,
            (None, Grip::Keeps) => self.kept = true,
        }
    }
}

/// The holders of each value that an item of a survey bears, by key.
#[derive(Default)]
pub(super) struct Ledger<'a>(HashMap<&'a str, HashMap<Box<str>, Holders>>);

impl<'a> Ledger<'a> {
    /// Asks everyone who has a say. What cannot be read is taken to need everything that it could.
    pub(super) fn take(
        situation: &Situation,
        survey: &Survey<'a>,
        primary: Option<&Database>,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        let mut ledger = Self::default();
        for (key, value) in survey.listing.items.iter().flat_map(|item| &item.values) {
            ledger.0.entry(key).or_default().entry(value.clone()).or_default();
        }
        ledger.add_sessions(survey, primary, situation.departures)?;
        if let Some(folder) = survey.store.reader.shared_folder()
            && let Err(error) = ledger.add_transcripts(survey, folder, situation.departures)
        {
            let message = format!("{error}; all of `{folder}` stays, since a transcript there may need any of it");
            warnings.push(Warning::new("transcript-unreadable", message));
            ledger.keep_all(|key| key == folder);
        }
        ledger.add_trash(situation.in_trash.as_ref());
        let siblings = if ledger.0.is_empty() { Vec::new() } else { survey.store.siblings()? };
        for sibling in &siblings {
            if let Err(error) = ledger.add_sibling(survey, sibling, situation.now) {
                let sibling = sibling.display();
                let message = format!("`{sibling}` cannot be read, so the files that it may share stay: {error}");
                warnings.push(Warning::new("sibling-unreadable", message));
                ledger.keep_all(|_| true);
            }
        }
        Ok(ledger)
    }

    /// The holders of a value that one of the survey's items bears.
    pub(super) fn of(&self, key: &str, value: &str) -> &Holders {
        &self.0[key][value]
    }

    fn keep(&mut self, key: &str, value: &str) {
        if let Some(holders) = self.0.get_mut(key).and_then(|values| values.get_mut(value)) {
            holders.kept = true;
        }
    }

    fn keep_all(&mut self, of_key: impl Fn(&str) -> bool) {
        for (_, values) in self.0.iter_mut().filter(|(key, _)| of_key(key)) {
            for holders in values.values_mut() {
                holders.kept = true;
            }
        }
    }

    fn add_sessions(
        &mut self,
        survey: &Survey,
        primary: Option<&Database>,
        departures: &[Option<Departure>],
    ) -> Result<()> {
        for (id, holders) in self.0.get_mut(ID_KEY).into_iter().flatten() {
            for session in survey.named(id) {
                holders.add(Some(session), Grip::Claims, departures);
            }
        }
        let Some(primary) = primary else { return Ok(()) };
        self.each_holding(primary, |holders, session, grip| holders.add(survey.position(session), grip, departures))
    }

    /// Reads every transcript for the entries of the shared `folder` that it names, if that has any.
    fn add_transcripts(&mut self, survey: &Survey, folder: &str, departures: &[Option<Departure>]) -> Result<()> {
        let Some(entries) = self.0.get_mut(folder) else { return Ok(()) };
        let (store, data) = (survey.store, survey.store.open_data()?);
        // The survey's own listing may have been narrowed to what is about to go.
        let listing = Listing::take(&store.layout, &data, &BTreeSet::new());
        if let Some(hidden) = listing.hidden.iter().find(|hidden| hidden.is_transcript) {
            return Err(Error::Invalid(format!("`{}` is behind a symlink", hidden.path.display())));
        }
        let transcripts: Vec<_> =
            (0..listing.items.len()).filter(|at| listing.items[*at].line.role == FileRole::Transcript).collect();
        let named = listing.each(&data, &transcripts, |parent, item| {
            let name = item.place.name();
            store.reader.shared_entries(parent.open_file(name)?.0).while_("read", parent.path().join(name))
        });
        for (at, named) in transcripts.into_iter().zip(named) {
            let session = survey.holders(&listing.items[at]).next();
            // A session claims the entry that bears its own id anyway.
            for name in named?.iter().filter(|name| survey.named(name).all(|owner| Some(owner) != session)) {
                if let Some(holders) = entries.get_mut(&**name) {
                    holders.add(session, Grip::Keeps, departures);
                }
            }
        }
        Ok(())
    }

    fn add_trash(&mut self, needs: Option<&BTreeSet<Claim>>) {
        match needs {
            Some(needs) => needs.iter().for_each(|(key, value)| self.keep(key, value)),
            None => self.keep_all(|key| key != ID_KEY),
        }
    }

    /// Every session of a sibling database is a survivor.
    fn add_sibling(&mut self, survey: &Survey, path: &Path, now: Timestamp) -> Result<()> {
        let sibling = survey.store.open_sessions(path, Access::Read, now)?;
        if sibling.schema.tables.is_empty() {
            return Ok(());
        }
        let table = quoted(sibling.layout.sessions.as_deref().unwrap_or_default());
        sibling.db.each(&format!("SELECT {} FROM {table}", quoted(&sibling.layout.id)), |row| {
            let id = sqlite::text(row.get_ref(0)?).unwrap_or_default();
            self.keep(ID_KEY, &id);
            for alias in survey.store.reader.aliases(&id, &[]) {
                self.keep(ID_KEY, &alias);
            }
            Ok(())
        })?;
        self.each_holding(&sibling, |holders, _, _| holders.kept = true)
    }

    /// Calls `note` with a value's holders and a session's id, for each value that a session of `database` holds.
    fn each_holding(&mut self, database: &Database, mut note: impl FnMut(&mut Holders, &str, Grip)) -> Result<()> {
        for key in database.keys() {
            let Some(values) = self.0.get_mut(&*key.name) else { continue };
            let grip = if key.only_keeps { Grip::Keeps } else { Grip::Claims };
            database.db.each(&key.query, |row| {
                if let Some(holders) = sqlite::text(row.get_ref(1)?).and_then(|value| values.get_mut(&*value)) {
                    note(holders, &sqlite::text(row.get_ref(0)?).unwrap_or_default(), grip);
                }
                Ok(())
            })?;
        }
        for mention in database.applicable(&database.layout.mentions) {
            let Some(values) = self.0.get_mut(&*mention.key) else { continue };
            database.find_mentions(mention, |found| {
                if let Some(holders) = values.get_mut(found.value) {
                    note(holders, found.session, if found.in_free_text { Grip::Mentions } else { Grip::Claims });
                }
            })?;
        }
        Ok(())
    }
}
