//! A run: lock the stores, recover them, plan, pass the gates, and do it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::SignedDuration;

use super::Job;
use crate::apply::{Site, reclaim, recover, shares};
use crate::error::{Error, Refusal, Result};
use crate::host::{Host, platform};
use crate::plan::purge::{Purge, Selection};
use crate::plan::{Planner, Target, Work};
use crate::policy::{Action, Policy};
use crate::report::{Report, StoreReport};
use crate::session::{Fact, Inventory};
use crate::state::record::Provenance;
use crate::state::trash::Bundle;
use crate::state::{Lock, State};
use crate::warning::Warning;

/// A clock that has moved on by more than this since the last run may be wrong.
const MAX_GAP: SignedDuration = SignedDuration::from_hours(366 * 24);

/// What a run is for.
#[derive(Clone, Debug)]
pub enum Task {
    /// Carrying out the policy.
    Apply,
    /// Carrying out the policy as far as this saved plan agrees.
    ApplySaved(Report),
    /// Bringing bundles back from the trash.
    Restore(Selection),
    /// Clearing the archive marker.
    Unarchive(Selection),
    /// Removing bundles for good; with `None`, those whose grace has ended.
    Purge(Option<Selection>),
    /// Merging search indexes and giving free pages back.
    Optimize {
        /// A folder on another disk, in which to build the compact copy.
        via: Option<PathBuf>,
    },
}

/// What the operator has agreed to, beside the run itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Approval {
    /// That shared sessions go even if their remote copies cannot be revoked.
    pub force: bool,
    /// That the run goes ahead despite [`Run::alarms`].
    pub over_limit: bool,
}

/// A planned run that holds its stores' locks. Dropping it changes nothing more.
pub struct Run<'a> {
    job: &'a Job,
    host: &'a Host,
    provenance: Provenance,
    /// One for each of the job's targets, and of the first stores of the report.
    steps: Vec<Step<'a>>,
    report: Report,
    alarms: Vec<String>,
    _locks: Vec<Lock>,
}

enum Step<'a> {
    Nothing,
    Apply(Box<Work<'a>>),
    Restore(Vec<Bundle>),
    Unarchive,
    Optimize(Option<PathBuf>),
}

