//! The files that a copy of a session takes, whoever else claims them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::claimants::ClaimIndex;
use super::{Claim, Departure, FilePlanner, PendingClaims};
use crate::error::Result;
use crate::layout::ID_KEY;
use crate::session::SessionIdx;
use crate::sqlite::Database;
use crate::store::files::listing::{Item, inside_any};
use crate::store::survey::Survey;

/// What one session needs of the store's files.
#[derive(Default)]
pub(crate) struct Needed<'s, 'a> {
    /// The items that bear its id, and the single files that it claims in another way.
    pub(crate) items: Vec<&'s Item<'a>>,
    /// What it needs and a copy leaves out: another session's files, or a whole project's, such as its snapshots.
    pub(crate) keeps: BTreeSet<Claim>,
    /// The files inside its items that only a relative claims, each with that relative.
    pub(crate) of_relatives: BTreeMap<PathBuf, SessionIdx>,
}

/// What each of `sessions` needs.
pub(crate) fn needed_by<'s, 'a>(
    sessions: &HashSet<SessionIdx>,
    root_of: impl Fn(&SessionIdx) -> SessionIdx,
    survey: &'s Survey<'a>,
    primary: Option<&Database>,
    now: Timestamp,
) -> Result<HashMap<SessionIdx, Needed<'s, 'a>>> {
    let departure = |family| sessions.contains(&family).then_some(Departure { family, to_trash: true });
    let planner = FilePlanner {
        departures: &survey.inventory.indices().map(departure).collect(),
        in_trash: &Some(BTreeSet::new()),
        pending: &PendingClaims::default(),
        takes_unclaimed: false,
        now,
    };
    let values = survey.listing.items.iter().flat_map(|item| &item.values);
    let index = ClaimIndex::take(&planner, values, survey, primary, &mut Vec::new())?;
    let mut needed = HashMap::<_, Needed>::default();
    for item in &survey.listing.items {
        for value in index.values_of(item) {
            for claimant in &value.claimants.leaving {
                let Needed { items, keeps, .. } = needed.entry(claimant.session).or_default();
                if claimant.only_keeps || !(value.key == ID_KEY || item.is_file()) {
                    keeps.insert(value.claim());
                } else if items.last().is_none_or(|last| last.place != item.place) {
                    items.push(item);
                }
            }
        }
    }
    for (claim, claimant) in index.unlisted_needs() {
        needed.entry(claimant.session).or_default().keeps.insert(claim);
    }
    for (session, path, owner) in files_of_relatives(&needed, root_of) {
        needed.entry(session).or_default().of_relatives.insert(path, owner);
    }
    for Needed { items, .. } in needed.values_mut() {
        let all = items.clone();
        let is_inside_another = inside_any(all.into_iter());
        items.retain(|item| !is_inside_another(item));
    }
    Ok(needed)
}

/// Each file in the data directory that lies in the folder of a relative which does not claim it, between that
/// relative and its owner.
fn files_of_relatives(
    needed: &HashMap<SessionIdx, Needed>,
    root_of: impl Fn(&SessionIdx) -> SessionIdx,
) -> Vec<(SessionIdx, PathBuf, SessionIdx)> {
    let claimed = || needed.iter().flat_map(|(session, it)| it.items.iter().map(move |item| (*session, *item)));
    let claims: HashSet<_> = claimed().map(|(session, item)| (session, item.place.key())).collect();
    let folders = claimed().filter(|(_, item)| !item.is_file());
    let folders: HashMap<_, _> = folders.map(|(session, item)| (item.place.key(), session)).collect();
    let mut found = Vec::new();
    for (owner, item) in claimed().filter(|(_, item)| item.is_file() && item.place.root.is_none()) {
        let around = item.place.keys_of_folders().filter_map(|key| folders.get(&key));
        let relatives =
            around.filter(|it| root_of(it) == root_of(&owner) && !claims.contains(&(**it, item.place.key())));
        found.extend(relatives.map(|relative| (*relative, item.place.path.0.clone(), owner)));
    }
    found
}
