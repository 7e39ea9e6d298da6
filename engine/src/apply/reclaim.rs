//! Gives a store's free pages back to the disk, and with them the last traces of what was erased.

use std::fs;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::StoreRun;
use super::retry::STOPPED;
use crate::database;
use crate::error::{Error, IfExists, IoContext, Refusal, Result};
use crate::fs::dir::{Dir, split};
use crate::fs::{RawPath, probe};
use crate::host::Host;
use crate::plan::space::{IN_USE, reason_to_wait};
use crate::plan::{LocatedStore, StorePlan};
use crate::report::{Compacted, Cramped, StoreReport};
use crate::sql::Access;
use crate::sqlite::space::{self, via};
use crate::sqlite::{Database, Writer};
use crate::state::{State, ViaCopy};
use crate::warning::{Warning, WarningCode};

/// Compacts each database that is worth it, or says why its free pages stay.
pub(super) fn after_run(
    store_run: &StoreRun,
    plan: &StorePlan,
    writer: &Writer,
    sizes_before: &[u64],
    is_rewritten: bool,
    report: &mut StoreReport,
) -> Result<()> {
    report.totals.bytes_waiting = 0;
    report.waiting = None;
    let mut is_erased = true;
    for (database, &before) in writer.databases.iter().zip(sizes_before) {
        let waits = match reason_to_wait(database.pages()?, plan.compact, plan.erases, !writer.is_idle()) {
            // An erasure also needs the search indexes that were copied as they are merged.
            _ if is_rewritten && !plan.erases => database.empty_log().map(|()| None)?,
            Some(why) => Some(why.to_owned()),
            None => compact_or_wait(store_run, writer, database, before, report)?,
        };
        is_erased &= waits.is_none();
        match waits {
            Some(why) => report.wait(database.pages()?.free, &why, plan.erases),
            None => report.compacted.push(sizes(database, before)),
        }
    }
    store_run.state.update_store_state(store_run.host, |stored| stored.erasure_pending &= !is_erased)
}

/// Compacts a database that had the size `before`, or gives the reason why that must wait.
fn compact_or_wait(
    store_run: &StoreRun,
    writer: &Writer,
    database: &Database,
    before: u64,
    report: &mut StoreReport,
) -> Result<Option<String>> {
    match compact(store_run, writer, database, report) {
        Ok(()) => Ok(None),
        Err(Error::Interrupted) if store_run.host.monitor.cancelled() => Ok(Some(STOPPED.to_owned())),
        Err(Error::Interrupted) => Ok(Some(IN_USE.to_owned())),
        Err(error @ Error::NoRoom(_)) => {
            let pages = database.pages()?;
            let lacking = database.room_to_compact(pages)?.saturating_sub(writer.room()?);
            report.cramped.push(Cramped { compacted: sizes(database, before), free: pages.free, lacking });
            Ok(Some(error.to_string()))
        }
        Err(error) => Err(error),
    }
}

fn sizes(database: &Database, before: u64) -> Compacted {
    Compacted { path: database.path().to_string_lossy().into_owned(), before, after: database.disk_bytes() }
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
    let needed = database.room_to_compact(database.pages()?)?;
    check_room(needed, room, "`retain optimize --via DIR` uses another disk")
}

fn compact(store_run: &StoreRun, writer: &Writer, database: &Database, report: &mut StoreReport) -> Result<()> {
    store_run.host.monitor.progress("Compacting", 0, 0);
    database.empty_log()?;
    check_room_in_place(database, writer.room()?)?;
    let erases = store_run.state.store_state()?.erasure_pending;
    report.note_unerased(space::compact(writer, database, &store_run.state.make_folder()?, erases)?);
    Ok(())
}

fn expect_alone(database: &Database) -> Result<()> {
    if database.is_open_elsewhere()? {
        let why = format!("another process has `{}` open; stop its agent first", database.path().display());
        return Err(Refusal::Unsafe(why).into());
    }
    Ok(())
}

/// What `optimize` is likely to do. It is refused beside an agent, and without room.
pub(crate) fn preview_optimize(located: &LocatedStore, via: Option<&Path>, host: &Host) -> Result<StoreReport> {
    if located.store.server.is_some() {
        let why = "PostgreSQL reuses freed space by itself, so there is nothing to optimize. To give the space back to \
                   the disk, use a repacking tool, or a full vacuum while the application is stopped";
        return Err(Error::Usage(why.to_owned()));
    }
    let mut report = located.blank_report();
    for database in located.store.open_databases(Access::Read, host.now)?.iter().filter_map(database::Database::file) {
        let path = database.path();
        let pages = database.pages()?;
        expect_alone(database)?;
        via.iter().try_for_each(|via| via::expect_lasting(via, path))?;
        let after = pages.used();
        let folder = via.or(path.parent()).unwrap_or(path);
        let room = host.disk(folder)?.room();
        let fits = match via {
            Some(_) => check_room(after, room, "choose another `--via`"),
            None => check_room_in_place(database, room),
        };
        fits.map_err(|error| match error {
            Error::NoRoom(_) => Refusal::Unsafe(format!("`{}`: {error}", path.display())).into(),
            other => other,
        })?;
        report.compacted.push(Compacted { after, ..sizes(database, database.disk_bytes()) });
        report.warnings.extend(located.store.adapter.advice(database)?);
    }
    Ok(report)
}

