//! Copies sessions to the backups. The store is only read.
//!
//! A copy is written as a draft, synced and named. Only then do the earlier copies that it covers go, so a kill at any
//! point leaves at least what was there before.

use std::io::ErrorKind;
use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;

use super::describe::Describer;
use super::{Progress, StoreRun};
use crate::database::Exporter;
use crate::error::{Error, Result};
use crate::host::Step;
use crate::plan::StorePlan;
use crate::plan::backups::Copy;
use crate::session::{Fact, Session, SessionIdx};
use crate::sql::OwnerNumber;
use crate::state::backups::BackupFile;
use crate::state::bundle::{BackupMark, BundleWriter, Manifest};
use crate::state::compression::Compressor;
use crate::state::coverage::covered_by;
use crate::state::folder::Folder;
use crate::state::trash::{Bundle, Shelf};
use crate::store::STATE_FOLDER;
use crate::store::files::Remover;
use crate::store::survey::primary;
use crate::warning::{Warning, WarningCode, counted};

/// How many families are read from one snapshot, and synced together.
const BATCH: usize = 1024;

/// Backups leave a twentieth of their disk free, or this much if that is less.
const MOST_RESERVE: u64 = 1 << 30;

struct Copier<'a> {
    store_run: &'a StoreRun<'a>,
    plan: &'a StorePlan<'a>,
    describer: Describer<'a>,
    folder: Arc<Folder>,
    reserve: u64,
    /// The members of each family, by its root.
    members: HashMap<SessionIdx, Vec<SessionIdx>>,
}

/// Makes the plan's copies. A lack of room and a file that cannot be read are warnings, and the next run tries again.
pub(super) fn run(store_run: &StoreRun, plan: &StorePlan, progress: &mut Progress) -> Result<Option<Warning>> {
    let copies = &plan.backups.copies;
    if copies.is_empty() || store_run.host.monitor.cancelled() {
        return Ok(None);
    }
    let mut skipped = None;
    let copied = Copier::new(store_run, plan).and_then(|copier| {
        let families: Vec<_> = copies.chunk_by(|a, b| a.root == b.root).collect();
        families.chunks(BATCH).try_for_each(|families| copier.copy(families, progress, &mut skipped))
    });
    let why = match copied.err().or(skipped) {
        None => return Ok(None),
        Some(error) if error.is_disk_full() => {
            "their disk is nearly full; `backup=\"DIR\"` on `store` puts backups on another".to_owned()
        }
        Some(error) if error.is_io(ErrorKind::NotFound) => "the store changed meanwhile".to_owned(),
        Some(error) if error.is_io(ErrorKind::PermissionDenied) => error.to_string(),
        Some(Error::Unreadable(why)) => why,
        Some(error) => return Err(error),
    };
    let left = counted(copies.len() - progress.backed_up.len(), "session");
    Ok(Some(Warning::new(WarningCode::BackupSkipped, format!("{left} could not be backed up: {why}"))))
}

impl<'a> Copier<'a> {
    fn new(store_run: &'a StoreRun, plan: &'a StorePlan) -> Result<Self> {
        let StoreRun { located, state, host, .. } = store_run;
        let folder = state.make_bundle_folder(Shelf::Backups, located.backups.as_deref(), host)?;
        let mut members = HashMap::<_, Vec<_>>::default();
        for (at, root) in plan.roots.iter_enumerated() {
            members.entry(*root).or_default().push(at);
        }
        let reserve = (folder.disk(host)?.total / 20).min(MOST_RESERVE);
        let describer = Describer::new(store_run, plan)?;
        Ok(Self { store_run, plan, describer, folder: Arc::new(folder), reserve, members })
    }

    fn draft_name(&self, copy: &Copy) -> String {
        self.plan.backups.existing.draft_name(self.plan.survey.id(copy.session), self.store_run.run)
    }

    /// Backs up one batch. `skipped` gets the first error that cost only one session its copy.
    fn copy(&self, families: &[&[Copy]], progress: &mut Progress, skipped: &mut Option<Error>) -> Result<()> {
        let StoreRun { located, host, .. } = self.store_run;
        host.monitor.progress("Backing up", progress.backed_up.len() as u64, self.plan.backups.copies.len() as u64);
        let copies: Vec<_> = families.iter().copied().flatten().collect();
        let published = located.store.reading(host, || self.write_drafts(families)).and_then(|outcomes| {
            if host.monitor.cancelled() {
                return Err(Error::Interrupted);
            }
            let mut written = Vec::new();
            for (copy, outcome) in copies.iter().zip(outcomes) {
                match outcome {
                    Ok(()) => written.push(*copy),
                    Err(error) => *skipped = skipped.take().or(Some(error)),
                }
            }
            self.publish(&written, progress)
        });
        let discarded = self.folder.remove_all(&copies.iter().map(|copy| self.draft_name(copy)).collect::<Vec<_>>());
        published.and(discarded)
    }

