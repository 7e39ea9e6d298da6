//! Removes families, a batch at a time. Each batch has one commit point.
//!
//! Rows are marked and bundles written from a read snapshot; the intent is made durable; under the write lock all is
//! checked again and the rows go; then the files do. [`super::recover`] can finish or undo that from any point.

use foldhash::HashMap;

use self::batch::{Batch, Marked, Member};
use self::bundling::Bundler;
use self::returns::Watch;
use super::retry::{BatchError, RetryLoop, STOPPED};
use super::settle::{FamilyStatus, settle};
use super::{Progress, StoreRun};
use crate::database::{Footprint, Writer};
use crate::error::{DatabaseFailure, Error, Result};
use crate::layout::FileRole;
use crate::plan::{Family, FamilyIdx, StorePlan};
use crate::postgres;
use crate::report::SessionReport;
use crate::session::SessionIdx;
use crate::sql::TxBudget;
use crate::sqlite;
use crate::state::journal::{FamilyIntent, JournalLine, SessionIntent};
use crate::store::files::claims::{FileIdx, RemovalReason};
use crate::store::survey::primary;

mod batch;
mod bundling;
mod returns;
mod rewrite;

/// What a row weighs in a batch beside its values, and a family beside its rows.
const ROW_WEIGHT: u64 = 100;
const FAMILY_WEIGHT: u64 = 512;
const IN_USE: &str = "it has changed since it was planned, or a process has it open";

pub(super) struct Removal<'a> {
    store_run: &'a StoreRun<'a>,
    plan: &'a StorePlan<'a>,
    writer: &'a Writer<'a>,
    reports: &'a [SessionReport],
    /// The places in the file plan of each session's own files, and of the shared ones that it takes into its bundle.
    files_of: HashMap<SessionIdx, Vec<FileIdx>>,
    bundler: Option<Bundler<'a>>,
}

/// A batch whose intent is durable, on its way through the commit.
struct PendingBatch<'a> {
    marked: Marked<'a>,
    /// The digest of the rows in each bundle.
    digests: Vec<blake3::Hash>,
    status: FamilyStatus,
}

impl PendingBatch<'_> {
    /// Notes what came of the commit.
    fn note(&mut self, committed: Result<()>) -> Result<()> {
        match &committed {
            Ok(()) => self.status = FamilyStatus::Gone,
            // A commit that fails while syncing can still turn up after a crash.
            Err(error @ Error::Database { .. }) if !error.is_database(DatabaseFailure::Busy) => {
                self.status = FamilyStatus::Unknown
            }
            Err(_) => {}
        }
        committed
    }
}

impl<'a> Removal<'a> {
    pub(super) fn new(
        store_run: &'a StoreRun,
        plan: &'a StorePlan,
        writer: &'a Writer,
        reports: &'a [SessionReport],
    ) -> Result<Self> {
        let trashes = plan.families().iter().any(|family| family.trashed > 0);
        let bundler = trashes.then(|| Bundler::new(store_run, plan)).transpose()?;
        Ok(Self { bundler, ..Self::deleting(store_run, plan, writer, reports) })
    }

    /// A removal that is given no family for the trash, and so makes no folder.
    pub(super) fn deleting(
        store_run: &'a StoreRun,
        plan: &'a StorePlan,
        writer: &'a Writer,
        reports: &'a [SessionReport],
    ) -> Self {
        let mut files_of = HashMap::<_, Vec<_>>::default();
        for (at, planned) in plan.files.planned.iter_enumerated() {
            if let RemovalReason::Owned(session) | RemovalReason::Shared { bundled_by: Some(session), .. } = planned.why
            {
                files_of.entry(session).or_default().push(at);
            }
        }
        Self { store_run, plan, writer, reports, files_of, bundler: None }
    }

