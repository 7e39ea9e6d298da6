//! Mandatory rules. The ordinary rules decide once, each mandatory rule decides alone, and the harshest fate stands.
//!
//! Every layer heeds holds, protections and `needs` links, so their merger does too.

use foldhash::HashMap;
use jiff::Timestamp;
use rayon::prelude::*;

use super::decision::{Dates, Decision};
use super::{Cause, Explanation, Matched, Verdict, Verdicts};
use crate::policy::{Fate, Hold, Policy, Rule};
use crate::session::Inventory;

/// The rules that decide together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layer {
    /// All that are not mandatory.
    Ordinary,
    /// The mandatory rule at this index.
    Mandatory(usize),
}

impl Layer {
    /// Those of `rules` that are in it, each with its index.
    pub(super) fn of(self, rules: &[Rule]) -> impl Iterator<Item = (usize, &Rule)> + Clone {
        rules.iter().enumerate().filter(move |(at, rule)| match self {
            Self::Ordinary => !rule.mandatory,
            Self::Mandatory(index) => *at == index,
        })
    }
}

/// A policy's decision on one store, layer by layer. The ordinary layer is first.
pub(super) struct Layers<'a>(Vec<(Decision<'a>, HashMap<usize, Dates>)>);

impl<'a> Layers<'a> {
    pub(super) fn new(policy: &'a Policy, holds: &'a [Hold], inventory: &'a Inventory, now: Timestamp) -> Self {
        let decide = |layer, imposed| Decision::new(policy, layer, imposed, holds, inventory, now);
        let mandatory = policy.rules.iter().enumerate().filter(|(_, rule)| rule.mandatory);
        let mandatory: Vec<_> = mandatory.map(|(index, _)| decide(Layer::Mandatory(index), Vec::new())).collect();
        let imposed =
            |session| mandatory.iter().map(|layer| layer.possible_fate(session)).max_by_key(|fate| fate.strength());
        let ordinary = decide(Layer::Ordinary, (0..inventory.sessions.len()).map_while(imposed).collect());
        let with_dates = |layer: Decision<'a>| {
            let inherited = layer.inherited_dates();
            (layer, inherited)
        };
        Self([ordinary].into_iter().chain(mandatory).map(with_dates).collect())
    }

    pub(super) fn verdicts(&self) -> Verdicts {
        let ordinary = &self.0[0].0;
        let sessions = (0..ordinary.inventory.sessions.len()).into_par_iter();
        let matches = |rule| self.0.iter().map(|(layer, _)| layer.rule_matches[rule]).sum();
        Verdicts {
            sessions: sessions.map(|session| self.verdict(session, self.dates(session)).1).collect(),
            hold_matches: ordinary.hold_matches.clone(),
            rule_matches: (0..ordinary.rules.len()).map(matches).collect(),
        }
    }

    pub(super) fn explain(&self, session: usize) -> Explanation {
        let dates = self.dates(session);
        let (winner, verdict) = self.verdict(session, dates);
        let of_layer = |at: usize| self.0[at].0.explain(session, verdict.clone(), dates);
        let mut all = Explanation { rules: Vec::new(), ..of_layer(winner) };
        for at in 0..self.0.len() {
            let Explanation { mut rules, steps, may_change, .. } = of_layer(at);
            if let Some(rule) = rules.first_mut().filter(|_| at > 0) {
                rule.why = format!("mandatory; {}", rule.why);
                if at != winner && rule.matched == Matched::Yes {
                    all.steps.extend(steps.iter().map(|step| format!("{step} (mandatory rule {})", rule.name)));
                }
            }
            all.rules.extend(rules);
            all.may_change |= may_change;
        }
        all
    }

    /// The earliest date of each action in any layer.
    fn dates(&self, session: usize) -> Dates {
        let each = self.0.iter().map(|(layer, inherited)| layer.dates(layer.unit_of[session], inherited));
        let earlier = |a: Dates, b: Dates| std::array::from_fn(|action| a[action].into_iter().chain(b[action]).min());
        each.reduce(earlier).unwrap_or_default()
    }

    /// The verdict that stands, and the place of its layer.
    fn verdict(&self, session: usize, dates: Dates) -> (usize, Verdict) {
        let mut standing = (0, self.0[0].0.verdict(session, dates));
        for (at, (layer, _)) in self.0.iter().enumerate().skip(1) {
            let other = layer.verdict(session, dates);
            let was_overdue = standing.1.overdue || other.overdue;
            if overrides(&other, &standing.1) {
                standing = (at, other);
            }
            standing.1.overdue = was_overdue && !standing.1.fate.action().removes();
        }
        standing
    }
}

/// Of two equal fates, the mandatory rule's is shown if it has more to say.
fn overrides(mandatory: &Verdict, other: &Verdict) -> bool {
    let is_harsher = |a: Fate, b: Fate| a.strength() > b.strength() || b.outlasts(a);
    match mandatory.cause {
        _ if mandatory.fate != other.fate => is_harsher(mandatory.fate, other.fate),
        Cause::NoRule | Cause::OverBudget => false,
        Cause::NotDue | Cause::Kept => other.cause == Cause::NoRule,
        _ => true,
    }
}
