//! `retain restore`

use std::path::{Path, PathBuf};

use anyhow::Result;
use retain_engine::Selection;
use retain_engine::job::{PathMap, RestoreSource, Task};

use crate::args::run::RunArgs;
use crate::args::selection::SelectionArgs;
use crate::console::exit::{Exit, Usage};
use crate::run::context::Context;

/// Bring sessions back from the trash or the backups. Nothing is ever overwritten.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    which: SelectionArgs,
    /// Take the bundles from this folder, such as another machine's `.retain`. It is left as it is.
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
    /// Repoint the paths under OLD to NEW; may be repeated. Those under another home need no flag.
    #[arg(long = "map", value_name = "OLD=NEW", value_parser = parse_map)]
    maps: Vec<PathMap>,
    #[command(flatten)]
    common: RunArgs,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    // A path reaches the report, and an address may have a password.
    if args.from.as_ref().is_some_and(|from| from.to_string_lossy().contains("://")) {
        return Err(Usage("`--from` takes a folder; name a database with `--store KIND=URL`".into()).into());
    }
    let usage = || Usage("give session ids, `--run RUN` or `--all`; `retain trash list` shows the trash".into());
    let selection = args.which.selection().or(args.from.is_some().then_some(Selection::All)).ok_or_else(usage)?;
    args.common.perform(
        &Task::RestoreFrom(selection, RestoreSource { from: args.from, maps: args.maps }),
        "restore",
        context,
    )
}

fn parse_map(text: &str) -> Result<PathMap, &'static str> {
    let paths = text.split_once("=/").map(|(old, new)| PathMap { old: old.into(), new: Path::new("/").join(new) });
    paths.filter(|map| map.old.is_absolute()).ok_or("give two absolute paths, such as `/home/ana/src=/work`")
}
