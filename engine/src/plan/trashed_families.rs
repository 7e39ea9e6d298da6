//! Families put together again. A subagent can be trashed before its root, so one family can lie in several bundles,
//! and partly in the store.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use jiff::Timestamp;

use crate::decide::{Verdict, decide, holds_on};
use crate::policy::{Hold, Policy};
use crate::session::{Inventory, Session, SessionIdx, Text};
use crate::state::trash::{BundleIdx, Trash};

/// Where a session of a [`TrashedFamilies`] is: its place in the trash, or in the store's inventory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SessionLocation {
    Bundle(BundleIdx),
    Store(SessionIdx),
}

/// The sessions in one store's trash, beside some of those in the store.
pub(crate) struct TrashedFamilies {
    /// An id that the agent has used again is in it more than once.
    inventory: Inventory,
    location: Vec<SessionLocation>,
}

/// A session of a [`TrashedFamilies`], judged with its whole family.
pub(crate) struct MemberVerdict {
    pub(crate) location: SessionLocation,
    /// Where the root of its family is.
    pub(crate) root: SessionLocation,
    pub(crate) verdict: Verdict,
}

impl TrashedFamilies {
    /// The bundles of `channel`, and the sessions at the places `relatives` in `store`.
    pub(crate) fn new(
        trash: &Trash,
        channel: &str,
        store: &Inventory,
        relatives: impl IntoIterator<Item = SessionIdx>,
    ) -> Self {
        let mut members: Vec<_> =
            relatives.into_iter().map(|at| (store.sessions[at].clone(), SessionLocation::Store(at))).collect();
        for (at, manifest) in trash.manifests_of(channel) {
            members.extend(manifest.sessions.iter().map(|session| (session.clone(), SessionLocation::Bundle(at))));
        }
        members.sort_by(|(a, _), (b, _)| a.id.cmp(&b.id));
        let (sessions, location) = members.into_iter().unzip();
        let inventory = Inventory {
            store: store.store.clone(),
            kind: store.kind.clone(),
            can_archive: false,
            native_window: store.native_window,
            native_needs_project: store.native_needs_project,
            unmounted_projects: store.unmounted_projects.clone(),
            restored: store.restored.clone(),
            sessions,
        };
        Self { inventory, location }
    }

    /// What `policy` and `holds` would make of each session if all were in the store.
    pub(crate) fn judge(&self, policy: &Policy, holds: &[Hold], now: Timestamp) -> Vec<MemberVerdict> {
        let verdicts = decide(policy, holds, &self.inventory, now).sessions;
        let judgement = |(verdict, &location): (Verdict, _)| MemberVerdict {
            location,
            root: self.location[verdict.family],
            verdict,
        };
        verdicts.into_iter().zip(&self.location).map(judgement).collect()
    }

    /// Each session that one of `holds` covers through any member of its family, with the first such hold's place.
    pub(crate) fn held(&self, holds: &[Hold], now: Timestamp) -> Vec<(SessionLocation, usize)> {
        let held = self.location.iter().zip(holds_on(holds, &self.inventory, now));
        held.filter_map(|(location, holds)| Some((*location, *holds.first()?))).collect()
    }

    /// The ids in each family that has a `chosen` one, the root first.
    pub(crate) fn families_with(&self, chosen: impl Fn(&str) -> bool) -> Vec<Vec<Text>> {
        let judged = self.judge(&Policy::for_stores(Vec::new()), &[], Timestamp::MIN);
        let members =
            || self.inventory.sessions.iter().zip(&judged).map(|(it, judged)| (&it.id, judged.verdict.family));
        let roots: BTreeSet<_> = members().filter(|(id, _)| chosen(id)).map(|(_, root)| root).collect();
        let mut ids = BTreeMap::<_, BTreeSet<_>>::new();
        for (id, root) in members().filter(|(_, root)| roots.contains(root)) {
            ids.entry(root).or_default().insert(id);
        }
        let family = |(root, ids): (usize, BTreeSet<&Text>)| {
            let first = &self.inventory.sessions[root].id;
            [first].into_iter().chain(ids.into_iter().filter(|id| *id != first)).cloned().collect()
        };
        let families: BTreeSet<_> = ids.into_iter().map(family).collect();
        families.into_iter().collect()
    }

    /// The `chosen` bundles, and those that hold more of the same families.
    pub(crate) fn with_relatives(&self, chosen: impl Fn(BundleIdx) -> bool) -> BTreeSet<BundleIdx> {
        let judged = self.judge(&Policy::for_stores(Vec::new()), &[], Timestamp::MIN);
        let bundled = || {
            judged.iter().filter_map(|it| match it.location {
                SessionLocation::Bundle(at) => Some((at, it.verdict.family)),
                SessionLocation::Store(_) => None,
            })
        };
        // Each bundle is asked about once, however many sessions it has.
        let mut bundles: HashSet<_> = bundled().map(|(at, _)| at).collect();
        bundles.retain(|at| chosen(*at));
        let families: HashSet<_> = bundled().filter(|(at, _)| bundles.contains(at)).map(|(_, family)| family).collect();
        bundled().filter(|(_, family)| families.contains(family)).map(|(at, _)| at).collect()
    }
}

/// The places of the sessions in `store` whose parent or child is in the trash of `channel`.
pub(crate) fn relatives_in_store(trash: &Trash, channel: &str, store: &Inventory) -> BTreeSet<SessionIdx> {
    let trashed = || trash.manifests_of(channel).flat_map(|(_, manifest)| &manifest.sessions);
    let ids: HashSet<_> = trashed().map(|session| &session.id).collect();
    let has_trashed_parent = |at: &SessionIdx| store.sessions[*at].parents().any(|parent| ids.contains(parent));
    let parents = trashed().flat_map(Session::parents).filter_map(|id| store.find(id));
    parents.chain(store.indices().filter(has_trashed_parent)).collect()
}
