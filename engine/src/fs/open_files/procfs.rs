//! Open files as Linux shows them, in `/proc`.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

use foldhash::HashSet;
use rustix::fd::BorrowedFd;
use rustix::fs::{self as sys, AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use super::{FileId, OpenFile};
use crate::error::IfValid;

/// The kernel's flag for a process that was forked and has not yet started a program.
const FORKED_WITHOUT_EXEC: u64 = 0x40;
/// Its flag for one of its own threads.
const KERNEL_THREAD: u64 = 0x20_0000;

/// The descriptors that other processes have on the `wanted` files.
pub(super) fn find(_paths: &[PathBuf], wanted: &HashSet<FileId>) -> io::Result<Vec<OpenFile>> {
    let own = fs::read_link("/proc/self")?;
    let mut found = Vec::new();
    for pid in other_processes(own.as_os_str())? {
        let look = || descriptors(pid, |id| wanted.contains(&id));
        // The second look is for a child that has started its program since the first.
        if !look()?.is_empty() && !is_starting_child(pid, own.as_os_str()) {
            found.extend(look()?);
        }
    }
    Ok(found)
}

/// Every file that another process has open.
pub(super) fn all() -> io::Result<Option<HashSet<FileId>>> {
    let mut all = HashSet::default();
    for pid in other_processes(fs::read_link("/proc/self")?.as_os_str())? {
        descriptors(pid, |id| {
            all.insert(id);
            false
        })?;
    }
    Ok(Some(all))
}

fn other_processes(own_pid: &OsStr) -> io::Result<Vec<u32>> {
    let names = fs::read_dir("/proc")?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    let of_kernel = kernel_threads();
    let pids = names.iter().filter(|name| *name != own_pid).filter_map(|name| name.to_str()?.parse().if_valid());
    Ok(pids.filter(|pid| !of_kernel.contains(pid)).collect())
}

/// They have no descriptors, and are most of a server's processes. Where they cannot be listed, each is looked at.
fn kernel_threads() -> HashSet<u32> {
    let is_their_parent = parent_and_flags(2).is_some_and(|(_, flags)| flags & KERNEL_THREAD != 0);
    match fs::read_to_string("/proc/2/task/2/children") {
        Ok(children) if is_their_parent => {
            children.split_whitespace().filter_map(|pid| pid.parse().if_valid()).collect()
        }
        _ => HashSet::default(),
    }
}

fn parent_and_flags(pid: u32) -> Option<(String, u64)> {
    let Ok(stat) = fs::read_to_string(format!("/proc/{pid}/stat")) else { return None };
    let fields: Vec<_> = stat.rsplit(')').next()?.split_whitespace().collect();
    let [_, parent, _, _, _, _, flags, ..] = fields[..] else { return None };
    Some((parent.to_owned(), flags.parse().if_valid()?))
}

pub(super) fn files_of(pid: u32) -> io::Result<Vec<OpenFile>> {
    descriptors(pid, |_| true)
}

/// Until a child of this process starts its program, it has a copy of each of this process's descriptors.
fn is_starting_child(pid: u32, own_pid: &OsStr) -> bool {
    parent_and_flags(pid).is_some_and(|(parent, flags)| own_pid == &*parent && flags & FORKED_WITHOUT_EXEC != 0)
}

fn descriptors(pid: u32, mut is_wanted: impl FnMut(FileId) -> bool) -> io::Result<Vec<OpenFile>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Some(folder) = if_visible(sys::open(format!("/proc/{pid}/fd"), flags, Mode::empty()))? else {
        return Ok(Vec::new());
    };
    // In a container, root can list the descriptors of a process and yet follow none of them.
    if sys::readlinkat(&folder, c"0", Vec::new()) == Err(Errno::ACCESS) {
        return Ok(Vec::new());
    }
    let mut entries = sys::Dir::new(folder)?;
    let mut found = Vec::new();
    while let Some(entry) = if_visible(entries.read().transpose())?.flatten() {
        let (folder, name) = (entries.fd()?, entry.file_name());
        if !name.to_bytes().starts_with(b".")
            && let Some(id) = target(folder, name)?.filter(|id| is_wanted(*id))
            && let Some(link) = if_visible(sys::readlinkat(folder, name, Vec::new()))?
        {
            let path = link.to_bytes().strip_suffix(b" (deleted)").unwrap_or(link.to_bytes());
            found.push(OpenFile { pid, id, path: OsStr::from_bytes(path).into() });
        }
    }
    Ok(found)
}

/// The file behind a descriptor, from the kernel's cache: asking a network mount's server could take for ever.
fn target(folder: BorrowedFd, descriptor: &CStr) -> io::Result<Option<FileId>> {
    match sys::statx(folder, descriptor, AtFlags::STATX_DONT_SYNC, StatxFlags::INO) {
        Ok(file) => Ok(Some((sys::makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino))),
        Err(error @ (Errno::NOSYS | Errno::NOMEM)) => Err(error.into()),
        // It has been closed, or it is on a broken mount, unlike the wanted files, which have just been examined.
        Err(_) => Ok(None),
    }
}

/// `None` for a process that has ended or is another user's, and for a descriptor that has been closed.
fn if_visible<T>(outcome: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM) => Ok(None),
        other => Ok(Some(other?)),
    }
}
