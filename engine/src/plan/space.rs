//! Whether a database is compacted, and what that is likely to return.

use std::path::Path;

use super::tally::Tally;
use crate::error::Result;
use crate::host::Host;
use crate::policy::Compact;
use crate::report::{Compacted, StoreReport};
use crate::store::rows::Database;
use crate::store::sqlite::{Db, Pages};
use crate::warning::Warning;

/// Enough rows of each table to tell how much of a file is indexes and slack.
const SAMPLE: u64 = 500;

pub(crate) const IN_USE: &str = "an agent has the database open; stop it, then run `retain optimize`";

const NO_ROOM: &str = "the disk has too little free space for compacting; `retain optimize --via DIR` uses another";

/// The most that retain leaves free on a disk.
const RESERVE: u64 = 64 << 20;

/// The bytes that must stay free on the disk of `folder`.
pub(crate) fn reserve(folder: &Path, host: &Host) -> Result<u64> {
    Ok(reserve_of(host.disk(folder)?.free))
}

fn reserve_of(free: u64) -> u64 {
    RESERVE.min(free / 4)
}

/// What compacting a database with these pages writes: the copy, and the journal of writing it back.
pub(crate) fn room_to_compact(db: &Db, pages: Pages) -> Result<u64> {
    let copy = pages.total - pages.free;
    Ok(copy + if db.is_wal()? { copy } else { pages.total })
}

/// Whether there is room for that, once `unlinked` bytes of files have gone and the WAL is empty.
fn can_compact(db: &Db, pages: Pages, unlinked: u64, host: &Host) -> Result<bool> {
    let free = host.disk(db.path())?.free;
    let room = free - reserve_of(free) + unlinked + db.disk_bytes().saturating_sub(pages.total);
    Ok(room_to_compact(db, pages)? <= room)
}

/// Why a database with these pages is left as it is; `None` if it is to be compacted.
pub(crate) fn reason_to_wait(pages: Pages, compact: Compact, erases: bool, is_in_use: bool) -> Option<&'static str> {
    match compact {
        _ if erases => is_in_use.then_some(IN_USE),
        Compact::Never => Some("this run does not compact the store; `retain optimize` returns them"),
        Compact::Auto if pages.free * 5 < pages.total => {
            Some("they are under a fifth of the database, and will be reused; `retain optimize` returns them")
        }
        _ if pages.free == 0 => Some("there are none"),
        _ => is_in_use.then_some(IN_USE),
    }
}

impl StoreReport {
    /// Notes free pages that stay, and with them an erasure that is not complete.
    pub(crate) fn wait(&mut self, bytes: u64, why: &str, erases: bool) {
        self.totals.bytes_waiting += bytes;
        if bytes > 0 || erases {
            self.waiting.get_or_insert_with(|| why.to_owned());
        }
        let pending =
            Warning::new("erasure-pending", format!("erased text stays in the database's free pages for now: {why}"));
        if erases && !self.warnings.contains(&pending) {
            self.warnings.push(pending);
        }
    }
}

/// The pages of a database once the tallied rows have gone.
fn pages_after(database: &Database, tally: &Tally) -> Result<Pages> {
    let pages = database.db.pages()?;
    let tables = || database.schema.tables.iter().map(|table| &**table);
    let going: u64 =
        tables().filter_map(|table| tally.tables.get(&database.label(&table.name))).map(|size| size.bytes).sum();
    if going == 0 {
        return Ok(pages);
    }
    let values: u64 = database.sizes(tables(), Some(SAMPLE), None)?.iter().map(|table| table.size.bytes).sum();
    // A table or an index keeps its first page, however empty.
    let roots: u64 = database
        .db
        .value("SELECT count(*) * (SELECT page_size FROM pragma_page_size) FROM sqlite_schema WHERE rootpage > 0")?;
    let share = going as f64 / values.max(going) as f64;
    Ok(Pages { free: pages.free + (share * (pages.total - pages.free).saturating_sub(roots) as f64) as u64, ..pages })
}

/// Says in `report` what becomes of the free pages, and gives each database's pages before any compaction.
/// `unlinked` is the size of the files that go first.
pub(super) fn forecast(
    databases: &[Database],
    tally: &Tally,
    compact: Compact,
    erases: bool,
    unlinked: u64,
    host: &Host,
    report: &mut StoreReport,
) -> Result<Vec<Pages>> {
    let after = databases.iter().map(|database| pages_after(database, tally)).collect::<Result<Vec<_>>>()?;
    for (Database { db, .. }, &pages) in databases.iter().zip(&after) {
        // Looking for an agent takes time, and matters only where there is something to compact.
        let is_in_use = reason_to_wait(pages, compact, erases, false).is_none() && db.company()?.is_present();
        match reason_to_wait(pages, compact, erases, is_in_use) {
            Some(why) => report.wait(pages.free, why, erases),
            None if !can_compact(db, pages, unlinked, host)? => report.wait(pages.free, NO_ROOM, erases),
            None => {
                let path = db.path().to_string_lossy().into_owned();
                report.compacted.push(Compacted { path, before: db.disk_bytes(), after: pages.total - pages.free });
            }
        }
    }
    Ok(after)
}
