//! Measures what a run has given back to the store's disk.
//!
//! It weighs what the run touches, before and after. The disk's own free space would also count every other process.

use super::{Progress, StoreRun};
use crate::error::Result;
use crate::fs::dir::{Dir, split};
use crate::plan::StorePlan;
use crate::plan::gain::share_a_disk;
use crate::report::{Compacted, StoreReport};
use crate::sqlite::file_bytes;
use crate::state::trash::Shelf;
use crate::store::files::Extent;
use crate::warning::{Warning, WarningCode};

/// What a run changes other than by unlinking the agent's files.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    /// The databases with their WALs.
    databases: u64,
    /// `None` for a run that only takes from it, since it knows the size of what it purges.
    trash: Option<u64>,
    backups: u64,
}

impl Sizes {
    pub(super) fn of(store_run: &StoreRun, with_trash: bool) -> Result<Self> {
        let databases = store_run.located.store.database_paths()?.iter().map(|path| file_bytes(path)).sum();
        let trash = with_trash.then(|| weigh(store_run, Shelf::Trash)).transpose()?;
        Ok(Self { databases, trash, backups: weigh(store_run, Shelf::Backups)? })
    }

    fn total(self) -> i128 {
        (self.databases + self.trash.unwrap_or(0) + self.backups).into()
    }
}

/// The room that the folders of one shelf take on the store's disk.
fn weigh(StoreRun { state, .. }: &StoreRun, shelf: Shelf) -> Result<u64> {
    let mut bytes = 0;
    for folder in state.paths_of(shelf)?.iter().filter(|folder| share_a_disk(folder, state.data.path())) {
        let (parent, name) = split(folder)?;
        bytes += Extent::of(&Dir::open(parent)?, name, drop)?.map_or(0, |extent| extent.gain);
    }
    Ok(bytes)
}

/// What a run has freed that [`Sizes`] do not show.
pub(super) struct Unwritten {
    unlinked: u64,
    purged: u64,
    emptied_wals: Vec<Compacted>,
}

impl Unwritten {
    pub(super) fn of(plan: &StorePlan, progress: &mut Progress) -> Self {
        let files = progress.files.iter().map(|at| &plan.files.planned[*at]);
        let unlinked = plan.gain_of(files, progress.debris.iter().copied());
        Self { unlinked, purged: progress.purged_room, emptied_wals: std::mem::take(&mut progress.emptied_wals) }
    }
}

/// Puts the net gain into `report`. `before` is `None` for a run that had nothing to do.
pub(super) fn measure(store_run: &StoreRun, before: Option<Result<Sizes>>, freed: Unwritten, report: &mut StoreReport) {
    let Some(before) = before else { return };
    let mut gain = i128::from(freed.unlinked);
    for wal in freed.emptied_wals {
        gain += i128::from(wal.before) - i128::from(wal.after);
        match report.compacted.iter_mut().find(|compacted| compacted.path == wal.path) {
            Some(compacted) => compacted.before = wal.before,
            None => report.compacted.push(wal),
        }
    }
    match before.and_then(|before| Ok((before, Sizes::of(store_run, before.trash.is_some())?))) {
        Ok((before, after)) => {
            gain += before.total() - after.total();
            let purged = freed.purged;
            match before.trash.zip(after.trash) {
                Some((before, after)) if report.totals.trashed > 0 => {
                    report.totals.bytes_bundled = (after + purged).saturating_sub(before);
                }
                Some(_) => {}
                None => gain += i128::from(purged),
            }
        }
        Err(error) => {
            let message = format!("{error}; so the space freed leaves out databases and bundles");
            report.warnings.push(Warning::new(WarningCode::FileUnreadable, message));
        }
    }
    report.totals.set_gain(gain);
}
