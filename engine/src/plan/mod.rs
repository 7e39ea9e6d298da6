//! Planning one store: survey, decide, and measure what the verdicts come to. Nothing is changed.

use std::borrow::Cow;

use self::overlap::Overlap;
use self::purge::{Purge, Purges};
use crate::decide::{Verdict, over_limit};
use crate::error::Result;
use crate::host::Host;
use crate::policy::{Action, Compact, Fate, Policy};
use crate::report::{SessionReport, StoreReport};
use crate::session::{FactName, FactSet, Inventory};
use crate::state::State;

use crate::store::files::claims::{Departure, FilePlan, Owed, Situation};
use crate::store::rows::Database;
use crate::store::survey::primary;

mod decided;
mod overlap;
pub(crate) mod purge;
pub(crate) mod reunion;
mod scope;
pub(crate) mod shares;
pub(crate) mod space;
pub(crate) mod tally;
mod target;
pub(crate) mod warnings;
mod work;

pub(crate) use decided::Decided;
pub(crate) use scope::RunScope;
pub(crate) use target::Target;
pub(crate) use work::{Family, Work};

/// What to plan in one store.
pub(crate) struct Planner<'a> {
    /// With `~` standing for the home of the store's owner.
    pub(crate) policy: Cow<'a, Policy>,
    pub(crate) scope: &'a RunScope,
    /// Facts that the output needs, beside those that the policy does.
    pub(crate) facts: FactSet,

    /// A saved plan, of which only the overlap with the new one counts.
    pub(crate) saved: Option<&'a [StoreReport]>,
    pub(crate) host: &'a Host,
}

