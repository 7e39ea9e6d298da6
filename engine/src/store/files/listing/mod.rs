//! Finds the files and folders that a layout's patterns match, reading each folder once.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use index_vec::IndexVec;
use memchr::memmem::Finder;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Extent, FileToRemove, Place, with_io_threads};
use crate::error::{Error, IfExists, Result};
use crate::fs::dir::Dir;
use crate::fs::{FileType, RawPath};
use crate::layout::id::{self, PART_KEY};
use crate::layout::{FileRole, Files, ID_KEY, Layout, ValueLine};
use crate::sqlite::Database;
use crate::store::STATE_FOLDER;
use crate::store::adapter::{AgentAdapter, Unread};
use crate::store::records::id_of;
use crate::warning::{Warning, WarningCode};
use foldhash::HashSet;

mod links;

pub(crate) use links::Hidden;

/// A folder that a layout's `root` line names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct NamedRoot {
    pub(crate) name: String,
    pub(crate) path: RawPath,
}

index_vec::define_index_type! {
    /// An item's place in its [`Listing`].
    pub(crate) struct ItemIdx = u32;
}

/// A match of a pattern.
#[derive(Clone, Debug)]
pub(crate) struct Item<'a> {
    pub(crate) place: Place,
    /// The first line that matches it.
    pub(crate) line: &'a Files,
    pub(crate) kind: FileType,
    /// Each key value that its path can be read to bear.
    pub(crate) values: Box<[(&'a str, Box<str>)]>,
}

/// A folder that could not be read.
#[derive(Debug)]
pub(crate) struct Gap {
    /// The root that it is, or is in.
    pub(crate) root: Option<NamedRoot>,
    pub(crate) error: Error,
    /// Whether a transcript, or another sign of a session's activity, may be in it.
    pub(crate) may_hide_activity: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Listing<'a> {
    /// Folder by folder.
    pub(crate) items: IndexVec<ItemIdx, Item<'a>>,
    pub(crate) gaps: Vec<Gap>,
    /// The symlinks that stand for a transcript, or for a folder that may have some.
    pub(crate) diversions: Vec<PathBuf>,
    pub(crate) hidden: Vec<Hidden>,
    /// The transcripts whose ids could not be read. They are no sessions, and stay.
    pub(crate) nameless: Vec<Unread>,
    /// The folders that a symlink beside them leads to.
    linked_folders: Vec<PathBuf>,
}

/// A line whose pattern has matched so far, with the values read on the way.
#[derive(Clone)]
struct Partial<'a> {
    line: &'a Files,
    values: Vec<(&'a str, Box<str>)>,
}

struct Walk<'a, 'r> {
    layout: &'a Layout,
    root: Option<&'r NamedRoot>,
    /// What a name that bears an id must contain.
    part: Option<&'r Finder<'r>>,
    /// Where places start, when that is not the data directory.
    outside: Option<RawPath>,
}

/// The roots that a database names.
pub(crate) fn roots(database: &Database) -> Result<BTreeSet<NamedRoot>> {
    Ok(database
        .roots()?
        .into_iter()
        .map(|(name, path)| NamedRoot { name: name.to_owned(), path: RawPath(path) })
        .collect())
}

/// A test of whether an item lies inside one of `items`, which already counts it.
pub(crate) fn inside_any<'a>(items: impl Iterator<Item = &'a Item<'a>>) -> impl Fn(&Item) -> bool {
    let folders: HashSet<_> = items.filter(|item| !item.is_file()).map(|item| item.place.key()).collect();
    move |item| !folders.is_empty() && item.place.keys_of_folders().any(|key| folders.contains(&key))
}

impl<'a> Listing<'a> {
    pub(crate) fn take(layout: &'a Layout, data: &Dir, roots: &BTreeSet<NamedRoot>) -> Self {
        Self::take_bearing(layout, data, roots, "")
    }

