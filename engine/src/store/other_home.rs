//! Another home of a store's agent. It can share checkouts, a `root` and the temporary folder with the store.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::Store;
use super::adapter::Home;
use super::files::listing::Listing;
use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::fs::probe::is_of_same_user;
use crate::layout::{FileRole, ID_KEY};
use crate::sqlite::Database;

/// The values that sessions hold, by key.
type Values = HashMap<String, HashSet<String>>;

/// Its clones share what has been read, so that a command reads it once however many stores ask.
#[derive(Clone)]
pub(crate) struct OtherHome {
    pub(crate) home: Home,
    /// Whether an earlier run has seen it as a home of the store's owner, and this one cannot look.
    is_out_of_reach: bool,
    values: Arc<OnceLock<Result<Values, String>>>,
}

impl From<Home> for OtherHome {
    fn from(home: Home) -> Self {
        Self { home, is_out_of_reach: false, values: Arc::default() }
    }
}

impl OtherHome {
    /// One that is known to be there, and cannot be read for this reason.
    pub(crate) fn out_of_reach(data: PathBuf, why: &Error) -> Self {
        Self { home: data.into(), is_out_of_reach: true, values: Arc::new(Err(why.to_string()).into()) }
    }

    /// Whether it is, or may be, a home of the user who owns `data`.
    pub(crate) fn may_be_of_owner(&self, data: &Path) -> bool {
        self.is_out_of_reach || is_of_same_user(&self.home.data, data)
    }

    /// What its sessions hold. It is read with the layout of `store`, whose database is `own`.
    fn values(&self, store: &Store, own: Option<&Database>, now: Timestamp) -> Result<&Values> {
        let values = self.values.get_or_init(|| self.read(store, own, now).map_err(|error| error.to_string()));
        values
            .as_ref()
            .map_err(|why| Error::Unreadable(format!("`{}` cannot be read ({why})", self.home.data.display())))
    }

    fn read(&self, store: &Store, own: Option<&Database>, now: Timestamp) -> Result<Values> {
        let Home { data, database } = &self.home;
        let mut values = Values::default();
        let mut add = |key: &str, value: &str| _ = values.entry(key.to_owned()).or_default().insert(value.to_owned());
        for path in store.databases_of(data, database.as_slice())? {
            store.each_need_of_sibling(&path, own, now, |_| true, &mut add)?;
        }
        if store.layout.has_transcripts() {
            let listing = Listing::take(&store.layout, &Dir::open(data)?, &BTreeSet::new());
            let transcripts = listing.items.iter().filter(|item| item.line.role == FileRole::Transcript);
            transcripts.flat_map(|item| item.ids()).for_each(|id| add(ID_KEY, id));
            listing.hidden.iter().flat_map(|hidden| &hidden.ids).for_each(|id| add(ID_KEY, id));
            let unnamed = listing.hidden.iter().find(|hidden| hidden.is_transcript && hidden.ids.is_empty());
            if let Some(path) = unnamed.map(|it| &it.path).or(listing.nameless.first().map(|it| &it.path)) {
                return Err(Error::Unreadable(format!("the id in `{}` is not known", path.display())));
            }
            if let Some(gap) = listing.gaps.into_iter().find(|gap| gap.may_hide_activity) {
                return Err(gap.error);
            }
        }
        Ok(values)
    }
}

impl Store {
    /// Whether a session in another home of its agent holds one of these values. `own` is its database.
    pub(crate) fn is_held_elsewhere(
        &self,
        values: &[(&str, Box<str>)],
        own: Option<&Database>,
        now: Timestamp,
    ) -> Result<bool> {
        for home in &self.other_homes {
            for (key, value) in values {
                if home.values(self, own, now)?.get(*key).is_some_and(|held| held.contains(&**value)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
