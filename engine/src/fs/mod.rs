//! Directories, locks and open files. This is the only code that knows that the system is Unix.

pub(crate) mod dir;
mod file;
pub(crate) mod lease;
pub(crate) mod open_files;
pub(crate) mod platform;
pub(crate) mod probe;
pub(crate) mod process;
mod raw_path;

pub(crate) use std::os::unix::fs::FileExt as Positioned;

pub(crate) use file::{FileInfo, check_writable, open_to_overwrite, open_to_read, path_from_bytes, set_mode};
pub(crate) use raw_path::RawPath;
pub(crate) use rustix::fs::FileType;

/// The room that a file of this size takes on most file systems.
pub(crate) fn in_blocks(bytes: u64) -> u64 {
    bytes.next_multiple_of(4096)
}

/// The size of a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disk {
    /// All of it, in bytes.
    pub total: u64,
    /// What an ordinary user can still write, in bytes.
    pub free: u64,
}

impl Disk {
    /// Whether even a `-shm` and a small journal may not fit.
    pub(crate) fn is_full(self) -> bool {
        self.total > 0 && self.free < 256 << 10
    }

    /// The bytes that retain leaves free on it.
    pub(crate) fn reserve(self) -> u64 {
        (self.free / 4).min(64 << 20)
    }

    /// The bytes that retain may write on it.
    pub(crate) fn room(self) -> u64 {
        self.free - self.reserve()
    }
}
