//! Has the user's own scheduler run one command every day.

mod cron;
mod launchd;
mod systemd;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fmt};

use anyhow::{Context as _, Result, ensure};
use retain_engine::{Host, Job};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A scheduled run gets these variables and those that locate stores. It gets no others, and so no secret.
const FOLDERS: [&str; 7] =
    ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// A kind of scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Scheduler {
    /// A systemd user timer.
    Systemd,
    /// A launchd agent.
    Launchd,
    /// A line in the user's crontab.
    Cron,
}

impl Scheduler {
    /// The scheduler that this system has.
    fn native(host: &Host) -> Self {
        if cfg!(target_os = "macos") {
            Self::Launchd
        } else if systemd::expect_running(host).is_ok() {
            Self::Systemd
        } else {
            Self::Cron
        }
    }
}

/// Where a daily run is installed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "scheduler", rename_all = "kebab-case")]
pub(crate) enum Schedule {
    /// A systemd user timer.
    Systemd {
        /// The folder of its units.
        folder: PathBuf,
    },
    /// A launchd agent.
    Launchd {
        /// The folder of its property list.
        folder: PathBuf,
    },
    /// A line in the user's crontab.
    Cron,
}

impl Schedule {
    /// The schedule for `command` with `scheduler`, or with the one that this system has. Nothing is changed.
    pub(super) fn choose(scheduler: Option<Scheduler>, command: &[String], host: &Host) -> Result<Self> {
        let usable = match scheduler.unwrap_or_else(|| Scheduler::native(host)) {
            Scheduler::Systemd => systemd::prepare(host).map(|folder| Self::Systemd { folder }),
            Scheduler::Launchd => launchd::prepare(host).map(|folder| Self::Launchd { folder }),
            Scheduler::Cron => cron::prepare(command, host).map(|()| Self::Cron),
        };
        usable.context("no daily run can be scheduled here; have your own scheduler run `retain apply POLICY --yes`")
    }

    /// Installs the daily run in place of an earlier one, and checks that the scheduler has it: some fail with status 0.
    pub(super) fn install(&self, command: &[String], host: &Host) -> Result<()> {
        match self {
            Self::Systemd { folder } => systemd::install(folder, command, host),
            Self::Launchd { folder } => launchd::install(folder, command, host),
            Self::Cron => cron::set(Some(command), host),
        }
    }

    pub(super) fn remove(&self, host: &Host) -> Result<()> {
        match self {
            Self::Systemd { folder } => systemd::remove(folder, host),
            Self::Launchd { folder } => launchd::remove(folder, host),
            Self::Cron => cron::set(None, host),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Systemd { .. } => write!(out, "the systemd user timer {}", systemd::TIMER),
            Self::Launchd { .. } => write!(out, "the launchd agent {}", launchd::LABEL),
            Self::Cron => write!(out, "a line in your crontab"),
        }
    }
}

/// The words of a daily run. `env -i` makes it find the stores that were previewed, whatever the scheduler sets.
pub(super) fn command(policy: &Path, job: &Job, host: &Host) -> Result<Vec<String>> {
    let text = |word: &OsStr| {
        let text = word.to_str().filter(|text| !text.contains(|c: char| c.is_control() && !"\t\n".contains(c)));
        text.map(str::to_owned).with_context(|| format!("a scheduler cannot be given {word:?}; rename it"))
    };
    let mut variables = job.store_variables(host);
    variables.extend(FOLDERS.into_iter().filter_map(|name| Some((name.into(), host.path_var(name)?.into()))));
    let mut words = vec!["/usr/bin/env".to_owned(), "-i".to_owned()];
    for (name, value) in variables {
        words.push(format!("{name}={}", text(&value)?));
    }
    let program = text(own_program(host)?.as_os_str())?;
    ensure!(!program.contains('='), "`{program}` cannot be scheduled; install it in a folder with no `=` in its path");
    words.extend([program, "apply".into(), text(policy.as_os_str())?, "--yes".into(), "--scheduled".into()]);
    Ok(words)
}

/// This program, by its name on `PATH` if it has one: a package manager's symlink outlives the version it points to.
fn own_program(host: &Host) -> Result<PathBuf> {
    let real = env::current_exe().and_then(|path| path.canonicalize()).context("cannot find retain's own path")?;
    let mut on_path = host.var("PATH").into_iter().flat_map(env::split_paths).map(|folder| folder.join("retain"));
    Ok(on_path.find(|path| path.is_absolute() && path.canonicalize().is_ok_and(|path| path == real)).unwrap_or(real))
}

/// Runs a scheduler's own command, in the locale whose messages are known.
fn run_program(program: &str, arguments: &[&str], input: &[u8], host: &Host) -> Result<Output> {
    let run = || -> io::Result<_> {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&host.env).env("LC_ALL", "C");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        // If it ends without reading, its own words say why.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input));
        child.wait_with_output()
    };
    run().with_context(|| format!("cannot run `{program}`"))
}

/// Runs a scheduler's command, and fails unless it exits with 0.
fn run_checked(program: &str, arguments: &[&str], input: &[u8], host: &Host) -> Result<()> {
    let Output { status, stderr, .. } = run_program(program, arguments, input, host)?;
    let said = String::from_utf8_lossy(&stderr);
    ensure!(status.success(), "`{program} {}` ended with {status}: {}", arguments.join(" "), said.trim());
    Ok(())
}
