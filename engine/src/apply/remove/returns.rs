//! Takes back the removal of a family that a writer was about to carry on. See [`Witness`].

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use super::Removal;
use crate::apply::Progress;
use crate::apply::retry::RetryLoop;
use crate::error::{Error, Result};
use crate::plan::FamilyIdx;
use crate::postgres::Witness;
use crate::sql::TxBudget;

/// How long a removed family is watched. A run writes its input within milliseconds of reading its session.
const WATCHED_FOR: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

const RETURNED: &str = "the application wrote to it as it was removed, so it was put back";

/// The families that have just left.
pub(super) struct Watch<'a> {
    removal: &'a Removal<'a>,
    witness: Witness<'a>,
    /// Each with when it left, the earliest first.
    families: VecDeque<(Instant, FamilyIdx)>,
}

impl<'a> Watch<'a> {
    /// Begins before anything is removed. `None` where a writer cannot carry a removed session on.
    pub(super) fn begin(removal: &'a Removal<'a>) -> Result<Option<Self>> {
        let witness = removal.writer.server().map(|writer| writer.database.witness()).transpose()?.flatten();
        Ok(witness.map(|witness| Self { removal, witness, families: VecDeque::new() }))
    }

    /// Adds the families of a batch that has been committed, and looks at all.
    pub(super) fn add(&mut self, places: &[FamilyIdx], progress: &mut Progress) -> Result<()> {
        self.families.extend(places.iter().map(|place| (Instant::now(), *place)));
        self.look(progress)
    }

    /// Watches until the last family's time is over, or nobody is there who could write.
    pub(super) fn finish(mut self, progress: &mut Progress) -> Result<()> {
        let mut has_company = true;
        while has_company && !self.families.is_empty() {
            // Asked first: who has left by now has written before the look.
            has_company = self.witness.has_company()?;
            self.look(progress)?;
            thread::sleep(if has_company { POLL } else { Duration::ZERO });
        }
        Ok(())
    }

    fn members(&self, place: FamilyIdx) -> impl Iterator<Item = &'a str> + use<'a> {
        let plan = self.removal.plan;
        plan.families()[place].leaving.iter().map(|at| plan.survey.id(*at))
    }

    fn look(&mut self, progress: &mut Progress) -> Result<()> {
        let asked = Instant::now();
        let members = |(_, place): &(Instant, FamilyIdx)| self.members(*place).zip(std::iter::repeat(*place));
        let (ids, places): (Vec<_>, Vec<_>) = self.families.iter().flat_map(members).unzip();
        let answers = places.into_iter().zip(self.witness.have_returned(&ids)?);
        let mut returned: Vec<_> =
            answers.filter_map(|(place, has_returned)| has_returned.then_some((place, 1))).collect();
        returned.dedup();
        self.families.retain(|(left, place)| asked - *left < WATCHED_FOR && !returned.contains(&(*place, 1)));

        let mut left = Vec::new();
        // One family at a time, and even in a run that is being stopped.
        let retry = RetryLoop { ceiling: 1, heeds_stop: false, ..RetryLoop::new(self.removal.writer, "Putting back") };
        retry.run(returned, &mut left, |places, tx_budget| Ok(self.put_back(places[0], tx_budget, progress)?))?;
        let Some((place, why)) = left.pop() else { return Ok(()) };
        let id = self.members(place).next().unwrap_or_default();
        Err(Error::Incomplete(format!(
            "`{id}` was written to as it was removed, and now lacks its earlier rows: {why}"
        )))
    }

    fn put_back(&self, place: FamilyIdx, tx_budget: TxBudget, progress: &mut Progress) -> Result<()> {
        let Removal { writer, bundler, plan, .. } = self.removal;
        let (mut past, tables) = self.witness.past_of(&self.members(place).collect::<Vec<_>>())?;
        writer.transaction(tx_budget, |tx| {
            // A row that has yielded to a new one with its key is then only in the bundle.
            let is_all_back = tx.change(|| past.merge())?;
            bundler.iter().filter(|_| is_all_back).try_for_each(|bundler| bundler.withdraw(place))?;
            tx.commit_all()
        })?;
        let sessions = &plan.families()[place].leaving;
        for session in sessions {
            progress.removed.remove(session);
        }
        progress.defer(sessions, RETURNED.to_owned());
        tables.into_iter().for_each(|(table, size)| progress.tally.take_back_rows(&table, size));
        Ok(())
    }
}
