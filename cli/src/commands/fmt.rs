//! `retain fmt`

use std::path::Path;

use anyhow::Result;
use retain_engine::policy::format;
use retain_engine::report::REPORT_FORMAT;
use serde::Serialize;

use crate::args::paths::PathArgs;
use crate::args::shared::FormatArg;
use crate::console::exit::{self, Exit};
use crate::files::read::read_source;
use crate::files::write::write_text;
use crate::render::patch;
use crate::render::screen::Screen;
use crate::render::style::{PLAIN, STRONG};
use crate::render::words::counted;
use crate::run::context::Context;

/// Format policies and their tests. Comments and strings stay as they are.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// Change nothing: show what would change, and fail if anything would.
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    output: FormatArg,
}

#[derive(Default, Serialize)]
struct Formatted {
    format: u32,
    /// False with `--check`.
    written: bool,
    changed: Vec<Change>,
    unchanged: u64,
    failed: u64,
}

#[derive(Serialize)]
struct Change {
    file: String,
    diff: String,
}

pub(super) fn run(args: Args, _: &Context) -> Result<Exit> {
    let mut result = Formatted { format: REPORT_FORMAT, written: !args.check, ..Formatted::default() };
    for file in args.paths.files()? {
        match reformat(&file, args.check) {
            Ok(Some(diff)) => result.changed.push(Change { file: file.to_string_lossy().into_owned(), diff }),
            Ok(None) => result.unchanged += 1,
            Err(error) => {
                exit::report(error);
                result.failed += 1;
            }
        }
    }
    args.output.show(&result, |screen| write(screen, &result))?;
    Ok(Exit::failed_if(result.failed > 0 || (args.check && !result.changed.is_empty())))
}

fn write(screen: &mut Screen, Formatted { written, changed, unchanged, .. }: &Formatted) {
    for Change { file, diff } in changed {
        if *written {
            screen.labelled(0, STRONG, "formatted", file);
        } else {
            screen.labelled(0, STRONG, "would format", file);
            patch::write(screen, 2, diff);
        }
    }
    let verb = if *written { "formatted" } else { "to format" };
    screen.paragraph(0, PLAIN, &format!("{} {verb}, {unchanged} unchanged.", counted(changed.len() as u64, "file")));
}

/// The change that the file needs, if any.
fn reformat(file: &Path, is_check: bool) -> Result<Option<String>> {
    let source = read_source(file)?;
    let formatted = format(&source)?;
    if *formatted == **source.text() {
        return Ok(None);
    }
    if !is_check {
        write_text(file, &formatted)?;
    }
    Ok(Some(patch::unified(source.text(), &formatted)))
}
