//! Running with nobody watching: asking for consent, the schedule, and telling others how runs went.

pub(crate) mod advice;
pub(crate) mod auto;
pub(crate) mod cleanup;
pub(crate) mod metrics;
pub(crate) mod notify;
pub(crate) mod schedule;
pub(crate) mod scheduled;
pub(crate) mod show;

#[cfg(test)]
pub(crate) mod scratch;

mod memory;
