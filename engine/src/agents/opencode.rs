//! OpenCode: pins, sessions that 2.x has left behind, and the request that revokes a share.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Agent, settings};
use crate::error::Result;
use crate::host::Host;
use crate::policy::Kind;
use crate::session::{FactName, FactSet};
use crate::sqlite::Database;
use crate::store::Store;
use crate::store::adapter::{AgentAdapter, CoverageGap, Revocation, Signals};
use crate::warning::{Warning, WarningCode, counted};

pub(super) static AGENT: Agent = Agent::new(
    Kind {
        name: NAME,
        facts: FactSet::LOCAL.without(FactName::Branch).without(FactName::Tags).without(FactName::Open),
        archives: true,
        trims: true,
        native: false,
    },
    include_str!("opencode.kdl"),
    &OpenCode { name: NAME },
);

const NAME: &str = "opencode";
const CONFIG_VARIABLE: &str = "OPENCODE_CONFIG";
const HOSTED_SERVICE: &str = "https://opncd.ai";

/// OpenCode, or a fork of it.
struct OpenCode {
    /// What it calls its folders and its databases.
    name: &'static str,
}

impl AgentAdapter for OpenCode {
    fn variables(&self) -> &'static [&'static str] {
        &[CONFIG_VARIABLE]
    }

    fn fork(&self, name: &'static str) -> Box<dyn AgentAdapter> {
        Box::new(Self { name })
    }

    fn is_channel(&self, name: &str) -> bool {
        settings::is_channel(name, self.name)
    }

    /// 2.x copies the sessions of 1.x only once, and its own delete leaves their old rows.
    fn coverage_gap(&self, _store: &Store, database: Option<&Database>) -> Result<Option<CoverageGap>> {
        let has_both = |it: &&Database| ["session", "session_v2"].iter().all(|table| it.has(table));
        let Some(database) = database.filter(has_both) else { return Ok(None) };
        let mut count = 0;
        database.each_text("SELECT 1 FROM session WHERE id NOT IN (SELECT id FROM session_v2)", |[]| count += 1)?;
        let message = format!(
            "this leaves out {} that only the tables of OpenCode 1.x have: made by 1.x after 2.x took over, or deleted \
             in 2.x",
            counted(count, "session")
        );
        Ok((count > 0).then(|| CoverageGap::Harmless(Warning::new(WarningCode::UnlistedSessions, message))))
    }

    /// Moving a session overwrites its directory. In 1.x each reply still has its own, and 2.x records the move.
    fn workplaces_sql(&self, database: &Database) -> Vec<String> {
        let of = |(table, path, condition): (&str, &str, &str)| {
            // Conditions take an empty directory for one that is unknown.
            let folder = format!("iif(json_valid(data), nullif(data ->> '{path}', ''), '')");
            let sql =
                format!("SELECT DISTINCT session_id, {folder} AS cwd FROM {table} WHERE {condition} AND cwd NOT NULL");
            database.has(&format!("{table}.data")).then_some(sql)
        };
        let moves = ("session_message", "$.previous.location.directory", "type = 'location-switched'");
        [("message", "$.path.cwd", "true"), moves].into_iter().filter_map(of).collect()
    }

    fn signals(&self, store: &Store, host: &Host) -> Result<Signals> {
        // A fork's database may be named as this kind. It is called after the fork, as its folder of state is.
        let fork = store.database.as_ref().and_then(|path| path.file_stem()?.to_str()?.split('-').next());
        let (mut pinned, mut state_folders) = (BTreeSet::new(), Vec::new());
        for name in BTreeSet::from_iter(fork.into_iter().chain([self.name])) {
            state_folders.extend(settings::state_folders(store, host, name)?);
        }
        for state in &state_folders {
            pinned.extend(settings::pins(&state.join("session.json"), "pinned")?);
        }
        Ok(Signals { pinned: Some(pinned), state_folders, ..Signals::default() })
    }

    fn revocation(
        &self,
        store: &Store,
        database: &Database,
        id: &str,
        host: &Host,
    ) -> Result<Option<Revocation>, String> {
        // A fork shares through a service of its own, and its secrets must not reach OpenCode's.
        if self.name != NAME {
            return Err(format!("retain cannot revoke a share of `{}`; unshare it in the agent", self.name));
        }
        let Some(RemoteCopy { id, secret, url }) = RemoteCopy::of(database, id)? else { return Ok(None) };
        let body = json!({ "secret": secret }).to_string();
        let (service, route, headers) = match Account::active(database).map_err(|error| error.to_string())? {
            Some(Account { url, token, organisation }) => {
                (url, "shares", vec![("authorization", format!("Bearer {token}")), ("x-org-id", organisation)])
            }
            None => (service_of(&url, store, host)?, "share", Vec::new()),
        };
        Ok(Some(Revocation { url: format!("{}/api/{route}/{id}", service.trim_end_matches('/')), headers, body }))
    }
}

