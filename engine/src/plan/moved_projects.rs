//! Projects that have moved and left a symlink. A hold on the new place covers the sessions that recorded the old one.

use foldhash::HashMap;

use crate::fs::platform;
use crate::session::{Session, Text, Workplace};

/// Adds to each session's other directories the places that its own lead to now.
pub(super) fn follow<'a>(sessions: impl Iterator<Item = &'a mut Session>) {
    let mut targets = HashMap::<Text, Option<Text>>::default();
    for session in sessions {
        let own = session.project.known().map(|project| (project, &session.repo));
        let places = own.into_iter().chain(session.elsewhere.iter().map(|place| (&place.project, &place.repo)));
        let moved = places.filter_map(|(project, repo)| {
            let target = targets.entry(project.clone()).or_insert_with(|| target_of(project));
            Some(Workplace { project: target.clone()?, repo: repo.clone() })
        });
        let new: Vec<_> = moved.filter(|place| !session.elsewhere.contains(place)).collect();
        if !new.is_empty() {
            session.elsewhere = session.elsewhere.iter().cloned().chain(new).collect();
        }
    }
}

/// `None` unless a symlink leads elsewhere. A folder that is closed to this user keeps the name that the agent recorded.
fn target_of(project: &str) -> Option<Text> {
    let Ok(real) = platform::real_path(project) else { return None };
    (project.starts_with('/') && real != project.trim_end_matches('/')).then(|| real.into())
}
