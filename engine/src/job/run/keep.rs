//! `keep` and `keep --remove`: holds on single families, which the store has on record and no policy has to repeat.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::StoreTask;
use super::prepare::Prepared;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::job::Job;
use crate::plan::trashed_families::TrashedFamilies;
use crate::plan::{LocatedStore, Planner, RunScope};
use crate::policy::{Hold, Policy, escape_glob, written_end};
use crate::report::{HoldEnd, KeptFamily};
use crate::session::{FactSet, Text};
use crate::state::State;
use crate::syntax::quote;

/// What the name of such a hold has before the id of its family's root.
const PREFIX: &str = "keep:";

/// The flags of `keep`.
#[derive(Clone, Debug, Default)]
pub struct KeepRequest {
    /// A member of each family.
    pub ids: BTreeSet<String>,
    /// Why they are kept.
    pub reason: Option<String>,
    /// When that ends.
    pub until: Option<Timestamp>,
}

impl KeepRequest {
    /// The hold names every member, so that it still binds the others if the agent deletes one. For that reason it
    /// also names those of the `earlier` hold that it replaces.
    fn hold(&self, family: &KeptFamily, earlier: Option<&Hold>) -> Result<Hold> {
        let mut former: BTreeSet<_> = earlier.into_iter().flat_map(|hold| hold.condition.named_ids()).collect();
        let members = family.sessions.iter().map(|id| &**id);
        members.clone().for_each(|id| _ = former.remove(id));
        let ids: Vec<_> = members.chain(former).map(|id| quote(&escape_glob(id))).collect();
        let reason = self.reason.as_deref().filter(|reason| !reason.trim().is_empty()).unwrap_or("kept by hand");
        let until = self.until.map_or_else(String::new, |until| format!(" until={}", quote(&written_end(until))));
        let (name, reason, ids) = (quote(&family.hold), quote(reason), ids.join(" "));
        Hold::parse(&format!("hold {name} reason={reason}{until} {{ match {{ id {ids} }} }}"))
            .map_err(|error| Error::Usage(format!("`{}` cannot be kept: {error}", family.sessions[0])))
    }
}

impl Job {
    /// Plans the holds, and the backups of what they hold.
    pub(super) fn plan_keep<'a>(
        &self,
        request: &KeepRequest,
        located: &'a LocatedStore,
        state: &State,
        host: &Host,
    ) -> Result<Prepared<'a>> {
        let kept = self.families_of(&request.ids, located, state, host)?;
        if kept.is_empty() {
            return Ok((StoreTask::Nothing, located.blank_report()));
        }
        let recorded = state.keeps()?;
        let recorded: BTreeMap<_, _> = recorded.iter().map(|hold| (&hold.name, hold)).collect();
        let hold = |family: &KeptFamily| request.hold(family, recorded.get(&family.hold).copied());
        let holds = kept.iter().map(hold).collect::<Result<Vec<_>>>()?;
        let mut policy = Policy::for_stores(Vec::new());
        policy.holds.clone_from(&holds);
        let planner = Planner {
            policy: Cow::Owned(policy),
            scope: &RunScope::Keep,
            facts: FactSet::default(),
            is_previewed: true,
            saved: None,
            host,
        };
        let (plan, mut report) = planner.plan(located)?;
        report.kept = kept;
        Ok((StoreTask::Keep(holds, Box::new(plan)), report))
    }

    /// Plans the end of each such hold on the families of `ids`.
    pub(super) fn plan_release(
        &self,
        ids: &BTreeSet<String>,
        located: &LocatedStore,
        state: &State,
        host: &Host,
    ) -> Result<Prepared<'static>> {
        let mut report = located.blank_report();
        let keeps = state.keeps()?;
        if keeps.is_empty() {
            return Ok((StoreTask::Nothing, report));
        }
        let mut families = self.families_of(ids, located, state, host)?;
        // A session can be gone altogether, and its hold still on record.
        let is_found = |id: &&String| families.iter().flat_map(|it| &it.sessions).any(|member| **member == ***id);
        let gone: Vec<_> = ids.iter().filter(|id| !is_found(id)).map(|id| family(vec![id.as_str().into()])).collect();
        families.extend(gone);
        for hold in keeps {
            let root = hold.name.strip_prefix(PREFIX);
            if let Some(family) = families.iter().find(|it| it.sessions.iter().any(|id| Some(&**id) == root)) {
                report.released.push(KeptFamily { hold: hold.name.clone(), ..family.clone() });
                report.shortened_holds.push(HoldEnd { name: hold.name, was: hold.until, until: Some(host.now) });
            }
        }
        let names: Vec<_> = report.released.iter().map(|family| family.hold.clone()).collect();
        Ok((if names.is_empty() { StoreTask::Nothing } else { StoreTask::Release(names) }, report))
    }

    /// The families that have any of `ids`, with their members in the store, the trash and the backups.
    fn families_of(
        &self,
        ids: &BTreeSet<String>,
        located: &LocatedStore,
        state: &State,
        host: &Host,
    ) -> Result<Vec<KeptFamily>> {
        let judgement = self.without_rules(&RunScope::Marker, host).judge(located)?;
        let inventory = &judgement.survey.inventory;
        let mut bundled = state.trash()?;
        bundled.bundles.extend(judgement.stand_ins.bundles.iter().cloned());
        let all = TrashedFamilies::new(&bundled, &state.channel, inventory, inventory.indices());
        Ok(all.families_with(|id| ids.contains(id)).into_iter().map(family).collect())
    }
}

/// `sessions` has the root first.
fn family(sessions: Vec<Text>) -> KeptFamily {
    KeptFamily { hold: format!("{PREFIX}{}", sessions[0]).into(), sessions }
}
