//! What binds a whole family, whatever its rule: holds, protections and facts that could not be read.

use jiff::{SignedDuration, Timestamp};

use super::held::LiveHolds;
use crate::policy::{Protection, Rule};
use crate::session::{Fact, FactName, Inventory, Session};

/// A session that was touched within this time is `recent`.
pub(super) const RECENT: SignedDuration = SignedDuration::from_hours(1);

/// Why an action does not happen. Each `usize` but a hold's is a session's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    Held {
        hold: usize,
        member: usize,
    },
    /// The `keep` at this index of the rule; with none, `keep "forever"`.
    Kept(Option<usize>),
    Protected(Protection, usize),
    Unread(FactName, usize),
    Blocked(usize),
    NeededBy(usize),
}

/// All that binds one family. For most families it is empty, and takes no heap.
#[derive(Debug, Default)]
pub(super) struct Standing {
    /// The first member for each hold, protection and unread fact, in the order in which they are reported.
    obstacles: Box<[Obstacle]>,
}

impl Standing {
    pub(super) fn new(members: &[usize], holds: &LiveHolds, inventory: &Inventory, now: Timestamp) -> Self {
        let first = |test: &dyn Fn(&Session) -> bool| members.iter().copied().find(|at| test(&inventory.sessions[*at]));
        let held = holds.on(members, inventory).into_iter();
        let mut obstacles: Vec<_> = held.map(|(hold, member)| Obstacle::Held { hold, member }).collect();
        for protection in Protection::ALL {
            let member = first(&|session| binds_family(session, protection, now) == Fact::Known(true));
            obstacles.extend(member.map(|member| Obstacle::Protected(protection, member)));
        }
        let undated = first(&|session| session.updated.known().is_none());
        obstacles.extend(undated.map(|member| Obstacle::Unread(FactName::Updated, member)));
        for (protection, fact) in FLAGS {
            let member = first(&|session| binds_family(session, protection, now) == Fact::Unknown);
            obstacles.extend(member.map(|member| Obstacle::Unread(fact, member)));
        }
        obstacles.extend(first(&|session| session.blocked.is_some()).map(Obstacle::Blocked));
        Self { obstacles: obstacles.into() }
    }

    /// What binds a subagent's `subtree`, its head first, that would go before the rest of this family.
    pub(super) fn for_subagent(&self, subtree: &[usize], inventory: &Inventory, now: Timestamp) -> Self {
        let is_closed = inventory.sessions[subtree[0]].is_closed_by_parent();
        let is_use = |obstacle: &Obstacle| matches!(obstacle, Obstacle::Protected(it, _) if IN_USE.contains(it));
        let inherited = self.all().filter(|obstacle| !(is_closed && is_use(obstacle)));
        let own = IN_USE.into_iter().filter_map(|protection| {
            let has_it =
                |member: &&usize| has_protection(&inventory.sessions[**member], protection, now) == Fact::Known(true);
            Some(Obstacle::Protected(protection, *subtree.iter().find(has_it)?))
        });
        Self { obstacles: inherited.chain(own).collect() }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Obstacle> {
        self.obstacles.iter().copied()
    }

    /// What stands in the way of every action of `rule`.
    pub(super) fn against(&self, rule: &Rule) -> impl Iterator<Item = Obstacle> {
        self.all().filter(|obstacle| match obstacle {
            Obstacle::Protected(protection, _) => !rule.lifted.contains(protection),
            Obstacle::Unread(fact, _) => !FLAGS.iter().any(|(flag, its)| its == fact && rule.lifted.contains(flag)),
            Obstacle::Blocked(_) => false,
            _ => true,
        })
    }

    /// The first hold, and the member that it matches.
    pub(super) fn hold(&self) -> Option<(usize, usize)> {
        if let Some(&Obstacle::Held { hold, member }) = self.obstacles.first() { Some((hold, member)) } else { None }
    }

    /// What stands in the way of removal alone.
    pub(super) fn block(&self) -> Option<Obstacle> {
        self.obstacles.last().copied().filter(|last| matches!(last, Obstacle::Blocked(_)))
    }
}

/// The protections that are facts of the same name.
const FLAGS: [(Protection, FactName); 3] = [
    (Protection::Pinned, FactName::Pinned),
    (Protection::Shared, FactName::Shared),
    (Protection::Open, FactName::Open),
];

/// The protections which say that a session is in use, or may be again.
const IN_USE: [Protection; 3] = [Protection::Active, Protection::Recent, Protection::Open];

/// A subagent that its parent never closed is wanted for as long as the parent is, and no longer.
fn binds_family(session: &Session, protection: Protection, now: Timestamp) -> Fact<bool> {
    match protection {
        Protection::Open if session.ends_with_parent => Fact::Known(false),
        _ => has_protection(session, protection, now),
    }
}

/// Whether a session itself has a protection. This is the one place that says so.
pub(crate) fn has_protection(session: &Session, protection: Protection, now: Timestamp) -> Fact<bool> {
    match protection {
        Protection::Active => Fact::Known(session.active.is_some()),
        Protection::Recent => session.updated.map(|updated| now.duration_since(updated) <= RECENT),
        Protection::Pinned => session.pinned,
        Protection::Shared => session.shared,
        Protection::Open => session.open,
        Protection::MemorySource => Fact::Known(session.memory_source),
    }
}
