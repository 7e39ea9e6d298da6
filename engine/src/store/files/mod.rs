//! The files of a store: finding them, deciding whose they are, and removing them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{IfExists, Result};
use crate::fs::dir::{Dir, Meta, split};
use crate::fs::{FileType, RawPath};

pub(crate) mod aside;
pub(crate) mod claims;
pub(crate) mod listing;
pub(crate) mod locks;

/// Where a file or a folder of the store is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    /// A folder outside the data directory; `None` is the data directory, wherever that has been moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) root: Option<RawPath>,
    pub(crate) path: RawPath,
}

pub(crate) type PlaceKey<'a> = (Option<&'a OsStr>, &'a [u8]);

impl Place {
    pub(crate) fn absolute(&self, data: &Path) -> PathBuf {
        self.root.as_ref().map_or(data, |root| &root.0).join(&self.path.0)
    }

    pub(crate) fn is_outside(&self, data: &Path) -> bool {
        self.root.as_ref().is_some_and(|root| !root.0.starts_with(data))
    }

    pub(crate) fn name(&self) -> &OsStr {
        self.path.0.file_name().unwrap_or_default()
    }

    /// What a map of places knows it by. Hashing the bytes is much quicker than hashing a path's parts.
    pub(crate) fn key(&self) -> PlaceKey<'_> {
        (self.root.as_ref().map(|root| root.0.as_os_str()), self.path.0.as_os_str().as_encoded_bytes())
    }

    /// The key of each folder that it lies in, below its root.
    pub(crate) fn keys_of_folders(&self) -> impl Iterator<Item = PlaceKey<'_>> {
        let (root, path) = self.key();
        memchr::memchr_iter(b'/', path).map(move |end| (root, &path[..end]))
    }

    pub(crate) fn has_same_folder(&self, other: &Self) -> bool {
        self.root == other.root && self.path.0.parent() == other.path.0.parent()
    }

    pub(crate) fn open_root(&self, data: &Dir) -> Result<Dir> {
        match &self.root {
            Some(root) => Dir::open_for(&root.0, data.owner()),
            None => data.descend(Path::new("")),
        }
    }

    /// Opens the folder that it is in.
    pub(crate) fn open_folder(&self, data: &Dir) -> Result<Dir> {
        let (folder, _) = split(&self.path.0)?;
        if self.root.is_none() { data.descend(folder) } else { self.open_root(data)?.descend(folder) }
    }
}

/// How much is at a place, and how new it is. Folders themselves count for neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) bytes: u64,
    pub(crate) newest: Option<Timestamp>,
    /// What the disk gets back when it goes. Recovery has no need of that.
    #[serde(skip)]
    pub(crate) gain: u64,
}

impl From<Meta> for Extent {
    /// Of the one entry, without what is below it.
    fn from(meta: Meta) -> Self {
        match meta.kind {
            FileType::Directory => Self::default(),
            _ => Self { bytes: meta.bytes, newest: Some(meta.modified), gain: meta.gain() },
        }
    }
}

impl Extent {
    /// `None` if nothing is there. `on_link` is told where each symlink points.
    pub(crate) fn of(folder: &Dir, name: &OsStr, mut on_link: impl FnMut(PathBuf)) -> Result<Option<Self>> {
        let mut extent = None;
        folder.walk(name, &mut |entry| {
            let extent: &mut Self = extent.get_or_insert_default();
            let Self { bytes, newest, gain } = entry.meta.into();
            *extent = Self { bytes: extent.bytes + bytes, newest: extent.newest.max(newest), gain: extent.gain + gain };
            if entry.meta.kind == FileType::Symlink {
                on_link(entry.parent.link_target(entry.name)?);
            }
            Ok(())
        })?;
        Ok(extent)
    }
}

/// A file or a folder that a plan removes, as it was when the plan was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileToRemove {
    #[serde(flatten)]
    pub(crate) place: Place,
    #[serde(flatten)]
    pub(crate) extent: Extent,
    /// How many folders above it go too, once they are empty.
    pub(crate) tidy: usize,
    /// Whether its time says when the session was last used.
    pub(crate) shows_activity: bool,
}

