//! Finds and reads the small files in which agents keep settings and state.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Error, IoContext, Result};
use crate::fs::dir::is_same_file;
use crate::fs::probe;
use crate::host::Host;
use crate::host::homes::Homes;
use crate::store::Store;

/// The text of a file, or `None` if there is none.
pub(super) fn read(path: &Path) -> Result<Option<String>> {
    let Some(bytes) = probe::read(path)? else { return Ok(None) };
    let text = str::from_utf8(&bytes).or_else(|error| malformed(path, error))?;
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
}

/// The JSON in a file, or `None` if there is no file.
pub(super) fn read_json(path: &Path) -> Result<Option<Value>> {
    read(path)?.map(|text| serde_json::from_str(&text).or_else(|error| malformed(path, error))).transpose()
}

/// The JSON object in a file, or `None` if there is no file.
pub(super) fn read_object(path: &Path) -> Result<Option<Map<String, Value>>> {
    match read_json(path)? {
        Some(Value::Object(object)) => Ok(Some(object)),
        Some(_) => malformed(path, "it holds no JSON object"),
        None => Ok(None),
    }
}

/// The failure to read a file whose content is not what its agent writes.
pub(super) fn malformed<T>(path: &Path, why: impl ToString) -> Result<T> {
    Err(io::Error::other(why.to_string())).io_context("read", path)
}

/// The ids in the list `key` of a JSON file; none if there is no file or no such key.
pub(super) fn pins(path: &Path, key: &str) -> Result<BTreeSet<String>> {
    let pins = read_object(path)?.and_then(|mut state| state.remove(key)).unwrap_or_default();
    let ids = Option::deserialize(pins).or_else(|_| malformed(path, format!("`{key}` is no list of ids")))?;
    Ok(ids.unwrap_or_default())
}

/// Why a setting gives no window.
pub(super) fn no_days(key: &str, path: &Path) -> String {
    format!("`{key}` in `{}` is not a number of days above zero", path.display())
}

/// A whole, non-negative number of days.
pub(super) fn whole_days(value: &Value) -> Option<f64> {
    value.as_f64().filter(|days| *days >= 0.0 && days.fract() == 0.0)
}

/// A window of so many days; `None` for none at all, or for more than a date can hold.
pub(super) fn window(days: f64) -> Option<SignedDuration> {
    (days > 0.0 && days < 1e6).then(|| SignedDuration::from_secs_f64(days * 86_400.0))
}

/// Whether `name` is `AGENT.db`, or `AGENT-CHANNEL.db` of a channel that builds are known to have. A channel can have
/// any name, but another one is far more likely to be somebody's backup.
pub(super) fn is_channel(name: &str, agent: &str) -> bool {
    const CHANNELS: [&str; 12] =
        ["alpha", "beta", "canary", "dev", "latest", "local", "main", "next", "nightly", "preview", "prod", "stable"];
    let Some(suffix) = name.strip_prefix(agent).and_then(|rest| rest.strip_suffix(".db")) else { return false };
    suffix.is_empty() || suffix.strip_prefix('-').is_some_and(|channel| CHANNELS.contains(&channel))
}

/// An agent's XDG folder of another sort, such as `.local/state`, for the user who owns `data`.
pub(super) fn xdg_beside(data: &Path, host: &Host, agent: &str, variable: &str, default: &str) -> Result<PathBuf> {
    let is_ours =
        matches!(host.folder("XDG_DATA_HOME", ".local/share"), Ok(share) if is_same_file(&share.join(agent), data));
    let real = probe::real(data)?;
    let in_a_home =
        [data].into_iter().chain(real.as_deref()).find(|it| it.ends_with(Path::new(".local/share").join(agent)));
    let owners =
        Homes::of(data, host)?.owner.map(PathBuf::from).filter(|home| Some(home) != host.path_var("HOME").as_ref());
    let folder = match in_a_home.and_then(|data| data.ancestors().nth(3)).or(owners.as_deref()) {
        Some(their_home) if !is_ours => their_home.join(default),
        _ => host.folder(variable, default).map_err(|_| {
            Error::Unreadable(format!("neither `HOME` nor `{variable}` is set, so `{default}/{agent}` cannot be found"))
        })?,
    };
    Ok(folder.join(agent))
}

/// The folders in which `agent` may keep the state that goes with `store`: in its owner's home, in each home that it lies
/// in by any name, and in this user's own, since a store that is named by its path can be theirs, with only its data moved.
/// Those that an earlier run has found count too, and must be in reach.
pub(super) fn state_folders(store: &Store, host: &Host, agent: &str) -> Result<Vec<PathBuf>> {
    let (variable, default) = ("XDG_STATE_HOME", ".local/state");
    let mut folders = BTreeSet::from([xdg_beside(&store.data, host, agent, variable, default)?]);
    folders.extend(host.folder(variable, default).map(|folder| folder.join(agent)));
    // The agent may have been started without the variable.
    let mut homes = Vec::from_iter(host.path_var("HOME"));
    for named in [&store.data].into_iter().chain(&store.database) {
        for path in [named.clone()].into_iter().chain(probe::real(named)?) {
            let data = path.ancestors().find(|folder| folder.ends_with(Path::new(".local/share").join(agent)));
            homes.extend(data.and_then(|data| data.ancestors().nth(3)).map(Path::to_owned));
        }
    }
    folders.extend(homes.iter().map(|home| home.join(default).join(agent)));
    for known in store.state_folders.iter().filter(|known| known.ends_with(agent)) {
        probe::expect_in_reach(known).map_err(|error| {
            Error::Unreadable(format!("{error}. If that is no longer in use, take it out of `.retain/state.json`"))
        })?;
        folders.insert(known.clone());
    }
    Ok(folders.into_iter().collect())
}
