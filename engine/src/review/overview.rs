//! The numbers behind the charts: where the space is, and what falls due.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Add;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

use crate::policy::{Action, Clock, Policy, Trigger};
use crate::report::{Report, SessionReport};
use crate::syntax::short_duration;

/// A chart of stores or projects has this many bars, the last of which may stand for all the rest.
const MOST_BARS: usize = 10;
const FORECAST_MONTHS: i32 = 6;
/// The ages, in days, at which the chart of ages has an edge under any policy.
const AGE_EDGES: [i64; 5] = [7, 30, 90, 180, 365];

/// A report, summed in four ways.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overview {
    /// All sessions.
    pub total: Bar,
    /// By `store` line, largest first.
    pub stores: Vec<Bar>,
    /// By project, largest first.
    pub projects: Vec<Bar>,
    /// By the time since a session's last activity, youngest first. No bar straddles a window of the policy.
    pub ages: Vec<Bar>,
    /// What falls due in this month and each of the next, if nothing changes.
    pub forecast: Vec<Bar>,
}

/// Some sessions, by what happens to them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bar {
    /// What they have in common.
    pub label: String,
    /// Among ages: the actions whose window ends where this bar begins.
    pub cut_offs: Vec<String>,
    /// The share of each action that has one.
    pub shares: BTreeMap<Action, Amount>,
}

/// A number of sessions, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount {
    /// The sum of the sizes that are known.
    pub bytes: u64,
    /// How many.
    pub sessions: u64,
}

impl Amount {
    /// One session.
    pub fn of(session: &SessionReport) -> Self {
        Self { bytes: session.bytes.unwrap_or(0), sessions: 1 }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), sessions: self.sessions + other.sessions }
    }
}

impl Bar {
    /// The sum of its shares.
    pub fn total(&self) -> Amount {
        self.shares.values().copied().fold(Amount::default(), Add::add)
    }

    /// The share of one action.
    pub fn share(&self, action: Action) -> Amount {
        self.shares.get(&action).copied().unwrap_or_default()
    }

    fn named(label: impl Into<String>) -> Self {
        Self { label: label.into(), ..Self::default() }
    }

    fn count(&mut self, action: Action, amount: Amount) {
        self.shares.insert(action, self.share(action) + amount);
    }
}

impl Overview {
    /// Sums up a report on `policy`.
    pub fn new(report: &Report, policy: &Policy) -> Self {
        let in_stores = || report.stores.iter().flat_map(|store| store.sessions.iter().map(|it| (&*store.name, it)));
        let sessions = || in_stores().map(|(_, session)| session);
        let mut total = Bar::default();
        for session in sessions() {
            total.count(session.action, Amount::of(session));
        }
        Self {
            total,
            stores: largest(in_stores()),
            projects: largest(sessions().map(|it| (it.project.as_deref().unwrap_or("(no project)"), it))),
            ages: ages(sessions(), policy, report.now),
            forecast: forecast(sessions(), report.now),
        }
    }
}

fn largest<'a>(labelled: impl Iterator<Item = (&'a str, &'a SessionReport)>) -> Vec<Bar> {
    let mut bars = BTreeMap::new();
    for (label, session) in labelled {
        bars.entry(label).or_insert_with(|| Bar::named(label)).count(session.action, Amount::of(session));
    }
    let mut bars: Vec<_> = bars.into_values().collect();
    bars.sort_by_cached_key(|bar| Reverse(bar.total()));
    if bars.len() > MOST_BARS {
        let rest = bars.split_off(MOST_BARS - 1);
        let mut others = Bar::named(format!("{} others", rest.len()));
        for (action, amount) in rest.into_iter().flat_map(|bar| bar.shares) {
            others.count(action, amount);
        }
        bars.push(others);
    }
    bars
}

fn ages<'a>(sessions: impl Iterator<Item = &'a SessionReport>, policy: &Policy, now: Timestamp) -> Vec<Bar> {
    let fixed = AGE_EDGES.into_iter().chain([0]).map(|days| (SignedDuration::from_hours(days * 24), BTreeSet::new()));
    let mut cut_offs: BTreeMap<_, _> = fixed.collect();
    for (rule, step) in policy.rules.iter().flat_map(|rule| rule.steps.iter().map(move |step| (rule, step))) {
        if let Trigger::After { window } = step.trigger {
            let aside = if step.by == Clock::Created { ", from creation" } else { "" };
            cut_offs.entry(window).or_default().insert(format!("{} ({}{aside})", step.fate.action(), rule.name));
        }
    }
    let edges: Vec<_> = cut_offs.keys().copied().collect();
    let bar = |(at, (from, cut_offs)): (usize, (SignedDuration, BTreeSet<String>))| {
        let label = match edges.get(at + 1).copied().map(short_duration) {
            Some(to) if at == 0 => format!("up to {to}"),
            Some(to) => format!("{} to {to}", short_duration(from)),
            None => format!("over {}", short_duration(from)),
        };
        Bar { cut_offs: Vec::from_iter(cut_offs), ..Bar::named(label) }
    };
    let mut bars: Vec<_> = cut_offs.into_iter().enumerate().map(bar).collect();
    let mut undated = Bar::named("unknown");
    for session in sessions {
        let band = |updated| edges.partition_point(|edge| *edge < now.duration_since(updated)).saturating_sub(1);
        let bar = session.updated.map_or(&mut undated, |updated| &mut bars[band(updated)]);
        bar.count(session.action, Amount::of(session));
    }
    bars.extend((!undated.shares.is_empty()).then_some(undated));
    bars
}

fn forecast<'a>(sessions: impl Iterator<Item = &'a SessionReport>, now: Timestamp) -> Vec<Bar> {
    let month_of = |time: Timestamp| TimeZone::UTC.to_datetime(time).date().first_of_month();
    let months = (0..FORECAST_MONTHS).filter_map(|ahead| month_of(now).checked_add(ahead.months()).ok());
    let mut bars: BTreeMap<_, _> =
        months.map(|month| (month, Bar::named(month.strftime("%b %Y").to_string()))).collect();
    for session in sessions {
        for due in session.next.into_iter().chain(session.then) {
            if let Some(bar) = bars.get_mut(&month_of(due.at.max(now))) {
                bar.count(due.action, Amount::of(session));
            }
        }
    }
    bars.into_values().collect()
}
