//! `homes.json`: beside a database that lies outside its data directory, the way back to that directory. A run that
//! names only the database then finds the same trash, notes and pins as the agent's own home does.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::folder::Site;
use super::{State, StoreState, load, rewrite};
use crate::error::Result;
use crate::fs::RawPath;
use crate::fs::dir::{Dir, is_same_file};
use crate::host::Host;
use crate::session::Text;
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
}

impl HomeRecord {
    fn is_of(&self, kind: &str, real: &Path) -> bool {
        *self.kind == *kind && real.ends_with(&self.file.0)
    }
}

impl State {
    /// Records the data directory beside the database, if that lies outside it. The locks must be held.
    pub(crate) fn record_data_directory(&self, host: &Host) -> Result<()> {
        let Some((named, real)) = self.database.as_ref().zip(self.identity.database.as_ref()) else { return Ok(()) };
        let outside = real.parent().zip(real.file_name()).filter(|_| !real.starts_with(&self.identity.data));
        let Some((folder, file)) = outside else { return Ok(()) };
        let record = HomeRecord {
            kind: self.identity.kind.clone(),
            file: RawPath(file.into()),
            data: RawPath(self.data.path().to_owned()),
            database: RawPath(named.clone()),
        };
        let recorded = rewrite(Site::Disk(&Dir::open(folder)?), FILE, host, |HomesFile { homes }| {
            match homes.iter_mut().find(|known| known.is_of(&record.kind, real)) {
                Some(known) => *known = record,
                None => homes.push(record),
            }
        });
        // The note must not fail a run that is to make room.
        recorded.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
    }

    /// The home with which a run has last used the database at the `real` path, as a store of this `kind`.
    pub(crate) fn recorded_home_of(real: &Path, kind: &str) -> Result<Option<Home>> {
        let Some(folder) = real.parent() else { return Ok(None) };
        let HomesFile { homes } = load(Site::Disk(&Dir::open(folder)?), FILE)?;
        let record = homes.into_iter().find(|record| record.is_of(kind, real));
        Ok(record.map(|HomeRecord { data, database, .. }| Home { data: data.0, database: Some(database.0) }))
    }

    /// Adds to `stored` the restores of the runs that had the database's own folder as their data directory.
    pub(crate) fn add_former_restores(&self, stored: &mut StoreState) -> Result<()> {
        let Some((folder, real)) = self.former_data_directory()?.zip(self.identity.database.as_ref()) else {
            return Ok(());
        };
        for (channel, former) in Self::state_file_in(folder)?.channels {
            if is_same_file(&folder.join(former.database.map_or(PathBuf::from(channel), |it| it.0)), real) {
                for (id, time) in former.restored {
                    stored.restored.entry(id).and_modify(|own| *own = time.max(*own)).or_insert(time);
                }
                former.parents.into_iter().for_each(|(id, link)| _ = stored.parents.entry(id).or_insert(link));
            }
        }
        Ok(())
    }
}
