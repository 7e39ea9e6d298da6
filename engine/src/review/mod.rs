//! The review loop: what a policy does to sessions that are given as data. No I/O.

mod overview;

pub use overview::{Amount, Bar, Overview};
