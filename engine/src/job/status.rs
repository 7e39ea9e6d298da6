//! Where a store's bytes are, and what holds them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::usage::{Left, Scale, Usage, Weighed};
use super::{Job, Location};
use crate::database::Database;
use crate::decide::{Verdict, decide, has_protection};
use crate::error::Result;
use crate::fs::dir::Dir;
use crate::host::Host;
use crate::plan::{Judgement, LocatedStore, Planner, warnings};
use crate::policy::Protection;
use crate::report::{HoldReport, LARGEST, StoreReport, Totals};
use crate::session::{Fact, FactName, FactSet, Session, Text};
use crate::sql::LabelledSize;
use crate::state::State;
use crate::state::receipt::Receipt;
use crate::store::files::Extent;
use crate::store::files::listing::Gap;
use crate::store::survey::{Survey, primary};
use crate::warning::{Warning, WarningCode};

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
    /// The size of all its files, each counted once, wherever they are.
    pub bytes: u64,
    /// What those bytes are for.
    pub usage: Usage,
    /// Its largest sessions.
    pub largest: Vec<LargeSession>,
    /// What is left to the agent.
    pub left: Vec<Left>,
    /// The free pages in its databases, which `optimize` returns.
    pub free_bytes: u64,
    /// The redundant rows in its databases: the most that `trim` can drop.
    pub redundant_bytes: u64,
    /// Whether the sizes of large tables, and so of projects and sources, come from a sample of rows.
    pub estimated: bool,
    /// The values in each table, with its rows. A search index is one entry.
    pub tables: Vec<Part>,
    /// Each entry of the data directory, with its files.
    pub folders: Vec<Part>,
    /// The sessions of each project.
    pub projects: Vec<Part>,
    /// The sessions of each source.
    pub sources: Vec<Part>,
    /// The sessions that a hold, a protection or the store itself keeps, by reason.
    pub held_back: Vec<Part>,
    /// The holds that bind it.
    pub holds: Vec<HoldReport>,
    /// Its bundles.
    pub trash: Part,
    /// Its last run.
    pub last_run: Option<LastRun>,
    /// What the operator should know, such as what the agent's own cleanup will delete.
    pub warnings: Vec<Warning>,
}

/// A part of a store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Part {
    /// What it is.
    pub name: String,
    /// How many sessions, rows or bundles it has; 0 for a folder.
    pub count: u64,
    /// Its size.
    pub bytes: u64,
}

/// One of a store's largest sessions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct LargeSession {
    /// The agent's own id for it.
    pub id: Text,
    /// Its title.
    pub title: Option<Text>,
    /// The size of its rows and files.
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
struct Parts(BTreeMap<String, Part>);

impl Parts {
    fn add(&mut self, name: &str, count: u64, bytes: u64) {
        let part = self.0.entry(name.to_owned()).or_default();
        part.count += count;
        part.bytes += bytes;
    }

    fn largest_first(self) -> Vec<Part> {
        let mut parts: Vec<_> = self.0.into_iter().map(|(name, part)| Part { name, ..part }).collect();
        parts.sort_by_key(|part| Reverse(part.bytes));
        parts
    }
}

fn total_bytes(parts: &[Part]) -> u64 {
    parts.iter().map(|part| part.bytes).sum()
}

