//! Works through a list in as few transactions as the agent and the disk allow.
//!
//! In an idle store with room that is one. Beside an agent, sizes adapt to how long the last turn took, since bytes
//! do not predict time.

use std::collections::VecDeque;
use std::time::Duration;

use self::Setback::Failed;
use super::writer::{Pace, Writer};
use crate::error::Error::{Interrupted, NoRoom};
use crate::error::{Error, Result};
use crate::store::files::locks::lacks_descriptors;
use crate::store::rows::watch::TURN;

/// The weight of the first batch beside an agent.
const FIRST_SHARED_BATCH: u64 = 1 << 20;

/// More than this never fits a turn, and finding that out would itself keep the agent waiting.
const MAX_SHARED_WEIGHT: u64 = 256 << 20;

/// Without a WAL, an agent also waits while a batch is read, and while one is synced or undone. None of that can be cut
/// short, so this bounds a batch beside an agent, and a batch of several items even in an idle store.
const MAX_JOURNALLED_WEIGHT: u64 = 64 << 20;

pub(crate) const TOO_LARGE: &str = "it is too large to change while an agent has the store open";
const NO_ROOM: &str = "there is too little free space";
const TOO_MANY_LOCKS: &str = "its family has more sessions than retain may open lock files; raise `ulimit -n`";
pub(crate) const STOPPED: &str = "the run was stopped";

/// Why a batch was not done. Nothing of it was.
pub(crate) enum Setback {
    /// These items must be left, each for its reason; the others can be tried again.
    Without(Vec<(usize, String)>),
    /// It cannot be done in one piece. Smaller batches will show whether an item is to blame.
    Split,
    Failed(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Setback {
    /// Goes on only if no item has to be left.
    pub(crate) fn unless_empty(left: Vec<(usize, String)>) -> Result<(), Self> {
        if left.is_empty() { Ok(()) } else { Err(Self::Without(left)) }
    }
}

/// How a list of work is divided.
pub(crate) struct Batches<'a> {
    pub(crate) writer: &'a Writer<'a>,
    pub(crate) task: &'a str,
    /// How many times its weight a batch can need on the disk.
    pub(crate) disk_factor: u64,
    /// The most that a batch may weigh, even in an idle store.
    pub(crate) ceiling: u64,
}

impl<'a> Batches<'a> {
    pub(crate) fn new(writer: &'a Writer, task: &'a str) -> Self {
        Self { writer, task, disk_factor: 3, ceiling: u64::MAX }
    }

