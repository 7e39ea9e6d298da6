//! Brings families back from the trash. Nothing is overwritten, and a bundle goes only once all of it is back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use self::load::{Loaded, load};
use self::repoint::Move;
use super::StoreRun;
use super::retry::{BatchError, RetryLoop};
use crate::database::{Database, Importer, Writer};
use crate::error::{Error, IfExists, Result};
use crate::fs::RawPath;
use crate::fs::dir::{Dir, is_same_file, split};
use crate::report::StoreReport;
use crate::session::{Link, LinkKind, Text};
use crate::sql::TxBudget;
use crate::state::backups::{is_backup_name, is_damage};
use crate::state::folder::Folder;
use crate::state::journal::{FamilyIntent, JournalLine};
use crate::state::trash::{Bundle, Shelf};
use crate::syntax::short_duration;
use crate::warning::{Warning, WarningCode, counted};

mod files;
mod load;
mod repoint;

pub use repoint::PathMap;

/// Text compresses to about a quarter.
const EXPANSION: u64 = 4;

/// Rows wait in temporary tables, and this bounds them.
const MAX_BATCH: u64 = 256 << 20;

/// The fewest bundles that are worth a thread.
const CHUNK: usize = 64;

struct Restore<'a> {
    store_run: &'a StoreRun<'a>,
    writer: Writer<'a>,
    /// Whether the rows of the bundles may be back already.
    is_resuming: bool,
    maps: &'a [PathMap],
}

/// A bundle that cannot come back, and why.
struct Conflict {
    bundle: Bundle,
    why: String,
}

/// How the rows in the store compare with those of the bundles, once they are back.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RowsAre {
    AsBundled,
    /// An interrupted restore brought them back, and the agent has used the session since.
    Changed,
    /// A trigger changed them on their way in.
    Altered,
    /// The agent has moved on to other tables.
    Unlisted,
}

impl StoreRun<'_> {
    /// Restores `bundles`, and lists in `report` those that came back.
    pub(crate) fn restore(&self, bundles: Vec<Bundle>, maps: &[PathMap], report: &mut StoreReport) -> Result<()> {
        report.restored.clear();
        self.bring_back(bundles, maps, false, report)
    }

    /// However that fails, the bundles that it leaves in the trash are kept past their grace.
    fn bring_back(
        &self,
        bundles: Vec<Bundle>,
        maps: &[PathMap],
        is_resuming: bool,
        report: &mut StoreReport,
    ) -> Result<()> {
        let restore = self.writer().map(|writer| Restore { store_run: self, writer, is_resuming, maps });
        let outcome = restore.and_then(|restore| restore.run(bundles.clone(), report));
        if report.restored.len() == bundles.len() || self.host.monitor.cancelled() {
            return outcome;
        }
        let back: BTreeSet<_> = report.restored.iter().map(|entry| Path::new(&entry.bundle)).collect();
        let marked = self.state.paths_of(Shelf::Trash).and_then(|trash| {
            let left = bundles.iter().filter(|it| !back.contains(&*it.folder.path().join(&it.name)) && !it.is_gone());
            left.filter(|bundle| trash.iter().any(|it| is_same_place(it, bundle))).try_for_each(Bundle::mark_as_wanted)
        });
        outcome.and(marked)
    }
}

/// Finishes restoring the bundles of these names, as far as they are still in the trash or the backups.
pub(super) fn resume(store_run: &StoreRun, names: &[String], report: &mut StoreReport) -> Result<()> {
    let state = &store_run.state;
    let mut missing: BTreeSet<_> = names.iter().collect();
    let mut bundles: Vec<_> = state.trash()?.bundles.into_iter().filter(|it| missing.remove(&it.name)).collect();
    // The journal stays until each is known to be gone, or damaged and so never purged.
    let (backups, trashed): (Vec<_>, Vec<_>) = missing.into_iter().partition(|name| is_backup_name(name));
    for (shelf, missing) in
        [(Shelf::Trash, trashed), (Shelf::Backups, backups)].into_iter().filter(|it| !it.1.is_empty())
    {
        for folder in state.folders(shelf)? {
            let folder = Arc::new(folder?);
            for name in &missing {
                match Bundle::read(&folder, (*name).clone()).if_exists() {
                    Err(error) if is_damage(&error) => {}
                    read => bundles.extend(read?),
                }
            }
        }
    }
    store_run.bring_back(bundles, &[], true, report)
}