/// The size of each entry of a data directory.
fn folders(data: &Dir) -> Result<Vec<Part>> {
    let entries = data.entries()?;
    let sizes: Vec<_> = entries
        .par_iter()
        .filter_map(|(name, _)| Some((name.to_string_lossy(), Extent::of(data, name, drop).ok()??.bytes)))
        .collect();
    let mut folders = Parts::default();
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
        let found = self.read_each(|located| {
            located.store.reading(host, || self.status_of(located, host)).unwrap_or_else(|error| {
                let mut status = StoreStatus::blank(located.failure(&error));
                if located.store.server.is_none()
                    && let Ok(scale) = Scale::new(located, &self.found.stores, host)
                {
                    status.add_usage(scale.weigh());
                }
                status
            })
        });
        found.into_iter().chain(self.unreachable_stores().map(StoreStatus::blank)).collect()
    }

    fn status_of(&self, located: &LocatedStore, host: &Host) -> Result<StoreStatus> {
        let state = State::of(&located.store)?;
        let mut status = StoreStatus::blank(located.blank_report());
        let databases = located.store.snapshot(host.now)?;
        let planner = Planner { facts: FactSet::of(&[FactName::Source]), ..self.planner(located, host)? };
        let mut judgement = planner.survey(located, &databases, &state)?;
        status.add_tables(&databases, judgement.survey.measure_bytes(&databases, Some(SAMPLE))?)?;
        judgement.verdicts =
            decide(&planner.policy, &judgement.effective_holds.holds, &judgement.survey.inventory, host.now);
        status.add_sessions(&judgement, host.now);
        status.add_largest(&judgement.survey)?;
        if let Some(own) = state.in_schema() {
            let sessions = databases.iter().map(Database::disk_bytes).sum::<Result<u64>>()?;
            let redundant = status.redundant_bytes.min(sessions);
            status.usage = Usage { sessions: sessions - redundant, redundant, own: own.bytes()?, ..Usage::default() };
            status.bytes = sessions + status.usage.own;
        } else {
            let mut scale = Scale::new(located, &self.found.stores, host)?;
            scale.add_sessions(&judgement.survey);
            status.add_usage(scale.weigh());
        }

        let (bundles, unreadable) = self.trash_of(located, host)?;
        status.trash = Part {
            name: "trash".into(),
            count: bundles.len() as u64,
            bytes: bundles.iter().map(|bundle| bundle.bytes).sum(),
        };
        status.add_last_run(&state)?;

        status.warnings.extend(unreadable.into_iter().map(|error| Warning::new(WarningCode::TrashUnreadable, error)));
        status.warnings.extend(warnings::unfinished_run(&state)?);
        judgement.backups = state.backups()?;
        status.warnings.extend(warnings::own_sweep(&judgement, located.spec.backup, host.now));
        if state.store_state()?.erasure_pending {
            let message = "erased text is still in free pages; stop the agent, then run `retain optimize`";
            status.warnings.push(Warning::new(WarningCode::ErasurePending, message));
        }
        for database in databases.iter().filter_map(Database::file) {
            status.warnings.extend(located.store.adapter.advice(database)?);
        }
        let gaps = judgement.survey.listing.gaps.iter().filter(|gap| !gap.is_absent_root());
        status.warnings.extend(gaps.map(Gap::warning));
        status.warnings.append(&mut judgement.survey.warnings);
        Ok(status)
    }
}

impl StoreStatus {
    /// Only which store it is, and any error.
    fn blank(StoreReport { name, kind, path, error, .. }: StoreReport) -> Self {
        Self { name, kind, path, error, ..Self::default() }
    }

    /// `measured` has the tables of each database that sessions own; the others are measured here.
    fn add_tables(&mut self, databases: &[Database], mut measured: Vec<LabelledSize>) -> Result<()> {
        let trimmed = primary(databases)
            .and_then(Database::trimmable)
            .map(|trimmable| trimmable.redundant_tables())
            .unwrap_or_default();
        for database in databases.iter().filter_map(Database::file) {
            measured.extend(database.other_sizes(SAMPLE)?);
            self.free_bytes += database.pages()?.free;
        }
        let mut tables = Parts::default();
        for LabelledSize { label, size, estimated } in measured.into_iter().filter(|table| table.size.bytes > 0) {
            self.estimated |= estimated;
            self.redundant_bytes += if trimmed.contains(&label) { size.bytes } else { 0 };
            tables.add(&label, size.rows, size.bytes);
        }
        self.tables = tables.largest_first();
        Ok(())
    }

    fn add_sessions(&mut self, judgement: &Judgement, now: Timestamp) {
        let sessions = &judgement.survey.inventory.sessions;
        self.sessions = sessions.len() as u64;
        self.oldest = sessions.iter().filter_map(|session| session.updated.known()).min().copied();
        self.projects = parts_by(sessions, |session| &session.project);
        self.sources = parts_by(sessions, |session| &session.source);
        self.holds = judgement.hold_reports(now);

        let mut held_back = Parts::default();
        for (session, verdict) in sessions.iter().zip(&judgement.verdicts.sessions) {
            if let Some(reason) = why_held_back(session, verdict, now) {
                held_back.add(&reason, 1, bytes_of(session));
            }
        }
        self.held_back = held_back.largest_first();
    }

