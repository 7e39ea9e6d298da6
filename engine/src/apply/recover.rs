//! Finishes, or takes back, what an interrupted run was in the middle of.

use foldhash::HashMap;

use super::batches::Batches;
use super::settle::{Status, settle};
use super::{Site, reclaim, restore};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::plan::Target;
use crate::report::{Report, SessionReport, StoreReport};
use crate::session::{FactName, FactSet, Inventory, Session, Text};
use crate::state::record::{Entry, FamilyIntent, SessionIntent, Unfinished};
use crate::state::trash::PENDING;
use crate::state::{State, bundle};
use crate::store::dir::DRAFT;
use crate::store::files::{Doomed, Found, Remover};
use crate::store::rows::compact::Scratch;
use crate::store::rows::marks::Marks;
use crate::store::rows::sessions::SessionQuery;
use crate::store::rows::{Access, Database, overwrite};
use crate::store::survey::primary;

/// Recovers a store whose lock is held. The errors are about runs whose journals stay for another try.
pub(crate) fn recover(target: &Target, state: &State, host: &Host) -> Result<Vec<Error>> {
    let mut failures = Vec::new();
    for unfinished in state.unfinished()? {
        match finish(target, unfinished, host) {
            Err(error @ (Error::Io { .. } | Error::Invalid(_))) => failures.push(error),
            other => other?,
        }
    }
    let folder = state.make_folder()?;
    Scratch::discard(&folder)?;
    folder.names_ending(DRAFT)?.iter().try_for_each(|name| folder.remove(name))?;
    reclaim::clear_via(target, state, host)?;
    if !state.has_journals()? {
        for folder in state.trash_folders()?.into_iter().flatten() {
            folder.names_ending(PENDING)?.iter().try_for_each(|name| folder.remove(name))?;
        }
    }
    Ok(failures)
}

/// Finishes writing over any database whose compaction from another disk was interrupted. False if there was none.
pub(crate) fn finish_overwrites(target: &Target, state: &State, host: &Host) -> Result<bool> {
    let mut found = false;
    for path in target.store.database_paths()? {
        if let Some(folder) = overwrite::unfinished(&path) {
            target.store.check_owner(&path)?;
            overwrite::finish(&path, &folder, state.data.owner(), host)?;
            found = true;
        }
    }
    Ok(found)
}

/// How far a run had come, by its journal.
#[derive(Default)]
struct Progress {
    /// The sessions whose removal was settled.
    departed: Vec<SessionReport>,
    /// The families that it was removing.
    removing: Vec<FamilyIntent>,
    /// Whether their rows are known to have gone.
    is_committed: bool,
    /// The bundles that it was restoring.
    restoring: Vec<String>,
}

impl Progress {
    fn replay(entries: Vec<Entry<Vec<FamilyIntent>>>) -> Self {
        let mut progress = Self::default();
        for entry in entries {
            match entry {
                Entry::Intent(families) => {
                    progress.removing = families;
                    progress.is_committed = false;
                }
                Entry::Committed => progress.is_committed = true,
                Entry::Restoring(bundles) => progress.restoring = bundles,
                Entry::Settled { stayed } => {
                    progress.departed.extend(departed(std::mem::take(&mut progress.removing), &stayed));
                    progress.restoring.clear();
                }
            }
        }
        progress
    }
}

/// Completes the last step of one run, and writes its receipt.
fn finish(target: &Target, unfinished: Unfinished, host: &Host) -> Result<()> {
    let earlier_receipt = unfinished.receipt()?;
    let Unfinished { record, entries } = unfinished;
    let run = record.opening.run.clone();
    let now = record.opening.now;
    let site = Site::new(target, &run, record, host)?;

    let progress = Progress::replay(entries);
    let mut report = StoreReport { sessions: progress.departed, ..target.blank_report() };
    if !progress.removing.is_empty() {
        let stayed = finish_removal(&site, &progress.removing, progress.is_committed)?;
        report.sessions.extend(departed(progress.removing, &stayed));
    }
    if !progress.restoring.is_empty() {
        restore::resume(&site, &progress.restoring, &mut report)?;
    }
    report.sessions.sort_by(|a, b| a.id.cmp(&b.id));
    if let Some(earlier) = earlier_receipt.and_then(|receipt| receipt.report.stores.into_iter().next()) {
        report = amended(earlier, report);
    }
    report.add_up(&Inventory::default());
    let mut receipt =
        Report { applied: true, interrupted: true, run: Some(run.clone()), ..Report::new(now, vec![report]) };
    site.close(&mut receipt)
}

/// A run that ended in an error wrote a fuller receipt, which lacks only what has been `finished` now.
fn amended(mut earlier: StoreReport, finished: StoreReport) -> StoreReport {
    for session in finished.sessions {
        if let Ok(at) = earlier.sessions.binary_search_by(|known| known.id.cmp(&session.id)) {
            earlier.sessions[at] = session;
        }
    }
    earlier.restored.extend(finished.restored);
    earlier
}

/// The sessions of all `families` but those at the places that `stayed`.
fn departed(families: Vec<FamilyIntent>, stayed: &[usize]) -> impl Iterator<Item = SessionReport> {
    let left = families.into_iter().enumerate().filter(|(at, _)| stayed.binary_search(at).is_err());
    left.flat_map(|(_, family)| family.sessions).map(|session| session.report)
}

