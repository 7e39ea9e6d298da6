//! Runs a test file against a policy.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::test_file::{Expectation, Sketch, Test, TestFile, TestStore};
use super::{Fixture, Scenario};
use crate::decide::{Cause, Verdict, Verdicts, over_limit};
use crate::policy::{Action, Kind, Policy};
use crate::session::{Fact, FactName, FactSet, FactType, Inventory, LinkKind, Session, Text, Value};
use crate::syntax::Span;

/// The facts that the engine supplies, whatever a layout says.
const UNIVERSAL: FactSet = FactSet::of(&[FactName::Age, FactName::Updated, FactName::Bytes, FactName::Subagent]);

/// What came of one test file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TestRun {
    /// One for each test, in the file's order.
    pub results: Vec<TestResult>,
    /// The fate of every session in every test, as text for a snapshot.
    #[serde(skip)]
    pub preview: String,
    /// The rules that govern no session of any test.
    pub unreached_rules: Vec<Text>,
    /// The holds that match none.
    pub unreached_holds: Vec<Text>,
    /// The imported rules and holds that a test reaches.
    #[serde(skip)]
    pub reached_imports: Vec<Text>,
    /// The imported rules and holds that none does.
    #[serde(skip)]
    pub unreached_imports: Vec<Text>,
    /// What limits the worth of the tests.
    pub notes: BTreeSet<String>,
}

/// What came of one test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TestResult {
    /// Its name.
    pub name: String,
    /// What was not as expected, each with its file and line. It passed if there is nothing.
    pub failures: Vec<String>,
}

/// Something that is not as a test says.
type Failure = (Span, String);

impl TestRun {
    /// An imported rule or hold needs a test in only one of the policies that import it.
    pub fn credit_imports(&mut self, reached_elsewhere: &[Text]) {
        let is_covered = |name: &Text| self.unreached_imports.contains(name) && reached_elsewhere.contains(name);
        self.unreached_rules.retain(|name| !is_covered(name));
        self.unreached_holds.retain(|name| !is_covered(name));
    }
}

impl TestFile {
    /// Runs every test. `fixtures` has each of [`Self::fixtures`], and `kinds` is what the policy was compiled with.
    pub fn run(&self, policy: &Policy, kinds: &[Kind], fixtures: &BTreeMap<&str, Fixture>) -> TestRun {
        let mut run = TestRun {
            unreached_rules: policy.rules.iter().map(|rule| rule.name.clone()).collect(),
            unreached_holds: policy.holds.iter().map(|hold| hold.name.clone()).collect(),
            ..TestRun::default()
        };
        let mut previews = Vec::new();
        for test in &self.tests {
            let mut failures = Vec::new();
            let (scenario, now) = test.scenario(policy, kinds, fixtures, &mut failures);
            let judged: Vec<_> = scenario.stores.iter().map(|store| (&store.1, scenario.decide(store, now))).collect();
            failures.extend(test.expectations.iter().flat_map(|expectation| expectation.failures(&judged)));
            let mut lines = vec![format!("# {}, at {now}", test.name)];
            for (inventory, verdicts) in &judged {
                lines.extend(preview(policy, inventory, verdicts));
                for (rule, _) in policy.rules.iter().zip(&verdicts.rule_matches).filter(|(_, count)| **count > 0) {
                    run.unreached_rules.retain(|name| *name != rule.name);
                }
                for (hold, _) in policy.holds.iter().zip(&verdicts.hold_matches).filter(|(_, count)| **count > 0) {
                    run.unreached_holds.retain(|name| *name != hold.name);
                }
            }
            previews.push(lines.iter().map(|line| line.replace(char::is_control, " ") + "\n").collect::<String>());
            let place = |(span, what): Failure| {
                format!("{}:{}: {what}", self.source.name(), self.source.position(span.start).line)
            };
            run.results
                .push(TestResult { name: test.name.clone(), failures: failures.into_iter().map(place).collect() });
            run.notes.extend(scenario.notes);
        }
        let is_unreached = |name: &Text| run.unreached_rules.contains(name) || run.unreached_holds.contains(name);
        (run.unreached_imports, run.reached_imports) = policy.imported.iter().cloned().partition(is_unreached);
        TestRun { preview: previews.join("\n"), ..run }
    }
}

impl Test {
    fn scenario(
        &self,
        policy: &Policy,
        kinds: &[Kind],
        fixtures: &BTreeMap<&str, Fixture>,
        failures: &mut Vec<Failure>,
    ) -> (Scenario, Timestamp) {
        let empty = Fixture::new(Vec::new(), None, Timestamp::UNIX_EPOCH);
        let fixture = self.fixture.as_deref().and_then(|path| fixtures.get(path)).unwrap_or(&empty);
        let mut scenario = Scenario::of_fixture(policy, fixture);
        let now = self.now.unwrap_or(fixture.now);
        for store in &self.stores {
            match store.inventory(policy, kinds, &fixture.home, now) {
                Ok(inventory) => scenario.stores.push((String::new(), inventory)),
                Err(failure) => failures.push(failure),
            }
        }
        if failures.is_empty() && scenario.stores.iter().all(|(_, store)| store.sessions.is_empty()) {
            failures.push((self.span, "the fixture has no session in any of the policy's stores".to_owned()));
        }
        (scenario, now)
    }
}

