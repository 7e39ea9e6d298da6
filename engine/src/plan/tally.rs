//! Sums of what goes. A preview and a run fill them in from the same marks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::decide::Verdicts;
use crate::error::Result;
use crate::report::{DetachReport, FileReport, LARGEST, SessionReport, TableReport};
use crate::session::Fact;
use crate::store::files::claims::{FilePlan, Going, Why};
use crate::store::rows::Database;
use crate::store::rows::graph::Blocker;
use crate::store::rows::marks::{Marks, Owner, Refusals};
use crate::store::rows::sizes::Size;
use crate::store::survey::{Survey, primary};
use crate::warning::{Warning, counted};

#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// By the table's label.
    pub(crate) tables: BTreeMap<String, Size>,
    /// Rows, by the table's label, its column and the layout's note.
    detached: BTreeMap<(String, String, Option<String>), u64>,
    /// For each session of the survey.
    pub(crate) sessions: Vec<Size>,
    /// For each database, what each node of its graph loses with the leaving sessions.
    pub(crate) nodes: Vec<Vec<Size>>,
    pub(crate) orphans: u64,
}

impl Tally {
    /// Measures the leaving sessions. `None` if rows that stay hold some back: those are then marked as blocked.
    pub(super) fn of_leaving(
        survey: &mut Survey,
        databases: &[Database],
        leaving: &[usize],
        with_orphans: bool,
    ) -> Result<Option<Self>> {
        let mut tally = Self::default();
        if leaving.is_empty() {
            return Ok(Some(tally));
        }
        tally.sessions = vec![Size::default(); survey.inventory.sessions.len()];
        for database in databases {
            let ids = leaving.iter().flat_map(|at| survey.ids_in(database, *at).map(|id| (*at as Owner, id)));
            let marks = Marks::new(database, ids, with_orphans)?;
            let blocked = marks.blocked()?;
            if !blocked.is_empty() {
                hold_back(survey, database, &blocked);
                return Ok(None);
            }
            let refusals = marks.rehearse()?;
            if !refusals.is_empty() {
                keep_refused(survey, refusals);
                return Ok(None);
            }
            let sizes = marks.measure(&mut tally.sessions)?;
            tally.add(&marks, &sizes);
            tally.nodes.push(sizes);
        }
        Ok(Some(tally))
    }

    /// Measures the sessions with these ids in one database.
    pub(crate) fn of_ids<'a>(database: &Database, ids: impl Iterator<Item = &'a str>) -> Result<Self> {
        let marks = Marks::new(database, ids.map(|id| (0, id)), false)?;
        let mut tally = Self::default();
        tally.add(&marks, &marks.measure(&mut [])?);
        Ok(tally)
    }

    /// Adds what `marks` take, of which `sizes` is the measure.
    pub(crate) fn add(&mut self, marks: &Marks, sizes: &[Size]) {
        let database = marks.database;
        for (at, node) in marks.nodes() {
            self.add_rows(database.label(&node.table.name), sizes[at]);
        }
        for (at, detach) in marks.detaches() {
            let key = (database.label(&detach.edge.table.name), detach.edge.columns.join(", "), detach.note.clone());
            *self.detached.entry(key).or_default() += marks.detached[at];
        }
        self.orphans += marks.orphans;
    }

    pub(crate) fn add_rows(&mut self, table: String, size: Size) {
        *self.tables.entry(table).or_default() += size;
    }

    /// Adds the redundant rows of these sessions, and returns those that have any.
    pub(super) fn add_trims(
        &mut self,
        survey: &Survey,
        databases: &[Database],
        sessions: &[usize],
    ) -> Result<Vec<(usize, Size)>> {
        let Some((database, trimmable)) = primary(databases)
            .filter(|_| !sessions.is_empty())
            .and_then(|database| Some((database, database.trimmable()?)))
        else {
            return Ok(Vec::new());
        };
        trimmable.select(sessions.iter().map(|at| (*at as Owner, &*survey.inventory.sessions[*at].id)))?;
        let trims: Vec<_> = trimmable.measure()?.into_iter().map(|(at, size)| (at as usize, size)).collect();
        for (_, size) in &trims {
            self.add_rows(database.label(&trimmable.table.name), *size);
        }
        Ok(trims)
    }

    pub(crate) fn reports(&self) -> (Vec<TableReport>, Vec<DetachReport>) {
        let tables = self.tables.iter().map(|(table, size)| TableReport {
            table: table.clone(),
            rows: size.rows,
            bytes: size.bytes,
        });
        let detached = self.detached.iter().map(|((table, column, note), rows)| DetachReport {
            table: table.clone(),
            column: column.clone(),
            rows: *rows,
            note: note.clone(),
        });
        (tables.collect(), detached.collect())
    }

    /// Gives each leaving session its `bytes`, where the survey had no need to.
    pub(super) fn fill_in_bytes(&self, survey: &mut Survey, verdicts: &Verdicts, files: &FilePlan) {
        let mut bytes: Vec<_> = self.sessions.iter().map(|size| size.bytes).collect();
        for going in &files.going {
            if let Why::Owned(session) = going.why {
                bytes[session] += going.file.extent.bytes;
            }
        }
        for ((session, verdict), bytes) in survey.inventory.sessions.iter_mut().zip(&verdicts.sessions).zip(bytes) {
            if verdict.fate.action().removes() && session.bytes == Fact::Unknown {
                session.bytes = Fact::Known(bytes);
            }
        }
    }
}

