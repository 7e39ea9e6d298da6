//! The report of `prune`, in the shape and the words that scripts written for Zuno's own command expect.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Serialize;

use super::Prune;
use crate::decide::Cause;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::job::{Judged, Run, Task};
use crate::policy::{Action, Clock, Protection};
use crate::report::{FileReport, Report, StoreReport, TableReport};
use crate::session::{Fact, FactSet, Session, Text};
use crate::store::rows::Access;
use crate::store::sqlite::{self, quoted};
use crate::store::survey::primary;

/// What a prune selects, or did.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct PruneReport {
    /// What was asked for.
    pub action: PruneAction,
    /// The sessions that it takes, sorted.
    pub selected_session_ids: Vec<Text>,
    /// Sessions that are old enough and stay.
    pub excluded: Vec<Excluded>,
    /// The rows of the selected sessions.
    pub database: Rows,
    /// The files that go.
    pub artifacts: Artifacts,
    /// How many sessions were changed; 0 in a preview.
    pub changed_sessions: u64,
    /// What the operator should know.
    pub warnings: Vec<String>,
}

/// What a prune was asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PruneAction {
    /// Nothing.
    Preview,
    /// Set the archive marker.
    Archive {
        /// The marker's time, in Unix milliseconds.
        at_ms: i64,
    },
    /// Move to the trash.
    Trash,
    /// Remove for good.
    Delete,
}

/// A session that is old enough and stays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Excluded {
    /// Its id.
    pub session_id: Text,
    /// Why it stays.
    pub reasons: Vec<String>,
}

/// The rows of the selected sessions.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Rows {
    /// Table by table.
    pub tables: Vec<TableReport>,
    /// All of them.
    pub total_rows: u64,
    /// Their size.
    pub total_bytes: u64,
    /// What the sessions cost, in US dollars.
    pub cost: f64,
    /// The tokens that they used, where the store tells the sorts apart.
    pub tokens: Tokens,
}

/// Tokens, by sort.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub reasoning: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

/// The files that go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Artifacts {
    /// By path.
    pub items: Vec<Artifact>,
    /// Their size.
    pub total_bytes: u64,
}

/// A file, or a folder taken whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Artifact {
    /// Its absolute path.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// What it is, such as `tool_output`.
    pub kind: Text,
    /// Why it goes, such as `deleted_session:<id>`.
    pub reason: String,
    /// Whether it has gone.
    pub removed: bool,
}

/// What the report needs to know and cannot ask once the sessions have gone.
struct PruneSummary {
    action: Action,
    excluded: Vec<Excluded>,
    /// The tables that are always listed, in their order.
    listed: Vec<&'static str>,
    /// For an archive, the rows that a deletion would take.
    archived_rows: Option<Vec<TableReport>>,
    usage: HashMap<Text, (f64, [u64; 5])>,
}

impl Prune {
    /// Previews the prune, which takes no lock. If it has an action, begins its run instead, and hands that to `execute`.
    pub fn run<E: From<Error>>(
        &self,
        host: &Host,
        execute: impl FnOnce(Run) -> Result<Report, E>,
    ) -> Result<(Report, PruneReport), E> {
        let (summary, report) = if self.request.action == Action::Keep {
            let plan = self.job.plan(FactSet::default(), host);
            (self.summary(&plan, host)?, plan)
        } else {
            let run = self.job.begin(&Task::Apply, "prune", host)?;
            (self.summary(run.report(), host)?, execute(run)?)
        };
        let pruned = summary.report(&report);
        Ok((report, pruned))
    }

    /// Gathers what the report needs beside `planned`. Call it before the run is executed.
    fn summary(&self, planned: &Report, host: &Host) -> Result<PruneSummary> {
        let failure = |report: &StoreReport| Error::Invalid(report.error.clone().unwrap_or_default());
        let plan = planned.stores.first().ok_or_else(|| Error::Invalid("no store was found".into()))?;
        plan.error.as_ref().map_or(Ok(()), |_| Err(failure(plan)))?;
        let judged = self.job.judge(FactSet::default(), host).swap_remove(0).map_err(|report| failure(&report))?;
        let selected = plan.sessions.iter().filter(|session| is_selected(session.action, session.cause));
        let cost =
            |id: &str| judged.inventory.position(id).and_then(|at| judged.inventory.sessions[at].cost.known().copied());
        let mut usage: HashMap<_, _> =
            selected.map(|session| (session.id.clone(), (cost(&session.id).unwrap_or(0.0), [0; 5]))).collect();

        let store = &self.job.located.targets[0].store;
        let (databases, mut listed, mut archived_rows) =
            (store.open_databases(Access::Read, host.now)?, Vec::new(), None);
        if let Some(database) = primary(&databases) {
            listed = store.reader.tables_in_report(&database.schema);
            let table = database.layout.sessions.as_ref().and_then(|table| database.schema.table(table));
            if let Some((table, columns)) = table.zip(store.reader.token_columns()) {
                let columns =
                    columns.map(|column| if table.has(column) { quoted(column) } else { "0".into() }).join(", ");
                database.db.each(
                    &format!("SELECT {}, {columns} FROM {}", quoted(&database.layout.id), table.sql()),
                    |row| {
                        if let Some((_, tokens)) = sqlite::text(row.get_ref(0)?).and_then(|id| usage.get_mut(&*id)) {
                            *tokens = std::array::from_fn(|at| row.get(at + 1).unwrap_or(0));
                        }
                        Ok(())
                    },
                )?;
            }
            if self.request.action == Action::Archive {
                archived_rows =
                    Some(crate::plan::tally::Tally::of_ids(database, usage.keys().map(|id| &**id))?.reports().0);
            }
        }
        Ok(PruneSummary {
            action: self.request.action,
            excluded: self.excluded(&judged, host),
            listed,
            archived_rows,
            usage,
        })
    }

