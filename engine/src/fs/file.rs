//! What the rest of the engine needs of a file that only Unix can give.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Access, OFlags};

use super::open_files::FileId;
use crate::error::{IfValid, IoContext, Result};

/// The parts of a file's metadata that the standard library keeps to Unix.
pub(crate) trait FileInfo {
    fn owner_id(&self) -> u32;
    fn link_count(&self) -> u64;
    fn file_id(&self) -> FileId;
    /// Whether anyone but its owner has a right to it.
    fn is_open_to_others(&self) -> bool;
    /// When its content or its metadata last changed, from the Unix epoch. No program can set that back.
    fn change_time(&self) -> Option<Duration>;
}

impl FileInfo for Metadata {
    fn owner_id(&self) -> u32 {
        self.uid()
    }

    fn is_open_to_others(&self) -> bool {
        self.mode() & 0o077 != 0
    }

    fn link_count(&self) -> u64 {
        self.nlink()
    }

    fn file_id(&self) -> FileId {
        (self.dev(), self.ino())
    }

    fn change_time(&self) -> Option<Duration> {
        Some(Duration::new(self.ctime().try_into().if_valid()?, self.ctime_nsec().try_into().if_valid()?))
    }
}

/// Follows no symlink, and does not wait on a named pipe.
pub(crate) fn open_to_read(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed()).open(path)
}

/// Opens a file to change it in place. Follows no symlink.
pub(crate) fn open_to_overwrite(path: &Path) -> Result<File> {
    let no_follow = OFlags::NOFOLLOW.bits().cast_signed();
    File::options().read(true).write(true).custom_flags(no_follow).open(path).io_context("open", path)
}

/// Fails unless this process may write to a file or a folder.
pub(crate) fn check_writable(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, Access::WRITE_OK)?)
}

pub(crate) fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

pub(crate) fn path_from_bytes(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
