//! `over=`: a rule's oldest units go until the rest fit.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::decision::Decision;
use super::standing::Obstacle;

use crate::policy::{Step, Trigger};
use crate::session::FactName;

impl Decision<'_> {
    /// `governed` has the indexes of each rule's units.
    pub(super) fn fit_budgets(&mut self, governed: &[Vec<usize>]) {
        // Subagents go first, so that a family is not taken for bytes that leave anyway.
        let mut rules: Vec<_> = self.rules.iter().zip(governed).collect();
        rules.sort_by_key(|(rule, _)| !rule.condition.is_for_subagents());
        for (rule, governed) in rules {
            let mut steps: Vec<_> = rule.steps.iter().enumerate().collect();
            steps.sort_by_key(|(_, step)| Reverse(step.fate.strength()));
            for (index, step) in steps {
                self.fit(governed, index, step);
            }
        }
    }

    fn fit(&mut self, governed: &[usize], index: usize, step: &Step) {
        let Trigger::Over { bytes: budget, min_age } = step.trigger else { return };
        let (mut total, mut doubted, mut candidates, mut covered) = (0_u128, 0, Vec::new(), 0);
        for &unit in governed {
            let head = self.units[unit].head;
            // A subtree within another of the same rule is counted, and taken, with that one.
            if self.families.subtree(head).start < covered {
                continue;
            }
            covered = self.families.subtree(head).end;
            let fate = self.outcome(self.decider(head)).fate();
            if fate.strength() >= step.fate.strength() || (fate.action().removes() && self.decider(head).head != head) {
                continue;
            }
            if self.imposed.get(head).is_some_and(|fate| fate.strength() >= step.fate.strength()) {
                continue;
            }
            let Ok(time) = self.units[unit].newest.by(step.by, self.inventory) else { continue };
            let (size, unsized_member) = self.size(unit);
            let is_doubted = self.doubted.contains(&self.families.family_of(head));
            total += size;
            doubted += if is_doubted { size } else { 0 };
            let candidate = (time, unit, size, unsized_member, is_doubted);
            candidates.extend((self.now.duration_since(time) > min_age).then_some(candidate));
        }
        candidates.sort_unstable();
        // By family, the bases that stay for its sake and would follow it, each with its size.
        let mut following = HashMap::<usize, Vec<(usize, u128)>>::default();
        let mut gone = HashSet::default();
        for (_, unit, size, unsized_member, is_doubted) in candidates {
            if total <= budget.into() {
                break;
            }
            let is_over = total - doubted > budget.into();
            if !is_over && !is_doubted {
                continue;
            }
            // One that is doubted is made due all the same, so that the plan says why it stays.
            let before = self.units[unit].due.replace(index.into());
            if let Some(member) = unsized_member.filter(|_| before.is_none()) {
                self.units[unit].exempt_for(Obstacle::Unread(FactName::Bytes, member));
            }
            let obstacle = self.outcome(&self.units[unit]).obstacle;
            if obstacle.is_none() || is_doubted {
                total -= size;
                doubted -= if is_doubted { size } else { 0 };
            }
            let family = self.families.family_of(self.units[unit].head);
            let mut going = Vec::from_iter(obstacle.is_none().then_some(family));
            if let Some(Obstacle::NeededBy(by)) = obstacle.filter(|_| !is_doubted) {
                let dependent = self.families.family_of(by);
                following.entry(dependent).or_default().push((family, size));
                going.extend(gone.contains(&dependent).then_some(dependent));
            }
            while let Some(family) = going.pop().filter(|_| is_over) {
                gone.insert(family);
                for (base, size) in following.remove(&family).unwrap_or_default() {
                    total -= size;
                    going.push(base);
                }
            }
            let is_needless = !is_over && obstacle.is_none();
            if is_needless || (unsized_member.is_some() || obstacle.is_some()) && before.is_some() {
                self.units[unit].due = before;
            }
        }
        self.choose_deciders();
    }

    /// The known bytes of `unit` that no other unit removes, and a member whose size is unknown.
    fn size(&self, unit: usize) -> (u128, Option<usize>) {
        let head = self.units[unit].head;
        let (mut size, mut unsized_member) = (0, None);
        for &member in self.families.members(head) {
            let decider = self.decider(member);
            if member != head && self.imposed.get(member).is_some_and(|fate| fate.action().removes()) {
                continue;
            }
            if decider.head == head || !self.outcome(decider).fate().action().removes() {
                match self.inventory.sessions[member].bytes.known() {
                    Some(bytes) => size += u128::from(*bytes),
                    None => unsized_member = Some(member),
                }
            }
        }
        (size, unsized_member)
    }
}
