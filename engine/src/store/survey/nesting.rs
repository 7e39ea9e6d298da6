//! A session's folder goes whole, so it must not go while it holds what is to stay.

use std::iter::successors;

use foldhash::HashMap;
use walkdir::WalkDir;

use super::Survey;
use crate::layout::Pattern;
use crate::session::SessionIdx;
use crate::store::files::listing::Item;

impl Survey<'_> {
    /// Keeps each session whose folder has a spared file, or one of a session that is not its descendant.
    pub(super) fn heed_nesting(&mut self) {
        let items = &self.listing.items;
        let folders: HashMap<_, _> =
            items.iter().filter(|item| !item.is_file()).map(|it| (it.place.key(), it)).collect();
        if folders.is_empty() {
            return;
        }
        let mut kept = Vec::new();
        for item in items {
            for folder in item.place.keys_of_folders().filter_map(|key| folders.get(&key)) {
                let is_owners = |owner| self.claimants(item).any(|inner| self.descends_from(inner, owner));
                let owners = self.claimants(folder).filter(|owner| !is_owners(*owner));
                let why = |inner| format!("its folder has a file of `{}`, which must go first", self.id(inner));
                kept.extend(owners.filter_map(|owner| Some((owner, why(self.claimants(item).next()?)))));
            }
        }
        let with_spared = folders.values().filter(|folder| self.has_spared(folder));
        let owners = with_spared.flat_map(|folder| self.claimants(folder));
        kept.extend(owners.map(|owner| (owner, "its folder has a file that the layout spares".to_owned())));
        for (owner, why) in kept {
            self.inventory.sessions[owner].blocked = Some(why.into());
        }
    }

    /// Whether `session` is `ancestor`, or is below it by links to parents. Those can form a cycle.
    fn descends_from(&self, session: SessionIdx, ancestor: SessionIdx) -> bool {
        let parent = |at: &SessionIdx| self.inventory.sessions[*at].parents().find_map(|id| self.named(id).next());
        successors(Some(session), parent).take(self.inventory.sessions.len()).any(|at| at == ancestor)
    }

    /// What cannot be listed may be spared.
    pub(crate) fn has_spared(&self, Item { place, .. }: &Item) -> bool {
        let folder = &place.path.0;
        let reaches_inside = |pattern: &&Pattern| {
            let mut segments = pattern.segments().iter();
            folder.iter().all(|name| segments.next().is_some_and(|it| it.matches(name.as_encoded_bytes())))
                && segments.next().is_some()
        };
        self.store.layout.spared.iter().filter(reaches_inside).any(|pattern| {
            let start = place.absolute(&self.store.data);
            let mut entries = WalkDir::new(&start).follow_root_links(false).min_depth(1).into_iter();
            entries.any(|entry| match entry.as_ref().map(|entry| entry.path().strip_prefix(&start)) {
                Ok(Ok(inside)) => pattern.matches(folder.join(inside).as_os_str().as_encoded_bytes()),
                _ => true,
            })
        })
    }
}
