//! What every command starts from: the host, the flags that all share, and where results go.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use jiff::Timestamp;
use retain_engine::policy::{Policy, compile};
use retain_engine::syntax::Source;
use retain_engine::{Host, Job, kinds};
use serde::Serialize;

use crate::monitor::Terminal;
use crate::render::page::Page;
use crate::render::words::shell_word;

/// What a command runs in.
pub(crate) struct Context {
    pub(crate) host: Host,
    /// The host's monitor.
    pub(crate) terminal: Arc<Terminal>,
}

impl Context {
    /// `--now`, or else `default`.
    pub(crate) fn now_or(&self, default: Timestamp) -> Timestamp {
        if self.host.now == self.host.clock { default } else { self.host.now }
    }
}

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

impl FormatArg {
    /// Prints a result: as JSON, or as `write` lays it out.
    pub(crate) fn show(self, result: &impl Serialize, write: impl FnOnce(&mut Page)) -> Result<()> {
        match self.format {
            Format::Json => print_json(result),
            Format::Table => print(&Page::of(write)),
        }
    }

    /// Prints the text of a file as it is; in JSON, under `key`.
    pub(crate) fn show_text(self, key: &str, text: &str) -> Result<()> {
        match self.format {
            Format::Json => print_json(&serde_json::json!({ key: text })),
            Format::Table => print_with(|out| out.write_all(text.as_bytes())),
        }
    }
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
    /// What finds the stores of `job` again: its policy's file, unless that was a pipe or is gone.
    pub(crate) fn naming(job: &Job, policy: PathBuf) -> Self {
        if is_lasting(&policy) {
            return Self { store: Vec::new(), policy: Some(policy) };
        }
        let store = job.locations().iter().map(|store| format!("{}={}", store.kind, store.path.display())).collect();
        Self { store, policy: None }
    }

    /// These flags for a command that is suggested, each after a space.
    pub(crate) fn flags(&self) -> String {
        let policy = self.policy.iter().map(|policy| format!(" --policy {}", shell_word(&policy.to_string_lossy())));
        policy.chain(self.store.iter().map(|store| format!(" --store {}", shell_word(store)))).collect()
    }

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
    Ok(Job::new(load_policy(path)?, path, host)?)
}

/// Writes a file whole or not at all. It is for its owner only. A link is followed.
pub(crate) fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    write_file_as(path, 0o600, write)
}

/// The same, with the permissions `mode`.
pub(crate) fn write_file_as(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let replace = || -> io::Result<()> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut file = io::BufWriter::new(tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?);
        write(&mut file)?;
        let file = file.into_inner()?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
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
