//! `retain completions`

use anyhow::Result;
use clap_complete::Shell;

use crate::args::shared::FormatArg;
use crate::console::exit::Exit;

/// Print the completion script for a shell.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The shell.
    shell: Shell,
    #[command(flatten)]
    output: FormatArg,
}

pub(super) fn run(args: Args, mut retain: clap::Command) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut retain, "retain", &mut script);
    args.output.show_text("script", &String::from_utf8(script)?)?;
    Ok(Exit::Done)
}
