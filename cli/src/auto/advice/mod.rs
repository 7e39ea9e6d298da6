//! Whether to ask about automatic cleanup, and in what words.

use anyhow::{Result, bail};
use retain_engine::Host;
use retain_engine::job::usual_folders;
use retain_engine::report::Totals;
use retain_engine::session::FactSet;
use schemars::JsonSchema;
use serde::Serialize;

use crate::args::shared::StoreArgs;
use crate::auto::answer::{self, State};
use crate::auto::low_disk::{GIB, LowDisk, can_trim, is_low};
use crate::auto::policy::AutoPolicy;
use crate::auto::state_file::FORMAT;
use crate::render::words::{counted, is_trivial, shell_path, size};
use crate::run::outcome::failure_reason;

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
    #[serde(flatten)]
    disk: LowDisk,
    /// How many sessions a cleanup would remove there.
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

/// Looks at the disks first, and opens a database only once it is certain to ask. Nothing is written.
pub(crate) fn advise(stores: &StoreArgs, host: &Host) -> Result<Advice> {
    let is_usual = stores.policy.is_none() && stores.store.is_empty();
    if is_usual && !usual_folders(host).iter().any(|folder| host.disk(folder).is_ok_and(is_low)) {
        return Ok(Advice::silent(Silence::EnoughSpace));
    }
    let found = stores.job(host)?;
    let Some(disk) = LowDisk::find(&found, host) else { return Ok(Advice::silent(Silence::EnoughSpace)) };
    Ok(match answer::status(host)?.state {
        State::On | State::Off => Advice::silent(Silence::Decided),
        State::Later => Advice::silent(Silence::Snoozed),
        State::Unset if found.is_decided_in_agent(host) => Advice::silent(Silence::DecidedInAgent),
        State::Unset => Advice { format: FORMAT, silent: None, question: Some(estimate(disk, stores, host)?) },
    })
}

/// The question, with what a cleanup would free on `disk`.
fn estimate(disk: LowDisk, stores: &StoreArgs, host: &Host) -> Result<Question> {
    let AutoPolicy { job, file, is_new } = AutoPolicy::of(stores, host)?;
    let job = job.only(|store| disk.contains(&store.data));
    let plan = job.plan(FactSet::default(), host);
    if let Some(why) = failure_reason(&plan).filter(|_| plan.stores.iter().all(|store| store.error.is_some())) {
        bail!("only {} is free, and what a cleanup would free cannot be estimated: {why}", size(disk.free_bytes));
    }
    let is_trimmed = |name: &str| plan.stores.iter().any(|store| *store.name == *name && store.totals.trimmed > 0);
    let untrimmed = job.only(|store| can_trim(&store.kind) && !is_trimmed(&store.name));
    let mut offer = Offer {
        cleanup: "Trashing the sessions that are unused for 90 days".to_owned(),
        totals: plan.totals,
        alternative: disk.trim_advice(&untrimmed.status(host)),
        accept: format!("retain auto on{}", stores.flags()),
    };
    if !is_new {
        offer.cleanup = format!("Applying {}", file.file_name().unwrap_or_default().display());
        offer.accept = format!("retain auto on {}", shell_path(&file));
    }
    Ok(Question::new(disk, offer))
}

/// What the advisor can propose.
#[derive(Default)]
struct Offer {
    /// The cleanup, as the subject of a sentence.
    cleanup: String,
    /// What it would do.
    totals: Totals,
    /// A sentence on another way to free room.
    alternative: Option<String>,
    /// The command that says yes.
    accept: String,
}

impl Question {
    fn new(disk: LowDisk, Offer { cleanup, totals, alternative, accept }: Offer) -> Self {
        let sessions = totals.trashed + totals.deleted;
        let reclaimable_bytes =
            (totals.bytes_returned + totals.bytes_bundled + totals.bytes_waiting).saturating_sub(totals.bytes_taken);
        let saves_disk = disk.is_saved_by(reclaimable_bytes);
        let gain = if sessions == 0 && totals.bytes_freed == 0 {
            "would remove nothing today".to_owned()
        } else {
            let when = if totals.trashed > 0 { " once the trash is emptied" } else { "" };
            let space = match reclaimable_bytes {
                bytes if is_trivial(bytes) => "almost no space".to_owned(),
                bytes => format!("about {}{when}", size(bytes)),
            };
            format!("would remove {} and free {space}", counted(sessions, "session"))
        };
        let outlook = if saves_disk {
            ""
        } else if reclaimable_bytes >= GIB {
            " That helps, but the disk would still be low."
        } else {
            " That is not enough; `retain status` shows what else uses the space."
        };
        let mut sentences = vec![disk.describe(), format!("{cleanup} {gain}.{outlook}")];
        sentences.extend(alternative);
        sentences.extend((!disk.is_saved_by(totals.bytes_returned)).then(|| disk.free_advice()));
        sentences.push("Turn on automatic cleanup?".to_owned());
        Self { text: sentences.join(" "), accept, disk, sessions, reclaimable_bytes, saves_disk }
    }
}

/// Sends the question to the policy's `notify` lines. The snooze starts only if one of them accepted it.
pub(crate) fn deliver(question: &Question, stores: &StoreArgs, host: &Host) -> Result<()> {
    if crate::run::notify::question(&AutoPolicy::of(stores, host)?.job, question, host) {
        answer::snooze(host)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
