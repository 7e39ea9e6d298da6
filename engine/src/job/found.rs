//! The stores that a policy's lines have found, and what each must know of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::locate::is_glob;
use super::{linked_homes, overlapping};
use crate::error::{Error, Result};
use crate::fs::dir::{identity, is_same_file};
use crate::fs::probe::{self, is_folder_of_owner};
use crate::layout::FileRole;
use crate::plan::LocatedStore;
use crate::policy::StoreSpec;
use crate::session::Text;
use crate::state::State;
use crate::store::Store;
use crate::store::adapter::Home;
use crate::store::other_home::OtherHome;

/// What was found.
#[derive(Default)]
pub(crate) struct FoundStores {
    pub(crate) stores: Vec<LocatedStore>,
    /// For each store, how its line led to it.
    routes: Vec<Route>,
    /// Stores that were looked for in vain, and copies that were passed over.
    pub(super) notes: Vec<String>,
    /// The lines whose agents are not here, with where each was looked for.
    pub(super) absent: Vec<(Text, PathBuf)>,
    /// The lines whose paths lead to no store. Those are among the failures too.
    pub(super) missing: Vec<StoreSpec>,
    /// The pattern of each line that has a glob, with its kind.
    pub(crate) globs: Vec<(Text, PathBuf)>,
    /// Where a glob has matched nothing and its disk may be unmounted, by the kind of its line.
    pub(super) out_of_reach: Vec<(Text, OtherHome)>,
    /// Stores that are there and cannot be looked into.
    pub(crate) failures: Vec<UnreachableStore>,
}

/// A store that is there and cannot be looked into.
pub(crate) struct UnreachableStore {
    pub(crate) spec: StoreSpec,
    pub(crate) path: PathBuf,
    pub(crate) why: String,
}

/// How a `store` line leads to a store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// The line names just it.
    Named,
    /// It is found by a glob, as a profile, or as one of several databases.
    Discovered,
}

impl FoundStores {
    pub(super) fn len(&self) -> usize {
        self.stores.len() + self.failures.len()
    }

    /// A folder on the way of a glob for this `kind` that may hide a store: it is closed, or may be a bare mount point.
    pub(super) fn hidden_from_globs(&self, kind: &str) -> Option<PathBuf> {
        let ways = self.globs.iter().filter(|(of, _)| **of == *kind).flat_map(|(_, pattern)| pattern.ancestors());
        let matches = ways.filter_map(|way| way.to_str().filter(|way| is_glob(way))).flat_map(glob::glob).flatten();
        let mut paths = matches.map(|matched| matched.unwrap_or_else(|error| error.path().to_owned()));
        let may_hide = |path: &PathBuf| {
            !path.ends_with("lost+found") && !matches!(probe::file(path), Ok(Some(_))) && probe::may_be_unmounted(path)
        };
        let start = self.out_of_reach.iter().find(|(of, _)| **of == *kind).map(|(_, it)| it.home.data.clone());
        start.or_else(|| paths.find(may_hide))
    }

    /// Tells the stores of each other, once every line has added its own.
    pub(super) fn finish(&mut self) {
        overlapping::keep_all_in(&mut self.stores);
        self.note_absent();
        self.heed_missing();
        self.note_companions();
        self.note_other_homes();
        self.recall_other_homes();
        linked_homes::note_in(&mut self.stores);
    }

    /// A policy for every agent is mostly of agents that its user does not have, and those share one note.
    fn note_absent(&mut self) {
        const FEW: usize = 2;
        let absent = std::mem::take(&mut self.absent);
        let notes: Vec<_> = if absent.len() > FEW {
            let names: Vec<_> = absent.iter().map(|(name, _)| &**name).collect();
            vec![format!("no store at the usual place for {}", names.join(", "))]
        } else {
            absent.iter().map(|(name, path)| format!("{name}: no store at `{}`", path.display())).collect()
        };
        self.notes.splice(..0, notes);
    }

    /// Keeps all in each store that may share files with one that is missing, and those files beside one that is closed.
    fn heed_missing(&mut self) {
        for LocatedStore { store, spec, .. } in &mut self.stores {
            let is_named = |spec: &StoreSpec| {
                spec.url.is_none() && spec.url_env.is_none() && !spec.path.as_deref().is_some_and(is_glob)
            };
            let closed =
                self.failures.iter().filter(|it| it.spec.kind == spec.kind && is_named(&it.spec) && is_named(spec));
            store.guests.extend(closed.map(|it| it.path.clone()).filter(|_| !store.layout.has_transcripts()));
            if let Some(missing) = self.missing.iter().find(|missing| missing.kind == spec.kind) {
                store.doubt = Some(format!("the store `{}` is missing, and may share files with it", missing.name));
            }
        }
    }

    /// Tells each store of the others that were found in its data directory.
    fn note_companions(&mut self) {
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for LocatedStore { store, .. } in &mut self.stores {
            by_folder.entry(identity(&store.data)).or_default().push(store);
        }
        for stores in by_folder.into_values().filter(|stores| stores.len() > 1) {
            // One that cannot be followed fails by itself.
            let name = |store: &&mut Store| {
                let path = store.path();
                (store.layout.name.as_str().into(), path.canonicalize().unwrap_or(path.to_owned()))
            };
            let companions: Arc<[_]> = stores.iter().map(name).collect();
            stores.into_iter().for_each(|store| store.companions = Arc::clone(&companions));
        }
    }

