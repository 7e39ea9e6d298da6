//! Checks that each receipt is the one that the next names.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::evidence::Entry;
use super::{Fault, Problem};
use crate::state::chain::Tip;
use crate::state::outbox::Outbox;

/// The receipts of each chain by number. A store that was copied has several of one number.
struct Chains<'a>(BTreeMap<(&'a str, u64), Vec<&'a Entry>>);

/// What is wrong with the receipts of the runs that began at `since` or later.
pub(super) fn problems(entries: &[Entry], tips: &[(String, Tip)], since: Timestamp) -> Vec<Problem> {
    let mut chains = Chains(BTreeMap::new());
    for entry in entries {
        if let Some(link) = &entry.link {
            chains.0.entry((&link.chain, link.number)).or_default().push(entry);
        }
    }
    let mut problems = Vec::new();
    for entry in entries {
        // An edit can change the date too, so this check is not bound by it.
        if Outbox::hash_in(&entry.place).is_some_and(|digits| !entry.hash.to_hex().starts_with(digits)) {
            problems.push(edited(entry));
        }
        let Some(link) = &entry.link else { continue };
        if let Some((hash, _)) = link.previous.filter(|(_, started)| *started >= since) {
            let missing = |what| Problem::about(entry, Fault::Missing, format!("{what} before it"));
            problems.extend(chains.check(&link.chain, link.number - 1, &hash.to_hex(), missing));
        }
        let is_rival =
            |other: &&&Entry| other.hash != entry.hash && (&other.host, &other.path) == (&entry.host, &entry.path);
        if let Some(rival) =
            chains.0[&(&*link.chain, link.number)].iter().find(is_rival).filter(|_| entry.started >= since)
        {
            let why =
                format!("`{}` has the same number: the chain was rewritten, or put back from a backup", rival.place);
            problems.push(Problem::about(entry, Fault::Edited, why));
        }
    }
    for (folder, tip) in tips.iter().filter(|(_, tip)| tip.started >= since) {
        let missing = |what| Problem::new(Fault::Missing, folder, format!("{what} at the end"));
        problems.extend(chains.check(&tip.chain, tip.number, &tip.hash, missing));
    }
    problems
}

impl Chains<'_> {
    /// Checks that the receipt `number` of `chain` has this hash. `missing` is given such as `3 receipts are missing`.
    fn check(&self, chain: &str, number: u64, hash: &str, missing: impl Fn(String) -> Problem) -> Option<Problem> {
        match self.0.range((chain, 0)..=(chain, number)).next_back() {
            Some(((_, found), entries)) if *found == number => {
                entries.iter().all(|entry| *entry.hash.to_hex() != *hash).then(|| edited(entries[0]))
            }
            before => Some(missing(match number - before.map_or(0, |((_, found), _)| *found) {
                1 => "1 receipt is missing".to_owned(),
                count => format!("{count} receipts are missing"),
            })),
        }
    }
}

fn edited(entry: &Entry) -> Problem {
    Problem::about(entry, Fault::Edited, "it has been changed since it was written".to_owned())
}
