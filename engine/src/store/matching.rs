//! Finds the files that one pattern matches, through symlinks too, for lines that only read them.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::fs::probe;
use crate::layout::{Pattern, Segment};

/// A path that matches a pattern, or the start of one.
#[derive(Clone)]
pub(crate) struct Match<'a> {
    pub(crate) path: PathBuf,
    values: Vec<(&'a str, String)>,
}

impl Match<'_> {
    /// What stands in its path for `{key}`.
    pub(crate) fn value(&self, key: &str) -> Option<&str> {
        self.values.iter().find(|(own, _)| *own == key).map(|(_, value)| value.as_str())
    }
}

/// Each match below `start`, whatever it is, and with an error each folder on the way that cannot be searched.
pub(crate) fn matching<'a>(start: &Path, pattern: &'a Pattern) -> Vec<(Match<'a>, Result<()>)> {
    let mut found = Vec::new();
    descend(Match { path: start.to_owned(), values: Vec::new() }, pattern.segments(), &mut found);
    found
}

fn descend<'a>(here: Match<'a>, segments: &'a [Segment], found: &mut Vec<(Match<'a>, Result<()>)>) {
    let Some((segment, rest)) = segments.split_first() else { return found.push((here, Ok(()))) };
    let paths = match segment.literal().map(|name| here.path.join(name)) {
        Some(path) if rest.is_empty() => probe::metadata(&path).map(|there| Vec::from_iter(there.map(|_| path))),
        Some(path) => Ok(vec![path]),
        None => probe::entries(&here.path),
    };
    let paths = match paths {
        Ok(paths) => paths,
        Err(error) => return found.push((here, Err(error))),
    };
    for path in paths {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        // A plain file among the folders that a wildcard matches has nothing to hide.
        let is_stray = || !rest.is_empty() && segment.literal().is_none() && matches!(probe::file(&path), Ok(Some(_)));
        if segment.matches(name) && name != super::STATE_FOLDER.as_bytes() && name != b"lost+found" && !is_stray() {
            let value = segment.key().zip(segment.values(name).next());
            let value = value.map(|(key, value)| (key, String::from_utf8_lossy(value).into_owned()));
            let values = here.values.iter().cloned().chain(value).collect();
            descend(Match { path, values }, rest, found);
        }
    }
}
