//! Removes bundles for good. Like a removal, that is checked again and journalled first.

use std::collections::BTreeSet;

use super::{Progress, StoreRun};
use crate::database::Database;
use crate::error::Result;
use crate::layout::FileRole;
use crate::plan::StorePlan;
use crate::plan::gain::room_on_disk_of;
use crate::plan::purge::Purge;
use crate::session::SessionIdx;
use crate::sql::Access;
use crate::state::journal::JournalLine;
use crate::state::trash::Bundle;
use crate::store::files::{FileState, Remover};

/// Purges those of `purges` whose relatives in the store have left as planned, or are unchanged.
/// `open` holds the store's databases, if the run has opened them.
pub(super) fn run(
    store_run: &StoreRun,
    plan: &StorePlan,
    purges: &[&Purge],
    open: &[Database],
    progress: &mut Progress,
) -> Result<()> {
    let goes = purges.iter().zip(as_planned(store_run, plan, purges, open, progress)?);
    let bundles: Vec<_> = goes.filter(|(_, goes)| *goes).map(|(purge, _)| &purge.bundle).collect();
    if bundles.is_empty() || store_run.host.monitor.cancelled() {
        return Ok(());
    }
    store_run.journal(&JournalLine::Purging(bundles.iter().map(|bundle| (&bundle.entry()).into()).collect()))?;
    let removed = Bundle::remove_all(&bundles, store_run.host);
    let gone = bundles.into_iter().filter(|bundle| removed.is_ok() || bundle.is_gone());
    let (entries, gone): (Vec<_>, Vec<_>) = gone.map(|bundle| (bundle.entry(), bundle)).unzip();
    let of_trash = gone.into_iter().zip(&entries).filter(|(_, entry)| !entry.backup).map(|(bundle, _)| bundle);
    progress.purged_room += room_on_disk_of(&store_run.located.store.data, of_trash);
    progress.purged.extend(entries);
    store_run.journal(&JournalLine::Settled { stayed: Vec::new() }).and(removed)
}

/// For each of `purges`, whether its relatives in the store have left as planned, or are unchanged.
pub(super) fn as_planned(
    store_run: &StoreRun,
    plan: &StorePlan,
    purges: &[&Purge],
    open: &[Database],
    progress: &Progress,
) -> Result<Vec<bool>> {
    let leaves = |session: &SessionIdx| plan.fates[*session].action().removes();
    let staying: BTreeSet<_> =
        purges.iter().flat_map(|purge| &purge.relatives).copied().filter(|at| !leaves(at)).collect();
    let changed = changed(store_run, plan, &Vec::from_iter(staying), open)?;
    let is_as_planned =
        |at: &SessionIdx| if leaves(at) { progress.removed.contains(at) } else { !changed.contains(at) };
    Ok(purges.iter().map(|purge| purge.relatives.iter().all(is_as_planned)).collect())
}

/// Those of `sessions` whose rows, transcripts or signs of use are not as they were planned.
fn changed(
    store_run: &StoreRun,
    plan: &StorePlan,
    sessions: &[SessionIdx],
    open: &[Database],
) -> Result<BTreeSet<SessionIdx>> {
    if sessions.is_empty() {
        return Ok(BTreeSet::new());
    }
    let (survey, data) = (&plan.survey, &store_run.state.data);
    let opened =
        if open.is_empty() { survey.store.open_databases(Access::Read, store_run.host.now)? } else { Vec::new() };
    let mut changed = plan.recheck(if open.is_empty() { &opened } else { open }, sessions, &[])?.changed;
    changed.extend(plan.newly_signalled(sessions, store_run.host));
    changed.extend(survey.newly_touched(data)?);
    let mut remover = Remover::new(data);
    for (item, extent) in survey.listing.items.iter().zip(&survey.extents) {
        if let Some(extent) = extent.filter(|_| item.line.role != FileRole::Side)
            && survey.claimants(item).any(|claimant| sessions.binary_search(&claimant).is_ok())
            && remover.inspect(&item.to_remove(extent))? == FileState::Changed
        {
            changed.extend(survey.claimants(item));
        }
    }
    Ok(changed)
}
