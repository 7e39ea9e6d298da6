//! Puts a bundle's files back, each under a temporary name first, and never over anything.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rayon::prelude::*;
use tar::{EntryType, Header};

use super::CHUNK;
use super::repoint::{Move, Repointing};
use crate::apply::StoreRun;
use crate::error::{Error, IfExists, IoContext, Result};
use crate::fs::dir::{Dir, split};
use crate::fs::{FileType, RawPath, platform, set_mode};
use crate::host::Step;
use crate::rows::{EDITS_FOLDER, ROWS_FOLDER, VALUES_FOLDER};
use crate::session::Session;
use crate::state::bundle::{self, BundleEntry, BundledItem};
use crate::state::damaged;
use crate::state::trash::Bundle;
use crate::store::files::Place;
use crate::store::records::moved::MovedProjects;

/// From this many bundles on, one flush of the disk is faster than one for each file.
const WORTH_ONE_FLUSH: usize = 32;

/// Finds where each entry of a bundle belongs. Entries come in the order of the manifest's items.
pub(super) struct Destinations<'a> {
    data: &'a Dir,
    items: &'a [BundledItem],
    repointing: &'a Repointing,
    projects: MovedProjects<'a>,
    current: usize,
}

/// Where an entry belongs.
struct Destination<'a> {
    item: &'a BundledItem,
    /// `None` if it is outside the data directory, and cannot be reached.
    root: Option<Dir>,
    path: PathBuf,
    /// What changes its records, if anything does.
    moved: Option<&'a MovedProjects<'a>>,
}

impl Destination<'_> {
    /// Whether `file`, of this many `bytes`, is what `entry` would put here.
    fn matches(&self, entry: &mut BundleEntry, file: File, bytes: u64) -> io::Result<bool> {
        match self.moved {
            Some(moved) => bundle::same_content(moved.rewritten(BufReader::new(entry)), file),
            None => Ok(bytes == entry.size() && bundle::same_content(entry, file)?),
        }
    }

    fn write(&self, entry: &mut BundleEntry, file: &mut File) -> io::Result<u64> {
        let size = entry.header().size()?;
        match self.moved {
            Some(moved) => io::copy(&mut moved.rewritten(BufReader::new(entry)), file),
            None => io::copy(&mut bundle::buffered(entry, size), file),
        }
    }
}

impl<'a> Destinations<'a> {
    pub(super) fn new(store_run: &'a StoreRun, bundle: &'a Bundle, repointing: &'a Repointing) -> Self {
        let projects = bundle.manifest.sessions.iter().flat_map(Session::projects).filter_map(|old| {
            let new = repointing.root(&RawPath(PathBuf::from(&*old))).0;
            Some((old.to_string(), new.to_str()?.to_owned()))
        });
        let projects = MovedProjects::new(&store_run.located.store.layout, projects);
        Self { data: &store_run.state.data, items: &bundle.manifest.items, repointing, projects, current: 0 }
    }

    fn find(&mut self, entry: &Path) -> Result<Destination<'_>> {
        for (index, item) in self.items.iter().enumerate().skip(self.current) {
            if let Ok(path) = entry.strip_prefix(item.prefix(index))
                && path.starts_with(&item.place.path.0)
            {
                self.current = index;
                let root = item.place.root.as_ref().map(|root| self.repointing.root(root));
                let place = Place { root, path: RawPath(self.projects.inside(&self.repointing.inside(path))) };
                let moved = self.projects.rewrites(path).then_some(&self.projects);
                return Ok(Destination { item, root: place.open_root(self.data).ok(), path: place.path.0, moved });
            }
        }
        Err(damaged("the bundle", format!("its manifest does not list `{}`", entry.display())))
    }

    /// Fails if something else is where an entry belongs. Gives the place, if the entry cannot go there and the
    /// rest of its bundle can.
    pub(super) fn check(&mut self, name: &Path, entry: &mut BundleEntry) -> Result<Option<String>> {
        let to = self.find(name)?;
        let Destination { item, root, path, .. } = &to;
        let Some(root) = root else {
            return Ok(item.place.root.as_ref().map(|root| root.0.to_string_lossy().into_owned()));
        };
        let (folder, name) = split(path)?;
        let Some(folder) = root.descend(folder).if_exists()? else { return Ok(None) };
        let is_taken = folder.meta(name).if_exists()?.is_some() && !is_in_place(&folder, name, &to, entry)?;
        Ok(is_taken.then(|| folder.path().join(name).to_string_lossy().into_owned()))
    }
}

