//! Units: the families and subagent subtrees that rules govern.

use jiff::Timestamp;
use rayon::prelude::*;

use super::family::Families;
use super::layers::Layer;
use super::standing::Obstacle;
use crate::policy::{Clock, Doubt, Rule, Sieve};
use crate::session::{FactName, Inventory, Session, SessionIdx, Subject};

index_vec::define_index_type! {
    /// A place among the units, the rules or a rule's steps. It is narrow, since there can be a million units.
    pub(super) struct Slot = u32;
}

/// A session with all that is below it.
pub(super) struct Unit {
    pub(super) head: usize,
    /// The unit that this one lies within; none for a whole family.
    pub(super) outer: Option<Slot>,
    /// The first rule that is not known to miss the head.
    pub(super) rule: Option<Slot>,
    /// Why that rule may or may not match.
    pub(super) doubt: Option<Box<Doubt>>,
    pub(super) newest: Newest,
    /// Why a `keep` exempts it, or might.
    exempt: Option<Box<Obstacle>>,
    /// Whether `keep` cannot tell its place, or may have kept it in the stead of such a one.
    pub(super) is_kept_in_doubt: bool,
    /// The index of the rule's strongest step that is due.
    pub(super) due: Option<Slot>,
}

impl Unit {
    pub(super) fn exemption(&self) -> Option<Obstacle> {
        self.exempt.as_deref().copied()
    }

    /// Exempts it, unless it is exempt already.
    pub(super) fn exempt_for(&mut self, why: Obstacle) {
        self.exempt.get_or_insert_with(|| Box::new(why));
    }
}

/// For each kind of time, the member whose time is the newest, or else one that lacks it.
#[derive(Clone, Copy)]
pub(super) struct Newest([SessionIdx; 3]);

/// How to read each time of [`Newest`].
const TIMES: [fn(&Session) -> Option<Timestamp>; 3] = [
    |session| session.updated.known().copied(),
    |session| session.created.known().copied(),
    |session| {
        session.updated.known().map(|updated| session.last_turn.filter(|_| !session.lacks_turns).unwrap_or(*updated))
    },
];

impl Newest {
    fn of(session: usize) -> Self {
        Self([SessionIdx::new(session); 3])
    }

    fn include(&mut self, other: Self, sessions: &[Session]) {
        for ((own, other), time) in self.0.iter_mut().zip(other.0).zip(TIMES) {
            if time(&sessions[own.index()])
                .is_some_and(|own| time(&sessions[other.index()]).is_none_or(|other| other > own))
            {
                *own = other;
            }
        }
    }

    /// The moment that ages are measured from.
    pub(super) fn by(self, clock: Clock, inventory: &Inventory) -> Result<Timestamp, Obstacle> {
        let (which, fact) = if clock == Clock::Updated { (0, FactName::Updated) } else { (1, FactName::Created) };
        TIMES[which](&inventory.sessions[self.0[which]]).ok_or(Obstacle::Unread(fact, self.0[which].index()))
    }

    /// What a rule's condition sees of `head`, below which these are the newest: the age is that of them all.
    pub(super) fn subject(self, head: usize, inventory: &Inventory, now: Timestamp) -> Subject<'_> {
        let updated = inventory.sessions[self.0[0]].updated;
        Subject { updated, ..Subject::new(inventory, &inventory.sessions[head], now) }
    }

    /// Whether a file's time stands for [`Self::last_turn`].
    pub(super) fn lacks_turns(self, inventory: &Inventory) -> bool {
        inventory.sessions[self.0[2]].lacks_turns
    }

    /// What `keep` ranks by.
    pub(super) fn last_turn(self, inventory: &Inventory) -> Option<Timestamp> {
        TIMES[2](&inventory.sessions[self.0[2]])
    }
}

/// The units, each after the one that it lies within, and for each session the innermost unit that it is in.
pub(super) fn units(
    rules: &[Rule],
    layer: Layer,
    families: &Families,
    inventory: &Inventory,
    now: Timestamp,
) -> (Vec<Unit>, Vec<usize>) {
    let for_subagents: Vec<_> = rules.iter().map(|rule| rule.condition.is_for_subagents()).collect();
    let may_go_early = for_subagents.contains(&true);
    let newest = newest_below(families, &inventory.sessions);
    let sieve = Sieve::new(layer.of(rules).map(|(index, rule)| (index, rule.condition.clues())));
    let pick = |&head: &usize| {
        let is_root = families.root_of(head) == head;
        if !(is_root || may_go_early && families.is_detachable(head)) {
            return None;
        }
        let (rule, doubt) = first_rule(rules, &sieve, newest[head].subject(head, inventory, now));
        (is_root || doubt.is_none() && for_subagents[rule?]).then_some((rule, doubt))
    };
    let picks: Vec<_> = families.order().par_iter().map(pick).collect();

    let mut units: Vec<Unit> = Vec::with_capacity(picks.iter().flatten().count());
    let mut unit_of = vec![0; picks.len()];
    let mut open = Vec::<usize>::new();
    for (position, (&session, pick)) in families.order().iter().zip(picks).enumerate() {
        while open.pop_if(|unit| families.subtree(units[*unit].head).end <= position).is_some() {}
        let mut outer = open.last().copied();
        // A family whose own rule is in doubt stays whole.
        let pick = pick.filter(|_| outer.is_none_or(|outer| units[outer].doubt.is_none()));
        if let Some((rule, doubt)) = pick {
            open.push(units.len());
            units.push(Unit {
                head: session,
                outer: outer.map(Slot::new),
                rule: rule.map(Slot::new),
                doubt,
                newest: newest[session],
                exempt: None,
                is_kept_in_doubt: false,
                due: None,
            });
            outer = open.last().copied();
        }
        unit_of[session] = outer.unwrap_or_default();
    }
    (units, unit_of)
}

/// For each session, the newest of it and those below it.
fn newest_below(families: &Families, sessions: &[Session]) -> Vec<Newest> {
    let mut newest: Vec<_> = (0..sessions.len()).map(Newest::of).collect();
    for &session in families.order().iter().rev() {
        for child in families.children(session) {
            let below = newest[child];
            newest[session].include(below, sessions);
        }
    }
    newest
}

fn first_rule(rules: &[Rule], sieve: &Sieve, subject: Subject<'_>) -> (Option<usize>, Option<Box<Doubt>>) {
    let mut answers = sieve.candidates(subject).map(|index| (index, rules[index].matches(subject)));
    let first = answers.find(|(_, answer)| *answer != Ok(false));
    first.map_or((None, None), |(rule, answer)| (Some(rule), answer.err().map(Box::new)))
}
