//! Finds policies and their tests in folders.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::{DirEntry, WalkDir};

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

pub(crate) fn search(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries: Vec<_> = WalkDir::new(folder).into_iter().filter_entry(is_shown).collect::<Result<_, _>>()?;
    let paths = entries.into_iter().map(DirEntry::into_path);
    Ok(paths.filter(|path| path.extension().is_some_and(|ending| ending == "kdl") && !path.is_dir()).collect())
}

pub(crate) fn is_test(file: &Path) -> bool {
    file.as_os_str().as_encoded_bytes().ends_with(TEST_ENDING.as_bytes())
}

/// A policy's file, and the one beside it for its tests. Either may be absent.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PolicyWithTests {
    pub(crate) policy: PathBuf,
    pub(crate) tests: PathBuf,
}

impl PolicyWithTests {
    /// Both, given either.
    pub(crate) fn of(file: &Path) -> Self {
        if is_test(file) {
            Self { policy: file.with_extension("").with_extension("kdl"), tests: file.to_owned() }
        } else {
            Self { policy: file.to_owned(), tests: file.with_extension(&TEST_ENDING[1..]) }
        }
    }

    pub(crate) fn is_untested(&self) -> bool {
        self.policy.exists() && !self.tests.exists()
    }
}
