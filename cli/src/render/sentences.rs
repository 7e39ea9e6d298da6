//! The sentences about a report that the terminal, Markdown and HTML share.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::repeat;

use jiff::Timestamp;
use retain_engine::Provenance;
use retain_engine::decide::Cause;
use retain_engine::policy::Action;
use retain_engine::report::{HoldReport, LARGEST, Report, SessionReport, Totals};
use retain_engine::review::Amount;
use retain_engine::syntax::short_duration;

use super::plain;
use super::words::{counted, listed, minute, number, size};

/// An error, a warning or a note.
pub(crate) struct Notice<'a> {
    pub(crate) level: &'static str,
    pub(crate) store: Option<&'a str>,
    pub(crate) text: Cow<'a, str>,
}

/// `3 sessions, 1.2 MiB`
pub(crate) fn amount(amount: Amount) -> String {
    format!("{}, {}", counted(amount.sessions, "session"), size(amount.bytes))
}

/// When a hold ends.
pub(crate) fn end(until: Option<Timestamp>) -> String {
    until.map_or_else(|| "never".to_owned(), minute)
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
    let mut leaving: Vec<_> = sessions.filter(|(_, session)| session.action.removes()).collect();
    leaving.sort_by_key(|(_, session)| Reverse(session.bytes));
    leaving.truncate(LARGEST);
    leaving
}

/// The totals that are not zero, a sentence each.
pub(crate) fn consequences(report: &Report) -> Vec<String> {
    let idle = (!report.has_work() && !report.failed()).then(|| "Nothing is due.".to_owned());
    let trimmed = report.totals.trimmed;
    let trims = (trimmed > 0).then(|| format!("It trims {}.", counted(trimmed, "session")));
    idle.into_iter().chain(space(report)).chain(trims).chain(overdue(report)).collect()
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

/// What is freed, returned and needed, and what it took to make.
pub(crate) fn space(report: &Report) -> Vec<String> {
    [freed(report), returned(report), room_in_trash(report), spent(report)].into_iter().flatten().collect()
}

fn freed(report: &Report) -> Option<String> {
    let Totals { rows, files, purged, trashed, bytes_freed, .. } = report.totals;
    let counts = [(rows, "row"), (files, "file"), (purged, "bundle")].into_iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = counts.map(|(count, noun)| counted(count, noun)).collect();
    let verb = match report.applied {
        false => "Frees",
        // The disk may be fuller than before.
        true if trashed > 0 => "Removed",
        true => "Freed",
    };
    (!parts.is_empty()).then(|| format!("{verb} {} in {}.", size(bytes_freed), listed(&parts)))
}

fn returned(report: &Report) -> Option<String> {
    let bytes = report.totals.bytes_returned;
    let gets = if report.applied { "got back" } else { "gets back about" };
    (bytes > 0).then(|| format!("The disk {gets} {}.", size(bytes)))
}

fn room_in_trash(report: &Report) -> Option<String> {
    let most = size(Some(report.totals.bytes_needed).filter(|bytes| *bytes > 0)?);
    Some(if report.applied {
        format!("What was trashed takes up to {most} of the disk until it is purged.")
    } else {
        format!("The trash takes at most {most}, {}.", time_in_trash(report))
    })
}

fn spent(report: &Report) -> Option<String> {
    let Totals { tokens, cost, .. } = report.totals;
    let tokens = (tokens > 0).then(|| counted(tokens, "token"));
    let dollars = (cost >= 0.005).then(|| format!("${cost:.2}"));
    let parts: Vec<_> = tokens.into_iter().chain(dollars).collect();
    (!parts.is_empty() && !report.applied).then(|| format!("The sessions that go have cost {}.", listed(&parts)))
}

/// Every session of every store.
pub(crate) fn sessions(report: &Report) -> impl Iterator<Item = &SessionReport> + Clone {
    report.stores.iter().flat_map(|store| &store.sessions)
}

/// `for 30d`
fn time_in_trash(report: &Report) -> String {
    let graces = sessions(report).filter(|session| session.action == Action::Trash).map(|session| session.grace);
    match graces.clone().flatten().min() {
        None => "and is never purged".to_owned(),
        Some(least) if graces.clone().all(|grace| grace == Some(least)) => format!("for {}", short_duration(least)),
        Some(least) => format!("for {} or longer", short_duration(least)),
    }
}

/// The sessions that stay although they are past their window, by cause, the most common first.
pub(crate) fn overdue(report: &Report) -> Option<String> {
    let mut causes = BTreeMap::<_, u64>::new();
    for it in sessions(report).filter(|session| session.overdue) {
        *causes.entry(it.cause).or_default() += 1;
    }
    let mut causes = Vec::from_iter(causes);
    causes.sort_by_key(|(_, count)| Reverse(*count));
    let mut parts: Vec<_> =
        causes.iter().map(|(cause, count)| format!("{} {}", number(*count), why_kept(*cause))).collect();
    let (commonest, _) = causes.first()?;
    // Some agents never end most of their sessions, and a rule without this line then does little.
    if *commonest == Cause::Open {
        parts[0] += r#" (`include "open"` in a rule takes those)"#;
    }
    Some(format!("Overdue, and staying: {}.", listed(&parts)))
}

/// What follows a number of sessions that stay.
pub(crate) fn why_kept(cause: Cause) -> &'static str {
    match cause {
        Cause::Expired | Cause::OverBudget => "only archived",
        Cause::Deferred => "left for a later run",
        Cause::NotDue => "not due",
        Cause::NoRule => "under no rule",
        Cause::Kept => "by `keep`",
        Cause::Held => "on hold",
        Cause::AlreadyArchived => "already archived",
        Cause::NoArchive => "with no archive to go to",
        Cause::Active => "in use",
        Cause::Recent => "touched within the hour",
        Cause::Pinned => "pinned",
        Cause::Shared => "shared",
        Cause::Open => "not ended",
        Cause::MemorySource => "backing a memory",
        Cause::Needed => "needed by a fork",
        Cause::Blocked => "blocked",
        Cause::Unknown => "in doubt",
    }
}

/// Errors first, then warnings, then notes.
pub(crate) fn notices(report: &Report) -> Vec<Notice<'_>> {
    let (mut errors, mut warnings, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for store in &report.stores {
        let notice = |level, text| Notice { level, store: Some(&store.name), text };
        if let Some(error) = &store.error {
            errors.push(notice("Error", error.into()));
        }
        if let Some(why) = &store.over_limit {
            warnings.push(notice("Warning", format!("{why}; it needs approval").into()));
        }
        for warning in &store.warnings {
            warnings.push(notice("Warning", warning.message.as_str().into()));
        }
        if let Some(why) = &store.waiting {
            notes
                .push(notice("Note", format!("free pages of {} stay: {why}", size(store.totals.bytes_waiting)).into()));
        }
    }
    errors.into_iter().chain(warnings).chain(notes).chain(self::notes(&report.notes)).collect()
}

/// Notes that are about no one store.
pub(crate) fn notes(texts: &[String]) -> Vec<Notice<'_>> {
    texts.iter().map(|note| Notice { level: "Note", store: None, text: note.into() }).collect()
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
