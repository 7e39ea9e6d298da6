//! Where a store's bytes are, and what holds them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Job, Location};
use crate::decide::{Verdict, decide};
use crate::error::Result;
use crate::host::Host;
use crate::plan::{Decided, Planner, Target, warnings};
use crate::report::{HoldReport, StoreReport, Totals};
use crate::session::{Fact, FactName, FactSet, Session, Text};
use crate::state::State;
use crate::state::receipt::Receipt;
use crate::store::dir::Dir;
use crate::store::files::Extent;
use crate::store::files::listing::Gap;
use crate::store::rows::Database;
use crate::store::rows::sizes::TableSize;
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

/// Adds up the parts of a store by name.
#[derive(Default)]
struct Shares(BTreeMap<String, Share>);

impl Shares {
    fn add(&mut self, name: &str, count: u64, bytes: u64) {
        let share = self.0.entry(name.to_owned()).or_default();
        share.count += count;
        share.bytes += bytes;
    }

    fn largest_first(self) -> Vec<Share> {
        let mut shares: Vec<_> = self.0.into_iter().map(|(name, share)| Share { name, ..share }).collect();
        shares.sort_by_key(|share| Reverse(share.bytes));
        shares
    }
}

fn total_bytes(shares: &[Share]) -> u64 {
    shares.iter().map(|share| share.bytes).sum()
}

/// The size of each entry of a data directory.
fn folders(data: &Dir) -> Result<Vec<Share>> {
    let entries = data.entries()?;
    let sizes: Vec<_> = entries
        .par_iter()
        .filter_map(|(name, _)| Some((name.to_string_lossy(), Extent::of(data, name, drop).ok()??.bytes)))
        .collect();
    let mut folders = Shares::default();
    for (name, bytes) in sizes.iter().filter(|(_, bytes)| *bytes > 0) {
        folders.add(name, 0, *bytes);
    }
    Ok(folders.largest_first())
}

impl Location {
    /// The size of its data directory. No database is opened.
    pub fn bytes(&self) -> Result<u64> {
        Ok(total_bytes(&folders(&Dir::open(&self.data)?)?))
    }
}

impl Job {
    /// The state of each store. Nothing is changed.
    pub fn status(&self, host: &Host) -> Vec<StoreStatus> {
        let found = self.read_each(|target| {
            target
                .store
                .reading(host, || self.status_of(target, host))
                .unwrap_or_else(|error| StoreStatus::blank(target.failure(&error)))
        });
        found.into_iter().chain(self.unreachable_stores().map(StoreStatus::blank)).collect()
    }

    fn status_of(&self, target: &Target, host: &Host) -> Result<StoreStatus> {
        let state = State::of(&target.store)?;
        let mut status = StoreStatus::blank(target.blank_report());
        // Before a database is opened, which adds a `-shm` file for as long as it is.
        status.folders = folders(&state.data)?;
        status.bytes = total_bytes(&status.folders);

        let databases = target.snapshot(host.now)?;
        let planner = Planner { facts: FactSet::of(&[FactName::Source]), ..self.planner(target, host)? };
        let mut decided = planner.survey(target, &databases, &state)?;
        status.add_tables(&databases, decided.survey.measure_bytes(&databases, Some(SAMPLE))?)?;
        decided.verdicts = decide(&planner.policy, &decided.binding.holds, &decided.survey.inventory, host.now);
        status.add_sessions(&decided, host.now);

        let (bundles, unreadable) = self.trash_of(target, host)?;
        status.trash = Share {
            name: "trash".into(),
            count: bundles.len() as u64,
            bytes: bundles.iter().map(|bundle| bundle.bytes).sum(),
        };
        status.add_last_run(&state)?;

        status.warnings.extend(unreadable.into_iter().map(|error| Warning::new("trash-unreadable", error)));
        status.warnings.extend(warnings::unfinished_run(&state)?);
        status.warnings.extend(warnings::own_sweep(&decided, host.now));
        if state.channel_memory()?.erasure_pending {
            let message = "erased text is still in free pages; stop the agent, then run `retain optimize`";
            status.warnings.push(Warning::new("erasure-pending", message));
        }
        for database in &databases {
            status.warnings.extend(target.store.reader.advice(database)?);
        }
        let gaps = decided.survey.listing.gaps.iter().filter(|gap| !gap.is_absent_root());
        status.warnings.extend(gaps.map(Gap::warning));
        status.warnings.append(&mut decided.survey.warnings);
        Ok(status)
    }
}

