//! Finds comparisons joined by `&&` that no number can satisfy, such as `session.cost < 1 && session.cost > 5`.

use std::collections::HashMap;
use std::slice;

use rhai::Expr;

use super::functions::unit;
use crate::session::{FactName, FactType};

/// Whether the bounds that `expr` puts on some fact leave it no value.
pub(super) fn contradictory(expr: &Expr) -> bool {
    let conjuncts = if let Expr::And(operands, _) = expr { &operands[..] } else { slice::from_ref(expr) };
    let mut ranges = HashMap::new();
    conjuncts.iter().any(|conjunct| {
        let Some((fact, low, high)) = bound(conjunct) else { return matches!(conjunct, Expr::BoolConstant(false, _)) };
        let floor = if fact.fact_type() == FactType::Count { 0.0 } else { f64::MIN };
        let range = ranges.entry(fact).or_insert((floor, f64::MAX));
        *range = (low.max(range.0), high.min(range.1));
        range.0 > range.1
    })
}

/// The least and the greatest value that `session.FACT < CONSTANT`, or its like, allows.
fn bound(expr: &Expr) -> Option<(FactName, f64, f64)> {
    let Expr::FnCall(call, _) = expr else { return None };
    let [Expr::Dot(dot, ..), limit] = &call.args[..] else { return None };
    let (Expr::Variable(..), Expr::Property(property, _)) = (&dot.lhs, &dot.rhs) else { return None };
    let fact = FactName::parse(&property.2)?;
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
