//! The commands, one file each.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use retain_engine::Host;
use retain_engine::syntax::parse_time;

use crate::context::real_host;
use crate::exit::Exit;
use crate::monitor::Terminal;

mod apply;
mod plan;

/// Policy-as-code retention for the session stores of coding agents.
#[derive(Debug, clap::Parser)]
#[command(name = "retain", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Measure ages from this time, not the clock's. A future time changes nothing.
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_time)]
    now: Option<Timestamp>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    Plan(plan::Args),
    Apply(apply::Args),
}

/// What a command runs in.
pub(crate) struct Context {
    pub(crate) host: Host,
    /// The host's monitor.
    pub(crate) terminal: Arc<Terminal>,
}

impl Cli {
    pub(crate) fn run(self) -> Result<Exit> {
        let terminal = Arc::new(Terminal::default());
        let context = Context { host: Host { monitor: terminal.clone(), ..real_host(self.now)? }, terminal };
        let exit = match self.command {
            Command::Plan(args) => plan::run(args, &context),
            Command::Apply(args) => apply::run(args, &context),
        };
        context.terminal.clear();
        exit
    }
}
