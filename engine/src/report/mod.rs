//! The report: the one type that `plan` and `apply` print.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::entries::{
    Compacted, Cramped, DetachReport, FileReport, HoldEnd, HoldReport, KeptFamily, Remnant, SearchReport, TableReport,
    TrashEntry,
};
pub use self::session::SessionReport;
pub use self::totals::Totals;
use crate::policy::Action;
use crate::session::{Inventory, Text};
use crate::warning::{Warning, WarningCode};

mod entries;
mod session;
mod totals;

/// The format number of reports, saved plans and receipts.
pub const REPORT_FORMAT: u32 = 1;

/// How many of a store's largest leaving sessions are sure to have their titles in a report.
pub const LARGEST: usize = 10;

/// The first [`LARGEST`] of `items` by size. Of equal ones, the earlier comes first.
pub fn largest<T, Size: Ord>(items: impl Iterator<Item = T>, size: impl Fn(&T) -> Size) -> Vec<T> {
    let mut largest = Vec::new();
    for item in items {
        largest.insert(largest.partition_point(|other| size(other) >= size(&item)), item);
        largest.truncate(LARGEST);
    }
    largest
}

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
    /// Bundles that come back, in a restore.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restored: Vec<TrashEntry>,
    /// Sessions that lose the archive marker, in an unarchive.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unarchived: Vec<Text>,
    /// Backups of sessions that the agent has deleted, which move to the trash. Those that go for good are `purges`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trashed_backups: Vec<TrashEntry>,
    /// The families that `keep` puts on hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<KeptFamily>,
    /// The families whose hold `keep --remove` ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub released: Vec<KeptFamily>,
    /// Databases that are compacted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compacted: Vec<Compacted>,
    /// Databases that have no room to be compacted until other steps have made it.
    #[serde(skip)]
    pub cramped: Vec<Cramped>,
    /// The sessions in the trash and those that only a backup has, which a short id must tell from the store's.
    #[serde(skip)]
    pub bundled_ids: Vec<Text>,
    /// The search indexes that may keep words which the run erases.
    #[serde(skip)]
    pub unerased_indexes: Vec<String>,
    /// The holds that bind this store.
    pub holds: Vec<HoldReport>,
    /// The policy's holds that the store has yet to record as they are written; in a run, those that it recorded.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub new_holds: BTreeSet<Text>,
    /// The holds on record whose end is brought forward.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shortened_holds: Vec<HoldEnd>,
    /// Whether text that a run has erased is still in the database's free pages.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erasure_pending: bool,
    /// What the search at the end of `rm --erase` found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub searched: Option<SearchReport>,
    /// Set when more sessions go than the limit allows.
    pub over_limit: Option<String>,
    /// Why free pages stay in a database, if any do.
    pub waiting: Option<String>,
    /// What the operator should know.
    pub warnings: Vec<Warning>,
    /// The sums for this store.
    pub totals: Totals,
}

impl Report {
    /// Whether a store could not be read or changed.
    pub fn failed(&self) -> bool {
        self.stores.iter().any(|store| store.error.is_some())
    }

    /// Whether any store has a warning with this code.
    pub fn has_warning(&self, code: WarningCode) -> bool {
        self.stores.iter().flat_map(|store| &store.warnings).any(|warning| warning.code == code)
    }

    /// Whether applying it changes anything in a store or its trash.
    pub fn has_work(&self) -> bool {
        self.stores.iter().any(StoreReport::has_work)
    }

    /// The holds that are new to any store.
    pub fn new_holds(&self) -> BTreeSet<&str> {
        self.stores.iter().flat_map(|store| &store.new_holds).map(|name| &**name).collect()
    }

    /// Whether an erasure is not complete in some store.
    pub fn has_pending_erasure(&self) -> bool {
        self.stores.iter().any(|store| store.erasure_pending)
    }

