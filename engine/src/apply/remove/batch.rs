//! The families of one transaction, and the checks that they are still as planned.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashSet;

use super::Removal;
use crate::apply::Outcome;
use crate::apply::batches::Setback;
use crate::apply::recheck::{CHANGED, Recheck};
use crate::plan::{Family, Work};
use crate::store::files::aside::have_writers;
use crate::store::files::locks::Exclusion;
use crate::store::files::{Found, Remover};
use crate::store::rows::marks::{Marks, Owner};
use crate::store::rows::sizes::Size;

/// A session's owner number is its place in `sessions`.
#[derive(Default)]
pub(super) struct Batch<'a> {
    pub(super) families: Vec<Member<'a>>,
    sessions: Vec<usize>,
    /// The sessions, and the rest of their families.
    kin: Vec<usize>,
    /// Whether rows that belong to nobody go with it.
    pub(super) takes_orphans: bool,
}

/// A family in a batch.
pub(super) struct Member<'a> {
    /// Where it is in the list that is worked through.
    pub(super) item: usize,
    /// Where it is in the plan.
    pub(super) place: usize,
    pub(super) family: &'a Family,
    /// The owner numbers of its leaving sessions.
    pub(super) owners: Range<Owner>,
}

/// A batch's rows, marked and found to be as planned.
pub(super) struct Marked<'a> {
    /// One for each database.
    pub(super) marks: Vec<Marks<'a>>,
    pub(super) sizes: Vec<Vec<Size>>,
    /// Each database's version when they were marked.
    pub(super) versions: Vec<i64>,
    pub(super) recheck: Recheck,
}

impl<'a> Batch<'a> {
    /// The families at these places in the plan, each after its place in the list that is worked through.
    pub(super) fn of(work: &'a Work, places: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut batch = Self::default();
        for (item, place) in places {
            let family = &work.families()[place];
            let first = batch.sessions.len() as Owner;
            batch.sessions.extend(&family.leaving);
            batch.kin.extend(family.members());
            batch.families.push(Member { item, place, family, owners: first..batch.sessions.len() as Owner });
        }
        batch
    }

    /// Sets back each family for which `is_affected` is true.
    fn expect_none(&self, why: &str, is_affected: impl Fn(&Member) -> bool) -> Result<(), Setback> {
        let affected = self.families.iter().filter(|member| is_affected(member));
        Setback::unless_empty(affected.map(|member| (member.item, why.to_owned())).collect())
    }

    /// Sets back each family that has a member among `sessions`.
    fn expect_untouched(&self, why: &str, sessions: &BTreeSet<usize>) -> Result<(), Setback> {
        self.expect_none(why, |member| !sessions.is_empty() && member.family.members().any(|at| sessions.contains(&at)))
    }
}

impl<'a> Removal<'a> {
    /// Keeps the agent from loading the batch's sessions, where it has locks for that.
    pub(super) fn exclude_agent(&self, batch: &Batch) -> Result<Option<Exclusion<'a>>, Setback> {
        let survey = &self.work.survey;
        let Some(lock) = &survey.store.layout.lock else { return Ok(None) };
        // A parent that is loaded does not need the subagents that it has closed.
        let is_closed = |at: &usize| survey.inventory.sessions[*at].is_closed_by_parent();
        let concerned = batch.families.iter().flat_map(|Member { family, .. }| {
            if family.leaving.iter().all(is_closed) { family.leaving.clone() } else { family.members().collect() }
        });
        let ids: Vec<_> = concerned.map(|at| survey.id(at)).collect();
        let (exclusion, loaded) = lock.exclude(&self.site.state.data, &ids)?;
        let loaded = loaded.iter().filter_map(|id| survey.position(id)).collect();
        batch.expect_untouched("a running process has loaded it", &loaded).map(|()| exclusion)
    }

    /// Checks what lies outside the databases.
    pub(super) fn screen(&self, batch: &Batch, outcome: &Outcome) -> Result<(), Setback> {
        let work = self.work;
        let data = &self.site.state.data;
        batch.expect_untouched("the agent is now using it", &work.newly_signalled(&batch.kin, self.site.host))?;

        let mut changed = work.survey.newly_touched(data)?;
        // With no database, files are checked as they are removed.
        if !self.writer.databases.is_empty() {
            let mut remover = Remover::new(data);
            for &session in &batch.sessions {
                for at in self.own_files(&[session]) {
                    if remover.inspect(&work.files.going[at].file)? == Found::Changed {
                        changed.insert(session);
                    }
                }
            }
            let own = batch.sessions.iter().flat_map(|session| {
                self.own_files(&[*session]).map(|at| (*session, &work.files.going[at].file)).collect::<Vec<_>>()
            });
            let (sessions, places): (Vec<_>, Vec<_>) =
                own.filter(|(_, file)| file.shows_activity).map(|(session, file)| (session, &file.place)).unzip();
            let written = sessions.into_iter().zip(have_writers(data, &places)?).filter(|(_, has_writer)| *has_writer);
            batch.expect_untouched(
                "a process has its transcript open",
                &written.map(|(session, _)| session).collect(),
            )?;
        }
        batch.expect_untouched(CHANGED, &changed)?;

        if batch.families.iter().all(|member| member.family.needed_by.is_empty()) {
            return Ok(());
        }
        let leaving: HashSet<_> = batch.sessions.iter().collect();
        let stays = |at| !leaving.contains(&at) && !outcome.removed.contains(&at);
        batch.expect_none("a session that needs it has not gone", |member| {
            member.family.needed_by.iter().copied().any(stays)
        })
    }

    /// Marks the batch's rows, unless a family has changed or grown.
    pub(super) fn mark(&self, batch: &Batch) -> Result<Marked<'a>, Setback> {
        let work = self.work;
        let databases = &self.writer.databases;
        let recheck = work.recheck(databases, &batch.kin, &batch.sessions)?;
        let mut marked = Marked { marks: Vec::new(), sizes: Vec::new(), versions: Vec::new(), recheck };
        for database in databases {
            let ids_of = |(at, owner): (&usize, Owner)| work.survey.ids_in(database, *at).map(move |id| (owner, id));
            let marks = Marks::new(database, batch.sessions.iter().zip(0..).flat_map(ids_of), batch.takes_orphans)?;
            let blocked = marks.blocked()?.into_iter().map(|(owner, _)| batch.sessions[owner as usize]);
            marked.recheck.changed.extend(blocked);
            marked.versions.push(database.db.version()?);
            marked.marks.push(marks);
        }
        batch.expect_untouched(CHANGED, &marked.recheck.changed)?;

        // Measuring reads every row again, and the plan has done that.
        let is_whole_plan = batch.families.len() == work.families().len()
            && marked.marks.iter().map(|marks| marks.orphans).sum::<u64>() == work.tally.orphans;
        if is_whole_plan && !batch.families.is_empty() && work.is_undisturbed() {
            return Ok(Marked { sizes: work.tally.nodes.clone(), ..marked });
        }
        let mut sizes = vec![Size::default(); batch.sessions.len()];
        marked.sizes = marked.marks.iter().map(|marks| marks.measure(&mut sizes)).collect::<Result<_, _>>()?;
        batch.expect_none(CHANGED, |Member { family, owners, .. }| {
            let now: Size = owners.clone().map(|owner| sizes[owner as usize]).sum();
            let planned: Size = family.leaving.iter().map(|at| work.tally.sessions[*at]).sum();
            now.rows > planned.rows || now.bytes > planned.bytes
        })?;
        Ok(marked)
    }
}
