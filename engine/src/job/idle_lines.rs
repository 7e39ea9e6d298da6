//! Lines of a policy that are meant to protect sessions, and protect none. Only all the stores together can show that.

use foldhash::{HashMap, HashSet};

use super::Job;
use crate::host::Host;
use crate::policy::{Hold, Rule};
use crate::report::{SessionReport, StoreReport};
use crate::warning::{Warning, WarningCode, and_more};

impl Job {
    /// A warning for each hold that holds nothing, and for each id that a hold or a `keep` rule names in vain.
    pub(super) fn idle_lines(&self, stores: &[StoreReport], host: &Host) -> Vec<Warning> {
        let mut matches = HashMap::<&str, u64>::default();
        for hold in stores.iter().flat_map(|store| &store.holds) {
            *matches.entry(&hold.name).or_default() += hold.sessions;
        }
        let holds = || self.policy.holds.iter().filter(|hold| matches.contains_key(&*hold.name));
        let keepers = || self.policy.rules.iter().filter(|rule| rule.forever || rule.steps.is_empty());
        let conditions = holds().map(|hold| &hold.condition).chain(keepers().map(|rule| &rule.condition));
        let named: HashSet<_> = conditions.flat_map(|condition| condition.named_ids()).collect();
        let sessions = stores.iter().flat_map(|store| &store.sessions).filter(|session| named.contains(&*session.id));
        let found: HashMap<_, _> = sessions.map(|session| (&*session.id, session)).collect();
        let is_empty = |hold: &Hold| matches[&*hold.name] == 0;

        let needs_trash = found.len() < named.len() || holds().any(is_empty);
        let trash = if needs_trash { self.trash(host) } else { Vec::new() };
        let bundles = || trash.iter().flat_map(|store| &store.bundles);
        let trashed: HashSet<_> = bundles().flat_map(|bundle| &bundle.sessions).map(|id| &**id).collect();
        let holding_trash: HashSet<_> = bundles().filter_map(|bundle| bundle.held_by.as_deref()).collect();

        let mut warnings = Vec::new();
        for hold in holds() {
            if is_empty(hold) && !holding_trash.contains(&*hold.name) {
                let message = format!("the hold `{}` matches no session in any store; check its conditions", hold.name);
                warnings.push(Warning::new(WarningCode::HoldMatchesNothing, message));
            } else {
                let missing = hold.condition.named_ids().filter(|id| !found.contains_key(id) && !trashed.contains(id));
                warnings.extend(missing_ids(&format!("the hold `{}`", hold.name), &missing.collect::<Vec<_>>()));
            }
        }
        for rule in keepers() {
            let missing: Vec<_> = rule.condition.named_ids().filter(|id| !found.contains_key(id)).collect();
            warnings.extend(missing_ids(&format!("the rule `{}`", rule.name), &missing));
            warnings.extend(rule.condition.named_ids().find_map(|id| overruled(rule, found.get(id)?)));
        }
        warnings
    }
}

fn missing_ids(line: &str, ids: &[&str]) -> Option<Warning> {
    let message = format!(
        "{line} is meant to keep `{}`{}, but no store has a session with that id; give the whole id",
        ids.first()?,
        and_more(ids.len())
    );
    Some(Warning::new(WarningCode::IdMatchesNothing, message))
}

/// A rule can name a session that another rule governs: an earlier one, or that of its family's root.
fn overruled(rule: &Rule, session: &SessionReport) -> Option<Warning> {
    let governing = session.rule.as_ref().filter(|governing| **governing != rule.name)?;
    let message = format!(
        "the rule `{}` is meant to keep `{}`, but the rule `{governing}` governs that session; a hold would keep it",
        rule.name, session.id
    );
    Some(Warning::new(WarningCode::KeepOverruled, message))
}
