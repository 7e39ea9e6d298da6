//! Wave: transcripts of JSON lines, and the settings of its own cleanup.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use sha2::Sha256;

use super::{Agent, jsonl, settings};
use crate::error::IfValid;
use crate::fs::dir::is_same_file;
use crate::host::Host;
use crate::policy::Kind;
use crate::session::FactName::{Branch, Bytes, Created, Messages, Project, Repo, Subagent, Title, Tokens, Updated};
use crate::session::{Fact, FactSet, Session, Text};
use crate::sqlite::hex_digest;
use crate::store::Store;
use crate::store::adapter::{AgentAdapter, OwnCleanup, Sweep, Transcript};

pub(super) static AGENT: Agent = Agent::new(
    Kind {
        name: "wave",
        facts: FactSet::of(&[Title, Project, Repo, Branch, Created, Updated, Bytes, Messages, Tokens, Subagent]),
        archives: false,
        trims: false,
        native: true,
    },
    include_str!("wave.kdl"),
    &Wave,
);

const SUBAGENT_PREFIX: &str = "subagent-";
const SNAPSHOTS: &str = "file-history";
const PERIOD: &str = "cleanupPeriodDays";
const DEFAULT_PERIOD_DAYS: f64 = 30.0;

struct Wave;

/// The header, or a message.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    #[serde(borrow)]
    workdir: Option<Cow<'a, str>>,
    #[serde(borrow)]
    git_branch: Option<Cow<'a, str>>,
    created_at: Option<&'a str>,
    timestamp: Option<&'a str>,
    is_meta: Option<bool>,
    #[serde(borrow)]
    blocks: Option<&'a RawValue>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Usage {
    total_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct Block {
    content: Option<jsonl::Lossy>,
}

/// What the records read so far add up to.
struct Reading<'a> {
    session: &'a mut Session,
    created: Option<Timestamp>,
    /// Whether a line is no record, and so may have been any number of messages.
    has_torn: bool,
    messages: u64,
    tokens: u64,
}

impl Reading<'_> {
    /// Where nothing is counted and there is a title, a message has nothing to add but its time, its first key.
    fn skim(&mut self, line: &[u8]) {
        match leading_timestamp(line) {
            time @ Some(_) if self.session.title != Fact::NotApplicable => self.session.add_turn(time),
            _ => self.add(line),
        }
    }

    fn add(&mut self, line: &[u8]) {
        let Some(record) = jsonl::record::<Record>(line) else {
            self.messages += u64::from(line.is_empty());
            self.has_torn |= !line.trim_ascii().is_empty();
            self.session.lacks_turns |= !line.trim_ascii().is_empty();
            // It may have been the first prompt.
            if self.session.title == Fact::NotApplicable && line != b"\n" {
                self.session.title = Fact::Unknown;
            }
            return;
        };
        let session = &mut *self.session;
        if let Some(workdir) = record.workdir {
            session.project = Fact::Known(workdir.into());
            session.branch = Fact::or_not_applicable(record.git_branch.map(Into::into));
        }
        if session.title == Fact::NotApplicable && record.is_meta != Some(true) {
            session.title = Fact::or_not_applicable(record.blocks.and_then(title));
        }
        let time = jsonl::time(record.timestamp);
        session.add_turn(time);
        self.created = self.created.or_else(|| jsonl::time(record.created_at)).or(time);
        self.messages += u64::from(record.blocks.is_some());
        self.tokens = self.tokens.saturating_add(record.usage.and_then(|usage| usage.total_tokens).unwrap_or(0));
    }
}

/// The first text among a message's blocks.
fn title(blocks: &RawValue) -> Option<Text> {
    let blocks = jsonl::record::<Vec<Block>>(blocks.get().as_bytes())?;
    blocks.into_iter().find_map(|block| jsonl::title(&block.content?.0))
}

