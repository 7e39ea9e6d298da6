//! Carrying out the plan of one store, and the ways back from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::{HashMap, HashSet};

use self::remove::Removal;
use crate::database::{Database, Writer};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::plan::purge::Purge;
use crate::plan::tally::{self, Tally};
use crate::plan::{FamilyIdx, LocatedStore, StorePlan};
use crate::policy::{Action, Backup, Hold};
use crate::report::{Compacted, Report, StoreReport, TrashEntry};
use crate::session::{SessionIdx, Text};
use crate::state::State;
use crate::state::holds::Ended;
use crate::state::journal::{FamilyIntent, Journal, JournalLine};
use crate::store::files::claims::FileIdx;
use crate::warning::{Warning, WarningCode, counted};

pub(crate) mod archive;
mod back_up;
mod debris;
mod describe;
mod drop_backups;
mod full_disk;
mod gain;
mod notes;
mod purge;
mod recheck;
pub(crate) mod reclaim;
pub(crate) mod recover;
mod remove;
pub(crate) mod restore;
mod retry;
mod settle;
pub(crate) mod shares;
mod sweep;
mod trim;

/// One store during one run. Its lock is held.
pub(crate) struct StoreRun<'a> {
    located: &'a LocatedStore,
    state: State,
    host: &'a Host,
    /// The run's id.
    pub(crate) run: &'a str,
    /// What its journal, its receipt and its bundles are named after.
    journal_name: String,
    /// The file of its policy; empty where it has none.
    policy: String,
    journal: Mutex<Journal>,
}

/// What has been done so far, by places in the plan.
#[derive(Default)]
pub(crate) struct Progress {
    /// The families whose pending bundles are whole and wait for an intent, each with the digest of its rows.
    bundled: BTreeMap<FamilyIdx, blake3::Hash>,
    removed: HashSet<SessionIdx>,
    archived: HashSet<SessionIdx>,
    trimmed: HashSet<SessionIdx>,
    backed_up: HashSet<SessionIdx>,
    trashed_backups: Vec<TrashEntry>,
    /// Why each session that was left was.
    deferred: HashMap<SessionIdx, String>,
    files: BTreeSet<FileIdx>,
    debris: Vec<usize>,
    emptied_wals: Vec<Compacted>,
    purged: Vec<TrashEntry>,
    /// What the store's disk has gained by those of them that were in the trash.
    purged_room: u64,
    warnings: Vec<Warning>,
    tally: Tally,
    /// An error that kept only some sessions from going.
    fault: Option<Error>,
}

impl Progress {
    fn defer(&mut self, sessions: &[SessionIdx], why: String) {
        self.deferred.extend(sessions.iter().map(|at| (*at, why.clone())));
    }
}

impl<'a> StoreRun<'a> {
    pub(crate) fn new(located: &'a LocatedStore, state: State, run: &'a str, journal: Journal, host: &'a Host) -> Self {
        let policy = journal.opening.provenance.policy.clone().unwrap_or_default();
        Self { located, state, host, run, policy, journal_name: journal.name.clone(), journal: journal.into() }
    }

