//! The sums of a report.

use std::ops::Add;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// Sessions copied to the backups.
    #[serde(default)]
    pub backed_up: u64,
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
    /// The net gain on the store's disk, less new bundles and without files that have other hard links: estimated in a
    /// preview, measured in a run.
    pub bytes_returned: u64,
    /// The net loss on the store's disk, where more is written than given back.
    #[serde(default)]
    pub bytes_taken: u64,
    /// What the run's bundles take on the store's disk: estimated in a preview, measured in a run.
    #[serde(default)]
    pub bytes_bundled: u64,
    /// Free pages that stay inside databases until they are compacted.
    pub bytes_waiting: u64,
    /// The most that the run's bundles can take.
    pub bytes_needed: u64,
}

impl Totals {
    /// The change in free space.
    pub(crate) fn gain(self) -> i128 {
        i128::from(self.bytes_returned) - i128::from(self.bytes_taken)
    }

    pub(crate) fn set_gain(&mut self, gain: i128) {
        self.bytes_returned = gain.try_into().unwrap_or(0);
        self.bytes_taken = (-gain).try_into().unwrap_or(0);
    }
}

impl Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            kept: self.kept + other.kept,
            archived: self.archived + other.archived,
            trashed: self.trashed + other.trashed,
            deleted: self.deleted + other.deleted,
            trimmed: self.trimmed + other.trimmed,
            backed_up: self.backed_up + other.backed_up,
            overdue: self.overdue + other.overdue,
            purged: self.purged + other.purged,
            rows: self.rows + other.rows,
            files: self.files + other.files,
            cost: self.cost + other.cost,
            tokens: self.tokens.saturating_add(other.tokens),
            bytes_freed: self.bytes_freed + other.bytes_freed,
            bytes_returned: (self.gain() + other.gain()).try_into().unwrap_or(0),
            bytes_taken: (-self.gain() - other.gain()).try_into().unwrap_or(0),
            bytes_bundled: self.bytes_bundled + other.bytes_bundled,
            bytes_waiting: self.bytes_waiting + other.bytes_waiting,
            bytes_needed: self.bytes_needed + other.bytes_needed,
        }
    }
}
