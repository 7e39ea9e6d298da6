//! Which bundles a restore brings back: from the trash, from the backups, or from a folder of another machine's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::StoreTask;
use super::prepare::Prepared;
use crate::apply::restore::PathMap;
use crate::error::{Error, Result};
use crate::fs::FileType;
use crate::fs::dir::{Dir, split};
use crate::fs::probe;
use crate::host::Host;
use crate::job::{Ids, Job};
use crate::layout::FileRole;
use crate::plan::LocatedStore;
use crate::plan::purge::Selection;
use crate::plan::trashed_families::TrashedFamilies;
use crate::session::{FactSet, Inventory};
use crate::state::State;
use crate::state::bundle::Manifest;
use crate::state::channel::split_channel;
use crate::state::coverage::covered_by;
use crate::state::folder::Folder;
use crate::state::trash::{Bundle, BundleIdx, EXTENSION, Trash};
use crate::store::survey::Survey;
use crate::warning::{Warning, WarningCode};

/// Where a restore finds its bundles, and what has moved since they were written.
#[derive(Clone, Debug, Default)]
pub struct RestoreSource {
    /// A bundle, or a folder with bundles at any depth, which is only read. By default, the store's trash and backups.
    pub from: Option<PathBuf>,
    /// These come before the move from the old home to this one.
    pub maps: Vec<PathMap>,
}

impl Job {
    /// Like [`Self::whole_ids`], among the sessions of the bundles at `from`.
    pub fn whole_ids_in(&self, from: &Path, starts: &[String], host: &Host) -> Result<Vec<String>> {
        let sessions = bundles_in(&host.cwd.join(from))?.bundles.into_iter().flat_map(|it| it.manifest.sessions);
        sessions.map(|session| session.id).collect::<Ids>().resolve_all(starts)
    }

    pub(super) fn plan_restore(
        &self,
        selection: &Selection,
        source: &RestoreSource,
        located: &LocatedStore,
        state: &State,
        host: &Host,
    ) -> Result<Prepared<'static>> {
        if located.store.server.is_none() {
            State::expect_mounts_in(&located.store.data)?;
        }
        let mut shelf = match &source.from {
            Some(from) => {
                let mut found = bundles_in(&host.cwd.join(from))?;
                found.bundles.retain(|it| self.home_of(&it.manifest).is_some_and(|to| std::ptr::eq(to, located)));
                found.bundles.iter_mut().for_each(|it| it.manifest.channel.clone_from(&state.channel));
                found
            }
            None => own_bundles(selection, located, state, host)?,
        };
        shelf.bundles.retain(|bundle| bundle.manifest.channel == state.channel);
        let is_selected = |at: BundleIdx| selection.includes(&shelf.bundles[at].manifest);
        let wanted = if let Selection::Ids(_) = selection {
            let families =
                TrashedFamilies::new(&shelf, &state.channel, &Inventory::default(), []).with_relatives(is_selected);
            shelf.with_bases(|at| families.contains(&at))
        } else {
            shelf.with_bases(is_selected)
        };

        let mut report = located.blank_report();
        let bundles = one_copy_each(wanted.into_iter().map(|at| shelf.bundles[at].clone()), &mut report.warnings);
        report.restored = bundles.iter().map(Bundle::entry).collect();
        let unreadable = |error: &Error| Warning::new(WarningCode::TrashUnreadable, error.to_string());
        report.warnings.extend(shelf.unreadable.iter().map(unreadable));
        if !matches!(selection, Selection::Ids(_)) {
            report.error = shelf.unreadable.first().map(ToString::to_string);
        }
        let step =
            if bundles.is_empty() { StoreTask::Nothing } else { StoreTask::Restore(bundles, source.maps.clone()) };
        Ok((step, report))
    }

    /// The store for a bundle from elsewhere. Of several, such as profiles, it is the one whose path ends most alike.
    fn home_of(&self, manifest: &Manifest) -> Option<&LocatedStore> {
        let fits = |it: &&LocatedStore| {
            it.spec.kind == manifest.kind && split_channel(&manifest.channel).0 == it.store.channel()
        };
        let old = manifest.origin.as_ref().map_or(Path::new(""), |origin| &origin.data.0);
        let likeness = |it: &&LocatedStore| {
            Reverse(old.iter().rev().zip(it.store.data.iter().rev()).take_while(|(old, new)| old == new).count())
        };
        self.found.stores.iter().filter(fits).min_by_key(likeness)
    }
}

