//! Questions to the file system, each with three answers: found, provably absent, or an error for "cannot tell".
//!
//! Absent means that the name is not in a folder that was read. A link that leads nowhere, at any level of the path,
//! may stand for a disk that is not mounted; it is an error, as are a wrong shape and a denied read.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::FileInfo;
use super::platform::{can_write, is_root, own_uid};
use crate::error::{IoContext, Result};

/// Far above any file of settings or of state.
const MAX_BYTES: u64 = 64 << 20;

/// What `path` leads to. No error has the kind `NotFound`, so `if_exists` cannot drop one.
pub(crate) fn metadata(path: &Path) -> Result<Option<Metadata>> {
    look(path).io_context("read", path)
}

/// The regular file that `path` leads to.
pub(crate) fn file(path: &Path) -> Result<Option<Metadata>> {
    shaped(path, Metadata::is_file, "it is not a file")
}

/// The folder that `path` leads to.
pub(crate) fn folder(path: &Path) -> Result<Option<Metadata>> {
    shaped(path, Metadata::is_dir, "it is not a folder")
}

/// The content of a small file.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match file(path)? {
        Some(file) if file.len() > MAX_BYTES => Err(io::Error::other("it is too large")).io_context("read", path),
        Some(_) => unless_gone(fs::read(path)).io_context("read", path),
        None => Ok(None),
    }
}

/// The paths in a folder, sorted. An absent folder has none.
pub(crate) fn entries(path: &Path) -> Result<Vec<PathBuf>> {
    let list = || path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let listed = folder(path)?.map_or(Ok(None), |_| unless_gone(list()));
    let mut paths = listed.io_context("list", path)?.unwrap_or_default();
    paths.sort();
    Ok(paths)
}

/// Where `path` leads once its symlinks are followed.
pub(crate) fn real(path: &Path) -> Result<Option<PathBuf>> {
    metadata(path)?.map_or(Ok(None), |_| unless_gone(path.canonicalize()).io_context("follow", path))
}

/// Whether the last folder on the way to an absent `path` is empty, as a mount point is without its disk.
pub fn may_be_unmounted(path: &Path) -> bool {
    let last = path.ancestors().find(|above| !matches!(metadata(above), Ok(None)));
    last.is_some_and(|folder| !matches!(entries(folder), Ok(entries) if !entries.is_empty()))
}

/// Whether a `path` that was on record is shown to be no more: it is absent, and its disk is there.
pub(crate) fn is_gone(path: &Path) -> bool {
    matches!(metadata(path), Ok(None)) && !may_be_unmounted(path)
}

/// Fails unless a `folder` that has had something in it can be listed, or is shown to be gone.
pub(crate) fn expect_in_reach(folder: &Path) -> Result<()> {
    if entries(folder)?.is_empty() && may_be_unmounted(folder) {
        let why = "it is empty, or missing from an empty folder; mount its disk there, or remove that folder";
        return Err(io::Error::other(why)).io_context("read", folder);
    }
    Ok(())
}

/// Whether `name` is shown to stand for `file`: as a name beside it or, if there is none such, as that of its target.
pub(crate) fn is_name_of(name: &str, file: &Path) -> bool {
    let beside = file.with_file_name(name);
    let is_targets = || matches!((metadata(&beside), real(file)), (Ok(None), Ok(Some(real))) if real.ends_with(name));
    super::dir::is_same_file(&beside, file) || is_targets()
}

/// Whether `path` is a folder of the user who owns `data`. A link of one user's has no say over another's store.
pub(crate) fn is_folder_of_owner(path: &Path, data: &Path) -> bool {
    matches!((path.metadata(), data.metadata()), (Ok(it), Ok(data)) if it.is_dir() && it.owner_id() == data.owner_id())
}

/// The same, or else whether a user other than root can write to both. A shared disk can show anyone as the owner.
pub(crate) fn is_of_same_user(path: &Path, data: &Path) -> bool {
    is_folder_of_owner(path, data)
        || (!is_root() && matches!(folder(path), Ok(Some(_))) && can_write(path) && can_write(data))
}

/// Whether a `folder` can go on record for the store in `data`. One that is noted while it is empty would look unmounted
/// from then on.
pub(crate) fn can_be_noted(folder: &Path, data: &Path) -> bool {
    is_of_same_user(folder, data) && !may_be_unmounted(folder)
}

/// If this user may not enter `folder`, the other user who owns the last folder in sight on the way to it.
pub(crate) fn closed_by(folder: &Path) -> Option<u32> {
    folder.join(".").metadata().err().filter(|error| error.kind() == ErrorKind::PermissionDenied)?;
    folder.ancestors().flat_map(Path::metadata).next().map(|last| last.owner_id()).filter(|user| *user != own_uid())
}

fn shaped(path: &Path, fits: fn(&Metadata) -> bool, why: &str) -> Result<Option<Metadata>> {
    match metadata(path)? {
        Some(found) if !fits(&found) => Err(io::Error::other(why)).io_context("read", path),
        found => Ok(found),
    }
}

fn look(path: &Path) -> io::Result<Option<Metadata>> {
    if let Some(found) = unless_gone(path.metadata())? {
        return Ok(Some(found));
    }
    // The system says the same of a missing name and of a dangling link. The deepest name that is there tells which.
    for above in path.ancestors() {
        let Some(entry) = unless_gone(above.symlink_metadata())? else { continue };
        if entry.is_symlink() && unless_gone(above.metadata())?.is_none() {
            let link = if above == path { "it".to_owned() } else { format!("`{}`", above.display()) };
            return Err(io::Error::other(format!("{link} is a symlink that leads nowhere")));
        }
        break;
    }
    Ok(None)
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "the tests ask only whether there is an error")]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_a_name_that_its_folder_lacks_is_absent() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name: &str| scratch.path().join(name);
        fs::create_dir(at("folder")).and(fs::write(at("file"), "text")).unwrap();
        symlink("folder", at("link")).and(symlink("nowhere", at("dangling"))).unwrap();

        assert_eq!(read(&at("file")).unwrap().unwrap(), b"text");
        for absent in ["none", "none/below", "folder/none", "link/none"] {
            assert_eq!(read(&at(absent)).unwrap(), None, "{absent}");
            assert!(entries(&at(absent)).unwrap().is_empty(), "{absent}");
        }
        for unknown in ["folder", "file/below", "dangling", "dangling/below/further"] {
            assert!(!read(&at(unknown)).unwrap_err().is_io(ErrorKind::NotFound), "{unknown}");
        }
        assert!(entries(&at("file")).is_err() && entries(&at("dangling")).is_err());
    }
}