    fn excluded(&self, Judged { inventory, verdicts, .. }: &Judged, host: &Host) -> Vec<Excluded> {
        let request = &self.request;
        let own_reasons = |session: &Session| {
            let binds = |protection| !request.include.contains(&protection);
            let is_recent = session
                .updated
                .known()
                .is_some_and(|updated| host.now.duration_since(*updated) <= SignedDuration::from_hours(1));
            let reasons = [
                (session.shared == Fact::Known(true) && binds(Protection::Shared))
                    .then_some("shared; pass include_shared to cross"),
                session.active.as_deref(),
                (is_recent && binds(Protection::Recent)).then_some("recently updated; pass include_recent to cross"),
            ];
            reasons.into_iter().flatten().map(str::to_owned).collect::<Vec<_>>()
        };
        let sessions = || inventory.sessions.iter().zip(&verdicts.sessions).enumerate();
        let mut from_members = BTreeMap::<_, Vec<_>>::new();
        for (_, (session, verdict)) in sessions().filter(|(at, (_, verdict))| verdict.family != *at) {
            let reasons = own_reasons(session).join(", ");
            from_members
                .entry(verdict.family)
                .or_default()
                .extend((!reasons.is_empty()).then(|| format!("protected descendant {}: {reasons}", session.id)));
        }
        let is_old = |session: &Session| {
            let time = if request.by == Clock::Created { session.created } else { session.updated };
            time.known().is_none_or(|time| host.now.duration_since(*time) > request.older_than)
        };
        let staying = sessions().filter(|(_, (session, verdict))| {
            verdict.rule.is_some() && !is_selected(verdict.fate.action(), verdict.cause) && is_old(session)
        });
        let excluded = staying.map(|(at, (session, verdict))| {
            let mut reasons = own_reasons(session);
            reasons.extend(from_members.remove(&at).into_iter().flatten());
            if reasons.is_empty() || verdict.cause == Cause::Held {
                reasons.push(verdict.reason.clone());
            }
            Excluded { session_id: session.id.clone(), reasons }
        });
        excluded.collect()
    }
}

fn is_selected(action: Action, cause: Cause) -> bool {
    action != Action::Keep || cause == Cause::AlreadyArchived
}

impl PruneSummary {
    /// The prune's report, from its preview or from the report of its run.
    fn report(&self, report: &Report) -> PruneReport {
        let store = &report.stores[0];
        let selected = store.sessions.iter().filter(|session| is_selected(session.action, session.cause));
        let selected_session_ids: Vec<_> = selected.map(|session| session.id.clone()).collect();
        let (mut cost, mut sums) = (0.0, [0_u64; 5]);
        for (own_cost, tokens) in selected_session_ids.iter().filter_map(|id| self.usage.get(id)) {
            cost += own_cost;
            sums = std::array::from_fn(|at| sums[at].saturating_add(tokens[at]));
        }
        let [input, output, reasoning, cache_read, cache_write] = sums;

        let counted = self.archived_rows.as_ref().unwrap_or(&store.tables);
        let listed = |name: &&str| {
            let found = counted.iter().find(|table| table.table == *name).cloned();
            found.unwrap_or_else(|| TableReport { table: (*name).to_owned(), rows: 0, bytes: 0 })
        };
        let others = counted.iter().filter(|table| !self.listed.contains(&&*table.table)).cloned();
        let tables: Vec<_> = self.listed.iter().map(listed).chain(others).collect();
        let items: Vec<_> = store.files.iter().map(|file| artifact(file, report.applied)).collect();
        let deferred = store.sessions.iter().filter(|session| session.cause == Cause::Deferred);
        let deferred =
            deferred.map(|session| Excluded { session_id: session.id.clone(), reasons: vec![session.reason.clone()] });
        PruneReport {
            action: match self.action {
                _ if !report.applied => PruneAction::Preview,
                Action::Keep => PruneAction::Preview,
                Action::Archive => PruneAction::Archive { at_ms: report.now.as_millisecond() },
                Action::Trash => PruneAction::Trash,
                Action::Delete => PruneAction::Delete,
            },
            selected_session_ids,
            excluded: self.excluded.iter().cloned().chain(deferred).collect(),
            database: Rows {
                total_rows: tables.iter().map(|table| table.rows).sum(),
                total_bytes: tables.iter().map(|table| table.bytes).sum(),
                tables,
                cost,
                tokens: Tokens { input, output, reasoning, cache_read, cache_write },
            },
            artifacts: Artifacts { total_bytes: items.iter().map(|item| item.bytes).sum(), items },
            changed_sessions: if report.applied {
                store.totals.archived + store.totals.trashed + store.totals.deleted
            } else {
                0
            },
            warnings: store.warnings.iter().map(|warning| warning.message.clone()).collect(),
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
