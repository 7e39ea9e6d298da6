//! The mount points inside a data directory. Without its disk, one looks just like a folder that has been emptied, so
//! runs note where they have seen one.

use std::path::Path;

use super::State;
use crate::error::{Error, IoContext, Result};
use crate::fs::{RawPath, platform, probe};

impl State {
    /// The folders in the data directory on which something is mounted now, relative to it.
    pub(crate) fn mounts(&self) -> Vec<RawPath> {
        let all = if self.server.is_some() { Vec::new() } else { platform::mount_points() };
        let inside = all.iter().flat_map(|path| path.strip_prefix(&self.identity.data));
        inside.filter(|path| !path.as_os_str().is_empty()).map(|path| RawPath(path.to_owned())).collect()
    }

    /// Fails if a folder in the data directory `data` has had a disk, and is bare now.
    pub(crate) fn expect_mounts_in(data: &Path) -> Result<()> {
        // A store whose state cannot be read fails by itself.
        for RawPath(inside) in Self::state_file_in(data).into_iter().flat_map(|file| file.mounts) {
            let path = data.join(inside);
            if probe::metadata(&path)?.is_some_and(|found| found.is_dir())
                && !platform::is_mount_point(&path).io_context("inspect", &path)?
                && probe::entries(&path)?.is_empty()
            {
                return Err(Error::Unreadable(format!(
                    "`{}` has been a mount point, and is bare now; mount its disk there, or remove that folder",
                    path.display()
                )));
            }
        }
        Ok(())
    }
}
