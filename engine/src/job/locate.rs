//! Finds the stores that `store` lines mean.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::found::{FoundStores, Route, UnreachableStore};
use super::real_home::Resolver;
use super::servers;
use crate::agents::{Agent, kinds};
use crate::error::{Error, IoContext, Result};
use crate::fs::dir::is_same_file;
use crate::fs::{FileInfo, RawPath, platform, probe};
use crate::host::Host;
use crate::host::homes::Homes;
use crate::layout::{FixedRoot, Layout};
use crate::plan::LocatedStore;
use crate::policy::{Policy, StoreSpec};
use crate::state::{State, StoreState};
use crate::store::adapter::{AgentAdapter, Home, LayoutOnly};
use crate::store::files::listing::NamedRoot;
use crate::store::other_home::OtherHome;
use crate::store::{Store, session_databases};
use crate::warning::and_more;

/// One `store` line.
struct StoreLine<'a> {
    spec: &'a StoreSpec,
    policy: &'a Policy,
    base: &'a Path,
    host: &'a Host,
    notes_absence: bool,
}

/// Relative paths start at `base`. Where every kind is merely tried, an absent one is not worth a note.
pub(super) fn locate(policy: &Policy, base: &Path, notes_absence: bool, host: &Host) -> Result<FoundStores> {
    let mut found = FoundStores::default();
    policy
        .stores
        .iter()
        .try_for_each(|spec| StoreLine { spec, policy, base, host, notes_absence }.locate(&mut found))?;
    found.finish();
    Ok(found)
}

/// Gives a store that a command has found without a policy the layout and the `store` lines of the last `apply`, if
/// that knew it as the same kind. Says why no session can go, if a policy has seen the store otherwise.
pub(super) fn recall_policy(located: &mut LocatedStore, policy: &mut Policy, host: &Host) -> Result<Option<String>> {
    let LocatedStore { store, spec, .. } = located;
    let mut state = State::of(store)?;
    let StoreState { layout, added, .. } = state.store_state()?;
    let recorded = layout.map(super::parse_recorded).transpose()?;
    let is_same_kind = recorded.as_ref().is_none_or(|layout| layout.name == store.layout.name);
    if is_same_kind && (recorded.is_some() || added.is_some()) {
        if let Some(layout) = recorded {
            // A policy that the command prints needs it too.
            if policy.layouts.iter().all(|known| known.name != layout.name) {
                policy.layouts.push(layout.clone());
            }
            if store.server.is_none() {
                let line = StoreLine { spec, policy, base: &host.cwd, host, notes_absence: false };
                store.roots = line.roots(&layout, &store.data)?;
            }
            store.layout = if store.server.is_some() { servers::without_files(layout) } else { layout }.into();
        }
        spec.tables = added.unwrap_or_default();
        store.added = spec.tables.clone();
        store.server = store.server.take().map(|it| it.with_layout(&store.layout.databases, &store.added).into());
        state = State::of(store)?;
    }
    let why =
        |policy| format!("`{policy}` gives this store another layout, which may keep more; pass that as `--policy`");
    Ok(state.policy_with_other_layout()?.map(why))
}

/// Every folder in which a built-in kind of store is looked for. Quicker than finding the stores: no layout is parsed.
pub fn usual_folders(host: &Host) -> Vec<PathBuf> {
    // The profiles of a home that cannot be listed are taken to be on its disk.
    let folders = |agent: &'static Agent| {
        let homes = agent.homes(host).into_iter().flatten();
        homes.flat_map(|Home { data, .. }| agent.adapter.profiles(&data).into_iter().flatten().chain([data]))
    };
    kinds().iter().filter_map(|kind| Agent::named(kind.name)).flat_map(folders).collect()
}

pub(super) fn is_glob(written: &str) -> bool {
    written.contains(['*', '?', '['])
}

/// A path as written, made absolute: a folder that is taken literally, and the rest.
fn anchored<'p>(written: &'p str, base: &Path, host: &Host) -> Result<(PathBuf, &'p str)> {
    Ok(match written.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => (host.home()?, rest.trim_start_matches('/')),
        None if written.starts_with('/') => ("/".into(), written.trim_start_matches('/')),
        None => (base.to_owned(), written),
    })
}

/// A path as written, made absolute.
pub(super) fn resolve(written: &str, base: &Path, host: &Host) -> Result<PathBuf> {
    let (start, rest) = anchored(written, base, host)?;
    let path: PathBuf = start.join(rest).components().collect();
    // Through `..` the same store would have several names.
    Ok(if rest.contains("..") { path.canonicalize().unwrap_or(path) } else { path })
}