impl Job {
    /// Locks the stores, finishes any interrupted run, records the policy's holds, and plans `task`.
    /// `command` is what the receipt calls it.
    pub fn begin<'a>(&'a self, task: &Task, command: &str, host: &'a Host) -> Result<Run<'a>> {
        if host.is_forecast() || matches!(task, Task::ApplySaved(saved) if saved.forecast || saved.now > host.clock) {
            return Err(Refusal::Forecast.into());
        }
        let targets = &self.located.targets;
        let (mut locks, mut locked, mut states) = (Vec::new(), BTreeSet::new(), Vec::new());
        for target in targets {
            let state = State::of(&target.store).and_then(|state| {
                let data = target.store.data.canonicalize().unwrap_or_default();
                if !locked.contains(&data) {
                    locks.push(state.lock()?);
                    locked.insert(data);
                }
                Ok(state)
            });
            states.push(refusing(state)?);
        }

        let is_standing = self.origin.is_some() && matches!(task, Task::Apply | Task::ApplySaved(_));
        let (mut alarms, mut dropped) = (Vec::new(), None);
        for (target, state) in targets.iter().zip(&mut states).filter(|_| is_standing) {
            match state.as_ref().map(|state| self.record_standing(target, state, &mut alarms, host)) {
                Ok(Ok(refusal)) => dropped = dropped.or(refusal),
                Ok(Err(error)) => *state = Err(error),
                Err(_) => {}
            }
        }
        dropped.map_or(Ok(()), Err)?;

        let (mut steps, mut stores) = (Vec::new(), Vec::new());
        for (target, state) in targets.iter().zip(states) {
            let prepared = state.and_then(|state| match self.prepare(task, target, &state, host) {
                Err(Error::Invalid(_)) if recover::finish_overwrites(target, &state, host)? => {
                    self.prepare(task, target, &state, host)
                }
                other => other,
            });
            let (step, report) = refusing(prepared)?.unwrap_or_else(|error| (Step::Nothing, target.failure(&error)));
            alarms.extend(report.over_limit.iter().map(|why| format!("{}: {why}", report.name)));
            steps.push(step);
            stores.push(report);
        }
        let report = self.report(stores, host);
        expect_found(task, &report)?;
        let provenance = Provenance {
            command: command.to_owned(),
            host: platform::host_name(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: host.clock,
            policy: self.origin.as_ref().map(|path| path.to_string_lossy().into_owned()),
            policy_hash: self.policy.hash(),
        };
        Ok(Run { job: self, host, provenance, steps, report, alarms, _locks: locks })
    }

    /// Puts the policy's holds on record before any gate, and looks at the clock.
    fn record_standing(
        &self,
        target: &Target,
        state: &State,
        alarms: &mut Vec<String>,
        host: &Host,
    ) -> Result<Option<Refusal>> {
        let (binding, store) = (state.binding(&self.policy.holds, host)?, &target.store);
        state.record_holds(&binding, &target.spec.name, host)?;
        if let Some(hold) = binding.dropped.first() {
            return Ok(Some(Refusal::DroppedHold {
                hold: hold.to_string(),
                store: store.path().to_string_lossy().into_owned(),
            }));
        }
        state.update_channel(host, |memory| {
            memory.name = Some(target.spec.name.clone()).filter(|name| *name != target.spec.kind);
            memory.layout = self.policy.layouts.contains(&store.layout).then(|| store.layout.text.clone());
        })?;
        if let Some(last) =
            state.memory()?.last_run.filter(|last| host.clock < *last || host.clock.duration_since(*last) > MAX_GAP)
        {
            let when = if host.clock < last { "before" } else { "over a year past" };
            alarms.push(format!(
                "{}: the clock ({:.0}) is {when} the last run ({last:.0})",
                target.spec.name, host.clock
            ));
        }
        Ok(None)
    }

    fn prepare<'a>(
        &'a self,
        task: &Task,
        target: &'a Target,
        state: &State,
        host: &Host,
    ) -> Result<(Step<'a>, StoreReport)> {
        let unrecovered = recover::recover(target, state, host)?;
        let plan = |planner: Planner| planner.plan(target).map(|(work, report)| (Step::Apply(work.into()), report));
        let (step, mut report) = match task {
            Task::Apply => plan(self.planner(host))?,
            Task::ApplySaved(saved) => plan(Planner { saved: Some(&saved.stores), ..self.planner(host) })?,
            Task::Purge(selection) => {
                let (policy, purge) = (self.only_holds(), Purge::Chosen(selection.clone()));
                let (step, report) =
                    plan(Planner { policy: &policy, purge: &purge, is_one_off: true, ..self.planner(host) })?;
                (step, StoreReport { sessions: Vec::new(), ..report })
            }
            Task::Restore(selection) => {
                let (mut trash, mut report) = (state.trash()?, target.blank_report());
                trash.bundles.retain(|bundle| bundle.manifest.channel == state.channel);
                let wanted = trash.with_bases(|at| selection.includes(&trash.bundles[at].manifest));
                trash.bundles = wanted.into_iter().map(|at| trash.bundles[at].clone()).collect();
                report.restored = trash.bundles.iter().map(Bundle::entry).collect();
                report
                    .warnings
                    .extend(trash.unreadable.iter().map(|error| Warning::new("trash-unreadable", error.to_string())));
                if !matches!(selection, Selection::Ids(_)) {
                    report.error = trash.unreadable.first().map(ToString::to_string);
                }
                (if trash.bundles.is_empty() { Step::Nothing } else { Step::Restore(trash.bundles) }, report)
            }
            Task::Unarchive(selection) => {
                let report = self.preview_unarchive(selection, target, state, host)?;
                (if report.unarchived.is_empty() { Step::Nothing } else { Step::Unarchive }, report)
            }
            Task::Optimize { via } => {
                let mut report = reclaim::preview_optimize(target, via.as_deref(), host)?;
                report.add_up(&Inventory::default());
                (if report.compacted.is_empty() { Step::Nothing } else { Step::Optimize(via.clone()) }, report)
            }
        };
        let unfinished =
            |error| Warning::new("unfinished-run", format!("an interrupted run cannot be finished yet: {error}"));
        report.warnings.extend(unrecovered.into_iter().map(unfinished));
        Ok((step, report))
    }

