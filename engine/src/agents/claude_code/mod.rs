//! Claude Code and its transcripts of JSON lines.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io::{self, Seek};
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Agent;
use super::jsonl::{self, Lossy};
use super::uuid::is_uuid;
use crate::error::{IoContext, Result};
use crate::fs::FileType;
use crate::fs::dir::{Dir, Visit};
use crate::host::Host;
use crate::layout::FileRole;
use crate::policy::Kind;
use crate::session::FactName::{Archived, Branch, Cost, Messages, Model, Open, ProjectId, Shared, Tags, Title, Tokens};
use crate::session::{Fact, FactSet, Link, LinkKind, Session, Text};
use crate::store::Store;
use crate::store::adapter::{AgentAdapter, OwnCleanup, Signals, Ties, Transcript};

mod cleanup;
mod running;

pub(super) static AGENT: Agent = Agent::new(
    Kind {
        name: "claude-code",
        facts: FactSet::LOCAL.without(ProjectId).without(Cost).without(Archived).without(Shared).without(Open),
        archives: false,
        trims: false,
        native: true,
    },
    include_str!("../claude_code.kdl"),
    &ClaudeCode,
);

const DESKTOP: &str = "claude-desktop";

struct ClaudeCode;

/// The top-level keys of a record. The same names occur inside tool inputs, where they mean nothing.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    #[serde(rename = "type")]
    kind: Option<&'a str>,
    timestamp: Option<&'a str>,
    session_id: Option<&'a str>,
    entrypoint: Option<&'a str>,
    is_sidechain: Option<bool>,
    is_meta: Option<bool>,
    #[serde(borrow)]
    cwd: Option<Cow<'a, str>>,
    #[serde(borrow)]
    git_branch: Option<Cow<'a, str>>,
    custom_title: Option<Lossy>,
    ai_title: Option<Lossy>,
    last_prompt: Option<Lossy>,
    summary: Option<Lossy>,
    tag: Option<Lossy>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Prompt<'a> {
    /// A text, or a list of blocks.
    #[serde(borrow)]
    content: &'a RawValue,
}

#[derive(Deserialize)]
struct Block {
    text: Option<Lossy>,
}

#[derive(Deserialize)]
struct Reply<'a> {
    id: Option<&'a str>,
    model: Option<&'a str>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Usage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

/// What the records read so far add up to.
#[derive(Default)]
struct Reading {
    session: Session,
    /// Whether they are all that the transcript has.
    is_whole: bool,
    /// What can stand for a title, from the strongest: the user's, the model's, the last prompt, a summary.
    titles: [Option<Text>; 4],
    /// The title of last resort.
    first_prompt: Option<Text>,
    tag: Option<Text>,
    /// Whether the user's last title, or tag, may be in a line that is no record.
    title_is_torn: bool,
    tag_is_torn: bool,
    /// The strongest of `titles` that such a line may hold, where the first prompt comes after them all.
    torn_title: Option<usize>,
    /// Whether there is such a line, which may have been any number of messages.
    has_torn: bool,
    /// Whether such a line, with no whole record after it, may name another branch.
    branch_is_torn: bool,
    /// Whether such a line breaks off within a directory.
    cwd_is_torn: bool,
    /// Whether such a line, with no whole turn after it, may be Desktop's.
    entrypoint_is_torn: bool,
    first_entrypoint_is_torn: bool,
    /// How many records say where they were written.
    entrypoints: u64,
    last_entrypoint_is_desktop: bool,
    last_cwd: Text,
    last_reply: String,
    messages: u64,
    tokens: u64,
}

impl Reading {
    fn of_whole(transcript: &Transcript) -> io::Result<Self> {
        let mut reading = Self { is_whole: true, ..Self::default() };
        (&transcript.file).rewind()?;
        jsonl::lines(&transcript.file, |line| reading.add(line))?;
        Ok(reading)
    }

