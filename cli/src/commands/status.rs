//! `retain status`

use anyhow::Result;
use jiff::Timestamp;
use retain_engine::job::StoreStatus;
use retain_engine::report::REPORT_FORMAT;
use retain_engine::usual_kinds;
use retain_engine::{Host, Job};
use serde::Serialize;

use crate::args::shared::{Format, FormatArg, StoreArgs};
use crate::auto::answer;
use crate::auto::low_disk::LowDisk;
use crate::auto::starter::policy_here;
use crate::console::exit::{Exit, report_store_errors, report_store_errors_unless_shown};
use crate::render;
use crate::render::auto_status;
use crate::render::screen::Screen;
use crate::render::style::{PLAIN, WARNING};
use crate::render::words::shell_path;
use crate::run::context::Context;

/// Show the stores, what uses their space, and what the agents' own cleanup will delete.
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
    /// The fullest of the disks that hold a store and are low.
    low_disk: Option<LowDisk>,
    /// What is wrong with the scheduled runs.
    auto_problem: Option<String>,
}

pub(super) fn run(args: Args, Context { host, terminal }: &Context) -> Result<Exit> {
    let status = Status::of(&args.stores.job(host)?, host)?;
    terminal.clear();
    args.output.show(&status, |screen| write(screen, &status, &args.stores))?;
    let errors = status.stores.iter().filter_map(|store| Some((&*store.path, store.error.as_deref()?)));
    let has_shown_errors = args.output.format == Format::Table && render::status::is_in_full(&status.stores);
    Ok(if has_shown_errors { report_store_errors_unless_shown(errors) } else { report_store_errors(errors) })
}

impl Status {
    fn of(job: &Job, host: &Host) -> Result<Self> {
        let stores = job.status(host);
        let is_unexplained = stores.is_empty() && job.notes().is_empty();
        Ok(Self {
            format: REPORT_FORMAT,
            now: host.now,
            stores,
            notes: if is_unexplained { places_looked_in(host)? } else { job.notes().to_vec() },
            low_disk: LowDisk::find(job, host),
            auto_problem: answer::problem(host),
        })
    }
}

fn write(screen: &mut Screen, status: &Status, stores: &StoreArgs) {
    render::status::write(screen, &status.stores, status.now);
    screen.gap();
    screen.notes(&status.notes);
    next_step(screen, status, stores);
    if let Some(disk) = &status.low_disk {
        let sentences: Vec<_> =
            [disk.describe(), disk.free_advice()].into_iter().chain(disk.trim_advice(&status.stores)).collect();
        screen.gap();
        screen.labelled(0, WARNING, "Low disk", &sentences.join(" "));
    }
    auto_status::alarm(screen, status.auto_problem.as_deref());
}

fn places_looked_in(host: &Host) -> Result<Vec<String>> {
    let all: Vec<_> = usual_kinds().map(str::to_owned).collect();
    Ok(Job::for_stores(&all, host)?.notes().to_vec())
}

fn next_step(screen: &mut Screen, status: &Status, stores: &StoreArgs) {
    screen.gap();
    if status.stores.is_empty() {
        screen.paragraph(0, PLAIN, "No store was found. `--store KIND=PATH` names one that is elsewhere.");
        screen.suggest("To see retain at work on generated stores", "retain demo");
    } else if let Some(policy) = stores.policy.as_deref().or(policy_here()) {
        screen.suggest("To see what the policy would do", &format!("retain plan {}", shell_path(policy)));
    } else if status.stores.iter().all(|store| store.last_run.is_none()) {
        screen.suggest("To write a first policy", &format!("retain init{}", stores.flags()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auto::low_disk::GIB;
    use crate::auto::test_home::TestHome;

    #[test]
    fn a_low_disk_is_named_with_the_trim_that_would_help() {
        let home = TestHome::new();
        let shown = |free| {
            let host = home.host(free, 0);
            let status = Status::of(&Job::for_stores(&[], &host).unwrap(), &host).unwrap();
            let text = Screen::of(|screen| write(screen, &status, &StoreArgs::default()));
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        assert!(!shown(50 * GIB).contains("Low disk"));
        assert!(shown(GIB).ends_with("of 100.0 GiB. `retain free 9GiB` makes room now, and deletes no session."));
        home.add_opencode();
        assert!(shown(GIB).contains(r#"`store "opencode" trim="1h"` drops up to"#));
    }
}
