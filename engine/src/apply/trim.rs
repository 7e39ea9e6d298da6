//! Drops redundant rows. In SQLite each can go by itself, so the items of a batch are rows. In a server they are sessions.

use super::retry::RetryLoop;
use super::{Progress, StoreRun};
use crate::database::Trimmable;
use crate::database::Writer;
use crate::error::Result;
use crate::plan::StorePlan;
use crate::postgres;
use crate::rows::Size;
use crate::session::SessionIdx;
use crate::sql::TxBudget;
use crate::sqlite;
use crate::store::survey::primary;
use crate::warning::{Warning, WarningCode, counted};

/// How many sessions are checked again and trimmed together.
const SESSIONS: usize = 500;
/// How many of their rows are listed at a time.
const ROWS: usize = 50_000;
const BYTES: u64 = 256 << 20;
/// What deleting a row weighs: at least a page, and however large the row, little enough to be tried beside an agent.
const ROW_WEIGHT: (u64, u64) = (4 << 10, 16 << 20);

/// Trims the sessions that `plan` names, but for those that have come into use.
pub(super) fn run(store_run: &StoreRun, plan: &StorePlan, writer: &Writer, progress: &mut Progress) -> Result<()> {
    let Some(database) = primary(&writer.databases) else { return Ok(()) };
    match (database.trimmable(), writer.files()) {
        (Some(Trimmable::Sqlite(trimmable)), Some(files)) => {
            by_row(store_run, plan, writer, files, &trimmable, progress)
        }
        (Some(Trimmable::Postgres(trimmable)), _) => by_session(plan, writer, &trimmable, progress),
        _ => Ok(()),
    }
}

fn by_session(
    plan: &StorePlan,
    writer: &Writer,
    trimmable: &postgres::Trimmable,
    progress: &mut Progress,
) -> Result<()> {
    let weights = plan.trims.iter().map(|(at, size)| (*at, size.bytes + size.rows * ROW_WEIGHT.0 / 16)).collect();
    let mut left = Vec::new();
    RetryLoop::new(writer, "Trimming").run(weights, &mut left, |batch, tx_budget| {
        let (sessions, lost) = writer.transaction(tx_budget, |tx| {
            let locked = tx.lock_sessions(batch.iter().map(|at| plan.survey.id(*at)))?;
            let trimmed = tx.change(|| {
                let recheck = plan.recheck(&writer.databases, batch, &[])?;
                let is_as_planned = |at: &SessionIdx| recheck.present.contains_key(at) && !recheck.changed.contains(at);
                let mut sessions = batch.to_vec();
                sessions.retain(|at| is_as_planned(at) && !locked.contains(plan.survey.id(*at)));
                trimmable.select(sessions.iter().map(|at| (at.raw(), plan.survey.id(*at))));
                trimmable.delete().map(|lost| (sessions, lost))
            })?;
            tx.commit_all().map(|()| trimmed)
        })?;
        progress.trimmed.extend(sessions);
        lost.into_iter().for_each(|(table, size)| progress.tally.add_rows(table, size));
        Ok(())
    })?;
    progress.warnings.extend(left.first().map(|(_, why)| {
        Warning::new(WarningCode::Deferred, format!("{} left untrimmed: {why}", counted(left.len(), "session")))
    }));
    Ok(())
}

fn by_row(
    store_run: &StoreRun,
    plan: &StorePlan,
    writer: &Writer,
    files: &sqlite::Writer,
    trimmable: &sqlite::Trimmable,
    progress: &mut Progress,
) -> Result<()> {
    let retry = RetryLoop { disk_factor: 1, ..RetryLoop::new(writer, "Trimming") };
    let labels = trimmable.labels();
    for group in plan.trims.chunks(SESSIONS) {
        let mut sessions: Vec<_> = group.iter().map(|(session, _)| *session).collect();
        let signalled = plan.newly_signalled(&sessions, store_run.host);
        sessions.retain(|session| !signalled.contains(session));
        trimmable.select(sessions.iter().map(|session| (session.raw(), plan.survey.id(*session))))?;
        let mut left = Vec::new();
        while left.is_empty() {
            let rows = trimmable.next_rows(ROWS, BYTES)?;
            if rows.is_empty() {
                progress.trimmed.extend(sessions);
                break;
            }
            let weights = rows.into_iter().map(|row| (row, row.bytes.clamp(ROW_WEIGHT.0, ROW_WEIGHT.1))).collect();
            retry.run(weights, &mut left, |batch, tx_budget| {
                let batch = || batch.iter().copied();
                if tx_budget != TxBudget::Idle {
                    batch().for_each(|row| trimmable.warm(row));
                }
                let (changed, done) = files.transaction(tx_budget, |tx| {
                    let changed = tx.change(|| plan.recheck(&writer.databases, &sessions, &[]))?.changed;
                    changed.iter().try_for_each(|session| trimmable.release(session.raw()))?;
                    let mut done = vec![Size::default(); labels.len()];
                    // One row is never interrupted, or a very large one could never go.
                    tx.for_each(batch(), |row| {
                        if trimmable.delete(row)? {
                            done[row.table] += Size { rows: 1, bytes: row.bytes };
                        }
                        Ok(())
                    })?;
                    tx.commit(&files.databases[0]).map(|()| (changed, done))
                })?;
                // Only now, since a transaction that is rolled back takes its releases with it.
                sessions.retain(|session| !changed.contains(session));
                for (label, size) in labels.iter().zip(done).filter(|(_, size)| size.rows > 0) {
                    progress.tally.add_rows(label.clone(), size);
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}
