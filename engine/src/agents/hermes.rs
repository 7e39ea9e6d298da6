//! Hermes Agent: profiles, cron jobs, routed chats and the settings of its own pruning.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use jiff::{SignedDuration, Timestamp};
use saphyr::{ScalarOwned as Scalar, YamlLoader, YamlOwned as Yaml};
use saphyr_parser::Parser;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Agent, settings};
use crate::error::{IfValid, IoContext, Result};
use crate::fs::dir::is_same_file;
use crate::fs::probe::is_of_same_user;
use crate::fs::{FileType, open_files, platform, probe};
use crate::host::Host;
use crate::policy::Kind;
use crate::session::{Fact, FactName, FactSet, Session, Text};
use crate::sqlite::LockProbe;
use crate::sqlite::{Database, hex_digest, query_file};
use crate::store::Store;
use crate::store::adapter::{AgentAdapter, OwnCleanup, Signals, Sweep};
use crate::warning::{Warning, WarningCode};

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

const MANAGED_VARIABLE: &str = "HERMES_MANAGED_DIR";

struct Hermes;

impl AgentAdapter for Hermes {
    fn variables(&self) -> &'static [&'static str] {
        &[MANAGED_VARIABLE]
    }

    fn profiles(&self, data: &Path) -> Result<Vec<PathBuf>> {
        Ok(probe::entries(&data.join("profiles"))?.into_iter().filter(|path| may_be_profile(path)).collect())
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

    fn shape_of_activity(&self) -> Option<FileType> {
        Some(FileType::RegularFile)
    }

    /// The session of a cron run records no directory, so it gets its job's.
    fn supplement(&self, store: &Store, _database: Option<&Database>, sessions: &mut [Session]) -> Result<()> {
        let workdirs = cron_workdirs(store);
        for session in sessions.iter_mut().filter(|session| session.project == Fact::NotApplicable) {
            let Some(job) = cron_job(&session.id) else { continue };
            // A job that has been removed may have worked anywhere.
            session.project = workdirs.iter().find_map(|workdirs| workdirs.get(job).cloned()).unwrap_or(Fact::Unknown);
        }
        Ok(())
    }

    /// A chat whose open session is removed stops working.
    fn signals(&self, store: &Store, host: &Host) -> Result<Signals> {
        let why = if store.takes_routes {
            "a gateway chat is routed to it; stop the gateway first, or reset the chat if another profile routes it"
        } else {
            "a gateway chat is routed to it"
        };
        Ok(match routed(store, host) {
            Ok(ids) => Signals { kept_while_open: ids.into_iter().map(|id| (id, why)).collect(), ..Signals::default() },
            Err(error) => Signals {
                all_kept_while_open: Some(format!("the gateway's routes cannot be read: {error}").into()),
                ..Signals::default()
            },
        })
    }

    fn unroute(&self, store: &Store, goes: &dyn Fn(&str, Option<&str>) -> bool) -> Result<()> {
        let Some(mut index) = settings::read_object(&store.data.join("sessions/sessions.json"))? else { return Ok(()) };
        let before = index.len();
        index.retain(|_, route| {
            !route["session_id"].as_str().is_some_and(|id| goes(id, route["origin"]["user_id"].as_str()))
        });
        if index.len() == before || !is_gateway_stopped(store)? {
            return Ok(());
        }
        let write = |file: &mut dyn std::io::Write| Ok(serde_json::to_writer_pretty(file, &index)?);
        store.open_data()?.child("sessions")?.replace("sessions.json", write)
    }

    fn own_cleanup(&self, store: &Store, host: &Host) -> OwnCleanup {
        let own = store.data.join("config.yaml");
        let managed = host.path_var(MANAGED_VARIABLE).unwrap_or_else(|| host.root.join("etc/hermes"));
        let files = [managed.join("config.yaml"), own.clone()];
        let scopes = match files.iter().map(|file| session_settings(file)).collect::<Result<Vec<_>>>() {
            Ok(scopes) => scopes,
            Err(error) => return OwnCleanup { cause: error.to_string(), is_unread: true, ..OwnCleanup::default() },
        };
        // The managed config beats the home's, key by key.
        let find = |key| scopes.iter().zip(&files).find_map(|(scope, file)| Some((setting(scope, key)?, file))).unzip();
        let ((days, days_file), (auto_prune, switch_file)) = (find("retention_days"), find("auto_prune"));
        let days = days.map_or(Some(DEFAULT_RETENTION_DAYS), number);
        // Hermes drops the fraction, and takes no days at all to mean every ended session.
        let swept_after =
            days.and_then(|days| if days < 1.0 { Some(SignedDuration::ZERO) } else { settings::window(days.trunc()) });
        let sweep = swept_after.filter(|_| auto_prune.is_none_or(is_on)).map(|after| Sweep {
            after,
            most: None,
            counts_from: if auto_prune.is_some() { swept_from } else { swept_by_default_from },
            remedy: format!("set `sessions.auto_prune: false` in `{}`", switch_file.unwrap_or(&own).display()),
            is_certain: auto_prune.is_some(),
        });
        OwnCleanup {
            is_unread: false,
            window: days.and_then(settings::window),
            cause: settings::no_days("sessions.retention_days", days_file.unwrap_or(&own)),
            sweeps: Vec::from_iter(sweep),
            decided: auto_prune.is_some(),
        }
    }

    fn advice(&self, database: &Database) -> Result<Vec<Warning>> {
        let bytes = database.copied_text(&["messages_fts", "messages_fts_trigram"])?;
        let message = format!(
            "the old inline layout of the search indexes keeps {} of text a second time; with a Hermes newer than \
             0.19, `hermes sessions optimize-storage` gives that back",
            ByteSize(bytes)
        );
        Ok((bytes > 0).then(|| Warning::new(WarningCode::InlineSearchIndex, message)).into_iter().collect())
    }
}

