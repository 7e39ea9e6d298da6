//! The user's answer about automatic cleanup, and the schedule that goes with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use jiff::{SignedDuration, Timestamp};
use retain_engine::policy::{Destination, Notify};
use retain_engine::{Host, Refusal, may_be_unmounted};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::last_run::{self, ScheduledRun};
use super::policy::{AutoPolicy, starter_file};
use super::schedule::{self, Schedule, Scheduler};
use super::state_file::{self, FORMAT, StateFile};
use crate::console::exit::warn;
use crate::files::read::is_absent;
use crate::receipts;
use crate::run::gate::Gate;
use crate::run::http::PROXY_VARIABLES;
use crate::run::notify;

const SNOOZE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Whether the user wants automatic cleanup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum State {
    /// They have not said, or their snooze has ended.
    #[default]
    Unset,
    /// A policy is applied daily.
    On,
    /// No, and they are not asked again.
    Off,
    /// They are not asked for seven days.
    Later,
}

/// `auto.json`: the answer, and what a scheduled run needs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Record {
    state: State,
    since: Timestamp,
    /// The policy of the last `on`. It outlives `off`, so that the next `on` does not swap it for the default.
    policy: Option<PathBuf>,
    /// What `on` installed, until it has been removed.
    schedule: Option<Schedule>,
    /// `PATH` as it was, to find git and `notify` programs. It can be longer than a cron line may be.
    search_path: Option<String>,
    /// The variables of servers, proxies, webhooks and buckets as they were. They can hold a password,
    /// which a scheduler would show to other users.
    #[serde(default, rename = "proxies", skip_serializing_if = "BTreeMap::is_empty")]
    secrets: BTreeMap<String, String>,
}

impl StateFile for Record {
    const FILE: &str = state_file::ANSWER;
}

/// Where automatic cleanup stands.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Standing")]
pub(crate) struct AutoStatus {
    /// The format number.
    pub(crate) format: u32,
    /// The user's answer.
    pub(crate) state: State,
    /// When they gave it.
    pub(crate) since: Option<Timestamp>,
    /// When the snooze ends.
    pub(crate) until: Option<Timestamp>,
    /// The policy that is applied daily.
    pub(crate) policy: Option<PathBuf>,
    /// What starts it.
    pub(crate) schedule: Option<Schedule>,
    /// The last scheduled run.
    pub(crate) last_run: Option<ScheduledRun>,
    /// Set when that run did not succeed, none has happened for days, or the policy no longer loads.
    pub(crate) problem: Option<String>,
}

/// Where automatic cleanup stands at the host's `now`.
pub(crate) fn status(host: &Host) -> Result<AutoStatus> {
    let Record { state, since, policy, schedule, .. } = Record::load(host)?.unwrap_or_default();
    let unset = AutoStatus { format: FORMAT, schedule, ..AutoStatus::default() };
    let answered = AutoStatus { state, since: Some(since), ..unset.clone() };
    Ok(match state {
        State::Unset => unset,
        // Either way round, so that a snooze set by a wrong clock does not last for years.
        State::Later if host.now.duration_since(since).abs() >= SNOOZE => unset,
        State::Later => AutoStatus { until: since.checked_add(SNOOZE).ok(), ..answered },
        State::Off => answered,
        State::On => {
            let last_run = ScheduledRun::load(host)?;
            let problem = last_run::problem(since, policy.as_deref(), last_run.as_ref(), host.now);
            AutoStatus { policy, problem, last_run, ..answered }
        }
    })
}

/// The policy that `auto on` last recorded. Once cleanup is off, one whose file is shown to be gone is forgotten.
pub(super) fn recorded_policy(host: &Host) -> Result<Option<PathBuf>> {
    let Record { state, policy, .. } = Record::load(host)?.unwrap_or_default();
    // retain's own folder is empty without its policy.
    let starter = starter_file(host)?;
    let is_gone = |file: &Path| is_absent(file) && (file.parent() == starter.parent() || !may_be_unmounted(file));
    Ok(policy.filter(|file| state == State::On || !is_gone(file)))
}

/// Stops the question for seven days.
pub(crate) fn snooze(host: &Host) -> Result<()> {
    let before = Record::load(host)?.unwrap_or_default();
    if before.state == State::On {
        let why = "automatic cleanup is on, so there is nothing to postpone; `retain auto off` stops it";
        bail!(Refusal::Unsafe(why.into()));
    }
    Record { state: State::Later, since: host.now, ..before }.save(host)
}

