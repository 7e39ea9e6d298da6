//! What an expression needs of a session, for the [sieve](crate::policy::sieve).

use rhai::Expr;

use super::bounds::{bound, conjuncts, fact_of};
use crate::policy::sieve::{Clue, Sign};
use crate::session::FactName;

/// A clue for each of the plain comparisons that the expression begins with. Anything else can fail, and what follows
/// it is then in doubt and not false.
pub(super) fn of(expr: &Expr) -> Vec<Clue> {
    let clue = |expr| match bound(expr) {
        Some((fact, low, high)) => Some(Clue::new(fact, Sign::Within(low - slack(low)..=high + slack(high)))),
        None => texts(expr).map(|(fact, texts)| Clue::new(fact, Sign::Contains(texts))),
    };
    conjuncts(expr).iter().map_while(clue).collect()
}

/// Rhai takes floats that are nearly equal to be equal.
fn slack(limit: f64) -> f64 {
    limit.abs().max(1.0) * 1e-9
}

/// A fact, and texts of which it must contain one.
fn texts(expr: &Expr) -> Option<(FactName, Vec<String>)> {
    match expr {
        Expr::Or(operands, _) => operands.iter().map(texts).reduce(|all, next| {
            let ((fact, all), (same, next)) = all.zip(next)?;
            (fact == same).then(|| (fact, [all, next].concat()))
        })?,
        // `a in b` is `contains(b, a)`.
        Expr::FnCall(call, _) => match (call.name.as_str(), &call.args[..]) {
            ("contains", [Expr::Array(items, _), fact]) => {
                Some((fact_of(fact)?, items.iter().map(text).collect::<Option<_>>()?))
            }
            ("==" | "contains", [fact, part]) => Some((fact_of(fact)?, vec![text(part)?])),
            _ => None,
        },
        Expr::Dot(dot, ..) => {
            let (Expr::Variable(..), Expr::Dot(chain, ..)) = (&dot.lhs, &dot.rhs) else { return None };
            let (Expr::Property(fact, _), Expr::MethodCall(call, _)) = (&chain.lhs, &chain.rhs) else { return None };
            let ("contains" | "starts_with" | "ends_with", [part]) = (call.name.as_str(), &call.args[..]) else {
                return None;
            };
            Some((FactName::parse(&fact.2)?, vec![text(part)?]))
        }
        _ => None,
    }
}

fn text(expr: &Expr) -> Option<String> {
    if let Expr::StringConstant(text, _) = expr { Some(text.to_string()) } else { None }
}