    /// Tells each store of those of its kind that a line names. Such a database may also be one that the agent is pointed
    /// to, whose files are then in the usual home. A glob can match thousands, so only that home hears of its owner's.
    fn note_other_homes(&mut self) {
        let mut by_audience = BTreeMap::<_, Vec<_>>::new();
        for LocatedStore { spec, store, .. } in self.stores.iter().filter(|it| it.store.server.is_none()) {
            let home = OtherHome::from(Home { data: store.data.clone(), database: store.database.clone() });
            let usual = store.other_homes.first().map(|usual| usual.home.data.clone());
            let audience = match &usual {
                _ if !spec.path.as_deref().is_some_and(is_glob) => None,
                Some(usual) if is_folder_of_owner(usual, &store.data) => identity(usual),
                _ => continue,
            };
            by_audience.entry((spec.kind.clone(), audience)).or_default().push((home, usual, store.roots.clone()));
        }
        let mut usual = BTreeMap::new();
        for LocatedStore { store, spec, .. } in &mut self.stores {
            if let Some(home) = store.other_homes.first_mut() {
                *home =
                    usual.entry((spec.kind.clone(), home.home.data.clone())).or_insert_with(|| home.clone()).clone();
            }
            let audiences = BTreeSet::from([None, identity(&store.data)]);
            let others = audiences.into_iter().filter_map(|it| by_audience.get(&(spec.kind.clone(), it))).flatten();
            for (other, its_usual, its_roots) in others.filter(|(other, ..)| other.home.data != store.data) {
                let is_here = |folder: &Path| is_same_file(folder, &store.data);
                let is_guest = its_usual.as_deref().is_some_and(is_here) && !store.layout.has_transcripts();
                store.guests.extend(other.home.database.clone().filter(|_| is_guest));
                store.lends_root |= its_roots.iter().any(|root| is_here(&root.path.0));
                store.other_homes.push(other.clone());
            }
            let away = self.out_of_reach.iter().filter(|(kind, _)| *kind == spec.kind && store.server.is_none());
            store.other_homes.extend(away.map(|(_, home)| home.clone()));
        }
    }

    /// Tells each store of the other homes that earlier runs have seen beside it, and that may still be its owner's.
    fn recall_other_homes(&mut self) {
        for LocatedStore { store, .. } in self.stores.iter_mut().filter(|it| it.store.server.is_none()) {
            if let Err(error) = recall_routes(store).and_then(|()| State::expect_mounts_in(&store.data)) {
                store.doubt = Some(error.to_string());
            }
            // A store whose state cannot be read fails by itself.
            let recorded = State::other_homes_of(&store.data, &store.layout.name).unwrap_or_default();
            for (data, was_linked) in recorded.into_iter().filter(|(data, _)| !is_same_file(data, &store.data)) {
                let is_known = store.other_homes.iter().any(|other| other.home.data == data);
                match probe::expect_in_reach(&data) {
                    Ok(()) if is_known || !probe::is_of_same_user(&data, &store.data) => {}
                    Ok(()) => store.other_homes.push(Home::from(data).into()),
                    Err(error) => {
                        if was_linked {
                            store.doubt = Some(linked_homes::doubt(&data, &error));
                        }
                        store.other_homes.push(OtherHome::out_of_reach(data, &error));
                    }
                }
            }
        }
    }

    pub(super) fn add_named(&mut self, located: LocatedStore) -> Result<()> {
        self.add(located, Route::Named)
    }

    /// Where two lines find one store, it is that of the line which names just it.
    pub(super) fn add(&mut self, located: LocatedStore, route: Route) -> Result<()> {
        // Two stores that cannot be reached are not thereby the same.
        let identity = |path: &Path| identity(path).ok_or_else(|| path.to_owned());
        let own = identity(located.store.path());
        let is_same =
            |known: &LocatedStore| known.spec.kind == located.spec.kind && identity(known.store.path()) == own;
        let Some(at) = self.stores.iter().position(is_same) else {
            self.stores.push(located);
            self.routes.push(route);
            return Ok(());
        };
        let first = &self.stores[at].spec.name;
        let second = &located.spec.name;
        if first != second && self.routes[at] == route {
            let path = located.store.path().display();
            return Err(Error::Usage(format!("the stores `{first}` and `{second}` are both `{path}`; keep one")));
        }
        if route == Route::Named {
            self.stores[at] = located;
            self.routes[at] = route;
        }
        Ok(())
    }
}

/// Tells a store of the other homes that use its database, and of the folders in which any of them has found the agent's
/// state. Fails if one has files that speak for its sessions, since a run reads those only in its own data directory.
fn recall_routes(store: &mut Store) -> Result<()> {
    store.recorded_homes = State::recorded_homes_of(store)?;
    let homes = store.recorded_homes.iter().map(|home| &home.data);
    let real = store.database.as_deref().map(probe::real).transpose()?.flatten();
    let beside = real.as_deref().and_then(Path::parent).filter(|folder| !is_same_file(folder, &store.data));
    for data in homes.clone().chain([&store.data]).map(PathBuf::as_path).chain(beside) {
        store.state_folders.extend(State::state_folders_of(data, &store.layout.name)?);
    }
    // A copy of another user's store names that user's. What root has closed may be a bare mount point.
    store.state_folders.retain(|folder| probe::closed_by(folder).is_none_or(|user| user == 0));
    let telling = store.layout.files.iter().filter(|line| line.role != FileRole::Side);
    for top in telling.filter_map(|line| line.pattern.top_folder()) {
        for home in homes.clone().filter(|home| !is_same_file(&home.join(top), &store.data.join(top))) {
            if !probe::entries(&home.join(top))?.is_empty() {
                let home = home.display();
                return Err(Error::Usage(format!(
                    "its database has its files in `{home}`; name that folder as the store"
                )));
            }
        }
    }
    Ok(())
}
