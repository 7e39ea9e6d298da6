//! Opening and closing a database, so that no trace is left and nothing is taken from under the agent.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Once};

use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, MAIN_DB, OpenFlags, ffi};

use super::mapping::ReadOnlyMapping;
use super::{Db, bytes, hex_digest, tokenizer, uri};
use crate::error::{DatabaseFailure, Error, IfExists, IoContext, Result};
use crate::fs::{Positioned, check_writable, open_to_read};
use crate::sqlite::locks::handle::Handle;
use crate::sqlite::locks::waiting::{WaitingWriter, once_started};
use crate::sqlite::locks::{BUSY_TIMEOUT, LockProbe, MOMENT, beside, bytes_beside};

const WAL_HEADER: usize = 32;

/// How often a database is opened before it counts as one that cannot be read.
const ATTEMPTS: usize = 10;

/// With these options, and in exclusive locking mode, SQLite keeps the WAL's index in memory.
const PRIVATE_WAL_INDEX: &str = "mode=ro&vfs=unix-none";

impl Db {
    /// Opens a database only to query it. `query_only` would also forbid the temporary tables that previews use.
    ///
    /// A statement that keeps a writer waiting for too long fails with [`Error::Interrupted`].
    pub(crate) fn read(path: &Path, now: Timestamp) -> Result<Self> {
        // The last connection removes the `-wal` and `-shm` as it closes, which can be just after they were seen.
        let attempt = || once_started(|| Self::read_as_found(path, now));
        let may_have_raced =
            |opened: &Result<Self>| matches!(opened, Err(it) if it.is_database(DatabaseFailure::CannotOpen));
        (1..ATTEMPTS).map(|_| attempt()).find(|opened| !may_have_raced(opened)).unwrap_or_else(attempt)
    }

    /// Chooses how to open the database by the files that are beside it.
    fn read_as_found(path: &Path, now: Timestamp) -> Result<Self> {
        let real = fs::canonicalize(path).io_context("open", path)?;
        let (wal, shm) = (bytes_beside(&real, "-wal")?, bytes_beside(&real, "-shm")?);
        let probes = LockProbe::at(&real)?;
        // What an agent has written to a deleted WAL cannot be read.
        if wal.is_none() && probes.holds_lock() {
            probes.expect_intact_locks()?;
        }
        // A read-only connection would leave a new `-wal` and `-shm`; a writable one would fold in an old `-wal`.
        let (options, mapping) = match (wal, shm) {
            (Some(_), Some(_)) if !has_stunted_wal(&real)? => ("mode=ro&readonly_shm=1", Some(ReadOnlyMapping::new())),
            (Some(_), _) => ("mode=ro", None),
            (None, _) => ("mode=rw", None),
        };
        let connection = match connect(&real, options, path) {
            Err(error) if cannot_create_wal(&error, &real) => connect(&real, without_shm(&real)?, path),
            connection => connection,
        };
        let db = Self::new(connection?, real, now, mapping)?;
        if !db.is_wal()? {
            let mut writer = WaitingWriter::at(&db.path);
            db.interrupt_when(Some(Box::new(move || writer.is_overdue())));
        }
        // With the quirk on, a misspelt `"column"` in a layout would be a string and match every row.
        db.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        Ok(db)
    }

