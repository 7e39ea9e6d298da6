//! From a store to the verdicts on its sessions.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::purge::Purge;
use super::tally::Tally;
use super::trashed_families::{SessionLocation, TrashedFamilies, relatives_in_store};
use super::{LocatedStore, Planner, emptied};
use super::{earlier, moved_projects};
use crate::database::Database;
use crate::decide::{Verdicts, decide};
use crate::error::Result;
use crate::fs::probe;
use crate::host::Host;
use crate::policy::{Action, Hold};
use crate::report::HoldReport;
use crate::session::FactName::{
    Archived, Bytes, Cost, Created, Open, Pinned, Project, Shared, Subagent, Title, Tokens, Updated,
};
use crate::session::{Fact, FactSet, Inventory, SessionIdx, Subject, Text};
use crate::state::backups::Backups;
use crate::state::holds::EffectiveHolds;
use crate::state::trash::{Bundle, Shelf, Trash};
use crate::state::{State, ViaCopy};
use crate::store::adapter::OwnCleanup;
use crate::store::files::claims::Claim;
use crate::store::survey::{Survey, primary};
use crate::warning::{Warning, WarningCode};

/// The facts that families, protections and the report need under any policy.
const ALWAYS: FactSet = FactSet::of(&[Project, Created, Updated, Subagent, Archived, Pinned, Shared, Open]);

/// The report likes to have these too. They cost nothing to read from a row, but a pass over a whole transcript.
const FROM_ROWS: FactSet = FactSet::of(&[Title, Tokens, Cost]);

const UNREAD: &str = "a session in the trash or the backups that cannot be read";

const NEEDS_COPY: &str =
    "an interrupted `optimize --via` has left a copy that may be the real database; `retain apply` names it";

/// A store's sessions with their verdicts.
pub(crate) struct Judgement<'a> {
    pub(crate) survey: Survey<'a>,
    /// Why nothing can go, whatever the store has in it.
    pub(super) doubt: Option<&'a str>,
    /// What was asked of the survey, and so what a recheck must ask.
    pub(crate) facts: FactSet,
    pub(crate) effective_holds: EffectiveHolds,
    pub(crate) verdicts: Verdicts,
    pub(crate) own_cleanup: OwnCleanup,
    pub(crate) backups: Backups,
    /// The backups of the sessions that have vanished from the store.
    pub(crate) stand_ins: Trash,
    pub(super) tally: Tally,
    /// The store's trash, if deciding had to read it.
    pub(super) trash: Option<Trash>,
    /// Whether a bundle there, or a stand-in, cannot be read.
    has_unreadable_bundle: bool,
}

