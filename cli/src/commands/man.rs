//! `retain man`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use serde_json::json;

use crate::args::shared::FormatArg;
use crate::console::exit::Exit;
use crate::render::style::PLAIN;

/// Print the man page, or write one for every command.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Write a page for every command into this folder, such as `~/.local/share/man/man1`.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: FormatArg,
}

pub(super) fn run(args: Args, retain: clap::Command) -> Result<Exit> {
    if let Some(folder) = &args.out {
        let name = folder.to_string_lossy();
        let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(retain, folder));
        written.with_context(|| format!("cannot write into `{name}`"))?;
        let told = format!("Wrote the man pages into {name}.");
        args.output.show(&json!({ "folder": name }), |screen| screen.paragraph(0, PLAIN, &told))?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(retain).render(&mut page)?;
        args.output.show_text("page", &String::from_utf8(page)?)?;
    }
    Ok(Exit::Done)
}
