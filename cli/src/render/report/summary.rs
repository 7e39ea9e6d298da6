//! The last lines of a report: its totals, and what happens next.

use std::collections::BTreeMap;

use retain_engine::policy::Action;
use retain_engine::report::{Report, StoreReport, Totals};

use crate::render::screen::Screen;
use crate::render::sentences::{overdue, sessions, space, unreturned, unused_pages};
use crate::render::style::{ERROR, GOOD, PLAIN, STRONG, WARNING};
use crate::render::words::{counted, date, number};

/// `3 to delete`, or in the past `3 deleted`, for each count that is not zero.
fn phrases<const N: usize>(counts: [(u64, &str, &str); N], is_past: bool) -> impl Iterator<Item = String> {
    counts.into_iter().filter(|(count, ..)| *count > 0).map(move |(count, present, past)| {
        if is_past { format!("{} {past}", number(count)) } else { format!("{} to {present}", number(count)) }
    })
}

/// The changes that totals tell of.
pub(crate) fn changes_in(totals: Totals, is_past: bool) -> Vec<String> {
    let counts = [
        (totals.deleted, "delete", "deleted"),
        (totals.trashed, "trash", "trashed"),
        (totals.archived, "archive", "archived"),
        (totals.trimmed, "trim", "trimmed"),
        (totals.backed_up, "back up", "backed up"),
        (totals.purged, "purge", "purged"),
    ];
    phrases(counts, is_past).collect()
}

/// `3 deleted, 41 trashed`
pub(crate) fn changes(report: &Report) -> String {
    let stores = || report.stores.iter();
    let restored = stores().flat_map(|store| &store.restored).map(|bundle| bundle.sessions.len() as u64).sum();
    let unarchived = stores().map(|store| store.unarchived.len() as u64).sum();
    let brought_back = [(restored, "restore", "restored"), (unarchived, "unarchive", "unarchived")];
    let mut changes = changes_in(report.totals, report.applied);
    changes.extend(phrases(brought_back, report.applied));
    let count = |length: fn(&StoreReport) -> usize| stores().map(length).sum::<usize>() as u64;
    let by_hand = [
        (count(|store| store.trashed_backups.len()), "trash from the backups", "trashed from the backups"),
        (count(|store| store.kept.len()), "put on hold", "put on hold"),
        (count(|store| store.released.len()), "release", "released"),
    ];
    changes.extend(phrases(by_hand, report.applied));
    // Housekeeping is worth a word only where nothing else happens.
    if changes.is_empty() {
        let swept = report.totals.rows + report.totals.files;
        let compacted = stores().map(|store| store.compacted.len() as u64).sum();
        changes.extend(phrases([(swept, "sweep", "swept"), (compacted, "compact", "compacted")], report.applied));
    }
    let nothing = if report.applied { "nothing was changed" } else { "nothing to do" };
    if changes.is_empty() { nothing.to_owned() } else { changes.join(", ") }
}

pub(crate) fn summary(screen: &mut Screen, report: &Report) {
    let (style, label) = match report {
        Report { forecast: true, .. } => (STRONG, "Forecast"),
        Report { applied: false, .. } => (STRONG, "Plan"),
        Report { interrupted: true, .. } => (WARNING, "Stopped early"),
        _ if report.failed() => (ERROR, "Ended with errors"),
        _ => (GOOD.bold(), "Done"),
    };
    let kept = match report.totals.kept {
        0 => String::new(),
        kept => format!("; {} {}", number(kept), if report.applied { "kept" } else { "to keep" }),
    };
    screen.gap();
    screen.labelled(0, style, label, &format!("{}{kept}.", changes(report)));
    for sentences in [space(report), waiting(report), outlook(report)] {
        if !sentences.is_empty() {
            screen.paragraph(0, PLAIN, &sentences.join(" "));
        }
    }
}

/// Free pages that stay, by reason.
fn waiting(report: &Report) -> Vec<String> {
    let mut reasons = BTreeMap::<_, u64>::new();
    for (why, bytes) in report.stores.iter().filter_map(unreturned) {
        *reasons.entry(why).or_default() += bytes;
    }
    reasons.into_iter().take(3).map(|pages| unused_pages(pages) + ".").collect()
}

/// What has not been done, and what comes next.
fn outlook(report: &Report) -> Vec<String> {
    let mut sentences = Vec::new();
    if report.stores.is_empty() {
        sentences.push(no_store(report).to_owned());
    }
    let failed = report.stores.iter().filter(|store| store.error.is_some()).count() as u64;
    if failed > 0 {
        sentences.push(format!("{} failed; see above.", counted(failed, "store")));
    }
    if report.interrupted {
        sentences.push("No session was left partly removed. Run the same command again to finish.".to_owned());
        return sentences;
    }
    sentences.extend(overdue(report));
    if report.totals.overdue > 0 && !report.applied {
        sentences.push("`--format json` lists their ids, and `retain explain` says more about one.".to_owned());
    }
    if !report.has_work() {
        sentences.extend(next_due(report));
    }
    sentences
}

/// The notes, where there are any, have just listed the places that were looked in.
fn no_store(report: &Report) -> &'static str {
    if report.notes.is_empty() {
        "No store was found; `retain status` says where retain looks."
    } else {
        "No store was found. In a policy, `path=\"…\"` on a `store` line names one that is elsewhere."
    }
}

fn next_due(report: &Report) -> Option<String> {
    let next = sessions(report).filter_map(|session| session.next).min_by_key(|due| due.at)?;
    (next.at > report.now).then(|| format!("The next {} is due on {}.", noun(next.action), date(next.at)))
}

fn noun(action: Action) -> &'static str {
    match action {
        Action::Keep | Action::Archive => "archiving",
        Action::Trash => "move to the trash",
        Action::Delete => "deletion",
    }
}
