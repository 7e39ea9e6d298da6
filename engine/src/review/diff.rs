//! What changes between two policies: whose fate differs, and which holds are weaker.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::blind_spots::hiding_facts;
use super::surroundings::other_changes;
use super::{Fixture, Scenario};
use crate::decide::Verdict;
use crate::policy::{Fate, Hold, Policy, written_end};
use crate::report::{REPORT_FORMAT, Report, SessionReport, StoreReport};
use crate::session::{Inventory, Session, Subject, Text};

/// What changes between two policies.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Diff {
    /// The format number.
    pub format: u32,
    /// The moment that ages are measured from.
    pub now: Timestamp,
    /// Whether any session loses more under the new policy, or any hold is weaker.
    pub removes_more: bool,
    /// Whether any session loses less, a hold is new or stronger, or a mandatory rule no longer applies.
    pub keeps_more: bool,
    /// How many sessions are in the stores of either policy.
    pub tried: u64,
    /// The stores in which the change could not be tried, for want of sessions: the new ones, or all if none has any.
    pub untried: Vec<Text>,
    /// The facts that could show that the new policy removes more, had the fixture their real values.
    pub hidden_by: Vec<String>,
    /// The facts that could show that it keeps more.
    pub keeping_hidden_by: Vec<String>,
    /// The live holds that the new policy weakens.
    pub holds: Vec<HoldChange>,
    /// The sums for each direction that has a session.
    pub totals: Vec<DirectionTotal>,
    /// The sessions whose fate differs, by direction, and then largest first.
    pub sessions: Vec<Change>,
    /// Changes that are to no session's fate, and what limits the comparison.
    pub notes: Vec<String>,
    /// The verdicts of the new policy on every session.
    #[serde(skip)]
    pub preview: Report,
}

/// A hold that is weaker in one way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct HoldChange {
    /// Its name.
    pub name: Text,
    /// How it is weaker.
    pub change: Weakening,
    /// The same, in words.
    pub detail: String,
    /// How many of the sessions that it matched are affected.
    pub sessions: u64,
}

/// How a hold is weaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Weakening {
    /// The new policy has no hold of its name.
    Dropped,
    /// It ends sooner.
    Shortened,
    /// Its conditions are not sure to match all that they did.
    Narrowed,
}

/// Which way a fate changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    /// It now leaves, has a shorter grace, or is deleted or erased where it was not.
    RemovesMore,
    /// The reverse of that.
    RemovesLess,
    /// It was kept as it is, and is now archived.
    ArchivesMore,
    /// The reverse of that.
    ArchivesLess,
}

/// The sessions that change in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct DirectionTotal {
    /// The direction.
    pub direction: Direction,
    /// How many.
    pub sessions: u64,
    /// The sum of the sizes that are known.
    pub bytes: u64,
}

/// A session whose fate differs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Change {
    /// Which way.
    pub direction: Direction,
    /// The name of its `store` line.
    pub store: Text,
    /// The agent's own id for it.
    pub id: Text,
    /// Its title.
    pub title: Option<Text>,
    /// The directory that it worked in.
    pub project: Option<Text>,
    /// Its last activity.
    pub updated: Option<Timestamp>,
    /// The size of its rows and files.
    pub bytes: Option<u64>,
    /// Under the old policy.
    pub old: Outcome,
    /// Under the new policy.
    pub new: Outcome,
}

/// What one policy does to a session.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Outcome {
    /// What happens.
    #[serde(flatten)]
    pub fate: Fate,
    /// The rule that governs it.
    pub rule: Option<Text>,
    /// Why, in words.
    pub reason: String,
}

