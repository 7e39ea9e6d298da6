//! Finds the changes to a policy that a fixture cannot show, because it has a pseudonym or no value for a fact.
//!
//! With those facts unknown, a session has several candidates for the rule that governs it. A change is hidden if some
//! candidate under the new policy is harsher on it than a candidate under the old one that can apply at the same time.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::pseudonyms::is_pseudonym;
use super::{Direction, Fixture, Scenario};
use crate::policy::{Clock, Condition, Keep, Rule, Step, Trigger};
use crate::session::{Fact, FactName, FactSet, Inventory, Session, Subject};

/// The facts that bear on every session, whatever the rules ask.
const ALWAYS_READ: FactSet = FactSet::of(&[FactName::Updated, FactName::Pinned, FactName::Shared, FactName::Open]);

/// The names of the facts whose real values could show that `new` removes more than `old`.
pub(super) fn hiding_facts(old: &Scenario, new: &Scenario, fixture: &Fixture, now: Timestamp) -> Vec<String> {
    let replaced: Vec<_> = fixture.pseudonymised.iter().filter_map(|name| FactName::parse(name)).collect();
    let mut names = BTreeSet::new();
    let mandatory = || new.policy.rules.iter().filter(|rule| rule.mandatory).map(|rule| &*rule.name);
    for (place, new_store) in &new.stores {
        let old_store = old.stores.iter().find(|(other, _)| other == place).map(|(_, store)| store);
        for session in &new_store.sessions {
            let masked = Masked::new(session, &replaced, now);
            for layer in [None].into_iter().chain(mandatory().map(Some)) {
                let before = old_store.map_or_else(Candidates::none, |store| masked.candidates(old, layer, store));
                let after = masked.candidates(new, layer, new_store);
                let open = ALWAYS_READ.union(before.open_facts).union(after.open_facts);
                let hiding: Vec<_> = masked.unknown.iter().filter(|fact| open.contains(**fact)).collect();
                if hiding.iter().any(|fact| !names.contains(fact.name())) && masked.may_lose_more(&before, &after) {
                    names.extend(hiding.iter().map(|fact| fact.name()));
                }
            }
        }
    }
    names.into_iter().map(str::to_owned).collect()
}

/// A session with only the facts that the fixture really has.
struct Masked {
    session: Session,
    unknown: Vec<FactName>,
    now: Timestamp,
}

/// The rules that may govern a session, in the policy's order.
struct Candidates<'a> {
    /// Each with the text of its condition. `None` is last where it may be that no rule matches.
    rules: Vec<Option<(&'a Rule, String)>>,
    /// The facts behind what could not be told about these rules and the holds.
    open_facts: FactSet,
}

impl Candidates<'_> {
    fn none() -> Self {
        Self { rules: vec![None], open_facts: FactSet::default() }
    }

    /// Whether the rule at `position` is only reached when the condition of `other` is false.
    fn rules_out(&self, position: usize, other: Option<&(&Rule, String)>) -> bool {
        other.is_some_and(|(_, condition)| self.rules[..position].iter().flatten().any(|(_, own)| own == condition))
    }
}

impl Masked {
    fn new(original: &Session, replaced: &[FactName], now: Timestamp) -> Self {
        let mut session = original.clone();
        let mut unknown = Vec::from_iter(replaced.contains(&FactName::Id).then_some(FactName::Id));
        for &fact in FactName::STORED {
            match original.stored(fact) {
                Fact::Known(value) if replaced.contains(&fact) && is_pseudonym(fact, &value) => {}
                Fact::Unknown => {}
                Fact::Known(_) | Fact::NotApplicable => continue,
            }
            session.set(fact, Fact::Unknown);
            unknown.push(fact);
        }
        Self { session, unknown, now }
    }

