//! All that people are told of a report, in no format. The terminal, Markdown, the HTML plan and the live page each lay
//! out one [`Summary`], so none can omit what another says.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use retain_engine::report::{HoldReport, Report, SessionReport, StoreReport, TrashEntry};

pub(crate) use self::effect::{Effect, Tone};
pub(crate) use self::shortfall::shortfall;
pub(crate) use self::store::{Line, Problem, StoreSummary};
pub(crate) use self::verdict::{Remark, Verdict, changes, changes_in};
use super::sentences;
use super::words::{counted, listed};

mod effect;
mod shortfall;
mod store;
mod verdict;

/// With more stores than this, those of one `store` line are shown as one.
const MOST_STORES: usize = 8;
/// How many holds a sentence names.
const MOST_HOLDS: usize = 5;

/// A preview, or what a run did.
pub(crate) struct Summary<'a> {
    pub(crate) report: &'a Report,
    pub(crate) stores: Vec<StoreSummary<'a>>,
    /// Each hold once, with the sessions that it matches in all stores.
    pub(crate) holds: Vec<HoldReport>,
    /// The names of those that are put on record.
    pub(crate) new_holds: BTreeSet<&'a str>,
    /// In a preview, the largest sessions that go, each with the name of its store.
    pub(crate) largest: Vec<(&'a str, &'a SessionReport)>,
    pub(crate) bundles: Vec<Bundles<'a>>,
    pub(crate) verdict: Verdict,
    /// Paragraphs on space, on what has not been done, and on what comes next.
    pub(crate) remarks: Vec<Vec<Remark>>,
}

/// The bundles that one thing happens to.
pub(crate) struct Bundles<'a> {
    pub(crate) heading: String,
    /// The largest first. There is at least one.
    pub(crate) entries: Vec<&'a TrashEntry>,
}

/// One effect, over all stores.
pub(crate) struct Total {
    pub(crate) effect: Effect,
    pub(crate) count: u64,
    pub(crate) bytes: u64,
}

impl<'a> Summary<'a> {
    pub(crate) fn of(report: &'a Report) -> Self {
        Self {
            report,
            stores: groups(report).into_iter().map(|stores| StoreSummary::of(&stores, report)).collect(),
            holds: sentences::live_holds(report),
            new_holds: report.new_holds(),
            largest: if report.applied { Vec::new() } else { sentences::largest(report) },
            bundles: bundles(report),
            verdict: Verdict::of(report),
            remarks: verdict::remarks(report),
        }
    }

    /// What changes, the hardest to undo first.
    pub(crate) fn totals(&self) -> Vec<Total> {
        let lines = self.stores.iter().flat_map(|store| &store.lines).filter(|line| line.effect != Effect::Keep);
        let sum = |(effect, lines): (Effect, Vec<&Line>)| {
            let count = match effect {
                // Each store records the same holds.
                Effect::RecordHold => self.new_holds.len() as u64,
                _ => lines.iter().map(|line| line.count).sum(),
            };
            Total { effect, count, bytes: lines.iter().map(|line| line.bytes).sum() }
        };
        grouped(lines, |line| line.effect).into_iter().map(sum).collect()
    }

    /// Whether anything changes, if only the record of a hold.
    pub(crate) fn has_changes(&self) -> bool {
        self.report.has_work() || !self.totals().is_empty()
    }

    /// That the new holds of a preview do not bind other commands yet.
    pub(crate) fn unrecorded(&self) -> Option<String> {
        let mut names: Vec<_> = self.new_holds.iter().map(|name| format!("`{name}`")).collect();
        if names.len() > MOST_HOLDS {
            let rest = names.split_off(MOST_HOLDS - 1);
            names.push(counted(rest.len() as u64, "other"));
        }
        let effect =
            "Until this policy is applied, a command without it, such as `retain rm`, can remove what it covers.";
        (!names.is_empty() && !self.report.applied).then(|| format!("Not recorded yet: {}. {effect}", listed(&names)))
    }

    /// Whether a conversation goes that nothing can bring back.
    pub(crate) fn destroys(&self) -> bool {
        self.report.totals.deleted + self.report.totals.purged > 0
    }
}

/// The stores that have anything to show.
fn groups(report: &Report) -> Vec<Vec<&StoreReport>> {
    let is_blank = |store: &StoreReport| {
        let is_quiet = store.error.is_none() && store.warnings.is_empty() && store.new_holds.is_empty();
        let names_none = store.sessions.is_empty() && store.kept.is_empty() && store.released.is_empty();
        names_none && is_quiet && !store.has_work()
    };
    let all_blank = !report.applied && report.stores.iter().all(is_blank);
    let mut groups = Vec::<Vec<&StoreReport>>::new();
    for store in report.stores.iter().filter(|store| all_blank || !is_blank(store)) {
        match groups.iter_mut().find(|group| report.stores.len() > MOST_STORES && group[0].name == store.name) {
            Some(group) => group.push(store),
            None => groups.push(vec![store]),
        }
    }
    groups
}

fn bundles(report: &Report) -> Vec<Bundles<'_>> {
    let list = |of: fn(&StoreReport) -> &Vec<TrashEntry>, verb: [&str; 2], closing: &str| {
        let mut entries: Vec<_> = report.stores.iter().flat_map(of).collect();
        entries.sort_by_key(|bundle| Reverse(bundle.bytes));
        let heading = format!("{} from {}{closing}", verb[usize::from(report.applied)], shelf_of(&entries));
        Bundles { heading, entries }
    };
    let lists = [
        list(|store| &store.restored, ["To restore", "Restored"], ""),
        list(|store| &store.purges, ["To delete", "Deleted"], " for good"),
        list(|store| &store.trashed_backups, ["To move", "Moved"], " to the trash"),
    ];
    lists.into_iter().filter(|list| !list.entries.is_empty()).collect()
}

/// Where these bundles are.
fn shelf_of(bundles: &[&TrashEntry]) -> &'static str {
    match bundles.iter().filter(|bundle| bundle.backup).count() {
        0 => "the trash",
        all if all == bundles.len() => "the backups",
        _ => "the trash and the backups",
    }
}

/// No group is empty.
fn grouped<T, K: Ord>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}
