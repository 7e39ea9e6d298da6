//! Codex: rollouts that build on each other, pins of older builds, and databases that come in generations.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use super::uuid::{UUID_LENGTH, is_uuid};
use super::{Agent, jsonl, settings};
use crate::error::{IoContext, Result};
use crate::host::Host;
use crate::policy::Kind;
use crate::session::FactName::{Cost, Messages, Open, Shared, Tags};
use crate::session::{Fact, FactSet, Link, LinkKind, Session, Text};
use crate::store::Store;
use crate::store::dir::split;
use crate::store::reader::{Home, Oversight, Reader, Signals, Transcript};
use crate::store::rows::Database;
use crate::warning::{Warning, and_more};

pub(super) static AGENT: Agent = Agent::new(
    Kind {
        name: "codex",
        facts: FactSet::ALL.without(Tags).without(Messages).without(Cost).without(Shared).without(Open),
        // Archiving moves files that the databases and other rollouts refer to.
        archives: false,
        trims: false,
        native: false,
    },
    include_str!("codex.kdl"),
    &Codex,
);

const TREES: [&str; 2] = ["sessions", "archived_sessions"];
const NAME_INDEX: &str = "session_index.jsonl";

struct Codex;

#[derive(Deserialize)]
struct Line<'a> {
    timestamp: Option<&'a str>,
}

#[derive(Deserialize)]
struct FirstLine {
    timestamp: Option<String>,
    payload: Meta,
}

#[derive(Deserialize)]
struct Meta {
    id: Option<String>,
    cwd: Option<String>,
    source: Option<Value>,
    parent_thread_id: Option<String>,
    history_base: Option<HistoryBase>,
}

#[derive(Deserialize)]
struct HistoryBase {
    /// A rollout's id, despite its name.
    thread_id: String,
}

/// A line of the index of names.
#[derive(Deserialize)]
struct Naming {
    id: String,
    thread_name: String,
}

impl Reader for Codex {
    fn home(&self, host: &Host) -> Result<Option<Home>> {
        Ok(Some(host.folder("CODEX_HOME", ".codex")?.into()))
    }

    /// More after a UUID is what a file manager or a sync tool adds to a copy.
    fn is_session(&self, id: &str) -> bool {
        id.as_bytes().split_at_checked(UUID_LENGTH).is_none_or(|(start, rest)| rest.is_empty() || !is_uuid(start))
    }

    /// The ids of the rollouts that reverts have added.
    fn aliases(&self, _id: &str, transcripts: &[&OsStr]) -> Vec<String> {
        let rollout = |name: &&OsStr| Some(name.to_str()?.split_once('_')?.1.split('.').next()?.to_owned());
        transcripts.iter().filter_map(rollout).collect()
    }

    fn describe(&self, transcript: Transcript, _wanted: FactSet, session: &mut Session) -> io::Result<()> {
        let Some(FirstLine { timestamp, payload: meta }) = first_line(&transcript.file, transcript.name)? else {
            return Ok(());
        };
        let source = meta.source.unwrap_or_default();
        let spawned_by = source["subagent"]["thread_spawn"]["parent_thread_id"].as_str().map(str::to_owned);
        let parent = meta.parent_thread_id.or(spawned_by).map(|to| Link { kind: LinkKind::SubagentOf, to: to.into() });
        let base = meta.history_base.map(|base| Link { kind: LinkKind::Needs, to: base.thread_id.into() });
        session.subagent = Fact::Known(source.is_object());
        session.source = Fact::Known(source.as_str().unwrap_or("subagent").into());
        session.project = Fact::or_unknown(meta.cwd.map(Into::into));
        // A revert's rollout begins later than its thread.
        if !transcript.name.as_encoded_bytes().contains(&b'_') {
            session.created = Fact::or_not_applicable(jsonl::time(timestamp.as_deref()));
        }
        session.links.extend(parent.into_iter().chain(base));
        // Codex compresses only idle rollouts, and keeps their modification time.
        if !is_compressed(transcript.name) {
            (&transcript.file).rewind()?;
            jsonl::ends(&transcript, |line| {
                let time = jsonl::record::<Line>(line).and_then(|line| jsonl::time(line.timestamp));
                session.last_turn = session.last_turn.max(time);
            })?;
        }
        Ok(())
    }

