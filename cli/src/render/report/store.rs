//! What happens in one store, or in all the stores of one `store` line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anstyle::Style;
use retain_engine::decide::Cause;
use retain_engine::policy::Action;
use retain_engine::report::{Report, SessionReport, StoreReport, Totals};
use retain_engine::syntax::short_duration;

use crate::render::digest::why_kept;
use crate::render::page::Page;
use crate::render::style::{ERROR, FAINT, GOOD, PLAIN, WARNING, of_action, paint};
use crate::render::words::{age, counted, number, size};

/// Rules past this many for one action share a line.
const MOST_RULES: usize = 4;
/// How many errors, or warnings of one code, are spelt out.
const MOST_ALIKE: usize = 3;

struct Section<'a> {
    page: &'a mut Page,
    stores: &'a [&'a StoreReport],
    report: &'a Report,
    totals: Totals,
}

pub(super) fn write(page: &mut Page, stores: &[&StoreReport], report: &Report) {
    let place = match stores {
        [store] => page.path(&store.path),
        _ => counted(stores.len() as u64, "store"),
    };
    page.heading(&stores[0].name, &place);
    let totals = stores.iter().fold(Totals::default(), |sum, store| sum + store.totals);
    let mut section = Section { page, stores, report, totals };
    for action in [Action::Delete, Action::Trash, Action::Archive] {
        section.acted_on(action);
    }
    section.other_changes();
    section.kept();
    section.space();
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
            self.page.hanging(&format!("  {} {count:>width$} {bytes:>10}  ", paint(style, verb)), details);
        }
    }

    fn acted_on(&mut self, action: Action) {
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for session in self.each(|store| &store.sessions).filter(|session| session.action == action) {
            rules.entry(session.rule.as_deref().unwrap_or_default()).or_default().push(session);
        }
        let mut rules: Vec<_> = rules.into_iter().map(|(rule, sessions)| (rule.to_owned(), sessions)).collect();
        rules.sort_by_key(|(_, sessions)| Reverse(sessions.len()));
        if rules.len() > MOST_RULES {
            let rest = rules.split_off(MOST_RULES - 1);
            let name = counted(rest.len() as u64, "other rule");
            rules.push((name, rest.into_iter().flat_map(|(_, sessions)| sessions).collect()));
        }
        let present = action.to_string();
        let past = format!("{}ed", present.trim_end_matches('e'));
        for (rule, sessions) in rules {
            let bytes = sessions.iter().filter(|_| action.removes()).filter_map(|session| session.bytes).sum();
            let details: Vec<_> =
                [format!("{rule}: {}", self.why(&sessions))].into_iter().chain(terms(&sessions)).collect();
            self.row(of_action(action), [&present, &past], sessions.len() as u64, bytes, &details);
        }
    }

    /// `idle 91d to 384d`
    fn why(&self, sessions: &[&SessionReport]) -> String {
        let times = || sessions.iter().filter_map(|session| session.updated);
        let ages =
            times().max().zip(times().min()).map(|ends| <[_; 2]>::from(ends).map(|end| age(end, self.report.now)));
        let for_size = sessions.iter().filter(|session| session.cause == Cause::OverBudget).count() as u64;
        let aside = if for_size > 0 { format!("; {} to fit its size", number(for_size)) } else { String::new() };
        match ages.filter(|[least, most]| least != most) {
            Some([least, most]) => format!("idle {least} to {most}{aside}"),
            None => sessions[0].reason.clone(),
        }
    }

    fn other_changes(&mut self) {
        let Totals { trimmed, purged, trashed, deleted, rows, bytes_freed, .. } = self.totals;
        let loose: Vec<_> = self.each(|store| &store.files).filter(|file| file.session.is_none()).collect();
        let loose_bytes: u64 = loose.iter().map(|file| file.bytes).sum();
        let purged_bytes: u64 = self.each(|store| &store.purges).map(|bundle| bundle.bytes).sum();
        let leaving = self.each(|store| &store.sessions).filter(|session| session.action.removes());
        let leaving_bytes: u64 = leaving.filter_map(|session| session.bytes).sum();
        let other_bytes = bytes_freed.saturating_sub(leaving_bytes + loose_bytes + purged_bytes);
        let gone = of_action(Action::Delete);
        let changed = of_action(Action::Archive);

        self.row(changed, ["trim", "trimmed"], trimmed, other_bytes, &["redundant rows; the sessions still resume"]);
        if trimmed + trashed + deleted == 0 {
            self.row(gone, ["sweep", "swept"], rows, other_bytes, &["rows that no session needs"]);
        }
        self.row(gone, ["sweep", "swept"], loose.len() as u64, loose_bytes, &["files that no remaining session needs"]);
        self.row(gone, ["purge", "purged"], purged, purged_bytes, &["compressed bundles, out of the trash for good"]);

        let restored: Vec<_> = self.each(|store| &store.restored).collect();
        let sessions = restored.iter().map(|bundle| bundle.sessions.len() as u64).sum();
        let from = format!("from {}", counted(restored.len() as u64, "compressed bundle"));
        self.row(GOOD, ["restore", "restored"], sessions, restored.iter().map(|bundle| bundle.bytes).sum(), &[from]);
        let ids: Vec<_> = self.each(|store| &store.unarchived).map(|id| &**id).collect();
        let named = ids[..ids.len().min(MOST_ALIKE)].join(", ") + if ids.len() > MOST_ALIKE { ", …" } else { "" };
        self.row(GOOD, ["unarchive", "unarchived"], ids.len() as u64, 0, &[named]);

        let mut detached = BTreeMap::<_, (u64, _)>::new();
        for detach in self.each(|store| &store.detached) {
            detached.entry((&detach.table, &detach.column)).or_insert((0, &detach.note)).0 += detach.rows;
        }
        // One row can lose several references; the layout has a note for those that matter.
        for (rows, note) in detached.into_values().filter_map(|(rows, note)| Some((rows, note.as_ref()?))) {
            self.row(changed, ["detach", "detached"], rows, 0, &[note]);
        }
    }

    fn kept(&mut self) {
        let mut causes = BTreeMap::new();
        for session in self.each(|store| &store.sessions).filter(|session| session.action == Action::Keep) {
            causes.entry(session.cause).or_insert((0, session)).0 += 1;
        }
        let word = |(count, SessionReport { id, cause, reason, .. }): &(u64, &SessionReport)| {
            let count = if causes.len() == 1 { String::new() } else { number(*count) + " " };
            // These two causes say little by themselves.
            let is_vague = matches!(cause, Cause::Blocked | Cause::Unknown);
            let example = if is_vague { format!(" (such as {id}: {reason})") } else { String::new() };
            format!("{count}{}{example}", why_kept(*cause))
        };
        let reasons: Vec<_> = causes.values().map(word).collect();
        self.row(of_action(Action::Keep), ["keep", "kept"], self.totals.kept, 0, &reasons);
    }

    fn space(&mut self) {
        let compacted = self.each(|store| &store.compacted);
        let (count, before, after) =
            compacted.fold((0, 0, 0), |sum, it| (sum.0 + 1, sum.1 + it.before, sum.2 + it.after));
        let about = if self.report.applied { "" } else { "about " };
        let databases = if count == 1 { "database" } else { "databases" };
        let detail = format!("{databases}, from {} to {about}{}", size(before), size(after));
        self.row(PLAIN, ["compact", "compacted"], count, before.saturating_sub(after), &[detail]);
    }

    fn problems(&mut self) {
        let is_merged = self.stores.len() > 1;
        let mut alike = BTreeMap::<_, Vec<String>>::new();
        for store in self.stores {
            let place = if is_merged { format!("{}: ", self.page.path(&store.path)) } else { String::new() };
            let mut add =
                |label, code, text: &str| alike.entry((label, code)).or_default().push(format!("{place}{text}"));
            if let Some(error) = &store.error {
                add("error", "", error);
            }
            for why in store.over_limit.iter().filter(|_| !self.report.applied) {
                add("over the limit", "", why);
            }
            for warning in &store.warnings {
                add("warning", &warning.code, &warning.message);
            }
        }
        for ((label, _), texts) in alike {
            let style = if label == "error" { ERROR } else { WARNING };
            let shown = if is_merged && texts.len() > MOST_ALIKE { 1 } else { MOST_ALIKE };
            for text in texts.iter().take(shown) {
                self.page.labelled(2, style, label, text);
            }
            if texts.len() > shown {
                let more = number((texts.len() - shown) as u64);
                self.page.paragraph(4, FAINT, &format!("and {more} more like it; `--format json` has them all"));
            }
        }
    }
}

/// `grace 30d`: the options of the action, where all of `sessions` have the same.
fn terms(sessions: &[&SessionReport]) -> Option<String> {
    let SessionReport { action, grace, erase, .. } = *sessions[0];
    match grace {
        _ if sessions.iter().any(|session| (session.grace, session.erase) != (grace, erase)) => None,
        Some(grace) => Some(format!("grace {}", short_duration(grace))),
        None if action == Action::Trash => Some("no purge".to_owned()),
        None => erase.then(|| "with erasure".to_owned()),
    }
}