/// Releases up to 0.19 have no pins.
fn is_of_old_release(session: &Session) -> bool {
    session.pinned == Fact::NotApplicable
}

fn swept_from(session: &Session) -> Option<Timestamp> {
    let is_spared = session.open == Fact::Known(true) || session.pinned == Fact::Known(true);
    let time = if is_of_old_release(session) { session.created } else { session.updated };
    time.known().copied().filter(|_| !is_spared)
}

/// Some releases after 0.19 prune unless they are told not to.
fn swept_by_default_from(session: &Session) -> Option<Timestamp> {
    swept_from(session).filter(|_| !is_of_old_release(session))
}

/// Hermes cannot use a folder of another name, so that is somebody's copy.
fn may_be_profile(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().as_encoded_bytes();
    let is_allowed = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
    name.first().is_some_and(u8::is_ascii_alphanumeric)
        && name.len() <= 64
        && name.iter().all(is_allowed)
        && !matches!(probe::file(folder), Ok(Some(_)))
}

/// The job in the id `cron_JOB_DATE_TIME`.
fn cron_job(id: &str) -> Option<&str> {
    id.strip_prefix("cron_")?.rsplitn(3, '_').nth(2)
}

/// The directory of each cron job.
fn cron_workdirs(store: &Store) -> Result<BTreeMap<String, Fact<Text>>> {
    #[derive(Deserialize)]
    struct CronJob {
        id: String,
        workdir: Option<Text>,
    }
    let path = store.data.join("cron/jobs.json");
    let Some(file) = settings::read_json(&path)? else { return Ok(BTreeMap::new()) };
    let jobs = Vec::<CronJob>::deserialize(file.get("jobs").unwrap_or(&file))
        .or_else(|why| settings::malformed(&path, why))?;
    Ok(jobs.into_iter().map(|job| (job.id, Fact::or_not_applicable(job.workdir))).collect())
}

/// What is under `sessions:`. A slip of the pen must not read as "not set", which would mean the default window.
fn session_settings(path: &Path) -> Result<Yaml> {
    const NULL: Yaml = Yaml::Value(Scalar::Null);
    let text = settings::read(path)?.unwrap_or_default();
    let mut loader = YamlLoader::<Yaml>::default();
    // Hermes takes the last of two equal keys.
    loader.allow_duplicate_keys(true);
    Parser::new_from_str(&text).load(&mut loader, true).or_else(|error| settings::malformed(path, error))?;
    if let Some(error) = loader.error() {
        return settings::malformed(path, error);
    }
    let config = &loader.into_documents().into_iter().next().unwrap_or(NULL);
    let sessions = setting(config, "sessions").cloned().unwrap_or(NULL);
    let is_mapping = |value: &Yaml| value.is_null() || value.is_badvalue() || value.is_mapping();
    // In braces, a key with no space after its colon swallows its value.
    let mut keys = sessions.as_mapping().into_iter().flat_map(|sessions| sessions.keys()).filter_map(Yaml::as_str);
    if !is_mapping(config) || !is_mapping(&sessions) || keys.any(|key| key.contains(':')) {
        return settings::malformed(path, "`sessions` is no mapping of keys to values");
    }
    Ok(sessions)
}

/// The value of `key` in a mapping, or in those that `<<` merges into it.
fn setting<'a>(mapping: &'a Yaml, key: &str) -> Option<&'a Yaml> {
    mapping.as_mapping_get(key).or_else(|| match mapping.as_mapping_get("<<")? {
        Yaml::Sequence(merged) => merged.iter().find_map(|merged| setting(merged, key)),
        merged => setting(merged, key),
    })
}

