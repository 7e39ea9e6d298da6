//! Reads what a layout's `facts` blocks ask of a transcript and of the files near it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;

use self::tally::{Need, Tally};
use super::Store;
use super::adapter::Transcript;
use super::files::listing::Item;
use crate::error::{IfExists, IoContext, Result};
use crate::fs::dir::{Dir, split};
use crate::layout::{FactsBlock, Gives, NearbyFile, Take, ValueLine};
use crate::session::{FactName, FactSet};

mod check;
pub(crate) mod cleanup;
mod file;
mod format;
pub(crate) mod marks;
pub(crate) mod moved;
mod reading;
mod tally;

pub(crate) use file::id_of;
pub(crate) use reading::Reading;

/// What a caller needs to know.
#[derive(Clone, Copy)]
pub(crate) enum Question {
    /// At least these facts, with the links and whatever protects a session.
    Facts(FactSet),
    /// The values of keys.
    Keys,
}

impl Question {
    fn need_of(self, line: &ValueLine) -> Need {
        match (self, &line.gives) {
            (Self::Keys, Gives::Key { .. }) | (Self::Facts(_), Gives::Link(_)) => Need::Exact,
            (Self::Facts(wanted), Gives::Fact(FactName::Project)) if wanted.includes(FactSet::ELSEWHERE) => Need::Every,
            (Self::Facts(wanted), Gives::Fact(fact)) => match fact {
                _ if wanted.contains(*fact) => Need::Exact,
                FactName::Created | FactName::Updated => Need::Exact,
                FactName::Pinned | FactName::Shared | FactName::Open | FactName::Subagent => Need::Exact,
                FactName::Project if line.take == Take::First || wanted.contains(FactName::Repo) => Need::Exact,
                FactName::Title => Need::Shown,
                _ => Need::None,
            },
            _ => Need::None,
        }
    }
}

/// Reads `facts` blocks, and each file that many transcripts share only once.
#[derive(Default)]
pub(crate) struct RecordReader {
    /// By the block's place in the layout, and the file's path.
    shared: Mutex<HashMap<(usize, PathBuf), Vec<Tally>>>,
}

impl RecordReader {
    /// What is said about the session of `item`, a transcript in `folder`. `own` is that file, unless it is a folder.
    pub(crate) fn read<'a>(
        &self,
        store: &'a Store,
        (folder, item): (&Dir, &Item),
        own: Option<&Transcript>,
        question: Question,
    ) -> Result<Reading<'a>> {
        let mut reading = Reading::default();
        for (at, block) in store.layout.facts_blocks.iter().enumerate() {
            let tallies = match (&block.file, own) {
                _ if block.lines.iter().all(|line| question.need_of(line) == Need::None) => unread(block),
                (None, None) => unread(block),
                (None, Some(own)) => file::read(block, own, question)
                    .or_else(|cause| Err(cause).io_context("read", folder.path().join(own.name)))?,
                (Some(nearby), _) => match path_of(nearby, item) {
                    None => unread(block),
                    Some(path) if path.starts_with(&item.place.path.0) || nearby.path.keys().next().is_some() => {
                        read_at(block, &store.open_data()?, &path, question)?
                    }
                    Some(path) => self.read_shared(store, at, path, question)?,
                },
            };
            reading.add(block, tallies);
        }
        Ok(reading)
    }

    /// As [`Self::read`], for a caller that does not have the transcript open.
    pub(crate) fn open_and_read<'a>(
        &self,
        store: &'a Store,
        (folder, item): (&Dir, &Item),
        question: Question,
    ) -> Result<Reading<'a>> {
        let own = item.is_file().then(|| Transcript::open(folder, item.place.name())).transpose()?;
        self.read(store, (folder, item), own.as_ref(), question)
    }

    /// A shared file is read whole, so that the answer serves every later question about facts.
    fn read_shared(&self, store: &Store, at: usize, path: PathBuf, question: Question) -> Result<Vec<Tally>> {
        let block = &store.layout.facts_blocks[at];
        if matches!(question, Question::Keys) {
            return read_at(block, &store.open_data()?, &path, question);
        }
        let key = (at, path);
        let known = || self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tallies) = known().get(&key) {
            return Ok(tallies.clone());
        }
        let tallies = read_at(block, &store.open_data()?, &key.1, Question::Facts(FactSet::ALL))?;
        known().insert(key, tallies.clone());
        Ok(tallies)
    }
}

impl Store {
    /// The folder of one of its `roots`, or else its data directory.
    fn folder_of(&self, root: Option<&str>) -> PathBuf {
        let root = self.roots.iter().find(|it| Some(&*it.name) == root);
        root.map_or_else(|| self.data.clone(), |root| self.data.join(&root.path.0))
    }
}

fn unread(block: &FactsBlock) -> Vec<Tally> {
    vec![Tally::unread(); block.lines.len()]
}

/// A file's path from the data directory. `None` if that would lead out of it, or an id would not be one name.
fn path_of(nearby: &NearbyFile, item: &Item) -> Option<PathBuf> {
    let start = item.place.path.0.ancestors().nth(usize::from(item.is_file()) + nearby.up)?;
    let id = item.ids().next()?;
    let names = nearby.path.segments().iter().map(|segment| segment.fill(id));
    let is_one_name = |name: &String| !name.contains(['/', '\0']) && name != "." && name != "..";
    names.into_iter().try_fold(start.to_owned(), |path, name| is_one_name(&name).then(|| path.join(name)))
}

/// The facts of a file that is not there are unknown.
fn read_at(block: &FactsBlock, start: &Dir, path: &Path, question: Question) -> Result<Vec<Tally>> {
    let (folder, name) = split(path)?;
    let opened = start.descend(folder).and_then(|folder| Transcript::open(&folder, name)).if_exists()?;
    let Some(file) = opened else { return Ok(unread(block)) };
    file::read(block, &file, question)
        .or_else(|cause: io::Error| Err(cause).io_context("read", start.path().join(path)))
}
