//! Removes shared and unclaimed files, last of all, after asking again who needs them.

use std::collections::BTreeSet;

use super::{Outcome, Site};
use crate::error::Result;
use crate::host::Step;
use crate::plan::Work;
use crate::session::FactSet;
use crate::store::files::claims::{Going, Owed, Situation, Why};
use crate::store::files::{self, Found, Place, Remover};
use crate::store::rows::{Access, Database};
use crate::store::survey::{Survey, primary};

/// `open` holds the store's databases, if the run has opened them.
pub(super) fn run(site: &Site, work: &Work, open: &[Database], outcome: &mut Outcome) -> Result<()> {
    let (state, host) = (&site.state, site.host);
    if host.monitor.cancelled() {
        return Ok(());
    }
    let going = work.files.going.iter().enumerate();
    let planned: Vec<_> = going.filter(|(_, going)| !matches!(going.why, Why::Owned(_))).collect();
    let mut owed = work.files.owed.clone();
    let free = if planned.is_empty() { BTreeSet::new() } else { still_free(site, work, open, &planned, &mut owed)? };

    let mut remover = Remover::new(&state.data);
    let mut removed = Vec::new();
    for (at, Going { file, why, .. }) in planned.into_iter().filter(|(_, going)| free.contains(&going.file.place)) {
        host.before(Step::Unlink, &file.place.path.0)?;
        if remover.remove(file)? == Found::Unchanged {
            outcome.files.insert(at);
            removed.push(file);
        } else {
            owed.claims.extend(why.claims().iter().cloned());
        }
    }
    files::tidy(&state.data, removed.into_iter());
    state.update_channel(host, |memory| memory.owed = owed)
}

/// The planned items that nobody needs now. Claims on those that must wait are added to `owed`.
fn still_free(
    site: &Site,
    work: &Work,
    open: &[Database],
    planned: &[(usize, &Going)],
    owed: &mut Owed,
) -> Result<BTreeSet<Place>> {
    let store = &site.target.store;
    let host = site.host;
    let opened = if open.is_empty() { store.open_databases(Access::Read, host.now)? } else { Vec::new() };
    let databases = if open.is_empty() { &opened } else { open };
    let wanted = site.state.channel_memory()?.owed;
    // The database no longer names the roots of the sessions that have gone.
    let mut survey = Survey::take(store, databases, FactSet::default(), &work.survey.roots, host)?;
    let places: BTreeSet<_> = planned.iter().map(|(_, going)| &going.file.place).collect();
    survey.listing.items.retain(|item| places.contains(&item.place));
    survey.listing.gaps.clear();
    survey.extents = vec![None; survey.listing.items.len()];

    let departures = vec![None; survey.inventory.sessions.len()];
    let in_trash = site.state.trash()?.needs(|_| true, |_| false);
    let situation =
        Situation { departures: &departures, in_trash: &in_trash, owed: &wanted, takes_unclaimed: true, now: host.now };
    let now = situation.share_out(&mut survey, primary(databases))?;
    owed.claims.extend(now.owed.claims);
    Ok(now.going.into_iter().map(|going| going.file.place).collect())
}
