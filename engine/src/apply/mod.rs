//! Carrying out the plan of one store, and the ways back from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::{HashMap, HashSet};

use self::remove::Removal;
use self::writer::Writer;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::plan::purge::Purge;
use crate::plan::tally::{self, Tally};
use crate::plan::{Target, Work};
use crate::policy::Action;
use crate::report::{Report, StoreReport, TrashEntry};
use crate::state::State;
use crate::state::journal::{Entry, FamilyIntent, Journal};

use crate::warning::{Warning, counted};

pub(crate) mod archive;
mod batches;
mod full_disk;
mod purge;
mod recheck;
pub(crate) mod reclaim;
pub(crate) mod recover;
mod remove;
pub(crate) mod restore;
mod settle;
pub(crate) mod shares;
mod sweep;
mod trim;
mod writer;

/// One store during one run. Its lock is held.
pub(crate) struct Site<'a> {
    target: &'a Target,
    state: State,
    host: &'a Host,
    run: &'a str,
    record_name: String,
    journal: Mutex<Journal>,
}

/// What has been done so far, by places in the plan.
#[derive(Default)]
struct Outcome {
    removed: HashSet<usize>,
    archived: HashSet<usize>,
    trimmed: HashSet<usize>,
    /// Why each session that was left was.
    deferred: HashMap<usize, String>,
    files: BTreeSet<usize>,
    purged: Vec<TrashEntry>,
    tally: Tally,
    /// An error that kept only some sessions from going.
    fault: Option<Error>,
}

impl Outcome {
    fn defer(&mut self, sessions: &[usize], why: String) {
        self.deferred.extend(sessions.iter().map(|at| (*at, why.clone())));
    }
}

impl<'a> Site<'a> {
    pub(crate) fn new(target: &'a Target, run: &'a str, journal: Journal, host: &'a Host) -> Result<Self> {
        Ok(Self {
            target,
            state: State::of(&target.store)?,
            host,
            run,
            record_name: journal.name.clone(),
            journal: journal.into(),
        })
    }

