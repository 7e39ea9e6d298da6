//! The stages of deciding, and what each unit comes to.

use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};
use rayon::prelude::*;

use super::family::Families;
use super::held::LiveHolds;
use super::layers::Layer;
use super::needs::Spared;
use super::standing::{Obstacle, RECENT, Standing};
use super::unit::{Slot, Unit, units};
use super::{Due, keep};
use crate::policy::{Action, Clock, Fate, Hold, Policy, Protection, Rule, Step, Trigger};
use crate::session::{Fact, Inventory};

/// The actions that can fall due, weakest first.
const ACTIONS: [Action; 3] = [Action::Archive, Action::Trash, Action::Delete];

/// When a size has taken a family that turns out to be needed, it takes others. Stopping early only keeps more.
const BUDGET_ROUNDS: usize = 4;

pub(super) struct Decision<'a> {
    pub(super) rules: &'a [Rule],
    /// Those of `rules` that decide here.
    pub(super) layer: Layer,
    /// The fate that mandatory rules give each session, or may, which sizes count on. Empty if there are none.
    pub(super) imposed: Vec<Fate>,
    pub(super) holds: &'a [Hold],
    pub(super) inventory: &'a Inventory,
    pub(super) now: Timestamp,
    pub(super) families: Families,
    pub(super) units: Vec<Unit>,
    /// For each session, the innermost unit that it is in.
    pub(super) unit_of: Vec<usize>,
    /// For each unit, the one among it and those around it whose outcome its sessions share.
    pub(super) deciders: Vec<usize>,
    pub(super) spared: Spared,
    /// The families that no size counts. Empty where no rule has a size.
    pub(super) doubted: HashSet<usize>,
    standings: Vec<Standing>,
    /// By its head, the standing of each unit that a parent opens and closes.
    subagent_standings: HashMap<usize, Standing>,
    pub(super) hold_matches: Vec<u64>,
    pub(super) rule_matches: Vec<u64>,
}

/// What becomes of a unit.
#[derive(Clone, Copy, Default)]
pub(super) struct Ruling<'a> {
    /// The strongest step that is due.
    pub(super) due: Option<&'a Step>,
    /// Why that step does not happen.
    pub(super) obstacle: Option<Obstacle>,
    /// The step that does happen.
    pub(super) taken: Option<&'a Step>,
}

impl Ruling<'_> {
    pub(super) fn fate(self) -> Fate {
        self.taken.map_or(Fate::Keep, |step| step.fate)
    }
}

/// For each of [`ACTIONS`], the moment after which it can happen.
pub(super) type Dates = [Option<Timestamp>; 3];

impl<'a> Decision<'a> {
    pub(super) fn new(
        policy: &'a Policy,
        layer: Layer,
        imposed: Vec<Fate>,
        holds: &'a [Hold],
        inventory: &'a Inventory,
        now: Timestamp,
    ) -> Self {
        let rules = policy.rules.as_slice();
        let families = Families::new(inventory);
        let live = LiveHolds::new(holds, now);
        let standing = |root: &usize| Standing::new(families.members(*root), &live, inventory, now);
        let standings: Vec<_> = families.roots.par_iter().map(standing).collect();
        let hold_matches = live.into_matches();

        let (mut units, unit_of) = units(rules, layer, &families, inventory, now);
        let mut governed = vec![Vec::new(); rules.len()];
        for (index, unit) in units.iter().enumerate().filter(|(_, unit)| unit.doubt.is_none()) {
            if let Some(rule) = unit.rule {
                governed[rule.index()].push(index);
            }
        }
        // A unit whose rule is in doubt may belong to that one or to any later one.
        let mut doubts = vec![0; rules.len()];
        units
            .iter()
            .filter(|unit| unit.doubt.is_some())
            .filter_map(|unit| unit.rule)
            .for_each(|rule| doubts[rule.index()] += 1);
        let mut doubted = 0;
        for ((rule, governed), doubts) in rules.iter().zip(&governed).zip(doubts) {
            doubted += doubts;
            keep::exempt(rule, governed, doubted, &mut units, inventory);
        }

        let subagents = units.iter().filter(|unit| unit.outer.is_some()).map(|unit| unit.head);
        let subagent_standings = subagents
            .filter(|head| inventory.sessions[*head].ends_with_parent)
            .map(|head| {
                (head, standings[families.family_of(head)].for_subagent(families.members(head), inventory, now))
            })
            .collect();
        let rule_matches = governed.iter().map(|units| units.len() as u64).collect();
        let (deciders, spared, doubted) = Default::default();
        let mut decision = Self {
            rules,
            layer,
            imposed,
            holds,
            inventory,
            now,
            families,
            units,
            unit_of,
            deciders,
            spared,
            doubted,
            standings,
            subagent_standings,
            hold_matches,
            rule_matches,
        };
        for index in 0..decision.units.len() {
            decision.units[index].due = decision.strongest_expired(&decision.units[index], Action::Delete);
        }
        decision.choose_deciders();
        if layer.of(rules).flat_map(|(_, rule)| &rule.steps).any(|step| matches!(step.trigger, Trigger::Over { .. })) {
            decision.doubted = decision.doubted_families();
        }
        for _ in 0..BUDGET_ROUNDS {
            decision.fit_budgets(&governed);
            if !decision.spare_the_needed() {
                break;
            }
        }
        decision
    }

