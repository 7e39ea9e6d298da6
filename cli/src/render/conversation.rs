//! One session with its messages, for a terminal, as Markdown or as JSON. Each is written as its messages arrive.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use jiff::Timestamp;
use retain_engine::conversation::{Conversation, Message, MessageKind, Share};
use retain_engine::job::Listed;
use retain_engine::report::REPORT_FORMAT;

use super::escape::{json, plain_except};
use super::style::{FAINT, STRONG, paint};
use super::words::{minute, number, size};
use super::{plain, sessions};

/// How much of a tool's input or output, or of a raw record, is shown where it is folded.
const FOLD_LINES: usize = 8;
const FOLD_BYTES: usize = 800;
const MOST_SHARES: usize = 4;
/// In Markdown this makes a block of code, which nothing in the text can end.
const INDENT: &str = "    ";

/// How a conversation is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Form {
    /// For people.
    #[default]
    Table,
    /// For programs. Nothing is folded.
    Json,
    /// For a document.
    Markdown,
}

/// A session to write.
pub(crate) struct Page<'a> {
    session: Listed,
    shares: Vec<Share>,
    conversation: &'a Conversation<'a>,
    now: Timestamp,
}

impl<'a> Page<'a> {
    pub(crate) fn new(session: &Listed, conversation: &'a Conversation<'a>, now: Timestamp) -> Result<Self> {
        let shares = conversation.shares()?;
        let mut session = session.clone();
        session.bytes.get_or_insert_with(|| shares.iter().map(|share| share.bytes).sum());
        Ok(Self { session, shares, conversation, now })
    }

    pub(crate) fn write(&self, out: &mut dyn Write, form: Form, folds: bool) -> Result<()> {
        if form == Form::Json {
            return self.write_json(out);
        }
        self.write_facts(out, form)?;
        let mut body = Body { out, form, folds, is_mid_line: false, room: None, hidden: 0 };
        self.conversation.messages(&mut |message| body.add(&message))?;
        Ok(body.end_message()?)
    }

