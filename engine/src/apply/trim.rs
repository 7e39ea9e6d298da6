//! Drops redundant rows. They can go a few at a time, so a turn commits whatever it has done when its time is up.

use std::time::Duration;

use super::writer::{Pace, Writer};
use super::{Outcome, Site};
use crate::error::{Error, Result};
use crate::plan::Work;
use crate::store::rows::Database;
use crate::store::rows::sizes::Size;
use crate::store::rows::trim::Trimmable;
use crate::store::rows::watch::TURN;
use crate::store::survey::primary;

/// How many sessions are rechecked and trimmed together.
const SESSIONS: usize = 500;

/// The most that one turn is given to do.
const ROWS: u64 = 50_000;
const BYTES: u64 = 256 << 20;

/// The disk space that is allowed for deleting one row.
const ROOM_PER_ROW: u64 = 16 << 10;

/// The end of a turn that is kept for the commit.
const COMMIT_TIME: Duration = Duration::from_millis(50);

/// Trims the sessions that `work` names, but for those that have come into use.
pub(super) fn run(site: &Site, work: &Work, writer: &Writer, outcome: &mut Outcome) -> Result<()> {
    let Some(database) = primary(&writer.databases) else { return Ok(()) };
    let Some(trimmable) = database.trimmable() else { return Ok(()) };
    let total_rows = work.trims.iter().map(|(_, size)| size.rows).sum();
    let mut trim = Trim { work, writer, database, trimmable, trimmed_rows: 0, total_rows };
    for group in work.trims.chunks(SESSIONS) {
        let mut sessions: Vec<_> = group.iter().map(|(at, _)| *at).collect();
        let signalled = work.newly_signalled(&sessions, site.host);
        sessions.retain(|at| !signalled.contains(at));
        trim.group(sessions, outcome)?;
    }
    Ok(())
}

struct Trim<'a> {
    work: &'a Work<'a>,
    writer: &'a Writer<'a>,
    database: &'a Database,
    trimmable: Trimmable<'a>,
    trimmed_rows: u64,
    total_rows: u64,
}

impl Trim<'_> {
    /// Takes turns until these sessions have no redundant row left, or one row does not fit a turn.
    fn group(&mut self, mut sessions: Vec<usize>, outcome: &mut Outcome) -> Result<()> {
        let writer = self.writer;
        let monitor = &self.writer.host.monitor;
        while !monitor.cancelled() {
            monitor.progress("Trimming", self.trimmed_rows, self.total_rows);
            self.select(&sessions)?;
            let room = writer.room()?;
            let rows = self.trimmable.next_rows((room / ROOM_PER_ROW).clamp(1, ROWS), BYTES)?;
            if rows.is_empty() {
                outcome.trimmed.extend(sessions);
                break;
            }
            let is_idle = writer.is_idle();
            let pace = if is_idle { Pace::Idle } else { Pace::Shared(TURN - COMMIT_TIME) };
            if !is_idle {
                for &(rowid, bytes) in &rows {
                    self.trimmable.warm(rowid, bytes);
                }
            }
            match self.take_turn(pace, &rows, &mut sessions) {
                Ok(done) => {
                    self.trimmed_rows += done.rows;
                    outcome.tally.add_rows(self.database.label(&self.trimmable.table.name), done);
                }
                Err(Error::Interrupted) if is_idle && (!writer.is_idle() || monitor.cancelled()) => {}
                Err(Error::Interrupted) => break,
                Err(error) => return Err(error),
            }
            if room < BYTES {
                writer.empty_wals()?;
            }
        }
        Ok(())
    }

    /// Drops the `sessions` that have changed, then deletes the first of `rows`, and more while there is time.
    fn take_turn(&self, pace: Pace, rows: &[(i64, u64)], sessions: &mut Vec<usize>) -> Result<Size> {
        self.writer.turn(pace, |turn| {
            let changed = turn.change(|| self.work.recheck(&self.writer.databases, sessions, &[]))?.changed;
            sessions.retain(|at| !changed.contains(at));
            self.select(sessions)?;
            let mut limit = turn.limit.clone();
            let mut done = Size::default();
            for (nth, &(rowid, bytes)) in rows.iter().enumerate() {
                if nth > 0 && limit.is_reached() {
                    break;
                }
                if self.trimmable.delete(rowid)? {
                    done += Size { rows: 1, bytes };
                }
            }
            turn.commit(self.database)?;
            Ok(done)
        })
    }

    fn select(&self, sessions: &[usize]) -> Result<()> {
        self.trimmable.select(sessions.iter().map(|at| (0, self.work.survey.id(*at))))
    }
}