/// Marks sessions as blocked, and says once for each table how to settle that.
fn hold_back(survey: &mut Survey, database: &Database, blocked: &[(Owner, &Blocker)]) {
    for by_one_table in blocked.chunk_by(|(_, a), (_, b)| std::ptr::eq(*a, *b)) {
        let (_, Blocker { edge, reason, remedy }) = by_one_table[0];
        for (at, _) in by_one_table {
            survey.inventory.sessions[*at as usize].blocked = Some(reason.as_str().into());
        }
        if let Some(remedy) = remedy {
            let message = format!(
                "rows of `{}`, which the layout does not know, keep {}; under `store`, add {remedy}",
                database.label(&edge.table.name),
                counted(by_one_table.len(), "session")
            );
            survey.warnings.push(Warning::new("unknown-table", message));
        }
    }
}

/// Marks as blocked the sessions whose removal the database would refuse, or take further than the plan.
fn keep_refused(survey: &mut Survey, refusals: Refusals) {
    for (why, sessions) in refusals {
        // The remedy follows a semicolon, and is said once, in the warning.
        let cause = why.rsplit_once("; ").map_or(&*why, |(cause, _)| cause);
        for at in &sessions {
            survey.inventory.sessions[*at as usize].blocked = Some(cause.into());
        }
        let message = format!("{} cannot be removed: {why}", counted(sessions.len(), "session"));
        survey.warnings.push(Warning::new("side-effect", message));
    }
}

/// Reads the titles of the few leaving sessions that a preview names, where reading all would be slow.
pub(super) fn name_the_largest(sessions: &mut [SessionReport], survey: &Survey) -> Result<()> {
    let mut leaving: Vec<_> = (0..sessions.len()).filter(|at| sessions[*at].action.removes()).collect();
    leaving.sort_by_key(|at| Reverse(sessions[*at].bytes));
    leaving.truncate(LARGEST);
    for (at, title) in survey.read_titles(&leaving)? {
        sessions[at].title = Some(title);
    }
    Ok(())
}

pub(crate) fn file_reports<'a>(files: impl Iterator<Item = &'a Going>, survey: &Survey) -> Vec<FileReport> {
    let report = |Going { file, label, why, .. }: &Going| {
        let (reason, session) = match why {
            Why::Owned(at) => {
                let id = &survey.inventory.sessions[*at].id;
                (format!("belongs to {id}"), Some(id.clone()))
            }
            Why::Shared { .. } => ("no session that stays needs it".to_owned(), None),
            Why::Unclaimed(age) => (format!("nobody claims it, and it is older than {age}"), None),
        };
        let path = file.place.absolute(&survey.store.data).to_string_lossy().into_owned();
        FileReport {
            path,
            bytes: file.extent.bytes,
            reason,
            label: label.as_deref().map(Into::into),
            session,
            unclaimed: matches!(why, Why::Unclaimed(_)),
        }
    };
    let mut reports: Vec<_> = files.map(report).collect();
    reports.sort_by(|a, b| a.path.cmp(&b.path));
    reports
}
