//! What a plan gives back to the store's disk, less what it writes there.

use std::path::Path;

use foldhash::HashMap;

use super::{LocatedStore, StorePlan};
use crate::database::Database;
use crate::error::Result;
use crate::fs::dir::identity;
use crate::fs::in_blocks;
use crate::report::StoreReport;
use crate::state::backups::BackupFile;
use crate::state::trash::Bundle;
use crate::store::files::claims::PlannedFile;

/// Whether two paths are on one disk. One that is not there yet is where the nearest folder above it is.
pub(crate) fn share_a_disk(one: &Path, other: &Path) -> bool {
    let device = |path: &Path| path.ancestors().find_map(identity).map(|(device, _)| device);
    device(one).is_some_and(|one| Some(one) == device(other))
}

/// What the disk of `data` gains when these bundles go.
pub(crate) fn room_on_disk_of<'b>(data: &Path, bundles: impl Iterator<Item = &'b Bundle>) -> u64 {
    let mut by_folder = HashMap::<_, u64>::default();
    for bundle in bundles.filter(|bundle| !bundle.has_other_names) {
        *by_folder.entry(bundle.folder.path().as_os_str()).or_default() += in_blocks(bundle.bytes);
    }
    by_folder.into_iter().filter(|(folder, _)| share_a_disk(folder.as_ref(), data)).map(|(_, bytes)| bytes).sum()
}

impl LocatedStore {
    /// Whether its new bundles take room on its own disk.
    pub(crate) fn has_trash_on_its_disk(&self) -> bool {
        self.store.server.is_none() && self.trash.as_deref().is_none_or(|trash| share_a_disk(trash, &self.store.data))
    }
}

impl StorePlan<'_> {
    /// What the store's disk gains when these of its files, and its debris at these places, go.
    pub(crate) fn gain_of<'p>(
        &self,
        files: impl Iterator<Item = &'p PlannedFile>,
        debris: impl Iterator<Item = usize>,
    ) -> u64 {
        let data = &self.survey.store.data;
        let device = identity(data).map(|(device, _)| device);
        let files = files.map(|planned| &planned.file);
        let files = files.filter(|file| file.place.root.as_ref().is_none_or(|root| share_a_disk(&root.0, data)));
        let debris = debris.map(|at| self.debris[at].file.meta).filter(|meta| Some(meta.id.0) == device);
        files.map(|file| file.extent.gain).chain(debris.map(|meta| meta.gain())).sum()
    }

    /// What the store's disk gains when all its files, debris and old bundles go, and the backups of what leaves.
    pub(super) fn gain_of_unlinking(&self) -> u64 {
        let purged = self.purges.iter().map(|purge| &purge.bundle);
        let leaving = self.fates.indices().filter(|at| self.fates[*at].action().removes());
        self.gain_of(self.files.planned.iter(), 0..self.debris.len())
            + self.room_of(leaving.flat_map(|at| self.backups.existing.of(self.survey.id(at))))
            + room_on_disk_of(&self.survey.store.data, purged)
    }

    /// How much more of the store's disk its backups take, once each new one has replaced its session's last.
    pub(super) fn growth_of_backups(&self, located: &LocatedStore, databases: &[Database]) -> Result<i128> {
        let is_on_its_disk = located.store.server.is_none()
            && located.backups.as_deref().is_none_or(|folder| share_a_disk(folder, &located.store.data));
        let new = if is_on_its_disk { self.estimate_backups(databases)? } else { 0 };
        let earlier = self.backups.copies.iter().map(|copy| self.backups.existing.of(self.survey.id(copy.session)));
        Ok(i128::from(new) - i128::from(self.room_of(earlier.filter_map(<[_]>::last))))
    }

    /// What these backups take of the store's disk.
    fn room_of<'b>(&self, backups: impl Iterator<Item = &'b BackupFile>) -> u64 {
        let device = identity(&self.survey.store.data).map(|(device, _)| device);
        let files = backups.flat_map(|backup| backup.folder.meta(&backup.name)).flatten();
        files.filter(|file| Some(file.id.0) == device).map(|file| file.gain()).sum()
    }
}

impl StoreReport {
    /// Sets the net gain of a plan that unlinks so much, and writes so much to the trash and the backups on that disk.
    pub(super) fn foresee_gain(&mut self, unlinked: u64, bundled: u64, backed_up: i128) {
        let compacted: u64 = self.compacted.iter().map(|size| size.before.saturating_sub(size.after)).sum();
        self.totals.set_gain(i128::from(unlinked + compacted) - i128::from(bundled) - backed_up);
        self.totals.bytes_bundled = bundled;
    }
}
