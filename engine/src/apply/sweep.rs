//! Removes shared and unclaimed files, last of all, after asking again who needs them.

use std::collections::BTreeSet;

use index_vec::index_vec;

use super::{Progress, StoreRun};
use crate::database::Database;
use crate::error::Result;
use crate::host::Step;
use crate::plan::StorePlan;
use crate::session::FactSet;
use crate::sql::Access;
use crate::store::files::claims::{FileIdx, FilePlanner, PendingClaims, PlannedFile, RemovalReason};
use crate::store::files::{self, FileState, Place, Remover};
use crate::store::survey::{Survey, primary_file};

/// `open` holds the store's databases, if the run has opened them.
pub(super) fn run(store_run: &StoreRun, plan: &StorePlan, open: &[Database], progress: &mut Progress) -> Result<()> {
    let (state, host) = (&store_run.state, store_run.host);
    if host.monitor.cancelled() {
        return Ok(());
    }
    let planned = plan.files.planned.iter_enumerated();
    let planned: Vec<_> = planned.filter(|(_, planned)| !matches!(planned.why, RemovalReason::Owned(_))).collect();
    let mut pending = plan.files.pending.clone();
    let free =
        if planned.is_empty() { BTreeSet::new() } else { still_free(store_run, plan, open, &planned, &mut pending)? };

    let mut remover = Remover::new(&state.data);
    let mut removed = Vec::new();
    for (at, PlannedFile { file, why, .. }) in
        planned.into_iter().filter(|(_, planned)| free.contains(&planned.file.place))
    {
        host.before(Step::Unlink, &file.place.path.0)?;
        if remover.remove(file)? == FileState::Unchanged {
            progress.files.insert(at);
            removed.push(file);
        } else {
            pending.claims.extend(why.claims().iter().cloned());
        }
    }
    files::tidy(&state.data, removed.into_iter());
    state.update_store_state(host, |stored| stored.pending = pending)
}

/// The planned items that nobody needs now. Claims on those that must wait are added to `pending`.
fn still_free(
    store_run: &StoreRun,
    plan: &StorePlan,
    open: &[Database],
    planned: &[(FileIdx, &PlannedFile)],
    pending: &mut PendingClaims,
) -> Result<BTreeSet<Place>> {
    let store = &store_run.located.store;
    let host = store_run.host;
    let opened = if open.is_empty() { store.open_databases(Access::Read, host.now)? } else { Vec::new() };
    let databases = if open.is_empty() { &opened } else { open };
    let wanted = store_run.state.store_state()?.pending;
    // The database no longer names the roots of the sessions that have gone.
    let mut survey = Survey::take(store, databases, FactSet::default(), &plan.survey.roots, host)?;
    let places: BTreeSet<_> = planned.iter().map(|(_, planned)| &planned.file.place).collect();
    survey.listing.items.retain(|item| places.contains(&item.place));
    survey.listing.gaps.clear();
    survey.extents = index_vec![None; survey.listing.items.len()];

    let departures = index_vec![None; survey.inventory.sessions.len()];
    let in_trash = store_run.state.trash()?.needs(|_| true, |_| false);
    let planner = FilePlanner {
        departures: &departures,
        in_trash: &in_trash,
        pending: &wanted,
        takes_unclaimed: true,
        now: host.now,
    };
    let now = planner.plan(&mut survey, primary_file(databases))?;
    pending.claims.extend(now.pending.claims);
    Ok(now.planned.into_iter().map(|planned| planned.file.place).collect())
}
