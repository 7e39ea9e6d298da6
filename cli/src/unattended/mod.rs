//! Running with nobody watching: asking for consent, the schedule, and telling others how runs went.

pub(crate) mod advice;
pub(crate) mod auto;
pub(crate) mod cleanup;
pub(crate) mod metrics;
pub(crate) mod notify;
pub(crate) mod schedule;
pub(crate) mod show;

#[cfg(test)]
pub(crate) mod scratch;

mod memory;

use std::path::Path;
use std::{fs, io};

use anyhow::{Context as _, Result};

use crate::context::write_file_as;

/// Writes a file whole or not at all, in a folder that need not exist yet.
fn replace_file(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot create `{}`", folder.display()))?;
    write_file_as(path, mode, |file| file.write_all(content))
}

fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove `{}`", path.display())),
    }
}
