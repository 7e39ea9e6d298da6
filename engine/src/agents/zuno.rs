//! Zuno: its servers know which sessions are in a turn, and git decides which project a folder is in.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use rusqlite::OptionalExtension;
use serde::Deserialize;

use super::{Agent, settings};
use crate::error::{Error, IfValid, Result};
use crate::host::git::Repository;
use crate::host::{Host, http_client, probe, side_by_side};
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

/// A server that takes longer keeps every session, so a busy machine is given time.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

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

    fn signals(&self, store: &Store, host: &Host) -> Result<Signals> {
        let mut signals = Signals::default();
        let state = settings::xdg_beside(&store.data, host, "zuno", "XDG_STATE_HOME", ".local/state")?;
        // The password is for this user's servers, not for a port that another user's file names.
        let is_ours = matches!(host.folder("XDG_STATE_HOME", ".local/state"), Ok(ours) if state.starts_with(&ours));
        let authorization = basic_authorization(host).filter(|_| is_ours);
        let mut files = probe::entries(&state.join("servers"))?;
        files.retain(|file| !file.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
        let mut replies = Vec::new();
        for group in files.chunks(PROBES_AT_ONCE) {
            for reply in side_by_side(group, |file| running_turns(file, authorization.as_deref())) {
                replies.extend(reply?);
            }
        }
        if !replies.is_empty() {
            let message = "a Zuno server is running: its standing authorizations for the selected sessions last until \
                           it restarts";
            signals.notices.push(Warning::new("server-running", message));
        }
        signals.active.extend(replies.into_iter().flatten().map(|id| (id, "reported active by a reachable server")));
        Ok(signals)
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
        let Some(named) = named else { return project_of(&host.cwd, host).map(Some) };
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

/// The address in a URL that is nothing but `http://`, a loopback address and a port.
fn loopback_address(url: &str) -> Option<SocketAddr> {
    let address = url.trim().strip_prefix("http://")?.trim_end_matches('/').parse::<SocketAddr>().if_valid()?;
    address.ip().is_loopback().then_some(address)
}

/// The sessions that the server of `file` lists, whatever their state; `None` if nothing listens at its address.
fn running_turns(file: &Path, authorization: Option<&str>) -> Result<Option<Vec<String>>> {
    #[derive(Deserialize)]
    struct Reply {
        data: BTreeMap<String, serde::de::IgnoredAny>,
    }
    let Some(url) = settings::read(file)? else { return Ok(None) };
    let Some(server) = loopback_address(&url) else { return settings::malformed(file, "it holds no loopback address") };
    let mut request = http_client(PROBE_TIMEOUT).get(format!("http://{server}/api/session/active"));
    if let Some(authorization) = authorization {
        request = request.header("authorization", authorization);
    }
    let failure = match request.call().and_then(|mut reply| reply.body_mut().read_to_vec()) {
        Ok(body) if let Ok(Reply { data }) = serde_json::from_slice(&body) => {
            return Ok(Some(data.into_keys().collect()));
        }
        Ok(_) => "its answer is no list of sessions".to_owned(),
        Err(ureq::Error::Io(error)) if error.kind() == ErrorKind::ConnectionRefused => return Ok(None),
        Err(ureq::Error::StatusCode(401)) => "it wants another `ZUNO_SERVER_PASSWORD`".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::Invalid(format!(
        "the server at {server} does not say which sessions are running ({failure}); run again when it has stopped, \
         or remove `{}` if it is not Zuno",
        file.display()
    )))
}

/// The id that Zuno gives the project of `folder`.
fn project_of(folder: &Path, host: &Host) -> Result<String> {
    const OUTSIDE_GIT: &str = "global";
    let Some(repository) = Repository::around(folder, host)? else { return Ok(OUTSIDE_GIT.to_owned()) };
    if repository.ask(&["remote"])?.lines().any(|name| name == "origin")
        && let Some(remote) = normal_remote(repository.ask(&["remote", "get-url", "origin"])?.trim())
    {
        return Ok(hex_digest::<sha1::Sha1>(format!("git-remote:{remote}").as_bytes()));
    }
    let cached = settings::read(&repository.path(&["--git-common-dir"])?.join("zuno"))?.unwrap_or_default();
    if !cached.trim().is_empty() {
        return Ok(cached.trim().to_owned());
    }
    let root_commits = repository.ask(&["rev-list", "--max-parents=0", "--ignore-missing", "HEAD"])?;
    Ok(root_commits.lines().min().unwrap_or(OUTSIDE_GIT).to_owned())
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
