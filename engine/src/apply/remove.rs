//! Removes families, a batch at a time. Each batch has one commit point.
//!
//! Rows are marked and bundles written from a read snapshot; the intent is made durable; under the write lock all is
//! checked again and the rows go; then the files do. [`super::recover`] can finish or undo that from any point.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::batches::{Attempt, Batches};
use super::bundling::Bundler;
use super::recheck::{CHANGED, Recheck};
use super::settle::{Status, settle};
use super::writer::{Pace, Turn, Writer};
use super::{Outcome, Site};
use crate::error::{Error, Result};
use crate::layout::FileRole;
use crate::plan::{Family, Work};
use crate::report::SessionReport;
use crate::state::record::{Entry, FamilyIntent, SessionIntent};
use crate::store::files::claims::Why;
use crate::store::files::{Found, Remover};
use crate::store::rows::marks::{Marks, Owner, Size};
use crate::store::rows::watch::Limit;
use crate::store::survey::primary;

pub(super) struct Removal<'a> {
    site: &'a Site<'a>,
    work: &'a Work<'a>,
    writer: &'a Writer<'a>,
    reports: &'a [SessionReport],
    /// The places in the file plan of each session's own files, and of the shared ones that it takes into its bundle.
    files_of: HashMap<usize, Vec<usize>>,
    bundler: Option<Bundler<'a>>,
}

/// The families of one attempt. A session's owner number is its place in `sessions`.
pub(super) struct Batch<'a> {
    /// Each family with its place in the plan and its owner numbers.
    pub(super) families: Vec<(usize, &'a Family, Range<Owner>)>,
    pub(super) sessions: Vec<usize>,
    /// The sessions, and the rest of their families.
    kin: Vec<usize>,
    takes_orphans: bool,
}

/// A batch's rows, marked and found to be as planned.
pub(super) struct Marked<'a> {
    pub(super) marks: Vec<Marks<'a>>,
    sizes: Vec<Vec<Size>>,
    /// Each database's version when they were marked.
    versions: Vec<i64>,
    recheck: Recheck,
}

/// Either a step's result, or the families that must be left out before it is tried again.
pub(super) type Unless<T> = Result<T, Vec<(usize, String)>>;

impl<'a> Batch<'a> {
    fn of(work: &'a Work, places: &[usize]) -> Self {
        let mut batch =
            Self { families: Vec::new(), sessions: Vec::new(), kin: Vec::new(), takes_orphans: places.is_empty() };
        for &place in places {
            let (family, first) = (&work.families[place], batch.sessions.len() as Owner);
            batch.sessions.extend(&family.leaving);
            batch.kin.extend(family.leaving.iter().chain(&family.staying));
            batch.families.push((place, family, first..batch.sessions.len() as Owner));
        }
        batch
    }

    /// Goes on only if no family has a member among `sessions`.
    fn unless_touching(&self, sessions: &BTreeSet<usize>, why: &str) -> Unless<()> {
        let is_touched = |family: &Family| family.leaving.iter().chain(&family.staying).any(|at| sessions.contains(at));
        let touched = self.families.iter().filter(|(_, family, _)| !sessions.is_empty() && is_touched(family));
        let dropped: Vec<_> = touched.map(|(place, ..)| (*place, why.to_owned())).collect();
        if dropped.is_empty() { Ok(()) } else { Err(dropped) }
    }
}

/// Ends an attempt where a step leaves families out.
macro_rules! or_without {
    ($step:expr) => {
        match $step {
            Ok(value) => value,
            Err(dropped) => return Ok(Err(dropped)),
        }
    };
}

impl<'a> Removal<'a> {
    pub(super) fn new(
        site: &'a Site,
        work: &'a Work,
        writer: &'a Writer,
        reports: &'a [SessionReport],
    ) -> Result<Self> {
        let mut files_of = HashMap::<_, Vec<_>>::default();
        for (at, going) in work.files.going.iter().enumerate() {
            if let Why::Owned(session) | Why::Shared { bundled_by: Some(session), .. } = going.why {
                files_of.entry(session).or_default().push(at);
            }
        }
        let bundler =
            work.families.iter().any(|family| family.trashed > 0).then(|| Bundler::new(site, work)).transpose()?;
        Ok(Self { site, work, writer, reports, files_of, bundler })
    }