    /// `None` if long records hide the first turn or the last. Those say where it ran, and whether that was Desktop.
    fn of_ends(transcript: &Transcript) -> io::Result<Option<Self>> {
        let mut reading = Self::default();
        let (mut entrypoints, mut messages, mut has_project) = (0, 0, false);
        reading.is_whole = jsonl::ends_apart(transcript, |line, is_tail| {
            reading.add(line);
            if !is_tail {
                (entrypoints, messages) = (reading.entrypoints, reading.messages);
                has_project = reading.session.project.known().is_some();
            }
        })?;
        let has_first = has_project && entrypoints > 0 && messages > 0;
        let has_last = reading.entrypoints > entrypoints && reading.messages > messages;
        Ok((reading.is_whole || (has_first && has_last)).then_some(reading))
    }

    fn describe(self, session: &mut Session) {
        let Self { session: read, is_whole, .. } = self;
        let if_said = |fact: Fact<Text>| if fact == Fact::Unknown && is_whole { Fact::NotApplicable } else { fact };
        let started_in_desktop = read.source.known().is_some_and(|source| **source == *DESKTOP);
        let is_pinned = started_in_desktop || self.last_entrypoint_is_desktop;
        session.pinned = Fact::or_unknown((is_pinned || !self.entrypoint_is_torn).then_some(is_pinned));
        let strongest = self.titles.iter().position(Option::is_some).unwrap_or(self.titles.len());
        let title_is_torn = self.title_is_torn || self.torn_title.is_some_and(|torn| torn <= strongest);
        session.is_named_by_user = self.titles[0].is_some() || self.title_is_torn;
        let title = self.titles.into_iter().flatten().next().or(self.first_prompt);
        session.title = if title_is_torn { Fact::Unknown } else { Fact::or_not_applicable(title) };
        session.tags = Fact::or_unknown((is_whole && !self.tag_is_torn).then(|| Arc::from_iter(self.tag)));
        session.messages = Fact::or_unknown((is_whole && !self.has_torn).then_some(self.messages));
        session.tokens = Fact::or_unknown((is_whole && !self.has_torn).then_some(self.tokens));
        session.subagent = Fact::Known(read.subagent == Fact::Known(true));
        session.source = if_said(read.source);
        session.model = if_said(read.model);
        session.branch = if self.branch_is_torn { Fact::Unknown } else { if_said(read.branch) };
        session.project = if self.cwd_is_torn { Fact::Unknown } else { read.project };
        session.elsewhere = read.elsewhere;
        session.created = read.created;
        session.last_turn = read.last_turn;
        session.lacks_turns = read.lacks_turns;
        session.links = read.links;
    }

    fn add(&mut self, line: &[u8]) {
        let Some(record) = jsonl::record::<Record>(line) else { return self.add_torn(line) };
        let session = &mut self.session;
        let time = jsonl::time(record.timestamp);
        keep_first(&mut session.created, time);
        if let Some(cwd) = record.cwd.filter(|cwd| **cwd != *self.last_cwd) {
            self.last_cwd = cwd.into();
            keep_first(&mut session.project, Some(self.last_cwd.clone()));
            session.add_workplaces([self.last_cwd.clone()]);
        }
        keep_first(&mut session.source, record.entrypoint.map(Text::from));
        if session.subagent == Fact::Unknown {
            session.subagent = Fact::Known(record.is_sidechain == Some(true));
            let parent = record.session_id.filter(|_| record.is_sidechain == Some(true));
            session.links.extend(parent.map(|to| Link { kind: LinkKind::SubagentOf, to: to.into() }));
        }
        self.branch_is_torn &= record.git_branch.is_none();
        if let Some(branch) = record.git_branch
            && session.branch.known().is_none_or(|known| **known != *branch)
        {
            session.branch = Fact::or_not_applicable((!branch.is_empty()).then(|| branch.into()));
        }
        if let Some(entrypoint) = record.entrypoint {
            // The first entrypoint pins for good, so doubt about that one never ends.
            self.entrypoint_is_torn &= !self.first_entrypoint_is_torn;
            self.entrypoints += 1;
            self.last_entrypoint_is_desktop = entrypoint == DESKTOP;
        }
        self.title_is_torn &= record.custom_title.is_none();
        let titles = [record.custom_title, record.ai_title, record.last_prompt, record.summary];
        for (title, said) in self.titles.iter_mut().zip(titles) {
            if let Some(Lossy(said)) = said {
                *title = jsonl::title(&said);
            }
        }
        let message = record.message.map_or(&b""[..], |message| message.get().as_bytes());
        match record.kind {
            Some("tag") => {
                self.tag = record.tag.map(|Lossy(tag)| Text::from(tag)).filter(|tag| !tag.is_empty());
                self.tag_is_torn = false;
                return;
            }
            Some("user") if self.first_prompt.is_none() && record.is_meta != Some(true) => {
                self.first_prompt = prompt(message);
            }
            Some("user") => {}
            Some("assistant") => self.add_reply(message),
            _ => return,
        }
        self.messages += 1;
        self.session.add_turn(time);
    }

