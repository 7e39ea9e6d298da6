//! A store's trash: the folders of its bundles, and what is in them.

use std::borrow::Borrow;
use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use index_vec::IndexVec;
use rayon::prelude::*;

use super::bundle::{self, Manifest};
use super::folder::Folder;
use super::{State, StateFile, TrashFolder};
use crate::error::{Error, IfExists, Result};
use crate::fs::dir::{Dir, identity, is_same_file};
use crate::fs::{FileInfo, RawPath, path_from_bytes, probe};
use crate::host::{Host, Step};
use crate::layout::ID_KEY;
use crate::report::TrashEntry;
use crate::session::{Session, Text};
use crate::store::STATE_FOLDER;
use crate::store::files::claims::Claim;
use crate::store::files::with_io_threads;

pub(crate) const EXTENSION: &str = ".tar.zst";

/// A bundle has this after its name until its family is certainly gone from the store.
pub(crate) const PENDING: &str = ".pending";

/// An empty file with this after a bundle's name says that a restore of it has failed. Its grace then has no end.
const WANTED: &str = ".wanted";

/// In a folder outside `.retain/`: the path of the data directory that owns it, if it was made for another.
const OWNER: &str = "owner";

/// More than the first compressed block of a bundle can take.
const FIRST_BLOCK: u32 = 130 << 10;

index_vec::define_index_type! {
    /// A bundle's place in the [`Trash`].
    pub(crate) struct BundleIdx = u32;
}

/// The two places in which a store has bundles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shelf {
    Trash,
    Backups,
}

impl Shelf {
    /// Its folder in `.retain/`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Trash => "trash",
            Self::Backups => "backups",
        }
    }

    /// The folders outside `.retain/` that it has had.
    fn moved(self, stored: &mut StateFile) -> &mut BTreeSet<TrashFolder> {
        match self {
            Self::Trash => &mut stored.trash_folders,
            Self::Backups => &mut stored.backup_folders,
        }
    }

    fn absent(self, path: &Path) -> Error {
        Error::Unreadable(format!(
            "the {} folder `{}` is not there; mount its disk, or create it again if its bundles are gone for good",
            self.name(),
            path.display()
        ))
    }
}

/// A bundle in the trash, or a backup.
#[derive(Clone, Debug)]
pub(crate) struct Bundle {
    pub(crate) folder: Arc<Folder>,
    pub(crate) name: String,
    pub(crate) bytes: u64,
    /// Whether its file has a hard link, so that purging it frees nothing.
    pub(crate) has_other_names: bool,
    pub(crate) manifest: Manifest,
    /// Whether reading the manifest has shown its checksum to be right.
    is_verified: bool,
    /// Whether it has a [`WANTED`] file.
    is_wanted: bool,
}

/// The bundles of every store in a data directory, the oldest first.
#[derive(Debug, Default)]
pub(crate) struct Trash {
    pub(crate) bundles: IndexVec<BundleIdx, Bundle>,
    /// Bundles and folders that cannot be read.
    pub(crate) unreadable: Vec<Error>,
    /// What the backups of the other stores in the data directory need of its files.
    pub(crate) needs_of_others: Vec<Claim>,
    /// Whether an interrupted run has left bundles that recovery has yet to keep or drop.
    has_pending: bool,
}

impl Bundle {
    pub(crate) fn read(folder: &Arc<Folder>, name: String) -> Result<Self> {
        let (file, bytes, has_other_names) = match &**folder {
            Folder::Disk(dir) => {
                dir.open_file(&name).map(|(file, it)| (Box::new(file) as _, it.bytes, it.has_other_names))?
            }
            Folder::Schema(_) => folder.open(&name).map(|(file, bytes)| (file, bytes, false))?,
        };
        let (manifest, is_verified) = bundle::manifest_in((file, bytes), &folder.path().join(&name))?;
        Ok(Self { folder: Arc::clone(folder), name, bytes, has_other_names, manifest, is_verified, is_wanted: false })
    }

