//! An agent's `flock` on each session that it has loaded.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::Path;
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
    fn parts(&self) -> Result<(&Path, &Path, &Segment)> {
        let (folder, guard) = split(Path::new(&self.guard))?;
        let name = self.file.segments().last().ok_or_else(|| Error::Unreadable("the lock has no name".into()))?;
        Ok((folder, Path::new(guard), name))
    }

    /// The ids of the sessions that some process has loaded. Nothing is created.
    pub(crate) fn loaded(&self, data: &Dir) -> Result<BTreeSet<String>> {
        let (folder, guard, name) = self.parts()?;
        let Some(folder) = data.descend(folder).if_exists()? else { return Ok(BTreeSet::new()) };
        // Without the guard, our probe could make the agent's own attempt fail.
        let _guard = folder.open_file(guard).if_exists()?.map(|(file, _)| wait_for(file, &folder)).transpose()?;
        let mut loaded = BTreeSet::new();
        for (entry, _) in folder.entries()?.into_iter().filter(|(entry, _)| entry != guard) {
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
        let Some(folder) = data.descend(folder).if_exists()? else { return Ok((None, loaded)) };
        platform::make_room_for_descriptors(ids.len() as u64).io_context("lock the sessions in", folder.path())?;
        let mut exclusion = Exclusion { lock: self, folder, held: Vec::new() };
        let _guard = wait_for(exclusion.folder.open_lock(guard)?, &exclusion.folder)?;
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
            let _guard = wait_for(self.folder.open_lock(self.lock.parts()?.1)?, &self.folder)?;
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
