//! Finishes, or takes back, what an interrupted run was in the middle of.
//!
//! The journal says what to look at, and the store says what happened. A bundle may be the only copy of its sessions,
//! so the journal's word is never enough to drop one: see [`pending`].

use super::{Site, reclaim, restore};
use crate::error::{Error, Result};
use crate::host::{Host, probe};
use crate::plan::Target;
use crate::report::{Report, SessionReport, StoreReport};
use crate::session::Inventory;
use crate::state::State;
use crate::state::journal::{Entry, FamilyIntent, PurgeIntent, Unfinished};
use crate::store::rows::compact::Scratch;
use crate::store::rows::overwrite;
use crate::warning::Warning;

mod pending;
mod removal;

/// Recovers a store whose lock is held. A journal that cannot be finished yet stays, with a warning.
pub(crate) fn recover(target: &Target, state: &State, host: &Host) -> Result<Vec<Warning>> {
    let mut warnings = Vec::new();
    let mut has_journal = false;
    for unfinished in state.unfinished()? {
        match unfinished.map(|unfinished| finish(target, unfinished, host)) {
            Ok(Err(error @ (Error::Io { .. } | Error::Invalid(_)))) => {
                has_journal = true;
                warnings.push(Warning::new(
                    "unfinished-run",
                    format!("an interrupted run cannot be finished yet: {error}"),
                ));
            }
            Ok(finished) => finished?,
            Err(error) => {
                let message =
                    format!("the journal of an interrupted run is damaged, so that run has no receipt: {error}");
                warnings.push(Warning::new("journal-damaged", message));
            }
        }
    }
    state.folder()?.iter().try_for_each(Scratch::discard)?;
    state.discard_drafts()?;
    warnings.extend(reclaim::clear_via(target, state, host)?);
    if !has_journal {
        warnings.extend(pending::settle_unclaimed(target, state, host)?);
    }
    Ok(warnings)
}

/// Finishes writing over any database whose compaction from another disk was interrupted. False if there was none.
pub(crate) fn finish_overwrites(target: &Target, state: &State, host: &Host) -> Result<bool> {
    let mut found = false;
    for path in target.store.database_paths()? {
        if let Some(folder) = overwrite::unfinished(&path) {
            target.store.check_owner(&path)?;
            overwrite::finish(&path, &folder, state.data.owner(), host)?;
            found = true;
        }
    }
    Ok(found)
}

/// How far a run had come, by its journal.
#[derive(Default)]
struct Progress {
    /// The sessions whose removal was settled.
    departed: Vec<SessionReport>,
    /// The families that it was removing.
    removing: Vec<FamilyIntent>,
    /// Whether their rows are known to have gone.
    is_committed: bool,
    /// The bundles that it was restoring.
    restoring: Vec<String>,
    /// The bundles that it set out to purge.
    purging: Vec<PurgeIntent>,
}

impl Progress {
    fn replay(entries: Vec<Entry>) -> Self {
        let mut progress = Self::default();
        for entry in entries {
            match entry {
                Entry::Intent(families) => {
                    progress.removing = families;
                    progress.is_committed = false;
                }
                Entry::Committed => progress.is_committed = true,
                Entry::Restoring(bundles) => progress.restoring = bundles,
                Entry::Purging(bundles) => progress.purging.extend(bundles),
                Entry::Checksum(_) => {}
                Entry::Settled { stayed } => {
                    progress.departed.extend(departed(std::mem::take(&mut progress.removing), &stayed));
                    progress.restoring.clear();
                }
            }
        }
        progress
    }
}

/// Completes the last step of one run, and writes its receipt.
fn finish(target: &Target, Unfinished { journal, entries }: Unfinished, host: &Host) -> Result<()> {
    let (name, run, now) = (journal.name.clone(), journal.opening.run.clone(), journal.opening.now);
    let site = Site::new(target, &run, journal, host)?;
    let earlier_receipt = site.state.receipts(|found| found == name)?.next().transpose()?;
    let progress = Progress::replay(entries);

    let mut report = StoreReport { sessions: progress.departed, ..target.blank_report() };
    if !progress.removing.is_empty() {
        let stayed = removal::finish(&site, &progress.removing, progress.is_committed)?;
        report.sessions.extend(departed(progress.removing, &stayed));
    }
    if !progress.restoring.is_empty() {
        restore::resume(&site, &progress.restoring, &mut report)?;
    }
    // A purge is not carried on: the bundles that are left are judged afresh by the next plan.
    for purge in progress.purging {
        if probe::metadata(purge.bundle.as_ref())?.is_none() {
            report.purges.push(purge.into());
        }
    }
    report.sessions.sort_by(|a, b| a.id.cmp(&b.id));
    if let Some(earlier) = earlier_receipt.and_then(|receipt| receipt.report.stores.into_iter().next()) {
        report = amended(earlier, report);
    }
    report.add_up(&Inventory::default());
    let mut receipt =
        Report { applied: true, interrupted: true, run: Some(run.clone()), ..Report::new(now, vec![report]) };
    site.close(&mut receipt)
}

/// A run that ended in an error wrote a fuller receipt, which lacks only what has been `finished` now.
fn amended(mut earlier: StoreReport, finished: StoreReport) -> StoreReport {
    for session in finished.sessions {
        if let Ok(at) = earlier.sessions.binary_search_by(|known| known.id.cmp(&session.id)) {
            earlier.sessions[at] = session;
        }
    }
    earlier.restored.extend(finished.restored);
    earlier
}

/// The sessions of all `families` but those at the places that `stayed`.
fn departed(families: Vec<FamilyIntent>, stayed: &[usize]) -> impl Iterator<Item = SessionReport> {
    let left = families.into_iter().enumerate().filter(|(at, _)| stayed.binary_search(at).is_err());
    left.flat_map(|(_, family)| family.sessions).map(|session| session.report.into())
}
