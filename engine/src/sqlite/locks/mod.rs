//! Who else has a database open: other processes, and other connections of this one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use self::handle::Handle;
use self::waiting::WaitingWriter;
use crate::error::{Error, IoContext, Result};
use crate::fs::open_files::{OpenFile, file_id, files_of_openers, is_any_open_elsewhere, open_elsewhere};
use crate::fs::{FileInfo, Positioned, open_to_read, platform, probe};

pub(crate) mod handle;
pub(crate) mod waiting;

/// How long retain waits for a lock.
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// How often long work looks for other processes.
pub(crate) const POLL: Duration = Duration::from_millis(20);

/// No agent starts, connects and loses its locks in less time than this.
pub(super) const MOMENT: Duration = Duration::from_millis(50);

/// In WAL mode every connection keeps a read lock on this byte of the `-shm` file.
const CONNECTED_BYTE: u64 = 128;

/// In rollback-journal mode a writer locks this byte of the database while it waits for readers to finish.
const PENDING_BYTE: u64 = 1 << 30;

/// Whoever is reading or writing has a lock on this byte of the database.
const SHARED_BYTE: u64 = PENDING_BYTE + 2;

/// This byte of the header is 2 in WAL mode.
const WRITE_VERSION_BYTE: u64 = 18;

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
pub(crate) struct LockProbe {
    pub(super) path: PathBuf,
    pub(super) wal: bool,
}

impl LockProbe {
    /// Whether a lock or a descriptor shows another process.
    pub(crate) fn is_open_elsewhere(&self) -> bool {
        Self::is_any_open_elsewhere(std::slice::from_ref(self))
    }

    /// Whether another process has any of these databases open.
    pub(crate) fn is_any_open_elsewhere(databases: &[Self]) -> bool {
        databases.iter().any(Self::holds_lock) || Self::has_descriptor(databases)
    }

    /// As [`Self::is_any_open_elsewhere`], for databases that had nobody a moment ago. In WAL mode a newcomer takes a lock at once,
    /// which is far cheaper to look for.
    pub(crate) fn has_been_opened(databases: &[Self]) -> bool {
        databases.iter().any(Self::holds_lock) || Self::has_descriptor(databases.iter().filter(|probe| !probe.wal))
    }

    /// For a database whose journal mode is not known yet. The locks of both modes are looked for.
    pub(crate) fn at(path: &Path) -> Result<Self> {
        Ok(Self { path: path.canonicalize().io_context("open", path)?, wal: true })
    }

    /// `None` in WAL mode, where no writer waits for a reader.
    pub(crate) fn waiting_writer(&self) -> Option<WaitingWriter> {
        (!self.wal).then(|| WaitingWriter::at(&self.path))
    }

    /// Fails if another process writes to the database in a way that SQLite's locks no longer cover. Its writes and
    /// retain's would overwrite each other.
    pub(crate) fn expect_intact_locks(&self) -> Result<()> {
        // A process that is just opening or closing the database looks the same for a moment.
        const LOOKS: usize = 10;
        let mut looks = 1;
        while let Some(fault) = self.fault()? {
            if looks == LOOKS {
                return Err(Error::InUse(format!("{fault}; close that agent in the normal way, then run again")));
            }
            looks += 1;
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn fault(&self) -> Result<Option<String>> {
        // Where open files cannot be seen, the locks are all that there is to go by.
        let claimants = files_of_openers(&self.path).into_iter().flatten();
        let id_of = |suffix| file_id(&beside(&self.path, suffix)).io_context("open", beside(&self.path, suffix));
        let (database, path) = (id_of("")?, self.path.display());
        for files in claimants {
            // In a container the process has its own name for the database.
            let Some(OpenFile { pid, path: name, .. }) = files.iter().find(|file| Some(file.id) == database) else {
                continue;
            };
            for suffix in ["-wal", "-shm"] {
                let Some(held) = files.iter().find(|file| file.path == beside(name, suffix)) else { continue };
                if Some(held.id) != id_of(suffix)? {
                    return Ok(Some(format!("process {pid} still writes to `{path}{suffix}`, which has been deleted")));
                }
                if suffix == "-shm" && !self.has_shm_lock().io_context("look for locks on", &self.path)? {
                    return Ok(Some(format!("process {pid} has `{path}` open, but has lost its locks on it")));
                }
            }
        }
        let has_lost_wal =
            id_of("-wal")?.is_none() && self.is_connected_in_wal_mode().io_context("read", &self.path)?;
        Ok(has_lost_wal.then(|| format!("another process still writes to `{path}-wal`, which has been deleted")))
    }

    /// Whether the header says WAL mode, and another process is shown to have the lock that each connection then keeps.
    fn is_connected_in_wal_mode(&self) -> io::Result<bool> {
        let (file, mut version) = (Handle::open(&self.path)?, [0]);
        file.read_at(&mut version, WRITE_VERSION_BYTE)?;
        Ok(version == [2] && matches!(platform::is_byte_locked(&file, SHARED_BYTE), Ok(true)))
    }

    /// True also when the system cannot tell.
    pub(crate) fn holds_lock(&self) -> bool {
        let on_database = || platform::is_byte_locked(&*Handle::open(&self.path)?, SHARED_BYTE);
        !matches!(on_database(), Ok(false)) || (self.wal && !matches!(self.has_shm_lock(), Ok(false)))
    }

    /// False where open files cannot be seen: a process that keeps to SQLite's locks loses nothing by being overlooked.
    fn has_descriptor<'a>(databases: impl IntoIterator<Item = &'a Self>) -> bool {
        let (paths, modes): (Vec<_>, Vec<_>) =
            databases.into_iter().map(|probe| (probe.path.clone(), probe.wal)).unzip();
        // In WAL mode, whoever has come within the last moment still has a lock.
        if modes.contains(&true) && !modes.contains(&false) {
            return matches!(is_any_open_elsewhere(&paths, MOMENT), Ok(true));
        }
        matches!(open_elsewhere(&paths), Ok(open) if open.contains(&true))
    }

    fn has_shm_lock(&self) -> io::Result<bool> {
        // Closing any descriptor of a file drops all of this process's locks on it, SQLite's included. So a probe
        // stays open until its file has been deleted.
        static PROBES: Mutex<Vec<File>> = Mutex::new(Vec::new());
        let mut probes = PROBES.lock().unwrap_or_else(PoisonError::into_inner);
        probes.retain(|probe| !matches!(probe.metadata(), Ok(file) if file.link_count() == 0));

        let path = beside(&self.path, "-shm");
        let shm = match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            shm => shm?,
        };
        let is_shm = |probe: &File| matches!(probe.metadata(), Ok(file) if file.file_id() == shm.file_id());
        let known = probes.iter().position(is_shm).unwrap_or(probes.len());
        if known == probes.len() {
            probes.push(open_to_read(&path)?);
        }
        platform::is_byte_locked(&probes[known], CONNECTED_BYTE)
    }
}

/// Fails if an agent is using one of these databases in a way that makes every write unsafe. It opens none of them,
/// since that alone would rebuild the `-shm` under such an agent.
pub(crate) fn expect_intact_locks(databases: &[PathBuf]) -> Result<()> {
    let probes = databases.iter().map(|path| LockProbe::at(path)).collect::<Result<Vec<_>>>()?;
    if LockProbe::is_any_open_elsewhere(&probes) {
        probes.iter().try_for_each(LockProbe::expect_intact_locks)
    } else {
        Ok(())
    }
}
