//! What retain knows about a store. It lives with the store, in `.retain/` or the schema `retain`, so that cron, sudo,
//! CI and other hosts all see the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::folder::{Folder, Site};
use self::identity::Identity;
use crate::error::{Error, IfExists, IoContext, Result};
use crate::fs::dir::{DRAFT, Dir};
use crate::fs::{RawPath, probe};
use crate::host::{Host, Step};
use crate::layout::Tables;
use crate::postgres::{self, Server};
use crate::rows::Edit;
use crate::session::{FactName, Link, Text};
use crate::store::files::claims::PendingClaims;
use crate::store::{STATE_FOLDER, Store};

pub(crate) mod backups;
pub(crate) mod bundle;
pub(crate) mod chain;
pub(crate) mod channel;
pub(crate) mod compression;
pub(crate) mod coverage;
mod data_directories;
pub(crate) mod folder;
mod hold_records;
pub(crate) mod holds;
pub(crate) mod identity;
pub(crate) mod journal;
mod layouts;
pub(crate) mod lock;
mod mounts;
pub(crate) mod outbox;
pub(crate) mod receipt;
pub(crate) mod trash;

const STATE_FILE: &str = "state.json";
/// The folder of journals and receipts.
pub(crate) const RUNS: &str = "runs";

/// The format number of every file in `.retain/`, and of bundles.
pub(crate) const FORMAT: u32 = 1;

/// The state of one store. Stores that share a data directory share its lock, holds, trash and records.
pub(crate) struct State {
    pub(crate) data: Dir,
    pub(crate) channel: String,
    /// The database of sessions, as it was named.
    database: Option<PathBuf>,
    identity: Identity,
    /// For a store in a server: that, and what stands for `.retain/` there.
    server: Option<(Arc<Server>, postgres::Folder)>,
}

/// What later runs must know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StateFile {
    /// The real time at which the last run of a policy began.
    pub(crate) last_run: Option<Timestamp>,
    /// Every folder outside `.retain/` that has been this store's trash.
    pub(crate) trash_folders: BTreeSet<TrashFolder>,
    /// The same for its backups.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) backup_folders: BTreeSet<TrashFolder>,
    /// For each kind, the other data directories that a run has seen beside this one. They may share files with it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) other_homes: BTreeMap<String, BTreeSet<RawPath>>,
    /// Those of them that have reached this one through a symlink. They can keep any of its sessions.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) linked_homes: BTreeMap<String, BTreeSet<RawPath>>,
    /// For each kind, the databases elsewhere that a run has seen beside this home, and that may use its files.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) guests: BTreeMap<String, BTreeSet<RawPath>>,
    /// For each kind, the folders elsewhere in which a run has found the agent's state.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) state_folders: BTreeMap<String, BTreeSet<RawPath>>,
    /// The folders in the data directory on which a run has seen something mounted.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    mounts: BTreeSet<mounts::Mount>,
    pub(crate) channels: BTreeMap<String, StoreState>,
}

impl StateFile {
    /// Changes the state of one store. One that says nothing is left out.
    pub(crate) fn update_channel<R>(&mut self, channel: &str, change: impl FnOnce(&mut StoreState) -> R) -> R {
        let outcome = change(self.channels.entry(channel.to_owned()).or_default());
        self.channels.retain(|_, stored| *stored != StoreState::default());
        outcome
    }
}

/// The copy of a database that `optimize --via` makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ViaCopy {
    Begun,
    /// A later run has found that it has, or may have, what the store lacks.
    Needed,
}

/// A folder that `trash=` or `backup=` has named.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TrashFolder {
    pub(crate) path: RawPath,
    /// The data directory that it was made for. A copy of that inherits this entry, and not the bundles.
    pub(crate) of: RawPath,
}

