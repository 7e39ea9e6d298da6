//! Makes room for a run's own records on a disk that has none.
//!
//! Debris, large WALs and free pages go first, in every store of a run before any of them writes.
//!
//! Purging a bundle, and deleting a family that has no rows, each commit with one unlink and write nothing. So a few of
//! those that the plan has anyway go first, and the journal learns of them afterwards. A kill in that moment costs their
//! lines in the receipt, and can leave side files behind; it loses nothing that was to stay.

use std::cmp::Reverse;

use super::remove::Removal;
use super::{Progress, StoreRun, debris, purge};
use crate::error::Result;
use crate::plan::StorePlan;
use crate::report::{Compacted, SessionReport};
use crate::sqlite::file_bytes;
use crate::warning::{Warning, WarningCode};

/// With less than this free, even a small journal may not fit.
const TOO_LITTLE: u64 = 32 << 10;
/// What is freed without a journal. From there on, each batch makes room for the next.
const ENOUGH: u64 = 1 << 20;

impl StoreRun<'_> {
    /// Takes the steps of `plan` that need no free block. What fails here is left, with a warning.
    pub(crate) fn free_without_writing(&self, plan: &StorePlan) -> Progress {
        let mut progress = Progress::default();
        let has_named_debris = plan.debris.iter().any(|debris| !debris.file.values.is_empty());
        let is_safe = if has_named_debris { self.located.store.expect_intact_locks() } else { Ok(()) };
        let swept = is_safe.map(|()| debris::by_age(self, plan, &mut progress));
        if let Err(error) = swept.and_then(|()| self.empty_wals(plan, &mut progress)) {
            progress
                .warnings
                .push(Warning::new(WarningCode::Deferred, format!("a database cannot give space back yet: {error}")));
        }
        progress
    }

    fn empty_wals(&self, plan: &StorePlan, progress: &mut Progress) -> Result<()> {
        for path in plan.large_wals.iter().take_while(|_| !self.host.monitor.cancelled()) {
            let before = file_bytes(path);
            self.located.store.empty_wal(path, self.host)?;
            let (after, path) = (file_bytes(path), path.to_string_lossy().into_owned());
            progress.emptied_wals.extend((after < before).then_some(Compacted { path, before, after }));
        }
        Ok(())
    }
}

pub(super) fn make_room(
    store_run: &StoreRun,
    plan: &StorePlan,
    sessions: &[SessionReport],
    progress: &mut Progress,
) -> Result<()> {
    let is_full = || store_run.host.disk(store_run.state.data.path()).map(|disk| disk.free < TOO_LITTLE);
    if store_run.located.store.server.is_some() || !is_full()? {
        return Ok(());
    }
    store_run.without_journal(|| {
        let alone = plan.purges.iter().filter(|purge| purge.relatives.is_empty());
        purge::run(store_run, plan, &largest(alone.map(|purge| (purge, purge.bundle.bytes))), &[], progress)?;
        if !is_full()? || !store_run.located.store.database_paths()?.is_empty() {
            return Ok(());
        }
        let deleted =
            plan.families().iter_enumerated().filter(|(_, family)| family.trashed == 0 && family.needed_by.is_empty());
        let sized = deleted
            .map(|(place, family)| (place, family.leaving.iter().filter_map(|at| sessions[at.index()].bytes).sum()));
        Removal::deleting(store_run, plan, &store_run.writer()?, sessions).run_families(&largest(sized), progress)
    })
}

/// The largest of some items, until together they have enough bytes.
fn largest<T>(items: impl Iterator<Item = (T, u64)>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let mut freed = 0;
    let until_enough = items.into_iter().take_while(|(_, bytes)| {
        freed += bytes;
        freed - bytes < ENOUGH
    });
    until_enough.map(|(item, _)| item).collect()
}
