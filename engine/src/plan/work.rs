//! All that a run needs to carry out the plan of one store. Sessions are named by their places in the survey.

use std::cmp::Reverse;
use std::sync::OnceLock;

use super::purge::Purge;
use super::tally::Tally;
use crate::policy::{Action, Compact, Fate};
use crate::session::FactSet;
use crate::state::holds::Binding;

use crate::store::company::Stillness;
use crate::store::files::claims::FilePlan;
use crate::store::rows::sizes::Size;
use crate::store::sqlite::Pages;
use crate::store::survey::Survey;

pub(crate) struct Work<'a> {
    pub(crate) survey: Survey<'a>,
    /// What was asked of the survey, and so what a recheck must ask.
    pub(crate) facts: FactSet,
    /// The holds to have on record once the gates are passed; `None` for a command that has no say over them.
    pub(crate) holds: Option<Binding>,
    pub(crate) fates: Vec<Fate>,
    /// The root of each session's family.
    pub(super) roots: Vec<usize>,
    /// The rows that go.
    pub(crate) tally: Tally,
    pub(crate) trims: Vec<(usize, Size)>,
    pub(crate) files: FilePlan,
    pub(crate) purges: Vec<Purge>,
    /// Whether free pages, the WAL and the search indexes must be rid of what goes.
    pub(crate) erases: bool,
    pub(crate) compact: Compact,
    /// The likely use of each database's pages once the rows have gone.
    pub(crate) pages_after: Vec<Pages>,
    /// The databases before they were read, if they were at rest.
    pub(super) stillness: Option<Vec<Stillness>>,
    /// A preview never needs these.
    pub(super) families: OnceLock<Vec<Family>>,
}

/// Sessions that leave together.
#[derive(Debug, Default)]
pub(crate) struct Family {
    /// Those for the trash first, and of those the root first.
    pub(crate) leaving: Vec<usize>,
    /// How many of `leaving` go to the trash.
    pub(crate) trashed: usize,
    /// The members that stay, whose holds and protections bind the others.
    staying: Vec<usize>,
    /// Leaving sessions of other families that cannot be resumed without this one.
    pub(crate) needed_by: Vec<usize>,
}

impl Family {
    pub(crate) fn for_trash(&self) -> &[usize] {
        &self.leaving[..self.trashed]
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = usize> {
        self.leaving.iter().chain(&self.staying).copied()
    }
}

impl Work<'_> {
    /// Whether any session is archived, trashed, deleted or trimmed.
    pub(crate) fn changes_sessions(&self) -> bool {
        !self.trims.is_empty() || self.fates.iter().any(|fate| *fate != Fate::Keep)
    }

    /// Whether it is certain that nobody has written to the databases since they were planned.
    pub(crate) fn is_undisturbed(&self) -> bool {
        self.stillness.is_some() && self.stillness == self.survey.store.stillness()
    }

    /// The sessions for which `is_chosen` is true of the action, family by family.
    fn grouped(&self, is_chosen: impl Fn(Action) -> bool) -> Vec<Vec<usize>> {
        let mut chosen: Vec<_> = (0..self.fates.len()).filter(|at| is_chosen(self.fates[*at].action())).collect();
        chosen.sort_by_key(|at| self.roots[*at]);
        chosen.chunk_by(|a, b| self.roots[*a] == self.roots[*b]).map(<[_]>::to_vec).collect()
    }

    /// The sessions to archive, family by family.
    pub(crate) fn archives(&self) -> Vec<Vec<usize>> {
        self.grouped(|action| action == Action::Archive)
    }

    /// The families that lose sessions. One that needs another comes before it.
    pub(crate) fn families(&self) -> &[Family] {
        self.families.get_or_init(|| self.gather_families())
    }

    fn gather_families(&self) -> Vec<Family> {
        let sessions = &self.survey.inventory.sessions;
        let roots = &self.roots;
        let action = |at: usize| self.fates[at].action();
        let family_of = |mut leaving: Vec<usize>| {
            leaving.sort_by_key(|at| (action(*at) != Action::Trash, *at != roots[*at]));
            let trashed = leaving.partition_point(|at| action(*at) == Action::Trash);
            Family { leaving, trashed, ..Family::default() }
        };
        let mut families: Vec<_> = self.grouped(Action::removes).into_iter().map(family_of).collect();
        let mut by_root = vec![None; sessions.len()];
        for (place, family) in families.iter().enumerate() {
            by_root[roots[family.leaving[0]]] = Some(place);
        }

        for (at, session) in sessions.iter().enumerate() {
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
        }
        families
    }
}
