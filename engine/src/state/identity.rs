//! One identity for a store, however it is named.
//!
//! A store's lock and holds lie in the `.retain/` of its data directory, but the same sessions can be reached from
//! another data directory: through a link or a variable that puts the database elsewhere, or through a second layout
//! that starts higher or lower in the tree. So a store is known by its *sources*: the real path of its database, the
//! patterns of its transcripts and other databases, and where symlinks on the way to those lead. Its lock and holds also
//! count in each folder from which a source can be reached.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::FileType;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::StoreState;
use crate::agents::Agent;
use crate::error::{Error, IoContext, Result};
use crate::fs::probe::{is_folder_of_owner, is_of_same_user};
use crate::fs::{FileInfo, platform};
use crate::layout::{Database, Layout, Pattern, Segment, Tables};
use crate::session::{FactSet, Text};
use crate::store::{STATE_FOLDER, Store};
use crate::syntax::Source;

/// What every name for a store has in common, and what this name lets retain see of it.
pub(super) struct Identity {
    /// The real path of the data directory.
    pub(super) data: PathBuf,
    /// The real path of the database.
    pub(super) database: Option<PathBuf>,
    pub(super) sources: Vec<PathBuf>,
    /// The other folders whose `.retain/` may be about the same sessions.
    pub(super) neighbours: Vec<Neighbour>,
    pub(super) kind: Text,
    /// The facts that its layout can supply.
    pub(super) facts: FactSet,
    /// Each `TABLE.COLUMN` in which its layout looks for the ids of sessions.
    pub(super) ids: BTreeSet<String>,
    /// Each pattern of a name from which its layout takes the id of a transcript's session.
    pub(super) file_ids: BTreeSet<String>,
    /// The tables in which its layout looks for sessions.
    pub(super) tables: BTreeSet<String>,
    /// The kinds of link that its layout reads from the database.
    pub(super) links: BTreeSet<String>,
    pub(super) layout: Arc<Layout>,
    /// Its layout's text, where that is a policy's own.
    pub(super) own_layout: Option<String>,
    /// The lines that the policy adds to that, if any.
    pub(super) added: Option<Tables>,
    /// The kind and the real path of each store that the same command has in the data directory.
    pub(super) companions: Arc<[(Text, PathBuf)]>,
}

/// A folder, other than the data directory, from which a store's sessions can be reached.
pub(super) struct Neighbour {
    pub(super) path: PathBuf,
    pub(super) has: Part,
}

/// What a neighbour has of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    /// Only a `.retain/` on the way to its transcripts.
    State,
    /// The database. Every name for that leads to this folder, so the store's lock and holds are here too.
    Database,
    /// Transcripts behind a symlink, or another of its databases. Nothing is put here until there is a hold.
    Rest,
}

impl Neighbour {
    /// Whether a run must lock it.
    pub(super) fn has_lock(&self) -> bool {
        self.has == Part::Database || has_state(&self.path)
    }
}

