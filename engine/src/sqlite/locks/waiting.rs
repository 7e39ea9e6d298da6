//! In rollback-journal mode a writer cannot commit while anyone reads, so a long read must give way.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::handle::Handle;
use super::{PENDING_BYTE, POLL};
use crate::error::{DatabaseFailure, Error, Result};
use crate::fs::{Positioned, platform};

/// How long a read may keep a writer waiting. The writer can take another 100 ms to notice that it has ended.
const GRACE: Duration = Duration::from_millis(600);

/// How often a read is begun before the agent counts as too busy for it.
const ATTEMPTS: usize = 5;

/// Where the file's header counts commits.
const CHANGE_COUNTER: u64 = 24;

/// Watches for a writer that waits for the readers of a database to finish.
#[derive(Clone)]
pub(crate) struct WaitingWriter {
    path: PathBuf,
    /// The count of commits that a writer is waiting to add to, and when that was first seen.
    waiting: Option<([u8; 4], Instant)>,
    next_poll: Instant,
}

impl WaitingWriter {
    pub(crate) fn at(database: &Path) -> Self {
        Self { path: database.to_owned(), waiting: None, next_poll: Instant::now() + POLL }
    }

    /// Whether the read must end now. It is cheap enough to be asked at any rate.
    pub(crate) fn is_overdue(&mut self) -> bool {
        let now = Instant::now();
        if now >= self.next_poll {
            self.next_poll = now + POLL;
            self.waiting = match (self.look(), self.waiting) {
                (Ok(Some(commits)), Some((same, since))) if commits == same => Some((commits, since)),
                (Ok(Some(commits)), _) => Some((commits, now)),
                // Where locks cannot be asked about, the writer just waits for longer.
                (Ok(None) | Err(_), _) => None,
            };
        }
        self.waiting.take_if(|(_, since)| now - *since >= GRACE).is_some()
    }

    fn look(&self) -> io::Result<Option<[u8; 4]>> {
        let file = Handle::open(&self.path)?;
        let mut commits = [0; 4];
        file.read_exact_at(&mut commits, CHANGE_COUNTER)?;
        Ok(platform::is_byte_locked(&file, PENDING_BYTE)?.then_some(commits))
    }
}

/// Begins `read` again while it meets an agent that is just opening the database.
pub(crate) fn once_started<T>(mut read: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match read() {
            Err(error) if error.is_database(DatabaseFailure::Starting) => thread::sleep(POLL),
            outcome => return outcome,
        }
    }
    read()
}

/// The same, and also each time that it has given way to a writer.
pub(crate) fn between_writes<T>(mut read: impl FnMut() -> Result<T>) -> Result<T> {
    (0..ATTEMPTS)
        .map(|_| once_started(&mut read))
        .find(|outcome| !matches!(outcome, Err(Error::Interrupted)))
        .unwrap_or_else(|| {
            let why = "the database is in rollback-journal mode, and too large to read between its agent's writes";
            Err(Error::InUse(format!("{why}; run again when the agent is idle or closed")))
        })
}
