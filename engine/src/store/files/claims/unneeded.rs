//! Questions about claims outside a plan of removals: who holds a value, and whether anyone does.

use std::collections::BTreeSet;

use index_vec::index_vec;
use jiff::Timestamp;

use super::claimants::ClaimIndex;
use super::{Claim, FilePlanner, PendingClaims};
use crate::error::Result;
use crate::layout::ID_KEY;
use crate::session::SessionIdx;
use crate::sqlite::Database;
use crate::store::files::listing::ItemIdx;
use crate::store::survey::Survey;

/// Those of `values` that no session holds: not in this database, not in a sibling, not in the trash.
pub(crate) fn unneeded<'a>(
    values: &[(&'a str, Box<str>)],
    survey: &Survey<'a>,
    primary: Option<&Database>,
    in_trash: &Option<BTreeSet<Claim>>,
    now: Timestamp,
) -> Result<BTreeSet<(&'a str, Box<str>)>> {
    let departures = &index_vec![None; survey.inventory.sessions.len()];
    let planner = FilePlanner { departures, in_trash, pending: &PendingClaims::default(), takes_unclaimed: true, now };
    let index = ClaimIndex::take(&planner, values.iter(), survey, primary, &mut Vec::new())?;
    Ok(values.iter().filter(|(key, value)| index.of(key, value).is_released()).cloned().collect())
}

/// The session that each item of another key than the id counts towards, such as a file of tool output.
/// Of several holders that is the one last used, since the item stays for as long as any does.
pub(crate) fn last_holders(survey: &Survey, primary: &Database) -> Result<Vec<(ItemIdx, SessionIdx)>> {
    // What needs a survivor serves all the sessions of a checkout, and is none's own.
    let keyed = || {
        let items = survey.listing.items.iter_enumerated();
        items.filter(|(_, item)| !item.line.needs_survivor && item.values.iter().all(|(key, _)| *key != ID_KEY))
    };
    let mut index = ClaimIndex::of_values(keyed().flat_map(|(_, item)| &item.values));
    index.find_last_holders(survey, primary)?;
    let holder = |values: &[(&str, Box<str>)]| values.iter().find_map(|(key, value)| index.of(key, value).last_holder);
    Ok(keyed().filter_map(|(at, item)| Some((at, holder(&item.values)?))).collect())
}