/// How a [`FileToRemove`] item compares with the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileState {
    /// As planned, or with less in it.
    Unchanged,
    /// Written to since.
    Changed,
    Gone,
}

/// Looks at and removes items, keeping the last folder open: they come in runs from the same one.
pub(crate) struct Remover<'a> {
    data: &'a Dir,
    open: Option<(Place, Dir)>,
}

impl<'a> Remover<'a> {
    pub(crate) fn new(data: &'a Dir) -> Self {
        Self { data, open: None }
    }

    fn folder(&mut self, place: &Place) -> Result<Option<&Dir>> {
        if !self.open.as_ref().is_some_and(|(last, _)| last.has_same_folder(place)) {
            self.open = place.open_folder(self.data).if_exists()?.map(|folder| (place.clone(), folder));
        }
        Ok(self.open.as_ref().map(|(_, folder)| folder))
    }

    pub(crate) fn inspect(&mut self, item: &FileToRemove) -> Result<FileState> {
        let Some(folder) = self.folder(&item.place)? else { return Ok(FileState::Gone) };
        Ok(match Extent::of(folder, item.place.name(), drop)? {
            None => FileState::Gone,
            Some(now) if now.bytes <= item.extent.bytes && now.newest <= item.extent.newest => FileState::Unchanged,
            Some(_) => FileState::Changed,
        })
    }

    /// Whether an item is a folder that has lost files and gained none, as when its removal was interrupted.
    pub(crate) fn is_half_removed(&mut self, item: &FileToRemove) -> Result<bool> {
        let Some(folder) = self.folder(&item.place)? else { return Ok(false) };
        let name = item.place.name();
        Ok(folder.meta(name).if_exists()?.is_some_and(|meta| meta.kind == FileType::Directory)
            && Extent::of(folder, name, drop)?.map(|now| (now.bytes, now.newest))
                != Some((item.extent.bytes, item.extent.newest))
            && self.inspect(item)? == FileState::Unchanged)
    }

    /// Whether anything is at a place.
    pub(crate) fn finds(&mut self, place: &Place) -> Result<bool> {
        let Some(folder) = self.folder(place)? else { return Ok(false) };
        Ok(folder.meta(place.name()).if_exists()?.is_some())
    }

    /// Removes what is at a place, which the caller has just inspected.
    pub(crate) fn remove_inspected(&mut self, place: &Place) -> Result<()> {
        match self.folder(place)? {
            Some(folder) => folder.remove(place.name()),
            None => Ok(()),
        }
    }

    /// Removes an item unless it has been written to, and says how it was found.
    pub(crate) fn remove(&mut self, item: &FileToRemove) -> Result<FileState> {
        let found = self.inspect(item)?;
        if found == FileState::Unchanged {
            self.remove_inspected(&item.place)?;
        }
        Ok(found)
    }
}

/// Removes the folders that removing `items` has emptied.
pub(crate) fn tidy<'a>(data: &Dir, items: impl Iterator<Item = &'a FileToRemove>) {
    let mut folders = BTreeSet::new();
    for item in items.filter(|item| item.tidy > 0) {
        folders.extend(item.place.path.0.ancestors().skip(1).take(item.tidy).map(|path| (&item.place.root, path)));
    }
    for (root, path) in folders.into_iter().rev() {
        let place = Place { root: root.clone(), path: RawPath(path.to_owned()) };
        if let Ok(parent) = place.open_folder(data) {
            parent.remove_if_empty(place.name());
        }
    }
}

/// Runs `work`, whose parallel iterators read or unlink so many `files`. That waits on the disk, so where there are
/// many, more threads than cores pay.
pub(crate) fn with_io_threads<T: Send>(files: usize, work: impl FnOnce() -> T + Send) -> T {
    const THREADS: usize = 24;
    const MANY: usize = 500;
    match (files > MANY).then(|| rayon::ThreadPoolBuilder::new().num_threads(THREADS).build()) {
        Some(Ok(pool)) => pool.install(work),
        _ => work(),
    }
}
