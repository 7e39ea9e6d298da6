//! All that a run needs to carry out the plan of one store.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::OnceLock;

use index_vec::{IndexVec, index_vec};

use super::backups::BackupPlan;
use super::debris::PlannedDebris;
use super::purge::Purge;
use super::tally::Tally;
use crate::policy::{Action, Compact, Fate};
use crate::rows::Size;
use crate::session::{FactSet, SessionIdx};
use crate::sqlite::FileFingerprint;
use crate::sqlite::space::Pages;
use crate::state::holds::EffectiveHolds;
use crate::store::files::claims::FilePlan;
use crate::store::survey::Survey;

pub(crate) struct StorePlan<'a> {
    pub(crate) survey: Survey<'a>,
    /// What was asked of the survey, and so what a recheck must ask.
    pub(crate) facts: FactSet,
    /// The holds to have on record once the gates are passed; `None` for a command that has no say over them.
    pub(crate) holds: Option<EffectiveHolds>,
    pub(crate) fates: IndexVec<SessionIdx, Fate>,
    /// The root of each session's family.
    pub(crate) roots: IndexVec<SessionIdx, SessionIdx>,
    /// The rows that go.
    pub(crate) tally: Tally,
    pub(crate) trims: Vec<(SessionIdx, Size)>,
    pub(crate) files: FilePlan,
    pub(crate) debris: Vec<PlannedDebris<'a>>,
    /// The databases whose WALs are emptied before all else.
    pub(crate) large_wals: Vec<PathBuf>,
    pub(crate) purges: Vec<Purge>,
    pub(crate) backups: BackupPlan,
    /// Whether free pages, the WAL and the search indexes must be rid of what goes.
    pub(crate) erases: bool,
    pub(crate) compact: Compact,
    /// Whether any database is likely to be compacted.
    pub(crate) compacts: bool,
    /// The likely use of each database's pages once the rows have gone.
    pub(crate) pages_after: Vec<Pages>,
    /// The databases before they were read, if they were at rest.
    pub(super) fingerprints: Option<Vec<FileFingerprint>>,
    /// A preview never needs these.
    pub(super) families: OnceLock<IndexVec<FamilyIdx, Family>>,
}

index_vec::define_index_type! {
    /// A family's place in a [`StorePlan`].
    pub(crate) struct FamilyIdx = u32;
}

/// Sessions that leave together.
#[derive(Debug, Default)]
pub(crate) struct Family {
    /// Those for the trash first, and of those the root first.
    pub(crate) leaving: Vec<SessionIdx>,
    /// How many of `leaving` go to the trash.
    pub(crate) trashed: usize,
    /// The members that stay, whose holds and protections bind the others.
    staying: Vec<SessionIdx>,
    /// Leaving sessions of other families that cannot be resumed without this one.
    pub(crate) needed_by: Vec<SessionIdx>,
}

impl Family {
    pub(crate) fn for_trash(&self) -> &[SessionIdx] {
        &self.leaving[..self.trashed]
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = SessionIdx> {
        self.leaving.iter().chain(&self.staying).copied()
    }
}

impl StorePlan<'_> {
    /// Whether any session is archived, trashed, deleted or trimmed.
    pub(crate) fn changes_sessions(&self) -> bool {
        !self.trims.is_empty() || self.fates.iter().any(|fate| *fate != Fate::Keep)
    }

    /// Whether it is certain that nobody has written to the databases since they were planned.
    pub(crate) fn is_undisturbed(&self) -> bool {
        self.fingerprints.is_some() && self.fingerprints == self.survey.store.fingerprints()
    }

    /// The sessions for which `is_chosen` is true of the action, family by family.
    fn grouped(&self, is_chosen: impl Fn(Action) -> bool) -> Vec<Vec<SessionIdx>> {
        let mut chosen: Vec<_> = self.fates.indices().filter(|at| is_chosen(self.fates[*at].action())).collect();
        chosen.sort_by_key(|at| self.roots[*at]);
        chosen.chunk_by(|a, b| self.roots[*a] == self.roots[*b]).map(<[_]>::to_vec).collect()
    }

    /// The sessions to archive, family by family.
    pub(crate) fn archives(&self) -> Vec<Vec<SessionIdx>> {
        self.grouped(|action| action == Action::Archive)
    }

    /// The families that lose sessions. One that needs another comes before it.
    pub(crate) fn families(&self) -> &IndexVec<FamilyIdx, Family> {
        self.families.get_or_init(|| self.gather_families())
    }

    fn gather_families(&self) -> IndexVec<FamilyIdx, Family> {
        let sessions = &self.survey.inventory.sessions;
        let roots = &self.roots;
        let action = |at: SessionIdx| self.fates[at].action();
        let family_of = |mut leaving: Vec<SessionIdx>| {
            leaving.sort_by_key(|at| (action(*at) != Action::Trash, *at != roots[*at]));
            let trashed = leaving.partition_point(|at| action(*at) == Action::Trash);
            Family { leaving, trashed, ..Family::default() }
        };
        let mut families: IndexVec<FamilyIdx, _> = self.grouped(Action::removes).into_iter().map(family_of).collect();
        let mut by_root: IndexVec<SessionIdx, _> = index_vec![None; sessions.len()];
        for (place, family) in families.iter_enumerated() {
            by_root[roots[family.leaving[0]]] = Some(place);
        }

        for (at, session) in self.survey.inventory.indexed() {
            if let Some(place) = by_root[roots[at]].filter(|_| !action(at).removes()) {
                families[place].staying.push(at);
            }
            let bases = session.bases().filter_map(|base| self.survey.position(base));
            for base in bases.filter(|base| action(*base).removes() && roots[*base] != roots[at]) {
                if let Some(place) = by_root[roots[base]] {
                    families[place].needed_by.push(at);
                }
            }
        }
        if families.iter().any(|family| !family.needed_by.is_empty()) {
            // A fork begins after its base.
            families.sort_by_key(|family| Reverse(sessions[roots[family.leaving[0]]].created.known().copied()));
        } else if self.erases {
            // A row that goes with the erasure of its last holder must still have the holders that are not erased.
            families
                .sort_by_key(|family| family.leaving.iter().any(|at| self.fates[*at] != Fate::Delete { erase: true }));
        }
        families
    }
}
