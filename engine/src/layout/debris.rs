//! The lines of a layout about bytes that no session needs: what may go by age, and what is left to the agent.

use jiff::SignedDuration;

use super::Pattern;

/// In a pattern for the temporary folder, the number of the user who owns the store.
pub(crate) const UID_KEY: &str = "uid";

/// Where a pattern starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Area {
    /// The data directory.
    #[default]
    Data,
    /// `temp=#true`, or `temp-env="VARIABLE"` where the agent has a variable that moves its temporary folder.
    Temp(Option<String>),
}

/// `debris "PATTERN" …`: regular files that are safe to remove by age.
#[derive(Clone, Debug, PartialEq)]
pub struct Debris {
    /// With `{id}`, a file stays while that session is held, pinned or in use; with another key, while any holds it.
    pub pattern: Pattern,
    /// Where the pattern starts.
    pub area: Area,
    /// `label=`: what reports call these files.
    pub label: Option<String>,
    /// `after="1d"`: they go at this age, with no `sweep=`.
    pub after: Option<SignedDuration>,
    /// `min-age="7d"`: a shorter `sweep=` counts as this.
    pub min_age: SignedDuration,
    /// `keep-newest=#true`: the newest match in each folder stays.
    pub keeps_newest: bool,
    /// `of-sessions=#true`: they are sessions' output and do not say whose, so they stay while any session is held.
    pub is_of_sessions: bool,
}

impl Debris {
    /// The age at which its files go under a store's `sweep=`; `None` if they stay.
    pub(crate) fn window(&self, sweep: Option<SignedDuration>) -> Option<SignedDuration> {
        self.after.or(sweep).map(|window| window.max(self.min_age))
    }
}

/// `leaves "PATTERN" "ADVICE"`: files or folders that retain never sweeps, and names when they are large.
#[derive(Clone, Debug, PartialEq)]
pub struct Leftover {
    /// Files, or folders taken whole.
    pub pattern: Pattern,
    /// Where the pattern starts.
    pub area: Area,
    /// What they are, and the agent's own command for them.
    pub advice: String,
}
