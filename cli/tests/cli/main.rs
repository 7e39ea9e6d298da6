//! The `retain` binary, run as a user runs it. One file for each command.

#![allow(clippy::unwrap_used, reason = "a failed set-up fails its test")]

mod world;

mod advise;
mod apply;
mod auto;
mod demo;
mod docs;
mod init;
mod log;
mod man;
mod metrics;
mod notify;
mod optimize;
mod policies;
mod prune;
mod restore;
mod rm;
mod serve;
mod status;
mod terminal;
mod trash;
mod unarchive;
