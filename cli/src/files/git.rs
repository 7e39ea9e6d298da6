//! Reads a policy, and what it imports, as it was in a revision of git.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use glob::Pattern;
use retain_engine::Host;
use retain_engine::policy::{Files, resolve_imports};
use retain_engine::syntax::Source;

use super::imports::{Disk, MATCHING, is_glob};
use super::read::read_policy;
use crate::args::paths::is_test;

/// The text of a file or of `REV:path` with its imports, and the place that its relative paths start from.
pub(crate) fn read_version(name: &Path, host: &Host) -> Result<(Source, PathBuf)> {
    let Some((revision, path)) = Revision::named_in(name, host)? else {
        return Ok((read_policy(name)?, name.to_owned()));
    };
    let joined = resolve_imports(&revision.read_object(path)?, &revision)?;
    let up = if is_from_here(path) { None } else { git(&["rev-parse", "--show-cdup"], host)? };
    Ok((joined, Path::new(up.unwrap_or_default().trim_end()).join(path)))
}

/// The files of one revision. An empty name is the index.
pub(crate) struct Revision<'a> {
    name: &'a str,
    host: &'a Host,
}

impl<'a> Revision<'a> {
    /// The two parts of `REV:path`, unless `name` is a file's.
    pub(crate) fn named_in(name: &'a Path, host: &'a Host) -> Result<Option<(Self, &'a str)>> {
        let Some((revision, path)) = name.to_str().and_then(|name| name.split_once(':')).filter(|_| !name.exists())
        else {
            return Ok(None);
        };
        ensure!(!revision.starts_with('-'), "`{}` is no file, and a revision cannot begin with `-`", name.display());
        Ok(Some((Self { name: revision, host }, path)))
    }

    /// Each file at or below `path`: its path from there, and its `REV:path`.
    pub(crate) fn files_at(&self, path: &str) -> Result<Vec<(PathBuf, PathBuf)>> {
        let folder = self.path_from_top(path)?;
        let below =
            |file: &String| Some((Path::new(file).strip_prefix(&folder).ok()?.into(), self.object(file).into()));
        Ok(self.list()?.iter().filter_map(below).collect())
    }

    pub(crate) fn has_folder(&self, path: &str) -> bool {
        git(&["cat-file", "-t", &self.object(path)], self.host).is_ok_and(|kind| kind.as_deref() == Some("tree\n"))
    }

    fn object(&self, path: &str) -> String {
        format!("{}:{path}", self.name)
    }

    fn read_object(&self, path: &str) -> Result<Source> {
        let object = self.object(path);
        match git(&["cat-file", "blob", &object], self.host)? {
            Some(text) => Ok(Source::new(object, text)),
            None => bail!("`{object}` is no file, and {}", why_not_found(self.name, self.host)?),
        }
    }

    /// Every file, by its path from the top of the repository.
    fn list(&self) -> Result<Vec<String>> {
        let listing = match self.name {
            "" => git(&["ls-files", "-z", "--full-name", ":/"], self.host)?,
            name => git(&["ls-tree", "-r", "-z", "--name-only", "--full-tree", name], self.host)?,
        };
        let Some(listing) = listing else { bail!(why_not_found(self.name, self.host)?) };
        Ok(listing.split_terminator('\0').map(str::to_owned).collect())
    }

    fn path_from_top(&self, path: &str) -> Result<PathBuf> {
        let prefix = if is_from_here(path) { git(&["rev-parse", "--show-prefix"], self.host)? } else { None };
        normalized(&Path::new(prefix.unwrap_or_default().trim_end_matches('\n')).join(path))
    }

    fn read_matching(&self, importer: &str, pattern: &str) -> Result<Vec<Source>> {
        let folder = self.path_from_top(importer)?.parent().map(Path::to_owned).unwrap_or_default();
        if !is_glob(pattern) {
            return Ok(vec![self.read_object(&normalized(&folder.join(pattern))?.to_string_lossy())?]);
        }
        let whole = normalized(&Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern))?;
        let glob = Pattern::new(&whole.to_string_lossy()).with_context(|| format!("`{pattern}` is no glob"))?;
        let mut paths = self.list()?;
        paths.retain(|path| glob.matches_with(path, MATCHING) && !is_test(path.as_ref()));
        // Folder by folder, as on the disk.
        paths.sort_by(|a, b| Path::new(a).cmp(Path::new(b)));
        paths.iter().map(|path| self.read_object(path)).collect()
    }
}

impl Files for Revision<'_> {
    fn read(&self, importer: &Source, pattern: &str) -> Result<Vec<Source>, String> {
        match importer.name().strip_prefix(&self.object("")) {
            Some(path) if !pattern.starts_with('/') && !pattern.starts_with("~/") => {
                self.read_matching(path, pattern).map_err(|error| format!("{error:#}"))
            }
            // An absolute path is in no revision.
            _ => Disk.read(importer, pattern),
        }
    }
}

fn is_from_here(path: &str) -> bool {
    matches!(Path::new(path).components().next(), Some(Component::CurDir | Component::ParentDir))
}

/// `path` without `.` and `..`.
fn normalized(path: &Path) -> Result<PathBuf> {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => ensure!(plain.pop(), "`{}` is outside the repository", path.display()),
            part => plain.push(part),
        }
    }
    Ok(plain)
}

/// Which is at fault: the repository, the revision or the path.
fn why_not_found(revision: &str, host: &Host) -> Result<String> {
    if git(&["rev-parse", "--git-dir"], host)?.is_none() {
        return Ok("this folder is in no git repository".to_owned());
    }
    // No revision means the index.
    if !revision.is_empty() && git(&["cat-file", "-e", revision], host)?.is_none() {
        return Ok(format!("git has no revision `{revision}`; `git branch --all` lists the branches that are here"));
    }
    Ok("git finds none by that name; the path starts at the top of the repository, or here if it begins with `./`"
        .into())
}

/// What git prints, if it succeeds.
fn git(arguments: &[&str], host: &Host) -> Result<Option<String>> {
    host.git(&host.cwd, arguments).context("cannot run git, which `REV:path` needs")
}
