//! Prints where automatic cleanup stands.

use anyhow::Result;
use retain_engine::Host;

use super::screen::Screen;
use super::sentences::tally;
use super::style::{ERROR, PLAIN, STRONG, WARNING};
use super::words::{is_trivial, minute, size};
use crate::args::shared::{Format, FormatArg};
use crate::auto::answer::{self, AutoStatus, State};
use crate::auto::last_run::ScheduledRun;

/// What leads a problem with the scheduled runs, wherever it is shown.
pub(crate) const ALARM: &str = "AUTOMATIC CLEANUP NEEDS ATTENTION";

pub(crate) fn print(format: Format, host: &Host) -> Result<()> {
    let status = answer::status(host)?;
    FormatArg { format }.show(&status, |screen| write(screen, &status))
}

fn write(screen: &mut Screen, status: &AutoStatus) {
    let headline = match (status.state, status.until) {
        (State::On, _) => "Automatic cleanup is on.".to_owned(),
        (State::Off, _) => "Automatic cleanup is off, and you will not be asked again.".to_owned(),
        (State::Later, Some(until)) => {
            format!("Automatic cleanup is not on. You will not be asked before {}.", minute(until))
        }
        _ => "Automatic cleanup is not on. `retain advise` offers it when the disk is low.".to_owned(),
    };
    screen.paragraph(0, STRONG, &headline);
    if let Some(policy) = &status.policy {
        screen.labelled(2, PLAIN, "Policy", &screen.path(&policy.to_string_lossy()));
    }
    match (&status.schedule, status.state) {
        (Some(schedule), State::On) => {
            screen.labelled(2, PLAIN, "Schedule", &format!("daily, by {schedule}"));
            screen.labelled(2, PLAIN, "Last run", &status.last_run.as_ref().map_or("none yet".into(), last_run));
        }
        (Some(schedule), _) => {
            let left =
                format!("{schedule} may still be installed. It deletes nothing, and `retain auto off` uninstalls it");
            screen.labelled(2, WARNING, "warning", &left);
        }
        (None, _) => {}
    }
    if status.state != State::On {
        screen.suggest(
            "To turn it on, with your policy or one that trashes sessions after 90 days",
            "retain auto on [POLICY]",
        );
    }
    alarm(screen, status.problem.as_deref());
}

pub(crate) fn alarm(screen: &mut Screen, problem: Option<&str>) {
    if let Some(problem) = problem {
        screen.gap();
        screen.labelled(0, ERROR, ALARM, problem);
    }
}

fn last_run(run: &ScheduledRun) -> String {
    let started = minute(run.started);
    match run.totals {
        Some(totals) if is_trivial(totals.bytes_freed) => format!("{started}; {}", tally(totals)),
        Some(totals) => format!("{started}; {}, {} removed", tally(totals), size(totals.bytes_freed)),
        None => started,
    }
}
