//! What `~` means in the conditions that are tried on one store: the home of the store's owner, whoever runs retain.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use super::{Host, probe};
use crate::error::{IoContext, Result};

/// The home directories that a store may belong to.
#[derive(Debug, Default)]
pub(crate) struct Homes {
    /// The home of the account that owns the store; `None` if that cannot be told.
    pub(crate) owner: Option<String>,
    /// Another home that the store lies in, as when a container has written it. Holds bind under both.
    pub(crate) enclosing: Option<String>,
}

impl Homes {
    /// The homes of the store in the data directory `data`.
    pub(crate) fn of(data: &Path, host: &Host) -> Result<Self> {
        let uid = data.metadata().while_("inspect", data)?.uid();
        let runners = host.path_var("HOME");
        // Agents keep their data in a hidden folder of the home.
        let is_hidden = |folder: &&Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
        let enclosing = data.ancestors().find(is_hidden).and_then(Path::parent).map(Path::to_owned);
        let owner = if uid == Uid::effective().as_raw() {
            runners
        } else if let Some(home) = runners.filter(|home| data.starts_with(home))
            && probe::metadata(&home)?.is_some_and(|home| home.uid() == uid)
        {
            Some(home)
        } else {
            let account = User::from_uid(uid.into()).while_("look up the owner of", data)?;
            account.map(|account| account.dir).or_else(|| enclosing.clone())
        };
        // A home that is itself below a hidden folder is not inside another.
        let enclosing = enclosing.filter(|home| owner.as_ref().is_none_or(|owner| !owner.starts_with(home)));
        let text = |home: PathBuf| home.to_string_lossy().into_owned();
        Ok(Self { owner: owner.map(text), enclosing: enclosing.map(text) })
    }
}