    /// Whether any session is due or overdue, or its erasure is pending.
    pub fn has_due(&self) -> bool {
        let totals = self.totals;
        totals.archived + totals.trashed + totals.deleted + totals.overdue > 0 || self.has_pending_erasure()
    }

    /// Every title in it.
    pub(crate) fn titles(&mut self) -> impl Iterator<Item = &mut Option<Text>> {
        self.stores.iter_mut().flat_map(|StoreReport { sessions, purges, restored, trashed_backups, .. }| {
            let bundles = purges.iter_mut().chain(restored).chain(trashed_backups).map(|bundle| &mut bundle.title);
            sessions.iter_mut().map(|session| &mut session.title).chain(bundles)
        })
    }

    /// A preview of these stores.
    pub fn new(now: Timestamp, stores: Vec<StoreReport>) -> Self {
        let totals = stores.iter().fold(Totals::default(), |sum, store| sum + store.totals);
        Self {
            format: REPORT_FORMAT,
            now,
            applied: false,
            forecast: false,
            interrupted: false,
            run: None,
            stores,
            notes: Vec::new(),
            totals,
        }
    }
}

impl StoreReport {
    /// Whether applying it changes anything in the store or its trash.
    pub fn has_work(&self) -> bool {
        let totals = self.totals;
        let changes = totals.archived + totals.trashed + totals.deleted + totals.purged + totals.rows + totals.files;
        changes > 0
            || !self.trashed_backups.is_empty()
            || !(self.restored.is_empty() && self.unarchived.is_empty() && self.compacted.is_empty())
    }

    /// Names search indexes that may keep words which the run erases.
    pub(crate) fn note_unerased(&mut self, indexes: impl IntoIterator<Item = String>) {
        for index in indexes {
            let message =
                format!("erasing may leave words in the search index `{index}`, which only the agent can rebuild");
            self.warnings.push(Warning::new(WarningCode::SurvivesErasure, message));
            self.unerased_indexes.push(index);
        }
    }

    /// Adds to the files that go, which stay sorted by path.
    pub(crate) fn add_files(&mut self, files: impl Iterator<Item = FileReport>) {
        self.files.extend(files);
        self.files.sort_by(|a, b| a.path.cmp(&b.path));
    }

    /// Derives the totals that follow from its lists and from the sessions that `inventory` describes.
    pub fn add_up(&mut self, inventory: &Inventory) {
        let mut totals = Totals { bytes_waiting: self.totals.bytes_waiting, ..Totals::default() };
        for entry in &self.sessions {
            match entry.action {
                Action::Keep => totals.kept += 1,
                Action::Archive => totals.archived += 1,
                Action::Trash => totals.trashed += 1,
                Action::Delete => totals.deleted += 1,
            }
            totals.trimmed += u64::from(entry.trimmed);
            totals.backed_up += u64::from(entry.backed_up);
            totals.overdue += u64::from(entry.overdue);
            if entry.action == Action::Trash {
                totals.bytes_needed += entry.bytes.unwrap_or(0);
            }
        }
        let leaving = self.sessions.iter().zip(&inventory.sessions).filter(|(entry, _)| entry.action.removes());
        for (_, session) in leaving {
            totals.cost += session.cost.known().unwrap_or(&0.0);
            totals.tokens = totals.tokens.saturating_add(*session.tokens.known().unwrap_or(&0));
        }
        totals.purged = self.purges.len() as u64;
        totals.files = self.files.len() as u64;
        totals.rows = self.tables.iter().map(|table| table.rows).sum();
        let unlinked: u64 =
            self.files.iter().map(|file| file.bytes).chain(self.purges.iter().map(|bundle| bundle.bytes)).sum();
        totals.bytes_freed = unlinked + self.tables.iter().map(|table| table.bytes).sum::<u64>();
        totals.bytes_returned =
            unlinked + self.compacted.iter().map(|size| size.before.saturating_sub(size.after)).sum::<u64>();
        self.totals = totals;
    }
}
