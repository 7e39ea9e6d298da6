//! What one store contributes to a list.

use std::collections::{HashMap, HashSet};

use super::{Listed, Origin, Query, Unread, Whereabouts};
use crate::decide;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::job::Job;
use crate::plan::LocatedStore;
use crate::policy::Hold;
use crate::session::{Fact, Inventory, Session, Text};
use crate::state::State;

pub(super) struct Shelf<'a> {
    pub(super) job: &'a Job,
    pub(super) located: &'a LocatedStore,
    pub(super) query: &'a Query,
    /// What the ids of its sessions begin with.
    pub(super) prefix: &'a str,
    pub(super) host: &'a Host,
    /// Those that may be listed. Only the query's text has been tested.
    pub(super) sessions: Vec<Listed>,
    /// The id of every session, listed or not.
    pub(super) ids: Vec<Text>,
    /// Whether `ids` has all that are in the store itself.
    pub(super) knows_the_store: bool,
    /// The holds on each held session in the store, listed or not.
    pub(super) held: HashMap<Text, Vec<Text>>,
    pub(super) errors: Vec<String>,
}

impl<'a> Shelf<'a> {
    pub(super) fn new(
        job: &'a Job,
        located: &'a LocatedStore,
        query: &'a Query,
        prefix: &'a str,
        host: &'a Host,
    ) -> Self {
        let (sessions, ids, knows_the_store, held, errors) = Default::default();
        Self { job, located, query, prefix, host, sessions, ids, knows_the_store, held, errors }
    }

    pub(super) fn unread(&self) -> impl Iterator<Item = Unread> {
        let path = self.located.store.path().to_string_lossy();
        self.errors.iter().map(move |error| Unread { path: path.to_string(), error: error.clone() })
    }

    pub(super) fn has_policy(&self) -> bool {
        self.job.origin.is_some()
    }

    /// The policy's holds and those on record, as far as they are live.
    pub(super) fn live_holds(&self, state: &State) -> Result<Vec<Hold>> {
        let mut holds = state.effective_holds(&self.job.policy.holds, |_| false, self.host)?.holds;
        holds.retain(|hold| hold.is_live(self.host.now));
        Ok(holds)
    }

    /// An inventory without sessions, under the name that holds know the store by.
    pub(super) fn empty_inventory(&self, state: &State) -> Result<Inventory> {
        let recorded = state.store_state()?.name.filter(|_| !self.has_policy());
        let store = recorded.unwrap_or_else(|| self.located.spec.name.clone());
        Ok(Inventory { store, kind: self.located.spec.kind.clone(), ..Inventory::default() })
    }

    /// For each session, the name of every hold that covers its family. Two versions of a hold share one.
    pub(super) fn holds_on(&self, inventory: &Inventory, holds: &[Hold]) -> Vec<Vec<Text>> {
        let names = |held: Vec<usize>| {
            let mut seen = HashSet::new();
            held.into_iter().map(|hold| &holds[hold].name).filter(|name| seen.insert(*name)).cloned().collect()
        };
        decide::holds_on(holds, inventory, self.host.now).into_iter().map(names).collect()
    }

    pub(super) fn listed(&self, session: &Session, whereabouts: Whereabouts, origin: Origin) -> Listed {
        let bundle = match &origin {
            Origin::Bundle { bundle, .. } => {
                Some(bundle.folder.path().join(&bundle.name).to_string_lossy().into_owned())
            }
            Origin::Store { .. } => None,
        };
        Listed {
            store: self.located.spec.name.clone(),
            kind: self.located.spec.kind.clone(),
            id: session.id.clone(),
            short_id: session.id.clone(),
            title: session.title.known().cloned(),
            project: session.project.known().cloned(),
            parent: session.parents().next().cloned(),
            user: session.user.known().cloned(),
            is_user_unknown: session.user == Fact::Unknown,
            model: session.model.known().cloned(),
            branch: session.branch.known().cloned(),
            created: session.created.known().copied(),
            updated: session.updated.known().copied(),
            bytes: session.bytes.known().copied(),
            tokens: session.tokens.known().copied(),
            cost: session.cost.known().copied(),
            whereabouts,
            bundle,
            holds: Vec::new(),
            fate: None,
            unjudged: None,
            matches: Vec::new(),
            store_index: self.job.found.stores.element_offset(self.located).expect("the store is the job's"),
            origin,
        }
    }
}

/// Notes in each of `sessions` the error that has kept it from being judged.
pub(super) fn mark_unjudged(sessions: &mut [Listed], error: &Error) {
    let why = Text::from(error.to_string());
    sessions.iter_mut().for_each(|session| session.unjudged = Some(why.clone()));
}
