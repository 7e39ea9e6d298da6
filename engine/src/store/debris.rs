//! Finds what a layout's `debris` and `leaves` lines match, in the data directory and in the temporary folder.

use std::path::{Path, PathBuf};

use super::{STATE_FOLDER, Store};
use crate::error::{Error, IfExists, Result};
use crate::fs::dir::{Dir, Meta};
use crate::fs::{FileType, platform};
use crate::host::Host;
use crate::layout::{Area, Debris, ID_KEY, Pattern, UID_KEY};

/// A match of a pattern. No symlink leads to it, and it is none.
#[derive(Clone, Debug)]
pub(crate) struct Found<'a> {
    /// The folder that the pattern starts at.
    pub(crate) base: PathBuf,
    /// From there.
    pub(crate) path: PathBuf,
    pub(crate) meta: Meta,
    /// Each key value that its path can be read to bear.
    pub(crate) values: Vec<(&'a str, Box<str>)>,
}

impl Found<'_> {
    pub(crate) fn absolute(&self) -> PathBuf {
        self.base.join(&self.path)
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        self.values.iter().filter(|(key, _)| *key == ID_KEY).map(|(_, id)| &**id)
    }
}

/// One search for one pattern.
struct Search<'a, 'f> {
    pattern: &'a Pattern,
    spared: &'a [Pattern],
    base: &'f Path,
    /// The store's owner.
    uid: u32,
    /// Anyone can make names in the temporary folder, so there each step must be the owner's.
    is_shared: bool,
    found: Vec<Found<'a>>,
    unread: &'f mut Vec<Error>,
}

impl Store {
    /// The files of one `debris` line, whatever their age. What cannot be read is added to `unread`, and stays.
    pub(crate) fn debris<'a>(&'a self, line: &'a Debris, host: &Host, unread: &mut Vec<Error>) -> Vec<Found<'a>> {
        let mut found = self.matches(&line.pattern, &line.area, host, unread);
        found.retain(|file| file.meta.kind == FileType::RegularFile);
        if line.keeps_newest {
            found.sort_by(|a, b| (a.path.parent(), b.meta.modified).cmp(&(b.path.parent(), a.meta.modified)));
            let folders = found.chunk_by(|a, b| a.path.parent() == b.path.parent());
            return folders.flat_map(|folder| folder[1..].to_vec()).collect();
        }
        found
    }

    /// The files and folders that `pattern` matches. What cannot be read is added to `unread`.
    pub(crate) fn matches<'a>(
        &'a self,
        pattern: &'a Pattern,
        area: &Area,
        host: &Host,
        unread: &mut Vec<Error>,
    ) -> Vec<Found<'a>> {
        let mut search = || {
            let uid = self.open_data()?.meta(".")?.uid;
            let Some(base) = self.base(area, uid, host) else { return Ok(Vec::new()) };
            let Some(start) = Dir::open(&base).if_exists()? else { return Ok(Vec::new()) };
            let (spared, is_shared) = (&self.layout.spared, *area != Area::Data);
            let mut search = Search { pattern, spared, base: &base, uid, is_shared, found: Vec::new(), unread };
            search.folder(&start, Path::new(""), &[]).map(|()| search.found)
        };
        search().unwrap_or_else(|error| {
            unread.push(error);
            Vec::new()
        })
    }

    /// Unless a variable names the temporary folder, only a store in its owner's real home uses the system's.
    /// So a copy of a store, or a scratch home, never reaches the files of the original.
    fn base(&self, area: &Area, uid: u32, host: &Host) -> Option<PathBuf> {
        let Area::Temp(variable) = area else { return Some(self.data.clone()) };
        let is_at_home = || matches!(platform::home_of(uid), Ok(Some(home)) if home.parent().is_some() && self.data.starts_with(&home));
        let named = variable.as_deref().and_then(|variable| host.path_var(variable));
        named.or_else(|| host.path_var("TMPDIR")).or_else(|| is_at_home().then(|| host.root.join("tmp")))
    }
}

impl<'a> Search<'a, '_> {
    fn folder(&mut self, dir: &Dir, path: &Path, values: &[(&'a str, Box<str>)]) -> Result<()> {
        let (segments, depth) = (self.pattern.segments(), path.iter().count());
        let segment = &segments[depth];
        let names = match (segment.literal(), segment.key()) {
            (Some(name), _) => vec![name.into()],
            (_, Some(UID_KEY)) => vec![segment.fill(&self.uid.to_string()).into()],
            _ => dir.entries()?.into_iter().map(|(name, _)| name).collect::<Vec<_>>(),
        };
        for name in names.iter().filter(|name| segment.matches(name.as_encoded_bytes())) {
            let path = path.join(name);
            let is_spared = self.spared.iter().any(|spared| spared.matches(path.as_os_str().as_encoded_bytes()));
            let Some(meta) = dir.meta(name).if_exists()? else { continue };
            let is_foreign = self.is_shared && meta.uid != self.uid;
            if name == STATE_FOLDER || is_spared || is_foreign || meta.kind == FileType::Symlink {
                continue;
            }
            let mut values = values.to_vec();
            if let Some(key) = segment.key().filter(|key| *key != UID_KEY) {
                let readings = segment.values(name.as_encoded_bytes());
                values.extend(readings.map(|value| (key, String::from_utf8_lossy(value).into())));
            }
            if depth + 1 == segments.len() {
                self.found.push(Found { base: self.base.to_owned(), path, meta, values });
            } else if meta.kind == FileType::Directory
                && let Err(error) = dir.child(name).and_then(|child| self.folder(&child, &path, &values)).if_exists()
            {
                self.unread.push(error);
            }
        }
        Ok(())
    }
}
