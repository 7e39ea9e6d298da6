//! Finishes, or takes back, what an interrupted run was in the middle of.
//!
//! The journal says what to look at, and the store says what happened. A bundle may be the only copy of its sessions,
//! so the journal's word is never enough to drop one: see [`pending`].

use super::{StoreRun, reclaim, restore};
use crate::error::{Error, Result};
use crate::fs::RawPath;
use crate::host::Host;
use crate::plan::LocatedStore;
use crate::report::{Report, SessionReport, StoreReport};
use crate::session::Inventory;
use crate::sqlite::space::{self, via};
use crate::state::State;
use crate::state::journal::{FamilyIntent, JournalLine, PurgeIntent, Unfinished};
use crate::warning::{Warning, WarningCode};

mod pending;
mod removal;

/// Recovers a store whose lock is held. A journal that cannot be finished yet stays, with a warning.
pub(crate) fn recover(located: &LocatedStore, state: &State, host: &Host) -> Result<Vec<Warning>> {
    let mut warnings = Vec::new();
    let mut has_journal = false;
    for unfinished in state.unfinished()? {
        match unfinished.map(|unfinished| finish(located, unfinished, host)) {
            Ok(Err(
                error @ (Error::Io { .. }
                | Error::Unreadable(_)
                | Error::InUse(_)
                | Error::Conflict(_)
                | Error::Incomplete(_)),
            )) => {
                has_journal = true;
                warnings.push(Warning::new(
                    WarningCode::UnfinishedRun,
                    format!("an interrupted run cannot be finished yet: {error}"),
                ));
            }
            Ok(finished) => finished?,
            Err(error) => {
                let message =
                    format!("the journal of an interrupted run is damaged, so that run has no receipt: {error}");
                warnings.push(Warning::new(WarningCode::JournalDamaged, message));
            }
        }
    }
    state.folder()?.iter().try_for_each(space::discard_copies)?;
    state.discard_drafts()?;
    warnings.extend(reclaim::clear_via(located, state, host)?);
    if !has_journal {
        warnings.extend(pending::settle_unclaimed(located, state, host)?);
    }
    Ok(warnings)
}

/// Finishes writing over any database whose compaction from another disk was interrupted. False if there was none.
pub(crate) fn finish_overwrites(located: &LocatedStore, state: &State, host: &Host) -> Result<bool> {
    let mut found = false;
    for path in located.store.database_paths()? {
        if let Some(folder) = via::unfinished(&path) {
            located.store.check_owner(&path)?;
            via::finish(&path, &folder, state.data.owner(), host)?;
            found = true;
        }
    }
    Ok(found)
}

/// How far a run had come, by its journal.
#[derive(Default)]
struct Replay {
    /// The sessions whose removal was settled.
    departed: Vec<SessionReport>,
    /// The families that it was removing.
    removing: Vec<FamilyIntent>,
    /// Whether their rows are known to have gone.
    is_committed: bool,
    /// The bundles that it was restoring.
    restoring: Vec<String>,
    /// Or else their paths, and the folders that it was told have moved.
    restoring_from: (Vec<RawPath>, Vec<(RawPath, RawPath)>),
    /// The bundles that it set out to purge.
    purging: Vec<PurgeIntent>,
}

impl Replay {
    fn of(entries: Vec<JournalLine>) -> Self {
        let mut progress = Self::default();
        for entry in entries {
            match entry {
                JournalLine::Intent(families) => {
                    progress.removing = families;
                    progress.is_committed = false;
                }
                JournalLine::Committed => progress.is_committed = true,
                JournalLine::Restoring(bundles) => progress.restoring = bundles,
                JournalLine::RestoringFrom { bundles, maps } => progress.restoring_from = (bundles, maps),
                JournalLine::Purging(bundles) => progress.purging.extend(bundles),
                JournalLine::Checksum(_) => {}
                JournalLine::Settled { stayed } => {
                    progress.departed.extend(departed(std::mem::take(&mut progress.removing), &stayed));
                    progress.restoring.clear();
                    progress.restoring_from = Default::default();
                }
            }
        }
        progress
    }
}

/// Completes the last step of one run, and writes its receipt.
fn finish(located: &LocatedStore, Unfinished { journal, entries }: Unfinished, host: &Host) -> Result<()> {
    let (name, run, now) = (journal.name.clone(), journal.opening.run.clone(), journal.opening.now);
    let store_run = StoreRun::new(located, State::of(&located.store)?, &run, journal, host);
    let earlier_receipt = store_run.state.receipts(|found| found == name)?.next().transpose()?;
    let progress = Replay::of(entries);

    let mut report = StoreReport { sessions: progress.departed, ..located.blank_report() };
    if !progress.removing.is_empty() {
        let stayed = removal::finish(&store_run, &progress.removing, progress.is_committed)?;
        report.sessions.extend(departed(progress.removing, &stayed));
    }
    if !progress.restoring.is_empty() {
        restore::resume(&store_run, &progress.restoring, &mut report)?;
    }
    if let (bundles, maps) = progress.restoring_from
        && !bundles.is_empty()
    {
        restore::resume_from(&store_run, &bundles, maps, &mut report)?;
    }
    // A purge is not carried on: the bundles that are left are judged afresh by the next plan.
    for purge in progress.purging {
        if !store_run.state.has_bundle(purge.bundle.as_ref())? {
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
    store_run.close(&mut receipt)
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
