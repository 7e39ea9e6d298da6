//! One row of the benchmark: what runs, and how its result is checked.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::fixture::Fixture;
use crate::lab::{Lab, Usage};

/// A program and its arguments. `retain`, `hermes`, `opencode` and `bench` are resolved by the [`Lab`].
pub(crate) type Line = Vec<String>;

pub(crate) const APPLY: &str = "retain apply policy.kdl --yes --over-limit";

pub(crate) fn line(words: &str) -> Line {
    words.split_whitespace().map(str::to_owned).collect()
}

/// A policy of one store and one rule.
pub(crate) fn policy(store: &str, rule: &str) -> String {
    format!("store {store}\n\nrule \"expire\" {{\n    {rule}\n}}\n")
}

#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) ours: Side,
    pub(crate) peer: Option<Side>,
    pub(crate) job: Job,
    pub(crate) goals: Vec<Goal>,
}

/// Commands that run in a fresh copy of a home, where `policy.kdl` and `stricter.kdl` hold policies.
#[derive(Clone)]
pub(crate) struct Side {
    pub(crate) fixture: Fixture,
    pub(crate) policy: String,
    /// Run first, and not timed.
    pub(crate) setup: Vec<Line>,
    pub(crate) timed: Vec<Line>,
}

/// What a run must have done.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Job {
    /// Succeeded and changed no session, so one copy serves every run.
    Read,
    /// Succeeded.
    Write,
    /// Changed nothing, and counted as many sessions as the peer.
    Preview,
    /// Removed something, and left what the peer left on the same store.
    Remove,
    /// As `Remove`, and the database ended about as small as the peer's.
    Shrink,
}

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    /// At least so many times as fast as the peer.
    Faster(f64),
    /// At most so many times as slow as the peer.
    Within(f64),
    Seconds(f64),
    Megabytes(u64),
}

/// The median time and the highest peak memory of each side.
pub(crate) struct Timings {
    pub(crate) ours: Usage,
    pub(crate) peer: Option<Usage>,
}

/// What a run left behind.
struct Outcome {
    usage: Usage,
    contents: Vec<String>,
    bytes: u64,
    printed: String,
}

impl Side {
    pub(crate) fn new(fixture: Fixture, policy: &str, timed: &str) -> Self {
        Self { fixture, policy: policy.to_owned(), setup: Vec::new(), timed: vec![line(timed)] }
    }

    fn prepare(&self, lab: &Lab) -> Result<()> {
        lab.fresh_copy(self.fixture)?;
        fs::write(lab.home.join("policy.kdl"), &self.policy)?;
        fs::write(lab.home.join("stricter.kdl"), self.policy.replace("\"90d\"", "\"45d\""))?;
        self.setup.iter().try_for_each(|line| lab.run(line).map(drop))?;
        lab.sync()
    }

    fn run(&self, lab: &Lab, job: Job, first: bool) -> Result<Outcome> {
        if first || job != Job::Read {
            self.prepare(lab)?;
        }
        let survey = || if matches!(job, Job::Read | Job::Write) { Ok(Vec::new()) } else { self.fixture.contents(lab) };
        let before = survey()?;
        let usage = self.timed.iter().map(|line| lab.run(line)).sum::<Result<Usage>>()?;
        let contents = survey()?;
        let removes = matches!(job, Job::Remove | Job::Shrink);
        ensure!(
            removes == (contents != before),
            "`{}` {}",
            self.timed[0].join(" "),
            if removes { "removed nothing" } else { "changed the store" }
        );
        let bytes =
            self.fixture.database().map_or(Ok(0), |db| fs::metadata(lab.home.join(db)).map(|file| file.len()))?;
        let printed = if job == Job::Preview { lab.printed()? } else { String::new() };
        Ok(Outcome { usage, contents, bytes, printed })
    }
}

impl Case {
    pub(crate) fn new(name: &str, job: Job, ours: Side) -> Self {
        Self { name: name.to_owned(), ours, peer: None, job, goals: Vec::new() }
    }

    /// Compares with other commands on the same store.
    pub(crate) fn against(self, timed: impl IntoIterator<Item = Line>) -> Self {
        Self { peer: Some(Side { timed: timed.into_iter().collect(), ..self.ours.clone() }), ..self }
    }

    pub(crate) fn goal(mut self, goal: Goal) -> Self {
        self.goals.push(goal);
        self
    }

    /// Runs the two sides alternately, so that a change in the machine's load falls on both.
    pub(crate) fn measure(&self, lab: &Lab) -> Result<Timings> {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for round in 0..lab.runs() {
            let outcome = self.ours.run(lab, self.job, round == 0)?;
            ours.push(outcome.usage);
            if let Some(peer) = &self.peer {
                let other = peer.run(lab, self.job, round == 0)?;
                if peer.fixture == self.ours.fixture {
                    self.check_same_job(lab, &outcome, &other)?;
                }
                theirs.push(other.usage);
            }
        }
        Ok(Timings { ours: Usage::summary(ours).context("nothing ran")?, peer: Usage::summary(theirs) })
    }

    fn check_same_job(&self, lab: &Lab, ours: &Outcome, peer: &Outcome) -> Result<()> {
        let difference = ours.contents.iter().zip(&peer.contents).find(|(ours, theirs)| ours != theirs);
        ensure!(ours.contents == peer.contents, "retain and the peer left different things: {difference:?}");
        if self.job == Job::Shrink {
            let (ours, theirs) = (ours.bytes, peer.bytes);
            ensure!(ours <= theirs + theirs / 5, "retain left {ours} bytes, and the peer only {theirs}");
        }
        if self.job == Job::Preview {
            let due = sessions_due(lab)?;
            ensure!(peer.printed.contains(&format!("{due} session(s)")), "the peer did not count {due} sessions");
        }
        Ok(())
    }
}

fn sessions_due(lab: &Lab) -> Result<usize> {
    lab.run(&line("retain plan policy.kdl --format json"))?;
    let report: Value = serde_json::from_str(&lab.printed()?)?;
    let sessions = report["stores"][0]["sessions"].as_array().context("the plan lists no sessions")?;
    Ok(sessions.iter().filter(|session| session["action"] != "keep").count())
}
