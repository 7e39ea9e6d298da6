//! Whether to ask about automatic cleanup, and in what words.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use retain_engine::Host;
use retain_engine::host::Disk;
use retain_engine::job::usual_folders;
use retain_engine::report::Totals;
use retain_engine::session::FactSet;
use schemars::JsonSchema;
use serde::Serialize;

use super::auto::{self, State};
use super::cleanup::Cleanup;
use super::memory::FORMAT;
use crate::flags::StoreArgs;
use crate::render::words::{counted, shell_word, size};

const GIB: u64 = 1 << 30;

/// What the advisor has to say.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct Advice {
    /// The format number.
    format: u32,
    /// Why there is nothing to ask.
    pub(crate) silent: Option<Silence>,
    /// What to ask.
    pub(crate) question: Option<Question>,
}

/// Why the advisor does not ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Silence {
    /// No store is on a disk that is low.
    EnoughSpace,
    /// The user has said `on` or `off`.
    Decided,
    /// The user has decided in an agent's own settings.
    DecidedInAgent,
    /// The user has said `later`, or was notified, within seven days.
    Snoozed,
    /// It could not tell.
    Error,
}

/// The question, and the figures behind it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct Question {
    /// The words, which are the same wherever it is asked.
    pub(crate) text: String,
    /// The command that says yes.
    pub(crate) accept: String,
    /// A data directory on the disk that is low.
    path: String,
    /// The size of that disk.
    total_bytes: u64,
    /// What is free on it.
    free_bytes: u64,
    /// How many sessions a cleanup would take there.
    sessions: u64,
    /// About how much that would free, once the trash is purged.
    reclaimable_bytes: u64,
    /// Whether the disk would then no longer be low.
    saves_disk: bool,
}

impl Advice {
    pub(crate) fn silent(why: Silence) -> Self {
        Self { format: FORMAT, silent: Some(why), question: None }
    }
}

/// Under 2 GiB free, or under both a tenth and 20 GiB. A file system that gives no size is not low.
fn is_low(Disk { total, free }: Disk) -> bool {
    total > 0 && (free < 2 * GIB || (free < 20 * GIB && free * 10 < total))
}

/// Looks at the disks first, and opens a database only once it is certain to ask. Nothing is written.
pub(crate) fn advise(stores: &StoreArgs, host: &Host) -> Result<Advice> {
    let is_usual = stores.policy.is_none() && stores.store.is_empty();
    if is_usual && !usual_folders(host).iter().any(|folder| host.disk(folder).is_ok_and(is_low)) {
        return Ok(Advice::silent(Silence::EnoughSpace));
    }
    let found = stores.job(host)?;
    let disks = found.locations().into_iter().filter_map(|store| Some((host.disk(&store.data).ok()?, store.data)));
    let Some((disk, folder)) = disks.filter(|(disk, _)| is_low(*disk)).min_by_key(|(disk, _)| disk.free) else {
        return Ok(Advice::silent(Silence::EnoughSpace));
    };
    match auto::standing(host)?.state {
        State::On | State::Off => return Ok(Advice::silent(Silence::Decided)),
        State::Later => return Ok(Advice::silent(Silence::Snoozed)),
        State::Unset if found.is_decided_in_agent(host) => return Ok(Advice::silent(Silence::DecidedInAgent)),
        State::Unset => {}
    }

    let Cleanup { job, file, is_new } = Cleanup::of(stores, host)?;
    let device = |path: &Path| path.metadata().map(|folder| folder.dev()).ok();
    let plan = job.only(|store| device(&store.data) == device(&folder)).plan(FactSet::default(), host);
    if let Some(why) = auto::failure(&plan).filter(|_| plan.stores.iter().all(|store| store.error.is_some())) {
        bail!("only {} is free, and what a cleanup would free cannot be estimated: {why}", size(disk.free));
    }
    let (cleanup, arguments) = if is_new {
        ("Moving sessions idle for 90 days to the trash".to_owned(), stores.flags())
    } else {
        (
            format!("Applying {}", file.file_name().unwrap_or_default().display()),
            format!(" {}", shell_word(&file.to_string_lossy())),
        )
    };
    let question = Question::new(disk, &folder, &cleanup, plan.totals, format!("retain auto on{arguments}"));
    Ok(Advice { format: FORMAT, silent: None, question: Some(question) })
}

impl Question {
    fn new(disk: Disk, folder: &Path, cleanup: &str, totals: Totals, accept: String) -> Self {
        let sessions = totals.trashed + totals.deleted;
        let reclaimable = totals.bytes_returned + totals.bytes_waiting;
        let saves_disk = !is_low(Disk { free: disk.free.saturating_add(reclaimable), ..disk });
        let gain = if sessions == 0 && totals.bytes_freed == 0 {
            "would take nothing today".to_owned()
        } else {
            let when = if totals.trashed > 0 { " once the trash is purged" } else { "" };
            format!("would take {} and free about {}{when}", counted(sessions, "session"), size(reclaimable))
        };
        let outlook = match (saves_disk, reclaimable >= GIB) {
            (true, _) => "",
            (false, true) => " That helps, but the disk would still be low.",
            (false, false) => " That will not save this disk; `retain status` shows what else the stores hold.",
        };
        let path = folder.to_string_lossy().into_owned();
        let free = size(disk.free);
        let total = size(disk.total);
        Self {
            text: format!(
                "The disk that holds {path} has {free} free of {total}. {cleanup} {gain}.{outlook} \
                 Turn on automatic cleanup?"
            ),
            accept,
            path,
            total_bytes: disk.total,
            free_bytes: disk.free,
            sessions,
            reclaimable_bytes: reclaimable,
            saves_disk,
        }
    }
}

/// Sends the question to the policy's `notify` lines. The snooze starts only if one of them took it.
pub(crate) fn deliver(question: &Question, stores: &StoreArgs, host: &Host) -> Result<()> {
    if super::notify::question(&Cleanup::of(stores, host)?.job, question, host) { auto::snooze(host) } else { Ok(()) }
}

#[cfg(test)]
mod tests;
