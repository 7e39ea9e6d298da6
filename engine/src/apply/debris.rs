//! Removes debris. Each file goes with one unlink and nothing is written, so this works on a disk with no free block.

use std::collections::BTreeSet;

use super::{Progress, StoreRun};
use crate::error::{IfExists, Result};
use crate::fs::FileType;
use crate::fs::dir::{Dir, split};
use crate::fs::open_files::open_elsewhere;
use crate::host::Step;
use crate::plan::StorePlan;
use crate::plan::debris::DebrisReason;
use crate::store::debris::Found;
use crate::warning::{Warning, WarningCode, counted};

/// Removes the debris that goes for its age.
pub(super) fn by_age(store_run: &StoreRun, plan: &StorePlan, progress: &mut Progress) {
    let is_due = |at: &usize| matches!(plan.debris[*at].why, DebrisReason::OlderThan(_));
    remove_all(store_run, plan, (0..plan.debris.len()).filter(is_due).collect(), progress);
}

/// Removes the debris of the sessions that have been deleted.
pub(super) fn of_deleted(store_run: &StoreRun, plan: &StorePlan, progress: &mut Progress) {
    let purged: BTreeSet<_> = progress.purged.iter().flat_map(|bundle| &bundle.sessions).map(|id| &**id).collect();
    let is_due = |at: &usize| match plan.debris[*at].why {
        DebrisReason::Follows(owner) => progress.removed.contains(&owner),
        DebrisReason::Erased => plan.debris[*at].file.ids().any(|id| purged.contains(id)),
        DebrisReason::OlderThan(_) => false,
    };
    remove_all(store_run, plan, (0..plan.debris.len()).filter(is_due).collect(), progress);
}

/// A file that cannot go keeps no other, and no session.
fn remove_all(store_run: &StoreRun, plan: &StorePlan, due: Vec<usize>, progress: &mut Progress) {
    if due.is_empty() {
        return;
    }
    let host = store_run.host;
    let signals = store_run.located.store.signals(&store_run.state.data, host);
    let paths: Vec<_> = due.iter().map(|at| plan.debris[*at].file.absolute()).collect();
    let (open, mut why) = match open_elsewhere(&paths) {
        Ok(open) => (open, "it has changed since it was planned, or is in use".to_owned()),
        Err(cause) => (vec![true; due.len()], format!("retain cannot tell which files are open: {cause}")),
    };
    let mut left = 0;
    for (at, is_open) in due.into_iter().zip(open).take_while(|_| !host.monitor.cancelled()) {
        let file = &plan.debris[at].file;
        let is_in_use = is_open || file.ids().any(|id| signals.doubt.is_some() || signals.active.contains_key(id));
        match if is_in_use { Ok(Some(false)) } else { remove(store_run, file).if_exists() } {
            Ok(Some(true)) => progress.debris.push(at),
            Ok(Some(false)) => left += 1,
            Ok(None) => {}
            Err(error) => (left, why) = (left + 1, error.to_string()),
        }
    }
    if left > 0 {
        let message = format!("{} of debris left for a later run: {why}", counted(left, "file"));
        progress.warnings.push(Warning::new(WarningCode::Deferred, message));
    }
}

/// Removes a file if it is still the one that was planned.
fn remove(store_run: &StoreRun, file: &Found) -> Result<bool> {
    let (folder, name) = split(&file.path)?;
    let folder = Dir::open(&file.base)?.descend(folder)?;
    store_run.host.before(Step::Unlink, &file.path)?;
    let (now, planned) = (folder.meta(name)?, file.meta);
    let is_unchanged = now.kind == FileType::RegularFile
        && (now.id, now.bytes, now.modified) == (planned.id, planned.bytes, planned.modified);
    if is_unchanged { folder.remove(name).map(|()| true) } else { Ok(false) }
}
