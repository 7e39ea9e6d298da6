//! Keeps the write lock from an agent no longer than the agent can bear.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::connection::Db;
use super::locks::waiting::WaitingWriter;
use super::locks::{LockProbe, POLL, beside};
use crate::error::{Error, Result};
use crate::fs::open_to_read;
use crate::host::{Host, Monitor};

/// How long one transaction may take in a store that an agent has open.
pub(crate) const TX_TIME: Duration = Duration::from_millis(250);

/// The gap between two such transactions. SQLite's waiters retry every 100 ms, so a shorter one can starve them.
pub(crate) const PAUSE: Duration = Duration::from_millis(150);

/// Little enough piles up in this time for a commit to sync it quickly, and syncing more often slows the writer.
const FLUSH_EVERY: Duration = Duration::from_millis(150);

/// When work under the write lock must be given up.
#[derive(Clone)]
pub(crate) struct Watchdog {
    deadline: Option<Instant>,
    /// The databases in which nobody else may turn up.
    alone_in: Vec<LockProbe>,
    /// The writers that a read must not keep waiting.
    writers: Vec<WaitingWriter>,
    /// A folder, and the bytes that must stay free on its disk.
    reserve: Option<(PathBuf, u64)>,
    next_poll: Instant,
    monitor: Arc<dyn Monitor>,
}

impl Watchdog {
    /// For a store that an agent has open: after `time` from now.
    pub(crate) fn after(time: Duration, host: &Host) -> Self {
        Self { deadline: Some(Instant::now() + time), ..Self::when_cancelled(host) }
    }

    /// For an idle store: as soon as another process opens it.
    pub(crate) fn while_alone(probes: &[LockProbe], host: &Host) -> Self {
        Self { alone_in: probes.to_vec(), ..Self::when_cancelled(host) }
    }

    /// For a read: when it has kept a writer waiting for long enough.
    pub(crate) fn giving_way(probes: &[LockProbe], host: &Host) -> Self {
        Self { writers: probes.iter().filter_map(LockProbe::waiting_writer).collect(), ..Self::when_cancelled(host) }
    }

    /// For work that holds no lock.
    pub(crate) fn when_cancelled(host: &Host) -> Self {
        Self {
            deadline: None,
            alone_in: Vec::new(),
            writers: Vec::new(),
            reserve: None,
            next_poll: Instant::now(),
            monitor: Arc::clone(&host.monitor),
        }
    }

    /// Also when fewer than `bytes` are free on the disk of `folder`.
    pub(crate) fn leaving_free(self, folder: &Path, bytes: u64) -> Self {
        Self { reserve: Some((folder.to_owned(), bytes)), ..self }
    }

    pub(crate) fn has_fired(&mut self) -> bool {
        let now = Instant::now();
        if now < self.next_poll {
            return false;
        }
        let reached = self.deadline.is_some_and(|deadline| now >= deadline)
            || self.monitor.cancelled()
            || self
                .reserve
                .as_ref()
                .is_some_and(|(folder, bytes)| matches!(self.monitor.disk(folder), Ok(disk) if disk.free < *bytes))
            || self.writers.iter_mut().any(WaitingWriter::is_overdue)
            || LockProbe::has_been_opened(&self.alone_in);
        if !reached {
            // Where looking is slow, most of the time must still go to the work.
            self.next_poll = Instant::now() + POLL.max(now.elapsed() * 2);
        }
        reached
    }

    pub(crate) fn check(&mut self) -> Result<()> {
        if self.has_fired() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Runs `work`, whose statements fail with [`Error::Interrupted`] once the limit is reached.
    ///
    /// Commit only afterwards: SQLite can report an interruption of a commit that has happened.
    pub(crate) fn enforce<'a, T, E: From<Error>>(
        &self,
        databases: impl IntoIterator<Item = &'a Db> + Clone,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let fired = Arc::new(AtomicBool::new(false));
        for db in databases.clone() {
            let mut watchdog = self.clone();
            let fired = Arc::clone(&fired);
            db.interrupt_when(Some(Box::new(move || {
                let has_fired = watchdog.has_fired();
                fired.fetch_or(has_fired, Ordering::Relaxed) || has_fired
            })));
        }
        let is_long = !self.alone_in.is_empty();
        let outcome = if is_long { flushing(databases.clone().into_iter().map(Db::path), work) } else { work() };
        for db in databases {
            db.interrupt_when(None);
        }
        // FTS5 reports an interruption of its own statements in words of its own.
        if fired.load(Ordering::Relaxed) { Err(Error::Interrupted.into()) } else { outcome }
    }
}

/// Flushes the WALs while `work` fills them, so that the commit, which cannot be interrupted, has little left to sync.
pub(crate) fn flushing<'a, T>(databases: impl IntoIterator<Item = &'a Path>, work: impl FnOnce() -> T) -> T {
    let wals: Vec<_> = databases.into_iter().map(|database| beside(database, "-wal")).collect();
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(FLUSH_EVERY) == Err(RecvTimeoutError::Timeout) {
                // SQLite locks nothing on a WAL, so closing it is safe. A failure here shows again in the commit.
                wals.iter().for_each(|wal| drop(open_to_read(wal).and_then(|wal| wal.sync_data())));
            }
        });
        work()
    })
}
