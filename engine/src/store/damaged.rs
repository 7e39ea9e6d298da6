//! Damaged databases beside that of sessions. They are left as they are, so that the rest of the store can be kept.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Store;
use crate::error::{Error, Result};
use crate::fs::probe;
use crate::sqlite;
use crate::sqlite::space::via;

/// A larger database would make every preview slow. Damage deep in one is found before a run writes, and stops it.
const MAX_CHECKED_BYTES: u64 = 256 << 20;

/// A database with more rows of a store's sessions, which SQLite finds damaged.
#[derive(Clone, Debug)]
pub(crate) struct Damaged {
    pub(crate) path: PathBuf,
    /// Whether its rows can keep a session.
    pub(crate) can_keep_sessions: bool,
    fault: String,
}

impl Damaged {
    /// The cause and the remedy.
    pub(crate) fn message(&self) -> String {
        format!(
            "`{}` is damaged ({}); restore it from a backup, or close the agent and move it away with its `-wal` and \
             `-shm`",
            self.path.display(),
            self.fault
        )
    }
}

impl Store {
    pub(crate) fn damaged_databases(&self, now: Timestamp) -> Result<&[Damaged]> {
        if let Some(damaged) = self.damaged.get() {
            return Ok(damaged);
        }
        let mut damaged = Vec::new();
        for (path, layout) in self.side_databases()? {
            match self.check(&path, now) {
                // Opening it tells the user how to finish the compaction.
                Err(Error::Damaged(_)) if via::unfinished(&path).is_some() => {}
                Err(Error::Damaged(fault)) => {
                    damaged.push(Damaged { path, can_keep_sessions: !layout.guards.is_empty(), fault })
                }
                checked => checked?,
            }
        }
        Ok(self.damaged.get_or_init(|| damaged))
    }

    fn check(&self, path: &Path, now: Timestamp) -> Result<()> {
        let is_small = probe::file(path)?.is_some_and(|file| file.len() <= MAX_CHECKED_BYTES);
        self.check_owner(path)?;
        sqlite::check_file(path, is_small, now)
    }
}
