//! Works through a list in as few transactions as the agent and the disk allow.
//!
//! In an idle store with room that is one. Beside an agent, sizes adapt to how long the last turn took, since bytes
//! do not predict time.

use std::collections::VecDeque;

use self::Setback::Failed;
use super::writer::{Pace, Writer};
use crate::error::Error::{Interrupted, NoRoom};
use crate::error::{Error, Result};
use crate::store::rows::watch::TURN;

/// The weight of the first batch beside an agent.
const FIRST_SHARED_BATCH: u64 = 1 << 20;

/// More than this never fits a turn, and finding that out would itself keep the agent waiting.
const MAX_SHARED_WEIGHT: u64 = 256 << 20;

pub(crate) const TOO_LARGE: &str = "it is too large to change while an agent has the store open";
const NO_ROOM: &str = "there is too little free space";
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
        let monitor = &self.writer.host.monitor;
        let mut queue: VecDeque<_> = (0..weights.len()).collect();
        let (mut shared_budget, mut budget, mut has_failed_alone) = (FIRST_SHARED_BATCH, self.ceiling, false);
        let mut no_room = None;
        while let Some(&first) = queue.front() {
            if monitor.cancelled() {
                left.extend(queue.into_iter().map(|item| (item, STOPPED.to_owned())));
                break;
            }
            monitor.progress(self.task, (weights.len() - queue.len()) as u64, weights.len() as u64);
            let is_idle = self.writer.is_idle();
            if !is_idle && weights[first] > MAX_SHARED_WEIGHT {
                left.extend(queue.pop_front().map(|item| (item, TOO_LARGE.to_owned())));
                continue;
            }
            let fits_disk = self.writer.room()? / self.disk_factor;
            let allowed = if has_failed_alone {
                0
            } else {
                budget.min(fits_disk).min(if is_idle { u64::MAX } else { shared_budget })
            };
            let (batch, weight) = take(&mut queue, &weights, allowed);
            // A family cannot be split, so it gets a second and longer turn.
            let pace = if is_idle { Pace::Idle } else { Pace::Shared(if has_failed_alone { TURN * 2 } else { TURN }) };

            let outcome = attempt(&batch, pace);
            let is_short_of_room = fits_disk < weight.saturating_mul(2);
            let was_interrupted = matches!(outcome, Err(Failed(Interrupted)));
            if is_short_of_room || (is_idle && was_interrupted) {
                self.writer.empty_wals()?;
            }
            let mut again = batch;
            match outcome {
                Ok(()) => {
                    again.clear();
                    budget = budget.saturating_mul(2).min(self.ceiling);
                    if !is_idle {
                        let speed_up = (TURN.as_secs_f64() * 0.6 / self.writer.last_turn().as_secs_f64()).min(4.0);
                        shared_budget = (weight.max(shared_budget / 2) as f64 * speed_up) as u64;
                    }
                }
                Err(Setback::Without(mut dropped)) => {
                    dropped.sort();
                    dropped.dedup_by_key(|(item, _)| *item);
                    again.retain(|item| dropped.binary_search_by_key(item, |(item, _)| *item).is_err());
                    left.extend(dropped);
                }
                Err(Failed(Interrupted)) if monitor.cancelled() || (is_idle && !self.writer.is_idle()) => {}
                Err(Setback::Split) => budget = weight / 2,
                Err(Failed(Interrupted | NoRoom(_))) if again.len() > 1 => {
                    *if is_idle { &mut budget } else { &mut shared_budget } = weight / 2;
                }
                Err(Failed(Interrupted)) if !has_failed_alone => {}
                Err(Failed(error @ (Interrupted | NoRoom(_)))) if is_short_of_room || !was_interrupted => {
                    // Smaller items may still fit.
                    let error = if was_interrupted { NoRoom("the database's journal".to_owned()) } else { error };
                    let (larger, smaller): (VecDeque<_>, _) =
                        queue.iter().partition(|item| weights[**item] * 2 > weight);
                    left.extend(again.drain(..).chain(larger).map(|item| (item, NO_ROOM.to_owned())));
                    (queue, no_room) = (smaller, Some(error));
                }
                Err(Failed(Interrupted)) => left.extend(again.drain(..).map(|item| (item, TOO_LARGE.to_owned()))),
                Err(Failed(error)) => return Err(error),
            }
            has_failed_alone = was_interrupted && again.len() == 1 && is_idle == self.writer.is_idle();
            again.into_iter().rev().for_each(|item| queue.push_front(item));
        }
        no_room.map_or(Ok(()), Err)
    }
}

/// At least one item, and more while they weigh no more than `allowed`.
fn take(queue: &mut VecDeque<usize>, weights: &[u64], allowed: u64) -> (Vec<usize>, u64) {
    let (mut batch, mut weight) = (Vec::new(), 0_u64);
    while let Some(item) = queue.pop_front_if(|item| batch.is_empty() || weight + weights[*item].max(1) <= allowed) {
        weight += weights[item].max(1);
        batch.push(item);
    }
    (batch, weight)
}
