//! The families that may stay only because something cannot be read. A size takes no other in their place.

use foldhash::HashSet;

use super::decision::Decision;
use super::standing::Obstacle;
use super::unit::Unit;
use crate::session::Subject;

impl Decision<'_> {
    /// Those families, and the ones that they need.
    pub(super) fn doubted_families(&self) -> HashSet<usize> {
        let sessions = &self.inventory.sessions;
        let is_doubted = |unit: &&Unit| unit.is_kept_in_doubt || self.is_bound_by_doubts_alone(unit);
        let mut waiting: Vec<_> = self.units.iter().filter(is_doubted).map(|unit| unit.head).collect();
        waiting.extend((0..sessions.len()).filter(|at| sessions[*at].bytes.known().is_none()));
        let mut doubted = HashSet::default();
        while let Some(session) = waiting.pop() {
            if doubted.insert(self.families.family_of(session)) {
                let members = self.families.members(self.families.root_of(session));
                let bases = members.iter().flat_map(|member| sessions[*member].bases());
                waiting.extend(bases.filter_map(|base| self.inventory.position(base)));
            }
        }
        doubted
    }

    fn is_bound_by_doubts_alone(&self, unit: &Unit) -> bool {
        let subject = |at: &usize| Subject::new(self.inventory, &self.inventory.sessions[*at], self.now);
        let is_sure = |obstacle| match obstacle {
            Obstacle::Held { hold, .. } => {
                let members = self.families.members(self.families.root_of(unit.head));
                members.iter().any(|member| self.holds[hold].surely_covers(subject(member)))
            }
            other => matches!(other, Obstacle::Protected(..)),
        };
        let Some(rule) = self.rule(unit) else { return unit.doubt.is_some() };
        let mut all = self.obstacles(unit, rule).chain(self.standing(unit.head).block()).peekable();
        all.peek().is_some() && !all.any(is_sure)
    }
}
