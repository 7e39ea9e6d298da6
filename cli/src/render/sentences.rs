//! The sentences about a report that the terminal, Markdown and HTML share.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::repeat;

use jiff::Timestamp;
use retain_engine::Provenance;
use retain_engine::decide::Cause;
use retain_engine::policy::{Action, written_end};
use retain_engine::report::{self, HoldReport, Report, SessionReport, StoreReport, Totals, TrashEntry};
use retain_engine::review::Amount;

use super::plain;
use super::words::{counted, duration, is_trivial, listed, minute, number, size};

/// `3 sessions, 1.2 MiB`
pub(crate) fn amount(amount: Amount) -> String {
    format!("{}, {}", counted(amount.sessions, "session"), size(amount.bytes))
}

/// When a hold ends.
pub(crate) fn end(until: Option<Timestamp>) -> String {
    until.map_or_else(|| "never".to_owned(), minute)
}

/// `3 sessions, until 2027-06-30: Legal request`
pub(crate) fn hold(hold: &HoldReport) -> String {
    let until = hold.until.map_or_else(String::new, |until| format!(", until {}", written_end(until)));
    let colon = if hold.reason.is_empty() { "" } else { ": " };
    format!("{}{until}{colon}{}", counted(hold.sessions, "session"), hold.reason)
}

/// The id of a bundle's first session.
pub(crate) fn root(bundle: &TrashEntry) -> &str {
    bundle.sessions.first().map_or("", |id| id)
}

/// Its title, or else its id.
pub(crate) fn name_of(session: &SessionReport) -> Cow<'_, str> {
    plain(session.title.as_deref().unwrap_or(&session.id))
}

/// Whether a report is a preview or a forecast, and for which time.
pub(crate) fn subtitle(report: &Report) -> String {
    let kind = if report.forecast { "A forecast" } else { "A preview" };
    format!("{kind} for {}. Nothing has been changed.", minute(report.now))
}

/// The `--now` of a run that measured ages from an earlier time, and so may have kept sessions that were due.
pub(crate) fn backdated(report: &Report, provenance: &Provenance) -> Option<Timestamp> {
    (report.now < provenance.started).then_some(report.now)
}

/// The largest sessions that are trashed or deleted, each with the name of its store.
pub(crate) fn largest(report: &Report) -> Vec<(&str, &SessionReport)> {
    let sessions = report.stores.iter().flat_map(|store| repeat(&*store.name).zip(&store.sessions));
    report::largest(sessions.filter(|(_, session)| session.action.removes()), |(_, session)| session.bytes)
}

/// `0 archived, 3 trashed, 1 deleted`
pub(crate) fn tally(totals: Totals) -> String {
    format!(
        "{} archived, {} trashed, {} deleted",
        number(totals.archived),
        number(totals.trashed),
        number(totals.deleted)
    )
}

/// What is removed, what that does to the disk, and what the sessions had cost.
pub(crate) fn space(report: &Report) -> Vec<String> {
    let disk = disk_effect(report.totals, report.applied, trash_emptied(report).as_deref());
    [removed(report), disk, spent(report)].into_iter().flatten().collect()
}

fn removed(report: &Report) -> Option<String> {
    let counts = [(report.totals.rows, "database row"), (report.totals.files, "file")];
    let parts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(*count, noun)).collect();
    (!parts.is_empty()).then(|| format!("{} {}.", if report.applied { "Removed" } else { "Removes" }, listed(&parts)))
}

/// What the disk gains, now and later.
/// `emptied` says when the trash is emptied; `None` if never.
fn disk_effect(totals: Totals, is_past: bool, emptied: Option<&str>) -> Option<String> {
    let Totals { bytes_returned: returned, bytes_bundled: in_trash, .. } = totals;
    let frees = format!("{} {}", if is_past { "Freed" } else { "Frees about" }, size(returned));
    let kept = format!("{}{}", if is_past { "" } else { "about " }, size(in_trash));
    Some(match emptied {
        _ if is_trivial(returned) && is_trivial(in_trash) => return None,
        _ if in_trash == 0 || is_trivial(in_trash.max(totals.bytes_needed)) => format!("{frees}."),
        Some(when) if is_trivial(returned) => format!("The trash uses {kept} until it is emptied {when}."),
        Some(when) => format!("{frees}, and will free {kept} more once the trash is emptied {when}."),
        None if is_trivial(returned) => format!("The trash uses {kept}, and is never emptied."),
        None => format!("{frees}. Another {} stays compressed, since the trash is never emptied.", size(in_trash)),
    })
}

