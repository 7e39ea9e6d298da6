//! The record of the last scheduled run, and what it says about the health of automatic cleanup.

use std::path::Path;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use retain_engine::Host;
use retain_engine::report::{Report, Totals};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::state_file::StateFile;
use crate::console::exit::{Exit, warn};
use crate::files::read::load_policy;
use crate::render::words::{duration, minute, shell_path};
use crate::run::outcome::failure_reason;

/// A daily run that is this late is missed; a weekend with the machine off is not.
const MAX_GAP: SignedDuration = SignedDuration::from_hours(3 * 24 + 6);

/// A run that the schedule started.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ScheduledRun {
    /// When it began.
    pub(crate) started: Timestamp,
    /// How it ended.
    pub(crate) outcome: Outcome,
    /// Why it failed or was refused.
    pub(crate) error: Option<String>,
    /// What it did.
    pub(crate) totals: Option<Totals>,
}

impl StateFile for ScheduledRun {
    // Apart from the answer, so that a run which ends after `auto off` cannot undo that.
    const FILE: &str = "last-run.json";
}

/// How a scheduled run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Outcome {
    /// It did its work.
    Done,
    /// It met an error.
    Failed,
    /// A safety gate said no.
    Refused,
    /// It is still running, or was stopped.
    Unfinished,
}

impl ScheduledRun {
    /// A sentence on why the run did not succeed, if it did not.
    fn problem(&self) -> Option<String> {
        let how = match self.outcome {
            Outcome::Done => return None,
            Outcome::Failed => "failed",
            Outcome::Refused => "was refused",
            Outcome::Unfinished => "has not finished",
        };
        let why = self.error.as_deref().unwrap_or("it is still running, or was stopped");
        Some(format!("the scheduled run of {} {how}: {why}", minute(self.started)))
    }
}

/// Records that a run has begun, so that one which is killed leaves a trace.
pub(super) fn record_start(host: &Host) {
    record(Outcome::Unfinished, None, None, host);
}

/// Records how a scheduled run ended.
pub(crate) fn record_end(applied: Result<&Report, &anyhow::Error>, host: &Host) {
    match applied {
        Ok(report) => {
            let why = failure_reason(report);
            record(if why.is_some() { Outcome::Failed } else { Outcome::Done }, why, Some(report.totals), host);
        }
        Err(error) => {
            let outcome = if Exit::of(error) == Exit::Refused { Outcome::Refused } else { Outcome::Failed };
            record(outcome, Some(format!("{error:#}")), None, host);
        }
    }
}

/// A disk too full for the record is no reason not to clean it.
fn record(outcome: Outcome, error: Option<String>, totals: Option<Totals>, host: &Host) {
    ScheduledRun { started: host.clock, outcome, error, totals }.save(host).unwrap_or_else(|error| warn(&error));
    // A schedule of 0.1 has no such link. If the home takes none, `auto on` has said so.
    drop(super::state_file::point_to_folder(host));
}

/// Fails if the schedule's policy has been moved or removed.
pub(crate) fn expect_policy(file: &Path) -> Result<()> {
    let remedy = "put it back, or run `retain auto on POLICY` with its new path";
    ensure!(file.try_exists().unwrap_or(true), "the policy `{}` is gone; {remedy}", file.display());
    Ok(())
}

/// Every problem with automatic cleanup, which has been on from `since`: its last run, its policy and missed runs.
pub(super) fn problem(
    since: Timestamp,
    policy: Option<&Path>,
    last: Option<&ScheduledRun>,
    now: Timestamp,
) -> Option<String> {
    let ending = last.and_then(ScheduledRun::problem);
    let is_new = |fault: &String| !ending.as_ref().is_some_and(|ending| ending.contains(fault));
    let fault = policy.and_then(policy_problem).filter(is_new);
    let missed_runs = missed_runs(last.map_or(since, |run| run.started), now);
    [ending, fault, missed_runs].into_iter().flatten().reduce(|all, next| format!("{all}. Also, {next}"))
}

/// Why the next run will fail to load its policy.
fn policy_problem(policy: &Path) -> Option<String> {
    if let Err(gone) = expect_policy(policy) {
        return Some(gone.to_string());
    }
    let is_broken = load_policy(policy).is_err();
    is_broken.then(|| format!("the policy no longer loads; `retain lint {}` says why", shell_path(policy)))
}

fn missed_runs(last_start: Timestamp, now: Timestamp) -> Option<String> {
    (now.duration_since(last_start) > MAX_GAP).then(|| {
        format!(
            "no scheduled run has happened for {}; `retain auto on` installs the schedule again",
            duration(now.duration_since(last_start))
        )
    })
}