impl Planner<'_> {
    /// Reads a store's sessions as deciding needs them. There are no verdicts yet.
    pub(crate) fn survey<'t>(
        &self,
        located: &'t LocatedStore,
        databases: &[Database],
        state: &State,
    ) -> Result<Judgement<'t>> {
        let store = &located.store;
        let host = self.host;
        host.monitor.progress(&format!("Reading {}", located.spec.name), 0, 0);
        let file = state.state_file()?;
        let mut own_first = file.channels.get(&state.channel).into_iter().chain(file.channels.values());
        let recorded_name = own_first.find_map(|channel| channel.name.clone());
        let overlap = self.overlap(located);
        let mut effective_holds =
            state.effective_holds(&self.policy.holds, |hold| self.scope.is_policy() && overlap.shortens(hold), host)?;
        let stored = state.with_notes_of_other_routes(file)?;
        let asked = effective_holds.holds.iter().map(|hold| hold.facts()).chain([self.policy.facts(), self.facts]);
        let facts = asked.chain(store.has_database().then_some(FROM_ROWS)).fold(ALWAYS, FactSet::union);

        let mut survey = Survey::take(store, databases, facts, &stored.pending.roots, host)?;
        survey.heed_losses(primary(databases), stored.schema_had);
        survey.moved_projects = stored.moved_projects;
        let needs_copy = stored.via_copy == Some(ViaCopy::Needed);
        let doubt = store.doubt.as_deref().or(needs_copy.then_some(NEEDS_COPY));
        if let Some(why) = doubt {
            let warning = Warning::new(WarningCode::CannotRemove, format!("no session can be removed: {why}"));
            survey.warnings.extend(self.scope.is_policy().then_some(warning));
            survey.block_all(why);
            survey.is_complete &= !self.scope.removes();
        }
        if facts.contains(Bytes) {
            survey.measure_bytes(databases, None)?;
            // A size that is too small makes `over=` take less, and a condition anything.
            if self.policy.tests(Bytes) || effective_holds.holds.iter().any(|hold| hold.facts().contains(Bytes)) {
                survey.forget_partial_sizes(host.now)?;
            }
        }
        for (id, restored) in &stored.restored {
            if let Some(at) = survey.position(id) {
                let (session, of_row) =
                    (&mut survey.inventory.sessions[at], survey.rows[at].and_then(|row| row.updated));
                session.last_turn = session.last_turn.or(of_row).or(session.updated.known().copied());
                session.updated = session.updated.map(|updated| updated.max(*restored));
                if session.parents().next().is_none() {
                    session.links.extend(stored.parents.get(id).cloned());
                }
            }
        }
        let own_cleanup = store.own_cleanup(host);
        if recorded_name.is_some() && !self.scope.is_policy() {
            // The store goes by the name on record, and a hold also binds under the one that this command gives it.
            for hold in &mut effective_holds.holds {
                hold.former_names.push((located.spec.name.clone(), located.spec.kind.clone()));
            }
        }
        let inventory = &mut survey.inventory;
        inventory.store =
            recorded_name.filter(|_| !self.scope.is_policy()).unwrap_or_else(|| located.spec.name.clone());
        inventory.kind = located.spec.kind.clone();
        inventory.can_archive = primary(databases).is_some_and(|database| database.layout.archive.is_some());
        inventory.native_window = own_cleanup.window;
        inventory.restored = stored.restored;
        let (verdicts, backups, stand_ins, tally, trash, has_unreadable_bundle) = Default::default();
        Ok(Judgement {
            survey,
            doubt,
            facts,
            effective_holds,
            verdicts,
            own_cleanup,
            backups,
            stand_ins,
            tally,
            trash,
            has_unreadable_bundle,
        })
    }

    /// Decides until no session that would leave turns out to be blocked by its rows, or by the saved plan.
    /// The tally is empty unless it `measures`.
    pub(super) fn decide<'t>(
        &self,
        located: &'t LocatedStore,
        databases: &[Database],
        state: &State,
        measures: bool,
    ) -> Result<Judgement<'t>> {
        let mut judgement = self.survey(located, databases, state)?;
        let overlap = self.overlap(located);
        judgement.backups = state.backups()?;
        emptied::recall(&mut judgement.survey, &judgement.backups, judgement.facts);
        let has_holds = judgement.has_holds(self.host.now);
        let (has_ties, asks_where) =
            (has_holds || located.store.has_bases(), judgement.facts.includes(FactSet::ELSEWHERE));
        let mut trash = (has_ties || asks_where).then(|| state.trash()).transpose()?;

        // The backup of a session that is only out of sight is read too, for the relatives that it keeps.
        if judgement.survey.sees_all() || trash.is_some() {
            judgement.stand_ins =
                judgement.backups.stand_ins(judgement.survey.inventory.sessions.iter().map(|it| &*it.id));
        }
        let mut namesakes = Trash::default();
        let (survey, stand_ins) = (&judgement.survey, &judgement.stand_ins);
        let is_all_there = survey.sees_all() && stand_ins.bundles.is_empty() && stand_ins.unreadable.is_empty();
        let may_be_untied = located.store.has_database() && !(is_all_there && survey.inventory.restored.is_empty());
        if !judgement.backups.is_empty() && (has_holds || may_be_untied) {
            namesakes = earlier::recall(&mut judgement.survey.inventory, &judgement.backups, has_holds);
        }
        if self.policy.uses_native() {
            judgement.heed_other_settings(self.host);
        }
        if asks_where {
            let bundles =
                trash.iter_mut().chain([&mut judgement.stand_ins, &mut namesakes]).flat_map(|shelf| &mut shelf.bundles);
            let bundled = bundles.flat_map(|bundle| &mut bundle.manifest.sessions);
            let sessions = judgement.survey.inventory.sessions.iter_mut().chain(bundled);
            let moved = moved_projects::follow(sessions, &judgement.survey.moved_projects);
            judgement.survey.moved_projects.extend(moved);
        }
        if let Some(trash) = trash.as_ref().filter(|_| has_holds) {
            judgement.hold_relatives_of_trashed(trash, &state.channel, self.host.now);
            namesakes.bundles.extend(judgement.bundles_in_other_homes(&state.channel)?);
            judgement.hold_relatives_of_backups(namesakes, trash, &state.channel, self.host.now);
        }
        if !judgement.backups.unreachable.is_empty() {
            judgement.survey.block_all("its backup must go with it, and a folder of backups cannot be read");
        }
        judgement.has_unreadable_bundle =
            trash.iter().chain([&judgement.stand_ins]).any(|shelf| !shelf.unreadable.is_empty());
        let may_be_needed = has_ties && judgement.has_unreadable_bundle;
        if has_holds && may_be_needed {
            judgement.survey.block_all(&format!("a hold may cover it through {UNREAD}"));
        } else if (has_ties || located.store.has_links()) && !judgement.stand_ins.unreadable.is_empty() {
            judgement.survey.block_all(&format!("it may be needed by {UNREAD}"));
        }
        loop {
            judgement.verdicts =
                decide(&self.policy, &judgement.effective_holds.holds, &judgement.survey.inventory, self.host.now);
            let has_kept = self.heed_stand_ins(&mut judgement, &state.channel);
            let inventory = &mut judgement.survey.inventory;
            let verdicts = &judgement.verdicts;
            if has_kept
                || overlap.block_the_rest(inventory, verdicts)
                || (may_be_needed && block_deleted(inventory, verdicts))
                || block_bases(inventory, verdicts, &judgement.stand_ins, Shelf::Backups)
                || trash.as_ref().is_some_and(|trash| block_bases(inventory, verdicts, trash, Shelf::Trash))
            {
                continue;
            }
            let leaving: Vec<_> = judgement.leaving().collect();
            if let Some(tally) = Tally::of_leaving(
                &mut judgement.survey,
                databases,
                &leaving,
                &judgement.verdicts,
                self.scope.removes_orphans(),
                measures,
            )? {
                if !judgement.survey.sees_all() {
                    judgement.stand_ins.bundles.clear();
                }
                return Ok(Judgement { tally, trash, ..judgement });
            }
        }
    }
}

