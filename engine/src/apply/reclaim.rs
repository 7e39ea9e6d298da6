//! Gives a store's free pages back to the disk, and with them the last traces of what was erased.

use std::fs;
use std::path::Path;

use bytesize::ByteSize;

use super::Site;
use super::batches::STOPPED;
use super::writer::{Pace, Writer, open_to_write};
use crate::error::{Error, IfExists, Refusal, Result};
use crate::host::Host;
use crate::plan::space::{IN_USE, reason_to_wait, reserve, room_to_compact};
use crate::plan::{Target, Work};
use crate::report::{Compacted, StoreReport};
use crate::state::State;
use crate::store::files::RawPath;
use crate::store::rows::compact::{Scratch, WriteBack};
use crate::store::rows::search::merge_indexes;
use crate::store::rows::watch::Limit;
use crate::store::rows::{Access, Database, overwrite};
use crate::warning::Warning;

/// Compacts each database that is worth it, or says why its free pages stay.
pub(super) fn after_run(
    site: &Site,
    work: &Work,
    writer: &Writer,
    sizes_before: &[u64],
    is_rewritten: bool,
    report: &mut StoreReport,
) -> Result<()> {
    report.totals.bytes_waiting = 0;
    report.waiting = None;
    let mut is_erased = true;
    for (database, &before) in writer.databases.iter().zip(sizes_before) {
        let waits = match reason_to_wait(database.db.pages()?, work.compact, work.erases, !writer.is_idle()) {
            // An erasure also needs the search indexes that were copied as they are merged.
            _ if is_rewritten && !work.erases => database.db.empty_wal().map(|_| None)?,
            Some(why) => Some(why.to_owned()),
            None => compact_or_wait(site, writer, database)?,
        };
        is_erased &= waits.is_none();
        match waits {
            Some(why) => report.wait(database.db.pages()?.free, &why, work.erases),
            None => report.compacted.push(sizes(database, before)),
        }
    }
    site.state.update_channel(site.host, |memory| memory.erasure_pending &= !is_erased)
}

/// Compacts a database, or gives the reason why that must wait.
fn compact_or_wait(site: &Site, writer: &Writer, database: &Database) -> Result<Option<String>> {
    match compact(site, writer, database) {
        Ok(()) => Ok(None),
        Err(Error::Interrupted) if site.host.monitor.cancelled() => Ok(Some(STOPPED.to_owned())),
        Err(Error::Interrupted) => Ok(Some(IN_USE.to_owned())),
        Err(error @ Error::NoRoom(_)) => Ok(Some(error.to_string())),
        Err(error) => Err(error),
    }
}

fn sizes(database: &Database, before: u64) -> Compacted {
    Compacted { path: database.db.path().to_string_lossy().into_owned(), before, after: database.db.disk_bytes() }
}

fn check_room(needed: u64, room: u64, remedy: &str) -> Result<()> {
    if needed > room {
        let needed = ByteSize(needed);
        let room = ByteSize(room);
        return Err(Error::NoRoom(format!("compacting, which needs {needed} and has {room}; {remedy}")));
    }
    Ok(())
}

fn check_room_in_place(database: &Database, room: u64) -> Result<()> {
    let needed = room_to_compact(&database.db, database.db.pages()?)?;
    check_room(needed, room, "`retain optimize --via DIR` uses another disk")
}

fn compact(site: &Site, writer: &Writer, database: &Database) -> Result<()> {
    let (host, db) = (site.host, &database.db);
    host.monitor.progress("Compacting", 0, 0);
    writer.await_health(&mut Limit::when_cancelled(host))?;
    db.empty_wal()?;
    check_room_in_place(database, writer.room()?)?;
    if !database.schema.search_indexes.is_empty() {
        writer.turn(Pace::Idle, |turn| {
            turn.change(|| merge_indexes(db, &database.schema))?;
            turn.commit(database)
        })?;
    }
    let folder = site.state.make_folder()?;
    let write_back = WriteBack::prepare(db.path(), host)?;
    let copy = Scratch::new(&folder, host)?;
    writer.limit(Pace::Idle).enforce([db], || copy.fill_from(db))?;
    let written = write_back.run(&copy, writer.limit(Pace::Idle), host, |_| Ok(()));
    drop(copy);
    if written.is_ok() {
        database.accept_own_rewrite();
    }
    let is_emptied = db.empty_wal()?;
    written.and(if is_emptied { Ok(()) } else { Err(Error::Interrupted) })
}

fn expect_alone(Database { db, .. }: &Database) -> Result<()> {
    if db.company()?.is_present() {
        let why = format!("another process has `{}` open; stop its agent first", db.path().display());
        return Err(Refusal::Unsafe(why).into());
    }
    Ok(())
}

