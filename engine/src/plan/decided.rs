//! From a store to the verdicts on its sessions.

use jiff::{SignedDuration, Timestamp};

use super::reunion::{Reunion, Whereabouts, next_of_kin};
use super::tally::Tally;
use super::{Planner, Target};
use crate::decide::{Verdicts, decide};
use crate::error::Result;
use crate::policy::Action;
use crate::report::HoldReport;
use crate::session::FactName::{
    Archived, Bytes, Cost, Created, Open, Pinned, Project, Shared, Subagent, Title, Tokens, Updated,
};
use crate::session::{Fact, FactSet, Inventory, Text};
use crate::state::holds::Binding;
use crate::state::trash::Trash;
use crate::state::{Memory, State};
use crate::store::reader::OwnCleanup;
use crate::store::rows::Database;
use crate::store::survey::{Survey, primary};

/// The facts that families, protections and the report need under any policy.
const ALWAYS: FactSet = FactSet::of(&[Project, Created, Updated, Subagent, Archived, Pinned, Shared, Open]);

/// The report likes to have these too. They cost nothing to read from a row, but a pass over a whole transcript.
const FROM_ROWS: FactSet = FactSet::of(&[Title, Tokens, Cost]);

/// A store's sessions with their verdicts.
pub(crate) struct Decided<'a> {
    pub(crate) survey: Survey<'a>,
    /// What was asked of the survey, and so what a recheck must ask.
    pub(crate) facts: FactSet,
    pub(crate) binding: Binding,
    pub(crate) verdicts: Verdicts,
    pub(crate) own_cleanup: OwnCleanup,
    pub(super) tally: Tally,
    /// The store's trash, if deciding had to read it.
    pub(super) trash: Option<Trash>,
}

impl Planner<'_> {
    /// Reads a store's sessions as deciding needs them. There are no verdicts yet.
    pub(crate) fn survey<'t>(&self, target: &'t Target, databases: &[Database], state: &State) -> Result<Decided<'t>> {
        let store = &target.store;
        let host = self.host;
        host.monitor.progress(&format!("Reading {}", target.spec.name), 0, 0);
        let Memory { mut channels, .. } = state.memory()?;
        let overlap = self.overlap(target);
        let binding =
            state.binding(&self.policy.holds, |hold| self.scope.is_policy() && overlap.shortens(hold), host)?;
        let memory = channels.remove(&state.channel).unwrap_or_default();
        let asked = binding.holds.iter().map(|hold| hold.facts()).chain([self.policy.facts(), self.facts]);
        let facts = asked.chain(store.database.is_some().then_some(FROM_ROWS)).fold(ALWAYS, FactSet::union);

        let mut survey = Survey::take(store, databases, facts, &memory.owed.roots, host)?;
        if facts.contains(Bytes) {
            survey.measure_bytes(databases, None)?;
        }
        for (id, restored) in &memory.restored {
            if let Some(session) = survey.position(id).map(|at| &mut survey.inventory.sessions[at]) {
                session.last_turn = session.last_turn.or(session.updated.known().copied());
                session.updated = session.updated.map(|updated| updated.max(*restored));
            }
        }
        let own_cleanup = store.reader.own_cleanup(store, host);
        let recorded_name = memory.name.or_else(|| channels.into_values().find_map(|channel| channel.name));
        let inventory = &mut survey.inventory;
        inventory.store = recorded_name.filter(|_| !self.scope.is_policy()).unwrap_or_else(|| target.spec.name.clone());
        inventory.kind = target.spec.kind.clone();
        inventory.can_archive = primary(databases).is_some_and(|database| database.layout.archive.is_some());
        inventory.native_window = own_cleanup.window;
        inventory.restored = memory.restored;
        let (verdicts, tally, trash) = Default::default();
        Ok(Decided { survey, facts, binding, verdicts, own_cleanup, tally, trash })
    }

    /// Decides until no session that would leave turns out to be held back by its rows, or by the saved plan.
    pub(super) fn decide<'t>(&self, target: &'t Target, databases: &[Database], state: &State) -> Result<Decided<'t>> {
        let mut decided = self.survey(target, databases, state)?;
        let overlap = self.overlap(target);
        let has_holds = decided.binding.holds.iter().any(|hold| hold.is_live(self.host.now));
        let trash = (has_holds || target.store.has_bases()).then(|| state.trash()).transpose()?;
        if let Some(trash) = trash.as_ref().filter(|_| has_holds) {
            decided.hold_kin_of_trashed(trash, &state.channel, self.host.now);
        }
        if trash.as_ref().is_some_and(|trash| !trash.unreadable.is_empty()) {
            let why =
                if has_holds { "a hold may cover it through the trash" } else { "a session in the trash may need it" };
            let why = Text::from(format!("{why}, of which a part cannot be read"));
            for session in &mut decided.survey.inventory.sessions {
                session.blocked.get_or_insert_with(|| why.clone());
            }
        }
        loop {
            decided.verdicts = decide(&self.policy, &decided.binding.holds, &decided.survey.inventory, self.host.now);
            let inventory = &mut decided.survey.inventory;
            let verdicts = &decided.verdicts;
            if overlap.block_the_rest(inventory, verdicts)
                || trash.as_ref().is_some_and(|trash| block_bases_of_trashed(inventory, verdicts, trash))
            {
                continue;
            }
            let leaving: Vec<_> = decided.leaving().collect();
            if let Some(tally) =
                Tally::of_leaving(&mut decided.survey, databases, &leaving, self.scope.removes_orphans())?
            {
                return Ok(Decided { tally, trash, ..decided });
            }
        }
    }
}

