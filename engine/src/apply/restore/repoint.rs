//! Makes the paths in a bundle from another home fit this one. What was said in a conversation is left as it is.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::apply::StoreRun;
use crate::error::Result;
use crate::fs::RawPath;
use crate::fs::dir::identity;
use crate::host::homes::enclosing_home;
use crate::rows::Cell;
use crate::session::Session;
use crate::state::bundle::Manifest;
use crate::state::receipt::receipts_beside;
use crate::state::trash::Bundle;
use crate::store::adapter::AgentAdapter;

/// The last words of the names of columns that hold a path.
const PATH_COLUMNS: [&str; 8] = ["cwd", "dir", "directory", "folder", "path", "root", "workspace", "worktree"];

/// A folder that is somewhere else now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathMap {
    /// Where it was.
    pub old: PathBuf,
    /// Where it is.
    pub new: PathBuf,
}

/// How the paths of one bundle change.
#[derive(Default)]
pub(super) struct Repointing {
    /// The first that fits a path applies.
    maps: Vec<PathMap>,
    /// The folders that the agent names after a project: each one's name then and now.
    folders: Vec<(String, String)>,
    /// Where the old data directory is not known: the bundle's own files, by which rows that name them are known.
    own_files: Vec<PathMap>,
}

/// Where the bundles of one run came from, and where they go.
pub(super) struct Move<'a> {
    store_run: &'a StoreRun<'a>,
    given: &'a [PathMap],
    home: Option<PathBuf>,
    /// The data directory by the run's receipt, for bundles that do not record it.
    data_by_receipt: Option<PathBuf>,
    /// Whether the bundles were found outside the store's own folders.
    is_foreign: bool,
}

impl<'a> Move<'a> {
    /// `first` is any bundle of the run.
    pub(super) fn new(store_run: &'a StoreRun, first: &Bundle, given: &'a [PathMap], is_foreign: bool) -> Result<Self> {
        let store = &store_run.located.store;
        let mut data_by_receipt = None;
        if first.manifest.origin.is_none()
            && let Ok(inside) = store.path().strip_prefix(&store.data)
        {
            let of_run = |name: &str| name.starts_with(&first.manifest.run);
            let files =
                if is_foreign { receipts_beside(&first.folder, of_run) } else { store_run.state.receipt_files(of_run) };
            let receipts = files?.into_iter().flat_map(|file| file.read());
            let path = receipts.flat_map(|receipt| receipt.report.stores).next().map(|it| PathBuf::from(it.path));
            data_by_receipt = path.and_then(|path| Some(path.ancestors().nth(inside.iter().count())?.to_owned()));
        }
        let home = store.homes(store_run.host)?.owner.map(PathBuf::from);
        Ok(Self { store_run, given, home, data_by_receipt, is_foreign })
    }

    pub(super) fn of(&self, manifest: &Manifest) -> Repointing {
        let store = &self.store_run.located.store;
        let projects: Vec<_> = manifest.sessions.iter().flat_map(Session::projects).collect();
        let mut repointing = Repointing { maps: self.given.to_vec(), ..Repointing::default() };
        repointing.maps.sort_by_key(|map| std::cmp::Reverse(map.old.iter().count()));

        let own_files =
            || manifest.items.iter().filter(|item| item.place.root.is_none()).map(|item| &item.place.path.0);
        let origin = manifest.origin.as_ref();
        let old_home = match origin.map(|origin| &origin.data.0).or(self.data_by_receipt.as_ref()) {
            Some(old) if identity(old) == identity(&store.data) => None,
            // The store has been moved out of a project, which has stayed.
            Some(old) if !self.is_foreign && old.exists() && projects.iter().any(|it| Path::new(&**it) == old) => {
                let moved = |path: &PathBuf| PathMap { old: old.join(path), new: store.data.join(path) };
                repointing.maps.splice(..0, own_files().map(moved));
                None
            }
            Some(old) => {
                // Rows name the store's own files by this, so no wider map may send them elsewhere.
                repointing.maps.insert(0, PathMap { old: old.clone(), new: store.data.clone() });
                origin.map_or_else(|| enclosing_home(old), |origin| origin.home.as_ref().map(PathBuf::from))
            }
            None if self.is_foreign => {
                repointing.own_files =
                    own_files().map(|path| PathMap { old: path.clone(), new: store.data.join(path) }).collect();
                projects.iter().find_map(|project| usual_home(Path::new(&**project)))
            }
            None => None,
        };
        let homes = old_home.zip(self.home.clone()).filter(|(old, new)| old != new && old.parent().is_some());
        repointing.maps.extend(homes.map(|(old, new)| PathMap { old, new }));

        let folder = |project: &Path| store.adapter.project_folder(project.to_str()?);
        let renamed = |project: &Path| folder(project).zip(folder(&repointing.path(project)?));
        repointing.folders = projects.iter().filter_map(|project| renamed(Path::new(&**project))).collect();
        repointing
    }
}

/// Whether `name` is that of a project's `folder`. An agent ends a long one with a hash, which differs between builds.
fn is_folder(name: &OsStr, folder: &str) -> bool {
    const LONG: usize = 200;
    let start = |name| str::rsplit_once(name, '-').map(|(start, _)| start).filter(|start| start.len() == LONG);
    name.to_str().is_some_and(|name| name == folder || start(name).is_some_and(|it| start(folder) == Some(it)))
}

/// The home that `path` is in, going by where systems put homes.
fn usual_home(path: &Path) -> Option<PathBuf> {
    let is_home = |folder: &&Path| {
        *folder == Path::new("/root")
            || folder.parent().is_some_and(|it| it == Path::new("/home") || it == Path::new("/Users"))
    };
    path.ancestors().find(is_home).map(Path::to_owned)
}

impl Repointing {
    /// Where an absolute path is now, if it has moved.
    fn path(&self, path: &Path) -> Option<PathBuf> {
        let own = self.own_files.iter().find(|file| path.is_absolute() && path.ends_with(&file.old));
        let below = |PathMap { old, new }: &PathMap| Some(new.iter().chain(path.strip_prefix(old).ok()?).collect());
        own.map(|file| file.new.clone()).or_else(|| self.maps.iter().find_map(below))
    }

    /// Where a folder outside the data directory is now.
    pub(super) fn root(&self, root: &RawPath) -> RawPath {
        self.path(&root.0).map_or_else(|| root.clone(), RawPath)
    }

    /// What a path in the data directory is now.
    pub(super) fn inside(&self, path: &Path) -> PathBuf {
        let renamed =
            |name| self.folders.iter().find(|(old, _)| is_folder(name, old)).map_or(name, |(_, new)| new.as_ref());
        path.iter().map(renamed).collect()
    }

    pub(super) fn cell(&self, cell: &mut Cell) {
        if let Cell::Text(text) = cell
            && let Some(path) = self.path(Path::new(&**text))
        {
            *text = path.to_string_lossy().into_owned().into();
        }
    }
}

/// The places in a row with these `columns`, after its number, that hold paths.
pub(super) fn path_cells(columns: &[String], adapter: &dyn AgentAdapter) -> Vec<usize> {
    let holds_path = |column: &str| {
        let last_word = column.rsplit('_').next().unwrap_or(column);
        PATH_COLUMNS.iter().any(|word| word.eq_ignore_ascii_case(last_word)) && !adapter.only_looks_like_a_path(column)
    };
    (1..).zip(columns).filter(|(_, column)| holds_path(column)).map(|(at, _)| at).collect()
}
