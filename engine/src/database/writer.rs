//! Write transactions on the databases of one store, kept short enough for a running agent not to notice.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::Database;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::postgres;
use crate::sql::TxBudget;
use crate::sqlite;

/// A store's databases, open to be changed.
pub(crate) struct Writer<'a> {
    pub(crate) databases: Vec<Database>,
    pub(crate) host: &'a Host,
    backend: Backend<'a>,
}

enum Backend<'a> {
    Sqlite(sqlite::Writer<'a>),
    Postgres(postgres::Writer<'a>),
}

impl<'a> Writer<'a> {
    /// `databases` are open to be changed. Without any, it only tells of the room in `data`.
    pub(crate) fn new(databases: Vec<Database>, data: &Path, host: &'a Host) -> Result<Self> {
        let file =
            |database: &Database| if let Database::Sqlite(file) = database { Some(Rc::clone(file)) } else { None };
        let backend = match &databases[..] {
            [Database::Postgres(database)] => Backend::Postgres(postgres::Writer::new(Rc::clone(database), host)?),
            _ => Backend::Sqlite(sqlite::Writer::new(databases.iter().filter_map(file).collect(), data, host)?),
        };
        Ok(Self { databases, host, backend })
    }

    /// `None` for a server's.
    pub(crate) fn files(&self) -> Option<&sqlite::Writer<'a>> {
        match &self.backend {
            Backend::Sqlite(writer) => Some(writer),
            Backend::Postgres(_) => None,
        }
    }

    /// `None` for a store on a disk.
    pub(crate) fn server(&self) -> Option<&postgres::Writer<'a>> {
        match &self.backend {
            Backend::Sqlite(_) => None,
            Backend::Postgres(writer) => Some(writer),
        }
    }

    /// Starts looking for damage. Nothing is committed until none has been found. A server looks after itself.
    pub(crate) fn check_health(&self) -> Result<()> {
        self.files().map_or(Ok(()), sqlite::Writer::check_health)
    }

    /// Whether nobody else has the store open. A server is never taken to be idle.
    pub(crate) fn is_idle(&self) -> bool {
        self.files().is_some_and(sqlite::Writer::is_idle)
    }

    /// Whether reading keeps no writer waiting.
    pub(crate) fn has_wals(&self) -> bool {
        self.files().is_none_or(|files| files.has_wals)
    }

    /// The bytes that a run may write on the databases' disk. A server does not tell.
    pub(crate) fn room(&self) -> Result<u64> {
        self.files().map_or(Ok(u64::MAX), sqlite::Writer::room)
    }

    /// How many times their size rows can need on the disk while they are deleted.
    pub(crate) fn write_amplification(&self) -> u64 {
        self.files().map_or(1, sqlite::Writer::write_amplification)
    }

    /// Gives the disk back what the WALs have taken.
    pub(crate) fn empty_logs(&self) -> Result<()> {
        self.files().map_or(Ok(()), sqlite::Writer::empty_logs)
    }

    /// How long the last transaction held its locks.
    pub(crate) fn last_tx(&self) -> Duration {
        match &self.backend {
            Backend::Sqlite(writer) => writer.last_tx(),
            Backend::Postgres(writer) => writer.last_tx(),
        }
    }

    /// Runs `read` on one snapshot of each database, with no write lock.
    pub(crate) fn snapshot<T, E: From<Error>>(&self, read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        match &self.backend {
            Backend::Sqlite(writer) => writer.snapshot(read),
            Backend::Postgres(writer) => writer.snapshot(read),
        }
    }

    /// Runs `work` in a transaction. What it does not commit is rolled back.
    pub(crate) fn transaction<T, E: From<Error>>(
        &self,
        tx_budget: TxBudget,
        work: impl FnOnce(WriteTx) -> Result<T, E>,
    ) -> Result<T, E> {
        match &self.backend {
            Backend::Sqlite(writer) => writer.transaction(tx_budget, |tx| work(WriteTx::Sqlite(tx))),
            Backend::Postgres(writer) => writer.transaction(tx_budget, |tx| work(WriteTx::Postgres(tx))),
        }
    }
}

/// A transaction on all databases of a store.
#[derive(Clone, Copy)]
pub(crate) enum WriteTx<'a> {
    Sqlite(&'a sqlite::WriteTx<'a>),
    Postgres(&'a postgres::WriteTx<'a>),
}

impl WriteTx<'_> {
    /// Keeps other writers from these sessions, and gives the ids of those that one has already.
    /// In SQLite the transaction has the whole database.
    pub(crate) fn lock_sessions<'s>(self, ids: impl Iterator<Item = &'s str>) -> Result<BTreeSet<String>> {
        match self {
            Self::Sqlite(_) => Ok(BTreeSet::new()),
            Self::Postgres(tx) => tx.lock_sessions(&ids.collect::<Vec<_>>()),
        }
    }

    /// Changes rows, within the transaction's time.
    pub(crate) fn change<T, E: From<Error>>(self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        either!(self, it => it.change(work))
    }

    pub(crate) fn commit(self, database: &Database) -> Result<()> {
        match (self, database.file()) {
            (Self::Sqlite(tx), Some(file)) => tx.commit(file),
            _ => self.commit_all(),
        }
    }

    /// Commits the database of sessions last, since it is what makes the rows in the others count.
    pub(crate) fn commit_all(self) -> Result<()> {
        match self {
            Self::Sqlite(tx) => tx.commit_all(),
            Self::Postgres(tx) => tx.commit(),
        }
    }
}