impl AgentAdapter for Wave {
    fn aliases(&self, id: &str, _transcripts: &[&OsStr]) -> Vec<String> {
        id.strip_prefix(SUBAGENT_PREFIX).map(str::to_owned).into_iter().collect()
    }

    fn describe(&self, transcript: Transcript, wanted: FactSet, session: &mut Session) -> io::Result<()> {
        // Transcripts from before headers existed say nothing about where they ran.
        session.project = Fact::Unknown;
        session.branch = Fact::Unknown;
        let counts = wanted.contains(Messages) || wanted.contains(Tokens);
        let mut reading = Reading { session, created: None, has_torn: false, messages: 0, tokens: 0 };
        if counts {
            jsonl::lines(&transcript.file, |line| reading.add(line))?;
        } else {
            let mut has_title = false;
            let is_whole = jsonl::ends_apart(&transcript, |line, is_tail| {
                reading.skim(line);
                has_title |= !is_tail && reading.session.title != Fact::NotApplicable;
            })?;
            // The first prompt may be in what was skipped.
            if !is_whole && !has_title {
                reading.session.title = Fact::Unknown;
            }
        }
        let Reading { session, created, has_torn, messages, tokens } = reading;
        let counts = counts && !has_torn;
        session.created = Fact::or_unknown(created);
        session.messages = Fact::or_unknown(counts.then_some(messages));
        session.tokens = Fact::or_unknown(counts.then_some(tokens));
        // Where no record could be read, finding nothing does not show that there is nothing.
        if created.is_none() && transcript.bytes > 0 {
            for fact in [Title, Messages, Tokens] {
                session.set(fact, Fact::Unknown);
            }
        }
        session.subagent = Fact::Known(transcript.name.as_encoded_bytes().starts_with(SUBAGENT_PREFIX.as_bytes()));
        Ok(())
    }

    fn project_folder(&self, project: &str) -> Option<String> {
        let words: Vec<_> = project.strip_prefix('/')?.split_whitespace().collect();
        let name = words.join("_").replace(['/', '\\'], "-");
        let units: Vec<_> = name.encode_utf16().collect();
        if units.len() <= 200 {
            return Some(name);
        }
        Some(format!("{}-{}", String::from_utf16_lossy(&units[..191]), &hex_digest::<Sha256>(project.as_bytes())[..8]))
    }

    /// A process keeps the snapshots of all its sessions in the folder of its first. Without its snapshot, a rewind
    /// deletes the user's file.
    fn shared_folder(&self) -> Option<&'static str> {
        Some(SNAPSHOTS)
    }

    fn shared_entries(&self, transcript: File) -> io::Result<BTreeSet<String>> {
        const CHUNK: u64 = 1 << 20;
        /// Room for the folder's name and for an entry's, so that each path is whole in some chunk.
        const OVERLAP: usize = 512;
        let (finder, mut names, mut text) = (Finder::new(SNAPSHOTS), BTreeSet::new(), Vec::with_capacity(1 << 16));
        let mut read = (&transcript).take(CHUNK).read_to_end(&mut text)?;
        if !matches!(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii_start(), [] | [b'{', ..]) {
            return Err(io::Error::other("it does not begin with a record"));
        }
        while read > 0 {
            names.extend(finder.find_iter(&text).filter_map(|at| next_folder(&text[at + SNAPSHOTS.len()..])));
            text.drain(..text.len().saturating_sub(OVERLAP));
            read = (&transcript).take(CHUNK).read_to_end(&mut text)?;
        }
        Ok(names)
    }

    /// A project's settings count for the runner's own store. For another's they can only lengthen the window.
    fn own_cleanup(&self, store: &Store, host: &Host) -> OwnCleanup {
        let project = host.cwd.join(".wave");
        let files =
            [store.data.join("settings.json"), project.join("settings.json"), project.join("settings.local.json")];
        let here = cleanup_by(&files);
        if host.path_var("HOME").is_some_and(|home| is_same_file(&home.join(".wave"), &store.data)) {
            return here;
        }
        let theirs = cleanup_by(&files[..1]);
        if here.window.is_none_or(|window| theirs.window.is_some_and(|theirs| window >= theirs)) {
            here
        } else {
            theirs
        }
    }
}

