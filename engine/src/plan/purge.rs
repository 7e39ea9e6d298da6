//! Which bundles leave the trash for good.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Decided;
use crate::decide::{Verdict, decide};
use crate::error::{Refusal, Result};
use crate::policy::{Fate, Hold, Policy};
use crate::session::{Inventory, LinkKind, Text};
use crate::state::bundle::Manifest;
use crate::state::trash::Trash;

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Purge {
    Nothing,
    /// Those whose grace has ended, and those that the policy erases.
    Due,
    /// These, whatever their grace; with `None`, those whose grace has ended.
    Chosen(Option<Selection>),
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

impl Purge {
    /// The places in the trash of the bundles that go, each with whether it is erased.
    pub(super) fn choose(
        &self,
        trash: &Trash,
        channel: &str,
        policy: &Policy,
        decided: &Decided,
        now: Timestamp,
    ) -> Result<BTreeMap<usize, bool>> {
        let Decided { survey, verdicts, binding, .. } = decided;
        let in_store = |id: &Text| survey.position(id).map(|at| &verdicts.sessions[at]);
        let erases = |verdict: &Verdict| verdict.fate == Fate::Delete { erase: true };
        let mut chosen = BTreeMap::new();
        let mut named = BTreeSet::new();
        for (at, manifest) in trash
            .bundles
            .iter()
            .map(|bundle| &bundle.manifest)
            .enumerate()
            .filter(|(_, manifest)| manifest.channel == channel)
        {
            let is_named =
                matches!(self, Self::Chosen(Some(selection @ Selection::Ids(_))) if selection.includes(manifest));
            let is_due = match self {
                Self::Nothing => false,
                Self::Due | Self::Chosen(None) => manifest.purge.is_some_and(|purge| purge < now),
                // A bundle that is kept forever goes only by name.
                Self::Chosen(Some(selection)) => is_named || (selection.includes(manifest) && manifest.purge.is_some()),
            };
            named.extend(is_named.then_some(at));
            if !is_due && !policy.erases() {
                continue;
            }
            let own = judge(manifest, policy, &binding.holds, &survey.inventory, now);
            // A subagent that was trashed before its root is still of the root's family.
            let parents =
                manifest.sessions.iter().flat_map(|session| &session.links).filter(|link| link.kind != LinkKind::Needs);
            let kin: Vec<_> = manifest
                .sessions
                .iter()
                .map(|session| &session.id)
                .chain(parents.map(|link| &link.to))
                .filter_map(in_store)
                .collect();
            let is_erased = own.iter().all(erases) || kin.iter().copied().any(erases);
            match own.iter().chain(kin).find_map(|verdict| verdict.held_by.as_ref()) {
                Some(hold) if is_named => {
                    return Err(Refusal::Unsafe(format!(
                        "the hold `{hold}` covers `{}`; nothing was purged",
                        manifest.sessions[0].id
                    ))
                    .into());
                }
                None if is_due || is_erased => drop(chosen.insert(at, is_erased)),
                _ => {}
            }
        }
        // A fork that stays in the trash could not be resumed without its base.
        let needed = trash.with_bases(|at| !chosen.contains_key(&at));
        chosen.retain(|at, is_erased| *is_erased || named.contains(at) || !needed.contains(at));
        Ok(chosen)
    }
}

/// The verdicts on a bundle's sessions, as if they were alone in the store that `like` describes.
pub(crate) fn judge(
    manifest: &Manifest,
    policy: &Policy,
    holds: &[Hold],
    like: &Inventory,
    now: Timestamp,
) -> Vec<Verdict> {
    let mut sessions = manifest.sessions.clone();
    sessions.sort_by(|a, b| a.id.cmp(&b.id));
    let inventory = Inventory {
        store: like.store.clone(),
        kind: like.kind.clone(),
        can_archive: false,
        native_window: like.native_window,
        sessions,
    };
    decide(policy, holds, &inventory, now).sessions
}
