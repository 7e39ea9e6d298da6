//! An agent's `flock` on each session that it has loaded.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::{Error, IfExists, IoContext, Result};
use crate::fs::dir::{Dir, split};
use crate::fs::platform;
use crate::layout::{Segment, SessionLock};
use crate::sqlite::BUSY_TIMEOUT;

/// Locks that retain holds, so that the agent cannot load these sessions meanwhile.
pub(crate) struct Exclusion<'a> {
    lock: &'a SessionLock,
    folder: Dir,
    held: Vec<(String, File)>,
}

impl SessionLock {
    /// The folder, the guard's name, and the pattern of the names of lock files.
    fn parts(&self) -> Result<(PathBuf, Option<&OsStr>, &Segment)> {
        let (name, folders) =
            self.file.segments().split_last().ok_or_else(|| Error::Unreadable("the lock has no name".into()))?;
        Ok(match self.guard.as_deref().map(|guard| split(Path::new(guard))).transpose()? {
            Some((folder, guard)) => (folder.to_owned(), Some(guard), name),
            None => (folders.iter().map(|folder| folder.fill("")).collect(), None, name),
        })
    }

    /// The ids of the sessions that some process has loaded. Nothing is created.
    pub(crate) fn loaded(&self, data: &Dir) -> Result<BTreeSet<String>> {
        let (folder, guard, name) = self.parts()?;
        let Some(folder) = data.descend(&folder).if_exists()? else { return Ok(BTreeSet::new()) };
        // Without the guard, our probe could make the agent's own attempt fail.
        let guard_file = guard.map(|guard| folder.open_file(guard).if_exists()).transpose()?.flatten();
        let _guard = guard_file.map(|(file, _)| wait_for(file, &folder)).transpose()?;
        let mut loaded = BTreeSet::new();
        for (entry, _) in folder.entries()?.into_iter().filter(|(entry, _)| Some(&**entry) != guard) {
            if let Some(id) = name.values(entry.as_encoded_bytes()).next()
                && folder
                    .open_file(&entry)
                    .if_exists()?
                    .is_some_and(|(file, _)| !matches!(file.try_lock_shared(), Ok(())))
            {
                loaded.insert(String::from_utf8_lossy(id).into_owned());
            }
        }
        Ok(loaded)
    }

    /// Takes the lock of each session that is free, and names those that are not.
    pub(crate) fn exclude<'a>(&'a self, data: &Dir, ids: &[&str]) -> Result<(Option<Exclusion<'a>>, BTreeSet<String>)> {
        let (folder, guard, name) = self.parts()?;
        let mut loaded = BTreeSet::new();
        // An agent that has never made the folder does not use these locks.
        let Some(folder) = data.descend(&folder).if_exists()? else { return Ok((None, loaded)) };
        platform::make_room_for_descriptors(ids.len() as u64).io_context("lock the sessions in", folder.path())?;
        let mut exclusion = Exclusion { lock: self, folder, held: Vec::new() };
        let _guard = guard.map(|guard| wait_for(exclusion.folder.open_lock(guard)?, &exclusion.folder)).transpose()?;
        for id in ids.iter().filter(|id| !id.contains(['/', '\0']) && id.len() < 200) {
            let file = exclusion.folder.open_lock(name.fill(id))?;
            match file.try_lock() {
                Ok(()) => exclusion.held.push((name.fill(id), file)),
                Err(_) => drop(loaded.insert((*id).to_owned())),
            }
        }
        Ok((Some(exclusion), loaded))
    }
}

impl Drop for Exclusion<'_> {
    fn drop(&mut self) {
        let remove_all = || {
            // With no guard, the agent may be waiting on a file, and would then lock one that has no name.
            let Some(guard) = self.lock.parts()?.1 else { return Ok(()) };
            let _guard = wait_for(self.folder.open_lock(guard)?, &self.folder)?;
            self.held.iter().try_for_each(|(name, _)| self.folder.remove(name))
        };
        // A lock file that stays is harmless: only holding it means anything.
        drop::<Result<()>>(remove_all());
    }
}

fn wait_for(guard: File, folder: &Dir) -> Result<File> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        match guard.try_lock() {
            Ok(()) => return Ok(guard),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            Err(error) => return Err(error).io_context("lock the sessions in", folder.path()),
        }
    }
}
