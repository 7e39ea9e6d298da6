//! `--metrics FILE`: how a command went, in Prometheus's text format.

use std::path::{Path, PathBuf};

use anyhow::Result;
use retain_engine::decide::Cause;
use retain_engine::report::{Report, StoreReport};
use retain_engine::{Host, Job};

use crate::console::exit::{Exit, warn};
use crate::files::write::{expect_replaceable, replace_file};
use crate::receipts;

const LAST_SUCCESS: &str = "retain_last_success_timestamp_seconds";
/// The commands that write metrics, and may share a file.
const COMMANDS: [&str; 2] = ["apply", "plan"];

/// `--metrics`
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct MetricsArg {
    /// Write Prometheus metrics to this file, however the command ends.
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
}

impl MetricsArg {
    /// Fails, before `command` has done anything, if the file would replace a policy or the command's `input`.
    pub(crate) fn begin<'a>(&'a self, command: &'a str, input: &Path, host: &Host) -> Result<Metrics<'a>> {
        if let Some(file) = &self.metrics {
            expect_replaceable("--metrics", file, Some(input))?;
        }
        Ok(Metrics {
            file: self.metrics.as_deref(),
            command,
            policy: host.cwd.join(input).components().collect(),
            started: host.clock.as_second().unsigned_abs(),
            backdated: host.clock.duration_since(host.now).as_secs().try_into().unwrap_or(0),
        })
    }
}

/// The metrics of a command that is under way.
pub(crate) struct Metrics<'a> {
    file: Option<&'a Path>,
    command: &'a str,
    /// The absolute path of the command's input.
    policy: PathBuf,
    /// In seconds since 1970.
    started: u64,
    /// By how many seconds `--now` is behind the clock.
    backdated: u64,
}

impl Metrics<'_> {
    /// The command has ended without a report.
    pub(crate) fn failed(&self, error: &anyhow::Error) {
        self.write(Exit::of(error), false, String::new);
    }

    /// The command has ended with one.
    pub(crate) fn ended(&self, ending: &Result<Exit>, job: &Job, report: &Report) {
        let exit = ending.as_ref().map_or_else(Exit::of, |exit| *exit);
        self.write(exit, !report.stores.is_empty(), || store_gauges(&self.labels(self.command), job, report));
    }

    /// A file that cannot be written is a warning, since the run itself has not failed.
    fn write(&self, exit: Exit, found_store: bool, store_gauges: impl FnOnce() -> String) {
        let Some(file) = self.file else { return };
        let before = if file.is_file() { std::fs::read_to_string(file).unwrap_or_default() } else { String::new() };
        let text = self.run_gauges(exit, found_store, &before) + store_gauges().as_str();
        replace_file(file, text.as_bytes(), 0o644).unwrap_or_else(|error| warn(&error));
    }

    /// The labels of every sample. A collector serves only one file's value of a series, so no two files may share
    /// one, not even those of two users with one policy.
    fn labels(&self, command: &str) -> String {
        let file = self.file.and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        [label("command", command), label("policy", &self.policy.to_string_lossy()), label("textfile", &file)].join(",")
    }

    /// `before` is the file as it was.
    fn run_gauges(&self, exit: Exit, found_store: bool, before: &str) -> String {
        // A check that finds a session due has done its work. A run that finds no store has done none.
        let succeeded = found_store && matches!(exit, Exit::Done | Exit::Due);
        let own = |value| [(self.labels(self.command), value)];
        let success = |command| Some((self.labels(command), self.last_success(command, succeeded, before)?));
        [
            gauge("retain_last_run_timestamp_seconds", "When the command last began.", own(self.started)),
            gauge("retain_last_run_exit_code", "0 done, 1 failed, 2 usage, 3 refused, 4 due.", own(exit as u64)),
            gauge("retain_last_run_backdated_seconds", "How far `--now` was behind the clock.", own(self.backdated)),
            gauge(LAST_SUCCESS, "When it last succeeded; 0 if never.", COMMANDS.into_iter().filter_map(success)),
        ]
        .concat()
    }

    /// Earlier successes carry over from `before`.
    fn last_success(&self, command: &str, succeeded: bool, before: &str) -> Option<u64> {
        let prefix = format!("{LAST_SUCCESS}{{{}", label("command", command));
        let earlier = before.lines().find_map(|line| line.strip_prefix(&prefix)?.rsplit_once(' ')?.1.parse().ok());
        match succeeded {
            _ if command != self.command => earlier,
            true => Some(self.started),
            false => earlier.or(Some(0)),
        }
    }
}

