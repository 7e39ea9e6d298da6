//! A diff of two policies: its words, and its form in the terminal.

use std::borrow::Cow;

use retain_engine::review::{Amount, Change, Diff, Direction, DirectionTotal, HoldChange, Weakening};

use super::screen::Screen;
use super::style::{ERROR, FAINT, GOOD, PLAIN, STRONG, of_action};
use super::table::Column::{Number, Text, Whole};
use super::table::{Cell, Table};
use super::words::{self, counted, minute, number, size};
use super::{plain, sentences};

/// How many sessions are named for each direction.
const MOST_LISTED: usize = 20;

/// The answer to a reviewer's first question.
pub(crate) fn verdict(diff: &Diff) -> String {
    let outcome = if !diff.toward(Direction::RemovesMore).is_empty() {
        "The new policy removes more"
    } else if !diff.holds.is_empty() {
        "The new policy weakens a hold"
    } else if let Some(facts) = hiding_facts(diff) {
        &format!("The new policy may remove more, since the fixture lacks the real values of {facts}")
    } else if !diff.sessions.is_empty() {
        "The new policy removes nothing more"
    } else {
        "Both policies treat every session the same"
    };
    format!("{outcome}. The comparison covers {}, as of {}.", counted(diff.tried, "session"), minute(diff.now))
}

/// The facts whose values the fixture would need to show the change, if there are any.
pub(crate) fn hiding_facts(diff: &Diff) -> Option<String> {
    fact_list(&diff.hidden_by)
}

pub(crate) fn fact_list(facts: &[String]) -> Option<String> {
    let facts: Vec<_> = facts.iter().map(|fact| format!("`{fact}`")).collect();
    (!facts.is_empty()).then(|| words::listed(&facts))
}

pub(crate) fn direction(direction: Direction) -> &'static str {
    match direction {
        Direction::RemovesMore => "Removes more",
        Direction::RemovesLess => "Removes less",
        Direction::ArchivesMore => "Archives more",
        Direction::ArchivesLess => "Archives less",
    }
}

/// `Removes more: 3 sessions, 1.2 MiB`
pub(crate) fn heading(total: &DirectionTotal) -> String {
    let amount = Amount { sessions: total.sessions, bytes: total.bytes };
    format!("{}: {}", direction(total.direction), sentences::amount(amount))
}

pub(crate) fn weakening(hold: &HoldChange) -> &'static str {
    match hold.change {
        Weakening::Dropped => "Hold dropped",
        Weakening::Shortened => "Hold shortened",
        Weakening::Narrowed => "Hold narrowed",
    }
}

pub(crate) fn effect(hold: &HoldChange) -> String {
    format!("{}. That affects {}.", hold.detail, counted(hold.sessions, "session"))
}

/// Its title, or else its id.
pub(crate) fn name_of(change: &Change) -> Cow<'_, str> {
    plain(change.title.as_deref().unwrap_or(&change.id))
}

/// The largest sessions of one direction.
pub(crate) fn listed<'a>(diff: &'a Diff, total: &DirectionTotal) -> impl Iterator<Item = &'a Change> + use<'a> {
    diff.toward(total.direction).iter().take(MOST_LISTED)
}

/// What to say about those that are not listed.
pub(crate) fn rest(total: &DirectionTotal) -> Option<String> {
    let more = total.sessions.saturating_sub(MOST_LISTED as u64);
    (more > 0).then(|| format!("And {} more, which `--format html` and `--format json` list.", number(more)))
}

pub(crate) fn write(screen: &mut Screen, diff: &Diff) {
    for hold in &diff.holds {
        screen.labelled(0, ERROR, weakening(hold), &format!("{}: {}", hold.name, effect(hold)));
    }
    for total in &diff.totals {
        write_direction(screen, diff, total);
    }
    screen.gap();
    screen.notes(&diff.notes);
    let style = if diff.removes_more {
        ERROR
    } else if diff.sessions.is_empty() && diff.hidden_by.is_empty() {
        GOOD
    } else {
        PLAIN
    };
    screen.paragraph(0, style, &verdict(diff));
}

fn write_direction(screen: &mut Screen, diff: &Diff, total: &DirectionTotal) {
    screen.gap();
    screen.paragraph(0, STRONG, &heading(total));
    let mut table = Table::new([Whole, Whole, Whole, Number, Text, Text, Text]);
    for change in listed(diff, total) {
        table.row([
            Cell::styled(of_action(change.old.fate.action()), change.old.fate.to_string()),
            "→".into(),
            Cell::styled(of_action(change.new.fate.action()), change.new.fate.to_string()),
            change.bytes.map(size).unwrap_or_default().into(),
            Cell::styled(FAINT, &change.store),
            Cell::styled(FAINT, &change.id),
            change.title.as_deref().unwrap_or_default().into(),
        ]);
    }
    screen.table(2, &table);
    if let Some(rest) = rest(total) {
        screen.paragraph(2, FAINT, &rest);
    }
}
