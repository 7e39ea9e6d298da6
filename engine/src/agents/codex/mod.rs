//! Codex: rollouts that build on each other, their names, and pins of older builds.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::uuid::{UUID_LENGTH, is_uuid, uuids};
use super::{Agent, jsonl};
use crate::error::{Error, IfValid, Result};
use crate::fs::dir::is_same_file;
use crate::fs::probe;
use crate::host::Host;
use crate::policy::Kind;
use crate::session::FactName::{Cost, Messages, Shared, Tags};
use crate::session::{Fact, FactSet, Link, LinkKind, Session, Text};
use crate::sqlite::Database;
use crate::store::Store;
use crate::store::adapter::{AgentAdapter, CoverageGap, Signals, Ties, Transcript};
use crate::warning::{Warning, WarningCode};

mod databases;
mod strays;

pub(super) static AGENT: Agent = Agent::new(
    Kind {
        name: "codex",
        facts: FactSet::LOCAL.without(Tags).without(Messages).without(Cost).without(Shared),
        // Archiving moves files that the databases and other rollouts refer to.
        archives: false,
        trims: false,
        native: false,
    },
    include_str!("../codex.kdl"),
    &Codex,
);

const NAME_INDEX: &str = "session_index.jsonl";

struct Codex;

#[derive(Deserialize)]
struct Stamped<'a> {
    timestamp: Option<&'a str>,
}

#[derive(Deserialize)]
struct FirstLine {
    timestamp: Option<String>,
    payload: Meta,
}

#[derive(Deserialize)]
struct Meta {
    id: String,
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

/// The record that begins a turn.
#[derive(Deserialize)]
struct TurnContext {
    payload: Turn,
}

#[derive(Deserialize)]
struct Turn {
    cwd: Text,
}

/// A line of the index of names.
#[derive(Deserialize)]
struct Naming {
    id: String,
    thread_name: String,
}

impl AgentAdapter for Codex {
    fn variables(&self) -> &'static [&'static str] {
        &[databases::VARIABLE]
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

    fn describe(&self, transcript: Transcript, wanted: FactSet, session: &mut Session) -> io::Result<()> {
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
        if wanted.includes(FactSet::ELSEWHERE) {
            (&transcript.file).rewind()?;
            jsonl::lines(text_of(&transcript.file, transcript.name)?, |line| add_workplace(line, session))?;
        }
        // Codex compresses only idle rollouts, and keeps their modification time.
        if !is_compressed(transcript.name) {
            (&transcript.file).rewind()?;
            jsonl::ends(&transcript, |line| match jsonl::record(line) {
                Some(Stamped { timestamp }) => session.add_turn(jsonl::time(timestamp)),
                None => session.lacks_turns |= !line.trim_ascii().is_empty(),
            })?;
        }
        Ok(())
    }

    /// A subagent's address, in which `/root` is the first agent and nobody's home.
    fn only_looks_like_a_path(&self, column: &str) -> bool {
        column == "agent_path"
    }

    fn transcripts_need_each_other(&self) -> bool {
        true
    }

    /// A rollout builds only on what was there when it began, and its name has that time, in an unknown zone.
    fn ties_of_unread(&self, path: &Path) -> Ties {
        let begun_by = || {
            let local = path.file_name()?.to_str()?.strip_prefix("rollout-")?.get(.."YYYY-MM-DDThh-mm-ss".len())?;
            let as_utc = Offset::UTC.to_timestamp(DateTime::strptime("%Y-%m-%dT%H-%M-%S", local).if_valid()?);
            as_utc.if_valid()?.checked_add(SignedDuration::from_hours(24)).if_valid()
        };
        begun_by().map_or(Ties::Any, Ties::BegunBy)
    }

    fn supplement(&self, store: &Store, database: Option<&Database>, sessions: &mut [Session]) -> Result<()> {
        if let Some(database) = database.filter(|database| database.has("thread_spawn_edges.status")) {
            let spawned = database.query::<1>("SELECT child_thread_id FROM thread_spawn_edges", &[])?.into_flattened();
            let spawned = BTreeSet::<String>::from_iter(spawned);
            for session in &mut *sessions {
                session.ends_with_parent = session.open.known().is_some() && spawned.contains(&*session.id);
            }
        }
        add_indexed_names(store, database, sessions)
    }

    fn coverage_gap(&self, store: &Store, database: Option<&Database>) -> Result<Option<CoverageGap>> {
        strays::coverage_gap(store, database)
    }

    fn signals(&self, store: &Store, host: &Host) -> Result<Signals> {
        match databases::expect_known(store, host) {
            Err(Error::Unreadable(why)) => {
                // The variable speaks of the usual home, and a later run may lack it.
                let is_usual =
                    matches!(host.folder("CODEX_HOME", ".codex"), Ok(home) if is_same_file(&home, &store.data));
                let state_folders = Vec::from_iter(host.path_var(databases::VARIABLE).filter(|_| is_usual));
                return Ok(Signals { doubt: Some(why), state_folders, ..Signals::default() });
            }
            known => known?,
        }
        let mut signals = Signals { kept: databases::threads_of_desktop(store, host)?, ..Signals::default() };
        if !matches!(probe::metadata(&store.data.join(NAME_INDEX)), Ok(None)) {
            let message = "the names of removed threads stay in `session_index.jsonl`, which only Codex can safely \
                           rewrite; it ignores them";
            signals.notices.push(Warning::new(WarningCode::LeftByDesign, message));
        }
        Ok(signals)
    }
}

fn is_compressed(name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(b".zst")
}

fn text_of<'a>(file: &'a File, name: &OsStr) -> io::Result<Box<dyn Read + 'a>> {
    Ok(if is_compressed(name) { Box::new(zstd::Decoder::new(file)?) } else { Box::new(file) })
}

