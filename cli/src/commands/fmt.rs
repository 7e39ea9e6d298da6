//! `retain fmt`

use std::path::Path;

use anyhow::Result;
use retain_engine::policy::format;
use retain_engine::report::REPORT_FORMAT;
use serde_json::json;

use crate::context::Context;
use crate::exit::{self, Exit};
use crate::files::write_text;
use crate::flags::FormatArg;
use crate::input::read_source;
use crate::policy_files::PathArgs;
use crate::render::patch;
use crate::render::style::{PLAIN, STRONG};
use crate::render::words::counted;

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

pub(super) fn run(args: Args, _: &Context) -> Result<Exit> {
    let (mut changed, mut unchanged, mut failed) = (Vec::new(), 0, 0);
    for file in args.paths.files()? {
        match reformat(&file, args.check) {
            Ok(Some(diff)) => changed.push((file.to_string_lossy().into_owned(), diff)),
            Ok(None) => unchanged += 1,
            Err(error) => {
                exit::report(error);
                failed += 1;
            }
        }
    }
    let files: Vec<_> = changed.iter().map(|(file, diff)| json!({"file": file, "diff": diff})).collect();
    let result = json!({
        "format": REPORT_FORMAT,
        "written": !args.check,
        "changed": files,
        "unchanged": unchanged,
        "failed": failed,
    });
    args.output.show(&result, |page| {
        for (file, diff) in &changed {
            page.labelled(0, STRONG, if args.check { "would format" } else { "formatted" }, file);
            patch::write(page, 2, if args.check { diff } else { "" });
        }
        let verb = if args.check { "to format" } else { "formatted" };
        page.paragraph(0, PLAIN, &format!("{} {verb}, {unchanged} unchanged.", counted(changed.len() as u64, "file")));
    })?;
    Ok(Exit::failed_if(failed > 0 || (args.check && !changed.is_empty())))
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
