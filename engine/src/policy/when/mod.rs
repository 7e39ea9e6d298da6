//! `when`: one Rhai expression over `session` and `now`.
//!
//! Rhai compares values of any two types without message and has no notion of a missing fact. So what the user wrote
//! is type-checked and rewritten into plain Rhai over numbers and strings, with a guard before each use of a fact.

mod bounds;
mod check;
mod clues;
mod functions;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use jiff::Timestamp;
use rhai::packages::{ArithmeticPackage, BasicArrayPackage, LogicPackage, MoreStringPackage, Package};
use rhai::{AST, Dynamic, Engine, EvalAltResult, ImmutableString, Scope};
use serde::{Serialize, Serializer};

use self::bounds::Bounds;
use super::Doubt;
use super::sieve::Clue;
use crate::session::{Fact, FactName, FactSet, Inventory, Session, Subject, Value};
use crate::syntax::{Code, Line};

const MAX_BYTES: usize = 16 << 10;

/// Runs rewritten expressions. It has no loop, clock, module or output, and every limit is set.
static SANDBOX: LazyLock<Engine> = LazyLock::new(|| {
    let mut engine = Engine::new_raw();
    ArithmeticPackage::new().register_into_engine(&mut engine);
    LogicPackage::new().register_into_engine(&mut engine);
    MoreStringPackage::new().register_into_engine(&mut engine);
    BasicArrayPackage::new().register_into_engine(&mut engine);
    engine.register_fn("trimmed", |text: &str| text.trim().to_owned());
    // Rhai's own ranges hold only whole numbers.
    engine.register_fn("span", |low: f64, high: f64, closed: bool| low..=if closed { high } else { high.next_down() });
    engine.register_fn("within", |range: RangeInclusive<f64>, number: f64| range.contains(&number));
    // A float divided by zero would quietly compare as false.
    engine.register_fn("divisor", |number: Dynamic| -> Result<Dynamic, Box<EvalAltResult>> {
        let is_zero = number.as_int() == Ok(0) || number.as_float() == Ok(0.0);
        if is_zero { Err("division by zero".into()) } else { Ok(number) }
    });
    engine.set_max_expr_depths(8 * check::MAX_DEPTH, 1).set_max_call_levels(8).set_max_operations(100_000);
    engine.set_max_string_size(1 << 20).set_max_array_size(MAX_BYTES).set_max_map_size(1);
    engine
});

/// A checked `when`.
#[derive(Clone, Debug)]
pub(super) struct Predicate {
    written: String,
    rewritten: String,
    ast: AST,
    /// Each fact that it reads, with the variables for its value and for whether the session has it.
    reads: Vec<(FactName, ImmutableString, ImmutableString)>,
    reads_now: bool,
    bounds: Bounds,
    clues: Vec<Clue>,
    constant: Option<bool>,
}

impl Predicate {
    pub(super) fn read(line: &mut Line<'_>) -> Option<Self> {
        let entry = line.argument("an expression", r#"when "session.messages < 10""#)?;
        let written = entry.text()?;
        let too_large = || {
            let help = "split it over several `when` lines, or list values in `match`";
            entry.refuse(Code::TooLarge, "this expression is too long or too deeply nested", |finding| {
                finding.help(help)
            })
        };
        if written.len() > MAX_BYTES {
            return too_large();
        }
        let checked = match check::check(written) {
            Ok(checked) => checked,
            Err(findings) => {
                for finding in findings {
                    line.reader.report(finding.moved(|span| entry.locate(span)));
                }
                return None;
            }
        };
        let Ok(ast) = SANDBOX.compile_expression(&checked.code) else { return too_large() };
        let facts = FactName::ALL.iter().filter(|fact| checked.facts.contains(**fact));
        let predicate = Self {
            written: written.to_owned(),
            rewritten: checked.code,
            ast,
            reads: facts.map(|&fact| (fact, check::value_of(fact).into(), check::guard_of(fact).into())).collect(),
            reads_now: checked.reads_now,
            bounds: checked.bounds,
            clues: checked.clues,
            constant: None,
        };
        Some(Self { constant: predicate.find_constant(), ..predicate })
    }

    pub(super) fn holds(&self, subject: Subject<'_>) -> Result<bool, Doubt> {
        let mut scope = Scope::with_capacity(2 * self.reads.len() + 1);
        let mut unread = None;
        if self.reads_now {
            scope.push("now", milliseconds(subject.now));
        }
        for (fact, value_name, guard_name) in &self.reads {
            let guard = match subject.fact(*fact) {
                Fact::Known(value) => {
                    scope.push_dynamic(value_name.clone(), dynamic(value));
                    Dynamic::TRUE
                }
                Fact::NotApplicable => Dynamic::FALSE,
                // Not a boolean, so the expression fails if it gets as far as this fact.
                Fact::Unknown => {
                    unread.get_or_insert(*fact);
                    Dynamic::UNIT
                }
            };
            scope.push_dynamic(guard_name.clone(), guard);
        }
        SANDBOX.eval_ast_with_scope(&mut scope, &self.ast).map_err(|error| match (unread, error.unwrap_inner()) {
            (Some(fact), _) => Doubt::Unread(fact),
            (_, EvalAltResult::ErrorRuntime(message, _)) => Doubt::Failed(message.to_string().into()),
            (_, EvalAltResult::ErrorArithmetic(..)) => Doubt::Failed("a number is out of range".into()),
            (_, other) => Doubt::Failed(other.to_string().into()),
        })
    }

    pub(super) fn facts(&self) -> FactSet {
        let facts = self.reads.iter().fold(FactSet::default(), |facts, (fact, ..)| facts.with(*fact));
        if facts.contains(FactName::Age) { facts.with(FactName::Updated) } else { facts }
    }

    /// What a session must have for it not to be false. It fails at a fact that is unknown, so each relies on them all.
    pub(super) fn clues(&self) -> Vec<Clue> {
        self.clues.iter().map(|clue| Clue { relies_on: self.facts(), ..clue.clone() }).collect()
    }

    pub(super) fn depends_on_time(&self) -> bool {
        self.reads_now || self.facts().contains(FactName::Age)
    }

    /// Whether `wider` is sure to be true wherever this is.
    pub(super) fn implies(&self, wider: &Self) -> bool {
        self.rewritten == wider.rewritten || self.bounds.are_within(&wider.bounds)
    }

    /// A form that is free of spacing, comments and spare parentheses.
    pub(super) fn canonical(&self) -> &str {
        &self.rewritten
    }

    /// What it gives for every session, where that is plain.
    pub(super) fn constant(&self) -> Option<bool> {
        self.constant
    }

    fn find_constant(&self) -> Option<bool> {
        if !self.reads.is_empty() || self.reads_now {
            return self.bounds.are_contradictory().then_some(false);
        }
        self.holds(Subject::new(&Inventory::default(), &Session::default(), Timestamp::MIN)).ok()
    }
}

/// Times and durations are milliseconds in a float, which is exact and divides without rounding.
fn milliseconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64
}

fn dynamic(value: Value) -> Dynamic {
    match value {
        Value::Text(text) | Value::Path(text) => Dynamic::from(ImmutableString::from(&*text)),
        Value::List(texts) => texts.iter().map(|text| ImmutableString::from(&**text)).collect(),
        Value::Time(time) => milliseconds(time).into(),
        Value::Duration(duration) => (duration.as_millis() as f64).into(),
        Value::Count(count) => i64::try_from(count).unwrap_or(i64::MAX).into(),
        Value::Number(number) => number.into(),
        Value::Flag(flag) => flag.into(),
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

impl Serialize for Predicate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.written)
    }
}