    fn transcripts_need_each_other(&self) -> bool {
        true
    }

    /// A row that Codex has rebuilt from its rollout lacks the thread's name, which is then only in the index.
    fn supplement(&self, store: &Store, database: Option<&Database>, sessions: &mut [Session]) -> Result<()> {
        let mut names = match indexed_names(store) {
            Ok(names) if names.is_empty() => return Ok(()),
            Ok(names) => names,
            Err(_) => sessions.iter().map(|session| (session.id.to_string(), Fact::Unknown)).collect(),
        };
        if let Some(database) = database.filter(|database| has_column(database, "name")) {
            for id in database.db.all("SELECT id FROM threads WHERE name <> ''", |row| Ok(row.get::<_, String>(0)))? {
                names.remove(&id.unwrap_or_default());
            }
        }
        for session in sessions {
            if let Some(name) = names.remove(&*session.id).filter(|name| *name != Fact::NotApplicable) {
                session.title = name;
            }
        }
        Ok(())
    }

    /// A stray rollout would outlive its rows, and may build on another.
    fn oversight(&self, store: &Store, database: Option<&Database>) -> Result<Option<Oversight>> {
        let strays = strays(store, database)?;
        let Some(first) = strays.first() else { return Ok(None) };
        let remedy = "is a copy, or is not where Codex files them; move it back, or out of the store";
        let data = store.open_data()?;
        let read = |stray: &Path| {
            let (folder, name) = split(stray)?;
            let (file, _) = data.descend(folder)?.open_file(name)?;
            first_line(&file, name).while_("read", store.data.join(stray))
        };
        let mut names = Vec::new();
        for stray in &strays {
            match read(stray) {
                Ok(Some(FirstLine { payload: Meta { id, history_base, .. }, .. })) => {
                    names.extend(id.into_iter().chain(history_base.map(|base| base.thread_id)));
                }
                Ok(None) => {}
                Err(error) => return Ok(Some(Oversight::Doubt(format!("{error}; a rollout there {remedy}")))),
            }
        }
        let others = and_more(strays.len());
        let message = format!(
            "the rollout `{}`{others} {remedy}. Its thread and its base stay",
            store.data.join(first).display()
        );
        let why = "a stray rollout is its own, or builds on it";
        Ok(Some(Oversight::Binding { warning: Warning::new("stray-rollout", message), names, why }))
    }

    fn signals(&self, store: &Store, host: &Host) -> Signals {
        let mut signals = Signals { doubt: unseen_databases(store, host), ..Signals::default() };
        match settings::pins(&store.data.join(".codex-global-state.json"), "pinned-thread-ids") {
            Ok(pins) => signals.pinned = Some(pins),
            Err(doubt) => signals.doubt = Some(doubt),
        }
        if store.data.join(NAME_INDEX).exists() {
            let message = "the names of removed threads stay in `session_index.jsonl`, which only Codex can safely \
                           rewrite; it ignores them";
            signals.notices.push(Warning::new("left-by-design", message));
        }
        signals
    }
}

fn is_compressed(name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(b".zst")
}

/// `None` for an empty rollout.
fn first_line(file: &File, name: &OsStr) -> io::Result<Option<FirstLine>> {
    let text: Box<dyn Read> = if is_compressed(name) { Box::new(zstd::Decoder::new(file)?) } else { Box::new(file) };
    let mut line = Vec::new();
    let is_there = jsonl::next_line(&mut BufReader::new(text), &mut line)?.is_some();
    let parse = || jsonl::record(&line).ok_or_else(|| io::Error::other("its first line is no session record"));
    is_there.then(parse).transpose()
}

