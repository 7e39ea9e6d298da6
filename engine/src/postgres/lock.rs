//! The lock that keeps the runs of all hosts apart.
//!
//! It is an advisory lock of a transaction that stays open on a connection of its own, so it works through a pooler
//! and ends with the process. That connection can be lost while the run goes on, so each write passes a [`Fence`].

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::Server;
use super::connection::{Connection, Purpose, Transaction};
use crate::error::{DatabaseFailure, Error, Refusal, Result};

/// The server then notices within a minute that a host has vanished. Only newer servers limit a whole transaction.
const SETTINGS: &str = "SET LOCAL tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 10;
    SET LOCAL tcp_keepalives_count = 3; SET LOCAL lock_timeout = '2s';
    SELECT set_config('transaction_timeout', '0', true) WHERE current_setting('transaction_timeout', true) IS NOT NULL";

/// It is released when this is dropped.
pub(crate) struct RunLock {
    fenced: Arc<Connection>,
    /// The locks of its tables, which keep out a run that reaches them through another layout.
    tables: Vec<i64>,
    _held: Transaction,
}

/// Two more advisory locks.
#[derive(Clone, Copy)]
pub(super) struct Fence {
    /// Each write holds it shared, and the next run waits for that.
    writing: i64,
    /// Only this run's lock holds it. If a write can take it too, the lock is lost.
    token: i64,
}

impl Fence {
    /// Statements whose last value is true if the transaction may write.
    pub(super) fn sql(self) -> String {
        let Self { writing, token } = self;
        format!("SELECT pg_advisory_xact_lock_shared({writing}); SELECT NOT pg_try_advisory_xact_lock_shared({token})")
    }

    pub(super) fn fallen() -> Error {
        Error::InUse("the connection that held the run's lock is lost; each family is whole, so run again".to_owned())
    }
}

/// The number of an advisory lock.
pub(super) fn key(purpose: &str, store: &str) -> i64 {
    let hash = blake3::hash(format!("retain {purpose} {store}").as_bytes());
    i64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}

impl Server {
    /// A number for each table that the layout takes rows from, which no table of another database or server has.
    pub(crate) fn table_keys(&self) -> Result<Vec<i64>> {
        let database: String =
            self.connection.value("concat(extract(epoch FROM pg_postmaster_start_time()), ' ', current_database())")?;
        Ok(self.tables_reached()?.keys().map(|number| key("table", &format!("{database} {number}"))).collect())
    }

    /// Takes the lock of the store and of each of its tables that the run's `others` lack, and makes the table of
    /// retain's files if that is absent.
    pub(crate) fn lock(&self, others: &[RunLock]) -> Result<RunLock> {
        let mut tables = self.table_keys()?;
        tables.retain(|table| others.iter().all(|other| !other.tables.contains(table)));
        let store = self.store()?;
        let fence = Fence { writing: key("writing", store), token: RandomState::new().hash_one(store).cast_signed() };
        let connection = Connection::to(&self.connection.address);
        let held = connection.begin(Purpose::Lock)?;
        connection.run(SETTINGS)?;
        let keys = [key("run", store)].into_iter().chain(tables.iter().copied());
        let is_free = connection
            .value(&Vec::from_iter(keys.map(|key| format!("pg_try_advisory_xact_lock({key})"))).join(" AND "))?;
        let Fence { writing, token } = fence;
        let outwait_writes = format!(
            "SELECT pg_advisory_xact_lock({token}); SAVEPOINT wait; SELECT pg_advisory_xact_lock({writing}); ROLLBACK TO wait"
        );
        match if is_free { connection.run(&outwait_writes).map(|_| true) } else { Ok(false) } {
            Ok(true) => {}
            Err(error) if !error.is_database(DatabaseFailure::Busy) => return Err(error),
            _ => return Err(Refusal::Locked(self.label().into()).into()),
        }
        self.connection.set_fence(Some(fence));
        let lock = RunLock { fenced: Arc::clone(&self.connection), tables, _held: held };
        self.connection.expect_backend()?;
        self.make_table_of_files().map(|()| lock)
    }
}

impl Drop for RunLock {
    fn drop(&mut self) {
        self.fenced.set_fence(None);
    }
}
