//! Tells that nobody has written to a database, without opening it.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use super::locks::bytes_beside;
use crate::fs::open_files::FileId;
use crate::fs::{FileInfo, probe};

/// A database's file at a moment when all that was committed was in it. Equal ones mean that nobody wrote in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileFingerprint {
    id: FileId,
    bytes: u64,
    changed: Duration,
}

impl FileFingerprint {
    /// `None` with rows in its WAL, and so soon after a write that the next could get the same time.
    pub(crate) fn of(database: &Path) -> Option<Self> {
        let Ok(Some(path)) = probe::real(database) else { return None };
        let Ok(file) = path.metadata() else { return None };
        if !["-wal", "-journal"].iter().all(|suffix| matches!(bytes_beside(&path, suffix), Ok(None | Some(0)))) {
            return None;
        }
        let changed = file.change_time()?;
        let tick = Duration::from_millis(if changed.subsec_nanos() == 0 { 2_000 } else { 50 });
        let is_settled = matches!(UNIX_EPOCH.elapsed(), Ok(now) if now > changed + tick);
        is_settled.then(|| Self { id: file.file_id(), bytes: file.len(), changed })
    }
}
