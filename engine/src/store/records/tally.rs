//! What the records read so far say for one line of a `facts` block.

use foldhash::HashSet;
use serde_json::Value as Json;

use super::format::{is_true, scalar};
use crate::layout::{Gives, Take, ValueLine, time_in};
use crate::session::{FactName, FactType, Text, Value};
use crate::store::jsonl;

/// How much is needed of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    None,
    /// Something to show, from the start of the file. No decision rests on it.
    Shown,
    Exact,
    /// Its other values too: each directory that the session worked in.
    Every,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    /// The first or the last value, or a flag that is true.
    pub(super) value: Option<Value>,
    /// The count or the sum.
    pub(super) total: f64,
    /// Each distinct value, where all are needed.
    pub(super) all: Vec<Text>,
    /// Whether what was not read, or could not be, may change the answer.
    pub(super) is_doubtful: bool,
    /// Whether a torn line, or a record whose time is of another shape, comes after the last turn.
    pub(super) ends_torn: bool,
    /// The values in `all`, or those of `once=`.
    seen: HashSet<Text>,
}

impl Tally {
    pub(super) fn unread() -> Self {
        Self { is_doubtful: true, ..Self::default() }
    }

    /// Whether a later record can add to it.
    pub(super) fn is_open(&self, line: &ValueLine, need: Need) -> bool {
        match (need, line.take) {
            (Need::None, _) => false,
            (Need::Every, _) => true,
            (_, Take::First | Take::Any) => self.value.is_none(),
            _ => true,
        }
    }

    /// Notes a line that is no record.
    pub(super) fn add_torn(&mut self, line: &ValueLine, torn: &[u8]) {
        // What is collected cannot be made up for by any doubt, so there only a sign of a value counts.
        let only_collects = matches!(line.gives, Gives::Link(_) | Gives::Key { .. })
            || (line.take == Take::First && self.value.is_some());
        // A crash can leave zeros in the place of any number of records.
        let has_hole = matches!(line.gives, Gives::Fact(_)) && torn.contains(&0);
        self.is_doubtful |= !only_collects || has_hole || line.may_be_in(torn);
    }

    pub(super) fn add(&mut self, line: &ValueLine, need: Need, record: &Json) {
        let mut is_counted = None;
        let mut add = |value: &Json| {
            let is_skipped = |text: &str| line.skip.as_ref().is_some_and(|skip| text.trim_start().starts_with(skip));
            if value.as_str().is_some_and(is_skipped) {
                return;
            }
            if *is_counted.get_or_insert_with(|| self.is_new(line, record)) {
                self.add_value(line, need, value);
            }
        };
        if line.paths.is_empty() {
            add(record);
        }
        for path in &line.paths {
            path.select(record, &mut |_, value| add(value));
        }
    }

    /// Whether no earlier record had this one's value of `once=`.
    fn is_new(&mut self, line: &ValueLine, record: &Json) -> bool {
        let name = line.once.as_ref().and_then(|once| once.first(record, |name| scalar(name).map(Text::from)));
        name.is_none_or(|name| self.seen.insert(name))
    }

    fn add_value(&mut self, line: &ValueLine, need: Need, value: &Json) {
        match (line.take, &line.gives) {
            (Take::Count, _) => self.total += 1.0,
            (Take::Sum, _) => match number(value) {
                Some(number) => self.total += number,
                None => self.is_doubtful = true,
            },
            (Take::All, _) => {
                let elements = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                for text in elements.iter().filter_map(scalar) {
                    self.collect(&text);
                }
            }
            (Take::Any, _) if is_true(value) => *self = Self { value: Some(Value::Flag(true)), ..Self::default() },
            (Take::First | Take::Last, Gives::Fact(fact)) => self.choose(line.take, *fact, need, value),
            _ => {}
        }
    }

    fn choose(&mut self, take: Take, fact: FactName, need: Need, value: &Json) {
        // One key may hold text in one record and a list in the next, for which there is another path.
        let Some(text) = scalar(value).filter(|text| !text.trim().is_empty()) else {
            self.ends_torn |= fact == FactName::Updated && (value.is_array() || value.is_object());
            return;
        };
        if need == Need::Every {
            self.collect(&text);
        }
        if take == Take::First && self.value.is_some() {
            return;
        }
        let read = match fact.fact_type() {
            FactType::Text if fact == FactName::Title => jsonl::title(&text).map(Value::Text),
            FactType::Text => Some(Value::Text(text.into())),
            FactType::Path => text.starts_with('/').then(|| Value::Path(text.into())),
            FactType::Time => time_in(value).map(Value::Time),
            FactType::Count => number(value).map(|count| Value::Count(count as u64)),
            FactType::Number => number(value).map(Value::Number),
            FactType::Flag => Some(Value::Flag(is_true(value))),
            FactType::List | FactType::Duration => None,
        };
        let is_settled = take == Take::Last && need != Need::Every;
        self.is_doubtful = read.is_none() || (self.is_doubtful && !is_settled);
        self.value = read;
    }

    fn collect(&mut self, text: &str) {
        if !text.is_empty() && !self.seen.contains(text) {
            let text = Text::from(text);
            self.seen.insert(text.clone());
            self.all.push(text);
        }
    }
}

fn number(value: &Json) -> Option<f64> {
    let written = || value.as_str()?.parse::<f64>().into_iter().next();
    value.as_f64().or_else(written).filter(|number| number.is_finite() && *number >= 0.0)
}
