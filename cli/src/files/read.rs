//! Reads the files that a command is given: policies, their tests, fixtures and saved plans.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context as _, Result, bail};
use retain_engine::job::SavedPlan;
use retain_engine::policy::{Policy, compile, resolve_imports};
use retain_engine::review::Fixture;
use retain_engine::syntax::Source;
use retain_engine::{Host, Job, kinds};

use super::imports::Disk;
use crate::render::words::shell_path;

/// The text of a policy or a test file.
pub(crate) fn read_source(path: &Path) -> Result<Source> {
    source_from(open(path)?, path)
}

/// The text of a policy, with that of the files that it imports.
pub(crate) fn read_policy(path: &Path) -> Result<Source> {
    Ok(resolve_imports(&read_source(path)?, &Disk)?)
}

/// The input of `apply`.
pub(crate) enum PolicyOrPlan {
    Policy(Source),
    Plan(Box<SavedPlan>),
}

/// Reads `path` only once, since it may be a pipe.
pub(crate) fn read_policy_or_plan(path: &Path) -> Result<PolicyOrPlan> {
    let mut input = BufReader::new(open(path)?);
    // No policy begins with a brace.
    if !without_preamble(input.fill_buf().with_context(|| unreadable(path))?).starts_with(b"{") {
        return Ok(PolicyOrPlan::Policy(resolve_imports(&source_from(input, path)?, &Disk)?));
    }
    let mut json = Vec::new();
    input.read_to_end(&mut json).with_context(|| unreadable(path))?;
    let saved = SavedPlan::parse(without_preamble(&json)).with_context(|| unreadable(path))?;
    Ok(PolicyOrPlan::Plan(Box::new(saved)))
}

/// What follows any byte order mark and space.
fn without_preamble(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii_start()
}

fn is_json(text: &[u8]) -> bool {
    without_preamble(text).strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""))
}

fn open(path: &Path) -> Result<File> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && path.extension() == Some("kdl".as_ref()) => {
            bail!("{}: {error}; if you have no policy yet, `retain init` writes one", unreadable(path))
        }
        file => file.with_context(|| unreadable(path)),
    }
}

pub(crate) fn unreadable(path: &Path) -> String {
    format!("cannot read `{}`", path.display())
}

/// Whether a later command is to read `path` again. It is not if that is gone, a pipe, or `/dev/stdin`.
/// A file that is out of reach still counts, since it may have gained a hold.
pub(crate) fn can_be_read_again(path: &Path) -> bool {
    let is_transient = ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|transient| path.starts_with(transient));
    !is_transient && path.metadata().map_or_else(|_| !is_absent(path), |meta| meta.is_file())
}

/// Whether there is provably nothing at `path`. Behind a closed folder or a dangling link, there may be something.
pub(crate) fn is_absent(path: &Path) -> bool {
    let is_missing = |error: io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
    path.symlink_metadata().is_err_and(is_missing)
        && path.parent().is_none_or(|folder| folder.exists() || is_absent(folder))
}

/// The text in `input`, which was opened at `path`.
pub(super) fn source_from(input: impl Read, path: &Path) -> Result<Source> {
    /// Above the language's own limit, which then gives the better message.
    const MAX_BYTES: u64 = 16 << 20;
    let mut bytes = Vec::new();
    input.take(MAX_BYTES).read_to_end(&mut bytes).with_context(|| unreadable(path))?;
    if is_json(&bytes) {
        bail!(
            "`{}` is JSON, not a policy; if it is a saved plan, `retain apply {}` shows it, and asks before it runs",
            path.display(),
            shell_path(path)
        );
    }
    let Ok(text) = String::from_utf8(bytes) else { bail!("`{}` is not UTF-8 text; save it as UTF-8", path.display()) };
    Ok(Source::new(path.to_string_lossy(), text))
}

pub(crate) fn load_policy(path: &Path) -> Result<Policy> {
    Ok(compile(&read_policy(path)?, kinds())?)
}

pub(crate) fn load_job(path: &Path, host: &Host) -> Result<Job> {
    compile_job(&read_policy(path)?, path, host)
}

/// The job of a policy whose relative paths start at the file `origin`.
pub(crate) fn compile_job(source: &Source, origin: &Path, host: &Host) -> Result<Job> {
    Ok(Job::new(compile(source, kinds())?, origin, host)?)
}

pub(crate) fn read_fixture(path: &Path) -> Result<Fixture> {
    Fixture::parse(&std::fs::read(path).with_context(|| unreadable(path))?).with_context(|| unreadable(path))
}
