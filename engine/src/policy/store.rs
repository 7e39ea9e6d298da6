//! The lines of a policy that are about its surroundings: `store` and `notify`.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Serialize;

use crate::layout::{Layout, Tables};
use crate::session::{FactSet, Text};
use crate::syntax::{Code, Entry, Finding, Line, mask_passwords, quote};

/// What the compiler knows about a built-in kind of store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// What `kind=` calls it.
    pub name: &'static str,
    /// The stored facts that its sessions can have.
    pub facts: FactSet,
    /// Whether it has an archive marker that retain can set.
    pub archives: bool,
    /// Whether it has redundant rows to `trim`.
    pub trims: bool,
    /// Whether its own settings have a window for `after="native"`.
    pub native: bool,
}

/// `store "NAME" kind="…" path="…" trim="…" sweep="…" trash="…" backup=… compact="…" { rows …; detach …; ignore … }`
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct StoreSpec {
    /// Its name.
    pub name: Text,
    /// A built-in kind, or a layout of the policy.
    pub kind: Text,
    /// As written: it may be relative, begin with `~/` or be a glob.
    pub path: Option<String>,
    /// The address of its PostgreSQL database, without a password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The environment variable that has that address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url_env: Option<String>,
    /// How long a session is idle before it is trimmed.
    pub trim: Option<SignedDuration>,
    /// How old debris is before it goes.
    pub sweep: Option<SignedDuration>,
    /// Where bundles go, as written.
    pub trash: Option<String>,
    /// Which of its sessions are backed up.
    pub backup: Backup,
    /// Where backups go, as written.
    pub backup_folder: Option<String>,
    /// When its databases are compacted.
    pub compact: Compact,
    /// Lines that add to the kind's layout.
    pub tables: Tables,
}

/// Which sessions `apply` backs up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Backup {
    /// Those under a hold, or under `retain keep`.
    #[default]
    Held,
    /// All: `backup=#true`, or a folder.
    All,
    /// None: `backup=#false`.
    Never,
}

impl Backup {
    /// Reads the value of `backup=`, and gives the folder if it is one. `"true"` is a slip, and no folder.
    fn read(entry: Entry<'_>) -> (Self, Option<String>) {
        let word = entry.written().trim_matches(['"', '#']).to_lowercase();
        if ["true", "false", "yes", "no", "on", "off", "1", "0", ""].contains(&&*word) {
            (if entry.flag() == Some(false) { Self::Never } else { Self::All }, None)
        } else {
            (Self::All, entry.string())
        }
    }
}

/// When `apply` compacts an idle database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Compact {
    /// When that returns at least a fifth of it.
    #[default]
    Auto,
    /// Whenever it has free pages.
    Always,
    /// Only to erase.
    Never,
}

/// `notify webhook="URL" token-env="VARIABLE"` or `notify "PROGRAM" "ARGUMENT"…`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Notify {
    /// The JSON is posted to this URL.
    Webhook(String),
    /// The same, with a bearer token.
    WebhookWithToken {
        /// Where the JSON is posted.
        url: String,
        /// The environment variable that has the token.
        token_env: String,
    },
    /// This program gets the JSON on its standard input. No shell is involved.
    Command(Vec<String>),
}

impl StoreSpec {
    /// What its kind can do, which is one of `kinds` or of `layouts`.
    pub(crate) fn abilities(&self, kinds: &[Kind], layouts: &[Layout]) -> Option<Kind> {
        let own = layouts.iter().find(|layout| *layout.name == *self.kind).map(|layout| Kind {
            name: "",
            facts: layout.facts(),
            archives: layout.databases.iter().any(|database| database.archive.is_some()),
            trims: layout.trims().next().is_some(),
            native: layout.cleanup.is_some(),
        });
        // A policy's version of a built-in layout keeps what the kind's adapter adds.
        match (own, kinds.iter().find(|kind| *kind.name == *self.kind)) {
            (Some(own), Some(kind)) => {
                Some(Kind { facts: own.facts.union(kind.facts), native: own.native || kind.native, ..own })
            }
            (own, built_in) => own.or(built_in.copied()),
        }
    }

