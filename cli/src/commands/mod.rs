//! The commands, one file each.

use anyhow::Result;
use clap::CommandFactory;
use jiff::Timestamp;
use retain_engine::syntax::parse_time;

use crate::args::help;
use crate::console::exit::{Exit, warn};
use crate::run::context::Context;

mod advise;
mod apply;
mod audit;
mod auto;
mod capture;
mod completions;
mod demo;
mod diff;
mod explain;
mod export;
mod fmt;
mod free;
mod init;
mod keep;
mod lint;
mod log;
mod ls;
mod man;
mod optimize;
mod plan;
mod prune;
mod restore;
mod rm;
mod schema;
mod search;
mod serve;
mod show;
mod status;
mod test;
mod trash;
mod unarchive;

const AFTER_HELP: &str = "\
Exit status: 0 done, 1 error or findings, 2 usage, 3 refused with nothing changed, \
4 `plan --check` found sessions to act on.";

/// Decide which of your coding agents' sessions stay and which go, with a preview and an undo.
#[derive(Debug, clap::Parser)]
#[command(name = "retain", version, after_help = AFTER_HELP, max_term_width = 100)]
#[command(help_template = help::template())]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Measure ages as of this time. With a future time, retain only previews.
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_time, display_order = 100)]
    now: Option<Timestamp>,
}

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
enum Command {
    Demo(demo::Args),
    Status(status::Args),
    Ls(ls::Args),
    Show(show::Args),
    Search(search::Args),
    Export(export::Args),
    Init(init::Args),
    Plan(plan::Args),
    Apply(apply::Args),
    Explain(explain::Args),
    Lint(lint::Args),
    Fmt(fmt::Args),
    Test(test::Args),
    Diff(diff::Args),
    Capture(capture::Args),
    Schema(schema::Args),
    Keep(keep::Args),
    Restore(restore::Args),
    Unarchive(unarchive::Args),
    Trash(trash::Args),
    Log(log::Args),
    Audit(audit::Args),
    Prune(prune::Args),
    Rm(rm::Args),
    Free(free::Args),
    Optimize(optimize::Args),
    Advise(advise::Args),
    Auto(auto::Args),
    Serve(serve::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Cli {
    pub(crate) fn run(self) -> Result<Exit> {
        // The advisor runs in start-up files, which it must never fail.
        let is_lenient = matches!(self.command, Command::Advise(_));
        match self.dispatch() {
            Err(error) if is_lenient => {
                warn(&error);
                Ok(Exit::Done)
            }
            exit => exit,
        }
    }

    fn dispatch(self) -> Result<Exit> {
        let context = Context::real(self.now)?;
        let exit = match self.command {
            Command::Demo(args) => demo::run(args, &context),
            Command::Status(args) => status::run(args, &context),
            Command::Ls(args) => ls::run(args, &context),
            Command::Show(args) => show::run(args, &context),
            Command::Search(args) => search::run(args, &context),
            Command::Export(args) => export::run(args, &context),
            Command::Init(args) => init::run(args, &context),
            Command::Plan(args) => plan::run(args, &context),
            Command::Apply(args) => apply::run(args, &context),
            Command::Explain(args) => explain::run(args, &context),
            Command::Lint(args) => lint::run(args, &context),
            Command::Fmt(args) => fmt::run(args, &context),
            Command::Test(args) => test::run(args, &context),
            Command::Diff(args) => diff::run(args, &context),
            Command::Capture(args) => capture::run(args, &context),
            Command::Schema(args) => schema::run(args, &context),
            Command::Keep(args) => keep::run(args, &context),
            Command::Restore(args) => restore::run(args, &context),
            Command::Unarchive(args) => unarchive::run(args, &context),
            Command::Trash(args) => trash::run(args, &context),
            Command::Audit(args) => audit::run(args, &context),
            Command::Log(args) => log::run(args, &context),
            Command::Prune(args) => prune::run(args, &context),
            Command::Rm(args) => rm::run(args, &context),
            Command::Free(args) => free::run(args, &context),
            Command::Optimize(args) => optimize::run(args, &context),
            Command::Advise(args) => advise::run(args, &context),
            Command::Auto(args) => auto::run(args, &context),
            Command::Serve(args) => serve::run(args, &context),
            Command::Completions(args) => completions::run(args, Self::command()),
            Command::Man(args) => man::run(args, Self::command()),
        };
        context.terminal.clear();
        exit
    }
}