/// What later runs must know about one of the stores in a data directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoreState {
    /// What its policy calls it. Holds can depend on that.
    pub(crate) name: Option<Text>,
    /// For each hold that asks about the store's name, the names that it has had. Only 0.1 wrote these here.
    pub(crate) held_as: BTreeMap<Text, BTreeSet<Text>>,
    /// Its layout, where that is the policy's own.
    pub(crate) layout: Option<String>,
    /// The lines that its policy adds to the layout under `store`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) added: Option<Tables>,
    /// Its kind, and the tables in which that looks for sessions. Another kind may use other tables of the same file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tables: Option<(Text, BTreeSet<String>)>,
    /// Its database, which is relative if it is in the data directory. Another folder may have one of the same name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) database: Option<RawPath>,
    #[serde(rename = "owed")]
    pub(crate) pending: PendingClaims,
    /// When each session came back from the trash.
    pub(crate) restored: BTreeMap<Text, Timestamp>,
    /// The link of each of those to a parent in another bundle. Its row lacks that if the agent had deleted the parent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) parents: BTreeMap<Text, Link>,
    /// References that wait for a session that is still in the trash.
    pub(crate) loose: Vec<Edit>,
    /// Whether erased text may still lie in free pages.
    pub(crate) erasure_pending: bool,
    /// The folder on another disk in which an `optimize` may have left a copy of the database.
    pub(crate) via: Option<RawPath>,
    /// What is known of that copy, once retain has made its own folder there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) via_copy: Option<ViaCopy>,
    /// Whether the agent's SQLite ends a text at a NUL in a trigram index. A run can remove all that shows it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) stops_at_nul: bool,
    /// The digest of each request that has revoked a share.
    pub(crate) revoked: BTreeSet<String>,
    /// Whether its policy says `backup=#false`, which `keep` heeds too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) declines_backups: bool,
    /// The hold on each held session without a backup, so that the next run notices if one has vanished.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) exposed: BTreeMap<Text, Text>,
    /// The tables and the optional columns that its database has had, so that a run notices if one is gone.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) schema_had: BTreeSet<String>,
    /// Each directory of a session that has led through a symlink, with where it led. A hold outlasts the link.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) moved_projects: BTreeSet<(Text, Text)>,
}

/// A stored document with its format number.
#[derive(Serialize, Deserialize)]
pub(crate) struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl<T> Versioned<T> {
    pub(crate) fn new(content: T) -> Self {
        Self { format: FORMAT, content }
    }
}

/// Parses a document of retain's own, refusing one from a newer release whatever else is in it.
pub(crate) fn parse_versioned<T: DeserializeOwned>(json: &[u8]) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }
    // That is how a bundle's manifest begins, and a trash has thousands.
    let is_current = json.starts_with(format!("{{\"format\":{FORMAT},").as_bytes());
    match if is_current { FORMAT } else { serde_json::from_slice::<Format>(json)?.format } {
        FORMAT => Ok(serde_json::from_slice(json)?),
        newer => {
            let why = format!("it has format {newer}, which this retain does not know; upgrade retain");
            Err(io::Error::new(io::ErrorKind::Unsupported, why))
        }
    }
}

impl State {
    pub(crate) fn of(store: &Store) -> Result<Self> {
        let (data, identity) = (store.open_data()?, Identity::of(store)?);
        let top = |server| postgres::Folder::top(server).map(|top| (Arc::clone(server), top));
        let server = store.server.as_ref().map(top).transpose()?;
        let mut state = Self { data, server, channel: store.channel(), database: store.database.clone(), identity };
        if store.database.as_ref().is_some_and(|database| database.ends_with(&state.channel)) {
            state.settle_channel()?;
        }
        Ok(state)
    }

    /// Whether a run has had `folder` as its data directory. A neighbour has only a lock and holds.
    pub(crate) fn has_run_in(folder: &Path) -> Result<bool> {
        let has = |name| Ok::<_, Error>(probe::metadata(&folder.join(STATE_FOLDER).join(name))?.is_some());
        Ok(has(STATE_FILE)? || has(RUNS)?)
    }

