//! Whether a database is compacted, and what that is likely to return.

use super::StorePlan;
use super::gain::share_a_disk;
use crate::database;
use crate::error::Result;
use crate::fs::platform;
use crate::host::Host;
use crate::policy::Compact;
use crate::report::{Compacted, Cramped, StoreReport};
use crate::sqlite::Database;
use crate::sqlite::space::Pages;
use crate::warning::{Warning, WarningCode};

pub(crate) const IN_USE: &str = "an agent has the database open; stop it, then run `retain optimize`";

/// The remedy that each message about too little room to compact names.
const VIA: &str = "--via";

const REUSED: &str = "the agent will reuse them, or `retain optimize` frees them now";

const NO_ROOM: &str = "the disk has too little free space for compacting; `retain optimize --via DIR` uses another";

/// A WAL of this size is emptied even where its database is not compacted.
const LARGE_WAL: u64 = 4 << 20;

/// How much room is lacking to compact a database, once the free space has seen this `change` and the WAL is empty.
/// On a full disk, the pages that are free already go first too.
fn room_lacking(database: &Database, pages: Pages, change: i128, host: &Host) -> Result<u64> {
    let disk = host.disk(database.path())?;
    let holes = if disk.is_full() && platform::CAN_PUNCH_HOLES { database.pages()?.free } else { 0 };
    let room = disk.room() + holes + database.disk_bytes().saturating_sub(pages.total);
    Ok(u64::try_from(i128::from(database.room_to_compact(pages)?) - i128::from(room) - change).unwrap_or(0))
}

/// Why a database with these pages is left as it is; `None` if it is to be compacted.
pub(crate) fn reason_to_wait(pages: Pages, compact: Compact, erases: bool, is_in_use: bool) -> Option<&'static str> {
    match compact {
        _ if erases => is_in_use.then_some(IN_USE),
        Compact::Never => Some("this run does not compact the store; `retain optimize` frees them"),
        Compact::Auto if pages.free * 5 < pages.total => Some(REUSED),
        _ if pages.free == 0 => Some("there are none"),
        _ => is_in_use.then_some(IN_USE),
    }
}

impl StoreReport {
    /// Notes that the cramped database at `place` is compacted after all, to this size.
    pub(crate) fn compact_cramped(&mut self, place: usize, after: u64) {
        let Cramped { compacted, free, .. } = self.cramped.remove(place);
        // Where its WAL was emptied, that much is counted already.
        let counted = self.compacted.extract_if(.., |other| other.path == compacted.path).next();
        let before = counted.as_ref().map_or(compacted.before, |counted| counted.after);
        self.totals.set_gain(self.totals.gain() + i128::from(before) - i128::from(after));
        self.compacted.push(Compacted { after, ..counted.unwrap_or(compacted) });
        self.totals.bytes_waiting = self.totals.bytes_waiting.saturating_sub(free);
        if self.cramped.is_empty() && self.waiting.as_ref().is_some_and(|why| why.contains(VIA)) {
            self.waiting = (self.totals.bytes_waiting > 0).then(|| REUSED.to_owned());
            self.warnings
                .retain(|warning| warning.code != WarningCode::ErasurePending || !warning.message.contains(VIA));
        }
    }

    /// Counts the rows that leave a server as free space, which it does not give back.
    pub(crate) fn count_as_reusable(&mut self) {
        let bytes = self.tables.iter().map(|table| table.bytes).sum();
        (self.totals.bytes_waiting, self.waiting) = (0, None);
        self.wait(bytes, "PostgreSQL will reuse them, and does not give them back to the disk", false);
    }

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

/// Says in `plan` and `report` what becomes of the free pages and, if the run `sweeps`, of large WALs.
/// `change` is what the steps before compaction do to the free space.
pub(super) fn forecast(
    plan: &mut StorePlan,
    databases: &[database::Database],
    sweeps: bool,
    change: i128,
    host: &Host,
    report: &mut StoreReport,
) -> Result<()> {
    let (compact, erases) = (plan.compact, plan.erases);
    for database in databases.iter().filter_map(database::Database::file) {
        let pages = database.pages_without(&plan.tally.tables)?;
        plan.pages_after.push(pages);
        let before = database.disk_bytes();
        let to = |after| Compacted { path: database.path().to_string_lossy().into_owned(), before, after };
        let has_large_wal = sweeps && compact != Compact::Never && before >= pages.total + LARGE_WAL;
        // Looking for an agent takes time, and matters only where there is something to give back.
        let is_due = reason_to_wait(pages, compact, erases, false).is_none();
        let is_in_use = (is_due || has_large_wal) && database.is_open_elsewhere()?;
        let empties_wal = has_large_wal && !is_in_use;
        let mut why = reason_to_wait(pages, compact, erases, is_in_use);
        plan.compacts |= why.is_none();
        if why.is_none()
            && let lacking @ 1.. = room_lacking(database, pages, change, host)?
        {
            report.cramped.push(Cramped { compacted: to(pages.used()), free: pages.free, lacking });
            why = Some(NO_ROOM);
        }
        let is_hollowed = why.is_none() && host.disk(database.path())?.is_full();
        plan.large_wals.extend((empties_wal || is_hollowed).then(|| database.path().to_owned()));
        match why {
            Some(why) => {
                report.wait(pages.free, why, erases);
                report.compacted.extend(empties_wal.then(|| to(pages.total)));
            }
            None => report.compacted.push(to(pages.used())),
        }
    }
    Ok(())
}

/// Counts on the room that the other stores of a disk make, since a run compacts a cramped database last.
pub(crate) fn share_room(stores: &mut [StoreReport]) {
    let fits = |stores: &[StoreReport], at: usize| {
        let own = &stores[at];
        let others = stores.iter().enumerate().filter(|(place, _)| *place != at).map(|(_, other)| other);
        let others =
            others.filter(|other| !own.cramped.is_empty() && share_a_disk(other.path.as_ref(), own.path.as_ref()));
        let compacted = own.compacted.iter().map(|size| i128::from(size.before.saturating_sub(size.after)));
        let made: i128 = others.map(|other| other.totals.gain()).chain(compacted).sum();
        own.cramped.iter().position(|cramped| i128::from(cramped.lacking) <= made).map(|place| (at, place))
    };
    while let Some((at, place)) =
        (0..stores.len()).filter(|at| !stores[*at].cramped.is_empty()).find_map(|at| fits(stores, at))
    {
        let after = stores[at].cramped[place].compacted.after;
        stores[at].compact_cramped(place, after);
    }
}
