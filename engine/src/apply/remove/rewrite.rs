//! When most of an idle database goes, copying what stays and writing that back beats deleting and then compacting.

use super::batch::Batch;
use super::{Pending, Removal};
use crate::apply::Outcome;
use crate::apply::batches::Setback;
use crate::apply::writer::Pace;
use crate::error::{Error, Result};
use crate::plan::space::reason_to_wait;
use crate::state::journal::Entry;
use crate::store::files::locks::lacks_descriptors;
use crate::store::rows::Database;
use crate::store::rows::compact::{Scratch, WriteBack};
use crate::store::rows::survivors::Survivors;

/// Below this share of a database, deleting in place and compacting is faster.
const WORTH_A_REWRITE: f64 = 0.35;

/// A rewrite has a fixed cost that a small database does not repay.
const SMALLEST: u64 = 256 << 10;

impl<'a> Removal<'a> {
    /// Removes and trims the whole plan in one commit that also compacts. False if it must be done in place.
    pub(in crate::apply) fn rewrite(&self, outcome: &mut Outcome) -> Result<bool> {
        let Some(database) = self.database_to_rewrite()? else { return Ok(false) };
        let mut batch = Batch::of(self.work, (0..self.work.families().len()).enumerate());
        batch.takes_orphans = self.work.tally.orphans > 0;
        match self.attempt(&batch, outcome, |pending| self.write_survivors(database, pending)) {
            Ok(()) => {}
            Err(Setback::Failed(error)) if lacks_descriptors(&error) => return Ok(false),
            Err(Setback::Failed(error)) if !matches!(error, Error::Interrupted | Error::NoRoom(_)) => {
                return Err(error);
            }
            Err(_) => return Ok(false),
        }
        if let Some(trimmable) = database.trimmable().filter(|_| !self.work.trims.is_empty()) {
            let size = self.work.trims.iter().map(|(_, size)| *size).sum();
            outcome.tally.add_rows(database.label(&trimmable.table.name), size);
            outcome.trimmed.extend(self.work.trims.iter().map(|(at, _)| at));
        }
        Ok(true)
    }

    fn database_to_rewrite(&self) -> Result<Option<&'a Database>> {
        let (work, writer) = (self.work, self.writer);
        let ([database], [after]) = (&writer.databases[..], &work.pages_after[..]) else { return Ok(None) };
        let staying = after.total - after.free;
        let before = database.db.pages()?;
        let used = before.total - before.free;
        let bundles: u64 =
            work.families().iter().filter(|family| family.trashed > 0).map(|family| self.weigh(family)).sum();
        let journal = if database.db.is_wal()? { staying } else { before.total };
        let pays = used >= SMALLEST && staying as f64 <= used as f64 * (1.0 - WORTH_A_REWRITE);
        // The size of what stays is an estimate, hence the margin.
        let fits = (staying + journal) * 2 + bundles <= writer.room()?;
        let compacts = reason_to_wait(*after, work.compact, work.erases, !writer.is_idle()).is_none();
        Ok((database.is_primary() && pays && fits && compacts).then_some(database))
    }

    fn write_survivors(&self, database: &Database, pending: &mut Pending) -> Result<(), Setback> {
        let work = self.work;
        let writer = self.writer;
        let host = self.site.host;
        let write_back = WriteBack::prepare(database.db.path(), host)?;
        let trimmed: Vec<_> = work.trims.iter().map(|(at, _)| *at).collect();
        let is_as_marked = writer.versions()? == pending.marked.versions
            && work.recheck(&writer.databases, &trimmed, &[])?.changed.is_empty()
            && work.newly_signalled(&trimmed, host).is_empty();
        let trimmable = database.trimmable().filter(|_| !trimmed.is_empty());
        let survivors = Survivors::of(&pending.marked.marks[0], trimmable.as_ref())?;
        let survivors = survivors.filter(|_| is_as_marked).ok_or(Setback::Split)?;
        trimmable.iter().try_for_each(|table| table.select(trimmed.iter().map(|at| (0, work.survey.id(*at)))))?;
        if survivors.has_guards() {
            writer.turn(Pace::Idle, |turn| turn.change(|| survivors.try_guards())).map_err(|error| match error {
                Error::Invalid(_) => Setback::Split,
                error => error.into(),
            })?;
        }

        let folder = self.site.state.make_folder()?;
        let limit = writer.limit(Pace::Idle);
        let copy = Scratch::new(&folder, host)?;
        host.monitor.progress("Copying what stays", 0, 0);
        // Whatever the copy cannot manage, such as a very large row, deleting in place can.
        survivors.copy_into(&copy, &limit, host).map_err(|_| Setback::Split)?;
        pending.note(write_back.run(&copy, limit, host, |limit| writer.await_health(limit)))?;
        database.accept_own_rewrite();
        Ok(self.site.journal(&Entry::Committed)?)
    }
}
