//! Puts together what the lines of all `facts` blocks have found.

use super::tally::Tally;
use crate::layout::{FactsBlock, Gives, Take, ValueLine};
use crate::session::{Fact, FactName, FactSet, FactType, Link, LinkKind, Session, Text, Value};

/// What a session's files say, line by line of its layout.
#[derive(Default)]
pub(crate) struct Reading<'a> {
    lines: Vec<(&'a ValueLine, Tally)>,
}

impl<'a> Reading<'a> {
    pub(super) fn add(&mut self, block: &'a FactsBlock, tallies: Vec<Tally>) {
        self.lines.extend(block.lines.iter().zip(tallies));
    }

    /// Sets each fact that a line gives, and adds the links.
    pub(crate) fn describe(&self, facts: FactSet, session: &mut Session) {
        for (at, (line, tally)) in self.lines.iter().enumerate() {
            match line.gives {
                Gives::Fact(FactName::Updated) => {
                    if let Some(Value::Time(time)) = tally.value {
                        session.last_turn = session.last_turn.max(Some(time));
                    }
                    session.lacks_turns |= tally.ends_torn;
                }
                Gives::Fact(fact) if self.lines[..at].iter().all(|(earlier, _)| earlier.gives != line.gives) => {
                    session.set(fact, self.fact(fact));
                    session.is_named_by_user |= fact == FactName::Title && session.title != Fact::NotApplicable;
                }
                Gives::Link(kind) => {
                    session.links.extend(tally.all.iter().map(|to| Link { kind, to: to.clone() }));
                    if kind == LinkKind::SubagentOf && session.subagent == Fact::NotApplicable {
                        session.subagent = Fact::Known(false);
                    }
                }
                Gives::Id | Gives::Fact(_) | Gives::Key { .. } => {}
            }
        }
        session.add_workplaces(self.of(FactName::Project).flat_map(|(_, tally)| tally.all.iter().cloned()));
        // Conditions take an empty directory for one that is unknown.
        let may_lack_one = self.of(FactName::Project).any(|(_, tally)| tally.is_doubtful);
        session.add_workplaces((may_lack_one && facts.includes(FactSet::ELSEWHERE)).then(Text::default));
    }

    /// Each key with a value of it, and whether that only keeps.
    pub(crate) fn keys(&self) -> impl Iterator<Item = (&'a str, &Text, bool)> {
        self.lines.iter().flat_map(|(line, tally)| {
            tally.all.iter().filter_map(|value| match &line.gives {
                Gives::Key { name, only_keeps } => Some((name.as_str(), value, *only_keeps)),
                _ => None,
            })
        })
    }

    /// The facts for which some line has found a value.
    pub(super) fn found(&self) -> impl Iterator<Item = FactName> {
        self.lines.iter().filter_map(|(line, tally)| match line.gives {
            Gives::Fact(fact) if tally.value.is_some() || tally.total > 0.0 || !tally.all.is_empty() => Some(fact),
            _ => None,
        })
    }

    fn of(&self, fact: FactName) -> impl Iterator<Item = &(&'a ValueLine, Tally)> {
        self.lines.iter().filter(move |(line, _)| line.gives == Gives::Fact(fact))
    }

    fn fact(&self, fact: FactName) -> Fact<Value> {
        let tallies = || self.of(fact).map(|(_, tally)| tally);
        let is_raised = |tally: &Tally| tally.value == Some(Value::Flag(true));
        let is_added_up = self.of(fact).all(|(line, _)| [Take::Count, Take::Sum].contains(&line.take));
        let total = || tallies().map(|tally| tally.total).sum::<f64>();
        let of_all = match fact.fact_type() {
            FactType::Flag if tallies().any(is_raised) => return Fact::Known(Value::Flag(true)),
            FactType::Flag => Value::Flag(false),
            FactType::List => Value::List(tallies().flat_map(|tally| tally.all.iter().cloned()).collect()),
            FactType::Count if is_added_up => Value::Count(total() as u64),
            FactType::Number if is_added_up => Value::Number(total()),
            _ => {
                return match tallies().find(|tally| tally.is_doubtful || tally.value.is_some()) {
                    Some(tally) => Fact::or_unknown(tally.value.clone().filter(|_| !tally.is_doubtful)),
                    // Every session began some time, and ran somewhere.
                    None if [FactName::Created, FactName::Project].contains(&fact) => Fact::Unknown,
                    None => Fact::NotApplicable,
                };
            }
        };
        Fact::or_unknown(tallies().all(|tally| !tally.is_doubtful).then_some(of_all))
    }
}