    /// Leaves out, before any pattern is tried, each name that should bear an id and does not contain `part`.
    pub(crate) fn take_bearing(layout: &'a Layout, data: &Dir, roots: &BTreeSet<NamedRoot>, part: &str) -> Self {
        let part = (!part.is_empty()).then(|| Finder::new(part));
        let starts: Vec<_> = [None].into_iter().chain(roots.iter().map(Some)).collect();
        let list = |root: &Option<&NamedRoot>| {
            let outside = root.map(|root| root.path.clone()).filter(|path| path.0.is_absolute());
            let walk = Walk { layout, root: *root, part: part.as_ref(), outside };
            let lines = layout.files.iter().filter(|line| line.root.as_ref() == root.map(|root| &root.name));
            let partials: Vec<_> = lines.map(|line| Partial { line, values: Vec::new() }).collect();
            walk.start(data, &partials).unwrap_or_else(|error| walk.gap(error, &partials))
        };
        let mut listing = Self::joined(starts.par_iter().map(list).collect());
        if let Some(line) = layout.id_line() {
            listing.read_ids(line, data, part.as_ref());
        }
        listing
    }

    /// Gives each transcript whose name has no id the one in its first record, if that contains `part`.
    fn read_ids(&mut self, line: &ValueLine, data: &Dir, part: Option<&Finder>) {
        let is_nameless = |item: &Item| item.line.role == FileRole::Transcript && item.values.is_empty();
        let chosen: Vec<_> = self.items.indices().filter(|at| is_nameless(&self.items[*at])).collect();
        let ids = self.each(data, &chosen, |folder, item| id_of(line, folder, item.place.name()));
        for (at, id) in chosen.into_iter().zip(ids) {
            let item = &mut self.items[at];
            match id.if_exists() {
                Ok(Some(id)) if part.is_none_or(|part| part.find(id.as_bytes()).is_some()) => {
                    item.values = [(ID_KEY, id)].into()
                }
                Ok(_) => {}
                Err(error) => {
                    self.nameless.push(Unread { path: item.place.absolute(data.path()), why: error.to_string() })
                }
            }
        }
    }

    fn joined(parts: Vec<Self>) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.append(part);
        }
        all
    }

    fn append(&mut self, Self { items, gaps, diversions, hidden, nameless, linked_folders }: Self) {
        self.nameless.extend(nameless);
        self.items.extend(items);
        self.gaps.extend(gaps);
        self.diversions.extend(diversions);
        self.hidden.extend(hidden);
        self.linked_folders.extend(linked_folders);
    }

    /// An item as a plan removes it. A folder that a symlink leads to is never tidied away: the link would dangle.
    pub(crate) fn to_remove(&self, item: &Item, extent: Extent) -> FileToRemove {
        let is_linked = self.linked_folders.iter().any(|folder| item.place.path.0.starts_with(folder));
        let to_remove = item.to_remove(extent);
        if is_linked { FileToRemove { tidy: 0, ..to_remove } } else { to_remove }
    }

    /// Makes each entry of the adapter's shared folder also bear its name under that folder's key.
    pub(crate) fn mark_shared(&mut self, adapter: &dyn AgentAdapter) {
        let Some(folder) = adapter.shared_folder() else { return };
        for item in self.items.iter_mut().filter(|item| item.place.path.0.starts_with(folder)) {
            let shared = item.ids().map(|id| (folder, id.into()));
            item.values = item.values.iter().cloned().chain(shared).collect();
        }
    }

    /// The first folder that could not be read, and may show that a session is in use or needed.
    pub(crate) fn blind_spot(&self) -> Option<&Gap> {
        self.gaps.iter().find(|gap| gap.may_hide_activity && !gap.is_absent_root())
    }

    /// Runs `work` on the chosen items in parallel, each with its folder open.
    pub(crate) fn each<T: Send>(
        &self,
        data: &Dir,
        chosen: &[ItemIdx],
        work: impl Fn(&Dir, &Item) -> Result<T> + Sync,
    ) -> Vec<Result<T>> {
        let in_one_folder = chosen.chunk_by(|a, b| self.items[*a].place.has_same_folder(&self.items[*b].place));
        let runs: Vec<_> = in_one_folder.flat_map(|run| run.chunks(128)).collect();
        let work_through = |run: &&[ItemIdx]| {
            let folder = self.items[run[0]].place.open_folder(data);
            let one = |at: &ItemIdx| match &folder {
                Ok(folder) => work(folder, &self.items[*at]),
                Err(_) => work(&self.items[*at].place.open_folder(data)?, &self.items[*at]),
            };
            run.iter().map(one).collect::<Vec<_>>()
        };
        with_io_threads(chosen.len(), || runs.par_iter().flat_map_iter(work_through).collect())
    }

    /// The first folder that is there and could not be read.
    pub(crate) fn unread(&self) -> Option<&Gap> {
        self.gaps.iter().find(|gap| !gap.is_absent_root())
    }
}

