//! A report's summary for the terminal: each store, the holds, the largest sessions that go, and the sum of it all.

use anstyle::Style;
use retain_engine::job::Ids;
use retain_engine::policy::Action;
use retain_engine::report::{Report, StoreReport};

use super::screen::Screen;
use super::sentences;
use super::style::{FAINT, GOOD, PLAIN, STRONG, of_action, paint};
use super::summary::{Bundles, Line, Problem, Remark, StoreSummary, Summary, Tone, Verdict};
use super::table::Column::{Id, Number, Text, Whole};
use super::table::{Cell, Table};
use super::words::{age, counted, minute, number, size};

/// How many holds, or bundles, are named.
const MOST_LISTED: usize = 10;
/// How many of the largest sessions are named.
const MOST_SESSIONS: usize = 5;
/// How many errors, or warnings of one code, are spelt out.
const MOST_ALIKE: usize = 3;

/// All of a preview, or of what a run did.
pub(crate) fn write(screen: &mut Screen, report: &Report) {
    let summary = Summary::of(report);
    if !report.applied {
        screen.paragraph(0, STRONG, &format!("{} for {}", summary.verdict.label, minute(report.now)));
    }
    screen.gap();
    summary.stores.iter().for_each(|it| store(screen, it, report));
    screen.gap();
    screen.notes(&report.notes);
    holds(screen, &summary);
    largest(screen, &summary);
    summary.bundles.iter().for_each(|list| bundles(screen, list));
    ending(screen, &summary);
}

/// The last lines: the totals, and what happens next.
pub(crate) fn ending(screen: &mut Screen, Summary { verdict, remarks, .. }: &Summary) {
    let Verdict { tone, label, text } = verdict;
    screen.gap();
    screen.labelled(0, style(*tone).bold(), label, text);
    for paragraph in remarks {
        let sentences = paragraph.iter().flat_map(|Remark { text, at_terminal }| [Some(&**text), *at_terminal]);
        screen.paragraph(0, PLAIN, &sentences.flatten().collect::<Vec<_>>().join(" "));
    }
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Grave => of_action(Action::Delete),
        Tone::Caution => of_action(Action::Trash),
        Tone::Mild => of_action(Action::Archive),
        Tone::Good => GOOD,
        Tone::Neutral => PLAIN,
    }
}

fn store(screen: &mut Screen, StoreSummary { name, paths, lines, problems }: &StoreSummary, report: &Report) {
    let place = match paths[..] {
        [path] => screen.path(path),
        _ => counted(paths.len() as u64, "store"),
    };
    screen.heading(name, &place);
    // The verb and the count share a column, as wide as the counts of most reports need.
    let most = report.totals.kept + report.totals.archived + report.totals.trashed + report.totals.deleted;
    let column = if report.applied { 11 } else { 8 } + number(most).len();
    for Line { effect, count, bytes, details } in lines {
        let verb = effect.verb(report.applied);
        let (count, width) = (number(*count), column.saturating_sub(verb.len() + 1));
        let bytes = if *bytes > 0 { size(*bytes) } else { String::new() };
        screen.hanging(&format!("  {} {count:>width$} {bytes:>10}  ", paint(style(effect.tone()), verb)), details);
    }
    problems.iter().for_each(|it| alike(screen, it, paths.len() > 1));
}

/// The first few of some problems with the same label and code, and a count of the rest.
fn alike(screen: &mut Screen, problems: &[Problem], is_merged: bool) {
    let shown = if is_merged && problems.len() > MOST_ALIKE { 1 } else { MOST_ALIKE };
    for Problem { store, tone, label, text, .. } in problems.iter().take(shown) {
        let place = if is_merged { format!("{}: ", screen.path(store)) } else { String::new() };
        screen.labelled(2, style(*tone).bold(), label, &format!("{place}{text}"));
    }
    if problems.len() > shown {
        let more = number((problems.len() - shown) as u64);
        screen.paragraph(4, FAINT, &format!("and {more} more like it; `--format json` has them all"));
    }
}

fn holds(screen: &mut Screen, summary: &Summary) {
    let holds = &summary.holds;
    let mut table = Table::new([Text, Text]);
    for hold in holds.iter().take(MOST_LISTED) {
        table.row([(&hold.name).into(), sentences::hold(hold).into()]);
    }
    section(screen, "Holds", &table, holds.len());
    if let Some(warning) = summary.unrecorded() {
        screen.paragraph(2, style(Tone::Caution), &warning);
    }
}

/// Each with its short id, and with its store where there are several.
fn largest(screen: &mut Screen, Summary { report, stores, largest, .. }: &Summary) {
    if largest.is_empty() {
        return;
    }
    let is_one_store = matches!(&stores[..], [only] if only.paths.len() == 1);
    // A store's sessions are sorted, so only an id's neighbours can make its short form longer.
    let stored = report.stores.iter().flat_map(|StoreReport { sessions, .. }| {
        let places =
            largest.iter().take(MOST_SESSIONS).map(|(_, shown)| sessions.partition_point(|it| it.id < shown.id));
        places.flat_map(|at| sessions[at.saturating_sub(1)..].iter().take(3)).map(|session| &session.id)
    });
    let ids: Ids = stored.chain(report.stores.iter().flat_map(|store| &store.bundled_ids)).cloned().collect();
    let mut table = Table::new([Whole, Number, Number, Text, Id, Text]);
    for (store, session) in largest.iter().take(MOST_SESSIONS) {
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
    screen.paragraph(2, FAINT, "`retain show ID` shows one, and `retain keep ID` keeps it.");
}

fn bundles(screen: &mut Screen, Bundles { heading, entries }: &Bundles) {
    let mut table = Table::new([Number, Id, Text]);
    for bundle in entries.iter().take(MOST_LISTED) {
        let id = sentences::root(bundle);
        let title = bundle.title.as_deref().unwrap_or_default();
        table.row([size(bundle.bytes).into(), Cell::styled(FAINT, id), title.into()]);
    }
    section(screen, &format!("{heading}, by compressed size"), &table, entries.len());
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
