//! What a report says about one session.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decide::{Cause, Due, Verdict};
use crate::policy::{Action, Fate};
use crate::session::{Inventory, Session, Text, indexed_by_session};

/// The fate of one session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SessionReport {
    /// The agent's own id for it.
    pub id: Text,
    /// What happens to it.
    pub action: Action,
    /// How long the trash keeps it. A trashed session without this is never purged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<SignedDuration>,
    /// Whether it is deleted with every trace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erase: bool,
    /// The rule that governs it.
    pub rule: Option<Text>,
    /// Why, in words.
    pub reason: String,
    /// Why, as a code.
    pub cause: Cause,
    /// Its title. Receipts have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<Text>,
    /// The directory that it worked in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<Text>,
    /// The root of its family, if that is another session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<Text>,
    /// Its last activity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updated: Option<Timestamp>,
    /// The size of its rows and files: given for every session that goes, and for the others where it was needed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// The next action that falls due if nothing changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Due>,
    /// The removal that follows `next`, where that is `archive`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub then: Option<Due>,
    /// Whether it stays although it is past its window, kept by neither a hold nor a `keep`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overdue: bool,
    /// Whether it stays and loses its redundant rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trimmed: bool,
    /// Whether it stays and is copied to the backups.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backed_up: bool,
}

indexed_by_session!(SessionReport);

impl SessionReport {
    /// What a verdict says about a session of `inventory`.
    pub fn new(inventory: &Inventory, session: &Session, verdict: Verdict) -> Self {
        let root = &inventory.sessions[verdict.family].id;
        Self {
            id: session.id.clone(),
            action: verdict.fate.action(),
            grace: if let Fate::Trash { grace } = verdict.fate { grace } else { None },
            erase: verdict.fate == Fate::Delete { erase: true },
            rule: verdict.rule,
            reason: verdict.reason,
            cause: verdict.cause,
            title: session.title.known().cloned(),
            project: session.project.known().cloned(),
            family: (*root != session.id).then(|| root.clone()),
            updated: session.updated.known().copied(),
            bytes: session.bytes.known().copied(),
            next: verdict.next,
            then: verdict.then,
            overdue: verdict.overdue,
            trimmed: false,
            backed_up: false,
        }
    }

    /// Its action, with the options.
    pub(crate) fn fate(&self) -> Fate {
        match self.action {
            Action::Keep => Fate::Keep,
            Action::Archive => Fate::Archive,
            Action::Trash => Fate::Trash { grace: self.grace },
            Action::Delete => Fate::Delete { erase: self.erase },
        }
    }

    /// Leaves a session that was due as it is.
    pub(crate) fn defer(&mut self, why: &str) {
        self.reason = format!("due for {}, but {why}", self.action);
        self.action = Action::Keep;
        self.cause = Cause::Deferred;
        self.overdue = true;
        self.grace = None;
        self.erase = false;
    }
}
