//! A run: lock the stores, recover them, plan, pass the gates, and do it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use super::Job;
use crate::apply::{StoreRun, shares};
use crate::error::{Error, Refusal, Result};
use crate::host::Host;
use crate::plan::purge::Selection;
use crate::plan::{LocatedStore, StorePlan};
use crate::report::{Report, StoreReport};
use crate::session::{Inventory, Text};
use crate::state::State;
use crate::state::lock::Locks;
use crate::state::receipt::Provenance;
use crate::state::trash::Bundle;

mod begin;
mod prepare;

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
    steps: Vec<StoreTask<'a>>,
    report: Report,
    alarms: Vec<String>,
    new_holds: BTreeSet<Text>,
    _locks: Locks,
}

/// What a run does in one store.
enum StoreTask<'a> {
    Nothing,
    Apply(Box<StorePlan<'a>>),
    Restore(Vec<Bundle>),
    Unarchive(Vec<Text>),
    Optimize(Option<PathBuf>),
}

impl Run<'_> {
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
            return Err(Refusal::OverLimit(self.alarms.join("; ")).into());
        }
        self.revoke_shares(approval)?;

        let id = run_id(self.host);
        let mut stores = std::mem::take(&mut self.report.stores);
        for (place, (step, store)) in std::mem::take(&mut self.steps).into_iter().zip(&mut stores).enumerate() {
            if !matches!(step, StoreTask::Nothing) || store.error.is_some() {
                *store = self.execute_in(place, &id, step, std::mem::take(store));
            }
        }
        let done = self.applied(&id, stores);
        Ok(Report { notes: self.report.notes, ..done })
    }

    /// Takes the step of the store at `place`, and turns its plan into its receipt.
    fn execute_in(&self, place: usize, id: &str, step: StoreTask, mut store: StoreReport) -> StoreReport {
        let located = &self.job.found.stores[place];
        let store_run = match self.open_site(located, place, id) {
            Ok(store_run) => store_run,
            Err(error) => {
                return StoreReport { error: store.error.or(Some(error.to_string())), ..located.blank_report() };
            }
        };
        match step.take(&store_run, &mut store) {
            Ok(()) => {}
            Err(Error::Interrupted) if self.host.monitor.cancelled() => {}
            Err(error) => store.error = Some(error.to_string()),
        }
        let mut receipt = self.applied(id, vec![store]);
        let closed = store_run.close(&mut receipt);
        let mut store = receipt.stores.remove(0);
        if let Err(error) = closed {
            store.error.get_or_insert_with(|| format!("the run has no receipt: {error}"));
        }
        store
    }

    /// Opens the run's record in one store.
    fn open_site<'s>(&'s self, located: &'s LocatedStore, place: usize, id: &'s str) -> Result<StoreRun<'s>> {
        let journal = State::of(&located.store)?.begin_journal(id, place, &self.provenance, self.host);
        StoreRun::new(located, id, journal, self.host)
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
    fn take(self, store_run: &StoreRun, store: &mut StoreReport) -> Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Apply(plan) => store_run.apply(&plan, store),
            Self::Restore(bundles) => store_run.restore(bundles, store),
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