impl StoreLine<'_> {
    /// A layout that is `like` a kind with transcripts has that kind's adapter too, which alone can read them.
    fn adapter(&self) -> &'static dyn AgentAdapter {
        let original = || Agent::named(self.own_layout()?.like.as_ref()?).filter(|it| it.layout().has_transcripts());
        Agent::named(&self.spec.kind).or_else(original).map_or(&LayoutOnly, |agent| agent.adapter)
    }

    /// The policy's layout of this kind, which wins over a built-in one.
    fn own_layout(&self) -> Option<&Layout> {
        self.policy.layouts.iter().find(|layout| *layout.name == *self.spec.kind)
    }

    fn layout(&self) -> Result<Arc<Layout>> {
        let layout =
            self.own_layout().cloned().map(Arc::new).or_else(|| Agent::named(&self.spec.kind).map(Agent::layout));
        layout.ok_or_else(|| Error::Usage(format!("`{}` is no kind of store", self.spec.kind)))
    }

    /// The data directories in which the agent itself would look.
    fn homes(&self, host: &Host) -> Result<Vec<Home>> {
        match (self.own_layout(), Agent::named(&self.spec.kind)) {
            (Some(layout), _) if !layout.homes.is_empty() => Home::all(&layout.homes, host),
            (_, agent) => agent.map_or(Ok(Vec::new()), |agent| agent.homes(host)),
        }
    }

    fn locate(&self, found: &mut FoundStores) -> Result<()> {
        if let Some(address) = servers::address_of(self.spec, self.host) {
            let layout = self.layout()?;
            return match address {
                Ok(address) => found.add_named(servers::store_at(address, layout, self.spec)?),
                Err(error) => {
                    let path = self.spec.url_env.as_ref().map(|name| format!("${name}")).or(self.spec.url.clone());
                    let (spec, path) = (self.spec.clone(), path.unwrap_or_default().into());
                    found.failures.push(UnreachableStore { spec, path, why: error.to_string() });
                    Ok(())
                }
            };
        }
        let Some(written) = &self.spec.path else { return self.add_usual_home(found) };
        let path = resolve(written, self.base, self.host)?;
        if !path.exists() && is_glob(written) {
            let before = found.len();
            self.add_matches(written, found)?;
            if found.len() == before {
                found.notes.push(format!("{}: no store matches `{}`", self.spec.name, path.display()));
                let start: PathBuf = path.iter().take_while(|name| !is_glob(&name.to_string_lossy())).collect();
                if let Err(error) = probe::expect_in_reach(&start) {
                    found.out_of_reach.push((self.spec.kind.clone(), OtherHome::out_of_reach(start, &error)));
                }
            }
            return Ok(());
        }
        let missing = match path.metadata().io_context("find the store", &path) {
            Ok(_) if self.add_home(self.home_at(&path)?, Route::Named, found)? => return Ok(()),
            Ok(_) => Error::Usage(format!("`{}` holds no store of the kind `{}`", path.display(), self.spec.kind)),
            Err(error) => error,
        };
        // Its disk may be unmounted, and the other stores must still get the policy's holds.
        if self.policy.holds.is_empty() || self.policy.stores.len() == 1 {
            return Err(missing);
        }
        found.failures.push(UnreachableStore { spec: self.spec.clone(), path, why: missing.to_string() });
        found.missing.push(self.spec.clone());
        Ok(())
    }

    /// Looks where the agent itself would.
    fn add_usual_home(&self, found: &mut FoundStores) -> Result<()> {
        let name = &self.spec.name;
        let homes = self.homes(self.host)?;
        let Some(first) = homes.first() else {
            return if self.notes_absence {
                Err(Error::Usage(format!("the store `{name}` needs a path")))
            } else {
                Ok(())
            };
        };
        let looked_at = first.database.as_ref().unwrap_or(&first.data).clone();
        let mut has_any = false;
        for home in homes {
            has_any |= self.add_home(home, Route::Named, found)?;
        }
        if !has_any && self.notes_absence {
            found.absent.push((name.clone(), looked_at));
        }
        Ok(())
    }

    /// Adds the stores at each path that a glob matches.
    fn add_matches(&self, written: &str, found: &mut FoundStores) -> Result<()> {
        let (start, rest) = anchored(written, self.base, self.host)?;
        let pattern = Path::new(&glob::Pattern::escape(&start.to_string_lossy())).join(rest);
        found.globs.push((self.spec.kind.clone(), pattern.clone()));
        let matches = glob::glob(&pattern.to_string_lossy())
            .map_err(|error| Error::Usage(format!("`{written}` is no glob: {}", error.msg)))?;
        for matched in matches {
            match matched {
                Ok(path) if is_diverted(&path) => {
                    let why = "a user's symlink leads from it to files of another user".to_owned();
                    found.failures.push(UnreachableStore { spec: self.spec.clone(), path, why });
                }
                Ok(path) => {
                    self.add_home(self.home_at(&path)?, Route::Discovered, found)?;
                }
                Err(error) => found.notes.push(format!("{}: {error}", self.spec.name)),
            }
        }
        Ok(())
    }

    /// Adds the stores in a data directory and in its profiles, and says whether there are any.
    fn add_home(&self, home: Home, route: Route, found: &mut FoundStores) -> Result<bool> {
        let failures = found.failures.len();
        let mut has_any = self.add_stores(&home, route, found)?;
        if home.database.is_some() || found.failures.len() > failures {
            return Ok(has_any);
        }
        let profiles = self.adapter().profiles(&home.data).unwrap_or_else(|error| {
            has_any = true;
            found.failures.push(UnreachableStore { spec: self.spec.clone(), path: home.data, why: error.to_string() });
            Vec::new()
        });
        for profile in profiles.into_iter().filter(|profile| !is_diverted(profile)) {
            has_any |= self.add_stores(&profile.into(), Route::Discovered, found)?;
        }
        Ok(has_any)
    }

    /// Adds the stores in one data directory, and says whether there are any.
    fn add_stores(&self, home: &Home, route: Route, found: &mut FoundStores) -> Result<bool> {
        let stores = match self.stores_in(home, &mut found.notes) {
            Ok(stores) => stores,
            Err(error) => {
                let spec = self.spec.clone();
                let path = home.data.clone();
                found.failures.push(UnreachableStore { spec, path, why: error.to_string() });
                return Ok(true);
            }
        };
        if stores.is_empty() {
            return Ok(false);
        }
        let backups =
            self.spec.backup_folder.as_ref().map(|folder| resolve(folder, self.base, self.host)).transpose()?;
        let trash = self.spec.trash.as_ref().map(|folder| resolve(folder, self.base, self.host)).transpose()?;
        let route = if stores.len() == 1 { route } else { Route::Discovered };
        for store in stores {
            found.add(
                LocatedStore { store, spec: self.spec.clone(), trash: trash.clone(), backups: backups.clone() },
                route,
            )?;
        }
        Ok(true)
    }

    /// The agent's usual homes, if the environment gives it any.
    fn usual_homes(&self) -> Result<Vec<Home>> {
        match self.homes(self.host) {
            Err(_) if self.host.path_var("HOME").is_none() => Ok(Vec::new()),
            homes => homes,
        }
    }

    /// The agent's usual home for the owner of `data`, if root runs retain on another user's store.
    fn owners_home(&self, data: &Path) -> Result<Option<Home>> {
        let is_others = platform::is_root() && probe::metadata(data)?.is_some_and(|it| it.owner_id() != 0);
        let Some(owner) = is_others.then(|| Homes::of(data, self.host)).transpose()?.and_then(|it| it.owner) else {
            return Ok(None);
        };
        let host = Host { env: [("HOME".into(), owner.into())].into(), ..self.host.clone() };
        Ok(self.homes(&host)?.into_iter().next().filter(|home| probe::is_folder_of_owner(&home.data, data)))
    }

    /// A data directory, or one database in it or as far below it as the layout says.
    fn home_at(&self, path: &Path) -> Result<Home> {
        let Some(folder) = path.parent().filter(|_| path.is_file()) else { return Ok(path.to_owned().into()) };
        let data = self.layout()?.data_directory_of(path).unwrap_or(folder);
        Ok(Home { data: data.to_owned(), database: Some(path.to_owned()) })
    }

    /// The environment speaks only of the agent's usual homes. A store that lies like one in another user's home has its
    /// roots there. For any other store, each root is its data directory.
    fn roots(&self, layout: &Layout, data: &Path) -> Result<BTreeSet<NamedRoot>> {
        let root = |FixedRoot { name, folder }: &FixedRoot| {
            let is_usual = self.usual_homes()?.iter().any(|home| is_same_file(&home.data, data));
            let in_its_home =
                || folder.in_home(layout.homes.iter().filter_map(|home| home.folder.home_around(data)).min()?);
            let found = if is_usual { folder.find(self.host)? } else { in_its_home() };
            let path = found.filter(|path| !is_same_file(path, data)).unwrap_or_default();
            Ok(NamedRoot { name: name.clone(), path: RawPath(path) })
        };
        layout.roots.iter().map(root).collect()
    }

    /// The stores in a data directory, each in the one where its files really lie.
    fn stores_in(&self, home: &Home, notes: &mut Vec<String>) -> Result<Vec<Store>> {
        let databases = self.databases_in(home, notes)?;
        if databases.is_empty() {
            return Ok(Vec::new());
        }
        let (layout, usual) = (self.layout()?, self.usual_homes()?.into_iter().next());
        let resolver = Resolver { layout: &layout, adapter: self.adapter(), usual: usual.as_ref() };
        let store = |database| {
            let Home { data, database } = resolver.real_home(Home { data: home.data.clone(), database })?;
            let roots = self.roots(&layout, &data)?;
            let usual = usual.as_ref().filter(|usual| may_be_in_use(&usual.data));
            let is_other = |home: &Home| !is_same_file(&home.data, &data);
            let configured = usual.filter(|usual| !is_other(usual)).and_then(|usual| usual.database.clone());
            let mut homes = Vec::from_iter(usual.cloned().into_iter().chain(self.owners_home(&data)?).filter(is_other));
            homes.dedup_by(|later, first| later.data == first.data);
            let other_homes = homes.into_iter().map(OtherHome::from).collect();
            let (recorded, doubt) = match database.is_some().then(|| State::databases_known_in(&data, &layout.name)) {
                Some(Err(error)) => (Vec::new(), Some(error.to_string())),
                recorded => (recorded.transpose()?.unwrap_or_default(), None),
            };
            Ok(Store {
                layout: Arc::clone(&layout),
                added: self.spec.tables.clone(),
                adapter: self.adapter(),
                guests: recorded.into_iter().chain(configured).collect(),
                other_homes,
                linked_homes: Vec::new(),
                recorded_homes: Vec::new(),
                state_folders: Vec::new(),
                lends_root: false,
                data,
                database,
                companions: Arc::default(),
                doubt,
                takes_routes: false,
                server: None,
                damaged: OnceLock::new(),
                roots,
            })
        };
        databases.into_iter().map(store).collect()
    }

    /// Fails for a copy that lies beside the real database, where a run would take the real one's rows for the copy's.
    fn expect_no_rival(&self, data: &Path, database: &Path) -> Result<()> {
        let layout = self.layout()?;
        if !layout.has_transcripts() && layout.databases.iter().all(|database| database.sessions.is_some()) {
            return Ok(());
        }
        match &session_databases(&layout, data)?[..] {
            own @ [first, ..] if !own.iter().any(|path| is_same_file(path, database)) => Err(Error::Usage(format!(
                "`{}` looks like a copy of `{}`, which owns the files around it; move it to a folder of its own",
                database.display(),
                first.display()
            ))),
            _ => Ok(()),
        }
    }

    /// The database of each store in a data directory; `None` stands for a store that has only transcripts.
    fn databases_in(&self, Home { data, database }: &Home, notes: &mut Vec<String>) -> Result<Vec<Option<PathBuf>>> {
        if probe::folder(data)?.is_none() {
            return Ok(Vec::new());
        }
        if let Some(database) = database {
            self.expect_no_rival(data, database)?;
            return Ok(Vec::from_iter(probe::file(database)?.map(|_| Some(database.clone()))));
        }
        let layout = self.layout()?;
        let is_channel =
            |path: &PathBuf| self.adapter().is_channel(&path.file_name().unwrap_or_default().to_string_lossy());
        let (databases, copies): (Vec<_>, Vec<_>) = session_databases(&layout, data)?.into_iter().partition(is_channel);
        notes.extend(copies.first().map(|first| {
            let copies = format!("`{}`{}", first.display(), and_more(copies.len()));
            format!("{}: {copies} looks like a copy, so it is skipped; name its path to include it", self.spec.name)
        }));
        if databases.is_empty() && layout.has_transcripts() {
            return Ok(vec![None]);
        }
        Ok(databases.into_iter().map(Some).collect())
    }
}

/// Whether this user's agent may have a home there. It has none in another user's folder that is closed to this one.
fn may_be_in_use(data: &Path) -> bool {
    probe::closed_by(data).is_none() && !matches!(probe::metadata(data), Ok(None))
}

/// Whether root, on its way to a path that it did not name, follows a user's symlink to what is not that user's.
pub(super) fn is_diverted(path: &Path) -> bool {
    let owner = path.metadata().map(|file| file.owner_id());
    let is_diversion = |step: &Path| match step.symlink_metadata() {
        Ok(link) => {
            link.is_symlink() && link.owner_id() != 0 && !matches!(owner, Ok(owner) if owner == link.owner_id())
        }
        // Nothing below it can be opened either.
        Err(_) => false,
    };
    platform::is_root() && path.ancestors().any(is_diversion)
}
