//! `retain optimize`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use retain_engine::job::Task;

use crate::args::run::RunArgs;
use crate::console::exit::Exit;
use crate::run::context::Context;

/// Shrink databases and their search indexes to free disk space. No session is changed.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// If the disk is too full, build the smaller copy in this folder on another disk. Stop the agent first.
    #[arg(long, value_name = "DIR")]
    via: Option<PathBuf>,
    #[command(flatten)]
    common: RunArgs,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    if let Some(via) = &args.via {
        ensure!(via.is_dir(), "`{}` is not a folder; give `--via` one on a disk with room", via.display());
    }
    args.common.perform(&Task::Optimize { via: args.via.map(|via| context.host.cwd.join(via)) }, "optimize", context)
}
