//! Plans each kind of task for one store, whose lock is held.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use super::{RestoreSource, StoreTask, Task};
use crate::apply::{reclaim, recover};
use crate::error::{Error, Result};
use crate::fs::RawPath;
use crate::fs::probe::can_be_noted;
use crate::host::Host;
use crate::job::Job;
use crate::plan::purge::Selection;
use crate::plan::{Judgement, LocatedStore, Planner, RunScope};
use crate::policy::{Action, Policy};
use crate::report::StoreReport;
use crate::session::{Fact, FactSet, Inventory, SessionIdx};
use crate::state::State;
use crate::store::survey::Survey;

/// Stores are planned side by side, and two can share a `state.json`.
static RECORDING: Mutex<()> = Mutex::new(());

/// What is to be done in a store, and the report that previews it.
pub(super) type Prepared<'a> = (StoreTask<'a>, StoreReport);

impl Job {
    /// Recovers each store that has a state, one at a time since two can share their files. Then plans `task` for all.
    pub(super) fn prepare<'a>(
        &'a self,
        task: &Task,
        states: Vec<Result<State>>,
        host: &Host,
    ) -> Vec<Result<Prepared<'a>>> {
        let stores = &self.found.stores;
        let recover =
            |(state, located): (Result<State>, _)| state.map(|state| (recover::recover(located, &state, host), state));
        let recovered: Vec<_> = states.into_iter().zip(stores).map(recover).collect();
        let plans = self.read_each_at(|at, located| match &recovered[at] {
            Ok((Ok(_), state)) => self.plan_task(task, located, state, host),
            _ => Ok((StoreTask::Nothing, located.blank_report())),
        });
        let mut prepared = Vec::new();
        for ((recovered, plan), located) in recovered.into_iter().zip(plans).zip(stores) {
            prepared.push(recovered.and_then(|(warnings, state)| {
                let (warnings, (step, mut report)) = match warnings.and_then(|warnings| Ok((warnings, plan?))) {
                    Err(Error::HalfOverwritten(_)) if recover::finish_overwrites(located, &state, host)? => {
                        (recover::recover(located, &state, host)?, self.plan_task(task, located, &state, host)?)
                    }
                    outcome => outcome?,
                };
                report.warnings.extend(warnings);
                Ok((step, report))
            }));
        }
        prepared
    }

    fn plan_task<'a>(
        &self,
        task: &Task,
        located: &'a LocatedStore,
        state: &State,
        host: &Host,
    ) -> Result<Prepared<'a>> {
        match task {
            Task::Apply => plan_apply(&self.planner(located, host)?, located, state),
            Task::ApplySaved(saved) => {
                plan_apply(&Planner { saved: Some(&saved.stores), ..self.planner(located, host)? }, located, state)
            }
            Task::Purge(selection) => {
                let scope = RunScope::Purge(selection.clone());
                let (step, report) = plan_apply(&self.without_rules(&scope, host), located, state)?;
                Ok((step, StoreReport { sessions: Vec::new(), ..report }))
            }
            Task::Restore(selection) => self.plan_restore(selection, &RestoreSource::default(), located, state, host),
            Task::RestoreFrom(selection, source) => self.plan_restore(selection, source, located, state, host),
            Task::Keep(request) => self.plan_keep(request, located, state, host),
            Task::Release(ids) => self.plan_release(ids, located, state, host),
            Task::Unarchive(selection) => self.plan_unarchive(selection, located, state, host),
            Task::Optimize { via } => plan_optimize(via.as_deref(), located, host),
        }
    }

    /// A planner that goes by the policy's holds, and by none of its rules.
    pub(super) fn without_rules<'a>(&self, scope: &'a RunScope, host: &'a Host) -> Planner<'a> {
        let mut policy = Policy::for_stores(Vec::new());
        policy.holds.clone_from(&self.policy.holds);
        Planner { policy: Cow::Owned(policy), scope, facts: FactSet::default(), is_previewed: true, saved: None, host }
    }

    fn plan_unarchive(
        &self,
        selection: &Selection,
        located: &LocatedStore,
        state: &State,
        host: &Host,
    ) -> Result<Prepared<'static>> {
        let mut report = located.blank_report();
        if located.store.layout.session_databases().any(|database| database.archive.is_some()) {
            let planner = self.without_rules(&RunScope::Marker, host);
            let judgement = planner.judge(located)?;
            let chosen = selected(selection, &judgement, state)?.into_iter();
            let sessions = chosen.map(|at| &judgement.survey.inventory.sessions[at]);
            let archived = sessions.filter(|session| session.archived == Fact::Known(true));
            report.unarchived = archived.map(|session| session.id.clone()).collect();
        }
        let step = if report.unarchived.is_empty() {
            StoreTask::Nothing
        } else {
            StoreTask::Unarchive(report.unarchived.clone())
        };
        Ok((step, report))
    }
}

fn plan_apply<'a>(planner: &Planner, located: &'a LocatedStore, state: &State) -> Result<Prepared<'a>> {
    let (plan, report) = planner.plan(located)?;
    // Like the holds that go by them, these are on record even if the run is refused.
    let Survey { store, moved_projects, signals, .. } = &plan.survey;
    let folders = signals.state_folders.iter().filter(|it| can_be_noted(it, &store.data));
    let folders: Vec<_> = folders.cloned().map(RawPath).collect();
    let _turn = RECORDING.lock().unwrap_or_else(PoisonError::into_inner);
    let mounts = state.mounts();
    if !(moved_projects.is_empty() && folders.is_empty() && mounts.is_empty()) {
        let noted = state.update(planner.host, |file| {
            file.note_mounts(mounts);
            file.update_channel(&state.channel, |stored| stored.moved_projects.clone_from(moved_projects));
            for folder in folders {
                file.state_folders.entry(store.layout.name.clone()).or_default().insert(folder);
            }
        });
        noted.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })?;
    }
    state.record_data_directory(planner.host)?;
    Ok((StoreTask::Apply(Box::new(plan)), report))
}

fn plan_optimize(via: Option<&Path>, located: &LocatedStore, host: &Host) -> Result<Prepared<'static>> {
    let mut report = reclaim::preview_optimize(located, via, host)?;
    report.add_up(&Inventory::default());
    let step =
        if report.compacted.is_empty() { StoreTask::Nothing } else { StoreTask::Optimize(via.map(Path::to_owned)) };
    Ok((step, report))
}

/// The places of the sessions that `unarchive` is asked about: whole families, or what one run archived.
fn selected(selection: &Selection, judgement: &Judgement, state: &State) -> Result<BTreeSet<SessionIdx>> {
    let inventory = &judgement.survey.inventory;
    let verdicts = &judgement.verdicts.sessions;
    let all = inventory.indices();
    Ok(match selection {
        Selection::All => all.collect(),
        Selection::Ids(ids) => {
            let named = ids.iter().filter_map(|id| inventory.find(id));
            let families: BTreeSet<_> = named.map(|at| verdicts[at].family).collect();
            all.filter(|at| families.contains(&verdicts[*at].family)).collect()
        }
        Selection::Run(run) => {
            let receipts = state.receipts(|name| name.starts_with(run))?.collect::<Result<Vec<_>>>()?;
            let of_run = receipts.iter().filter(|receipt| receipt.report.run.as_ref() == Some(run));
            let sessions = of_run.flat_map(|receipt| &receipt.report.stores).flat_map(|store| &store.sessions);
            let archived = sessions.filter(|session| session.action == Action::Archive);
            archived.filter_map(|session| inventory.find(&session.id)).collect()
        }
    })
}
