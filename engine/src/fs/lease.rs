//! Asks the kernel whether a file is open for writing. Unlike a look at other processes' descriptors, this also sees
//! those of other users and containers.

use std::fs::File;

pub(crate) const IS_SUPPORTED: bool = cfg!(target_os = "linux");

/// Whether any process has `file`, which is open only to read, open for writing.
/// `None` where the system, the file system or the file's owner allows no lease.
#[cfg(target_os = "linux")]
pub(crate) fn has_writer(file: File) -> Option<bool> {
    use std::io::{Error, ErrorKind};
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
    #[expect(unsafe_code, reason = "no safe wrapper has these commands")]
    // SAFETY: the descriptor is open, and both commands take a plain integer.
    let control = |command, argument: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } == 0;
    // A writer that arrives during the lease sends a signal. The default one would end the process; this one is ignored.
    if control(F_SETSIG, libc::SIGURG) && control(libc::F_SETLEASE, libc::F_RDLCK) {
        // Closing the file ends the lease.
        return Some(false);
    }
    // NFS and SMB give the same refusal whenever their server has delegated nothing.
    let is_refused = Error::last_os_error().kind() == ErrorKind::WouldBlock;
    let is_local =
        matches!(rustix::fs::fstatfs(&file), Ok(disk) if !NETWORK_FILE_SYSTEMS.contains(&(disk.f_type as u32)));
    (is_refused && is_local).then_some(true)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn has_writer(_file: File) -> Option<bool> {
    None
}
