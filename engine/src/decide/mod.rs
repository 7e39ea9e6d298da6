//! Deciding: a pure function from a policy, an inventory and a moment to a verdict for each session.
//!
//! Sessions are grouped into families, and each family's holds and protections are gathered. A rule then governs a
//! *unit*: a whole family, or a subagent's subtree. Windows, keeps, sizes and dependencies settle each unit in turn.

mod budget;
mod decision;
mod doubts;
mod explain;
mod family;
mod held;
mod keep;
mod layers;
mod needs;
mod standing;
mod unit;
mod verdict;
mod wording;

use jiff::Timestamp;

pub use explain::{Explanation, Matched, ProtectionFound, Trial};
pub(crate) use held::holds_on;
pub(crate) use standing::has_protection;
pub use verdict::{Cause, Due, Verdict, Verdicts};

use crate::policy::{Fate, Hold, Policy};
use crate::session::Inventory;
use layers::Layers;

/// The verdict on each session of a store. `holds` are all that bind it: those of `policy` count only if among them.
pub fn decide(policy: &Policy, holds: &[Hold], inventory: &Inventory, now: Timestamp) -> Verdicts {
    Layers::new(policy, holds, inventory, now).verdicts()
}

/// Why the session at index `session` of the inventory has the verdict that [`decide`] gives it.
pub fn explain(policy: &Policy, holds: &[Hold], inventory: &Inventory, now: Timestamp, session: usize) -> Explanation {
    Layers::new(policy, holds, inventory, now).explain(session)
}

/// Why a run that gives a store's sessions these `fates` needs approval, if it does.
pub fn over_limit(policy: &Policy, fates: impl ExactSizeIterator<Item = Fate>) -> Option<String> {
    let total = fates.len();
    let leaving = fates.filter(|fate| policy.limit.counts(*fate)).count();
    policy
        .limit
        .exceeded_by(leaving, total)
        .map(|cap| format!("{leaving} of {total} sessions would go, which is past {cap}"))
}
