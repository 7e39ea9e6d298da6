//! Sets and clears the agent's archive marker, and touches nothing else.

use super::batches::{Batches, Setback};
use super::recheck::CHANGED;
use super::writer::Writer;
use super::{Outcome, Site};
use crate::error::{Error, Result};
use crate::layout::Archive;
use crate::plan::Work;
use crate::report::StoreReport;
use crate::store::rows::Database;
use crate::store::survey::primary;

/// What changing one row weighs in a batch: about a page.
const ROW_WEIGHT: u64 = 4096;

fn set_marker<'a>(database: &Database, value: fn(&Archive) -> &str, ids: impl Iterator<Item = &'a str>) -> Result<()> {
    let archive = database.layout.archive.as_ref();
    archive.map_or(Ok(()), |archive| database.update_sessions(&archive.column, value(archive), ids))
}

/// Where the database refuses a batch, smaller ones show which of `places` is to blame.
fn blame(error: Error, places: &[usize]) -> Setback {
    match (error, places) {
        (Error::Invalid(why), [place]) => Setback::Without(vec![(*place, why)]),
        (Error::Invalid(_), _) => Setback::Split,
        (error, _) => error.into(),
    }
}

pub(super) fn run(site: &Site, work: &Work, writer: &Writer, outcome: &mut Outcome) -> Result<()> {
    let Some(database) = primary(&writer.databases) else { return Ok(()) };
    let archives = work.archives();
    let weights = archives.iter().map(|family| family.len() as u64 * ROW_WEIGHT).collect();
    let mut left = Vec::new();
    let finished = Batches::new(writer, "Archiving").run(weights, &mut left, |places, pace| {
        let sessions: Vec<_> = places.iter().flat_map(|place| &archives[*place]).copied().collect();
        let signalled = work.newly_signalled(&sessions, site.host);
        writer.turn(pace, |turn| {
            let recheck = turn.change(|| work.recheck(&writer.databases, &sessions, &[]))?;
            let is_changed =
                |at| signalled.contains(at) || recheck.changed.contains(at) || !recheck.present.contains_key(at);
            let changed = places.iter().filter(|place| archives[**place].iter().any(is_changed));
            Setback::unless_empty(changed.map(|place| (*place, CHANGED.to_owned())).collect())?;
            let ids = sessions.iter().map(|at| work.survey.id(*at));
            turn.change(|| set_marker(database, |archive| &archive.set, ids).map_err(|error| blame(error, places)))?;
            turn.commit(database)?;
            outcome.archived.extend(&sessions);
            Ok(())
        })
    });
    for (place, why) in left {
        outcome.defer(&archives[place], why);
    }
    finished
}

impl Site<'_> {
    /// Clears the marker of the sessions in `report.unarchived`, and leaves there those for which that was done.
    pub(crate) fn unarchive(&self, report: &mut StoreReport) -> Result<()> {
        let ids = std::mem::take(&mut report.unarchived);
        let writer = Writer::open(&self.target.store, self.host)?;
        writer.check_health()?;
        let Some(database) = primary(&writer.databases) else { return Ok(()) };
        let weights = vec![ROW_WEIGHT; ids.len()];
        let mut left = Vec::new();
        Batches::new(&writer, "Unarchiving").run(weights, &mut left, |places, pace| {
            writer.turn(pace, |turn| {
                let ids = places.iter().map(|at| &*ids[*at]);
                turn.change(|| {
                    set_marker(database, |archive| &archive.clear, ids).map_err(|error| blame(error, places))
                })?;
                Ok::<_, Setback>(turn.commit(database)?)
            })?;
            report.unarchived.extend(places.iter().map(|at| ids[*at].clone()));
            Ok(())
        })?;
        left.pop().map_or(Ok(()), |(at, why)| Err(Error::Invalid(format!("`{}` is still archived: {why}", ids[at]))))
    }
}
