//! A store: the databases and files in which one agent keeps its sessions. Nothing here knows about policies.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use self::company::Stillness;
use self::dir::Dir;
use self::reader::Reader;
use self::rows::{Access, Database};
use crate::error::{Error, IoContext, Result};
use crate::layout::{self, Layout, Pattern, Tables};
use crate::session::LinkKind;

pub(crate) mod company;
pub(crate) mod dir;
pub(crate) mod files;
pub(crate) mod reader;
pub(crate) mod rows;
pub(crate) mod schema;
pub(crate) mod sqlite;
pub(crate) mod survey;

/// Where retain keeps its own files in a data directory.
pub(crate) const STATE_FOLDER: &str = ".retain";

/// One database of sessions, or one tree of transcripts, with all that belongs to it.
#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) layout: Arc<Layout>,
    /// Lines that the policy adds to the layout.
    pub(crate) added: Tables,
    pub(crate) reader: &'static dyn Reader,
    /// The data directory.
    pub(crate) data: PathBuf,
    /// The database of sessions, if there is one.
    pub(crate) database: Option<PathBuf>,
    /// A database, of any name and place, that the agent is told to use with this data directory.
    pub(crate) configured: Option<PathBuf>,
}

impl Store {
    /// What reports call it.
    pub(crate) fn path(&self) -> &Path {
        self.database.as_deref().unwrap_or(&self.data)
    }

    /// What tells it from the other stores in its data directory: its database's name, if it can have siblings.
    pub(crate) fn channel(&self) -> String {
        let has_transcripts = self.layout.has_transcripts();
        let name = self.database.as_ref().and_then(|path| path.file_name()).filter(|_| !has_transcripts);
        name.map_or_else(|| self.layout.name.clone(), |name| name.to_string_lossy().into_owned())
    }

    /// Whether one of its sessions can hold the earlier history of another.
    pub(crate) fn has_bases(&self) -> bool {
        let mut links = self.layout.databases.iter().flat_map(|database| &database.links);
        self.reader.transcripts_need_each_other() || links.any(|link| link.says.kind == LinkKind::Needs)
    }

    pub(crate) fn open_data(&self) -> Result<Dir> {
        Dir::open(&self.data)
    }

    /// Opens all of its databases that exist, the one of sessions first.
    pub(crate) fn open_databases(&self, access: Access, now: Timestamp) -> Result<Vec<Database>> {
        let mut databases =
            Vec::from_iter(self.database.as_ref().map(|path| self.open_sessions(path, access, now)).transpose()?);
        for layout in self.layout.databases.iter().filter(|layout| layout.sessions.is_none()) {
            for path in matching_files(&self.data, &layout.file)? {
                databases.push(self.open(&path, access, &[layout], now)?);
            }
        }
        Ok(databases)
    }

    /// The paths of all of its databases that exist.
    pub(crate) fn database_paths(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::from_iter(self.database.clone());
        for layout in self.layout.databases.iter().filter(|layout| layout.sessions.is_none()) {
            paths.extend(matching_files(&self.data, &layout.file)?);
        }
        Ok(paths)
    }

    /// `None` unless every one of its databases is at rest.
    pub(crate) fn stillness(&self) -> Option<Vec<Stillness>> {
        self.database_paths().ok()?.iter().map(|path| Stillness::of(path)).collect()
    }

    /// Opens its database of sessions, or a sibling's.
    pub(crate) fn open_sessions(&self, path: &Path, access: Access, now: Timestamp) -> Result<Database> {
        self.open(path, access, &self.layout.session_databases().collect::<Vec<_>>(), now)
    }

    fn open(&self, path: &Path, access: Access, layouts: &[&layout::Database], now: Timestamp) -> Result<Database> {
        self.check_owner(path)?;
        Database::open(path, access, layouts, &self.added, now).map_err(|error| match error {
            Error::Damaged(_) if let Some(copy) = rows::overwrite::unfinished(path) => Error::Invalid(format!(
                "its compaction was interrupted, and the whole database is in `{}`; run `retain optimize` to finish",
                copy.display()
            )),
            // Reports name the store by its database of sessions.
            Error::Damaged(why) if path != self.path() => Error::Damaged(format!("`{}`: {why}", path.display())),
            other => other,
        })
    }

    /// Root must not be led by a link from one user's store to another's database.
    pub(crate) fn check_owner(&self, database: &Path) -> Result<()> {
        let Some(owner) = self.open_data()?.owner() else { return Ok(()) };
        let entry = database.symlink_metadata().while_("open", database)?;
        let file = database.metadata().while_("open", database)?;
        if file.uid() != owner.uid && (entry.is_symlink() || file.nlink() > 1) {
            return Err(Error::Invalid(format!("`{}` is a link to another user's file", database.display())));
        }
        Ok(())
    }

    /// The other databases of sessions that share its files.
    pub(crate) fn siblings(&self) -> Result<Vec<PathBuf>> {
        let own = self.database.as_ref().and_then(|path| path.canonicalize().ok());
        let mut siblings = session_databases(&self.layout, &self.data)?;
        siblings.extend(self.configured.clone().filter(|path| !siblings.contains(path)));
        siblings.retain(|path| path.canonicalize().ok() != own);
        Ok(siblings)
    }
}

/// The databases of sessions in a data directory, the plainest name first.
pub(crate) fn session_databases(layout: &Layout, data: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for database in layout.session_databases() {
        found.extend(matching_files(data, &database.file)?);
    }
    found.sort_by(|a, b| (a.as_os_str().len(), a).cmp(&(b.as_os_str().len(), b)));
    found.dedup();
    Ok(found)
}

fn matching_files(data: &Path, pattern: &Pattern) -> Result<Vec<PathBuf>> {
    let candidates = if pattern.has_wildcard() {
        let names = Dir::open(data)?.entries()?.into_iter().map(|(name, _)| name);
        names.filter(|name| pattern.matches(name.as_encoded_bytes())).map(|name| data.join(name)).collect()
    } else {
        data.join(pattern.to_string()).try_exists().while_("look into", data)?;
        vec![data.join(pattern.to_string())]
    };
    Ok(candidates.into_iter().filter(|path: &PathBuf| path.is_file()).collect())
}