    pub(super) fn run(&self, outcome: &mut Outcome) -> Result<()> {
        let (work, databases) = (self.work, &self.writer.databases);
        let weigh = |family: &Family| {
            let rows = family.leaving.iter().map(|at| work.sizes[*at]).map(|size| size.bytes + size.rows * 100);
            let bundled =
                self.files(&family.leaving[..family.trashed]).map(|at| work.files.going[at].file.extent.bytes);
            rows.sum::<u64>() + bundled.sum::<u64>() + 512
        };
        // A WAL holds whole pages of tables and indexes, and a search index is several times its text.
        let has_search = databases.iter().any(|database| !database.schema.search_indexes.is_empty());
        let disk_factor = if has_search { 8 } else { 2 + u64::from(!databases.is_empty()) };
        let weights = work.families.iter().map(weigh).collect();
        let batches = Batches {
            writer: self.writer,
            host: self.site.host,
            task: "Removing",
            weights,
            disk_factor,
            ceiling: u64::MAX,
        };
        let mut left = Vec::new();
        let finished = batches.run(&mut left, |places, pace| {
            Ok(self.attempt(&Batch::of(work, places), pace, outcome)?.map_or_else(Attempt::Without, |()| Attempt::Done))
        });
        for (place, why) in left {
            outcome.defer(&work.families[place].leaving, why);
        }
        finished?;
        if work.has_orphans && !outcome.removed.is_empty() {
            let orphans = Batches { weights: vec![1], ..batches };
            orphans.run(&mut Vec::new(), |_, pace| {
                self.attempt(&Batch::of(work, &[]), pace, outcome).map(|_| Attempt::Done)
            })?;
        }
        Ok(())
    }

    /// The places in the file plan of these sessions' files.
    pub(super) fn files(&self, sessions: &[usize]) -> impl Iterator<Item = usize> {
        sessions.iter().filter_map(|session| self.files_of.get(session)).flatten().copied()
    }

    fn attempt(&self, batch: &Batch, pace: Pace, outcome: &mut Outcome) -> Result<Unless<()>> {
        let (work, site) = (self.work, self.site);
        let ids: Vec<_> = batch.kin.iter().map(|at| &*work.survey.inventory.sessions[*at].id).collect();
        let locks =
            site.target.store.layout.lock.as_ref().map(|lock| lock.exclude(&site.state.data, &ids)).transpose()?;
        let loaded = locks.iter().flat_map(|(_, loaded)| loaded).filter_map(|id| work.survey.position(id)).collect();
        or_without!(batch.unless_touching(&loaded, "a running process has loaded it"));
        or_without!(self.screen(batch, outcome)?);

        let bundler = self.bundler.as_ref().filter(|_| batch.families.iter().any(|(_, family, _)| family.trashed > 0));
        let prepared = self.in_snapshot(|| {
            let marked = or_without!(self.mark(batch)?);
            let digests = or_without!(
                bundler.map_or(Ok(Ok(Vec::new())), |bundler| bundler.write(self, batch, &marked, outcome))?
            );
            Ok(Ok((marked, digests)))
        });
        // Writing bundles takes time, in which a session can be resumed.
        let prepared = prepared.and_then(|prepared| match prepared {
            Ok(prepared) if bundler.is_some() => Ok(self.screen(batch, outcome)?.map(|()| prepared)),
            other => Ok(other),
        });
        let (marked, digests) = match prepared {
            Ok(Ok(prepared)) => prepared,
            other => {
                bundler.map(|bundler| bundler.discard(batch)).transpose()?;
                return other.map(|unless| unless.map(drop));
            }
        };

        let (intents, files): (Vec<_>, Vec<_>) =
            batch.families.iter().map(|(place, family, _)| self.intent(*place, family, &marked)).unzip();
        site.journal(&Entry::Intent(&intents))?;
        let mut status = if self.writer.databases.is_empty() { Status::UpToItsFiles } else { Status::Stayed };
        let committed = match status {
            Status::UpToItsFiles => Ok(Ok(())),
            _ => {
                self.writer.turn(pace, |turn| self.commit(turn, batch, (marked, &digests), pace, &mut status, outcome))
            }
        };
        if status == Status::Unknown {
            return committed;
        }
        let settled = settle(&site.state, intents.iter().map(|intent| (intent, status)).collect(), site.host)?;
        for (((_, family, _), files), settled) in batch.families.iter().zip(files).zip(&settled.families) {
            if settled.has_left {
                outcome.removed.extend(&family.leaving);
                outcome
                    .files
                    .extend(files.into_iter().zip(&settled.removed).filter(|(_, removed)| **removed).map(|(at, _)| at));
            } else if status == Status::UpToItsFiles && settled.error.is_none() {
                outcome.defer(
                    &family.leaving,
                    if site.host.monitor.cancelled() { super::batches::STOPPED } else { CHANGED }.to_owned(),
                );
            }
        }
        let stayed = settled.stayed();
        settled.into_result()?;
        // Rows left in the other databases are the next run's to finish.
        if status != Status::Gone || committed.is_ok() {
            site.journal(&Entry::Settled { stayed })?;
        }
        committed.map_err(|error| {
            if status == Status::Gone {
                Error::Invalid(format!("{error}; the next run finishes the removal"))
            } else {
                error
            }
        })
    }

