//! Hermes Agent: profiles, routed chats and the settings of its own pruning.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use yaml_rust2::{Yaml, YamlLoader};

use super::{Agent, settings};
use crate::error::Result;
use crate::host::Host;
use crate::policy::Kind;
use crate::session::{Fact, FactName, FactSet};
use crate::store::Store;
use crate::store::reader::{Home, OwnCleanup, Reader, Signals, Sweep};
use crate::store::rows::Database;
use crate::store::sqlite::{Db, hex_digest};
use crate::warning::Warning;

pub(super) static AGENT: Agent = Agent::new(
    Kind {
        name: "hermes",
        facts: FactSet::ALL.without(FactName::ProjectId).without(FactName::Tags).without(FactName::Shared),
        archives: true,
        trims: false,
        native: true,
    },
    include_str!("hermes.kdl"),
    &Hermes,
);

const DEFAULT_RETENTION_DAYS: f64 = 90.0;

struct Hermes;

impl Reader for Hermes {
    fn home(&self, host: &Host) -> Result<Option<Home>> {
        Ok(Some(host.folder("HERMES_HOME", ".hermes")?.into()))
    }

    fn profiles(&self, data: &Path) -> Vec<PathBuf> {
        settings::entries(&data.join("profiles")).into_iter().filter(|path| is_profile(path)).collect()
    }

    /// Snapshots and request dumps bear a sanitised id.
    fn aliases(&self, id: &str, _transcripts: &[&OsStr]) -> Vec<String> {
        let id = id.trim();
        let is_odd = |c: char| !c.is_alphanumeric() && !matches!(c, '_' | '-');
        if !id.contains(is_odd) && id.len() <= 96 && id.trim_matches('_') == id {
            return vec![id.to_owned()];
        }
        let plain: String = id.replace(is_odd, "_").trim_matches('_').chars().take(96).collect();
        let plain = if plain.is_empty() { "session" } else { &plain };
        vec![format!("{plain}_{}", &hex_digest::<sha2::Sha256>(id.as_bytes())[..12])]
    }

    /// A chat whose open session is removed stops working. A profile's routes can be in the store that launched it.
    fn signals(&self, store: &Store, host: &Host) -> Signals {
        let launcher = store.data.parent().filter(|folder| folder.ends_with("profiles")).and_then(Path::parent);
        let mut signals = Signals::default();
        for home in [Some(&*store.data), launcher].into_iter().flatten() {
            let database = if home == store.data { store.path().to_owned() } else { home.join("state.db") };
            for routed in [routed_in_database(store, &database, host).ok(), routed_in_index(home)] {
                match routed {
                    Some(ids) => {
                        signals
                            .kept_while_open
                            .extend(ids.into_iter().map(|id| (id, "a gateway chat is routed to it")));
                    }
                    None => signals.all_kept_while_open = Some("the gateway's routes cannot be read"),
                }
            }
        }
        signals
    }

    fn own_cleanup(&self, store: &Store, _host: &Host) -> OwnCleanup {
        let path = store.data.join("config.yaml");
        let documents = match read_yaml(&path) {
            Ok(documents) => documents,
            Err(error) => return OwnCleanup { cause: settings::unreadable(&path, &error), ..OwnCleanup::default() },
        };
        let sessions = &documents.first().unwrap_or(&Yaml::BadValue)["sessions"];
        let window = match &sessions["retention_days"] {
            Yaml::BadValue => settings::window(DEFAULT_RETENTION_DAYS),
            days => number(days).and_then(settings::window),
        };
        let auto_prune = &sessions["auto_prune"];
        let sweep = window.filter(|_| is_on(auto_prune)).map(|after| Sweep {
            after,
            counts_from: |session| {
                let is_spared = session.open == Fact::Known(true) || session.pinned == Fact::Known(true);
                // Releases without pins go by the start alone.
                let time = if session.pinned == Fact::NotApplicable { session.created } else { session.updated };
                time.known().copied().filter(|_| !is_spared)
            },
            remedy: format!(
                "set `sessions.auto_prune: false`, or raise `sessions.retention_days`, in `{}`",
                path.display()
            ),
        });
        let cause = settings::no_days("sessions.retention_days", &path);
        OwnCleanup { window, cause, sweeps: Vec::from_iter(sweep), decided: !auto_prune.is_badvalue() }
    }

    fn advice(&self, database: &Database) -> Result<Vec<Warning>> {
        let copies =
            ["messages_fts", "messages_fts_trigram"].into_iter().filter_map(|index| database.own_content(index));
        let bytes: u64 = database.sizes(copies, Some(10_000), None)?.iter().map(|copy| copy.size.bytes).sum();
        let message = format!(
            "the old inline layout of the search indexes keeps {} of text a second time; with a Hermes newer than \
             0.19, `hermes sessions optimize-storage` gives that back",
            ByteSize(bytes)
        );
        Ok((bytes > 0).then(|| Warning::new("inline-search-index", message)).into_iter().collect())
    }

    fn token_columns(&self) -> Option<[&'static str; 5]> {
        Some(["input_tokens", "output_tokens", "reasoning_tokens", "cache_read_tokens", "cache_write_tokens"])
    }
}

/// Hermes cannot use a folder of another name, so that is somebody's copy.
fn is_profile(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().as_encoded_bytes();
    let is_allowed = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
    name.first().is_some_and(u8::is_ascii_alphanumeric)
        && name.len() <= 64
        && name.iter().all(is_allowed)
        && folder.is_dir()
}

fn read_yaml(path: &Path) -> io::Result<Vec<Yaml>> {
    YamlLoader::load_from_str(&settings::read(path)?.unwrap_or_default()).map_err(io::Error::other)
}

/// A number, quoted or not.
fn number(value: &Yaml) -> Option<f64> {
    match value {
        Yaml::Integer(number) => Some(*number as f64),
        Yaml::String(text) => text.parse().ok(),
        other => other.as_f64(),
    }
}

fn is_on(switch: &Yaml) -> bool {
    match switch {
        Yaml::Boolean(is_on) => *is_on,
        Yaml::Integer(number) => *number != 0,
        // Hermes reads YAML 1.1, in which these words are true as well.
        Yaml::String(word) => matches!(&*word.to_lowercase(), "yes" | "on" | "true"),
        _ => false,
    }
}

fn routed_in_database(store: &Store, path: &Path, host: &Host) -> Result<Vec<String>> {
    if !path.exists() {
        return Ok(Vec::new());
    }
    store.check_owner(path)?;
    let db = Db::read(path, host.now)?;
    if !db.connection.table_exists(None, "gateway_routing")? {
        return Ok(Vec::new());
    }
    let sql = "SELECT entry_json ->> 'session_id' FROM gateway_routing WHERE json_valid(entry_json)";
    Ok(db.all(sql, |row| Ok(row.get(0).ok()))?.into_iter().flatten().collect())
}

fn routed_in_index(home: &Path) -> Option<Vec<String>> {
    let index = settings::read_json(&home.join("sessions/sessions.json")).ok()?.unwrap_or_default();
    let entries = index.as_object().into_iter().flat_map(|index| index.values());
    Some(entries.filter_map(|entry| entry["session_id"].as_str().map(str::to_owned)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_ids_are_spelt_as_hermes_spells_them() {
        assert_eq!(Hermes.aliases("cron_1", &[]), ["cron_1"]);
        assert_eq!(Hermes.aliases("../a b", &[]), [format!("a_b_{}", &hex_digest::<sha2::Sha256>(b"../a b")[..12])]);
        assert!(Hermes.aliases("*", &[])[0].starts_with("session_"));
    }
}
