//! Codex: rollouts that build on each other, pins of older builds, and databases that come in generations.

use std::ffi::OsStr;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::{Agent, jsonl, settings};
use crate::error::Result;
use crate::host::Host;
use crate::policy::Kind;
use crate::session::FactName::{Cost, Messages, Open, Shared, Tags};
use crate::session::{Fact, FactSet, Link, LinkKind, Session};
use crate::store::Store;
use crate::store::reader::{Home, Reader, Signals, Transcript};
use crate::warning::Warning;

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

impl Reader for Codex {
    fn home(&self, host: &Host) -> Result<Option<Home>> {
        Ok(Some(host.folder("CODEX_HOME", ".codex")?.into()))
    }

    /// The ids of the rollouts that reverts have added.
    fn aliases(&self, _id: &str, transcripts: &[&OsStr]) -> Vec<String> {
        let rollout = |name: &&OsStr| Some(name.to_str()?.split_once('_')?.1.split('.').next()?.to_owned());
        transcripts.iter().filter_map(rollout).collect()
    }

    fn describe(&self, transcript: Transcript, _wanted: FactSet, session: &mut Session) -> io::Result<()> {
        let is_compressed = Path::new(transcript.name).extension().is_some_and(|extension| extension == "zst");
        let mut first = Vec::new();
        let text: Box<dyn Read> =
            if is_compressed { Box::new(zstd::Decoder::new(&transcript.file)?) } else { Box::new(&transcript.file) };
        if jsonl::next_line(&mut BufReader::new(text), &mut first)?.is_none() {
            return Ok(());
        }
        let FirstLine { timestamp, payload: meta } =
            jsonl::record(&first).ok_or_else(|| io::Error::other("its first line is no session record"))?;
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
        if !is_compressed {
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

    fn signals(&self, store: &Store, host: &Host) -> Signals {
        let mut signals = Signals { doubt: unseen_databases(store, host), ..Signals::default() };
        match settings::pins(&store.data.join(".codex-global-state.json"), "pinned-thread-ids") {
            Ok(pins) => signals.pinned = Some(pins),
            Err(doubt) => signals.doubt = Some(doubt),
        }
        if store.data.join("session_index.jsonl").exists() {
            let message = "the names of removed threads stay in `session_index.jsonl`, which only Codex can safely \
                           rewrite; it ignores them";
            signals.notices.push(Warning::new("left-by-design", message));
        }
        signals
    }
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
    let config = settings::read(&store.data.join("config.toml")).ok().flatten().unwrap_or_default();
    let is_moved = host.path_var("CODEX_SQLITE_HOME").is_some_and(|folder| folder != store.data)
        || config.lines().any(|line| line.trim_start().starts_with("sqlite_home"));
    is_moved.then(|| "its databases are moved elsewhere by `sqlite_home` or `CODEX_SQLITE_HOME`".to_owned())
}
