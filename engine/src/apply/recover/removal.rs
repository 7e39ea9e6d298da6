//! Settles the last intent of an interrupted run, by what the store shows now.

use std::iter::repeat;

use foldhash::HashMap;

use super::pending::{self, Pending};
use crate::apply::StoreRun;
use crate::apply::retry::RetryLoop;
use crate::apply::settle::{FamilyStatus, settle};
use crate::database::Database;
use crate::error::{Error, Result};
use crate::session::{FactName, FactSet, Session, Text};
use crate::sql::Access;
use crate::state::bundle;
use crate::state::journal::{FamilyIntent, SessionIntent};
use crate::state::trash::PENDING;
use crate::store::files::{FileState, Remover};
use crate::store::survey::primary;

/// What the store has under a family's ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InStore {
    Nothing,
    /// The sessions of the intent, as far as can be told without a bundle. They may have been resumed.
    Same,
    /// Sessions that began at another time.
    Namesakes,
}

/// What a family's bundle is to its sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BundleIs {
    /// The family was to be deleted, or its pending bundle has been dropped already.
    Absent,
    /// The store provably has all that is in it.
    Redundant,
    /// It has its name already, or may hold something that the store does not.
    Needed,
    /// It cannot be read to its end, so the files that are left may be the only copy.
    Damaged,
}

/// What has become of a family. Only `Stayed` drops a bundle, and only `Gone` removes files.
///
/// | the journal says committed | the store has | the bundle is | status | why |
/// |---|---|---|---|---|
/// | either | any | damaged | `Replaced` | The files and the backups stay, and the next plan judges them afresh. |
/// | either | nothing | any other | `Gone` | The commit happened. |
/// | yes | something | any | `Replaced` | It happened, and the agent has used the id again. |
/// | no | something | needed | `Replaced` | In doubt, both the store's sessions and the bundle stay. |
/// | no | something | redundant | `Stayed` | The commit did not happen. |
/// | no | the same sessions | absent | `Stayed` | Likewise. |
/// | no | namesakes | absent | `Replaced` | It happened, and the agent has used the id again. |
fn status(is_committed: bool, in_store: InStore, copy: BundleIs) -> FamilyStatus {
    match (is_committed, in_store, copy) {
        (.., BundleIs::Damaged) => FamilyStatus::Replaced,
        (_, InStore::Nothing, _) => FamilyStatus::Gone,
        (true, ..) | (false, _, BundleIs::Needed) | (false, InStore::Namesakes, BundleIs::Absent) => {
            FamilyStatus::Replaced
        }
        (false, _, BundleIs::Redundant) | (false, InStore::Same, BundleIs::Absent) => FamilyStatus::Stayed,
    }
}

/// Settles an intent, and gives the places of the families that stayed.
pub(super) fn finish(store_run: &StoreRun, families: &[FamilyIntent], is_committed: bool) -> Result<Vec<usize>> {
    let mut remover = Remover::new(&store_run.state.data);
    families.iter().try_for_each(|family| put_back(store_run, family, &mut remover))?;
    let databases = store_run.located.store.open_databases(Access::Read, store_run.host.now)?;
    let rows = rows_now(&databases, families)?;
    let has_other_databases = databases.iter().any(|database| !database.is_primary());
    drop(databases);

    let in_store = families.iter().map(|family| in_store(family, is_committed, &rows, &mut remover));
    let in_store = in_store.collect::<Result<Vec<_>>>()?;
    let copies = copies(store_run, families, &in_store)?;
    let statuses: Vec<_> =
        in_store.into_iter().zip(copies).map(|(has, copy)| status(is_committed, has, copy)).collect();
    if has_other_databases {
        let gone = families.iter().zip(&statuses).filter(|(_, status)| **status == FamilyStatus::Gone);
        remove_other_rows(store_run, &gone.map(|(family, _)| family).collect::<Vec<_>>())?;
    }
    settle(&store_run.state, families.iter().zip(statuses).collect(), store_run.host)?.into_stayed()
}

/// Undoes the moves that precede the removal of a family's transcripts.
fn put_back(store_run: &StoreRun, family: &FamilyIntent, remover: &mut Remover) -> Result<()> {
    for (index, file) in family.files.iter().enumerate().filter(|(_, file)| file.shows_activity) {
        // An agent that has made the first file anew has seen the session go, and so it goes, unless the trash lacks it.
        if index == 0 && remover.finds(&file.place)? && has_its_bundle(store_run, family)? {
            remover.remove(&file.aside())?;
        }
        remover.put_back(&file.place)?;
    }
    Ok(())
}

/// Whether a family needs no bundle, or has a whole one.
fn has_its_bundle(store_run: &StoreRun, family: &FamilyIntent) -> Result<bool> {
    family.bundle.as_ref().map_or(Ok(true), |name| Ok(is_whole(store_run, name)? == Some(true)))
}

/// The sessions that have the ids of these families now.
fn rows_now(databases: &[Database], families: &[FamilyIntent]) -> Result<HashMap<Text, Session>> {
    let sessions = || families.iter().flat_map(|family| &family.sessions);
    let facts = FactSet::of(&[FactName::Created, FactName::Updated]);
    let mut rows = HashMap::default();
    if let Some(database) = primary(databases)
        && let Some(query) = database.session_query(facts)?
    {
        query.around(sessions().map(|session| &*session.report.id), |row| {
            rows.insert(row.session.id.clone(), row.session);
        })?;
    } else if sessions().any(|session| session.has_row) {
        return Err(Error::Incomplete("its database of sessions cannot be found".into()));
    }
    Ok(rows)
}