    fn site(&self) -> Site<'_> {
        self.server.as_ref().map_or(Site::Disk(&self.data), |(_, top)| Site::Schema(top))
    }

    /// Its files in a server's schema; `None` where they are on a disk.
    pub(crate) fn in_schema(&self) -> Option<&postgres::Folder> {
        self.server.as_ref().map(|(_, top)| top)
    }

    /// Its `.retain/` on the disk; `None` until retain has changed something there.
    pub(crate) fn folder(&self) -> Result<Option<Dir>> {
        self.data.child(STATE_FOLDER).if_exists()
    }

    pub(crate) fn make_folder(&self) -> Result<Dir> {
        make_folder_in(&self.data)
    }

    fn runs_path(&self) -> PathBuf {
        self.in_schema().map_or_else(|| self.data.path().join(STATE_FOLDER), |top| top.path().to_owned()).join(RUNS)
    }

    /// The folder of journals and receipts, if there is one, and the names in it that end in `suffix`.
    fn runs(&self, suffix: &str) -> Result<Option<(Folder, Vec<String>)>> {
        let Some(runs) = self.site().child(RUNS)? else { return Ok(None) };
        let names = runs.names_ending(suffix)?;
        Ok(Some((runs, names)))
    }

    /// Removes the half-written files that a killed run has left. The lock must be held.
    pub(crate) fn discard_drafts(&self) -> Result<()> {
        for folder in self.site().top()?.into_iter().chain(self.runs(DRAFT)?.map(|(runs, _)| runs)) {
            folder.names_ending(DRAFT)?.iter().try_for_each(|name| folder.remove(name))?;
        }
        self.discard_bundle_drafts()
    }

    /// Opens a folder outside the store, in which what is made goes to the store's owner.
    pub(crate) fn open_parent(&self, parent: &Path) -> Result<Dir> {
        Ok(Dir::open(&parent.canonicalize().io_context("open", parent)?)?.working_for(self.data.owner()))
    }

    /// The folder in which an `optimize --via` may have left a copy of the database.
    pub(crate) fn via_folder(&self) -> Result<Option<PathBuf>> {
        Ok(self.store_state()?.via.map(|via| via.0.join(self.own_name(&self.channel))))
    }

    /// A name for a folder outside the store, which no other data directory or `purpose` has.
    pub(crate) fn own_name(&self, purpose: &str) -> String {
        let data = &self.identity.data;
        let name = data.file_name().unwrap_or_default().to_string_lossy();
        let hash = blake3::hash(&[data.as_os_str().as_encoded_bytes(), purpose.as_bytes()].concat()).to_hex();
        format!("{}-{}", name.trim_start_matches('.'), &hash[..12])
    }

    pub(crate) fn state_file(&self) -> Result<StateFile> {
        load(self.site(), STATE_FILE)
    }

    pub(crate) fn store_state(&self) -> Result<StoreState> {
        Ok(self.state_file()?.channels.remove(&self.channel).unwrap_or_default())
    }

    pub(crate) fn update<R>(&self, host: &Host, change: impl FnOnce(&mut StateFile) -> R) -> Result<R> {
        rewrite(self.site(), STATE_FILE, host, change)
    }

    pub(crate) fn update_store_state<R>(&self, host: &Host, change: impl FnOnce(&mut StoreState) -> R) -> Result<R> {
        self.update(host, |file| file.update_channel(&self.channel, change))
    }

    /// The names of the facts that the store's layout does not have.
    pub(crate) fn unsupplied_facts(&self) -> Vec<String> {
        let lacking = FactName::STORED.iter().filter(|fact| !self.identity.facts.contains(**fact));
        lacking.map(|fact| fact.name().to_owned()).collect()
    }

    fn state_file_in(data: &Path) -> Result<StateFile> {
        load(Site::Disk(&Dir::open(data)?), STATE_FILE)
    }

    /// The layouts of their own that policies have used in a server's database.
    pub(crate) fn layouts_recorded_in(server: &Server) -> Result<Vec<String>> {
        let mut layouts = Vec::new();
        for json in server.file_of_each_store(STATE_FILE)? {
            let stored: StateFile = parse_versioned(&json).io_context("read", STATE_FILE)?;
            layouts.extend(stored.channels.into_values().filter_map(|channel| channel.layout));
        }
        Ok(layouts)
    }

    /// The layouts of their own that policies have used in the data directory `data`.
    pub(crate) fn recorded_layouts(data: &Path) -> Result<Vec<String>> {
        Ok(Self::state_file_in(data)?.channels.into_values().filter_map(|channel| channel.layout).collect())
    }
}

fn make_folder_in(data: &Dir) -> Result<Dir> {
    data.make_child(STATE_FOLDER, 0o700)
}

/// Reads the file `name` in the top folder of `site`. One that has never been written is empty.
fn load<T: DeserializeOwned + Default>(site: Site, name: &str) -> Result<T> {
    let Some(folder) = site.top()? else { return Ok(T::default()) };
    let Some((file, _)) = folder.open(name).if_exists()? else { return Ok(T::default()) };
    let json = io::read_to_string(BufReader::new(file));
    json.and_then(|json| parse_versioned(json.as_bytes())).io_context("read", folder.path().join(name))
}

/// Changes that file, and writes it only if that made a difference. The lock must be held.
fn rewrite<T, R>(site: Site, name: &str, host: &Host, change: impl FnOnce(&mut T) -> R) -> Result<R>
where
    T: Serialize + DeserializeOwned + Default + Clone + PartialEq,
{
    let before: T = load(site, name)?;
    let mut after = before.clone();
    let outcome = change(&mut after);
    if after != before {
        let folder = site.make_top()?;
        host.before(Step::SaveState, folder.path())?;
        save(&folder, name, after)?;
    }
    Ok(outcome)
}

fn save(folder: &Folder, name: &str, content: impl Serialize) -> Result<()> {
    folder.replace(name, |file| Ok(serde_json::to_writer_pretty(file, &Versioned::new(content))?))
}

/// An error about a stored document that parses and still makes no sense.
pub(crate) fn damaged(what: &str, why: impl Display) -> Error {
    Error::Unreadable(format!("{what} is damaged: {why}"))
}
