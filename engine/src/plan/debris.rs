//! Which debris goes, and what is large and stays.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use jiff::{SignedDuration, Timestamp};

use super::{Judgement, LocatedStore, Planner, RunScope, moved_projects};
use crate::database::Database;
use crate::error::{Error, Result};
use crate::fs::dir::{Dir, split};
use crate::layout::{Area, Debris, ID_KEY, Leftover, Pattern};
use crate::policy::Action;
use crate::report::FileReport;
use crate::session::{Fact, FactSet, Session, SessionIdx, Subject};
use crate::state::State;
use crate::store::debris::Found;
use crate::store::files::Extent;
use crate::store::files::claims::{FilePlan, unneeded};
use crate::store::survey::{Survey, blank, primary_file};
use crate::syntax::short_duration;
use crate::warning::{Warning, WarningCode};

/// What stays is named from this size on.
const LARGE: u64 = 5 << 20;

/// A file of debris that goes.
pub(crate) struct PlannedDebris<'a> {
    pub(crate) file: Found<'a>,
    line: &'a Debris,
    pub(crate) why: DebrisReason,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DebrisReason {
    OlderThan(SignedDuration),
    /// It goes once this session has been deleted.
    Follows(SessionIdx),
    /// Its session is being erased from the trash.
    Erased,
}

impl PlannedDebris<'_> {
    pub(crate) fn report(&self) -> FileReport {
        let reason = match self.why {
            DebrisReason::OlderThan(window) => format!("it is debris, and older than {}", short_duration(window)),
            DebrisReason::Follows(_) | DebrisReason::Erased => "it is debris of a deleted session".to_owned(),
        };
        FileReport {
            path: self.file.absolute().to_string_lossy().into_owned(),
            bytes: self.file.meta.bytes,
            reason,
            label: self.line.label.as_deref().map(Into::into),
            session: None,
            unclaimed: matches!(self.why, DebrisReason::OlderThan(_)),
        }
    }
}