/// The store's trash, and the backups of the sessions that it lacks, or whose transcripts it lacks.
fn own_bundles(selection: &Selection, located: &LocatedStore, state: &State, host: &Host) -> Result<Trash> {
    let mut shelf = state.trash()?;
    let backups = state.backups()?;
    // To undo a run is to bring back what it trashed.
    if matches!(selection, Selection::Run(_)) {
        return Ok(shelf);
    }
    if !backups.is_empty() {
        let store = &located.store;
        let survey = store.reading(host, || {
            Survey::take(store, &store.snapshot(host.now)?, FactSet::default(), &BTreeSet::new(), host)
        })?;
        let transcripts = survey.listing.items.iter().filter(|item| item.line.role == FileRole::Transcript);
        let with_transcript: BTreeSet<_> = transcripts.flat_map(|item| survey.claimants(item)).collect();
        let is_whole = |at: &_| !store.layout.has_transcripts() || with_transcript.contains(at);
        let mut stand_ins = backups.stand_ins(survey.inventory.indices().filter(is_whole).map(|at| survey.id(at)));
        let listed: BTreeSet<_> = survey.listing.items.iter().map(|item| item.place.key()).collect();
        let adds_something = |Manifest { sessions, items, .. }: &Manifest| {
            // A subagent's files can have gone with its parent's folder.
            let has_parent = sessions[0].parents().all(|id| survey.position(id).is_some_and(|at| is_whole(&at)));
            survey.position(&sessions[0].id).is_none()
                || items.iter().any(|item| item.shows_activity || !(has_parent || listed.contains(&item.place.key())))
        };
        shelf.bundles.extend(stand_ins.bundles.into_iter().filter(|bundle| adds_something(&bundle.manifest)));
        shelf.unreadable.append(&mut stand_ins.unreadable);
    }
    shelf.unreadable.extend(backups.unreachable);
    Ok(shelf)
}

/// The bundle at `path`, or all that are below it.
fn bundles_in(path: &Path) -> Result<Trash> {
    let missing = || Error::Usage(format!("`{}` is not there; give a bundle, or a folder of them", path.display()));
    let real = probe::real(path)?.ok_or_else(missing)?;
    let (parent, name) = split(&real)?;
    let mut found = Trash::default();
    let mut open: Option<Arc<Folder>> = None;
    Dir::open(parent)?.walk(name, &mut |entry| {
        let name = entry.name.to_str().filter(|name| name.ends_with(EXTENSION));
        let Some(name) = name.filter(|_| entry.meta.kind == FileType::RegularFile) else { return Ok(()) };
        let folder = match open.take().filter(|folder| folder.path() == entry.parent.path()) {
            Some(folder) => folder,
            None => Arc::new(Folder::Disk(Dir::open(entry.parent.path())?)),
        };
        match Bundle::read(open.insert(folder), name.to_owned()) {
            Ok(bundle) => found.bundles.raw.push(bundle),
            Err(error) => found.unreadable.push(error),
        }
        Ok(())
    })?;
    Ok(found)
}

/// Leaves one of the backups of each session, and none of a session that was trashed from the store. Oldest first.
fn one_copy_each(bundles: impl Iterator<Item = Bundle>, warnings: &mut Vec<Warning>) -> Vec<Bundle> {
    let (backups, mut chosen): (Vec<_>, Vec<_>) = bundles.partition(|bundle| bundle.manifest.backup.is_some());
    let trashed: BTreeSet<_> = chosen.iter().flat_map(|it| &it.manifest.sessions).map(|it| it.id.clone()).collect();
    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    for backup in backups {
        by_id.entry(backup.manifest.sessions[0].id.clone()).or_default().push(backup);
    }
    for (id, mut copies) in by_id {
        if !trashed.contains(&id) {
            chosen.push(copies.remove(fullest(&copies)));
        }
        warnings.extend(copies.iter().map(|copy| {
            let message = format!(
                "another backup of `{id}` may have something that the restored session lacks: `{}`",
                copy.entry().bundle
            );
            Warning::new(WarningCode::BundleKept, message)
        }));
    }
    chosen.sort_by(|a, b| (&a.manifest.run, &a.name).cmp(&(&b.manifest.run, &b.name)));
    chosen
}

/// The place of the last of a session's backups, or of an earlier one that has all of that and more.
fn fullest(copies: &[Bundle]) -> usize {
    let covers = |a: usize, b: usize| covered_by(&copies[a], &copies[b..=b]).is_ok_and(|covered| !covered.is_empty());
    let is_better = |at: usize, best: usize| copies[best].verify().is_err() || (covers(at, best) && !covers(best, at));
    (0..copies.len()).rev().reduce(|best, at| if is_better(at, best) { at } else { best }).unwrap_or_default()
}
