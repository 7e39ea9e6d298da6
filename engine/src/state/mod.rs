//! What retain knows about a store. It lives with the store, in `.retain/`, so that cron, sudo and CI all see the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{self, BufReader};
use std::path::Path;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, IfExists, IoContext, Refusal, Result};
use crate::host::{Host, Step};
use crate::session::Text;
use crate::store::dir::Dir;
use crate::store::files::RawPath;
use crate::store::files::claims::Owed;
use crate::store::rows::copy::Edit;
use crate::store::{STATE_FOLDER, Store};

pub(crate) mod bundle;
pub(crate) mod holds;
pub(crate) mod record;
pub(crate) mod trash;

const MEMORY: &str = "state.json";

/// The format number of every file in `.retain/`, and of bundles.
pub(crate) const FORMAT: u32 = 1;

/// The state of one store. Stores that share a data directory share its lock, holds, trash and records.
pub(crate) struct State {
    pub(crate) data: Dir,
    pub(crate) channel: String,
}

/// A store's lock.
pub(crate) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a process that another thread is just starting shares the descriptor.
        let _ = self.0.unlock();
    }
}

/// What later runs must know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    /// The real time at which the last run of a policy began.
    pub(crate) last_run: Option<Timestamp>,
    /// Every folder outside `.retain/` that has been this store's trash.
    pub(crate) trash_folders: BTreeSet<TrashFolder>,
    pub(crate) channels: BTreeMap<String, ChannelMemory>,
}

/// A folder that `trash=` has named.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TrashFolder {
    pub(crate) path: RawPath,
    /// The data directory that it was made for. A copy of that inherits this entry, and not the bundles.
    pub(crate) of: RawPath,
}

/// What later runs must know about one of the stores in a data directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ChannelMemory {
    /// What its policy calls it. Holds can depend on that.
    pub(crate) name: Option<Text>,
    /// For each live hold that asks about the store's name, the names that it has had since that was recorded.
    pub(crate) held_as: BTreeMap<Text, BTreeSet<Text>>,
    /// Its layout, where that is the policy's own.
    pub(crate) layout: Option<String>,
    pub(crate) owed: Owed,
    /// When each session came back from the trash.
    pub(crate) restored: BTreeMap<Text, Timestamp>,
    /// References that wait for a session that is still in the trash.
    pub(crate) loose: Vec<Edit>,
    /// Whether erased text may still lie in free pages.
    pub(crate) erasure_pending: bool,
    /// The folder on another disk in which an `optimize` may have left a copy of the database.
    pub(crate) via: Option<RawPath>,
    /// The digest of each request that has revoked a share.
    pub(crate) revoked: BTreeSet<String>,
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
    match serde_json::from_slice::<Format>(json)?.format {
        FORMAT => Ok(serde_json::from_slice(json)?),
        newer => {
            let why = format!("it has format {newer}, which this retain does not know; upgrade retain");
            Err(io::Error::other(why))
        }
    }
}

impl State {
    pub(crate) fn of(store: &Store) -> Result<Self> {
        Ok(Self { data: store.open_data()?, channel: store.channel() })
    }

    /// `None` until retain has changed something here.
    pub(crate) fn folder(&self) -> Result<Option<Dir>> {
        self.data.child(STATE_FOLDER).if_exists()
    }

    pub(crate) fn make_folder(&self) -> Result<Dir> {
        self.data.make_child(STATE_FOLDER, 0o700)
    }

    /// Opens a folder outside the store, in which what is made goes to the store's owner.
    pub(crate) fn open_parent(&self, parent: &Path) -> Result<Dir> {
        Ok(Dir::open(&parent.canonicalize().while_("open", parent)?)?.working_for(self.data.owner()))
    }

    /// A name for a folder outside the store, which no other data directory or `purpose` has.
    pub(crate) fn own_name(&self, purpose: &str) -> String {
        let data = self.data.path();
        let name = data.file_name().unwrap_or_default().to_string_lossy();
        let hash = blake3::hash(&[data.as_os_str().as_encoded_bytes(), purpose.as_bytes()].concat()).to_hex();
        format!("{}-{}", name.trim_start_matches('.'), &hash[..12])
    }

    /// Takes the store's lock, until it is dropped.
    pub(crate) fn lock(&self) -> Result<Lock> {
        let file = self.make_folder()?.open_lock("lock")?;
        match file.try_lock() {
            Ok(()) => Ok(Lock(file)),
            Err(TryLockError::WouldBlock) => Err(Refusal::Locked(self.data.path().to_owned()).into()),
            Err(TryLockError::Error(cause)) => Err(cause).while_("lock", self.data.path()),
        }
    }

    fn load<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let Some(folder) = self.folder()? else { return Ok(T::default()) };
        let Some((file, _)) = folder.open_file(name).if_exists()? else { return Ok(T::default()) };
        let json = io::read_to_string(BufReader::new(file));
        json.and_then(|json| parse_versioned(json.as_bytes())).while_("read", folder.path().join(name))
    }

    /// Changes one of the files, and writes it only if that made a difference. The lock must be held.
    fn change<T, R>(&self, name: &str, host: &Host, change: impl FnOnce(&mut T) -> R) -> Result<R>
    where
        T: Serialize + DeserializeOwned + Default + Clone + PartialEq,
    {
        let before: T = self.load(name)?;
        let mut after = before.clone();
        let outcome = change(&mut after);
        if after != before {
            let folder = self.make_folder()?;
            host.before(Step::SaveState, folder.path())?;
            folder.replace(name, |file| Ok(serde_json::to_writer_pretty(file, &Versioned::new(after))?))?;
        }
        Ok(outcome)
    }

    pub(crate) fn memory(&self) -> Result<Memory> {
        self.load(MEMORY)
    }

    pub(crate) fn channel_memory(&self) -> Result<ChannelMemory> {
        Ok(self.memory()?.channels.remove(&self.channel).unwrap_or_default())
    }

    pub(crate) fn update<R>(&self, host: &Host, change: impl FnOnce(&mut Memory) -> R) -> Result<R> {
        self.change(MEMORY, host, change)
    }

    pub(crate) fn update_channel<R>(&self, host: &Host, change: impl FnOnce(&mut ChannelMemory) -> R) -> Result<R> {
        self.update(host, |memory| {
            let outcome = change(memory.channels.entry(self.channel.clone()).or_default());
            memory.channels.retain(|_, channel| *channel != ChannelMemory::default());
            outcome
        })
    }

    fn memory_in(data: &Path) -> Result<Memory> {
        Self { data: Dir::open(data)?, channel: String::new() }.memory()
    }

    /// The layouts of their own that policies have used in the data directory `data`.
    pub(crate) fn recorded_layouts(data: &Path) -> Result<Vec<String>> {
        Ok(Self::memory_in(data)?.channels.into_values().filter_map(|channel| channel.layout).collect())
    }
}

/// An error about a stored document that parses and still makes no sense.
pub(crate) fn damaged(what: &str, why: impl Display) -> Error {
    Error::Invalid(format!("{what} is damaged: {why}"))
}