    /// A write that was cut short shares its line with the next record.
    fn add_torn(&mut self, line: &[u8]) {
        let has = |text: &str| memchr::memmem::find(line, text.as_bytes()).is_some();
        // A crash can leave zeros in the place of any number of records.
        let has_hole = has("\0");
        self.title_is_torn |= has_hole || has(r#""customTitle""#);
        self.tag_is_torn |= has_hole || has(r#""tag""#);
        let is_first_prompt = self.first_prompt.is_none() && has(r#""user""#);
        let titles = [false, has(r#""aiTitle""#), has(r#""lastPrompt""#), has(r#""summary""#), is_first_prompt];
        self.torn_title = self.torn_title.into_iter().chain(titles.iter().position(|is_there| *is_there)).min();
        for cwd in jsonl::salvage(line, r#""cwd""#) {
            self.cwd_is_torn |= cwd.is_none();
            keep_first(&mut self.session.project, cwd.clone());
            self.session.add_workplaces(cwd);
        }
        // An empty directory stands for an unknown one.
        self.session.add_workplaces(has_hole.then(Text::default));
        self.branch_is_torn |= has_hole
            || jsonl::salvage(line, r#""gitBranch""#)
                .any(|said| said.is_none() || said.as_ref() != self.session.branch.known());
        self.has_torn |= !line.trim_ascii().is_empty();
        self.session.lacks_turns |= !line.trim_ascii().is_empty();
        if has_hole || jsonl::salvage(line, r#""entrypoint""#).any(|said| said.is_none_or(|said| *said == *DESKTOP)) {
            self.entrypoint_is_torn = true;
            self.first_entrypoint_is_torn |= self.entrypoints == 0;
        }
        self.messages += u64::from(line.is_empty());
    }

    /// One reply can take several records, each with the usage of the whole.
    fn add_reply(&mut self, message: &[u8]) {
        let Some(reply) = jsonl::record::<Reply>(message).filter(|reply| reply.id != Some(&self.last_reply)) else {
            return;
        };
        reply.id.unwrap_or_default().clone_into(&mut self.last_reply);
        if let Some(model) = reply.model.filter(|model| !model.starts_with('<')) {
            self.session.model = Fact::Known(model.into());
        }
        let counts = reply.usage.into_iter().flat_map(|usage| [usage.input_tokens, usage.output_tokens]).flatten();
        self.tokens = counts.fold(self.tokens, u64::saturating_add);
    }
}

fn keep_first<T>(fact: &mut Fact<T>, value: Option<T>) {
    if let (None, Some(value)) = (fact.known(), value) {
        *fact = Fact::Known(value);
    }
}

/// The text of a user's message, unless it is a tool's result or a command's markup.
fn prompt(message: &[u8]) -> Option<Text> {
    let content = jsonl::record::<Prompt>(message)?.content.get().as_bytes();
    let in_blocks = || jsonl::record::<Vec<Block>>(content)?.into_iter().find_map(|block| block.text);
    let Lossy(text) = jsonl::record(content).or_else(in_blocks)?;
    jsonl::title(&text).filter(|title| !title.starts_with('<'))
}

impl AgentAdapter for ClaudeCode {
    /// A UUID, or a subagent from before those moved into their session's folder.
    fn is_session(&self, id: &str) -> bool {
        is_uuid(id.as_bytes()) || id.starts_with("agent-")
    }

    fn looks_like_an_id(&self, name: &str) -> bool {
        is_uuid(name.as_bytes())
    }

    /// A fork links to the transcripts of its base's subagents.
    fn transcripts_need_each_other(&self) -> bool {
        true
    }

    fn describe(&self, transcript: Transcript, wanted: FactSet, session: &mut Session) -> io::Result<()> {
        // A title, a tag or a change of directory can be anywhere in the file.
        let needs_all = [Title, Tags, Messages, Tokens, Model, Branch].into_iter().any(|fact| wanted.contains(fact))
            || wanted.includes(FactSet::ELSEWHERE);
        let from_ends = if needs_all { None } else { Reading::of_ends(&transcript)? };
        let reading = match from_ends {
            Some(reading) => reading,
            None => Reading::of_whole(&transcript)?,
        };
        // The first record of any type settles `subagent`. Without one, neither the last turn nor a pin is known.
        if reading.session.subagent == Fact::Unknown && transcript.bytes > 0 {
            return Err(io::Error::other("none of its lines is a record"));
        }
        reading.describe(session);
        Ok(())
    }

    /// A subagent can be sent to any directory. A worktree that is made for one stands for its checkout, since it is soon gone.
    fn workplaces_in(&self, folder: &Dir, name: &OsStr) -> Result<Vec<Text>> {
        let mut found = Vec::new();
        folder.walk(name, &mut |Visit { parent, name, meta }| {
            let bytes = name.as_encoded_bytes();
            if meta.kind == FileType::RegularFile && bytes.starts_with(b"agent-") && bytes.ends_with(b".jsonl") {
                let reading = Reading::of_whole(&Transcript::open(parent, name)?);
                let Reading { session, cwd_is_torn, .. } = reading.io_context("read", parent.path().join(name))?;
                let checkout = |cwd: Text| cwd.split("/.claude/worktrees/").next().unwrap_or_default().into();
                found.extend(session.projects().map(checkout).chain(cwd_is_torn.then(Text::default)));
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn shape_of_activity(&self) -> Option<FileType> {
        Some(FileType::Directory)
    }

    /// A subagent's own transcript names its parent, and a fork's folder can link into that of its original.
    fn ties_of_unread(&self, path: &Path) -> Ties {
        match path.file_name().unwrap_or_default().as_encoded_bytes() {
            name if name.starts_with(b"agent-") => Ties::Beside(FileRole::Transcript),
            name if is_uuid(name) => Ties::Beside(FileRole::Activity),
            _ => Ties::None,
        }
    }

    fn signals(&self, store: &Store, host: &Host) -> Result<Signals> {
        Ok(Signals { active: running::sessions(&store.data, host)?, ..Signals::default() })
    }

    /// A long name is cut, and ends in a hash of the path in base 36. Some builds use another hash.
    fn project_folder(&self, project: &str) -> Option<String> {
        let plain = |unit| char::from_u32(u32::from(unit)).filter(char::is_ascii_alphanumeric).unwrap_or('-');
        let name: String = project.encode_utf16().map(plain).collect();
        if name.len() <= 200 {
            return Some(name);
        }
        let hash = project.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        let rests = std::iter::successors(Some(hash.unsigned_abs()), |rest| Some(rest / 36).filter(|rest| *rest > 0));
        let digits: Vec<_> = rests.filter_map(|rest| char::from_digit(rest % 36, 36)).collect();
        Some(format!("{}-{}", &name[..200], String::from_iter(digits.iter().rev())))
    }

    fn own_cleanup(&self, store: &Store, host: &Host) -> OwnCleanup {
        cleanup::read(&store.data, host)
    }
}
