//! The entries of a report's other lists: tables, files, bundles, databases and holds.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::session::Text;

/// A search for the text that a run has erased.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SearchReport {
    /// How many phrases of the erased conversations were looked for.
    pub phrases: u64,
    /// How many files were read.
    pub files: u64,
    /// Where text remains, or may.
    pub remains: Vec<Remnant>,
}

/// A place that an erasure has not cleared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Remnant {
    /// A session or a file.
    pub place: String,
    /// Why text is there, in words.
    pub why: String,
}

impl Remnant {
    pub(crate) fn new(place: impl ToString, why: String) -> Self {
        Self { place: place.to_string(), why }
    }
}

/// The rows that one table loses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TableReport {
    /// The table; `FILE:TABLE` in a database other than the one of sessions.
    pub table: String,
    /// How many rows.
    pub rows: u64,
    /// The sum of the sizes of their values.
    pub bytes: u64,
}

/// The rows of one table that lose a reference.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DetachReport {
    /// The table.
    pub table: String,
    /// The column that is set to NULL.
    pub column: String,
    /// How many rows.
    pub rows: u64,
    /// What that means, where the layout says.
    pub note: Option<String>,
}

/// A file, or a folder taken whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileReport {
    /// Its absolute path.
    pub path: String,
    /// Its size, with all that is in it.
    pub bytes: u64,
    /// Why it goes.
    pub reason: String,
    /// What the layout calls it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<Text>,
    /// The session that it belongs to, if it is one session's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<Text>,
    /// Whether it goes for its age, since nobody claims it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unclaimed: bool,
}

/// A family in the trash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TrashEntry {
    /// The bundle's path.
    pub bundle: String,
    /// The run that trashed it.
    pub run: String,
    /// Its sessions, the root first.
    pub sessions: Vec<Text>,
    /// The root's title. Receipts have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<Text>,
    /// The root's directory.
    pub project: Option<Text>,
    /// The size of the bundle.
    pub bytes: u64,
    /// When it was trashed.
    pub trashed: Timestamp,
    /// When its grace ends; never, if null.
    pub purge: Option<Timestamp>,
    /// Whether it is among the backups, and not in the trash.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backup: bool,
    /// The hold that spares it.
    pub held_by: Option<Text>,
}

/// The size of a database before and after compaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Compacted {
    /// Its path.
    pub path: String,
    /// Its size before the run, with its WAL.
    pub before: u64,
    /// Its size afterwards: estimated in a preview, measured in a run.
    pub after: u64,
}

/// A database that has no room to be compacted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cramped {
    /// What compacting it would do.
    pub(crate) compacted: Compacted,
    /// Its free pages.
    pub(crate) free: u64,
    /// How much more room that takes.
    pub(crate) lacking: u64,
}

/// A hold, and how far it reaches in one store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HoldReport {
    /// Its name.
    pub name: Text,
    /// Why it was placed.
    pub reason: String,
    /// When it ends.
    pub until: Option<Timestamp>,
    /// How many sessions it matches.
    pub sessions: u64,
    /// The sessions in the store that it keeps: those that it matches, and the rest of their families.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Text>,
}

/// A family under a hold of `keep`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeptFamily {
    /// The hold's name.
    pub hold: Text,
    /// Its sessions, the root first.
    pub sessions: Vec<Text>,
}

/// A hold on record that a policy ends sooner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HoldEnd {
    /// Its name.
    pub name: Text,
    /// Its end on record; never, if null.
    pub was: Option<Timestamp>,
    /// Its end in the policy.
    pub until: Option<Timestamp>,
}