    fn read_all(folder: &Arc<Folder>, names: Vec<String>) -> Vec<Result<Self>> {
        let mut manifests = HashMap::new();
        // One query brings the start of each. That has the manifest, unless it is very long.
        if let Folder::Schema(schema) = &**folder
            && let Err(error) = schema.heads(&names, FIRST_BLOCK, |name, bytes, start| {
                let manifest = bundle::manifest_in((Box::new(start), bytes), name.as_ref());
                manifests.extend(manifest.map(|manifest| (name.to_owned(), (bytes, manifest))));
            })
        {
            return vec![Err(error)];
        }
        let count = names.len();
        let found: Vec<_> = names.into_iter().map(|name| (manifests.remove(&name), name)).collect();
        let read = |(known, name)| match known {
            Some((bytes, (manifest, is_verified))) => Ok(Self {
                folder: Arc::clone(folder),
                name,
                bytes,
                has_other_names: false,
                manifest,
                is_verified,
                is_wanted: false,
            }),
            None => Self::read(folder, name),
        };
        with_io_threads(count, || found.into_par_iter().map(read).collect())
    }

    pub(crate) fn entry(&self) -> TrashEntry {
        let Manifest { run, trashed, purge, sessions, .. } = &self.manifest;
        TrashEntry {
            bundle: self.folder.path().join(&self.name).to_string_lossy().into_owned(),
            run: run.clone(),
            sessions: sessions.iter().map(|session| session.id.clone()).collect(),
            title: sessions[0].title.known().cloned(),
            project: sessions[0].project.known().cloned(),
            bytes: self.bytes,
            trashed: *trashed,
            purge: *purge,
            // In the trash, every name begins with the run.
            backup: self.manifest.backup.is_some() && !self.name.starts_with(run),
            held_by: None,
        }
    }

    /// Fails unless its checksum is right.
    pub(crate) fn verify(&self) -> Result<()> {
        if self.is_verified { Ok(()) } else { bundle::verify(&self.folder, &self.name) }
    }

    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.folder.has(&self.name), Ok(false))
    }

    /// Keeps it past its grace, since someone has tried to restore it.
    pub(crate) fn mark_as_wanted(&self) -> Result<()> {
        if self.is_wanted { Ok(()) } else { self.folder.replace(&format!("{}{WANTED}", self.name), |_| Ok(())) }
    }

    /// Removes bundles for good.
    pub(crate) fn remove_all(bundles: &[impl Borrow<Self> + Sync], host: &Host) -> Result<()> {
        let remove_chunk = |chunk: &[_]| {
            let chunk: Vec<&Self> = chunk.iter().map(Borrow::borrow).collect();
            // A schema loses many in one statement.
            let together =
                |a: &&Self, b: &&Self| matches!(*a.folder, Folder::Schema(_)) && a.folder.path() == b.folder.path();
            chunk.chunk_by(together).try_for_each(|alike| {
                host.before(Step::Unlink, alike[0].folder.path())?;
                let marks = alike.iter().filter(|bundle| bundle.is_wanted).map(|it| format!("{}{WANTED}", it.name));
                alike[0].folder.remove_all(&Vec::from_iter(alike.iter().map(|bundle| bundle.name.clone()).chain(marks)))
            })
        };
        with_io_threads(bundles.len(), || bundles.par_chunks(64).try_for_each(remove_chunk))
    }
}

impl Trash {
    /// The bundles of one store, each with its place.
    pub(crate) fn manifests_of(&self, channel: &str) -> impl Iterator<Item = (BundleIdx, &Manifest)> {
        let manifests = self.bundles.iter_enumerated().map(|(at, bundle)| (at, &bundle.manifest));
        manifests.filter(move |(_, manifest)| manifest.channel == channel)
    }

    /// The sessions that those in the trash cannot be resumed without.
    pub(crate) fn bases(&self) -> impl Iterator<Item = &Text> {
        self.bundles.iter().flat_map(|bundle| &bundle.manifest.sessions).flat_map(Session::bases)
    }

