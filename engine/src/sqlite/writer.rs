//! Write transactions on the databases of one store, kept short enough for a running agent not to notice.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::Database;
use super::connection::Db;
use super::locks::{BUSY_TIMEOUT, LockProbe};
use super::watchdog::{PAUSE, Watchdog};
use crate::error::{DatabaseFailure, Error, Result};
use crate::host::{Host, Step};
use crate::sql::TxBudget;

/// A store's databases, open to be changed.
pub(crate) struct Writer<'a> {
    pub(crate) databases: Vec<Rc<Database>>,
    pub(crate) host: &'a Host,
    /// Whether all are in WAL mode. Otherwise reads shut writers out, and undoing a change takes as long as making it.
    pub(crate) has_wals: bool,
    probes: Vec<LockProbe>,
    /// A folder on the databases' disk.
    folder: PathBuf,
    reserve: u64,
    /// When the write lock was last taken, and when it was let go.
    last_tx: Cell<Option<(Instant, Instant)>>,
    /// The outcome of the check for damage, while that is under way.
    health: RefCell<Option<Receiver<Result<()>>>>,
}

impl<'a> Writer<'a> {
    /// `databases` are open to be changed. Without any, it only tells of the room in `data`.
    pub(crate) fn new(databases: Vec<Rc<Database>>, data: &Path, host: &'a Host) -> Result<Self> {
        let probes = databases.iter().map(|database| database.db.lock_probe()).collect::<Result<_>>()?;
        let has_wals = databases.iter().try_fold(true, |all, database| Ok::<_, Error>(all && database.db.is_wal()?))?;
        let folder = databases.first().and_then(|database| database.db.path().parent()).unwrap_or(data).to_owned();
        let reserve = host.disk(&folder)?.reserve();
        Ok(Self {
            databases,
            host,
            has_wals,
            probes,
            folder,
            reserve,
            last_tx: Cell::default(),
            health: RefCell::default(),
        })
    }

    /// Starts looking for damage, on another thread. Nothing is committed until none has been found.
    pub(crate) fn check_health(&self) -> Result<()> {
        let checks: Vec<_> = self.databases.iter().map(|database| database.health_check()).collect();
        let host = self.host.clone();
        let (done, outcome) = mpsc::channel();
        thread::spawn(move || done.send(checks.iter().try_for_each(|check| check.run(&host))));
        self.health.replace(Some(outcome));
        if self.has_wals { Ok(()) } else { self.await_health(&mut Watchdog::when_cancelled(self.host)) }
    }

    pub(super) fn await_health(&self, watchdog: &mut Watchdog) -> Result<()> {
        let mut health = self.health.borrow_mut();
        while let Some(outcome) = health.as_ref() {
            match outcome.recv_timeout(Duration::from_millis(1)) {
                Ok(outcome) => {
                    *health = None;
                    return outcome;
                }
                Err(RecvTimeoutError::Timeout) => watchdog.check()?,
                Err(RecvTimeoutError::Disconnected) => panic!("the check for damage has panicked"),
            }
        }
        Ok(())
    }

    pub(crate) fn is_idle(&self) -> bool {
        !LockProbe::is_any_open_elsewhere(&self.probes)
    }

    /// The bytes that a run may write on the databases' disk.
    pub(crate) fn room(&self) -> Result<u64> {
        Ok(self.host.disk(&self.folder)?.free.saturating_sub(self.reserve))
    }

    /// How long the write lock was last held.
    pub(crate) fn last_tx(&self) -> Duration {
        self.last_tx.get().map_or(Duration::ZERO, |(taken, released)| released - taken)
    }

    /// When work at this pace must be given up, counting from now.
    pub(crate) fn watchdog(&self, tx_budget: TxBudget) -> Watchdog {
        match tx_budget {
            TxBudget::Idle => Watchdog::while_alone(&self.probes, self.host),
            TxBudget::Shared(time) => Watchdog::after(time, self.host),
        }
        .leaving_free(&self.folder, self.reserve)
    }

    fn connections(&self) -> impl Iterator<Item = &Db> + Clone {
        self.databases.iter().map(|database| &database.db)
    }

    /// For each database, a number that changes whenever someone else commits.
    pub(crate) fn versions(&self) -> Result<Vec<i64>> {
        self.connections().map(Db::version).collect()
    }

    /// Runs `read` on one snapshot of each database, with no write lock. What it puts in temporary tables is kept.
    pub(crate) fn snapshot<T, E: From<Error>>(&self, read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        // A writer that the last transaction has kept waiting must not wait for this read too.
        if !self.has_wals && !self.is_idle() {
            self.pause();
        }
        self.connections().try_for_each(|db| db.run("BEGIN"))?;
        let outcome = Watchdog::giving_way(&self.probes, self.host).enforce(self.connections(), read);
        self.connections().try_for_each(|db| match outcome {
            Ok(_) => db.run("COMMIT"),
            Err(_) => db.roll_back(),
        })?;
        // Damage is the better explanation of whatever went wrong, and the check knows which database has it.
        outcome.or_else(|failure| {
            self.await_health(&mut Watchdog::when_cancelled(self.host)).map_err(E::from).and(Err(failure))
        })
    }