impl Identity {
    pub(super) fn of(store: &Store) -> Result<Self> {
        let real = |path: &Path| path.canonicalize().io_context("open", path);
        // Its holds lie with a store in a server, so all that it needs is a source which every host agrees on.
        let table = store.server.as_ref().map(|server| server.store().map(PathBuf::from)).transpose()?;
        let data = if table.is_some() { PathBuf::new() } else { real(&store.data)? };
        let database = store.database.as_deref().map(real).transpose()?;
        let patterns: Vec<_> = store.layout.transcript_patterns().collect();
        let beside = store.layout.databases.iter().filter(|it| it.sessions.is_none()).map(|it| &it.file);
        let beside: Vec<_> = beside.collect();
        let trees: BTreeSet<_> = patterns.iter().chain(&beside).map(|it| data.join(it.to_string())).collect();

        let (mut neighbours, mut linked) = (BTreeMap::new(), Vec::new());
        if !(patterns.is_empty() && beside.is_empty()) {
            // Another user's `.retain/` is closed to all but root.
            let is_open = |folder: &PathBuf| platform::is_root() || is_folder_of_owner(folder, &data);
            let mut way = Way::to(&data, &patterns)?;
            // A link that leads nowhere has no session behind it, and the survey names it.
            linked
                .extend(way.links.iter().flat_map(|link| link.canonicalize()).filter(|it| is_of_same_user(it, &data)));
            let above = [&data].into_iter().chain(&linked).flat_map(|folder| folder.ancestors().skip(1));
            way.folders.extend(above.map(Path::to_owned).filter(is_open));
            neighbours.extend(way.folders.into_iter().filter(|it| has_state(it)).map(|path| (path, Part::State)));
            let of_databases = Way::to(&data, &beside)?.folders.into_iter();
            neighbours.extend(of_databases.chain(linked.clone()).map(|path| (path, Part::Rest)));
        }
        neighbours.extend(database.as_deref().and_then(Path::parent).map(|folder| (folder.to_owned(), Part::Database)));
        neighbours.remove(&data);
        let id_names = patterns
            .iter()
            .filter_map(|it| Some(it.to_string().split('/').find(|name| name.contains('{'))?.to_owned()));
        let agent = Agent::named(&store.layout.name);
        let is_built_in = agent.is_some_and(|agent| agent.layout().text == store.layout.text);
        let id_column = |it: &Database| Some(format!("{}.{}", it.sessions.as_ref()?, it.id).to_ascii_lowercase());
        let links = store.layout.session_databases().flat_map(|database| &database.links);
        Ok(Self {
            data,
            ids: store.layout.databases.iter().filter_map(id_column).collect(),
            tables: tables_of(&store.layout),
            links: links.map(|link| link.says.kind.name().to_owned()).collect(),
            file_ids: id_names.collect(),
            sources: database.iter().cloned().chain(trees).chain(linked).chain(table).collect(),
            database,
            neighbours: neighbours.into_iter().map(|(path, has)| Neighbour { path, has }).collect(),
            kind: store.layout.name.as_str().into(),
            facts: store.layout.facts().union(agent.map(|agent| agent.facts_beside(&store.layout)).unwrap_or_default()),
            added: Some(store.added.clone()).filter(|added| *added != Tables::default()),
            companions: store.companions.clone(),
            layout: Arc::clone(&store.layout),
            own_layout: (!is_built_in).then(|| store.layout.text.clone()),
        })
    }

    /// Whether `stored` is the state of another kind, whose sessions are in other tables.
    pub(super) fn is_other_than(&self, stored: &StoreState) -> bool {
        let of_layout = || {
            let layout =
                Layout::parse(&Source::new("the recorded layout", stored.layout.clone()?)).into_iter().next()?;
            Some((layout.name.as_str().into(), tables_of(&layout)))
        };
        let theirs = stored.tables.clone().or_else(of_layout);
        theirs.is_some_and(|(kind, tables)| kind != self.kind && tables.is_disjoint(&self.tables))
    }

    /// Fails for a database whose other name cannot be found, and so neither can its lock and holds.
    pub(super) fn expect_all_names_known(&self) -> Result<()> {
        let Some(path) = &self.database else { return Ok(()) };
        let (what, remedy) = if path.metadata().io_context("inspect", path)?.link_count() > 1 {
            ("has a hard link", "replace the other name by a symlink or a copy")
        } else if platform::is_mount_point(path).io_context("inspect", path)? {
            ("is mounted by itself from another folder", "mount that whole folder")
        } else {
            return Ok(());
        };
        Err(Error::Unreadable(format!("`{}` {what}, under which it may be held or in use; {remedy}", path.display())))
    }

    /// Whether a store with this `source` can have sessions in common with this one.
    pub(super) fn overlaps(&self, source: &Path) -> bool {
        self.sources.iter().any(|own| may_overlap(own, source))
    }
}

/// Whether two paths or patterns can be one, or one can lie in the other.
pub(crate) fn may_overlap(a: &Path, b: &Path) -> bool {
    a.iter().zip(b).all(|(a, b)| may_be_one_name(a, b))
}

