//! Which bundles leave the trash for good.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat_n;

use index_vec::{IndexVec, index_vec};
use jiff::Timestamp;
use rayon::prelude::*;

use super::overlap::Overlap;
use super::trashed_families::{MemberVerdict, SessionLocation, TrashedFamilies, relatives_in_store};
use super::{Judgement, Planner, RunScope};
use crate::conversation::users::recall_users;
use crate::decide::{Cause, Verdict};
use crate::error::{Refusal, Result};
use crate::policy::{Action, Fate, Policy};
use crate::report::TrashEntry;
use crate::session::{LinkKind, Session, SessionIdx, Text};
use crate::state::bundle::Manifest;
use crate::state::trash::{Bundle, BundleIdx, Trash};
use crate::warning::{Warning, WarningCode, counted};

/// Which bundles, or which archived sessions, a command is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// The families of these sessions.
    Ids(BTreeSet<String>),
    /// What this run did.
    Run(String),
    /// Everything.
    All,
}

/// A bundle that a plan removes for good.
pub(crate) struct Purge {
    pub(crate) bundle: Bundle,
    /// The members of its family that are in the store. It goes only if they are as planned.
    pub(crate) relatives: Vec<SessionIdx>,
    pub(crate) is_erased: bool,
}

impl Purge {
    pub(crate) fn entry(&self) -> TrashEntry {
        self.bundle.entry()
    }
}

/// The trash, and the bundles that go, by their places in it.
pub(super) struct Purges {
    pub(super) trash: Trash,
    pub(super) chosen: BTreeMap<BundleIdx, BundleVerdict>,
    /// Says why bundles that are due stay.
    pub(super) spared: Option<Warning>,
}

impl Purges {
    pub(super) fn into_planned(mut self) -> Vec<Purge> {
        let planned = |(at, bundle)| {
            let BundleVerdict { relatives, is_erased, .. } = self.chosen.remove(&at)?;
            Some(Purge { bundle, relatives, is_erased })
        };
        self.trash.bundles.into_iter_enumerated().filter_map(planned).collect()
    }

    /// The fates of the sessions that were trashed for ever, if a policy takes any. No limit may have counted them yet.
    pub(super) fn fates_of_the_everlasting(&self, channel: &str, scope: &RunScope) -> Vec<Fate> {
        let mut fates = Vec::new();
        for (at, manifest) in self.trash.manifests_of(channel).filter(|(_, it)| it.purge.is_none() && scope.is_policy())
        {
            let fate = self.chosen.get(&at).map_or(Fate::Keep, |it| Fate::Delete { erase: it.is_erased });
            fates.extend(repeat_n(fate, manifest.sessions.len()));
        }
        if fates.iter().all(|fate| *fate == Fate::Keep) { Vec::new() } else { fates }
    }

    pub(super) fn erased_ids(&self) -> BTreeSet<&str> {
        let erased = self.chosen.iter().filter(|(_, verdict)| verdict.is_erased);
        erased.flat_map(|(at, _)| &self.trash.bundles[*at].manifest.sessions).map(|session| &*session.id).collect()
    }

    /// Spares each chosen bundle that fails its checksum: its manifest, and so its date and its holds, may be wrong.
    fn spare_damaged(&mut self) {
        let verify = |at: &BundleIdx| Some((*at, self.trash.bundles[*at].verify().err()?));
        let chosen: Vec<_> = self.chosen.keys().copied().collect();
        for (at, error) in chosen.par_iter().filter_map(verify).collect::<Vec<_>>() {
            self.chosen.remove(&at);
            self.trash.unreadable.push(error);
        }
    }
}

impl Selection {
    pub(crate) fn includes(&self, manifest: &Manifest) -> bool {
        match self {
            Self::Ids(ids) => manifest.sessions.iter().any(|session| ids.contains(&*session.id)),
            Self::Run(run) => manifest.run == *run,
            Self::All => true,
        }
    }
}

/// What a policy and the holds say about one bundle.
#[derive(Clone)]
pub(super) struct BundleVerdict {
    held_by: Option<Text>,
    pub(super) is_erased: bool,
    /// Whether a mandatory rule deletes it, whatever grace another rule gave it.
    is_past_mandate: bool,
    /// Whether its family links to a parent that was not found.
    lacks_root: bool,
    relatives: Vec<SessionIdx>,
}