    /// Opens a database to change it. Foreign keys are off: retain follows them itself, a set of rows at a time.
    pub(crate) fn write(path: &Path, now: Timestamp) -> Result<Self> {
        let real = fs::canonicalize(path).io_context("open", path)?;
        check_writable(&real).io_context("write", path)?;
        let _no_read_only_mapping = ReadOnlyMapping::wait_for_none();
        let db = Self::new(connect(&real, "mode=rw", path)?, real, now, None)?;
        tokenizer::replace(&db.connection, Arc::clone(&db.stops_at_nul))?;
        // On macOS a plain sync leaves the data in the disk's own cache.
        db.run("PRAGMA foreign_keys = OFF; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        // A reader passes over each page once, and is faster with the small cache that it has by default.
        db.run("PRAGMA main.cache_size = -16000")?;
        Ok(db)
    }

    /// Opens a database that no other process may use until it is closed. That needs no `-shm`, and so no free block.
    pub(crate) fn alone(real: &Path, now: Timestamp) -> Result<Self> {
        check_writable(real).io_context("write", real)?;
        let _no_read_only_mapping = ReadOnlyMapping::wait_for_none();
        let db = Self::new(connect(real, "mode=rw&vfs=unix-excl", real)?, real.to_owned(), now, None)?;
        db.run("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        Ok(db)
    }

    /// Whether closing may move the WAL into the database and remove it. SQLite goes by the locks on the main file,
    /// which an agent can lose by accident.
    fn is_last_out(&self) -> Result<bool> {
        if self.connection.is_readonly(MAIN_DB)? {
            return Ok(false);
        }
        let path = beside(&self.path, "-wal");
        let wal = fs::metadata(&path).io_context("read", &path)?;
        let is_new = matches!(wal.created().map(|created| created.elapsed()), Ok(Ok(age)) if age < MOMENT);
        let has_sibling = Handle::open(&self.path).io_context("open", &self.path)?.others() > 1;
        let probes = LockProbe { path: self.path.clone(), wal: true };
        // Looking for descriptors is slow. SQLite itself leaves the WAL to this process's last connection.
        let locks_suffice = has_sibling || (is_new && wal.len() == 0);
        Ok(!if locks_suffice { probes.holds_lock() } else { probes.is_open_elsewhere() })
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        let keeps_wal = !matches!(self.is_last_out(), Ok(true));
        // This fails only for an option that SQLite does not have.
        drop(self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keeps_wal));
    }
}

/// Whether the `-wal` is a bare header, as a kill can leave it, or has a header that is none. It then holds nothing, but
/// with a read-only `-shm` SQLite takes it for one that is being written, and tries again until it gives up.
fn has_stunted_wal(database: &Path) -> Result<bool> {
    let path = beside(database, "-wal");
    // SQLite locks nothing on a WAL, so closing it is safe.
    let Some(wal) = open_to_read(&path).io_context("open", &path).if_exists()? else { return Ok(false) };
    let mut start = [0; WAL_HEADER + 1];
    let read = wal.read_at(&mut start, 0).io_context("read", &path)?;
    Ok(read == WAL_HEADER || (read > WAL_HEADER && !matches!(start, [0x37, 0x7f, 0x06, 0x82 | 0x83, ..])))
}

/// Whether SQLite failed because it cannot create a `-wal` or `-shm` in the database's folder.
fn cannot_create_wal(error: &Error, database: &Path) -> bool {
    let may_write = |folder| matches!(check_writable(folder), Ok(()));
    let is_denied = (error.is_database(DatabaseFailure::CannotOpen) || error.is_database(DatabaseFailure::ReadOnly))
        && !database.parent().is_some_and(may_write);
    // On a full disk a plan must still be made, since it is what makes room.
    (is_denied || matches!(error, Error::NoRoom(_)))
        // Without its journal, a database that a crash has left half written would be taken as it is.
        && matches!(bytes_beside(database, "-journal"), Ok(None | Some(0)))
}

/// The options that read a database in WAL mode with no `-shm`, and so with no lock.
fn without_shm(database: &Path) -> Result<&'static str> {
    let has_frames = bytes_beside(database, "-wal")?.is_some_and(|bytes| bytes > WAL_HEADER as u64);
    Ok(if has_frames { PRIVATE_WAL_INDEX } else { "mode=ro&immutable=1" })
}

/// By default SQLite counts its memory under one lock, for which the threads that read different stores queue.
fn stop_counting_memory() {
    static ONCE: Once = Once::new();
    #[expect(unsafe_code, reason = "rusqlite has no wrapper for this setting")]
    // SAFETY: the option takes one `int`. No connection of this module is opened until the call has returned, and
    // SQLite refuses it if anything else has opened one.
    ONCE.call_once(|| unsafe {
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0);
    });
}

fn connect(real: &Path, options: &str, named: &Path) -> Result<Connection> {
    stop_counting_memory();
    let handle = Handle::open(real).io_context("open", named)?;
    let wal = bytes_beside(real, "-wal")?;
    // SQLite would delete it.
    if wal > Some(WAL_HEADER as u64) && handle.metadata().io_context("open", named)?.len() == 0 {
        return Err(Error::Damaged("it is empty, and its `-wal` is not".to_owned()));
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection =
        Connection::open_with_flags(format!("{}?{options}", uri(real)), flags | OpenFlags::SQLITE_OPEN_NOFOLLOW)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(256);
    // A WAL that was there before may be an agent's, so it stays if opening fails.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, wal.is_some())?;
    if options == PRIVATE_WAL_INDEX {
        connection.execute_batch("PRAGMA main.locking_mode = EXCLUSIVE")?;
    }

    let pure = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_DIRECTONLY;
    let named = named.to_string_lossy().into_owned();
    connection.create_scalar_function("database_path", 0, pure, move |_| {
        // SQLite drops a function only after it has closed the file, which is how long the handle must live.
        let _kept = &handle;
        Ok(named.clone())
    })?;
    let impure = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
    connection.create_scalar_function("is_running", 1, impure, |call| {
        // What is no pid cannot show that a process has ended.
        Ok(!matches!(call.get::<i32>(0), Ok(pid) if pid > 0 && !crate::fs::platform::is_running(pid)))
    })?;
    connection
        .create_scalar_function("sha1", 1, pure, |call| Ok(bytes(call.get_raw(0)).map(hex_digest::<sha1::Sha1>)))?;
    connection
        .create_scalar_function("sha256", 1, pure, |call| Ok(bytes(call.get_raw(0)).map(hex_digest::<sha2::Sha256>)))?;
    connection.execute_batch("PRAGMA temp.cache_size = -32000; SELECT 1 FROM sqlite_schema WHERE 0")?;
    Ok(connection)
}
