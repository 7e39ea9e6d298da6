//! Where retain's own files are: in `.retain/` and other folders on a disk, or in the schema `retain` of a server.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use crate::error::{IfExists, Result};
use crate::fs::Disk;
use crate::fs::dir::{Dir, Meta};
use crate::host::Host;
use crate::postgres;
use crate::store::STATE_FOLDER;

/// What has a store's top folder.
#[derive(Clone, Copy)]
pub(super) enum Site<'a> {
    /// A data directory.
    Disk(&'a Dir),
    Schema(&'a postgres::Folder),
}

impl Site<'_> {
    /// `None` until retain has changed something here.
    pub(super) fn top(self) -> Result<Option<Folder>> {
        match self {
            Self::Disk(data) => data.child(STATE_FOLDER).map(Folder::Disk).if_exists(),
            Self::Schema(top) => Ok(Some(Folder::Schema(top.clone()))),
        }
    }

    pub(super) fn make_top(self) -> Result<Folder> {
        match self {
            Self::Disk(data) => data.make_child(STATE_FOLDER, 0o700).map(Folder::Disk),
            Self::Schema(top) => Ok(Folder::Schema(top.clone())),
        }
    }

    /// A folder in the top one, if it is there.
    pub(super) fn child(self, name: &str) -> Result<Option<Folder>> {
        match self.top()? {
            Some(Folder::Disk(top)) => top.child(name).map(Folder::Disk).if_exists(),
            Some(Folder::Schema(top)) => Ok(Some(Folder::Schema(top.child(name)))),
            None => Ok(None),
        }
    }

    pub(super) fn make_child(self, name: &str) -> Result<Folder> {
        match self.make_top()? {
            Folder::Disk(top) => top.make_child(name, 0o700).map(Folder::Disk),
            Folder::Schema(top) => Ok(Folder::Schema(top.child(name))),
        }
    }
}

/// A folder of retain's own files. One in a schema takes part in the transaction that the store has open.
#[derive(Debug)]
pub(crate) enum Folder {
    Disk(Dir),
    Schema(postgres::Folder),
}

impl Folder {
    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Disk(dir) => dir.path(),
            Self::Schema(folder) => folder.path(),
        }
    }

    /// The size of its disk. A server does not tell, and refuses a write that does not fit.
    pub(crate) fn disk(&self, host: &Host) -> Result<Disk> {
        match self {
            Self::Disk(dir) => host.disk(dir.path()),
            Self::Schema(_) => Ok(Disk { total: u64::MAX, free: u64::MAX }),
        }
    }

    /// The names in it that end in `suffix`, sorted.
    pub(crate) fn names_ending(&self, suffix: &str) -> Result<Vec<String>> {
        match self {
            Self::Disk(dir) => dir.names_ending(suffix),
            Self::Schema(folder) => folder.names_ending(suffix),
        }
    }

    pub(crate) fn size(&self, name: &str) -> Result<u64> {
        match self {
            Self::Disk(dir) => Ok(dir.meta(name)?.bytes),
            Self::Schema(folder) => folder.size(name),
        }
    }

    /// What a disk says of a file; `None` in a schema.
    pub(crate) fn meta(&self, name: &str) -> Result<Option<Meta>> {
        if let Self::Disk(dir) = self { dir.meta(name).map(Some) } else { Ok(None) }
    }

    pub(crate) fn has(&self, name: &str) -> Result<bool> {
        Ok(self.size(name).if_exists()?.is_some())
    }

    /// Opens a file to read, and gives its size.
    pub(crate) fn open(&self, name: &str) -> Result<(Box<dyn Read>, u64)> {
        match self {
            Self::Disk(dir) => dir.open_file(name).map(|(file, meta)| (Box::new(file) as _, meta.bytes)),
            Self::Schema(folder) => folder.open(name).map(|(file, bytes)| (Box::new(file) as _, bytes)),
        }
    }

    /// Creates a file, which must not exist, to write. It must be flushed.
    pub(crate) fn create(&self, name: &str) -> Result<NewFile> {
        match self {
            Self::Disk(dir) => dir.create(name, 0o600).map(NewFile::Disk),
            Self::Schema(folder) => Ok(NewFile::Schema(folder.create(name))),
        }
    }

    /// Replaces a file durably: a crash leaves the old or the new one, whole.
    pub(crate) fn replace(&self, name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        match self {
            Self::Disk(dir) => dir.replace(name, write),
            Self::Schema(folder) => folder.replace(name, write),
        }
    }

    /// Renames a file, unless the new name is taken.
    pub(crate) fn rename(&self, from: impl AsRef<str>, to: impl AsRef<str>) -> Result<()> {
        self.rename_all(&[(from, to)])
    }

    pub(crate) fn rename_all(&self, names: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<()> {
        match self {
            Self::Disk(dir) => names.iter().try_for_each(|(from, to)| dir.rename(from.as_ref(), to.as_ref())),
            Self::Schema(folder) => folder.rename_all(names),
        }
    }

    /// Removes a file. One that is already gone is no error.
    pub(crate) fn remove(&self, name: impl AsRef<str>) -> Result<()> {
        self.remove_all(&[name])
    }

    pub(crate) fn remove_all(&self, names: &[impl AsRef<str>]) -> Result<()> {
        match self {
            Self::Disk(dir) => names.iter().try_for_each(|name| dir.remove(name.as_ref())),
            Self::Schema(folder) => folder.remove_all(names),
        }
    }

    /// Makes the names in it durable.
    pub(crate) fn sync(&self) -> Result<()> {
        match self {
            Self::Disk(dir) => dir.sync(),
            Self::Schema(folder) => folder.sync(),
        }
    }

    /// Makes these files, and their names, durable.
    pub(crate) fn sync_files(&self, names: &[impl AsRef<std::ffi::OsStr>]) -> Result<()> {
        match self {
            Self::Disk(dir) => dir.sync_files(names),
            Self::Schema(folder) => folder.sync(),
        }
    }
}

/// A file that is being written.
pub(crate) enum NewFile {
    Disk(File),
    Schema(postgres::NewFile),
}

impl NewFile {
    /// Makes what has been written durable.
    pub(super) fn sync(&mut self) -> io::Result<()> {
        match self {
            Self::Disk(file) => file.sync_data(),
            Self::Schema(file) => file.sync(),
        }
    }

    fn inner(&mut self) -> &mut dyn Write {
        match self {
            Self::Disk(file) => file,
            Self::Schema(file) => file,
        }
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner().flush()
    }
}
