//! Checks a database's pages before anything in it is changed.

use std::path::PathBuf;

use super::watch::Limit;
use super::{Access, Database};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::store::Store;
use crate::store::company::waiting::between_writes;
use crate::store::sqlite::{Db, literal};

/// A check that can run on another thread, beside the work that must wait for it.
pub(crate) struct HealthCheck {
    path: PathBuf,
    /// Reports name the store by its database of sessions, so any other must be named.
    is_primary: bool,
}

impl Database {
    pub(crate) fn health_check(&self) -> HealthCheck {
        HealthCheck { path: self.db.path().to_owned(), is_primary: self.is_primary() }
    }
}

impl Store {
    /// Runs `read`, which opens the store's databases and only reads them. It is begun again if it has given way to a
    /// writer, and damage that it meets is put down to the database that has it.
    pub(crate) fn reading<T>(&self, host: &Host, read: impl FnMut() -> Result<T>) -> Result<T> {
        let outcome = between_writes(read);
        if let Err(Error::Damaged(_)) = outcome {
            for database in
                self.open_databases(Access::Read, host.now)?.iter().filter(|database| !database.is_primary())
            {
                database.health_check().run_on(&database.db, host)?;
            }
        }
        outcome
    }
}

impl HealthCheck {
    pub(crate) fn run(&self, host: &Host) -> Result<()> {
        self.run_on(&Db::write(&self.path, host.now)?, host)
    }

    fn run_on(&self, db: &Db, host: &Host) -> Result<()> {
        self.check_tables(db, host).map_err(|error| match error {
            _ if host.monitor.cancelled() => Error::Interrupted,
            Error::Damaged(why) if !self.is_primary => Error::Damaged(format!("`{}`: {why}", self.path.display())),
            other => other,
        })
    }

    fn check_tables(&self, db: &Db, host: &Host) -> Result<()> {
        db.run("PRAGMA ignore_check_constraints = ON; PRAGMA cache_size = -2000")?;
        let limit = Limit::giving_way(&[db.company()?], host);
        // Table by table: a check of the whole would also tokenise every indexed text again.
        let stored = "SELECT name FROM main.sqlite_schema WHERE type = 'table' AND rootpage > 0";
        let mut tables: Vec<String> = db.all(stored, |row| row.get(0))?;
        tables.push("sqlite_schema".to_owned());
        tables.iter().try_for_each(|table| {
            let check = format!("PRAGMA main.quick_check({})", literal(table));
            between_writes(|| limit.enforce([db], || expect_ok(db, &check)))
        })
    }
}

/// Runs one of SQLite's checks.
pub(crate) fn expect_ok(db: &Db, pragma: &str) -> Result<()> {
    let verdict: String = db.value(pragma)?;
    let first_fault = verdict.lines().find(|line| !line.starts_with("***")).unwrap_or_default();
    if verdict == "ok" { Ok(()) } else { Err(Error::Damaged(first_fault.to_owned())) }
}
