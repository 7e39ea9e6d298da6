//! Planning one store: survey, decide, and measure what the verdicts come to. Nothing is changed.

use std::collections::BTreeSet;

use std::borrow::Cow;

use self::backups::BackupPlan;
use self::overlap::Overlap;
use self::purge::{Purge, Purges};
use self::stand_ins::StandInFates;
use crate::database::Database;
use crate::decide::{Verdict, over_limit};
use crate::error::Result;
use crate::host::Host;
use crate::policy::{Action, Compact, Fate, Policy};
use crate::report::{SessionReport, StoreReport};
use crate::session::{FactName, FactSet, Inventory};
use crate::state::State;
use crate::store::files::claims::{Departure, FilePlan, FilePlanner, PendingClaims};
use crate::store::survey::primary_file;
use crate::warning::{Warning, WarningCode};

mod audit;
pub(crate) mod backups;
mod bundle_sizes;
pub(crate) mod debris;
mod earlier;
mod emptied;
mod entangled;
pub(crate) mod gain;
mod judgement;
mod located_store;
pub(crate) mod moved_projects;
mod overlap;
pub(crate) mod purge;
mod scope;
pub(crate) mod shares;
pub(crate) mod space;
mod stand_ins;
mod store_plan;
pub(crate) mod tally;
pub(crate) mod trashed_families;
pub(crate) mod warnings;

pub(crate) use judgement::Judgement;
pub(crate) use located_store::LocatedStore;
pub(crate) use scope::RunScope;
pub(crate) use store_plan::{Family, FamilyIdx, StorePlan};

/// What to plan in one store.
pub(crate) struct Planner<'a> {
    /// With `~` standing for the home of the store's owner.
    pub(crate) policy: Cow<'a, Policy>,
    pub(crate) scope: &'a RunScope,
    /// Facts that the output needs, beside those that the policy does.
    pub(crate) facts: FactSet,
    /// Whether anyone is shown the plan. If not, the size of its bundles is left for the run to measure.
    pub(crate) is_previewed: bool,
    /// A saved plan, of which only the overlap with the new one counts.
    pub(crate) saved: Option<&'a [StoreReport]>,
    pub(crate) host: &'a Host,
}

