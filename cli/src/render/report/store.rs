//! What happens in one store, or in all the stores of one `store` line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anstyle::Style;
use retain_engine::WarningCode;
use retain_engine::decide::Cause;
use retain_engine::policy::Action;
use retain_engine::report::{Report, SessionReport, StoreReport, Totals};

use crate::render::screen::Screen;
use crate::render::sentences::why_kept;
use crate::render::style::{ERROR, FAINT, GOOD, PLAIN, WARNING, of_action, paint};
use crate::render::words::{counted, duration, duration_range, number, size};

/// Rules past this many for one action share a line.
const MOST_RULES: usize = 4;
/// How many errors, or warnings of one code, are spelt out.
const MOST_ALIKE: usize = 3;

struct Section<'a> {
    screen: &'a mut Screen,
    stores: &'a [&'a StoreReport],
    report: &'a Report,
    totals: Totals,
}

pub(super) fn write(screen: &mut Screen, stores: &[&StoreReport], report: &Report) {
    let place = match stores {
        [store] => screen.path(&store.path),
        _ => counted(stores.len() as u64, "store"),
    };
    screen.heading(&stores[0].name, &place);
    let totals = stores.iter().fold(Totals::default(), |sum, store| sum + store.totals);
    let mut section = Section { screen, stores, report, totals };
    for action in [Action::Delete, Action::Trash, Action::Archive] {
        section.acted_on(action);
    }
    section.tidied();
    section.backed_up();
    section.brought_back();
    section.detached();
    section.kept();
    section.compacted();
    section.problems();
}

