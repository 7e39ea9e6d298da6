//! Channels: the names that tell the stores of one data directory apart in its state, its journals and its bundles.
//!
//! A channel is the name of a database's file. The first store to run under that name has it as it is. Another database of
//! the same name, or another kind in the same file, has a mark after it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::backups::BackupFile;
use super::{State, StateFile, StoreState};
use crate::error::{Error, Result};
use crate::fs::dir::is_same_file;
use crate::fs::{RawPath, probe};
use crate::store::Store;
use crate::store::files::claims::Claim;

/// Comes before a digest of the database's place.
const PLACE_MARK: &str = "#at=";
/// Comes before a kind, and after any place.
const KIND_MARK: &str = "#kind=";

/// A channel's name of a file, and its marks.
pub(crate) fn split_channel(channel: &str) -> (&str, &str) {
    channel.split_at(channel.find(PLACE_MARK).or(channel.rfind(KIND_MARK)).unwrap_or(channel.len()))
}

impl State {
    /// Replaces the file's name in `channel` by the one channel that every name for the database comes to.
    pub(super) fn settle_channel(&mut self) -> Result<()> {
        let Some(place) = self.place_of_database() else { return Ok(()) };
        let digest = blake3::hash(place.as_os_str().as_encoded_bytes()).to_hex();
        let real = self.identity.database.as_ref().filter(|real| real.parent() == Some(&self.identity.data));
        let own = real.and_then(|real| Some(real.file_name()?.to_string_lossy().into_owned()));
        let recorded = self.state_file()?.channels;
        if !recorded.contains_key(&self.channel)
            && let Some(name) = recorded.keys().cloned().chain(own).find(|name| self.is_own_channel(name))
        {
            self.channel = name;
        }
        let (plain, marked) = (self.channel.clone(), format!("{}{PLACE_MARK}{}", self.channel, &digest[..12]));
        let namesakes =
            || recorded.iter().filter(|(name, _)| split_channel(name).0 == plain && !name.contains(KIND_MARK));
        let owned = namesakes().find(|(_, stored)| self.has_this_database(stored));
        let is_free = recorded.get(&plain).is_none_or(|stored| stored.database.is_none());
        let moved = || namesakes().find(|(_, stored)| self.has_left_its_folder(stored));
        self.channel =
            owned.or_else(moved).map_or(if is_free { plain.clone() } else { marked }, |(name, _)| name.clone());
        if recorded.get(&self.channel).is_some_and(|stored| self.identity.is_other_than(stored)) {
            self.channel = format!("{}{KIND_MARK}{}", self.channel, self.identity.kind);
        }
        Ok(())
    }

    /// Whether a bundle or a journal that was written for the channel `name` is this store's, under any of its names.
    pub(crate) fn is_own_channel(&self, name: &str) -> bool {
        let file = name.strip_suffix(split_channel(&self.channel).1).zip(self.database.as_ref());
        name == self.channel || file.is_some_and(|(file, database)| probe::is_name_of(file, database))
    }

    /// Notes in `stored` which kind has the channel, unless that is on record.
    pub(crate) fn note_tables(&self, stored: &mut StoreState) {
        stored.tables.get_or_insert_with(|| (self.identity.kind.clone(), self.identity.tables.clone()));
    }

    /// Notes in `stored` which database has the channel.
    pub(crate) fn note_database(&self, stored: &mut StoreState) {
        stored.database = self.place_of_database().map(|place| RawPath(place.to_owned()));
    }

    /// The databases of this `kind` that a run has used with the data directory `data`, or has seen as its guests.
    pub(crate) fn databases_known_in(data: &Path, kind: &str) -> Result<Vec<PathBuf>> {
        let StateFile { channels, mut guests, .. } = Self::state_file_in(data)?;
        let is_of_kind = |stored: &StoreState| stored.tables.as_ref().is_none_or(|(known, _)| **known == *kind);
        let used = channels.into_values().filter(is_of_kind).filter_map(|stored| stored.database);
        Ok(used.chain(guests.remove(kind).into_iter().flatten()).map(|path| data.join(path.0)).collect())
    }