    /// The places of the `chosen` bundles, and of all that those cannot be resumed without.
    pub(crate) fn with_bases(&self, chosen: impl Fn(BundleIdx) -> bool) -> BTreeSet<BundleIdx> {
        let sessions = |at: BundleIdx| self.bundles[at].manifest.sessions.iter();
        let places = || self.bundles.indices();
        let holding: HashMap<_, _> = places().flat_map(|at| sessions(at).map(move |it| (&it.id, at))).collect();
        let mut waiting: Vec<_> = places().filter(|at| chosen(*at)).collect();
        let mut found = BTreeSet::new();
        while let Some(at) = waiting.pop() {
            if found.insert(at) {
                waiting.extend(sessions(at).flat_map(Session::bases).filter_map(|base| holding.get(base)));
            }
        }
        found
    }

    /// What the bundles for which `stays` is true need of the store's files; `None` if some cannot be read.
    /// Files named for an id that `is_reused` belong to the later session.
    pub(crate) fn needs(
        &self,
        stays: impl Fn(BundleIdx) -> bool,
        is_reused: impl Fn(&str) -> bool,
    ) -> Option<BTreeSet<Claim>> {
        if self.has_pending || !self.unreadable.is_empty() {
            return None;
        }
        let mut needs = BTreeSet::new();
        for (_, Bundle { manifest, .. }) in self.bundles.iter_enumerated().filter(|(at, _)| stays(*at)) {
            let ids = manifest.sessions.iter().map(|session| &*session.id).filter(|id| !is_reused(id));
            needs.extend(ids.map(|id| (ID_KEY.to_owned(), id.to_owned())));
            needs.extend(manifest.claims.iter().chain(&manifest.keeps).cloned());
        }
        Some(needs)
    }
}

impl State {
    /// Every folder that may hold bundles of this store.
    pub(crate) fn trash_folders(&self) -> Result<Vec<Result<Folder>>> {
        self.folders(Shelf::Trash)
    }

    /// Every folder of one shelf.
    pub(crate) fn folders(&self, shelf: Shelf) -> Result<Vec<Result<Folder>>> {
        let own = self.site().top()?.and_then(|_| self.site().child(shelf.name()).transpose());
        let (mut moved, mut in_doubt) = (BTreeSet::new(), Vec::new());
        for folder in std::mem::take(shelf.moved(&mut self.state_file()?)) {
            match self.is_of_original(shelf, &folder) {
                Ok(is_of_original) => moved.extend((!is_of_original).then_some(folder)),
                Err(error) => in_doubt.push(Err(error)),
            }
        }
        let mut beside = None;
        if let Some(folder) = self.former_data_directory()? {
            beside = Dir::open(folder)?.descend(&Path::new(STATE_FOLDER).join(shelf.name())).if_exists().transpose();
            let theirs = std::mem::take(shelf.moved(&mut Self::state_file_in(folder)?));
            moved.extend(theirs.into_iter().filter(|moved| is_same_file(&moved.of.0, folder)));
        }
        let paths: BTreeSet<_> = moved.into_iter().map(|folder| folder.path.0).collect();
        let open =
            |path: &PathBuf| Dir::open_for(path, self.data.owner()).if_exists()?.ok_or_else(|| shelf.absent(path));
        Ok(own
            .into_iter()
            .chain(beside.into_iter().chain(paths.iter().map(open)).map(|dir| dir.map(Folder::Disk)))
            .chain(in_doubt)
            .collect())
    }

    /// The folder in which the database really lies, if a run that named it there has left bundles that can be told
    /// from those of the other databases in it.
    fn former_data_directory(&self) -> Result<Option<&Path>> {
        let Some(database) = &self.identity.database else { return Ok(None) };
        let Some(folder) = database.parent().filter(|folder| *folder != self.identity.data) else { return Ok(None) };
        let namesake = folder.join(&self.channel);
        let is_clear = is_same_file(&namesake, database) || probe::metadata(&namesake)?.is_none();
        Ok((is_clear && Self::has_run_in(folder)?).then_some(folder))
    }