    /// The rule that is known to govern `unit`.
    pub(super) fn rule(&self, unit: &Unit) -> Option<&'a Rule> {
        unit.rule.filter(|_| unit.doubt.is_none()).map(|rule| &self.rules[rule.index()])
    }

    pub(super) fn standing(&self, session: usize) -> &Standing {
        &self.standings[self.families.family_of(session)]
    }

    /// What stands in the way of every action of `rule` on `unit`.
    pub(super) fn obstacles(&self, unit: &Unit, rule: &Rule) -> impl Iterator<Item = Obstacle> {
        self.subagent_standings.get(&unit.head).unwrap_or_else(|| self.standing(unit.head)).against(rule)
    }

    /// The fate of `session`, or the harshest of a rule that may govern it.
    pub(super) fn possible_fate(&self, session: usize) -> Fate {
        let unit = self.decider(session);
        let doubted = unit.rule.filter(|_| unit.doubt.is_some()).map(|rule| &self.rules[rule.index()]);
        let steps = doubted.into_iter().flat_map(|rule| &rule.steps);
        let is_due = |step: &&Step| self.expiry(unit, step).is_none_or(|expiry| self.now > expiry);
        steps.filter(is_due).map(|step| step.fate).max_by_key(|fate| fate.strength()).unwrap_or(self.fate(session))
    }

    /// The unit whose outcome `session` shares.
    pub(super) fn decider(&self, session: usize) -> &Unit {
        &self.units[self.deciders[self.unit_of[session]]]
    }

    pub(super) fn window(&self, step: &Step) -> Option<SignedDuration> {
        match step.trigger {
            Trigger::After { window } => Some(window),
            Trigger::Native => self.inventory.native_window,
            Trigger::Over { .. } => None,
        }
    }

    /// The moment after which `unit` is past the window of `step`.
    fn expiry(&self, unit: &Unit, step: &Step) -> Option<Timestamp> {
        let start = unit.newest.by(step.by, self.inventory).ok()?;
        self.restored(unit).map_or(start, |restored| restored.max(start)).checked_add(self.window(step)?).ok()
    }

    /// When `unit` came back from the trash.
    pub(super) fn restored(&self, unit: &Unit) -> Option<Timestamp> {
        self.inventory.restored.get(&self.inventory.sessions[unit.head].id).copied()
    }

    /// The strongest step, up to `most`, whose window `unit` is past. Of equals, the first.
    fn strongest_expired(&self, unit: &Unit, most: Action) -> Option<Slot> {
        let steps = self.rule(unit)?.steps.iter().enumerate().filter(|(_, step)| step.fate.action() <= most);
        let expired = steps.filter(|(_, step)| {
            let at_any_age = step.trigger == Trigger::After { window: SignedDuration::ZERO };
            self.expiry(unit, step).is_some_and(|expiry| at_any_age || self.now > expiry)
        });
        expired.rev().max_by_key(|(_, step)| step.fate.strength()).map(|(index, _)| Slot::new(index))
    }

    pub(super) fn outcome(&self, unit: &Unit) -> Ruling<'a> {
        let Some((rule, due)) = self.rule(unit).zip(unit.due) else { return Ruling::default() };
        let due = &rule.steps[due.index()];
        let held = self.standing(unit.head).hold().map(|(hold, member)| Obstacle::Held { hold, member });
        if let obstacle @ Some(_) = held.or(unit.exemption()).or_else(|| self.obstacles(unit, rule).next()) {
            return Ruling { due: Some(due), obstacle, taken: None };
        }
        let obstacle = self.bar_to_removal(unit.head).filter(|_| due.fate.action().removes());
        let archive = || self.strongest_expired(unit, Action::Archive).map(|step| &rule.steps[step.index()]);
        Ruling { due: Some(due), obstacle, taken: if obstacle.is_some() { archive() } else { Some(due) } }
    }

    /// What keeps the family of `session` in its store, and still lets it be archived.
    fn bar_to_removal(&self, session: usize) -> Option<Obstacle> {
        self.standing(session).block().or_else(|| self.spared.obstacle(self.families.family_of(session)))
    }

    /// A subtree has its own outcome where that is stronger than the one around it, or where neither is due.
    pub(super) fn choose_deciders(&mut self) {
        let weight = |unit: &Unit| {
            let outcome = self.outcome(unit);
            (outcome.fate().strength(), outcome.due.map(|step| step.fate.action()))
        };
        let mut deciders = Vec::with_capacity(self.units.len());
        for (index, unit) in self.units.iter().enumerate() {
            let around = unit.outer.map(|outer| deciders[outer.index()]).filter(|&around: &usize| {
                let around = &self.units[around];
                around.due.is_some() && weight(around) >= weight(unit)
            });
            deciders.push(around.unwrap_or(index));
        }
        self.deciders = deciders;
    }

    /// The dates of each unit that has another within it.
    pub(super) fn inherited_dates(&self) -> HashMap<usize, Dates> {
        let mut inherited = HashMap::default();
        for outer in self.units.iter().filter_map(|unit| unit.outer).map(Slot::index) {
            inherited.insert(outer, self.dates(outer, &inherited));
        }
        inherited
    }

    /// The earliest dates for `unit`, by its own rule or by those around it.
    pub(super) fn dates(&self, unit: usize, inherited: &HashMap<usize, Dates>) -> Dates {
        let unit = &self.units[unit];
        let own = self.own_dates(unit).unwrap_or_default();
        let around = unit.outer.map(|outer| inherited[&outer.index()]).unwrap_or_default();
        std::array::from_fn(|action| own[action].into_iter().chain(around[action]).min())
    }

    fn own_dates(&self, unit: &Unit) -> Option<Dates> {
        let rule = self.rule(unit).filter(|_| unit.exemption().is_none())?;
        // Only holds with an end and the `recent` protection pass with time alone.
        let mut free = Timestamp::MIN;
        for obstacle in self.obstacles(unit, rule) {
            free = free.max(match obstacle {
                Obstacle::Held { hold, .. } => self.holds[hold].until?,
                Obstacle::Protected(Protection::Recent, _) => {
                    let family = &self.units[self.unit_of[self.families.root_of(unit.head)]];
                    family.newest.by(Clock::Updated, self.inventory).ok()?.checked_add(RECENT).ok()?
                }
                _ => return None,
            });
        }
        let may_leave = self.bar_to_removal(unit.head).is_none();
        Some(ACTIONS.map(|action| {
            let steps =
                rule.steps.iter().filter(|step| step.fate.action() == action && (may_leave || !action.removes()));
            steps.filter_map(|step| self.expiry(unit, step)).min().map(|expiry| expiry.max(free))
        }))
    }

    /// The actions still to come for `session` after its `fate` in this run, in order. None follows a removal.
    pub(super) fn coming(&self, session: usize, fate: Fate, dates: Dates) -> impl Iterator<Item = Due> {
        let unarchived = self.inventory.can_archive && self.inventory.sessions[session].archived == Fact::Known(false);
        let [archive, trash, delete] = if fate.action().removes() { Dates::default() } else { dates };
        let trash = trash.filter(|trash| delete.is_none_or(|delete| *trash < delete));
        let delete = delete.filter(|_| trash.is_none());
        let archive = archive.filter(|archive| {
            unarchived && fate == Fate::Keep && trash.or(delete).is_none_or(|removal| *archive < removal)
        });
        ACTIONS.into_iter().zip([archive, trash, delete]).filter_map(|(action, at)| Some(Due { action, at: at? }))
    }
}
