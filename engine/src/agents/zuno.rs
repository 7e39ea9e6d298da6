//! Zuno: its servers know which sessions are in a turn, and git decides which project a folder is in.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{Agent, settings};
use crate::error::{Error, IfValid, IoContext, Result};
use crate::fs::probe;
use crate::host::git::Repository;
use crate::host::{Host, Request, in_threads};
use crate::policy::Kind;
use crate::session::{FactName, FactSet, Text};
use crate::sql::Access;
use crate::sqlite::{Database, hex_digest};
use crate::store::Store;
use crate::store::adapter::{AgentAdapter, Revocation, Signals};
use crate::warning::{Warning, WarningCode};

pub(super) static AGENT: Agent = Agent::new(
    Kind {
        name: "zuno",
        facts: FactSet::LOCAL.without(FactName::Branch).without(FactName::Pinned).without(FactName::Open),
        archives: true,
        trims: false,
        native: false,
    },
    include_str!("zuno.kdl"),
    &Zuno,
);

/// A server that takes longer keeps every session, so a busy machine is given time.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Allows for a turn that a server takes over as it starts, and for a clock that has been set.
const START_MARGIN: SignedDuration = SignedDuration::from_hours(24);

/// Crashed servers leave their files behind; this many are asked at once.
const PROBES_AT_ONCE: usize = 64;

struct Zuno;

impl AgentAdapter for Zuno {
    fn is_channel(&self, name: &str) -> bool {
        settings::is_channel(name, "zuno")
    }

    fn aliases(&self, id: &str, _transcripts: &[&OsStr]) -> Vec<String> {
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-');
        id.bytes().map(char::from).any(is_odd).then(|| id.replace(is_odd, "-")).into_iter().collect()
    }

    fn signals(&self, store: &Store, host: &Host) -> Result<Signals> {
        let mut signals =
            Signals { state_folders: settings::state_folders(store, host, "zuno")?, ..Signals::default() };
        // The password is for this user's servers, not for a port that another user's file names.
        let is_ours =
            |file: &Path| matches!(host.folder("XDG_STATE_HOME", ".local/state"), Ok(ours) if file.starts_with(&ours));
        let authorization = basic_authorization(host);
        let mut files = Vec::new();
        for state in &signals.state_folders {
            files.extend(probe::entries(&state.join("servers"))?);
        }
        files.retain(|file| !file.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
        let mut replies = Vec::new();
        for group in files.chunks(PROBES_AT_ONCE) {
            for reply in
                in_threads(group, |file| running_turns(file, authorization.as_deref().filter(|_| is_ours(file)), host))
            {
                match reply? {
                    Server::Stopped => {}
                    Server::Running(ids) => replies.push(ids),
                    Server::Private { since, why } => {
                        replies.push(Vec::new());
                        signals.kept_since = signals.kept_since.take().into_iter().chain([(since, why)]).min();
                    }
                }
            }
        }
        if !replies.is_empty() {
            let message = "a Zuno server is running: its standing authorizations for the selected sessions last until \
                           it restarts";
            signals.notices.push(Warning::new(WarningCode::ServerRunning, message));
        }
        signals
            .active
            .extend(replies.into_iter().flatten().map(|id| (id, "reported active by a reachable server".into())));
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

    fn project_id(
        &self,
        store: &Store,
        named: Option<&str>,
        real: Option<&Path>,
        host: &Host,
    ) -> Result<Option<String>> {
        let Some(named) = named else { return project_of(&host.cwd, host).map(Some) };
        let database = store.open_sessions(store.path(), Access::Read, host.now)?;
        let canonical = real.map_or(named.into(), Path::to_string_lossy);
        let sql =
            "SELECT id FROM project WHERE ?1 IN (id, worktree) OR worktree = ?2 ORDER BY id <> ?1, worktree <> ?1";
        let found = database.query::<1>(sql, &[named, &canonical])?.into_flattened().into_iter().next();
        found.map(Some).ok_or_else(|| Error::Usage(format!("no project has the id or the worktree `{named}`")))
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

/// What a server's file leads to.
enum Server {
    /// Nothing listens at its address.
    Stopped,
    /// It lists these sessions, whatever their state.
    Running(Vec<String>),
    /// It wants a password that only it knows, as the supervisor of background sessions does. A turn begins with a
    /// write, so it can be running only sessions that have changed since it started.
    Private { since: Timestamp, why: Text },
}

/// Asks the server of `file` which sessions are in a turn.
fn running_turns(file: &Path, authorization: Option<&str>, host: &Host) -> Result<Server> {
    #[derive(Deserialize)]
    struct Reply {
        data: BTreeMap<String, serde::de::IgnoredAny>,
    }
    let Some(url) = settings::read(file)? else { return Ok(Server::Stopped) };
    let Some(server) = loopback_address(&url) else { return settings::malformed(file, "it holds no loopback address") };
    let request = Request {
        method: "GET",
        url: format!("http://{server}/api/session/active"),
        headers: Vec::from_iter(authorization.map(|value| ("authorization", value.to_owned()))),
        json: None,
        timeout: PROBE_TIMEOUT,
    };
    let failure = match host.http.send(&request, host) {
        Ok(reply)
            if reply.is_success()
                && let Ok(Reply { data }) = serde_json::from_slice(&reply.body) =>
        {
            return Ok(Server::Running(data.into_keys().collect()));
        }
        Ok(reply) if reply.status == 401 => {
            let written = file.metadata().and_then(|file| file.modified()).io_context("inspect", file)?;
            let why = format!(
                "the server of `{}` wants another `ZUNO_SERVER_PASSWORD`, and may be running it; run again when that \
                 server has stopped",
                file.display()
            );
            let since =
                Timestamp::try_from(written).and_then(|started| started.min(host.now).checked_sub(START_MARGIN));
            let since = since.or_else(|error| settings::malformed(file, error))?;
            return Ok(Server::Private { since, why: why.into() });
        }
        Ok(_) => "its answer is no list of sessions".to_owned(),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Ok(Server::Stopped),
        Err(error) => error.to_string(),
    };
    Err(Error::Unreadable(format!(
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