    /// The policy with its rules taken out.
    pub(super) fn only_holds(&self) -> Policy {
        let mut policy = Policy::for_stores(Vec::new());
        policy.holds.clone_from(&self.policy.holds);
        policy
    }

    fn preview_unarchive(
        &self,
        selection: &Selection,
        target: &Target,
        state: &State,
        host: &Host,
    ) -> Result<StoreReport> {
        let mut report = target.blank_report();
        if target.store.layout.session_databases().all(|database| database.archive.is_none()) {
            return Ok(report);
        }
        let policy = self.only_holds();
        let decided =
            Planner { policy: &policy, ..self.planner(host) }.decide(target, &target.snapshot(host.now)?, state)?;
        let (inventory, verdicts) = (&decided.survey.inventory, &decided.verdicts.sessions);
        let mut chosen: BTreeSet<_> = match selection {
            Selection::All => (0..verdicts.len()).collect(),
            Selection::Ids(ids) => {
                let families: BTreeSet<_> =
                    ids.iter().filter_map(|id| inventory.position(id)).map(|at| verdicts[at].family).collect();
                (0..verdicts.len()).filter(|at| families.contains(&verdicts[*at].family)).collect()
            }
            Selection::Run(run) => {
                let receipts = state.receipts(|name| name.starts_with(run))?.collect::<Result<Vec<_>>>()?;
                let of_run = receipts.iter().filter(|receipt| receipt.report.run.as_ref() == Some(run));
                let sessions = of_run.flat_map(|receipt| &receipt.report.stores).flat_map(|store| &store.sessions);
                sessions
                    .filter(|session| session.action == Action::Archive)
                    .filter_map(|session| inventory.position(&session.id))
                    .collect()
            }
        };
        chosen.retain(|at| inventory.sessions[*at].archived == Fact::Known(true));
        report.unarchived = chosen.into_iter().map(|at| inventory.sessions[at].id.clone()).collect();
        Ok(report)
    }
}

/// Parts a refusal, which ends the whole run, from an error that is one store's.
fn refusing<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(refusal @ Error::Refused(_)) => Err(refusal),
        other => Ok(other),
    }
}

/// Fails where the task names a session or a run that no store has.
fn expect_found(task: &Task, report: &Report) -> Result<()> {
    let (selection, state, hint) = match task {
        Task::Restore(selection) | Task::Purge(Some(selection)) => {
            (selection, "in the trash", "`retain trash list` shows what is")
        }
        Task::Unarchive(selection) => (selection, "archived", "`retain log` shows what each run did"),
        _ => return Ok(()),
    };
    let bundles = report
        .stores
        .iter()
        .flat_map(|store| store.restored.iter().chain(&store.purges))
        .flat_map(|bundle| &bundle.sessions);
    let found: BTreeSet<&str> =
        bundles.chain(report.stores.iter().flat_map(|store| &store.unarchived)).map(|id| &**id).collect();
    let missing = match selection {
        _ if report.failed() => None,
        Selection::Ids(ids) => ids.iter().find(|id| !found.contains(id.as_str())).map(|id| format!("`{id}` is not")),
        Selection::Run(run) => {
            (found.is_empty() && !matches!(task, Task::Purge(_))).then(|| format!("nothing of the run `{run}` is"))
        }
        Selection::All => None,
    };
    missing.map_or(Ok(()), |missing| Err(Error::Invalid(format!("{missing} {state}; {hint}"))))
}

