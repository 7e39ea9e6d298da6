//! Takes an erased subagent's files out of its parent's backups, which have the whole folder around them.
//!
//! This comes before the erasure, so that no kill can leave them there. Until then they are in the store or in a bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::StoreRun;
use crate::error::Result;
use crate::fs::dir::DRAFT;
use crate::host::{Host, Step};
use crate::plan::StorePlan;
use crate::policy::Fate;
use crate::session::{Session, SessionIdx, Text};
use crate::state::backups::{BackupFile, is_damage};
use crate::state::bundle::{self, BundleWriter, FILES_FOLDER, Manifest};
use crate::state::compression::Compressor;
use crate::state::trash::Bundle;
use crate::store::files::Place;

pub(super) fn run(store_run: &StoreRun, plan: &StorePlan) -> Result<()> {
    if !plan.erases || plan.backups.existing.is_empty() {
        return Ok(());
    }
    for (parent, places) in files_by_parent(plan) {
        // The search after an erasure names a backup that cannot be read.
        for (file, backup) in plan.backups.existing.of(parent).iter().flat_map(|it| it.read().map(|read| (it, read))) {
            let is_inside = |place: &&Place| {
                place.keys_of_folders().any(|key| backup.manifest.items.iter().any(|item| item.place.key() == key))
            };
            let inside = places.iter().copied().filter(|place| place.root.is_none()).filter(is_inside);
            let entries: BTreeSet<_> = inside.map(|place| Path::new(FILES_FOLDER).join(&place.path.0)).collect();
            if !entries.is_empty() {
                rewrite_without(&entries, file, &backup, store_run.host)
                    .or_else(|error| is_damage(&error).then_some(()).ok_or(error))?;
            }
        }
    }
    Ok(())
}

/// The files of the erased sessions, by each parent that is not erased with them.
fn files_by_parent<'p>(plan: &'p StorePlan) -> BTreeMap<&'p Text, Vec<&'p Place>> {
    let is_erased = |at: &SessionIdx| plan.fates[*at] == Fate::Delete { erase: true };
    let mut by_parent = BTreeMap::<_, Vec<_>>::new();
    for planned in &plan.files.planned {
        let owner = planned.why.owner().filter(is_erased).map(|at| &plan.survey.inventory.sessions[at]);
        for parent in owner.into_iter().flat_map(Session::parents) {
            by_parent.entry(parent).or_default().push(&planned.file.place);
        }
    }
    for Manifest { sessions, items, .. } in plan.purges.iter().filter(|it| it.is_erased).map(|it| &it.bundle.manifest) {
        let parents: BTreeSet<_> = sessions.iter().flat_map(Session::parents).collect();
        for parent in &parents - &sessions.iter().map(|session| &session.id).collect() {
            by_parent.entry(parent).or_default().extend(items.iter().map(|item| &item.place));
        }
    }
    by_parent.retain(|parent, _| !plan.survey.position(parent).is_some_and(|at| is_erased(&at)));
    by_parent
}

fn rewrite_without(entries: &BTreeSet<PathBuf>, file: &BackupFile, backup: &Bundle, host: &Host) -> Result<()> {
    let (folder, draft) = (&*file.folder, format!("{}{DRAFT}", file.name));
    let write = || {
        let (mut compressor, reserve) = (Compressor::default(), folder.disk(host)?.reserve());
        let mut copy = BundleWriter::create(folder, &draft, &backup.manifest, reserve, &mut compressor, host)?;
        let mut had_any = false;
        bundle::read_entries(folder, &file.name, |path, entry| {
            let is_erased = path.ancestors().any(|it| entries.contains(it));
            had_any |= is_erased;
            if is_erased { Ok(()) } else { copy.add_entry(path, entry) }
        })?;
        copy.finish()?;
        if had_any {
            folder.sync_files(&[&draft])?;
            host.before(Step::PublishBundle, folder.path())?;
            folder.rename(&draft, file.name_of_copy(folder.meta(&draft)?.as_ref()))?;
            folder.sync()?;
            Bundle::remove_all(&[backup], host)?;
        }
        Ok(())
    };
    write().and(folder.remove(&draft))
}
