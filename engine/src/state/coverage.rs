//! Whether one bundle has all that another has. Nothing else lets a copy of a session replace an earlier one.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use foldhash::{HashMap, HashSet};
use serde_json::value::RawValue;

use super::bundle::{self, BackupMark, FILES_FOLDER};
use super::trash::Bundle;
use crate::error::{IoContext, Result};
use crate::rows::{EDITS_FOLDER, ROWS_FOLDER, RowsHeader, Size, VALUES_FOLDER};

/// Rows and side files are rewritten all the time. Only one that loses this much, and half of itself, has lost content.
const SLACK: u64 = 256;

/// The start of a file: its length and its hash.
type Prefix = (u64, blake3::Hash);

/// For each file name, the lengths at which to hash it.
type Cuts = HashMap<OsString, BTreeSet<u64>>;

/// What is in a bundle, without the content.
#[derive(Default)]
struct Outline {
    /// By their own names, since agents move transcripts between folders. Only what they append to is hashed.
    files: HashMap<OsString, Vec<Prefix>>,
    /// The size of the largest file of each of those names.
    sizes: HashMap<OsString, u64>,
    rows: RowOutline,
}

/// Which rows there are. Row numbers do not last, so they are known by their keys.
#[derive(Default)]
pub(crate) struct RowOutline {
    /// By a hash of the table and of the first column, which is as a rule the key.
    sizes: HashMap<blake3::Hash, Size>,
    /// A hash of the table and of each compound key, whose first column may only be the session's id.
    keys: HashSet<blake3::Hash>,
}

/// Those of `others` that have no session, row, file or part of a transcript that `bundle` lacks.
/// What cannot be read is not among them.
pub(crate) fn covered_by<'a>(bundle: &Bundle, others: &'a [Bundle]) -> Result<Vec<&'a Bundle>> {
    let outlined = others
        .iter()
        .flat_map(|other| Outline::of(other, &Cuts::default(), other.manifest.backup.as_ref()).map(|it| (other, it)));
    let outlined: Vec<_> = outlined.collect();
    if outlined.is_empty() {
        return Ok(Vec::new());
    }
    let mut cuts = Cuts::default();
    for (name, prefixes) in outlined.iter().flat_map(|(_, outline)| &outline.files) {
        cuts.entry(name.clone()).or_default().extend(prefixes.iter().map(|(length, _)| length));
    }
    let whole = Outline::of(bundle, &cuts, None)?;
    let has_sessions = |other: &Bundle, has_rows: bool| {
        other.manifest.sessions.iter().all(|then| {
            // Without rows, a file's time can stand for the beginning, and the transcript is the better proof.
            bundle.manifest.sessions.iter().any(|now| now.id == then.id && (!has_rows || now.created == then.created))
        })
    };
    let covered = outlined.iter().filter(|(other, it)| has_sessions(other, !it.rows.is_empty()) && whole.includes(it));
    Ok(covered.map(|(other, _)| *other).collect())
}

impl Outline {
    fn of(Bundle { folder, name, manifest, .. }: &Bundle, cuts: &Cuts, mark: Option<&BackupMark>) -> Result<Self> {
        let mut outline = Self::default();
        let is_appended_to = |path: &Path| {
            let mut items = manifest.items.iter().filter(|item| item.shows_activity);
            items.any(|item| path.starts_with(Path::new(FILES_FOLDER).join(&item.place.path.0)))
        };
        bundle::read_entries(folder, name, |path, entry| {
            if path.starts_with(ROWS_FOLDER) {
                outline.rows.add(entry, mark).io_context("read", path)?;
            } else if let Some(name) = path.file_name().filter(|_| entry.header().entry_type().is_file())
                && !(path.starts_with(VALUES_FOLDER) || path.starts_with(EDITS_FOLDER))
            {
                let largest = outline.sizes.entry(name.to_owned()).or_default();
                *largest = entry.size().max(*largest);
                let prefixes = outline.files.entry(name.to_owned()).or_default();
                if is_appended_to(path) {
                    let size = entry.size();
                    let lengths = cuts.get(name).into_iter().flat_map(|cuts| cuts.range(..size)).copied().chain([size]);
                    prefixes.extend(hash_prefixes(entry, lengths).io_context("read", path)?);
                }
            }
            Ok(())
        })?;
        Ok(outline)
    }

    fn includes(&self, other: &Self) -> bool {
        let has_file = |(name, theirs): (_, &Vec<Prefix>)| {
            self.files.get(name).is_some_and(|ours| theirs.iter().all(|prefix| ours.contains(prefix)))
        };
        let has_content =
            |(name, theirs): (_, &u64)| self.sizes.get(name).is_some_and(|ours| !has_lost_content(*theirs, *ours));
        other.files.iter().all(has_file) && other.sizes.iter().all(has_content) && self.rows.includes(&other.rows)
    }
}

impl RowOutline {
    pub(crate) fn is_empty(&self) -> bool {
        self.sizes.is_empty()
    }

    /// Adds one entry of rows, unless those are shared. `mark` says which a trim is to take, if that matters.
    pub(crate) fn add(&mut self, entry: impl Read, mark: Option<&BackupMark>) -> io::Result<()> {
        let mut lines = BufReader::new(entry).lines();
        let header: RowsHeader = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
        if header.shared || mark.is_some_and(|mark| mark.redundant.contains(&header.table)) {
            return Ok(());
        }
        let has_lasting_keys = !header.key.is_empty() && mark.is_none_or(|mark| !mark.thinned.contains(&header.table));
        for line in lines {
            let line = line?;
            let cells: Vec<&RawValue> = serde_json::from_str(&line)?;
            let hash = |places: &[usize]| {
                let key: Vec<_> = places.iter().map(|at| cells.get(at + 1)).collect();
                serde_json::to_vec(&(&header.database, &header.table, key)).map(|json| blake3::hash(&json))
            };
            *self.sizes.entry(hash(&[0])?).or_default() += Size { rows: 1, bytes: line.len() as u64 };
            self.keys.extend(has_lasting_keys.then(|| hash(&header.key)).transpose()?);
        }
        Ok(())
    }

    pub(crate) fn includes(&self, other: &Self) -> bool {
        let has_rows = |(key, theirs): (_, &Size)| {
            self.sizes
                .get(key)
                .is_some_and(|ours| ours.rows >= theirs.rows && !has_lost_content(theirs.bytes, ours.bytes))
        };
        other.sizes.iter().all(has_rows) && other.keys.is_subset(&self.keys)
    }
}

fn has_lost_content(bytes_before: u64, bytes_now: u64) -> bool {
    bytes_now * 2 + SLACK < bytes_before || (bytes_now == 0 && bytes_before > 0)
}

/// The hash of `file` up to each of these rising lengths.
fn hash_prefixes(mut file: impl Read, lengths: impl Iterator<Item = u64>) -> io::Result<Vec<Prefix>> {
    let mut hasher = blake3::Hasher::new();
    let hash = |length| Ok((length, hasher.update_reader(file.by_ref().take(length - hasher.count()))?.finalize()));
    lengths.map(hash).collect()
}
