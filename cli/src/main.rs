//! The `retain` command: parses its arguments, runs one command, and reports how that ended.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use retain_engine::syntax::mask_passwords;

use crate::commands::Cli;
use crate::console::exit;

mod args;
mod auto;
mod commands;
mod console;
mod files;
mod receipts;
mod render;
mod run;
mod serve;

fn main() -> ExitCode {
    let words = args::order::subcommands_first(&Cli::command(), std::env::args_os().collect());
    let command = words.get(1).map(|name| name.to_string_lossy()).unwrap_or_default();
    let cli = Cli::try_parse_from(&words).unwrap_or_else(|error| {
        // The error quotes the word that is out of place, which may be the address of a database.
        let masked = words.iter().map(|word| mask_passwords(&word.to_string_lossy()));
        args::tips::with_tip(Cli::try_parse_from(masked).err().unwrap_or(error), &command).exit()
    });
    cli.run().unwrap_or_else(exit::report).into()
}