fn store_gauges(run_labels: &str, job: &Job, report: &Report) -> String {
    let labels = |store: &StoreReport| {
        [run_labels, &label("store", &store.name), &label("kind", &store.kind), &label("path", &store.path)].join(",")
    };
    // A store that could not be read has no figures, rather than zeros that look healthy.
    let read = || report.stores.iter().filter(|store| store.error.is_none() || !store.sessions.is_empty());
    let each = |value: fn(&StoreReport) -> u64| read().map(move |store| (labels(store), value(store)));
    let failed = report.stores.iter().map(|store| (labels(store), u64::from(store.error.is_some())));
    let sizes = job.locations().into_iter().zip(&report.stores);
    let sizes = sizes.filter_map(|(location, store)| Some((labels(store), location.bytes().ok()?)));
    let sessions = read().flat_map(|store| {
        let totals = store.totals;
        [("keep", totals.kept), ("archive", totals.archived), ("trash", totals.trashed), ("delete", totals.deleted)]
            .map(|(action, count)| (format!("{},{}", labels(store), label("action", action)), count))
    });
    let of_run = |value| [(run_labels.to_owned(), value)];
    [
        gauge("retain_stores_found", "How many stores the policy found.", of_run(report.stores.len() as u64)),
        gauge("retain_undelivered_receipts", "Receipts that await delivery.", of_run(receipts::undelivered(job))),
        gauge("retain_store_failed", "Whether the store could not be read or changed.", failed),
        gauge("retain_store_bytes", "The size of the store's data directory.", sizes),
        gauge("retain_sessions", "Sessions, by what happens to them.", sessions),
        gauge("retain_overdue_sessions", "Sessions past their window that should have gone.", each(overdue)),
        gauge("retain_protected_sessions", "Sessions past their window that a protection keeps.", each(protected)),
        gauge("retain_erasure_pending", "Whether erased text is still there.", each(|it| it.erasure_pending.into())),
        gauge("retain_freed_bytes", "The size of what goes.", each(|store| store.totals.bytes_freed)),
        gauge("retain_returned_bytes", "What the disk gets back.", each(|store| store.totals.bytes_returned)),
        gauge("retain_waiting_bytes", "Free pages that await compaction.", each(|store| store.totals.bytes_waiting)),
        gauge("retain_warnings", "Warnings in the report.", each(|store| store.warnings.len() as u64)),
    ]
    .concat()
}

/// The overdue sessions that stay by the policy's choice: it does not lift their protection, or keeps their fork.
fn protected(store: &StoreReport) -> u64 {
    use Cause::{MemorySource, Needed, Open, Pinned, Shared};
    let overdue = store.sessions.iter().filter(|session| session.overdue);
    overdue.filter(|session| matches!(session.cause, Pinned | Shared | Open | MemorySource | Needed)).count() as u64
}

fn overdue(store: &StoreReport) -> u64 {
    store.totals.overdue.saturating_sub(protected(store))
}

fn gauge(name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) -> String {
    let samples: String = samples.into_iter().map(|(labels, value)| format!("{name}{{{labels}}} {value}\n")).collect();
    format!("# HELP {name} {help}\n# TYPE {name} gauge\n{samples}")
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
