//! Removes families, a batch at a time. Each batch has one commit point.
//!
//! Rows are marked and bundles written from a read snapshot; the intent is made durable; under the write lock all is
//! checked again and the rows go; then the files do. [`super::recover`] can finish or undo that from any point.

use foldhash::HashMap;
use rusqlite::ErrorCode;

use self::batch::{Batch, Marked, Member};
use self::bundling::Bundler;
use super::batches::{Batches, STOPPED, Setback};

use super::settle::{Status, settle};
use super::writer::{Pace, Writer};
use super::{Outcome, Site};
use crate::error::{Error, Result};
use crate::layout::FileRole;
use crate::plan::{Family, Work};
use crate::report::SessionReport;
use crate::state::journal::{Entry, FamilyIntent, SessionIntent};
use crate::store::files::claims::Why;
use crate::store::survey::primary;

mod batch;
mod bundling;
mod rewrite;

/// What a row weighs in a batch beside its values, and a family beside its rows.
const ROW_WEIGHT: u64 = 100;
const FAMILY_WEIGHT: u64 = 512;
const IN_USE: &str = "it has changed since it was planned, or a process has it open";

pub(super) struct Removal<'a> {
    site: &'a Site<'a>,
    work: &'a Work<'a>,
    writer: &'a Writer<'a>,
    reports: &'a [SessionReport],
    /// The places in the file plan of each session's own files, and of the shared ones that it takes into its bundle.
    files_of: HashMap<usize, Vec<usize>>,
    bundler: Option<Bundler<'a>>,
}

/// A batch whose intent is durable, on its way through the commit.
struct Pending<'a> {
    marked: Marked<'a>,
    /// The digest of the rows in each bundle.
    digests: Vec<blake3::Hash>,
    status: Status,
}

impl Pending<'_> {
    /// Notes what came of the commit.
    fn note(&mut self, committed: Result<()>) -> Result<()> {
        match &committed {
            Ok(()) => self.status = Status::Gone,
            // A commit that fails while syncing can still turn up after a crash.
            Err(error @ Error::Sqlite(_)) if !error.is_sqlite(ErrorCode::DatabaseBusy) => self.status = Status::Unknown,
            Err(_) => {}
        }
        committed
    }
}

impl<'a> Removal<'a> {
    pub(super) fn new(
        site: &'a Site,
        work: &'a Work,
        writer: &'a Writer,
        reports: &'a [SessionReport],
    ) -> Result<Self> {
        let trashes = work.families().iter().any(|family| family.trashed > 0);
        let bundler = trashes.then(|| Bundler::new(site, work)).transpose()?;
        Ok(Self { bundler, ..Self::deleting(site, work, writer, reports) })
    }

    /// A removal that is given no family for the trash, and so makes no folder.
    pub(super) fn deleting(site: &'a Site, work: &'a Work, writer: &'a Writer, reports: &'a [SessionReport]) -> Self {
        let mut files_of = HashMap::<_, Vec<_>>::default();
        for (at, going) in work.files.going.iter().enumerate() {
            if let Why::Owned(session) | Why::Shared { bundled_by: Some(session), .. } = going.why {
                files_of.entry(session).or_default().push(at);
            }
        }
        Self { site, work, writer, reports, files_of, bundler: None }
    }

    /// Removes the plan's families that are still there, deleting their rows in place, and then the orphans.
    pub(super) fn run(&self, outcome: &mut Outcome) -> Result<()> {
        let families = self.work.families();
        let is_there = |place: &usize| !outcome.removed.contains(&families[*place].leaving[0]);
        self.run_families(&(0..families.len()).filter(is_there).collect::<Vec<_>>(), outcome)?;
        if self.work.tally.orphans > 0 && !outcome.removed.is_empty() {
            let mut orphans = Batch::default();
            orphans.takes_orphans = true;
            self.batches()
                .run(vec![FAMILY_WEIGHT], &mut Vec::new(), |_, pace| self.remove_in_place(&orphans, pace, outcome))?;
        }
        Ok(())
    }

