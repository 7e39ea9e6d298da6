//! Finds policies, their tests and fixtures: in folders, and in git.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use retain_engine::Host;
use retain_engine::review::Fixture;
use retain_engine::syntax::Source;
use walkdir::{DirEntry, WalkDir};

use crate::context::{read_source, unreadable, write_file_as};

const TEST_ENDING: &str = ".test.kdl";

/// Files and folders to look in.
#[derive(Debug, clap::Args)]
pub(crate) struct PathArgs {
    /// Policies, their tests (NAME.test.kdl), or folders to search for *.kdl.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl PathArgs {
    /// Each file that is named, and each `*.kdl` below a folder that is. A folder with no policy is an error.
    pub(crate) fn files(&self) -> Result<BTreeSet<PathBuf>> {
        let mut files = BTreeSet::new();
        for path in &self.paths {
            let found = if path.is_dir() { search(path)? } else { vec![path.clone()] };
            let has_policy = !path.is_dir() || found.iter().any(|file| !is_test(file));
            ensure!(has_policy, "there is no policy in `{}`; a policy's name ends in `.kdl`", path.display());
            files.extend(found.iter().map(|file| file.strip_prefix(".").unwrap_or(file).to_owned()));
        }
        Ok(files)
    }
}

fn search(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries: Vec<_> = WalkDir::new(folder).into_iter().filter_entry(is_shown).collect::<Result<_, _>>()?;
    let paths = entries.into_iter().map(DirEntry::into_path);
    Ok(paths.filter(|path| path.extension().is_some_and(|ending| ending == "kdl") && !path.is_dir()).collect())
}

pub(crate) fn is_test(file: &Path) -> bool {
    file.as_os_str().as_encoded_bytes().ends_with(TEST_ENDING.as_bytes())
}

/// The policy and the test file, given either.
pub(crate) fn pair(file: &Path) -> (PathBuf, PathBuf) {
    if is_test(file) {
        (file.with_extension("").with_extension("kdl"), file.to_owned())
    } else {
        (file.to_owned(), file.with_extension(&TEST_ENDING[1..]))
    }
}

pub(crate) fn read_fixture(path: &Path) -> Result<Fixture> {
    Fixture::parse(&std::fs::read(path).with_context(|| unreadable(path))?).with_context(|| unreadable(path))
}

/// Writes a file that belongs in a repository. One that exists keeps its permissions.
pub(crate) fn write_text(path: &Path, text: &str) -> Result<()> {
    let mode = path.metadata().map_or(0o644, |found| found.permissions().mode());
    write_file_as(path, mode, |out| out.write_all(text.as_bytes()))
}

/// The text of a file or of `REV:path`, and the place that its relative paths start from.
pub(crate) fn read_version(name: &Path, host: &Host) -> Result<(Source, PathBuf)> {
    let in_git = name.to_str().filter(|_| !name.exists()).and_then(|name| Some((name, name.split_once(':')?.1)));
    let Some((object, path)) = in_git else { return Ok((read_source(name)?, name.to_owned())) };
    ensure!(!object.starts_with('-'), "`{object}` is no file, and a revision cannot begin with `-`");
    let git = |arguments: &[&str]| host.git(&host.cwd, arguments).context("cannot run git, which `REV:path` needs");
    let Some(text) = git(&["cat-file", "blob", object])? else {
        bail!(
            "`{object}` is no file, and git finds none by that name; the path starts at the top of the repository, \
             or here if it begins with `./`"
        )
    };
    let is_from_here = path.starts_with("./") || path.starts_with("../");
    let up = if is_from_here { None } else { git(&["rev-parse", "--show-cdup"])? };
    Ok((Source::new(object, text), Path::new(up.unwrap_or_default().trim_end()).join(path)))
}
