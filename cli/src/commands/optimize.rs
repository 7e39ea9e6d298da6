//! `retain optimize`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use retain_engine::job::Task;

use crate::args::run::RunArgs;
use crate::console::exit::Exit;
use crate::run::context::Context;

/// Merge search indexes and give free pages back to the disk. No session changes.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Build the compact copy in this folder on another disk, where this one is too full. Stop the agent first.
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
