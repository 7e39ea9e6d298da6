//! Reads a policy as it was in a revision of git.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use retain_engine::Host;
use retain_engine::syntax::Source;

use super::read::read_source;

/// The text of a file or of `REV:path`, and the place that its relative paths start from.
pub(crate) fn read_version(name: &Path, host: &Host) -> Result<(Source, PathBuf)> {
    match name.to_str().and_then(|name| name.split_once(':')) {
        Some((revision, path)) if !name.exists() => read_object(revision, path, host),
        _ => Ok((read_source(name)?, name.to_owned())),
    }
}

fn read_object(revision: &str, path: &str, host: &Host) -> Result<(Source, PathBuf)> {
    let object = format!("{revision}:{path}");
    ensure!(!object.starts_with('-'), "`{object}` is no file, and a revision cannot begin with `-`");
    let Some(text) = git(&["cat-file", "blob", &object], host)? else {
        bail!("`{object}` is no file, and {}", why_not_found(revision, host)?)
    };
    let is_from_here = path.starts_with("./") || path.starts_with("../");
    let up = if is_from_here { None } else { git(&["rev-parse", "--show-cdup"], host)? };
    Ok((Source::new(object, text), Path::new(up.unwrap_or_default().trim_end()).join(path)))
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
