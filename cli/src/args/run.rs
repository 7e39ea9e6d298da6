//! The flags of the commands that change stores.

use anyhow::Result;
use retain_engine::job::{Approval, RestoreSource, Task};
use retain_engine::{Host, Job, Selection};

use super::ids::whole_ids;
use super::shared::{FormatArg, StoreArgs};
use crate::console::exit::Exit;
use crate::run::context::Context;
use crate::run::gate::Gate;
use crate::run::outcome::print_outcome;

/// `--yes`
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct YesArg {
    /// Do not ask. Without a terminal, nothing changes unless this is given.
    #[arg(long, short)]
    pub(crate) yes: bool,
}

/// The flags of every command that changes stores and takes no policy.
#[derive(Debug, clap::Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) stores: StoreArgs,
    #[command(flatten)]
    pub(crate) consent: YesArg,
    #[command(flatten)]
    pub(crate) output: FormatArg,
}

impl RunArgs {
    /// Plans `task`, asks, does it, and prints what was done. `command` is what the receipt calls it.
    pub(crate) fn perform(&self, task: &Task, command: &str, context: &Context) -> Result<Exit> {
        let job = self.stores.job(&context.host)?;
        let task = &self.with_whole_ids(task, &job, &context.host)?;
        let run = job.begin(task, command, &context.host)?;
        let report = Gate::at_terminal(self.consent.yes, Approval::default(), context).execute(run)?;
        print_outcome(&report, self.output.format, &self.stores)
    }

    fn with_whole_ids(&self, task: &Task, job: &Job, host: &Host) -> Result<Task> {
        let mut task = task.clone();
        let destroys_unasked = self.consent.yes && matches!(task, Task::Purge(_));
        if let Task::RestoreFrom(Selection::Ids(ids), RestoreSource { from: Some(from), .. }) = &mut task {
            *ids = job.whole_ids_in(from, &Vec::from_iter(ids.iter().cloned()), host)?.into_iter().collect();
        } else if let Task::Restore(Selection::Ids(ids))
        | Task::RestoreFrom(Selection::Ids(ids), _)
        | Task::Unarchive(Selection::Ids(ids))
        | Task::Purge(Some(Selection::Ids(ids))) = &mut task
        {
            *ids = whole_ids(job, &Vec::from_iter(ids.iter().cloned()), destroys_unasked, host)?.into_iter().collect();
        }
        Ok(task)
    }
}