impl StoreRun<'_> {
    /// Compacts those databases that had no room earlier in the run, and have it now.
    pub(crate) fn compact_cramped(&self, report: &mut StoreReport) -> Result<()> {
        let writer = self.writer()?;
        let Some(writer) = writer.files() else { return Ok(()) };
        for database in writer.databases.iter().filter(|_| writer.is_idle()) {
            let is_this = |cramped: &Cramped| Path::new(&cramped.compacted.path) == database.path();
            let Some(place) = report.cramped.iter().position(is_this) else { continue };
            let (before, gain) = (database.disk_bytes(), report.totals.gain());
            match compact(self, writer, database, report) {
                Err(Error::NoRoom(_) | Error::Interrupted) => continue,
                compacted => compacted?,
            }
            report.compact_cramped(place, database.disk_bytes());
            report.totals.set_gain(gain + i128::from(before) - i128::from(database.disk_bytes()));
        }
        if report.erasure_pending && report.cramped.is_empty() && report.compacted.len() == writer.databases.len() {
            self.state.update_store_state(self.host, |stored| stored.erasure_pending = false)?;
            report.erasure_pending = false;
        }
        Ok(())
    }

    /// Merges the search indexes of each database and compacts it, in place or by way of another disk.
    pub(crate) fn optimize(&self, via: Option<&Path>, report: &mut StoreReport) -> Result<()> {
        report.compacted.clear();
        match via {
            Some(via) => self.optimize_via(via, report)?,
            None => self.optimize_in_place(report)?,
        }
        self.state.update_store_state(self.host, |stored| stored.erasure_pending = false)
    }

    fn optimize_in_place(&self, report: &mut StoreReport) -> Result<()> {
        let writer = self.writer()?;
        let Some(writer) = writer.files() else { return Ok(()) };
        writer.check_health()?;
        for database in &writer.databases {
            let before = database.disk_bytes();
            compact(self, writer, database, report).map_err(|error| match error {
                Error::Interrupted if !self.host.monitor.cancelled() => Error::InUse(IN_USE.to_owned()),
                other => other,
            })?;
            report.compacted.push(sizes(database, before));
        }
        Ok(())
    }

    fn optimize_via(&self, via: &Path, report: &mut StoreReport) -> Result<()> {
        let Self { state, host, .. } = self;
        let parent = state.open_parent(via)?;
        let is_other = |earlier: &PathBuf| earlier.parent() != Some(parent.path()) || !earlier.is_dir();
        if state.store_state()?.via_copy.is_some()
            && let Some(earlier) = state.via_folder()?.filter(is_other)
        {
            let why = "may still have a copy from an interrupted `optimize`; `retain apply` says what to do about it";
            return Err(Error::Usage(format!("`{}` {why}", earlier.display())));
        }
        state.update_store_state(host, |stored| stored.via = Some(RawPath(parent.path().to_owned())))?;
        let folder = parent.make_child(state.own_name(&state.channel), 0o700)?;
        // From here on, a folder that is missing shows an absent disk.
        state.update_store_state(host, |stored| _ = stored.via_copy.get_or_insert(ViaCopy::Begun))?;
        let compacted = self.compact_each_via(&folder, report);
        // The disk may be unplugged after a failure, and a copy that is left there would then look needed.
        let kept = clear_via(self.located, state, host);
        let kept = compacted.and(kept)?;
        report.warnings.retain(|warning| !kept.contains(warning));
        report.warnings.extend(kept);
        Ok(())
    }

    fn compact_each_via(&self, folder: &Dir, report: &mut StoreReport) -> Result<()> {
        let databases = self.open_to_write()?;
        let databases: Vec<_> = databases.into_iter().filter_map(database::Database::into_file).collect();
        // The prompt may have waited for a long time.
        databases.iter().try_for_each(expect_alone)?;
        for database in databases {
            let before = sizes(&database, database.disk_bytes());
            self.host.monitor.progress("Compacting", 0, 0);
            let erases = self.state.store_state()?.erasure_pending;
            report.note_unerased(via::compact_via(database, folder, erases, self.host)?);
            let after = fs::metadata(&before.path).io_context("measure", &before.path)?.len();
            report.compacted.push(Compacted { after, ..before });
        }
        Ok(())
    }
}

/// Removes what compacting by way of another disk has left there. A copy that the store may lack stays, with a warning.
pub(super) fn clear_via(located: &LocatedStore, state: &State, host: &Host) -> Result<Vec<Warning>> {
    let Some(path) = state.via_folder()? else { return Ok(Vec::new()) };
    let databases = located.store.database_paths()?;
    if databases.iter().any(|path| via::unfinished(path).is_some()) {
        return Ok(Vec::new());
    }
    let (parent, name) = split(&path)?;
    let warning = |path: &Path, text| Warning::new(WarningCode::CopyKept, format!("`{}` {text}", path.display()));
    let opened = state.open_parent(parent).and_then(|parent| Ok((parent.child(name).if_exists()?, parent)));
    let warnings = match &opened {
        Ok((Some(folder), _)) => {
            via::discard_spare_copies(folder, &databases)?.iter().map(|copy| warning(copy, COPY_KEPT)).collect()
        }
        Ok((None, _)) if !probe::may_be_unmounted(&path) => Vec::new(),
        _ if state.store_state()?.via_copy.is_none() => Vec::new(),
        _ => vec![warning(&path, COPY_AWAY)],
    };
    state.update_store_state(host, |stored| stored.via_copy = (!warnings.is_empty()).then_some(ViaCopy::Needed))?;
    if let (Ok((_, parent)), []) = (opened, &warnings[..]) {
        parent.remove_if_empty(name);
        state.update_store_state(host, |stored| stored.via = None)?;
    }
    Ok(warnings)
}

const COPY_KEPT: &str = "holds a database as it was before an interrupted `optimize`, and the store now holds something \
    else. If sessions are missing, stop the agent and put this copy in the database's place; otherwise delete it";

const COPY_AWAY: &str = "may hold a copy of the database from an interrupted `optimize`, and cannot be read. Mount its \
    disk, or if that is gone for good, make an empty folder there";
