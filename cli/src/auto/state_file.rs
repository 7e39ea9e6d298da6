//! Versioned JSON files in the user's state folder.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use retain_engine::Host;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::read::{is_absent, unreadable};
use crate::files::write::{remove_file, replace_file};

pub(super) const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// A value that is stored in a file of its own.
pub(super) trait StateFile: Serialize + DeserializeOwned {
    /// The name of the file.
    const FILE: &str;

    fn path(host: &Host) -> Result<PathBuf> {
        Ok(host.folder("XDG_STATE_HOME", ".local/state")?.join("retain").join(Self::FILE))
    }

    fn load(host: &Host) -> Result<Option<Self>> {
        let path = Self::path(host)?;
        let json = match std::fs::read(&path) {
            Err(_) if is_absent(&path) => return Ok(None),
            read => read.with_context(|| unreadable(&path))?,
        };
        let damaged = || format!("`{}` is damaged; remove it, then run `retain auto on` or `off`", path.display());
        let Versioned { format, content: () } = serde_json::from_slice(&json).with_context(damaged)?;
        ensure!(format == FORMAT, "`{}` has format {format}, which this retain does not know; upgrade", path.display());
        serde_json::from_slice(&json).with_context(damaged).map(Some)
    }

    fn save(&self, host: &Host) -> Result<()> {
        let json = serde_json::to_vec_pretty(&Versioned { format: FORMAT, content: self })?;
        replace_file(&Self::path(host)?, &json, 0o600)
    }

    fn forget(host: &Host) -> Result<()> {
        remove_file(&Self::path(host)?)
    }
}
