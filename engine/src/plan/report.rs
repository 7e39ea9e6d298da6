//! The report: the one type that `plan` and `apply` print.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decide::{Cause, Due};
use crate::policy::Action;
use crate::session::Text;

/// The format number of reports, saved plans and receipts.
pub const REPORT_FORMAT: u32 = 1;

/// What a policy does to its stores: a preview, or the record of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The format number.
    pub format: u32,
    /// The moment that ages are measured from.
    pub now: Timestamp,
    /// Whether this happened, or is a preview.
    pub applied: bool,
    /// Whether `now` is in the future. A forecast cannot be applied.
    pub forecast: bool,
    /// Whether the run was asked to stop before it had finished.
    pub interrupted: bool,
    /// The id of the run, once it has happened.
    pub run: Option<String>,
    /// One entry for each store found. A `store` line can find several.
    pub stores: Vec<StoreReport>,
    /// Stores that were looked for and are absent.
    pub notes: Vec<String>,
    /// The sums over all stores.
    pub totals: Totals,
}

/// What happens in one store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StoreReport {
    /// The name of the policy's `store` line.
    pub name: Text,
    /// The kind of store.
    pub kind: Text,
    /// Its database of sessions, or else its data directory.
    pub path: String,
    /// Why it could not be read or changed. The other stores still run.
    pub error: Option<String>,
    /// Every session, by id.
    pub sessions: Vec<SessionReport>,
    /// Every row that goes, cascades and trims included.
    pub tables: Vec<TableReport>,
    /// Rows that stay and lose their reference to what goes.
    pub detached: Vec<DetachReport>,
    /// Files and folders that go, by path.
    pub files: Vec<FileReport>,
    /// Trash bundles that go for good.
    pub purges: Vec<TrashEntry>,
    /// The holds that bind this store.
    pub holds: Vec<HoldReport>,
    /// Set when more sessions go than the limit allows.
    pub over_limit: Option<String>,
    /// What becomes of the databases' free pages.
    pub compaction: Option<String>,
    /// What the operator should know.
    pub warnings: Vec<Warning>,
    /// The sums for this store.
    pub totals: Totals,
}

/// The fate of one session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SessionReport {
    /// The agent's own id for it.
    pub id: Text,
    /// What happens to it.
    pub action: Action,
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
    /// Whether it stays although it is past its window, kept by neither a hold nor a `keep`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overdue: bool,
    /// Whether it stays and loses its redundant rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trimmed: bool,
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
    /// The hold that spares it.
    pub held_by: Option<Text>,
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
}

/// Something that the operator should know.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    /// A stable name for this kind of warning.
    pub code: String,
    /// What happened, and what to do.
    pub message: String,
}

/// Sums over a store or a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    /// Sessions that stay as they are, or are trimmed.
    pub kept: u64,
    /// Sessions archived.
    pub archived: u64,
    /// Sessions trashed.
    pub trashed: u64,
    /// Sessions deleted.
    pub deleted: u64,
    /// Sessions trimmed.
    pub trimmed: u64,
    /// Sessions that stay although they are past their window.
    pub overdue: u64,
    /// Trash bundles purged.
    pub purged: u64,
    /// Rows that go.
    pub rows: u64,
    /// Files and folders that go.
    pub files: u64,
    /// The recorded cost of the sessions that go, in US dollars.
    pub cost: f64,
    /// The recorded tokens of the sessions that go.
    pub tokens: u64,
    /// The size of the rows, files and bundles that go.
    pub bytes_freed: u64,
    /// What the disk gets back, new bundles not counted: estimated in a preview, measured in a run.
    pub bytes_returned: u64,
    /// Free pages that stay inside databases until they are compacted.
    pub bytes_waiting: u64,
    /// The most that the run's bundles can take.
    pub bytes_needed: u64,
}