/// The cleanup under these files of settings, of which the user's is first and the last wins.
fn cleanup_by(files: &[PathBuf]) -> OwnCleanup {
    let mut merged = Map::new();
    let mut deciding = &files[0];
    let mut corrupt = None;
    let mut has_sound_file = false;
    for file in files {
        match settings::read_object(file) {
            Ok(None) => {}
            Ok(Some(scope)) => {
                has_sound_file = true;
                if scope.contains_key(PERIOD) {
                    deciding = file;
                }
                merge(&mut merged, scope);
            }
            Err(error) => corrupt = Some(error.to_string()),
        }
    }
    let days = match merged.get(PERIOD) {
        None => Some(DEFAULT_PERIOD_DAYS),
        Some(days) => settings::whole_days(days).filter(|_| is_valid(&merged)),
    };
    let window = days.and_then(settings::window);
    // Wave runs on whatever it could read, even when the corrupt file held a longer period.
    let sweep = window.filter(|_| corrupt.is_none() || has_sound_file).map(|after| Sweep {
        after,
        most: None,
        counts_from: |session| session.updated.known().copied(),
        remedy: format!("set `{PERIOD}` to 0 in `{}`", deciding.display()),
        is_certain: true,
    });
    let is_unread = corrupt.is_some();
    let window = window.filter(|_| !is_unread);
    let cause = corrupt.unwrap_or_else(|| {
        if is_valid(&merged) {
            settings::no_days(PERIOD, deciding)
        } else {
            format!("`{PERIOD}` is set beside a setting that Wave finds invalid")
        }
    });
    OwnCleanup { window, cause, sweeps: Vec::from_iter(sweep), decided: false, is_unread }
}

/// The folder in `/NAME/…`, the rest of a path in JSON, which may escape its slashes.
fn next_folder(rest: &[u8]) -> Option<String> {
    let is_slash = |byte: &u8| matches!(byte, b'/' | b'\\');
    let name = &rest[rest.iter().position(|byte| !is_slash(byte)).filter(|slashes| *slashes > 0)?..];
    Some(String::from_utf8_lossy(&name[..name.iter().take(256).position(is_slash)?]).into_owned())
}

fn leading_timestamp(line: &[u8]) -> Option<Timestamp> {
    let value = line.strip_prefix(br#"{"timestamp":""#)?;
    jsonl::time(str::from_utf8(&value[..memchr::memchr(b'"', value)?]).if_valid())
}

/// A later scope wins, key by key.
fn merge(merged: &mut Map<String, Value>, scope: Map<String, Value>) {
    for (key, value) in scope {
        match (merged.get_mut(&key), value) {
            (Some(Value::Object(earlier)), Value::Object(later)) => earlier.extend(later),
            (_, value) => {
                merged.insert(key, value);
            }
        }
    }
}

/// Whether Wave accepts the settings other than the period.
fn is_valid(settings: &Map<String, Value>) -> bool {
    const MODES: [&str; 5] = ["default", "bypassPermissions", "acceptEdits", "plan", "dontAsk"];
    let permission = |key: &str| settings.get("permissions").and_then(|permissions| permissions.get(key));
    let is_strings = |list: &Value| list.as_array().is_some_and(|list| list.iter().all(Value::is_string));
    ["hooks", "enabledPlugins", "permissions", "models"]
        .iter()
        .all(|key| settings.get(*key).is_none_or(Value::is_object))
        && ["allow", "deny"].iter().all(|key| permission(key).is_none_or(is_strings))
        && permission("permissionMode").is_none_or(|mode| mode.as_str().is_some_and(|mode| MODES.contains(&mode)))
        && settings.get("autoMemoryEnabled").is_none_or(Value::is_boolean)
}
