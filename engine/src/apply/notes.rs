//! What a run leaves in `state.json` for later ones, and when that is forgotten.

use std::path::PathBuf;

use foldhash::HashSet;

use super::{Progress, StoreRun};
use crate::error::Result;
use crate::fs::RawPath;
use crate::fs::probe::can_be_noted;
use crate::plan::{LocatedStore, StorePlan};
use crate::policy::Action;
use crate::session::{Fact, Text};

impl StoreRun<'_> {
    /// Saves what later runs must know, in one write before any delete. With the pending file claims, a run after a
    /// crash can still remove those files; a claim has no effect while its session stays.
    pub(super) fn save_notes(&self, plan: &StorePlan) -> Result<()> {
        let Self { state, host, located: LocatedStore { store, .. }, .. } = self;
        let shared = plan.files.planned.iter().flat_map(|planned| planned.why.claims());
        // What the store is like must not stop a run that is to make room.
        let has_room = state.in_schema().is_some() || host.disk(state.data.path()).is_ok_and(|disk| !disk.is_full());
        let others = store.other_homes.iter().map(|other| other.home.data.clone());
        let others: Vec<_> = others.filter(|it| can_be_noted(it, &store.data)).collect();
        let is_elsewhere =
            |it: &&PathBuf| !it.starts_with(&store.data) && it.is_file() && !store.layout.files.is_empty();
        let guests: Vec<_> = store.guests.iter().filter(is_elsewhere).cloned().collect();
        state.update(host, |file| {
            file.last_run = plan.holds.as_ref().map(|_| host.clock).or(file.last_run);
            let noted = [&mut file.other_homes, &mut file.linked_homes, &mut file.guests];
            for (noted, paths) in noted.into_iter().zip([&others, &store.linked_homes, &guests]) {
                if has_room && !paths.is_empty() {
                    noted.entry(store.layout.name.clone()).or_default().extend(paths.iter().cloned().map(RawPath));
                }
            }
            file.update_channel(&state.channel, |stored| {
                stored.pending.claims.extend(plan.files.pending.claims.iter().chain(shared).cloned());
                stored.pending.roots.extend(plan.files.pending.roots.iter().cloned());
                stored.erasure_pending |= plan.erases && store.database.is_some();
                if has_room {
                    state.note_database(stored);
                    // The disk may have been full when they were found.
                    stored.moved_projects.clone_from(&plan.survey.moved_projects);
                }
                if let Some(had) = plan.survey.schema_had.as_ref().filter(|_| has_room) {
                    stored.schema_had.clone_from(had);
                    state.note_tables(stored);
                }
            });
        })
    }

    /// Leaves the way to the data directory beside a database that lies elsewhere.
    pub(crate) fn record_data_directory(&self) -> Result<()> {
        self.state.record_data_directory(self.host)
    }

    /// A restore's time matters until the session is removed, and where a project has led until its last one is deleted.
    pub(super) fn forget_stale_notes(&self, plan: &StorePlan, progress: &Progress) -> Result<()> {
        // A session that this run has not seen may only be out of sight.
        let stays = |id: &str| plan.survey.position(id).is_none_or(|at| !progress.removed.contains(&at));
        let deserted = self.deserted_projects(plan, progress)?;
        self.state.update_store_state(self.host, |stored| {
            stored.restored.retain(|id, _| stays(id));
            stored.parents.retain(|id, _| stays(id));
            stored.moved_projects.retain(|(old, _)| !deserted.contains(old));
        })
    }

    /// The moved projects whose last session this run is shown to have deleted, counting those in bundles and backups.
    fn deserted_projects(&self, plan: &StorePlan, progress: &Progress) -> Result<HashSet<Text>> {
        let survey = &plan.survey;
        let is_deleted = |at| progress.removed.contains(&at) && plan.fates[at].action() == Action::Delete;
        let moved: HashSet<_> = survey.moved_projects.iter().map(|(old, _)| old).collect();
        let deleted = survey.inventory.indexed().filter(|(at, _)| !moved.is_empty() && is_deleted(*at));
        let mut deserted: HashSet<_> =
            deleted.flat_map(|(_, it)| it.projects()).filter(|it| moved.contains(it)).collect();
        if deserted.is_empty() || !survey.sees_all() {
            return Ok(HashSet::default());
        }
        let backups = self.state.backups()?;
        let shelves = [self.state.trash()?, backups.stand_ins(survey.inventory.sessions.iter().map(|it| &*it.id))];
        if !backups.unreachable.is_empty() || shelves.iter().any(|shelf| !shelf.unreadable.is_empty()) {
            return Ok(HashSet::default());
        }
        let bundled = shelves.iter().flat_map(|shelf| &shelf.bundles).flat_map(|bundle| &bundle.manifest.sessions);
        for session in survey.inventory.indexed().filter(|(at, _)| !is_deleted(*at)).map(|it| it.1).chain(bundled) {
            if session.project == Fact::Unknown {
                return Ok(HashSet::default());
            }
            session.projects().for_each(|project| _ = deserted.remove(&project));
        }
        Ok(deserted)
    }
}
