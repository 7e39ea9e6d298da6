//! What the benchmark starts itself for, as a process of its own.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rusqlite::Connection;
use wait4::Wait4;

use crate::waits::{self, Arrival};

#[derive(clap::Subcommand)]
pub(crate) enum Helper {
    /// Runs a program and prints its seconds and peak bytes. A child's peak starts at its parent's, so the parent
    /// must be a small process and not the one that generated the stores.
    #[command(hide = true)]
    Time {
        stdout: PathBuf,
        program: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Runs a program beside an agent that writes to `db`, and prints the seconds of its longest write and peak bytes.
    #[command(hide = true)]
    Beside {
        db: PathBuf,
        arrival: Arrival,
        program: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// As `time`, while one transcript after another in `folder` gets a line, a hundred a second.
    #[command(hide = true)]
    Changing {
        folder: PathBuf,
        program: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Runs SQL with the SQLite that retain bundles, and the settings that Zuno and OpenCode use.
    #[command(hide = true)]
    Sql { db: PathBuf, sql: String },
    /// Fills the folder `fleet` with a chain of daily receipts for each host, all modelled on those in `runs`.
    #[command(hide = true)]
    Fleet { runs: PathBuf, fleet: PathBuf, hosts: usize, days: usize },
    /// Runs SQL on the copy in the benchmark's PostgreSQL server.
    #[command(hide = true)]
    Postgres { sql: String },
    /// Compresses the given share of a file with zstd's default level, and discards the result.
    #[command(hide = true)]
    Compress { file: PathBuf, share: f64 },
}

/// Every file below `folder`, in the order of their names.
fn transcripts(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { transcripts(&path)? } else { vec![path] });
    }
    found.sort();
    Ok(found)
}

impl Helper {
    pub(crate) fn run(self) -> Result<()> {
        match self {
            Self::Time { stdout, program, arguments } => {
                let stdout = File::create(stdout)?;
                let start = Instant::now();
                let used = Command::new(program).args(arguments).stdout(stdout).spawn()?.wait4()?;
                let seconds = start.elapsed().as_secs_f64();
                ensure!(used.status.success(), "{}", used.status);
                println!("[{seconds}, {}]", used.rusage.maxrss);
            }
            Self::Beside { db, arrival, program, arguments } => {
                let usage = waits::beside(&db, arrival, Command::new(program).args(arguments))?;
                println!("[{}, {}]", usage.seconds, usage.peak_bytes);
            }
            Self::Changing { folder, program, arguments } => {
                let paths = transcripts(&folder)?;
                // It ends with this process.
                thread::spawn(move || {
                    for path in paths {
                        thread::sleep(Duration::from_millis(10));
                        // One that has gone is not brought back.
                        let _ = File::options().append(true).open(path).and_then(|mut file| file.write_all(b"{}\n"));
                    }
                });
                Self::Time { stdout: "/dev/null".into(), program, arguments }.run()?;
            }
            Self::Sql { db, sql } => {
                let connection = Connection::open(db)?;
                connection.execute_batch(
                    "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -64000; PRAGMA foreign_keys = ON",
                )?;
                connection.execute_batch(&sql)?;
            }
            Self::Fleet { runs, fleet, hosts, days } => crate::fleet::generate(&runs, &fleet, hosts, days)?,
            Self::Postgres { sql } => crate::postgres::run_sql(&sql)?,
            Self::Compress { file, share } => {
                let file = File::open(file)?;
                let bytes = (file.metadata()?.len() as f64 * share) as u64;
                zstd::stream::copy_encode(file.take(bytes), io::sink(), 0)?;
            }
        }
        Ok(())
    }
}
