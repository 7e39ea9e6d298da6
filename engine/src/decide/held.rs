//! Which holds cover which families.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;

use super::family::Families;
use crate::policy::{Hold, Sieve};
use crate::session::{Inventory, Subject};

/// The holds that bind at one moment, each known by its index among all.
pub(super) struct LiveHolds<'a> {
    holds: &'a [Hold],
    sieve: Sieve,
    now: Timestamp,
    matches: Vec<AtomicU64>,
}

impl<'a> LiveHolds<'a> {
    pub(super) fn new(holds: &'a [Hold], now: Timestamp) -> Self {
        let live = holds.iter().enumerate().filter(|(_, hold)| hold.is_live(now));
        let sieve = Sieve::new(live.map(|(index, hold)| (index, hold.clues())));
        Self { holds, sieve, now, matches: holds.iter().map(|_| AtomicU64::new(0)).collect() }
    }

    /// Each hold that covers one of a family's `members`, with the first such member.
    pub(super) fn on(&self, members: &[usize], inventory: &Inventory) -> BTreeMap<usize, usize> {
        let mut found = BTreeMap::new();
        for &member in members {
            let subject = Subject::new(inventory, &inventory.sessions[member], self.now);
            for hold in self.sieve.candidates(subject).filter(|hold| self.holds[*hold].covers(subject)) {
                found.entry(hold).or_insert(member);
                self.matches[hold].fetch_add(1, Ordering::Relaxed);
            }
        }
        found
    }

    /// For each hold, how many sessions [`Self::on`] has found it to cover.
    pub(super) fn into_matches(self) -> Vec<u64> {
        self.matches.into_iter().map(AtomicU64::into_inner).collect()
    }
}

/// For each session, the index of every hold that covers its family. A verdict names only the first.
pub(crate) fn holds_on(holds: &[Hold], inventory: &Inventory, now: Timestamp) -> Vec<Vec<usize>> {
    let (families, holds) = (Families::new(inventory), LiveHolds::new(holds, now));
    let on_family = |root: &usize| holds.on(families.members(*root), inventory).into_keys().collect();
    let by_family: Vec<Vec<_>> = families.roots.iter().map(on_family).collect();
    (0..inventory.sessions.len()).map(|session| by_family[families.family_of(session)].clone()).collect()
}
