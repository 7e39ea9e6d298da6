//! Families put together again. A subagent can be trashed before its root, so one family can lie in several bundles,
//! and partly in the store.

use std::collections::BTreeSet;

use foldhash::HashSet;
use jiff::Timestamp;

use crate::decide::{Verdict, decide};
use crate::policy::{Hold, Policy};
use crate::session::{Inventory, Session};
use crate::state::trash::Trash;

/// Where a session of a [`Reunion`] is: its place in the trash, or in the store's inventory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Whereabouts {
    Bundle(usize),
    Store(usize),
}

/// The sessions in one store's trash, beside some of those in the store.
pub(crate) struct Reunion {
    /// An id that the agent has used again is in it more than once.
    inventory: Inventory,
    whereabouts: Vec<Whereabouts>,
}

/// A session of a [`Reunion`], judged with its whole family.
pub(crate) struct Judgement {
    pub(crate) whereabouts: Whereabouts,
    /// Where the root of its family is.
    pub(crate) root: Whereabouts,
    pub(crate) verdict: Verdict,
}

impl Reunion {
    /// The bundles of `channel`, and the sessions at the places `kin` in `store`.
    pub(crate) fn new(trash: &Trash, channel: &str, store: &Inventory, kin: impl IntoIterator<Item = usize>) -> Self {
        let mut members: Vec<_> =
            kin.into_iter().map(|at| (store.sessions[at].clone(), Whereabouts::Store(at))).collect();
        for (at, manifest) in trash.manifests_of(channel) {
            members.extend(manifest.sessions.iter().map(|session| (session.clone(), Whereabouts::Bundle(at))));
        }
        members.sort_by(|(a, _), (b, _)| a.id.cmp(&b.id));
        let (sessions, whereabouts) = members.into_iter().unzip();
        let inventory = Inventory {
            store: store.store.clone(),
            kind: store.kind.clone(),
            can_archive: false,
            native_window: store.native_window,
            restored: store.restored.clone(),
            sessions,
        };
        Self { inventory, whereabouts }
    }

    /// What `policy` and `holds` would make of each session if all were in the store.
    pub(crate) fn judge(&self, policy: &Policy, holds: &[Hold], now: Timestamp) -> Vec<Judgement> {
        let verdicts = decide(policy, holds, &self.inventory, now).sessions;
        let judgement = |(verdict, &whereabouts): (Verdict, _)| Judgement {
            whereabouts,
            root: self.whereabouts[verdict.family],
            verdict,
        };
        verdicts.into_iter().zip(&self.whereabouts).map(judgement).collect()
    }

    /// Each session that one of `holds` covers through any member of its family, with the first such hold's place.
    pub(crate) fn held(&self, holds: &[Hold], now: Timestamp) -> Vec<(Whereabouts, usize)> {
        let place = |Judgement { whereabouts, verdict, .. }| {
            let name = verdict.held_by?;
            Some((whereabouts, holds.iter().position(|hold| hold.name == name)?))
        };
        self.judge(&Policy::for_stores(Vec::new()), holds, now).into_iter().filter_map(place).collect()
    }

    /// The `chosen` bundles, and those that hold more of the same families.
    pub(crate) fn with_relatives(&self, chosen: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        let judged = self.judge(&Policy::for_stores(Vec::new()), &[], Timestamp::MIN);
        let bundled = || {
            judged.iter().filter_map(|it| match it.whereabouts {
                Whereabouts::Bundle(at) => Some((at, it.verdict.family)),
                Whereabouts::Store(_) => None,
            })
        };
        let families: HashSet<_> = bundled().filter(|(at, _)| chosen(*at)).map(|(_, family)| family).collect();
        bundled().filter(|(_, family)| families.contains(family)).map(|(at, _)| at).collect()
    }
}

/// The places of the sessions in `store` whose parent or child is in the trash of `channel`.
pub(crate) fn next_of_kin(trash: &Trash, channel: &str, store: &Inventory) -> BTreeSet<usize> {
    let trashed = || trash.manifests_of(channel).flat_map(|(_, manifest)| &manifest.sessions);
    let ids: HashSet<_> = trashed().map(|session| &session.id).collect();
    let has_trashed_parent = |at: &usize| store.sessions[*at].parents().any(|parent| ids.contains(parent));
    let parents = trashed().flat_map(Session::parents).filter_map(|id| store.position(id));
    parents.chain((0..store.sessions.len()).filter(has_trashed_parent)).collect()
}
