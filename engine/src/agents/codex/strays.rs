//! Rollouts in the store that are no session's transcript. One would outlive its rows, and may build on another.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use walkdir::WalkDir;

use crate::error::{IfValid, IoContext, Result};
use crate::fs::dir::split;
use crate::fs::probe;
use crate::sqlite::Database;

use super::{Codex, FirstLine, Meta, first_line};
use crate::store::Store;
use crate::store::adapter::{AgentAdapter, CoverageGap, Unread};
use crate::warning::{Warning, WarningCode, and_more};

const TREES: [&str; 2] = ["sessions", "archived_sessions"];
/// How deep a day's folder lies: `sessions/YEAR/MONTH/DAY`.
const DAY: usize = 4;

pub(super) fn coverage_gap(store: &Store, database: Option<&Database>) -> Result<Option<CoverageGap>> {
    let (mut strays, transcripts) = in_trees(store)?;
    if let Some(database) = database.filter(|database| database.has("threads.rollout_path")) {
        strays.extend(named_by_rows(store, database, &transcripts)?);
    }
    let Some(first) = strays.first() else { return Ok(None) };
    let data = store.open_data()?;
    let read = |stray: &Path| {
        let (folder, name) = split(stray)?;
        let (file, _) = data.descend(folder)?.open_file(name)?;
        first_line(&file, name).io_context("read", store.data.join(stray))
    };
    let (mut names, mut unread) = (Vec::new(), Vec::new());
    for stray in &strays {
        match read(stray) {
            Ok(Some(FirstLine { payload: Meta { id, history_base, .. }, .. })) => {
                names.extend([id].into_iter().chain(history_base.map(|base| base.thread_id)));
            }
            Ok(None) => {}
            Err(error) => unread.push(Unread { path: store.data.join(stray), why: error.to_string() }),
        }
    }
    let path = store.data.join(first);
    let fault = if matches!(probe::metadata(&path), Ok(None)) {
        "is missing from an empty folder; mount its disk there, or remove that folder"
    } else {
        "is a copy, or is not where Codex files them; move it back, or out of the store"
    };
    let message =
        format!("the rollout `{}`{} {fault}. Its thread and its base stay", path.display(), and_more(strays.len()));
    let why = "a stray rollout is its own, or builds on it";
    Ok(Some(CoverageGap::Keeps { warning: Warning::new(WarningCode::StrayRollout, message), names, why, unread }))
}

/// Whether the layout finds a rollout at this path, which starts at the data directory as all paths here do.
fn is_transcript(store: &Store, rollout: &Path) -> bool {
    let id = store.layout.files.iter().find_map(|line| line.pattern.value_in(rollout));
    id.is_some_and(|id| Codex.is_session(&String::from_utf8_lossy(id)))
}

/// The strays in the two trees, and the folders there that cannot be searched; and then the other rollouts.
fn in_trees(store: &Store) -> Result<(BTreeSet<PathBuf>, HashSet<OsString>)> {
    let (mut found, mut transcripts) = (BTreeSet::new(), HashSet::default());
    for tree in TREES.map(|tree| store.data.join(tree)) {
        if probe::folder(&tree)?.is_none() {
            continue;
        }
        for entry in WalkDir::new(&tree).follow_root_links(false) {
            let path = match &entry {
                Ok(entry) if !is_rollout(entry.path()) => continue,
                Ok(entry) => entry.path(),
                Err(error) => error.path().unwrap_or(&tree),
            };
            match path.strip_prefix(&store.data) {
                Ok(inside) if is_transcript(store, inside) => transcripts.extend([path.into()]),
                inside => found.extend(inside.map(Path::to_owned)),
            }
        }
    }
    Ok((found, transcripts))
}

fn is_rollout(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"rollout-") && (name.ends_with(b".jsonl") || name.ends_with(b".jsonl.zst"))
}

/// The rollouts that rows name in the store, that the layout cannot have found, and that are not shown to be gone.
fn named_by_rows(store: &Store, database: &Database, transcripts: &HashSet<OsString>) -> Result<Vec<PathBuf>> {
    let homes = [store.data.clone(), store.data.canonicalize().io_context("follow", &store.data)?];
    let (mut found, mut sound_folders) = (Vec::new(), BTreeSet::new());
    for [named] in database.query("SELECT CAST(rollout_path AS TEXT) FROM threads WHERE rollout_path NOT NULL", &[])? {
        if transcripts.contains(OsStr::new(&named)) {
            continue;
        }
        let Some(inside) = homes.iter().find_map(|home| Path::new(&named).strip_prefix(home).if_valid()) else {
            continue;
        };
        if is_transcript(store, inside) {
            let (folder, _) = split(inside)?;
            if sound_folders.contains(folder) {
                continue;
            }
            // People clear out a day's rollouts by hand, and mount a disk only on a folder above that.
            let above: PathBuf = folder.iter().take(DAY - 1).collect();
            if probe::may_be_unmounted(&store.data.join(above)) && probe::may_be_unmounted(Path::new(&named)) {
                found.push(inside.to_owned());
                continue;
            }
            if let Ok(None | Some(_)) = probe::folder(&store.data.join(folder)) {
                sound_folders.insert(folder.to_owned());
                continue;
            }
        }
        let spellings = [inside.with_added_extension("zst"), inside.to_owned()].into_iter();
        found.extend(spellings.filter(|path| !matches!(probe::metadata(&store.data.join(path)), Ok(None))));
    }
    Ok(found)
}
