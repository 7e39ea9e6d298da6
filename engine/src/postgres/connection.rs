//! One connection, on which every statement runs in a transaction with retain's own settings.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{FromSqlOwned, ToSql, Type};
use postgres::{Client, Row, SimpleQueryMessage, SimpleQueryRow};

use super::Address;
use super::lock::Fence;
use crate::error::{DatabaseFailure, Error, Result};
use crate::sql::LOCKED;

/// Values are written out in a form that reads back exactly, whatever the role's defaults are. With `row_security`
/// off, a query fails where it would otherwise miss rows. Cheap random reads keep the planner from scanning a whole table
/// for each batch.
const SETTINGS: &str = "SET LOCAL row_security = off; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD';
    SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex;
    SET LOCAL lc_monetary = 'C'; SET LOCAL xmloption = content; SET LOCAL array_nulls = on;
    SET LOCAL standard_conforming_strings = on; SET LOCAL jit = off; SET LOCAL cursor_tuple_fraction = 1;
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL lock_timeout = '5s'; SET LOCAL statement_timeout = '30min';
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL random_page_cost = 1.1";

/// How long a pooler may take to find a backend.
const POOL_WAIT: Duration = Duration::from_secs(10);

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// What a transaction is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Reading as of one moment.
    Read,
    /// The same, while writing retain's own files.
    Copy,
    /// Changing rows. Each statement sees all that was committed before it.
    Write,
    /// Holding the lock of a run, and no snapshot that would hold back vacuuming.
    Lock,
}

pub(super) struct Connection {
    pub(super) address: Arc<Address>,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    client: Option<Client>,
    is_in_transaction: bool,
    /// A `COMMIT` after a failed statement rolls back, and reports no error.
    has_failed: bool,
    fence: Option<Fence>,
    limit: Option<Limit>,
}

/// When no further statement may begin.
#[derive(Clone, Default)]
pub(super) struct Limit {
    pub(super) deadline: Option<Instant>,
    pub(super) is_stopped: Arc<AtomicBool>,
}

/// Rolls back when it is dropped. One that was begun inside another is only a part of that.
pub(super) struct Transaction(Option<Arc<Connection>>);

impl Transaction {
    pub(super) fn has_failed(&self) -> bool {
        self.0.as_ref().is_some_and(|connection| connection.link().has_failed)
    }

    pub(super) fn commit(mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |connection| connection.link().commit())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.0.iter().for_each(|connection| connection.link().roll_back());
    }
}

impl Link {
    fn begin(&mut self, purpose: Purpose, address: &Address) -> Result<()> {
        let (mode, fence) = match purpose {
            Purpose::Read => ("REPEATABLE READ READ ONLY", None),
            Purpose::Lock => ("READ COMMITTED", None),
            Purpose::Copy => ("REPEATABLE READ", self.fence),
            Purpose::Write => ("READ COMMITTED", self.fence),
        };
        let sql = format!("BEGIN ISOLATION LEVEL {mode}; {SETTINGS}; {}", fence.map(Fence::sql).unwrap_or_default());
        // An idle connection may have been closed since its last transaction.
        let (client, messages) = match self.client.take().map(|mut client| (client.simple_query(&sql), client)) {
            Some((Ok(messages), client)) => (client, messages),
            _ => {
                let mut client = address.connect()?;
                let messages = client.simple_query(&sql)?;
                (client, messages)
            }
        };
        (self.client, self.is_in_transaction, self.has_failed) = (Some(client), true, false);
        if fence.is_some() && rows(messages).last().is_none_or(|row| row.get(0) != Some("t")) {
            self.roll_back();
            return Err(Fence::fallen());
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let committed = match &mut self.client {
            Some(client) if !self.has_failed => client.batch_execute("COMMIT").map_err(Error::from),
            _ => Err(Error::Incomplete("a statement has failed, and its transaction was rolled back".to_owned())),
        };
        match committed {
            Ok(()) => self.is_in_transaction = false,
            Err(_) => self.roll_back(),
        }
        committed
    }

    /// Closing the connection does it too.
    fn roll_back(&mut self) {
        self.client.take_if(|client| matches!(client.batch_execute("ROLLBACK"), Err(_lost)));
        self.is_in_transaction = false;
    }

    fn execute<T>(&mut self, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let is_reached = |limit: &Limit| {
            limit.is_stopped.load(Ordering::Relaxed) || limit.deadline.is_some_and(|it| Instant::now() >= it)
        };
        if self.limit.as_ref().is_some_and(is_reached) {
            return Err(Error::Interrupted);
        }
        let outcome = work(self.client.as_mut().expect("a transaction has a client"));
        self.has_failed |=
            outcome.as_ref().is_err_and(|error| matches!(error, Error::Database { .. } | Error::NoRoom(_)));
        // Either way a batch is tried again in halves, and the others go on without the session that is to blame.
        outcome.map_err(|error| match (error, &self.limit) {
            (Error::Database { kind: DatabaseFailure::Cancelled, .. }, Some(_)) => Error::Interrupted,
            (Error::Database { kind: DatabaseFailure::Busy, .. }, Some(_)) => Error::SideEffect(LOCKED.to_owned()),
            (error, _) => error,
        })
    }
}

fn rows(messages: Vec<SimpleQueryMessage>) -> impl Iterator<Item = SimpleQueryRow> {
    messages.into_iter().filter_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None })
}

