//! Gives a store's free pages back to the disk, and with them the last traces of what was erased.

use std::path::Path;

use bytesize::ByteSize;

use super::Site;
use super::writer::{Pace, Writer};
use crate::error::{Error, Refusal, Result};
use crate::host::Host;
use crate::plan::space::{IN_USE, reason_to_wait, reserve, room_to_compact};
use crate::plan::{Target, Work};
use crate::report::{Compacted, StoreReport};
use crate::store::rows::compact::{Scratch, WriteBack};
use crate::store::rows::remove::merge_indexes;
use crate::store::rows::watch::Limit;
use crate::store::rows::{Access, Database, overwrite};

/// Compacts each database that is worth it, or says why its free pages stay.
pub(super) fn after_run(
    site: &Site,
    work: &Work,
    writer: &Writer,
    sizes_before: &[u64],
    is_rewritten: bool,
    report: &mut StoreReport,
) -> Result<()> {
    (report.totals.bytes_waiting, report.waiting) = (0, None);
    let mut is_erased = true;
    for (database, &before) in writer.databases.iter().zip(sizes_before) {
        let waits = match reason_to_wait(database.db.pages()?, work.compact, work.erases, !writer.is_idle()) {
            // An erasure also needs the search indexes that were copied as they are merged.
            _ if is_rewritten && !work.erases => database.db.empty_wal().map(|_| None)?,
            Some(why) => Some(why.to_owned()),
            None => match compact(site, writer, database) {
                Ok(()) => None,
                Err(Error::Interrupted) if site.host.monitor.cancelled() => Some(super::batches::STOPPED.to_owned()),
                Err(Error::Interrupted) => Some(IN_USE.to_owned()),
                Err(error @ Error::NoRoom(_)) => Some(error.to_string()),
                Err(error) => return Err(error),
            },
        };
        is_erased &= waits.is_none();
        match waits {
            Some(why) => report.wait(database.db.pages()?.free, &why, work.erases),
            None => report.compacted.push(sizes(database, before)),
        }
    }
    site.state.update_channel(site.host, |memory| memory.erasure_pending &= !is_erased)
}

fn sizes(database: &Database, before: u64) -> Compacted {
    Compacted { path: database.db.path().to_string_lossy().into_owned(), before, after: database.db.disk_bytes() }
}

fn check_room(needed: u64, room: u64, remedy: &str) -> Result<()> {
    let short =
        || Error::NoRoom(format!("compacting, which needs {} and has {}; {remedy}", ByteSize(needed), ByteSize(room)));
    if needed <= room { Ok(()) } else { Err(short()) }
}

fn check_room_in_place(database: &Database, room: u64) -> Result<()> {
    check_room(
        room_to_compact(&database.db, database.db.pages()?)?,
        room,
        "`retain optimize --via DIR` uses another disk",
    )
}

fn compact(site: &Site, writer: &Writer, database: &Database) -> Result<()> {
    let (host, db) = (site.host, &database.db);
    host.monitor.progress("Compacting", 0, 0);
    writer.await_health(&mut Limit::when_cancelled(host))?;
    db.empty_wal()?;
    check_room_in_place(database, writer.room()?)?;
    if !database.schema.search_indexes.is_empty() {
        writer.turn(Pace::Idle, |turn| {
            turn.change(|| merge_indexes(db, &database.schema)).and_then(|()| turn.commit(database))
        })?;
    }
    let folder = site.state.make_folder()?;
    let (write_back, copy) = (WriteBack::prepare(db.path(), host)?, Scratch::new(&folder, host)?);
    writer.limit(Pace::Idle).enforce([db], || copy.fill_from(db))?;
    let written = write_back.run(&copy, writer.limit(Pace::Idle), host, |_| Ok(()));
    drop(copy);
    written.iter().for_each(|()| database.accept_own_rewrite());
    let is_emptied = db.empty_wal()?;
    written.and(if is_emptied { Ok(()) } else { Err(Error::Interrupted) })
}

/// What `optimize` is likely to do. It is refused beside an agent, and without room.
pub(crate) fn preview_optimize(target: &Target, via: Option<&Path>, host: &Host) -> Result<StoreReport> {
    let mut report = target.blank_report();
    for database in target.store.open_databases(Access::Read, host.now)? {
        let (path, pages) = (database.db.path(), database.db.pages()?);
        if database.db.company()?.is_present() {
            return Err(Refusal::Unsafe(format!(
                "another process has `{}` open; stop its agent first",
                path.display()
            ))
            .into());
        }
        let folder = via.or(path.parent()).unwrap_or(path);
        let room = host.disk(folder)?.free - reserve(folder, host)?;
        match via {
            Some(_) => check_room(pages.total - pages.free, room, "choose another `--via`"),
            None => check_room_in_place(&database, room),
        }
        .map_err(|error| {
            if let Error::NoRoom(_) = error {
                Refusal::Unsafe(format!("`{}`: {error}", path.display())).into()
            } else {
                error
            }
        })?;
        report
            .compacted
            .push(Compacted { after: pages.total - pages.free, ..sizes(&database, database.db.disk_bytes()) });
        report.warnings.extend(target.store.reader.advice(&database)?);
    }
    Ok(report)
}

impl Site<'_> {
    /// Merges the search indexes of each database and compacts it, in place or by way of another disk.
    pub(crate) fn optimize(&self, via: Option<&Path>, report: &mut StoreReport) -> Result<()> {
        let planned = std::mem::take(&mut report.compacted);
        let in_use = |error| {
            if let Error::Interrupted = error
                && !self.host.monitor.cancelled()
            {
                Error::Invalid(IN_USE.to_owned())
            } else {
                error
            }
        };
        if let Some(via) = via {
            let folder = self.state.own_folder_in(via)?;
            for (database, size) in
                self.target.store.open_databases(Access::Write, self.host.now)?.into_iter().zip(planned)
            {
                self.host.monitor.progress("Compacting", 0, 0);
                overwrite::compact_via(database, &folder, self.host)?;
                report.compacted.push(Compacted {
                    after: std::fs::metadata(&size.path).map_or(size.after, |file| file.len()),
                    ..size
                });
            }
            let _ = std::fs::remove_dir(folder.path());
        } else {
            let writer = Writer::open(&self.target.store, self.host)?;
            writer.check_health()?;
            for (database, size) in writer.databases.iter().zip(planned) {
                compact(self, &writer, database).map_err(in_use)?;
                report.compacted.push(sizes(database, size.before));
            }
        }
        self.state.update_channel(self.host, |memory| memory.erasure_pending = false)
    }
}
