//! A home with one store, on a disk and at a time that a test chooses.

use std::io;
use std::path::Path;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use retain_engine::Host;
use retain_engine::host::{Disk, Monitor};
use retain_synth::{OpenCode, Spec, Store, Zuno, opencode};
use tempfile::TempDir;

use super::low_disk::GIB;

pub(crate) const MIB: u64 = 1 << 20;
const START: Timestamp = Timestamp::constant(1_767_225_600, 0);

pub(crate) struct TestHome {
    pub(crate) home: TempDir,
    /// Two old sessions and a young one.
    pub(crate) zuno: Zuno,
}

impl TestHome {
    pub(crate) fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut zuno = Zuno::create(home.path(), 15, START).unwrap();
        for (name, days) in [("older", 200), ("old", 100), ("young", 10)] {
            zuno.add(Spec::new(name).days(days).messages(200)).unwrap();
        }
        zuno.close().unwrap();
        Self { home, zuno }
    }

    /// Adds a second store, which has redundant rows.
    pub(crate) fn add_opencode(&self) {
        let mut store = OpenCode::create(self.home.path(), opencode::Version::V1, START).unwrap();
        store.add(Spec::new("idle").days(10).messages(600)).unwrap();
        store.close().unwrap();
    }

    /// The host `hours` after the store was made, with `free` bytes of 100 GiB.
    pub(crate) fn host(&self, free: u64, hours: i64) -> Host {
        let home = self.home.path();
        let clock = START + SignedDuration::from_hours(hours);
        let env = [("HOME".into(), home.into()), ("PATH".into(), home.join("bin").into())];
        Host { monitor: Arc::new(Fixed(Disk { total: 100 * GIB, free })), ..Host::new(env, home.to_owned(), clock) }
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        retain_synth::Home::new(self.home.path(), START).put(name, text, 0).unwrap();
    }
}

struct Fixed(Disk);

impl Monitor for Fixed {
    fn disk(&self, _path: &Path) -> io::Result<Disk> {
        Ok(self.0)
    }
}