fn tables_of(layout: &Layout) -> BTreeSet<String> {
    layout.databases.iter().filter_map(|database| Some(database.sessions.as_ref()?.to_ascii_lowercase())).collect()
}

/// Whether some name can match both of two names or patterns. It errs towards yes, by comparing only their ends.
fn may_be_one_name(a: &OsStr, b: &OsStr) -> bool {
    /// What stands before the first wildcard or placeholder, and after the last.
    fn ends(pattern: &[u8]) -> Option<(&[u8], &[u8])> {
        let is_special = |byte: &u8| b"*?{}".contains(byte);
        Some((&pattern[..pattern.iter().position(is_special)?], &pattern[pattern.iter().rposition(is_special)? + 1..]))
    }
    let (a, b) = (a.as_encoded_bytes(), b.as_encoded_bytes());
    let fits = |name: &[u8], (head, tail)| name.starts_with(head) && name.ends_with(tail);
    match (ends(a), ends(b)) {
        (None, None) => a == b,
        (None, Some(ends)) => fits(a, ends),
        (Some(ends), None) => fits(b, ends),
        (Some(a), Some(b)) => {
            (a.0.starts_with(b.0) || b.0.starts_with(a.0)) && (a.1.ends_with(b.1) || b.1.ends_with(a.1))
        }
    }
}

fn has_state(folder: &Path) -> bool {
    may_exist(&folder.join(STATE_FOLDER))
}

fn may_exist(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|error| hides_all(&error))
}

/// What lies between a data directory and some of its files.
#[derive(Default)]
pub(crate) struct Way {
    /// The folders at every level.
    folders: BTreeSet<PathBuf>,
    /// The symlinks in the place of such a folder. They are not entered.
    pub(crate) links: BTreeSet<PathBuf>,
    /// Why there may be more of either: a folder could not be listed.
    pub(crate) closed: Option<Error>,
}

impl Way {
    pub(crate) fn to(data: &Path, patterns: &[&Pattern]) -> Result<Self> {
        let (mut way, mut searched) = (Self::default(), Vec::new());
        for (_, above) in patterns.iter().filter_map(|pattern| pattern.segments().split_last()) {
            if !searched.contains(&above) {
                way.add(data, above)?;
                searched.push(above);
            }
        }
        Ok(way)
    }

    fn add(&mut self, parent: &Path, segments: &[Segment]) -> Result<()> {
        let Some((segment, below)) = segments.split_first() else { return Ok(()) };
        let found = match entries(parent, segment) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.closed = Err::<(), _>(error).io_context("list", parent).err();
                return Ok(());
            }
            Err(error) if hides_all(&error) => return Ok(()),
            found => found.io_context("list", parent)?,
        };
        for (path, kind) in found {
            if kind.is_dir() {
                self.add(&path, below)?;
                self.folders.insert(path);
            } else if kind.is_symlink() && leads_on(&path, below) {
                self.links.insert(path);
            }
        }
        Ok(())
    }
}

/// Whether a symlink may lead to the `rest` of a pattern's folders. One that lacks the next is for something else.
fn leads_on(link: &Path, rest: &[Segment]) -> bool {
    rest.first().and_then(Segment::literal).is_none_or(|name| may_exist(&link.join(name)))
}

/// What in `parent` matches `segment`.
fn entries(parent: &Path, segment: &Segment) -> io::Result<Vec<(PathBuf, FileType)>> {
    if let Some(name) = segment.literal() {
        return Ok(vec![(parent.join(name), parent.join(name).symlink_metadata()?.file_type())]);
    }
    let mut found = Vec::new();
    for entry in parent.read_dir()? {
        let entry = entry?;
        if segment.matches(entry.file_name().as_encoded_bytes()) {
            found.push((entry.path(), entry.file_type()?));
        }
    }
    Ok(found)
}

/// Whether a folder is absent or closed. It then shows no session either, and the survey says so.
fn hides_all(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied)
}
