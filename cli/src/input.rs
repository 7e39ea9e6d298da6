//! Reads the files that a command is given: policies, their tests, fixtures and saved plans.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context as _, Result, bail};
use retain_engine::policy::{Policy, compile};
use retain_engine::review::Fixture;
use retain_engine::syntax::Source;
use retain_engine::{Host, Job, kinds};

/// The text of a policy or a test file.
pub(crate) fn read_source(path: &Path) -> Result<Source> {
    source_from(open(path)?, path)
}

pub(crate) fn open(path: &Path) -> Result<File> {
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

/// Whether a later command finds the same text at `path`. It does not in a pipe, or in `/dev/stdin`.
pub(crate) fn is_lasting(path: &Path) -> bool {
    path.is_file() && !["/dev/stdin", "/dev/fd", "/proc"].iter().any(|transient| path.starts_with(transient))
}

/// The text in `input`, which was opened at `path`.
pub(crate) fn source_from(input: impl Read, path: &Path) -> Result<Source> {
    /// Above the language's own limit, which then gives the better message.
    const MAX_BYTES: u64 = 16 << 20;
    let mut bytes = Vec::new();
    input.take(MAX_BYTES).read_to_end(&mut bytes).with_context(|| unreadable(path))?;
    let Ok(text) = String::from_utf8(bytes) else { bail!("`{}` is not UTF-8 text; save it as UTF-8", path.display()) };
    Ok(Source::new(path.to_string_lossy(), text))
}

pub(crate) fn load_policy(path: &Path) -> Result<Policy> {
    Ok(compile(&read_source(path)?, kinds())?)
}

pub(crate) fn load_job(path: &Path, host: &Host) -> Result<Job> {
    compile_job(&read_source(path)?, path, host)
}

/// The job of a policy whose relative paths start at the file `origin`.
pub(crate) fn compile_job(source: &Source, origin: &Path, host: &Host) -> Result<Job> {
    Ok(Job::new(compile(source, kinds())?, origin, host)?)
}

pub(crate) fn read_fixture(path: &Path) -> Result<Fixture> {
    Fixture::parse(&std::fs::read(path).with_context(|| unreadable(path))?).with_context(|| unreadable(path))
}