    /// Leaves the write lock to the agent for a while.
    fn pause(&self) {
        if let Some((_, released)) = self.last_tx.get() {
            thread::sleep(PAUSE.saturating_sub(released.elapsed()));
        }
    }

    /// Runs `work` with every write lock held. What it does not commit is rolled back.
    pub(crate) fn transaction<T, E: From<Error>>(
        &self,
        tx_budget: TxBudget,
        work: impl FnOnce(&WriteTx) -> Result<T, E>,
    ) -> Result<T, E> {
        if tx_budget != TxBudget::Idle {
            self.await_health(&mut Watchdog::when_cancelled(self.host))?;
            self.pause();
        }
        self.host.before(Step::Lock, &self.folder)?;
        let locked = self.lock();
        let taken = Instant::now();
        let outcome =
            locked.map_err(E::from).and_then(|()| work(&WriteTx { writer: self, watchdog: self.watchdog(tx_budget) }));
        self.connections().try_for_each(Db::roll_back)?;
        self.last_tx.set(Some((taken, Instant::now())));
        outcome
    }

    fn lock(&self) -> Result<()> {
        for (at, database) in self.databases.iter().enumerate() {
            // An agent may read and then write after a plain `BEGIN`, which fails at once beside another writer.
            // So a database that loses no rows is not locked.
            if !database.is_primary() && database.graph.nodes.is_empty() && database.graph.detaches.is_empty() {
                database.db.run("BEGIN")?;
                continue;
            }
            // Waiting for a second lock keeps the first from the agent.
            database.db.connection.busy_timeout(if at == 0 { BUSY_TIMEOUT } else { PAUSE })?;
            database.lock().map_err(|error| match error.is_database(DatabaseFailure::Busy) {
                true if at == 0 && !self.host.monitor.cancelled() => Error::InUse(format!(
                    "another process has kept the write lock for {BUSY_TIMEOUT:?}; run again later"
                )),
                true => Error::Interrupted,
                false => error,
            })?;
        }
        Ok(())
    }

    /// From now on deleted rows are overwritten, and not just unlinked from their table.
    pub(crate) fn overwrite_deleted_rows(&self) -> Result<()> {
        self.connections().try_for_each(|db| db.run("PRAGMA secure_delete = ON"))
    }

    /// How many times their size rows can need on the disk while they are deleted.
    pub(crate) fn write_amplification(&self) -> u64 {
        // A WAL holds whole pages of tables and indexes, and a search index is several times its text.
        if self.databases.iter().any(|database| !database.schema.search_indexes.is_empty()) { 8 } else { 3 }
    }

    /// Gives the disk back what the WALs have taken.
    pub(crate) fn empty_logs(&self) -> Result<()> {
        self.connections().try_for_each(|db| db.empty_wal().map(drop))
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        // Its connection must close before ours, or the WAL is left behind.
        self.health.take().map(|outcome| outcome.recv());
    }
}

/// A transaction that holds the write lock of each database. What it does not commit is rolled back.
pub(crate) struct WriteTx<'a> {
    writer: &'a Writer<'a>,
    watchdog: Watchdog,
}

impl WriteTx<'_> {
    /// Changes rows, within the transaction's time.
    pub(crate) fn change<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.writer.host.before(Step::ChangeRows, &self.writer.folder)?;
        let outcome = self.watchdog.enforce(self.writer.connections(), work);
        // Damage is the better explanation of whatever went wrong.
        self.writer.await_health(&mut self.watchdog.clone())?;
        outcome
    }

    /// Takes a step for each item. The budget is checked between the steps, and never interrupts one.
    pub(crate) fn for_each<T>(
        &self,
        items: impl Iterator<Item = T>,
        mut step: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut watchdog = self.watchdog.clone();
        for (nth, item) in items.enumerate() {
            if nth > 0 {
                watchdog.check()?;
            }
            step(item)?;
        }
        Ok(())
    }

    pub(crate) fn commit(&self, database: &Database) -> Result<()> {
        self.writer.host.before(Step::Commit, database.db.path())?;
        database.db.run("COMMIT")
    }

    /// Commits the database of sessions last, since it is what makes the rows in the others count.
    pub(crate) fn commit_all(&self) -> Result<()> {
        self.writer.databases.iter().rev().try_for_each(|database| self.commit(database))
    }
}
