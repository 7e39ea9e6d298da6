//! Finds and reads the small files in which agents keep settings and state.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

use crate::error::Result;
use crate::host::Host;
use crate::store::reader::Home;

/// Far above any settings file.
const MAX_BYTES: u64 = 64 << 20;

/// The content of a file, or `None` if there is none.
pub(super) fn read_bytes(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match path.metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Ok(file) if !file.is_file() || file.len() > MAX_BYTES => Err(io::Error::other("it is no file of settings")),
        _ => std::fs::read(path).map(Some),
    }
}

/// The text of a file, or `None` if there is none.
pub(super) fn read(path: &Path) -> io::Result<Option<String>> {
    let Some(bytes) = read_bytes(path)? else { return Ok(None) };
    Ok(Some(str::from_utf8(&bytes).map_err(io::Error::other)?.trim_start_matches('\u{feff}').to_owned()))
}

/// The JSON in a file, or `None` if there is no file. The error names the file.
pub(super) fn read_json(path: &Path) -> Result<Option<Value>, String> {
    let parse = || -> io::Result<_> { Ok(read(path)?.map(|text| serde_json::from_str(&text)).transpose()?) };
    parse().map_err(|error| unreadable(path, &error))
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("`{}` cannot be read ({error})", path.display())
}

/// The ids in the list `key` of a JSON file; none if there is no file. The error is a doubt about the pins.
pub(super) fn pins(path: &Path, key: &str) -> Result<BTreeSet<String>, String> {
    let Some(state) = read_json(path).map_err(|why| format!("the list of pins in {why}"))? else {
        return Ok(BTreeSet::new());
    };
    let ids = Option::deserialize(&state[key]).ok().filter(|_| state.is_object());
    ids.map(Option::unwrap_or_default).ok_or_else(|| format!("`{key}` in `{}` is no list of ids", path.display()))
}

/// Why a setting gives no window.
pub(super) fn no_days(key: &str, path: &Path) -> String {
    format!("`{key}` in `{}` is not a number of days above zero", path.display())
}

/// What is in a folder, sorted; nothing if it cannot be listed.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// A whole, non-negative number of days.
pub(super) fn whole_days(value: &Value) -> Option<f64> {
    value.as_f64().filter(|days| *days >= 0.0 && days.fract() == 0.0)
}

/// A window of so many days; `None` for none at all, or for more than a date can hold.
pub(super) fn window(days: f64) -> Option<SignedDuration> {
    (days > 0.0 && days < 1e6).then(|| SignedDuration::from_secs_f64(days * 86_400.0))
}

/// The data directory of an agent that follows XDG, and the database that `variable` names in or outside it.
pub(super) fn xdg_home(host: &Host, agent: &str, variable: &str) -> Result<Option<Home>> {
    let data = host.folder("XDG_DATA_HOME", ".local/share")?.join(agent);
    let database = host.var(variable).filter(|name| *name != ":memory:").map(|name| data.join(name));
    Ok(Some(Home { data, database }))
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
pub(super) fn xdg_beside(data: &Path, host: &Host, agent: &str, variable: &str, default: &str) -> Option<PathBuf> {
    let is_ours = host.folder("XDG_DATA_HOME", ".local/share").is_ok_and(|share| share.join(agent) == data);
    let is_theirs = !is_ours && data.ends_with(Path::new(".local/share").join(agent));
    let folder = match data.ancestors().nth(3) {
        Some(their_home) if is_theirs => their_home.join(default),
        _ => host.folder(variable, default).ok()?,
    };
    Some(folder.join(agent))
}
