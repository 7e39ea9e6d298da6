//! Writes and removes the user's files. Only the engine changes a store's files.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context as _, Result};

use super::read::load_policy;
use crate::console::exit::Usage;

/// Refuses a `flag` whose `file` would replace a policy, or `input`, which the command reads.
pub(crate) fn expect_replaceable(flag: &str, file: &Path, input: Option<&Path>) -> Result<(), Usage> {
    let Ok(real) = file.canonicalize() else { return Ok(()) };
    let what = if has_ending(file, &["kdl"]) || is_policy(&real) {
        "a policy"
    } else if input.and_then(|input| input.canonicalize().ok()) == Some(real) {
        "this command's input"
    } else {
        return Ok(());
    };
    Err(Usage(format!("`{}` is {what}, which `{flag}` would replace; name another file", file.display())))
}

/// Whether a file is a policy: by its name, since its text may have mistakes, or by its text, since it may have any name.
fn is_policy(file: &Path) -> bool {
    has_ending(file, &["kdl"]) || (file.is_file() && load_policy(file).is_ok_and(|policy| !policy.stores.is_empty()))
}

/// Whether the name ends in a dot and one of `endings`, in any case.
pub(crate) fn has_ending(file: &Path, endings: &[&str]) -> bool {
    file.extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
}

/// Writes a file whole or not at all. It is for its owner only. A link is followed.
pub(crate) fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    write_file_as(path, 0o600, write)
}

/// Writes a file whole or not at all, with the permissions `mode`.
fn write_file_as(path: &Path, mode: u32, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let replace = || -> io::Result<()> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut file = io::BufWriter::new(tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?);
        write(&mut file)?;
        let file = file.into_inner()?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        Ok(file.persist(&path).map(drop)?)
    };
    replace().with_context(|| format!("cannot write `{}`", path.display()))
}

/// Writes a file that belongs in a repository. One that exists keeps its permissions.
pub(crate) fn write_text(path: &Path, text: &str) -> Result<()> {
    let mode = path.metadata().map_or(0o644, |found| found.permissions().mode());
    write_file_as(path, mode, |out| out.write_all(text.as_bytes()))
}

/// Writes a file whole or not at all, in a folder that need not exist yet.
pub(crate) fn replace_file(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    create_folder_of(path)?;
    write_file_as(path, mode, |file| file.write_all(content))
}

pub(crate) fn create_folder_of(file: &Path) -> Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder).with_context(|| format!("cannot create `{}`", folder.display()))
}

/// A file that is not there is no error.
pub(crate) fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove `{}`", path.display())),
    }
}
