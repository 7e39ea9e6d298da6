//! Zuno: its servers know which sessions are in a turn, and git decides which project a folder is in.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::Path;
use std::thread;
use std::time::Duration;

use base64::Engine;
use rusqlite::OptionalExtension;
use serde::Deserialize;

use super::{Agent, settings};
use crate::error::{Error, Result};
use crate::host::{Host, http_client};
use crate::policy::Kind;
use crate::session::{FactName, FactSet};
use crate::store::Store;
use crate::store::reader::{Home, Reader, Revocation, Signals};
use crate::store::rows::{Access, Database};
use crate::store::schema::Schema;
use crate::store::sqlite::hex_digest;
use crate::warning::Warning;

pub(super) static AGENT: Agent = Agent::new(
    Kind {
        name: "zuno",
        facts: FactSet::ALL.without(FactName::Branch).without(FactName::Pinned).without(FactName::Open),
        archives: true,
        trims: false,
        native: false,
    },
    include_str!("zuno.kdl"),
    &Zuno,
);

const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

/// Crashed servers leave their files behind; this many are asked at once.
const PROBES_AT_ONCE: usize = 64;

const ORDERED_TABLES: &str = "session_note_operation session_note memory_reflection_job memory_reflection_delivery \
    learning_job message_feedback agent_job work_item work_plan work_plan_archive session_context_epoch session_input \
    session_message part message session_share session_memory_policy session event_sequence event verification_receipt";

const SWEPT_TABLES: &str =
    "goal_cycle_failure goal_turn_audit goal_turn_observation human_request provider_retry_backoff";

struct Zuno;

impl Reader for Zuno {
    fn home(&self, host: &Host) -> Result<Option<Home>> {
        settings::xdg_home(host, "zuno", "ZUNO_DB")
    }

    fn is_channel(&self, name: &str) -> bool {
        settings::is_channel(name, "zuno")
    }

    fn aliases(&self, id: &str, _transcripts: &[&OsStr]) -> Vec<String> {
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-');
        id.contains(is_odd).then(|| id.replace(is_odd, "-")).into_iter().collect()
    }

    fn signals(&self, store: &Store, host: &Host) -> Signals {
        let mut signals = Signals::default();
        let Some(state) = settings::xdg_beside(&store.data, host, "zuno", "XDG_STATE_HOME", ".local/state") else {
            return signals;
        };
        // The password is for this user's servers, not for a port that another user's file names.
        let is_ours = host.folder("XDG_STATE_HOME", ".local/state").is_ok_and(|ours| state.starts_with(ours));
        let authorization = basic_authorization(host).filter(|_| is_ours);
        let servers: Vec<_> =
            settings::entries(&state.join("servers")).iter().filter_map(|file| loopback_address(file)).collect();
        let replies = ask_all(&servers, authorization.as_deref());
        if !replies.is_empty() {
            let message = "a Zuno server is running: its standing authorizations for the selected sessions last until \
                           it restarts";
            signals.notices.push(Warning::new("server-running", message));
        }
        signals.active.extend(replies.into_iter().flatten().map(|id| (id, "reported active by a reachable server")));
        signals
    }

    fn revocation(
        &self,
        _store: &Store,
        _database: &Database,
        _id: &str,
        _host: &Host,
    ) -> Result<Option<Revocation>, String> {
        Err("Zuno has no way to revoke a share".to_owned())
    }

    fn token_columns(&self) -> Option<[&'static str; 5]> {
        Some(["tokens_input", "tokens_output", "tokens_reasoning", "tokens_cache_read", "tokens_cache_write"])
    }

    fn tables_in_report(&self, schema: &Schema) -> Vec<&'static str> {
        let swept = SWEPT_TABLES.split_whitespace().filter(|table| schema.table(table).is_some());
        ORDERED_TABLES.split_whitespace().chain(swept).collect()
    }

    fn project_id(
        &self,
        store: &Store,
        named: Option<&str>,
        real: Option<&Path>,
        host: &Host,
    ) -> Result<Option<String>> {
        let Some(named) = named else { return Ok(Some(project_of(&host.cwd, host))) };
        let database = store.open_sessions(store.path(), Access::Read, host.now)?;
        let canonical = real.map(Path::to_string_lossy);
        let sql =
            "SELECT id FROM project WHERE ?1 IN (id, worktree) OR worktree = ?2 ORDER BY id <> ?1, worktree <> ?1";
        let found = database.db.connection.query_row(sql, (named, canonical), |row| row.get(0)).optional()?;
        found.map(Some).ok_or_else(|| Error::Invalid(format!("no project has the id or the worktree `{named}`")))
    }
}

