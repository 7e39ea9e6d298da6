//! What can happen to a session.

use std::fmt;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(tag = "action", rename_all = "kebab-case")]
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

    /// Orders fates by what they take: erasing is stronger than deleting.
    pub(crate) fn strength(self) -> (Action, bool) {
        (self.action(), self == Self::Delete { erase: true })
    }
}
