//! The policy language: KDL text compiled into a typed [`Policy`]. No I/O.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::layout::{Layout, Tables};
use crate::session::{FactSet, Text};

/// A compiled policy.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The text that it was compiled from.
    pub text: Text,
    /// Its `store` lines.
    pub stores: Vec<StoreSpec>,
    /// Its own kinds of store.
    pub layouts: Vec<Layout>,
    /// Its holds, ended ones included.
    pub holds: Vec<Hold>,
    /// Who is told about runs and about a low disk.
    pub notify: Vec<Notify>,
}

/// What the compiler knows about a built-in kind of store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// What `kind=` calls it.
    pub name: &'static str,
    /// The stored facts that its sessions can have.
    pub facts: FactSet,
    /// Whether it has an archive marker that retain can set.
    pub archives: bool,
    /// Whether it has redundant rows to `trim`.
    pub trims: bool,
    /// Whether its own settings have a window for `after="native"`.
    pub native: bool,
}

/// `store "NAME" kind="…" path="…" trim="…" trash="…" compact="…" { rows …; detach …; ignore … }`
#[derive(Clone, Debug, Default)]
pub struct StoreSpec {
    /// Its name.
    pub name: Text,
    /// A built-in kind, or a layout of the policy.
    pub kind: Text,
    /// As written: it may be relative, begin with `~/` or be a glob.
    pub path: Option<String>,
    /// How long a session is idle before it is trimmed.
    pub trim: Option<SignedDuration>,
    /// Where bundles go, as written.
    pub trash: Option<String>,
    /// When its databases are compacted.
    pub compact: Compact,
    /// Lines that add to the kind's layout.
    pub tables: Tables,
}

/// When `apply` compacts an idle database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Compact {
    /// When that returns at least a fifth of it.
    #[default]
    Auto,
    /// Whenever it has free pages.
    Always,
    /// Only to erase.
    Never,
}

/// `notify webhook="URL"` or `notify "PROGRAM" "ARGUMENT"…`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Notify {
    /// The JSON is posted to this URL.
    Webhook(String),
    /// This program gets the JSON on its standard input. No shell is involved.
    Command(Vec<String>),
}

/// A hold.
#[derive(Clone, Debug)]
pub struct Hold {
    /// Its name.
    pub name: Text,
    /// Why it was placed.
    pub reason: String,
    /// The moment at which it ends.
    pub until: Option<Timestamp>,
    /// The block as it was written, which is what a store records.
    pub text: String,
}

/// What happens to a session, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// It stays as it is.
    #[default]
    Keep,
    /// It gets the agent's archive marker.
    Archive,
    /// It moves into a bundle.
    Trash,
    /// It goes for good.
    Delete,
}

impl Action {
    /// Whether the session leaves its store.
    pub fn removes(self) -> bool {
        self >= Self::Trash
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Keep => "keep",
            Self::Archive => "archive",
            Self::Trash => "trash",
            Self::Delete => "delete",
        })
    }
}

/// An action with its options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    /// It stays as it is.
    #[default]
    Keep,
    /// It gets the agent's archive marker.
    Archive,
    /// It moves into a bundle.
    Trash {
        /// How long the bundle is kept; `None` is forever.
        grace: Option<SignedDuration>,
    },
    /// It goes for good.
    Delete {
        /// Whether every trace goes too.
        erase: bool,
    },
}

impl Fate {
    /// The action without its options.
    pub fn action(self) -> Action {
        match self {
            Self::Keep => Action::Keep,
            Self::Archive => Action::Archive,
            Self::Trash { .. } => Action::Trash,
            Self::Delete { .. } => Action::Delete,
        }
    }
}
