//! How long retain keeps an agent waiting. The time of these rows is the longest that one write took.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use rusqlite::Connection;
use wait4::Wait4;

use crate::case::{APPLY, Case, Goal, Job, Side, line, policy};
use crate::fixture::{Fixture, ZUNO_DB};
use crate::lab::Usage;

/// The gap between the agent's writes.
const GAP: Duration = Duration::from_millis(10);

/// When the agent opens the database.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Arrival {
    /// Before retain starts.
    First,
    /// When retain begins to write a bundle.
    Bundling,
    /// When the journal has grown to a tenth of the database.
    Early,
    /// When the journal is nearly as large as the database.
    Late,
    /// When the WAL is about as large as the database, and has stopped growing.
    Last,
}

pub(crate) fn cases() -> Vec<Case> {
    let case = |name, fixture, mode, arrival, command: &str| {
        let timed = format!("beside {ZUNO_DB} {arrival} {command}");
        // Otherwise the few rows that stay would be copied, and none deleted in place.
        let mut side = Side::new(fixture, &policy(r#""zuno" compact="never""#, "trash after=\"90d\""), &timed);
        let mut setup = line(&format!("bench sql {ZUNO_DB}"));
        setup.push(format!("PRAGMA journal_mode = {mode}; CREATE TABLE agent_write (number INTEGER PRIMARY KEY)"));
        side.setup.push(setup);
        Case::new(name, Job::Write, side).goal(Goal::Seconds(1.0))
    };
    let (family, optimize) = (Fixture::Heavy(750), "retain optimize --yes");
    vec![
        case("wait/wal", Fixture::Zuno(3_000), "WAL", "first", APPLY),
        case("wait/rollback", Fixture::Zuno(3_000), "DELETE", "first", APPLY),
        case("wait/rollback-family", family, "DELETE", "first", APPLY),
        case("wait/rollback-bundling", family, "DELETE", "bundling", APPLY),
        case("wait/rollback-deleting", family, "DELETE", "early", APPLY),
        case("wait/rollback-compaction", family, "DELETE", "late", optimize),
        case("wait/compaction-late", Fixture::Zuno(6_400), "WAL", "late", optimize),
        case("wait/compaction-last", Fixture::Zuno(6_400), "WAL", "last", optimize),
    ]
}

/// Runs `retain` while this process writes to `db` as an agent does. Gives the longest write, and retain's memory.
pub(crate) fn beside(db: &Path, arrival: Arrival, retain: &mut Command) -> Result<Usage> {
    let bytes = fs::metadata(db)?.len();
    let trash = db.with_file_name(".retain/trash");
    let early = matches!(arrival, Arrival::First).then(|| connect(db)).transpose()?;
    let mut child = retain.stdout(Stdio::null()).spawn()?;
    let mut ended = None;
    let mut journal = 0;
    while early.is_none() && ended.is_none() {
        let before = std::mem::replace(&mut journal, journal_bytes(db));
        let is_due = match arrival {
            Arrival::First => true,
            Arrival::Bundling => fs::read_dir(&trash).is_ok_and(|mut bundles| bundles.next().is_some()),
            Arrival::Early => journal > bytes / 10,
            Arrival::Late => journal > bytes / 10 * 8,
            Arrival::Last => journal > bytes / 10 * 8 && journal == before,
        };
        if is_due {
            break;
        }
        thread::sleep(GAP * 2);
        ended = child.try_wait4()?;
    }

    // A small store can be done with between two looks.
    ensure!(ended.is_none() || bytes < 100_000_000, "retain ended before the agent arrived");

    // Connecting can wait for a lock too, and counts towards the first write.
    let mut start = Instant::now();
    let agent = early.map_or_else(|| connect(db), Ok)?;
    let (mut longest, mut writes) = (Duration::ZERO, 0_i64);
    let used = loop {
        agent.execute_batch("BEGIN IMMEDIATE; INSERT INTO agent_write DEFAULT VALUES; COMMIT")?;
        longest = longest.max(start.elapsed());
        writes += 1;
        if let Some(used) = ended.take().map_or_else(|| child.try_wait4(), |used| Ok(Some(used)))? {
            break used;
        }
        thread::sleep(GAP);
        start = Instant::now();
    };
    // An `optimize` that an agent interrupts ends with 1.
    let may_fail = !matches!(arrival, Arrival::First) && used.status.code() == Some(1);
    ensure!(used.status.success() || may_fail, "{}", used.status);
    let kept: i64 = agent.query_row("SELECT count(*) FROM agent_write", [], |row| row.get(0))?;
    ensure!(kept == writes, "the agent wrote {writes} rows, and {kept} are left");
    Ok(Usage { seconds: longest.as_secs_f64(), peak_bytes: used.rusage.maxrss })
}

fn connect(db: &Path) -> Result<Connection> {
    let connection = Connection::open(db)?;
    connection.busy_timeout(Duration::from_secs(60))?;
    connection.execute_batch("PRAGMA synchronous = NORMAL; SELECT 1 FROM sqlite_schema WHERE 0")?;
    Ok(connection)
}

fn journal_bytes(db: &Path) -> u64 {
    let paths = ["-wal", "-journal"].map(|suffix| PathBuf::from(format!("{}{suffix}", db.display())));
    paths.iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}
