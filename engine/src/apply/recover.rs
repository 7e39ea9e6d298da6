//! Finishes, or takes back, what an interrupted run was in the middle of.

use foldhash::HashMap;

use super::batches::Batches;
use super::settle::{Status, settle};
use super::writer::Writer;
use super::{Site, restore};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::plan::Target;
use crate::report::{Report, SessionReport};
use crate::session::{FactName, FactSet, Inventory, Session, Text};
use crate::state::record::{Entry, FamilyIntent, Unfinished};
use crate::state::trash::PENDING;
use crate::state::{State, bundle};
use crate::store::files::{Doomed, Found, Remover};
use crate::store::rows::compact::Scratch;
use crate::store::rows::marks::Marks;
use crate::store::rows::sessions::SessionQuery;
use crate::store::rows::{Access, overwrite};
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
    Scratch::discard(&state.make_folder()?)?;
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

fn finish(target: &Target, unfinished: Unfinished, host: &Host) -> Result<()> {
    let earlier_receipt = unfinished.receipt()?;
    let Unfinished { record, entries } = unfinished;
    let (run, now) = (record.opening.run.clone(), record.opening.now);
    let site = Site::new(target, &run, record, host)?;
    let (mut report, mut open, mut is_committed, mut restoring) =
        (target.blank_report(), Vec::new(), false, Vec::new());
    for entry in entries {
        match entry {
            Entry::Intent(families) => (open, is_committed) = (families, false),
            Entry::Committed => is_committed = true,
            Entry::Restoring(bundles) => restoring = bundles,
            Entry::Settled { stayed } => {
                report.sessions.extend(departed(std::mem::take(&mut open), &stayed));
                restoring.clear();
            }
        }
    }
    if !open.is_empty() {
        let stayed = finish_removal(&site, &open, is_committed)?;
        report.sessions.extend(departed(open, &stayed));
    }
    if !restoring.is_empty() {
        restore::resume(&site, &restoring, &mut report)?;
    }

    report.sessions.sort_by(|a, b| a.id.cmp(&b.id));
    // A run that ended in an error wrote a fuller receipt, which lacks only what has been finished now.
    if let Some(mut fuller) = earlier_receipt.and_then(|receipt| receipt.report.stores.into_iter().next()) {
        for session in report.sessions {
            if let Ok(at) = fuller.sessions.binary_search_by(|known| known.id.cmp(&session.id)) {
                fuller.sessions[at] = session;
            }
        }
        fuller.restored.extend(report.restored);
        report = fuller;
    }
    report.add_up(&Inventory::default());
    site.close(&mut Report {
        applied: true,
        interrupted: true,
        run: Some(run.clone()),
        ..Report::new(now, vec![report])
    })
}

fn departed(families: Vec<FamilyIntent>, stayed: &[usize]) -> impl Iterator<Item = SessionReport> {
    let left = families.into_iter().enumerate().filter(|(at, _)| stayed.binary_search(at).is_err());
    left.flat_map(|(_, family)| family.sessions).map(|session| session.report)
}

/// Settles an intent by what the store shows now, and gives the places of the families that stayed.
fn finish_removal(site: &Site, families: &[FamilyIntent], is_committed: bool) -> Result<Vec<usize>> {
    let (store, host) = (&site.target.store, site.host);
    let mut rows = HashMap::default();
    let databases = store.open_databases(Access::Read, host.now)?;
    let query = primary(&databases)
        .map(|database| SessionQuery::new(database, FactSet::of(&[FactName::Created, FactName::Updated])))
        .transpose()?
        .flatten();
    let sessions = || families.iter().flat_map(|family| &family.sessions);
    match query {
        Some(query) => query.around(sessions().map(|session| &*session.report.id), |row| {
            rows.insert(row.session.id.clone(), row.session);
        })?,
        None if sessions().any(|session| session.has_row) => {
            return Err(Error::Invalid("its database of sessions cannot be found".into()));
        }
        None => {}
    }
    let has_other_databases = databases.iter().any(|database| !database.is_primary());
    drop(databases);

    let mut remover = Remover::new(&site.state.data);
    let statuses = families.iter().map(|family| status(&site.state, family, is_committed, &rows, &mut remover));
    let statuses = statuses.collect::<Result<Vec<_>>>()?;
    if has_other_databases {
        let gone = families.iter().zip(&statuses).filter(|(_, status)| **status == Status::Gone);
        remove_other_rows(site, &gone.map(|(family, _)| family).collect::<Vec<_>>())?;
    }
    settle(&site.state, families.iter().zip(statuses).collect(), host)?.into_stayed()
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
    let first = family.files.first().filter(|_| !family.sessions.iter().any(|session| session.has_row));
    // A folder does not go in one step, so the commit is the loss of its first file.
    if first.map_or(Ok(false), |first| remover.is_half_removed(first))? {
        return Ok(Status::Gone);
    }
    let is_same = match (first.map(|first| remover.inspect(first)).transpose()?, &present[..]) {
        (None | Some(Found::Gone), []) => return Ok(Status::Gone),
        (Some(found), _) => found == Found::Unchanged,
        (None, _) => present.iter().filter(|(then, _)| then.has_row).all(|(then, now)| match then.created {
            Some(_) => then.created.as_ref() == now.created.known(),
            None => then.report.updated.as_ref() == now.updated.known(),
        }),
    };
    let Some(name) = family.bundle.as_ref().filter(|_| !is_same) else {
        let is_new = present.iter().any(|(then, now)| {
            then.has_row && then.created.is_some_and(|created| now.created.known() != Some(&created))
        });
        return Ok(if is_new { Status::Replaced } else { Status::Stayed });
    };
    let pending = format!("{name}{PENDING}");
    for folder in state.trash_folders()? {
        let folder = folder?;
        if folder.meta(&pending).is_ok() {
            let has_grown = |first: &Doomed| bundle::has_only_grown(&folder, &pending, &first.place, &state.data);
            return Ok(if first.map_or(Ok(false), has_grown)? { Status::Stayed } else { Status::Replaced });
        } else if folder.meta(name).is_ok() {
            return Ok(Status::Replaced);
        }
    }
    Ok(Status::Stayed)
}

/// Removes what these families still have in the databases beside that of sessions.
fn remove_other_rows(site: &Site, families: &[&FamilyIntent]) -> Result<()> {
    let writer = Writer::open(&site.target.store, site.host)?;
    let weights =
        families.iter().map(|family| family.sessions.iter().filter_map(|session| session.report.bytes).sum()).collect();
    let mut left = Vec::new();
    Batches::new(&writer, "Recovering").run(weights, &mut left, |places, pace| {
        let sessions = || places.iter().flat_map(|place| &families[*place].sessions);
        let ids = || {
            sessions()
                .flat_map(|session| [&*session.report.id].into_iter().chain(session.aliases.iter().map(String::as_str)))
        };
        writer.turn(pace, |turn| {
            let mut others = writer.databases.iter().filter(|database| !database.is_primary());
            turn.change(|| {
                others.try_for_each(|database| Marks::new(database, ids().map(|id| (0, id)), false)?.remove(false))
            })?;
            Ok(turn.commit_all()?)
        })
    })?;
    left.pop().map_or(Ok(()), |(_, why)| Err(Error::Invalid(format!("rows of a removed session stay for now: {why}"))))
}
