//! The bounds that comparisons joined by `&&` put on facts, such as `session.cost < 5 && session.cost > 1`.

use std::collections::HashMap;
use std::slice;

use rhai::Expr;

use super::functions::unit;
use crate::session::{FactName, FactType};

#[derive(Clone, Debug, Default)]
pub(super) struct Bounds {
    /// The least and the greatest value of each fact.
    ranges: HashMap<FactName, (f64, f64)>,
    /// Whether the expression says nothing else.
    is_all: bool,
    has_false: bool,
}

impl Bounds {
    pub(super) fn of(expr: &Expr) -> Self {
        let conjuncts = conjuncts(expr);
        let mut ranges = HashMap::new();
        for (fact, low, high) in conjuncts.iter().filter_map(bound) {
            let floor = if fact.fact_type() == FactType::Count { 0.0 } else { f64::MIN };
            let range = ranges.entry(fact).or_insert((floor, f64::MAX));
            *range = (low.max(range.0), high.min(range.1));
        }
        Self {
            ranges,
            is_all: conjuncts.iter().all(|conjunct| bound(conjunct).is_some()),
            has_false: conjuncts.iter().any(|conjunct| matches!(conjunct, Expr::BoolConstant(false, _))),
        }
    }

    /// Whether they leave some fact no value.
    pub(super) fn are_contradictory(&self) -> bool {
        self.has_false || self.ranges.values().any(|(low, high)| low > high)
    }

    /// Whether whatever meets these is sure to meet the whole expression of `wider`.
    pub(super) fn are_within(&self, wider: &Self) -> bool {
        let is_met = |(fact, (least, most)): (&FactName, &(f64, f64))| {
            self.ranges.get(fact).is_some_and(|(low, high)| least <= low && high <= most)
        };
        wider.is_all && wider.ranges.iter().all(is_met)
    }
}

/// What `&&` joins.
pub(super) fn conjuncts(expr: &Expr) -> &[Expr] {
    if let Expr::And(operands, _) = expr { operands } else { slice::from_ref(expr) }
}

/// The fact in `session.FACT`.
pub(super) fn fact_of(expr: &Expr) -> Option<FactName> {
    let Expr::Dot(dot, ..) = expr else { return None };
    let (Expr::Variable(..), Expr::Property(property, _)) = (&dot.lhs, &dot.rhs) else { return None };
    FactName::parse(&property.2)
}

/// The least and the greatest value that `session.FACT < CONSTANT`, or its like, allows.
pub(super) fn bound(expr: &Expr) -> Option<(FactName, f64, f64)> {
    let Expr::FnCall(call, _) = expr else { return None };
    let [fact, limit] = &call.args[..] else { return None };
    let fact = fact_of(fact)?;
    let limit = constant(limit)?;
    match call.name.as_str() {
        "<" => Some((fact, f64::MIN, limit.next_down())),
        "<=" => Some((fact, f64::MIN, limit)),
        "==" => Some((fact, limit, limit)),
        ">=" => Some((fact, limit, f64::MAX)),
        ">" => Some((fact, limit.next_up(), f64::MAX)),
        _ => None,
    }
}

fn constant(expr: &Expr) -> Option<f64> {
    match expr {
        Expr::IntegerConstant(whole, _) => Some(*whole as f64),
        Expr::FloatConstant(number, _) => Some(**number),
        Expr::FnCall(call, _) => Some(unit(&call.name)?.1 * constant(call.args.first()?)?),
        _ => None,
    }
}
