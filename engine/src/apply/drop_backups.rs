//! The ends of a backup: it goes with its session, or it moves to the trash.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Progress, StoreRun, purge};
use crate::error::{Error, IfExists, Result};
use crate::fs::dir::DRAFT;
use crate::host::{Host, Step};
use crate::plan::StorePlan;
use crate::policy::Action;
use crate::session::Session;
use crate::state::State;
use crate::state::backups::{BackupFile, is_damage};
use crate::state::bundle::{self, BundleWriter, Manifest};
use crate::state::compression::Compressor;
use crate::state::coverage::covered_by;
use crate::state::folder::Folder;
use crate::state::journal::{FamilyIntent, SessionIntent};
use crate::state::trash::{Bundle, EXTENSION, Shelf};

/// Removes the backups of families that have left the store. This is a part of settling them, so recovery does it too.
/// A backup with something that the family's bundle lacks follows that into the trash.
pub(super) fn of_departed(state: &State, families: &[&FamilyIntent], host: &Host) -> Result<()> {
    if families.is_empty() {
        return Ok(());
    }
    let mut backups = state.backups()?;
    if let Some(error) = backups.unreachable.pop() {
        return Err(error);
    }
    let mut spent: Vec<&BackupFile> = Vec::new();
    let mut trash = None;
    for family in families {
        let mut trashed = Vec::new();
        for session in &family.sessions {
            let SessionIntent { report, user, created, erased_in, .. } = session;
            let is_namesake = |other: &Session| match report.erase {
                true => other.is_of_other_project(erased_in.as_ref(), created.as_ref()),
                false => other.is_other_than(user.as_ref(), created.as_ref()),
            };
            for file in backups.of(&report.id) {
                match file.read() {
                    // It stays, and stands in for the earlier session of that id.
                    Ok(backup) if is_namesake(&backup.manifest.sessions[0]) => continue,
                    Ok(backup) if report.action == Action::Trash => trashed.push(backup),
                    // It may be such a one, or have what the family's bundle lacks. It stands in once it can be read.
                    Err(error) if !report.erase && (!is_damage(&error) || report.action == Action::Trash) => continue,
                    _ => {}
                }
                spent.push(file);
            }
        }
        if let Some(name) = family.bundle.as_ref().filter(|_| !trashed.is_empty()) {
            let folders: &Vec<_> = match &mut trash {
                Some(folders) => folders,
                none => none.insert(state.trash_folders()?.into_iter().flatten().map(Arc::new).collect()),
            };
            let damaged = trash_the_uncovered(&find(folders, name)?, &trashed, host)?;
            if !damaged.is_empty() {
                spent.retain(|file| !damaged.contains(&&file.name));
            }
        }
    }
    for BackupFile { folder, name } in &spent {
        host.before(Step::Unlink, folder.path())?;
        folder.remove(name)?;
    }
    spent.sort_by_key(|file| file.folder.path());
    spent.chunk_by(|a, b| a.folder.path() == b.folder.path()).try_for_each(|alike| alike[0].folder.sync())
}

fn find(trash: &[Arc<Folder>], name: &str) -> Result<Bundle> {
    let mut found = trash.iter().filter_map(|folder| Bundle::read(folder, name.to_owned()).if_exists().transpose());
    found.next().unwrap_or_else(|| Err(Error::Unreadable(format!("the bundle `{name}` is in no trash folder"))))
}

/// Gives the names of the backups that are damaged. Those may have what the bundle lacks, and so stay where they are.
fn trash_the_uncovered<'a>(bundle: &Bundle, backups: &'a [Bundle], host: &Host) -> Result<Vec<&'a String>> {
    let mut damaged = Vec::new();
    let covered = covered_by(bundle, backups)?;
    let Manifest { run, purge, .. } = &bundle.manifest;
    let uncovered = backups.iter().filter(|backup| covered.iter().all(|it| it.name != backup.name));
    for backup in uncovered {
        match backup.verify() {
            Ok(()) => copy_to_trash(backup, &bundle.folder, run, *purge, host)?,
            Err(error) if is_damage(&error) => damaged.push(&backup.name),
            Err(error) => return Err(error),
        }
    }
    Ok(damaged)
}

/// Moves to the trash the backups of the vanished sessions that are due for it.
pub(super) fn trash_stand_ins(store_run: &StoreRun, plan: &StorePlan, progress: &mut Progress) -> Result<()> {
    let StoreRun { state, located, host, run, .. } = store_run;
    let due = &plan.backups.to_trash;
    if due.is_empty() {
        return Ok(());
    }
    let backups: Vec<_> = due.iter().map(|trashing| &trashing.backup).collect();
    let is_as_planned = purge::as_planned(store_run, plan, &backups, &[], progress)?;
    let folder = state.make_bundle_folder(Shelf::Trash, located.trash.as_deref(), host)?;
    let in_trash = folder.names_ending(EXTENSION)?;
    for (trashing, _) in due.iter().zip(is_as_planned).filter(|(_, goes)| *goes && !host.monitor.cancelled()) {
        let (backup, entry) = (&trashing.backup.bundle, trashing.entry(host.now));
        // An interrupted run may have got this far.
        if !in_trash.iter().any(|name| name.ends_with(&backup.name)) {
            copy_to_trash(backup, &folder, run, entry.purge, host)?;
        }
        Bundle::remove_all(&[backup], host)?;
        progress.trashed_backups.push(entry);
    }
    Ok(())
}

/// Writes a backup again, as a bundle that `run` has trashed. Doing it twice does no harm.
fn copy_to_trash(backup: &Bundle, trash: &Folder, run: &str, purge: Option<Timestamp>, host: &Host) -> Result<()> {
    let name = format!("{run}-{}", backup.name);
    if trash.has(&name)? {
        return Ok(());
    }
    let backdated = host.clock.duration_since(host.now);
    let manifest = Manifest { run: run.to_owned(), trashed: host.now, purge, backdated, ..backup.manifest.clone() };
    let draft = format!("{name}{DRAFT}");
    let write = || {
        trash.remove(&draft)?;
        let mut compressor = Compressor::default();
        let reserve = trash.disk(host)?.reserve();
        let mut copy = BundleWriter::create(trash, &draft, &manifest, reserve, &mut compressor, host)?;
        bundle::read_entries(&backup.folder, &backup.name, |path, entry| copy.add_entry(path, entry))?;
        copy.finish()?;
        trash.sync_files(&[&draft])?;
        host.before(Step::PublishBundle, trash.path())?;
        trash.rename(&draft, &name)?;
        trash.sync()
    };
    write().or_else(|error| trash.remove(&draft).and(Err(error)))
}
