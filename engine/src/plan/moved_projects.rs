//! Directories that stand for another: a project that has moved and left a symlink, and a git worktree. What keeps the
//! other place keeps the sessions that recorded this one.

use std::collections::BTreeSet;
use std::iter::repeat;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use crate::error::{IoContext, Result};
use crate::fs::platform;
use crate::host::git;
use crate::session::{Session, Text, Workplace};

/// A link that keeps changing, as one to the current release does, is remembered with only its first few targets.
const MOST_TARGETS: usize = 4;

/// Adds to each session's other directories the places that its own lead to, or have led to.
/// Gives those of the `recorded` pairs that are about these sessions, and the new ones.
pub(crate) fn follow<'a>(
    sessions: impl Iterator<Item = &'a mut Session>,
    recorded: &BTreeSet<(Text, Text)>,
) -> BTreeSet<(Text, Text)> {
    let mut targets = HashMap::<Text, Vec<Text>>::default();
    for session in sessions {
        let own = session.project.known().map(|project| (project, &session.repo));
        let mut new = Vec::new();
        for (project, repo) in own.into_iter().chain(session.elsewhere.iter().map(|it| (&it.project, &it.repo))) {
            let known = targets.entry(project.clone()).or_insert_with(|| {
                let former = recorded.range((project.clone(), Text::default())..).take_while(|(old, _)| old == project);
                let mut all: Vec<_> = former.map(|(_, target)| target.clone()).collect();
                match targets_of(project) {
                    Ok(targets) => all.extend(Vec::from_iter(targets.into_iter().filter(|it| !all.contains(it)))),
                    // An empty directory stands for an unknown one.
                    Err(_) => all.push(Text::default()),
                }
                all
            });
            new.extend(known.iter().map(|target| Workplace {
                project: target.clone(),
                repo: repo.clone(),
                is_alias: true,
            }));
        }
        new.retain(|new| session.elsewhere.iter().all(|it| (&it.project, &it.repo) != (&new.project, &new.repo)));
        if !new.is_empty() {
            session.elsewhere = session.elsewhere.iter().cloned().chain(new).collect();
        }
    }
    let pairs = targets.into_iter().flat_map(|(project, all)| repeat(project).zip(all).take(MOST_TARGETS));
    pairs.filter(|(_, target)| !target.is_empty()).collect()
}

/// Where a symlink leads from `project`, and where that is in the main checkout. A folder that is closed to this user, as
/// a container's `/root` is outside it, has only the names on record.
fn targets_of(project: &str) -> Result<Vec<Text>> {
    if !project.starts_with('/') {
        return Ok(Vec::new());
    }
    let real = match platform::real_path(project) {
        Err(error) if platform::leads_nowhere(&error) || !Path::new(project).ancestors().any(Path::is_symlink) => {
            return Ok(Vec::new());
        }
        real => real.io_context("follow", project)?,
    };
    let follow = |main: PathBuf| platform::real_path(&main.to_string_lossy()).io_context("follow", main);
    let main = git::in_main_checkout(Path::new(&real))?.map(follow).transpose()?;
    Ok([real].into_iter().chain(main).filter(|it| it != project.trim_end_matches('/')).map(Text::from).collect())
}
