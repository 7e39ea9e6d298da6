//! Write transactions, kept short enough for the application not to notice.
//!
//! Only the rows of the batch are locked. retain waits for a lock far less than the second after which the server looks
//! for a deadlock, so it is always the one to give way.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::Database;
use super::catalog::oids;
use super::connection::{Connection, Limit, Purpose, Transaction};
use super::database::id_in;
use crate::error::{DatabaseFailure, Error, Result};
use crate::host::{Host, Step};
use crate::sql::TxBudget;
use crate::sql::schema::joined;

/// How long a transaction waits for a row, and for a table.
const ROW_WAIT: &str = "100ms";
const TABLE_WAIT: &str = "500ms";
/// The server ends the transaction of a host that has frozen or vanished after this long.
const SILENCE: &str = "5s";
/// How long the writers that are in flight may take to finish.
const IN_FLIGHT: Duration = Duration::from_secs(3);
/// How often a long transaction looks whether it keeps anyone waiting.
const POLL: Duration = Duration::from_millis(200);

/// A store's database, open to be changed.
pub(crate) struct Writer<'a> {
    pub(crate) database: Rc<Database>,
    host: &'a Host,
    last_tx: Cell<Duration>,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(database: Rc<Database>, host: &'a Host) -> Result<Self> {
        database.expect_counts().map(|()| Self { database, host, last_tx: Cell::default() })
    }

    /// How long the last transaction took.
    pub(crate) fn last_tx(&self) -> Duration {
        self.last_tx.get()
    }

    fn before(&self, step: Step) -> Result<()> {
        self.host.before(step, Path::new(&self.database.connection.address.label))
    }

    /// Runs `read` on one snapshot, with no row locked. The files that it writes are kept, as on a disk, unless
    /// a statement has failed.
    pub(crate) fn snapshot<T, E: From<Error>>(&self, read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let transaction = self.database.connection.begin(Purpose::Copy)?;
        let outcome = read();
        if transaction.has_failed() {
            return outcome.and_then(|done| Ok(transaction.commit().map(|()| done)?));
        }
        transaction.commit()?;
        outcome
    }

    /// Runs `work` in a transaction. What it does not commit is rolled back. [`TxBudget::Idle`] lasts for as long as
    /// nobody waits for it.
    pub(crate) fn transaction<T, E: From<Error>>(
        &self,
        tx_budget: TxBudget,
        work: impl FnOnce(&WriteTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.before(Step::Lock)?;
        let transaction = Cell::new(Some(self.begin()?));
        let tx =
            WriteTx { writer: self, transaction, tx_budget, begun: Instant::now().into(), limit: Limit::default() };
        let outcome = match tx_budget {
            TxBudget::Shared(_) => work(&tx),
            TxBudget::Idle => self.giving_way(&tx.limit, || work(&tx))?,
        };
        self.last_tx.set(tx.begun.get().elapsed());
        outcome
    }

    fn begin(&self) -> Result<Transaction> {
        let (database, connection) = (&self.database, &self.database.connection);
        let transaction = connection.begin(Purpose::Write)?;
        let tables = joined(database.changed_relations().map(|table| table.sql.clone()), ", ");
        // This lock is the one that any writer takes. It keeps only a migration out.
        let locked = connection.run(&format!(
            "SET LOCAL idle_in_transaction_session_timeout = '{SILENCE}'; SET LOCAL lock_timeout = '{TABLE_WAIT}';
             LOCK TABLE {tables} IN ROW EXCLUSIVE MODE"
        ));
        locked.map_err(|error| match error.is_database(DatabaseFailure::Busy) {
            true => Error::InUse("another transaction has locked one of its tables; run again later".to_owned()),
            false => error,
        })?;
        database.expect_same_schema()?;
        connection.run(&format!("SET LOCAL lock_timeout = '{ROW_WAIT}'"))?;
        Ok(transaction)
    }

    /// Runs `work`, while another connection stops it as soon as someone waits for it, or the run is cancelled.
    fn giving_way<T>(&self, limit: &Limit, work: impl FnOnce() -> T) -> Result<T> {
        let pid: i32 = self.database.connection.value("pg_backend_pid()")?;
        let (watcher, monitor) = (Connection::to(&self.database.connection.address), &self.host.monitor);
        let is_awaited =
            format!("EXISTS (SELECT FROM pg_locks WHERE NOT granted AND {pid} = ANY(pg_blocking_pids(pid)))");
        Ok(thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                    if monitor.cancelled() || !matches!(watcher.value(&is_awaited), Ok(false)) {
                        limit.is_stopped.store(true, Ordering::Relaxed);
                        // If this fails too, the work stops at its next statement.
                        drop(watcher.run(&format!("SELECT pg_cancel_backend({pid})")));
                    }
                }
            });
            work()
        }))
    }
}