    /// Call this once the free pages and the redundant rows are known, which lie in the files of the sessions.
    fn add_usage(&mut self, weighed: Weighed) {
        self.left = weighed.left();
        let Weighed { mut usage, folders, unread, .. } = weighed;
        usage.free_pages = self.free_bytes.min(usage.sessions);
        usage.redundant = self.redundant_bytes.min(usage.sessions - usage.free_pages);
        usage.sessions -= usage.free_pages + usage.redundant;
        self.usage = usage;
        let mut parts = Parts::default();
        folders.iter().for_each(|(name, bytes)| parts.add(name, 0, *bytes));
        self.folders = parts.largest_first();
        self.bytes = total_bytes(&self.folders);
        let unread = unread.iter().map(|error| format!("{error}; the sizes leave out what is there"));
        self.warnings.extend(unread.map(|message| Warning::new(WarningCode::FileUnreadable, message)));
    }

    fn add_largest(&mut self, survey: &Survey) -> Result<()> {
        let sessions = &survey.inventory.sessions;
        let mut largest: Vec<_> = survey.inventory.indices().collect();
        largest.sort_by_key(|at| Reverse(bytes_of(&sessions[*at])));
        largest.truncate(LARGEST);
        let mut titles = BTreeMap::from_iter(survey.read_titles(&largest)?);
        for at in largest {
            let session = &sessions[at];
            let title = session.title.known().cloned().or(titles.remove(&at));
            self.largest.push(LargeSession { id: session.id.clone(), title, bytes: bytes_of(session) });
        }
        Ok(())
    }

    /// Finds the newest receipt that is about this store.
    fn add_last_run(&mut self, state: &State) -> Result<()> {
        for receipt in state.receipts(|_| true)? {
            match receipt {
                Ok(receipt)
                    if state.in_schema().is_some() || receipt.report.stores.iter().any(|it| it.path == self.path) =>
                {
                    self.last_run = Some(LastRun::of(receipt));
                    break;
                }
                Ok(_) => {}
                Err(error) => self.warnings.push(Warning::new(WarningCode::ReceiptUnreadable, error.to_string())),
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
            error: provenance.refused.or_else(|| report.stores.into_iter().find_map(|store| store.error)),
            totals: report.totals,
        }
    }
}

fn bytes_of(session: &Session) -> u64 {
    session.bytes.known().copied().unwrap_or(0)
}

/// The sessions by their value of one fact; nothing if none has it.
fn parts_by(sessions: &[Session], fact: fn(&Session) -> &Fact<Text>) -> Vec<Part> {
    if sessions.iter().all(|session| fact(session).known().is_none()) {
        return Vec::new();
    }
    let mut parts = Parts::default();
    for session in sessions {
        parts.add(fact(session).known().map_or("(none)", |name| name), 1, bytes_of(session));
    }
    parts.largest_first()
}

/// The first thing, other than a rule, that keeps a session.
fn why_held_back(session: &Session, verdict: &Verdict, now: Timestamp) -> Option<String> {
    if let Some(hold) = &verdict.held_by {
        return Some(format!("hold `{hold}`"));
    }
    if let Some(reason) = session.active.as_deref().or(session.blocked.as_deref()) {
        return Some(reason.to_owned());
    }
    let reasons = [
        (Protection::Pinned, "pinned"),
        (Protection::Shared, "shared"),
        (Protection::Open, "not ended"),
        (Protection::MemorySource, "the source of a long-term memory"),
    ];
    let protected =
        reasons.into_iter().find(|(protection, _)| has_protection(session, *protection, now) == Fact::Known(true));
    protected
        .map(|(_, reason)| reason)
        .or((session.updated == Fact::Unknown).then_some("its age is unknown"))
        .map(str::to_owned)
}
