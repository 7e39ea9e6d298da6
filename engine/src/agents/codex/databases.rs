//! The databases that Codex may be using in place of those of the layout. Pins in them would go unseen.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::agents::settings;
use crate::error::{Error, IfValid, Result};
use crate::fs::probe;
use crate::host::Host;
use crate::session::Text;
use crate::sqlite::query_file;
use crate::store::Store;

const SETTING: &str = "sqlite_home";
pub(super) const VARIABLE: &str = "CODEX_SQLITE_HOME";
const SYSTEM_CONFIGS: [&str; 3] = ["config.toml", "managed_config.toml", "requirements.toml"];

/// Fails unless the databases are in the store, and of the generations that the layout describes.
pub(super) fn expect_known(store: &Store, host: &Host) -> Result<()> {
    let known: Vec<_> =
        store.layout.databases.iter().filter_map(|it| generation(it.file.to_string().as_ref())).collect();
    for (family, number) in probe::entries(&store.data)?.iter().filter_map(|path| generation(path)) {
        let is_unknown = |(known, newest): &(String, u32)| {
            *known == family && (number > *newest || (family == "state" && store.database.is_none()))
        };
        if known.iter().any(is_unknown) {
            let why = format!("`{family}_{number}.sqlite` is of a generation that this retain does not know");
            return Err(Error::Unreadable(why));
        }
    }
    let home = probe::real(&store.data)?;
    for (folder, source) in named_homes(store, host)? {
        if probe::real(&folder)? != home {
            return Err(Error::Unreadable(format!("{source} moves its databases to `{}`", folder.display())));
        }
    }
    // The variable can be set for Codex, and not for retain.
    if store.database.is_none() && probe::folder(&store.data.join("thread-writer-locks"))?.is_some() {
        return Err(Error::Unreadable(format!(
            "`state_5.sqlite` is not in the store, though its Codex keeps one; `{SETTING}` or `{VARIABLE}` may move it"
        )));
    }
    expect_own_rollouts(store, host)
}

/// Fails for a folder that has only the databases of a home which lies elsewhere, with its pins and its rollouts, or
/// whose rollouts may be on a disk that is not mounted.
fn expect_own_rollouts(store: &Store, host: &Host) -> Result<()> {
    let Some(database) = &store.database else { return Ok(()) };
    let sessions = store.data.join("sessions");
    if probe::folder(&sessions)?.is_some() && probe::entries(&sessions)?.is_empty() {
        let in_it = "SELECT CAST(id AS TEXT) FROM threads WHERE rollout_path LIKE '%/sessions/%' LIMIT 1";
        if !query_file::<1>(database, None, in_it, &[], host.now)?.is_empty() {
            probe::expect_in_reach(&sessions)?;
        }
    }
    for folder in ["sessions", "archived_sessions"] {
        if !probe::entries(&store.data.join(folder))?.is_empty() {
            return Ok(());
        }
    }
    for [rollout] in query_file(
        database,
        None,
        "SELECT CAST(rollout_path AS TEXT) FROM threads WHERE rollout_path LIKE '/%'",
        &[],
        host.now,
    )? {
        if probe::metadata(Path::new(&rollout))?.is_some() {
            return Err(Error::Unreadable(format!(
                "its rollouts lie outside it, such as `{rollout}`; name the Codex home that has them"
            )));
        }
    }
    Ok(())
}

/// The threads in the database that some builds of the desktop app use, each with why it stays.
/// Nothing shows whether that database is in use or was left behind.
pub(super) fn threads_of_desktop(store: &Store, host: &Host) -> Result<BTreeMap<String, Text>> {
    let own = store.database.as_deref().map(probe::real).transpose()?.flatten();
    let mut threads = BTreeMap::new();
    for path in probe::entries(&store.data.join("sqlite"))? {
        if generation(&path).is_none_or(|(family, _)| family != "state") || probe::real(&path)? == own {
            continue;
        }
        probe::file(&path)?;
        store.check_owner(&path)?;
        let ids = query_file::<1>(&path, None, "SELECT id FROM threads", &[], host.now).map(Vec::into_flattened);
        let why = Text::from(format!(
            "the desktop app's `{}` lists it; if Codex no longer writes to that file, move it out of the store",
            path.display()
        ));
        threads.extend(ids.or_else(|error| settings::malformed(&path, error))?.into_iter().map(|id| (id, why.clone())));
    }
    Ok(threads)
}

/// The parts of a name such as `state_5.sqlite`.
fn generation(path: &Path) -> Option<(String, u32)> {
    let (family, number) = path.file_name()?.to_str()?.strip_suffix(".sqlite")?.rsplit_once('_')?;
    Some((family.to_owned(), number.parse::<u32>().if_valid()?))
}

/// Each folder that something names for the databases, with what names it.
fn named_homes(store: &Store, host: &Host) -> Result<Vec<(PathBuf, String)>> {
    let mut homes = Vec::from_iter(host.path_var(VARIABLE).map(|folder| (folder, format!("`{VARIABLE}`"))));
    for folder in &store.state_folders {
        probe::expect_in_reach(folder)?;
        let source = format!("by `state_folders` in `.retain/state.json`, an earlier run's `{VARIABLE}`");
        homes.extend(
            probe::entries(folder)?.iter().any(|it| generation(it).is_some()).then(|| (folder.clone(), source)),
        );
    }
    let system = host.root.join("etc/codex");
    for (folder, name) in SYSTEM_CONFIGS.map(|name| (&system, name)).into_iter().chain([(&store.data, "config.toml")]) {
        let file = folder.join(name);
        let config = settings::read(&file)?.unwrap_or_default().parse::<toml::Table>();
        let config = config.or_else(|error| settings::malformed(&file, error.message()))?;
        for value in settings_in(&config) {
            let Some(text) = value.as_str() else {
                return settings::malformed(&file, format!("`{SETTING}` is no path"));
            };
            let named = match text.strip_prefix("~/") {
                Some(below_home) => host.home()?.join(below_home),
                None => folder.join(text),
            };
            homes.push((named, format!("`{SETTING}` in `{}`", file.display())));
        }
    }
    Ok(homes)
}

/// The values of the setting, in whichever table: a profile can have its own.
fn settings_in(table: &toml::Table) -> Vec<&toml::Value> {
    let below = table.values().filter_map(toml::Value::as_table).flat_map(settings_in);
    table.get(SETTING).into_iter().chain(below).collect()
}