/// A transaction that writes. What it does not commit is rolled back.
pub(crate) struct WriteTx<'a> {
    writer: &'a Writer<'a>,
    transaction: Cell<Option<Transaction>>,
    tx_budget: TxBudget,
    /// When it began to lock rows.
    begun: Cell<Instant>,
    limit: Limit,
}

impl WriteTx<'_> {
    /// Locks the rows of these sessions, and gives the ids of those that someone else has locked. Where a session has no
    /// one row, it waits for the writers in flight, so that a recheck sees what they have done.
    pub(crate) fn lock_sessions(&self, ids: &[&str]) -> Result<BTreeSet<String>> {
        let database = &self.writer.database;
        if database.layout.query.is_some() {
            database.await_writers()?;
            self.begun.set(Instant::now());
            return Ok(BTreeSet::new());
        }
        let (table, columns) = database.session_table()?;
        let is_chosen = database.holds_id_among("c", &columns, ids)?;
        let sql = format!(
            "SELECT {} FROM {} c WHERE {is_chosen} FOR UPDATE OF c SKIP LOCKED",
            id_in("c", &columns),
            table.sql
        );
        let locked = foldhash::HashSet::from_iter(self.in_time(|| database.connection.column::<String>(&sql))?);
        Ok(ids.iter().filter(|id| !locked.contains(**id)).map(|id| (*id).to_owned()).collect())
    }

    /// Changes rows, within the transaction's time.
    pub(crate) fn change<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.writer.before(Step::ChangeRows)?;
        self.in_time(work)
    }

    fn in_time<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let connection = &self.writer.database.connection;
        let time = if let TxBudget::Shared(time) = self.tx_budget { Some(time) } else { None };
        connection.run(&format!("SET LOCAL statement_timeout = {}", time.unwrap_or_default().as_millis()))?;
        let limit = Limit { deadline: time.map(|time| self.begun.get() + time), ..self.limit.clone() };
        let outcome = connection.within(&limit, work)?;
        // What is left is retain's own record, which is not worth undoing the change for.
        connection.run(&format!("SET LOCAL statement_timeout = '{SILENCE}'"))?;
        Ok(outcome)
    }

    pub(crate) fn commit(&self) -> Result<()> {
        self.writer.before(Step::Commit)?;
        self.transaction.take().map_or(Ok(()), Transaction::commit)
    }
}

impl Database {
    /// Waits until each transaction that has written to the sessions' tables so far has ended. Unlike a lock on the
    /// tables, this holds up neither the application nor autovacuum.
    pub(super) fn await_writers(&self) -> Result<()> {
        let writers = format!(
            "SELECT DISTINCT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' AND relation = ANY({})
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
             AND pid IS DISTINCT FROM pg_backend_pid()",
            oids(self.changed_relations())
        );
        let (mut in_flight, begun) = (self.connection.column::<String>(&writers)?, Instant::now());
        while !in_flight.is_empty() {
            if begun.elapsed() > IN_FLIGHT {
                return Err(Error::InUse(format!(
                    "a transaction has been writing to its tables for {IN_FLIGHT:?}, perhaps to a session that is due; \
                     run again when it has ended"
                )));
            }
            thread::sleep(Duration::from_millis(2));
            let still = self.connection.column::<String>(&writers)?;
            in_flight.retain(|writer| still.contains(writer));
        }
        Ok(())
    }
}