/// Whether what is called `name` in `folder` stands for a bundle's entry. If not, that is an error, unless the entry is
/// shared: the other sessions' file must not keep this one from coming back.
fn is_in_place(folder: &Dir, name: &OsStr, to: &Destination, entry: &mut BundleEntry) -> Result<bool> {
    let (found, path) = (folder.meta(name)?, folder.path().join(name));
    // The agent goes on writing in a shared repository of snapshots. What it holds is in its objects and references.
    let may_change = || {
        let top: PathBuf = to.path.iter().take(to.item.place.path.0.iter().count()).collect();
        let is_in = |part: &str| to.path.starts_with(top.join(part));
        let is_content = ["objects", "refs", "packed-refs"].into_iter().any(is_in) && !is_in("objects/info");
        let root = to.root.as_ref().filter(|_| to.item.shared && top != to.path && !is_content);
        root.map_or(Ok(false), |root| root.descend(&top.join("objects")).if_exists().map(|objects| objects.is_some()))
    };
    let is_same = match (entry.header().entry_type(), found.kind) {
        (EntryType::Directory, FileType::Directory) => true,
        (EntryType::Regular, FileType::RegularFile) if found.bytes > 0 && may_change()? => true,
        (EntryType::Symlink, FileType::Symlink) => {
            matches!((entry.link_name(), folder.link_target(name)), (Ok(Some(ours)), Ok(theirs)) if ours == theirs)
        }
        (EntryType::Regular, FileType::RegularFile) => {
            to.matches(entry, folder.open_file(name)?.0, found.bytes).io_context("read", &path)?
        }
        _ => false,
    };
    if is_same || (to.item.shared && !entry.header().entry_type().is_dir()) {
        Ok(is_same)
    } else {
        Err(Error::Conflict(format!("`{}` is in the way", path.display())))
    }
}

/// Writes the files of a batch of bundles, and makes them durable.
pub(super) fn unpack_all(store_run: &StoreRun, bundles: &[&Bundle], moved: &Move) -> Result<()> {
    let syncs_at_once = bundles.len() >= WORTH_ONE_FLUSH && platform::CAN_SYNC_FILE_SYSTEM;
    let unpacker = Unpacker { store_run, syncs_at_once };
    let unpack = |bundle: &Bundle| unpacker.unpack(bundle, &moved.of(&bundle.manifest));
    // Of a file that several bundles have, the first copy counts, so those bundles take turns.
    let with_files = bundles.iter().copied().filter(|bundle| !bundle.manifest.items.is_empty());
    let (sharing, others): (Vec<_>, Vec<_>) =
        with_files.partition(|bundle| bundle.manifest.items.iter().any(|item| item.shared));
    sharing.into_iter().try_for_each(unpack)?;
    others.into_par_iter().with_min_len(CHUNK).try_for_each(unpack)?;
    if syncs_at_once { store_run.state.data.sync_file_system() } else { Ok(()) }
}

/// What the file `name` is called until it is whole. The next attempt finds it under the same name.
fn draft_name(name: &OsStr) -> String {
    format!(".{}.retain-restoring", &blake3::hash(name.as_encoded_bytes()).to_hex()[..16])
}

struct Unpacker<'a> {
    store_run: &'a StoreRun<'a>,
    syncs_at_once: bool,
}

impl Unpacker<'_> {
    fn unpack(&self, bundle: &Bundle, repointing: &Repointing) -> Result<()> {
        let mut destinations = Destinations::new(self.store_run, bundle, repointing);
        bundle::read_entries(&bundle.folder, &bundle.name, |name, entry| {
            let is_file = ![ROWS_FOLDER, VALUES_FOLDER, EDITS_FOLDER].iter().any(|folder| name.starts_with(folder));
            if is_file { self.put(&destinations.find(name)?, entry) } else { Ok(()) }
        })
    }

    fn put(&self, to: &Destination, entry: &mut BundleEntry) -> Result<()> {
        let Destination { item, root, path, .. } = to;
        let Some(root) = root else { return Ok(()) };
        self.store_run.host.before(Step::RestoreFile, path)?;
        let (folder, name) = split(path)?;
        let folder = root.make_path(folder)?;
        if folder.meta(name).if_exists()?.is_some() {
            // It may have appeared since the first reading. The bundle must then stay.
            return is_in_place(&folder, name, to, entry).map(drop);
        }
        match entry.header().entry_type() {
            EntryType::Directory => {
                folder.make_child(name, mode(entry.header()) | 0o700)?;
            }
            EntryType::Symlink => {
                let link_target = entry.link_name().io_context("read", path)?.unwrap_or_default();
                folder.make_link(name, &link_target)?;
            }
            _ => self.put_file(&folder, name, to, entry)?,
        }
        if self.syncs_each(item) { folder.sync() } else { Ok(()) }
    }

    fn put_file(&self, folder: &Dir, name: &OsStr, to: &Destination, entry: &mut BundleEntry) -> Result<()> {
        let draft_name = draft_name(name);
        folder.remove(&draft_name)?;
        let mut draft = folder.create(&draft_name, 0o600)?;
        let filled = self.fill(&mut draft, to, entry).io_context("write", folder.path().join(name));
        let placed = filled.and_then(|()| folder.rename(&draft_name, name));
        if placed.is_err() {
            folder.remove(&draft_name)?;
        }
        placed
    }

    fn fill(&self, file: &mut File, to: &Destination, entry: &mut BundleEntry) -> io::Result<()> {
        let item = to.item;
        to.write(entry, file)?;
        set_mode(file, mode(entry.header()))?;
        // A fresh time keeps an agent's sweep from taking a transcript straight back.
        let old_time = if item.shows_activity { None } else { modified(entry.header()) };
        file.set_modified(old_time.unwrap_or(self.store_run.host.clock.into()))?;
        if self.syncs_each(item) { file.sync_all() } else { Ok(()) }
    }

    /// One flush covers only the disk of the data directory.
    fn syncs_each(&self, item: &BundledItem) -> bool {
        !self.syncs_at_once || item.place.root.is_some()
    }
}

fn mode(header: &Header) -> u32 {
    header.mode().unwrap_or(0o600) & 0o777
}

fn modified(header: &Header) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(header.mtime().ok()?))
}
