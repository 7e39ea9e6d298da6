//! The `retain` command: parses its arguments, runs one command, and reports how that ended.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::commands::Cli;

mod arguments;
mod commands;
mod context;
mod exit;
mod files;
mod flags;
mod git;
mod http;
mod input;
mod low_disk;
mod monitor;
mod output;
mod policy_files;
mod render;
mod running;
mod serve;
mod starter;
mod unattended;
mod usage;

fn main() -> ExitCode {
    let words = arguments::names_first(&Cli::command(), std::env::args_os().collect());
    let command = words.get(1).map(|name| name.to_string_lossy()).unwrap_or_default();
    let cli = Cli::try_parse_from(&words).unwrap_or_else(|error| usage::with_tip(error, &command).exit());
    cli.run().unwrap_or_else(exit::report).into()
}
