//! Folders that could not be searched: what leaving sessions may have there is owed to a later run.

use std::collections::BTreeSet;
use std::path::Path;

use super::{FilePlan, Situation};
use crate::layout::ID_KEY;
use crate::store::survey::Survey;
use crate::warning::Warning;

/// How many absent folders a warning names.
const MOST_NAMED: usize = 3;

/// Remembers the leaving sessions for each gap in the survey.
pub(super) fn note(situation: &Situation, survey: &Survey, plan: &mut FilePlan) {
    if survey.listing.gaps.is_empty() {
        return;
    }
    let sessions = &survey.inventory.sessions;
    let leaving: Vec<_> = (0..sessions.len()).filter(|at| situation.departures[*at].is_some()).collect();
    let mut by_project: Vec<_> =
        leaving.iter().filter_map(|&at| Some((Path::new(&**sessions[at].project.known()?), at))).collect();
    by_project.sort_unstable();

    let mut absent = Vec::new();
    let mut owing = BTreeSet::new();
    let mut keeps_older_claims = false;
    for gap in &survey.listing.gaps {
        let root = &gap.root;
        let concerned = match root {
            // Only sessions that worked in a checkout can have left files there.
            Some(root) if gap.is_absent_root() => {
                let inside = worked_in(&root.path.0, &by_project);
                if !inside.is_empty() {
                    absent.push(&*root.path.0);
                }
                inside
            }
            _ => {
                plan.warnings.push(gap.warning());
                leaving.clone()
            }
        };
        let was_owed = root.as_ref().is_none_or(|root| situation.owed.roots.contains(root));
        keeps_older_claims |= was_owed;
        if was_owed || !concerned.is_empty() {
            plan.owed.roots.extend(root.clone());
        }
        owing.extend(concerned);
    }

    for at in owing {
        let ids = [&*sessions[at].id].into_iter().chain(survey.aliases_of(at));
        plan.owed.claims.extend(ids.map(|id| (ID_KEY.to_owned(), id.to_owned())));
    }
    if keeps_older_claims {
        plan.owed.claims.extend(situation.owed.claims.iter().cloned());
    }
    if !absent.is_empty() {
        plan.warnings.push(absence_warning(&absent));
    }
}

/// The sessions whose project is in `folder`. `by_project` is sorted.
fn worked_in(folder: &Path, by_project: &[(&Path, usize)]) -> Vec<usize> {
    let first = by_project.partition_point(|(project, _)| *project < folder);
    by_project[first..].iter().take_while(|(project, _)| project.starts_with(folder)).map(|(_, at)| *at).collect()
}

fn absence_warning(folders: &[&Path]) -> Warning {
    let named: Vec<_> = folders.iter().take(MOST_NAMED).map(|folder| format!("`{}`", folder.display())).collect();
    let mut list = named.join(", ");
    if folders.len() > MOST_NAMED {
        list += &format!(" and {} more", folders.len() - MOST_NAMED);
    }
    let message = format!("not there now: {list}; what leaving sessions left there goes if it comes back");
    Warning::new("root-absent", message)
}
