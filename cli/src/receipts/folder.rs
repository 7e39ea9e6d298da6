//! Receipts in a folder, such as a share that many machines have mounted.

use std::fs::{self, DirEntry, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use super::Archive;

pub(super) struct Folder(pub(super) PathBuf);

impl Archive for Folder {
    fn put(&self, key: &str, content: &[u8]) -> Result<()> {
        let path = self.0.join(key);
        let folder = path.parent().unwrap_or(&self.0);
        fs::create_dir_all(folder)?;
        // The folder's group is how an auditor is let in.
        let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o440)).tempfile_in(folder)?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(&path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
            _ => Ok(File::open(folder)?.sync_all()?),
        }
    }

    fn lacks(&self, key: &str) -> bool {
        let path = self.0.join(key);
        // The hash comes after the first dot.
        let is_a_copy = |entry: DirEntry| entry.path().file_prefix() == path.file_prefix();
        match fs::read_dir(path.parent().unwrap_or(&self.0)) {
            Ok(mut entries) => !entries.any(|entry| entry.map_or(true, is_a_copy)),
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    fn keys(&self) -> Result<Vec<String>> {
        ensure!(fs::metadata(&self.0)?.is_dir(), "it is not a folder");
        let mut keys = Vec::new();
        for entry in WalkDir::new(&self.0).follow_links(true) {
            let entry = entry?;
            if entry.file_type().is_file() {
                keys.push(entry.path().strip_prefix(&self.0)?.to_string_lossy().into_owned());
            }
        }
        Ok(keys)
    }

    fn get(&self, key: &str) -> Result<Vec<u8>> {
        Ok(fs::read(self.0.join(key))?)
    }

    fn readers(&self) -> usize {
        std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8))
    }
}