/// Notes the directory of the turn that a line begins, if it begins one. A thread can be resumed in any.
fn add_workplace(line: &[u8], session: &mut Session) {
    // A crash can leave zeros in the place of any number of records.
    session.add_workplaces(memchr::memchr(0, line).map(|_| Text::default()));
    if memchr::memmem::find(line, br#""turn_context""#).is_none() {
        return;
    }
    if let Some(TurnContext { payload }) = jsonl::record(line) {
        return session.add_workplaces([payload.cwd]);
    }
    // A directory that is cut short is noted as an empty one, which conditions take for unknown.
    let salvaged: Vec<_> = jsonl::salvage(line, r#""cwd""#).map(Option::unwrap_or_default).collect();
    let is_cut_before = salvaged.is_empty() && jsonl::record::<IgnoredAny>(line).is_none();
    session.add_workplaces(salvaged.into_iter().chain(is_cut_before.then(Text::default)));
}

/// `None` for an empty rollout.
fn first_line(file: &File, name: &OsStr) -> io::Result<Option<FirstLine>> {
    let mut line = Vec::new();
    let is_there = jsonl::next_line(&mut BufReader::new(text_of(file, name)?), &mut line)?.is_some();
    let parse = || jsonl::record(&line).ok_or_else(|| io::Error::other("its first line is no session record"));
    is_there.then(parse).transpose()
}

/// A row that Codex has rebuilt from its rollout lacks the thread's name, which is then only in the index.
fn add_indexed_names(store: &Store, database: Option<&Database>, sessions: &mut [Session]) -> Result<()> {
    let all_unknown = || sessions.iter().map(|session| (session.id.to_string(), Fact::Unknown)).collect();
    let mut names: BTreeMap<String, Fact<Text>> = BTreeMap::new();
    let index = probe::read(&store.data.join(NAME_INDEX)).unwrap_or_else(|_| {
        names = all_unknown();
        None
    });
    for line in index.unwrap_or_default().split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
        match jsonl::record(line) {
            Some(Naming { id, thread_name }) => {
                names.extend([(id, Fact::or_not_applicable(jsonl::title(&thread_name)))])
            }
            None if uuids(line).next().is_some() && !line.contains(&0) => {
                names.extend(uuids(line).map(|id| (id, Fact::Unknown)))
            }
            None => names = all_unknown(),
        }
    }
    if let Some(database) = database.filter(|database| !names.is_empty() && database.has("threads.name")) {
        for [id] in database.query("SELECT CAST(id AS TEXT) FROM threads WHERE name <> ''", &[])? {
            names.remove(&id);
        }
    }
    for session in sessions {
        if let Some(name) = names.remove(&*session.id).filter(|name| *name != Fact::NotApplicable) {
            session.title = name;
        }
    }
    Ok(())
}
