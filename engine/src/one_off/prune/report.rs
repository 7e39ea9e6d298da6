//! The report of `prune`, in the shape and the words that scripts written for Zuno's own command expect.

use schemars::JsonSchema;
use serde::Serialize;

use crate::error::Result;
use crate::report::TableReport;
use crate::session::Text;
use crate::sqlite::Database;

/// What a prune selects, or did.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct PruneReport {
    /// What was asked for.
    pub action: PruneAction,
    /// The sessions that it takes, sorted.
    pub selected_session_ids: Vec<Text>,
    /// Sessions that are old enough and stay.
    pub excluded: Vec<Excluded>,
    /// The rows of the selected sessions.
    pub database: Rows,
    /// The files that go.
    pub artifacts: Artifacts,
    /// How many sessions were changed; 0 in a preview.
    pub changed_sessions: u64,
    /// What the operator should know.
    pub warnings: Vec<String>,
}

/// What a prune was asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PruneAction {
    /// Nothing.
    Preview,
    /// Set the archive marker.
    Archive {
        /// The marker's time, in Unix milliseconds.
        at_ms: i64,
    },
    /// Move to the trash.
    Trash,
    /// Remove for good.
    Delete,
}

/// A session that is old enough and stays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Excluded {
    /// Its id.
    pub session_id: Text,
    /// Why it stays.
    pub reasons: Vec<String>,
}

/// The rows of the selected sessions.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Rows {
    /// Table by table.
    pub tables: Vec<TableReport>,
    /// All of them.
    pub total_rows: u64,
    /// Their size.
    pub total_bytes: u64,
    /// What the sessions cost, in US dollars.
    pub cost: f64,
    /// The tokens that they used, where the store tells the sorts apart.
    pub tokens: Tokens,
}

/// Tokens, by sort.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub reasoning: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

/// The files that go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Artifacts {
    /// By path.
    pub items: Vec<Artifact>,
    /// Their size.
    pub total_bytes: u64,
}

/// A file, or a folder taken whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Artifact {
    /// Its absolute path.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// What it is, such as `tool_output`.
    pub kind: Text,
    /// Why it goes, such as `deleted_session:<id>`.
    pub reason: String,
    /// Whether it has gone.
    pub removed: bool,
}

impl Tokens {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            reasoning: self.reasoning.saturating_add(other.reasoning),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
        }
    }
}

const ORDERED_TABLES: &str = "session_note_operation session_note memory_reflection_job memory_reflection_delivery \
    learning_job message_feedback agent_job work_item work_plan work_plan_archive session_context_epoch session_input \
    session_message part message session_share session_memory_policy session event_sequence event verification_receipt";

const SWEPT_TABLES: &str =
    "goal_cycle_failure goal_turn_audit goal_turn_observation human_request provider_retry_backoff";
/// The names that agents give the columns of [`Tokens`], in the order of its fields.
const TOKEN_COLUMNS: [[&str; 2]; 5] = [
    ["tokens_input", "input_tokens"],
    ["tokens_output", "output_tokens"],
    ["tokens_reasoning", "reasoning_tokens"],
    ["tokens_cache_read", "cache_read_tokens"],
    ["tokens_cache_write", "cache_write_tokens"],
];

/// The tables that Zuno's own report lists even when they lose no row, in its order; none for another kind.
pub(super) fn listed_tables(kind: &str, database: &Database) -> Vec<&'static str> {
    let swept = SWEPT_TABLES.split_whitespace().filter(|table| database.has(table));
    ORDERED_TABLES.split_whitespace().chain(swept).filter(|_| kind == "zuno").collect()
}

/// Visits the tokens of every session of a built-in kind. A column that its table lacks counts as 0.
pub(super) fn each_tokens(database: &Database, mut visit: impl FnMut(&str, Tokens)) -> Result<()> {
    let (id, table) = (&database.layout.id, database.layout.sessions.as_deref().unwrap_or_default());
    let column = |names: [&'static str; 2]| names.into_iter().find(|name| database.has(&format!("{table}.{name}")));
    let counts = TOKEN_COLUMNS.map(|names| column(names).unwrap_or("0")).join(", ");
    database.each_text::<6>(&format!("SELECT {id}, {counts} FROM {table}"), |[id, counts @ ..]| {
        let [input, output, reasoning, cache_read, cache_write] = counts.map(|count| count.parse().unwrap_or(0));
        visit(id, Tokens { input, output, reasoning, cache_read, cache_write });
    })
}
