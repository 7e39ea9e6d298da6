//! Accounts for each byte of a store once. No database is opened, so a damaged store is measured like any other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::fs::dir::{Dir, split};
use crate::fs::open_files::FileId;
use crate::host::Host;
use crate::layout::{Area, Pattern};
use crate::plan::LocatedStore;
use crate::state::State;
use crate::state::trash::Shelf;
use crate::store::files::Extent;
use crate::store::survey::Survey;
use crate::store::{STATE_FOLDER, Store};

/// What a store's bytes are for. These add up to its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Usage {
    /// The sessions' files, and the pages in use in the databases, but for redundant rows.
    pub sessions: u64,
    /// The rows that `trim` can drop.
    pub redundant: u64,
    /// The free pages in the databases.
    pub free_pages: u64,
    /// The databases' WALs and journals.
    pub wal: u64,
    /// The files that `sweep` removes once they are old.
    pub debris: u64,
    /// retain's own files, with the trash and the backups.
    pub own: u64,
    /// All else, which is left to the agent.
    pub left: u64,
}

/// Files or folders that are left to the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Left {
    /// An entry of the data directory, or a pattern of the layout.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// What it is and the agent's own command for it, where the layout says.
    pub advice: Option<String>,
}

/// A store's files, weighed.
#[derive(Default)]
pub(super) struct Weighed {
    pub(super) usage: Usage,
    /// By the entry of the data directory, or by the folder outside it.
    pub(super) folders: BTreeMap<String, u64>,
    /// By name and advice.
    left: BTreeMap<(String, Option<String>), u64>,
    pub(super) unread: Vec<Error>,
}

#[derive(Clone, Copy)]
enum Purpose<'a> {
    Sessions,
    Wal,
    Debris,
    Own,
    Left(&'a Pattern, &'a str),
    /// It counts towards another store, or under another name.
    Elsewhere,
}

/// What a file is for, if that is known, and its size.
type WeighedFile<'a> = (Option<Purpose<'a>>, u64);

/// What is known of a store's paths before they are weighed. The nearest entry above a file says what it is for.
pub(super) struct Scale<'a> {
    store: &'a Store,
    purposes: foldhash::HashMap<PathBuf, Purpose<'a>>,
    /// The paths to walk, each with its name in the report.
    starts: BTreeMap<PathBuf, String>,
    /// The files with several names that have been counted.
    counted: Mutex<BTreeSet<FileId>>,
    unread: Vec<Error>,
}

impl<'a> Scale<'a> {
    /// `all` are the stores of the job. Of those that share a data directory, the first answers for its files.
    pub(super) fn new(located: &'a LocatedStore, all: &[LocatedStore], host: &Host) -> Result<Self> {
        let store = &located.store;
        let (purposes, starts, counted, unread) = Default::default();
        let mut scale = Self { store, purposes, starts, counted, unread };
        for other in all.iter().map(|other| &other.store).filter(|other| other.path() != store.path()) {
            let nested = Some(other.data.clone()).filter(|data| *data != store.data && data.starts_with(&store.data));
            let theirs = other.database.iter().flat_map(|path| with_logs(path)).chain(nested);
            scale.purposes.extend(theirs.map(|path| (path, Purpose::Elsewhere)));
        }
        for database in store.database_paths()? {
            let real = if database.is_symlink() { database.canonicalize().unwrap_or(database) } else { database };
            let [file, shm, logs @ ..] = with_logs(&real);
            scale.add(file, Purpose::Sessions);
            scale.purposes.insert(shm, Purpose::Elsewhere);
            logs.into_iter().for_each(|log| scale.add(log, Purpose::Wal));
        }
        let first = all.iter().find(|other| other.store.data == store.data);
        if first.is_none_or(|first| first.store.path() == store.path()) {
            scale.add_files(host)?;
        }
        Ok(scale)
    }

    fn add_files(&mut self, host: &Host) -> Result<()> {
        let store = self.store;
        for (name, _) in store.open_data()?.entries()? {
            let path = store.data.join(&name);
            let patterns = store.layout.files.iter().map(|line| &line.pattern);
            let mut patterns = patterns
                .chain(store.layout.debris.iter().map(|line| &line.pattern))
                .chain(store.layout.leftovers.iter().map(|line| &line.pattern));
            if patterns.any(|pattern| pattern.segments()[0].literal().is_some_and(|first| name == first)) {
                self.follow(&path);
            }
            self.starts.insert(path, name.to_string_lossy().into_owned());
        }
        for line in &store.layout.leftovers {
            for found in store.matches(&line.pattern, &line.area, host, &mut self.unread) {
                self.add(found.absolute(), Purpose::Left(&line.pattern, &line.advice));
            }
        }
        for line in &store.layout.debris {
            for found in store.debris(line, host, &mut self.unread) {
                if line.area != Area::Data {
                    let top = found.base.join(found.path.iter().next().unwrap_or_default());
                    self.starts.insert(found.absolute(), top.to_string_lossy().into_owned());
                }
                self.purposes.insert(found.absolute(), Purpose::Debris);
            }
        }
        self.add(store.data.join(STATE_FOLDER), Purpose::Own);
        for shelf in [Shelf::Trash, Shelf::Backups] {
            match State::of(store).and_then(|state| state.paths_of(shelf)) {
                Ok(folders) => folders.into_iter().for_each(|folder| self.add(folder, Purpose::Own)),
                Err(error) => self.unread.push(error),
            }
        }
        Ok(())
    }

