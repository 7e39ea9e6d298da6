//! Where a store's bytes are, and what holds them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Job, Location};
use crate::decide::decide;
use crate::error::Result;
use crate::host::Host;
use crate::plan::{Decided, Planner, Target, warnings};
use crate::report::{HoldReport, Totals};
use crate::session::{Fact, FactName, FactSet, Session, Text};
use crate::state::State;
use crate::store::dir::Dir;
use crate::store::files::Extent;
use crate::store::rows::Database;
use crate::warning::Warning;

/// A table with more rows than this is estimated from this many.
const SAMPLE: u64 = 50_000;

/// The state of one store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct StoreStatus {
    /// The name of its `store` line.
    pub name: Text,
    /// Its kind.
    pub kind: Text,
    /// Its database of sessions, or else its data directory.
    pub path: String,
    /// Why it could not be read.
    pub error: Option<String>,
    /// How many sessions it has.
    pub sessions: u64,
    /// The last activity of its oldest session.
    pub oldest: Option<Timestamp>,
    /// The size of its data directory.
    pub bytes: u64,
    /// The free pages in its databases, which `optimize` returns.
    pub free_bytes: u64,
    /// The redundant rows in its databases: the most that `trim` can drop.
    pub redundant_bytes: u64,
    /// Whether the sizes of large tables, and so of projects and sources, come from a sample of rows.
    pub estimated: bool,
    /// The values in each table, with its rows. A search index is one entry.
    pub tables: Vec<Share>,
    /// Each entry of the data directory, with its files.
    pub folders: Vec<Share>,
    /// The sessions of each project.
    pub projects: Vec<Share>,
    /// The sessions of each source.
    pub sources: Vec<Share>,
    /// The sessions that a hold, a protection or the store itself keeps, by reason.
    pub held_back: Vec<Share>,
    /// The holds that bind it.
    pub holds: Vec<HoldReport>,
    /// Its bundles.
    pub trash: Share,
    /// Its last run.
    pub last_run: Option<LastRun>,
    /// What the operator should know, such as what the agent's own cleanup will take.
    pub warnings: Vec<Warning>,
}

/// A part of a store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Share {
    /// What it is.
    pub name: String,
    /// How many sessions, rows or bundles it has; 0 for a folder.
    pub count: u64,
    /// Its size.
    pub bytes: u64,
}

/// A run, in brief.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LastRun {
    /// Its id.
    pub run: Option<String>,
    /// Its command.
    pub command: String,
    /// When it began.
    pub started: Timestamp,
    /// Whether it was stopped or killed.
    pub interrupted: bool,
    /// Why it failed in this store.
    pub error: Option<String>,
    /// What it did in this store.
    pub totals: Totals,
}

/// Adds up parts of the same name, the largest first.
fn shares<'a>(parts: impl Iterator<Item = (&'a str, u64, u64)>) -> Vec<Share> {
    let mut sums = BTreeMap::<_, (u64, u64)>::new();
    for (name, count, bytes) in parts {
        let sum = sums.entry(name).or_default();
        *sum = (sum.0 + count, sum.1 + bytes);
    }
    let mut shares: Vec<_> =
        sums.into_iter().map(|(name, (count, bytes))| Share { name: name.to_owned(), count, bytes }).collect();
    shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    shares
}

/// The size of each entry of a data directory.
fn folders(data: &Dir) -> Result<Vec<Share>> {
    let entries = data.entries()?;
    let sizes: Vec<_> = entries
        .par_iter()
        .filter_map(|(name, _)| Some((name.to_string_lossy(), Extent::of(data, name, drop).ok()??.bytes)))
        .collect();
    Ok(shares(sizes.iter().filter(|(_, bytes)| *bytes > 0).map(|(name, bytes)| (&**name, 0, *bytes))))
}

impl Location {
    /// The size of its data directory. No database is opened.
    pub fn bytes(&self) -> Result<u64> {
        Ok(folders(&Dir::open(&self.data)?)?.iter().map(|folder| folder.bytes).sum())
    }
}

impl Job {
    /// The state of each store. Nothing is changed.
    pub fn status(&self, host: &Host) -> Vec<StoreStatus> {
        let failed = |report: crate::report::StoreReport| StoreStatus {
            name: report.name,
            kind: report.kind,
            path: report.path,
            error: report.error,
            ..StoreStatus::default()
        };
        let found = self
            .located
            .targets
            .iter()
            .map(|target| self.status_of(target, host).unwrap_or_else(|error| failed(target.failure(&error))));
        found.chain(self.unreachable_stores().map(failed)).collect()
    }

