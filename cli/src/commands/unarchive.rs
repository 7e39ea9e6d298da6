//! `retain unarchive`

use anyhow::Result;
use retain_engine::job::Task;

use super::selection::SelectionArgs;
use crate::context::Context;
use crate::exit::{Exit, Usage};
use crate::running::RunArgs;

/// Take sessions out of their agent's archive.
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