    /// Whether the bundle or the backup that a report names by `path` is still there.
    pub(crate) fn has_bundle(&self, path: &Path) -> Result<bool> {
        let Some(top) = self.in_schema() else { return Ok(probe::metadata(path)?.is_some()) };
        let name =
            |path: Option<&Path>| path.and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned();
        Folder::Schema(top.child(&name(path.parent()))).has(&name(Some(path)))
    }

    /// The paths of those folders of one shelf that can be reached.
    pub(crate) fn paths_of(&self, shelf: Shelf) -> Result<Vec<PathBuf>> {
        Ok(self.folders(shelf)?.iter().flatten().map(|folder| folder.path().to_owned()).collect())
    }

    /// Whether this store is a copy, and the one that it was copied from still has `folder`. A moved store keeps it.
    fn is_of_original(&self, shelf: Shelf, folder: &TrashFolder) -> Result<bool> {
        let signature = folder.path.0.join(OWNER);
        let owner = match probe::read(&signature) {
            Ok(Some(path)) => path_from_bytes(path.strip_suffix(b"\n").unwrap_or(&path)).to_owned(),
            Ok(None) | Err(_) => folder.of.0.clone(),
        };
        if identity(&owner) == identity(self.data.path()) {
            return Ok(false);
        }
        let user = |path: &Path| path.metadata().map(|folder| folder.owner_id());
        let is_in_reach = if probe::may_be_unmounted(&owner) { probe::expect_in_reach(&owner) } else { Ok(()) };
        match Self::state_file_in(&owner).if_exists().and_then(|stored| is_in_reach.map(|()| stored)) {
            Ok(stored) => Ok(stored.is_some_and(|mut stored| shelf.moved(&mut stored).contains(folder))),
            Err(error) if error.is_io(ErrorKind::NotADirectory) => Ok(false),
            // A store's folders belong to its owner.
            Err(_) if matches!((user(&folder.path.0), user(self.data.path())), (Ok(a), Ok(b)) if a != b) => Ok(true),
            Err(error) => Err(Error::Unreadable(format!(
                "the {} folder `{}` may be another store's: {error}. If this store was moved from there, write its \
                 path to `{}`; if it is a copy, take the folder out of its `state.json`",
                shelf.name(),
                folder.path.0.display(),
                signature.display()
            ))),
        }
    }

    /// Once the store has been moved, signs the folders that it had before, so that no later copy of it takes them.
    pub(crate) fn sign_inherited_folders(&self) -> Result<()> {
        let (mut stored, own) = (self.state_file()?, self.identity.data.as_os_str().as_encoded_bytes());
        for shelf in [Shelf::Trash, Shelf::Backups] {
            let inherited =
                shelf.moved(&mut stored).iter().filter(|folder| !is_same_file(&folder.of.0, self.data.path()));
            for folder in inherited.filter(|folder| matches!(self.is_of_original(shelf, folder), Ok(false))) {
                let Some(dir) = Dir::open_for(&folder.path.0, self.data.owner()).if_exists()? else { continue };
                if probe::read(&dir.path().join(OWNER))?.as_deref() != Some(own) {
                    dir.replace(OWNER, |file| file.write_all(own))?;
                }
            }
        }
        Ok(())
    }

