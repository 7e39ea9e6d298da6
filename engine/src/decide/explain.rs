//! The working behind one verdict.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Dates, Decision};
use super::standing::Obstacle;
use super::{Cause, Due, Verdict};
use crate::policy::{Action, Clock, Condition, Doubt, Protection};
use crate::session::{Subject, Text};

/// Why one session stays or goes, and when.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Explanation {
    /// The session.
    pub id: Text,
    /// The name of the policy's `store` line.
    pub store: Text,
    /// What happens to it.
    pub action: Action,
    /// The rule that governs it.
    pub rule: Option<Text>,
    /// Why, as a code.
    pub cause: Cause,
    /// Why, in words.
    pub reason: String,
    /// Whether it stays although it is past a window, kept by neither a hold nor a `keep`.
    pub overdue: bool,
    /// The session that picked the rule: the root of its family, or a subagent that can go earlier.
    pub judged_as: Text,
    /// The last activity of that session or of any below it.
    pub updated: Option<Timestamp>,
    /// Each rule that was tried on that session, up to the one that governs, and then each mandatory rule.
    pub rules: Vec<Trial>,
    /// The actions of the rule that governs, in words.
    pub steps: Vec<String>,
    /// Each hold, tried on the whole family.
    pub holds: Vec<Trial>,
    /// The protections of its family.
    pub protections: Vec<ProtectionFound>,
    /// Every member of its family, the root first.
    pub family: Vec<Text>,
    /// The actions that fall due if nothing changes, in order.
    pub coming: Vec<Due>,
    /// Whether a condition that was tried depends on the time, so that other actions than these may come.
    pub may_change: bool,
}

/// A rule or a hold, tried on a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Trial {
    /// Its name.
    pub name: Text,
    /// Whether it matched.
    pub matched: Matched,
    /// Why, in words.
    pub why: String,
}

/// Whether a condition held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Matched {
    /// It did.
    Yes,
    /// It did not.
    No,
    /// It could not be told, which keeps the session.
    Unknown,
}

/// A protection that a family has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct ProtectionFound {
    /// Which one.
    pub protection: Protection,
    /// The first member that has it.
    pub session: Text,
    /// What it means here, in words.
    pub why: String,
    /// Whether the rule that governs lifts it.
    pub lifted: bool,
}

impl Decision<'_> {
    pub(super) fn explain(&self, session: usize, verdict: Verdict, dates: Dates) -> Explanation {
        let id = |session: usize| self.inventory.sessions[session].id.clone();
        let unit = self.decider(session);
        let rule = self.rule(unit);
        let tried = self
            .layer
            .of(&self.rules[..unit.rule.map_or(self.rules.len(), |rule| rule.index() + 1)])
            .map(|(_, rule)| rule);
        let conditions = tried.clone().map(|rule| &rule.condition);
        let head = unit.newest.subject(unit.head, self.inventory, self.now);
        let protection = |obstacle| match obstacle {
            Obstacle::Protected(protection, member) => Some(ProtectionFound {
                protection,
                session: id(member),
                why: self.obstacle(obstacle, session, unit).1,
                lifted: rule.is_some_and(|rule| rule.lifted.contains(&protection)),
            }),
            _ => None,
        };
        Explanation {
            id: id(session),
            store: self.inventory.store.clone(),
            action: verdict.fate.action(),
            rule: verdict.rule,
            cause: verdict.cause,
            reason: verdict.reason,
            overdue: verdict.overdue,
            judged_as: id(unit.head),
            updated: unit.newest.by(Clock::Updated, self.inventory).ok(),
            rules: tried.map(|rule| trial(&rule.name, &rule.condition, head, rule.matches(head))).collect(),
            steps: rule.iter().flat_map(|rule| &rule.steps).map(ToString::to_string).collect(),
            holds: (0..self.holds.len()).map(|hold| self.hold_trial(hold, session)).collect(),
            protections: self.standing(session).all().filter_map(protection).collect(),
            family: self.families.members(verdict.family).iter().copied().map(id).collect(),
            coming: self.coming(session, verdict.fate, dates).collect(),
            may_change: conditions.chain(self.holds.iter().map(|hold| &hold.condition)).any(Condition::depends_on_time),
        }
    }

    fn hold_trial(&self, index: usize, session: usize) -> Trial {
        let hold = &self.holds[index];
        if !hold.is_live(self.now) {
            return Trial { name: hold.name.clone(), matched: Matched::No, why: "it has ended".to_owned() };
        }
        let held = self.standing(session).all().find_map(|obstacle| match obstacle {
            Obstacle::Held { hold, member } if hold == index => Some(member),
            _ => None,
        });
        let member = held.unwrap_or(session);
        let subject = Subject::new(self.inventory, &self.inventory.sessions[member], self.now);
        let trial = trial(&hold.name, &hold.condition, subject, hold.holds(subject));
        if held.is_some()
            && trial.matched == Matched::No
            && hold.relatives.contains(&self.inventory.sessions[member].id)
        {
            let why = "it matches a member of the family that is in the trash".to_owned();
            return Trial { matched: Matched::Yes, why, ..trial };
        }
        Trial { why: self.about(member, session, trial.why), ..trial }
    }
}

/// `answer` takes in all the directories that were tried, so it can differ from that for the session's own.
fn trial(name: &Text, condition: &Condition, subject: Subject<'_>, answer: Result<bool, Doubt>) -> Trial {
    let why = match &answer {
        own if *own == condition.holds(subject) => condition.explain(subject),
        Ok(_) => format!("`{condition}` is true of another directory or remote of the session"),
        Err(doubt) => doubt.to_string(),
    };
    let matched = answer.map_or(Matched::Unknown, |holds| if holds { Matched::Yes } else { Matched::No });
    Trial { name: name.clone(), matched, why }
}
