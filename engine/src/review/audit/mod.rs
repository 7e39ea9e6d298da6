//! An audit: what receipts say of each host and store, and whether they are all there and unchanged.

mod evidence;
mod history;
mod verify;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

pub use self::evidence::Evidence;
use self::evidence::{Entry, Gathered};
pub use self::history::{ClockChange, Gap, PolicyUse, Request, StoreHistory};
use crate::report::REPORT_FORMAT;
use crate::session::Text;

/// What an audit asks.
pub struct AuditScope {
    /// Runs that began earlier are left out.
    pub since: Option<Timestamp>,
    /// The hosts that must have run.
    pub expected: Vec<String>,
    /// A longer time without a run is a gap, and makes an expected host silent.
    pub max_gap: SignedDuration,
    /// The moment of the audit.
    pub now: Timestamp,
}

/// What the receipts show.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Audit {
    /// The format number.
    pub format: u32,
    /// The moment of the audit.
    pub now: Timestamp,
    /// Runs that began earlier are left out.
    pub since: Option<Timestamp>,
    /// Whether there is no problem.
    pub passed: bool,
    /// What fails the audit.
    pub problems: Vec<Problem>,
    /// Each store of each host.
    pub stores: Vec<StoreHistory>,
}

/// Something that fails an audit.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Problem {
    /// Its kind.
    pub fault: Fault,
    /// The host, where that is known.
    pub host: Option<Text>,
    /// The receipt or the folder, or else the host.
    pub place: String,
    /// What is wrong, in words.
    pub detail: String,
}

/// A kind of problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// A receipt is not as it was written.
    Edited,
    /// A chain lacks receipts.
    Missing,
    /// A receipt cannot be read.
    Unreadable,
    /// An expected host has not run.
    Silent,
}

impl Problem {
    fn new(fault: Fault, place: &str, detail: String) -> Self {
        Self { fault, host: None, place: place.to_owned(), detail }
    }

    fn about(entry: &Entry, fault: Fault, detail: String) -> Self {
        Self { host: Some(entry.host.clone()), ..Self::new(fault, &entry.place, detail) }
    }
}

impl Audit {
    /// Checks and sums up the evidence.
    pub fn new(evidence: Evidence, scope: &AuditScope) -> Self {
        let Gathered { mut entries, tips, mut problems, .. } = evidence.into_gathered();
        let since = scope.since.unwrap_or(Timestamp::MIN);
        entries.sort_unstable_by(|a, b| a.place.cmp(&b.place));
        problems.extend(verify::problems(&entries, &tips, since));
        problems.extend(scope.expected.iter().filter_map(|host| silence(host, &entries, scope)));
        problems.sort();
        problems.dedup_by(|a, b| (a.fault, &a.place) == (b.fault, &b.place));

        let mut by_store = BTreeMap::<_, Vec<_>>::new();
        for entry in entries.iter().filter(|entry| entry.started >= since) {
            by_store.entry((&entry.host, &entry.path)).or_default().push(entry);
        }
        let stores = by_store.into_values().map(|entries| StoreHistory::of(entries, scope)).collect();
        Self {
            format: REPORT_FORMAT,
            now: scope.now,
            since: scope.since,
            passed: problems.is_empty(),
            problems,
            stores,
        }
    }
}

/// A host is heard from when it applies a policy. A run that is refused enforces nothing.
fn silence(host: &str, entries: &[Entry], scope: &AuditScope) -> Option<Problem> {
    let own = entries.iter().filter(|entry| entry.host.eq_ignore_ascii_case(host));
    let last = own.clone().filter(|entry| entry.applies_policy()).map(|entry| entry.started).max();
    let detail = match last {
        None if own.count() > 0 => "none of its runs has applied a policy".to_owned(),
        None => "it has no receipt".to_owned(),
        Some(last) if scope.now.duration_since(last) > scope.max_gap || Some(last) < scope.since => {
            format!("it last applied a policy on {}", last.strftime("%F"))
        }
        Some(_) => return None,
    };
    Some(Problem { host: Some(host.into()), ..Problem::new(Fault::Silent, host, detail) })
}