/// The rollouts in the store that are no session's transcript: those in its two trees, and those that a row names.
/// Their paths start at the data directory.
fn strays(store: &Store, database: Option<&Database>) -> Result<BTreeSet<PathBuf>> {
    let homes = [store.data.clone(), real(&store.data)];
    let as_stray = |rollout: PathBuf| {
        let inside = homes.iter().find_map(|home| rollout.strip_prefix(home).ok())?;
        let id = store.layout.files.iter().find_map(|line| line.pattern.value_in(inside));
        (!id.is_some_and(|id| Codex.is_session(&String::from_utf8_lossy(id)))).then(|| inside.to_owned())
    };
    let is_rollout = |entry: &DirEntry| {
        let name = entry.file_name().as_encoded_bytes();
        let is_named = name.starts_with(b"rollout-") && (name.ends_with(b".jsonl") || name.ends_with(b".jsonl.zst"));
        is_named && entry.file_type().is_file()
    };
    let trees = TREES.into_iter().flat_map(|tree| WalkDir::new(store.data.join(tree)).follow_root_links(false));
    let mut strays: BTreeSet<_> =
        trees.flatten().filter(is_rollout).map(DirEntry::into_path).filter_map(as_stray).collect();
    if let Some(database) = database.filter(|database| has_column(database, "rollout_path")) {
        let named = database.db.all("SELECT rollout_path FROM threads", |row| Ok(row.get::<_, String>(0).ok()))?;
        let named = named.into_iter().flatten().map(PathBuf::from).filter_map(as_stray);
        strays.extend(
            named
                .flat_map(|path| [path.with_added_extension("zst"), path])
                .filter(|path| store.data.join(path).is_file()),
        );
    }
    Ok(strays)
}

fn has_column(database: &Database, column: &str) -> bool {
    database.schema.table("threads").is_some_and(|threads| threads.has(column))
}

/// The last name that each thread was given.
fn indexed_names(store: &Store) -> io::Result<BTreeMap<String, Fact<Text>>> {
    let index = settings::read_bytes(&store.data.join(NAME_INDEX))?.unwrap_or_default();
    let namings = index.split(|byte| *byte == b'\n').filter_map(jsonl::record::<Naming>);
    Ok(namings.map(|naming| (naming.id, Fact::or_not_applicable(jsonl::title(&naming.thread_name)))).collect())
}

/// Why the databases that Codex uses may not be those of the layout. Pins would then go unseen.
fn unseen_databases(store: &Store, host: &Host) -> Option<String> {
    let generation = |name: &str| {
        let (family, number) = name.strip_suffix(".sqlite")?.rsplit_once('_')?;
        Some((family.to_owned(), number.parse::<u32>().ok()?))
    };
    let known: Vec<_> =
        store.layout.databases.iter().filter_map(|database| generation(&database.file.to_string())).collect();
    for path in settings::entries(&store.data) {
        let Some((family, number)) = path.file_name().and_then(OsStr::to_str).and_then(generation) else { continue };
        let is_unknown = |(known, newest): &(String, u32)| {
            *known == family && (number > *newest || (family == "state" && store.database.is_none()))
        };
        if known.iter().any(is_unknown) {
            return Some(format!("`{family}_{number}.sqlite` is of a generation that this retain does not know"));
        }
    }
    let path = store.data.join("config.toml");
    let config = match settings::read(&path) {
        Ok(config) => config.unwrap_or_default(),
        Err(error) => return Some(settings::unreadable(&path, &error)),
    };
    let is_home = |folder: PathBuf| real(&folder) == real(&store.data);
    let names_home = |value| folder_in(value, store, host).is_some_and(is_home);
    let is_moved = !host.path_var("CODEX_SQLITE_HOME").is_none_or(is_home)
        || !config.lines().filter_map(sqlite_home).all(names_home);
    is_moved.then(|| "its databases are moved elsewhere by `sqlite_home` or `CODEX_SQLITE_HOME`".to_owned())
}

/// The value on a line of TOML that sets `sqlite_home`, in whichever table.
fn sqlite_home(line: &str) -> Option<&str> {
    let (key, value) = line.split('#').next()?.split_once('=')?;
    (key.rsplit('.').next()?.trim().trim_matches(['"', '\'']) == "sqlite_home").then(|| value.trim())
}

/// The folder that a TOML value names, if it is a plain string.
fn folder_in(value: &str, store: &Store, host: &Host) -> Option<PathBuf> {
    let text = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))?;
    match text.strip_prefix("~/") {
        Some(below_home) => Some(host.home().ok()?.join(below_home)),
        None => Some(store.data.join(text)),
    }
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
