//! A store: the databases and files in which one agent keeps its sessions. Nothing here knows about policies.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

use self::adapter::{AgentAdapter, Home};
use self::damaged::Damaged;
use self::files::listing::NamedRoot;
use self::other_home::OtherHome;
use crate::database::Database;
use crate::error::{Error, IoContext, Result};
use crate::fs::dir::Dir;
use crate::fs::{FileInfo, probe};
use crate::host::Host;
use crate::host::homes::Homes;
use crate::layout::{self, Gives, Layout, Pattern, Tables};
use crate::postgres::Server;
use crate::session::{LinkKind, Text};
use crate::sql::Access;
use crate::sqlite::space::via;
use crate::sqlite::{self, FileFingerprint};

pub(crate) mod adapter;
pub(crate) mod damaged;
pub(crate) mod debris;
pub(crate) mod files;
pub(crate) mod jsonl;
mod matching;
pub(crate) mod other_home;
pub(crate) mod records;
mod siblings;
pub(crate) mod survey;

/// Where retain keeps its own files in a data directory.
pub(crate) const STATE_FOLDER: &str = ".retain";

/// One database of sessions, or one tree of transcripts, with all that belongs to it.
#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) layout: Arc<Layout>,
    /// Lines that the policy adds to the layout.
    pub(crate) added: Tables,
    pub(crate) adapter: &'static dyn AgentAdapter,
    /// The data directory. For a store in a server, only a name that no other store has.
    pub(crate) data: PathBuf,
    /// The server that has all of it, if one does.
    pub(crate) server: Option<Arc<Server>>,
    /// The file of the database of sessions, if there is one.
    pub(crate) database: Option<PathBuf>,
    /// Databases, of any name and place, that the agent uses or may use with this data directory.
    pub(crate) guests: Vec<PathBuf>,
    /// The agent's other homes: the usual one, and those that this command or an earlier one has named.
    pub(crate) other_homes: Vec<OtherHome>,
    /// The data directories of those that reach it through a symlink: to its transcripts, or to it as a profile.
    pub(crate) linked_homes: Vec<PathBuf>,
    /// The other homes from which runs have used its database.
    pub(crate) recorded_homes: Vec<Home>,
    /// The folders elsewhere in which earlier runs have found the agent's state, such as its pins.
    pub(crate) state_folders: Vec<PathBuf>,
    /// Whether a `root` of another home is its data directory.
    pub(crate) lends_root: bool,
    /// The kind and the real path of each store that the same command has in this data directory.
    pub(crate) companions: Arc<[(Text, PathBuf)]>,
    /// Why no session can go, if the command lacks what a policy knows of the store.
    pub(crate) doubt: Option<String>,
    /// Where the `root` lines outside its database lead.
    pub(crate) roots: BTreeSet<NamedRoot>,
    /// Whether the run erases a person, and so takes the routes to their chats if the gateway is stopped.
    pub(crate) takes_routes: bool,
    /// Found once, so that every part of a run works with the same databases.
    pub(crate) damaged: OnceLock<Vec<Damaged>>,
}

impl Store {
    pub(crate) fn in_server(server: Server, layout: Arc<Layout>, added: Tables) -> Self {
        let data = format!("{}#{}", server.label(), layout.name).into();
        let (server, adapter) = (Some(server.into()), &adapter::LayoutOnly);
        let (database, guests, other_homes, lends_root, companions, doubt, roots, damaged, takes_routes) =
            Default::default();
        Self {
            layout,
            added,
            adapter,
            data,
            server,
            database,
            guests,
            other_homes,
            linked_homes: Vec::new(),
            recorded_homes: Vec::new(),
            state_folders: Vec::new(),
            lends_root,
            companions,
            doubt,
            roots,
            damaged,
            takes_routes,
        }
    }

    /// The store as each other home sees it that links to its transcripts or uses its database. One that has a database
    /// of its own for those transcripts keeps them all.
    pub(crate) fn as_linked_homes(&self) -> impl Iterator<Item = Self> {
        let has_no_database = |home: &&PathBuf| matches!(session_databases(&self.layout, home).as_deref(), Ok([]));
        let linked = self.linked_homes.iter().filter(|_| self.layout.has_transcripts()).filter(has_no_database);
        linked.map(|data| self.seen_from(data.clone().into())).chain(self.as_recorded_homes())
    }

    /// The store as each other home sees it that uses its database.
    pub(crate) fn as_recorded_homes(&self) -> impl Iterator<Item = Self> {
        self.recorded_homes.iter().map(|home| self.seen_from(home.clone()))
    }

    fn seen_from(&self, Home { data, database }: Home) -> Self {
        Self { data, database, linked_homes: Vec::new(), recorded_homes: Vec::new(), ..self.clone() }
    }

