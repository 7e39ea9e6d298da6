//! Versioned JSON files in the user's state folder.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use retain_engine::{Host, may_be_unmounted};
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

/// The file of the user's answer, which marks the folder in use.
pub(super) const ANSWER: &str = "auto.json";

/// In the default folder, a symlink to the one that `XDG_STATE_HOME` named when cleanup was turned on.
const ELSEWHERE: &str = "elsewhere";

fn default_folder(host: &Host) -> Option<PathBuf> {
    Some(host.path_var("HOME")?.join(".local/state/retain"))
}

/// A user has one schedule, so its record is found whether or not this shell has `XDG_STATE_HOME`.
fn folder(host: &Host) -> Result<PathBuf> {
    let named = host.folder("XDG_STATE_HOME", ".local/state")?.join("retain");
    let default = default_folder(host);
    let elsewhere = default.as_ref().and_then(|default| default.join(ELSEWHERE).read_link().ok());
    if let Some(away) = elsewhere.as_ref().filter(|folder| is_absent(folder) && may_be_unmounted(folder)) {
        bail!("`{}` is out of reach; mount its disk, or remove `~/.local/state/retain/{ELSEWHERE}`", away.display());
    }
    let folders = [named.clone()].into_iter().chain(default).chain(elsewhere);
    // The last answer counts, or one that cannot be examined and may be later.
    let age = |folder: &PathBuf| folder.join(ANSWER).metadata().and_then(|file| file.modified()).ok().map(Reverse);
    Ok(folders.filter(|folder| !is_absent(&folder.join(ANSWER))).min_by_key(age).unwrap_or(named))
}

/// Leaves the way to the folder in use in the default one.
pub(super) fn point_to_folder(host: &Host) -> Result<()> {
    let folder = folder(host)?;
    let Some(default) = default_folder(host).filter(|default| *default != folder) else { return Ok(()) };
    let link = default.join(ELSEWHERE);
    remove_file(&link)?;
    let made = std::fs::create_dir_all(&default).and_then(|()| std::os::unix::fs::symlink(folder, &link));
    made.with_context(|| format!("cannot write `{}`", link.display()))
}

/// A value that is stored in a file of its own.
pub(super) trait StateFile: Serialize + DeserializeOwned {
    /// The name of the file.
    const FILE: &str;

    fn path(host: &Host) -> Result<PathBuf> {
        Ok(folder(host)?.join(Self::FILE))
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
