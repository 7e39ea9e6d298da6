//! Writes the bundles of a batch.

use std::io::{self, ErrorKind};
use std::ops::Range;

use foldhash::HashMap;
use rayon::prelude::*;

use super::Removal;
use super::batch::{Batch, Marked, Member};
use crate::apply::describe::Describer;
use crate::apply::recheck::CHANGED;
use crate::apply::retry::BatchError;
use crate::apply::{Progress, StoreRun};
use crate::database::Exporter;
use crate::error::{Error, IoContext, Result};
use crate::plan::{FamilyIdx, StorePlan};
use crate::policy::Fate;
use crate::rows::Sink;
use crate::session::{Session, SessionIdx};
use crate::sql::OwnerNumber;
use crate::state::bundle::{BundleWriter, BundledItem, Manifest, copy_rows};
use crate::state::compression::Compressor;
use crate::state::folder::Folder;
use crate::state::trash::{EXTENSION, PENDING, Shelf};
use crate::store::files::claims::{LeftBehind, PlannedFile, RemovalReason};
use crate::store::survey::primary;

pub(super) struct Bundler<'a> {
    store_run: &'a StoreRun<'a>,
    plan: &'a StorePlan<'a>,
    folder: Folder,
    reserve: u64,
    left_behind: HashMap<SessionIdx, Vec<&'a LeftBehind>>,
    describer: Describer<'a>,
}

/// One bundle to write.
struct BundleJob<'a> {
    place: FamilyIdx,
    sessions: &'a [SessionIdx],
    owners: Range<OwnerNumber>,
    items: Vec<BundledItem>,
}

/// The families of a batch that have sessions for the trash, each with the owner numbers of those.
fn trashed<'a>(batch: &Batch<'a>) -> impl Iterator<Item = Member<'a>> {
    batch.families.iter().filter(|member| member.family.trashed > 0).map(|Member { place, family, owners }| Member {
        place: *place,
        family,
        owners: owners.start..owners.start + family.trashed as OwnerNumber,
    })
}

/// The digest that a bundle of these owners' rows would have now.
fn digest(exporters: &[Exporter], owners: &Range<OwnerNumber>) -> Result<blake3::Hash> {
    let discard: Sink = &mut |name, _, bytes| io::copy(bytes, &mut io::sink()).map(drop).io_context("read", name);
    copy_rows(exporters, owners, discard)
}

impl<'a> Bundler<'a> {
    pub(super) fn new(store_run: &'a StoreRun, plan: &'a StorePlan) -> Result<Self> {
        let folder =
            store_run.state.make_bundle_folder(Shelf::Trash, store_run.located.trash.as_deref(), store_run.host)?;
        let mut left_behind = HashMap::<_, Vec<_>>::default();
        for need in &plan.files.left_behind {
            left_behind.entry(need.session).or_default().push(need);
        }
        Ok(Self {
            store_run,
            plan,
            reserve: folder.disk(store_run.host)?.reserve(),
            folder,
            left_behind,
            describer: Describer::new(store_run, plan)?,
        })
    }

    /// The name of the bundle of the family at `place` in the plan.
    pub(super) fn name(&self, place: FamilyIdx) -> String {
        format!("{}-{:06}{EXTENSION}", self.store_run.journal_name, place.index())
    }

    fn pending_name(&self, place: FamilyIdx) -> String {
        self.name(place) + PENDING
    }

    /// Removes the pending bundles of these families, which no intent has announced.
    pub(super) fn discard(&self, places: impl IntoIterator<Item = FamilyIdx>, progress: &mut Progress) -> Result<()> {
        places.into_iter().try_for_each(|place| {
            progress.bundled.remove(&place);
            self.folder.remove(self.pending_name(place))
        })
    }