impl Planner<'_> {
    /// Chooses the debris that goes. `erased` has the sessions that are erased from the trash. Warnings on what stays are
    /// added to `files`.
    pub(super) fn plan_debris<'t>(
        &self,
        located: &'t LocatedStore,
        judgement: &Judgement,
        databases: &[Database],
        state: &State,
        erased: &BTreeSet<&str>,
        files: &mut FilePlan,
    ) -> Result<Vec<PlannedDebris<'t>>> {
        let (store, sweeps) = (&located.store, self.scope.sweeps());
        if !sweeps && erased.is_empty() && judgement.leaving().next().is_none() {
            return Ok(Vec::new());
        }
        if let Some(why) = judgement.doubt {
            files.warnings.push(Warning::new(WarningCode::Deferred, format!("no file is swept: {why}")));
            return Ok(Vec::new());
        }
        let (mut chosen, mut unread) = (Vec::new(), Vec::new());
        let sweep = located.spec.sweep.filter(|_| sweeps);
        let mut found = Vec::new();
        for line in &store.layout.debris {
            let window = line.window(sweep).filter(|_| self.scope.removes_orphans());
            let matches = store.debris(line, self.host, &mut unread);
            chosen.extend(matches.iter().filter_map(|file| {
                let why = reason_to_go(file, window, judgement, erased, self.host.now)?;
                Some(PlannedDebris { file: file.clone(), line, why })
            }));
            found.push((line, matches));
        }
        if !chosen.is_empty() {
            self.spare_the_needed(&mut chosen, judgement, databases, state)?;
            let overlap = self.overlap(located);
            chosen.retain(|debris| overlap.removes_file(&debris.file.absolute()));
            self.take_each_once(&mut chosen, files, &store.data);
        }
        if sweeps {
            let leaving = files.planned.iter().map(|planned| planned.file.place.absolute(&store.data));
            let leaving: BTreeSet<_> = leaving.chain(chosen.iter().map(|debris| debris.file.absolute())).collect();
            for (line, matches) in found {
                files.warnings.extend(unswept(line, &matches, &leaving, sweep));
            }
            for leftover in &store.layout.leftovers {
                let matches = store.matches(&leftover.pattern, &leftover.area, self.host, &mut unread);
                files.warnings.extend(left_to_agent(leftover, &matches, &leaving, &mut unread));
            }
        }
        let unread = unread.iter().map(|error| format!("{error}; any debris there stays"));
        files.warnings.extend(unread.map(|message| Warning::new(WarningCode::FileUnreadable, message)));
        Ok(chosen)
    }

    /// Drops what a hold, a protection or a session's need keeps.
    fn spare_the_needed(
        &self,
        chosen: &mut Vec<PlannedDebris>,
        judgement: &Judgement,
        databases: &[Database],
        state: &State,
    ) -> Result<()> {
        let Judgement { survey, verdicts, effective_holds, stand_ins, .. } = judgement;
        let now = self.host.now;
        let holds: Vec<_> = effective_holds.holds.iter().filter(|hold| hold.is_live(now)).collect();
        let mut trash = state.trash()?;
        if judgement.facts.includes(FactSet::ELSEWHERE) {
            moved_projects::follow(
                trash.bundles.iter_mut().flat_map(|it| &mut it.manifest.sessions),
                &survey.moved_projects,
            );
        }
        let trashed = trash.bundles.iter().flat_map(|bundle| &bundle.manifest.sessions);
        let trashed: BTreeSet<_> = trashed.map(|session| &*session.id).collect();
        let vanished: BTreeSet<_> = stand_ins.bundles.iter().map(|bundle| &*bundle.manifest.sessions[0].id).collect();
        // Of a session that is gone only the id is known. A hold on the whole store matches even an empty one.
        let is_held = |id: &str| {
            let session = Session { id: id.into(), ..blank() };
            holds.iter().any(|hold| hold.covers(Subject::new(&survey.inventory, &session, now)))
        };
        let is_free = |at: SessionIdx| {
            let session = &survey.inventory.sessions[at];
            let is_protected = session.active.is_some() || matches!(session.pinned, Fact::Known(true) | Fact::Unknown);
            verdicts.sessions[at].fate.action().removes()
                || (verdicts.sessions[at].held_by.is_none() && session.blocked.is_none() && !is_protected)
        };
        let lets_go = |id: &str, area: &Area| match survey.named(id).next() {
            _ if survey.signals.active.contains_key(id) || survey.signals.kept.contains_key(id) => false,
            Some(_) => survey.named(id).all(is_free),
            None if trashed.contains(id) || !trash.unreadable.is_empty() => holds.is_empty() && trashed.contains(id),
            None if !holds.is_empty() && (vanished.contains(id) || !judgement.sees_all_backups()) => false,
            // Several stores can share a temporary folder, so a session that this one lacks may be running in another.
            None => *area == Area::Data && survey.sees_all() && !is_held(id),
        };
        let claimed = survey.listing.items.iter().filter(|item| item.is_file() && !item.values.is_empty());
        let claimed: BTreeSet<_> = claimed.map(|item| item.place.absolute(&survey.store.data)).collect();
        let knows_all_claims = survey.is_whole() && !survey.has_nameless;
        let is_store_held = is_held("");
        let bundled = trash.bundles.iter().chain(&stand_ins.bundles).flat_map(|bundle| &bundle.manifest.sessions);
        let mut held_bundled =
            bundled.filter(|it| holds.iter().any(|hold| hold.covers(Subject::new(&survey.inventory, it, now))));
        let is_any_held = LazyCell::new(|| {
            verdicts.sessions.iter().any(|verdict| verdict.held_by.is_some())
                || held_bundled.next().is_some()
                || !(holds.is_empty() || judgement.sees_all_with(&trash))
        });
        let (store, primary) = (survey.store, primary_file(databases));
        let shares_temp = store.other_homes.iter().any(|other| other.may_be_of_owner(&store.data));
        let may_be_of_other_home = |file: &Found, line: &Debris| {
            shares_temp
                && line.area != Area::Data
                && (line.is_of_sessions || !matches!(store.is_held_elsewhere(&file.values, primary, now), Ok(false)))
        };
        chosen.retain(|PlannedDebris { file, line, .. }| match file.values[..] {
            _ if (line.is_of_sessions && *is_any_held) || may_be_of_other_home(file, line) => false,
            _ if is_store_held && file.ids().next().is_none() => false,
            [] => knows_all_claims && !claimed.contains(&file.absolute()),
            _ => survey.is_complete && file.ids().all(|id| lets_go(id, &line.area)),
        });

        let values = chosen.iter().flat_map(|debris| &debris.file.values).filter(|(key, _)| *key != ID_KEY);
        let values: Vec<_> = values.cloned().collect();
        if !values.is_empty() {
            let needs = trash.needs(|_| true, |_| false).zip(State::needs_of_guests(store).ok());
            let unneeded = unneeded(&values, survey, primary, &needs.map(|(own, others)| &own | &others), now)?;
            chosen
                .retain(|debris| debris.file.values.iter().all(|value| value.0 == ID_KEY || unneeded.contains(value)));
        }
        Ok(())
    }

    /// A file that also leaves with a session goes with that, unless the run is to make room: debris needs no bundle.
    fn take_each_once(&self, chosen: &mut Vec<PlannedDebris>, files: &mut FilePlan, data: &Path) {
        let mut paths = BTreeSet::new();
        chosen.retain(|debris| paths.insert(debris.file.absolute()));
        if *self.scope == RunScope::Free {
            files.planned.retain(|planned| !paths.contains(&planned.file.place.absolute(data)));
        }
        let leaving = files.planned.iter().map(|planned| planned.file.place.absolute(data)).collect();
        chosen.retain(|debris| !is_within(&debris.file.absolute(), &leaving));
    }
}

