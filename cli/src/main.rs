//! The `retain` command: parses its arguments, runs one command, and reports how that ended.

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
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
    retain_engine::prepare_process();
    let commands = Cli::command();
    let words = args::order::subcommands_first(&commands, std::env::args_os().collect());
    let command = words.get(1).map(|name| name.to_string_lossy()).unwrap_or_default();
    let parsed = commands.try_get_matches_from(&words).and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches));
    let cli = parsed.unwrap_or_else(|error| {
        // The error quotes the word that is out of place, which may be the address of a database.
        let masked = words.iter().map(|word| mask_passwords(&word.to_string_lossy()));
        args::tips::with_tip(Cli::try_parse_from(masked).err().unwrap_or(error), &command).exit()
    });
    cli.run().unwrap_or_else(exit::report).into()
}