    fn write_json(&self, out: &mut dyn Write) -> Result<()> {
        let (session, shares) = (json(&self.session), json(&self.shares));
        write!(out, r#"{{"format":{REPORT_FORMAT},"session":{session},"sizes":{shares},"messages":["#)?;
        let mut is_open = false;
        let read = self.conversation.messages(&mut |Message { role, kind, time, text, continues, subagent }| {
            if !continues {
                let (before, role, kind, time) =
                    (if is_open { "\"}," } else { "" }, json(&role), json(&kind), json(&time));
                let subagent = subagent.map_or_else(String::new, |name| format!(r#""subagent":{},"#, json(&name)));
                write!(out, r#"{before}{{"role":{role},"kind":{kind},"time":{time},{subagent}"text":""#)?;
                is_open = true;
            }
            let quoted = json(&text);
            out.write_all(&quoted.as_bytes()[1..quoted.len() - 1])
        });
        writeln!(out, "{}]}}", if is_open { "\"}" } else { "" })?;
        Ok(read?)
    }

    /// Each with its name. What makes the session large comes last, and has none.
    pub(crate) fn facts(&self) -> impl Iterator<Item = (&'static str, String)> {
        let it = &self.session;
        let text = |fact: &Option<retain_engine::session::Text>| fact.as_deref().map(str::to_owned);
        let shares =
            self.shares.iter().take(MOST_SHARES).map(|share| ("", format!("{} in {}", size(share.bytes), share.name)));
        let holds = (!it.holds.is_empty()).then(|| it.holds.join(", "));
        let facts = [
            ("Id", Some(it.id.to_string())),
            ("Store", Some(it.store.to_string())),
            ("Where", it.bundle.as_ref().map(|bundle| format!("{}, in {bundle}", sessions::place(it.whereabouts)))),
            ("Part of", text(&it.parent)),
            ("Project", text(&it.project)),
            ("Branch", text(&it.branch)),
            ("Model", text(&it.model)),
            ("Created", it.created.map(minute)),
            ("Updated", it.updated.map(minute)),
            ("Tokens", it.tokens.filter(|tokens| *tokens > 0).map(number)),
            ("Cost", it.cost.filter(|cost| *cost > 0.0).map(|cost| format!("${cost:.2}"))),
            ("Held by", it.unjudged.as_ref().map(|why| format!("not known: {why}")).or(holds)),
            ("Fate", it.fate.map(|fate| sessions::fate(fate, self.now))),
            ("Size", it.bytes.map(size)),
        ];
        facts.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(shares)
    }

    fn write_facts(&self, out: &mut dyn Write, form: Form) -> io::Result<()> {
        let title = Some(sessions::title(&self.session)).filter(|title| !title.is_empty()).unwrap_or("Untitled");
        let (style, indent) = if form == Form::Markdown {
            writeln!(out, "# {}\n", inline(title))?;
            (Style::new(), INDENT)
        } else {
            writeln!(out, "{}", paint(STRONG, plain(title)))?;
            (FAINT, "")
        };
        self.facts().try_for_each(|(name, value)| writeln!(out, "{indent}{style}{name:8}{style:#} {}", plain(&value)))
    }
}

/// Text for a heading in Markdown, in which nothing is markup.
fn inline(text: &str) -> String {
    let is_markup = |character: char| r"\`*_[]<>&#!|~$@".contains(character);
    plain(text).chars().flat_map(|it| is_markup(it).then_some('\\').into_iter().chain([it])).collect()
}

/// The messages as text. Each is indented below its heading, so that nothing in it can pass for a heading.
struct Body<'a> {
    out: &'a mut dyn Write,
    form: Form,
    folds: bool,
    is_mid_line: bool,
    /// The lines and the bytes that may still be shown of this message, if it is one that is folded.
    room: Option<(usize, usize)>,
    hidden: u64,
}

impl Body<'_> {
    fn add(&mut self, message: &Message) -> io::Result<()> {
        if !message.continues {
            self.end_message()?;
            self.heading(message)?;
            let is_speech = matches!(message.kind, MessageKind::Text | MessageKind::Thinking);
            self.room = (self.folds && !is_speech).then_some((FOLD_LINES, FOLD_BYTES));
        }
        for line in message.text.split_inclusive('\n') {
            let shown = self.fitting(line);
            self.hidden += (line.len() - shown.len()) as u64;
            if !shown.is_empty() {
                let indent = if self.is_mid_line || shown == "\n" { "" } else { INDENT };
                write!(self.out, "{indent}{}", plain_except(shown, &['\n', '\t']))?;
                self.is_mid_line = !shown.ends_with('\n');
            }
        }
        Ok(())
    }

    /// As much of a line as there is room for.
    fn fitting<'t>(&mut self, line: &'t str) -> &'t str {
        let Some((lines, bytes)) = &mut self.room else { return line };
        let shown = &line[..line.floor_char_boundary(if *lines == 0 { 0 } else { *bytes })];
        (*lines, *bytes) = (lines.saturating_sub(1), bytes.saturating_sub(line.len()));
        shown
    }

    fn heading(&mut self, Message { role, kind, time, subagent, .. }: &Message) -> io::Result<()> {
        let (what, style) = match kind {
            MessageKind::Text if role == "user" => ("", AnsiColor::Green.on_default().bold()),
            MessageKind::Text => ("", AnsiColor::Cyan.on_default().bold()),
            MessageKind::Thinking => (" thinks", FAINT),
            MessageKind::Call => (" calls", AnsiColor::Yellow.on_default()),
            MessageKind::Output => (" output", AnsiColor::Yellow.on_default()),
            MessageKind::Raw => (" record", FAINT),
        };
        let place = subagent.as_ref().map(|name| format!(" in {}", plain(name))).unwrap_or_default();
        let note = [place, time.map(|time| format!(", {}", minute(time))).unwrap_or_default()].concat();
        match self.form {
            Form::Markdown => writeln!(self.out, "\n## {}{what}{}\n", inline(role), inline(&note)),
            _ => writeln!(self.out, "\n{}{}", paint(style, format!("{}{what}", plain(role))), paint(FAINT, note)),
        }
    }

    fn end_message(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_mid_line) {
            writeln!(self.out)?;
        }
        let style = if self.form == Form::Markdown { Style::new() } else { FAINT };
        match std::mem::take(&mut self.hidden) {
            0 => Ok(()),
            bytes => writeln!(self.out, "{INDENT}{style}… {} more; `--tools` shows it{style:#}", size(bytes)),
        }
    }
}
