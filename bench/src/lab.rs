//! The scratch folder: cached stores, fresh copies of them, and the processes that run there.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::iter::Sum;
use std::num::NonZero;
use std::path::{self, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::case::{Case, Line};
use crate::fixture::{Fixture, NOW, scaled};
use crate::postgres::Cluster;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How often each side runs
    #[arg(long, default_value = "3")]
    runs: NonZero<usize>,
    /// Multiplies the size of every store; the goals are for 1
    #[arg(long, default_value_t = 1.0)]
    pub(crate) scale: f64,
    /// Where stores are generated, cached and copied, in a folder `retain-bench`
    #[arg(long, default_value = "target")]
    dir: PathBuf,
    /// The binary to time [default: $RETAIN, else target/release/retain]
    #[arg(long)]
    retain: Option<PathBuf>,
    /// The real Hermes 0.19 [default: from PATH]
    #[arg(long)]
    hermes: Option<PathBuf>,
    /// The real OpenCode 1.x [default: from PATH]
    #[arg(long)]
    opencode: Option<PathBuf>,
    /// A folder with a virtual environment for each library, as `interop/run` makes them
    #[arg(long, default_value = "target/interop")]
    libraries: PathBuf,
}

/// What a process took.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) seconds: f64,
    pub(crate) peak_bytes: u64,
}

impl Usage {
    /// The median time and the highest peak.
    pub(crate) fn summary(mut runs: Vec<Self>) -> Option<Self> {
        runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let peak_bytes = runs.iter().map(|run| run.peak_bytes).max()?;
        Some(Self { seconds: runs[runs.len() / 2].seconds.midpoint(runs[(runs.len() - 1) / 2].seconds), peak_bytes })
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(steps: I) -> Self {
        steps.fold(Self::default(), |total, step| Self {
            seconds: total.seconds + step.seconds,
            peak_bytes: total.peak_bytes.max(step.peak_bytes),
        })
    }
}

pub(crate) struct Lab {
    options: Options,
    root: PathBuf,
    /// Where every store is generated and every copy goes, so that the paths in a copy are its own.
    pub(crate) home: PathBuf,
    /// Started by the first row that needs it.
    cluster: OnceCell<Cluster>,
    _lock: fs::File,
}

impl Lab {
    pub(crate) fn open(options: Options) -> Result<Self> {
        let root = options.dir.join("retain-bench");
        fs::create_dir_all(root.join("stores"))?;
        let root = root.canonicalize()?;
        let lock = fs::File::create(root.join("lock"))?;
        lock.try_lock().with_context(|| format!("another benchmark is using {}", root.display()))?;
        let lab = Self { options, home: root.join("home"), root, cluster: OnceCell::new(), _lock: lock };
        lab.program("retain").context("run `cargo build --release`, or set RETAIN")?;
        Ok(lab)
    }

    pub(crate) fn runs(&self) -> usize {
        self.options.runs.get()
    }

    pub(crate) fn scale(&self) -> f64 {
        self.options.scale
    }

    pub(crate) fn program(&self, name: &str) -> Result<PathBuf> {
        let Options { retain, hermes, opencode, libraries, .. } = &self.options;
        let given = match name {
            "bench" => Some(env::current_exe()?),
            "retain" => {
                retain.clone().or(env::var_os("RETAIN").map(Into::into)).or(Some("target/release/retain".into()))
            }
            "hermes" => hermes.clone(),
            "opencode" => opencode.clone(),
            "langgraph" | "google-adk" | "openai-agents" => Some(libraries.join(name).join("bin/python")),
            _ => None,
        };
        let search = env::var_os("PATH").unwrap_or_default();
        let found =
            given.or_else(|| env::split_paths(&search).map(|folder| folder.join(name)).find(|path| path.is_file()));
        Ok(path::absolute(found.filter(|path| path.is_file()).with_context(|| format!("cannot find `{name}`"))?)?)
    }

