//! `homes.json`: beside a database, the data directories elsewhere that use it, and what their runs have noted. So a run
//! that names only the file finds the agent's home, and no route to it keeps less than another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::folder::Site;
use super::{RUNS, STATE_FILE, State, StateFile, StoreState, journal, load, parse_versioned, rewrite};
use crate::error::{IoContext, Result};
use crate::fs::RawPath;
use crate::fs::dir::{Dir, is_same_file};
use crate::host::Host;
use crate::session::{Link, Text};
use crate::store::adapter::Home;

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
    /// Records the data directory and its notes beside the database, if that lies outside it. The locks must be held.
    pub(crate) fn record_data_directory(&self, host: &Host) -> Result<()> {
        let Some((named, real)) = self.database.as_ref().zip(self.identity.database.as_ref()) else { return Ok(()) };
        let outside = real.parent().zip(real.file_name()).filter(|_| !real.starts_with(&self.identity.data));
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

    /// The homes with which runs have used the database at the `real` path, as a store of this `kind`.
    pub(crate) fn recorded_homes_of(real: &Path, kind: &str) -> Result<Vec<Home>> {
        let home = |HomeRecord { data, database, .. }| Home { data: data.0, database: Some(database.0) };
        Ok(records_of(real, kind)?.into_iter().map(home).collect())
    }

    /// Whether a run in the data directory `data` has left something that only another run there can finish.
    pub(crate) fn has_unfinished_work_in(data: &Path) -> Result<bool> {
        let runs = Site::Disk(&Dir::open(data)?).child(RUNS)?;
        let journals = runs.map(|runs| runs.names_ending(journal::EXTENSION)).transpose()?;
        let channels = Self::state_file_in(data)?.channels;
        Ok(journals.is_some_and(|names| !names.is_empty())
            || channels.values().any(|stored| stored.erasure_pending || stored.via.is_some()))
    }

    /// Adds to `stored` what runs have noted that reached the database from other data directories, or a server's tables
    /// by other names.
    pub(crate) fn add_notes_of_other_routes(&self, stored: &mut StoreState) -> Result<()> {
        if let Some((server, _)) = &self.server {
            for (json, _) in server.files_of_others(STATE_FILE)?.into_iter().filter(|(_, is_named)| *is_named) {
                let StateFile { channels, .. } = parse_versioned(&json).io_context("read", STATE_FILE)?;
                // Those tables may be another layout's, whose schema says nothing of this one.
                let notes = channels.into_values().map(|it| Notes { schema_had: BTreeSet::new(), ..it.into() });
                notes.for_each(|notes| notes.add_to(stored));
            }
        }
        let Some(real) = &self.identity.database else { return Ok(()) };
        if let Some(folder) = real.parent().filter(|folder| *folder != self.identity.data) {
            for (channel, former) in Self::state_file_in(folder)?.channels {
                let database = former.database.clone().map_or(PathBuf::from(channel), |it| it.0);
                if is_same_file(&folder.join(database), real) {
                    Notes::from(former).add_to(stored);
                }
            }
        }
        let others = records_of(real, &self.identity.kind)?.into_iter().filter(|it| it.data.0 != self.data.path());
        others.for_each(|record| record.notes.add_to(stored));
        Ok(())
    }
}
