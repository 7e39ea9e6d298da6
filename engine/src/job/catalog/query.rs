//! Which sessions to list, and in what order.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};

use super::{Listed, Whereabouts};
use crate::conversation::Needle;

/// What to list. The default is every session, the newest first.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Only those that worked in or below this directory, if it is absolute, or else in or below a folder of this name.
    pub project: Option<String>,
    /// Only those of the user with this id.
    pub user: Option<String>,
    /// Only those that have been idle for longer.
    pub older_than: Option<SignedDuration>,
    /// Only those that are there.
    pub whereabouts: Option<Whereabouts>,
    /// Only those under a hold: any, or the one of this name.
    pub held: Option<Option<String>>,
    /// Only those whose records contain this.
    pub text: Option<Needle>,
    /// Only the sessions with these whole ids, and their subagents and continuations.
    pub ids: Option<Vec<String>>,
    /// The order.
    pub sort: Sort,
    /// How many to pass over.
    pub offset: usize,
    /// The most to list.
    pub limit: Option<usize>,
    /// Whether reading a session is to reach the files that only its rows name. That takes a pass over the rows.
    pub with_named_files: bool,
    /// Whether a bundle that does not record its users is read for them, as it is for `user`.
    pub with_users: bool,
}

/// What comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sort {
    /// The newest.
    #[default]
    Updated,
    /// The largest.
    Bytes,
    /// The dearest.
    Cost,
}

impl Query {
    pub(super) fn looks_in(&self, place: Whereabouts) -> bool {
        self.whereabouts.is_none_or(|wanted| wanted == place)
    }

    pub(super) fn accepts(&self, session: &Listed, now: Timestamp) -> bool {
        let is_in = |wanted: &String| {
            let is_named = |folder: &Path| folder.ends_with(wanted);
            session.project.as_deref().is_some_and(|project| Path::new(project).ancestors().any(is_named))
        };
        let is_idle = |least| session.updated.is_some_and(|updated| now.duration_since(updated) > least);
        let is_held =
            |name: &Option<String>| session.holds.iter().any(|hold| name.as_ref().is_none_or(|name| **name == **hold));
        self.looks_in(session.whereabouts)
            && self.project.as_ref().is_none_or(is_in)
            && self.user.as_deref().is_none_or(|user| session.user.as_deref() == Some(user))
            && self.older_than.is_none_or(is_idle)
            && self.held.as_ref().is_none_or(is_held)
    }
}

impl Sort {
    /// The order is total, so that pages neither overlap nor skip.
    pub(super) fn apply(self, sessions: &mut [Listed]) {
        sessions.sort_by(|a, b| {
            let first = match self {
                Self::Updated => std::cmp::Ordering::Equal,
                Self::Bytes => b.bytes.cmp(&a.bytes),
                Self::Cost => b.cost.unwrap_or(-1.0).total_cmp(&a.cost.unwrap_or(-1.0)),
            };
            first.then(b.updated.cmp(&a.updated)).then_with(|| a.id.cmp(&b.id))
        });
    }
}
