//! `needs` links: a base lasts at least as long as any session that cannot be resumed without it.

use foldhash::HashMap;

use super::decision::Decision;
use super::standing::Obstacle;
use crate::policy::Fate;
use crate::session::LinkKind;

/// By family: the fate of the longest-lasting session that needs it, and that session.
#[derive(Default)]
pub(super) struct Spared(HashMap<usize, (Fate, usize)>);

impl Spared {
    /// Why `family` cannot leave at all.
    pub(super) fn obstacle(&self, family: usize) -> Option<Obstacle> {
        self.0.get(&family).filter(|(fate, _)| !fate.action().removes()).map(|(_, by)| Obstacle::NeededBy(*by))
    }

    /// The fate that a member of `family` has in place of `fate`, and for whose sake.
    pub(super) fn soften(&self, family: usize, fate: Fate) -> Option<(Fate, usize)> {
        self.0.get(&family).copied().filter(|(softer, _)| softer.outlasts(fate))
    }
}

impl Decision<'_> {
    /// Tells whether that has changed anything. A family is spared anew each time, since what needed it may be going now.
    pub(super) fn spare_the_needed(&mut self) -> bool {
        let inventory = self.inventory;
        let before = std::mem::take(&mut self.spared.0);
        if !before.is_empty() {
            self.choose_deciders();
        }
        let needs =
            |session: usize| inventory.sessions[session].links.iter().filter(|link| link.kind == LinkKind::Needs);
        let mut pending: Vec<_> =
            (0..inventory.sessions.len()).filter(|session| needs(*session).next().is_some()).collect();
        while let Some(dependent) = pending.pop() {
            for base in needs(dependent).filter_map(|link| inventory.position(&link.to)) {
                let fate = self.fate(dependent);
                if fate.outlasts(self.fate(base)) {
                    self.spared.0.insert(self.families.family_of(base), (fate, dependent));

                    pending.extend(self.families.members(self.families.root_of(base)));
                }
            }
        }
        if !self.spared.0.is_empty() {
            self.choose_deciders();
        }
        self.spared.0 != before
    }

    pub(super) fn fate(&self, session: usize) -> Fate {
        let fate = self.outcome(self.decider(session)).fate();
        self.spared.soften(self.families.family_of(session), fate).map_or(fate, |(softer, _)| softer)
    }
}
