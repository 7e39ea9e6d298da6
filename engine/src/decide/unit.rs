//! Units: the families and subagent subtrees that rules govern.

use jiff::Timestamp;
use rayon::prelude::*;

use super::family::Families;
use super::standing::Obstacle;
use crate::policy::{Clock, Doubt, Rule};
use crate::session::{FactName, Inventory, Session, Subject};

/// A session with all that is below it.
pub(super) struct Unit {
    pub(super) head: usize,
    /// The unit that this one lies within; none for a whole family.
    pub(super) outer: Option<usize>,
    /// The first rule that is not known to miss the head.
    pub(super) rule: Option<usize>,
    /// Why that rule may or may not match.
    pub(super) doubt: Option<Box<Doubt>>,
    pub(super) times: Times,
    /// Why a `keep` exempts it, or might.
    pub(super) exempt: Option<Obstacle>,
    /// The index of the rule's strongest step that is due.
    pub(super) due: Option<usize>,
}

/// The newest times among some sessions. An error is a member that lacks that time.
#[derive(Clone, Copy)]
pub(super) struct Times {
    updated: Result<Timestamp, usize>,
    created: Result<Timestamp, usize>,
    last_turn: Option<Timestamp>,
}

impl Times {
    fn of(index: usize, session: &Session) -> Self {
        let updated = session.updated.known().copied();
        let created = session.created.known().copied().ok_or(index);
        Self { updated: updated.ok_or(index), created, last_turn: session.last_turn.or(updated) }
    }

    fn include(&mut self, other: Self) {
        self.updated = self.updated.and_then(|time| Ok(time.max(other.updated?)));
        self.created = self.created.and_then(|time| Ok(time.max(other.created?)));
        self.last_turn = self.last_turn.max(other.last_turn);
    }

    /// The moment that ages are measured from.
    pub(super) fn by(self, clock: Clock) -> Result<Timestamp, Obstacle> {
        match clock {
            Clock::Updated => self.updated.map_err(|member| Obstacle::Unread(FactName::Updated, member)),
            Clock::Created => self.created.map_err(|member| Obstacle::Unread(FactName::Created, member)),
        }
    }

    /// What `keep` ranks by.
    pub(super) fn rank(self) -> Option<Timestamp> {
        self.updated.ok().and(self.last_turn)
    }
}

/// The units, each after the one that it lies within, and for each session the innermost unit that it is in.
pub(super) fn units(
    rules: &[Rule],
    families: &Families,
    inventory: &Inventory,
    now: Timestamp,
) -> (Vec<Unit>, Vec<usize>) {
    let for_subagents: Vec<_> = rules.iter().map(|rule| rule.condition.is_for_subagents()).collect();
    let may_go_early = for_subagents.contains(&true);
    let pick = |&head: &usize| {
        let is_root = families.root_of(head) == head;
        if !(is_root || may_go_early && families.is_detachable(head)) {
            return None;
        }
        let (rule, doubt) = first_rule(rules, Subject { inventory, session: &inventory.sessions[head], now });
        (is_root || doubt.is_none() && for_subagents[rule?]).then_some((rule, doubt))
    };
    let picks: Vec<_> = families.order().par_iter().map(pick).collect();

    let mut units: Vec<Unit> = Vec::with_capacity(picks.iter().flatten().count());
    let (mut unit_of, mut open) = (vec![0; picks.len()], Vec::<usize>::new());
    for (position, (&session, pick)) in families.order().iter().zip(picks).enumerate() {
        while open.pop_if(|unit| families.subtree(units[*unit].head).end <= position).is_some() {}
        let (times, mut outer) = (Times::of(session, &inventory.sessions[session]), open.last().copied());
        // A family whose own rule is in doubt stays whole.
        let pick = pick.filter(|_| outer.is_none_or(|outer| units[outer].doubt.is_none()));
        if let Some((rule, doubt)) = pick {
            open.push(units.len());
            units.push(Unit { head: session, outer, rule, doubt, times, exempt: None, due: None });
            outer = open.last().copied();
        }
        if let Some(unit) = outer {
            units[unit].times.include(times);
            unit_of[session] = unit;
        }
    }
    for inner in (0..units.len()).rev() {
        if let Unit { outer: Some(outer), times, .. } = units[inner] {
            units[outer].times.include(times);
        }
    }
    (units, unit_of)
}

fn first_rule(rules: &[Rule], subject: Subject<'_>) -> (Option<usize>, Option<Box<Doubt>>) {
    let answers = rules.iter().map(|rule| rule.condition.holds(subject));
    let first = answers.enumerate().find(|(_, answer)| *answer != Ok(false));
    first.map_or((None, None), |(rule, answer)| (Some(rule), answer.err().map(Box::new)))
}