/// A session's remote copy.
struct RemoteCopy {
    id: String,
    secret: String,
    url: String,
}

impl RemoteCopy {
    /// Unsharing deletes this row, and leaves the session's URL.
    fn of(database: &Database, session: &str) -> Result<Option<Self>, String> {
        let sql = "SELECT id, secret, url FROM session_share WHERE session_id = ?1";
        let share = database.query(sql, &[session]).map_err(|error| error.to_string())?.pop();
        let share = share.map(|[id, secret, url]| Self { id, secret, url });
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        if share.as_ref().is_some_and(|share| share.id.is_empty() || !share.id.bytes().all(is_plain)) {
            return Err("its share has no usable id".to_owned());
        }
        Ok(share)
    }
}

/// An account with an organisation, whose service keeps the shares.
struct Account {
    url: String,
    token: String,
    organisation: String,
}

impl Account {
    fn active(database: &Database) -> Result<Option<Self>> {
        if !database.has("account_state") {
            return Ok(None);
        }
        let sql = "SELECT a.url, a.access_token, s.active_org_id FROM account_state s
                   JOIN account a ON a.id = s.active_account_id WHERE s.active_org_id IS NOT NULL";
        Ok(database.query(sql, &[])?.into_iter().next().map(|[url, token, organisation]| Self {
            url,
            token,
            organisation,
        }))
    }
}

/// The service that made the share at `url` without an account. The secret is for it, and for no other.
fn service_of(url: &str, store: &Store, host: &Host) -> Result<String, String> {
    let is_hosted = [HOSTED_SERVICE, "https://opencode.ai"].iter().any(|site| url.starts_with(&format!("{site}/")));
    match enterprise_url(store, host)? {
        Some(service) => Ok(service),
        None if is_hosted => Ok(HOSTED_SERVICE.to_owned()),
        None => Err(format!("`{url}` is not on the hosted service, and OpenCode's config has no `enterprise.url`")),
    }
}

/// `enterprise.url` from the last of the user's config sources that has it.
fn enterprise_url(store: &Store, host: &Host) -> Result<Option<String>, String> {
    let mut url = None;
    for text in config_texts(store, host).map_err(|error| error.to_string())? {
        let config: Value = jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .map_err(|error| format!("OpenCode's config is not JSON ({error})"))?;
        url = config["enterprise"]["url"].as_str().map(str::to_owned).or(url);
    }
    url.map(|url| with_variables(&url, host)).transpose()
}

/// The user's config sources, the weakest first.
fn config_texts(store: &Store, host: &Host) -> Result<Vec<String>> {
    let folder = settings::xdg_beside(&store.data, host, "opencode", "XDG_CONFIG_HOME", ".config")?;
    let global = ["config.json", "opencode.json", "opencode.jsonc"].map(|name| folder.join(name));
    let mut texts = Vec::new();
    for file in global.into_iter().chain(host.path_var(CONFIG_VARIABLE)) {
        texts.extend(settings::read(&file)?);
    }
    texts.extend(host.var("OPENCODE_CONFIG_CONTENT").map(|text| text.to_string_lossy().into_owned()));
    Ok(texts)
}

/// Replaces each `{env:NAME}`, as OpenCode does in its config.
fn with_variables(text: &str, host: &Host) -> Result<String, String> {
    let placeholder = text.split_once("{env:").and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    let Some((before, (name, after))) = placeholder else { return Ok(text.to_owned()) };
    let value = host.var(name).ok_or_else(|| format!("`enterprise.url` needs `{name}`, which is not set"))?;
    Ok(format!("{before}{}{}", value.display(), with_variables(after, host)?))
}