fn basic_authorization(host: &Host) -> Option<String> {
    let user = host.var("ZUNO_SERVER_USERNAME").map_or("zuno".into(), |user| user.to_string_lossy());
    let credentials = format!("{user}:{}", host.var("ZUNO_SERVER_PASSWORD")?.to_string_lossy());
    Some(format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(credentials)))
}

/// The address in a server's file, if it is nothing but `http://`, a loopback address and a port.
fn loopback_address(file: &Path) -> Option<SocketAddr> {
    let url = settings::read(file).ok()??;
    let address: SocketAddr = url.trim().strip_prefix("http://")?.trim_end_matches('/').parse().ok()?;
    address.ip().is_loopback().then_some(address)
}

/// The running turns of each server that answers.
fn ask_all(servers: &[SocketAddr], authorization: Option<&str>) -> Vec<Vec<String>> {
    let mut replies = Vec::new();
    for group in servers.chunks(PROBES_AT_ONCE) {
        thread::scope(|scope| {
            let ask = |&server| scope.spawn(move || running_turns(server, authorization));
            let probes: Vec<_> = group.iter().map(ask).collect();
            replies.extend(probes.into_iter().filter_map(|probe| probe.join().ok().flatten()));
        });
    }
    replies
}

/// The sessions that a server lists, whatever their state; `None` if it gives no such list.
fn running_turns(server: SocketAddr, authorization: Option<&str>) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    struct Reply {
        data: BTreeMap<String, serde::de::IgnoredAny>,
    }
    let mut request = http_client(PROBE_TIMEOUT).get(format!("http://{server}/api/session/active"));
    if let Some(authorization) = authorization {
        request = request.header("authorization", authorization);
    }
    let reply: Reply = serde_json::from_slice(&request.call().ok()?.body_mut().read_to_vec().ok()?).ok()?;
    Some(reply.data.into_keys().collect())
}

/// The id that Zuno gives the project of `folder`.
fn project_of(folder: &Path, host: &Host) -> String {
    let git = |arguments: &[&str]| host.git(folder, arguments).ok().flatten();
    let Some(common) = git(&["rev-parse", "--git-common-dir"]) else { return "global".to_owned() };
    let from_remote = || {
        let remote = normal_remote(git(&["remote", "get-url", "origin"])?.trim())?;
        Some(hex_digest::<sha1::Sha1>(format!("git-remote:{remote}").as_bytes()))
    };
    let cached = || {
        Some(settings::read(&folder.join(common.trim()).join("zuno")).ok()??.trim().to_owned())
            .filter(|id| !id.is_empty())
    };
    let root_commit = || git(&["rev-list", "--max-parents=0", "HEAD"])?.lines().min().map(str::to_owned);
    from_remote().or_else(cached).or_else(root_commit).unwrap_or_else(|| "global".to_owned())
}

/// `host/path` of a URL or of `user@host:path`; `None` for a remote on this machine.
fn normal_remote(url: &str) -> Option<String> {
    let (authority, path) = match url.split_once("://") {
        Some(("file", _)) => return None,
        Some((_, rest)) => rest.split_once('/')?,
        None => url.split_once(':').filter(|(authority, _)| !authority.contains('/') && *authority != "file")?,
    };
    let host = authority.rsplit('@').next()?.split(':').next()?.to_lowercase();
    let path = path.trim_matches('/');
    Some(format!("{host}/{}", path.strip_suffix(".git").unwrap_or(path).trim_matches('/')))
}

#[cfg(test)]
mod tests {
    use super::normal_remote;

    #[test]
    fn every_spelling_of_a_remote_is_one_project() {
        for url in [
            "https://Git.Example/team/shop.git",
            "git@git.example:team/shop.git",
            "ssh://git@git.example:2222/team/shop/",
        ] {
            assert_eq!(normal_remote(url).as_deref(), Some("git.example/team/shop"), "{url}");
        }
        for url in ["file:///srv/shop.git", "/srv/shop", "../a:b"] {
            assert_eq!(normal_remote(url), None, "{url}");
        }
    }
}
