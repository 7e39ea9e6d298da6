//! The git remotes of the directories that sessions worked in.

use std::collections::BTreeSet;
use std::path::Path;

use foldhash::HashMap;
use rayon::prelude::*;

use super::Survey;
use crate::error::Result;
use crate::fs::probe;
use crate::host::Host;
use crate::host::git::Repository;
use crate::session::{Fact, Session, Text, Workplace};

/// The remotes of one directory's checkout.
#[derive(Default)]
struct Remotes {
    origin: Fact<Text>,
    /// What else a hold must try.
    others: Vec<Fact<Text>>,
    /// Whether there is a checkout, and git could not read it.
    has_failed: bool,
}

impl Remotes {
    fn of(folder: &Path, with_others: bool, host: &Host) -> Result<Self> {
        if !folder.is_absolute() || probe::folder(folder)?.is_none() {
            return Ok(Self::default());
        }
        let mut remotes = Self::around(folder, with_others, host)?;
        // An empty folder may be the mount point of another checkout.
        if probe::entries(folder)?.is_empty() {
            remotes.others.push(std::mem::replace(&mut remotes.origin, Fact::Unknown));
        }
        Ok(remotes)
    }

    /// A folder with no repository has no remote. It may have had one, unless it is the home, so a hold still doubts.
    fn around(folder: &Path, with_others: bool, host: &Host) -> Result<Self> {
        let Some(repository) = Repository::around(folder, host)? else {
            let is_home = host.path_var("HOME").is_some_and(|home| home.starts_with(folder));
            return Ok(Self {
                origin: Fact::NotApplicable,
                others: Vec::from_iter((!is_home).then_some(Fact::Unknown)),
                has_failed: false,
            });
        };
        let mut remotes = repository.remotes()?;
        let origin: Option<Text> =
            remotes.iter().rposition(|remote| remote.name == "origin").map(|at| remotes.remove(at).url.into());
        let mut others = Vec::new();
        if with_others {
            let written = remotes.into_iter().map(|remote| remote.url);
            let urls: BTreeSet<Text> = written.chain(repository.urls_in_use()?).map(Text::from).collect();
            others.extend(urls.into_iter().filter(|url| Some(url) != origin.as_ref()).map(Fact::Known));
            others.extend((!repository.has_the_folder()?).then_some(Fact::Unknown));
        }
        Ok(Self { origin: Fact::or_not_applicable(origin), others, has_failed: false })
    }
}

impl Survey<'_> {
    /// Asks git once for each directory of which the store itself records no remote. `for_holds` adds each session's
    /// other directories and other remotes.
    pub(super) fn look_up_remotes(&mut self, for_holds: bool, host: &Host) {
        let lacking =
            |session: &Session| session.project.known().filter(|_| session.repo == Fact::NotApplicable).cloned();
        let mut folders = BTreeSet::new();
        for session in &self.inventory.sessions {
            folders.extend(lacking(session));
            folders.extend(session.projects().filter(|_| for_holds));
        }
        let failed = |_| Remotes { origin: Fact::Unknown, others: Vec::new(), has_failed: true };
        let look_up =
            |folder: Text| (folder.clone(), Remotes::of(Path::new(&*folder), for_holds, host).unwrap_or_else(failed));
        let found: HashMap<_, _> = folders.into_par_iter().map(look_up).collect::<Vec<_>>().into_iter().collect();

        for session in &mut self.inventory.sessions {
            let own = lacking(session);
            if session.repo == Fact::NotApplicable {
                session.repo = session.project.as_ref().and_then(|project| found[project].origin.clone());
            }
            if for_holds {
                let others = session.elsewhere.iter().map(|place| &place.project);
                let origins = others.clone().map(|project| (project, &found[project].origin));
                let more = own.iter().chain(others).flat_map(|it| found[it].others.iter().map(move |repo| (it, repo)));
                let place = |(project, repo): (&Text, &Fact<Text>)| Workplace::new(project.clone(), repo.clone());
                // Where the store records the remote, that stands even if the checkout is gone.
                let beside_recorded = session.project.known().filter(|_| own.is_none()).into_iter().flat_map(|it| {
                    let all = found[it].others.iter().chain([&found[it].origin]);
                    all.filter(|repo| repo.known().is_some() && **repo != session.repo).map(move |repo| (it, repo))
                });
                session.elsewhere = origins.chain(more).chain(beside_recorded).map(place).collect();
                if session.project.known().is_some_and(|project| found[project].has_failed) {
                    session.repo = Fact::Unknown;
                }
            }
        }
    }
}
