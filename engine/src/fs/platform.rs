//! Everything in the engine that differs between Linux and macOS, or asks the kernel directly.

use std::fs::{self, File};
use std::io;
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::process::{self, Flock, FlockOffsetType, FlockType, Pid, Resource, Rlimit};

use super::Disk;
use crate::error::Error;

pub(crate) fn disk(path: &Path) -> io::Result<Disk> {
    let stats = rustix::fs::statvfs(path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
    Ok(Disk { total: bytes(stats.f_blocks), free: bytes(stats.f_bavail) })
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(crate) fn is_root() -> bool {
    process::geteuid().is_root()
}

/// Whether another process has a POSIX lock on one byte of `file`. Asking takes no lock.
pub(crate) fn is_byte_locked(file: &File, byte: u64) -> io::Result<bool> {
    let wanted =
        Flock { start: byte, length: 1, pid: None, typ: FlockType::WriteLock, offset_type: FlockOffsetType::Set };
    Ok(process::fcntl_getlk(file, &wanted)?.is_some())
}

/// Whether a process with this id exists, whoever owns it.
pub(crate) fn is_running(pid: i32) -> bool {
    pid > 0 && Pid::from_raw(pid).is_some_and(|pid| process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

/// When a process started, in the kernel's ticks.
pub(crate) fn start_ticks(pid: i32) -> io::Result<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let ticks = stat.rsplit_once(')').and_then(|(_, after_name)| after_name.split_whitespace().nth(19));
    ticks.map(str::to_owned).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

pub(crate) const IS_MACOS: bool = cfg!(target_os = "macos");
pub(crate) const CAN_SYNC_FILE_SYSTEM: bool = cfg!(target_os = "linux");

/// Flushes the whole file system that holds `folder`.
#[cfg(target_os = "linux")]
pub(crate) fn sync_file_system(folder: impl AsFd) -> io::Result<()> {
    Ok(rustix::fs::syncfs(folder)?)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn sync_file_system(_folder: impl AsFd) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) const CAN_PUNCH_HOLES: bool = cfg!(target_os = "linux");

/// Gives a part of a file back to its disk. The file keeps its length, and reads as zeros there.
#[cfg(target_os = "linux")]
pub(crate) fn punch_hole(file: &File, start: u64, length: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, length)?)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn punch_hole(_file: &File, _start: u64, _length: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Makes room for `count` more descriptors, as far as the hard limit allows.
fn allow_descriptors(count: u64) -> io::Result<()> {
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    let wanted = (count + 256).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < wanted) {
        process::setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })?;
    }
    Ok(())
}

/// The inode of this process's pid namespace. The first namespace has the same one on every machine.
pub(crate) fn pid_namespace() -> io::Result<u64> {
    Ok(fs::metadata("/proc/self/ns/pid")?.ino())
}

/// Where an absolute path leads once its symlinks are followed, whether or not anything is there now.
pub(crate) fn real_path(path: &str) -> io::Result<String> {
    const MAX_LINKS: usize = 40;
    let mut path = PathBuf::from(path);
    for _ in 0..=MAX_LINKS {
        let mut real = PathBuf::new();
        let mut rest = path.components();
        let target = loop {
            match rest.next() {
                None => return Ok(real.to_string_lossy().into_owned()),
                Some(Component::ParentDir) => drop(real.pop()),
                Some(name) => match fs::read_link(real.join(name)) {
                    Ok(target) => break target,
                    Err(error) if matches!(error.kind(), InvalidInput | NotFound | NotADirectory) => real.push(name),
                    Err(error) => return Err(error),
                },
            }
        };
        path = real.join(target).components().chain(rest).collect();
    }
    Err(rustix::io::Errno::LOOP.into())
}

/// Whether an error of [`real_path`] shows that no process can have gone that way.
pub(crate) fn leads_nowhere(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ELOOP | libc::ENAMETOOLONG))
}

/// Whether a folder is on a file system that a restart empties.
#[cfg(target_os = "linux")]
pub(crate) fn is_in_memory(folder: &Path) -> io::Result<bool> {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    Ok(matches!(rustix::fs::statfs(folder)?.f_type as u32, TMPFS | RAMFS))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_in_memory(folder: &Path) -> io::Result<bool> {
    Ok(rustix::fs::statfs(folder)?.f_fstypename.map(|letter| letter as u8).starts_with(b"tmpfs\0"))
}

/// Fails unless `count` more files can be open at once, with some to spare.
pub(crate) fn make_room_for_descriptors(count: u64) -> io::Result<()> {
    /// The descriptors that are left for databases, folders and bundles while sessions are locked.
    const SPARE_DESCRIPTORS: u64 = 256;

    // macOS refuses a limit that is far below the hard one that it reports, so what counts is the limit afterwards.
    drop(allow_descriptors(count));
    match process::getrlimit(Resource::Nofile).current {
        Some(limit) if count + SPARE_DESCRIPTORS.min(limit / 2) > limit => Err(rustix::io::Errno::MFILE.into()),
        _ => Ok(()),
    }
}

/// Whether an error says that too many files are open at once.
pub(crate) fn lacks_descriptors(error: &Error) -> bool {
    matches!(error, Error::Io { cause, .. } if cause.raw_os_error() == Some(libc::EMFILE))
}

pub(crate) fn can_write(path: &Path) -> bool {
    matches!(rustix::fs::access(path, rustix::fs::Access::WRITE_OK), Ok(()))
}

/// The user that this process acts as.
pub(crate) fn own_uid() -> u32 {
    process::geteuid().as_raw()
}

/// The name of the account that this process acts as, or else its number.
pub(crate) fn account_name() -> String {
    match nix::unistd::User::from_uid(own_uid().into()) {
        Ok(Some(account)) => account.name,
        Ok(None) | Err(_) => own_uid().to_string(),
    }
}

/// The home directory of a user, if the system has an account for them.
pub(crate) fn home_of(uid: u32) -> io::Result<Option<PathBuf>> {
    Ok(nix::unistd::User::from_uid(uid.into())?.map(|account| account.dir))
}

/// The path of each mount that this process sees. Only Linux lists them in a file.
pub(crate) fn mount_points() -> Vec<PathBuf> {
    let table = std::fs::read("/proc/self/mounts").into_iter().flatten().collect::<Vec<_>>();
    let fields = table.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b' ').nth(1));
    let unescape = |field| {
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        escapes.iter().fold(String::from_utf8_lossy(field).into_owned(), |path, (code, sign)| path.replace(code, sign))
    };
    fields.map(unescape).map(PathBuf::from).collect()
}

/// Whether something is mounted on `path` itself.
#[cfg(target_os = "linux")]
pub(crate) fn is_mount_point(path: &Path) -> io::Result<bool> {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

    Ok(statx(CWD, path, AtFlags::empty(), StatxFlags::empty())?.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Only Linux can mount a single file, and only there are [`mount_points`] noted.
#[cfg(not(target_os = "linux"))]
pub(crate) fn is_mount_point(_path: &Path) -> io::Result<bool> {
    Ok(false)
}
