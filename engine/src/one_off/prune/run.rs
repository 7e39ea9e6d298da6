//! Previews or runs a prune, and fills in its report.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;

use super::report::{Artifact, Artifacts, Excluded, Rows, Tokens, each_tokens, listed_tables};
use crate::agents::Agent;
use crate::database::Database;
use crate::decide::{Cause, has_protection};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::job::{Run, Task};
use crate::one_off::{Prune, PruneAction, PruneReport, PruneRequest};
use crate::plan::StorePlan;
use crate::plan::tally::Tally;
use crate::policy::{Action, Clock, Protection};
use crate::report::{FileReport, Report, SessionReport, StoreReport, TableReport};
use crate::session::{Fact, Inventory, Session, Text};
use crate::sql::Access;
use crate::store::survey::{Survey, primary};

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
        let (beforehand, report) = if self.request.action == Action::Keep {
            let (plan, report) = self.job.plan_only_store(host)?;
            (self.gather(&plan, &report.stores[0], host)?, report)
        } else {
            let run = self.job.begin(&Task::Apply, "prune", host)?;
            (self.gather(run.only_plan()?, &run.report().stores[0], host)?, execute(run)?)
        };
        let pruned = beforehand.report(&report);
        Ok((report, pruned))
    }

    /// Gathers what the report needs beside `planned`. Call it before the run is executed.
    fn gather(&self, plan: &StorePlan, planned: &StoreReport, host: &Host) -> Result<Beforehand> {
        let Survey { store, inventory, .. } = &plan.survey;
        let excluded = self.request.excluded(inventory, planned, host.now);
        let mut beforehand = Beforehand { action: self.request.action, excluded, ..Beforehand::default() };
        for (session, _) in inventory.sessions.iter().zip(&planned.sessions).filter(|(_, it)| is_selected(it)) {
            let cost = session.cost.known().copied().unwrap_or(0.0);
            beforehand.usage.insert(session.id.clone(), Usage { cost, tokens: Tokens::default() });
        }
        store.reading(host, || {
            let databases = store.open_databases(Access::Read, host.now)?;
            primary(&databases).map_or(Ok(()), |database| beforehand.read_rows(&planned.kind, database))
        })?;
        Ok(beforehand)
    }
}

impl PruneRequest {
    /// The sessions that are in scope and old enough, and stay.
    fn excluded(&self, inventory: &Inventory, planned: &StoreReport, now: Timestamp) -> Vec<Excluded> {
        let sessions = || inventory.sessions.iter().zip(&planned.sessions);
        let mut from_members = BTreeMap::<_, Vec<_>>::new();
        for (session, root) in sessions().filter_map(|(session, planned)| Some((session, planned.family.as_ref()?))) {
            let reasons = self.protections_of(session, now);
            if !reasons.is_empty() {
                from_members.entry(root).or_default().push(format!(
                    "protected descendant {}: {}",
                    session.id,
                    reasons.join(", ")
                ));
            }
        }
        let mut excluded = Vec::new();
        for (session, planned) in sessions() {
            if planned.rule.is_none() || is_selected(planned) || !self.is_old_enough(session, now) {
                continue;
            }
            let mut reasons = self.protections_of(session, now);
            reasons.extend(from_members.remove(&session.id).unwrap_or_default());
            if reasons.is_empty() || planned.cause == Cause::Held {
                reasons.push(planned.reason.clone());
            }
            excluded.push(Excluded { session_id: session.id.clone(), reasons });
        }
        excluded
    }

    /// What protects the session itself, in the report's words.
    fn protections_of(&self, session: &Session, now: Timestamp) -> Vec<String> {
        let reasons = [
            (Protection::Shared, "shared; pass include_shared to cross"),
            (Protection::Active, session.active.as_deref().unwrap_or_default()),
            (Protection::Recent, "recently updated; pass include_recent to cross"),
        ];
        let binds = |protection: &Protection| {
            !self.include.contains(protection) && has_protection(session, *protection, now) == Fact::Known(true)
        };
        reasons.into_iter().filter(|(protection, _)| binds(protection)).map(|(_, reason)| reason.to_owned()).collect()
    }

    fn is_old_enough(&self, session: &Session, now: Timestamp) -> bool {
        let time = if self.by == Clock::Created { session.created } else { session.updated };
        time.known().is_none_or(|time| now.duration_since(*time) > self.older_than)
    }
}

fn is_selected(session: &SessionReport) -> bool {
    session.action != Action::Keep || session.cause == Cause::AlreadyArchived
}

fn selected(store: &StoreReport) -> impl Iterator<Item = &SessionReport> {
    store.sessions.iter().filter(|session| is_selected(session))
}

impl Beforehand {
    /// Reads what the report says about the rows of the selected sessions.
    fn read_rows(&mut self, kind: &str, database: &Database) -> Result<()> {
        if let Some(file) = database.file() {
            self.listed = listed_tables(kind, file);
            if Agent::named(kind).is_some() && !self.usage.is_empty() {
                each_tokens(file, |id, tokens| {
                    self.usage.get_mut(id).into_iter().for_each(|usage| usage.tokens = tokens)
                })?;
            }
        }
        if self.action == Action::Archive {
            self.archived_rows = Some(Tally::of_ids(database, self.usage.keys().map(|id| &**id))?.reports().0);
        }
        Ok(())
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
