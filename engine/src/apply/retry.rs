//! Works through a list in as few transactions as the agent and the disk allow.
//!
//! In an idle store with room that is one. Beside an agent, sizes adapt to how long the last one took, since bytes
//! do not predict time.

use std::collections::VecDeque;
use std::time::Duration;

use self::BatchError::Failed;
use crate::database::Writer;
use crate::error::Error::{self, Interrupted, NoRoom};
use crate::error::Result;
use crate::fs::platform::lacks_descriptors;
use crate::plan::FamilyIdx;
use crate::sql::TxBudget;
use crate::sqlite::TX_TIME;

/// The weight of the first batch beside an agent.
const FIRST_SHARED_BATCH: u64 = 1 << 20;

/// More than this never fits a transaction, and finding that out would itself keep the agent waiting.
const MAX_SHARED_WEIGHT: u64 = 256 << 20;

/// Without a WAL, an agent also waits while a batch is read, and while one is synced or undone. None of that can be cut
/// short, so this bounds a batch beside an agent, and a batch of several items even in an idle store.
const MAX_JOURNALLED_WEIGHT: u64 = 64 << 20;

pub(crate) const TOO_LARGE: &str = "it is too large to change while an agent has the store open";
const NO_ROOM: &str = "there is too little free space";
const TOO_MANY_LOCKS: &str = "its family has more sessions than retain may open lock files; raise `ulimit -n`";
pub(crate) const STOPPED: &str = "the run was stopped";

/// Why a batch was not done. Nothing of it was.
pub(crate) enum BatchError<Item = FamilyIdx> {
    /// These items must be left, each for its reason; the others can be tried again.
    Skip(Vec<(Item, String)>),
    /// It cannot be done in one piece. Smaller batches will show whether an item is to blame.
    Split,
    Failed(Error),
}

impl<Item> From<Error> for BatchError<Item> {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl<Item> BatchError<Item> {
    /// Goes on only if no item has to be left.
    pub(crate) fn unless_empty(left: Vec<(Item, String)>) -> Result<(), Self> {
        if left.is_empty() { Ok(()) } else { Err(Self::Skip(left)) }
    }
}

/// How a list of work is divided.
pub(crate) struct RetryLoop<'a> {
    pub(crate) writer: &'a Writer<'a>,
    pub(crate) task: &'a str,
    /// How many times its weight a batch can need on the disk.
    pub(crate) disk_factor: u64,
    /// The most that a batch may weigh, even in an idle store.
    pub(crate) ceiling: u64,
    /// Whether the rest is left when the run is asked to stop.
    pub(crate) heeds_stop: bool,
}

impl<'a> RetryLoop<'a> {
    pub(crate) fn new(writer: &'a Writer, task: &'a str) -> Self {
        Self { writer, task, disk_factor: 3, ceiling: u64::MAX, heeds_stop: true }
    }

