//! A report for the terminal: each store, the holds, the largest sessions that go, and the sum of it all.

use std::cmp::Reverse;

use retain_engine::job::Ids;
use retain_engine::policy::written_end;
use retain_engine::report::{HoldReport, Report, StoreReport, TrashEntry};

use super::screen::Screen;
use super::sentences;
use super::style::{FAINT, STRONG, of_action};
use super::table::Column::{Id, Number, Text, Whole};
use super::table::{Cell, Table};
use super::words::{age, counted, minute, number, size};

mod store;
mod summary;

pub(crate) use summary::{changes, changes_in, summary};

/// With more stores than this, those of one `store` line are shown as one.
const MOST_STORES: usize = 8;
/// How many holds, or bundles, are named.
const MOST_LISTED: usize = 10;
/// How many of the largest sessions are named.
const MOST_SESSIONS: usize = 5;

/// All of a preview, or of what a run did.
pub(crate) fn write(screen: &mut Screen, report: &Report) {
    if !report.applied {
        let kind = if report.forecast { "Forecast" } else { "Plan" };
        screen.paragraph(0, STRONG, &format!("{kind} for {}", minute(report.now)));
    }
    let groups = groups(report);
    screen.gap();
    for stores in &groups {
        store::write(screen, stores, report);
    }
    screen.gap();
    screen.notes(&report.notes);
    holds(screen, &sentences::live_holds(report));
    if !report.applied {
        largest(screen, report, groups.concat().len() == 1);
    }
    bundles(screen, report);
    summary(screen, report);
}

/// The stores that have anything to show.
fn groups(report: &Report) -> Vec<Vec<&StoreReport>> {
    let is_blank = |store: &StoreReport| {
        let names_none = store.sessions.is_empty() && store.kept.is_empty() && store.released.is_empty();
        names_none && store.error.is_none() && store.warnings.is_empty() && !store.has_work()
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

/// `3 sessions, until 2027-06-30: Legal request`
pub(super) fn describe_hold(hold: &HoldReport) -> String {
    let until = hold.until.map_or_else(String::new, |until| format!(", until {}", written_end(until)));
    let colon = if hold.reason.is_empty() { "" } else { ": " };
    format!("{}{until}{colon}{}", counted(hold.sessions, "session"), hold.reason)
}

fn holds(screen: &mut Screen, holds: &[HoldReport]) {
    let mut table = Table::new([Text, Text]);
    for hold in holds.iter().take(MOST_LISTED) {
        table.row([(&hold.name).into(), describe_hold(hold).into()]);
    }
    section(screen, "Holds", &table, holds.len());
}

/// Each with its short id, and with its store where there are several.
fn largest(screen: &mut Screen, report: &Report, is_one_store: bool) {
    let ids: Ids = report.stores.iter().flat_map(|store| &store.sessions).map(|session| session.id.clone()).collect();
    let mut table = Table::new([Whole, Number, Number, Text, Id, Text]);
    for (store, session) in sentences::largest(report).into_iter().take(MOST_SESSIONS) {
        table.row([
            Cell::styled(of_action(session.action), session.action.to_string()),
            session.bytes.map(size).unwrap_or_default().into(),
            session.updated.map(|updated| age(updated, report.now)).unwrap_or_default().into(),
            Cell::styled(FAINT, if is_one_store { "" } else { store }),
            Cell::styled(FAINT, ids.short(&session.id)),
            session.title.as_deref().unwrap_or_default().into(),
        ]);
    }
    section(screen, "Largest sessions to be removed", &table, 0);
    if !table.is_empty() {
        screen.paragraph(2, FAINT, "`retain show ID` shows one, and `retain keep ID` keeps it.");
    }
}

fn bundles(screen: &mut Screen, report: &Report) {
    let restored: Vec<_> = report.stores.iter().flat_map(|store| &store.restored).collect();
    // Beside a policy's sessions, the count of its purges is enough.
    let purged = report.stores.iter().filter(|store| store.sessions.is_empty()).flat_map(|store| &store.purges);
    let (restores, deletes) = if report.applied { ("Restored", "Deleted") } else { ("To restore", "To delete") };
    let purged: Vec<_> = purged.collect();
    bundle_section(screen, &format!("{restores} from {}", shelf_of(&restored)), restored);
    bundle_section(screen, &format!("{deletes} from {} for good", shelf_of(&purged)), purged);
}

/// Where these bundles are.
fn shelf_of(bundles: &[&TrashEntry]) -> &'static str {
    match bundles.iter().filter(|bundle| bundle.backup).count() {
        0 => "the trash",
        all if all == bundles.len() => "the backups",
        _ => "the trash and the backups",
    }
}

fn bundle_section(screen: &mut Screen, heading: &str, mut bundles: Vec<&TrashEntry>) {
    bundles.sort_by_key(|bundle| Reverse(bundle.bytes));
    let mut table = Table::new([Number, Id, Text]);
    for bundle in bundles.iter().take(MOST_LISTED) {
        let id = bundle.sessions.first().map_or("", |id| id);
        let title = bundle.title.as_deref().unwrap_or_default();
        table.row([size(bundle.bytes).into(), Cell::styled(FAINT, id), title.into()]);
    }
    section(screen, &format!("{heading}, by compressed size"), &table, bundles.len());
}

/// A table that shows the first of `count` things, under a heading.
fn section<const N: usize>(screen: &mut Screen, heading: &str, table: &Table<N>, count: usize) {
    if table.is_empty() {
        return;
    }
    screen.gap();
    screen.paragraph(0, STRONG, heading);
    screen.table(2, table);
    if count > MOST_LISTED {
        screen.paragraph(2, FAINT, &format!("and {} more", number((count - MOST_LISTED) as u64)));
    }
}