impl Diff {
    /// Decides both scenarios at `now`, and compares them.
    pub fn new(old: &Scenario, new: &Scenario, now: Timestamp) -> Self {
        let judged = |scenario: &'_ Scenario| -> Vec<_> {
            scenario.stores.iter().map(|store| scenario.decide(store, now).sessions).collect()
        };
        let (before, after) = (judged(old), judged(new));
        let mut pairs = BTreeMap::<_, [Option<(&Inventory, &[Verdict])>; 2]>::new();
        for (side, (scenario, verdicts)) in [(old, &before), (new, &after)].into_iter().enumerate() {
            for ((place, inventory), verdicts) in scenario.stores.iter().zip(verdicts) {
                pairs.entry((place, &inventory.kind)).or_default()[side] = Some((inventory, verdicts));
            }
        }
        let tried = pairs.values().filter_map(|[old, new]| new.or(*old)).map(|(_, all)| all.len() as u64).sum();
        let mut sessions: Vec<_> = pairs.into_values().flat_map(changes).collect();
        let totals = sort_and_sum(&mut sessions);
        let live = old.policy.holds.iter().filter(|hold| hold.is_live(now));
        let holds: Vec<_> = live.flat_map(|hold| weakenings(hold, old, &new.policy, now)).collect();
        let mut notes = other_changes(&old.policy, &new.policy);
        let is_stronger = |hold: &&Hold| hold.is_live(now) && !weakenings(hold, new, &old.policy, now).is_empty();
        let stronger: Vec<_> = new.policy.holds.iter().filter(is_stronger).collect();
        notes.extend(stronger.iter().map(|hold| format!("the hold `{}` is new, longer or wider", hold.name)));
        let drops_mandate = old.policy.rules.iter().any(|rule| rule.mandatory && !new.policy.is_mandatory(&rule.name));
        let removes_less = totals.iter().any(|total| total.direction == Direction::RemovesLess);
        let untried = untried(&old.policy, new, tried);
        notes.extend(untried.iter().map(untried_note));
        let only_old = old.notes.iter().filter(|note| !new.notes.contains(note));
        notes.extend(new.notes.iter().cloned().chain(only_old.map(|note| format!("before the change, {note}"))));
        Self {
            format: REPORT_FORMAT,
            now,
            removes_more: !holds.is_empty() || totals.iter().any(|total| total.direction == Direction::RemovesMore),
            keeps_more: removes_less || drops_mandate || !stronger.is_empty(),
            keeping_hidden_by: Vec::new(),
            tried,
            untried,
            hidden_by: Vec::new(),
            holds,
            totals,
            sessions,
            notes,
            preview: Report::new(now, new.stores.iter().zip(after).map(store_report).collect()),
        }
    }

    /// The same for two scenarios of `fixture`, which also finds what that may hide.
    pub fn on_fixture(old: &Scenario, new: &Scenario, fixture: &Fixture, now: Timestamp) -> Self {
        let [hidden_by, keeping_hidden_by] = [(old, new), (new, old)].map(|(a, b)| hiding_facts(a, b, fixture, now));
        Self { hidden_by, keeping_hidden_by, ..Self::new(old, new, now) }
    }

    /// Adds the comparison of the same two policies on other sessions.
    pub fn and(mut self, other: Self) -> Self {
        // A store is tried if either has sessions of it.
        let is_in_both = |name: &Text| self.untried.contains(name) && other.untried.contains(name);
        let (untried, tried): (Vec<_>, Vec<_>) =
            self.untried.iter().chain(&other.untried).cloned().partition(is_in_both);
        self.untried.retain(|name| untried.contains(name));
        add_new(&mut self.notes, other.notes);
        self.notes.retain(|note| tried.iter().all(|name| *note != untried_note(name)));
        add_new(&mut self.hidden_by, other.hidden_by);
        add_new(&mut self.keeping_hidden_by, other.keeping_hidden_by);
        for hold in other.holds {
            match self.holds.iter_mut().find(|own| (&own.name, own.change) == (&hold.name, hold.change)) {
                Some(own) => own.sessions += hold.sessions,
                None => self.holds.push(hold),
            }
        }
        self.sessions.extend(other.sessions);
        self.preview.stores.extend(other.preview.stores);
        Self {
            now: self.now.max(other.now),
            removes_more: self.removes_more || other.removes_more,
            keeps_more: self.keeps_more || other.keeps_more,
            tried: self.tried + other.tried,
            totals: sort_and_sum(&mut self.sessions),
            preview: Report::new(self.preview.now, self.preview.stores),
            ..self
        }
    }

    /// The sessions that change in one direction, largest first.
    pub fn toward(&self, direction: Direction) -> &[Change] {
        let mut groups = self.sessions.chunk_by(|a, b| a.direction == b.direction);
        groups.find(|group| group[0].direction == direction).unwrap_or_default()
    }
}

impl Direction {
    pub(super) fn between(old: Fate, new: Fate) -> Option<Self> {
        match (old, new) {
            _ if old.outlasts(new) => Some(Self::RemovesMore),
            _ if new.outlasts(old) => Some(Self::RemovesLess),
            (Fate::Delete { erase: false }, Fate::Delete { erase: true }) => Some(Self::RemovesMore),
            (Fate::Delete { erase: true }, Fate::Delete { erase: false }) => Some(Self::RemovesLess),
            (Fate::Keep, Fate::Archive) => Some(Self::ArchivesMore),
            (Fate::Archive, Fate::Keep) => Some(Self::ArchivesLess),
            _ => None,
        }
    }
}

fn add_new(all: &mut Vec<String>, mut more: Vec<String>) {
    more.retain(|text| !all.contains(text));
    all.extend(more);
}

fn untried_note(store: &Text) -> String {
    format!("the store `{store}` has no session here to try the change on")
}

