//! Takes turns with an agent at its databases.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rusqlite::ErrorCode;

use crate::error::{Error, Result};
use crate::host::{Host, Step};
use crate::plan::space::reserve;
use crate::store::Store;
use crate::store::company::{Company, PATIENCE};
use crate::store::rows::watch::{Limit, PAUSE};
use crate::store::rows::{Access, Database};
use crate::store::sqlite::Db;

/// How long one transaction may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Nobody else has the store open: as long as that lasts.
    Idle,
    /// An agent has it open: this long.
    Shared(Duration),
}

/// A store's databases, open to be changed.
pub(crate) struct Writer<'a> {
    pub(crate) databases: Vec<Database>,
    pub(crate) host: &'a Host,
    /// Whether all are in WAL mode. Otherwise reads shut writers out, and undoing a change takes as long as making it.
    pub(crate) has_wals: bool,
    company: Vec<Company>,
    /// A folder on the databases' disk.
    folder: PathBuf,
    reserve: u64,
    /// When the write lock was last taken, and when it was let go.
    last_turn: Cell<Option<(Instant, Instant)>>,
    health: RefCell<Option<JoinHandle<Result<()>>>>,
}

impl<'a> Writer<'a> {
    pub(crate) fn open(store: &Store, host: &'a Host) -> Result<Self> {
        let databases = open_to_write(store, host)?;
        let company = databases.iter().map(|database| database.db.company()).collect::<Result<_>>()?;
        let has_wals = databases.iter().try_fold(true, |all, database| Ok::<_, Error>(all && database.db.is_wal()?))?;
        let folder =
            databases.first().and_then(|database| database.db.path().parent()).unwrap_or(&store.data).to_owned();
        let reserve = reserve(&folder, host)?;
        Ok(Self {
            databases,
            host,
            has_wals,
            company,
            folder,
            reserve,
            last_turn: Cell::default(),
            health: RefCell::default(),
        })
    }

    /// Starts looking for damage, on another thread. Nothing is committed until none has been found.
    pub(crate) fn check_health(&self) -> Result<()> {
        let checks: Vec<_> = self.databases.iter().map(Database::health_check).collect();
        let host = self.host.clone();
        self.health.replace(Some(thread::spawn(move || checks.iter().try_for_each(|check| check.run(&host)))));
        if self.has_wals { Ok(()) } else { self.await_health(&mut Limit::when_cancelled(self.host)) }
    }

    pub(crate) fn await_health(&self, limit: &mut Limit) -> Result<()> {
        while self.health.borrow().as_ref().is_some_and(|check| !check.is_finished()) {
            limit.check()?;
            thread::sleep(Duration::from_millis(1));
        }
        self.health.take().map_or(Ok(()), |check| check.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    pub(crate) fn is_idle(&self) -> bool {
        !Company::is_in_any(&self.company)
    }

    /// The bytes that a run may write on the databases' disk.
    pub(crate) fn room(&self) -> Result<u64> {
        Ok(self.host.disk(&self.folder)?.free.saturating_sub(self.reserve))
    }

    /// How long the write lock was last held.
    pub(crate) fn last_turn(&self) -> Duration {
        self.last_turn.get().map_or(Duration::ZERO, |(taken, released)| released - taken)
    }

    /// When work at this pace must be given up, counting from now.
    pub(crate) fn limit(&self, pace: Pace) -> Limit {
        match pace {
            Pace::Idle => Limit::while_alone(&self.company, self.host),
            Pace::Shared(time) => Limit::after(time, self.host),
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
        // A writer that the last turn has kept waiting must not wait for this read too.
        if !self.has_wals && !self.is_idle() {
            self.pause();
        }
        self.connections().try_for_each(|db| db.run("BEGIN"))?;
        let outcome = Limit::giving_way(&self.company, self.host).enforce(self.connections(), read);
        self.connections().try_for_each(|db| if outcome.is_ok() { db.run("COMMIT") } else { db.roll_back() })?;
        // Damage is the better explanation of whatever went wrong, and the check knows which database has it.
        outcome.or_else(|failure| {
            self.await_health(&mut Limit::when_cancelled(self.host)).map_err(E::from).and(Err(failure))
        })
    }

    /// Lets the agent have its turn.
    fn pause(&self) {
        if let Some((_, released)) = self.last_turn.get() {
            thread::sleep(PAUSE.saturating_sub(released.elapsed()));
        }
    }

    /// Runs `work` with every write lock held. What it does not commit is rolled back.
    pub(crate) fn turn<T, E: From<Error>>(&self, pace: Pace, work: impl FnOnce(&Turn) -> Result<T, E>) -> Result<T, E> {
        if pace != Pace::Idle {
            self.await_health(&mut Limit::when_cancelled(self.host))?;
            self.pause();
        }
        self.host.before(Step::Lock, &self.folder)?;
        let locked = self.lock();
        let taken = Instant::now();
        let outcome = locked.map_err(E::from).and_then(|()| work(&Turn { writer: self, limit: self.limit(pace) }));
        self.connections().try_for_each(Db::roll_back)?;
        self.last_turn.set(Some((taken, Instant::now())));
        outcome
    }

    fn lock(&self) -> Result<()> {
        for (at, database) in self.databases.iter().enumerate() {
            // Codex reads and then writes its memories after a plain `BEGIN`, which fails at once beside another writer.
            // So a database that loses no rows is not locked.
            if !database.is_primary() && database.graph.nodes.is_empty() && database.graph.detaches.is_empty() {
                database.db.run("BEGIN")?;
                continue;
            }
            // Waiting for a second lock keeps the first from the agent.
            database.db.connection.busy_timeout(if at == 0 { PATIENCE } else { PAUSE })?;
            database.lock().map_err(|error| match error.is_sqlite(ErrorCode::DatabaseBusy) {
                true if at == 0 && !self.host.monitor.cancelled() => {
                    Error::Invalid(format!("another process has kept the write lock for {PATIENCE:?}; run again later"))
                }
                true => Error::Interrupted,
                false => error,
            })?;
        }
        Ok(())
    }

    /// Gives the disk back what the WALs have taken.
    pub(crate) fn empty_wals(&self) -> Result<()> {
        self.connections().try_for_each(|db| db.empty_wal().map(drop))
    }
}

/// Opens a store's databases to change them, unless an agent is using one in a way that makes every write unsafe.
pub(super) fn open_to_write(store: &Store, host: &Host) -> Result<Vec<Database>> {
    // Opening alone would rebuild the `-shm` under such an agent.
    let company = store.database_paths()?.iter().map(|path| Company::at(path)).collect::<Result<Vec<_>>>()?;
    if Company::is_in_any(&company) {
        company.iter().try_for_each(Company::expect_sound)?;
    }
    store.open_databases(Access::Write, host.now)
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        // Its connection must close before ours, or the WAL is left behind.
        self.health.take().map(JoinHandle::join);
    }
}

/// The time during which the write locks are held.
pub(crate) struct Turn<'a> {
    writer: &'a Writer<'a>,
    pub(crate) limit: Limit,
}

impl Turn<'_> {
    /// Changes rows, within the turn's limit.
    pub(crate) fn change<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.writer.host.before(Step::ChangeRows, &self.writer.folder)?;
        let outcome = self.limit.enforce(self.writer.connections(), work);
        // Damage is the better explanation of whatever went wrong.
        self.writer.await_health(&mut self.limit.clone())?;
        outcome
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