    /// Checks what lies outside the databases.
    fn screen(&self, batch: &Batch, outcome: &Outcome) -> Result<Unless<()>> {
        let (work, data) = (self.work, &self.site.state.data);
        or_without!(
            batch.unless_touching(&work.newly_signalled(&batch.kin, self.site.host), "the agent is now using it")
        );
        let mut changed = work.survey.newly_touched(data)?;
        // With no database, files are checked as they are removed.
        let mut remover = Remover::new(data);
        for &session in batch.sessions.iter().filter(|_| !self.writer.databases.is_empty()) {
            for going in self
                .files(&[session])
                .map(|at| &work.files.going[at])
                .filter(|going| matches!(going.why, Why::Owned(_)))
            {
                changed.extend((remover.inspect(&going.file)? == Found::Changed).then_some(session));
            }
        }
        or_without!(batch.unless_touching(&changed, CHANGED));

        let has_dependents = batch.families.iter().any(|(_, family, _)| !family.needed_by.is_empty());
        let leaving: HashSet<_> = batch.sessions.iter().filter(|_| has_dependents).collect();
        let is_needed =
            |family: &Family| family.needed_by.iter().any(|at| !leaving.contains(at) && !outcome.removed.contains(at));
        let needed = batch
            .families
            .iter()
            .filter(|(_, family, _)| is_needed(family))
            .map(|(_, family, _)| family.leaving[0])
            .collect();
        Ok(batch.unless_touching(&needed, "a session that needs it has not gone"))
    }

