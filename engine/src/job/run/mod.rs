//! A run: lock the stores, recover them, plan, pass the gates, and do it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use super::Job;
use super::erasure::Erasure;
use crate::apply::restore::PathMap;
use crate::apply::{Progress, StoreRun, shares};
use crate::error::{Error, Refusal, Result};
use crate::fs::dir::identity;
use crate::host::{Host, in_threads};
use crate::plan::RunScope;
use crate::plan::StorePlan;
use crate::plan::purge::Selection;
use crate::policy::Hold;
use crate::report::{Report, StoreReport};
use crate::session::{Inventory, Text};
use crate::sqlite::file_bytes;
use crate::state::State;
use crate::state::lock::Locks;
use crate::state::receipt::Provenance;
use crate::state::trash::Bundle;
use crate::warning::WarningCode;

mod begin;
mod choose_bundles;
mod keep;
mod prepare;

pub use choose_bundles::RestoreSource;
pub use keep::KeepRequest;

/// With less than this free, the order of the stores can decide whether a run finishes.
const TIGHT: u64 = 1 << 30;

/// What a run is for.
#[derive(Clone, Debug)]
pub enum Task {
    /// Carrying out the policy.
    Apply,
    /// Carrying out the policy as far as this saved plan agrees.
    ApplySaved(Report),
    /// Bringing bundles back from the trash, or from the backups.
    Restore(Selection),
    /// The same from another folder, or with paths that have moved.
    RestoreFrom(Selection, RestoreSource),
    /// Putting families on hold, and backing them up.
    Keep(KeepRequest),
    /// Ending the holds that `Keep` has put on the families of these sessions.
    Release(BTreeSet<String>),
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
    /// For each of the job's targets, whether its lock is held.
    is_locked: Vec<bool>,
    /// One for each of the job's targets, and of the first stores of the report.
    steps: Vec<StoreTask<'a>>,
    only_purges: bool,
    report: Report,
    alarms: Vec<String>,
    new_holds: BTreeSet<Text>,
    /// What to search for once each store is done.
    pub(crate) erasure: Option<Erasure>,
    _locks: Locks,
}