/// What it cost to make the sessions that a plan removes, where that is enough to give a reviewer pause.
fn spent(report: &Report) -> Option<String> {
    let Totals { tokens, cost, .. } = report.totals;
    let used = (tokens >= 100_000).then(|| format!("used {}", counted(tokens, "token")));
    let paid = (cost >= 1.0).then(|| format!("cost ${cost:.2}"));
    let parts: Vec<_> = used.into_iter().chain(paid).collect();
    (!parts.is_empty() && !report.applied).then(|| format!("The sessions to be removed {}.", listed(&parts)))
}

/// The space that stays inside a store's databases, and why. So little is left out, unless it holds erased text.
pub(crate) fn unreturned(store: &StoreReport) -> Option<(&str, u64)> {
    let bytes = store.totals.bytes_waiting;
    Some((store.waiting.as_deref()?, bytes)).filter(|_| store.erasure_pending || !is_trivial(bytes))
}

/// A clause on what [`unreturned`] gives.
pub(crate) fn unused_pages((why, bytes): (&str, u64)) -> String {
    format!("{} of unused database pages stay on the disk: {why}", size(bytes))
}

/// Every session of every store.
pub(crate) fn sessions(report: &Report) -> impl Iterator<Item = &SessionReport> + Clone {
    report.stores.iter().flat_map(|store| &store.sessions)
}

/// `in 30 days`; `None` if what the report trashes is kept forever.
fn trash_emptied(report: &Report) -> Option<String> {
    let mut graces = sessions(report).filter(|session| session.action == Action::Trash).map(|session| session.grace);
    let least = graces.clone().flatten().min()?;
    let or_later = if graces.all(|grace| grace == Some(least)) { "" } else { " or later" };
    Some(format!("in {}{or_later}", duration(least)))
}

/// The sessions that stay although they are past their window, by cause, the most common first.
pub(crate) fn overdue(report: &Report) -> Option<String> {
    let mut causes = BTreeMap::<_, u64>::new();
    for session in sessions(report).filter(|session| session.overdue) {
        *causes.entry(session.cause).or_default() += 1;
    }
    let mut causes = Vec::from_iter(causes);
    causes.sort_by_key(|(_, count)| Reverse(*count));
    let mut parts: Vec<_> =
        causes.iter().map(|(cause, count)| format!("{} {}", number(*count), why_kept(*cause))).collect();
    let (commonest, _) = causes.first()?;
    // Some agents never end most of their sessions, and a rule without this line then does little.
    if *commonest == Cause::Open {
        parts[0] += r#" (`include "open"` in a rule removes those too)"#;
    }
    Some(format!("Kept although old enough: {}.", listed(&parts)))
}

/// What follows a number of sessions that stay.
pub(crate) fn why_kept(cause: Cause) -> &'static str {
    match cause {
        Cause::Expired | Cause::OverBudget => "only archived",
        Cause::Deferred => "left for a later run",
        Cause::NotDue => "not old enough",
        Cause::NoRule => "matched by no rule",
        Cause::Kept => "kept by a `keep` line",
        Cause::Held => "on hold",
        Cause::AlreadyArchived => "already archived",
        Cause::NoArchive => "whose agent has no archive",
        Cause::Active => "in use",
        Cause::Recent => "used within the hour",
        Cause::Pinned => "pinned",
        Cause::Shared => "shared",
        Cause::Open => "not ended",
        Cause::MemorySource => "needed by a long-term memory",
        Cause::Needed => "needed by a fork",
        Cause::Blocked => "that cannot be removed",
        Cause::Unknown => "that could not be checked",
    }
}

/// Each hold once, with the sessions that it matches in all stores.
pub(crate) fn live_holds(report: &Report) -> Vec<HoldReport> {
    let mut holds = Vec::<HoldReport>::new();
    for hold in report.stores.iter().flat_map(|store| &store.holds) {
        match holds.iter_mut().find(|known| known.name == hold.name) {
            Some(known) => known.sessions += hold.sessions,
            None => holds.push(hold.clone()),
        }
    }
    holds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_disk_effect_never_counts_the_trash_as_freed_now() {
        let soon = Some("in 30 days");
        for (returned, in_trash, emptied, expected) in [
            (0, 0, None, ""),
            (9, 0, None, "Frees about 9.0 MiB."),
            (7, 2, soon, "Frees about 7.0 MiB, and will free about 2.0 MiB more once the trash is emptied in 30 days."),
            (0, 2, soon, "The trash uses about 2.0 MiB until it is emptied in 30 days."),
            (7, 2, None, "Frees about 7.0 MiB. Another 2.0 MiB stays compressed, since the trash is never emptied."),
            (0, 9, None, "The trash uses about 9.0 MiB, and is never emptied."),
        ] {
            let totals = Totals { bytes_returned: returned << 20, bytes_bundled: in_trash << 20, ..Totals::default() };
            assert_eq!(disk_effect(totals, false, emptied).unwrap_or_default(), expected);
        }
    }
}