impl Planner<'_> {
    /// Chooses the bundles of `channel` that go.
    pub(super) fn choose_purges(
        &self,
        trash: Trash,
        channel: &str,
        judgement: &Judgement,
        overlap: &Overlap,
    ) -> Result<Purges> {
        let mut purges = Purges { trash, chosen: BTreeMap::new(), spared: None };
        let Purges { trash, chosen, .. } = &mut purges;
        if !self.policy.reaches_trash() && !trash.manifests_of(channel).any(|(_, manifest)| self.is_due(manifest)) {
            return Ok(purges);
        }
        if *self.scope == RunScope::Remove {
            recall_users(trash, judgement.survey.store);
        }
        let mut bundle_verdicts = bundle_verdicts(trash, channel, &self.policy, judgement, self.host.now);
        if !judgement.sees_all_with(trash) && *self.scope != RunScope::Remove {
            // A rule goes by the root of a family, and this one's may be out of sight.
            for found in bundle_verdicts.iter_mut().filter(|found| found.lacks_root) {
                (found.is_erased, found.is_past_mandate) = (false, false);
            }
        }
        for (at, manifest) in trash.manifests_of(channel) {
            let (found, root) = (&bundle_verdicts[at], &manifest.sessions[0].id);
            if matches!(self.scope, RunScope::Purge(Some(Selection::Ids(ids))) if self.names(manifest) && !ids.contains(&**root))
            {
                let why =
                    format!("a bundle goes whole, and this one has all of `{root}`, so name that; nothing was purged");
                return Err(Refusal::Unsafe(why).into());
            }
            match &found.held_by {
                Some(hold) if self.names(manifest) => {
                    let why = format!("the hold `{hold}` covers `{root}`; nothing was purged");
                    return Err(Refusal::Unsafe(why).into());
                }
                None if (found.is_erased || found.is_past_mandate || self.is_due(manifest))
                    && overlap.purges(&trash.bundles[at]) =>
                {
                    chosen.insert(at, found.clone());
                }
                _ => {}
            }
        }
        let was_readable = trash.unreadable.len();
        purges.spare_damaged();

        let Purges { trash, chosen, spared } = &mut purges;
        let has_damaged = trash.unreadable.len() > was_readable;
        if let Some(why) = judgement.unseen_relative(has_damaged, self.host.now).filter(|_| !chosen.is_empty()) {
            let message = format!("{} left in the trash for a later run: {why}", counted(chosen.len(), "bundle"));
            *spared = Some(Warning::new(WarningCode::Deferred, message));
            chosen.clear();
        }
        // A fork that stays, in the trash or in the store, could not be resumed without its base.
        let in_store = judgement.survey.inventory.sessions.iter().zip(&judgement.verdicts.sessions);
        let staying = in_store.filter(|(_, verdict)| verdict.fate.action() != Action::Delete);
        let bases =
            staying.flat_map(|(session, _)| session.bases()).filter(|id| judgement.survey.position(id).is_none());
        let bases: BTreeSet<_> = bases.collect();
        let is_base = |at: BundleIdx| trash.bundles[at].manifest.sessions.iter().any(|it| bases.contains(&it.id));
        let needed = trash.with_bases(|at| !chosen.contains_key(&at) || is_base(at));
        let held = trash.with_bases(|at| bundle_verdicts[at].held_by.is_some());
        let named = |at: &&BundleIdx| chosen.contains_key(at) && self.names(&trash.bundles[**at].manifest);
        if let Some(at) = held.union(&needed).find(named) {
            let id = &trash.bundles[*at].manifest.sessions[0].id;
            let why = if held.contains(at) {
                format!("a held session needs `{id}`")
            } else {
                format!(
                    "a fork cannot be resumed without `{id}`, so remove that first, or name that too if it is in the trash"
                )
            };
            return Err(Refusal::Unsafe(format!("{why}; nothing was purged")).into());
        }
        chosen.retain(|at, it| !held.contains(at) && (it.is_erased || !needed.contains(at)));
        Ok(purges)
    }

    /// Whether the command asks for this bundle by a session's id.
    fn names(&self, manifest: &Manifest) -> bool {
        matches!(self.scope, RunScope::Purge(Some(selection @ Selection::Ids(_))) if selection.includes(manifest))
    }

    fn is_due(&self, manifest: &Manifest) -> bool {
        match self.scope {
            RunScope::Free | RunScope::Prune | RunScope::Remove | RunScope::Keep | RunScope::Marker => false,
            RunScope::Policy | RunScope::Purge(None) => {
                manifest.end_of_grace(self.host).is_some_and(|end| end < self.host.now)
            }
            // A bundle that is kept forever goes only by name.
            RunScope::Purge(Some(selection)) => {
                self.names(manifest) || (selection.includes(manifest) && manifest.purge.is_some())
            }
        }
    }
}

