//! Finds the stores that `store` lines mean.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::agents::{Agent, kinds};
use crate::error::{Error, IoContext, Result};
use crate::host::{Host, platform};
use crate::layout::Layout;
use crate::plan::Target;
use crate::policy::{Policy, StoreSpec};
use crate::store::reader::{Home, LayoutOnly, Reader};
use crate::store::{Store, session_databases};

/// What was found.
#[derive(Default)]
pub(crate) struct Located {
    pub(crate) targets: Vec<Target>,
    /// For each target, whether its line names just it, and does not find it by a glob, a profile or a channel.
    is_named: Vec<bool>,
    /// Stores that were looked for in vain.
    pub(super) notes: Vec<String>,
    /// Stores that are there and cannot be looked into.
    pub(crate) failures: Vec<(StoreSpec, PathBuf, String)>,
}

/// One `store` line.
struct Line<'a> {
    spec: &'a StoreSpec,
    policy: &'a Policy,
    base: &'a Path,
    host: &'a Host,
}

/// Relative paths start at `base`.
pub(super) fn locate(policy: &Policy, base: &Path, host: &Host) -> Result<Located> {
    let mut located = Located::default();
    policy.stores.iter().try_for_each(|spec| Line { spec, policy, base, host }.locate(&mut located))?;
    Ok(located)
}

/// Every folder in which a built-in kind of store is looked for. Quicker than finding the stores: no layout is parsed.
pub fn usual_folders(host: &Host) -> Vec<PathBuf> {
    let folders = |agent: &Agent| {
        let Home { data, .. } = agent.reader.home(host).ok()??;
        Some([agent.reader.profiles(&data), vec![data]].concat())
    };
    kinds().iter().filter_map(|kind| folders(Agent::named(kind.name)?)).flatten().collect()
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

impl Line<'_> {
    fn reader(&self) -> &'static dyn Reader {
        Agent::named(&self.spec.kind).map_or(&LayoutOnly, |agent| agent.reader)
    }

    fn layout(&self) -> Result<Arc<Layout>> {
        let own = || self.policy.layouts.iter().find(|layout| *layout.name == *self.spec.kind).cloned().map(Arc::new);
        let layout = Agent::named(&self.spec.kind).map(Agent::layout).or_else(own);
        layout.ok_or_else(|| Error::Invalid(format!("`{}` is no kind of store", self.spec.kind)))
    }

    fn locate(&self, located: &mut Located) -> Result<()> {
        let (name, before) = (&self.spec.name, located.targets.len() + located.failures.len());
        let Some(written) = &self.spec.path else {
            let home = self
                .reader()
                .home(self.host)?
                .ok_or_else(|| Error::Invalid(format!("the store `{name}` needs a path")))?;
            let looked_at = home.database.clone().unwrap_or_else(|| home.data.clone());
            if !self.add_home(home, true, located)? {
                located.notes.push(format!("{name}: no store at `{}`", looked_at.display()));
            }
            return Ok(());
        };
        let path = resolve(written, self.base, self.host)?;
        if path.exists() || !written.contains(['*', '?', '[']) {
            path.metadata().while_("find the store", &path)?;
            return match self.add_home(home_at(&path), true, located)? {
                true => Ok(()),
                false => {
                    Err(Error::Invalid(format!("`{}` holds no store of the kind `{}`", path.display(), self.spec.kind)))
                }
            };
        }
        let (start, rest) = anchored(written, self.base, self.host)?;
        let pattern = Path::new(&glob::Pattern::escape(&start.to_string_lossy())).join(rest);
        let matches = glob::glob(&pattern.to_string_lossy())
            .map_err(|error| Error::Invalid(format!("`{written}` is no glob: {}", error.msg)))?;
        for found in matches {
            match found {
                Ok(path) if is_diverted(&path) => located.failures.push((
                    self.spec.clone(),
                    path,
                    "a user's symlink leads from it to files of another user".into(),
                )),
                Ok(path) => drop(self.add_home(home_at(&path), false, located)?),
                Err(error) => located.notes.push(format!("{name}: {error}")),
            }
        }
        if located.targets.len() + located.failures.len() == before {
            located.notes.push(format!("{name}: no store matches `{}`", path.display()));
        }
        Ok(())
    }

    /// Adds the stores in a data directory and in its profiles, and says whether there are any.
    fn add_home(&self, Home { data, database }: Home, is_named: bool, located: &mut Located) -> Result<bool> {
        let profiles = if database.is_none() { self.reader().profiles(&data) } else { Vec::new() };
        let mut found = self.add_stores(data, database, is_named, located)?;
        for profile in profiles.into_iter().filter(|profile| !is_diverted(profile)) {
            found |= self.add_stores(profile, None, false, located)?;
        }
        Ok(found)
    }

    fn add_stores(
        &self,
        data: PathBuf,
        database: Option<PathBuf>,
        is_named: bool,
        located: &mut Located,
    ) -> Result<bool> {
        let listed = data.try_exists().while_("look into", &data).and_then(|exists| match database {
            _ if !exists => Ok(None),
            Some(database) => Ok(database.is_file().then(|| vec![database])),
            None => session_databases(&*self.layout()?, &data).map(Some),
        });
        let databases = match listed {
            Ok(None) => return Ok(false),
            Ok(Some(databases)) if databases.is_empty() && self.layout()?.has_transcripts() => vec![None],
            Ok(Some(databases)) => databases.into_iter().map(Some).collect(),
            Err(error) => {
                located.failures.push((self.spec.clone(), data, error.to_string()));
                return Ok(true);
            }
        };
        let trash = self.spec.trash.as_ref().map(|folder| resolve(folder, self.base, self.host)).transpose()?;
        let count = databases.len();
        for database in databases {
            let store = Store {
                layout: self.layout()?,
                added: self.spec.tables.clone(),
                reader: self.reader(),
                data: data.clone(),
                database,
            };
            located.add(Target { store, spec: self.spec.clone(), trash: trash.clone() }, is_named && count == 1)?;
        }
        Ok(count > 0)
    }
}

impl Located {
    /// Where two lines find one store, it is that of the line which names just it.
    fn add(&mut self, target: Target, is_named: bool) -> Result<()> {
        let identity = |target: &Target| target.store.path().metadata().ok().map(|file| (file.dev(), file.ino()));
        let own = identity(&target);
        let Some(at) =
            self.targets.iter().position(|known| known.spec.kind == target.spec.kind && identity(known) == own)
        else {
            self.targets.push(target);
            self.is_named.push(is_named);
            return Ok(());
        };
        let (first, second) = (&self.targets[at].spec.name, &target.spec.name);
        if first != second && self.is_named[at] == is_named {
            return Err(Error::Invalid(format!(
                "the stores `{first}` and `{second}` are both `{}`; keep one",
                target.store.path().display()
            )));
        }
        if is_named {
            (self.targets[at], self.is_named[at]) = (target, true);
        }
        Ok(())
    }
}

/// A data directory, or one database in it.
fn home_at(path: &Path) -> Home {
    match path.parent().filter(|_| path.is_file()) {
        Some(data) => Home { data: data.to_owned(), database: Some(path.to_owned()) },
        None => path.to_owned().into(),
    }
}

/// Whether root, on its way to a path that it did not name, follows a user's symlink to what is not that user's.
fn is_diverted(path: &Path) -> bool {
    let owner = path.metadata().map(|file| file.uid()).ok();
    let links = path.ancestors().flat_map(Path::symlink_metadata).filter(|entry| entry.is_symlink());
    platform::is_root() && links.map(|link| link.uid()).any(|user| user != 0 && Some(user) != owner)
}