impl Planner<'_> {
    pub(crate) fn plan<'t>(&self, target: &'t Target) -> Result<(Work<'t>, StoreReport)> {
        target.store.reading(self.host, || self.plan_once(target))
    }

    /// Decides the fate of each session, and measures nothing more than that needs.
    pub(crate) fn judge<'t>(&self, target: &'t Target) -> Result<Decided<'t>> {
        let state = State::of(&target.store)?;
        target.store.reading(self.host, || self.decide(target, &target.snapshot(self.host.now)?, &state))
    }

    fn plan_once<'t>(&self, target: &'t Target) -> Result<(Work<'t>, StoreReport)> {
        let now = self.host.now;
        let state = State::of(&target.store)?;
        let stillness = target.store.stillness();
        let memory = state.channel_memory()?;
        let databases = target.snapshot(now)?;
        let mut decided = self.decide(target, &databases, &state)?;
        let overlap = self.overlap(target);

        let mut trims = decided.trimmable(target.spec.trim.filter(|_| self.scope.trims()), now);
        trims.retain(|at| overlap.trims(decided.survey.id(*at)));
        let trims = decided.tally.add_trims(&decided.survey, &databases, &trims)?;
        let changes_rows = !trims.is_empty() || decided.leaving().next().is_some();

        let may_purge = self.scope.is_policy() || matches!(self.scope, RunScope::Purge(_)) || self.policy.erases();
        let trash = match decided.trash.take() {
            None if may_purge || changes_rows || !memory.owed.claims.is_empty() => state.trash()?,
            read => read.unwrap_or_default(),
        };
        let purges = self.choose_purges(trash, &state.channel, &decided, &overlap)?;
        let mut files = self.share_out_files(&mut decided, &databases, memory.owed, &purges, changes_rows)?;
        overlap.narrow_files(&mut files, &target.store.data);

        let erases_now = purges.chosen.values().any(|choice| choice.is_erased)
            || decided.verdicts.sessions.iter().any(|verdict| verdict.fate == Fate::Delete { erase: true });
        let erases = erases_now || (memory.erasure_pending && self.scope.compacts());
        let compact =
            if self.scope.compacts() && decided.survey.is_complete { target.spec.compact } else { Compact::Never };
        let mut report = target.blank_report();
        let purged = purges.chosen.keys().map(|at| purges.trash.bundles[*at].bytes);
        let unlinked = files.going.iter().map(|going| going.file.extent.bytes).chain(purged).sum();
        let pages_after =
            space::forecast(&databases, &decided.tally, compact, erases, unlinked, self.host, &mut report)?;
        let leaving = decided.leaving().map(|at| &decided.survey.inventory.sessions[at]);
        let shared: Vec<_> = leaving.filter(shares::may_be_shared).collect();
        let shares = shares::of(&shared, &memory.revoked, &target.store, primary(&databases), self.host);
        drop(databases);

        report.warnings.extend(warnings::all(self, target, &decided, &state, &purges.trash, erases_now)?);
        report.warnings.extend(shares::warnings(&shares));
        report.warnings.append(&mut files.warnings);
        report.holds = decided.hold_reports(now);
        report.shortened_holds.clone_from(&decided.binding.shortened);
        report.erasure_pending = memory.erasure_pending;
        let Decided { mut survey, facts, binding, verdicts, tally, .. } = decided;
        tally.fill_in_bytes(&mut survey, &verdicts, &files);
        let work = Work {
            survey,
            facts,
            holds: self.scope.is_policy().then_some(binding),
            fates: verdicts.sessions.iter().map(|verdict| verdict.fate).collect(),
            roots: verdicts.sessions.iter().map(|verdict| verdict.family).collect(),
            tally,
            trims,
            files,
            purges: purges.into_planned(),
            erases,
            compact,
            pages_after,
            stillness,
            families: Default::default(),
        };
        let (work, mut report) = self.write_up(work, verdicts.sessions, &overlap, report);
        if !facts.contains(FactName::Title) {
            tally::name_the_largest(&mut report.sessions, &work.survey)?;
        }
        Ok((work, report))
    }

    fn overlap(&self, target: &Target) -> Overlap<'_> {
        Overlap::new(self.saved, target)
    }

    fn share_out_files(
        &self,
        decided: &mut Decided,
        databases: &[Database],
        mut owed: Owed,
        Purges { trash, chosen }: &Purges,
        changes_rows: bool,
    ) -> Result<FilePlan> {
        if !self.scope.removes() {
            return Ok(FilePlan { owed, ..FilePlan::default() });
        }
        owed.claims.extend(chosen.keys().flat_map(|at| trash.bundles[*at].manifest.claims.iter().cloned()));
        let departure = |Verdict { fate, family, .. }: &Verdict| {
            fate.action().removes().then_some(Departure { family: *family, to_trash: fate.action() == Action::Trash })
        };
        // A session's files are its own, even where an earlier session of the same id is in the trash.
        let leaves = |id: &str| {
            decided.survey.position(id).is_some_and(|at| decided.verdicts.sessions[at].fate.action().removes())
        };
        let in_trash = trash.needs(|at| !chosen.contains_key(&at), leaves);
        let situation = Situation {
            departures: &decided.verdicts.sessions.iter().map(departure).collect::<Vec<_>>(),
            in_trash: &in_trash,
            owed: &owed,
            takes_unclaimed: changes_rows && self.scope.removes_orphans(),
            now: self.host.now,
        };
        situation.share_out(&mut decided.survey, primary(databases))
    }

    /// Completes the report with all that the work comes to.
    fn write_up<'t>(
        &self,
        mut work: Work<'t>,
        verdicts: Vec<Verdict>,
        overlap: &Overlap,
        mut report: StoreReport,
    ) -> (Work<'t>, StoreReport) {
        report.sessions = session_reports(&work.survey.inventory, verdicts);
        for (at, _) in &work.trims {
            report.sessions[*at].trimmed = true;
        }
        for (entry, fate) in report.sessions.iter_mut().zip(&mut work.fates) {
            if entry.action == Action::Archive && !overlap.agrees(&entry.id, Fate::Archive) {
                entry.defer(overlap::REASON);
                *fate = Fate::Keep;
            }
        }
        (report.tables, report.detached) = work.tally.reports();
        report.files = tally::file_reports(work.files.going.iter(), &work.survey);
        report.purges = work.purges.iter().map(Purge::entry).collect();
        report.add_up(&work.survey.inventory);
        report.over_limit = over_limit(&self.policy, work.fates.iter().copied());
        (work, report)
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
