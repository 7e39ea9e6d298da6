//! Another home of a store's agent. It can share checkouts, a `root` and the temporary folder with the store.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::adapter::Home;
use super::files::listing::Listing;
use super::{Store, session_databases};
use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::fs::probe;
use crate::layout::{FileRole, ID_KEY};

/// The values that sessions hold, by key.
type Values = HashMap<String, HashSet<String>>;

/// Its clones share what has been read, so that a command reads it once however many stores ask.
#[derive(Clone)]
pub(crate) struct OtherHome {
    pub(crate) home: Home,
    values: Arc<OnceLock<Result<Values, String>>>,
}

impl From<Home> for OtherHome {
    fn from(home: Home) -> Self {
        Self { home, values: Arc::default() }
    }
}

impl OtherHome {
    /// Whether one of its sessions holds this value. It is read with the layout of `store`.
    pub(crate) fn holds(&self, key: &str, value: &str, store: &Store, now: Timestamp) -> Result<bool> {
        match self.values.get_or_init(|| self.read(store, now).map_err(|error| error.to_string())) {
            Ok(values) => Ok(values.get(key).is_some_and(|values| values.contains(value))),
            Err(why) => Err(Error::Unreadable(format!("`{}` cannot be read ({why})", self.home.data.display()))),
        }
    }

    fn read(&self, store: &Store, now: Timestamp) -> Result<Values> {
        let Home { data, database } = &self.home;
        let mut values = Values::default();
        let mut add = |key: &str, value: &str| _ = values.entry(key.to_owned()).or_default().insert(value.to_owned());
        for path in BTreeSet::from_iter(session_databases(&store.layout, data)?.into_iter().chain(database.clone())) {
            // Failing to open one whose disk is away keeps what it may share.
            let may_exist = probe::metadata(&path)?.is_some() || probe::may_be_unmounted(&path);
            let opened = may_exist.then(|| store.open_sibling(&path, now)).transpose()?;
            let Some(database) = opened.filter(|database| !database.is_empty()) else { continue };
            database.each_id(|id| {
                add(ID_KEY, id);
                store.adapter.aliases(id, &[]).iter().for_each(|alias| add(ID_KEY, alias));
            })?;
            for mention in database.applicable(&database.layout.mentions) {
                database.find_mentions(mention, |found| add(&mention.key, found.value))?;
            }
            for key in database.keys() {
                database.each_key_value(key, |_, value| add(&key.name, value))?;
            }
        }
        if store.layout.has_transcripts() {
            let listing = Listing::take(&store.layout, &Dir::open(data)?, &BTreeSet::new());
            let transcripts = listing.items.iter().filter(|item| item.line.role == FileRole::Transcript);
            transcripts.flat_map(|item| item.ids()).for_each(|id| add(ID_KEY, id));
            if let Some(gap) = listing.gaps.into_iter().find(|gap| gap.may_hide_activity) {
                return Err(gap.error);
            }
        }
        Ok(values)
    }
}

impl Store {
    /// Whether a session in another home of its agent holds one of these values.
    pub(crate) fn is_held_elsewhere(&self, values: &[(&str, Box<str>)], now: Timestamp) -> Result<bool> {
        let pairs = self.other_homes.iter().flat_map(|home| values.iter().map(move |value| (home, value)));
        let mut answers = pairs.map(|(home, (key, value))| home.holds(key, value, self, now));
        answers.find(|answer| !matches!(answer, Ok(false))).unwrap_or(Ok(false))
    }
}
