//! Giving free pages back to the disk: how many there will be, and the ways to do it.
//!
//! | way | when |
//! |---|---|
//! | [`compact`]: copy the database, and write the copy back | After rows were deleted in place, and in `optimize`. |
//! | [`survivors`]: copy only the rows that stay, and write that back | In place of deleting, where most rows go. |
//! | [`via`]: copy it to another disk, and overwrite its file | Where its own disk has no room for a copy. |
//! | [`hollow()`]: punch holes where they are | Where its disk has no free block, to make room for the others. |

use std::collections::BTreeMap;

use self::compact::{ScratchDatabase, WriteBack};
use self::survivors::Survivors;
use super::footprint::Footprint;
use super::footprint::trim::Trimmable;

use super::watchdog::Watchdog;
use super::{Database, TxBudget, Writer};
use crate::error::{Error, Result};
use crate::fs::dir::Dir;
use crate::rows::Size;

mod compact;
mod hollow;
mod survivors;
pub(crate) mod via;

pub(crate) use hollow::hollow;

/// Enough rows of each table to tell how much of a file is indexes and slack.
const SAMPLE: u64 = 500;

/// How the pages of a database are used, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pages {
    pub(crate) total: u64,
    pub(crate) free: u64,
}

impl Pages {
    pub(crate) fn used(self) -> u64 {
        self.total - self.free
    }
}

/// The likely pages of a database once it has lost these rows, by the label of their table.
pub(super) fn estimate(database: &Database, lost: &BTreeMap<String, Size>) -> Result<Pages> {
    let pages = database.db.pages()?;
    let tables = || database.schema.tables.iter().map(|table| &**table);
    let lost: u64 = tables().filter_map(|table| lost.get(&database.label(&table.name))).map(|size| size.bytes).sum();
    if lost == 0 {
        return Ok(pages);
    }
    let values: u64 = database.sizes(tables(), Some(SAMPLE), None)?.iter().map(|table| table.size.bytes).sum();
    // A table or an index keeps its first page, however empty.
    let roots = "SELECT count(*) * (SELECT page_size FROM pragma_page_size) FROM sqlite_schema WHERE rootpage > 0";
    let share = lost as f64 / values.max(lost) as f64;
    let freed = share * pages.used().saturating_sub(database.db.value(roots)?) as f64;
    Ok(Pages { free: pages.free + freed as u64, ..pages })
}

/// Merges a database's search indexes and compacts it, with a copy in `folder`. It is interrupted if an agent arrives.
/// Gives the indexes that may still have erased words.
pub(crate) fn compact(writer: &Writer, database: &Database, folder: &Dir, erases: bool) -> Result<Vec<String>> {
    let (host, db) = (writer.host, &database.db);
    writer.await_health(&mut Watchdog::when_cancelled(host))?;
    let mut in_doubt = Vec::new();
    if !database.schema.search_indexes.is_empty() || database.schema.has_samples {
        in_doubt = writer.transaction(TxBudget::Idle, |tx| {
            let in_doubt = tx.change(|| database.merge_indexes(db, erases))?;
            tx.commit(database).map(|()| in_doubt)
        })?;
    }
    let write_back = WriteBack::prepare(db.path(), host)?;
    let copy = ScratchDatabase::new(folder, host)?;
    writer.watchdog(TxBudget::Idle).enforce([db], || copy.fill_from(db))?;
    let written = write_back.run(&copy, writer.watchdog(TxBudget::Idle), host, |_| Ok(()));
    drop(copy);
    let written = written.inspect(|()| database.accept_own_rewrite());
    let is_emptied = db.empty_wal()?;
    written.and(if is_emptied { Ok(in_doubt) } else { Err(Error::Interrupted) })
}

/// Removes a footprint and the selected rows of `trimmed` in one commit, which also compacts the database.
///
/// `is_as_planned` is asked once no write can go unnoticed any more. The result is that of the commit; `None` means
/// that nothing was changed, and that the rows must be deleted in place.
pub(crate) fn rewrite(
    writer: &Writer,
    footprint: &Footprint,
    trimmed: Option<&Trimmable>,
    folder: &Dir,
    is_as_planned: impl FnOnce() -> Result<bool>,
) -> Result<Option<Result<()>>> {
    let (host, database) = (writer.host, footprint.database);
    let write_back = WriteBack::prepare(database.db.path(), host)?;
    let survivors = if is_as_planned()? { Survivors::of(footprint, trimmed)? } else { None };
    let Some(survivors) = survivors else { return Ok(None) };
    if survivors.has_guards() {
        match writer.transaction(TxBudget::Idle, |tx| tx.change(|| survivors.try_guards())) {
            Err(Error::SideEffect(_)) => return Ok(None),
            tried => tried?,
        }
    }
    let watchdog = writer.watchdog(TxBudget::Idle);
    let copy = ScratchDatabase::new(folder, host)?;
    host.monitor.progress("Copying what stays", 0, 0);
    // Whatever the copy cannot manage, such as a very large row, deleting in place can.
    let Ok(()) = survivors.copy_into(&copy, &watchdog, host) else { return Ok(None) };
    let committed = write_back.run(&copy, watchdog, host, |watchdog| writer.await_health(watchdog));
    Ok(Some(committed.inspect(|()| database.accept_own_rewrite())))
}

/// Removes the copies that a killed run has left in `folder`.
pub(crate) fn discard_copies(folder: &Dir) -> Result<()> {
    ScratchDatabase::discard(folder)
}
