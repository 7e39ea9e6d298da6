//! The dialogs of one session: its conversation, and the confirmation before it is trashed.

use anyhow::Result;
use askama::Template;
use retain_engine::conversation::{Conversation, Message, MessageKind};
use retain_engine::job::{Listed, Whereabouts};
use retain_engine::report::Report;
use retain_engine::{Host, WarningCode};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::render::conversation::Page;
use crate::render::summary::Summary;
use crate::render::{html, sessions, words};
use crate::serve::Server;
use crate::serve::session::{find, trashing};

/// How many messages are sent at once.
const WINDOW: usize = 100;
/// How much of one message is shown. An export has all of it.
const MOST_BYTES: usize = 16 << 10;

/// A session.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::serve) struct Which {
    /// Its whole id.
    id: String,
    /// The name, kind or path of its store.
    store: Option<String>,
    /// Only the messages, from this one on.
    from: Option<usize>,
}

#[derive(Template)]
#[template(path = "live/session.html")]
struct Dialog<'a> {
    session: &'a Listed,
    facts: Vec<(&'static str, String)>,
    messages: Messages,
}

/// A stretch of a conversation.
#[derive(Template)]
#[template(path = "live/messages.html")]
struct Messages {
    /// Each with how many of its bytes are left out.
    shown: Vec<(Message, u64)>,
    from: usize,
    total: usize,
    /// Why the conversation could not be read to its end.
    error: Option<String>,
}

pub(in crate::serve) fn session(server: &Server, host: &Host, which: Which) -> Result<String> {
    let job = server.job(which.store.as_deref(), host)?;
    let session = &find(&job, &which.id, host)?;
    job.open(session, host, |conversation| {
        let messages = Messages::read(conversation, which.from.unwrap_or(0));
        if which.from.is_some() {
            return Ok(html::document(&messages));
        }
        let facts = Page::new(session, conversation, host.now)?.facts().collect();
        Ok(html::document(&Dialog { session, facts, messages }))
    })?
}

impl Dialog<'_> {
    fn is_stored(&self) -> bool {
        self.session.whereabouts == Whereabouts::Store
    }

    fn is_kept_by_hand(&self) -> bool {
        self.session.holds.iter().any(|hold| hold.starts_with("keep:"))
    }
}

impl Messages {
    fn read(conversation: &Conversation, from: usize) -> Self {
        let (mut shown, mut total) = (Vec::<(Message, u64)>::new(), 0_usize);
        let read = conversation.messages(&mut |mut message| {
            total += usize::from(!message.continues);
            if total > from && total - from <= WINDOW {
                let text = std::mem::take(&mut message.text);
                shown.extend((!message.continues).then_some((message, 0)));
                if let Some((message, left_out)) = shown.last_mut() {
                    let room = if *left_out > 0 { 0 } else { MOST_BYTES - message.text.len() };
                    let fits = text.floor_char_boundary(room);
                    message.text += &text[..fits];
                    *left_out += (text.len() - fits) as u64;
                }
            }
            Ok(())
        });
        Self { shown, from, total, error: read.err().map(|error| error.to_string()) }
    }

    fn end(&self) -> usize {
        self.from + self.shown.len()
    }

    fn remaining(&self) -> u64 {
        (self.total - self.end()) as u64
    }
}

/// What a message that is folded is called. What was said is not folded.
fn fold(message: &Message) -> Option<&'static str> {
    match message.kind {
        MessageKind::Text => None,
        MessageKind::Thinking => Some("Thinking"),
        MessageKind::Call => Some("Tool call"),
        MessageKind::Output => Some("Tool output"),
        MessageKind::Raw => Some("Record"),
    }
}

#[derive(Template)]
#[template(path = "live/removal.html")]
struct Removal<'a> {
    summary: Summary<'a>,
    /// Why the session stays unless its protections are lifted.
    protection: Option<String>,
    /// Why it stays even then.
    refusal: Option<String>,
}

pub(in crate::serve) fn removal(server: &Server, host: &Host, which: Which) -> Result<String> {
    let preview = |include_protected| -> Result<(Report, Option<String>)> {
        let remove = trashing(server.job(which.store.as_deref(), host)?, &which.id, include_protected, host)?;
        let report = remove.job.plan(html::FACTS, host);
        let refusal = remove.check(&report).err().map(|refusal| refusal.to_string());
        Ok((report, refusal))
    };
    let (mut report, mut refusal) = preview(false)?;
    let mut protection = None;
    if refusal.is_some() {
        let named = report.stores.iter().flat_map(|store| &store.sessions).find(|it| *it.id == *which.id);
        protection = named.map(|session| session.reason.clone());
        (report, refusal) = preview(true)?;
    }
    Ok(html::document(&Removal { summary: Summary::of(&report), protection, refusal }))
}

impl Removal<'_> {
    fn has_shares(&self) -> bool {
        self.summary.report.has_warning(WarningCode::Shared)
    }
}