    fn writer(&self) -> Result<Writer<'a>> {
        Writer::open(&self.target.store, self.host)
    }

    fn journal(&self, entry: &Entry<&[FamilyIntent]>) -> Result<()> {
        self.locked_journal().write(entry, &self.state, self.host)
    }

    fn locked_journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work`, whose lines reach the journal only with the next line after it.
    fn without_journal(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.locked_journal().defer(true);
        let outcome = work();
        self.locked_journal().defer(false);
        outcome
    }

    /// Completes the run's record with its report on this store.
    pub(crate) fn close(self, report: &mut Report) -> Result<()> {
        self.journal.into_inner().unwrap_or_else(PoisonError::into_inner).close(report, &self.state, self.host)
    }

    /// Does what `work` says or less, and turns the plan's `report` into that of what was done.
    pub(crate) fn apply(&self, work: &Work, report: &mut StoreReport) -> Result<()> {
        let mut outcome = Outcome::default();
        let finished = self.take_steps(work, report, &mut outcome);
        let fault = outcome.fault.take();
        self.write_down(work, outcome, report);
        report.erasure_pending = self.state.channel_memory().map_or(work.erases, |memory| memory.erasure_pending);
        finished.and(fault.map_or(Ok(()), Err))
    }

    fn take_steps(&self, work: &Work, report: &mut StoreReport, outcome: &mut Outcome) -> Result<()> {
        let compacts = !std::mem::take(&mut report.compacted).is_empty();
        full_disk::make_room(self, work, &report.sessions, outcome)?;
        if let Some(holds) = &work.holds {
            self.state.record_policy(holds, &self.target.spec.name, self.host)?;
            self.state.update(self.host, |memory| memory.last_run = Some(self.host.clock))?;
        }
        self.remember_debts(work)?;
        // Purges make room, so they come first, but for those that depend on a relative's removal.
        let is_left = |purge: &&Purge| outcome.purged.is_empty() || !purge.bundle.is_gone();
        let waits = |purge: &&Purge| purge.relatives.iter().any(|at| work.fates[*at].action().removes());
        let (last, first): (Vec<_>, Vec<_>) = work.purges.iter().filter(is_left).partition(waits);
        purge::run(self, work, &first, &[], outcome)?;
        if work.changes_sessions() || compacts || work.erases {
            self.change_store(work, &last, report, outcome)?;
        } else {
            sweep::run(self, work, &[], outcome)?;
        }
        self.forget_stale_notes(work, outcome)
    }

    /// Comes first, so that whatever happens a later run knows what is owed. A claim is void while its session stays.
    fn remember_debts(&self, work: &Work) -> Result<()> {
        let shared = work.files.going.iter().flat_map(|going| going.why.claims());
        self.state.update_channel(self.host, |memory| {
            memory.owed.claims.extend(work.files.owed.claims.iter().chain(shared).cloned());
            memory.owed.roots.extend(work.files.owed.roots.iter().cloned());
            memory.erasure_pending |= work.erases && self.target.store.database.is_some();
        })
    }

    /// The steps that need the store open for writing.
    fn change_store(
        &self,
        work: &Work,
        purges: &[&Purge],
        report: &mut StoreReport,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let writer = self.writer()?;
        let sizes_before: Vec<_> = writer.databases.iter().map(|database| database.db.disk_bytes()).collect();
        writer.check_health()?;
        // In an idle store the compaction that follows does this, and more.
        if work.erases && !writer.is_idle() {
            writer.databases.iter().try_for_each(|database| database.db.run("PRAGMA secure_delete = ON"))?;
        }
        let removal = Removal::new(self, work, &writer, &report.sessions)?;
        let is_rewritten = removal.rewrite(outcome)?;
        if !is_rewritten {
            trim::run(self, work, &writer, outcome)?;
            removal.run(outcome)?;
        }
        archive::run(self, work, &writer, outcome)?;
        purge::run(self, work, purges, &writer.databases, outcome)?;
        sweep::run(self, work, &writer.databases, outcome)?;
        reclaim::after_run(self, work, &writer, &sizes_before, is_rewritten, report)
    }

    /// A restore's time matters only while the session stays.
    fn forget_stale_notes(&self, work: &Work, outcome: &Outcome) -> Result<()> {
        let stays = |id: &str| work.survey.position(id).is_some_and(|at| !outcome.removed.contains(&at));
        self.state.update_channel(self.host, |memory| memory.restored.retain(|id, _| stays(id)))
    }

    /// Replaces what the plan's `report` foresaw by what happened.
    fn write_down(&self, work: &Work, outcome: Outcome, report: &mut StoreReport) {
        let mut reasons = BTreeMap::<_, usize>::new();
        let unreached = if self.host.monitor.cancelled() { batches::STOPPED } else { "the run ended in an error" };
        for (at, entry) in report.sessions.iter_mut().enumerate() {
            entry.trimmed = entry.trimmed && outcome.trimmed.contains(&at);
            if entry.action != Action::Keep && !outcome.removed.contains(&at) && !outcome.archived.contains(&at) {
                let why = outcome.deferred.get(&at).map_or(unreached, String::as_str);
                entry.defer(why);
                *reasons.entry(why).or_default() += 1;
            }
        }
        for (why, count) in reasons {
            let message = format!("{} left for a later run: {why}", counted(count, "session"));
            report.warnings.push(Warning::new("deferred", message));
        }
        (report.tables, report.detached) = outcome.tally.reports();
        report.files = tally::file_reports(outcome.files.iter().map(|at| &work.files.going[*at]), &work.survey);
        let spared = work.purges.len() - outcome.purged.len();
        if spared > 0 {
            let message = format!("{} left in the trash for a later run", counted(spared, "bundle"));
            report.warnings.push(Warning::new("deferred", message));
        }
        report.purges = outcome.purged;
        report.purges.sort_by(|a, b| Path::new(&a.bundle).file_name().cmp(&Path::new(&b.bundle).file_name()));
        report.add_up(&work.survey.inventory);
    }
}
