//! Measures what a run has given back to the store's disk.
//!
//! It weighs what the run touches, before and after. The disk's own free space would also count every other process.

use super::{Progress, StoreRun};
use crate::error::{IfExists, Result};
use crate::fs::dir::Dir;
use crate::fs::{FileType, in_blocks};
use crate::plan::StorePlan;
use crate::plan::gain::share_a_disk;
use crate::report::{Compacted, StoreReport};
use crate::sqlite::file_bytes;
use crate::state::RUNS;
use crate::store::files::Extent;
use crate::warning::{Warning, WarningCode};

/// What a run changes other than by unlinking the agent's files.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    /// The databases with their WALs.
    databases: u64,
    /// `.retain/` but for the records of runs, and a trash elsewhere on the same disk.
    own: u64,
}

impl Sizes {
    pub(super) fn of(store_run: &StoreRun) -> Result<Self> {
        let located = store_run.located;
        let databases = located.store.database_paths()?.iter().map(|path| file_bytes(path)).sum();
        let mut own = store_run.state.folder()?.map_or(Ok(0), |folder| weigh(&folder))?;
        if let Some(trash) = located.trash.as_deref().filter(|_| located.has_trash_on_its_disk()) {
            own += Dir::open(trash).if_exists()?.map_or(Ok(0), |folder| weigh(&folder))?;
        }
        Ok(Self { databases, own })
    }
}

/// The room that the folders of bundles in `folder` take.
fn weigh(folder: &Dir) -> Result<u64> {
    let mut bytes = 0;
    for (name, _) in folder.entries()?.iter().filter(|(name, kind)| name != RUNS && *kind != FileType::RegularFile) {
        bytes += Extent::of(folder, name, drop)?.map_or(0, |extent| extent.gain);
    }
    Ok(bytes)
}

/// What a run has freed that [`Sizes`] do not show.
pub(super) struct Unwritten {
    unlinked: u64,
    emptied_wals: Vec<Compacted>,
}

impl Unwritten {
    pub(super) fn of(plan: &StorePlan, progress: &mut Progress) -> Self {
        let files = progress.files.iter().map(|at| &plan.files.planned[*at]);
        let unlinked = plan.gain_of(files, progress.debris.iter().copied());
        Self { unlinked, emptied_wals: std::mem::take(&mut progress.emptied_wals) }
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
    match before.and_then(|before| Ok((before, Sizes::of(store_run)?))) {
        Ok((before, after)) => {
            gain += i128::from(before.databases + before.own) - i128::from(after.databases + after.own);
            let data = &store_run.located.store.data;
            let purged = report.purges.iter().filter(|entry| share_a_disk(entry.bundle.as_ref(), data));
            let purged: u64 = purged.map(|entry| in_blocks(entry.bytes)).sum();
            if report.totals.trashed > 0 {
                report.totals.bytes_bundled = (after.own + purged).saturating_sub(before.own);
            }
        }
        Err(error) => {
            let message = format!("{error}; so the space freed leaves out databases and bundles");
            report.warnings.push(Warning::new(WarningCode::FileUnreadable, message));
        }
    }
    report.totals.set_gain(gain);
}
