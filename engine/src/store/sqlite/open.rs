//! Opening and closing a database, so that no trace is left and nothing is taken from under the agent.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OpenFlags};

use super::{Db, bytes, hex_digest, uri};
use crate::error::{IoContext, Result};
use crate::store::company::{Company, PATIENCE, ReadOnlyMapping, beside};

impl Db {
    /// Opens a database only to query it. `query_only` would also forbid the temporary tables that previews use.
    pub(crate) fn read(path: &Path, now: Timestamp) -> Result<Self> {
        let real = fs::canonicalize(path).while_("open", path)?;
        // A read-only connection would leave a new `-wal` and `-shm`; a writable one would fold in an old `-wal`.
        let (options, mapping) = match (beside(&real, "-wal").exists(), beside(&real, "-shm").exists()) {
            (true, true) => ("mode=ro&readonly_shm=1", Some(ReadOnlyMapping::new())),
            (true, false) => ("mode=ro", None),
            (false, _) => ("mode=rw", None),
        };
        let db = Self::new(connect(&real, options, path)?, real, now, mapping)?;
        // With the quirk on, a misspelt `"column"` in a layout would be a string and match every row.
        db.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        Ok(db)
    }

    /// Opens a database to change it. Foreign keys are off: retain follows them itself, a set of rows at a time.
    pub(crate) fn write(path: &Path, now: Timestamp) -> Result<Self> {
        let real = fs::canonicalize(path).while_("open", path)?;
        let _no_read_only_mapping = ReadOnlyMapping::wait_for_none();
        let db = Self::new(connect(&real, "mode=rw", path)?, real, now, None)?;
        db.run("PRAGMA foreign_keys = OFF; PRAGMA synchronous = FULL; PRAGMA checkpoint_fullfsync = ON")?;
        // A reader passes over each page once, and is faster with the small cache that it has by default.
        db.run("PRAGMA main.cache_size = -16000")?;
        Ok(db)
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        // An agent can lose its lock on the main file by accident. SQLite would then take us for the last one out, and
        // remove the WAL from under it.
        if beside(&self.path, "-shm").exists() && (Company { path: self.path.clone(), wal: true }).is_present() {
            let _ = self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

fn connect(real: &Path, options: &str, named: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection =
        Connection::open_with_flags(format!("{}?{options}", uri(real)), flags | OpenFlags::SQLITE_OPEN_NOFOLLOW)?;
    connection.busy_timeout(PATIENCE)?;
    connection.set_prepared_statement_cache_capacity(256);
    connection.execute_batch("PRAGMA temp.cache_size = -32000; SELECT 1 FROM sqlite_schema WHERE 0")?;

    let pure = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_DIRECTONLY;
    let named = named.to_string_lossy().into_owned();
    connection.create_scalar_function("database_path", 0, pure, move |_| Ok(named.clone()))?;
    connection
        .create_scalar_function("sha1", 1, pure, |call| Ok(bytes(call.get_raw(0)).map(hex_digest::<sha1::Sha1>)))?;
    connection
        .create_scalar_function("sha256", 1, pure, |call| Ok(bytes(call.get_raw(0)).map(hex_digest::<sha2::Sha256>)))?;
    Ok(connection)
}
