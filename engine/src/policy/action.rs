//! What can happen to a session.

use std::fmt;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::syntax::short_duration;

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

    /// Whether a session can be had for longer with this fate than with `other`.
    pub(crate) fn outlasts(self, other: Self) -> bool {
        let lifetime = |fate| match fate {
            Self::Delete { .. } => (0, SignedDuration::ZERO),
            Self::Trash { grace } => (1, grace.unwrap_or(SignedDuration::MAX)),
            Self::Keep | Self::Archive => (2, SignedDuration::ZERO),
        };
        lifetime(self) > lifetime(other)
    }
}

/// Such as `trash, grace 30d`.
impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Trash { grace: Some(grace) } => write!(f, "trash, grace {}", short_duration(*grace)),
            Self::Trash { grace: None } => f.write_str("trash, no purge"),
            Self::Delete { erase: true } => f.write_str("delete, erase"),
            _ => self.action().fmt(f),
        }
    }
}
