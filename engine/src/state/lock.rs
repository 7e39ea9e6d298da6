//! The locks that keep two runs out of one store.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::PathBuf;

use super::{State, make_folder_in};
use crate::error::{Error, IoContext, Refusal, Result};
use crate::fs::dir::Dir;
use crate::postgres::RunLock;

/// The locks of one run. They are released when this is dropped.
#[derive(Default)]
pub(crate) struct Locks {
    /// The real paths of the folders that are locked. Several stores can share one.
    folders: BTreeSet<PathBuf>,
    files: Vec<File>,
    servers: Vec<RunLock>,
}

impl Locks {
    /// Locks a store under each of its names.
    pub(crate) fn take(&mut self, state: &State) -> Result<()> {
        if let Some((server, _)) = &state.server {
            return server.lock(&self.servers).map(|lock| self.servers.push(lock));
        }
        state.identity.expect_all_names_known()?;
        let neighbours = state.identity.neighbours.iter().filter(|it| it.has_lock()).map(|neighbour| &neighbour.path);
        for path in [&state.identity.data].into_iter().chain(neighbours) {
            if !self.folders.contains(path) {
                self.take_folder(&Dir::open(path)?)?;
                self.folders.insert(path.clone());
            }
        }
        Ok(())
    }

    fn take_folder(&mut self, folder: &Dir) -> Result<()> {
        // The folder itself can be locked where the disk has no block for a lock file. Not every file system allows it.
        let of_folder = self.hold(File::open(folder.path()).io_context("open", folder.path())?, folder);
        if let Err(refusal @ Error::Refused(_)) = of_folder {
            return Err(refusal);
        }
        match make_folder_in(folder).and_then(|state| state.open_lock("lock")) {
            Ok(file) => self.hold(file, folder),
            Err(error) if error.is_disk_full() => of_folder,
            Err(error) => Err(error),
        }
    }

    fn hold(&mut self, file: File, folder: &Dir) -> Result<()> {
        match file.try_lock() {
            Ok(()) => self.files.push(file),
            Err(TryLockError::WouldBlock) => return Err(Refusal::Locked(folder.path().to_owned()).into()),
            Err(TryLockError::Error(cause)) => return Err(cause).io_context("lock", folder.path()),
        }
        Ok(())
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        // Closing is not enough: a process that another thread is just starting shares the descriptors.
        for file in &self.files {
            drop(file.unlock());
        }
    }
}
