//! The families of one transaction, and the checks that they are still as planned.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashSet;

use super::Removal;
use crate::apply::Progress;
use crate::apply::recheck::{CHANGED, Recheck};
use crate::apply::retry::BatchError;
use crate::database::Footprint;
use crate::database::WriteTx;
use crate::plan::{Family, FamilyIdx, StorePlan};
use crate::policy::Fate;
use crate::postgres;
use crate::rows::Size;
use crate::session::SessionIdx;
use crate::sql::LOCKED;
use crate::sql::OwnerNumber;
use crate::sqlite;
use crate::store::files::aside::have_writers;
use crate::store::files::locks::Exclusion;
use crate::store::files::{FileState, Remover};

/// A session's owner number is its place in `sessions`.
#[derive(Default)]
pub(super) struct Batch<'a> {
    pub(super) families: Vec<Member<'a>>,
    sessions: Vec<SessionIdx>,
    /// The sessions, and the rest of their families.
    relatives: Vec<SessionIdx>,
    /// Whether rows that belong to nobody go with it.
    pub(super) takes_orphans: bool,
}

/// A family in a batch.
pub(super) struct Member<'a> {
    /// Where it is in the plan.
    pub(super) place: FamilyIdx,
    pub(super) family: &'a Family,
    /// The owner numbers of its leaving sessions.
    pub(super) owners: Range<OwnerNumber>,
}

/// A batch's rows, marked and found to be as planned.
pub(super) struct Marked<'a> {
    /// One for each database.
    pub(super) footprint: Vec<Footprint<'a>>,
    pub(super) sizes: Vec<Vec<Size>>,
    /// The version of each database that is a file, when they were marked.
    pub(super) versions: Vec<i64>,
    pub(super) recheck: Recheck,
}

impl<'a> Batch<'a> {
    /// The families at these places in the plan.
    pub(super) fn of(plan: &'a StorePlan, places: impl IntoIterator<Item = FamilyIdx>) -> Self {
        let mut batch = Self::default();
        for place in places {
            let family = &plan.families()[place];
            let first = batch.sessions.len() as OwnerNumber;
            batch.sessions.extend(&family.leaving);
            batch.relatives.extend(family.members());
            batch.families.push(Member { place, family, owners: first..batch.sessions.len() as OwnerNumber });
        }
        batch
    }

    /// Sets back each family for which `is_affected` is true.
    fn expect_none(&self, why: &str, is_affected: impl Fn(&Member) -> bool) -> Result<(), BatchError> {
        let affected = self.families.iter().filter(|member| is_affected(member));
        BatchError::unless_empty(affected.map(|member| (member.place, why.to_owned())).collect())
    }

    /// Sets back each family that is larger than planned, by the `sizes` of the owners.
    fn expect_no_growth(&self, plan: &StorePlan, sizes: &[Size]) -> Result<(), BatchError> {
        self.expect_none(CHANGED, |Member { family, owners, .. }| {
            let now: Size = owners.clone().map(|owner| sizes[owner as usize]).sum();
            let planned: Size = family.leaving.iter().map(|at| plan.tally.sessions[*at]).sum();
            now.rows > planned.rows || now.bytes > planned.bytes
        })
    }

    /// Sets back each family that has a member among `sessions`.
    fn expect_untouched(&self, why: &str, sessions: &BTreeSet<SessionIdx>) -> Result<(), BatchError> {
        self.expect_none(why, |member| !sessions.is_empty() && member.family.members().any(|at| sessions.contains(&at)))
    }
}

