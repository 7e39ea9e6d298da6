//! A policy, and the sessions that it is tried on.

use jiff::Timestamp;
use std::collections::BTreeMap;

use super::Fixture;
use crate::decide::{Verdicts, decide};
use crate::policy::{Places, Policy, StoreSpec, aliases};
use crate::session::{FactName, FactSet, Inventory};

/// A policy, and the sessions that it is tried on. Only its own holds bind, whatever a store has on record.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The policy, with `~` resolved.
    pub policy: Policy,
    /// The stores that the policy names, each with a place that is the same under any policy.
    pub stores: Vec<(String, Inventory)>,
    /// For each real store, by its place, the policy as it is meant on this machine, for that store's owner.
    pub(crate) placed: BTreeMap<String, Policy>,
    /// What limits the worth of the result.
    pub notes: Vec<String>,
}

impl Scenario {
    /// The stores of a fixture, under the policy's names for them.
    pub fn of_fixture(policy: &Policy, fixture: &Fixture) -> Self {
        let (mut stores, mut left_out, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for (at, inventory) in fixture.stores.iter().enumerate() {
            match line_for(inventory, policy, fixture) {
                Some(line) => {
                    stores.push((format!("stores[{at}]"), Inventory { store: line.name.clone(), ..inventory.clone() }));
                }
                None => left_out.push(format!("`{}`", inventory.store)),
            }
        }
        if !left_out.is_empty() && !policy.stores.is_empty() {
            notes.push(format!("no `store` line stands for the fixture's {}", left_out.join(", ")));
        }
        let conditions =
            policy.rules.iter().map(|rule| &rule.condition).chain(policy.holds.iter().map(|it| &it.condition));
        let asked = conditions.fold(FactSet::default(), |facts, condition| facts.union(condition.facts()));
        for name in
            fixture.pseudonymised.iter().filter(|name| FactName::parse(name).is_some_and(|it| asked.contains(it)))
        {
            notes.push(format!(
                "the policy asks about `{name}`, which has pseudonyms in the fixture, so it may match differently in \
                 the real stores; `retain capture --reveal {name}` keeps it"
            ));
        }
        let mut policy = policy.clone().with_home(&fixture.home);
        policy.holds.iter_mut().for_each(|hold| aliases::add_to(hold, Places::default(), None));
        Self { policy, stores, placed: BTreeMap::new(), notes }
    }

    pub(super) fn decide(&self, (place, inventory): &(String, Inventory), now: Timestamp) -> Verdicts {
        let policy = self.placed.get(place).unwrap_or(&self.policy);
        decide(policy, &policy.holds, inventory, now)
    }
}

/// The line of the same name and kind. Failing that, the first of that kind which names no other of the fixture's
/// stores, so that renaming a line hides nothing.
fn line_for<'a>(inventory: &Inventory, policy: &'a Policy, fixture: &Fixture) -> Option<&'a StoreSpec> {
    let of_kind = || policy.stores.iter().filter(|line| line.kind == inventory.kind);
    let is_free =
        |line: &&StoreSpec| fixture.stores.iter().all(|other| other.store != line.name || other.kind != line.kind);
    of_kind().find(|line| line.name == inventory.store).or_else(|| of_kind().find(is_free))
}
