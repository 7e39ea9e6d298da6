//! A session's folder goes whole, so it must not go while it holds what is to stay.

use foldhash::HashMap;
use walkdir::WalkDir;

use super::Survey;
use crate::layout::Pattern;
use crate::session::{Link, LinkKind};
use crate::store::files::listing::Item;

impl Survey<'_> {
    /// Makes each session need those in whose folders it has a file, and keeps those whose folders hold a spared one.
    pub(super) fn heed_nesting(&mut self) {
        let items = &self.listing.items;
        let folders: HashMap<_, _> =
            items.iter().filter(|item| !item.is_file()).map(|it| (it.place.key(), it)).collect();
        if folders.is_empty() {
            return;
        }
        let mut needs = Vec::new();
        for item in items {
            for folder in item.place.keys_of_folders().filter_map(|key| folders.get(&key)) {
                let owners = || self.claimants(folder).filter(|owner| self.claimants(item).all(|it| it != *owner));
                needs.extend(self.claimants(item).flat_map(|inner| owners().map(move |owner| (inner, owner))));
            }
        }
        let with_spared = folders.values().filter(|folder| self.has_spared(folder));
        for owner in with_spared.flat_map(|folder| self.claimants(folder)).collect::<Vec<_>>() {
            self.inventory.sessions[owner].blocked = Some("its folder has a file that the layout spares".into());
        }
        for (inner, owner) in needs {
            let to = self.inventory.sessions[owner].id.clone();
            let links = &mut self.inventory.sessions[inner].links;
            if !links.iter().any(|link| link.to == to) {
                links.push(Link { kind: LinkKind::Needs, to });
            }
        }
    }

    /// What cannot be listed may be spared.
    fn has_spared(&self, Item { place, .. }: &Item) -> bool {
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
