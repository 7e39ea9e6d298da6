//! What happens in one store, or in all the stores of one `store` line.

use std::borrow::{Borrow, Cow};
use std::cmp::Reverse;
use std::collections::BTreeSet;

use retain_engine::WarningCode;
use retain_engine::decide::Cause;
use retain_engine::policy::Action;
use retain_engine::report::{Report, SearchReport, SessionReport, StoreReport, Totals};

use super::{Effect, Tone, grouped};
use crate::render::sentences::why_kept;
use crate::render::words::{counted, duration, duration_range, number, size};

/// Rules past this many for one action share a line.
const MOST_RULES: usize = 4;
/// How many ids are named in a line.
const MOST_NAMED: usize = 3;
/// How many places with erased text are named. The receipt has them all.
const MOST_REMNANTS: usize = 10;

/// What happens in one store, or in several of one `store` line.
pub(crate) struct StoreSummary<'a> {
    pub(crate) name: &'a str,
    /// The path of each store.
    pub(crate) paths: Vec<&'a str>,
    pub(crate) lines: Vec<Line>,
    /// In groups of the same label and code.
    pub(crate) problems: Vec<Vec<Problem<'a>>>,
}

/// One effect on at least one thing.
pub(crate) struct Line {
    pub(crate) effect: Effect,
    pub(crate) count: u64,
    /// What goes or comes back; 0 where that is nothing to speak of.
    pub(crate) bytes: u64,
    pub(crate) details: Vec<String>,
}

/// A store's error, one of its warnings, that it is over the limit, or what the search after an erasure found.
pub(crate) struct Problem<'a> {
    /// The store's path.
    pub(crate) store: &'a str,
    pub(crate) tone: Tone,
    pub(crate) label: &'static str,
    /// Empty unless it is a warning.
    code: &'a str,
    pub(crate) text: Cow<'a, str>,
}

impl<'a> StoreSummary<'a> {
    pub(super) fn of(stores: &[&'a StoreReport], report: &Report) -> Self {
        let totals = stores.iter().fold(Totals::default(), |sum, store| sum + store.totals);
        let mut section = Section { stores, report, totals, lines: Vec::new() };
        for action in [Action::Delete, Action::Trash, Action::Archive] {
            section.acted_on(action);
        }
        section.tidied();
        section.backed_up();
        section.holds();
        section.brought_back();
        section.detached();
        section.kept();
        section.compacted();
        let problems = stores.iter().flat_map(|store| problems_of(store, report.applied));
        Self {
            name: &stores[0].name,
            paths: stores.iter().map(|store| &*store.path).collect(),
            lines: section.lines,
            problems: grouped(problems, |problem| (problem.label, problem.code)).into_values().collect(),
        }
    }
}

/// Gathers the lines of some stores.
struct Section<'a> {
    stores: &'a [&'a StoreReport],
    report: &'a Report,
    totals: Totals,
    lines: Vec<Line>,
}

