//! Who else has a database open: other processes, and other connections of this one.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, UNIX_EPOCH};

use crate::host::{open_files, platform};

/// How long retain waits for a lock.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// In WAL mode every connection keeps a read lock on this byte of the `-shm` file.
const CONNECTED_BYTE: u64 = 128;

/// The path of a database's `-wal`, `-shm` or `-journal`.
pub(crate) fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Tells whether another process has a database open.
#[derive(Clone, Debug)]
pub(crate) struct Company {
    pub(super) path: PathBuf,
    pub(super) wal: bool,
}

impl Company {
    /// True also when the system cannot tell.
    pub(crate) fn is_present(&self) -> bool {
        if self.wal {
            self.has_shm_lock().unwrap_or(true)
        } else {
            open_files::is_open_elsewhere(&self.path) != Some(false)
        }
    }

    fn has_shm_lock(&self) -> std::io::Result<bool> {
        // Closing any descriptor of a file drops all of this process's locks on it, SQLite's included. So a probe
        // stays open until its file has been deleted.
        static PROBES: Mutex<Vec<File>> = Mutex::new(Vec::new());
        let mut probes = PROBES.lock().unwrap_or_else(PoisonError::into_inner);
        probes.retain(|probe| probe.metadata().is_ok_and(|file| file.nlink() > 0));

        let path = beside(&self.path, "-shm");
        let shm = match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(false),
            shm => shm?,
        };
        let is_shm =
            |probe: &File| probe.metadata().is_ok_and(|file| (file.dev(), file.ino()) == (shm.dev(), shm.ino()));
        let known = probes.iter().position(is_shm).unwrap_or(probes.len());
        if known == probes.len() {
            let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK;
            probes.push(File::options().read(true).custom_flags(flags.bits().cast_signed()).open(path)?);
        }
        platform::is_byte_locked(&probes[known], CONNECTED_BYTE)
    }
}

/// Marks a connection that maps `-shm` read-only. SQLite shares that mapping within a process, so a writer that opened
/// meanwhile, on another thread of a server, could not write.
pub(super) struct ReadOnlyMapping(ThreadId);

pub(super) struct Mappings {
    /// For each mapping, the thread that made it.
    makers: Vec<ThreadId>,
    waiting_writers: usize,
}

static MAPPINGS: Mutex<Mappings> = Mutex::new(Mappings { makers: Vec::new(), waiting_writers: 0 });
static MAPPINGS_CHANGED: Condvar = Condvar::new();

fn mappings() -> MutexGuard<'static, Mappings> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait_while(guard: MutexGuard<Mappings>, blocked: impl FnMut(&mut Mappings) -> bool) -> MutexGuard<Mappings> {
    const LONGEST_PREVIEW: Duration = Duration::from_secs(120);
    MAPPINGS_CHANGED.wait_timeout_while(guard, LONGEST_PREVIEW, blocked).unwrap_or_else(PoisonError::into_inner).0
}

impl ReadOnlyMapping {
    /// A writer that waits goes first, or overlapping previews would keep it out for ever. It may be waiting for this
    /// very thread, which then goes on.
    pub(super) fn new() -> Self {
        let own = thread::current().id();
        wait_while(mappings(), |all| all.waiting_writers > 0 && !all.makers.contains(&own)).makers.push(own);
        Self(own)
    }

    /// No mapping is made while the guard lives.
    pub(super) fn wait_for_none() -> MutexGuard<'static, Mappings> {
        let mut all = mappings();
        all.waiting_writers += 1;
        all = wait_while(all, |all| !all.makers.is_empty());
        all.waiting_writers -= 1;
        MAPPINGS_CHANGED.notify_all();
        all
    }
}

impl Drop for ReadOnlyMapping {
    fn drop(&mut self) {
        let makers = &mut mappings().makers;
        makers.iter().position(|maker| *maker == self.0).map(|at| makers.swap_remove(at));
        MAPPINGS_CHANGED.notify_all();
    }
}

/// A database's file at a moment when all that was committed was in it. Equal ones mean that nobody wrote in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stillness {
    inode: u64,
    bytes: u64,
    changed: Duration,
}

impl Stillness {
    /// `None` with rows in its WAL, and so soon after a write that the next could get the same time.
    pub(crate) fn of(database: &Path) -> Option<Self> {
        let path = database.canonicalize().ok()?;
        let has_log = |suffix| fs::metadata(beside(&path, suffix)).is_ok_and(|log| log.len() > 0);
        let file = fs::metadata(&path).ok().filter(|_| !has_log("-wal") && !has_log("-journal"))?;
        let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        let tick = Duration::from_millis(if file.ctime_nsec() == 0 { 2_000 } else { 50 });
        (UNIX_EPOCH.elapsed().ok()? > changed + tick).then(|| Self { inode: file.ino(), bytes: file.len(), changed })
    }
}
