//! Removes bundles for good. Like a removal, that is checked again and journalled first.

use std::collections::BTreeSet;

use super::{Outcome, Site};
use crate::error::Result;
use crate::layout::FileRole;
use crate::plan::Work;
use crate::plan::purge::Purge;
use crate::state::journal::Entry;
use crate::state::trash::Bundle;
use crate::store::files::{Found, Remover};
use crate::store::rows::{Access, Database};

/// Purges those of `purges` whose relatives in the store have left as planned, or are unchanged.
/// `open` holds the store's databases, if the run has opened them.
pub(super) fn run(site: &Site, work: &Work, purges: &[&Purge], open: &[Database], outcome: &mut Outcome) -> Result<()> {
    let leaves = |session: &usize| work.fates[*session].action().removes();
    let staying: BTreeSet<_> =
        purges.iter().flat_map(|purge| &purge.relatives).copied().filter(|at| !leaves(at)).collect();
    let changed = changed(site, work, &Vec::from_iter(staying), open)?;
    let is_as_planned = |at: &usize| if leaves(at) { outcome.removed.contains(at) } else { !changed.contains(at) };
    let purges = purges.iter().filter(|purge| purge.relatives.iter().all(is_as_planned));
    let bundles: Vec<_> = purges.map(|purge| &purge.bundle).collect();
    if bundles.is_empty() || site.host.monitor.cancelled() {
        return Ok(());
    }
    site.journal(&Entry::Purging(bundles.iter().map(|bundle| (&bundle.entry()).into()).collect()))?;
    let removed = Bundle::remove_all(&bundles, site.host);
    let gone = bundles.into_iter().filter(|bundle| removed.is_ok() || bundle.is_gone());
    outcome.purged.extend(gone.map(Bundle::entry));
    site.journal(&Entry::Settled { stayed: Vec::new() }).and(removed)
}

/// Those of `sessions` whose rows, transcripts or signs of use are not as they were planned.
fn changed(site: &Site, work: &Work, sessions: &[usize], open: &[Database]) -> Result<BTreeSet<usize>> {
    if sessions.is_empty() {
        return Ok(BTreeSet::new());
    }
    let (survey, data) = (&work.survey, &site.state.data);
    let opened = if open.is_empty() { survey.store.open_databases(Access::Read, site.host.now)? } else { Vec::new() };
    let mut changed = work.recheck(if open.is_empty() { &opened } else { open }, sessions, &[])?.changed;
    changed.extend(work.newly_signalled(sessions, site.host));
    changed.extend(survey.newly_touched(data)?);
    let mut remover = Remover::new(data);
    for (item, extent) in survey.listing.items.iter().zip(&survey.extents) {
        if let Some(extent) = extent.filter(|_| item.line.role != FileRole::Side)
            && survey.holders(item).any(|holder| sessions.binary_search(&holder).is_ok())
            && remover.inspect(&item.doomed(extent))? == Found::Changed
        {
            changed.extend(survey.holders(item));
        }
    }
    Ok(changed)
}
