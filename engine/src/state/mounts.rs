//! The mount points inside a data directory. Without its disk, one looks just like a folder that has lost its files, so
//! runs note where they have seen one.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{State, StateFile};
use crate::error::{Error, IoContext, Result};
use crate::fs::{RawPath, platform, probe};
use crate::store::STATE_FOLDER;

/// A folder on which something was mounted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mount {
    /// Relative to the data directory.
    path: RawPath,
    /// The host that saw it last. A container's mount can be an ordinary folder outside it.
    host: String,
}

impl StateFile {
    pub(crate) fn note_mounts(&mut self, mounts: Vec<Mount>) {
        self.mounts.retain(|known| mounts.iter().all(|seen| seen.path != known.path));
        self.mounts.extend(mounts);
    }
}

impl State {
    /// What is mounted now where the store has its files or its state.
    pub(crate) fn mounts(&self) -> Vec<Mount> {
        let layout = &self.identity.layout;
        let patterns = layout.files.iter().map(|line| &line.pattern).chain(layout.databases.iter().map(|it| &it.file));
        let tops: Vec<_> = patterns.filter_map(|pattern| pattern.segments().first()).collect();
        let matters = |path: &&Path| {
            let top = path.iter().next();
            top.is_some_and(|name| name == STATE_FOLDER || tops.iter().any(|top| top.matches(name.as_encoded_bytes())))
        };
        let all = if self.server.is_some() { Vec::new() } else { platform::mount_points() };
        let inside = all.iter().flat_map(|path| path.strip_prefix(&self.identity.data)).filter(matters);
        inside.map(|path| Mount { path: RawPath(path.to_owned()), host: platform::host_name() }).collect()
    }

    /// Fails if a folder in the data directory `data` has lost its disk. The agent may have written to it since.
    pub(crate) fn expect_mounts_in(data: &Path) -> Result<()> {
        for Mount { path, host } in Self::state_file_in(data)?.mounts {
            let path = data.join(path.0);
            if probe::metadata(&path)?.is_some_and(|found| found.is_dir())
                && !platform::is_mount_point(&path).io_context("inspect", &path)?
                && (host == platform::host_name() || probe::entries(&path)?.is_empty())
            {
                return Err(Error::Unreadable(format!(
                    "`{}` has been a mount point; mount its disk there, or take it out of `mounts` in `.retain/state.json`",
                    path.display()
                )));
            }
        }
        Ok(())
    }
}
