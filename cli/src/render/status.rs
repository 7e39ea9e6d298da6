//! The state of each store, for the terminal.

use std::cmp::Reverse;

use jiff::Timestamp;
use retain_engine::job::{LastRun, Part, StoreStatus, Usage};

use super::screen::Screen;
use super::sentences;
use super::style::{ERROR, FAINT, STRONG, WARNING, paint};
use super::summary::changes_in;
use super::table::Column::{Number, Path, Text};
use super::table::Table;
use super::words::{counted, duration, is_trivial, minute, number, size};

/// With more stores than this, each gets one line.
const MOST_IN_FULL: usize = 8;
const MOST_IN_BRIEF: usize = 20;
/// How many tables, folders, projects or sources are named.
const MOST_SHARES: usize = 3;
/// How many characters of a title are shown.
const MOST_OF_A_TITLE: usize = 50;

/// Whether these stores are few enough for each to be shown with its error.
pub(crate) fn is_in_full(stores: &[StoreStatus]) -> bool {
    stores.len() <= MOST_IN_FULL
}

pub(crate) fn write(screen: &mut Screen, stores: &[StoreStatus], now: Timestamp) {
    if is_in_full(stores) {
        for store in stores {
            in_full(screen, store, now);
        }
    } else {
        in_brief(screen, stores);
    }
    if stores.len() > 1 {
        let sessions = counted(stores.iter().map(|store| store.sessions).sum(), "session");
        let bytes = size(stores.iter().map(|store| store.bytes).sum());
        let stores = counted(stores.len() as u64, "store");
        screen.gap();
        screen.labelled(0, STRONG, "In all", &format!("{sessions} and {bytes} in {stores}."));
    }
}

fn in_brief(screen: &mut Screen, stores: &[StoreStatus]) {
    let mut largest: Vec<_> = stores.iter().collect();
    largest.sort_by_key(|store| Reverse(store.bytes));
    let mut table =
        Table::headed([("STORE", Text), ("SESSIONS", Number), ("SIZE", Number), ("WARNINGS", Number), ("PATH", Path)]);
    for store in largest.into_iter().take(MOST_IN_BRIEF) {
        let warnings = if store.error.is_some() { "error".to_owned() } else { number(store.warnings.len() as u64) };
        let cells =
            [store.name.to_string(), number(store.sessions), size(store.bytes), warnings, screen.path(&store.path)];
        table.row(cells.map(Into::into));
    }
    screen.table(0, &table);
    screen.paragraph(
        0,
        FAINT,
        "Largest first. `--store KIND=PATH` shows one store in full, and `--format json` shows all.",
    );
}

fn in_full(screen: &mut Screen, store: &StoreStatus, now: Timestamp) {
    screen.gap();
    screen.heading(&store.name, &screen.path(&store.path));
    if let Some(error) = &store.error {
        screen.labelled(2, ERROR, "error", error);
        if store.bytes == 0 {
            return;
        }
    }
    let oldest = store
        .oldest
        .map_or_else(String::new, |oldest| format!(", the oldest unused for {}", duration(now.duration_since(oldest))));
    let about = if store.estimated { "about " } else { "" };
    let projects: Vec<_> =
        store.projects.iter().map(|share| Part { name: screen.path(&share.name), ..*share }).collect();
    let held_back = store.held_back.iter().map(|share| format!("{} ({})", share.name, number(share.count)));
    let mut field = |name: &str, items: Vec<String>| {
        if !items.is_empty() {
            screen.hanging(&format!("  {}", paint(FAINT, format!("{name:<12}"))), &items);
        }
    };
    let sessions = if store.error.is_some() {
        String::new()
    } else {
        format!(" in {}{oldest}", counted(store.sessions, "session"))
    };
    field("size", vec![format!("{}{sessions}", size(store.bytes))]);
    field("used for", usage(store.usage));
    for (nth, session) in
        store.largest.iter().take(MOST_SHARES).filter(|session| !is_trivial(session.bytes)).enumerate()
    {
        let parts = [size(session.bytes), session.id.to_string()]
            .into_iter()
            .chain(session.title.iter().map(|title| title.chars().take(MOST_OF_A_TITLE).collect()));
        field(if nth == 0 { "largest" } else { "" }, parts.collect());
    }
    field("folders", largest(&store.folders, ""));
    field("tables", largest(&store.tables, about));
    field("projects", largest(&projects, about));
    field("sources", largest(&store.sources, about));
    field("protected", held_back.collect());
    for hold in &store.holds {
        field("hold", vec![hold.name.to_string(), sentences::hold(hold)]);
    }
    if store.trash.count > 0 {
        field("trash", vec![counted(store.trash.count, "conversation"), size(store.trash.bytes)]);
    }
    if !is_trivial(store.redundant_bytes) {
        let bytes = format!("up to {}", size(store.redundant_bytes));
        field("duplicates", vec![bytes, r#"which `trim="1d"` in a policy removes"#.into()]);
    }
    if !is_trivial(store.free_bytes) {
        field("unused", vec![size(store.free_bytes), "which `retain optimize` frees".into()]);
    }
    if !is_trivial(store.usage.wal) {
        field("WAL", vec![size(store.usage.wal), "which `retain optimize` frees".into()]);
    }
    if !is_trivial(store.usage.debris) {
        field(
            "debris",
            vec![size(store.usage.debris), r#"which `sweep="14d"` in a policy removes once it is old"#.into()],
        );
    }
    for left in store.left.iter().take(MOST_SHARES).filter(|left| !is_trivial(left.bytes)) {
        let advice = left.advice.as_ref().map_or_else(String::new, |advice| format!(": {advice}"));
        field("left alone", vec![format!("{} in {}{advice}", size(left.bytes), left.name)]);
    }
    field("last run", store.last_run.iter().flat_map(last_run).collect());
    for warning in &store.warnings {
        screen.labelled(2, WARNING, "warning", &warning.message);
    }
}

/// `sessions 3.1 MiB, debris 2.0 MiB`
fn usage(Usage { sessions, redundant, free_pages, wal, debris, own, left }: Usage) -> Vec<String> {
    let parts = [
        ("sessions", sessions),
        ("duplicates", redundant),
        ("unused pages", free_pages),
        ("WAL", wal),
        ("debris", debris),
        ("retain's own", own),
        ("other files", left),
    ];
    parts.iter().filter(|(_, bytes)| *bytes > 0).map(|(name, bytes)| format!("{name} {}", size(*bytes))).collect()
}

/// `part 3.1 MiB, event 2.0 MiB, 12 more`
fn largest(shares: &[Part], about: &str) -> Vec<String> {
    let name = |share: &Part| format!("{} {about}{}", share.name, size(share.bytes));
    let mut parts: Vec<_> = shares.iter().take(MOST_SHARES).map(name).collect();
    if shares.len() > MOST_SHARES {
        parts.push(format!("{} more", number((shares.len() - MOST_SHARES) as u64)));
    }
    parts
}

fn last_run(run: &LastRun) -> Vec<String> {
    let mut parts = vec![minute(run.started), run.command.clone()];
    parts.extend(changes_in(run.totals, true));
    parts.extend(run.interrupted.then(|| "stopped early".to_owned()));
    parts.extend(run.error.iter().map(|error| format!("failed: {error}")));
    parts
}
