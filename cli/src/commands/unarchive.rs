//! `retain unarchive`

use anyhow::Result;
use retain_engine::job::Task;

use crate::args::run::RunArgs;
use crate::args::selection::SelectionArgs;
use crate::console::exit::{Exit, Usage};
use crate::run::context::Context;

/// Bring sessions back from their agent's archive.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    which: SelectionArgs,
    #[command(flatten)]
    common: RunArgs,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let usage = || Usage("give session ids, `--run RUN` or `--all`; `retain log` lists the runs".into());
    args.common.perform(&Task::Unarchive(args.which.selection().ok_or_else(usage)?), "unarchive", context)
}
