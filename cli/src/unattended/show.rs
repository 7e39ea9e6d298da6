//! Prints where automatic cleanup stands.

use anyhow::Result;
use retain_engine::Host;

use super::auto::{self, Standing, State};
use super::scheduled::ScheduledRun;
use crate::flags::{Format, FormatArg};
use crate::render::digest::tally;
use crate::render::page::Page;
use crate::render::style::{ERROR, PLAIN, STRONG, WARNING};
use crate::render::words::{minute, size};

/// What leads a problem with the scheduled runs, wherever it is shown.
pub(crate) const ALARM: &str = "AUTOMATIC CLEANUP NEEDS ATTENTION";

pub(crate) fn standing(format: Format, host: &Host) -> Result<()> {
    let standing = auto::standing(host)?;
    FormatArg { format }.show(&standing, |page| write(page, &standing))
}

fn write(page: &mut Page, standing: &Standing) {
    let headline = match (standing.state, standing.until) {
        (State::On, _) => "Automatic cleanup is on.".to_owned(),
        (State::Off, _) => "Automatic cleanup is off, and you will not be asked again.".to_owned(),
        (State::Later, Some(until)) => {
            format!("Automatic cleanup is not on. You will not be asked before {}.", minute(until))
        }
        _ => "Automatic cleanup is not on. `retain advise` offers it when the disk is low.".to_owned(),
    };
    page.paragraph(0, STRONG, &headline);
    if let Some(policy) = &standing.policy {
        page.labelled(2, PLAIN, "Policy", &page.path(&policy.to_string_lossy()));
    }
    match (&standing.schedule, standing.state) {
        (Some(schedule), State::On) => {
            page.labelled(2, PLAIN, "Schedule", &format!("daily, by {schedule}"));
            page.labelled(2, PLAIN, "Last run", &standing.last_run.as_ref().map_or("none yet".into(), last_run));
        }
        (Some(schedule), _) => {
            let left = format!("{schedule} may still be installed. It removes nothing; `retain auto off` takes it out");
            page.labelled(2, WARNING, "warning", &left);
        }
        (None, _) => {}
    }
    if standing.state != State::On {
        page.suggest("To turn it on, with your policy or a 90-day trash", "retain auto on [POLICY]");
    }
    alarm(page, standing.problem.as_deref());
}

pub(crate) fn alarm(page: &mut Page, problem: Option<&str>) {
    if let Some(problem) = problem {
        page.gap();
        page.labelled(0, ERROR, ALARM, problem);
    }
}

fn last_run(run: &ScheduledRun) -> String {
    let started = minute(run.started);
    match run.totals {
        Some(totals) => format!("{started}; {}, {} freed", tally(totals), size(totals.bytes_freed)),
        None => started,
    }
}
