//! The files that a copy of a session takes, whoever else claims them.

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::claimants::ClaimIndex;
use super::{Departure, FilePlanner, PendingClaims};
use crate::error::Result;
use crate::layout::ID_KEY;
use crate::session::SessionIdx;
use crate::sqlite::Database;
use crate::store::files::listing::{Item, inside_any};
use crate::store::survey::Survey;

/// For each of `sessions`, the items that bear its id, and the single files that it claims in another way.
/// A folder that is claimed in another way is a whole project's, such as a repository of snapshots, and is left out.
pub(crate) fn needed_by<'s, 'a>(
    sessions: &HashSet<SessionIdx>,
    survey: &'s Survey<'a>,
    primary: Option<&Database>,
    now: Timestamp,
) -> Result<HashMap<SessionIdx, Vec<&'s Item<'a>>>> {
    let departure = |family| sessions.contains(&family).then_some(Departure { family, to_trash: true });
    let planner = FilePlanner {
        departures: &survey.inventory.indices().map(departure).collect(),
        in_trash: &None,
        pending: &PendingClaims::default(),
        takes_unclaimed: false,
        now,
    };
    let values = survey.listing.items.iter().flat_map(|item| &item.values);
    let index = ClaimIndex::take(&planner, values, survey, primary, &mut Vec::new())?;
    let mut needed = HashMap::<_, Vec<&Item>>::default();
    for item in &survey.listing.items {
        let values = item.values.iter().filter(|(key, _)| *key == ID_KEY || item.is_file());
        for claimant in values.flat_map(|(key, value)| &index.of(key, value).leaving).filter(|it| !it.only_keeps) {
            let items = needed.entry(claimant.session).or_default();
            if items.last().is_none_or(|last| last.place != item.place) {
                items.push(item);
            }
        }
    }
    for items in needed.values_mut() {
        let all = items.clone();
        let is_inside_another = inside_any(all.into_iter());
        items.retain(|item| !is_inside_another(item));
    }
    Ok(needed)
}
