//! Works through a list in as few transactions as the agent and the disk allow.
//!
//! In an idle store with room that is one. Beside an agent, sizes adapt to how long the last turn took, since bytes
//! do not predict time.

use std::collections::VecDeque;

use super::writer::{Pace, Writer};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::store::rows::watch::TURN;

/// The weight of the first batch beside an agent.
const FIRST_SHARED_BATCH: u64 = 1 << 20;

/// More than this never fits a turn, and finding that out would itself keep the agent waiting.
const MAX_SHARED_WEIGHT: u64 = 256 << 20;

pub(crate) const TOO_LARGE: &str = "it is too large to change while an agent has the store open";
pub(crate) const STOPPED: &str = "the run was stopped";

/// What came of trying a batch.
pub(crate) enum Attempt {
    Done,
    /// Nothing was done. These items must be left, each for its reason; the others can be tried again.
    Without(Vec<(usize, String)>),
    /// Nothing was done, because of one of its items. Smaller batches will show which.
    Split,
}

/// A list of work.
pub(crate) struct Batches<'a> {
    pub(crate) writer: &'a Writer<'a>,
    pub(crate) host: &'a Host,
    pub(crate) task: &'a str,
    /// The bytes of each item.
    pub(crate) weights: Vec<u64>,
    /// How many times its weight a batch can need on the disk; 0 if it needs none.
    pub(crate) disk_factor: u64,
    /// The most that a batch may weigh, even in an idle store.
    pub(crate) ceiling: u64,
}

impl Batches<'_> {
    /// Calls `attempt` with the places of items until each is done or in `left`, with its reason.
    pub(crate) fn run(
        &self,
        left: &mut Vec<(usize, String)>,
        mut attempt: impl FnMut(&[usize], Pace) -> Result<Attempt>,
    ) -> Result<()> {
        let mut queue: VecDeque<_> = (0..self.weights.len()).collect();
        let (mut shared_budget, mut budget, mut has_failed_alone) = (FIRST_SHARED_BATCH, self.ceiling, false);
        while let Some(&first) = queue.front() {
            if self.host.monitor.cancelled() {
                left.extend(queue.into_iter().map(|item| (item, STOPPED.to_owned())));
                break;
            }
            self.host.monitor.progress(self.task, (self.weights.len() - queue.len()) as u64, self.weights.len() as u64);
            let is_idle = self.writer.is_idle();
            if !is_idle && self.weights[first] > MAX_SHARED_WEIGHT {
                left.extend(queue.pop_front().map(|item| (item, TOO_LARGE.to_owned())));
                continue;
            }
            let fits_disk = self.writer.room()?.checked_div(self.disk_factor).unwrap_or(u64::MAX);
            let allowed = if has_failed_alone {
                0
            } else {
                budget.min(fits_disk).min(if is_idle { u64::MAX } else { shared_budget })
            };
            let (batch, weight) = self.take(&mut queue, allowed);
            // A family cannot be split, so it gets a second and longer turn.
            let pace = if is_idle { Pace::Idle } else { Pace::Shared(if has_failed_alone { TURN * 2 } else { TURN }) };

            let outcome = attempt(&batch, pace);
            let is_short_of_room = fits_disk < weight.saturating_mul(2);
            let was_interrupted = matches!(outcome, Err(Error::Interrupted));
            if is_short_of_room || (is_idle && was_interrupted) {
                self.writer.empty_wals()?;
            }
            let mut again = batch;
            match outcome {
                Ok(Attempt::Done) => {
                    again.clear();
                    budget = budget.saturating_mul(2).min(self.ceiling);
                    if !is_idle {
                        let speed_up = (TURN.as_secs_f64() * 0.6 / self.writer.last_turn().as_secs_f64()).min(4.0);
                        shared_budget = (weight.max(shared_budget / 2) as f64 * speed_up) as u64;
                    }
                }
                Ok(Attempt::Without(mut dropped)) => {
                    dropped.sort();
                    dropped.dedup_by_key(|(item, _)| *item);
                    again.retain(|item| dropped.binary_search_by_key(item, |(item, _)| *item).is_err());
                    left.extend(dropped);
                }
                Err(Error::Interrupted) if self.host.monitor.cancelled() || (is_idle && !self.writer.is_idle()) => {}
                Ok(Attempt::Split) => budget = weight / 2,
                Err(Error::Interrupted | Error::NoRoom(_)) if again.len() > 1 => {
                    *if is_idle { &mut budget } else { &mut shared_budget } = weight / 2;
                }
                Err(Error::Interrupted) if !has_failed_alone => {}
                Err(Error::Interrupted) if is_short_of_room => {
                    return Err(Error::NoRoom("the database's journal".to_owned()));
                }
                Err(Error::Interrupted) => left.extend(again.drain(..).map(|item| (item, TOO_LARGE.to_owned()))),
                Err(error) => return Err(error),
            }
            has_failed_alone = was_interrupted && again.len() == 1 && is_idle == self.writer.is_idle();
            again.into_iter().rev().for_each(|item| queue.push_front(item));
        }
        Ok(())
    }

    /// At least one item, and more while they weigh no more than `allowed`.
    fn take(&self, queue: &mut VecDeque<usize>, allowed: u64) -> (Vec<usize>, u64) {
        let (mut batch, mut weight) = (Vec::new(), 0_u64);
        while let Some(item) =
            queue.pop_front_if(|item| batch.is_empty() || weight + self.weights[*item].max(1) <= allowed)
        {
            weight += self.weights[item].max(1);
            batch.push(item);
        }
        (batch, weight)
    }
}