/// Keeps the sessions that would be deleted, and says whether there were any. A base may follow its fork to the trash.
fn block_deleted(inventory: &mut Inventory, verdicts: &Verdicts) -> bool {
    let deleted = inventory.indices().filter(|at| verdicts.sessions[*at].fate.action() == Action::Delete).collect();
    block(inventory, deleted, &format!("it may be needed by {UNREAD}"))
}

/// Keeps `sessions` for this reason, and says whether there are any.
fn block(inventory: &mut Inventory, sessions: Vec<SessionIdx>, why: &str) -> bool {
    let why = Text::from(why);
    sessions.iter().for_each(|at| inventory.sessions[*at].blocked = Some(why.clone()));
    !sessions.is_empty()
}

/// Keeps what the sessions in `bundles` need, and says whether any of that would have gone. The base of a session in
/// the trash may follow it there.
fn block_bases(inventory: &mut Inventory, verdicts: &Verdicts, bundles: &Trash, shelf: Shelf) -> bool {
    let (spared, place) = if shelf == Shelf::Trash { (Some(Action::Trash), "trash") } else { (None, "backups") };
    let goes = |action: Action| action.removes() && Some(action) != spared;
    let bases = bundles.bases().filter_map(|id| inventory.find(id));
    let to_remove: Vec<_> = bases.filter(|at| goes(verdicts.sessions[*at].fate.action())).collect();
    block(inventory, to_remove, &format!("a session in the {place} cannot be resumed without it"))
}