impl<'a> Removal<'a> {
    /// Keeps the agent from loading the batch's sessions, where it has locks for that.
    pub(super) fn exclude_agent(&self, batch: &Batch) -> Result<Option<Exclusion<'a>>, BatchError> {
        let survey = &self.plan.survey;
        let Some(lock) = &survey.store.layout.lock else { return Ok(None) };
        // A parent that is loaded does not need the subagents that it has closed.
        let is_closed = |at: &SessionIdx| survey.inventory.sessions[*at].is_closed_by_parent();
        let concerned = batch.families.iter().flat_map(|Member { family, .. }| {
            if family.leaving.iter().all(is_closed) { family.leaving.clone() } else { family.members().collect() }
        });
        let ids: Vec<_> = concerned.map(|at| survey.id(at)).collect();
        let (exclusion, loaded) = lock.exclude(&self.store_run.state.data, &ids)?;
        let loaded = loaded.iter().filter_map(|id| survey.position(id)).collect();
        batch.expect_untouched("a running process has loaded it", &loaded).map(|()| exclusion)
    }

    /// Checks what lies outside the databases.
    pub(super) fn screen(&self, batch: &Batch, progress: &Progress) -> Result<(), BatchError> {
        let plan = self.plan;
        let data = &self.store_run.state.data;
        batch.expect_untouched(
            "the agent is now using it",
            &plan.newly_signalled(&batch.relatives, self.store_run.host),
        )?;

        let mut changed = plan.survey.newly_touched(data)?;
        // With no database, files are checked as they are removed.
        if !self.writer.databases.is_empty() {
            let mut remover = Remover::new(data);
            for &session in &batch.sessions {
                for at in self.own_files(&[session]) {
                    if remover.inspect(&plan.files.planned[at].file)? == FileState::Changed {
                        changed.insert(session);
                    }
                }
            }
            let own = batch.sessions.iter().flat_map(|session| {
                self.own_files(&[*session]).map(|at| (*session, &plan.files.planned[at].file)).collect::<Vec<_>>()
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
        let stays = |at| !leaving.contains(&at) && !progress.removed.contains(&at);
        batch.expect_none("a session that needs it has not gone", |member| {
            member.family.needed_by.iter().copied().any(stays)
        })
    }

    /// Locks the batch's sessions in a server, and goes on only if they are still as planned. Their other rows are
    /// compared as they are deleted.
    pub(super) fn lock(&self, batch: &Batch, tx: WriteTx) -> Result<(), BatchError> {
        let survey = &self.plan.survey;
        let locked = tx.lock_sessions(batch.relatives.iter().map(|at| survey.id(*at)))?;
        batch.expect_untouched(LOCKED, &locked.iter().filter_map(|id| survey.position(id)).collect())?;
        let recheck = tx.change(|| self.plan.recheck(&self.writer.databases, &batch.relatives, &batch.sessions))?;
        batch.expect_untouched(CHANGED, &recheck.changed)
    }

    /// Removes the batch's rows from a server, and goes on only if no family had grown. Gives what each node has lost.
    pub(super) fn remove_measuring(
        &self,
        batch: &Batch,
        footprint: &postgres::Footprint,
    ) -> Result<Vec<Size>, BatchError> {
        let mut sizes = vec![Size::default(); batch.sessions.len()];
        let nodes = footprint.remove(&mut sizes)?;
        batch.expect_no_growth(self.plan, &sizes).map(|()| nodes)
    }

    /// Marks the batch's rows, unless a family has changed or grown.
    pub(super) fn mark(&self, batch: &Batch) -> Result<Marked<'a>, BatchError> {
        let plan = self.plan;
        let databases = &self.writer.databases;
        // A server checks and measures under its locks in any case, so only a bundle is a reason to do it now too.
        let is_put_off =
            self.writer.server().is_some() && batch.families.iter().all(|member| member.family.trashed == 0);
        let recheck =
            if is_put_off { Recheck::default() } else { plan.recheck(databases, &batch.relatives, &batch.sessions)? };
        let mut marked = Marked { footprint: Vec::new(), sizes: Vec::new(), versions: Vec::new(), recheck };
        let erased =
            batch.sessions.iter().enumerate().filter(|(_, at)| plan.fates[**at] == Fate::Delete { erase: true });
        let erased: Vec<_> = erased.map(|(owner, _)| owner as OwnerNumber).collect();
        for database in databases {
            let ids_of = |(at, owner): (&SessionIdx, OwnerNumber)| {
                plan.survey.ids_leaving(database, *at).map(move |id| (owner, id))
            };
            let ids = batch.sessions.iter().zip(0..).flat_map(ids_of);
            let footprint = database.footprint_of_removal(ids, batch.takes_orphans, &erased)?;
            let blocked = footprint
                .blocked()?
                .into_iter()
                .flat_map(|blocked| blocked.owners)
                .map(|owner| batch.sessions[owner as usize]);
            marked.recheck.changed.extend(blocked);
            marked.versions.extend(database.file().map(sqlite::Database::version).transpose()?);
            marked.footprint.push(footprint);
        }
        batch.expect_untouched(CHANGED, &marked.recheck.changed)?;
        let orphans: u64 = marked.footprint.iter().map(Footprint::orphans).sum();
        if orphans > plan.tally.orphans {
            return Err(BatchError::Skip(vec![(FamilyIdx::new(0), CHANGED.to_owned())]));
        }
        if is_put_off {
            return Ok(marked);
        }

        // Measuring reads every row again, and the plan has done that.
        let is_whole_plan = batch.families.len() == plan.families().len() && orphans == plan.tally.orphans;
        if is_whole_plan && !batch.families.is_empty() && plan.is_undisturbed() {
            return Ok(Marked { sizes: plan.tally.nodes.clone(), ..marked });
        }
        let mut sizes = vec![Size::default(); batch.sessions.len()];
        marked.sizes =
            marked.footprint.iter().map(|footprint| footprint.measure(&mut sizes)).collect::<Result<_, _>>()?;
        batch.expect_no_growth(plan, &sizes)?;
        Ok(marked)
    }
}