    /// Removes the families at these places in the plan.
    pub(super) fn run_families(&self, places: &[usize], outcome: &mut Outcome) -> Result<()> {
        let families = self.work.families();
        let weights = places.iter().map(|place| self.weigh(&families[*place])).collect();
        let mut left = Vec::new();
        let finished = self.batches().run(weights, &mut left, |items, pace| {
            self.remove_in_place(&Batch::of(self.work, items.iter().map(|item| (*item, places[*item]))), pace, outcome)
        });
        for (item, why) in left {
            outcome.defer(&families[places[item]].leaving, why);
        }
        finished
    }

    fn remove_in_place(&self, batch: &Batch, pace: Pace, outcome: &mut Outcome) -> Result<(), Setback> {
        self.attempt(batch, outcome, |pending| self.delete(batch, pending, pace))
    }

    fn batches(&self) -> Batches<'a> {
        let databases = &self.writer.databases;
        // A WAL holds whole pages of tables and indexes, and a search index is several times its text.
        let has_search = databases.iter().any(|database| !database.schema.search_indexes.is_empty());
        Batches { disk_factor: if has_search { 8 } else { 3 }, ..Batches::new(self.writer, "Removing") }
    }

    fn weigh(&self, family: &Family) -> u64 {
        let rows = family
            .leaving
            .iter()
            .map(|at| self.work.tally.sessions[*at])
            .map(|size| size.bytes + size.rows * ROW_WEIGHT);
        let bundled = self.files(family.for_trash()).map(|at| self.work.files.going[at].file.extent.bytes);
        rows.chain(bundled).sum::<u64>() + FAMILY_WEIGHT
    }

    /// The places in the file plan of all that these sessions' bundles take.
    fn files(&self, sessions: &[usize]) -> impl Iterator<Item = usize> {
        sessions.iter().filter_map(|session| self.files_of.get(session)).flatten().copied()
    }

    /// The places in the file plan of what goes together with these sessions.
    fn own_files(&self, sessions: &[usize]) -> impl Iterator<Item = usize> {
        self.files(sessions).filter(|at| matches!(self.work.files.going[*at].why, Why::Owned(_)))
    }

    /// Takes a batch from its checks to its files. `commit` makes its rows go.
    fn attempt(
        &self,
        batch: &Batch,
        outcome: &mut Outcome,
        commit: impl FnOnce(&mut Pending<'a>) -> Result<(), Setback>,
    ) -> Result<(), Setback> {
        let _exclusion = self.exclude_agent(batch)?;
        let announced = self.prepare(batch, outcome).and_then(|pending| {
            let (intents, files): (Vec<_>, Vec<_>) =
                batch.families.iter().map(|member| self.intent(member, &pending.marked)).unzip();
            match self.site.journal(&Entry::Intent(&intents)) {
                Err(error) if error.is_disk_full() => Err(Error::NoRoom("the run's journal".to_owned()).into()),
                written => Ok(written.map(|()| (pending, intents, files))?),
            }
        });
        let (mut pending, intents, files) = match announced {
            Ok(announced) => announced,
            Err(setback) => {
                self.bundler.iter().try_for_each(|bundler| bundler.discard(batch))?;
                return Err(setback);
            }
        };

        let committed = if pending.status == Status::UpToItsFiles { Ok(()) } else { commit(&mut pending) };
        let Pending { marked, status, .. } = pending;
        match status {
            Status::Unknown => return committed,
            Status::Gone => {
                for (marks, sizes) in marked.marks.iter().zip(&marked.sizes) {
                    outcome.tally.add(marks, sizes);
                }
            }
            _ => {}
        }
        let stayed = self.settle(batch, &intents, &files, status, outcome)?;
        match committed {
            Err(Setback::Failed(error)) if status == Status::Gone => {
                Err(Error::Invalid(format!("{error}; the next run finishes the removal")).into())
            }
            committed => self.site.journal(&Entry::Settled { stayed }).map_err(Setback::from).and(committed),
        }
    }

    /// Checks the batch, marks its rows and writes its bundles, with no lock held.
    fn prepare(&self, batch: &Batch, outcome: &mut Outcome) -> Result<Pending<'a>, Setback> {
        self.screen(batch, outcome)?;
        let (marked, digests) = self.writer.snapshot(|| {
            let marked = self.mark(batch)?;
            let digests =
                self.bundler.as_ref().map(|bundler| bundler.write(self, batch, &marked, outcome)).transpose()?;
            Ok::<_, Setback>((marked, digests.unwrap_or_default()))
        })?;
        if let Some(bundler) = self.bundler.as_ref().filter(|_| !digests.is_empty()) {
            bundler.sync(batch)?;
            // Writing bundles takes time, in which a session can be resumed.
            self.screen(batch, outcome)?;
        }
        let status = if marked.marks.is_empty() { Status::UpToItsFiles } else { Status::Stayed };
        Ok(Pending { marked, digests, status })
    }

    /// A family's entry in the journal, and the places in the file plan of the files that it lists.
    fn intent(&self, Member { place, family, .. }: &Member, marked: &Marked) -> (FamilyIntent, Vec<usize>) {
        let survey = &self.work.survey;
        let going = &self.work.files.going;
        let session = |at: &usize| SessionIntent {
            report: (&self.reports[*at]).into(),
            has_row: survey.rows[*at].is_some(),
            created: marked.recheck.present.get(at).copied().flatten(),
            aliases: survey.aliases_of(*at).map(str::to_owned).collect(),
        };
        let mut files: Vec<_> = self.own_files(&family.leaving).collect();
        files.sort_by_key(|at| going[*at].role != FileRole::Transcript);
        let intent = FamilyIntent {
            sessions: family.leaving.iter().map(session).collect(),
            bundle: self.bundler.as_ref().filter(|_| family.trashed > 0).map(|bundler| bundler.name(*place)),
            files: files.iter().map(|at| going[*at].file.clone()).collect(),
        };
        (intent, files)
    }

    /// Deletes a batch's rows under the write lock, after checking them again if anyone has written.
    fn delete(&self, batch: &Batch, pending: &mut Pending<'a>, pace: Pace) -> Result<(), Setback> {
        let databases = &self.writer.databases;
        self.writer.turn(pace, |turn| {
            turn.change(|| {
                if self.writer.versions()? != pending.marked.versions {
                    pending.marked = self.mark(batch)?;
                    Bundler::compare(batch, &pending.marked, &pending.digests)?;
                }
                match pending.marked.marks.iter().try_for_each(|marks| marks.remove(pace == Pace::Idle)) {
                    Err(Error::Invalid(_)) if batch.families.len() > 1 => Err(Setback::Split),
                    Err(Error::Invalid(why)) => {
                        // The batch of orphans has no family, and is the only item of its run.
                        Err(Setback::Without(vec![(batch.families.first().map_or(0, |member| member.place), why)]))
                    }
                    removed => Ok(removed?),
                }
            })?;
            let (of_sessions, others) = databases.split_at(usize::from(primary(databases).is_some()));
            pending.note(of_sessions.iter().try_for_each(|database| turn.commit(database)))?;
            self.site.journal(&Entry::Committed)?;
            Ok(others.iter().try_for_each(|database| turn.commit(database))?)
        })
    }

    /// Does what follows the commit, and gives the places in the batch of the families that stayed.
    fn settle(
        &self,
        batch: &Batch,
        intents: &[FamilyIntent],
        files: &[Vec<usize>],
        status: Status,
        outcome: &mut Outcome,
    ) -> Result<Vec<usize>> {
        let host = self.site.host;
        let settled = settle(&self.site.state, intents.iter().map(|intent| (intent, status)).collect(), host)?;
        for ((Member { family, .. }, files), settled) in batch.families.iter().zip(files).zip(&settled.families) {
            if settled.has_left {
                let removed = files.iter().zip(&settled.removed).filter(|(_, removed)| **removed);
                outcome.files.extend(removed.map(|(at, _)| at));
                outcome.removed.extend(&family.leaving);
            } else if status == Status::UpToItsFiles && settled.error.is_none() {
                outcome.defer(&family.leaving, if host.monitor.cancelled() { STOPPED } else { IN_USE }.to_owned());
            }
        }
        settled.into_stayed()
    }
}