/// Takes the debris that goes for its age out of the survey's listing, so that no backup counts on it.
pub(super) fn unlist(debris: &[PlannedDebris], survey: &mut Survey) {
    let by_age = debris.iter().filter(|debris| matches!(debris.why, DebrisReason::OlderThan(_)));
    let paths: BTreeSet<_> = by_age.map(|debris| debris.file.absolute()).collect();
    if !paths.is_empty() {
        let listed = std::mem::take(&mut survey.listing.items).into_iter().zip(std::mem::take(&mut survey.extents));
        let staying = listed.filter(|(item, _)| !paths.contains(&item.place.absolute(&survey.store.data)));
        (survey.listing.items, survey.extents) = staying.unzip();
    }
}

fn reason_to_go(
    file: &Found,
    window: Option<SignedDuration>,
    Judgement { survey, verdicts, .. }: &Judgement,
    erased: &BTreeSet<&str>,
    now: Timestamp,
) -> Option<DebrisReason> {
    if let Some(window) = window.filter(|window| now.duration_since(file.meta.modified) > *window) {
        return Some(DebrisReason::OlderThan(window));
    }
    // A name can be read in several ways, and each session that it may be about must go.
    let sessions = || file.ids().filter_map(|id| survey.position(id));
    sessions().all(|at| verdicts.sessions[at].fate.action() == Action::Delete).then_some(())?;
    let is_erased = || file.ids().any(|id| erased.contains(id));
    sessions().next().map(DebrisReason::Follows).or_else(|| is_erased().then_some(DebrisReason::Erased))
}

fn is_within(path: &Path, places: &BTreeSet<PathBuf>) -> bool {
    !places.is_empty() && path.ancestors().any(|above| places.contains(above))
}

/// Names the files of a `debris` line that stay, if they are large.
fn unswept(
    line: &Debris,
    matches: &[Found],
    leaving: &BTreeSet<PathBuf>,
    sweep: Option<SignedDuration>,
) -> Option<Warning> {
    let staying = matches.iter().filter(|file| !is_within(&file.absolute(), leaving));
    let advice = match line.window(sweep) {
        Some(window) => format!("it is under {} old, or a session or a hold keeps it", short_duration(window)),
        None => "`sweep=\"14d\"` on the `store` line removes what is old and not needed".to_owned(),
    };
    large(staying.map(|file| file.meta.bytes).sum(), &line.pattern, &line.area, &advice)
}

/// Names what a `leaves` line matches, if that is large.
fn left_to_agent(
    leftover: &Leftover,
    matches: &[Found],
    leaving: &BTreeSet<PathBuf>,
    unread: &mut Vec<Error>,
) -> Option<Warning> {
    let mut bytes = 0;
    for found in matches {
        let measure = split(&found.path).and_then(|(folder, name)| {
            Dir::open(&found.base)?.descend(folder)?.walk(name, &mut |entry| {
                let stays = !is_within(&entry.parent.path().join(entry.name), leaving);
                bytes += if stays { Extent::from(entry.meta).bytes } else { 0 };
                Ok(())
            })
        });
        unread.extend(measure.err());
    }
    large(bytes, &leftover.pattern, &leftover.area, &leftover.advice)
}

fn large(bytes: u64, pattern: &Pattern, area: &Area, advice: &str) -> Option<Warning> {
    let place = if *area == Area::Data { "" } else { " in the temporary folder" };
    let message = format!("{} stays in `{pattern}`{place}: {advice}", ByteSize(bytes));
    (bytes >= LARGE).then(|| Warning::new(WarningCode::LargeLeftover, message))
}