impl Run<'_> {
    /// What it will do, or less.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Who is running what, where and when.
    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// Why it needs a person at the prompt or `--over-limit`: a limit that it is past, or a clock that looks wrong.
    pub fn alarms(&self) -> &[String] {
        &self.alarms
    }

    /// Passes the gates, and does the work. An error in one store is in the report, and the others still run.
    pub fn execute(mut self, approval: Approval) -> Result<Report> {
        if !approval.over_limit && !self.alarms.is_empty() {
            return Err(Refusal::OverLimit(self.alarms.join("; ")).into());
        }
        self.revoke_shares(approval.force)?;

        let Self { job, host, provenance, steps, mut report, .. } = self;
        let run = run_id(host);
        let shell = |stores| Report {
            applied: true,
            interrupted: host.monitor.cancelled(),
            run: Some(run.clone()),
            ..Report::new(host.now, stores)
        };
        for (place, (target, step)) in job.located.targets.iter().zip(steps).enumerate() {
            if matches!(step, Step::Nothing) && report.stores[place].error.is_none() {
                continue;
            }
            let store = &mut report.stores[place];
            let site = State::of(&target.store).and_then(|state| {
                if job.origin.is_some() && matches!(step, Step::Apply(_)) {
                    state.update(host, |memory| memory.last_run = Some(host.clock))?;
                }
                Site::new(target, &run, state.begin_record(&run, place, &provenance, host)?, host)
            });
            let site = match site {
                Ok(site) => site,
                Err(error) => {
                    *store =
                        StoreReport { error: store.error.take().or(Some(error.to_string())), ..target.blank_report() };
                    continue;
                }
            };
            let done = match step {
                Step::Nothing => Ok(()),
                Step::Apply(work) => site.apply(&work, store),
                Step::Restore(bundles) => site.restore(bundles, store),
                Step::Unarchive => site.unarchive(store),
                Step::Optimize(via) => {
                    let done = site.optimize(via.as_deref(), store);
                    store.add_up(&Inventory::default());
                    done
                }
            };
            let is_failure = |error: &Error| !(matches!(error, Error::Interrupted) && host.monitor.cancelled());
            store.error = done.err().filter(is_failure).map(|error| error.to_string()).or(store.error.take());
            let mut receipt = shell(vec![std::mem::take(store)]);
            let closed = site.close(&mut receipt);
            *store = receipt.stores.remove(0);
            store.error = store.error.take().or(closed.err().map(|error| format!("the run has no receipt: {error}")));
        }
        Ok(Report { notes: report.notes, ..shell(report.stores) })
    }

    /// No request is sent while it is certain that another share will refuse the run.
    fn revoke_shares(&mut self, force: bool) -> Result<()> {
        let (host, mut all) = (self.host, Vec::new());
        for (place, (target, step)) in self.job.located.targets.iter().zip(&self.steps).enumerate() {
            if let Step::Apply(work) = step {
                all.extend(shares::of(target, work, host)?.into_iter().map(|share| (place, target, share)));
            }
        }
        all.iter().find_map(|(.., share)| share.hopeless()).filter(|_| !force).map_or(Ok(()), Err)?;
        for (place, target, share) in all {
            self.report.stores[place].warnings.extend(share.revoke(target, force, host)?);
        }
        Ok(())
    }
}

/// Sorts by time, and differs between processes and between the runs of one.
fn run_id(host: &Host) -> String {
    static COUNT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let count = COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    let unique = blake3::hash(format!("{} {} {count}", host.clock, std::process::id()).as_bytes());
    format!("{}-{:03}{}", host.clock.strftime("%Y%m%d-%H%M%S"), host.clock.subsec_millisecond(), &unique.to_hex()[..5])
}
