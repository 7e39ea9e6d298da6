//! Planning one store: survey, decide, and measure what the verdicts come to. Nothing is changed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;

use self::overlap::Overlap;
use crate::decide::{Verdicts, decide, over_limit};
use crate::error::Result;
use crate::host::Host;
use crate::policy::{Action, Compact, Fate, Policy, StoreSpec};
use crate::report::{HoldReport, SessionReport, StoreReport};
use crate::session::{Fact, FactName, FactSet, Inventory};
use crate::state::holds::Binding;
use crate::state::trash::{Bundle, Trash};
use crate::state::{Memory, State};
use crate::store::Store;
use crate::store::files::claims::{Departure, FilePlan, Situation};
use crate::store::reader::OwnCleanup;
use crate::store::rows::marks::Size;
use crate::store::rows::{Access, Database};
use crate::store::sqlite::Pages;
use crate::store::survey::{Survey, primary};

mod overlap;
pub(crate) mod purge;
pub(crate) mod space;
pub(crate) mod tally;
pub(crate) mod warnings;

use self::purge::Purge;
use self::tally::Tally;

/// The facts that families, protections and the report need under any policy.
const ALWAYS: FactSet = FactSet::of(&[
    FactName::Project,
    FactName::Created,
    FactName::Updated,
    FactName::Subagent,
    FactName::Archived,
    FactName::Pinned,
    FactName::Shared,
    FactName::Open,
]);

/// A store, as one `store` line means it.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) store: Store,
    pub(crate) spec: StoreSpec,
    /// The line's `trash=`, resolved.
    pub(crate) trash: Option<PathBuf>,
}

/// What to plan.
#[derive(Clone, Copy)]
pub(crate) struct Planner<'a> {
    pub(crate) policy: &'a Policy,
    /// Whether the policy stands for a command's flags. It then has no say over holds or the store's name.
    pub(crate) is_one_off: bool,
    /// Facts that the output needs, beside those that the policy does.
    pub(crate) facts: FactSet,
    pub(crate) purge: &'a Purge,
    /// A saved plan, of which only the overlap with the new one counts.
    pub(crate) saved: Option<&'a [StoreReport]>,
    pub(crate) host: &'a Host,
}

/// A store's sessions with their verdicts.
pub(crate) struct Decided<'a> {
    pub(crate) survey: Survey<'a>,
    /// What was asked of the survey, and so what a recheck must ask.
    pub(crate) facts: FactSet,
    pub(crate) binding: Binding,
    pub(crate) verdicts: Verdicts,
    pub(crate) own_cleanup: OwnCleanup,
    tally: Tally,
}

/// All that a run needs to carry out the plan of one store.
pub(crate) struct Work<'a> {
    pub(crate) survey: Survey<'a>,
    pub(crate) facts: FactSet,
    pub(crate) fates: Vec<Fate>,
    /// The size of each leaving session's rows.
    pub(crate) sizes: Vec<Size>,
    /// The families that lose sessions. One that needs another comes before it.
    pub(crate) families: Vec<Family>,
    /// The sessions to archive, family by family.
    pub(crate) archives: Vec<Vec<usize>>,
    pub(crate) trims: Vec<(usize, Size)>,
    pub(crate) has_orphans: bool,
    pub(crate) files: FilePlan,
    pub(crate) purges: Vec<Bundle>,
    /// Whether free pages, the WAL and the search indexes must be rid of what goes.
    pub(crate) erases: bool,
    pub(crate) compact: Compact,
    /// The likely use of each database's pages once the rows have gone.
    pub(crate) pages_after: Vec<Pages>,
}

/// Sessions that leave together.
#[derive(Debug, Default)]
pub(crate) struct Family {
    /// Those for the trash first, and of those the root first.
    pub(crate) leaving: Vec<usize>,
    /// How many of `leaving` go to the trash.
    pub(crate) trashed: usize,
    /// The members that stay, whose holds and protections bind the others.
    pub(crate) staying: Vec<usize>,
    /// Leaving sessions of other families that cannot be resumed without this one.
    pub(crate) needed_by: Vec<usize>,
}

