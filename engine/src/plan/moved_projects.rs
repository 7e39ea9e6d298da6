//! Projects that have moved and left a symlink. What keeps the new place keeps the sessions that recorded the old one.

use std::collections::BTreeSet;

use foldhash::HashSet;

use crate::fs::platform;
use crate::session::{Session, Text, Workplace};

/// Adds to each session's other directories the places that its own lead to, or have led to. `moved` gains the new ones.
pub(crate) fn follow<'a>(sessions: impl Iterator<Item = &'a mut Session>, moved: &mut BTreeSet<(Text, Text)>) {
    let mut seen = HashSet::default();
    for session in sessions {
        let own = session.project.known().map(|project| (project, &session.repo));
        let mut new = Vec::new();
        for (project, repo) in own.into_iter().chain(session.elsewhere.iter().map(|it| (&it.project, &it.repo))) {
            if !seen.contains(project) {
                seen.insert(project.clone());
                moved.extend(target_of(project).map(|target| (project.clone(), target)));
            }
            let targets = moved.range((project.clone(), Text::default())..).take_while(|(old, _)| old == project);
            new.extend(targets.map(|(_, target)| Workplace { project: target.clone(), repo: repo.clone() }));
        }
        new.retain(|place| !session.elsewhere.contains(place));
        if !new.is_empty() {
            session.elsewhere = session.elsewhere.iter().cloned().chain(new).collect();
        }
    }
}

/// `None` unless a symlink leads elsewhere. A folder that is closed to this user has only the names on record.
fn target_of(project: &str) -> Option<Text> {
    let Ok(real) = platform::real_path(project) else { return None };
    (project.starts_with('/') && real != project.trim_end_matches('/')).then(|| real.into())
}