/// Stops the question for good, and removes the schedule if one is on record.
pub(crate) fn turn_off(host: &Host) -> Result<()> {
    let Record { policy, schedule, .. } = Record::load(host)?.unwrap_or_default();
    let mut off = Record { state: State::Off, since: host.now, policy, schedule, ..Record::default() };
    off.save(host)?;
    let Some(schedule) = off.schedule.take() else { return Ok(()) };
    let stuck = "automatic cleanup is off and will remove nothing, but its schedule is still installed; \
                 run `retain auto off` again once this is fixed";
    schedule.remove(host).context(stuck)?;
    off.save(host)
}

/// Automatic cleanup that is ready to be turned on, once its first apply has succeeded.
pub(crate) struct PendingSchedule<'a> {
    cleanup: &'a AutoPolicy,
    pub(crate) schedule: Schedule,
    command: Vec<String>,
}

impl<'a> PendingSchedule<'a> {
    /// Finds what would stand in the way, while nothing has been changed.
    pub(crate) fn new(
        cleanup: &'a AutoPolicy,
        scheduler: Option<Scheduler>,
        gate: &Gate<'_>,
        host: &Host,
    ) -> Result<Self> {
        Self::prepare(cleanup, scheduler, host).inspect_err(|error| gate.notify_failure(&cleanup.job, error, host))
    }

    fn prepare(cleanup: &'a AutoPolicy, scheduler: Option<Scheduler>, host: &Host) -> Result<Self> {
        if let Some(current) = recorded_policy(host)?.filter(|current| cleanup.is_new && *current != cleanup.file) {
            bail!(
                "automatic cleanup has the policy `{}`; add the store there, or name another policy",
                current.display()
            );
        }
        cleanup.expect_readable_daily()?;
        let command = schedule::command(&cleanup.file, &cleanup.job, host)?;
        Ok(Self { cleanup, schedule: Schedule::choose(scheduler, &command, host)?, command })
    }

    /// Saves the policy, installs the schedule and records the answer.
    pub(crate) fn turn_on(self, host: &Host) -> Result<()> {
        let job = &self.cleanup.job;
        self.install(host).inspect_err(|error| notify::failure(job, error, host))
    }

    fn install(self, host: &Host) -> Result<()> {
        let mut before = Record::load(host)?.unwrap_or_default();
        if let Some(other) = before.schedule.take_if(|old| *old != self.schedule) {
            other.remove(host)?;
        }
        self.cleanup.save()?;
        // On record first, so that `off` finds whatever an install that fails halfway leaves.
        Record { schedule: Some(self.schedule.clone()), ..before }.save(host)?;
        // The home may be read-only, which is a reason to set the variable.
        state_file::point_to_folder(host).unwrap_or_else(|error| warn(&error));
        let failed = "the first run is done, but the schedule was not installed; `--scheduler` chooses another";
        self.schedule.install(&self.command, host).context(failed)?;
        ScheduledRun::forget(host)?;
        let text = |name: &str| host.var(name).map(|value| value.to_string_lossy().into_owned());
        let policy = self.cleanup.job.policy();
        let has_bucket = policy.receipts.iter().any(|place| matches!(place, Destination::Bucket { .. }));
        let of_policy = policy.notify.iter().filter_map(Notify::variable);
        let names = of_policy.chain(receipts::lasting_variables(host).filter(|_| has_bucket)).chain(PROXY_VARIABLES);
        let names = names.chain(self.cleanup.job.server_variables());
        let on = Record {
            state: State::On,
            since: host.clock,
            policy: Some(self.cleanup.file.clone()),
            schedule: Some(self.schedule),
            search_path: text("PATH"),
            secrets: names.filter_map(|name| Some((name.to_owned(), text(name)?))).collect(),
        };
        on.save(host)
    }
}

/// Records that the schedule has started a run, and gives its host. A schedule that outlives the consent is refused.
pub(crate) fn begin_scheduled(host: &Host) -> Result<Host> {
    let Some(answer) = Record::load(host)?.filter(|answer| answer.state == State::On) else {
        bail!(Refusal::Unsafe("automatic cleanup is not on; `retain auto on` turns it on".into()));
    };
    last_run::record_start(host);
    let mut host = host.clone();
    host.env.extend(answer.search_path.map(|path| ("PATH".into(), path.into())));
    host.env.extend(answer.secrets.into_iter().map(|(name, value)| (name.into(), value.into())));
    Ok(host)
}

/// What is wrong with automatic cleanup, a record that cannot be read included. Without a home there is none.
pub(crate) fn problem(host: &Host) -> Option<String> {
    Record::path(host).ok()?;
    status(host).map_or_else(|error| Some(format!("{error:#}")), |status| status.problem)
}
