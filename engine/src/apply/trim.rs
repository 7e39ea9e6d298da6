//! Drops redundant rows. They can go a few at a time, so a turn commits whatever it has done when its time is up.

use std::time::Duration;

use super::writer::{Pace, Writer};
use super::{Outcome, Site};
use crate::error::{Error, Result};
use crate::plan::Work;
use crate::store::rows::marks::Size;
use crate::store::rows::watch::TURN;
use crate::store::survey::primary;

/// How many sessions are rechecked and trimmed together.
const SESSIONS: usize = 500;

/// The most that one turn is given to do.
const ROWS: u64 = 50_000;
const BYTES: u64 = 256 << 20;

pub(super) fn run(site: &Site, work: &Work, writer: &Writer, outcome: &mut Outcome) -> Result<()> {
    let Some((database, trimmable)) =
        primary(&writer.databases).and_then(|database| Some((database, database.trimmable()?)))
    else {
        return Ok(());
    };
    let (host, total) = (site.host, work.trims.iter().map(|(_, size)| size.rows).sum());
    let select = |sessions: &[usize]| trimmable.select(sessions.iter().map(|at| (0, work.survey.id(*at))));
    let mut trimmed = Size::default();
    for group in work.trims.chunks(SESSIONS) {
        let mut sessions: Vec<_> = group.iter().map(|(at, _)| *at).collect();
        let signalled = work.newly_signalled(&sessions, host);
        sessions.retain(|at| !signalled.contains(at));
        while !host.monitor.cancelled() {
            host.monitor.progress("Trimming", trimmed.rows, total);
            select(&sessions)?;
            let room = writer.room()?;
            let rows = trimmable.next_rows(ROWS.min(room / 16_384).max(1), BYTES)?;
            if rows.is_empty() {
                outcome.trimmed.extend(sessions);
                break;
            }
            let is_idle = writer.is_idle();
            rows.iter().filter(|_| !is_idle).for_each(|(rowid, bytes)| trimmable.warm(*rowid, *bytes));
            let pace = if is_idle { Pace::Idle } else { Pace::Shared(TURN - Duration::from_millis(50)) };
            let turn = writer.turn(pace, |turn| {
                let changed = turn.change(|| work.recheck(&writer.databases, &sessions, &[]))?.changed;
                sessions.retain(|at| !changed.contains(at));
                select(&sessions)?;
                let (mut limit, mut done) = (turn.limit.clone(), Size::default());
                for &(rowid, bytes) in rows.iter().take_while(|row| **row == rows[0] || !limit.is_reached()) {
                    if trimmable.delete(rowid)? {
                        done += Size { rows: 1, bytes };
                    }
                }
                turn.commit(database).map(|()| done)
            });
            match turn {
                Err(Error::Interrupted) if is_idle && (!writer.is_idle() || host.monitor.cancelled()) => {}
                Err(Error::Interrupted) => break,
                turn => {
                    let done = turn?;
                    trimmed += done;
                    outcome.tally.add_rows(database.label(&trimmable.table.name), done);
                }
            }
            if room < BYTES {
                writer.empty_wals()?;
            }
        }
    }
    Ok(())
}