    /// Removes the orphans, and then the plan's families that are still there, deleting their rows in place.
    pub(super) fn run(&self, progress: &mut Progress) -> Result<()> {
        // Once a family has gone, a layout's condition can find rows that only that referred to.
        if self.plan.tally.orphans > 0 {
            let mut orphans = Batch::default();
            orphans.takes_orphans = true;
            match self.batches().run(vec![(FamilyIdx::new(0), FAMILY_WEIGHT)], &mut Vec::new(), |_, tx_budget| {
                self.remove_in_place(&orphans, tx_budget, progress)
            }) {
                Err(Error::NoRoom(_)) => {}
                finished => finished?,
            }
        }
        let families = self.plan.families();
        loop {
            let removed = progress.removed.len();
            let is_there = |place: &FamilyIdx| !progress.removed.contains(&families[*place].leaving[0]);
            match self.run_families(&families.indices().filter(is_there).collect::<Vec<_>>(), progress) {
                // The smaller families may have made room for the larger.
                Err(Error::NoRoom(_)) if progress.removed.len() > removed => {}
                finished => return finished,
            }
        }
    }

    /// Removes the families at these places in the plan.
    pub(super) fn run_families(&self, places: &[FamilyIdx], progress: &mut Progress) -> Result<()> {
        let families = self.plan.families();
        let weights = places.iter().map(|place| (*place, self.weigh(&families[*place]))).collect();
        let mut left = Vec::new();
        let mut watch = if places.is_empty() { None } else { Watch::begin(self)? };
        let finished = self.batches().run(weights, &mut left, |places, tx_budget| {
            self.remove_in_place(&Batch::of(self.plan, places.iter().copied()), tx_budget, progress)?;
            Ok(watch.iter_mut().try_for_each(|watch| watch.add(places, progress))?)
        });
        let finished = finished.and(watch.map_or(Ok(()), |watch| watch.finish(progress)));
        for (place, why) in left {
            progress.defer(&families[place].leaving, why);
        }
        finished.and(self.discard_bundles([], progress))
    }

    /// Removes every bundle that waits for another attempt, and whatever has been written for the families at `places`.
    fn discard_bundles(&self, places: impl IntoIterator<Item = FamilyIdx>, progress: &mut Progress) -> Result<()> {
        let waiting = std::mem::take(&mut progress.bundled).into_keys();
        self.bundler.as_ref().map_or(Ok(()), |bundler| bundler.discard(waiting.chain(places), progress))
    }

    fn remove_in_place(&self, batch: &Batch, tx_budget: TxBudget, progress: &mut Progress) -> Result<(), BatchError> {
        self.attempt(batch, progress, |pending| match self.writer.files() {
            Some(files) => self.delete(batch, pending, files, tx_budget),
            None => self.delete_in_server(batch, pending, tx_budget),
        })
    }

