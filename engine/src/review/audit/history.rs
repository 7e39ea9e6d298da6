//! Sums up the runs in one store of one host.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::AuditScope;
use super::evidence::Entry;
use crate::session::Text;

/// The runs in one store of one host.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StoreHistory {
    /// The machine's name.
    pub host: Text,
    /// The name of its `store` line, in the last run.
    pub store: Text,
    /// Its database of sessions, or else its data directory.
    pub path: Text,
    /// How many runs there were.
    pub runs: u64,
    /// How many of them were refused.
    pub refused: u64,
    /// How many had an error or were interrupted.
    pub failed: u64,
    /// How many have a receipt of retain 0.1, which no chain vouches for.
    pub unchained: u64,
    /// How many chains its receipts are in. A new one begins when `.retain/` is lost.
    pub chains: u64,
    /// When the first run began.
    pub first: Timestamp,
    /// When the last run began.
    pub last: Timestamp,
    /// The long stretches in which no policy was applied.
    pub gaps: Vec<Gap>,
    /// The policies that were applied, in order.
    pub policies: Vec<PolicyUse>,
    /// The accounts that ran retain.
    pub accounts: BTreeSet<Text>,
    /// Sessions deleted.
    pub deleted: u64,
    /// Sessions trashed.
    pub trashed: u64,
    /// Trash bundles purged.
    pub purged: u64,
    /// The size of what went.
    pub bytes_freed: u64,
    /// The sessions that the last `apply` left past their window.
    pub overdue: u64,
    /// Whether erased text was still in the database after the last run.
    pub erasure_pending: bool,
    /// The holds in force at the last `apply`, each with how many sessions it matched.
    pub holds: BTreeMap<Text, u64>,
    /// The runs that were given `--reason`.
    pub requests: Vec<Request>,
    /// The runs with a changed clock.
    pub clock_changes: Vec<ClockChange>,
}

/// A stretch in which no policy was applied.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Gap {
    /// The run before it.
    pub from: Timestamp,
    /// The run after it, or the moment of the audit.
    pub to: Timestamp,
}

/// Runs in a row with one policy.
#[derive(Debug, Serialize, JsonSchema)]
pub struct PolicyUse {
    /// Its file.
    pub policy: Option<Text>,
    /// The hash of its text.
    pub hash: Text,
    /// When the first began.
    pub first: Timestamp,
    /// How many.
    pub runs: u64,
}

/// A run that was given a reason, such as an erasure.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Request {
    /// The run's id.
    pub run: Text,
    /// Its `--reason`.
    pub reason: Text,
    /// Whether it ran to its end, and left no erasure pending.
    pub completed: bool,
    /// Sessions deleted.
    pub deleted: u64,
    /// Trash bundles purged.
    pub purged: u64,
}

/// A run that did not go by the real time.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ClockChange {
    /// The run's id.
    pub run: Text,
    /// What was wrong, in words.
    pub detail: String,
}

impl Entry {
    pub(super) fn applies_policy(&self) -> bool {
        &*self.command == "apply" && !self.is_refused
    }

    fn clock_change(&self) -> Option<ClockChange> {
        // An interrupted run gets its receipt late.
        let before = self.link.as_ref().and_then(|link| link.previous).filter(|_| !self.is_interrupted);
        let detail = match before {
            _ if self.now != self.started => format!("`--now` was {:.0}", self.now),
            Some((_, before)) if self.started < before => format!("the clock was behind the last run's, {before:.0}"),
            _ => return None,
        };
        Some(ClockChange { run: self.run.clone(), detail })
    }

    fn request(&self) -> Option<Request> {
        let completed = !(self.is_refused || self.is_failed || self.is_interrupted || self.erasure_pending);
        let Self { deleted, purged, .. } = *self;
        Some(Request { run: self.run.clone(), reason: self.reason.clone()?, completed, deleted, purged })
    }
}

impl StoreHistory {
    /// `runs` is not empty.
    pub(super) fn of(mut runs: Vec<&Entry>, scope: &AuditScope) -> Self {
        // A run counts once, by its last receipt, however many copies and amendments there are.
        runs.sort_by_key(|it| (it.started, &it.run, Reverse(it.link.as_ref().map(|link| link.number))));
        runs.dedup_by_key(|it| &it.run);
        let count = |test: fn(&Entry) -> bool| runs.iter().filter(|it| test(it)).count() as u64;
        let sum = |part: fn(&Entry) -> u64| runs.iter().map(|it| part(it)).fold(0, u64::saturating_add);
        let applies: Vec<_> = runs.iter().filter(|it| it.applies_policy()).collect();
        let times = || applies.iter().map(|it| it.started).chain([scope.now]);
        let stretches = times().zip(times().skip(1)).map(|(from, to)| Gap { from, to });
        let policy_use = |same: &[&&Entry]| PolicyUse {
            policy: same[0].policy.clone(),
            hash: same[0].policy_hash.clone(),
            first: same[0].started,
            runs: same.len() as u64,
        };
        let chains: BTreeSet<_> = runs.iter().filter_map(|it| Some(&it.link.as_ref()?.chain)).collect();
        let last = runs[runs.len() - 1];
        // A run that could not read its store says nothing of what is overdue there.
        let has_judged = |it: &&&Entry| &*it.command == "apply" && (it.overdue > 0 || !(it.is_failed || it.is_refused));
        Self {
            host: last.host.clone(),
            store: last.store.clone(),
            path: last.path.clone(),
            runs: runs.len() as u64,
            refused: count(|it| it.is_refused),
            failed: count(|it| it.is_failed || it.is_interrupted),
            unchained: count(|it| it.link.is_none()),
            chains: chains.len() as u64,
            first: runs[0].started,
            last: last.started,
            gaps: stretches.filter(|gap| gap.to.duration_since(gap.from) > scope.max_gap).collect(),
            policies: applies.chunk_by(|a, b| a.policy_hash == b.policy_hash).map(policy_use).collect(),
            accounts: runs.iter().filter_map(|it| it.account.clone()).collect(),
            deleted: sum(|it| it.deleted),
            trashed: sum(|it| it.trashed),
            purged: sum(|it| it.purged),
            bytes_freed: sum(|it| it.bytes_freed),
            overdue: runs.iter().rfind(has_judged).map_or(0, |it| it.overdue),
            erasure_pending: runs.iter().rfind(|it| !it.is_refused).is_some_and(|it| it.erasure_pending),
            holds: applies.last().iter().flat_map(|it| &it.holds).cloned().collect(),
            requests: runs.iter().filter_map(|it| it.request()).collect(),
            clock_changes: runs.iter().filter_map(|it| it.clock_change()).collect(),
        }
    }
}