/// A number, quoted or not.
fn number(value: &Yaml) -> Option<f64> {
    match value {
        Yaml::Value(Scalar::Integer(number)) => Some(*number as f64),
        Yaml::Value(Scalar::String(text)) => text.parse::<f64>().if_valid(),
        other => other.as_floating_point(),
    }
}

fn is_on(switch: &Yaml) -> bool {
    match switch {
        Yaml::Value(Scalar::Boolean(is_on)) => *is_on,
        Yaml::Value(Scalar::Integer(number)) => *number != 0,
        // Hermes reads YAML 1.1, in which these words are true as well.
        Yaml::Value(Scalar::String(word)) => matches!(&*word.to_lowercase(), "yes" | "on" | "true"),
        _ => false,
    }
}

/// The other profiles of each root that has the store, and that root.
fn fellow_homes(store: &Store, host: &Host) -> Result<BTreeSet<PathBuf>> {
    fn root_of(profile: &Path) -> Option<&Path> {
        profile.parent().filter(|folder| folder.ends_with("profiles"))?.parent()
    }
    let real = probe::real(&store.data)?;
    let root = root_of(&store.data).or_else(|| root_of(real.as_deref()?)).unwrap_or(&store.data);
    let mut homes = BTreeSet::from_iter(Hermes.profiles(root)?.into_iter().chain([root.to_owned()]));
    // A profile that is a symlink does not show its root where it really lies.
    let default = host.path_var("HOME").map(|home| home.join(".hermes"));
    for other in store.linked_homes.iter().cloned().chain(default) {
        if !homes.contains(&other) && is_of_same_user(&other, &store.data) {
            let profiles = Hermes.profiles(&other)?;
            if profiles.iter().any(|profile| is_same_file(profile, &store.data)) {
                homes.extend(profiles.into_iter().chain([other]));
            }
        }
    }
    homes.retain(|home| !is_same_file(home, &store.data));
    Ok(homes)
}

/// The sessions that chats lead to. A profile's routes can be in the store of any other that launched it.
fn routed(store: &Store, host: &Host) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    if !(store.takes_routes && is_gateway_stopped(store)?) {
        ids.extend(routed_in_database(store, store.path(), host)?);
        ids.extend(routed_in_index(&store.data)?);
    }
    for home in fellow_homes(store, host)? {
        ids.extend(routed_in_database(store, &home.join("state.db"), host)?);
        ids.extend(routed_in_index(&home)?);
    }
    if ids.is_empty() { Ok(ids) } else { with_continuations(store, &ids, host) }
}

/// A route can still name a session that has since been compressed into another.
fn with_continuations(store: &Store, ids: &[String], host: &Host) -> Result<Vec<String>> {
    let sql = "WITH RECURSIVE routed(id) AS (SELECT value FROM json_each(?1) UNION
         SELECT child.id FROM routed JOIN sessions parent USING (id)
         JOIN sessions child ON child.parent_session_id = parent.id
         WHERE parent.end_reason = 'compression' AND child.source NOT IN ('subagent', 'tool'))
         SELECT id FROM routed";
    Ok(query_file::<1>(store.path(), None, sql, &[&json!(ids).to_string()], host.now)?.into_flattened())
}

fn routed_in_database(store: &Store, path: &Path, host: &Host) -> Result<Vec<String>> {
    if probe::file(path)?.is_none() {
        return Ok(Vec::new());
    }
    store.check_owner(path)?;
    let sql = "SELECT entry_json ->> 'session_id' FROM gateway_routing";
    Ok(query_file::<1>(path, Some("gateway_routing"), sql, &[], host.now)?.into_flattened())
}

fn routed_in_index(home: &Path) -> Result<Vec<String>> {
    let path = home.join("sessions/sessions.json");
    let index = settings::read_object(&path)?.unwrap_or_default();
    let session = |(key, route): (&String, &Value)| match route["session_id"].as_str() {
        Some(id) => Ok(id.to_owned()),
        None => settings::malformed(&path, format!("the route `{key}` names no session")),
    };
    // Such a key is a note to whoever opens the file.
    index.iter().filter(|(key, _)| !key.starts_with('_')).map(session).collect()
}

/// A running gateway has its routes in memory, and would write them back. A pid that cannot be read may be running.
fn is_gateway_stopped(store: &Store) -> Result<bool> {
    let record = settings::read_json(&store.data.join("gateway.pid"))?;
    let pid = |record: &Value| i32::try_from(record.get("pid").unwrap_or(record).as_i64()?).if_valid();
    if record.is_some_and(|record| pid(&record).is_none_or(platform::is_running)) {
        return Ok(false);
    }
    let open = open_files::open_elsewhere(&[store.path().to_owned()]).io_context("find who has open", store.path())?;
    Ok(!open.contains(&true) && !LockProbe::at(store.path())?.holds_lock())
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