    /// `None` if it cannot be told. An id is never unknown, so a condition on a replaced one is not evaluated.
    fn satisfies(&self, condition: &Condition, store: &Inventory) -> Option<bool> {
        if self.unknown.contains(&FactName::Id) && condition.facts().contains(FactName::Id) {
            return None;
        }
        condition.holds(Subject::new(store, &self.session, self.now)).ok()
    }

    /// Among the ordinary rules, or else the one `mandatory` rule of that name.
    fn candidates<'a>(
        &self,
        Scenario { policy, .. }: &'a Scenario,
        mandatory: Option<&str>,
        store: &Inventory,
    ) -> Candidates<'a> {
        let holds = policy.holds.iter().filter(|hold| hold.is_live(self.now));
        let open_holds = holds.filter(|hold| self.satisfies(&hold.condition, store).is_none());
        let mut open_facts = open_holds.fold(FactSet::default(), |facts, hold| facts.union(hold.facts()));
        let mut rules = Vec::new();
        for rule in policy.rules.iter().filter(|rule| rule.mandatory.then_some(&*rule.name) == mandatory) {
            let matches = self.satisfies(&rule.condition, store);
            if matches == Some(false) {
                continue;
            }
            rules.push(Some((rule, rule.condition.to_string())));
            open_facts = rule.steps.iter().map(facts_of).fold(open_facts, FactSet::union);
            if matches == Some(true) {
                return Candidates { rules, open_facts };
            }
            open_facts = open_facts.union(rule.condition.facts());
        }
        rules.push(None);
        Candidates { rules, open_facts }
    }

    fn may_lose_more(&self, before: &Candidates<'_>, after: &Candidates<'_>) -> bool {
        before.rules.iter().enumerate().any(|(old_position, old)| {
            after.rules.iter().enumerate().any(|(new_position, new)| {
                new.as_ref().is_some_and(|(new, _)| self.may_be_harsher(old.as_ref().map(|(old, _)| *old), new))
                    && !before.rules_out(old_position, new.as_ref())
                    && !after.rules_out(new_position, old.as_ref())
            })
        })
    }

    /// Whether `new` may remove the session where `old` is not sure to do as much.
    fn may_be_harsher(&self, old: Option<&Rule>, new: &Rule) -> bool {
        let old = old.filter(|old| !old.forever && spares_no_more(old, new));
        let is_matched = |step: &Step| {
            old.into_iter().flat_map(|old| &old.steps).any(|earlier| {
                let is_due_too =
                    (earlier.trigger, earlier.by) == (step.trigger, step.by) || self.is_due(earlier) == Some(true);
                is_due_too && Direction::between(earlier.fate, step.fate) != Some(Direction::RemovesMore)
            })
        };
        let may_remove = |step: &&Step| step.fate.action().removes() && self.is_due(step) != Some(false);
        !new.forever && !new.steps.iter().filter(may_remove).all(is_matched)
    }

    /// `None` unless the session's age alone tells.
    fn is_due(&self, step: &Step) -> Option<bool> {
        let Trigger::After { window } = step.trigger else { return None };
        let since = if step.by == Clock::Created { &self.session.created } else { &self.session.updated };
        Some(self.now.duration_since(*since.known()?) > window)
    }
}

/// The facts that an action reads beyond [`ALWAYS_READ`].
fn facts_of(step: &Step) -> FactSet {
    let clock = if step.by == Clock::Created { FactName::Created } else { FactName::Updated };
    let facts = FactSet::of(&[clock]);
    if matches!(step.trigger, Trigger::Over { .. }) { facts.with(FactName::Bytes) } else { facts }
}

/// Whether every session that the `keep` lines and protections of `old` spare is spared by those of `new` too.
fn spares_no_more(old: &Rule, new: &Rule) -> bool {
    let is_still_kept = |was: &Keep| {
        new.keeps.iter().any(|keep| (keep.period, keep.per) == (was.period, was.per) && keep.count >= was.count)
    };
    old.keeps.iter().all(is_still_kept) && new.lifted.iter().all(|protection| old.lifted.contains(protection))
}
