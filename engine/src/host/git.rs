//! Asks git about one repository, in such a way that only success is an answer.

use std::io::ErrorKind::{NotADirectory, PermissionDenied};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Host;
use crate::error::{Error, IoContext, Result};
use crate::fs::{path_from_bytes, probe};

/// The repository of a checkout.
pub(crate) struct Repository<'a> {
    host: &'a Host,
    /// The folder that has its `.git`.
    top: PathBuf,
    /// The way from there to the folder that was asked about.
    inside: PathBuf,
}

/// A remote of a repository.
pub(crate) struct Remote {
    pub(crate) name: String,
    pub(crate) url: String,
}

/// Where `folder` is in the main checkout, if it lies in a linked worktree. The worktree's `.git` file says so, also while
/// that checkout is out of reach, where git would not.
pub(crate) fn in_main_checkout(folder: &Path) -> Result<Option<PathBuf>> {
    for (top, inside) in with_way_down(folder) {
        let pointer = top.join(".git");
        // A folder that is closed to this user shows no worktree.
        if pointer.symlink_metadata().is_err_and(|error| matches!(error.kind(), PermissionDenied | NotADirectory))
            || probe::metadata(&pointer)?.is_none_or(|found| found.is_dir())
        {
            continue;
        }
        let text = probe::read(&pointer)?.unwrap_or_default();
        let Some(own) = text.trim_ascii_end().strip_prefix(b"gitdir: ") else {
            return Err(Error::Unreadable(format!("`{}` names no repository", pointer.display())));
        };
        // A submodule has such a file too, and may lie in a worktree.
        let own = top.join(path_from_bytes(own));
        let Some(shared) = own.parent().filter(|it| it.ends_with("worktrees")).and_then(Path::parent) else { continue };
        // A submodule's repository is named after its place in the checkout.
        if let Some(modules) = shared.ancestors().find(|folder| folder.ends_with(".git/modules")) {
            let place = shared.iter().skip(modules.iter().count()).filter(|name| *name != "modules");
            return Ok(modules
                .ancestors()
                .nth(2)
                .map(|checkout| checkout.iter().chain(place).chain(&inside).collect()));
        }
        // A bare repository has no checkout, unless it is hidden in a folder that stands for one.
        let is_hidden = shared.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        return Ok(Some(shared.parent().filter(|_| is_hidden).unwrap_or(shared).join(inside)));
    }
    Ok(None)
}

/// `folder` and each one above it, with the way from there to `folder`.
fn with_way_down(folder: &Path) -> impl Iterator<Item = (&Path, PathBuf)> {
    folder.ancestors().map(|top| (top, folder.iter().skip(top.iter().count()).collect()))
}

impl<'a> Repository<'a> {
    /// The nearest one at or above `folder`. Git's own search would pass over one that is damaged.
    pub(crate) fn around(folder: &Path, host: &'a Host) -> Result<Option<Self>> {
        let Some(folder) = probe::real(folder)? else { return Ok(None) };
        for (top, inside) in with_way_down(&folder) {
            if probe::metadata(&top.join(".git"))?.is_some() {
                return Ok(Some(Self { host, top: top.to_owned(), inside }));
            }
        }
        Ok(None)
    }

    /// What git prints. None of git's variables is passed on: a hook sets them, and they name its own repository.
    pub(crate) fn ask(&self, arguments: &[&str]) -> Result<String> {
        let mut git = Command::new("git");
        git.env_clear().envs(self.host.env.iter().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"GIT_")));
        // With no way to fetch, a query runs nothing of the repository's, and so is safe in another user's.
        git.env("GIT_ALLOW_PROTOCOL", "").arg("--git-dir=.git").args(arguments);
        let output = git.current_dir(&self.top).stdin(Stdio::null()).output().io_context("run git in", &self.top)?;
        if !output.status.success() {
            return Err(self.failure(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it failed")));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// The path that `git rev-parse` gives for these options.
    pub(crate) fn path(&self, options: &[&str]) -> Result<PathBuf> {
        Ok(self.top.join(self.ask(&[&["rev-parse"], options].concat())?.trim_end_matches('\n')))
    }

    /// All settings are listed, since git answers a question for one that is not set as it reports some failures.
    pub(crate) fn remotes(&self) -> Result<Vec<Remote>> {
        let listed = self.ask(&["config", "--local", "--includes", "--null", "--list"])?;
        let settings = listed.strip_suffix('\0').ok_or_else(|| self.failure("it lists no settings"))?;
        let remote = |setting: &str| {
            let (key, url) = setting.split_once('\n')?;
            Some(Remote { name: key.strip_prefix("remote.")?.strip_suffix(".url")?.into(), url: url.trim().into() })
        };
        let remotes: Vec<_> = settings.split('\0').filter_map(remote).collect();
        if !remotes.is_empty() {
            return Ok(remotes);
        }
        // Git removes a remote's branches with it, so these outlast only settings that were cut short.
        if !self.ask(&["for-each-ref", "--count=1", "--format=%(refname)", "refs/remotes"])?.is_empty() {
            return Err(self.failure("it has branches of a remote, and no address for that"));
        }
        // Git passes over an included file that it cannot find.
        let is_include = |key: &str| key.starts_with("include") && key.ends_with(".path");
        let includes = settings.split('\0').filter_map(|it| it.split_once('\n')).filter(|(key, _)| is_include(key));
        for (_, path) in includes {
            let file = match path.strip_prefix("~/").zip(self.host.path_var("HOME")) {
                Some((rest, home)) => home.join(rest),
                None => self.path(&["--git-common-dir"])?.join(path),
            };
            if probe::file(&file)?.is_none() {
                return Err(self.failure(&format!("it has no remote, unless one is in `{path}`, which is gone")));
            }
        }
        Ok(remotes)
    }

    /// The addresses that git fetches from and pushes to, once it has applied `insteadOf`.
    pub(crate) fn urls_in_use(&self) -> Result<Vec<String>> {
        let url = |line: &str| Some(line.split_once('\t')?.1.split(" (").next()?.to_owned());
        Ok(self.ask(&["remote", "--verbose"])?.lines().filter_map(url).collect())
    }

    /// Whether the folder is shown to be a part of this checkout. If not, it may have been a checkout of its own.
    pub(crate) fn has_the_folder(&self) -> Result<bool> {
        if self.inside.as_os_str().is_empty() {
            return Ok(true);
        }
        let folder = format!("{}/", self.inside.display());
        // Reading the index would start the repository's own file monitor, which can be any program.
        let tracked = self.ask(&["-c", "core.fsmonitor=", "--literal-pathspecs", "ls-files", "-z", "--", &folder])?;
        Ok(tracked.split('\0').any(|file| file.starts_with(&folder)))
    }

    fn failure(&self, why: &str) -> Error {
        Error::Unreadable(format!("git cannot read the repository in `{}`: {why}", self.top.display()))
    }
}