    /// What a row needs and this machine does not have.
    pub(crate) fn lacks_for(&self, case: &Case) -> Result<Option<String>> {
        let fixture = case.ours.fixture;
        let mut lines = case.peer.iter().flat_map(|peer| &peer.timed);
        let library = lines.find(|line| line[0] == "self-timed").map(|line| &line[1]);
        if let Some(agent) = fixture.agent().filter(|agent| self.program(agent).is_err()) {
            return Ok(Some(format!("`{agent}` is not on PATH; pass --{agent}")));
        }
        if let Some(library) = library.filter(|library| self.program(library).is_err()) {
            return Ok(Some(format!("`{library}` is not installed; run `interop/run {library}-postgres`")));
        }
        if matches!(fixture, Fixture::Postgres(..)) && self.cluster.get().is_none() {
            let Some(cluster) = Cluster::start()? else { return Ok(Some("PostgreSQL is not installed".to_owned())) };
            self.cluster.get_or_init(|| cluster);
        }
        Ok(None)
    }

    pub(crate) fn cluster(&self) -> Result<&Cluster> {
        self.cluster.get().context("no server has been started")
    }

    /// Replaces the home with a copy of `fixture`, which is generated if it is not cached.
    pub(crate) fn fresh_copy(&self, fixture: Fixture) -> Result<()> {
        let cached = self.root.join(format!("stores/{fixture:?}-{}", self.scale()));
        if self.home.exists() {
            fs::remove_dir_all(&self.home)?;
        }
        if !cached.exists() {
            eprintln!("generating {}", cached.display());
            fs::create_dir(&self.home)?;
            fixture.generate(self)?;
            fs::rename(&self.home, &cached)?;
        }
        if let Fixture::Postgres(framework, count) = fixture {
            self.cluster()?.fresh_copy(framework, scaled(count, self.scale()))?;
        }
        output(Command::new("cp").args(["--archive", "--reflink=never"]).args([&cached, &self.home])).map(drop)
    }

    /// Writes out the copy, so that no run pays for it.
    pub(crate) fn sync(&self) -> Result<()> {
        output(Command::new("sync").arg("--file-system").arg(&self.home)).map(drop)
    }

    /// Runs a line in the home, with an emptied environment. Retain gets the stores' clock, and agents no network.
    ///
    /// After `beside DB ARRIVAL`, the time is that of an agent's longest write. After `changing FOLDER`, the
    /// transcripts there are written to meanwhile. After `self-timed`, the program prints its own seconds and peak bytes.
    pub(crate) fn run(&self, line: &Line) -> Result<Usage> {
        let (timer, line) = match &line[..] {
            [word, ..] if word == "beside" => (line[..3].iter().map(OsString::from).collect(), &line[3..]),
            [word, ..] if word == "changing" => (line[..2].iter().map(OsString::from).collect(), &line[2..]),
            [word, ..] if word == "self-timed" => (Vec::new(), &line[1..]),
            line => (vec!["time".into(), self.root.join("stdout").into_os_string()], line),
        };
        let (name, arguments) = line.split_first().context("a line needs a program")?;
        let bench = env::current_exe()?;
        let mut words: Vec<OsString> = if timer.is_empty() { timer } else { [vec![bench.into()], timer].concat() };
        if matches!(name.as_str(), "hermes" | "opencode" | "langgraph" | "google-adk" | "openai-agents") {
            words.splice(..0, ["unshare", "--net", "--map-root-user"].map(OsString::from));
        }
        words.push(self.program(name)?.into());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(arguments);
        if name == "retain" {
            command.arg(format!("--now={NOW}"));
        }
        command.current_dir(&self.home).env_clear().env("HOME", &self.home).env("TZ", "UTC");
        command.envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(self.cluster.get().into_iter().flat_map(Cluster::variables));
        let usage =
            output(&mut command).with_context(|| format!("`{name} {}`", arguments.first().map_or("", |a| a)))?;
        let (seconds, peak_bytes) = serde_json::from_str(&usage)?;
        Ok(Usage { seconds, peak_bytes })
    }

    /// What the last line wrote to stdout.
    pub(crate) fn printed(&self) -> Result<String> {
        Ok(fs::read_to_string(self.root.join("stdout"))?)
    }
}

fn output(command: &mut Command) -> Result<String> {
    let done = command.stdin(Stdio::null()).output()?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr).trim());
    Ok(String::from_utf8(done.stdout)?)
}
