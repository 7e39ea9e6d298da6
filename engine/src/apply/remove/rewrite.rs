//! When most of an idle database goes, copying what stays and writing that back beats deleting and then compacting.

use super::batch::Batch;
use super::{PendingBatch, Removal};
use crate::apply::Progress;
use crate::apply::retry::BatchError;
use crate::database::Footprint;
use crate::error::{Error, Result};
use crate::fs::platform::lacks_descriptors;
use crate::plan::space::reason_to_wait;
use crate::sqlite::{Database, Writer, space};
use crate::state::journal::JournalLine;

/// Below this share of a database, deleting in place and compacting is faster.
const WORTH_A_REWRITE: f64 = 0.35;

/// A rewrite has a fixed cost that a small database does not repay.
const SMALLEST: u64 = 256 << 10;

impl<'a> Removal<'a> {
    /// Removes and trims the whole plan in one commit that also compacts. False if it must be done in place.
    pub(in crate::apply) fn rewrite(&self, progress: &mut Progress) -> Result<bool> {
        let Some(writer) = self.writer.files() else { return Ok(false) };
        let Some(database) = self.database_to_rewrite(writer)? else { return Ok(false) };
        let mut batch = Batch::of(self.plan, self.plan.families().indices());
        batch.takes_orphans = self.plan.tally.orphans > 0;
        match self.attempt(&batch, progress, |pending| self.write_survivors(writer, database, pending)) {
            Ok(()) => {}
            Err(BatchError::Failed(error)) if lacks_descriptors(&error) => return Ok(false),
            Err(BatchError::Failed(error)) if !matches!(error, Error::Interrupted | Error::NoRoom(_)) => {
                return Err(error);
            }
            Err(_) => return self.discard_bundles([], progress).map(|()| false),
        }
        for (label, size) in &self.plan.tally.trimmed {
            progress.tally.add_rows(label.clone(), *size);
        }
        progress.trimmed.extend(self.plan.trims.iter().map(|(at, _)| at));
        Ok(true)
    }

    fn database_to_rewrite(&self, writer: &'a Writer) -> Result<Option<&'a Database>> {
        let plan = self.plan;
        let ([database], [after]) = (&writer.databases[..], &plan.pages_after[..]) else { return Ok(None) };
        let before = database.pages()?;
        let (used, staying) = (before.used(), after.used());
        let bundles: u64 =
            plan.families().iter().filter(|family| family.trashed > 0).map(|family| self.weigh(family)).sum();

        let pays = used >= SMALLEST && staying as f64 <= used as f64 * (1.0 - WORTH_A_REWRITE);
        // The size of what stays is an estimate, hence the margin.
        let fits = database.room_to_compact(*after)? * 2 + bundles <= writer.room()?;
        let compacts = reason_to_wait(*after, plan.compact, plan.erases, !writer.is_idle()).is_none();
        Ok((database.is_primary() && pays && fits && compacts).then_some(&**database))
    }

    fn write_survivors(
        &self,
        writer: &Writer,
        database: &Database,
        pending: &mut PendingBatch,
    ) -> Result<(), BatchError> {
        let plan = self.plan;
        let [Footprint::Sqlite(footprint)] = &pending.marked.footprint[..] else { return Err(BatchError::Split) };
        let trimmed: Vec<_> = plan.trims.iter().map(|(at, _)| *at).collect();
        let trimmable = database.trimmable().filter(|_| !trimmed.is_empty());
        trimmable.iter().try_for_each(|table| table.select(trimmed.iter().map(|at| (0, plan.survey.id(*at)))))?;
        let is_as_planned = || {
            Ok(writer.versions()? == pending.marked.versions
                && plan.recheck(&self.writer.databases, &trimmed, &[])?.changed.is_empty()
                && plan.newly_signalled(&trimmed, writer.host).is_empty())
        };
        let folder = self.store_run.state.make_folder()?;
        let committed = space::rewrite(writer, footprint, trimmable.as_ref(), &folder, is_as_planned)?;
        pending.note(committed.ok_or(BatchError::Split)?)?;
        Ok(self.store_run.journal(&JournalLine::Committed)?)
    }
}
