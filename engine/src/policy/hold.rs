//! Holds: sessions that no rule may touch.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::condition::{Condition, Doubt, body};
use super::glob::Places;
use super::lints::implies;
use super::sieve::Clue;
use crate::session::{Fact, FactName, FactSet, Inventory, Subject, Text};
use crate::syntax::{Code, Diagnostics, Entry, Line, Reader, Source, Span, parse_time};

/// A hold.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Hold {
    /// Its name.
    pub name: Text,
    /// Why it was placed.
    pub reason: String,
    /// The moment at which it ends.
    pub until: Option<Timestamp>,
    /// The sessions that it holds. With no condition it holds all.
    pub condition: Condition,
    /// The block as it was written, which is what a store records.
    #[serde(skip)]
    pub text: String,
    /// The names and kinds that the store has had under this hold. Naming it in another way does not free it.
    #[serde(skip)]
    pub(crate) former_names: Vec<(Text, Text)>,
    /// What the hold was recorded with, and the store's present layout lacks. It then holds every session.
    #[serde(skip)]
    pub(crate) unanswerable: Option<String>,
    /// Its condition under each other meaning: a second home for `~`, a symlink's former target, or [`super::aliases`].
    #[serde(skip)]
    pub(crate) other_meanings: Vec<Condition>,
    /// Sessions in the store that it holds through a member of their family in the trash.
    #[serde(skip)]
    pub(crate) relatives: BTreeSet<Text>,
    #[serde(skip)]
    pub(super) span: Span,
}

impl Hold {
    /// Compiles the [`text`](Self::text) of a hold that a store has recorded.
    pub fn parse(text: &str) -> Result<Self, Diagnostics> {
        Reader::only(&Source::new("recorded hold", text), "hold", |line| {
            let name = line.argument("a name", r#"hold "NAME""#).and_then(Entry::text);
            Some(Self::read(line, name.unwrap_or_default()))
        })
    }

    /// Whether it still binds at `now`.
    pub fn is_live(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// Whether it ends before `until`, which is never if `None`.
    pub(crate) fn ends_before(&self, until: Option<Timestamp>) -> bool {
        self.until.is_some_and(|own| until.is_none_or(|until| own < until))
    }

    /// Whether its condition is true of a session, or cannot be shown to be false.
    pub(crate) fn covers(&self, subject: Subject<'_>) -> bool {
        let may_hold = |inventory: &Inventory| self.holds(Subject { inventory, ..subject }) != Ok(false);
        let named = |(store, kind): &(Text, Text)| Inventory {
            store: store.clone(),
            kind: kind.clone(),
            ..Inventory::default()
        };
        let Inventory { store, kind, .. } = subject.inventory;
        let mut former = self.former_names.iter().filter(|name| (&name.0, &name.1) != (store, kind));
        self.unanswerable.is_some()
            || self.relatives.contains(&subject.session.id)
            || may_hold(subject.inventory)
            || former.any(|name| may_hold(&named(name)))
    }

    /// Whether it covers a session for a better reason than a doubt.
    pub(crate) fn surely_covers(&self, subject: Subject<'_>) -> bool {
        self.relatives.contains(&subject.session.id) || self.holds(subject) == Ok(true)
    }

    /// What a session must have for it to [cover](Self::covers) that.
    pub(crate) fn clues(&self) -> Vec<Clue> {
        if self.unanswerable.is_some() || !self.relatives.is_empty() {
            return Vec::new();
        }
        let mut clues = self.condition.clues();
        clues.retain(|clue| !matches!(clue.fact, FactName::Updated | FactName::Age));
        if !self.other_meanings.is_empty() {
            clues.retain(|clue| !matches!(clue.fact, FactName::Project | FactName::Repo));
        }
        clues
    }

    /// Whether its condition is true of a session in any directory that it worked in. Its last turn counts as `updated`
    /// too, since a restore or a copy moves that.
    pub(crate) fn holds<'a>(&self, subject: Subject<'a>) -> Result<bool, Doubt> {
        let asks_when = || self.facts().contains(FactName::Updated) || self.facts().contains(FactName::Age);
        let is_other = |turn: &Timestamp| subject.updated.known() != Some(turn) && asks_when();
        let at_last_turn =
            subject.session.last_turn.filter(is_other).map(|turn| Subject { updated: Fact::Known(turn), ..subject });
        let answers = |subject: Subject<'a>| {
            let conditions = [&self.condition].into_iter().chain(&self.other_meanings);
            conditions.map(move |condition| condition.holds_anywhere(subject, &subject.session.elsewhere))
        };
        let either = |own, other| match (own, other) {
            (own @ Ok(true), _) | (own, Ok(false)) => own,
            (_, other) => other,
        };
        [subject].into_iter().chain(at_last_turn).flat_map(answers).reduce(either).unwrap_or(Ok(false))
    }

    /// The facts that its condition needs.
    pub fn facts(&self) -> FactSet {
        self.condition.facts_anywhere()
    }

    /// Whether both have the same condition, whatever its spacing, its quoting and the order of its lines and values.
    pub fn same_conditions(&self, other: &Self) -> bool {
        self.condition.canonical() == other.condition.canonical()
    }

    /// Whether it is sure to match every session that `other` does.
    pub(crate) fn is_as_wide_as(&self, other: &Self) -> bool {
        self.same_conditions(other) || implies(&other.condition, &self.condition)
    }

    /// Says what the directories in `project` globs mean.
    pub(crate) fn placed(mut self, places: Places) -> Self {
        self.condition.place(places);
        self
    }

    /// Reads a `hold` line whose name has been taken.
    pub(super) fn read(line: &mut Line<'_>, name: &str) -> Self {
        let mut condition = Condition::default();
        body(line, &[], |line| condition.read_line(line));
        Self {
            name: name.into(),
            reason: line.text("reason").unwrap_or_default(),
            until: line.property("until").and_then(|until| until.parse(Code::InvalidValue, parse_end)),
            condition,
            text: line.written().to_owned(),
            former_names: Vec::new(),
            unanswerable: None,
            other_meanings: Vec::new(),
            relatives: BTreeSet::new(),
            span: line.head(),
        }
    }
}

/// A date without a time lasts through the whole of that day.
pub fn parse_end(text: &str) -> Result<Timestamp, String> {
    let rest_of_day = SignedDuration::from_hours(if text.trim().len() == "YYYY-MM-DD".len() { 24 } else { 0 });
    Ok(parse_time(text)?.checked_add(rest_of_day).unwrap_or(Timestamp::MAX))
}

/// The end of a hold as a policy would spell it: one at midnight is the day before.
pub fn written_end(until: Timestamp) -> String {
    let day = until.checked_sub(SignedDuration::from_nanos(1)).unwrap_or(until).strftime("%F").to_string();
    if parse_end(&day) == Ok(until) { day } else { format!("{until:.0}") }
}