    fn in_snapshot<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let databases = &self.writer.databases;
        databases.iter().try_for_each(|database| database.db.run("BEGIN"))?;
        let outcome = Limit::when_cancelled(self.site.host).enforce(databases, read);
        // Committing keeps the marks, which are in temporary tables.
        databases.iter().try_for_each(|database| {
            if outcome.is_ok() { database.db.run("COMMIT") } else { database.db.roll_back() }
        })?;
        outcome
    }

    /// Marks the batch's rows, unless a family has changed or grown.
    fn mark(&self, batch: &Batch) -> Result<Unless<Marked<'a>>> {
        let (work, databases) = (self.work, &self.writer.databases);
        let mut recheck = work.recheck(
            databases,
            &batch.kin,
            &batch.sessions.iter().copied().filter(|_| !databases.is_empty()).collect(),
        )?;
        let (mut marks, mut sizes, mut versions) = (Vec::new(), Vec::new(), Vec::new());
        let mut owners = vec![Size::default(); batch.sessions.len()];
        for database in databases {
            let ids = batch
                .sessions
                .iter()
                .zip(0..)
                .flat_map(|(at, owner)| work.survey.ids_in(database, *at).map(move |id| (owner, id)));
            let marked = Marks::new(database, ids, batch.takes_orphans)?;
            recheck.changed.extend(marked.blocked()?.into_iter().map(|(owner, _)| batch.sessions[owner as usize]));
            sizes.push(marked.measure(&mut owners)?);
            versions.push(database.db.version()?);
            marks.push(marked);
        }
        for (_, family, numbers) in &batch.families {
            let (mut now, mut planned) = (Size::default(), Size::default());
            numbers.clone().for_each(|owner| now += owners[owner as usize]);
            family.leaving.iter().for_each(|at| planned += work.sizes[*at]);
            recheck.changed.extend((now.rows > planned.rows || now.bytes > planned.bytes).then_some(family.leaving[0]));
        }
        Ok(batch.unless_touching(&recheck.changed, CHANGED).map(|()| Marked { marks, sizes, versions, recheck }))
    }

    /// A family's entry in the journal, and the places in the file plan of the files that it lists.
    fn intent(&self, place: usize, family: &Family, marked: &Marked) -> (FamilyIntent, Vec<usize>) {
        let (survey, going) = (&self.work.survey, &self.work.files.going);
        let session = |at: &usize| SessionIntent {
            report: SessionReport { title: None, ..self.reports[*at].clone() },
            has_row: survey.rows[*at].is_some(),
            created: marked.recheck.present.get(at).copied().flatten(),
            aliases: survey.aliases_of(*at).map(str::to_owned).collect(),
        };
        let mut files: Vec<_> =
            self.files(&family.leaving).filter(|at| matches!(going[*at].why, Why::Owned(_))).collect();
        files.sort_by_key(|at| going[*at].role != FileRole::Transcript);
        let intent = FamilyIntent {
            sessions: family.leaving.iter().map(session).collect(),
            bundle: self.bundler.as_ref().filter(|_| family.trashed > 0).map(|bundler| bundler.name(place)),
            files: files.iter().map(|at| going[*at].file.clone()).collect(),
        };
        (intent, files)
    }

    /// The work under the write lock. `status` follows what has become of the families.
    fn commit(
        &self,
        turn: &Turn,
        batch: &Batch,
        (marked, digests): (Marked<'a>, &[blake3::Hash]),
        pace: Pace,
        status: &mut Status,
        outcome: &mut Outcome,
    ) -> Result<Unless<()>> {
        let databases = &self.writer.databases;
        let marked = or_without!(turn.change(|| {
            let versions = databases.iter().map(|database| database.db.version()).collect::<Result<Vec<_>>>()?;
            let mut marked = marked;
            if versions != marked.versions {
                marked = or_without!(self.mark(batch)?);
                or_without!(Bundler::compare(batch, &marked, digests)?);
            }
            marked.marks.iter().try_for_each(|marks| marks.remove(pace == Pace::Idle))?;
            Ok(Ok(marked))
        })?);

        let (first, others) = databases.split_at(usize::from(primary(databases).is_some()));
        if let Err(error) = first.iter().try_for_each(|database| turn.commit(database)) {
            // A commit that fails while syncing can still turn up after a crash.
            if matches!(error, Error::Sqlite(_)) && !error.is_sqlite(rusqlite::ErrorCode::DatabaseBusy) {
                *status = Status::Unknown;
            }
            return Err(error);
        }
        *status = Status::Gone;
        marked.marks.iter().zip(&marked.sizes).for_each(|(marks, sizes)| outcome.tally.add(marks, sizes));
        self.site.journal(&Entry::Committed)?;
        others.iter().try_for_each(|database| turn.commit(database)).map(Ok)
    }
}
