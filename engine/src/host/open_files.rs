//! Which files other processes have open.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Whether another process has `path` open; `None` where the system cannot show that.
pub(crate) fn is_open_elsewhere(path: &Path) -> Option<bool> {
    let wanted = fs::metadata(path).ok()?;
    let own_pid = fs::read_link("/proc/self").ok()?;
    let is_other_process = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        name.as_encoded_bytes().iter().all(u8::is_ascii_digit) && name != own_pid.as_os_str()
    };
    let processes = fs::read_dir("/proc").ok()?.flatten().filter(is_other_process);
    let descriptors = processes.flat_map(|entry| fs::read_dir(entry.path().join("fd"))).flatten().flatten();
    let mut files = descriptors.flat_map(|descriptor| fs::metadata(descriptor.path()));
    Some(files.any(|file| (file.dev(), file.ino()) == (wanted.dev(), wanted.ino())))
}
