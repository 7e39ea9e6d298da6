//! What `test` found: for the terminal, and as JUnit XML.

use anstyle::Style;
use askama::Template;
use retain_engine::report::REPORT_FORMAT;
use retain_engine::review::{TestResult, TestRun};
use serde::Serialize;

use super::screen::Screen;
use super::style::{ERROR, FAINT, GOOD, PLAIN, STRONG, WARNING};
use super::words::counted;
use super::{patch, plain};

const NO_TESTS: &str = "it has no test file";

/// The results of all test files. It displays as JUnit XML.
#[derive(Serialize, Template)]
#[template(path = "junit.xml")]
pub(crate) struct Suites {
    format: u32,
    pub(crate) passed: bool,
    policies: Vec<Suite>,
    /// Policies with no test file.
    untested: Vec<String>,
    #[serde(skip)]
    needs_coverage: bool,
}

/// The results of one policy's tests.
#[derive(Serialize)]
pub(crate) struct Suite {
    pub(crate) policy: String,
    #[serde(flatten)]
    pub(crate) run: TestRun,
    pub(crate) snapshot: Snapshot,
}

/// How a preview compares with its snapshot.
#[derive(Serialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub(crate) enum Snapshot {
    Matches { path: String },
    Written { path: String },
    Missing { path: String },
    Differs { path: String, diff: String },
}

impl Suites {
    pub(crate) fn new(policies: Vec<Suite>, untested: Vec<String>, needs_coverage: bool) -> Self {
        let all = Self { format: REPORT_FORMAT, passed: false, policies, untested, needs_coverage };
        Self { passed: all.cases().iter().all(|(_, cases)| failed(cases) == 0), ..all }
    }

    /// By policy, all that can pass or fail: its tests, its snapshot, and its coverage where that is required.
    fn cases(&self) -> Vec<(&str, Vec<TestResult>)> {
        let case = |name: &str, failures| TestResult { name: name.to_owned(), failures };
        let coverage = |gaps| self.needs_coverage.then(|| case("coverage", gaps));
        let mut all = Vec::new();
        for suite in &self.policies {
            let mut cases = suite.run.results.clone();
            cases.push(case("snapshot", Vec::from_iter(suite.snapshot.failure())));
            cases.extend(coverage(suite.gaps()));
            all.push((suite.policy.as_str(), cases));
        }
        let lacking = || Vec::from_iter(coverage(vec![NO_TESTS.to_owned()]));
        all.extend(self.untested.iter().map(|policy| (policy.as_str(), lacking())));
        all
    }
}

fn failed(cases: &[TestResult]) -> usize {
    cases.iter().filter(|case| !case.failures.is_empty()).count()
}

impl Suite {
    fn gaps(&self) -> Vec<String> {
        let rules = self.run.unreached_rules.iter().map(|rule| format!("no test reaches the rule `{rule}`"));
        rules.chain(self.run.unreached_holds.iter().map(|hold| format!("no test reaches the hold `{hold}`"))).collect()
    }
}

impl Snapshot {
    /// A sentence, and below it the diff if there is one.
    fn failure(&self) -> Option<String> {
        match self {
            Self::Matches { .. } | Self::Written { .. } => None,
            Self::Missing { path } => Some(format!("`{}` does not exist; `--update` writes it", plain(path))),
            Self::Differs { path, diff } => Some(format!(
                "the preview differs from `{}`; if that is meant, `--update` rewrites it\n{diff}",
                plain(path)
            )),
        }
    }
}

pub(crate) fn write(screen: &mut Screen, all: &Suites) {
    let gap_style = if all.needs_coverage { ERROR } else { WARNING };
    for suite in &all.policies {
        write_suite(screen, suite, gap_style);
    }
    for policy in &all.untested {
        screen.paragraph(0, STRONG, policy);
        screen.labelled(2, gap_style, "not tested", NO_TESTS);
    }
    let tests = all.policies.iter().map(|suite| suite.run.results.len() as u64).sum();
    let ran = format!("{} and {}", counted(tests, "test"), counted(all.policies.len() as u64, "snapshot"));
    screen.gap();
    match all.cases().iter().map(|(_, cases)| failed(cases) as u64).sum() {
        0 => screen.paragraph(0, GOOD, &format!("{ran} passed.")),
        failures => screen.paragraph(0, ERROR, &format!("{} in {ran}.", counted(failures, "failure"))),
    }
}

fn write_suite(screen: &mut Screen, suite: &Suite, gap_style: Style) {
    screen.paragraph(0, STRONG, &suite.policy);
    for test in &suite.run.results {
        let (style, label) = if test.failures.is_empty() { (GOOD, "ok") } else { (ERROR, "FAILED") };
        screen.labelled(2, style, label, &test.name);
        for failure in &test.failures {
            screen.paragraph(4, PLAIN, failure);
        }
    }
    if let Snapshot::Written { path } = &suite.snapshot {
        screen.labelled(2, WARNING, "written", path);
    }
    if let Some(failure) = suite.snapshot.failure() {
        let (sentence, diff) = failure.split_once('\n').unwrap_or((&failure, ""));
        screen.labelled(2, ERROR, "FAILED", sentence);
        patch::write(screen, 4, diff);
    }
    for gap in &suite.gaps() {
        screen.labelled(2, gap_style, "not tested", gap);
    }
    for note in &suite.run.notes {
        screen.labelled(2, FAINT, "note", note);
    }
}