impl<'a> Section<'a> {
    fn each<T: 'a>(&self, list: fn(&StoreReport) -> &Vec<T>) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.stores.iter().flat_map(move |store| list(store))
    }

    /// A line for `count` things, if there are any.
    fn row(&mut self, effect: Effect, count: u64, bytes: u64, details: &[impl AsRef<str>]) {
        if count > 0 {
            let details = details.iter().map(|detail| detail.as_ref().to_owned()).collect();
            self.lines.push(Line { effect, count, bytes, details });
        }
    }

    fn sessions_with(&self, action: Action) -> impl Iterator<Item = &'a SessionReport> + use<'a> {
        self.each(|store| &store.sessions).filter(move |session| session.action == action)
    }

    /// A line for each rule that gives sessions this action.
    fn acted_on(&mut self, action: Action) {
        for (rule, sessions) in by_rule(self.sessions_with(action)) {
            let bytes = if action.removes() { sessions.iter().filter_map(|session| session.bytes).sum() } else { 0 };
            let mut details = vec![format!("{rule}: {}", self.why(&sessions))];
            details.extend(terms(&sessions));
            self.row(Effect::of(action), sessions.len() as u64, bytes, &details);
        }
    }

    /// `unused for 91 to 384 days`, or the first session's own reason where all have the same age.
    fn why(&self, sessions: &[&SessionReport]) -> String {
        let (mut span, mut for_size) = (None, 0);
        for SessionReport { updated, cause, .. } in sessions {
            if let Some(time) = *updated {
                span = Some(span.map_or((time, time), |(first, last)| (time.min(first), time.max(last))));
            }
            for_size += u64::from(*cause == Cause::OverBudget);
        }
        let aside =
            if for_size > 0 { format!("; {} over the rule's size limit", number(for_size)) } else { String::new() };
        let age = |time| self.report.now.duration_since(time);
        let range = span.and_then(|(first, last)| duration_range(age(last), age(first)));
        range.map_or_else(|| sessions[0].reason.clone(), |range| format!("unused for {range}{aside}"))
    }

    /// Removals that are not part of a session: trims, sweeps and purges.
    fn tidied(&mut self) {
        let Totals { trimmed, purged, trashed, deleted, rows, bytes_freed, .. } = self.totals;
        let loose: Vec<_> = self.each(|store| &store.files).filter(|file| file.session.is_none()).collect();
        let loose_bytes: u64 = loose.iter().map(|file| file.bytes).sum();
        let purged_bytes: u64 = self.each(|store| &store.purges).map(|bundle| bundle.bytes).sum();
        let leaving = self.each(|store| &store.sessions).filter(|session| session.action.removes());
        let leaving_bytes: u64 = leaving.filter_map(|session| session.bytes).sum();
        let other_bytes = bytes_freed.saturating_sub(leaving_bytes + loose_bytes + purged_bytes);
        let loss = if self.each(|store| &store.warnings).any(|warning| warning.code == WarningCode::LossyTrim) {
            "lose more than duplicate data, and can still be resumed"
        } else {
            "lose only duplicate data, and can still be resumed"
        };

        self.row(Effect::Trim, trimmed, other_bytes, &[loss]);
        if trimmed + trashed + deleted == 0 {
            self.row(Effect::SweepRows, rows, other_bytes, &["database rows that no session needs"]);
        }
        self.row(Effect::SweepFiles, loose.len() as u64, loose_bytes, &["files that no remaining session needs"]);
        let shelf = super::shelf_of(&self.each(|store| &store.purges).collect::<Vec<_>>());
        self.row(Effect::Purge, purged, purged_bytes, &[format!("conversations, deleted from {shelf} for good")]);
    }

    fn backed_up(&mut self) {
        let copied = ["copied, to outlast the agent's own cleanup"];
        self.row(Effect::BackUp, self.totals.backed_up, 0, &copied);
        let trashed: Vec<_> = self.each(|store| &store.trashed_backups).map(|backup| backup.bytes).collect();
        let what = ["backups of sessions that the agent has deleted"];
        self.row(Effect::TrashBackup, trashed.len() as u64, trashed.iter().sum(), &what);
    }

    fn holds(&mut self) {
        let new: BTreeSet<_> = self.stores.iter().flat_map(|store| &store.new_holds).collect();
        let named: Vec<_> = new.iter().map(|name| format!("the hold `{name}`")).collect();
        self.row(Effect::RecordHold, new.len() as u64, 0, &[first_few(&named)]);
        // A release ends its holds too, and has a line of its own.
        if self.each(|store| &store.released).next().is_none() {
            let ends: BTreeSet<_> = self.each(|store| &store.shortened_holds).map(|end| &*end.name).collect();
            let named: Vec<_> = ends.iter().map(|name| format!("the hold `{name}`")).collect();
            let detail = format!("{}, sooner than is on record", first_few(&named));
            self.row(Effect::ShortenHold, ends.len() as u64, 0, &[detail]);
        }
        for (effect, list) in [
            (Effect::Hold, self.each(|store| &store.kept).collect::<Vec<_>>()),
            (Effect::Release, self.each(|store| &store.released).collect()),
        ] {
            let roots: Vec<_> = list.iter().map(|family| &*family.sessions[0]).collect();
            self.row(effect, list.iter().map(|family| family.sessions.len() as u64).sum(), 0, &roots);
        }
    }

    fn brought_back(&mut self) {
        let restored: Vec<_> = self.each(|store| &store.restored).collect();
        let sessions = restored.iter().map(|bundle| bundle.sessions.len() as u64).sum();
        let bytes = restored.iter().map(|bundle| bundle.bytes).sum();
        let from = format!(
            "{}, from {}",
            counted(restored.len() as u64, "compressed conversation"),
            super::shelf_of(&restored)
        );
        self.row(Effect::Restore, sessions, bytes, &[from]);

        let ids: Vec<_> = self.each(|store| &store.unarchived).map(|id| &**id).collect();
        self.row(Effect::Unarchive, ids.len() as u64, 0, &[first_few(&ids)]);
    }

    /// One row can lose several references; the layout has a note for those that matter.
    fn detached(&mut self) {
        let columns = grouped(self.each(|store| &store.detached), |detach| (&detach.table, &detach.column));
        for alike in columns.into_values() {
            let Some(note) = &alike[0].note else { continue };
            let rows = alike.iter().map(|detach| detach.rows).sum();
            self.row(Effect::Detach, rows, 0, &[note]);
        }
    }

    fn kept(&mut self) {
        let causes = grouped(self.sessions_with(Action::Keep), |session| session.cause);
        let mut reasons = Vec::new();
        for sessions in causes.values() {
            let count = if causes.len() == 1 { String::new() } else { number(sessions.len() as u64) + " " };
            reasons.push(format!("{count}{}", why_kept_like(sessions[0])));
        }
        self.row(Effect::Keep, self.totals.kept, 0, &reasons);
    }

    fn compacted(&mut self) {
        let sizes: Vec<_> = self.each(|store| &store.compacted).collect();
        let before: u64 = sizes.iter().map(|database| database.before).sum();
        let after: u64 = sizes.iter().map(|database| database.after).sum();
        let about = if self.report.applied { "" } else { "about " };
        let databases = if sizes.len() == 1 { "database" } else { "databases" };
        let detail = format!("{databases}, from {} to {about}{}", size(before), size(after));
        self.row(Effect::Compact, sizes.len() as u64, before.saturating_sub(after), &[detail]);
    }
}