/// The standing of each bundle in the trash, as a part of its whole family.
fn bundle_verdicts(
    trash: &Trash,
    channel: &str,
    policy: &Policy,
    judgement: &Judgement,
    now: Timestamp,
) -> IndexVec<BundleIdx, BundleVerdict> {
    let Judgement { survey, verdicts, effective_holds, .. } = judgement;
    let in_store = &verdicts.sessions;
    let erases = |verdict: &Verdict| verdict.fate == Fate::Delete { erase: true };

    let relatives = relatives_in_store(trash, channel, &survey.inventory);
    let families: BTreeSet<_> = relatives.into_iter().map(|at| in_store[at].family).collect();
    let members = survey.inventory.indices().filter(|at| families.contains(&in_store[*at].family));
    let trashed_families = TrashedFamilies::new(trash, channel, &survey.inventory, members);

    let mut bundle_verdicts = index_vec![BundleVerdict { held_by: None, is_erased: true, is_past_mandate: true, lacks_root: false, relatives: Vec::new() }; trash.bundles.len()];
    let judgements = trashed_families.judge(policy, &effective_holds.holds, now);
    let mut relatives = BTreeMap::<_, Vec<_>>::new();
    for MemberVerdict { location, verdict, .. } in &judgements {
        if let SessionLocation::Store(session) = location {
            relatives.entry(verdict.family).or_default().push(*session);
        }
    }
    for MemberVerdict { location, root, verdict } in judgements {
        let SessionLocation::Bundle(at) = location else { continue };
        if let Some(relatives) = relatives.get(&verdict.family).filter(|_| bundle_verdicts[at].relatives.is_empty()) {
            bundle_verdicts[at].relatives.clone_from(relatives);
        }
        let has_parent = |root: BundleIdx| {
            trash.bundles[root].manifest.sessions[0].links.iter().any(|link| link.kind != LinkKind::Needs)
        };
        bundle_verdicts[at].lacks_root |= matches!(root, SessionLocation::Bundle(root) if has_parent(root));
        // A size counts what is in the store, so it erases a bundle only together with a root that is there.
        let has_expired = erases(&verdict) && verdict.cause == Cause::Expired;
        let follows_root = matches!(root, SessionLocation::Store(root) if erases(&in_store[root]));
        bundle_verdicts[at].is_past_mandate &= verdict.cause == Cause::Expired
            && verdict.fate.action() == Action::Delete
            && verdict.rule.as_ref().is_some_and(|rule| policy.is_mandatory(rule));
        bundle_verdicts[at].is_erased &= has_expired || follows_root;
        bundle_verdicts[at].held_by = bundle_verdicts[at].held_by.take().or(verdict.held_by);
    }
    // A bundle can be an earlier copy of a session that is in the store.
    for (at, manifest) in trash.manifests_of(channel) {
        for (session, namesake) in manifest.sessions.iter().filter_map(|it| Some((it, survey.position(&it.id)?))) {
            let is_copy = !are_different(session, &survey.inventory.sessions[namesake]);
            bundle_verdicts[at].is_erased |= is_copy && erases(&in_store[namesake]);
            bundle_verdicts[at].relatives.push(namesake);
            bundle_verdicts[at].held_by = bundle_verdicts[at].held_by.take().or(in_store[namesake].held_by.clone());
        }
    }
    bundle_verdicts
}

/// An application can give one person's id for a conversation to another, and a user can choose one id in two projects.
fn are_different(a: &Session, b: &Session) -> bool {
    a.user.known().zip(b.user.known()).is_some_and(|(a, b)| a != b)
        || a.is_of_other_project(b.project.known(), b.created.known())
}
