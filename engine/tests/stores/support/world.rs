//! A scratch home, and the commands that can be run in it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use jiff::{SignedDuration, Timestamp};
use retain_engine::job::{Approval, Task};
use retain_engine::policy::compile;
use retain_engine::report::{Report, StoreReport, TrashEntry};
use retain_engine::session::{FactSet, Session};
use retain_engine::syntax::Source;
use retain_engine::{Host, Job, Result, Selection, kinds};
use retain_synth::{Home, inspect};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use tempfile::TempDir;

use super::{Watcher, only};

/// 2027-01-01T00:00:00Z.
pub(crate) const NOW: Timestamp = Timestamp::constant(1_798_761_600, 0);

pub(crate) type Tree = BTreeMap<PathBuf, inspect::Entry>;

/// A home whose stores the `store` lines in `stores` find. Clones share the folder.
#[derive(Clone)]
pub(crate) struct World {
    home: Home,
    pub(crate) stores: String,
    pub(crate) host: Host,
    /// The free space that a watched run is told of.
    pub(crate) free: Option<u64>,
    _folder: Option<Arc<TempDir>>,
}

/// Every folder of a home, and every file with its bytes and its time.
#[derive(PartialEq)]
pub(crate) struct Image(BTreeMap<PathBuf, Option<(Vec<u8>, SystemTime)>>);

impl Deref for World {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

impl World {
    pub(crate) fn new(stores: &str) -> Self {
        // Runs sync often, which costs nothing in memory.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let home = folder.path().canonicalize().unwrap().join("home");
        fs::create_dir(&home).unwrap();
        Self { _folder: Some(folder.into()), ..Self::at(&home, stores) }
    }

    pub(crate) fn of(kind: &str) -> Self {
        Self::new(&format!("store {kind:?}"))
    }

    pub(crate) fn at(home: &Path, stores: &str) -> Self {
        let host = Host {
            root: home.to_owned(),
            http: Arc::new(super::client::Client),
            ..Host::new([("HOME".into(), home.into())], home.to_owned(), NOW)
        };
        Self { home: Home::new(home, NOW), stores: stores.to_owned(), host, free: None, _folder: None }
    }

    /// A new folder beside the home.
    pub(crate) fn outside(&self, name: &str) -> PathBuf {
        let folder = self.path.with_file_name(name);
        fs::create_dir_all(&folder).unwrap();
        folder
    }

    /// Makes a symlink that is itself `days` old.
    pub(crate) fn link(&self, target: impl AsRef<Path>, link: impl AsRef<Path>, days: f64) {
        let then = Timespec { tv_sec: self.seconds(days) as i64, tv_nsec: 0 };
        std::os::unix::fs::symlink(target, &link).unwrap();
        let times = Timestamps { last_access: then, last_modification: then };
        utimensat(CWD, link.as_ref(), &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
    }

    pub(crate) fn with_stores(&self, stores: &str) -> Self {
        Self { stores: stores.to_owned(), ..self.clone() }
    }

    pub(crate) fn with_var(&self, name: &str, value: impl Into<std::ffi::OsString>) -> Self {
        let mut world = self.clone();
        world.host.env.insert(name.into(), value.into());
        world
    }

    pub(crate) fn working_in(&self, folder: &str) -> Self {
        Self { host: Host { cwd: self.path.join(folder), ..self.host.clone() }, ..self.clone() }
    }

    pub(crate) fn watched(&self, watcher: Arc<Watcher>) -> Self {
        let monitor = self.free.into_iter().fold(watcher, |watcher, free| watcher.and_free(move |_| free));
        Self { host: Host { monitor, ..self.host.clone() }, ..self.clone() }
    }

    /// The same home when the clock is `days` past [`NOW`].
    pub(crate) fn later(&self, days: i64) -> Self {
        let clock = NOW + SignedDuration::from_hours(24 * days);
        Self { host: Host { clock, now: clock, ..self.host.clone() }, ..self.clone() }
    }

    #[track_caller]
    pub(crate) fn job(&self, rules: &str) -> Job {
        let source = Source::new("policy.kdl", format!("{}\n{rules}\n", self.stores));
        Job::new(compile(&source, kinds()).unwrap(), Path::new("policy.kdl"), &self.host).unwrap()
    }

    pub(crate) fn preview(&self, rules: &str) -> Report {
        self.job(rules).plan(FactSet::default(), &self.host)
    }

    pub(crate) fn run(&self, rules: &str, task: &Task) -> Result<Report> {
        self.job(rules).begin(task, "test", &self.host)?.execute(Approval::default())
    }

    #[track_caller]
    pub(crate) fn plan(&self, rules: &str) -> StoreReport {
        only(self.preview(rules))
    }

    #[track_caller]
    pub(crate) fn apply(&self, rules: &str) -> StoreReport {
        only(self.run(rules, &Task::Apply).unwrap())
    }

    /// Runs a task that needs no rules.
    #[track_caller]
    pub(crate) fn perform(&self, task: &Task) -> StoreReport {
        only(self.run(super::KEEP, task).unwrap())
    }

    #[track_caller]
    pub(crate) fn restore_all(&self) -> StoreReport {
        self.perform(&Task::Restore(Selection::All))
    }

    pub(crate) fn restore(&self, id: &str) -> Result<Report> {
        self.run(super::KEEP, &Task::Restore(Selection::Ids([id.to_owned()].into())))
    }

    pub(crate) fn trash(&self) -> Vec<TrashEntry> {
        self.job(super::KEEP).trash(&self.host).into_iter().flat_map(|store| store.bundles).collect()
    }

    /// Every fact about one session.
    #[track_caller]
    pub(crate) fn facts(&self, id: &str) -> Session {
        let inventory = self.job(super::KEEP).judge(FactSet::ALL, &self.host).remove(0).unwrap().inventory;
        inventory.sessions[inventory.position(id).unwrap()].clone()
    }

    /// The content of the home, without retain's own state.
    pub(crate) fn tree(&self) -> Tree {
        inspect::tree(&self.path).unwrap()
    }

    /// Fails unless the home has this content, and shows only what differs.
    #[track_caller]
    pub(crate) fn assert_is(&self, expected: &Tree) {
        assert_eq!(inspect::differences(expected, &self.tree()), [""; 0]);
    }

    /// Every path below the home, retain's own included.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.path.clone()];
        let mut next = 0;
        while let Some(path) = paths.get(next).cloned() {
            if path.is_dir() && !path.is_symlink() {
                paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            }
            next += 1;
        }
        paths
    }

    pub(crate) fn image(&self) -> Image {
        let content = |path: &Path| (fs::read(path).unwrap(), path.metadata().unwrap().modified().unwrap());
        Image(self.paths().into_iter().map(|path| (path.clone(), path.is_file().then(|| content(&path)))).collect())
    }

    pub(crate) fn go_back_to(&self, image: &Image) {
        fs::remove_dir_all(&self.path).unwrap();
        for (path, file) in &image.0 {
            match file {
                None => fs::create_dir(path),
                Some((bytes, time)) => fs::write(path, bytes).and_then(|()| File::open(path)?.set_modified(*time)),
            }
            .unwrap();
        }
    }
}
