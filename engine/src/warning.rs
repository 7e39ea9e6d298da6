//! Things that the operator should know, and that stop nothing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that the operator should know.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    /// A stable name for this kind of warning.
    #[schemars(with = "String")]
    pub code: WarningCode,
    /// What happened, and what to do.
    pub message: String,
}

impl Warning {
    pub(crate) fn new(code: WarningCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// Declares each code once, with its spelling.
macro_rules! warning_codes {
    ($($variant:ident $name:literal,)*) => {
        /// What a warning is about.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum WarningCode {
            $(#[doc = concat!("`", $name, "`")] #[serde(rename = $name)] $variant,)*
            /// A code in a receipt of another release.
            #[serde(untagged)]
            Other(String),
        }

        impl WarningCode {
            /// How reports spell it.
            pub fn name(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(name) => name,
                }
            }
        }
    };
}

warning_codes! {
    BackupSkipped "backup-skipped",
    BundleKept "bundle-kept",
    BundleRecovered "bundle-recovered",
    CannotRemove "cannot-remove",
    CopyKept "copy-kept",
    DatabaseDamaged "database-damaged",
    Deferred "deferred",
    ErasurePending "erasure-pending",
    FileUnreadable "file-unreadable",
    HeldByFreeText "held-by-free-text",
    HeldVanished "held-vanished",
    HoldChanged "hold-changed",
    HoldDropped "hold-dropped",
    HoldMatchesNothing "hold-matches-nothing",
    HoldShortened "hold-shortened",
    HoldUnanswerable "hold-unanswerable",
    IdMatchesNothing "id-matches-nothing",
    InlineSearchIndex "inline-search-index",
    JournalDamaged "journal-damaged",
    KeepOverruled "keep-overruled",
    LargeLeftover "large-leftover",
    LeftByDesign "left-by-design",
    LossyTrim "lossy-trim",
    NoArchive "no-archive",
    NoNativeWindow "no-native-window",
    NoSurvivor "no-survivor",
    NotRestored "not-restored",
    OwnCleanup "own-cleanup",
    ReceiptUnreadable "receipt-unreadable",
    RootAbsent "root-absent",
    RootUnreadable "root-unreadable",
    ServerRunning "server-running",
    ShareWithoutSecret "share-without-secret",
    Shared "shared",
    SiblingUnreadable "sibling-unreadable",
    SideEffect "side-effect",
    StrayRollout "stray-rollout",
    SurvivesErasure "survives-erasure",
    TranscriptSymlink "transcript-symlink",
    TranscriptUnreadable "transcript-unreadable",
    TrashUnreadable "trash-unreadable",
    UnfamiliarSchema "unfamiliar-schema",
    UnfinishedRun "unfinished-run",
    UnknownTable "unknown-table",
    UnlistedSessions "unlisted-sessions",
    UnshareFailed "unshare-failed",
}

/// `1 session`, `2 sessions`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// What follows the first of `count` things.
pub(crate) fn and_more(count: usize) -> String {
    if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() }
}
