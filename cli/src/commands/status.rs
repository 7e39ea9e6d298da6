//! `retain status`

use anyhow::Result;
use jiff::Timestamp;
use retain_engine::job::StoreStatus;
use retain_engine::kinds;
use retain_engine::report::REPORT_FORMAT;
use retain_engine::{Host, Job};
use serde::Serialize;

use crate::context::Context;
use crate::exit::{Exit, complain};
use crate::flags::{FormatArg, StoreArgs};
use crate::render::page::Page;
use crate::render::style::{FAINT, PLAIN};
use crate::render::{self, words};
use crate::unattended::{auto, show};

/// Show the stores, where their bytes are, and what the agents' own cleanup will take.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    stores: StoreArgs,
    #[command(flatten)]
    output: FormatArg,
}

#[derive(Serialize)]
struct Status {
    format: u32,
    now: Timestamp,
    stores: Vec<StoreStatus>,
    /// Stores that were looked for and are absent.
    notes: Vec<String>,
    /// What is wrong with the scheduled runs.
    auto_problem: Option<String>,
}

pub(super) fn run(args: Args, Context { host, terminal }: &Context) -> Result<Exit> {
    let job = args.stores.job(host)?;
    let stores = job.status(host);
    terminal.clear();
    let notes =
        if stores.is_empty() && job.notes().is_empty() { places_looked_in(host)? } else { job.notes().to_vec() };
    let status = Status { format: REPORT_FORMAT, now: host.now, stores, notes, auto_problem: auto::trouble(host) };
    args.output.show(&status, |page| {
        render::status::write(page, &status.stores, host.now);
        page.gap();
        for note in &status.notes {
            page.labelled(0, FAINT, "note", note);
        }
        next_step(page, &status, &args.stores);
        show::alarm(page, status.auto_problem.as_deref());
    })?;
    Ok(complain(status.stores.iter().filter_map(|store| Some((&*store.path, store.error.as_deref()?)))))
}

fn places_looked_in(host: &Host) -> Result<Vec<String>> {
    let all: Vec<_> = kinds().iter().map(|kind| kind.name.to_owned()).collect();
    Ok(Job::for_stores(&all, host)?.notes().to_vec())
}

fn next_step(page: &mut Page, status: &Status, stores: &StoreArgs) {
    page.gap();
    if status.stores.is_empty() {
        page.paragraph(0, PLAIN, "No store was found. `--store KIND=PATH` names one that is elsewhere.");
        page.suggest("To see retain at work on generated stores", "retain demo");
    } else if let Some(policy) = &stores.policy {
        page.suggest("To see what is due", &format!("retain plan {}", words::shell_word(&policy.to_string_lossy())));
    } else if status.stores.iter().all(|store| store.last_run.is_none()) {
        page.suggest("To write a first policy", &format!("retain init{}", stores.flags()));
    }
}
