//! Why a run did less than the preview that was agreed to.

use std::collections::{BTreeSet, HashMap};

use retain_engine::policy::Action;
use retain_engine::report::{Report, SessionReport, StoreReport};

use super::grouped;
use crate::render::sentences::why_kept;
use crate::render::words::{counted, number};

/// A sentence for each reason why something in `agreed` is not in `done`.
pub(crate) fn shortfall(agreed: &Report, done: &Report) -> Vec<String> {
    let mut sentences = Vec::new();
    for planned in &agreed.stores {
        let outcome = done.stores.iter().find(|store| store.path == planned.path && store.name == planned.name);
        let missed = sessions(planned, outcome).into_iter().chain(purges(planned, outcome, done));
        sentences.extend(missed.map(|missed| format!("In {}, {missed}.", planned.name)));
    }
    sentences
}

fn sessions(planned: &StoreReport, outcome: Option<&StoreReport>) -> Vec<String> {
    let now: HashMap<_, _> = outcome.iter().flat_map(|store| &store.sessions).map(|it| (&it.id, it)).collect();
    let is_missed = |session: &&SessionReport| {
        session.action != Action::Keep && now.get(&session.id).is_none_or(|it| it.action != session.action)
    };
    let missed = planned.sessions.iter().filter(is_missed).map(|session| now.get(&session.id));
    let describe = |alike: Vec<Option<&&SessionReport>>| {
        let why = match (alike[0], outcome) {
            (Some(it), _) if alike.len() == 1 => format!("{} ({}: {})", why_kept(it.cause), it.id, it.reason),
            (Some(it), _) => format!("{} (such as {}: {})", why_kept(it.cause), it.id, it.reason),
            (None, Some(StoreReport { error: None, .. })) => "no longer in the store".to_owned(),
            (None, _) => "the store could not be read or changed".to_owned(),
        };
        format!("{} did not go as confirmed: {why}", counted(alike.len() as u64, "session"))
    };
    grouped(missed, |session| session.map(|it| it.cause)).into_values().map(describe).collect()
}

fn purges(planned: &StoreReport, outcome: Option<&StoreReport>, done: &Report) -> Option<String> {
    let purged: BTreeSet<_> = outcome.iter().flat_map(|store| &store.purges).map(|it| &it.bundle).collect();
    let missed = planned.purges.iter().filter(|it| !purged.contains(&it.bundle)).count() as u64;
    let why = match outcome {
        _ if done.interrupted => "the run was stopped",
        Some(StoreReport { error: None, .. }) => "restored, put on hold or removed since the preview",
        _ => "the store could not be read or changed",
    };
    let confirmed = counted(planned.purges.len() as u64, "purge");
    (missed > 0).then(|| format!("{} of {confirmed} did not happen: {why}", number(missed)))
}