/// What a run does in one store.
enum StoreTask<'a> {
    Nothing,
    Apply(Box<StorePlan<'a>>),
    Restore(Vec<Bundle>, Vec<PathMap>),
    Keep(Vec<Hold>, Box<StorePlan<'a>>),
    Release(Vec<Text>),
    Unarchive(Vec<Text>),
    Optimize(Option<PathBuf>),
}

impl<'a> Run<'a> {
    /// The job that it belongs to, and the host that it runs on.
    pub fn job_and_host(&self) -> (&'a Job, &'a Host) {
        (self.job, self.host)
    }

    /// Has its receipts say why it was asked for.
    pub fn give_reason(&mut self, reason: Option<String>) {
        self.provenance.reason = reason;
    }

    /// Ends it, and leaves a receipt in each store that says why. Gives `refusal` back.
    pub fn refuse(self, refusal: Refusal) -> Refusal {
        let id = run_id(self.host);
        let provenance = Provenance { refused: Some(refusal.to_string()), ..self.provenance.clone() };
        for (place, located) in self.job.found.stores.iter().enumerate().filter(|(place, _)| self.is_locked[*place]) {
            let mut store = located.blank_report();
            if let Some(StoreReport { totals, .. }) = self.report.stores.get(place) {
                store.totals.overdue = totals.overdue + totals.trashed + totals.deleted;
            }
            let mut report = Report { run: Some(id.clone()), ..Report::new(self.host.now, vec![store]) };
            let write =
                |state: State| state.write_receipt(&format!("{id}-{place}"), &provenance, &mut report, self.host);
            // The refusal is what the user must hear, also where the disk has no room for its receipt.
            drop(State::of(&located.store).and_then(write));
        }
        refusal
    }

    /// What it will do, or less.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The plan of a run in one store, or why there is none.
    pub(crate) fn only_plan(&self) -> Result<&StorePlan<'_>> {
        match &self.steps[0] {
            StoreTask::Apply(plan) => Ok(plan),
            _ => Err(Error::Unreadable(self.report.stores[0].error.clone().unwrap_or_default())),
        }
    }

    /// Who is running what, where and when.
    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// Why it needs a person at the prompt or `--over-limit`: a limit that it is past, or a clock that looks wrong.
    pub fn alarms(&self) -> &[String] {
        &self.alarms
    }

    /// The holds that beginning it has put on record. They bind whether it is executed or not.
    pub fn new_holds(&self) -> &BTreeSet<Text> {
        &self.new_holds
    }

    /// Passes the gates, and does the work. An error in one store is in the report, and the others still run.
    pub fn execute(mut self, approval: Approval) -> Result<Report> {
        if !approval.over_limit && !self.alarms.is_empty() {
            let refusal = Refusal::OverLimit(self.alarms.join("; "));
            return Err(self.refuse(refusal).into());
        }
        match self.revoke_shares(approval) {
            Err(Error::Refused(refusal)) => return Err(self.refuse(refusal).into()),
            revoked => revoked?,
        }

        let id = run_id(self.host);
        let mut stores = std::mem::take(&mut self.report.stores);
        for store in stores.iter_mut().filter(|store| store.error.is_none()) {
            store.new_holds.extend(self.new_holds.iter().cloned());
        }
        let steps = std::mem::take(&mut self.steps);
        self.execute_all(&id, steps, &mut stores);
        let done = self.applied(&id, stores);
        Ok(Report { notes: self.report.notes, ..done })
    }

    /// Takes each store's step, in the order that needs the least room: first all that frees space without writing,
    /// and last the compactions that had no room in their turn.
    fn execute_all(&self, id: &str, steps: Vec<StoreTask<'a>>, stores: &mut [StoreReport]) {
        let open = |(place, step): (usize, StoreTask<'a>)| {
            let store_run = self.open_site(place, id);
            let progress = match (&store_run, &step) {
                (Ok(store_run), StoreTask::Apply(plan)) => store_run.free_without_writing(plan),
                _ => Progress::default(),
            };
            (place, (step, store_run, progress))
        };
        let has_work =
            |(place, step): &(usize, _)| !matches!(step, StoreTask::Nothing) || stores[*place].error.is_some();
        let mut steps: Vec<_> = steps.into_iter().enumerate().filter(has_work).map(open).collect();
        steps.sort_by_cached_key(|(place, _)| self.room_needed(*place));

        // A purge needs no room and keeps no agent waiting, so data directories need not take turns.
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for (place, step) in steps {
            let lane = identity(&self.job.found.stores[place].store.data).filter(|_| self.only_purges);
            lanes.entry(lane).or_default().push((place, step, std::mem::take(&mut stores[place])));
        }
        let take = |(place, (step, store_run, progress), store)| match store_run {
            Ok(store_run) => (place, self.take_step(place, step, store_run, progress, store)),
            Err(error) => (place, (self.unopened(place, store, &error), None)),
        };
        let taken = in_threads(lanes.into_values(), |lane| Vec::from_iter(lane.into_iter().map(take)));
        let mut cramped = Vec::new();
        for (place, (store, waiting)) in taken.into_iter().flatten() {
            stores[place] = store;
            cramped.extend(waiting.map(|store_run| (place, store_run)));
        }
        cramped.sort_by_key(|(place, _)| stores[*place].cramped.iter().map(|cramped| cramped.lacking).min());
        for (place, store_run) in cramped {
            let store = &mut stores[place];
            self.note_failure(store_run.compact_cramped(store), store);
            store.cramped.clear();
            *store = self.close(store_run, std::mem::take(store));
        }
    }

    /// Takes one store's step and writes its receipt, unless a compaction must wait for room. Then it gives the run back.
    fn take_step<'s>(
        &self,
        place: usize,
        step: StoreTask<'a>,
        store_run: StoreRun<'s>,
        progress: Progress,
        mut store: StoreReport,
    ) -> (StoreReport, Option<StoreRun<'s>>) {
        let unrouted = self.erasure.as_ref().map_or(Ok(()), |it| it.unroute(self.job, place, &store));
        // Routes that cannot be dropped fail the run, and do not keep the sessions.
        let taken = step.take(&store_run, progress, &mut store).and(unrouted);
        let taken = taken.and(self.back_up_restored(place, &store_run, &mut store));
        self.note_failure(taken.and(store_run.record_data_directory()), &mut store);
        if store.cramped.is_empty() { (self.close(store_run, store), None) } else { (store, Some(store_run)) }
    }

    /// A restore removes its bundles, and the agent's cleanup may take a held session straight back.
    fn back_up_restored(&self, place: usize, store_run: &StoreRun, store: &mut StoreReport) -> Result<()> {
        let located = &self.job.found.stores[place];
        if store.restored.is_empty()
            || State::of(&located.store)?
                .effective_holds(&self.job.policy.holds, |_| false, self.host)?
                .holds
                .is_empty()
        {
            return Ok(());
        }
        let (plan, mut report) = self.job.without_rules(&RunScope::Keep, self.host).plan(located)?;
        store_run.apply(&plan, Progress::default(), &mut report)?;
        store.totals.backed_up = report.totals.backed_up;
        store.warnings.extend(report.warnings.into_iter().filter(|it| it.code == WarningCode::BackupSkipped));
        Ok(())
    }

    /// The report of a store in which the run's record could not be opened.
    fn unopened(&self, place: usize, planned: StoreReport, error: &Error) -> StoreReport {
        StoreReport { error: planned.error.or(Some(error.to_string())), ..self.job.found.stores[place].blank_report() }
    }

    /// On a tight disk, a measure of what a store writes before it frees anything: rows free nothing until their
    /// database is compacted. Elsewhere it is 0, so that the stores keep their order.
    fn room_needed(&self, place: usize) -> u64 {
        let store = &self.job.found.stores[place].store;
        let is_tight =
            self.job.found.stores.len() > 1 && self.host.disk(&store.data).is_ok_and(|disk| disk.free < TIGHT);
        store.database.as_deref().filter(|_| is_tight).map_or(0, file_bytes)
    }

    fn note_failure(&self, outcome: Result<()>, store: &mut StoreReport) {
        match outcome {
            Ok(()) => {}
            Err(Error::Interrupted) if self.host.monitor.cancelled() => {}
            Err(error) => store.error = Some(error.to_string()),
        }
    }

    /// Writes a store's receipt.
    fn close(&self, store_run: StoreRun, mut store: StoreReport) -> StoreReport {
        let erasure = self.erasure.as_ref().filter(|_| !self.host.monitor.cancelled());
        store.searched = erasure.map(|erasure| erasure.search(self.job, &store, self.host));
        let mut receipt = self.applied(store_run.run, vec![store]);
        let closed = store_run.close(&mut receipt);
        let mut store = receipt.stores.remove(0);
        if let Err(error) = closed {
            store.error.get_or_insert_with(|| format!("the run has no receipt: {error}"));
        }
        store
    }

    /// Opens the run's record in one store.
    fn open_site<'s>(&'s self, place: usize, id: &'s str) -> Result<StoreRun<'s>> {
        let located = &self.job.found.stores[place];
        let state = State::of(&located.store)?;
        let journal = state.begin_journal(id, place, &self.provenance, self.host);
        Ok(StoreRun::new(located, state, id, journal, self.host))
    }

    /// The report of what was done in these stores.
    fn applied(&self, id: &str, stores: Vec<StoreReport>) -> Report {
        Report {
            applied: true,
            interrupted: self.host.monitor.cancelled(),
            run: Some(id.to_owned()),
            ..Report::new(self.host.now, stores)
        }
    }

    /// No request is sent while it is certain that another share will refuse the run.
    fn revoke_shares(&mut self, Approval { force, .. }: Approval) -> Result<()> {
        let mut all = Vec::new();
        for (place, (located, step)) in self.job.found.stores.iter().zip(&self.steps).enumerate() {
            if let StoreTask::Apply(plan) = step {
                all.extend(shares::of(located, plan, self.host)?.into_iter().map(|share| (place, located, share)));
            }
        }
        if !force && let Some(refusal) = all.iter().find_map(|(.., share)| share.certain_refusal()) {
            return Err(refusal.into());
        }
        let mut revoked = Vec::new();
        for (place, located, share) in all {
            self.report.stores[place].warnings.extend(share.revoke(located, force, &mut revoked, self.host)?);
        }
        Ok(())
    }
}

impl StoreTask<'_> {
    fn take(self, store_run: &StoreRun, progress: Progress, store: &mut StoreReport) -> Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Apply(plan) => store_run.apply(&plan, progress, store),
            Self::Restore(bundles, maps) => store_run.restore(bundles, &maps, store),
            Self::Keep(holds, plan) => store_run.keep(&holds, &plan, store),
            Self::Release(names) => store_run.release(&names, store),
            Self::Unarchive(ids) => store_run.unarchive(&ids, store),
            Self::Optimize(via) => {
                let done = store_run.optimize(via.as_deref(), store);
                store.add_up(&Inventory::default());
                done
            }
        }
    }
}

/// Sorts by time, and differs between processes and between the runs of one.
fn run_id(host: &Host) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let unique = blake3::hash(format!("{} {} {count}", host.clock, std::process::id()).as_bytes());
    format!("{}-{:03}{}", host.clock.strftime("%Y%m%d-%H%M%S"), host.clock.subsec_millisecond(), &unique.to_hex()[..5])
}