/// Finishes restoring the bundles at these paths, as far as they are still there and the store's owner may read them.
/// Their disk may be away for good, so no failure to read one stops the store. None of them is ever removed.
pub(super) fn resume_from(
    store_run: &StoreRun,
    paths: &[RawPath],
    maps: Vec<(RawPath, RawPath)>,
    report: &mut StoreReport,
) -> Result<()> {
    let mut bundles = Vec::new();
    for alike in paths.chunk_by(|a, b| a.0.parent() == b.0.parent()) {
        let folder = Dir::open_for(split(&alike[0].0)?.0, store_run.state.data.owner()).map(Folder::Disk).map(Arc::new);
        let names = alike.iter().filter_map(|path| path.0.file_name()?.to_str());
        bundles.extend(names.flat_map(|name| folder.iter().flat_map(|folder| Bundle::read(folder, name.to_owned()))));
    }
    let maps: Vec<_> = maps.into_iter().map(|(old, new)| PathMap { old: old.0, new: new.0 }).collect();
    store_run.bring_back(bundles, &maps, true, report)
}

impl Restore<'_> {
    fn run(&self, mut bundles: Vec<Bundle>, report: &mut StoreReport) -> Result<()> {
        self.writer.check_health()?;
        // The newest first, which undoes runs in order. Some can come back only after others, hence the rounds.
        bundles.reverse();
        let overdue = self.overdue(&bundles);
        let has_backup = bundles.iter().any(|bundle| is_backup_name(&bundle.name));
        let conflicts = loop {
            let before = report.restored.len();
            let conflicts = self.round(&bundles, report)?;
            if conflicts.is_empty() || report.restored.len() == before {
                break conflicts;
            }
            bundles = conflicts.into_iter().map(|conflict| conflict.bundle).collect();
        };
        report.warnings.extend(overdue.filter(|_| !report.restored.is_empty()));
        let StoreRun { state, host, .. } = self.store_run;
        // What a backup refers to may be in another, and otherwise only the trash can bring it back.
        if !has_backup && !state.store_state()?.loose.is_empty() && state.trash()?.bundles.is_empty() {
            state.update_store_state(host, |stored| stored.loose.clear())?;
        }
        let trash = state.paths_of(Shelf::Trash)?;
        for Conflict { bundle, why } in &conflicts {
            let id = &bundle.manifest.sessions[0].id;
            let outcome = if trash.iter().any(|it| is_same_place(it, bundle)) {
                "stays in the trash until you restore it or purge it by its id"
            } else {
                "is not restored"
            };
            report.warnings.push(Warning::new(WarningCode::NotRestored, format!("`{id}` {outcome}: {why}")));
        }
        if conflicts.is_empty() || self.is_resuming {
            return Ok(());
        }
        let bundles = counted(conflicts.len(), "bundle");
        Err(Error::Incomplete(format!("{bundles} could not be restored; nothing was overwritten")))
    }

    /// A `cleanup` line counts from the time in the records, so a fresh file time does not save what comes back.
    fn overdue(&self, bundles: &[Bundle]) -> Option<Warning> {
        let StoreRun { located, host, .. } = self.store_run;
        located.store.layout.cleanup.as_ref()?;
        let sweep = located.store.own_cleanup(host).sweeps.pop()?;
        let times = bundles.iter().flat_map(|bundle| &bundle.manifest.sessions).filter_map(sweep.counts_from);
        let count = times.filter(|time| host.clock.duration_since(*time) >= sweep.after).count();
        let message = format!(
            "{}'s own cleanup deletes sessions after {}, so at its next start it will delete {} of this restore. \
             Before you start it, {}",
            located.spec.kind,
            short_duration(sweep.after),
            counted(count, "session"),
            sweep.remedy
        );
        (count > 0).then(|| Warning::new(WarningCode::OwnCleanup, message))
    }

    /// Tries each bundle once.
    fn round(&self, bundles: &[Bundle], report: &mut StoreReport) -> Result<Vec<Conflict>> {
        let batches = RetryLoop { disk_factor: 8, ceiling: MAX_BATCH, ..RetryLoop::new(&self.writer, "Restoring") };
        let mut conflicts = Vec::new();
        for of_one_run in bundles.chunk_by(|a, b| a.manifest.run == b.manifest.run) {
            let weights = of_one_run.iter().map(|bundle| bundle.bytes * EXPANSION).enumerate().collect();
            let mut left = Vec::new();
            batches.run(weights, &mut left, |places, tx_budget| self.attempt(of_one_run, places, tx_budget, report))?;
            conflicts.extend(left.into_iter().map(|(place, why)| Conflict { bundle: of_one_run[place].clone(), why }));
        }
        Ok(conflicts)
    }

    /// Restores the bundles at `places` as one batch: rows, then files, and only then do the bundles go.
    fn attempt(
        &self,
        all: &[Bundle],
        places: &[usize],
        tx_budget: TxBudget,
        report: &mut StoreReport,
    ) -> Result<(), BatchError<usize>> {
        let bundles: Vec<_> = places.iter().map(|place| &all[*place]).collect();
        let state = &self.store_run.state;
        let (trash, backups) = (state.paths_of(Shelf::Trash)?, state.paths_of(Shelf::Backups)?);
        let is_in = |folders: &[PathBuf], bundle: &Bundle| folders.iter().any(|it| it == bundle.folder.path());
        let is_foreign = !is_in(&trash, bundles[0]) && !is_in(&backups, bundles[0]);
        let moved = Move::new(self.store_run, bundles[0], self.maps, is_foreign)?;
        let mut stages: Vec<_> = self.writer.databases.iter().map(|database| database.importer(is_foreign)).collect();
        let store_run = self.store_run;
        let read =
            |bundle: &Bundle, stages: &mut [Importer]| load(store_run, bundle, &moved.of(&bundle.manifest), stages);
        let mut loaded = Vec::new();
        self.writer.snapshot(|| {
            let results: Vec<_> = if stages.is_empty() {
                bundles.par_iter().with_min_len(CHUNK).map(|bundle| read(bundle, &mut [])).collect()
            } else {
                bundles.iter().map(|bundle| read(bundle, &mut stages)).collect()
            };
            let mut dropped = Vec::new();
            for (&place, result) in places.iter().zip(results) {
                match result {
                    Ok(found) => loaded.push(found),
                    Err(error) => dropped.push((place, error.to_string())),
                }
            }
            BatchError::unless_empty(dropped)
        })?;
        if loaded.iter().map(|found| found.bytes).sum::<u64>() > self.writer.room()? {
            return Err(Error::NoRoom("what is in the bundle".to_owned()).into());
        }

        let (intent, mut is_journalled) = (self.intent(&bundles, is_foreign), false);
        let rows = match self.put_rows_back(&bundles, &intent, &mut stages, tx_budget, &mut is_journalled) {
            Err(Error::Conflict(_)) if places.len() > 1 && !is_journalled => return Err(BatchError::Split),
            Err(Error::Conflict(why)) if !is_journalled => return Err(BatchError::Skip(vec![(places[0], why)])),
            other => other?,
        };
        files::unpack_all(store_run, &bundles, &moved)?;
        let mut spent = Vec::new();
        for (bundle, loaded) in bundles.into_iter().zip(loaded) {
            if let Some(why) = reason_to_keep(rows, loaded) {
                let message = format!("`{}` is back, and its bundle is kept: {why}", bundle.manifest.sessions[0].id);
                report.warnings.push(Warning::new(WarningCode::BundleKept, message));
            } else if is_in(&trash, bundle) {
                spent.push(bundle);
            }
            report.restored.push(bundle.entry());
        }
        Bundle::remove_all(&spent, self.store_run.host)?;
        if !self.is_resuming {
            self.store_run.journal(&JournalLine::Settled { stayed: Vec::new() })?;
        }
        Ok(())
    }

    /// What recovery needs to finish restoring `bundles`.
    fn intent<F>(&self, bundles: &[&Bundle], is_foreign: bool) -> JournalLine<F> {
        if !is_foreign && (self.maps.is_empty() || self.writer.server().is_some()) {
            return JournalLine::Restoring(bundles.iter().map(|bundle| bundle.name.clone()).collect());
        }
        JournalLine::RestoringFrom {
            bundles: bundles.iter().map(|bundle| RawPath(bundle.folder.path().join(&bundle.name))).collect(),
            maps: self.maps.iter().map(|map| (RawPath(map.old.clone()), RawPath(map.new.clone()))).collect(),
        }
    }

    /// Inserts the staged rows in one transaction. `is_journalled` is set once a failure is for recovery to deal with.
    fn put_rows_back(
        &self,
        bundles: &[&Bundle],
        intent: &JournalLine<&[FamilyIntent]>,
        stages: &mut [Importer],
        tx_budget: TxBudget,
        is_journalled: &mut bool,
    ) -> Result<RowsAre> {
        let StoreRun { state, host, .. } = self.store_run;
        let stored = state.store_state()?;
        for stage in stages.iter_mut() {
            let database = stage.database();
            stage.edits().extend(stored.loose.iter().filter(|edit| database.goes_by(&edit.database)).cloned());
        }

        let (rows, loose) = self.writer.transaction(tx_budget, |tx| {
            let rows = tx.change(|| self.insert(bundles, stages, tx_budget))?;
            let loose: Vec<_> = stages.iter_mut().flat_map(|stage| std::mem::take(stage.edits())).collect();
            state.update_store_state(host, |stored| {
                let sessions = bundles.iter().flat_map(|bundle| &bundle.manifest.sessions);
                stored.restored.extend(sessions.map(|session| (session.id.clone(), host.now)));
                stored.parents.extend(bundles.iter().flat_map(|bundle| links_to_other_bundles(bundle)));
                let new: Vec<_> = loose.iter().filter(|edit| !stored.loose.contains(edit)).cloned().collect();
                stored.loose.extend(new);
            })?;
            if !self.is_resuming {
                self.store_run.journal(intent)?;
            }
            *is_journalled = true;
            tx.commit_all().map(|()| (rows, loose))
        })?;
        state.update_store_state(host, |stored| stored.loose = loose)?;
        Ok(rows)
    }

    /// Inserts into each database what is not back yet. The write lock is held.
    fn insert(&self, bundles: &[&Bundle], stages: &mut [Importer], tx_budget: TxBudget) -> Result<RowsAre> {
        let mut rows = RowsAre::AsBundled;
        for stage in stages {
            let database = stage.database();
            let sessions = bundles.iter().flat_map(|bundle| &bundle.manifest.sessions);
            let ids: Vec<_> = sessions.map(|session| &*session.id).collect();
            let found = database.footprint(ids.iter().map(|id| (0, *id)))?;
            let has_session = found.has_session()?;
            // An id proves nothing, since the agent can have used it again. Only the rows themselves do.
            if (has_session || !database.is_primary()) && stage.is_back()? {
                continue;
            }
            if !has_session {
                if !stage.insert(tx_budget == TxBudget::Idle, &found)? {
                    rows = RowsAre::Altered;
                }
                if !self.lists_all(database, &ids)? {
                    rows = RowsAre::Unlisted;
                }
            } else if bundles.len() == 1
                && let Some(is_exact) = stage.merge_if_continued(&ids)?
            {
                rows = if is_exact { rows } else { RowsAre::Altered };
            } else if self.is_resuming && bundles.len() == 1 {
                return Ok(RowsAre::Changed);
            } else {
                return Err(Error::Conflict("a session with its id is in the store now".to_owned()));
            }
        }
        Ok(rows)
    }

    /// Whether `database` has each of these sessions in the table that it is read by now. The layout may know several.
    fn lists_all(&self, database: &Database, ids: &[&str]) -> Result<bool> {
        let layout = &self.store_run.located.store.layout;
        let tables: BTreeSet<_> = layout.session_databases().map(|it| &it.sessions).collect();
        Ok(tables.len() < 2 || database.has_all(ids.iter().copied())? != Some(false))
    }
}