    fn batches(&self) -> RetryLoop<'a> {
        RetryLoop { disk_factor: self.writer.write_amplification(), ..RetryLoop::new(self.writer, "Removing") }
    }

    fn weigh(&self, family: &Family) -> u64 {
        let rows = family
            .leaving
            .iter()
            .map(|at| self.plan.tally.sessions[*at])
            .map(|size| size.bytes + size.rows * ROW_WEIGHT);
        let bundled = self.files(family.for_trash()).map(|at| self.plan.files.planned[at].file.extent.bytes);
        rows.chain(bundled).sum::<u64>() + FAMILY_WEIGHT
    }

    /// The places in the file plan of all that these sessions' bundles take.
    fn files(&self, sessions: &[SessionIdx]) -> impl Iterator<Item = FileIdx> {
        sessions.iter().filter_map(|session| self.files_of.get(session)).flatten().copied()
    }

    /// The places in the file plan of what goes together with these sessions.
    fn own_files(&self, sessions: &[SessionIdx]) -> impl Iterator<Item = FileIdx> {
        self.files(sessions).filter(|at| matches!(self.plan.files.planned[*at].why, RemovalReason::Owned(_)))
    }

    /// Takes a batch from its checks to its files. `commit` makes its rows go.
    fn attempt(
        &self,
        batch: &Batch,
        progress: &mut Progress,
        commit: impl FnOnce(&mut PendingBatch<'a>) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        let _exclusion = self.exclude_agent(batch)?;
        let announced = self.prepare(batch, progress).and_then(|pending| {
            let (intents, files): (Vec<_>, Vec<_>) =
                batch.families.iter().map(|member| self.intent(member, &pending.marked)).unzip();
            match self.store_run.journal(&JournalLine::Intent(&intents)) {
                Err(error) if error.is_disk_full() => Err(Error::NoRoom("the run's journal".to_owned()).into()),
                written => Ok(written.map(|()| (pending, intents, files))?),
            }
        });
        let (mut pending, intents, files) = match announced {
            Ok(announced) => announced,
            // The bundles of the other families serve the next attempt.
            Err(BatchError::Skip(left)) => {
                if let Some(bundler) = &self.bundler {
                    bundler.discard(left.iter().map(|(place, _)| *place), progress)?;
                }
                return Err(BatchError::Skip(left));
            }
            Err(error) => {
                self.discard_bundles(batch.families.iter().map(|member| member.place), progress)?;
                return Err(error);
            }
        };
        // From here on, the journal answers for the batch's bundles.
        for member in &batch.families {
            progress.bundled.remove(&member.place);
        }

        let committed = if pending.status == FamilyStatus::UpToItsFiles { Ok(()) } else { commit(&mut pending) };
        let PendingBatch { marked, status, .. } = pending;
        match status {
            FamilyStatus::Unknown => return committed,
            FamilyStatus::Gone => {
                for (footprint, sizes) in marked.footprint.iter().zip(&marked.sizes) {
                    progress.tally.add(footprint, sizes);
                }
            }
            _ => {}
        }
        let stayed = self.settle(batch, &intents, &files, status, progress)?;
        match committed {
            Err(BatchError::Failed(error)) if status == FamilyStatus::Gone => {
                Err(Error::Incomplete(format!("{error}; the next run finishes the removal")).into())
            }
            committed => {
                self.store_run.journal(&JournalLine::Settled { stayed }).map_err(BatchError::from).and(committed)
            }
        }
    }

    /// Checks the batch, marks its rows and writes its bundles, with no lock held.
    fn prepare(&self, batch: &Batch, progress: &mut Progress) -> Result<PendingBatch<'a>, BatchError> {
        self.screen(batch, progress)?;
        let (marked, digests) = self.writer.snapshot(|| {
            let marked = self.mark(batch)?;
            let digests =
                self.bundler.as_ref().map(|bundler| bundler.write(self, batch, &marked, progress)).transpose()?;
            Ok::<_, BatchError>((marked, digests.unwrap_or_default()))
        })?;
        if let Some(bundler) = self.bundler.as_ref().filter(|_| !digests.is_empty()) {
            bundler.sync(batch)?;
            // Writing bundles takes time, in which a session can be resumed.
            self.screen(batch, progress)?;
        }
        let status = if marked.footprint.is_empty() { FamilyStatus::UpToItsFiles } else { FamilyStatus::Stayed };
        Ok(PendingBatch { marked, digests, status })
    }

    /// A family's entry in the journal, and the places in the file plan of the files that it lists.
    fn intent(&self, Member { place, family, .. }: &Member, marked: &Marked) -> (FamilyIntent, Vec<FileIdx>) {
        let survey = &self.plan.survey;
        let planned = &self.plan.files.planned;
        let is_erased_by_rule = |at: SessionIdx| self.plan.holds.is_some() && self.reports[at.index()].erase;
        let session = |at: &SessionIdx| SessionIntent {
            report: (&self.reports[at.index()]).into(),
            has_row: survey.rows[*at].is_some(),
            created: marked.recheck.present.get(at).copied().flatten(),
            user: survey.inventory.sessions[*at].user.known().filter(|_| !self.plan.erases).cloned(),
            erased_in: survey.inventory.sessions[*at].project.known().filter(|_| is_erased_by_rule(*at)).cloned(),
            aliases: survey.aliases_of(*at).map(str::to_owned).collect(),
        };
        let mut files: Vec<_> = self.own_files(&family.leaving).collect();
        files.sort_by_key(|at| planned[*at].role != FileRole::Transcript);
        let intent = FamilyIntent {
            sessions: family.leaving.iter().map(session).collect(),
            bundle: self.bundler.as_ref().filter(|_| family.trashed > 0).map(|bundler| bundler.name(*place)),
            files: files.iter().map(|at| planned[*at].file.clone()).collect(),
        };
        (intent, files)
    }

    /// Deletes a batch's rows under the write lock, after checking them again if anyone has written.
    fn delete(
        &self,
        batch: &Batch,
        pending: &mut PendingBatch<'a>,
        files: &sqlite::Writer,
        tx_budget: TxBudget,
    ) -> Result<(), BatchError> {
        let databases = &self.writer.databases;
        self.writer.transaction(tx_budget, |tx| {
            tx.change(|| {
                if files.versions()? != pending.marked.versions {
                    pending.marked = self.mark(batch)?;
                    Bundler::compare(batch, &pending.marked, &pending.digests)?;
                }
                Ok::<_, BatchError>(
                    pending
                        .marked
                        .footprint
                        .iter()
                        .try_for_each(|footprint| footprint.remove(tx_budget == TxBudget::Idle))?,
                )
            })?;
            let (of_sessions, others) = databases.split_at(usize::from(primary(databases).is_some()));
            pending.note(of_sessions.iter().try_for_each(|database| tx.commit(database)))?;
            self.store_run.journal(&JournalLine::Committed)?;
            Ok(others.iter().try_for_each(|database| tx.commit(database))?)
        })
    }

    /// Deletes a batch's rows in a server. Its bundles join the trash, and the journal learns of it, in the same commit.
    fn delete_in_server(
        &self,
        batch: &Batch,
        pending: &mut PendingBatch,
        tx_budget: TxBudget,
    ) -> Result<(), BatchError> {
        self.writer.transaction(tx_budget, |tx| {
            self.lock(batch, tx)?;
            self.bundler.iter().try_for_each(|bundler| bundler.publish(batch))?;
            self.store_run.journal(&JournalLine::Committed)?;
            self.store_run.state.in_schema().map_or(Ok(()), postgres::Folder::sync)?;
            // Last, so that no time passes between its look for other writers and the commit.
            if let [Footprint::Postgres(footprint)] = &pending.marked.footprint[..] {
                pending.marked.sizes = vec![tx.change(|| self.remove_measuring(batch, footprint))?];
            }
            Ok(pending.note(tx.commit_all())?)
        })
    }

    /// Does what follows the commit, and gives the places in the batch of the families that stayed.
    fn settle(
        &self,
        batch: &Batch,
        intents: &[FamilyIntent],
        files: &[Vec<FileIdx>],
        status: FamilyStatus,
        progress: &mut Progress,
    ) -> Result<Vec<usize>> {
        let host = self.store_run.host;
        let settled = settle(&self.store_run.state, intents.iter().map(|intent| (intent, status)).collect(), host)?;
        for ((Member { family, .. }, files), settled) in batch.families.iter().zip(files).zip(&settled.families) {
            if settled.has_left {
                let removed = files.iter().zip(&settled.removed).filter(|(_, removed)| **removed);
                progress.files.extend(removed.map(|(at, _)| at));
                progress.removed.extend(&family.leaving);
            } else if status == FamilyStatus::UpToItsFiles && settled.error.is_none() {
                progress.defer(&family.leaving, if host.monitor.cancelled() { STOPPED } else { IN_USE }.to_owned());
            }
        }
        settled.into_stayed()
    }
}