impl<'a> Section<'a> {
    fn each<T: 'a>(&self, list: fn(&StoreReport) -> &Vec<T>) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.stores.iter().flat_map(move |store| list(store))
    }

    /// A line for `count` things, if there are any. `verb` is the present and the past tense.
    fn row(&mut self, style: Style, verb: [&str; 2], count: u64, bytes: u64, details: &[impl AsRef<str>]) {
        if count > 0 {
            let Report { applied, totals, .. } = self.report;
            // The verb and the count share a column, as wide as the counts of most reports need.
            let most = totals.kept + totals.archived + totals.trashed + totals.deleted;
            let verb = verb[usize::from(*applied)];
            let count = number(count);
            let width = (if *applied { 11 } else { 8 } + number(most).len()).saturating_sub(verb.len() + 1);
            let bytes = if bytes > 0 { size(bytes) } else { String::new() };
            self.screen.hanging(&format!("  {} {count:>width$} {bytes:>10}  ", paint(style, verb)), details);
        }
    }

    fn sessions_with(&self, action: Action) -> impl Iterator<Item = &'a SessionReport> + use<'a> {
        self.each(|store| &store.sessions).filter(move |session| session.action == action)
    }

    /// A line for each rule that gives sessions this action.
    fn acted_on(&mut self, action: Action) {
        let present = action.to_string();
        let past = format!("{}ed", present.trim_end_matches('e'));
        for (rule, sessions) in by_rule(self.sessions_with(action)) {
            let bytes = if action.removes() { sessions.iter().filter_map(|session| session.bytes).sum() } else { 0 };
            let mut details = vec![format!("{rule}: {}", self.why(&sessions))];
            details.extend(terms(&sessions));
            self.row(of_action(action), [&present, &past], sessions.len() as u64, bytes, &details);
        }
    }

    /// `unused for 91 to 384 days`, or the first session's own reason where all have the same age.
    fn why(&self, sessions: &[&SessionReport]) -> String {
        let ages = || sessions.iter().filter_map(|session| Some(self.report.now.duration_since(session.updated?)));
        let for_size = sessions.iter().filter(|session| session.cause == Cause::OverBudget).count() as u64;
        let aside =
            if for_size > 0 { format!("; {} over the rule's size limit", number(for_size)) } else { String::new() };
        let range = ages().min().zip(ages().max()).and_then(|(least, most)| duration_range(least, most));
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
        let gone = of_action(Action::Delete);
        let changed = of_action(Action::Archive);
        let loss = if self.each(|store| &store.warnings).any(|warning| warning.code == WarningCode::LossyTrim) {
            "lose more than duplicate data, and can still be resumed"
        } else {
            "lose only duplicate data, and can still be resumed"
        };

        self.row(changed, ["trim", "trimmed"], trimmed, other_bytes, &[loss]);
        if trimmed + trashed + deleted == 0 {
            self.row(gone, ["sweep", "swept"], rows, other_bytes, &["database rows that no session needs"]);
        }
        self.row(gone, ["sweep", "swept"], loose.len() as u64, loose_bytes, &["files that no remaining session needs"]);
        let shelf = super::shelf_of(&self.each(|store| &store.purges).collect::<Vec<_>>());
        self.row(
            gone,
            ["purge", "purged"],
            purged,
            purged_bytes,
            &[format!("conversations, deleted from {shelf} for good")],
        );
    }

    fn backed_up(&mut self) {
        let copied = ["copied, to outlast the agent's own cleanup"];
        self.row(GOOD, ["backup", "backup"], self.totals.backed_up, 0, &copied);
        let trashed: Vec<_> = self.each(|store| &store.trashed_backups).map(|backup| backup.bytes).collect();
        let what = ["backups of sessions that the agent has deleted"];
        self.row(of_action(Action::Trash), ["trash", "trashed"], trashed.len() as u64, trashed.iter().sum(), &what);
        for (verb, list) in [
            (["hold", "held"], self.each(|store| &store.kept).collect::<Vec<_>>()),
            (["release", "released"], self.each(|store| &store.released).collect()),
        ] {
            let roots: Vec<_> = list.iter().map(|family| &*family.sessions[0]).collect();
            self.row(GOOD, verb, list.iter().map(|family| family.sessions.len() as u64).sum(), 0, &roots);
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
        self.row(GOOD, ["restore", "restored"], sessions, bytes, &[from]);

        let ids: Vec<_> = self.each(|store| &store.unarchived).map(|id| &**id).collect();
        let named = ids[..ids.len().min(MOST_ALIKE)].join(", ") + if ids.len() > MOST_ALIKE { ", …" } else { "" };
        self.row(GOOD, ["unarchive", "unarchived"], ids.len() as u64, 0, &[named]);
    }

    /// One row can lose several references; the layout has a note for those that matter.
    fn detached(&mut self) {
        let columns = grouped(self.each(|store| &store.detached), |detach| (&detach.table, &detach.column));
        for alike in columns.into_values() {
            let Some(note) = &alike[0].note else { continue };
            let rows = alike.iter().map(|detach| detach.rows).sum();
            self.row(of_action(Action::Archive), ["detach", "detached"], rows, 0, &[note]);
        }
    }

    fn kept(&mut self) {
        let causes = grouped(self.sessions_with(Action::Keep), |session| session.cause);
        let mut reasons = Vec::new();
        for sessions in causes.values() {
            let count = if causes.len() == 1 { String::new() } else { number(sessions.len() as u64) + " " };
            reasons.push(format!("{count}{}", why_kept_like(sessions[0])));
        }
        self.row(of_action(Action::Keep), ["keep", "kept"], self.totals.kept, 0, &reasons);
    }

    fn compacted(&mut self) {
        let sizes: Vec<_> = self.each(|store| &store.compacted).collect();
        let before: u64 = sizes.iter().map(|database| database.before).sum();
        let after: u64 = sizes.iter().map(|database| database.after).sum();
        let about = if self.report.applied { "" } else { "about " };
        let databases = if sizes.len() == 1 { "database" } else { "databases" };
        let detail = format!("{databases}, from {} to {about}{}", size(before), size(after));
        self.row(PLAIN, ["compact", "compacted"], sizes.len() as u64, before.saturating_sub(after), &[detail]);
    }

    fn problems(&mut self) {
        let problems = self.stores.iter().flat_map(|store| problems_of(store, self.report.applied));
        for alike in grouped(problems, |problem| (problem.label, problem.code)).into_values() {
            self.write_alike(&alike);
        }
    }

    /// The first few of some problems with the same label and code, and a count of the rest.
    fn write_alike(&mut self, alike: &[Problem]) {
        let is_merged = self.stores.len() > 1;
        let shown = if is_merged && alike.len() > MOST_ALIKE { 1 } else { MOST_ALIKE };
        for Problem { store, style, label, text, .. } in alike.iter().take(shown) {
            let place = if is_merged { format!("{}: ", self.screen.path(store)) } else { String::new() };
            self.screen.labelled(2, *style, label, &format!("{place}{text}"));
        }
        if alike.len() > shown {
            let more = number((alike.len() - shown) as u64);
            self.screen.paragraph(4, FAINT, &format!("and {more} more like it; `--format json` has them all"));
        }
    }
}

/// A store's error, one of its warnings, or that it is over the limit.
struct Problem<'a> {
    /// The store's path.
    store: &'a str,
    style: Style,
    label: &'static str,
    /// Empty unless it is a warning.
    code: &'a str,
    text: &'a str,
}

fn problems_of(store: &StoreReport, is_applied: bool) -> Vec<Problem<'_>> {
    let problem = |style, label, code, text| Problem { store: &store.path, style, label, code, text };
    let error = store.error.as_deref().map(|text| problem(ERROR, "error", "", text));
    let over_limit = store.over_limit.as_deref().filter(|_| !is_applied);
    let over_limit = over_limit.map(|text| problem(WARNING, "over the limit", "", text));
    let warnings =
        store.warnings.iter().map(|warning| problem(WARNING, "warning", warning.code.name(), &warning.message));
    error.into_iter().chain(over_limit).chain(warnings).collect()
}

/// No group is empty.
fn grouped<T, K: Ord>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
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
        Cause::Blocked | Cause::Unknown => format!("{} (such as {id}: {reason})", why_kept(*cause)),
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