fn first_few(names: &[impl Borrow<str>]) -> String {
    names[..names.len().min(MOST_NAMED)].join(", ") + if names.len() > MOST_NAMED { ", …" } else { "" }
}

fn problems_of(store: &StoreReport, is_applied: bool) -> Vec<Problem<'_>> {
    let problem = |tone, label, code, text| Problem { store: &store.path, tone, label, code, text };
    let error = store.error.as_deref().map(|text| problem(Tone::Grave, "error", "", text.into()));
    let over_limit = store.over_limit.as_deref().filter(|_| !is_applied);
    let over_limit = over_limit.map(|text| problem(Tone::Caution, "over the limit", "", text.into()));
    let warnings = store
        .warnings
        .iter()
        .map(|warning| problem(Tone::Caution, "warning", warning.code.name(), (&warning.message).into()));
    let searched = store.searched.as_ref().map(|search| {
        let tone = if search.remains.is_empty() { Tone::Good } else { Tone::Caution };
        problem(tone, "searched", "", found_by(search).into())
    });
    error.into_iter().chain(over_limit).chain(searched).chain(warnings).collect()
}

/// What the search after an erasure read, and where it found text.
fn found_by(search: &SearchReport) -> String {
    let phrases = counted(search.phrases, "phrase");
    // A store in a server has no file, and its other tables are not read.
    let (read, nothing) = match search.files {
        0 => (format!("the other sessions, but no other table, for {phrases} of what was erased"), "none has any"),
        files => (format!("{}, for {phrases} of what was erased", counted(files, "file")), "nothing remains"),
    };
    if search.remains.is_empty() {
        let nothing = if search.phrases == 0 { "it had no text to search for" } else { nothing };
        return format!("{read}; {nothing}");
    }
    let count = counted(search.remains.len() as u64, "place");
    let places: Vec<_> =
        search.remains.iter().take(MOST_REMNANTS).map(|it| format!("`{}`: {}", it.place, it.why)).collect();
    let others = if search.remains.len() > MOST_REMNANTS { ". `retain log --format json` has the others" } else { "" };
    format!("{read}; text remains, or may, in {count}. {}{others}", places.join(". "))
}

/// The sessions of each rule, the busiest first. Past [`MOST_RULES`], the last entry stands for all the rest.
fn by_rule<'a>(sessions: impl Iterator<Item = &'a SessionReport>) -> Vec<(String, Vec<&'a SessionReport>)> {
    let rules = grouped(sessions, |session| session.rule.as_deref().unwrap_or_default());
    let mut rules: Vec<_> = rules.into_iter().map(|(rule, sessions)| (format!("rule `{rule}`"), sessions)).collect();
    rules.sort_by_key(|(_, sessions)| Reverse(sessions.len()));
    if rules.len() > MOST_RULES {
        let rest = rules.split_off(MOST_RULES - 1);
        let name = counted(rest.len() as u64, "other rule");
        rules.push((name, rest.into_iter().flat_map(|(_, sessions)| sessions).collect()));
    }
    rules
}

/// Why sessions like this one stay. Where the cause says little by itself, this one is the example.
fn why_kept_like(SessionReport { id, cause, reason, .. }: &SessionReport) -> String {
    match cause {
        Cause::Blocked | Cause::Unknown | Cause::Deferred => format!("{} (such as {id}: {reason})", why_kept(*cause)),
        _ => why_kept(*cause).to_owned(),
    }
}

/// `restorable for 30 days`: the options of the action, where all of `sessions` have the same.
fn terms(sessions: &[&SessionReport]) -> Option<String> {
    let SessionReport { action, grace, erase, .. } = *sessions[0];
    match grace {
        _ if sessions.iter().any(|session| (session.grace, session.erase) != (grace, erase)) => None,
        Some(grace) => Some(format!("restorable for {}", duration(grace))),
        None if action == Action::Trash => Some("restorable forever".to_owned()),
        None => erase.then(|| "with every trace erased".to_owned()),
    }
}
