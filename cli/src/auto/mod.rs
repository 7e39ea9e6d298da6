//! Automatic cleanup: when to offer it, the user's answer, its policy and its schedule.

pub(crate) mod advice;
pub(crate) mod answer;
pub(crate) mod last_run;
pub(crate) mod low_disk;
pub(crate) mod policy;
pub(crate) mod schedule;
pub(crate) mod starter;

mod state_file;
#[cfg(test)]
pub(crate) mod test_home;