impl TestStore {
    fn inventory(&self, policy: &Policy, kinds: &[Kind], home: &str, now: Timestamp) -> Result<Inventory, Failure> {
        let line = policy.stores.iter().find(|line| line.name == self.name);
        let (line, kind) = line
            .and_then(|line| Some((line, line.abilities(kinds, &policy.layouts)?)))
            .ok_or_else(|| (self.span, format!("the policy has no store `{}`", self.name)))?;
        let has = kind.facts.union(UNIVERSAL);
        for Sketch { facts, span, .. } in &self.sessions {
            if let Some((fact, _)) = facts.iter().find(|(fact, _)| !has.contains(*fact)) {
                return Err((*span, format!("no session of a `{}` store has `{}`", line.kind, fact.name())));
            }
        }
        let mut sessions: Vec<_> = self.sessions.iter().map(|sketch| sketch.complete(has, home, now)).collect();
        sessions.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(Inventory {
            store: line.name.clone(),
            kind: line.kind.clone(),
            can_archive: kind.archives,
            native_window: self.native_window.filter(|_| kind.native),
            sessions,
            ..Inventory::default()
        })
    }
}

impl Sketch {
    /// What is not given is as plain as the kind allows: no text, zero, and false.
    fn complete(&self, has: FactSet, home: &str, now: Timestamp) -> Session {
        let mut session = self.session.clone();
        for &fact in FactName::STORED {
            let plain = match fact.fact_type() {
                FactType::List => Some(Value::List([].into())),
                FactType::Count => Some(Value::Count(0)),
                FactType::Number => Some(Value::Number(0.0)),
                FactType::Flag => Some(Value::Flag(false)),
                _ => None,
            };
            session.set(fact, Fact::or_not_applicable(plain.filter(|_| has.contains(fact))));
        }
        session.subagent = Fact::Known(session.links.iter().any(|link| link.kind == LinkKind::SubagentOf));
        for (fact, value) in &self.facts {
            match value {
                Fact::Known(Value::Duration(age)) => session.updated = Fact::or_unknown(now.checked_sub(*age).ok()),
                Fact::Known(Value::Path(path)) if &**path == "~" || path.starts_with("~/") => {
                    session.set(*fact, Fact::Known(Value::Path(path.replacen('~', home, 1).into())));
                }
                value => session.set(*fact, value.clone()),
            }
        }
        if session.created == Fact::NotApplicable && has.contains(FactName::Created) {
            session.created = session.updated;
        }
        session
    }
}

impl Expectation {
    fn failures(&self, judged: &[(&Inventory, Verdicts)]) -> Vec<Failure> {
        let check = |(id, span): &(String, Span)| {
            let found: Vec<_> =
                judged.iter().filter_map(|(store, it)| Some(&it.sessions[store.position(id)?])).collect();
            if found.is_empty() {
                return Some((*span, format!("there is no session `{id}`")));
            }
            let Verdict { fate, rule, cause, reason, .. } = found.into_iter().find(|it| !self.is_met_by(it))?;
            let wanted = spell(self.action, self.rule.as_deref(), self.cause);
            let got = spell(fate.action(), rule.as_deref(), Some(*cause));
            Some((*span, format!("`{id}` should be `{wanted}`, and is `{got}`: {reason}")))
        };
        self.ids.iter().filter_map(check).collect()
    }

    fn is_met_by(&self, verdict: &Verdict) -> bool {
        verdict.fate.action() == self.action
            && self.rule.as_deref().is_none_or(|rule| verdict.rule.as_deref() == Some(rule))
            && self.cause.is_none_or(|cause| verdict.cause == cause)
    }
}

/// A verdict in the terms of an `expect` line.
fn spell(action: Action, rule: Option<&str>, cause: Option<Cause>) -> String {
    let rule = rule.map(|rule| format!(" rule={rule:?}")).unwrap_or_default();
    let cause = cause.map(|cause| format!(" cause={}", serde_json::json!(cause))).unwrap_or_default();
    format!("{action}{rule}{cause}")
}

/// One line for each session. No column is as wide as its content, so that a change to one touches no other.
fn preview(policy: &Policy, inventory: &Inventory, verdicts: &Verdicts) -> Vec<String> {
    let line = |(session, verdict): (&Session, &Verdict)| {
        let rule = verdict.rule.as_ref().map(|rule| format!("[{rule}] ")).unwrap_or_default();
        let coming = verdict.next.iter().chain(&verdict.then);
        let coming: String = coming.map(|due| format!("; {} on {}", due.action, due.at.strftime("%F"))).collect();
        format!("  {:<18} {:<20} {rule}{}{coming}", verdict.fate.to_string(), session.id, verdict.reason)
    };
    let fates = verdicts.sessions.iter().map(|verdict| verdict.fate);
    let refusal = over_limit(policy, fates).map(|why| format!("  needs approval: {why}"));
    let sessions = inventory.sessions.iter().zip(&verdicts.sessions).map(line);
    [format!("store {}", inventory.store)].into_iter().chain(sessions).chain(refusal).collect()
}