    /// Whether its sessions can have rows.
    pub(crate) fn has_database(&self) -> bool {
        self.database.is_some() || self.server.is_some()
    }

    /// What `~` means for it.
    pub(crate) fn homes(&self, host: &Host) -> Result<Homes> {
        if self.server.is_some() { Ok(Homes::of_runner(host)) } else { Homes::of(&self.data, host) }
    }

    /// What reports call it.
    pub(crate) fn path(&self) -> &Path {
        let server = self.server.as_ref().map(|server| server.label().as_ref());
        server.or(self.database.as_deref()).unwrap_or(&self.data)
    }

    /// What tells it from the other stores in its data directory: its database's name, if it can have siblings.
    pub(crate) fn channel(&self) -> String {
        if self.server.is_some() {
            return crate::postgres::NAME.to_owned();
        }
        let has_transcripts = self.layout.has_transcripts();
        let is_nested = |path: &&Path| {
            let mut patterns = self.layout.session_databases().map(|database| &database.file);
            patterns.any(|file| file.has_wild_folder() && file.matches(path.as_os_str().as_encoded_bytes()))
        };
        // Under a wildcard, databases of one name differ by their folders.
        if let Some(path) = self.database.iter().flat_map(|path| path.strip_prefix(&self.data)).find(is_nested) {
            return path.to_string_lossy().replace('%', "%25").replace('/', "%2F");
        }
        let name = self.database.as_ref().and_then(|path| path.file_name()).filter(|_| !has_transcripts);
        name.map_or_else(|| self.layout.name.clone(), |name| name.to_string_lossy().into_owned())
    }

    /// Whether one of its sessions can hold the earlier history of another.
    pub(crate) fn has_bases(&self) -> bool {
        self.adapter.transcripts_need_each_other() || self.link_kinds().any(|kind| kind == LinkKind::Needs)
    }

    /// Whether its layout ties sessions to each other.
    pub(crate) fn has_links(&self) -> bool {
        self.link_kinds().next().is_some()
    }

    fn link_kinds(&self) -> impl Iterator<Item = LinkKind> {
        let of_rows = self.layout.databases.iter().flat_map(|database| &database.links).map(|link| link.says.kind);
        of_rows.chain(self.layout.value_lines().filter_map(|line| match line.gives {
            Gives::Link(kind) => Some(kind),
            _ => None,
        }))
    }

    pub(crate) fn open_data(&self) -> Result<Dir> {
        if self.server.is_some() { Ok(Dir::nowhere(&self.data)) } else { Dir::open(&self.data) }
    }

    /// Opens all of its databases, the one of sessions first, but for the others that are damaged.
    pub(crate) fn open_databases(&self, access: Access, now: Timestamp) -> Result<Vec<Database>> {
        if let Some(server) = &self.server {
            let database = server.open(&self.layout.session_databases().collect::<Vec<_>>(), &self.added, now)?;
            return Ok(vec![Database::Postgres(database.into())]);
        }
        let mut databases =
            Vec::from_iter(self.database.as_ref().map(|path| self.open_sessions(path, access, now)).transpose()?);
        let damaged = self.damaged_databases(now)?;
        for (path, layout) in self.side_databases()? {
            if damaged.iter().all(|damaged| damaged.path != path) {
                databases.push(self.open(&path, access, &[layout], now)?);
            }
        }
        Ok(databases.into_iter().map(|database| Database::Sqlite(Rc::new(database))).collect())
    }

    /// Opens its databases to read. Where a reader is in nobody's way, all is read from one snapshot.
    pub(crate) fn snapshot(&self, now: Timestamp) -> Result<Vec<Database>> {
        let databases = self.open_databases(Access::Read, now)?;
        databases.iter().try_for_each(Database::begin_snapshot).map(|()| databases)
    }

    /// The same, while retain's own files are being written.
    pub(crate) fn snapshot_apart(&self, now: Timestamp) -> Result<Vec<Database>> {
        let Some(server) = &self.server else { return self.snapshot(now) };
        let database = server.open(&self.layout.session_databases().collect::<Vec<_>>(), &self.added, now)?;
        Ok(vec![Database::Postgres(database.snapshot_apart()?.into())])
    }

    /// Opens its databases to change them, unless an agent is using one in a way that makes every write unsafe.
    pub(crate) fn open_to_write(&self, now: Timestamp) -> Result<Vec<Database>> {
        self.expect_intact_locks()?;
        self.open_databases(Access::Write, now)
    }

    /// Fails if an agent uses one of its databases in a way that SQLite's locks no longer cover.
    pub(crate) fn expect_intact_locks(&self) -> Result<()> {
        sqlite::expect_intact_locks(&self.database_paths()?)
    }