impl Family {
    pub(crate) fn for_trash(&self) -> &[usize] {
        &self.leaving[..self.trashed]
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = usize> {
        self.leaving.iter().chain(&self.staying).copied()
    }
}

impl Target {
    /// A report that says only which store it is about.
    pub(crate) fn blank_report(&self) -> StoreReport {
        let path = self.store.path().to_string_lossy().into_owned();
        StoreReport { name: self.spec.name.clone(), kind: self.spec.kind.clone(), path, ..StoreReport::default() }
    }

    /// Opens its databases to read. In WAL mode, where a reader is in nobody's way, all is read from one snapshot.
    pub(crate) fn snapshot(&self, now: Timestamp) -> Result<Vec<Database>> {
        let databases = self.store.open_databases(Access::Read, now)?;
        for Database { db, .. } in &databases {
            if db.is_wal()? {
                db.run("BEGIN")?;
            }
        }
        Ok(databases)
    }
}

impl Decided<'_> {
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

impl Planner<'_> {
    /// Reads a store's sessions as deciding needs them.
    pub(crate) fn survey<'t>(&self, target: &'t Target, databases: &[Database], state: &State) -> Result<Decided<'t>> {
        let (store, host) = (&target.store, self.host);
        host.monitor.progress(&format!("Reading {}", target.spec.name), 0, 0);
        let (Memory { mut channels, .. }, binding) = (state.memory()?, state.binding(&self.policy.holds, host)?);
        let memory = channels.remove(&state.channel).unwrap_or_default();
        let asked =
            binding.holds.iter().fold(self.policy.facts().union(self.facts), |facts, hold| facts.union(hold.facts()));
        // These cost nothing to read from a row, and a pass over a whole transcript.
        let shown = FactSet::of(if store.database.is_some() {
            &[FactName::Title, FactName::Tokens, FactName::Cost]
        } else {
            &[]
        });
        let facts = asked.union(ALWAYS).union(shown);

        let mut survey = Survey::take(store, databases, facts, &memory.owed.roots, host)?;
        if facts.contains(FactName::Bytes) {
            survey.measure_bytes(databases, None)?;
        }
        for (id, restored) in &memory.restored {
            if let Some(session) = survey.position(id).map(|at| &mut survey.inventory.sessions[at]) {
                session.updated = session.updated.map(|updated| updated.max(*restored));
            }
        }
        let own_cleanup = store.reader.own_cleanup(store, host);
        let recorded_name = memory.name.or_else(|| channels.into_values().find_map(|channel| channel.name));
        survey.inventory.store = recorded_name.filter(|_| self.is_one_off).unwrap_or_else(|| target.spec.name.clone());
        survey.inventory.kind = target.spec.kind.clone();
        survey.inventory.can_archive = primary(databases).is_some_and(|database| database.layout.archive.is_some());
        survey.inventory.native_window = own_cleanup.window;
        Ok(Decided { survey, facts, binding, verdicts: Verdicts::default(), own_cleanup, tally: Tally::default() })
    }

    /// Decides until no session that would leave turns out to be held back by its rows, or by the saved plan.
    pub(crate) fn decide<'t>(&self, target: &'t Target, databases: &[Database], state: &State) -> Result<Decided<'t>> {
        let mut decided = self.survey(target, databases, state)?;
        let overlap = self.saved.map(|saved| Overlap::new(saved, target));
        let trash = if target.store.has_bases() { state.trash()? } else { Trash::default() };
        loop {
            let Decided { survey, binding, verdicts, .. } = &mut decided;
            *verdicts = decide(self.policy, &binding.holds, &survey.inventory, self.host.now);
            if overlap.as_ref().is_some_and(|overlap| overlap.block_the_rest(&mut survey.inventory, verdicts)) {
                continue;
            }
            if block_bases_of_trashed(&mut survey.inventory, verdicts, &trash) {
                continue;
            }
            let leaving: Vec<_> =
                (0..verdicts.sessions.len()).filter(|at| verdicts.sessions[*at].fate.action().removes()).collect();
            if let Some(tally) = Tally::of_leaving(survey, databases, &leaving)? {
                return Ok(Decided { tally, ..decided });
            }
        }
    }

    pub(crate) fn plan<'t>(&self, target: &'t Target) -> Result<(Work<'t>, StoreReport)> {
        let (host, state) = (self.host, State::of(&target.store)?);
        let databases = target.snapshot(host.now)?;
        let mut decided = self.decide(target, &databases, &state)?;
        let overlap = self.saved.map(|saved| Overlap::new(saved, target));
        let mut report = target.blank_report();

        let is_purge = matches!(self.purge, Purge::Chosen(_));
        let mut trims = if is_purge { Vec::new() } else { trimmable(&decided, target, host.now) };
        trims.retain(|at| {
            overlap.as_ref().is_none_or(|overlap| overlap.trims(&decided.survey.inventory.sessions[*at].id))
        });
        let trims = decided.tally.add_trims(&decided.survey, &databases, &trims)?;
        let changes_rows =
            !trims.is_empty() || decided.verdicts.sessions.iter().any(|verdict| verdict.fate.action().removes());

        let trash = if *self.purge == Purge::Nothing && !changes_rows && state.channel_memory()?.owed.claims.is_empty()
        {
            Trash::default()
        } else {
            state.trash()?
        };
        let mut purged = self.purge.choose(&trash, &state.channel, self.policy, &decided, host.now)?;
        purged.retain(|at, _| overlap.as_ref().is_none_or(|overlap| overlap.purges(&trash.bundles[*at])));
        let mut files = self.share_out_files(&mut decided, &databases, &state, &trash, &purged, changes_rows)?;
        if let Some(overlap) = &overlap {
            overlap.narrow_files(&mut files, &target.store.data);
        }

        let erases_now = purged.values().any(|erased| *erased)
            || decided.verdicts.sessions.iter().any(|verdict| verdict.fate == Fate::Delete { erase: true });
        let erases = erases_now || state.channel_memory()?.erasure_pending;
        let compact = if is_purge { Compact::Never } else { target.spec.compact };
        let pages_after = space::forecast(&databases, &decided.tally, compact, erases, &mut report)?;
        report.warnings.extend(warnings::all(self, target, &decided, &state, &trash, erases_now)?);
        report.warnings.append(&mut files.warnings);
        report.purges = purged.keys().map(|at| trash.bundles[*at].entry()).collect();
        let purges = trash
            .bundles
            .into_iter()
            .enumerate()
            .filter(|(at, _)| purged.contains_key(at))
            .map(|(_, bundle)| bundle)
            .collect();

        report.holds = decided.hold_reports(host.now);
        let Decided { mut survey, facts, verdicts, tally, .. } = decided;
        (report.tables, report.detached) = tally.reports();
        report.files = tally::file_reports(files.going.iter(), &survey);
        tally.fill_in_bytes(&mut survey, &verdicts, &files);

        let mut fates: Vec<_> = verdicts.sessions.iter().map(|verdict| verdict.fate).collect();
        let (families, roots) =
            (families(&survey, &verdicts), verdicts.sessions.iter().map(|verdict| verdict.family).collect::<Vec<_>>());
        let inventory = &survey.inventory;
        report.sessions = inventory
            .sessions
            .iter()
            .zip(verdicts.sessions)
            .map(|(session, verdict)| SessionReport::new(inventory, session, verdict))
            .collect();
        trims.iter().for_each(|(at, _)| report.sessions[*at].trimmed = true);
        let mut archives = BTreeMap::<_, Vec<_>>::new();
        for (at, entry) in report.sessions.iter_mut().enumerate().filter(|(_, entry)| entry.action == Action::Archive) {
            if overlap.as_ref().is_none_or(|overlap| overlap.agrees(&entry.id, Action::Archive)) {
                archives.entry(roots[at]).or_default().push(at);
            } else {
                entry.defer(overlap::REASON);
                fates[at] = Fate::Keep;
            }
        }
        report.add_up(inventory);
        report.over_limit =
            over_limit(self.policy, (report.totals.trashed + report.totals.deleted) as usize, fates.len());

        let (archives, sizes, has_orphans) = (archives.into_values().collect(), tally.sessions, tally.orphans > 0);
        Ok((
            Work {
                survey,
                facts,
                fates,
                sizes,
                families,
                archives,
                trims,
                has_orphans,
                files,
                purges,
                erases,
                compact,
                pages_after,
            },
            report,
        ))
    }

    fn share_out_files(
        &self,
        decided: &mut Decided,
        databases: &[Database],
        state: &State,
        trash: &Trash,
        purged: &BTreeMap<usize, bool>,
        takes_unclaimed: bool,
    ) -> Result<FilePlan> {
        let mut owed = state.channel_memory()?.owed;
        owed.claims.extend(purged.keys().flat_map(|at| trash.bundles[*at].manifest.claims.iter().cloned()));
        let departure = |verdict: &crate::decide::Verdict| {
            let action = verdict.fate.action();
            action.removes().then_some(Departure { family: verdict.family, to_trash: action == Action::Trash })
        };
        let departures: Vec<_> = decided.verdicts.sessions.iter().map(departure).collect();
        let in_trash = trash.needs(|at| !purged.contains_key(&at));
        let situation = Situation {
            departures: &departures,
            in_trash: in_trash.as_ref(),
            owed: &owed,
            takes_unclaimed,
            now: self.host.now,
        };
        situation.share_out(&mut decided.survey, primary(databases))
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

/// The sessions that stay, have been idle for the store's `trim`, and are free to lose their redundant rows.
fn trimmable(Decided { survey, verdicts, .. }: &Decided, target: &Target, now: Timestamp) -> Vec<usize> {
    let Some(window) = target.spec.trim else { return Vec::new() };
    let is_trimmable = |at: &usize| {
        let (session, verdict) = (&survey.inventory.sessions[*at], &verdicts.sessions[*at]);
        matches!(session.updated, Fact::Known(updated) if now.duration_since(updated) > window)
            && survey.rows[*at].is_some_and(|row| row.trimmable)
            && (session.active.is_none() && session.blocked.is_none())
            && (!verdict.fate.action().removes() && verdict.held_by.is_none())
    };
    (0..verdicts.sessions.len()).filter(is_trimmable).collect()
}

fn families(survey: &Survey, verdicts: &Verdicts) -> Vec<Family> {
    let (sessions, verdicts) = (&survey.inventory.sessions, &verdicts.sessions);
    let leaves = |at: &usize| verdicts[*at].fate.action().removes();
    let mut families = BTreeMap::<_, Family>::new();
    for at in (0..verdicts.len()).filter(leaves) {
        families.entry(verdicts[at].family).or_default().leaving.push(at);
    }
    let mut has_dependents = false;
    for (at, session) in sessions.iter().enumerate() {
        if let Some(family) = families.get_mut(&verdicts[at].family).filter(|_| !leaves(&at)) {
            family.staying.push(at);
        }
        let bases = session.bases().filter_map(|base| survey.position(base));
        for base in bases.filter(|base| leaves(base) && verdicts[*base].family != verdicts[at].family) {
            families.entry(verdicts[base].family).or_default().needed_by.push(at);
            has_dependents = true;
        }
    }
    let mut families: Vec<_> = families.into_iter().collect();
    for (root, family) in &mut families {
        let is_trashed = |at: &usize| verdicts[*at].fate.action() == Action::Trash;
        family.leaving.sort_by_key(|at| (!is_trashed(at), at != root));
        family.trashed = family.leaving.iter().filter(|at| is_trashed(at)).count();
    }
    if has_dependents {
        // A fork begins after its base.
        families.sort_by_key(|(root, _)| std::cmp::Reverse(sessions[*root].created.known().copied()));
    }
    families.into_iter().map(|(_, family)| family).collect()
}