impl StoreStatus {
    /// Only which store it is, and any error.
    fn blank(StoreReport { name, kind, path, error, .. }: StoreReport) -> Self {
        Self { name, kind, path, error, ..Self::default() }
    }

    /// `measured` has the tables of each database that sessions own; the others are measured here.
    fn add_tables(&mut self, databases: &[Database], measured: Vec<Vec<TableSize>>) -> Result<()> {
        let mut tables = Shares::default();
        for (database, owned) in databases.iter().zip(measured) {
            let Database { schema, graph, .. } = database;
            let unowned = schema.tables.iter().filter(|table| graph.position(&table.name).is_none());
            let unowned = database.sizes(unowned.map(AsRef::as_ref), Some(SAMPLE), None)?;
            for TableSize { table, size, estimated, .. } in owned.iter().chain(&unowned) {
                self.estimated |= estimated;
                if size.bytes > 0 {
                    tables.add(&database.label(&table.name), size.rows, size.bytes);
                }
            }
            let shadows = database.sizes(schema.shadows.iter().map(AsRef::as_ref), Some(SAMPLE / 10), None)?;
            for shadow in shadows.iter().filter(|shadow| shadow.size.bytes > 0) {
                let (index, _) = shadow.table.name.rsplit_once('_').unwrap_or_default();
                tables.add(&database.label(index), 0, shadow.size.bytes);
            }
            self.free_bytes += database.db.pages()?.free;
            let trimmed = database.trimmable().and_then(|it| owned.iter().find(|own| own.table.name == it.table.name));
            self.redundant_bytes += trimmed.map_or(0, |table| table.size.bytes);
        }
        self.tables = tables.largest_first();
        Ok(())
    }

    fn add_sessions(&mut self, decided: &Decided, now: Timestamp) {
        let sessions = &decided.survey.inventory.sessions;
        self.sessions = sessions.len() as u64;
        self.oldest = sessions.iter().filter_map(|session| session.updated.known()).min().copied();
        self.projects = shares_by(sessions, |session| &session.project);
        self.sources = shares_by(sessions, |session| &session.source);
        self.holds = decided.hold_reports(now);

        let mut held_back = Shares::default();
        for (session, verdict) in sessions.iter().zip(&decided.verdicts.sessions) {
            if let Some(reason) = why_held_back(session, verdict) {
                held_back.add(&reason, 1, bytes_of(session));
            }
        }
        self.held_back = held_back.largest_first();
    }

    /// Finds the newest receipt that is about this store.
    fn add_last_run(&mut self, state: &State) -> Result<()> {
        for receipt in state.receipts(|_| true)? {
            match receipt {
                Ok(receipt) if receipt.report.stores.iter().any(|store| store.path == self.path) => {
                    self.last_run = Some(LastRun::of(receipt));
                    break;
                }
                Ok(_) => {}
                Err(error) => self.warnings.push(Warning::new("receipt-unreadable", error.to_string())),
            }
        }
        Ok(())
    }
}

impl LastRun {
    fn of(Receipt { provenance, report, .. }: Receipt) -> Self {
        Self {
            run: report.run,
            command: provenance.command,
            started: provenance.started,
            interrupted: report.interrupted,
            error: report.stores.into_iter().find_map(|store| store.error),
            totals: report.totals,
        }
    }
}

fn bytes_of(session: &Session) -> u64 {
    session.bytes.known().copied().unwrap_or(0)
}

/// The sessions by their value of one fact; nothing if none has it.
fn shares_by(sessions: &[Session], fact: fn(&Session) -> &Fact<Text>) -> Vec<Share> {
    if sessions.iter().all(|session| fact(session).known().is_none()) {
        return Vec::new();
    }
    let mut shares = Shares::default();
    for session in sessions {
        shares.add(fact(session).known().map_or("(none)", |name| name), 1, bytes_of(session));
    }
    shares.largest_first()
}

/// The first thing, other than a rule, that keeps a session.
fn why_held_back(session: &Session, verdict: &Verdict) -> Option<String> {
    if let Some(hold) = &verdict.held_by {
        return Some(format!("hold `{hold}`"));
    }
    if let Some(reason) = session.active.as_deref().or(session.blocked.as_deref()) {
        return Some(reason.to_owned());
    }
    let reasons = [
        (session.pinned == Fact::Known(true), "pinned"),
        (session.shared == Fact::Known(true), "shared"),
        (session.open == Fact::Known(true), "not ended"),
        (session.memory_source, "the source of a long-term memory"),
        (session.updated == Fact::Unknown, "its age is unknown"),
    ];
    reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason.to_owned())
}
