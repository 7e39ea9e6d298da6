//! When a disk counts as low, and how `trim` frees space there without removing a session.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use retain_engine::host::Disk;
use retain_engine::job::StoreStatus;
use retain_engine::syntax::quote;
use retain_engine::{Host, Job, kinds};
use schemars::JsonSchema;
use serde::Serialize;

use crate::render::words::{is_trivial, listed, size};

pub(crate) const GIB: u64 = 1 << 30;

/// Under 2 GiB free, or under both a tenth and 20 GiB. A file system that gives no size is not low.
pub(crate) fn is_low(Disk { total, free }: Disk) -> bool {
    total > 0 && (free < 2 * GIB || (free < 20 * GIB && free * 10 < total))
}

/// A disk that is low.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct LowDisk {
    /// A data directory on the disk that is low.
    pub(crate) path: String,
    /// The size of that disk.
    pub(crate) total_bytes: u64,
    /// What is free on it.
    pub(crate) free_bytes: u64,
}

impl LowDisk {
    /// Of the low disks that hold a store of `job`, the one with the least room. No database is opened.
    pub(crate) fn find(job: &Job, host: &Host) -> Option<Self> {
        let disks = job.locations().into_iter().filter_map(|store| Self::at(store.data, host));
        disks.min_by_key(|disk| disk.free_bytes)
    }

    fn at(folder: PathBuf, host: &Host) -> Option<Self> {
        let Disk { total, free } = host.disk(&folder).ok().filter(|disk| is_low(*disk))?;
        Some(Self { path: folder.to_string_lossy().into_owned(), total_bytes: total, free_bytes: free })
    }

    /// Whether `path` is on this disk.
    pub(crate) fn contains(&self, path: impl AsRef<Path>) -> bool {
        let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
        device(path.as_ref()) == device(self.path.as_ref())
    }

    /// Whether the disk is no longer low once `bytes` more are free.
    pub(crate) fn is_saved_by(&self, bytes: u64) -> bool {
        !is_low(Disk { total: self.total_bytes, free: self.free_bytes.saturating_add(bytes) })
    }

    /// A sentence on how full the disk is.
    pub(crate) fn describe(&self) -> String {
        format!("The disk that holds {} has {} free of {}.", self.path, size(self.free_bytes), size(self.total_bytes))
    }

    /// A sentence with the `retain free` after which the disk is no longer low.
    pub(crate) fn free_advice(&self) -> String {
        let enough = (self.total_bytes / 10).clamp(2 * GIB, 20 * GIB).min(self.total_bytes / 2);
        let lacking = enough.saturating_sub(self.free_bytes).max(1);
        let (unit, name) = if enough >= 2 * GIB { (GIB, "GiB") } else { (1 << 20, "MiB") };
        format!("`retain free {}{name}` makes room now, and deletes no session.", lacking.div_ceil(unit))
    }

    /// A sentence on what `trim` would drop from those of `stores` that are on this disk, if anything.
    pub(crate) fn trim_advice(&self, stores: &[StoreStatus]) -> Option<String> {
        let stores: Vec<_> =
            stores.iter().filter(|store| !is_trivial(store.redundant_bytes) && self.contains(&store.path)).collect();
        let bytes = size(stores.iter().map(|store| store.redundant_bytes).sum());
        let mut lines: Vec<_> =
            stores.iter().map(|store| format!("`store {} trim=\"1h\"`", quote(&store.name))).collect();
        lines.dedup();
        (!lines.is_empty()).then(|| {
            format!(
                "A policy with {} drops up to {bytes} of duplicate data and deletes no session. \
                 `retain optimize` then frees that space.",
                listed(&lines)
            )
        })
    }
}

/// Whether this built-in kind of store has redundant rows that `trim` drops.
pub(crate) fn can_trim(kind: &str) -> bool {
    kinds().iter().any(|known| known.trims && known.name == kind)
}