    fn writer(&self) -> Result<Writer<'a>> {
        Writer::new(self.open_to_write()?, &self.located.store.data, self.host)
    }

    /// Opens the store's databases to change them, and to index text as the agent's own SQLite does.
    fn open_to_write(&self) -> Result<Vec<Database>> {
        let Self { located: LocatedStore { store, .. }, state, host, .. } = self;
        let databases = store.open_to_write(host.now)?;
        for database in databases.iter().filter_map(Database::file) {
            let recorded = || Ok(state.store_state()?.stops_at_nul);
            // The note must not stop a run that is to make room.
            if let Some(stops) = database.index_as_the_agent(recorded)?
                && stops != recorded()?
                && !host.disk(&store.data)?.is_full()
            {
                state.update_store_state(host, |stored| stored.stops_at_nul = stops)?;
            }
        }
        Ok(databases)
    }

    fn journal(&self, entry: &JournalLine<&[FamilyIntent]>) -> Result<()> {
        self.locked_journal().write(entry, &self.state, self.host)
    }

    fn locked_journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `plan`, whose lines reach the journal only with the next line after it.
    fn without_journal(&self, plan: impl FnOnce() -> Result<()>) -> Result<()> {
        self.locked_journal().defer(true);
        let progress = plan();
        self.locked_journal().defer(false);
        progress
    }

    /// Completes the run's record with its report on this store.
    pub(crate) fn close(self, report: &mut Report) -> Result<()> {
        self.journal.into_inner().unwrap_or_else(PoisonError::into_inner).close(report, &self.state, self.host)
    }

    /// Does what `plan` says or less, and turns the plan's `report` into that of what was done.
    /// `progress` is that of [`Self::free_without_writing`].
    pub(crate) fn apply(&self, plan: &StorePlan, mut progress: Progress, report: &mut StoreReport) -> Result<()> {
        let trashes = report.totals.trashed > 0 || !plan.backups.to_trash.is_empty();
        let before = (report.has_work() || !plan.backups.copies.is_empty()).then(|| gain::Sizes::of(self, trashes));
        let finished = self.take_steps(plan, report, &mut progress);
        // Last, when removals have made room, and even if one has failed.
        let finished = finished.and(self.back_up(plan, report, &mut progress));
        let fault = progress.fault.take();
        let head_start = gain::Unwritten::of(plan, &mut progress);
        self.report_outcome(plan, progress, report);
        gain::measure(self, before, head_start, report);
        if self.located.store.server.is_some() {
            report.count_as_reusable();
        }
        report.erasure_pending = self.state.store_state().map_or(plan.erases, |stored| stored.erasure_pending);
        finished.and(fault.map_or(Ok(()), Err))
    }

    fn take_steps(&self, plan: &StorePlan, report: &mut StoreReport, progress: &mut Progress) -> Result<()> {
        report.compacted.clear();
        report.cramped.clear();
        // A full disk must be given room before the policy can go on record.
        let has_room =
            self.expect_whole_plan(plan).and_then(|()| full_disk::make_room(self, plan, &report.sessions, progress));
        if let Err(error) = has_room.and_then(|()| self.record_policy(plan)) {
            for hold in plan.holds.iter().flat_map(|holds| &holds.new) {
                report.new_holds.remove(hold);
                let message = format!(
                    "the hold `{hold}` is not on record, so pass `--policy` to any command that removes sessions"
                );
                report.warnings.push(Warning::new(WarningCode::Deferred, message));
            }
            return Err(error);
        }
        self.save_notes(plan)?;
        self.state.sign_inherited_folders()?;
        // Purges make room, so they come first, but for those that depend on a relative's removal.
        let is_left = |purge: &&Purge| progress.purged.is_empty() || !purge.bundle.is_gone();
        let waits = |purge: &&Purge| purge.relatives.iter().any(|at| plan.fates[*at].action().removes());
        let (last, first): (Vec<_>, Vec<_>) = plan.purges.iter().filter(is_left).partition(waits);
        purge::run(self, plan, &first, &[], progress)?;
        if plan.changes_sessions() || plan.compacts || plan.erases {
            self.change_store(plan, &last, report, progress)?;
        } else {
            sweep::run(self, plan, &[], progress)?;
        }
        debris::of_deleted(self, plan, progress);
        drop_backups::trash_stand_ins(self, plan, progress)?;
        self.forget_stale_notes(plan, progress)
    }

    /// What an agent has written to a deleted WAL is not in the plan, and may keep a bundle or a file.
    fn expect_whole_plan(&self, plan: &StorePlan) -> Result<()> {
        if plan.purges.is_empty() && plan.files.planned.is_empty() {
            return Ok(());
        }
        self.located.store.expect_intact_locks()
    }

    /// Puts the plan's holds and layout on record.
    fn record_policy(&self, plan: &StorePlan) -> Result<()> {
        if let Some(holds) = &plan.holds {
            self.state.record_policy(holds, &self.located.spec.name, Ended::Go, self.host)?;
            self.state.record_layout(&self.policy, &self.located.spec.name, self.host)?;
        }
        Ok(())
    }

    /// Makes the plan's backups, and notes the held sessions that still have none.
    fn back_up(&self, plan: &StorePlan, report: &mut StoreReport, progress: &mut Progress) -> Result<()> {
        report.warnings.extend(back_up::run(self, plan, progress)?);
        let Some(mut exposed) = plan.backups.exposed.clone() else { return Ok(()) };
        for at in &progress.backed_up {
            exposed.remove(plan.survey.id(*at));
        }
        let noted = self.state.update_store_state(self.host, |stored| {
            stored.exposed = exposed;
            stored.declines_backups = self.located.spec.backup == Backup::Never;
        });
        noted.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
    }

    /// Records the holds of `keep`, and then makes the backups of its `plan`.
    pub(crate) fn keep(&self, holds: &[Hold], plan: &StorePlan, report: &mut StoreReport) -> Result<()> {
        let kept = std::mem::take(&mut report.kept);
        self.state.add_keeps(holds, &plan.survey.inventory.store, self.host)?;
        report.kept = kept;
        self.apply(plan, Progress::default(), report)
    }

    /// Ends the holds of `keep` that have these names.
    pub(crate) fn release(&self, names: &[Text], report: &mut StoreReport) -> Result<()> {
        self.state.remove_keeps(names, self.host).inspect_err(|_| report.released.clear())
    }

    /// The steps that need the store open for writing.
    fn change_store(
        &self,
        plan: &StorePlan,
        purges: &[&Purge],
        report: &mut StoreReport,
        progress: &mut Progress,
    ) -> Result<()> {
        let writer = self.writer()?;
        let sizes_before: Vec<_> =
            writer.files().iter().flat_map(|it| &it.databases).map(|it| it.disk_bytes()).collect();
        writer.check_health()?;
        // In an idle store the compaction that follows does this, and more.
        if let Some(files) = writer.files().filter(|_| plan.erases && !writer.is_idle()) {
            files.overwrite_deleted_rows()?;
        }
        let removal = Removal::new(self, plan, &writer, &report.sessions)?;
        let is_rewritten = removal.rewrite(progress)?;
        if !is_rewritten {
            trim::run(self, plan, &writer, progress)?;
            removal.run(progress)?;
        }
        archive::run(self, plan, &writer, progress)?;
        purge::run(self, plan, purges, &writer.databases, progress)?;
        sweep::run(self, plan, &writer.databases, progress)?;
        writer
            .files()
            .map_or(Ok(()), |files| reclaim::after_run(self, plan, files, &sizes_before, is_rewritten, report))
    }

    /// Replaces what the plan's `report` foresaw by what happened.
    fn report_outcome(&self, plan: &StorePlan, progress: Progress, report: &mut StoreReport) {
        let mut reasons = BTreeMap::<_, usize>::new();
        let unreached = if self.host.monitor.cancelled() { retry::STOPPED } else { "the run ended in an error" };
        for (at, entry) in plan.survey.inventory.indices().zip(&mut report.sessions) {
            entry.trimmed = entry.trimmed && progress.trimmed.contains(&at);
            entry.backed_up = progress.backed_up.contains(&at);
            if entry.action != Action::Keep && !progress.removed.contains(&at) && !progress.archived.contains(&at) {
                let why = progress.deferred.get(&at).map_or(unreached, String::as_str);
                entry.defer(why);
                *reasons.entry(why).or_default() += 1;
            }
        }
        for (why, count) in reasons {
            let message = format!("{} left for a later run: {why}", counted(count, "session"));
            report.warnings.push(Warning::new(WarningCode::Deferred, message));
        }
        (report.tables, report.detached) = progress.tally.reports();
        report.files = tally::file_reports(progress.files.iter().map(|at| &plan.files.planned[*at]), &plan.survey);
        report.add_files(progress.debris.iter().map(|at| plan.debris[*at].report()));
        report.warnings.extend(progress.warnings);
        let spared = plan.purges.len() - progress.purged.len();
        if spared > 0 {
            let message = format!("{} left in the trash for a later run", counted(spared, "bundle"));
            report.warnings.push(Warning::new(WarningCode::Deferred, message));
        }
        report.trashed_backups = progress.trashed_backups;
        report.purges = progress.purged;
        report.purges.sort_by(|a, b| Path::new(&a.bundle).file_name().cmp(&Path::new(&b.bundle).file_name()));
        report.add_up(&plan.survey.inventory);
    }
}
