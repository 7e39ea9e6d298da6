//! The lines of a journal. They have types of their own, so that no change to a report changes what recovery reads.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::decide::Cause;
use crate::fs::RawPath;
use crate::policy::Action;
use crate::report::{SessionReport, TrashEntry};
use crate::session::Text;
use crate::state::receipt::Provenance;
use crate::store::files::FileToRemove;

/// The first line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub(crate) run: String,
    pub(crate) channel: String,
    pub(crate) now: Timestamp,
    pub(crate) provenance: Provenance,
    /// Whether a checksum follows each intent.
    #[serde(default)]
    pub(super) checksums: bool,
}

/// Each later line. Batches follow one another, so every line is about the last intent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JournalLine<Families = Vec<FamilyIntent>> {
    /// These families are about to go. Their bundles are durable.
    Intent(Families),
    /// The rows of these bundles are about to be committed.
    Restoring(Vec<String>),
    /// The same for bundles by their paths, with each folder that `--map` has moved and where to.
    RestoringFrom { bundles: Vec<RawPath>, maps: Vec<(RawPath, RawPath)> },
    /// These bundles are about to go for good.
    Purging(Vec<PurgeIntent>),
    /// The hash of the line before.
    Checksum(String),
    /// The database of sessions has committed the intent.
    Committed,
    /// All that follows from the intent is done. The families at these places in it stayed after all.
    Settled { stayed: Vec<usize> },
}

impl<Families> JournalLine<Families> {
    /// Whether it announces a change, and so must be durable before that change is made.
    pub(super) fn is_intent(&self) -> bool {
        matches!(self, Self::Intent(_) | Self::Restoring(_) | Self::RestoringFrom { .. } | Self::Purging(_))
    }
}

/// All that recovery needs to finish removing a family, or to see that it never left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FamilyIntent {
    pub(crate) sessions: Vec<SessionIntent>,
    /// The name that its pending bundle takes.
    pub(crate) bundle: Option<String>,
    /// Transcripts first. For a family with no rows, removing the first is the commit.
    pub(crate) files: Vec<FileToRemove>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SessionIntent {
    pub(crate) report: RemovedSession,
    pub(crate) has_row: bool,
    /// With its id, this tells it from a later session that was given the same one.
    pub(crate) created: Option<Timestamp>,
    /// Whose it is, where the run has read that. An erasure names nobody.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<Text>,
    /// Its project, if a rule erases it. That leaves the backups of a namesake in another project to the rules for those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) erased_in: Option<Text>,
    pub(crate) aliases: Vec<String>,
}

/// Declares the part of a report that the receipt of a recovered run needs, and the conversions both ways.
macro_rules! stored_part {
    ($(#[$doc:meta])* $name:ident of $report:ident { $($(#[$rule:meta])* $field:ident: $type:ty,)* } without { $($absent:ident),* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub(crate) struct $name { $($(#[$rule])* pub(crate) $field: $type,)* }

        impl From<&$report> for $name {
            fn from(report: &$report) -> Self {
                Self { $($field: report.$field.clone(),)* }
            }
        }

        impl From<$name> for $report {
            fn from(stored: $name) -> Self {
                Self { $($field: stored.$field,)* $($absent: Default::default(),)* }
            }
        }
    };
}

stored_part! {
    /// A session that a run removes.
    RemovedSession of SessionReport {
        id: Text,
        action: Action,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        grace: Option<SignedDuration>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        erase: bool,
        rule: Option<Text>,
        reason: String,
        cause: Cause,
        project: Option<Text>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        family: Option<Text>,
        updated: Option<Timestamp>,
        bytes: Option<u64>,
    } without { title, next, then, overdue, trimmed, backed_up }
}

stored_part! {
    /// A bundle that a run purges.
    PurgeIntent of TrashEntry {
        bundle: String,
        run: String,
        sessions: Vec<Text>,
        project: Option<Text>,
        bytes: u64,
        trashed: Timestamp,
        purge: Option<Timestamp>,
    } without { title, backup, held_by }
}