    /// The folder for new bundles. Inside a policy's `trash=` or `backup=` folder, each store gets one of its own.
    pub(crate) fn make_bundle_folder(&self, shelf: Shelf, moved_to: Option<&Path>, host: &Host) -> Result<Folder> {
        let Some(moved_to) = moved_to else { return self.site().make_child(shelf.name()) };
        let (existing, missing) = split_at_missing(moved_to)?.ok_or_else(|| shelf.absent(moved_to))?;
        let name = self.own_name(if shelf == Shelf::Trash { "" } else { shelf.name() });
        let parent = existing.join(&missing);
        let new = parent.join(&name);
        // Release 0.1 named the folder for the data directory as that was spelt.
        let is_it = |TrashFolder { path, of }: &TrashFolder| {
            path.0 == new || (path.0.parent() == Some(&parent) && is_same_file(&of.0, self.data.path()))
        };
        let known = std::mem::take(shelf.moved(&mut self.state_file()?)).into_iter().find(is_it);
        let path = &match &known {
            Some(known) => known.path.0.clone(),
            None => unused_path(&parent, &name)?,
        };
        // Making it again would put new bundles on a bare mount point, and make the old ones look purged.
        if known.is_some() && probe::folder(path)?.is_none() {
            return Err(shelf.absent(path));
        }
        // New folders go to the owner of the one that they are in, so that root leaves none of its own in a home.
        missing.iter().try_fold(Dir::open(&existing)?, |parent, name| parent.make_child(name, 0o755))?;
        let folder = self.open_parent(moved_to)?.make_child(path.file_name().unwrap_or_default(), 0o700)?;
        let entry = TrashFolder { path: RawPath(folder.path().to_owned()), of: RawPath(self.identity.data.clone()) };
        self.update(host, |stored| shelf.moved(stored).insert(entry))?;
        Ok(Folder::Disk(folder))
    }

    pub(crate) fn trash(&self) -> Result<Trash> {
        let mut trash = Trash::default();
        for folder in self.trash_folders()? {
            let mut wanted = BTreeSet::new();
            let listed = folder.and_then(|folder| {
                let mut names = folder.names_ending("")?;
                trash.has_pending |= names.iter().any(|name| name.ends_with(PENDING));
                wanted.extend(names.iter().filter_map(|name| name.strip_suffix(WANTED)).map(str::to_owned));
                names.retain(|name| name.ends_with(EXTENSION));
                Ok((names, Arc::new(folder)))
            });
            let bundles: Vec<_> = match listed {
                Ok((names, folder)) => Bundle::read_all(&folder, names),
                Err(error) => vec![Err(error)],
            };
            for bundle in bundles {
                match bundle {
                    Ok(mut bundle) => {
                        bundle.is_wanted = wanted.contains(&bundle.name);
                        bundle.manifest.purge.take_if(|_| bundle.is_wanted);
                        trash.bundles.raw.push(bundle);
                    }
                    Err(error) => trash.unreadable.push(error),
                }
            }
        }
        let mut is_own = HashMap::new();
        let beside = self.former_data_directory()?.zip(self.identity.database.as_ref());
        for Bundle { manifest, folder, .. } in &mut trash.bundles {
            // In its own folder the database has its plain name, whatever mark it needs in this data directory.
            let is_own_beside = beside.is_some_and(|(former, database)| {
                folder.path().starts_with(former.join(STATE_FOLDER))
                    && manifest.kind == self.identity.kind
                    && database.ends_with(&manifest.channel)
            });
            if is_own_beside
                || *is_own.entry(manifest.channel.clone()).or_insert_with_key(|name| self.is_own_channel(name))
            {
                manifest.channel.clone_from(&self.channel);
                manifest.doubt_new(self.identity.facts);
            }
        }
        trash.bundles.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(trash)
    }
}

/// The real path of the last folder of `path` that exists, and the rest of `path`.
fn split_at_missing(path: &Path) -> Result<Option<(PathBuf, PathBuf)>> {
    for folder in path.ancestors() {
        if let Some(real) = probe::real(folder)? {
            return Ok(Some((real, path.iter().skip(folder.iter().count()).collect())));
        }
    }
    Ok(None)
}

/// `name` in `parent`, with a number if that is taken. A folder that is there and not on record is another store's,
/// which had the same path on another machine or before it was moved.
fn unused_path(parent: &Path, name: &str) -> Result<PathBuf> {
    let (mut path, mut number) = (parent.join(name), 1);
    while probe::metadata(&path)?.is_some() {
        number += 1;
        path = parent.join(format!("{name}-{number}"));
    }
    Ok(path)
}
