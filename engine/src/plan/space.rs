//! Whether a database is compacted, and what that is likely to return.

use super::tally::Tally;
use crate::error::Result;
use crate::host::Host;
use crate::policy::Compact;
use crate::report::{Compacted, StoreReport};
use crate::sqlite::Database;
use crate::sqlite::space::Pages;
use crate::warning::{Warning, WarningCode};

pub(crate) const IN_USE: &str = "an agent has the database open; stop it, then run `retain optimize`";

const NO_ROOM: &str = "the disk has too little free space for compacting; `retain optimize --via DIR` uses another";

/// Whether there is room to compact a database, once `unlinked` bytes of files have gone and the WAL is empty.
fn can_compact(database: &Database, pages: Pages, unlinked: u64, host: &Host) -> Result<bool> {
    let room = host.disk(database.path())?.room() + unlinked + database.disk_bytes().saturating_sub(pages.total);
    Ok(database.room_to_compact(pages)? <= room)
}

/// Why a database with these pages is left as it is; `None` if it is to be compacted.
pub(crate) fn reason_to_wait(pages: Pages, compact: Compact, erases: bool, is_in_use: bool) -> Option<&'static str> {
    match compact {
        _ if erases => is_in_use.then_some(IN_USE),
        Compact::Never => Some("this run does not compact the store; `retain optimize` frees them"),
        Compact::Auto if pages.free * 5 < pages.total => {
            Some("the agent will reuse them, or `retain optimize` frees them now")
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
        let pending = Warning::new(
            WarningCode::ErasurePending,
            format!("erased text stays in the database's free pages for now: {why}"),
        );
        if erases && !self.warnings.contains(&pending) {
            self.warnings.push(pending);
        }
    }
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
    let after = databases.iter().map(|database| database.pages_without(&tally.tables)).collect::<Result<Vec<_>>>()?;
    for (database, &pages) in databases.iter().zip(&after) {
        // Looking for an agent takes time, and matters only where there is something to compact.
        let is_in_use = reason_to_wait(pages, compact, erases, false).is_none() && database.is_open_elsewhere()?;
        match reason_to_wait(pages, compact, erases, is_in_use) {
            Some(why) => report.wait(pages.free, why, erases),
            None if !can_compact(database, pages, unlinked, host)? => report.wait(pages.free, NO_ROOM, erases),
            None => {
                let path = database.path().to_string_lossy().into_owned();
                report.compacted.push(Compacted { path, before: database.disk_bytes(), after: pages.used() });
            }
        }
    }
    Ok(after)
}