fn in_store(
    family: &FamilyIntent,
    is_committed: bool,
    rows: &HashMap<Text, Session>,
    remover: &mut Remover,
) -> Result<InStore> {
    let present: Vec<_> = family.sessions.iter().filter_map(|then| Some((then, rows.get(&then.report.id)?))).collect();
    let is_namesake = |(then, now): &(&SessionIntent, &Session)| {
        then.created.is_some() && then.created.as_ref() != now.created.known()
    };
    if !present.is_empty() {
        return Ok(if present.iter().any(is_namesake) { InStore::Namesakes } else { InStore::Same });
    }
    // A family without rows is known by its first file. A folder does not go in one step, so there the commit is the
    // loss of anything in it.
    let has_rows = is_committed || family.sessions.iter().any(|session| session.has_row);
    Ok(match family.files.first().filter(|_| !has_rows) {
        Some(file) if remover.inspect(file)? != FileState::Gone && !remover.is_half_removed(file)? => InStore::Same,
        _ => InStore::Nothing,
    })
}

/// What the bundle of each family is to its sessions.
fn copies(store_run: &StoreRun, families: &[FamilyIntent], in_store: &[InStore]) -> Result<Vec<BundleIs>> {
    let mut copies = vec![BundleIs::Absent; families.len()];
    let mut to_find = Vec::new();
    for (at, name) in families.iter().enumerate().filter_map(|(at, family)| Some((at, family.bundle.as_ref()?))) {
        if in_store[at] != InStore::Nothing {
            to_find.push((at, name));
        } else if is_whole(store_run, name)? == Some(false) {
            copies[at] = BundleIs::Damaged;
        }
    }
    let folders = if to_find.is_empty() { Vec::new() } else { store_run.state.trash_folders()? };
    let folders = folders.into_iter().collect::<Result<Vec<_>>>()?;
    let (mut places, mut to_judge) = (Vec::new(), Vec::new());
    for ((at, named), folder) in to_find.into_iter().flat_map(|it| repeat(it).zip(&folders)) {
        let name = format!("{named}{PENDING}");
        if folder.has(&name)? || folder.has(named)? {
            copies[at] = BundleIs::Needed;
            if let Ok(manifest) = bundle::read_manifest(folder, &name) {
                places.push(at);
                to_judge.push(Pending { folder, name, manifest });
            }
        }
    }
    let redundant = pending::redundant(&to_judge, store_run.located, store_run.host);
    let redundant = redundant.map_err(|error| Error::Incomplete(error.to_string()))?;
    for (at, _) in places.into_iter().zip(redundant).filter(|(_, is_redundant)| *is_redundant) {
        copies[at] = BundleIs::Redundant;
    }
    Ok(copies)
}

/// Whether the bundle `name`, pending or not, passes its checksum; `None` if it is not there.
fn is_whole(store_run: &StoreRun, name: &str) -> Result<Option<bool>> {
    for folder in store_run.state.trash_folders()?.into_iter().flatten() {
        for name in [&format!("{name}{PENDING}"), name] {
            if folder.has(name)? {
                return Ok(Some(bundle::verify(&folder, name).is_ok()));
            }
        }
    }
    Ok(None)
}

/// Removes what these families still have in the databases beside that of sessions.
fn remove_other_rows(store_run: &StoreRun, families: &[&FamilyIntent]) -> Result<()> {
    let writer = store_run.writer()?;
    let weight = |family: &&FamilyIntent| family.sessions.iter().filter_map(|session| session.report.bytes).sum();
    let mut left = Vec::new();
    RetryLoop::new(&writer, "Recovering").run(
        families.iter().map(weight).enumerate().collect(),
        &mut left,
        |places, tx_budget| {
            let mut ids = Vec::new();
            for session in places.iter().flat_map(|place| &families[*place].sessions) {
                ids.push(&*session.report.id);
                ids.extend(session.aliases.iter().map(String::as_str));
            }
            let remove = |database: &Database| {
                database.footprint_of_removal(ids.iter().map(|id| (0, *id)), false, &[])?.remove(false)
            };
            writer.transaction(tx_budget, |tx| {
                tx.change(|| writer.databases.iter().filter(|database| !database.is_primary()).try_for_each(remove))?;
                Ok(tx.commit_all()?)
            })
        },
    )?;
    match left.pop() {
        Some((_, why)) => Err(Error::Incomplete(format!("rows of a removed session stay for now: {why}"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::FamilyStatus::{Gone, Replaced, Stayed};
    use super::InStore::{Namesakes, Nothing, Same};
    use super::{BundleIs, status};

    #[test]
    fn every_case_of_the_table() {
        // The three statuses are for no bundle, a redundant one and a needed one.
        let table = [
            (false, Nothing, [Gone, Gone, Gone]),
            (true, Nothing, [Gone, Gone, Gone]),
            (true, Same, [Replaced, Replaced, Replaced]),
            (true, Namesakes, [Replaced, Replaced, Replaced]),
            (false, Same, [Stayed, Stayed, Replaced]),
            (false, Namesakes, [Replaced, Stayed, Replaced]),
        ];
        for (is_committed, in_store, expected) in table {
            let found = [BundleIs::Absent, BundleIs::Redundant, BundleIs::Needed]
                .map(|copy| status(is_committed, in_store, copy));
            assert_eq!(found, expected, "{is_committed} {in_store:?}");
            assert_eq!(status(is_committed, in_store, BundleIs::Damaged), Replaced);
        }
    }
}
