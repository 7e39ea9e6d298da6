//! `keep`: the units that a rule exempts from its own actions.

use std::cmp::Reverse;

use foldhash::HashMap;
use jiff::Timestamp;
use jiff::tz::Offset;

use super::standing::Obstacle;
use super::unit::Unit;
use crate::policy::{Per, Period, Rule, Trigger};
use crate::session::{Fact, FactName, Inventory};

/// Marks those of `governed`, which are indexes into `units`, that `rule` exempts. It may govern `doubted` more.
pub(super) fn exempt(rule: &Rule, governed: &[usize], doubted: usize, units: &mut [Unit], inventory: &Inventory) {
    if rule.forever {
        for unit in governed {
            units[*unit].exempt_for(Obstacle::Kept(None));
        }
        return;
    }
    if inventory.native_needs_project && rule.steps.iter().any(|step| step.trigger == Trigger::Native) {
        for &at in governed {
            let unit = &mut units[at];
            if inventory.sessions[unit.head].project.known().is_none_or(|it| inventory.unmounted_projects.contains(it))
            {
                unit.exempt_for(Obstacle::Unread(FactName::Project, unit.head));
                unit.is_kept_in_doubt = true;
            }
        }
    }
    if rule.keeps.is_empty() {
        return;
    }
    // A unit with no known age stays anyway, and takes no other's place.
    let mut ranked: Vec<_> =
        governed.iter().filter_map(|&unit| Some((units[unit].newest.last_turn(inventory)?, unit))).collect();
    ranked.sort_unstable_by_key(|&ranking| Reverse(ranking));
    for (index, keep) in rule.keeps.iter().enumerate() {
        let mut groups = HashMap::default();
        let (mut unranked, mut places) = (doubted + governed.len() - ranked.len(), Vec::new());
        for &(time, at) in &ranked {
            let unit = &mut units[at];
            let session = &inventory.sessions[unit.head];
            let group = match keep.per {
                Per::Project => session.project.as_ref().map(|project| project.trim_end_matches('/')),
                Per::User => session.user.as_ref().map(|user| &**user),
                Per::Store => Fact::NotApplicable,
            };
            if let (Fact::Unknown, Some(fact)) = (group, keep.per.fact()) {
                unit.exempt_for(Obstacle::Unread(fact, unit.head));
                unit.is_kept_in_doubt = true;
                unranked += 1;
                continue;
            }
            let (kept, last_bucket, unranked_in_group) = groups.entry(group).or_insert((0, None, 0));
            if *kept == keep.count {
                continue;
            }
            // It ranks by the time of a file, which whatever emptied or tore that has set.
            if unit.newest.lacks_turns(inventory) {
                unit.exempt_for(Obstacle::Kept(Some(index)));
                unit.is_kept_in_doubt = true;
                *unranked_in_group += 1;
                continue;
            }
            let bucket = bucket(keep.period, time);
            if bucket.is_none() || bucket != *last_bucket {
                *kept += 1;
                *last_bucket = bucket;
                unit.exempt_for(Obstacle::Kept(Some(index)));
                places.push((at, group, *kept));
            }
        }
        // Each unit without a place would have moved the others down by one, or taken any period from its holder.
        for (at, group, place) in places {
            let unranked = unranked + groups[&group].2;
            let is_within_reach = keep.period != Period::Last || place + unranked > keep.count;
            units[at].is_kept_in_doubt |= unranked > 0 && is_within_reach;
        }
    }
}

/// The year, and the day, week or month in it. For `last`, no two units share a bucket.
fn bucket(period: Period, time: Timestamp) -> Option<(i16, i16)> {
    let date = Offset::UTC.to_datetime(time).date();
    match period {
        Period::Last => None,
        Period::Daily => Some((date.year(), date.day_of_year())),
        Period::Weekly => Some(date.iso_week_date()).map(|week| (week.year(), week.week().into())),
        Period::Monthly => Some((date.year(), date.month().into())),
    }
}
