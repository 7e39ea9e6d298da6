//! Folders that could not be searched: what leaving sessions may have there is left to a later run, as pending claims.

use std::collections::BTreeSet;
use std::path::Path;

use super::{FilePlan, FilePlanner};
use crate::layout::ID_KEY;
use crate::session::SessionIdx;
use crate::store::survey::Survey;
use crate::warning::{Warning, WarningCode};

/// How many absent folders a warning names.
const MOST_NAMED: usize = 3;

/// Remembers the leaving sessions for each gap in the survey.
pub(super) fn note(planner: &FilePlanner, survey: &Survey, plan: &mut FilePlan) {
    if survey.listing.gaps.is_empty() {
        return;
    }
    let sessions = &survey.inventory.sessions;
    let leaving: Vec<_> = survey.inventory.indices().filter(|at| planner.departures[*at].is_some()).collect();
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
        let was_pending = root.as_ref().is_none_or(|root| planner.pending.roots.contains(root));
        keeps_older_claims |= was_pending;
        if was_pending || !concerned.is_empty() {
            plan.pending.roots.extend(root.clone());
        }
        owing.extend(concerned);
    }

    for at in owing {
        let ids = [&*sessions[at].id].into_iter().chain(survey.aliases_of(at));
        plan.pending.claims.extend(ids.map(|id| (ID_KEY.to_owned(), id.to_owned())));
    }
    if keeps_older_claims {
        plan.pending.claims.extend(planner.pending.claims.iter().cloned());
    }
    if !absent.is_empty() {
        plan.warnings.push(absence_warning(&absent));
    }
}

/// The sessions whose project is in `folder`. `by_project` is sorted.
fn worked_in(folder: &Path, by_project: &[(&Path, SessionIdx)]) -> Vec<SessionIdx> {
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
    Warning::new(WarningCode::RootAbsent, message)
}