    /// Notes the files of the survey's sessions, and the folders of theirs that lie behind symlinks.
    pub(super) fn add_sessions(&mut self, survey: &Survey) {
        if !self.purposes.contains_key(&self.store.data.join(STATE_FOLDER)) {
            return;
        }
        // Only what counts towards a session has been measured.
        for (item, _) in survey.listing.items.iter().zip(&survey.extents).filter(|(_, extent)| extent.is_some()) {
            let path = item.place.absolute(&self.store.data);
            if item.ids().next().is_none() || !matches!(self.purposes.get(&path), Some(Purpose::Debris)) {
                self.add(path, Purpose::Sessions);
            }
        }
        for link in &survey.listing.diversions {
            self.follow(link);
        }
    }

    fn add(&mut self, path: PathBuf, purpose: Purpose<'a>) {
        let name = path.strip_prefix(&self.store.data).unwrap_or(&path).to_string_lossy().into_owned();
        if !path.starts_with(&self.store.data) || path.parent() == Some(&self.store.data) {
            self.starts.entry(path.clone()).or_insert(name);
        }
        self.purposes.insert(path, purpose);
    }

    /// Also weighs where a symlink leads, unless that is in or above the data directory, or is another user's.
    fn follow(&mut self, link: &Path) {
        let real = link.is_symlink().then(|| Some((link.canonicalize().ok()?, self.store.data.canonicalize().ok()?)));
        let Some((target, data)) = real.flatten() else { return };
        let may_enter = || self.store.open_data().and_then(|data| Dir::open_for(&target, data.owner())).is_ok();
        if !target.starts_with(&data) && !data.starts_with(&target) && (target.is_file() || may_enter()) {
            let name = link.strip_prefix(&self.store.data).ok().and_then(|inside| inside.iter().next());
            self.starts.insert(target, name.unwrap_or_default().to_string_lossy().into_owned());
        }
    }

    pub(super) fn weigh(mut self) -> Weighed {
        let is_outermost = |path: &Path| path.ancestors().skip(1).all(|above| !self.starts.contains_key(above));
        let starts: Vec<_> = self.starts.iter().filter(|(path, _)| is_outermost(path)).collect();
        let parts: Vec<_> = starts.par_iter().map(|(path, name)| self.weigh_tree(path, name)).collect();
        let mut all = Weighed { unread: std::mem::take(&mut self.unread), ..Weighed::default() };
        for (name, files, unread) in parts {
            for (purpose, bytes) in files {
                all.count(&name, purpose, bytes);
            }
            all.unread.extend(unread);
        }
        all
    }

    /// The size and the purpose of each file at or below `start`, and why there may be more.
    fn weigh_tree(&self, start: &Path, name: &str) -> (String, Vec<WeighedFile<'a>>, Option<Error>) {
        let mut files = Vec::new();
        let walked = split(start).and_then(|(parent, top)| {
            Dir::open(parent)?.walk(top, &mut |entry| {
                let bytes = Extent::from(entry.meta).bytes;
                let is_first = || self.counted.lock().unwrap_or_else(PoisonError::into_inner).insert(entry.meta.id);
                if bytes > 0 && (!entry.meta.has_other_names || is_first()) {
                    let path = entry.parent.path().join(entry.name);
                    files.push((path.ancestors().find_map(|above| self.purposes.get(above)).copied(), bytes));
                }
                Ok(())
            })
        });
        (name.to_owned(), files, walked.err())
    }
}

/// A database's file, its `-shm`, which comes and goes with each reader, its WAL and its journal.
fn with_logs(database: &Path) -> [PathBuf; 4] {
    ["", "-shm", "-wal", "-journal"].map(|suffix| {
        let mut name = database.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}

impl Weighed {
    fn count(&mut self, folder: &str, purpose: Option<Purpose>, bytes: u64) {
        let mut left = |name: String, advice| {
            *self.left.entry((name, advice)).or_default() += bytes;
        };
        let usage = &mut self.usage;
        *match purpose {
            Some(Purpose::Elsewhere) => return,
            Some(Purpose::Sessions) => &mut usage.sessions,
            Some(Purpose::Wal) => &mut usage.wal,
            Some(Purpose::Debris) => &mut usage.debris,
            Some(Purpose::Own) => &mut usage.own,
            Some(Purpose::Left(pattern, advice)) => {
                left(pattern.to_string(), Some(advice.to_owned()));
                &mut usage.left
            }
            None => {
                left(folder.to_owned(), None);
                &mut usage.left
            }
        } += bytes;
        *self.folders.entry(folder.to_owned()).or_default() += bytes;
    }

    /// What is left to the agent, the largest first.
    pub(super) fn left(&self) -> Vec<Left> {
        let left = self.left.clone().into_iter().map(|((name, advice), bytes)| Left { name, bytes, advice });
        let mut left: Vec<_> = left.collect();
        left.sort_by_key(|left| std::cmp::Reverse(left.bytes));
        left
    }
}
