//! What every command starts from: the host, the flags that all share, and where results go.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use jiff::Timestamp;
use retain_engine::policy::{Policy, compile};
use retain_engine::syntax::Source;
use retain_engine::{Host, Job, kinds};
use serde::Serialize;

/// The formats that every command has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// For people.
    #[default]
    Table,
    /// For programs.
    Json,
}

/// The formats of a plan or a diff.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum ReviewFormat {
    /// For people.
    #[default]
    Table,
    /// For programs.
    Json,
    /// For a comment on a pull request.
    Markdown,
    /// One self-contained page, with charts.
    Html,
}

/// `--format`, for a command with no formats of its own.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct FormatArg {
    /// How results are printed.
    #[arg(long, value_enum, default_value_t)]
    pub(crate) format: Format,
}

/// Which stores a command without a policy acts on.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct StoreArgs {
    /// Only this store; may be repeated. By default, all that are found.
    #[arg(long, value_name = "KIND[=PATH]")]
    pub(crate) store: Vec<String>,
    /// The stores that this policy names.
    #[arg(long, value_name = "FILE", conflicts_with = "store")]
    pub(crate) policy: Option<PathBuf>,
}

impl StoreArgs {
    pub(crate) fn job(&self, host: &Host) -> Result<Job> {
        self.policy.as_ref().map_or_else(|| Ok(Job::for_stores(&self.store, host)?), |policy| load_job(policy, host))
    }
}

/// This process's environment, working directory and clock.
pub(crate) fn real_host(now: Option<Timestamp>) -> Result<Host> {
    let cwd = std::env::current_dir().context("cannot find the working directory")?;
    let host = Host::new(std::env::vars_os(), cwd, Timestamp::now());
    Ok(Host { now: now.unwrap_or(host.clock), ..host })
}

/// The text of a policy or a test file.
pub(crate) fn read_source(path: &Path) -> Result<Source> {
    /// Above the language's own limit, which then gives the better message.
    const MAX_BYTES: u64 = 16 << 20;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read `{}`", path.display()))?;
    let Ok(text) = String::from_utf8(bytes) else { bail!("`{}` is not UTF-8 text; save it as UTF-8", path.display()) };
    Ok(Source::new(path.to_string_lossy(), text))
}

pub(crate) fn load_policy(path: &Path) -> Result<Policy> {
    Ok(compile(&read_source(path)?, kinds())?)
}

pub(crate) fn load_job(path: &Path, host: &Host) -> Result<Job> {
    Ok(Job::new(load_policy(path)?, path, host)?)
}

/// Writes a file whole or not at all. It is for its owner only. A link is followed.
pub(crate) fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let replace = || -> io::Result<()> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut file = io::BufWriter::new(tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?);
        write(&mut file)?;
        let file = file.into_inner()?;
        file.as_file().sync_all()?;
        Ok(file.persist(&path).map(drop)?)
    };
    replace().with_context(|| format!("cannot write `{}`", path.display()))
}

/// Writes a result to standard output. A reader that has gone away, such as `head`, is no error.
pub(crate) fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

/// Prints text that may have colours, which only a terminal gets.
pub(crate) fn print(text: &str) -> Result<()> {
    let has_colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    print_with(|out| {
        if has_colour { out.write_all(text.as_bytes()) } else { write!(out, "{}", anstream::adapter::strip_str(text)) }
    })
}

/// Prints one line of JSON.
pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    print_with(|out| {
        serde_json::to_writer(&mut *out, value).map_err(io::Error::from).and_then(|()| out.write_all(b"\n"))
    })
}
