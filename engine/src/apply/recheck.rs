//! Makes sure that what is about to change is still as it was planned.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use crate::database::Database;
use crate::error::Result;
use crate::host::Host;
use crate::plan::StorePlan;
use crate::session::{Fact, SessionIdx};
use crate::store::survey::primary;

pub(super) use crate::sql::CHANGED;

/// What the database of sessions says now about some sessions of a plan.
#[derive(Default)]
pub(super) struct Recheck {
    /// Those whose rows differ from the plan's, and those that a session which is not going with them now links to.
    pub(super) changed: BTreeSet<SessionIdx>,
    /// Those whose rows are there, each with its own time of creation.
    pub(super) present: HashMap<SessionIdx, Option<Timestamp>>,
}

impl StorePlan<'_> {
    /// Reads the rows of `sessions` again. Those in `leaving` may be linked to only by one another.
    pub(super) fn recheck(
        &self,
        databases: &[Database],
        sessions: &[SessionIdx],
        leaving: &[SessionIdx],
    ) -> Result<Recheck> {
        let survey = &self.survey;
        let mut recheck = Recheck::default();
        let Some(query) = primary(databases).map(|database| database.session_query(self.facts)).transpose()?.flatten()
        else {
            return Ok(recheck);
        };
        let leaving: HashSet<_> = leaving.iter().copied().collect();
        query.around(sessions.iter().map(|at| &*survey.inventory.sessions[*at].id), |row| {
            let planned = survey.position(&row.session.id);
            let is_as_planned =
                planned.is_some_and(|at| survey.rows[at].is_some_and(|planned| planned.stamp == row.stamp));
            recheck.present.extend(planned.map(|at| (at, row.session.created.known().copied())));
            recheck.changed.extend(planned.filter(|_| !is_as_planned));
            let linked = row.session.links.iter().filter_map(|link| survey.position(&link.to));
            let stays = planned.is_none_or(|at| !leaving.contains(&at));
            recheck.changed.extend(linked.filter(|to| !is_as_planned || (stays && leaving.contains(to))));
        })?;
        recheck
            .changed
            .extend(leaving.iter().filter(|at| survey.rows[**at].is_some() && !recheck.present.contains_key(at)));
        Ok(recheck)
    }

    /// The sessions that the agent has loaded, pinned or otherwise taken an interest in since they were planned.
    pub(super) fn newly_signalled(&self, sessions: &[SessionIdx], host: &Host) -> BTreeSet<SessionIdx> {
        let survey = &self.survey;
        let signals = survey.store.reader_signals(host);
        let is_signalled = |at: &SessionIdx| {
            let session = &survey.inventory.sessions[*at];
            signals.doubt != survey.signals.doubt
                || signals.active.contains_key(&*session.id)
                || (session.blocked.is_none() && signals.keeps(session).is_some())
                || (session.pinned != Fact::Known(true)
                    && signals.pinned.as_ref().is_some_and(|pins| pins.contains(&*session.id)))
        };
        sessions.iter().copied().filter(is_signalled).collect()
    }
}
