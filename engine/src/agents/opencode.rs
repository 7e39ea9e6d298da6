//! OpenCode: pins, and the request that revokes a share.

use rusqlite::OptionalExtension;
use serde_json::{Value, json};

use super::{Agent, settings};
use crate::error::Result;
use crate::host::Host;
use crate::policy::Kind;
use crate::session::{FactName, FactSet};
use crate::store::Store;
use crate::store::reader::{Home, Reader, Revocation, Signals};
use crate::store::rows::Database;

pub(super) static AGENT: Agent = Agent::new(
    Kind {
        name: "opencode",
        facts: FactSet::ALL.without(FactName::Branch).without(FactName::Tags).without(FactName::Open),
        archives: true,
        trims: true,
        native: false,
    },
    include_str!("opencode.kdl"),
    &OpenCode,
);

const HOSTED_SERVICE: &str = "https://opncd.ai";

struct OpenCode;

impl Reader for OpenCode {
    fn home(&self, host: &Host) -> Result<Option<Home>> {
        settings::xdg_home(host, "opencode", "OPENCODE_DB")
    }

    fn signals(&self, store: &Store, host: &Host) -> Signals {
        let state = settings::xdg_beside(&store.data, host, "opencode", "XDG_STATE_HOME", ".local/state");
        match state.map_or(Ok(None), |state| settings::read_json(&state.join("session.json"))) {
            Ok(state) => {
                let pins = state.as_ref().and_then(|state| state["pinned"].as_array()).into_iter().flatten();
                Signals {
                    pinned: Some(pins.filter_map(Value::as_str).map(str::to_owned).collect()),
                    ..Signals::default()
                }
            }
            Err(why) => Signals { doubt: Some(format!("the list of pins in {why}")), ..Signals::default() },
        }
    }

    fn revocation(&self, store: &Store, database: &Database, id: &str, host: &Host) -> Result<Revocation, String> {
        let connection = &database.db.connection;
        let share =
            connection.query_row("SELECT id, secret, url FROM session_share WHERE session_id = ?1", [id], |row| {
                row.try_into()
            });
        let (share, secret, url): (String, String, String) = share
            .optional()
            .map_err(|error| error.to_string())?
            .ok_or("its secret is no longer stored, so it was revoked already or cannot be")?;
        if share.is_empty() || !share.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')) {
            return Err("its share has no usable id".to_owned());
        }
        let body = json!({ "secret": secret }).to_string();

        let active = "SELECT a.url, a.access_token, s.active_org_id FROM account_state s
                      JOIN account a ON a.id = s.active_account_id WHERE s.active_org_id IS NOT NULL";
        if let Ok((base, token, organisation)) =
            connection.query_row(active, [], |row| <(String, String, String)>::try_from(row))
        {
            let headers = vec![("authorization", format!("Bearer {token}")), ("x-org-id", organisation)];
            return Ok(Revocation { url: format!("{}/api/shares/{share}", base.trim_end_matches('/')), headers, body });
        }
        let is_hosted =
            [HOSTED_SERVICE, "https://opencode.ai"].iter().any(|service| url.starts_with(&format!("{service}/")));
        let base = match enterprise_url(store, host)? {
            Some(base) => base,
            None if is_hosted => HOSTED_SERVICE.to_owned(),
            // The secret is for the service that made the share, and for no other.
            None => {
                return Err(format!(
                    "`{url}` is not on the hosted service, and OpenCode's config has no `enterprise.url`"
                ));
            }
        };
        Ok(Revocation { url: format!("{}/api/share/{share}", base.trim_end_matches('/')), headers: Vec::new(), body })
    }

    fn token_columns(&self) -> Option<[&'static str; 5]> {
        Some(["tokens_input", "tokens_output", "tokens_reasoning", "tokens_cache_read", "tokens_cache_write"])
    }
}

/// `enterprise.url` from the last of the user's config sources that has it.
fn enterprise_url(store: &Store, host: &Host) -> Result<Option<String>, String> {
    let folder = settings::xdg_beside(&store.data, host, "opencode", "XDG_CONFIG_HOME", ".config");
    let global =
        ["config.json", "opencode.json", "opencode.jsonc"].map(|name| folder.as_ref().map(|folder| folder.join(name)));
    let mut texts = Vec::new();
    for file in global.into_iter().chain([host.path_var("OPENCODE_CONFIG")]).flatten() {
        texts.extend(settings::read(&file).map_err(|error| format!("`{}` cannot be read ({error})", file.display()))?);
    }
    texts.extend(host.var("OPENCODE_CONFIG_CONTENT").map(|text| text.to_string_lossy().into_owned()));
    let mut url = None;
    for text in texts {
        let config: Value = jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .map_err(|error| format!("OpenCode's config is not JSON ({error})"))?;
        url = config["enterprise"]["url"].as_str().map(str::to_owned).or(url);
    }
    Ok(url)
}