    /// Writes a draft for each copy, all from one snapshot.
    fn write_drafts(&self, families: &[&[Copy]]) -> Result<Vec<Result<()>>> {
        let survey = &self.plan.survey;
        let databases = survey.store.snapshot_apart(self.store_run.host.now)?;
        // Whole families are marked, so that a row which two members claim is always in the same one's backup.
        let marked = || families.iter().flat_map(|family| &self.members[&family[0].root]);
        let mut footprints = Vec::new();
        for database in &databases {
            let ids = marked().flat_map(|at| survey.ids_in(database, *at).map(|id| (at.raw(), id)));
            footprints.push(database.footprint(ids)?);
        }
        let copies: Vec<_> = families.iter().copied().flatten().collect();
        let rows = self.describer.rows(primary(&databases), copies.iter().map(|copy| copy.session))?;
        if footprints.is_empty() {
            let write = |compressor: &mut _, copy: &&Copy| self.write_draft(copy, &rows, &[], compressor);
            return Ok(copies.par_iter().map_init(Compressor::default, write).collect());
        }
        let exporters = footprints.iter().map(Exporter::new).collect::<Result<Vec<_>>>()?;
        let mut compressor = Compressor::default();
        // An error of the database is the snapshot's, which may be taken again.
        let write = |copy| match self.write_draft(copy, &rows, &exporters, &mut compressor) {
            Err(error) if !matches!(error, Error::Io { .. }) => Err(error),
            outcome => Ok(outcome),
        };
        copies.into_iter().map(write).collect()
    }

    fn write_draft(
        &self,
        copy: &Copy,
        rows: &HashMap<SessionIdx, Session>,
        exporters: &[Exporter],
        compressor: &mut Compressor,
    ) -> Result<()> {
        let StoreRun { state, host, .. } = self.store_run;
        let manifest = self.manifest(copy, rows)?;
        let name = self.draft_name(copy);
        self.folder.remove(&name)?;
        let mut bundle = BundleWriter::create(&self.folder, &name, &manifest, self.reserve, compressor, host)?;
        let owner: OwnerNumber = copy.session.raw();
        let written = bundle.add_family(exporters, &(owner..owner + 1), &state.data, &manifest.items, &copy.unbundled);
        if let Err(error) = written.and_then(|_| bundle.finish()) {
            // A smaller session may still fit in the room that this one took.
            return self.folder.remove(&name).and(Err(error));
        }
        // If the agent has deleted it meanwhile, the draft may be empty.
        let mut remover = Remover::new(&state.data);
        let mut is_there = self.plan.survey.rows[copy.session].is_none() || rows.contains_key(&copy.session);
        for item in manifest.items.iter().filter(|item| item.shows_activity) {
            is_there &= remover.finds(&item.place)?;
        }
        let gone = Error::Io { doing: "read", path: state.data.path().to_owned(), cause: ErrorKind::NotFound.into() };
        if is_there { Ok(()) } else { Err(gone) }
    }

    fn manifest(&self, copy: &Copy, rows: &HashMap<SessionIdx, Session>) -> Result<Manifest> {
        let survey = &self.plan.survey;
        let mut session = self.describer.session(copy.session, rows)?;
        // These say what is going on in the store now. They would keep a stand-in for ever.
        (session.active, session.blocked) = (None, None);
        if !survey.is_complete {
            session.blocked = Some("its backup was made while a part of the store could not be read".into());
        }
        session.bytes = Fact::or_unknown(survey.listing.unread().is_none().then_some(copy.bytes));
        let trims = survey.store.layout.trims().filter(|trim| trim.pick.is_none() && trim.loses.is_none());
        let thinning =
            survey.store.layout.trims().filter(|it| it.pick.is_some() && self.store_run.located.spec.trim.is_some());
        Ok(Manifest {
            items: copy.items.clone(),
            keeps: copy.keeps.clone(),
            backup: Some(BackupMark {
                redundant: trims.flat_map(|trim| trim.tables.clone()).collect(),
                thinned: thinning.flat_map(|trim| trim.tables.clone()).collect(),
                transcript_bytes: copy.transcript_bytes,
            }),
            ..self.describer.manifest(vec![session])
        })
    }

    /// A backup in a folder that `backup=` has named may be the only one on its disk, so none elsewhere takes its place.
    fn replaces(&self, earlier: &BackupFile) -> bool {
        let folder = earlier.folder.path();
        folder == self.folder.path() || folder.parent().is_some_and(|parent| parent.ends_with(STATE_FOLDER))
    }

    /// Gives the drafts their names, and removes the earlier backups that they cover.
    fn publish(&self, written: &[&Copy], progress: &mut Progress) -> Result<()> {
        let host = self.store_run.host;
        self.folder.sync_files(&written.iter().map(|copy| self.draft_name(copy)).collect::<Vec<_>>())?;
        let (existing, survey) = (&self.plan.backups.existing, &self.plan.survey);
        let mut names = Vec::new();
        for copy in written {
            let draft = self.draft_name(copy);
            let name = existing.name(
                survey.id(copy.session),
                self.store_run.run,
                self.folder.meta(&draft)?.as_ref(),
                &copy.stamp,
            );
            host.before(Step::PublishBundle, self.folder.path())?;
            self.folder.rename(draft, &name)?;
            progress.backed_up.insert(copy.session);
            names.push(name);
        }
        self.folder.sync()?;
        for (copy, name) in written.iter().zip(names) {
            let earlier: Vec<_> = existing.of(survey.id(copy.session)).iter().filter(|it| self.replaces(it)).collect();
            // One that cannot be read is not shown to be covered. It stays, unless it was of this very state.
            for file in earlier.iter().filter(|file| file.has_stamp(&copy.stamp) && file.is_damaged()) {
                host.before(Step::Unlink, file.folder.path())?;
                file.folder.remove(&file.name)?;
            }
            let earlier: Vec<_> = earlier.iter().flat_map(|file| file.read()).collect();
            if !earlier.is_empty() {
                Bundle::remove_all(&covered_by(&Bundle::read(&self.folder, name)?, &earlier)?, host)?;
            }
        }
        Ok(())
    }
}
