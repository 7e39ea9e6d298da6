//! The `retain` binary, run as a user runs it. One file for each command.

#![allow(clippy::unwrap_used, reason = "a failed set-up fails its test")]

#[path = "../../../engine/tests/stores/support/skip.rs"]
mod support;
mod world;

mod action;
mod advise;
mod alerts;
mod apply;
mod audit;
mod auto;
mod bucket;
mod capture;
mod cron;
mod demo;
mod deploy;
mod diff;
mod docs;
mod erasure;
mod escape;
mod explain;
mod fmt;
mod free;
mod imports;
mod init;
mod lint;
mod log;
mod man;
mod metrics;
mod notify;
mod optimize;
mod plan;
mod policies;
mod prune;
mod restore;
mod rm;
mod schema;
mod serve;
mod sessions;
mod status;
mod terminal;
mod test;
mod trash;
mod unarchive;
mod usage;