/// Settles an intent by what the store shows now, and gives the places of the families that stayed.
fn finish_removal(site: &Site, families: &[FamilyIntent], is_committed: bool) -> Result<Vec<usize>> {
    let databases = site.target.store.open_databases(Access::Read, site.host.now)?;
    let rows = rows_now(&databases, families)?;
    let has_other_databases = databases.iter().any(|database| !database.is_primary());
    drop(databases);

    let mut remover = Remover::new(&site.state.data);
    let statuses = families.iter().map(|family| status(&site.state, family, is_committed, &rows, &mut remover));
    let statuses = statuses.collect::<Result<Vec<_>>>()?;
    if has_other_databases {
        let gone = families.iter().zip(&statuses).filter(|(_, status)| **status == Status::Gone);
        remove_other_rows(site, &gone.map(|(family, _)| family).collect::<Vec<_>>())?;
    }
    settle(&site.state, families.iter().zip(statuses).collect(), site.host)?.into_stayed()
}

/// The sessions that have the ids of these families now.
fn rows_now(databases: &[Database], families: &[FamilyIntent]) -> Result<HashMap<Text, Session>> {
    let sessions = || families.iter().flat_map(|family| &family.sessions);
    let facts = FactSet::of(&[FactName::Created, FactName::Updated]);
    let mut rows = HashMap::default();
    if let Some(database) = primary(databases)
        && let Some(query) = SessionQuery::new(database, facts)?
    {
        query.around(sessions().map(|session| &*session.report.id), |row| {
            rows.insert(row.session.id.clone(), row.session);
        })?;
    } else if sessions().any(|session| session.has_row) {
        return Err(Error::Invalid("its database of sessions cannot be found".into()));
    }
    Ok(rows)
}

/// What has become of a family, given the `rows` that have its ids now. In doubt, its bundle is kept.
fn status(
    state: &State,
    family: &FamilyIntent,
    is_committed: bool,
    rows: &HashMap<Text, Session>,
    remover: &mut Remover,
) -> Result<Status> {
    let present: Vec<_> =
        family.sessions.iter().filter_map(|session| Some((session, rows.get(&session.report.id)?))).collect();
    if is_committed {
        return Ok(if present.is_empty() { Status::Gone } else { Status::Replaced });
    }
    // A family without rows is known by its first file.
    let first_file = family.files.first().filter(|_| family.sessions.iter().all(|session| !session.has_row));
    // A folder does not go in one step, so the commit is the loss of its first file.
    if first_file.map_or(Ok(false), |file| remover.is_half_removed(file))? {
        return Ok(Status::Gone);
    }
    let with_rows = || present.iter().filter(|(then, _)| then.has_row);
    let is_same = match first_file.map(|file| remover.inspect(file)).transpose()? {
        None | Some(Found::Gone) if present.is_empty() => return Ok(Status::Gone),
        Some(found) => found == Found::Unchanged,
        None => with_rows().all(|(then, now)| is_same_row(then, now)),
    };
    if !is_same && let Some(bundle) = &family.bundle {
        return status_by_bundle(state, bundle, first_file);
    }
    let is_new = with_rows().any(|(then, now)| then.created.is_some() && !is_same_row(then, now));
    Ok(if is_new { Status::Replaced } else { Status::Stayed })
}

/// Whether a row is the one that was to go, and not a new session with its id.
fn is_same_row(then: &SessionIntent, now: &Session) -> bool {
    match &then.created {
        Some(created) => now.created.known() == Some(created),
        None => then.report.updated.as_ref() == now.updated.known(),
    }
}

/// What has become of a family that differs from the intent, by how far its bundle got.
fn status_by_bundle(state: &State, name: &str, first_file: Option<&Doomed>) -> Result<Status> {
    let pending = format!("{name}{PENDING}");
    for folder in state.trash_folders()? {
        let folder = folder?;
        if folder.meta(&pending).is_ok() {
            return Ok(match first_file {
                Some(file) if bundle::has_only_grown(&folder, &pending, &file.place, &state.data)? => Status::Stayed,
                _ => Status::Replaced,
            });
        }
        if folder.meta(name).is_ok() {
            return Ok(Status::Replaced);
        }
    }
    Ok(Status::Stayed)
}

/// Removes what these families still have in the databases beside that of sessions.
fn remove_other_rows(site: &Site, families: &[&FamilyIntent]) -> Result<()> {
    let writer = site.writer()?;
    let weight = |family: &&FamilyIntent| family.sessions.iter().filter_map(|session| session.report.bytes).sum();
    let mut left = Vec::new();
    Batches::new(&writer, "Recovering").run(families.iter().map(weight).collect(), &mut left, |places, pace| {
        let mut ids = Vec::new();
        for session in places.iter().flat_map(|place| &families[*place].sessions) {
            ids.push(&*session.report.id);
            ids.extend(session.aliases.iter().map(String::as_str));
        }
        let remove = |database| Marks::new(database, ids.iter().map(|id| (0, *id)), false)?.remove(false);
        writer.turn(pace, |turn| {
            turn.change(|| writer.databases.iter().filter(|database| !database.is_primary()).try_for_each(remove))?;
            Ok(turn.commit_all()?)
        })
    })?;
    match left.pop() {
        Some((_, why)) => Err(Error::Invalid(format!("rows of a removed session stay for now: {why}"))),
        None => Ok(()),
    }
}
