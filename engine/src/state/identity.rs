//! One identity for a store, however it is named.
//!
//! A store's lock and holds lie in the `.retain/` of its data directory, but the same sessions can be reached from
//! another data directory: through a link or a variable that puts the database elsewhere, or through a second layout
//! that starts higher or lower in the tree. So a store is known by its *sources*, the real paths of its database and of
//! its folders of transcripts, and its lock and holds also count in each folder from which those can be reached.

use std::path::{Path, PathBuf};

use crate::agents::Agent;
use crate::error::{Error, IoContext, Result};
use crate::fs::{FileInfo, probe};
use crate::layout::{FileRole, Pattern};
use crate::session::{FactSet, Text};
use crate::store::{STATE_FOLDER, Store};

/// What every name for a store has in common, and what this name lets retain see of it.
pub(super) struct Identity {
    /// The real path of the data directory.
    pub(super) data: PathBuf,
    database: Option<PathBuf>,
    pub(super) sources: Vec<PathBuf>,
    /// The other folders whose `.retain/` may be about the same sessions.
    pub(super) neighbours: Vec<Neighbour>,
    pub(super) kind: Text,
    /// The facts that its layout can supply.
    pub(super) facts: FactSet,
    /// Its layout's text, where that is a policy's own.
    pub(super) own_layout: Option<String>,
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
        let data = real(&store.data)?;
        let database = store.database.as_deref().map(real).transpose()?;
        let transcripts = store.layout.files.iter().filter(|line| line.role == FileRole::Transcript);
        let mut trees: Vec<_> = transcripts.map(|line| data.join(fixed_folders(&line.pattern))).collect();
        trees.sort();
        trees.dedup();

        let mut neighbours = nested_states(&data, &trees)?;
        if let Some(folder) = database.as_deref().and_then(Path::parent).filter(|folder| *folder != data) {
            neighbours.retain(|neighbour| neighbour.path != folder);
            neighbours.push(Neighbour { path: folder.to_owned(), has_database: true });
        }
        let agent = Agent::named(&store.layout.name);
        Ok(Self {
            data,
            sources: database.iter().cloned().chain(trees).collect(),
            database,
            neighbours,
            kind: store.layout.name.as_str().into(),
            facts: agent.map_or_else(|| store.layout.facts(), |agent| agent.kind.facts),
            own_layout: agent.is_none().then(|| store.layout.text.clone()),
        })
    }

    /// Fails for a database with a hard link, whose other name cannot be found, and so neither can its lock and holds.
    pub(super) fn expect_all_names_known(&self) -> Result<()> {
        match &self.database {
            Some(path) if path.metadata().io_context("inspect", path)?.link_count() > 1 => {
                Err(Error::Unreadable(format!(
                    "`{}` has a hard link, under which it may be held or in use; replace the other name by a symlink or a copy",
                    path.display()
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether a store with this `source` can have sessions in common with this one.
    pub(super) fn overlaps(&self, source: &Path) -> bool {
        self.sources.iter().any(|own| own.starts_with(source) || source.starts_with(own))
    }
}

/// The folders at the start of a pattern that have no wildcard.
fn fixed_folders(pattern: &Pattern) -> PathBuf {
    pattern.segments().iter().map_while(|segment| segment.literal()).collect()
}

/// The folders above `trees`, but for `data`, that have a `.retain/` and belong to the store's owner.
fn nested_states(data: &Path, trees: &[PathBuf]) -> Result<Vec<Neighbour>> {
    let owner = data.metadata().io_context("inspect", data)?.owner_id();
    let mut folders: Vec<_> = trees.iter().flat_map(|tree| tree.ancestors()).filter(|path| *path != data).collect();
    folders.sort();
    folders.dedup();
    let mut found = Vec::new();
    for folder in folders {
        // A tree that cannot be entered shows no session either, and the survey says so.
        let is_owners =
            matches!(folder.symlink_metadata(), Ok(folder) if folder.is_dir() && folder.owner_id() == owner);
        if is_owners && !matches!(probe::metadata(&folder.join(STATE_FOLDER)), Ok(None)) {
            found.push(Neighbour { path: folder.to_owned(), has_database: false });
        }
    }
    Ok(found)
}
