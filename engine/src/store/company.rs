//! Who else has a database open: other processes, and other connections of this one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, UNIX_EPOCH};

use self::handle::{Handle, open_to_read};
use self::waiting::WaitingWriter;
use crate::error::{Error, IfValid, IoContext, Result};
use crate::host::open_files::{OpenFile, file_id, files_of_holders, open_elsewhere};
use crate::host::{platform, probe};

pub(crate) mod handle;
pub(crate) mod waiting;

/// How long retain waits for a lock.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// How often long work looks for other processes.
pub(crate) const POLL: Duration = Duration::from_millis(20);

/// In WAL mode every connection keeps a read lock on this byte of the `-shm` file.
const CONNECTED_BYTE: u64 = 128;

/// In rollback-journal mode a writer locks this byte of the database while it waits for readers to finish.
const PENDING_BYTE: u64 = 1 << 30;

/// Whoever is reading or writing has a lock on this byte of the database.
const SHARED_BYTE: u64 = PENDING_BYTE + 2;

/// The path of a database's `-wal`, `-shm` or `-journal`.
pub(crate) fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The size of a database's `-wal`, `-shm` or `-journal`, if it has one.
pub(crate) fn bytes_beside(database: &Path, suffix: &str) -> Result<Option<u64>> {
    Ok(probe::metadata(&beside(database, suffix))?.map(|file| file.len()))
}

/// Tells whether another process has a database open.
#[derive(Clone, Debug)]
pub(crate) struct Company {
    pub(super) path: PathBuf,
    pub(super) wal: bool,
}

impl Company {
    /// Whether a lock or a descriptor shows another process.
    pub(crate) fn is_present(&self) -> bool {
        Self::is_in_any(std::slice::from_ref(self))
    }

    /// Whether another process has any of these databases open.
    pub(crate) fn is_in_any(databases: &[Self]) -> bool {
        databases.iter().any(Self::holds_lock) || Self::has_descriptor(databases)
    }

    /// As [`Self::is_in_any`], for databases that had nobody a moment ago. In WAL mode a newcomer takes a lock at once,
    /// which is far cheaper to look for.
    pub(crate) fn has_arrived(databases: &[Self]) -> bool {
        databases.iter().any(Self::holds_lock) || Self::has_descriptor(databases.iter().filter(|company| !company.wal))
    }

    /// For a database whose journal mode is not known yet. The locks of both modes are looked for.
    pub(crate) fn at(path: &Path) -> Result<Self> {
        Ok(Self { path: path.canonicalize().while_("open", path)?, wal: true })
    }

    /// `None` in WAL mode, where no writer waits for a reader.
    pub(crate) fn waiting_writer(&self) -> Option<WaitingWriter> {
        (!self.wal).then(|| WaitingWriter::at(&self.path))
    }

    /// Fails if another process writes to the database in a way that SQLite's locks no longer cover. Its writes and
    /// retain's would overwrite each other.
    pub(crate) fn expect_sound(&self) -> Result<()> {
        // A process that is just opening or closing the database looks the same for a moment.
        const LOOKS: usize = 10;
        let mut looks = 1;
        while let Some(fault) = self.fault()? {
            if looks == LOOKS {
                return Err(Error::Invalid(format!("{fault}; close that agent in the normal way, then run again")));
            }
            looks += 1;
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn fault(&self) -> Result<Option<String>> {
        // Where open files cannot be seen, the locks are all that there is to go by.
        let Ok(holders) = files_of_holders(&self.path) else { return Ok(None) };
        let id_of = |suffix| file_id(&beside(&self.path, suffix)).while_("open", beside(&self.path, suffix));
        let (database, path) = (id_of("")?, self.path.display());
        for files in &holders {
            // In a container the process has its own name for the database.
            let Some(OpenFile { pid, path: name, .. }) = files.iter().find(|file| Some(file.id) == database) else {
                continue;
            };
            for suffix in ["-wal", "-shm"] {
                let Some(held) = files.iter().find(|file| file.path == beside(name, suffix)) else { continue };
                if Some(held.id) != id_of(suffix)? {
                    return Ok(Some(format!("process {pid} still writes to `{path}{suffix}`, which has been deleted")));
                }
                if suffix == "-shm" && !self.has_shm_lock().while_("look for locks on", &self.path)? {
                    return Ok(Some(format!("process {pid} has `{path}` open, but has lost its locks on it")));
                }
            }
        }
        Ok(None)
    }

    /// True also when the system cannot tell.
    pub(crate) fn holds_lock(&self) -> bool {
        let on_database = || platform::is_byte_locked(&*Handle::open(&self.path)?, SHARED_BYTE);
        !matches!(on_database(), Ok(false)) || (self.wal && !matches!(self.has_shm_lock(), Ok(false)))
    }

    /// False where open files cannot be seen: a process that keeps to SQLite's locks loses nothing by being overlooked.
    fn has_descriptor<'a>(databases: impl IntoIterator<Item = &'a Self>) -> bool {
        let paths: Vec<_> = databases.into_iter().map(|company| company.path.clone()).collect();
        matches!(open_elsewhere(&paths), Ok(open) if open.contains(&true))
    }

    fn has_shm_lock(&self) -> io::Result<bool> {
        // Closing any descriptor of a file drops all of this process's locks on it, SQLite's included. So a probe
        // stays open until its file has been deleted.
        static PROBES: Mutex<Vec<File>> = Mutex::new(Vec::new());
        let mut probes = PROBES.lock().unwrap_or_else(PoisonError::into_inner);
        probes.retain(|probe| !matches!(probe.metadata(), Ok(file) if file.nlink() == 0));

        let path = beside(&self.path, "-shm");
        let shm = match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            shm => shm?,
        };
        let is_shm =
            |probe: &File| matches!(probe.metadata(), Ok(file) if (file.dev(), file.ino()) == (shm.dev(), shm.ino()));
        let known = probes.iter().position(is_shm).unwrap_or(probes.len());
        if known == probes.len() {
            probes.push(open_to_read(&path)?);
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
        let Ok(Some(path)) = probe::real(database) else { return None };
        let Ok(file) = fs::metadata(&path) else { return None };
        if !["-wal", "-journal"].iter().all(|suffix| matches!(bytes_beside(&path, suffix), Ok(None | Some(0)))) {
            return None;
        }
        let changed = Duration::new(file.ctime().try_into().if_valid()?, file.ctime_nsec().try_into().if_valid()?);
        let tick = Duration::from_millis(if file.ctime_nsec() == 0 { 2_000 } else { 50 });
        matches!(UNIX_EPOCH.elapsed(), Ok(now) if now > changed + tick).then(|| Self {
            inode: file.ino(),
            bytes: file.len(),
            changed,
        })
    }
}