impl Gap {
    /// Whether it is a root that is not there. Checkouts get deleted all the time.
    pub(crate) fn is_absent_root(&self) -> bool {
        self.root.is_some() && self.error.is_io(ErrorKind::NotFound)
    }

    pub(crate) fn warning(&self) -> Warning {
        Warning::new(
            WarningCode::RootUnreadable,
            format!("{}; it is skipped, and tried again by the next run", self.error),
        )
    }
}

impl Item<'_> {
    pub(crate) fn is_file(&self) -> bool {
        self.kind == FileType::RegularFile
    }

    /// Each session id that its path can be read to bear.
    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        ids_among(&self.values)
    }

    pub(crate) fn to_remove(&self, extent: Extent) -> FileToRemove {
        let folders = self.line.pattern.segments().iter().rev().skip(1);
        let tidy = folders.take_while(|folder| self.line.tidy && folder.literal().is_none()).count();
        FileToRemove { place: self.place.clone(), extent, tidy, shows_activity: self.line.role != FileRole::Side }
    }
}

impl<'a> Walk<'a, '_> {
    fn start(&self, data: &Dir, partials: &[Partial<'a>]) -> Result<Listing<'a>> {
        match self.root.map(|root| &*root.path.0) {
            _ if partials.is_empty() => Ok(Listing::default()),
            None => self.folder(data, Path::new(""), 0, partials),
            Some(path) if path.is_absolute() => {
                self.folder(&Dir::open_for(path, data.owner())?, Path::new(""), 0, partials)
            }
            Some(path) => match data.descend(path) {
                Err(error) if error.is_io(ErrorKind::NotFound) => Ok(Listing::default()),
                folder => self.folder(&folder?, path, 0, partials),
            },
        }
    }

    /// A folder that cannot be read, in which `partials` could have gone on to match.
    fn gap(&self, error: Error, partials: &[Partial]) -> Listing<'a> {
        let may_hide_activity = partials.iter().any(|partial| partial.line.role != FileRole::Side);
        Listing { gaps: vec![Gap { root: self.root.cloned(), error, may_hide_activity }], ..Listing::default() }
    }

    fn folder(&self, dir: &Dir, path: &Path, depth: usize, partials: &[Partial<'a>]) -> Result<Listing<'a>> {
        let mut here = Listing::default();
        let mut below = Vec::new();
        for (name, mut kind) in dir.entries()? {
            let lacks_part = self.part.is_some_and(|part| part.find(name.as_encoded_bytes()).is_none());
            let possible = partials.iter().filter(|partial| !(lacks_part && partial.wants_id(depth)));
            let matched = possible.filter_map(|partial| partial.advance(depth, &name));
            let (mut whole, deeper): (Vec<_>, Vec<_>) =
                matched.partition(|partial| partial.line.pattern.segments().len() == depth + 1);
            // A folder that the layout spells out is shared, even if a session has its name for an id.
            if !whole.is_empty() && self.layout.id_line().is_some() && self.is_spelt_out(path, &name) {
                whole.clear();
            }
            if whole.is_empty() && deeper.is_empty() {
                continue;
            }
            let path = path.join(&name);
            if self.is_spared(&path) {
                continue;
            }
            if kind == FileType::Unknown {
                kind = dir.meta(&name)?.kind;
            }
            if kind == FileType::Symlink {
                here.append(self.link(dir, &name, &path, &whole, &deeper));
            }
            here.items.extend(self.item(&path, kind, whole));
            if kind == FileType::Directory && !deeper.is_empty() {
                below.push((name, path, deeper));
            } else if kind != FileType::Symlink && deeper.iter().any(|partial| partial.names_exactly(depth)) {
                let why = format!("`{}` is not a folder", dir.path().join(&name).display());
                here.append(self.gap(Error::Unreadable(why), &deeper));
            }
        }
        let descend = |(name, path, deeper): &(_, PathBuf, Vec<_>)| match dir.child(name) {
            Err(error) if error.is_io(ErrorKind::NotFound) => Listing::default(),
            child => child
                .and_then(|child| self.folder(&child, path, depth + 1, deeper))
                .unwrap_or_else(|error| self.gap(error, deeper)),
        };
        Ok(Listing::joined([here].into_iter().chain(below.par_iter().map(descend).collect::<Vec<_>>()).collect()))
    }

    /// Whether a pattern names the folder `name` in `parent` letter for letter, on its way to something below.
    fn is_spelt_out(&self, parent: &Path, name: &OsStr) -> bool {
        let depth = parent.iter().count();
        self.layout.files.iter().map(|line| line.pattern.segments()).any(|segments| {
            segments.len() > depth + 1
                && segments[depth].literal().is_some_and(|literal| name == literal)
                && segments.iter().zip(parent).all(|(segment, name)| segment.matches(name.as_encoded_bytes()))
        })
    }

    fn is_spared(&self, path: &Path) -> bool {
        // At the top of a disk of its own, a store has `lost+found`, which only root can read.
        path.ends_with(STATE_FOLDER)
            || path.ends_with("lost+found")
            || self.layout.spared.iter().any(|pattern| pattern.matches(path.as_os_str().as_encoded_bytes()))
    }

    fn item(&self, path: &Path, kind: FileType, mut matches: Vec<Partial<'a>>) -> Option<Item<'a>> {
        let is_file = kind == FileType::RegularFile;
        matches.retain(|partial| is_file || !partial.line.regular);
        let line = matches.first()?.line;
        if line.role == FileRole::Transcript {
            // A hidden folder, such as `.git`, is no session.
            let is_folder = kind == FileType::Directory && !path.file_name()?.as_encoded_bytes().starts_with(b".");
            // Where only a file can be a transcript, anything else is one that cannot be read.
            (if line.pattern.has_open_end() { is_file || is_folder } else { kind != FileType::Symlink })
                .then_some(())?;
            // A transcript is one session's.
            matches.truncate(1);
        }
        let values = matches.into_iter().flat_map(Partial::into_values).collect();
        Some(Item { place: Place { root: self.outside.clone(), path: RawPath(path.to_owned()) }, line, kind, values })
    }
}

impl<'a> Partial<'a> {
    fn is_transcript(&self) -> bool {
        self.line.role == FileRole::Transcript
    }

    /// Its values, with the parts of an id joined.
    fn into_values(mut self) -> Vec<(&'a str, Box<str>)> {
        let parts: Vec<_> = self.values.extract_if(.., |(key, _)| *key == PART_KEY).map(|(_, part)| part).collect();
        if !parts.is_empty() {
            self.values.push((ID_KEY, id::join(parts.iter().map(AsRef::as_ref)).into()));
        }
        self.values
    }

    fn wants_id(&self, depth: usize) -> bool {
        self.line.pattern.segments()[depth].key() == Some(ID_KEY)
    }

    /// Whether its pattern spells out the name at this depth.
    fn names_exactly(&self, depth: usize) -> bool {
        self.line.pattern.segments()[depth].literal().is_some()
    }

    fn advance(&self, depth: usize, name: &OsStr) -> Option<Self> {
        let line = self.line;
        let name = name.as_encoded_bytes();
        let segment = &line.pattern.segments()[depth];
        let mut next = segment.matches(name).then(|| self.clone())?;
        if let Some(key) = segment.key() {
            let readings = if line.longest || self.is_transcript() || key == PART_KEY { 1 } else { usize::MAX };
            next.values.extend(segment.values(name).take(readings).map(|value| (key, as_text(value).into())));
        }
        Some(next)
    }
}

fn ids_among<'v>(values: &'v [(&str, Box<str>)]) -> impl Iterator<Item = &'v str> {
    values.iter().filter(|(key, _)| *key == ID_KEY).map(|(_, id)| &**id)
}

/// Bytes that are not UTF-8 are escaped, so that different names never read as the same.
fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string().into(), Cow::from)
}
