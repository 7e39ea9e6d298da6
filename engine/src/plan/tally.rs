//! Sums of what goes. A preview and a run fill them in from the same marks.

use std::collections::BTreeMap;

use index_vec::{IndexVec, index_vec};

use super::entangled;
use crate::database::{Database, Footprint};
use crate::decide::Verdicts;
use crate::error::Result;
use crate::policy::Fate;
use crate::report::{DetachReport, FileReport, StoreReport, TableReport, largest};
use crate::rows::Size;
use crate::session::{Fact, SessionIdx};
use crate::sql::{Blocked, Refusals};
use crate::store::files::claims::{FilePlan, PlannedFile, RemovalReason};
use crate::store::survey::{Survey, primary};
use crate::warning::{Warning, WarningCode, counted};

#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// By the table's label.
    pub(crate) tables: BTreeMap<String, Size>,
    /// Rows, by the table's label, its column and the layout's note.
    detached: BTreeMap<(String, String, Option<String>), u64>,
    /// For each session of the survey.
    pub(crate) sessions: IndexVec<SessionIdx, Size>,
    /// For each database, what each node of its graph loses with the leaving sessions.
    pub(crate) nodes: Vec<Vec<Size>>,
    pub(crate) orphans: u64,
    /// The part of each table's loss that is trimmed from sessions which stay.
    pub(crate) trimmed: BTreeMap<String, Size>,
    /// What those sessions give up, unless the trim is lossless.
    pub(super) trim_warning: Option<Warning>,
}

impl Tally {
    /// Marks the leaving sessions, and `measures` them if asked. `None` if rows that stay block some: those are then
    /// marked as blocked.
    pub(super) fn of_leaving(
        survey: &mut Survey,
        databases: &[Database],
        leaving: &[SessionIdx],
        verdicts: &Verdicts,
        with_orphans: bool,
        measures: bool,
    ) -> Result<Option<Self>> {
        let mut tally = Self::default();
        if leaving.is_empty() {
            return Ok(Some(tally));
        }
        tally.sessions = index_vec![Size::default(); survey.inventory.sessions.len()];
        let erased = leaving.iter().filter(|at| verdicts.sessions[at.index()].fate == Fate::Delete { erase: true });
        let erased: Vec<_> = erased.map(|at| at.raw()).collect();
        let is_trashed = |owner| matches!(verdicts.sessions[SessionIdx::from_raw(owner)].fate, Fate::Trash { .. });
        for database in databases {
            let ids = leaving.iter().flat_map(|at| survey.ids_leaving(database, *at).map(|id| (at.raw(), id)));
            let footprint = database.footprint_of_removal(ids, with_orphans, &erased)?;
            let mut blocked = footprint.blocked()?;
            if blocked.is_empty() {
                blocked = entangled::blocked(survey, database, &footprint, leaving, verdicts)?;
            }
            if !blocked.is_empty() {
                block(survey, blocked);
                return Ok(None);
            }
            let mut refusals = footprint.rehearse()?;
            if refusals.is_empty() && leaving.iter().any(|at| is_trashed(at.raw())) {
                refusals = footprint.unrestorable()?;
                refusals.values_mut().for_each(|owners| owners.retain(|owner| is_trashed(*owner)));
                refusals.retain(|_, owners| !owners.is_empty());
            }
            if !refusals.is_empty() {
                keep_refused(survey, refusals);
                return Ok(None);
            }
            if measures {
                let sizes = footprint.measure(&mut tally.sessions.raw)?;
                tally.add(&footprint, &sizes);
                tally.nodes.push(sizes);
            }
        }
        Ok(Some(tally))
    }

