//! Open files as `lsof` shows them. Every macOS has it.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{self, Command, Stdio};

use foldhash::HashSet;

use super::{FileId, OpenFile};
use crate::error::IfValid;

/// Up to this many files are asked about by name. For more, all open files are listed.
const MOST_NAMES: usize = 100;

/// The descriptors that other processes have on the `wanted` files.
pub(super) fn find(paths: &[PathBuf], wanted: &HashSet<FileId>) -> io::Result<Vec<OpenFile>> {
    let own_pid = process::id().to_string();
    // What is asked for adds up. Asking for this process too tells a failure from finding nothing.
    let mut selection = vec![OsStr::new("-p"), OsStr::new(&own_pid), OsStr::new("--")];
    selection.extend(paths.iter().map(|path| path.as_os_str()));
    let mut found = list(if paths.len() <= MOST_NAMES { &selection } else { &[] })?;
    if !found.iter().any(|file| file.pid == process::id()) {
        return Err(io::Error::other("`lsof` lists no open files"));
    }
    found.retain(|file| file.pid != process::id() && wanted.contains(&file.id));
    Ok(found)
}

/// `None`, since listing every open file takes `lsof` far longer than looking for a few.
#[cfg(not(target_os = "linux"))]
pub(super) fn all() -> io::Result<Option<HashSet<FileId>>> {
    Ok(None)
}

pub(super) fn files_of(pid: u32) -> io::Result<Vec<OpenFile>> {
    list(&[OsStr::new("-p"), OsStr::new(&pid.to_string())])
}

fn list(selection: &[&OsStr]) -> io::Result<Vec<OpenFile>> {
    let mut lsof = Command::new("lsof");
    lsof.env_clear().env("PATH", "/usr/sbin:/usr/bin").stdin(Stdio::null());
    // No host or port is looked up, and a mount that does not answer is given two seconds.
    lsof.args(["-n", "-P", "-w", "-S", "2", "-F", "pfDin0"]).args(selection);
    Ok(parse(&lsof.output()?.stdout))
}

/// Each field is a letter and a value. `p` begins a process and `f` a file, whose name comes last.
fn parse(output: &[u8]) -> Vec<OpenFile> {
    let number = |digits: &[u8], radix| u64::from_str_radix(str::from_utf8(digits).if_valid()?, radix).if_valid();
    let (mut pid, mut device, mut inode) = (None, None, None);
    let mut files = Vec::new();
    for field in output.split(|byte| *byte == 0) {
        match field.trim_ascii_start() {
            [b'p', digits @ ..] => pid = number(digits, 10).and_then(|pid| pid.try_into().if_valid()),
            [b'f', ..] => (device, inode) = (None, None),
            [b'D', b'0', b'x', digits @ ..] => device = number(digits, 16),
            [b'i', digits @ ..] => inode = number(digits, 10),
            [b'n', name @ ..] if let (Some(pid), Some(id)) = (pid, device.zip(inode)) => {
                files.push(OpenFile { pid, id, path: OsStr::from_bytes(name).into() });
            }
            _ => {}
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::super::file_id;
    use super::*;

    #[test]
    fn files_are_told_from_sockets_and_given_to_their_processes() {
        let output = b"p71\0\nf3\0D0x1000012\0i905\0n/a b/p1\0\nf4\0n*:80\0\np72\0\nf9\0D0x2\0i6\0n/c\0\n";
        let file = |pid, id, path: &str| OpenFile { pid, id, path: path.into() };
        assert_eq!(parse(output), [file(71, (0x0100_0012, 905), "/a b/p1"), file(72, (2, 6), "/c")]);
    }

    #[test]
    fn the_real_program_finds_a_holder() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["open", "missing"].map(|name| folder.path().join(name));
        let file = File::create(&paths[0]).unwrap();
        let mut other = Command::new("cat").stdin(Stdio::piped()).stdout(file).spawn().unwrap();
        let found = find(&paths, &HashSet::from_iter(file_id(&paths[0]).unwrap()));
        let files = files_of(other.id());
        other.wait().unwrap();
        match found {
            Err(error) if error.kind() == io::ErrorKind::NotFound => println!("skipped: `lsof` is not installed"),
            found => {
                let found = found.unwrap().into_iter().find(|file| file.pid == other.id()).unwrap();
                assert!(found.path.ends_with("open") && files.unwrap().contains(&found));
            }
        }
    }
}
