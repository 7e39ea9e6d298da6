//! Reads a policy as it was in a revision of git.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use retain_engine::Host;
use retain_engine::syntax::Source;

use crate::input::read_source;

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