    /// What the trash and the backups of each guest of `store` need of its files.
    pub(crate) fn needs_of_guests(store: &Store) -> Result<BTreeSet<Claim>> {
        let mut all = BTreeSet::new();
        for guest in store.guests.iter().filter(|_| !store.layout.files.is_empty()) {
            let data = store.layout.data_directory_of(guest).or(guest.parent()).unwrap_or(guest);
            if is_same_file(data, &store.data) || probe::file(guest)?.is_none() || !Self::has_run_in(data)? {
                continue;
            }
            let state = Self::of(&Store { data: data.to_owned(), database: Some(guest.clone()), ..store.clone() })?;
            let mut backups = state.backups()?;
            for mut shelf in [state.trash()?, backups.stand_ins([])] {
                if let Some(error) = backups.unreachable.pop().or(shelf.unreadable.pop()) {
                    return Err(Error::Unreadable(format!("in the store `{}`, {error}", guest.display())));
                }
                let is_busy = || Error::InUse(format!("a run on `{}` has not finished", guest.display()));
                all.extend(shelf.needs(|_| true, |_| false).ok_or_else(is_busy)?);
            }
        }
        Ok(all)
    }

    /// The other homes of this `kind` that a run has seen beside the data directory `data`, and whether each has linked to it.
    pub(crate) fn other_homes_of(data: &Path, kind: &str) -> Result<Vec<(PathBuf, bool)>> {
        let mut file = Self::state_file_in(data)?;
        let [homes, linked] =
            [&mut file.other_homes, &mut file.linked_homes].map(|it| it.remove(kind).unwrap_or_default());
        Ok(homes.iter().map(|home| (home.0.clone(), linked.contains(home))).collect())
    }

    /// The folders in which runs on the data directory `data` have found the state of an agent of this `kind`.
    pub(crate) fn state_folders_of(data: &Path, kind: &str) -> Result<Vec<PathBuf>> {
        Ok(Self::state_file_in(data)?.state_folders.remove(kind).into_iter().flatten().map(|path| path.0).collect())
    }

    /// Relative if it is in the data directory, so that a store can move.
    fn place_of_database(&self) -> Option<&Path> {
        let (named, real) = self.database.as_ref().zip(self.identity.database.as_ref())?;
        match named.strip_prefix(self.data.path()).or(real.strip_prefix(&self.identity.data)) {
            Ok(inside) => Some(inside),
            Err(_) => Some(real),
        }
    }

    pub(super) fn database_of(&self, stored: &StoreState) -> Option<PathBuf> {
        Some(self.data.path().join(&stored.database.as_ref()?.0))
    }

    fn has_this_database(&self, stored: &StoreState) -> bool {
        self.database_of(stored).zip(self.database.as_ref()).is_some_and(|(theirs, own)| is_same_file(&theirs, own))
    }

    /// Such a database may have been moved, and be this one. A folder that is gone or empty may only be unmounted.
    fn has_left_its_folder(&self, stored: &StoreState) -> bool {
        self.database_of(stored).is_some_and(|theirs| {
            probe::is_gone(&theirs) && matches!(theirs.parent().map(probe::folder), Some(Ok(Some(_))))
        })
    }

    /// The bundles and backups of a database that had this one's name, and is gone. They may be copies of its sessions.
    pub(crate) fn abandoned_bundles(&self) -> Result<Vec<PathBuf>> {
        let mut channels = self.state_file()?.channels;
        channels.retain(|name, stored| {
            let is_gone = || self.database_of(stored).is_some_and(|it| matches!(probe::metadata(&it), Ok(None)));
            *name != self.channel && split_channel(name).0 == split_channel(&self.channel).0 && is_gone()
        });
        if channels.is_empty() {
            return Ok(Vec::new());
        }
        let backups = self.backups()?;
        let all = self.trash()?.bundles.into_iter().chain(backups.all().flat_map(BackupFile::read));
        Ok(all
            .filter(|it| channels.contains_key(&it.manifest.channel))
            .map(|it| it.folder.path().join(it.name))
            .collect())
    }
}
