//! The `retain` binary, run as a user runs it. One file for each command.

#![allow(clippy::unwrap_used, reason = "a failed set-up fails its test")]

mod world;

mod advise;
mod auto;
mod metrics;
mod notify;
mod policies;
mod serve;
