//! The last lines of a report: its totals, and what happens next.

use std::collections::BTreeMap;

use retain_engine::policy::Action;
use retain_engine::report::{Report, StoreReport, Totals};

use super::Tone;
use crate::render::sentences::{overdue, sessions, space, unreturned, unused_pages};
use crate::render::words::{counted, date, number};

/// How a report ends, in one line.
pub(crate) struct Verdict {
    pub(crate) tone: Tone,
    pub(crate) label: &'static str,
    pub(crate) text: String,
}

/// A sentence, and what follows it for a reader who is at a command line.
pub(crate) struct Remark {
    pub(crate) text: String,
    pub(crate) at_terminal: Option<&'static str>,
}

impl From<String> for Remark {
    fn from(text: String) -> Self {
        Self { text, at_terminal: None }
    }
}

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
    let new_holds = report.new_holds();
    if !new_holds.is_empty() {
        let verb = if report.applied { "recorded" } else { "to record" };
        changes.push(format!("{} {verb}", counted(new_holds.len() as u64, "hold")));
    }
    let nothing = if report.applied { "nothing was changed" } else { "nothing to do" };
    if changes.is_empty() { nothing.to_owned() } else { changes.join(", ") }
}

impl Verdict {
    pub(super) fn of(report: &Report) -> Self {
        let (tone, label) = match report {
            Report { forecast: true, .. } => (Tone::Neutral, "Forecast"),
            Report { applied: false, .. } => (Tone::Neutral, "Plan"),
            Report { interrupted: true, .. } => (Tone::Caution, "Stopped early"),
            _ if report.failed() => (Tone::Grave, "Ended with errors"),
            _ => (Tone::Good, "Done"),
        };
        let kept = match report.totals.kept {
            0 => String::new(),
            kept => format!("; {} {}", number(kept), if report.applied { "kept" } else { "to keep" }),
        };
        Self { tone, label, text: format!("{}{kept}.", changes(report)) }
    }
}

/// No paragraph is empty.
pub(super) fn remarks(report: &Report) -> Vec<Vec<Remark>> {
    let [space, waiting] = [space(report), waiting(report)].map(|texts| texts.into_iter().map(Remark::from).collect());
    [space, waiting, outlook(report)].into_iter().filter(|paragraph| !paragraph.is_empty()).collect()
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
fn outlook(report: &Report) -> Vec<Remark> {
    let mut remarks = Vec::<Remark>::new();
    if report.stores.is_empty() {
        remarks.push(no_store(report).to_owned().into());
    }
    let failed = report.stores.iter().filter(|store| store.error.is_some()).count() as u64;
    if failed > 0 {
        remarks.push(format!("{} failed; see above.", counted(failed, "store")).into());
    }
    if report.interrupted {
        let text = "No session was left partly removed.".to_owned();
        remarks.push(Remark { text, at_terminal: Some("Run the same command again to finish.") });
        return remarks;
    }
    let more = "`--format json` lists their ids, and `retain explain` says more about one.";
    remarks.extend(overdue(report).map(|text| Remark { text, at_terminal: (!report.applied).then_some(more) }));
    if !report.has_work() {
        remarks.extend(next_due(report).map(Remark::from));
    }
    remarks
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