/// Whether `bundle` lies in `folder`, however that is spelt.
fn is_same_place(folder: &Path, bundle: &Bundle) -> bool {
    folder == bundle.folder.path() || is_same_file(folder, bundle.folder.path())
}

/// Why a bundle stays in the trash though its sessions are back.
fn reason_to_keep(rows: RowsAre, Loaded { unplaced, .. }: Loaded) -> Option<String> {
    let why = match rows {
        RowsAre::Altered => {
            "a trigger, a key that leads nowhere, or a number or key that was used again has changed rows of this restore"
        }
        RowsAre::Unlisted => "its rows are back in tables that this version of the agent no longer reads",
        RowsAre::Changed => "the session has changed since the restore was interrupted",
        RowsAre::AsBundled if unplaced.is_empty() => return None,
        RowsAre::AsBundled => &format!("there is no place now for `{}`", Vec::from_iter(unplaced).join("`, `")),
    };
    Some(why.to_owned())
}

/// Each session in `bundle` whose parent is not, with its link to that.
fn links_to_other_bundles(bundle: &Bundle) -> Vec<(Text, Link)> {
    let sessions = &bundle.manifest.sessions;
    let ids: BTreeSet<_> = sessions.iter().map(|session| &session.id).collect();
    let links = sessions.iter().flat_map(|session| session.links.iter().map(|link| (&session.id, link)));
    let leaving = links.filter(|(_, link)| link.kind != LinkKind::Needs && !ids.contains(&link.to));
    leaving.map(|(id, link)| (id.clone(), link.clone())).collect()
}
