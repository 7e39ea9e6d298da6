//! Which files other processes have open.
//!
//! A file is known by its device and inode, so the name under which a process opened it does not matter. Only root sees
//! the processes of other users, and nobody sees those of another machine.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use foldhash::HashSet;

#[cfg(any(test, not(target_os = "linux")))]
mod lsof;
#[cfg(target_os = "linux")]
mod procfs;

#[cfg(not(target_os = "linux"))]
use self::lsof as system;
#[cfg(target_os = "linux")]
use self::procfs as system;

/// A file's device and inode.
pub(crate) type FileId = (u64, u64);

/// When a look at all processes began, and the files that they had open.
type Look = (Instant, HashSet<FileId>);

static LAST_LOOK: Mutex<Option<Look>> = Mutex::new(None);

/// A file that another process has open.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct OpenFile {
    pub(crate) pid: u32,
    pub(crate) id: FileId,
    /// Where that process sees the file, or saw it before it was deleted.
    pub(crate) path: PathBuf,
}

/// `None` if there is no such file.
pub(crate) fn file_id(path: &Path) -> io::Result<Option<FileId>> {
    match fs::metadata(path) {
        Ok(file) => Ok(Some((file.dev(), file.ino()))),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}

/// For each of `paths`, whether another process has it open. The error is for a system that cannot show that.
pub(crate) fn open_elsewhere(paths: &[PathBuf]) -> io::Result<Vec<bool>> {
    let ids = paths.iter().map(|path| file_id(path)).collect::<io::Result<Vec<_>>>()?;
    let wanted: HashSet<_> = ids.iter().filter_map(|id| *id).collect();
    let found = if wanted.is_empty() { Vec::new() } else { system::find(paths, &wanted)? };
    let open: HashSet<_> = found.into_iter().map(|file| file.id).collect();
    Ok(ids.iter().map(|id| id.is_some_and(|id| open.contains(&id))).collect())
}

/// Whether another process has any of `paths` open, unless it opened it within the last `moment`. Looking at every
/// process is slow and a run asks often, so one look serves all the questions of that moment.
pub(crate) fn is_any_open_elsewhere(paths: &[PathBuf], moment: Duration) -> io::Result<bool> {
    let last_look = look(moment)?;
    let ids = paths.iter().map(|path| file_id(path)).collect::<io::Result<Vec<_>>>()?;
    let may_be_open = last_look.as_ref().is_none_or(|(_, open)| ids.iter().flatten().any(|id| open.contains(id)));
    drop(last_look);
    // The process may have closed it since.
    Ok(may_be_open && open_elsewhere(paths)?.contains(&true))
}

/// The last look, or a new one if that is a `moment` old.
fn look(moment: Duration) -> io::Result<MutexGuard<'static, Option<Look>>> {
    let mut last_look = LAST_LOOK.lock().unwrap_or_else(PoisonError::into_inner);
    if last_look.as_ref().is_none_or(|(began, _)| began.elapsed() >= moment) {
        let began = Instant::now();
        *last_look = system::all()?.map(|open| (began, open));
    }
    Ok(last_look)
}

/// Looks at the processes afresh on another thread, for a question that is soon to come. If that fails, the question
/// looks for itself.
pub(crate) fn look_ahead() {
    forget_last_look();
    drop(thread::Builder::new().spawn(|| drop(look(Duration::MAX))));
}

/// Has the next question look at the processes afresh. Each command begins with this.
pub(crate) fn forget_last_look() {
    *LAST_LOOK.lock().unwrap_or_else(PoisonError::into_inner) = None;
}

/// For each other process that has `path` open, all the files that it has open.
pub(crate) fn files_of_openers(path: &Path) -> io::Result<Vec<Vec<OpenFile>>> {
    let openers = system::find(&[path.to_owned()], &HashSet::from_iter(file_id(path)?))?;
    let pids: HashSet<_> = openers.iter().map(|file| file.pid).collect();
    pids.into_iter().map(system::files_of).collect()
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_file_is_open_under_each_of_its_names_and_only_in_other_processes() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["theirs", "link", "ours", "missing"].map(|name| folder.path().join(name));
        let theirs = File::create(&paths[0]).unwrap();
        fs::hard_link(&paths[0], &paths[1]).unwrap();
        let _ours = File::create(&paths[2]).unwrap();
        let mut other =
            Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(theirs).spawn().unwrap();
        // Once it echoes, it has closed what it inherited.
        io::Write::write_all(other.stdin.as_mut().unwrap(), b"\n").unwrap();
        io::Read::read_exact(other.stdout.as_mut().unwrap(), &mut [0]).unwrap();

        assert_eq!(open_elsewhere(&paths).unwrap(), [true, true, false, false]);
        other.wait().unwrap();
        assert_eq!(open_elsewhere(&paths).unwrap(), [false; 4]);
    }
}
