//! What deciding gives: a verdict for each session.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::{Action, Fate};
use crate::session::{SessionIdx, Text, indexed_by_session};

/// The verdicts on one store.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdicts {
    /// One for each session, in the inventory's order.
    pub sessions: Vec<Verdict>,
    /// For each hold that was passed in, how many sessions it matches itself; 0 for one that has ended.
    pub hold_matches: Vec<u64>,
    /// For each rule of the policy, how many families and subagent subtrees it governs.
    pub rule_matches: Vec<u64>,
}

/// What happens to one session, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// What happens.
    pub fate: Fate,
    /// The rule that governs it.
    pub rule: Option<Text>,
    /// Why, as a code.
    pub cause: Cause,
    /// Why, in words, such as `idle 41d, over 14d`. It never quotes a title.
    pub reason: String,
    /// Where the root of its whole family is in the inventory.
    pub family: usize,
    /// The first live hold on any member of its family, whatever the cause.
    pub held_by: Option<Text>,
    /// Whether it stays although it is past a window, kept by neither a hold nor a `keep`.
    pub overdue: bool,
    /// The next action that falls due if nothing changes.
    pub next: Option<Due>,
    /// The removal that follows `next`, where that is `archive`.
    pub then: Option<Due>,
    /// When it will first be trashed or deleted if nothing changes; `None` if never, or if no date can be given.
    pub removal: Option<Timestamp>,
}

indexed_by_session!(Verdict);

impl Verdict {
    /// The root of its whole family.
    pub(crate) fn root(&self) -> SessionIdx {
        SessionIdx::new(self.family)
    }
}

/// An action, and when it falls due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Due {
    /// The action.
    pub action: Action,
    /// It is due after this moment.
    pub at: Timestamp,
}

/// Why a session has its fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// It is past a window.
    Expired,
    /// Its rule's families are over their size.
    OverBudget,
    /// No action is due yet.
    NotDue,
    /// No rule matches it.
    NoRule,
    /// A `keep` line exempts it.
    Kept,
    /// A hold covers its family.
    Held,
    /// It is due for the archive and is there already.
    AlreadyArchived,
    /// It is due for the archive, and its kind has none.
    NoArchive,
    /// A member of its family is in use.
    Active,
    /// A member of its family was touched within the hour.
    Recent,
    /// A member of its family is pinned.
    Pinned,
    /// A member of its family has a remote copy.
    Shared,
    /// A member of its family has not ended.
    Open,
    /// A member of its family is the only evidence of a long-term memory.
    MemorySource,
    /// A session that stays cannot be resumed without it.
    Needed,
    /// Its store cannot give it up.
    Blocked,
    /// A fact could not be read, or a condition failed.
    Unknown,
    /// It was due, and the run left it for a later one.
    Deferred,
}
