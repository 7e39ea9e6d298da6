//! retain's own descriptor on a database's file.
//!
//! Closing any descriptor of a file drops all of this process's locks on it, SQLite's included. So each file has one
//! descriptor, every connection keeps a handle on it, and it is closed with the last handle.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use crate::fs::open_files::{FileId, file_id};
use crate::fs::open_to_read;

static SHARED: Mutex<Vec<(Option<FileId>, Arc<File>)>> = Mutex::new(Vec::new());

/// A database's file, open to be read at given offsets.
pub(crate) struct Handle {
    file: Arc<File>,
    /// Declared after the file, so that the file no longer counts as used when this is dropped.
    _closer: CloseUnused,
}

struct CloseUnused;

impl Handle {
    /// `path` has its symlinks resolved.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let id = file_id(path)?;
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, file)) = shared.iter().find(|(known, _)| id.is_some() && *known == id) {
            return Ok(Self { file: Arc::clone(file), _closer: CloseUnused });
        }
        let file = Arc::new(open_to_read(path)?);
        shared.push((id, Arc::clone(&file)));
        Ok(Self { file, _closer: CloseUnused })
    }

    /// How many other handles this process has on the file.
    pub(crate) fn others(&self) -> usize {
        // Neither this one nor the list of shared files counts.
        Arc::strong_count(&self.file) - 2
    }
}

impl Deref for Handle {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for CloseUnused {
    fn drop(&mut self) {
        SHARED.lock().unwrap_or_else(PoisonError::into_inner).retain(|(_, file)| Arc::strong_count(file) > 1);
    }
}