impl Judgement<'_> {
    fn has_holds(&self, now: Timestamp) -> bool {
        self.effective_holds.holds.iter().any(|hold| hold.is_live(now))
    }

    /// Lengthens the native window to what it is in the project of any session, also of one that only a backup has.
    fn heed_other_settings(&mut self, host: &Host) {
        let Survey { store, inventory, .. } = &mut self.survey;
        let vanished = self.stand_ins.bundles.iter().flat_map(|backup| &backup.manifest.sessions);
        let projects = inventory.sessions.iter().chain(vanished).filter_map(|session| session.project.known());
        let needs_project = store.reads_settings_of_projects();
        let projects: BTreeSet<_> = if needs_project { projects.cloned().collect() } else { BTreeSet::new() };
        store.heed_other_settings(&mut self.own_cleanup, &projects, host);
        inventory.unmounted_projects =
            projects.into_iter().filter(|it| probe::may_be_unmounted((**it).as_ref())).collect();
        (inventory.native_window, inventory.native_needs_project) = (self.own_cleanup.window, needs_project);
    }

    /// Whether no backup is out of sight. One that is may be the pinned or recent part of any family.
    pub(super) fn sees_all_backups(&self) -> bool {
        self.backups.unreachable.is_empty() && self.stand_ins.unreadable.is_empty()
    }

    /// Whether no session is out of sight: in the store, in its backups or in its `trash`.
    pub(super) fn sees_all_with(&self, trash: &Trash) -> bool {
        self.survey.sees_all() && self.sees_all_backups() && trash.unreadable.is_empty()
    }

    /// What the backups of vanished sessions, and of those that have lost a transcript, need of the store's files.
    /// `None` if one cannot be read.
    pub(super) fn needs_of_backups(&self, deleted: &[Purge]) -> Option<Vec<Claim>> {
        let deleted: BTreeSet<_> = deleted.iter().map(|purge| &purge.bundle.name).collect();
        let staying = self.stand_ins.bundles.iter().filter(|bundle| !deleted.contains(&bundle.name));
        let needs = staying.flat_map(|bundle| &bundle.manifest.keeps).chain(&self.stand_ins.needs_of_others);
        let mut needs: Vec<_> = needs.cloned().collect();
        let stays = |at: &&SessionIdx| self.verdicts.sessions[**at].fate.action() != Action::Delete;
        for backup in self.survey.recalled.iter().filter(stays).flat_map(|at| self.backups.of(self.survey.id(*at))) {
            let Ok(backup) = backup.read() else { return None };
            needs.extend(backup.manifest.keeps);
        }
        self.sees_all_backups().then_some(needs)
    }

    /// Why no bundle can go: a session that was not seen may be a held relative of any, or a fork that needs it.
    pub(super) fn unseen_relative(&self, has_damaged_bundle: bool, now: Timestamp) -> Option<&'static str> {
        let has_holds = self.has_holds(now);
        if (self.has_unreadable_bundle || has_damaged_bundle) && (has_holds || self.survey.store.has_bases()) {
            return Some("a bundle that cannot be read may hold or need it");
        }
        if self.survey.has_unread_ties && self.survey.store.has_bases() {
            return Some("a transcript that cannot be read may need it");
        }
        (has_holds && !(self.survey.sees_all() && self.backups.unreachable.is_empty()))
            .then_some("a hold may cover it through a session that cannot be read")
    }

    /// A hold on a session in the trash binds the rest of its family too.
    fn hold_relatives_of_trashed(&mut self, trash: &Trash, channel: &str, now: Timestamp) {
        let inventory = &self.survey.inventory;
        let relatives = relatives_in_store(trash, channel, inventory);
        if relatives.is_empty() {
            return;
        }
        for (location, hold) in
            TrashedFamilies::new(trash, channel, inventory, relatives).held(&self.effective_holds.holds, now)
        {
            if let SessionLocation::Store(at) = location {
                self.effective_holds.holds[hold].relatives.insert(inventory.sessions[at].id.clone());
            }
        }
    }

    /// The trash and the stand-ins of each other home that uses the database, as if they were of this `channel`.
    fn bundles_in_other_homes(&mut self, channel: &str) -> Result<Vec<Bundle>> {
        let mut bundles = Vec::new();
        for home in self.survey.store.as_recorded_homes() {
            let state = State::of(&home)?;
            let (trash, backups) = (state.trash()?, state.backups()?);
            let stand_ins = backups.stand_ins(self.survey.inventory.sessions.iter().map(|it| &*it.id));
            if !(trash.unreadable.is_empty() && stand_ins.unreadable.is_empty() && backups.unreachable.is_empty()) {
                self.survey.block_all(&format!("a hold may cover it through {UNREAD}"));
                self.survey.is_complete = false;
            }
            let all = trash.bundles.into_iter().chain(stand_ins.bundles);
            bundles.extend(all.filter(|bundle| bundle.manifest.channel == state.channel));
        }
        bundles.iter_mut().for_each(|bundle| channel.clone_into(&mut bundle.manifest.channel));
        Ok(bundles)
    }

    /// The sessions that are trashed or deleted.
    pub(super) fn leaving(&self) -> impl Iterator<Item = SessionIdx> {
        let verdicts = &self.verdicts.sessions;
        self.survey.inventory.indices().filter(|at| verdicts[*at].fate.action().removes())
    }

    /// The sessions that stay, have been idle for `window`, and are free to lose their redundant rows.
    pub(super) fn trimmable(&self, window: Option<SignedDuration>, now: Timestamp) -> Vec<SessionIdx> {
        let (Some(window), Self { survey, verdicts, .. }) = (window, self) else { return Vec::new() };
        let is_trimmable = |at: &SessionIdx| {
            let session = &survey.inventory.sessions[*at];
            let verdict = &verdicts.sessions[*at];
            matches!(session.updated, Fact::Known(updated) if now.duration_since(updated) > window)
                && survey.rows[*at].is_some_and(|row| row.trimmable)
                && (session.active.is_none() && session.blocked.is_none())
                && (!verdict.fate.action().removes() && verdict.held_by.is_none())
        };
        survey.inventory.indices().filter(is_trimmable).collect()
    }

    fn members_of(&self, hold: &Hold, now: Timestamp) -> Vec<Text> {
        let inventory = &self.survey.inventory;
        let held = || inventory.sessions.iter().zip(&self.verdicts.sessions).filter(|(_, it)| it.held_by.is_some());
        let matched = held().filter(|(session, _)| hold.covers(Subject::new(inventory, session, now)));
        let families: BTreeSet<_> = matched.map(|(_, verdict)| verdict.family).collect();
        held().filter(|(_, it)| families.contains(&it.family)).map(|(session, _)| session.id.clone()).collect()
    }

    pub(crate) fn hold_reports(&self, now: Timestamp) -> Vec<HoldReport> {
        let live =
            self.effective_holds.holds.iter().zip(&self.verdicts.hold_matches).filter(|(hold, _)| hold.is_live(now));
        live.map(|(hold, sessions)| HoldReport {
            name: hold.name.clone(),
            reason: hold.reason.clone(),
            until: hold.until,
            sessions: *sessions,
            members: self.members_of(hold, now),
        })
        .collect()
    }
}
