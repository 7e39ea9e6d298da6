//! The cap on what one run may remove.

use schemars::JsonSchema;
use serde::Serialize;

use super::Fate;
use crate::syntax::Line;

/// How many sessions one run may trash or delete in a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Limit {
    /// With no `limit` line, a run is refused when it removes more than half and more than 20 sessions. Those that
    /// stay in the trash for ever do not count.
    #[default]
    Default,
    /// `limit sessions=N percent=P`: a run is refused past either.
    Caps {
        /// The most sessions.
        sessions: Option<usize>,
        /// The largest share of the store's sessions.
        percent: Option<f64>,
    },
}

impl Limit {
    pub(super) fn read(line: &mut Line<'_>) -> Self {
        let sessions = line.property("sessions");
        let percent = line.property("percent");
        if sessions.is_none() && percent.is_none() {
            line.lacks("`sessions=` or `percent=`", "limit percent=80");
        }
        Self::Caps {
            sessions: sessions.and_then(|sessions| sessions.count(0)),
            percent: percent.and_then(|percent| percent.number(100.0)),
        }
    }

    /// Whether a session with this fate counts towards it.
    pub(crate) fn counts(self, fate: Fate) -> bool {
        fate.action().removes() && (self != Self::Default || fate != Fate::Trash { grace: None })
    }

    /// The cap that `leaving` of `total` sessions is past, in words.
    pub(crate) fn exceeded_by(self, leaving: usize, total: usize) -> Option<String> {
        match self {
            Self::Default if leaving > 20 && leaving > total / 2 => {
                Some("the default limit (more than half, and more than 20)".to_owned())
            }
            Self::Caps { sessions: Some(most), .. } if leaving > most => Some(format!("`limit sessions={most}`")),
            Self::Caps { percent: Some(most), .. } if leaving as f64 * 100.0 > most * total as f64 => {
                Some(format!("`limit percent={most}`"))
            }
            _ => None,
        }
    }
}
