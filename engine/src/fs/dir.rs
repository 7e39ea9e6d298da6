//! An open directory. Everything below it is reached by descriptor, one name at a time, and never through a symlink.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::{self as sys, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

use super::platform;
use crate::error::{Error, IfExists, IfValid, IoContext, Result};

/// Deeper than any agent nests its files, and shallow enough for the stack and the descriptor limit.
const MAX_DEPTH: usize = 128;

/// What a file has after its name until it replaces the old one.
pub(crate) const DRAFT: &str = ".draft";

/// The user for whom root is working. All that retain creates is handed to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub(crate) uid: u32,
    gid: u32,
}

#[derive(Debug)]
pub(crate) struct Dir {
    /// `None` for one that is [nowhere](Self::nowhere).
    fd: Option<OwnedFd>,
    path: PathBuf,
    owner: Option<Owner>,
}

/// What `lstat` says about an entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Meta {
    pub(crate) kind: FileType,
    pub(crate) bytes: u64,
    pub(crate) modified: Timestamp,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) has_other_names: bool,
    /// The device and the inode.
    pub(crate) id: (u64, u64),
    /// What the file system has set aside for it.
    allocated: u64,
}

impl Meta {
    /// What its disk gets back when this name goes: nothing while it has another, and nothing for its holes.
    pub(crate) fn gain(&self) -> u64 {
        if self.has_other_names { 0 } else { super::in_blocks(self.bytes).min(self.allocated) }
    }
}

impl From<sys::Stat> for Meta {
    #[allow(clippy::unnecessary_cast, reason = "the widths of these fields differ between systems")]
    fn from(stat: sys::Stat) -> Self {
        Self {
            kind: FileType::from_raw_mode(stat.st_mode),
            bytes: stat.st_size as u64,
            modified: Timestamp::new(stat.st_mtime as i64, stat.st_mtime_nsec as i32)
                .if_valid()
                .unwrap_or(Timestamp::MAX),
            mode: stat.st_mode as u32 & 0o777,
            uid: stat.st_uid,
            has_other_names: stat.st_nlink > 1,
            id: (stat.st_dev as u64, stat.st_ino as u64),
            allocated: stat.st_blocks as u64 * 512,
        }
    }
}

/// An entry met by [`Dir::walk`].
pub(crate) struct Visit<'a> {
    pub(crate) parent: &'a Dir,
    pub(crate) name: &'a OsStr,
    pub(crate) meta: Meta,
}

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

