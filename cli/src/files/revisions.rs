//! Pairs the policies in two versions of a folder, so that each team's is compared with its old self.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use retain_engine::syntax::Source;
use retain_engine::{Host, kinds, policy};
use similar::TextDiff;

use super::git::{Revision, read_version};
use super::imports::one_name;
use crate::args::paths::{is_test, search};

/// A policy that has been renamed is its old self if this much of its text is the same.
const LEAST_LIKENESS: f32 = 0.1;

/// A policy as it was and as it is. Each side is a file or a `REV:path`, and is absent if there is no such policy.
pub(crate) type Pair = [Option<PathBuf>; 2];

/// What differs between two versions of a folder.
pub(crate) struct Changes {
    /// The policies that differ, in their own text or in what they import.
    pub(crate) policies: Vec<Pair>,
    /// Each imported file that differs, by its path in the folder, with the places in `policies` of its importers.
    pub(crate) imports: BTreeMap<PathBuf, BTreeSet<usize>>,
}

/// The `.kdl` files of one version, by their paths in the folder.
struct Version(BTreeMap<PathBuf, File>);

struct File {
    /// Its path in the folder.
    path: PathBuf,
    /// Its path, or its `REV:path`.
    name: PathBuf,
    /// What it is called where it is imported.
    import_name: PathBuf,
    /// With its imports.
    source: Source,
}

impl Changes {
    pub(crate) fn between(old: &Path, new: &Path, host: &Host) -> Result<Self> {
        let sides = [Version::read(old, host)?, Version::read(new, host)?];
        let mut changes = Self { policies: Vec::new(), imports: BTreeMap::new() };
        for pair in pairs(&sides) {
            if matches!(pair, [Some(old), Some(new)] if (&old.path, old.source.text()) == (&new.path, new.source.text()))
            {
                continue;
            }
            let [old, new] = [0, 1].map(|at| pair[at].map(|file| sides[at].imports_of(file)).unwrap_or_default());
            for path in old.keys().chain(new.keys()).filter(|path| old.get(*path) != new.get(*path)) {
                changes.imports.entry(path.clone()).or_default().insert(changes.policies.len());
            }
            changes.policies.push(pair.map(|file| Some(file?.name.clone())));
        }
        Ok(changes)
    }
}

impl Version {
    /// A folder, or one policy, that does not exist in this version is empty.
    fn read(folder: &Path, host: &Host) -> Result<Self> {
        let found = match Revision::named_in(folder, host)? {
            Some((revision, path)) => revision.files_at(path)?,
            None if !folder.try_exists()? => Vec::new(),
            None => {
                search(folder)?.into_iter().filter_map(|it| Some((it.strip_prefix(folder).ok()?.into(), it))).collect()
            }
        };
        let mut files = BTreeMap::new();
        for (path, name) in found {
            let is_hidden = path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
            if name.extension() == Some("kdl".as_ref()) && !is_test(&name) && !is_hidden {
                let (source, _) = read_version(&name, host)?;
                let import_name = if name.exists() { one_name(&name)? } else { name.clone() };
                files.insert(path.clone(), File { path, name, import_name, source });
            }
        }
        Ok(Self(files))
    }

    /// The paths of the files that no other imports.
    fn policies(&self) -> BTreeSet<&PathBuf> {
        let imported = self.0.values().flat_map(|file| file.source.imported());
        let imported: BTreeSet<_> = imported.map(|file| Path::new(file.name())).collect();
        self.0.iter().filter(|(_, file)| !imported.contains(&*file.import_name)).map(|(path, _)| path).collect()
    }

    /// The text of each file that `policy` imports, by its path in the folder if it is in there.
    fn imports_of<'a>(&self, policy: &'a File) -> BTreeMap<PathBuf, &'a str> {
        let path_of = |name: &str| match self.0.iter().find(|(_, file)| file.import_name == Path::new(name)) {
            Some((path, _)) => path.clone(),
            None => name.split_once(':').map_or(name, |(_, path)| path).into(),
        };
        policy.source.imported().map(|file| (path_of(file.name()), &**file.text())).collect()
    }
}

fn pairs([old, new]: &[Version; 2]) -> Vec<[Option<&File>; 2]> {
    let policies = [old.policies(), new.policies()];
    let (mut pairs, mut gone, mut added) = (Vec::new(), Vec::new(), Vec::new());
    for path in policies[0].union(&policies[1]) {
        // A policy that has become a baseline, or the reverse, is still its old self if it can stand alone.
        let stands =
            |at: usize, file: &File| policies[at].contains(path) || policy::compile(&file.source, kinds()).is_ok();
        match [old.0.get(*path).filter(|file| stands(0, file)), new.0.get(*path).filter(|file| stands(1, file))] {
            [Some(old), None] => gone.push(old),
            [None, Some(new)] => added.push(new),
            both => pairs.push(both),
        }
    }
    for new in added {
        let likeness =
            |old: &&File| TextDiff::from_lines(&**old.source.own().text(), &**new.source.own().text()).ratio();
        let likest = gone.iter().map(likeness).enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
        pairs.push([likest.filter(|(_, share)| *share >= LEAST_LIKENESS).map(|(at, _)| gone.remove(at)), Some(new)]);
    }
    pairs.extend(gone.into_iter().map(|old| [Some(old), None]));
    pairs
}
