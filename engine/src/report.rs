//! The report: the one type that `plan` and `apply` print.

use std::collections::BTreeSet;
use std::ops::Add;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decide::{Cause, Due, Verdict};
use crate::policy::{Action, Fate};
use crate::session::{Inventory, Session, Text, indexed_by_session};
use crate::warning::{Warning, WarningCode};

/// The format number of reports, saved plans and receipts.
pub const REPORT_FORMAT: u32 = 1;

/// How many of a store's largest leaving sessions are sure to have their titles in a report.
pub const LARGEST: usize = 10;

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