    /// Moves the WAL of one of its databases into that. The others are not opened, which could take room.
    /// On a full disk, it also gives back the pages that are free.
    pub(crate) fn empty_wal(&self, path: &Path, host: &Host) -> Result<()> {
        let now = host.now;
        sqlite::expect_intact_locks(&[path.to_owned()])?;
        if host.disk(path)?.is_full() {
            return self.check_owner(path).and_then(|()| sqlite::space::hollow(path, now));
        }
        self.open(path, Access::Write, &self.layout.databases.iter().collect::<Vec<_>>(), now)?.empty_log()
    }

    /// Runs `read`, which opens the store's databases and only reads them. It is begun again if it has given way to a
    /// writer, and damage that it meets is put down to the database that has it.
    pub(crate) fn reading<T>(&self, host: &Host, read: impl FnMut() -> Result<T>) -> Result<T> {
        let outcome = sqlite::between_writes(read);
        if let Err(Error::Damaged(_)) = outcome {
            let databases = self.open_databases(Access::Read, host.now)?;
            databases
                .iter()
                .filter_map(Database::file)
                .filter(|database| !database.is_primary())
                .try_for_each(|database| database.check_health(host))?;
        }
        outcome
    }

    /// What its layout asks of its databases and files in vain.
    pub(crate) fn layout_faults(&self, host: &Host) -> Result<Vec<String>> {
        let mut faults = self.file_faults(host)?;
        for database in self.open_databases(Access::Read, host.now)? {
            let path = database.file().map_or(self.path(), sqlite::Database::path).display();
            faults.extend(database.layout_faults()?.into_iter().map(|fault| format!("in `{path}`, {fault}")));
        }
        Ok(faults)
    }

    /// The paths of all of its databases that exist.
    pub(crate) fn database_paths(&self) -> Result<Vec<PathBuf>> {
        Ok(self.database.iter().cloned().chain(self.side_databases()?.into_iter().map(|(path, _)| path)).collect())
    }

    /// The databases that hold more rows of its sessions.
    fn side_databases(&self) -> Result<Vec<(PathBuf, &layout::Database)>> {
        let mut found = Vec::new();
        for layout in self.layout.databases.iter().filter(|layout| layout.sessions.is_none()) {
            found.extend(matching_files(&self.data, &layout.file)?.into_iter().map(|path| (path, layout)));
        }
        Ok(found)
    }

    /// `None` unless every one of its databases is at rest.
    #[expect(clippy::disallowed_methods, reason = "a store that is not shown to be at rest is checked again")]
    pub(crate) fn fingerprints(&self) -> Option<Vec<FileFingerprint>> {
        self.server.is_none().then_some(())?;
        self.database_paths().ok()?.iter().map(|path| FileFingerprint::of(path)).collect()
    }

    pub(crate) fn open_sessions(&self, path: &Path, access: Access, now: Timestamp) -> Result<sqlite::Database> {
        self.open(path, access, &self.layout.session_databases().collect::<Vec<_>>(), now)
    }

    fn open(
        &self,
        path: &Path,
        access: Access,
        layouts: &[&layout::Database],
        now: Timestamp,
    ) -> Result<sqlite::Database> {
        probe::file(path)?;
        self.check_owner(path)?;
        sqlite::Database::open(path, access, layouts, &self.added, now).map_err(|error| match error {
            Error::Damaged(_) if let Some(copy) = via::unfinished(path) => Error::HalfOverwritten(copy),
            // Reports name the store by its database of sessions.
            Error::Damaged(why) if path != self.path() => Error::Damaged(format!("`{}`: {why}", path.display())),
            other => other,
        })
    }

    /// Root must not be led by a link from one user's store to another's database.
    pub(crate) fn check_owner(&self, database: &Path) -> Result<()> {
        let Some(owner) = self.open_data()?.owner() else { return Ok(()) };
        let entry = database.symlink_metadata().io_context("open", database)?;
        let file = database.metadata().io_context("open", database)?;
        if file.owner_id() != owner.uid && (entry.is_symlink() || file.link_count() > 1) {
            return Err(Error::Unreadable(format!("`{}` is a link to another user's file", database.display())));
        }
        Ok(())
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

/// The names that match, whatever they stand for: opening tells a database from a folder or a dangling link.
fn matching_files(data: &Path, pattern: &Pattern) -> Result<Vec<PathBuf>> {
    if !pattern.has_wildcard() {
        let path = data.join(pattern.to_string());
        return Ok(Vec::from_iter(probe::file(&path)?.map(|_| path)));
    }
    let found = matching::matching(data, pattern).into_iter();
    found.map(|(found, listed)| listed.map(|()| found.path)).collect()
}
