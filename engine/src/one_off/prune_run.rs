//! Previews or runs a prune, and fills in its report.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::prune_report::{Artifact, Artifacts, Excluded, Rows, Tokens};
use super::{Prune, PruneAction, PruneReport, PruneRequest};
use crate::decide::Cause;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::job::{Judged, Run, Task};
use crate::plan::tally::Tally;
use crate::policy::{Action, Clock, Protection};
use crate::report::{FileReport, Report, SessionReport, StoreReport, TableReport};
use crate::session::{Fact, FactSet, Session, Text};
use crate::store::rows::{Access, Database};
use crate::store::sqlite::{self, quoted};
use crate::store::survey::primary;

/// What the report needs to know and cannot ask once the sessions have gone.
#[derive(Default)]
struct Beforehand {
    action: Action,
    excluded: Vec<Excluded>,
    /// The tables that are always listed, in their order.
    listed: Vec<&'static str>,
    /// For an archive, the rows that a deletion would take.
    archived_rows: Option<Vec<TableReport>>,
    /// For each selected session.
    usage: HashMap<Text, Usage>,
}

struct Usage {
    cost: f64,
    tokens: Tokens,
}

impl Prune {
    /// Previews the prune, which takes no lock. If it has an action, begins its run and hands that to `execute`.
    pub fn run<E: From<Error>>(
        &self,
        host: &Host,
        execute: impl FnOnce(Run) -> Result<Report, E>,
    ) -> Result<(Report, PruneReport), E> {
        let gather = |planned: &Report| self.job.located.targets[0].store.reading(host, || self.gather(planned, host));
        let (beforehand, report) = if self.request.action == Action::Keep {
            let plan = self.job.plan(FactSet::default(), host);
            (gather(&plan)?, plan)
        } else {
            let run = self.job.begin(&Task::Apply, "prune", host)?;
            (gather(run.report())?, execute(run)?)
        };
        let pruned = beforehand.report(&report);
        Ok((report, pruned))
    }

    /// Gathers what the report needs beside `planned`. Call it before the run is executed.
    fn gather(&self, planned: &Report, host: &Host) -> Result<Beforehand> {
        let plan = planned.stores.first().ok_or_else(|| Error::Invalid("no store was found".into()))?;
        if let Some(error) = &plan.error {
            return Err(Error::Invalid(error.clone()));
        }
        let judged = self.job.judge(FactSet::default(), host).swap_remove(0);
        let judged = judged.map_err(|report| Error::Invalid(report.error.unwrap_or_default()))?;
        let excluded = self.request.excluded(&judged, host.now);
        let mut beforehand = Beforehand { action: self.request.action, excluded, ..Beforehand::default() };
        for SessionReport { id, .. } in selected(plan) {
            let session = judged.inventory.position(id).map(|at| &judged.inventory.sessions[at]);
            let cost = session.and_then(|session| session.cost.known().copied()).unwrap_or(0.0);
            beforehand.usage.insert(id.clone(), Usage { cost, tokens: Tokens::default() });
        }

        let store = &self.job.located.targets[0].store;
        let databases = store.open_databases(Access::Read, host.now)?;
        let Some(database) = primary(&databases) else { return Ok(beforehand) };
        beforehand.listed = store.reader.tables_in_report(&database.schema);
        if let Some(columns) = store.reader.token_columns() {
            beforehand.read_tokens(database, columns)?;
        }
        if self.request.action == Action::Archive {
            let (tables, _) = Tally::of_ids(database, beforehand.usage.keys().map(|id| &**id))?.reports();
            beforehand.archived_rows = Some(tables);
        }
        Ok(beforehand)
    }
}

impl PruneRequest {
    /// The sessions that are in scope and old enough, and stay.
    fn excluded(&self, Judged { inventory, verdicts, .. }: &Judged, now: Timestamp) -> Vec<Excluded> {
        let sessions = || inventory.sessions.iter().zip(&verdicts.sessions).enumerate();
        let mut from_members = BTreeMap::<_, Vec<_>>::new();
        for (at, (session, verdict)) in sessions() {
            let reasons = self.protections_of(session, now);
            if verdict.family != at && !reasons.is_empty() {
                let reason = format!("protected descendant {}: {}", session.id, reasons.join(", "));
                from_members.entry(verdict.family).or_default().push(reason);
            }
        }
        let mut excluded = Vec::new();
        for (at, (session, verdict)) in sessions() {
            let stays = verdict.rule.is_some() && !is_selected(verdict.fate.action(), verdict.cause);
            if !stays || !self.is_old_enough(session, now) {
                continue;
            }
            let mut reasons = self.protections_of(session, now);
            reasons.extend(from_members.remove(&at).unwrap_or_default());
            if reasons.is_empty() || verdict.cause == Cause::Held {
                reasons.push(verdict.reason.clone());
            }
            excluded.push(Excluded { session_id: session.id.clone(), reasons });
        }
        excluded
    }

