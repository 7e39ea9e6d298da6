//! Checks a database's pages before anything in it is changed.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Database;
use super::connection::{Db, literal};
use super::locks::waiting::between_writes;
use super::watchdog::Watchdog;
use crate::error::{Error, Result};
use crate::host::Host;

/// A check that can run on another thread, beside the work that must wait for it.
pub(crate) struct HealthCheck {
    path: PathBuf,
    /// Reports name the store by its database of sessions, so any other must be named.
    is_primary: bool,
}

impl Database {
    pub(super) fn health_check(&self) -> HealthCheck {
        HealthCheck { path: self.db.path().to_owned(), is_primary: self.is_primary() }
    }
}

impl HealthCheck {
    pub(crate) fn run(&self, host: &Host) -> Result<()> {
        self.run_on(&Db::write(&self.path, host.now)?, host)
    }

    pub(super) fn run_on(&self, db: &Db, host: &Host) -> Result<()> {
        self.check_tables(db, host).map_err(|error| match error {
            _ if host.monitor.cancelled() => Error::Interrupted,
            Error::Damaged(why) if !self.is_primary => Error::Damaged(format!("`{}`: {why}", self.path.display())),
            other => other,
        })
    }

    fn check_tables(&self, db: &Db, host: &Host) -> Result<()> {
        db.run("PRAGMA ignore_check_constraints = ON; PRAGMA cache_size = -2000")?;
        let watchdog = Watchdog::giving_way(&[db.lock_probe()?], host);
        // Table by table: a check of the whole would also tokenise every indexed text again.
        let stored = "SELECT name FROM main.sqlite_schema WHERE type = 'table' AND rootpage > 0";
        let mut tables: Vec<String> = db.all(stored, |row| row.get(0))?;
        tables.push("sqlite_schema".to_owned());
        tables.iter().try_for_each(|table| {
            let check = format!("PRAGMA main.quick_check({})", literal(table));
            between_writes(|| watchdog.enforce([db], || expect_ok(db, &check)))
        })
    }
}

/// Runs one of SQLite's checks.
pub(crate) fn expect_ok(db: &Db, pragma: &str) -> Result<()> {
    let verdict: String = db.value(pragma)?;
    let first_fault = verdict.lines().find(|line| !line.starts_with("***")).unwrap_or_default();
    if verdict == "ok" { Ok(()) } else { Err(Error::Damaged(first_fault.to_owned())) }
}

/// Fails if the database at `path` is damaged. Without `is_thorough`, only its schema is looked at.
pub(crate) fn check_file(path: &Path, is_thorough: bool, now: Timestamp) -> Result<()> {
    let db = Db::read(path, now)?;
    db.run("PRAGMA ignore_check_constraints = ON")?;
    expect_ok(&db, if is_thorough { "PRAGMA main.quick_check(1)" } else { "PRAGMA main.quick_check(sqlite_schema)" })
}
