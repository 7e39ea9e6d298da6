//! What `~` means in the conditions that are tried on one store: the home of the store's owner, whoever runs retain.

use std::path::{Path, PathBuf};

use super::Host;
use crate::error::{IoContext, Result};
use crate::fs::{FileInfo, platform, probe};

/// The home directories that a store may belong to.
#[derive(Debug, Default)]
pub(crate) struct Homes {
    /// The home of the account that owns the store; `None` if that cannot be told.
    pub(crate) owner: Option<String>,
    /// Another home that the store lies in, as when a container has written it. Holds bind under both.
    pub(crate) enclosing: Option<String>,
}

impl Homes {
    /// Those of a store in a server, which has no owner on this host.
    pub(crate) fn of_runner(host: &Host) -> Self {
        Self { owner: host.path_var("HOME").map(|home| home.to_string_lossy().into_owned()), enclosing: None }
    }

    /// The homes of the store in the data directory `data`.
    pub(crate) fn of(data: &Path, host: &Host) -> Result<Self> {
        let uid = data.metadata().io_context("inspect", data)?.owner_id();
        let runners = host.path_var("HOME");
        let real = probe::real(data)?;
        let enclosing = enclosing_home(data).or_else(|| enclosing_home(real.as_deref()?));
        let owner = if uid == platform::own_uid() {
            runners
        } else if let Some(home) = runners.filter(|home| data.starts_with(home))
            && probe::metadata(&home)?.is_some_and(|home| home.owner_id() == uid)
        {
            Some(home)
        } else {
            platform::home_of(uid).io_context("look up the owner of", data)?.or_else(|| enclosing.clone())
        };
        // A home that is itself below a hidden folder is not inside another.
        let enclosing = enclosing.filter(|home| owner.as_ref().is_none_or(|owner| !owner.starts_with(home)));
        let text = |home: PathBuf| home.to_string_lossy().into_owned();
        Ok(Self { owner: owner.map(text), enclosing: enclosing.map(text) })
    }
}

/// The home that the data directory `data` seems to lie in: agents keep their data in a hidden folder of the home.
pub(crate) fn enclosing_home(data: &Path) -> Option<PathBuf> {
    let is_hidden = |folder: &&Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
    data.ancestors().find(is_hidden).and_then(Path::parent).map(Path::to_owned)
}
