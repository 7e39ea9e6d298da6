//! `homes.json`: beside a database, the data directories elsewhere that use it, and what their runs have noted. So no
//! route to the database keeps less than another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::folder::Site;
use super::{STATE_FILE, State, StateFile, StoreState, load, parse_versioned, rewrite};
use crate::error::{Error, IoContext, Result};
use crate::fs::dir::{Dir, is_same_file};
use crate::fs::{RawPath, probe};
use crate::host::Host;
use crate::session::{Link, Text};
use crate::store::adapter::Home;
use crate::store::{STATE_FOLDER, Store};

const FILE: &str = "homes.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct HomesFile {
    homes: Vec<HomeRecord>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct HomeRecord {
    kind: Text,
    /// The name of the database's file in this folder.
    file: RawPath,
    data: RawPath,
    /// The database as that home names it, which may be a link.
    database: RawPath,
    #[serde(flatten)]
    notes: Notes,
}

/// The part of a [`StoreState`] that keeps sessions.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Notes {
    restored: BTreeMap<Text, Timestamp>,
    parents: BTreeMap<Text, Link>,
    moved_projects: BTreeSet<(Text, Text)>,
    schema_had: BTreeSet<String>,
}

impl From<StoreState> for Notes {
    fn from(StoreState { restored, parents, moved_projects, schema_had, .. }: StoreState) -> Self {
        Self { restored, parents, moved_projects, schema_had }
    }
}

impl Notes {
    fn add_to(self, stored: &mut StoreState) {
        for (id, time) in self.restored {
            stored.restored.entry(id).and_modify(|own| *own = time.max(*own)).or_insert(time);
        }
        stored.parents = self.parents.into_iter().chain(std::mem::take(&mut stored.parents)).collect();
        stored.moved_projects.extend(self.moved_projects);
        // A table that only the other has seen may be the new name of one that this store has lost.
        let is_first_run = stored.schema_had.is_empty();
        stored.schema_had.extend(self.schema_had.into_iter().filter(|name| is_first_run || name.contains('.')));
    }
}

/// The records of the database at the `real` path, as a store of this `kind`.
fn records_of(real: &Path, kind: &str) -> Result<Vec<HomeRecord>> {
    let Some(folder) = real.parent() else { return Ok(Vec::new()) };
    let HomesFile { homes } = load(Site::Disk(&Dir::open(folder)?), FILE)?;
    Ok(homes.into_iter().filter(|record| *record.kind == *kind && real.ends_with(&record.file.0)).collect())
}

impl State {
    /// Records the data directory and its notes beside the database, unless its own path leads there. The locks must be held.
    pub(crate) fn record_data_directory(&self, host: &Host) -> Result<()> {
        let Some((named, real)) = self.database.as_ref().zip(self.identity.database.as_ref()) else { return Ok(()) };
        let by_its_path = self.identity.layout.data_directory_of(real).or(real.parent());
        let outside = real.parent().zip(real.file_name()).filter(|_| by_its_path != Some(&self.identity.data));
        let Some((folder, file)) = outside else { return Ok(()) };
        let record = HomeRecord {
            kind: self.identity.kind.clone(),
            file: RawPath(file.into()),
            data: RawPath(self.data.path().to_owned()),
            database: RawPath(named.clone()),
            notes: self.store_state()?.into(),
        };
        let recorded = rewrite(Site::Disk(&Dir::open(folder)?), FILE, host, |HomesFile { homes }| {
            match homes
                .iter_mut()
                .find(|it| (&it.kind, &it.file, &it.data) == (&record.kind, &record.file, &record.data))
            {
                Some(known) => *known = record,
                None => homes.push(record),
            }
        });
        // The note must not fail a run that is to make room.
        recorded.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
    }

    /// The other homes that have used the database of `store`, and still lead to it. One out of reach is an error.
    pub(crate) fn recorded_homes_of(store: &Store) -> Result<Vec<Home>> {
        let Some(real) = store.database.as_deref().map(probe::real).transpose()?.flatten() else {
            return Ok(Vec::new());
        };
        let mut homes = Vec::new();
        for HomeRecord { data: RawPath(data), database: RawPath(database), .. } in
            records_of(&real, &store.layout.name)?
        {
            if is_same_file(&data, &store.data) || probe::is_gone(&data) {
                continue;
            }
            let target = probe::expect_in_reach(&data).and_then(|()| probe::real(&database)).map_err(|error| {
                Error::Unreadable(format!(
                    "another home uses its database, and retain {error}. If no agent uses that home any more, take it \
                     out of `{}`",
                    real.with_file_name(STATE_FOLDER).join(FILE).display()
                ))
            })?;
            if target.as_ref() == Some(&real) && probe::is_of_same_user(&data, &real) {
                homes.push(Home { data, database: Some(database) });
            }
        }
        Ok(homes)
    }

    /// The store's state, with what runs have noted that reached its sessions from another data directory or by another name.
    pub(crate) fn with_notes_of_other_routes(&self, StateFile { mut channels, .. }: StateFile) -> Result<StoreState> {
        let mut stored = channels.remove(&self.channel).unwrap_or_default();
        let mut namesakes: Vec<_> = channels.into_values().filter(|other| self.may_be_renamed(other)).collect();
        if let Some((server, _)) = &self.server {
            for (json, _) in server.files_of_others(STATE_FILE)?.into_iter().filter(|(_, is_named)| *is_named) {
                namesakes
                    .extend(parse_versioned::<StateFile>(&json).io_context("read", STATE_FILE)?.channels.into_values());
            }
        }
        for other in namesakes {
            // It may be another store after all, whose schema says nothing of this one.
            Notes { schema_had: BTreeSet::new(), ..other.into() }.add_to(&mut stored);
        }
        let Some(real) = &self.identity.database else { return Ok(stored) };
        if let Some(folder) = real.parent().filter(|folder| *folder != self.identity.data) {
            for (channel, former) in Self::state_file_in(folder)?.channels {
                let database = former.database.clone().map_or(PathBuf::from(channel), |it| it.0);
                if is_same_file(&folder.join(database), real) {
                    Notes::from(former).add_to(&mut stored);
                }
            }
        }
        let others = records_of(real, &self.identity.kind)?.into_iter().filter(|it| it.data.0 != self.data.path());
        others.for_each(|record| record.notes.add_to(&mut stored));
        Ok(stored)
    }

    /// Whether `other` is the state of a database of this kind that is gone, and so may be this one now.
    fn may_be_renamed(&self, other: &StoreState) -> bool {
        !self.identity.is_other_than(other) && self.database_of(other).is_some_and(|database| probe::is_gone(&database))
    }
}