/// Keeps from deletion what a session in the trash needs, and says whether there is any such.
fn block_bases_of_trashed(inventory: &mut Inventory, verdicts: &Verdicts, trash: &Trash) -> bool {
    let bases = trash.bases().filter_map(|id| inventory.position(id));
    let doomed: Vec<_> = bases.filter(|at| verdicts.sessions[*at].fate.action() == Action::Delete).collect();
    for at in &doomed {
        inventory.sessions[*at].blocked = Some("a session in the trash cannot be resumed without it".into());
    }
    !doomed.is_empty()
}

impl Decided<'_> {
    /// A hold on a session in the trash binds the rest of its family too.
    fn hold_kin_of_trashed(&mut self, trash: &Trash, channel: &str, now: Timestamp) {
        let inventory = &self.survey.inventory;
        let kin = next_of_kin(trash, channel, inventory);
        if kin.is_empty() {
            return;
        }
        for (whereabouts, hold) in Reunion::new(trash, channel, inventory, kin).held(&self.binding.holds, now) {
            if let Whereabouts::Store(at) = whereabouts {
                self.binding.holds[hold].kin.insert(inventory.sessions[at].id.clone());
            }
        }
    }

    /// The sessions that are trashed or deleted.
    pub(super) fn leaving(&self) -> impl Iterator<Item = usize> {
        let verdicts = &self.verdicts.sessions;
        (0..verdicts.len()).filter(|at| verdicts[*at].fate.action().removes())
    }

    /// The sessions that stay, have been idle for `window`, and are free to lose their redundant rows.
    pub(super) fn trimmable(&self, window: Option<SignedDuration>, now: Timestamp) -> Vec<usize> {
        let (Some(window), Self { survey, verdicts, .. }) = (window, self) else { return Vec::new() };
        let is_trimmable = |at: &usize| {
            let session = &survey.inventory.sessions[*at];
            let verdict = &verdicts.sessions[*at];
            matches!(session.updated, Fact::Known(updated) if now.duration_since(updated) > window)
                && survey.rows[*at].is_some_and(|row| row.trimmable)
                && (session.active.is_none() && session.blocked.is_none())
                && (!verdict.fate.action().removes() && verdict.held_by.is_none())
        };
        (0..verdicts.sessions.len()).filter(is_trimmable).collect()
    }

    pub(crate) fn hold_reports(&self, now: Timestamp) -> Vec<HoldReport> {
        let live = self.binding.holds.iter().zip(&self.verdicts.hold_matches).filter(|(hold, _)| hold.is_live(now));
        live.map(|(hold, sessions)| HoldReport {
            name: hold.name.clone(),
            reason: hold.reason.clone(),
            until: hold.until,
            sessions: *sessions,
        })
        .collect()
    }
}
