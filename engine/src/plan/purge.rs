//! Which bundles leave the trash for good.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Decided;
use super::reunion::{Judgement, Reunion, Whereabouts, next_of_kin};
use crate::decide::{Cause, Verdict};
use crate::error::{Refusal, Result};
use crate::host::Host;
use crate::policy::{Fate, Policy};
use crate::session::Text;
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

/// What a policy and the holds say about one bundle.
#[derive(Clone)]
struct Standing {
    held_by: Option<Text>,
    is_erased: bool,
}

impl Purge {
    /// The places in the trash of the bundles that go, each with whether it is erased.
    pub(super) fn choose(
        &self,
        trash: &Trash,
        channel: &str,
        policy: &Policy,
        decided: &Decided,
        host: &Host,
    ) -> Result<BTreeMap<usize, bool>> {
        let mut chosen = BTreeMap::new();
        if !policy.erases() && !trash.manifests_of(channel).any(|(_, manifest)| self.is_due(manifest, host)) {
            return Ok(chosen);
        }
        let standings = standings(trash, channel, policy, decided, host.now);
        for (at, manifest) in trash.manifests_of(channel) {
            let Standing { held_by, is_erased } = &standings[at];
            match held_by {
                Some(hold) if self.names(manifest) => {
                    let why = format!("the hold `{hold}` covers `{}`; nothing was purged", manifest.sessions[0].id);
                    return Err(Refusal::Unsafe(why).into());
                }
                None if *is_erased || self.is_due(manifest, host) => {
                    chosen.insert(at, *is_erased);
                }
                _ => {}
            }
        }
        // A fork that stays in the trash could not be resumed without its base.
        let needed = trash.with_bases(|at| !chosen.contains_key(&at));
        chosen.retain(|at, is_erased| *is_erased || self.names(&trash.bundles[*at].manifest) || !needed.contains(at));
        Ok(chosen)
    }

    fn names(&self, manifest: &Manifest) -> bool {
        matches!(self, Self::Chosen(Some(selection @ Selection::Ids(_))) if selection.includes(manifest))
    }

    fn is_due(&self, manifest: &Manifest, host: &Host) -> bool {
        match self {
            Self::Nothing => false,
            Self::Due | Self::Chosen(None) => manifest.end_of_grace(host).is_some_and(|end| end < host.now),
            // A bundle that is kept forever goes only by name.
            Self::Chosen(Some(selection)) => {
                self.names(manifest) || (selection.includes(manifest) && manifest.purge.is_some())
            }
        }
    }
}

/// The standing of each bundle in the trash, as a part of its whole family.
fn standings(trash: &Trash, channel: &str, policy: &Policy, decided: &Decided, now: Timestamp) -> Vec<Standing> {
    let Decided { survey, verdicts, binding, .. } = decided;
    let in_store = &verdicts.sessions;
    let erases = |verdict: &Verdict| verdict.fate == Fate::Delete { erase: true };

    let kin = next_of_kin(trash, channel, &survey.inventory);
    let families: BTreeSet<_> = kin.into_iter().map(|at| in_store[at].family).collect();
    let members = (0..in_store.len()).filter(|at| families.contains(&in_store[*at].family));
    let reunion = Reunion::new(trash, channel, &survey.inventory, members);

    let mut standings = vec![Standing { held_by: None, is_erased: true }; trash.bundles.len()];
    for Judgement { whereabouts, root, verdict } in reunion.judge(policy, &binding.holds, now) {
        let Whereabouts::Bundle(at) = whereabouts else { continue };
        // A size counts what is in the store, so it erases a bundle only together with a root that is there.
        let has_expired = erases(&verdict) && verdict.cause == Cause::Expired;
        let follows_root = matches!(root, Whereabouts::Store(root) if erases(&in_store[root]));
        standings[at].is_erased &= has_expired || follows_root;
        standings[at].held_by = standings[at].held_by.take().or(verdict.held_by);
    }
    // A bundle can be an earlier copy of a session that is in the store.
    for (at, manifest) in trash.manifests_of(channel) {
        for namesake in manifest.sessions.iter().filter_map(|session| survey.position(&session.id)) {
            standings[at].is_erased |= erases(&in_store[namesake]);
            standings[at].held_by = standings[at].held_by.take().or(in_store[namesake].held_by.clone());
        }
    }
    standings
}