    /// Calls `attempt` with places in `weights`, the bytes of each item, until each is done or in `left` with a reason.
    pub(crate) fn run(
        &self,
        weights: Vec<u64>,
        left: &mut Vec<(usize, String)>,
        mut attempt: impl FnMut(&[usize], Pace) -> Result<(), Setback>,
    ) -> Result<()> {
        let writer = self.writer;
        let monitor = &self.writer.host.monitor;
        let mut queue: VecDeque<_> = (0..weights.len()).collect();
        let (ceiling, max_shared) = match writer.has_wals {
            true => (self.ceiling, MAX_SHARED_WEIGHT),
            false => (self.ceiling.min(MAX_JOURNALLED_WEIGHT), MAX_JOURNALLED_WEIGHT),
        };
        let mut budget = Budget::new(ceiling);
        // A family cannot be split, so one that runs out of time alone gets a second and longer turn.
        let mut is_second_try = false;
        let mut no_room = None;
        while let Some(&first) = queue.front() {
            if monitor.cancelled() {
                left.extend(because(STOPPED, queue));
                break;
            }
            monitor.progress(self.task, (weights.len() - queue.len()) as u64, weights.len() as u64);
            let is_idle = writer.is_idle();
            if !is_idle && weights[first] > max_shared {
                left.extend(because(TOO_LARGE, queue.pop_front()));
                continue;
            }
            let pace = if is_idle { Pace::Idle } else { Pace::Shared(if is_second_try { TURN * 2 } else { TURN }) };
            let fits_disk = writer.room()? / self.disk_factor;
            let allowed = if is_second_try { 0 } else { budget.at(pace).min(fits_disk) };
            let (mut batch, weight) = take(&mut queue, &weights, allowed);

            let outcome = attempt(&batch, pace);
            let is_short_of_room = fits_disk < weight.saturating_mul(2);
            let was_interrupted = matches!(outcome, Err(Failed(Interrupted)));
            if is_short_of_room || (is_idle && was_interrupted) {
                writer.empty_wals()?;
            }
            // What is still in the batch afterwards is tried again.
            match outcome {
                Ok(()) => {
                    batch.clear();
                    budget.grow(pace, weight, writer.last_turn());
                }
                Err(Setback::Without(dropped)) => left.extend(take_out(&mut batch, dropped)),
                Err(Setback::Split) => budget.any = weight / 2,
                Err(Failed(error)) if lacks_descriptors(&error) => match batch.len() {
                    1 => left.extend(because(TOO_MANY_LOCKS, batch.drain(..))),
                    _ => budget.any = weight / 2,
                },
                // The batch is not to blame for a stop, nor for an agent that arrives.
                Err(Failed(Interrupted)) if monitor.cancelled() || (is_idle && !writer.is_idle()) => {}
                Err(Failed(Interrupted | NoRoom(_))) if batch.len() > 1 => budget.shrink(pace, weight),
                Err(Failed(Interrupted)) if !is_second_try => {}
                Err(Failed(error @ (Interrupted | NoRoom(_)))) if is_short_of_room || !was_interrupted => {
                    // Smaller items may still fit.
                    let error = if was_interrupted { NoRoom("the database's journal".to_owned()) } else { error };
                    let (larger, smaller): (VecDeque<_>, _) =
                        queue.iter().partition(|item| weights[**item] * 2 > weight);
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
    /// The part of a turn that a batch is meant to fill.
    const AIM: f64 = 0.6;
    /// How many times heavier than the last a batch beside an agent may be.
    const MAX_GROWTH: f64 = 4.0;

    fn new(ceiling: u64) -> Self {
        Self { any: ceiling, shared: FIRST_SHARED_BATCH, ceiling }
    }

    fn at(&self, pace: Pace) -> u64 {
        match pace {
            Pace::Idle => self.any,
            Pace::Shared(_) => self.any.min(self.shared),
        }
    }

    /// A batch of this weight was done in the time that it `took`.
    fn grow(&mut self, pace: Pace, weight: u64, took: Duration) {
        self.any = self.any.saturating_mul(2).min(self.ceiling);
        if let Pace::Shared(_) = pace {
            let growth = (TURN.as_secs_f64() * Self::AIM / took.as_secs_f64()).min(Self::MAX_GROWTH);
            self.shared = (weight.max(self.shared / 2) as f64 * growth) as u64;
        }
    }

    /// A batch of this weight ran out of time or of room.
    fn shrink(&mut self, pace: Pace, weight: u64) {
        match pace {
            Pace::Idle => self.any = weight / 2,
            Pace::Shared(_) => self.shared = weight / 2,
        }
    }
}

/// At least one item, and more while they weigh no more than `allowed`. Also gives their weight.
fn take(queue: &mut VecDeque<usize>, weights: &[u64], allowed: u64) -> (Vec<usize>, u64) {
    let (mut batch, mut weight) = (Vec::new(), 0_u64);
    while let Some(item) = queue.pop_front_if(|item| batch.is_empty() || weight + weights[*item].max(1) <= allowed) {
        weight += weights[item].max(1);
        batch.push(item);
    }
    (batch, weight)
}

/// Takes the `dropped` items out of `batch`, and gives each back with one of its reasons.
fn take_out(batch: &mut Vec<usize>, mut dropped: Vec<(usize, String)>) -> Vec<(usize, String)> {
    dropped.sort();
    dropped.dedup_by_key(|(item, _)| *item);
    batch.retain(|item| dropped.binary_search_by_key(item, |(item, _)| *item).is_err());
    dropped
}

fn because(why: &str, items: impl IntoIterator<Item = usize>) -> impl Iterator<Item = (usize, String)> {
    items.into_iter().map(move |item| (item, why.to_owned()))
}
