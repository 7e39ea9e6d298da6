//! Narrows a new plan to what a saved one also does.

use std::collections::BTreeSet;
use std::path::Path;

use super::LocatedStore;

use crate::decide::Verdicts;
use crate::policy::{Action, Fate};
use crate::report::{HoldEnd, SessionReport, StoreReport};
use crate::session::{Inventory, Session};
use crate::state::trash::Bundle;
use crate::store::files::claims::{FilePlan, LeftBehind, PlannedFile, RemovalReason};

pub(super) const REASON: &str = "the saved plan does not include it";

/// What the saved plan says about one store; nothing, if it did not find the store.
pub(super) struct Overlap<'a> {
    /// With no saved plan, everything overlaps.
    is_whole: bool,
    sessions: foldhash::HashMap<&'a str, &'a SessionReport>,
    files: BTreeSet<&'a str>,
    purges: BTreeSet<&'a str>,
    /// Each backup that moves to the trash, with its fate.
    trashed_backups: foldhash::HashMap<&'a str, Fate>,
    shortened_holds: Vec<&'a HoldEnd>,
}

impl<'a> Overlap<'a> {
    pub(super) fn new(saved: Option<&'a [StoreReport]>, located: &LocatedStore) -> Self {
        let path = located.store.path().to_string_lossy();
        let is_whole = saved.is_none();
        let saved =
            || saved.into_iter().flatten().filter(|store| store.path == path && store.kind == located.spec.kind);
        Self {
            is_whole,
            sessions: saved().flat_map(|store| &store.sessions).map(|session| (&*session.id, session)).collect(),
            files: saved().flat_map(|store| &store.files).map(|file| &*file.path).collect(),
            purges: saved().flat_map(|store| &store.purges).map(|bundle| &*bundle.bundle).collect(),
            trashed_backups: saved()
                .flat_map(|store| &store.trashed_backups)
                .map(|it| (&*it.bundle, Fate::Trash { grace: it.purge.map(|end| end.duration_since(it.trashed)) }))
                .collect(),
            shortened_holds: saved().flat_map(|store| &store.shortened_holds).collect(),
        }
    }

    /// Whether the saved plan has this action for a session, with no longer a grace and no less erasure, and
    /// has seen its last use.
    pub(super) fn agrees(&self, session: &Session, fate: Fate) -> bool {
        let covers = |saved: Fate| {
            saved.action() == fate.action() && saved.strength() >= fate.strength() && !saved.outlasts(fate)
        };
        let is_unused = |saved: &SessionReport| session.updated.known().copied() <= saved.updated;
        self.is_whole || self.sessions.get(&*session.id).is_some_and(|saved| covers(saved.fate()) && is_unused(saved))
    }

    /// A hold whose end has been moved since the plan was saved keeps that end.
    pub(super) fn shortens(&self, hold: &HoldEnd) -> bool {
        self.is_whole || self.shortened_holds.contains(&hold)
    }

    pub(super) fn trims(&self, id: &str) -> bool {
        self.is_whole || self.sessions.get(id).is_some_and(|saved| saved.trimmed)
    }

    pub(super) fn removes_file(&self, path: &Path) -> bool {
        self.is_whole || self.files.contains(&*path.to_string_lossy())
    }

    pub(super) fn purges(&self, bundle: &Bundle) -> bool {
        self.is_whole || self.purges.contains(&*bundle.entry().bundle)
    }

    /// Whether the saved plan does the same to a stand-in, and would keep it in the trash no longer.
    pub(super) fn removes_backup(&self, backup: &Bundle, fate: Fate) -> bool {
        if self.is_whole || fate.action() != Action::Trash {
            return self.purges(backup);
        }
        self.trashed_backups.get(&*backup.entry().bundle).is_some_and(|saved| !saved.outlasts(fate))
    }

    /// Blocks every family but those that leave just as saved, and says whether that changes any verdict.
    pub(super) fn block_the_rest(&self, inventory: &mut Inventory, verdicts: &Verdicts) -> bool {
        if self.is_whole {
            return false;
        }
        let mut as_saved = BTreeSet::new();
        let mut otherwise = BTreeSet::new();
        for (session, verdict) in
            inventory.sessions.iter().zip(&verdicts.sessions).filter(|(_, verdict)| verdict.fate.action().removes())
        {
            if self.agrees(session, verdict.fate) {
                as_saved.insert(verdict.family);
            } else {
                otherwise.insert(verdict.family);
            }
        }
        // Those that stay are blocked too, or a size budget would take them instead, one round at a time.
        let may_leave = |family| as_saved.contains(family) && !otherwise.contains(family);
        for (session, verdict) in inventory.sessions.iter_mut().zip(&verdicts.sessions) {
            if !otherwise.is_empty() && !may_leave(&verdict.family) {
                session.blocked.get_or_insert_with(|| REASON.into());
            }
        }
        !otherwise.is_empty()
    }

    /// Leaves files that the saved plan did not list to a later run, unless they are a leaving session's own.
    pub(super) fn narrow_files(&self, files: &mut FilePlan, data: &Path) {
        let is_new = |planned: &mut PlannedFile| {
            !self.is_whole
                && !matches!(planned.why, RemovalReason::Owned(_))
                && !self.removes_file(&planned.file.place.absolute(data))
        };
        for planned in files.planned.raw.extract_if(.., is_new) {
            if let RemovalReason::Shared { claims, bundled_by, .. } = planned.why {
                files.left_behind.extend(bundled_by.into_iter().flat_map(|session| {
                    claims.iter().map(move |claim| LeftBehind { session, claim: claim.clone(), only_keeps: false })
                }));
                files.pending.claims.extend(claims);
            }
        }
    }
}