    /// Sees that there is a pending bundle for each family that has sessions for the trash, and gives its rows' digest.
    pub(super) fn write(
        &self,
        removal: &Removal,
        batch: &Batch,
        marked: &Marked,
        progress: &mut Progress,
    ) -> Result<Vec<blake3::Hash>, BatchError> {
        let bundled = |PlannedFile { file, why, .. }: &PlannedFile| BundledItem {
            place: file.place.clone(),
            shows_activity: file.shows_activity,
            shared: !matches!(why, RemovalReason::Owned(_)),
        };
        let jobs = trashed(batch).map(|Member { place, family, owners }| {
            let items = removal.files(family.for_trash()).map(|at| bundled(&self.plan.files.planned[at])).collect();
            BundleJob { place, sessions: family.for_trash(), owners, items }
        });
        let jobs: Vec<_> = jobs.collect();
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let sessions = jobs.iter().flat_map(|job| job.sessions).copied();
        let rows = self.describer.rows(primary(&removal.writer.databases), sessions)?;
        let write = |job: &BundleJob, exporters: &[Exporter], compressor: &mut Compressor| {
            // A family's files go only if they are as planned, so only its rows can have outdated an earlier bundle.
            if let Some(earlier) = progress.bundled.get(&job.place) {
                if digest(exporters, &job.owners)? == *earlier {
                    return Ok(*earlier);
                }
                self.folder.remove(self.pending_name(job.place))?;
            }
            self.write_one(job, &rows, exporters, compressor)
        };
        let written: Vec<_> = if marked.footprint.is_empty() {
            jobs.par_iter().map_init(Compressor::default, |compressor, job| write(job, &[], compressor)).collect()
        } else {
            let exporters = marked.footprint.iter().map(Exporter::new).collect::<Result<Vec<_>>>()?;
            let mut compressor = Compressor::default();
            let write_next = |(done, job)| {
                self.store_run.host.monitor.progress("Writing bundles", done as u64, jobs.len() as u64);
                write(job, &exporters, &mut compressor)
            };
            jobs.iter().enumerate().map(write_next).collect()
        };

        let (mut digests, mut dropped) = (Vec::new(), Vec::new());
        for (job, written) in jobs.iter().zip(written) {
            match written {
                _ if self.store_run.host.monitor.cancelled() => return Err(Error::Interrupted.into()),
                Ok(digest) => {
                    progress.bundled.insert(job.place, digest);
                    digests.push(digest);
                }
                Err(error) if error.is_disk_full() => {
                    let folder = self.folder.path().display();
                    return Err(Error::NoRoom(format!(
                        "bundles in `{folder}`; `trash=\"DIR\"` on `store` puts them on another disk"
                    ))
                    .into());
                }
                Err(error) if error.is_io(ErrorKind::NotFound) => dropped.push((job.place, CHANGED.to_owned())),
                // One unreadable file keeps its own family, and no other.
                Err(error @ Error::Io { .. }) => {
                    dropped.push((job.place, error.to_string()));
                    progress.fault.get_or_insert(error);
                }
                Err(error) => return Err(error.into()),
            }
        }
        BatchError::unless_empty(dropped)?;
        Ok(digests)
    }

    /// Makes the bundles of a batch durable.
    pub(super) fn sync(&self, batch: &Batch) -> Result<()> {
        self.folder.sync_files(&trashed(batch).map(|member| self.pending_name(member.place)).collect::<Vec<_>>())
    }

    /// Gives the bundles of a batch their names, within the transaction that removes it from a server.
    pub(super) fn publish(&self, batch: &Batch) -> Result<()> {
        let names = trashed(batch).map(|member| (self.pending_name(member.place), self.name(member.place)));
        self.folder.rename_all(&names.collect::<Vec<_>>())
    }

    /// Takes a family's bundle out of the trash again.
    pub(super) fn withdraw(&self, place: FamilyIdx) -> Result<()> {
        self.folder.remove(self.name(place))
    }

    /// Goes on only if the rows that are marked now are those in the bundles.
    pub(super) fn compare(batch: &Batch, marked: &Marked, digests: &[blake3::Hash]) -> Result<(), BatchError> {
        let exporters =
            marked.footprint.iter().filter(|_| !digests.is_empty()).map(Exporter::new).collect::<Result<Vec<_>>>()?;
        let mut dropped = Vec::new();
        for (Member { place, owners, .. }, bundled) in trashed(batch).zip(digests) {
            if digest(&exporters, &owners)? != *bundled {
                dropped.push((place, CHANGED.to_owned()));
            }
        }
        BatchError::unless_empty(dropped)
    }

    fn write_one(
        &self,
        job: &BundleJob,
        rows: &HashMap<SessionIdx, Session>,
        exporters: &[Exporter],
        compressor: &mut Compressor,
    ) -> Result<blake3::Hash> {
        let StoreRun { host, state, .. } = self.store_run;
        let purge = |at: &SessionIdx| match self.plan.fates[*at] {
            Fate::Trash { grace } => host.now.checked_add(grace?).ok(),
            _ => Some(host.now),
        };
        let needs = |only_keeps| {
            let needs = job.sessions.iter().filter_map(|at| self.left_behind.get(at)).flatten();
            needs.filter(|need| need.only_keeps == only_keeps).map(|need| need.claim.clone()).collect()
        };
        let sessions = job.sessions.iter().map(|at| self.describer.session(*at, rows)).collect::<Result<_>>()?;
        let manifest = Manifest {
            purge: job.sessions.iter().map(purge).collect::<Option<Vec<_>>>().and_then(|dates| dates.into_iter().max()),
            items: job.items.clone(),
            claims: needs(false),
            keeps: needs(true),
            ..self.describer.manifest(sessions)
        };
        let mut bundle = BundleWriter::create(
            &self.folder,
            &self.pending_name(job.place),
            &manifest,
            self.reserve,
            compressor,
            host,
        )?;
        let digest = bundle.add_family(exporters, &job.owners, &state.data, &job.items, &self.plan.files.unbundled)?;
        bundle.finish()?;
        Ok(digest)
    }
}
