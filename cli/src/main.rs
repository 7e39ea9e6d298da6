//! The `retain` command: parses its arguments, runs one command, and reports how that ended.

use std::process::ExitCode;

use clap::Parser;

mod commands;
mod context;
mod exit;
mod monitor;
mod policy_files;
mod render;
mod running;
mod serve;
mod starter;
mod unattended;

fn main() -> ExitCode {
    commands::Cli::parse().run().unwrap_or_else(exit::report).into()
}
