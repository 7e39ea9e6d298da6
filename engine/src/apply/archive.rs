//! Sets and clears the agent's archive marker, and touches nothing else.

use super::recheck::CHANGED;
use super::retry::{BatchError, RetryLoop};
use super::{Progress, StoreRun};
use crate::database::Writer;
use crate::error::{Error, Result};
use crate::plan::StorePlan;
use crate::report::StoreReport;
use crate::session::Text;
use crate::store::survey::primary;

/// What changing one row weighs in a batch: about a page.
const ROW_WEIGHT: u64 = 4096;

pub(super) fn run(store_run: &StoreRun, plan: &StorePlan, writer: &Writer, progress: &mut Progress) -> Result<()> {
    let Some(database) = primary(&writer.databases) else { return Ok(()) };
    let archives = plan.archives();
    let weights = archives.iter().map(|family| family.len() as u64 * ROW_WEIGHT).enumerate().collect();
    let mut left = Vec::new();
    let finished = RetryLoop::new(writer, "Archiving").run(weights, &mut left, |places, tx_budget| {
        let sessions: Vec<_> = places.iter().flat_map(|place| &archives[*place]).copied().collect();
        let signalled = plan.newly_signalled(&sessions, store_run.host);
        writer.transaction(tx_budget, |tx| {
            let locked = tx.lock_sessions(sessions.iter().map(|at| plan.survey.id(*at)))?;
            let recheck = tx.change(|| plan.recheck(&writer.databases, &sessions, &[]))?;
            let is_changed =
                |at: &_| signalled.contains(at) || recheck.changed.contains(at) || !recheck.present.contains_key(at);
            let is_left = |at: &_| is_changed(at) || locked.contains(plan.survey.id(*at));
            let changed = places.iter().filter(|place| archives[**place].iter().any(is_left));
            BatchError::unless_empty(changed.map(|place| (*place, CHANGED.to_owned())).collect())?;
            let ids = sessions.iter().map(|at| plan.survey.id(*at));
            tx.change(|| database.set_archived(ids, true))?;
            tx.commit(database)?;
            progress.archived.extend(&sessions);
            Ok(())
        })
    });
    for (place, why) in left {
        progress.defer(&archives[place], why);
    }
    finished
}

impl StoreRun<'_> {
    /// Clears the marker of these sessions, and lists in `report` those for which that was done.
    pub(crate) fn unarchive(&self, ids: &[Text], report: &mut StoreReport) -> Result<()> {
        report.unarchived.clear();
        let writer = self.writer()?;
        writer.check_health()?;
        let Some(database) = primary(&writer.databases) else { return Ok(()) };
        let weights = (0..ids.len()).map(|at| (at, ROW_WEIGHT)).collect();
        let mut left = Vec::new();
        RetryLoop::new(&writer, "Unarchiving").run(weights, &mut left, |places, tx_budget| {
            writer.transaction(tx_budget, |tx| {
                let ids = places.iter().map(|at| &*ids[*at]);
                tx.change(|| database.set_archived(ids, false))?;
                Ok::<_, BatchError<_>>(tx.commit(database)?)
            })?;
            report.unarchived.extend(places.iter().map(|at| ids[*at].clone()));
            Ok(())
        })?;
        left.pop().map_or(Ok(()), |(at, why)| Err(Error::Incomplete(format!("`{}` is still archived: {why}", ids[at]))))
    }
}