    /// Reads a `store` line whose name has been taken. Its kind is one of `kinds` or of `layouts`.
    pub(super) fn read(line: &mut Line<'_>, name: Option<Entry<'_>>, kinds: &[Kind], layouts: &[Layout]) -> Self {
        let text = |entry: Option<Entry<'_>>| Text::from(entry.and_then(Entry::text).unwrap_or_default());
        let given_kind = line.property("kind");
        let [path, url, url_env] = ["path", "url", "url-env"].map(|name| line.property(name));
        check_place(line, path, url, url_env);
        let kind_entry = given_kind.or(name);
        let name = text(name);
        let kind = if given_kind.is_some() { text(given_kind) } else { name.clone() };
        let layout = layouts.iter().find(|layout| *layout.name == *kind);
        let built_in = kinds.iter().any(|known| *known.name == *kind);
        if let Some(entry) = kind_entry.filter(|_| !built_in && layout.is_none() && !kind.is_empty()) {
            let own = layouts.iter().map(|layout| layout.name.as_str());
            let names: Vec<_> = kinds.iter().map(|known| known.name).chain(own).collect();
            let aside = if given_kind.is_some() { "" } else { ", and there is no `kind=`" };
            let finding =
                Finding::new(Code::UnknownName, entry.span(), format!("`{kind}` is not a kind of store{aside}"));
            line.reader.report(finding.suggest(&kind, &names, quote));
        }
        if !built_in && layout.is_some_and(|layout| layout.homes.is_empty()) && path.or(url).or(url_env).is_none() {
            line.lacks("`path=` for a kind of your own", format!(r#"store {} path="data""#, quote(&name)));
        }
        let (backup, backup_folder) = line.property("backup").map(Backup::read).unwrap_or_default();
        let modes = [("auto", Compact::Auto), ("always", Compact::Always), ("never", Compact::Never)];
        Self {
            name,
            kind,
            path: path.and_then(Entry::string),
            url: url.and_then(|url| url.parse(Code::InvalidValue, address)),
            url_env: url_env.and_then(|name| name.parse(Code::InvalidValue, variable_name)),
            trim: line.property("trim").and_then(Entry::duration),
            sweep: line.property("sweep").and_then(Entry::duration),
            trash: line.text("trash"),
            backup,
            backup_folder,
            compact: line
                .property("compact")
                .and_then(|mode| mode.one_of("a way to compact", &modes))
                .unwrap_or_default(),
            tables: Tables::read_block(line, layout),
        }
    }
}

/// A store is in one place, and one in a server has nothing on any one host.
fn check_place(line: &mut Line<'_>, path: Option<Entry<'_>>, url: Option<Entry<'_>>, url_env: Option<Entry<'_>>) {
    let refuse = |entry: Entry<'_>, message: &str, help: &str| {
        entry.refuse::<()>(Code::Unexpected, message, |finding| finding.help(help));
    };
    if let Some(second) = [path, url, url_env].into_iter().flatten().nth(1) {
        refuse(second, "this store has a place already", "keep one of `path=`, `url=` and `url-env=`");
    } else if let Some(path) = path.filter(|path| path.written().contains("://")) {
        refuse(path, "this is an address, and no path", "write `url=`, or `url-env=` with the variable that has it");
    }
    let backups = line.property("backup").filter(|entry| Backup::read(*entry).1.is_some());
    for folder in line.property("trash").into_iter().chain(backups).filter(|_| url.or(url_env).is_some()) {
        let help = "remove the folder: bundles go to the schema `retain`, where every host finds them";
        refuse(folder, "a store in PostgreSQL keeps no bundles in a folder", help);
    }
}

fn address(text: &str) -> Result<String, String> {
    if !text.starts_with("postgres") || !text.contains("://") {
        return Err("this is not the address of a database: begin it with `postgresql://`".to_owned());
    }
    if mask_passwords(text) != text {
        let help = "put the address in a variable and name that with `url-env=`, or the password in `PGPASSWORD`";
        return Err(format!("a policy must not hold a password: {help}"));
    }
    Ok(text.to_owned())
}

fn variable_name(text: &str) -> Result<String, String> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let why = "this is not the name of a variable: write one such as `HOOK_TOKEN`, with no `$`";
    if is_name { Ok(text.to_owned()) } else { Err(why.to_owned()) }
}

impl Notify {
    /// The environment variable that it reads, if any.
    pub fn variable(&self) -> Option<&str> {
        if let Self::WebhookWithToken { token_env, .. } = self { Some(token_env) } else { None }
    }

    /// The server in a webhook's address, which is all of it that may be shown: the rest is often its secret.
    pub fn server_of(url: &str) -> Option<String> {
        url.parse::<http::Uri>().ok()?.host().map(str::to_owned)
    }

    pub(super) fn read(line: &mut Line<'_>) -> Option<Self> {
        let Some(webhook) = line.property("webhook") else {
            let words = line.arguments("a program, or `webhook=`", r#"notify webhook="https://example.com/hook""#);
            return Some(Self::Command(words.into_iter().filter_map(Entry::string).collect()));
        };
        let token_env = line.property("token-env").map(|name| name.parse(Code::InvalidValue, variable_name));
        let url = webhook.string()?;
        match url.split_once("://") {
            Some(("http" | "https", rest)) if !rest.is_empty() => match token_env {
                Some(name) => Some(Self::WebhookWithToken { url, token_env: name? }),
                None => Some(Self::Webhook(url)),
            },
            _ => webhook.refuse(Code::InvalidValue, "a webhook is an HTTP address", |finding| {
                finding.help("begin it with `https://` or `http://`")
            }),
        }
    }
}
