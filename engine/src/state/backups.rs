//! A store's backups: one bundle for each session, written while the session was in the store.
//!
//! A backup's name says whose it is and which state of the session it holds, so a run that finds nothing new opens
//! none, and a removal finds even those that are damaged.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;

use super::folder::Folder;
use super::trash::{Bundle, EXTENSION, Shelf, Trash};
use super::{State, bundle};
use crate::error::{Error, Result};
use crate::fs::dir::{DRAFT, Meta};
use crate::session::FactSet;

/// How many hexadecimal digits of a hash stand for a session in a name.
const KEY_DIGITS: usize = 24;

/// The file of one backup, not yet opened.
#[derive(Clone, Debug)]
pub(crate) struct BackupFile {
    pub(crate) folder: Arc<Folder>,
    /// `KEY-RUN-SEAL-STAMP.tar.zst`.
    pub(crate) name: String,
}

/// The backups of one store.
#[derive(Debug, Default)]
pub(crate) struct Backups {
    channel: String,
    /// The facts that the store's layout supplies.
    facts: FactSet,
    /// By the key of their session, the oldest first. Those of the other stores in the data directory are here too.
    files: BTreeMap<String, Vec<BackupFile>>,
    /// The folders that cannot be read.
    pub(crate) unreachable: Vec<Error>,
}

impl BackupFile {
    pub(crate) fn read(&self) -> Result<Bundle> {
        Bundle::read(&self.folder, self.name.clone())
    }

    /// When it was written, unless it is damaged. It is opened only if its size or time is not what its name has sealed.
    pub(crate) fn sound_since(&self) -> Result<Timestamp> {
        // Nothing but retain writes to its rows in a server, which has no time for them.
        let Some(file) = self.folder.meta(&self.name)? else { return Ok(Timestamp::UNIX_EPOCH) };
        if self.name.rsplit('-').nth(1) != Some(&seal(&file)) {
            bundle::verify(&self.folder, &self.name)?;
        }
        Ok(file.modified)
    }

    /// Reads all of it. One that may not be read is not known to be damaged.
    pub(crate) fn is_damaged(&self) -> bool {
        matches!(bundle::verify(&self.folder, &self.name), Err(error) if is_damage(&error))
    }

    /// Whether it holds the state of its session that `stamp` stands for.
    pub(crate) fn has_stamp(&self, stamp: &str) -> bool {
        self.name.strip_suffix(EXTENSION).is_some_and(|stem| stem.ends_with(stamp))
    }
}

/// The name of a bundle in the trash begins with its run, whose first part is a shorter date.
pub(crate) fn is_backup_name(name: &str) -> bool {
    name.find('-') == Some(KEY_DIGITS)
}

/// Whether a bundle's bytes were read and are wrong. A failed read, or a newer format, says nothing about them.
pub(crate) fn is_damage(error: &Error) -> bool {
    match error {
        Error::Io { cause, .. } => cause.raw_os_error().is_none() && cause.kind() != ErrorKind::Unsupported,
        other => matches!(other, Error::Unreadable(_)),
    }
}

/// Stands for a file's size and time.
fn seal(file: &Meta) -> String {
    blake3::hash(format!("{} {}", file.bytes, file.modified).as_bytes()).to_hex()[..8].to_owned()
}

impl Backups {
    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// An id is untrusted text, so a name has only its hash.
    fn key(&self, id: &str) -> String {
        blake3::hash(format!("{}\0{id}", self.channel).as_bytes()).to_hex()[..KEY_DIGITS].to_owned()
    }

    /// What the backup that `run` makes of the session `id` is called until it is whole.
    pub(crate) fn draft_name(&self, id: &str, run: &str) -> String {
        format!("{}-{run}{DRAFT}", self.key(id))
    }

    /// The name that the finished `draft` takes.
    pub(crate) fn name(&self, id: &str, run: &str, draft: Option<&Meta>, stamp: &str) -> String {
        format!("{}-{run}-{}-{stamp}{EXTENSION}", self.key(id), draft.map_or_else(|| "0".to_owned(), seal))
    }

    /// The backups of one session, the oldest first. An older one has something that the newer ones lack.
    pub(crate) fn of(&self, id: &str) -> &[BackupFile] {
        if self.is_empty() { &[] } else { self.files.get(&self.key(id)).map_or(&[], Vec::as_slice) }
    }

    /// Those of every store in the data directory.
    pub(super) fn all(&self) -> impl Iterator<Item = &BackupFile> {
        self.files.values().flatten()
    }

    /// Opens one. A fact that its layout lacked, and this one has, is unknown.
    pub(crate) fn read(&self, file: &BackupFile) -> Result<Bundle> {
        let mut backup = file.read()?;
        backup.manifest.doubt_new(self.facts);
        Ok(backup)
    }

    /// The backups that stand in for sessions: those of all but the ones `in_store`, each session's oldest first.
    pub(crate) fn stand_ins<'a>(&self, in_store: impl IntoIterator<Item = &'a str>) -> Trash {
        let mut stand_ins = Trash::default();
        if self.is_empty() {
            return stand_ins;
        }
        let present: foldhash::HashSet<_> = in_store.into_iter().map(|id| self.key(id)).collect();
        let files: Vec<_> = self.files.iter().filter(|(key, _)| !present.contains(*key)).flat_map(|it| it.1).collect();
        for bundle in files.into_par_iter().map(|file| self.read(file)).collect::<Vec<_>>() {
            match bundle {
                Ok(bundle) if bundle.manifest.channel == self.channel => stand_ins.bundles.raw.push(bundle),
                Ok(other) => stand_ins.needs_of_others.extend(other.manifest.keeps),
                Err(error) => stand_ins.unreadable.push(error),
            }
        }
        stand_ins
    }
}

impl State {
    /// Lists the store's backups, and opens none.
    pub(crate) fn backups(&self) -> Result<Backups> {
        let mut backups = Backups { channel: self.channel.clone(), facts: self.identity.facts, ..Backups::default() };
        for folder in self.folders(Shelf::Backups)? {
            match folder.and_then(|folder| Ok((folder.names_ending(EXTENSION)?, Arc::new(folder)))) {
                Ok((names, folder)) => {
                    for name in names {
                        let key = name.split('-').next().unwrap_or_default().to_owned();
                        backups.files.entry(key).or_default().push(BackupFile { folder: Arc::clone(&folder), name });
                    }
                }
                Err(error) => backups.unreachable.push(error),
            }
        }
        for files in backups.files.values_mut() {
            files.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(backups)
    }

    /// Removes the half-written copies that a killed run has left. A folder that cannot be reached keeps its own.
    pub(super) fn discard_bundle_drafts(&self) -> Result<()> {
        for folder in self.folders(Shelf::Backups)?.into_iter().chain(self.trash_folders()?).flatten() {
            folder.names_ending(DRAFT)?.iter().try_for_each(|name| folder.remove(name))?;
        }
        Ok(())
    }
}