/// Sorts `sessions` by direction and then by size, and gives the sums for each direction.
fn sort_and_sum(sessions: &mut [Change]) -> Vec<DirectionTotal> {
    sessions.sort_by_key(|change| (change.direction, Reverse(change.bytes)));
    let total = |changes: &[Change]| DirectionTotal {
        direction: changes[0].direction,
        sessions: changes.len() as u64,
        bytes: changes.iter().filter_map(|change| change.bytes).fold(0, u64::saturating_add),
    };
    sessions.chunk_by(|a, b| a.direction == b.direction).map(total).collect()
}

/// The changes in one store, which either policy may lack.
fn changes([old, new]: [Option<(&Inventory, &[Verdict])>; 2]) -> Vec<Change> {
    let Some((inventory, _)) = new.or(old) else { return Vec::new() };
    let change = |session: &Session| {
        // A session that began between the two readings of a store has nothing to be compared with.
        let [old, new] = [old, new].map(|side| match side {
            Some((inventory, verdicts)) => inventory.position(&session.id).map(|at| Some(&verdicts[at])),
            None => Some(None),
        });
        let verdicts = [old?, new?];
        let [old, new] = verdicts.map(|verdict| verdict.map_or(Fate::Keep, |verdict| verdict.fate));
        let direction = Direction::between(old, new)?;
        let [old, new] = verdicts.map(outcome);
        Some(Change {
            direction,
            store: inventory.store.clone(),
            id: session.id.clone(),
            title: session.title.known().cloned(),
            project: session.project.known().cloned(),
            updated: session.updated.known().copied(),
            bytes: session.bytes.known().copied(),
            old,
            new,
        })
    };
    inventory.sessions.iter().filter_map(change).collect()
}

fn outcome(verdict: Option<&Verdict>) -> Outcome {
    match verdict {
        Some(verdict) => Outcome { fate: verdict.fate, rule: verdict.rule.clone(), reason: verdict.reason.clone() },
        None => Outcome { fate: Fate::Keep, rule: None, reason: "the policy does not name its store".to_owned() },
    }
}

fn weakenings(hold: &Hold, old: &Scenario, new: &Policy, now: Timestamp) -> Vec<HoldChange> {
    let change = |change, detail, still_held_by: Option<&Hold>| {
        let subjects = old.stores.iter().flat_map(|(_, inventory)| {
            inventory.sessions.iter().map(move |session| Subject::new(inventory, session, now))
        });
        let affected = subjects.filter(|it| hold.covers(*it) && !still_held_by.is_some_and(|hold| hold.covers(*it)));
        HoldChange { name: hold.name.clone(), change, detail, sessions: affected.count() as u64 }
    };
    let Some(successor) = new.holds.iter().find(|other| other.name == hold.name) else {
        let detail = "`apply` refuses the new policy wherever this hold is on record; end it with `until`";
        return vec![change(Weakening::Dropped, detail.to_owned(), None)];
    };
    let shortened = successor.until.filter(|end| hold.until.is_none_or(|until| *end < until)).map(|end| {
        let was =
            hold.until.map_or_else(|| "had no end".to_owned(), |until| format!("lasted until {}", written_end(until)));
        change(Weakening::Shortened, format!("it {was}, and now lasts until {}", written_end(end)), None)
    });
    let narrowed = (!successor.is_as_wide_as(hold)).then(|| {
        let [was, is] = [hold, successor].map(|hold| match hold.condition.to_string() {
            none if none.is_empty() => "every session".to_owned(),
            condition => format!("`{condition}`"),
        });
        change(Weakening::Narrowed, format!("it matched {was}, and now matches {is}"), Some(successor))
    });
    shortened.into_iter().chain(narrowed).collect()
}

fn untried(old: &Policy, new: &Scenario, tried: u64) -> Vec<Text> {
    let is_in_question = |name: &Text| {
        if tried == 0 { old.text != new.policy.text } else { old.stores.iter().all(|store| store.name != *name) }
    };
    let has_sessions =
        |name: &Text| new.stores.iter().any(|(_, store)| store.store == *name && !store.sessions.is_empty());
    let names = new.policy.stores.iter().map(|store| store.name.clone());
    names.filter(|name| is_in_question(name) && !has_sessions(name)).collect()
}

fn store_report(((place, inventory), verdicts): (&(String, Inventory), Vec<Verdict>)) -> StoreReport {
    let sessions = inventory.sessions.iter().zip(verdicts);
    let mut report = StoreReport {
        name: inventory.store.clone(),
        kind: inventory.kind.clone(),
        path: place.clone(),
        sessions: sessions.map(|(session, verdict)| SessionReport::new(inventory, session, verdict)).collect(),
        ..StoreReport::default()
    };
    report.add_up(inventory);
    report
}
