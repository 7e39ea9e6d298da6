//! The other databases of sessions that can need a store's files: beside it, or in another home of its agent.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{Store, session_databases};
use crate::error::{Error, Result};
use crate::fs::probe;
use crate::layout::ID_KEY;
use crate::session::FactSet;
use crate::sql::Access;
use crate::sqlite::{self, Database};

impl Store {
    /// The other databases of sessions in its data directory, and those that the agent uses with it.
    pub(crate) fn siblings(&self) -> Result<Vec<PathBuf>> {
        if self.server.is_some() {
            return Ok(Vec::new());
        }
        let companions =
            self.companions.iter().filter(|(kind, _)| **kind == *self.layout.name && self.database.is_some());
        let companions = companions.map(|(_, path)| path);
        self.databases_of(&self.data, &Vec::from_iter(self.guests.iter().chain(companions).cloned()))
    }

    /// The databases of sessions in `data` and among `guests`, but for its own.
    pub(super) fn databases_of(&self, data: &Path, guests: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut seen = BTreeSet::from_iter(self.database.as_deref().map(probe::real).transpose()?.flatten());
        let mut databases = BTreeSet::from_iter(session_databases(&self.layout, data)?);
        databases.extend(guests.iter().cloned());
        // One that cannot be reached stays in the list, where failing to open it keeps what it may share.
        databases.retain(|path| match probe::real(path) {
            Ok(None) => probe::may_be_unmounted(path),
            Ok(Some(real)) => seen.insert(real),
            Err(_) => true,
        });
        Ok(databases.into_iter().collect())
    }

    /// Opens a sibling to read, unless some of its sessions may be out of sight.
    pub(crate) fn open_sibling(&self, path: &Path, now: Timestamp) -> Result<Database> {
        if probe::metadata(path)?.is_none() {
            let why = "it is missing from an empty folder; mount its disk there, or remove that folder";
            return Err(Error::Unreadable(why.to_owned()));
        }
        sqlite::expect_intact_locks(&[path.to_owned()])?;
        let sibling = self.open_sessions(path, Access::Read, now)?;
        if !sibling.is_empty()
            && sibling.session_query(FactSet::default())?.is_some_and(|it| it.columns.is_unfamiliar())
        {
            return Err(Error::Unreadable("its schema is not the one that the layout describes".to_owned()));
        }
        Ok(sibling)
    }

    /// Visits each id in a sibling, and each value of a wanted key that its sessions hold, after that key's name.
    /// `own` is this store's database, which shows what tables to expect.
    pub(crate) fn each_need_of_sibling(
        &self,
        path: &Path,
        own: Option<&Database>,
        now: Timestamp,
        is_wanted: impl Fn(&str) -> bool,
        mut visit: impl FnMut(&str, &str),
    ) -> Result<()> {
        let sibling = self.open_sibling(path, now)?;
        if sibling.is_empty() {
            return Ok(());
        }
        if let Some(table) = own.and_then(|own| sibling.renamed_beside(own)) {
            return Err(Error::Unreadable(format!("its table `{table}` has been renamed or dropped")));
        }
        sibling.each_id(|id| {
            visit(ID_KEY, id);
            self.adapter.aliases(id, &[]).iter().for_each(|alias| visit(ID_KEY, alias));
        })?;
        sibling.each_held_value(is_wanted, |held| visit(held.key, held.value))
    }
}
