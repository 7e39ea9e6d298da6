//! The server's run in progress, which can be watched and stopped, and the last one that it finished.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use anyhow::{Result, bail};
use jiff::Timestamp;
use retain_engine::host::{Disk, Monitor};
use retain_engine::job::{Approval, Task};
use retain_engine::report::Report;
use retain_engine::{Host, Job};
use schemars::JsonSchema;
use serde::Serialize;

use super::Server;
use super::endpoint::NoParameters;
use super::response::ApiError;
use crate::render::summary::shortfall;
use crate::run::gate::Gate;
use crate::run::outcome::failure_reason;

/// Mutations take turns, so there is at most one run in progress.
#[derive(Default)]
pub(super) struct Runs {
    /// It lapses when the run ends, however that ends.
    current: Mutex<Weak<Watcher>>,
    last: Mutex<Option<Finished>>,
}

/// A run that has ended.
#[derive(Clone)]
pub(super) struct Finished {
    pub(super) command: String,
    pub(super) started: Timestamp,
    pub(super) report: Arc<Report>,
    /// Why it did less than was agreed to.
    pub(super) shortfall: Vec<String>,
}

/// How far a run is.
#[derive(Clone, Default, Serialize, JsonSchema)]
pub(super) struct Progress {
    /// Whether there is a run.
    pub(super) running: bool,
    /// Whether it has been asked to stop.
    stopping: bool,
    /// What it is doing.
    task: String,
    /// How much of that is finished.
    done: u64,
    /// How much there is; 0 if that is not known.
    total: u64,
}

/// The monitor of one run.
struct Watcher {
    server: Arc<dyn Monitor>,
    progress: Mutex<Progress>,
    stop: AtomicBool,
}

impl Monitor for Watcher {
    fn progress(&self, task: &str, done: u64, total: u64) {
        *lock(&self.progress) = Progress { task: task.to_owned(), done, total, ..Progress::default() };
    }

    fn cancelled(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || self.server.cancelled()
    }

    fn disk(&self, path: &Path) -> io::Result<Disk> {
        self.server.disk(path)
    }
}

impl Runs {
    /// Makes `run` the run in progress, and then the last. It is an error if it does not finish.
    /// `agreed` is the preview that it carries out.
    pub(super) fn watch(
        &self,
        command: &str,
        agreed: Option<&Report>,
        host: &Host,
        run: impl FnOnce(&Host) -> Result<Report>,
    ) -> Result<Arc<Report>> {
        let server = Arc::clone(&host.monitor);
        let watcher = Arc::new(Watcher { server, progress: Mutex::default(), stop: AtomicBool::new(false) });
        *lock(&self.current) = Arc::downgrade(&watcher);
        let host = Host { monitor: watcher, ..host.clone() };
        let report = Arc::new(run(&host)?);
        let shortfall = agreed.map(|agreed| shortfall(agreed, &report)).unwrap_or_default();
        let finished =
            Finished { command: command.into(), started: host.clock, report: Arc::clone(&report), shortfall };
        *lock(&self.last) = Some(finished);
        if let Some(why) = failure_reason(&report) {
            bail!(ApiError::conflict("run_incomplete", format!("{why}; `retain log` shows what was done")));
        }
        Ok(report)
    }

    /// Plans `task` and carries it out, where that needs no approval.
    pub(super) fn perform(&self, job: &Job, task: &Task, command: &str, host: &Host) -> Result<Arc<Report>> {
        self.watch(command, None, host, |host| {
            Gate::agreed(Approval::default()).execute(job.begin(task, command, host)?)
        })
    }

    pub(super) fn progress(&self) -> Progress {
        let watcher = lock(&self.current).upgrade();
        watcher.map_or_else(Progress::default, |watcher| Progress {
            running: true,
            stopping: watcher.cancelled(),
            ..lock(&watcher.progress).clone()
        })
    }

    pub(super) fn last(&self) -> Option<Finished> {
        lock(&self.last).clone()
    }
}

pub(super) fn progress(server: &Server, _: &Host, NoParameters {}: NoParameters) -> Result<Progress> {
    Ok(server.runs.progress())
}

pub(super) fn stop(server: &Server, _: &Host, NoParameters {}: NoParameters) -> Result<Progress> {
    if let Some(watcher) = lock(&server.runs.current).upgrade() {
        watcher.stop.store(true, Ordering::Relaxed);
    }
    Ok(server.runs.progress())
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