    fn status_of(&self, target: &Target, host: &Host) -> Result<StoreStatus> {
        let (state, report) = (State::of(&target.store)?, target.blank_report());
        // Before a database is opened, which adds a `-shm` file for as long as it is.
        let folders = folders(&state.data)?;
        let databases = target.snapshot(host.now)?;
        let planner = Planner { facts: FactSet::of(&[FactName::Source]), ..self.planner(host) };
        let mut decided = planner.survey(target, &databases, &state)?;
        let mut status =
            StoreStatus { name: report.name, kind: report.kind, path: report.path, folders, ..StoreStatus::default() };
        let measured = decided.survey.measure_bytes(&databases, Some(SAMPLE))?;
        status.add_tables(&databases, measured)?;
        decided.verdicts = decide(&self.policy, &decided.binding.holds, &decided.survey.inventory, host.now);
        status.add_sessions(&decided, host.now);

        status.bytes = status.folders.iter().map(|folder| folder.bytes).sum();
        let (bundles, unreadable) = self.trash_of(target, host)?;
        status.trash = Share {
            name: "trash".into(),
            count: bundles.len() as u64,
            bytes: bundles.iter().map(|bundle| bundle.bytes).sum(),
        };

        let receipts = state.receipts(|_| true)?.filter_map(|receipt| {
            receipt.map_err(|error| status.warnings.push(Warning::new("receipt-unreadable", error.to_string()))).ok()
        });
        let last = { receipts }.find(|receipt| receipt.report.stores.iter().any(|store| store.path == status.path));
        status.last_run = last.map(|receipt| LastRun {
            error: receipt.report.stores.into_iter().find_map(|store| store.error),
            run: receipt.report.run,
            command: receipt.provenance.command,
            started: receipt.provenance.started,
            interrupted: receipt.report.interrupted,
            totals: receipt.report.totals,
        });
        status.warnings.extend(unreadable.into_iter().map(|error| Warning::new("trash-unreadable", error)));
        status.warnings.extend(warnings::unfinished_run(&state)?);
        status.warnings.extend(warnings::own_sweep(&decided, host.now));
        if state.channel_memory()?.erasure_pending {
            status.warnings.push(Warning::new(
                "erasure-pending",
                "erased text is still in free pages; stop the agent, then run `retain optimize`",
            ));
        }
        for database in &databases {
            status.warnings.extend(target.store.reader.advice(database)?);
        }
        status.warnings.append(&mut decided.survey.warnings);
        Ok(status)
    }
}

impl StoreStatus {
    /// `measured` has the tables of each database that sessions own; the others are measured here.
    fn add_tables(
        &mut self,
        databases: &[Database],
        measured: Vec<Vec<crate::store::rows::sizes::TableSize>>,
    ) -> Result<()> {
        let mut parts = Vec::new();
        for (database, owned) in databases.iter().zip(measured) {
            let others = database.schema.tables.iter().filter(|table| database.graph.position(&table.name).is_none());
            let others = database.sizes(others.map(|table| &**table), Some(SAMPLE), None)?;
            let indexes =
                database.sizes(database.schema.shadows.iter().map(|table| &**table), Some(SAMPLE / 10), None)?;
            self.estimated |= owned.iter().chain(&others).any(|table| table.estimated);
            self.free_bytes += database.db.pages()?.free;
            let trimmed = database.trimmable().and_then(|it| owned.iter().find(|own| own.table.name == it.table.name));
            self.redundant_bytes += trimmed.map_or(0, |table| table.size.bytes);
            parts.extend(
                owned
                    .iter()
                    .chain(&others)
                    .map(|table| (database.label(&table.table.name), table.size.rows, table.size.bytes)),
            );
            parts.extend(indexes.iter().map(|part| {
                (database.label(part.table.name.rsplit_once('_').unwrap_or_default().0), 0, part.size.bytes)
            }));
        }
        self.tables =
            shares(parts.iter().filter(|(.., bytes)| *bytes > 0).map(|(name, rows, bytes)| (&**name, *rows, *bytes)));
        Ok(())
    }

    fn add_sessions(&mut self, decided: &Decided, now: Timestamp) {
        let sessions = &decided.survey.inventory.sessions;
        let bytes = |session: &Session| session.bytes.known().copied().unwrap_or(0);
        let by = |fact: fn(&Session) -> &Fact<Text>| {
            let named = sessions
                .iter()
                .map(|session| (fact(session).known().map_or("(none)", |name| &**name), 1, bytes(session)));
            if sessions.iter().any(|session| fact(session).known().is_some()) { shares(named) } else { Vec::new() }
        };
        self.sessions = sessions.len() as u64;
        self.oldest = sessions.iter().filter_map(|session| session.updated.known()).min().copied();
        (self.projects, self.sources) = (by(|session| &session.project), by(|session| &session.source));
        self.holds = decided.hold_reports(now);

        let reasons = sessions.iter().zip(&decided.verdicts.sessions).filter_map(|(session, verdict)| {
            let flags = [(session.pinned, "pinned"), (session.shared, "shared"), (session.open, "not ended")];
            let reason = (verdict.held_by.as_ref().map(|hold| format!("hold `{hold}`")))
                .or_else(|| session.active.as_deref().or(session.blocked.as_deref()).map(str::to_owned))
                .or_else(|| {
                    flags.into_iter().find(|(flag, _)| *flag == Fact::Known(true)).map(|(_, name)| name.to_owned())
                })
                .or_else(|| session.memory_source.then(|| "the source of a long-term memory".to_owned()))
                .or_else(|| (session.updated == Fact::Unknown).then(|| "its age is unknown".to_owned()));
            Some((reason?, bytes(session)))
        });
        self.held_back = shares(reasons.collect::<Vec<_>>().iter().map(|(reason, bytes)| (&**reason, 1, *bytes)));
    }
}
