//! The world outside the stores. The engine has no environment, clock or terminal but the [`Host`] that it is given.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{io, thread};

use jiff::Timestamp;

use crate::error::{Error, IoContext, Result};
use crate::fs::platform;

pub(crate) mod git;
pub(crate) mod homes;
mod http;

pub use http::{Http, Offline, Request, Response};

pub use crate::fs::Disk;

/// The machine and the moment that a command runs in.
#[derive(Clone)]
pub struct Host {
    /// The environment variables.
    pub env: BTreeMap<OsString, OsString>,
    /// The working directory.
    pub cwd: PathBuf,
    /// The folder that has the system's `etc`, where administrators put settings that bind every user.
    pub root: PathBuf,
    /// The real time.
    pub clock: Timestamp,
    /// The moment that ages are measured from: `--now`, or else the real time.
    pub now: Timestamp,
    /// Receives progress, and can cancel the run.
    pub monitor: Arc<dyn Monitor>,
    /// Sends the engine's few requests.
    pub http: Arc<dyn Http>,
}

/// Follows long work, and can stop it. Tests also use it to bring about faults.
pub trait Monitor: Send + Sync {
    /// `done` of `total` units of `task` are finished; `total` is 0 where it is not known.
    fn progress(&self, _task: &str, _done: u64, _total: u64) {}

    /// Whether the run should stop at the next safe point.
    fn cancelled(&self) -> bool {
        false
    }

    /// Called before each write. An error is handled as if the write had failed.
    fn before(&self, _step: Step) -> io::Result<()> {
        Ok(())
    }

    /// The size of the disk that holds `path`.
    fn disk(&self, path: &Path) -> io::Result<Disk> {
        platform::disk(path)
    }
}

/// A [`Monitor`] that only lets the work run.
pub struct Unwatched;

impl Monitor for Unwatched {}

/// A write that a run is about to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Saving holds, or what a later run must know.
    SaveState,
    /// Adding to the run's journal.
    Journal,
    /// Writing a bundle.
    WriteBundle,
    /// Taking a database's write lock.
    Lock,
    /// Changing rows, with the write lock held.
    ChangeRows,
    /// Committing.
    Commit,
    /// Giving a bundle its final name.
    PublishBundle,
    /// Moving a transcript aside, to see whether it is still written to.
    MoveAside,
    /// Removing a file, a folder or a bundle.
    Unlink,
    /// Putting a file back.
    RestoreFile,
    /// Building a compact copy of a database.
    Copy,
    /// Writing a compact copy back.
    WriteBack,
    /// Completing the run's record.
    Receipt,
}

impl Host {
    /// A host whose `now` is the real time, that nobody watches, and that has no network.
    pub fn new(env: impl IntoIterator<Item = (OsString, OsString)>, cwd: PathBuf, clock: Timestamp) -> Self {
        Self {
            env: env.into_iter().collect(),
            cwd,
            root: "/".into(),
            clock,
            now: clock,
            monitor: Arc::new(Unwatched),
            http: Arc::new(Offline),
        }
    }

    /// Whether `now` is in the future.
    pub fn is_forecast(&self) -> bool {
        self.now > self.clock
    }

    /// The machine's name.
    pub fn name(&self) -> String {
        platform::host_name()
    }

    /// A variable's value. A blank one counts as unset.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        let value = self.env.get(OsStr::new(name))?;
        (!value.as_encoded_bytes().trim_ascii().is_empty()).then_some(value)
    }

    /// A variable that names a path.
    pub fn path_var(&self, name: &str) -> Option<PathBuf> {
        self.var(name).map(|path| self.cwd.join(path))
    }

    /// The home directory. Only `HOME` names it, so that an emptied environment never reaches real stores.
    pub fn home(&self) -> Result<PathBuf> {
        self.path_var("HOME").ok_or_else(|| Error::Usage("`HOME` is not set; set it, or give the store's path".into()))
    }

    /// The folder that `variable` names, or else `default` in the home directory.
    pub fn folder(&self, variable: &str, default: &str) -> Result<PathBuf> {
        self.path_var(variable).map_or_else(|| Ok(self.home()?.join(default)), Ok)
    }

    /// The size of the disk that holds `path`.
    pub fn disk(&self, path: &Path) -> Result<Disk> {
        self.monitor.disk(path).io_context("measure the free space at", path)
    }

    /// What git prints in `folder`, or `None` if it fails. The error is for a git that cannot be started there.
    pub fn git(&self, folder: &Path, arguments: &[&str]) -> io::Result<Option<String>> {
        let mut git = Command::new("git");
        git.env_clear().envs(&self.env).current_dir(folder).args(arguments).stdin(Stdio::null());
        let output = git.output()?;
        Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
    }

    pub(crate) fn before(&self, step: Step, path: &Path) -> Result<()> {
        self.monitor.before(step).io_context("write", path)
    }
}

/// Runs `work` on each item at once. Unlike in rayon's pool, it may wait for a lock without starving other work.
pub(crate) fn in_threads<I: Send, T: Send>(items: impl IntoIterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    let mut items = items.into_iter();
    let first = items.next();
    thread::scope(|scope| {
        let others: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        let others = others.into_iter().map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        first.map(&work).into_iter().chain(others).collect()
    })
}
