//! The review loop: what a policy does to sessions that are given as data. No I/O.
//!
//! A [`Fixture`] holds the facts of real sessions, and a [`TestFile`] those of invented ones. Either is put under a
//! policy as a [`Scenario`], which decides with the code that `apply` runs. A [`Diff`] compares two scenarios.

mod audit;
mod blind_spots;
mod diff;
mod fixture;
mod overview;
mod pseudonyms;
mod scenario;
mod surroundings;
mod test_file;
mod test_run;

pub use audit::{Audit, AuditScope, ClockChange, Evidence, Fault, Gap, PolicyUse, Problem, Request, StoreHistory};
pub use diff::{Change, Diff, Direction, DirectionTotal, HoldChange, Outcome, Weakening};
pub use fixture::Fixture;
pub use overview::{Amount, Bar, Overview};
pub use pseudonyms::PERSONAL;
pub use scenario::Scenario;
pub use test_file::TestFile;
pub use test_run::{TestResult, TestRun};