impl Planner<'_> {
    pub(crate) fn plan<'t>(&self, located: &'t LocatedStore) -> Result<(StorePlan<'t>, StoreReport)> {
        located.store.reading(self.host, || self.plan_once(located))
    }

    /// Decides the fate of each session, and measures nothing more than that needs.
    pub(crate) fn judge<'t>(&self, located: &'t LocatedStore) -> Result<Judgement<'t>> {
        let state = State::of(&located.store)?;
        located
            .store
            .reading(self.host, || self.decide(located, &located.store.snapshot(self.host.now)?, &state, false))
    }

    fn plan_once<'t>(&self, located: &'t LocatedStore) -> Result<(StorePlan<'t>, StoreReport)> {
        let now = self.host.now;
        let state = State::of(&located.store)?;
        let fingerprints = located.store.fingerprints();
        let stored = state.store_state()?;
        let databases = located.store.snapshot(now)?;
        let mut judgement = self.decide(located, &databases, &state, true)?;
        let overlap = self.overlap(located);

        let mut trims = judgement.trimmable(located.spec.trim.filter(|_| self.scope.trims()), now);
        trims.retain(|at| overlap.trims(judgement.survey.id(*at)));
        let trims = judgement.tally.add_trims(&judgement.survey, &databases, &trims)?;
        let changes_rows = !trims.is_empty() || judgement.leaving().next().is_some();

        let may_purge =
            self.scope.is_policy() || matches!(self.scope, RunScope::Purge(_)) || self.policy.reaches_trash();
        let trash = match judgement.trash.take() {
            None if may_purge || changes_rows || !stored.pending.claims.is_empty() => state.trash()?,
            read => read.unwrap_or_default(),
        };
        let mut stand_ins = self.judge_stand_ins(&judgement, &trash, &state.channel, &overlap);
        let backup_mode = self.backup_mode(located, &stored);
        let purges = self.choose_purges(trash, &state.channel, &judgement, &overlap)?;
        let trashed_for_ever = purges.fates_of_the_everlasting(&state.channel, self.scope);
        let mut files =
            self.plan_files(&mut judgement, &databases, stored.pending, &purges, &stand_ins, changes_rows)?;
        overlap.narrow_files(&mut files, &located.store.data);
        let erased = purges.erased_ids().into_iter().chain(stand_ins.erased_ids()).collect();
        let debris = self.plan_debris(located, &judgement, &databases, &state, &erased, &mut files)?;
        debris::unlist(&debris, &mut judgement.survey);
        let copies = self.choose_copies(backup_mode, located, &judgement, &databases)?;

        let erases_now = !erased.is_empty()
            || judgement.verdicts.sessions.iter().any(|verdict| verdict.fate == Fate::Delete { erase: true });
        let erases = erases_now || (stored.erasure_pending && self.scope.compacts());
        let compact =
            if self.scope.compacts() && judgement.survey.is_complete { located.spec.compact } else { Compact::Never };
        let mut report = located.blank_report();
        let leaving = judgement.leaving().map(|at| &judgement.survey.inventory.sessions[at]);
        let shared: Vec<_> = leaving.filter(shares::may_be_shared).collect();
        let shares = shares::of(&shared, &stored.revoked, &located.store, primary_file(&databases), self.host);

        report.warnings.extend(warnings::all(self, located, &judgement, &state, &purges.trash, erases_now)?);
        if erases_now || judgement.leaving().next().is_some() {
            warnings::note_indexes(&databases, erases_now, &mut report)?;
        }
        report.warnings.extend(warnings::beyond_backups(&judgement.survey).filter(|_| !copies.is_empty()));
        report.warnings.extend(shares::warnings(&shares));
        report.warnings.append(&mut files.warnings);
        report.warnings.extend(stand_ins.rows_of_erased(&databases)?);
        report.warnings.append(&mut stand_ins.warnings);
        report.warnings.extend(purges.spared.clone());
        let exposed = (self.scope.is_policy() && judgement.survey.sees_all()).then(|| judgement.exposed());
        report.warnings.extend(exposed.as_ref().and_then(|_| judgement.lost(&stored.exposed, now)));
        let bundles = purges.trash.bundles.iter().chain(&judgement.stand_ins.bundles);
        report.bundled_ids = bundles.flat_map(|bundle| &bundle.manifest.sessions).map(|it| it.id.clone()).collect();
        report.holds = judgement.hold_reports(now);
        if self.scope.is_policy() {
            report.new_holds.clone_from(&judgement.effective_holds.new);
        }
        report.shortened_holds.clone_from(&judgement.effective_holds.shortened);
        report.erasure_pending = stored.erasure_pending;
        let Judgement { mut survey, facts, effective_holds, verdicts, backups, tally, .. } = judgement;
        tally.fill_in_bytes(&mut survey, &verdicts, &files);
        let mut plan = StorePlan {
            survey,
            facts,
            holds: self.scope.is_policy().then_some(effective_holds),
            fates: verdicts.sessions.iter().map(|verdict| verdict.fate).collect(),
            roots: verdicts.sessions.iter().map(Verdict::root).collect(),
            tally,
            trims,
            files,
            purges: purges.into_planned().into_iter().chain(stand_ins.deleted).collect(),
            backups: BackupPlan { existing: backups, copies, to_trash: stand_ins.trashed, exposed },
            erases,
            compact,
            debris,
            large_wals: Vec::new(),
            compacts: false,
            pages_after: Vec::new(),
            fingerprints,
            families: Default::default(),
        };
        let unlinked = plan.gain_of_unlinking();
        let estimates =
            located.has_trash_on_its_disk() && (self.is_previewed || self.host.disk(&located.store.data)?.is_full());
        let bundled = if estimates { plan.estimate_bundles(&databases)? } else { 0 };
        let backed_up = plan.growth_of_backups(located, &databases)?;
        let change = i128::from(unlinked) - i128::from(bundled);
        space::forecast(&mut plan, &databases, self.scope.sweeps(), change, self.host, &mut report)?;
        drop(databases);
        let (plan, mut report) = self.complete_report(plan, verdicts.sessions, &overlap, report);
        report.foresee_gain(unlinked, bundled, backed_up);
        if located.store.server.is_some() {
            report.count_as_reusable();
        }
        let mut fates: Vec<_> = plan.fates.iter().copied().chain(stand_ins.fates).collect();
        report.over_limit = over_limit(&self.policy, fates.iter().copied());
        // The trash can only add to what goes, and must not make the store's share look smaller.
        if report.over_limit.is_none() && !trashed_for_ever.is_empty() {
            fates.extend(trashed_for_ever);
            report.over_limit = over_limit(&self.policy, fates.into_iter());
        }
        if !facts.contains(FactName::Title) {
            tally::name_the_largest(&mut report, &plan.survey)?;
        }
        Ok((plan, report))
    }

    fn overlap(&self, located: &LocatedStore) -> Overlap<'_> {
        Overlap::new(self.saved, located)
    }

    fn plan_files(
        &self,
        judgement: &mut Judgement,
        databases: &[Database],
        mut pending: PendingClaims,
        Purges { trash, chosen, .. }: &Purges,
        stand_ins: &StandInFates,
        changes_rows: bool,
    ) -> Result<FilePlan> {
        if !self.scope.removes() {
            return Ok(FilePlan { pending, ..FilePlan::default() });
        }
        // Transcripts on a disk that is not mounted may still need what an earlier run has left for them.
        let is_in_reach = pending.claims.is_empty() || judgement.survey.expect_transcripts_in_reach().is_ok();
        let held_back = if is_in_reach { BTreeSet::new() } else { std::mem::take(&mut pending.claims) };
        pending.claims.extend(chosen.keys().flat_map(|at| trash.bundles[*at].manifest.claims.iter().cloned()));
        pending.claims.extend(stand_ins.claims_of_erased(&judgement.survey));
        let departure = |verdict @ Verdict { fate, .. }: &Verdict| {
            fate.action()
                .removes()
                .then_some(Departure { family: verdict.root(), to_trash: fate.action() == Action::Trash })
        };
        // A session's files are its own, even where an earlier session of the same id is in the trash.
        let leaves = |id: &str| {
            judgement.survey.position(id).is_some_and(|at| judgement.verdicts.sessions[at].fate.action().removes())
        };
        let needs =
            trash.needs(|at| !chosen.contains_key(&at), leaves).zip(judgement.needs_of_backups(&stand_ins.deleted));
        let (of_guests, unread) = match State::needs_of_guests(judgement.survey.store) {
            Ok(needs) => (Some(needs), None),
            Err(error) => (None, Some(format!("{error}, so the files that it may share stay"))),
        };
        judgement.survey.warnings.extend(unread.map(|message| Warning::new(WarningCode::SiblingUnreadable, message)));
        let in_trash = needs.zip(of_guests).map(|((of_trash, of_backups), of_guests)| {
            of_trash.into_iter().chain(of_backups).chain(of_guests).collect()
        });
        let planner = FilePlanner {
            departures: &judgement.verdicts.sessions.iter().map(departure).collect(),
            in_trash: &in_trash,
            pending: &pending,
            takes_unclaimed: changes_rows && self.scope.removes_orphans(),
            now: self.host.now,
        };
        let mut files = planner.plan(&mut judgement.survey, primary_file(databases))?;
        files.pending.claims.extend(held_back);
        Ok(files)
    }

    /// Completes the report with all that the work comes to.
    fn complete_report<'t>(
        &self,
        mut plan: StorePlan<'t>,
        verdicts: Vec<Verdict>,
        overlap: &Overlap,
        mut report: StoreReport,
    ) -> (StorePlan<'t>, StoreReport) {
        report.sessions = session_reports(&plan.survey.inventory, verdicts);
        for (at, _) in &plan.trims {
            report.sessions[*at].trimmed = true;
        }
        for copy in &plan.backups.copies {
            report.sessions[copy.session].backed_up = true;
        }
        report.trashed_backups = plan.backups.to_trash.iter().map(|trashing| trashing.entry(self.host.now)).collect();
        let sessions = report.sessions.iter_mut().zip(&plan.survey.inventory.sessions);
        for ((entry, session), fate) in sessions.zip(&mut plan.fates) {
            if entry.action == Action::Archive && !overlap.agrees(session, Fate::Archive) {
                entry.defer(overlap::REASON);
                *fate = Fate::Keep;
            }
        }
        (report.tables, report.detached) = plan.tally.reports();
        report.files = tally::file_reports(plan.files.planned.iter(), &plan.survey);
        report.add_files(plan.debris.iter().map(debris::PlannedDebris::report));
        report.purges = plan.purges.iter().map(Purge::entry).collect();
        report.add_up(&plan.survey.inventory);
        (plan, report)
    }
}

/// From the last to the first, so that the verdicts' memory is given back as the reports take theirs.
fn session_reports(inventory: &Inventory, mut verdicts: Vec<Verdict>) -> Vec<SessionReport> {
    let mut reports = Vec::with_capacity(verdicts.len());
    while let Some(verdict) = verdicts.pop() {
        reports.push(SessionReport::new(inventory, &inventory.sessions[verdicts.len()], verdict));
        if verdicts.len().is_multiple_of(1 << 16) {
            verdicts.shrink_to_fit();
        }
    }
    reports.reverse();
    reports
}
