//! `--metrics FILE`: how a command went, in Prometheus's text format.

use std::path::PathBuf;

use anyhow::Result;
use retain_engine::report::{Report, StoreReport};
use retain_engine::{Host, Job};

use crate::exit::{Exit, warn};
use crate::files::replace_file;

const LAST_SUCCESS: &str = "retain_last_success_timestamp_seconds";

/// How a command went.
type Outcome<'a> = Result<(&'a Job, &'a Report), &'a anyhow::Error>;

/// `--metrics`
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct MetricsArg {
    /// Write Prometheus metrics to this file, however the command ends.
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
}

impl MetricsArg {
    /// A file that cannot be written is a warning, since the report of a run must not be lost to it.
    pub(crate) fn record(&self, command: &str, outcome: Outcome, host: &Host) {
        if let Some(file) = &self.metrics {
            let before = file.is_file().then(|| std::fs::read_to_string(file).ok()).flatten().unwrap_or_default();
            let text = exposition(command, outcome, &before, host);
            replace_file(file, text.as_bytes(), 0o644).unwrap_or_else(|error| warn(&error));
        }
    }
}

/// `before` is the file as it was, from which the times of earlier successes carry over.
fn exposition(command: &str, outcome: Outcome, before: &str, host: &Host) -> String {
    let exit = outcome.map_or_else(Exit::of, |(_, report)| Exit::failed_if(report.failed() || report.interrupted));
    let own = label("command", command);
    let time = host.clock.as_second().unsigned_abs();
    let last_success = |command: &str| {
        let labels = label("command", command);
        let prefix = format!("{LAST_SUCCESS}{{{labels}}} ");
        let earlier = before.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok());
        let time =
            if labels == own { Some(if exit == Exit::Done { time } else { earlier.unwrap_or(0) }) } else { earlier };
        Some((labels, time?))
    };
    let mut text = [
        gauge("retain_last_run_timestamp_seconds", "When the command last began.", [(own.clone(), time)]),
        gauge("retain_last_run_exit_code", "0 done, 1 failed, 3 refused.", [(own.clone(), exit as u64)]),
        gauge(
            LAST_SUCCESS,
            "When it last succeeded; 0 if never.",
            ["apply", "plan"].into_iter().flat_map(last_success),
        ),
    ]
    .concat();
    if let Ok((job, report)) = outcome {
        text += &store_gauges(&own, job, report);
    }
    text
}

fn store_gauges(command: &str, job: &Job, report: &Report) -> String {
    let labels = |store: &StoreReport| {
        [command, &label("store", &store.name), &label("kind", &store.kind), &label("path", &store.path)].join(",")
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
    [
        gauge("retain_store_failed", "Whether the store could not be read or changed.", failed),
        gauge("retain_store_bytes", "The size of the store's data directory.", sizes),
        gauge("retain_sessions", "Sessions, by what happens to them.", sessions),
        gauge("retain_overdue_sessions", "Sessions that stay past their window.", each(|store| store.totals.overdue)),
        gauge("retain_erasure_pending", "Whether erased text is still there.", each(|it| it.erasure_pending.into())),
        gauge("retain_freed_bytes", "The size of what goes.", each(|store| store.totals.bytes_freed)),
        gauge("retain_returned_bytes", "What the disk gets back.", each(|store| store.totals.bytes_returned)),
        gauge("retain_waiting_bytes", "Free pages that await compaction.", each(|store| store.totals.bytes_waiting)),
        gauge("retain_warnings", "Warnings in the report.", each(|store| store.warnings.len() as u64)),
    ]
    .concat()
}

fn gauge(name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) -> String {
    let samples: String = samples.into_iter().map(|(labels, value)| format!("{name}{{{labels}}} {value}\n")).collect();
    format!("# HELP {name} {help}\n# TYPE {name} gauge\n{samples}")
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