    /// Measures the sessions with these ids in one database.
    pub(crate) fn of_ids<'a>(database: &Database, ids: impl Iterator<Item = &'a str>) -> Result<Self> {
        let footprint = database.footprint(ids.map(|id| (0, id)))?;
        let mut tally = Self::default();
        tally.add(&footprint, &footprint.measure(&mut [])?);
        Ok(tally)
    }

    /// Adds the rows of `footprint`, of which `sizes` is the measure.
    pub(crate) fn add(&mut self, footprint: &Footprint, sizes: &[Size]) {
        for (table, size) in footprint.tables(sizes) {
            self.add_rows(table, size);
        }
        for DetachReport { table, column, rows, note } in footprint.cleared_references() {
            *self.detached.entry((table, column, note)).or_default() += rows;
        }
        self.orphans += footprint.orphans();
    }

    /// Rows that were counted are back.
    pub(crate) fn take_back_rows(&mut self, table: &str, size: Size) {
        if let Some(Size { rows, bytes }) = self.tables.get_mut(table) {
            (*rows, *bytes) = (rows.saturating_sub(size.rows), bytes.saturating_sub(size.bytes));
        }
        self.tables.retain(|_, size| size.rows > 0);
    }

    pub(crate) fn add_rows(&mut self, table: String, size: Size) {
        *self.tables.entry(table).or_default() += size;
    }

    /// Adds the redundant rows of these sessions, and returns those that have any.
    pub(super) fn add_trims(
        &mut self,
        survey: &Survey,
        databases: &[Database],
        sessions: &[SessionIdx],
    ) -> Result<Vec<(SessionIdx, Size)>> {
        let Some(trimmable) = primary(databases).filter(|_| !sessions.is_empty()).and_then(Database::trimmable) else {
            return Ok(Vec::new());
        };
        trimmable.select(sessions.iter().map(|at| (at.raw(), &*survey.inventory.sessions[*at].id)))?;
        let mut trims = BTreeMap::<_, Size>::new();
        trimmable.measure(|owner, label, size| {
            *trims.entry(SessionIdx::from_raw(owner)).or_default() += size;
            *self.trimmed.entry(label.to_owned()).or_default() += size;
            self.add_rows(label.to_owned(), size);
        })?;
        let losses = trimmable.losses();
        self.trim_warning = (!trims.is_empty() && !losses.is_empty()).then(|| {
            let (sessions, losses) = (counted(trims.len(), "session"), losses.join(", and "));
            let message = format!("this trim is not lossless and cannot be undone: {sessions} will lose {losses}");
            Warning::new(WarningCode::LossyTrim, message)
        });
        Ok(trims.into_iter().collect())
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
        let mut bytes: IndexVec<SessionIdx, _> = self.sessions.iter().map(|size| size.bytes).collect();
        for planned in &files.planned {
            if let Some(session) = planned.why.owner() {
                bytes[session] += planned.file.extent.bytes;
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
fn block(survey: &mut Survey, blocked: Vec<Blocked>) {
    for Blocked { owners, table, reason, remedy } in blocked {
        for at in &owners {
            survey.inventory.sessions[SessionIdx::from_raw(*at)].blocked = Some(reason.as_str().into());
        }
        if let Some(remedy) = remedy {
            let message = format!(
                "rows of `{table}`, which the layout does not know, keep {}; under `store`, add {remedy}",
                counted(owners.len(), "session")
            );
            survey.warnings.push(Warning::new(WarningCode::UnknownTable, message));
        }
    }
}

/// Marks as blocked the sessions whose removal the database would refuse, or take further than the plan.
fn keep_refused(survey: &mut Survey, refusals: Refusals) {
    for (why, sessions) in refusals {
        // The remedy follows a semicolon, and is said once, in the warning.
        let cause = why.rsplit_once("; ").map_or(&*why, |(cause, _)| cause);
        for at in &sessions {
            survey.inventory.sessions[SessionIdx::from_raw(*at)].blocked = Some(cause.into());
        }
        let message = format!("{} cannot be removed: {why}", counted(sessions.len(), "session"));
        survey.warnings.push(Warning::new(WarningCode::SideEffect, message));
    }
}

/// Reads the titles of the few leaving sessions that a preview names, where reading all would be slow.
pub(super) fn name_the_largest(report: &mut StoreReport, survey: &Survey) -> Result<()> {
    let sessions = &mut report.sessions;
    let leaving = survey.inventory.indices().filter(|at| sessions[*at].action.removes());
    for (at, title) in survey.read_titles(&largest(leaving, |at| sessions[*at].bytes))? {
        sessions[at].title = Some(title);
    }
    Ok(())
}

pub(crate) fn file_reports<'a>(files: impl Iterator<Item = &'a PlannedFile>, survey: &Survey) -> Vec<FileReport> {
    let report = |PlannedFile { file, label, why, .. }: &PlannedFile| {
        let (reason, session) = match why {
            RemovalReason::Owned(at) => {
                let id = &survey.inventory.sessions[*at].id;
                (format!("belongs to {id}"), Some(id.clone()))
            }
            RemovalReason::Shared { .. } => ("no session that stays needs it".to_owned(), None),
            RemovalReason::Unclaimed(age) => (format!("nobody claims it, and it is older than {age}"), None),
        };
        let path = file.place.absolute(&survey.store.data).to_string_lossy().into_owned();
        FileReport {
            path,
            bytes: file.extent.bytes,
            reason,
            label: label.as_deref().map(Into::into),
            session,
            unclaimed: matches!(why, RemovalReason::Unclaimed(_)),
        }
    };
    let mut reports: Vec<_> = files.map(report).collect();
    reports.sort_by(|a, b| a.path.cmp(&b.path));
    reports
}