    /// What protects the session itself, in the report's words.
    fn protections_of(&self, session: &Session, now: Timestamp) -> Vec<String> {
        let binds = |protection| !self.include.contains(&protection);
        let idle = session.updated.known().map(|updated| now.duration_since(*updated));
        let is_recent = idle.is_some_and(|idle| idle <= SignedDuration::from_hours(1)) && binds(Protection::Recent);
        let is_shared = session.shared == Fact::Known(true) && binds(Protection::Shared);
        let reasons = [
            is_shared.then_some("shared; pass include_shared to cross"),
            session.active.as_deref(),
            is_recent.then_some("recently updated; pass include_recent to cross"),
        ];
        reasons.into_iter().flatten().map(str::to_owned).collect()
    }

    fn is_old_enough(&self, session: &Session, now: Timestamp) -> bool {
        let time = if self.by == Clock::Created { session.created } else { session.updated };
        time.known().is_none_or(|time| now.duration_since(*time) > self.older_than)
    }
}

fn is_selected(action: Action, cause: Cause) -> bool {
    action != Action::Keep || cause == Cause::AlreadyArchived
}

fn selected(store: &StoreReport) -> impl Iterator<Item = &SessionReport> {
    store.sessions.iter().filter(|session| is_selected(session.action, session.cause))
}

impl Beforehand {
    /// Reads the selected sessions' tokens. A column that the table lacks counts as 0.
    fn read_tokens(&mut self, database: &Database, columns: [&str; 5]) -> Result<()> {
        let Database { db, layout, schema, .. } = database;
        let Some(table) = layout.sessions.as_ref().and_then(|table| schema.table(table)) else { return Ok(()) };
        let counts = columns.map(|column| if table.has(column) { quoted(column) } else { "0".into() }).join(", ");
        db.each(&format!("SELECT {}, {counts} FROM {}", quoted(&layout.id), table.sql()), |row| {
            if let Some(usage) = sqlite::text(row.get_ref(0)?).and_then(|id| self.usage.get_mut(&*id)) {
                usage.tokens = Tokens::from_counts(std::array::from_fn(|at| row.get(at + 1).unwrap_or(0)));
            }
            Ok(())
        })
    }

    /// The prune's report, from its preview or from the report of its run.
    fn report(&self, report: &Report) -> PruneReport {
        let store = &report.stores[0];
        let items: Vec<_> = store.files.iter().map(|file| artifact(file, report.applied)).collect();
        let mut excluded = self.excluded.clone();
        for session in store.sessions.iter().filter(|session| session.cause == Cause::Deferred) {
            excluded.push(Excluded { session_id: session.id.clone(), reasons: vec![session.reason.clone()] });
        }
        let changed = store.totals.archived + store.totals.trashed + store.totals.deleted;
        PruneReport {
            action: match self.action {
                _ if !report.applied => PruneAction::Preview,
                Action::Keep => PruneAction::Preview,
                Action::Archive => PruneAction::Archive { at_ms: report.now.as_millisecond() },
                Action::Trash => PruneAction::Trash,
                Action::Delete => PruneAction::Delete,
            },
            selected_session_ids: selected(store).map(|session| session.id.clone()).collect(),
            excluded,
            database: self.rows(store),
            artifacts: Artifacts { total_bytes: items.iter().map(|item| item.bytes).sum(), items },
            changed_sessions: if report.applied { changed } else { 0 },
            warnings: store.warnings.iter().map(|warning| warning.message.clone()).collect(),
        }
    }

    fn rows(&self, store: &StoreReport) -> Rows {
        let counted = self.archived_rows.as_ref().unwrap_or(&store.tables);
        let listed = self.listed.iter().map(|&name| match counted.iter().find(|table| table.table == name) {
            Some(table) => table.clone(),
            None => TableReport { table: name.to_owned(), rows: 0, bytes: 0 },
        });
        let others = counted.iter().filter(|table| !self.listed.contains(&&*table.table)).cloned();
        let tables: Vec<_> = listed.chain(others).collect();
        let usages = || selected(store).filter_map(|session| self.usage.get(&session.id));
        Rows {
            total_rows: tables.iter().map(|table| table.rows).sum(),
            total_bytes: tables.iter().map(|table| table.bytes).sum(),
            tables,
            // An empty `sum` would be -0.0.
            cost: usages().fold(0.0, |cost, usage| cost + usage.cost),
            tokens: usages().map(|usage| usage.tokens).fold(Tokens::default(), Tokens::plus),
        }
    }
}

fn artifact(file: &FileReport, removed: bool) -> Artifact {
    let kind = file.label.clone().unwrap_or_else(|| "file".into());
    let reason = match (&file.session, &*kind) {
        (Some(id), _) => format!("deleted_session:{id}"),
        (None, "tool_output") if file.unclaimed => "unattributed_tool_output_expired".to_owned(),
        (None, kind) => format!("unreferenced_{}", kind.trim_end_matches("_store").trim_end_matches("_object")),
    };
    Artifact { path: file.path.clone(), bytes: file.bytes, kind, reason, removed }
}