    /// Calls `attempt` with batches of `items`, each after its weight in bytes, until each is done or in `left` with a
    /// reason. An attempt does all of its batch or nothing.
    ///
    /// | an attempt ends in | with several items | with one |
    /// |---|---|---|
    /// | success | The next batch may be larger. | The same. |
    /// | `Skip` | The named items are left, and the others tried again: in halves, if the last attempt ended so too. | It is left. |
    /// | a side effect, or too many locks | The batch is halved. | It is left. |
    /// | a stop, or an agent that arrives | It is tried again as things are now. | The same. |
    /// | too little time | The batch is halved. | It gets twice the time once, and is then left. |
    /// | too little room | The batch is halved. | It is left, with all that are half as heavy or more. The run fails. |
    /// | any other error | The run ends. | The same. |
    pub(crate) fn run<Item: Copy + Ord>(
        &self,
        items: Vec<(Item, u64)>,
        left: &mut Vec<(Item, String)>,
        mut attempt: impl FnMut(&[Item], TxBudget) -> Result<(), BatchError<Item>>,
    ) -> Result<()> {
        let writer = self.writer;
        let monitor = &self.writer.host.monitor;
        let total = items.len() as u64;
        let mut queue = VecDeque::from(items);
        let (ceiling, max_shared) = match writer.has_wals() {
            true => (self.ceiling, MAX_SHARED_WEIGHT),
            false => (self.ceiling.min(MAX_JOURNALLED_WEIGHT), MAX_JOURNALLED_WEIGHT),
        };
        let mut budget = Budget::new(ceiling);
        // A family cannot be split, so one that runs out of time alone gets a second and longer transaction.
        let mut is_second_try = false;
        let mut was_skipped = false;
        let mut no_room = None;
        while let Some(&(_, next_weight)) = queue.front() {
            if self.heeds_stop && monitor.cancelled() {
                left.extend(because(STOPPED, queue));
                break;
            }
            monitor.progress(self.task, total - queue.len() as u64, total);
            let is_idle = writer.is_idle();
            // In a server only those who want the same rows wait, and a long transaction gives way to them.
            let may_take_long = writer.server().is_some();
            if !is_idle && !may_take_long && next_weight > max_shared {
                left.extend(because(TOO_LARGE, queue.pop_front()));
                continue;
            }
            let tx_budget = if is_idle || (may_take_long && is_second_try) {
                TxBudget::Idle
            } else {
                TxBudget::Shared(if is_second_try { TX_TIME * 2 } else { TX_TIME })
            };
            let fits_disk = writer.room()? / self.disk_factor;
            let allowed = if is_second_try { 0 } else { budget.at(tx_budget).min(fits_disk) };
            let (mut batch, weight) = take(&mut queue, allowed);

            let outcome = attempt(&batch.iter().map(|(item, _)| *item).collect::<Vec<_>>(), tx_budget);
            let is_short_of_room = fits_disk < weight.saturating_mul(2);
            let was_interrupted = matches!(outcome, Err(Failed(Interrupted)));
            if is_short_of_room || (is_idle && was_interrupted) {
                writer.empty_logs()?;
            }
            // Where items keep changing, only a short attempt gets through before the next one does.
            let is_skipped = matches!(outcome, Err(BatchError::Skip(_)));
            if std::mem::replace(&mut was_skipped, is_skipped) && is_skipped {
                budget.any = weight / 2;
            }
            // What is still in the batch afterwards is tried again.
            match outcome {
                Ok(()) => {
                    batch.clear();
                    budget.grow(tx_budget, weight, writer.last_tx());
                }
                Err(BatchError::Skip(dropped)) => left.extend(take_out(&mut batch, dropped)),
                Err(BatchError::Split) => budget.any = weight / 2,
                Err(Failed(Error::SideEffect(_))) if batch.len() > 1 => budget.any = weight / 2,
                Err(Failed(Error::SideEffect(why))) => left.extend(because(&why, batch.drain(..))),
                Err(Failed(error)) if lacks_descriptors(&error) => match batch.len() {
                    1 => left.extend(because(TOO_MANY_LOCKS, batch.drain(..))),
                    _ => budget.any = weight / 2,
                },
                // The batch is not to blame for a stop, nor for an agent that arrives.
                Err(Failed(Interrupted))
                    if (self.heeds_stop && monitor.cancelled()) || (is_idle && !writer.is_idle()) => {}
                Err(Failed(Interrupted | NoRoom(_))) if batch.len() > 1 => budget.shrink(tx_budget, weight),
                Err(Failed(Interrupted)) if !is_second_try => {}
                Err(Failed(error @ (Interrupted | NoRoom(_)))) if is_short_of_room || !was_interrupted => {
                    // Smaller items may still fit.
                    let error = if was_interrupted { NoRoom("the database's journal".to_owned()) } else { error };
                    let (larger, smaller): (VecDeque<_>, _) = queue.iter().partition(|(_, other)| other * 2 > weight);
                    left.extend(because(NO_ROOM, batch.drain(..).chain(larger)));
                    queue = smaller;
                    no_room = Some(error);
                }
                Err(Failed(Interrupted)) => left.extend(because(TOO_LARGE, batch.drain(..))),
                Err(Failed(error)) => return Err(error),
            }
            is_second_try = was_interrupted && batch.len() == 1 && is_idle == writer.is_idle();
            for item in batch.into_iter().rev() {
                queue.push_front(item);
            }
        }
        no_room.map_or(Ok(()), Err)
    }
}

/// How much the next batch may weigh, learnt from those before it.
struct Budget {
    /// For any batch.
    any: u64,
    /// For one beside an agent.
    shared: u64,
    ceiling: u64,
}

impl Budget {
    /// The part of a transaction's time that a batch is meant to fill.
    const AIM: f64 = 0.6;
    /// How many times heavier than the last a batch beside an agent may be.
    const MAX_GROWTH: f64 = 4.0;

    fn new(ceiling: u64) -> Self {
        Self { any: ceiling, shared: FIRST_SHARED_BATCH, ceiling }
    }

    fn at(&self, tx_budget: TxBudget) -> u64 {
        match tx_budget {
            TxBudget::Idle => self.any,
            TxBudget::Shared(_) => self.any.min(self.shared),
        }
    }

    /// A batch of this weight was done in the time that it `took`.
    fn grow(&mut self, tx_budget: TxBudget, weight: u64, took: Duration) {
        self.any = self.any.saturating_mul(2).min(self.ceiling);
        if let TxBudget::Shared(_) = tx_budget {
            let growth = (TX_TIME.as_secs_f64() * Self::AIM / took.as_secs_f64()).min(Self::MAX_GROWTH);
            self.shared = (weight.max(self.shared / 2) as f64 * growth) as u64;
        }
    }

    /// A batch of this weight ran out of time or of room.
    fn shrink(&mut self, tx_budget: TxBudget, weight: u64) {
        match tx_budget {
            TxBudget::Idle => self.any = weight / 2,
            TxBudget::Shared(_) => self.shared = weight / 2,
        }
    }
}

/// At least one item, and more while they weigh no more than `allowed`. Also gives their weight.
fn take<Item>(queue: &mut VecDeque<(Item, u64)>, allowed: u64) -> (Vec<(Item, u64)>, u64) {
    let (mut batch, mut total) = (Vec::new(), 0_u64);
    while let Some((item, weight)) =
        queue.pop_front_if(|(_, weight)| batch.is_empty() || total + (*weight).max(1) <= allowed)
    {
        total += weight.max(1);
        batch.push((item, weight));
    }
    (batch, total)
}

/// Takes the `dropped` items out of `batch`, and gives each back with one of its reasons.
fn take_out<Item: Copy + Ord>(batch: &mut Vec<(Item, u64)>, mut dropped: Vec<(Item, String)>) -> Vec<(Item, String)> {
    dropped.sort();
    dropped.dedup_by_key(|(item, _)| *item);
    batch.retain(|(item, _)| dropped.binary_search_by_key(item, |(item, _)| *item).is_err());
    dropped
}

fn because<Item>(why: &str, items: impl IntoIterator<Item = (Item, u64)>) -> impl Iterator<Item = (Item, String)> {
    items.into_iter().map(move |(item, _)| (item, why.to_owned()))
}