/// What `optimize` is likely to do. It is refused beside an agent, and without room.
pub(crate) fn preview_optimize(target: &Target, via: Option<&Path>, host: &Host) -> Result<StoreReport> {
    let mut report = target.blank_report();
    for database in target.store.open_databases(Access::Read, host.now)? {
        let path = database.db.path();
        let pages = database.db.pages()?;
        expect_alone(&database)?;
        via.iter().try_for_each(|via| overwrite::expect_lasting(via, path))?;
        let after = pages.total - pages.free;
        let folder = via.or(path.parent()).unwrap_or(path);
        let room = host.disk(folder)?.free - reserve(folder, host)?;
        let fits = match via {
            Some(_) => check_room(after, room, "choose another `--via`"),
            None => check_room_in_place(&database, room),
        };
        fits.map_err(|error| match error {
            Error::NoRoom(_) => Refusal::Unsafe(format!("`{}`: {error}", path.display())).into(),
            other => other,
        })?;
        report.compacted.push(Compacted { after, ..sizes(&database, database.db.disk_bytes()) });
        report.warnings.extend(target.store.reader.advice(&database)?);
    }
    Ok(report)
}

impl Site<'_> {
    /// Merges the search indexes of each database and compacts it, in place or by way of another disk.
    pub(crate) fn optimize(&self, via: Option<&Path>, report: &mut StoreReport) -> Result<()> {
        let planned = std::mem::take(&mut report.compacted);
        match via {
            Some(via) => self.optimize_via(via, planned, report)?,
            None => self.optimize_in_place(planned, report)?,
        }
        self.state.update_channel(self.host, |memory| memory.erasure_pending = false)
    }

    fn optimize_in_place(&self, planned: Vec<Compacted>, report: &mut StoreReport) -> Result<()> {
        let writer = self.writer()?;
        writer.check_health()?;
        for (database, planned) in writer.databases.iter().zip(planned) {
            compact(self, &writer, database).map_err(|error| match error {
                Error::Interrupted if !self.host.monitor.cancelled() => Error::Invalid(IN_USE.to_owned()),
                other => other,
            })?;
            report.compacted.push(sizes(database, planned.before));
        }
        Ok(())
    }

    fn optimize_via(&self, via: &Path, planned: Vec<Compacted>, report: &mut StoreReport) -> Result<()> {
        let Self { state, host, .. } = self;
        let parent = state.open_parent(via)?;
        state.update_channel(host, |memory| memory.via = Some(RawPath(parent.path().to_owned())))?;
        let folder = parent.make_child(state.own_name(&state.channel), 0o700)?;
        let databases = open_to_write(&self.target.store, host)?;
        // The prompt may have waited for a long time.
        databases.iter().try_for_each(expect_alone)?;
        for (database, planned) in databases.into_iter().zip(planned) {
            self.host.monitor.progress("Compacting", 0, 0);
            overwrite::compact_via(database, &folder, self.host)?;
            let after = fs::metadata(&planned.path).map_or(planned.after, |file| file.len());
            report.compacted.push(Compacted { after, ..planned });
        }
        let kept = clear_via(self.target, state, host)?;
        report.warnings.retain(|warning| !kept.contains(warning));
        report.warnings.extend(kept);
        Ok(())
    }
}

/// Removes what compacting by way of another disk has left there. A copy that the store may lack stays, with a warning.
pub(super) fn clear_via(target: &Target, state: &State, host: &Host) -> Result<Vec<Warning>> {
    let Some(via) = state.channel_memory()?.via else { return Ok(Vec::new()) };
    let databases = target.store.database_paths()?;
    if databases.iter().any(|path| overwrite::unfinished(path).is_some()) {
        return Ok(Vec::new());
    }
    // A disk that is unplugged may come back.
    let Ok(parent) = state.open_parent(&via.0) else { return Ok(Vec::new()) };
    let name = state.own_name(&state.channel);
    let mut kept = Vec::new();
    if let Some(folder) = parent.child(&name).if_exists()? {
        kept = overwrite::discard_spare_copies(&folder, &databases)?;
        parent.remove_if_empty(name.as_ref());
    }
    if kept.is_empty() {
        state.update_channel(host, |memory| memory.via = None)?;
    }
    let advice = "holds a database as it was before an interrupted `optimize`, and the store now holds something else. \
                  If sessions are missing, stop the agent and put this copy in the database's place; otherwise delete it";
    Ok(kept.iter().map(|copy| Warning::new("copy-kept", format!("`{}` {advice}", copy.display()))).collect())
}
