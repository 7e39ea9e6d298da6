//! One identity for a store, however it is named.
//!
//! A store's lock and holds lie in the `.retain/` of its data directory, but the same sessions can be reached from
//! another data directory: through a link or a variable that puts the database elsewhere, or through a second layout
//! that starts higher or lower in the tree. So a store is known by its *sources*, the real path of its database and the
//! patterns of its transcripts, and its lock and holds also count in each folder from which those can be reached.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::StoreState;
use crate::agents::Agent;
use crate::error::{Error, IoContext, Result};
use crate::fs::{FileInfo, platform};
use crate::layout::{Database, FileRole, Layout, Pattern, Segment, Tables};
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
    /// The tables of those columns.
    pub(super) tables: BTreeSet<String>,
    /// The kinds of link that its layout reads from the database.
    pub(super) links: BTreeSet<String>,
    /// Its layout's text, where that is a policy's own.
    pub(super) own_layout: Option<String>,
    /// The lines that the policy adds to that, if any.
    pub(super) added: Option<Tables>,
    /// The kind and the real database of each store that the same command has in the data directory.
    pub(super) companions: Arc<[(Text, PathBuf)]>,
}

/// A folder, other than the data directory, from which a store's sessions can be reached.
pub(super) struct Neighbour {
    pub(super) path: PathBuf,
    /// Whether the database really lies here. Every name for it leads to this folder, so its holds are copied here.
    pub(super) has_database: bool,
}

impl Identity {
    pub(super) fn of(store: &Store) -> Result<Self> {
        let real = |path: &Path| path.canonicalize().io_context("open", path);
        // Its holds lie with a store in a server, so all that it needs is a source which every host agrees on.
        let table = store.server.as_ref().map(|server| server.store().map(PathBuf::from)).transpose()?;
        let data = if table.is_some() { PathBuf::new() } else { real(&store.data)? };
        let database = store.database.as_deref().map(real).transpose()?;
        let transcripts = store.layout.files.iter().filter(|line| line.role == FileRole::Transcript);
        let patterns: Vec<_> = transcripts.map(|line| &line.pattern).collect();
        let trees: BTreeSet<_> = patterns.iter().map(|pattern| data.join(pattern.to_string())).collect();

        let mut neighbours = if patterns.is_empty() { Vec::new() } else { nested_states(&data, &patterns)? };
        if let Some(folder) = database.as_deref().and_then(Path::parent).filter(|folder| *folder != data) {
            neighbours.retain(|neighbour| neighbour.path != folder);
            neighbours.push(Neighbour { path: folder.to_owned(), has_database: true });
        }
        let agent = Agent::named(&store.layout.name);
        let is_built_in = agent.is_some_and(|agent| agent.layout().text == store.layout.text);
        let id_column = |it: &Database| Some(format!("{}.{}", it.sessions.as_ref()?, it.id).to_ascii_lowercase());
        let links = store.layout.session_databases().flat_map(|database| &database.links);
        Ok(Self {
            data,
            ids: store.layout.databases.iter().filter_map(id_column).collect(),
            tables: tables_of(&store.layout),
            links: links.map(|link| link.says.kind.name().to_owned()).collect(),
            sources: database.iter().cloned().chain(trees).chain(table).collect(),
            database,
            neighbours,
            kind: store.layout.name.as_str().into(),
            facts: store.layout.facts().union(agent.map(|agent| agent.facts_beside(&store.layout)).unwrap_or_default()),
            added: Some(store.added.clone()).filter(|added| *added != Tables::default()),
            companions: store.companions.clone(),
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
        self.sources.iter().any(|own| own.iter().zip(source).all(|(a, b)| may_be_one_name(a, b)))
    }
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

/// The folders with a `.retain/` on the way to any transcript: those below `data`, and those above it of the same owner.
fn nested_states(data: &Path, patterns: &[&Pattern]) -> Result<Vec<Neighbour>> {
    let owner = data.metadata().io_context("inspect", data)?.owner_id();
    let is_owners = |folder: &&Path| matches!(folder.metadata(), Ok(folder) if folder.owner_id() == owner);
    let mut folders: BTreeSet<_> = data.ancestors().skip(1).filter(is_owners).map(Path::to_owned).collect();
    let mut searched = Vec::new();
    for (_, above) in patterns.iter().filter_map(|pattern| pattern.segments().split_last()) {
        if !searched.contains(&above) {
            folders.extend(folders_below(data, above)?);
            searched.push(above);
        }
    }
    let has_state = |folder: &PathBuf| !folder.join(STATE_FOLDER).symlink_metadata().is_err_and(|it| hides_all(&it));
    Ok(folders.into_iter().filter(has_state).map(|path| Neighbour { path, has_database: false }).collect())
}

/// The folders at every level below `data` that match `segments`. No session goes from behind a symlink.
fn folders_below(data: &Path, segments: &[Segment]) -> Result<Vec<PathBuf>> {
    let (mut found, mut level) = (Vec::new(), vec![data.to_owned()]);
    for segment in segments {
        for parent in std::mem::take(&mut level) {
            if let Some(name) = segment.literal() {
                let path = parent.join(name);
                match path.symlink_metadata() {
                    Err(error) if hides_all(&error) => {}
                    entry => level.extend(entry.io_context("inspect", &path)?.is_dir().then_some(path)),
                }
                continue;
            }
            let entries = match parent.read_dir() {
                Err(error) if hides_all(&error) => continue,
                entries => entries.io_context("list", &parent)?,
            };
            for entry in entries {
                let entry = entry.io_context("list", &parent)?;
                let is_folder = entry.file_type().io_context("list", &parent)?.is_dir();
                if is_folder && segment.matches(entry.file_name().as_encoded_bytes()) {
                    level.push(entry.path());
                }
            }
        }
        found.extend_from_slice(&level);
    }
    Ok(found)
}

/// Whether a folder is absent or closed. It then shows no session either, and the survey says so.
fn hides_all(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied)
}
