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
mod input;
mod monitor;
mod output;
mod policy_files;
mod render;
mod running;
mod serve;
mod starter;
mod unattended;

fn main() -> ExitCode {
    let words = arguments::names_first(&Cli::command(), std::env::args_os().collect());
    Cli::parse_from(words).run().unwrap_or_else(exit::report).into()
}
