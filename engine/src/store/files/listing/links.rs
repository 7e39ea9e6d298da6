//! What lies behind a symlink. Nothing there is opened or removed, but its names and times can keep a session.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::{Listing, Partial, Walk, ids_among};
use crate::error::{Error, IoContext, Result};
use crate::fs::dir::Dir;
use crate::fs::probe;
use crate::layout::FileRole;

/// A transcript, or another sign of a session's activity, that only a symlink leads to.
#[derive(Debug)]
pub(crate) struct Hidden {
    /// The way to it, through the link.
    pub(crate) path: PathBuf,
    /// Each session id that its path can be read to bear.
    pub(crate) ids: Vec<Box<str>>,
    pub(crate) is_transcript: bool,
}

impl Hidden {
    fn new(path: PathBuf, role: FileRole, values: &[(&str, Box<str>)]) -> Self {
        Self { path, ids: ids_among(values).map(Box::from).collect(), is_transcript: role == FileRole::Transcript }
    }
}

impl<'a> Walk<'a, '_> {
    /// What the symlink `name` keeps from view. It ends the patterns of `whole`, and those of `deeper` go on behind it.
    pub(super) fn link(
        &self,
        dir: &Dir,
        name: &OsStr,
        path: &Path,
        whole: &[Partial<'a>],
        deeper: &[Partial<'a>],
    ) -> Listing<'a> {
        let link = dir.path().join(name);
        let depth = path.iter().count();
        let sign = whole.first().filter(|partial| partial.line.role != FileRole::Side);
        let mut found = self.behind(dir, &link, path, deeper);
        found.hidden.extend(sign.map(|sign| Hidden::new(link.clone(), sign.line.role, &sign.values)));

        let hides_transcripts = found.hidden.iter().any(|hidden| hidden.is_transcript)
            || (!found.gaps.is_empty() && deeper.iter().any(Partial::is_transcript))
            || !found.diversions.is_empty();
        let mut listing = Listing { diversions: Vec::new(), ..found };
        if deeper.iter().any(|partial| partial.names_exactly(depth - 1)) {
            let why = format!("`{}` is a symlink, which retain never follows", link.display());
            // The signs of activity behind it have been listed.
            listing.append(self.gap(Error::Unreadable(why), &[]));
        } else if hides_transcripts {
            listing.diversions.push(link);
        }
        listing
    }

    /// Lists the signs of activity in the folder that a symlink leads to, all of them as hidden.
    fn behind(&self, dir: &Dir, link: &Path, path: &Path, deeper: &[Partial<'a>]) -> Listing<'a> {
        let signs: Vec<_> = deeper.iter().filter(|partial| partial.line.role != FileRole::Side).cloned().collect();
        if signs.is_empty() {
            return Listing::default();
        }
        let depth = path.iter().count();
        let list = || {
            if probe::metadata(link)?.is_none_or(|target| !target.is_dir()) {
                return Ok(Listing::default());
            }
            if let Some(name) = first_name(link, &signs, depth - 1)? {
                return Ok(Listing { linked_folders: vec![path.with_file_name(name)], ..Listing::default() });
            }
            self.folder(&Dir::open_for(link, dir.owner())?, path, depth, &signs)
        };
        let mut behind = list().unwrap_or_else(|error| self.gap(error, &signs));
        for item in std::mem::take(&mut behind.items) {
            let inside: PathBuf = item.place.path.0.iter().skip(depth).collect();
            behind.hidden.push(Hidden::new(link.join(inside), item.line.role, &item.values));
        }
        behind
    }
}

/// The name of the folder that a symlink leads to, if that is beside it and searched anyway, as for a renamed project.
fn first_name(link: &Path, partials: &[Partial], depth: usize) -> Result<Option<OsString>> {
    let folder = link.parent().map(Path::canonicalize).transpose().io_context("follow", link)?;
    let target = link.canonicalize().io_context("follow", link)?;
    let name = target.file_name().unwrap_or_default();
    let is_searched = |partial: &Partial| partial.line.pattern.segments()[depth].matches(name.as_encoded_bytes());
    Ok((target.parent() == folder.as_deref() && partials.iter().all(is_searched)).then(|| name.to_owned()))
}