impl Connection {
    /// It connects when it is first used.
    pub(super) fn to(address: &Arc<Address>) -> Arc<Self> {
        Arc::new(Self { address: Arc::clone(address), link: Mutex::default() })
    }

    fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on, each transaction that writes must pass it.
    pub(super) fn set_fence(&self, fence: Option<Fence>) {
        self.link().fence = fence;
    }

    /// Fails where retain's other connections have taken a pooler's last backend, and this one would wait for ever.
    pub(super) fn expect_backend(&self) -> Result<()> {
        let asked = Instant::now();
        match self.link().client.as_mut().map(|client| client.is_valid(POOL_WAIT)) {
            Some(Err(_)) if asked.elapsed() >= POOL_WAIT => Err(Error::InUse(format!(
                "a further connection got no answer for {POOL_WAIT:?}; a run needs up to 4 at once, so raise the pool's size"
            ))),
            // One that has been closed is opened again by its next transaction.
            _ => Ok(()),
        }
    }

    /// Runs `work`, whose statements fail with [`Error::Interrupted`] once the limit is reached.
    pub(super) fn within<T>(&self, limit: &Limit, work: impl FnOnce() -> T) -> T {
        self.link().limit = Some(limit.clone());
        let outcome = work();
        self.link().limit = None;
        outcome
    }

    pub(super) fn begin(self: &Arc<Self>, purpose: Purpose) -> Result<Transaction> {
        let mut link = self.link();
        if link.is_in_transaction {
            return Ok(Transaction(None));
        }
        link.begin(purpose, &self.address).map(|()| Transaction(Some(Arc::clone(self))))
    }

    /// Runs `work` in the open transaction, or else in one of its own.
    fn with_client<T>(&self, purpose: Purpose, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let mut link = self.link();
        if link.is_in_transaction {
            return link.execute(work);
        }
        link.begin(purpose, &self.address)?;
        let outcome = link.execute(work).inspect_err(|_| link.roll_back())?;
        link.commit().map(|()| outcome)
    }

    /// Runs statements of retain's own, and gives their rows as the server prints them. A layout's SQL never goes this
    /// way, where it could be several statements.
    pub(super) fn run(&self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        self.with_client(Purpose::Read, |client| Ok(rows(client.simple_query(sql)?).collect()))
    }

    /// Visits the rows of one statement as they arrive. `visit` must not use this connection.
    pub(super) fn each(&self, sql: &str, with: &[Parameter], mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        self.with_client(Purpose::Read, |client| {
            let mut rows = client.query_typed_raw(sql, with.iter().cloned())?;
            while let Some(row) = rows.next()? {
                visit(&row)?;
            }
            Ok(())
        })
    }

    pub(super) fn all<T>(&self, sql: &str, with: &[Parameter], read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(sql, with, |row| read(row).map(|value| all.push(value))).map(|()| all)
    }

    /// The first value of each row.
    pub(super) fn column<T: FromSqlOwned>(&self, sql: &str) -> Result<Vec<T>> {
        self.all(sql, &[], |row| Ok(row.try_get(0)?))
    }

    /// The value of an expression.
    pub(super) fn value<T: FromSqlOwned>(&self, expression: &str) -> Result<T> {
        let sql = format!("SELECT ({expression}\n)");
        self.with_client(Purpose::Read, |client| Ok(client.query_typed_one(&sql, &[])?.try_get(0)?))
    }

    pub(super) fn count(&self, from: &str) -> Result<u64> {
        self.value(&format!("SELECT count(*) FROM {from}")).map(i64::unsigned_abs)
    }

    /// Runs one statement that writes, and says how many rows it has changed.
    pub(super) fn change(&self, sql: &str, with: &[Parameter]) -> Result<u64> {
        self.with_client(Purpose::Write, |client| Ok(client.execute_typed(sql, with)?))
    }

    /// Runs `work`. If that fails in one of these ways, only it is undone, and the server's message is given.
    pub(super) fn attempt<T>(
        self: &Arc<Self>,
        bearable: &[DatabaseFailure],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<Result<T, String>> {
        let _transaction = self.begin(Purpose::Read)?;
        self.run("SAVEPOINT attempt")?;
        match work() {
            Ok(done) => self.run("RELEASE attempt").map(|_| Ok(done)),
            Err(Error::Database { kind, message }) if bearable.contains(&kind) => {
                self.run("ROLLBACK TO attempt; RELEASE attempt")?;
                self.link().has_failed = false;
                Ok(Err(message))
            }
            Err(error) => Err(error),
        }
    }

    /// Runs `work`, which has a layout's SQL, so that it cannot write even in a transaction that can.
    pub(super) fn read_only<T>(self: &Arc<Self>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _transaction = self.begin(Purpose::Read)?;
        self.run("SAVEPOINT reading; SET LOCAL transaction_read_only = on")?;
        let (outcome, ended) = (work(), self.run("ROLLBACK TO reading; RELEASE reading"));
        outcome.and_then(|done| ended.map(|_| done))
    }

    /// Why a query does not fit the schema, or may not be run. No row is read.
    pub(super) fn prepare_error(self: &Arc<Self>, query: &str) -> Result<Option<String>> {
        let bearable = [DatabaseFailure::BadStatement, DatabaseFailure::BadValue, DatabaseFailure::Denied];
        let plan = || self.each(&format!("EXPLAIN {query}"), &[], |_| Ok(()));
        Ok(self.attempt(&bearable, plan)?.err())
    }
}