impl Dir {
    /// Opens a folder that the operator named. Root works in it for its owner.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let fd = sys::open(path, FOLDER, Mode::empty()).io_context("open", path)?;
        let stat = sys::fstat(&fd).io_context("inspect", path)?;
        let owner = (platform::is_root() && stat.st_uid != 0).then_some(Owner { uid: stat.st_uid, gid: stat.st_gid });
        Ok(Self { fd: Some(fd), path: path.to_owned(), owner })
    }

    /// Opens a folder that the store itself named. Root goes there only if it belongs to the store's owner.
    pub(crate) fn open_for(path: &Path, owner: Option<Owner>) -> Result<Self> {
        let dir = Self::open(path)?;
        if owner.is_some_and(|owner| dir.owner.is_none_or(|found| found.uid != owner.uid)) {
            let cause = io::Error::new(io::ErrorKind::PermissionDenied, "it does not belong to the store's owner");
            return Err(cause).io_context("use", path);
        }
        Ok(dir)
    }

    /// The data directory of a store that has no files. It is empty, and nothing can be made in it.
    pub(crate) fn nowhere(name: &Path) -> Self {
        Self { fd: None, path: name.to_owned(), owner: None }
    }

    fn fd(&self) -> Result<&OwnedFd> {
        self.fd.as_ref().ok_or(Errno::NOENT).io_context("open", &self.path)
    }

    /// The same folder, in which whatever is created goes to `owner`.
    pub(crate) fn working_for(self, owner: Option<Owner>) -> Self {
        Self { owner, ..self }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn owner(&self) -> Option<Owner> {
        self.owner
    }

    fn at<T, E: Into<io::Error>>(&self, doing: &'static str, name: &OsStr, result: Result<T, E>) -> Result<T> {
        result.or_else(|cause| Err(cause).io_context(doing, self.path.join(name)))
    }

    pub(crate) fn child(&self, name: impl AsRef<OsStr>) -> Result<Self> {
        let name = name.as_ref();
        let fd = self.at("open", name, sys::openat(self.fd()?, name, FOLDER | OFlags::NOFOLLOW, Mode::empty()))?;
        Ok(Self { fd: Some(fd), path: self.path.join(name), owner: self.owner })
    }

    /// Opens a folder in this one, first creating it with `mode` if it is absent.
    pub(crate) fn make_child(&self, name: impl AsRef<OsStr>, mode: u32) -> Result<Self> {
        let name = name.as_ref();
        match sys::mkdirat(self.fd()?, name, permissions(mode)) {
            Err(Errno::EXIST) => self.child(name),
            made => {
                self.at("create", name, made)?;
                let child = self.child(name)?;
                self.at("hand over", name, self.hand_over(child.fd()?))?;
                Ok(child)
            }
        }
    }

    /// Opens the folder at a relative path.
    pub(crate) fn descend(&self, path: &Path) -> Result<Self> {
        self.follow(path, |dir, name| dir.child(name))
    }

    /// Opens the folder at a relative path, creating what is absent with its parent's permissions.
    pub(crate) fn make_path(&self, path: &Path) -> Result<Self> {
        self.follow(path, |dir, name| dir.make_child(name, dir.meta(".")?.mode | 0o700))
    }

    fn follow(&self, path: &Path, step: impl Fn(&Self, &OsStr) -> Result<Self>) -> Result<Self> {
        let mut reached: Option<Self> = None;
        for component in path.components() {
            let Component::Normal(name) = component else { return Err(leads_outside(path)) };
            reached = Some(step(reached.as_ref().unwrap_or(self), name)?);
        }
        reached.map_or_else(|| self.child("."), Ok).map(|dir| Self { path: self.path.join(path), ..dir })
    }

    /// The names in it, each with its type where the file system gives that for free.
    pub(crate) fn entries(&self) -> Result<Vec<(OsString, FileType)>> {
        let mut entries = Vec::new();
        let Some(fd) = &self.fd else { return Ok(entries) };
        for entry in sys::Dir::read_from(fd).io_context("list", &self.path)? {
            let entry = entry.io_context("list", &self.path)?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                entries.push((OsStr::from_bytes(name).to_owned(), entry.file_type()));
            }
        }
        entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        Ok(entries)
    }

    /// The names in it that end in `suffix`, sorted.
    pub(crate) fn names_ending(&self, suffix: &str) -> Result<Vec<String>> {
        let names = self.entries()?.into_iter().filter_map(|(name, _)| name.into_string().if_valid());
        Ok(names.filter(|name| name.ends_with(suffix)).collect())
    }

    pub(crate) fn meta(&self, name: impl AsRef<OsStr>) -> Result<Meta> {
        let name = name.as_ref();
        self.at("inspect", name, sys::statat(self.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)).map(Meta::from)
    }

    /// Visits an entry and all below it, folders before what is in them.
    pub(crate) fn walk(&self, name: &OsStr, visit: &mut dyn FnMut(Visit) -> Result<()>) -> Result<()> {
        self.walk_from(name, 0, visit)
    }

    fn walk_from(&self, name: &OsStr, depth: usize, visit: &mut dyn FnMut(Visit) -> Result<()>) -> Result<()> {
        let Some(meta) = self.meta(name).if_exists()? else { return Ok(()) };
        visit(Visit { parent: self, name, meta })?;
        if meta.kind == FileType::Directory {
            let folder = self.child_at_depth(name, depth)?;
            folder.entries()?.iter().try_for_each(|(name, _)| folder.walk_from(name, depth + 1, visit))?;
        }
        Ok(())
    }

    fn child_at_depth(&self, name: &OsStr, depth: usize) -> Result<Self> {
        if depth >= MAX_DEPTH {
            return self.at("open", name, Err(io::Error::other(format!("it is nested over {MAX_DEPTH} folders deep"))));
        }
        self.child(name)
    }

    /// Opens a regular file to read.
    pub(crate) fn open_file(&self, name: impl AsRef<OsStr>) -> Result<(File, Meta)> {
        let name = name.as_ref();
        let file = self.open_with(name, OFlags::RDONLY, 0)?;
        let meta = Meta::from(self.at("inspect", name, sys::fstat(&file))?);
        // Root would otherwise copy any file that the owner can hard-link into a bundle that the owner can read.
        let is_borrowed = meta.has_other_names && self.owner.is_some_and(|owner| owner.uid != meta.uid);
        if meta.kind != FileType::RegularFile || is_borrowed {
            return self.at("read", name, Err(io::Error::other("it is not a regular file of the store's owner")));
        }
        Ok((file, meta))
    }

    /// Creates a file, which must not exist, to write.
    pub(crate) fn create(&self, name: impl AsRef<OsStr>, mode: u32) -> Result<File> {
        let name = name.as_ref();
        let file = self.open_with(name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, mode)?;
        self.at("hand over", name, self.hand_over(&file))?;
        Ok(file)
    }

    /// Opens whatever has this name, to ask the kernel about it and not to read it.
    pub(crate) fn open_unchecked(&self, name: &OsStr) -> Result<File> {
        self.open_with(name, OFlags::RDONLY, 0)
    }

    /// Opens a file to add to its end.
    pub(crate) fn open_to_append(&self, name: &OsStr) -> Result<File> {
        self.open_file(name)?;
        self.open_with(name, OFlags::WRONLY | OFlags::APPEND, 0)
    }

    /// Opens a lock file, creating it if it is absent.
    pub(crate) fn open_lock(&self, name: impl AsRef<OsStr>) -> Result<File> {
        match self.create(&name, 0o600) {
            Err(error) if error.is_io(io::ErrorKind::AlreadyExists) => Ok(self.open_file(name)?.0),
            created => created,
        }
    }

    fn open_with(&self, name: &OsStr, flags: OFlags, mode: u32) -> Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        self.at("open", name, sys::openat(self.fd()?, name, flags, permissions(mode))).map(File::from)
    }

    fn hand_over(&self, fd: impl std::os::fd::AsFd) -> rustix::io::Result<()> {
        self.owner
            .map_or(Ok(()), |owner| sys::fchown(fd, Some(Uid::from_raw(owner.uid)), Some(Gid::from_raw(owner.gid))))
    }

    /// Replaces one of retain's own files durably: a crash leaves the old or the new one, whole.
    pub(crate) fn replace(&self, name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let draft = format!("{name}{DRAFT}");
        self.remove(&draft)?;
        let mut file = io::BufWriter::new(self.create(&draft, 0o600)?);
        let written = write(&mut file).and_then(|()| file.flush()).and_then(|()| file.get_ref().sync_all());
        if let Err(cause) = written {
            self.remove(&draft)?;
            return self.at("write", name.as_ref(), Err(cause));
        }
        self.at("write", name.as_ref(), sys::renameat(self.fd()?, &draft, self.fd()?, name))?;
        self.sync()
    }

    /// Renames an entry, unless the new name is taken.
    pub(crate) fn rename(&self, from: impl AsRef<OsStr>, to: impl AsRef<OsStr>) -> Result<()> {
        let from = from.as_ref();
        let (to, fd) = (to.as_ref(), self.fd()?);
        let renamed = match sys::renameat_with(self.fd()?, from, self.fd()?, to, RenameFlags::NOREPLACE) {
            // Network file systems lack the flag. A hard link refuses a taken name just the same.
            Err(Errno::INVAL | Errno::NOTSUP) => sys::linkat(self.fd()?, from, self.fd()?, to, AtFlags::empty())
                .and_then(|()| sys::unlinkat(fd, from, AtFlags::empty())),
            renamed => renamed,
        };
        self.at("create", to, renamed)
    }

    pub(crate) fn link_target(&self, name: &OsStr) -> Result<PathBuf> {
        let target = self.at("read", name, sys::readlinkat(self.fd()?, name, Vec::new()))?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    pub(crate) fn make_link(&self, name: &OsStr, target: &Path) -> Result<()> {
        self.at("create", name, sys::symlinkat(target, self.fd()?, name))?;
        let Some(Owner { uid, gid }) = self.owner else { return Ok(()) };
        let uid = Some(Uid::from_raw(uid));
        let gid = Some(Gid::from_raw(gid));
        self.at("hand over", name, sys::chownat(self.fd()?, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW))
    }

    /// Removes an entry and all below it. One that is already gone is no error.
    pub(crate) fn remove(&self, name: impl AsRef<OsStr>) -> Result<()> {
        self.remove_from(name.as_ref(), 0)
    }

    fn remove_from(&self, name: &OsStr, depth: usize) -> Result<()> {
        match sys::unlinkat(self.fd()?, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(Errno::ISDIR | Errno::PERM) if self.meta(name)?.kind == FileType::Directory => {
                let folder = self.child_at_depth(name, depth)?;
                folder.entries()?.iter().try_for_each(|(name, _)| folder.remove_from(name, depth + 1))?;
                self.at("remove", name, sys::unlinkat(self.fd()?, name, AtFlags::REMOVEDIR))
            }
            failed => self.at("remove", name, failed),
        }
    }

    /// Removes a folder if it is empty.
    pub(crate) fn remove_if_empty(&self, name: &OsStr) {
        let _ = self.fd.as_ref().map(|fd| sys::unlinkat(fd, name, AtFlags::REMOVEDIR));
    }

    /// Makes the names in it durable.
    pub(crate) fn sync(&self) -> Result<()> {
        sys::fsync(self.fd()?).io_context("sync", &self.path)
    }

    /// Makes these files, and their names, durable.
    pub(crate) fn sync_files(&self, names: &[impl AsRef<OsStr>]) -> Result<()> {
        const WORTH_ONE_FLUSH: usize = 64;
        if names.len() >= WORTH_ONE_FLUSH && platform::CAN_SYNC_FILE_SYSTEM {
            return self.sync_file_system();
        }
        names.iter().try_for_each(|name| self.at("sync", name.as_ref(), self.open_file(name)?.0.sync_all()))?;
        self.sync()
    }

    pub(crate) fn sync_file_system(&self) -> Result<()> {
        self.fd.iter().try_for_each(platform::sync_file_system).io_context("sync", &self.path)
    }
}

/// What is the same for every path to one file or folder; `None` if it cannot be reached.
#[expect(clippy::disallowed_methods, reason = "what cannot be reached is not the same as anything that can")]
pub(crate) fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Whether both paths lead to one file or folder.
pub(crate) fn is_same_file(a: &Path, b: &Path) -> bool {
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// Splits a relative path into its folder and its name.
pub(crate) fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| leads_outside(path))
}

fn leads_outside(path: &Path) -> Error {
    Error::Unreadable(format!("the path `{}` leads outside the store", path.display()))
}

fn permissions(mode: u32) -> Mode {
    Mode::from_bits_truncate((mode & 0o777) as sys::RawMode)
}
