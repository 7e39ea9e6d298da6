//! Removing a transcript that an agent may append to at any moment, with no lock to stop it.
//!
//! Looking and then unlinking would lose a line that comes in between. So the transcript is first moved aside, after
//! which nobody can open it by its name. If it has not grown by then and nobody has it open, no line can still come.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::{FileToRemove, Place, Remover};
use crate::error::{IfExists, IoContext, Result};
use crate::fs::dir::{Dir, Visit};
use crate::fs::{FileType, RawPath, lease, open_files};
use crate::sqlite::BUSY_TIMEOUT;

impl Place {
    /// Where it is while it is aside.
    pub(crate) fn aside(&self) -> Self {
        self.hidden_as("aside")
    }

    fn hidden_as(&self, suffix: &str) -> Self {
        let name = OsString::from_iter([".".as_ref(), self.name(), OsStr::new(&format!(".retain-{suffix}"))]);
        Self { root: self.root.clone(), path: RawPath(self.path.0.with_file_name(name)) }
    }
}

impl FileToRemove {
    /// The same item while it is aside.
    pub(crate) fn aside(&self) -> Self {
        Self { place: self.place.aside(), ..*self }
    }
}

impl Remover<'_> {
    /// Moves an item aside. False if it is not there.
    pub(crate) fn move_aside(&mut self, place: &Place) -> Result<bool> {
        let Some(folder) = self.folder(place)? else { return Ok(false) };
        Ok(folder.rename(place.name(), place.aside().name()).if_exists()?.is_some())
    }

    /// Gives an item that is aside its name back. Lines that were appended under that name meanwhile are added to it.
    /// Anything else that has taken the name keeps it, and the item becomes `NAME.before-retain`.
    pub(crate) fn put_back(&mut self, place: &Place) -> Result<()> {
        let data = self.data;
        let Some(folder) = self.folder(place)? else { return Ok(()) };
        let (name, aside) = (place.name(), place.aside());
        let late = |number: usize| place.hidden_as(&format!("late-{number}"));
        let mut count = 0;
        while folder.meta(late(count).name()).if_exists()?.is_some() {
            count += 1;
        }
        while let Err(error) = folder.rename(aside.name(), name).if_exists() {
            if !error.is_io(ErrorKind::AlreadyExists) {
                return Err(error);
            } else if !place.path.0.extension().is_some_and(|it| it == "jsonl" || it == "ndjson" || it == "log") {
                return folder.rename(aside.name(), OsString::from_iter([name, ".before-retain".as_ref()]));
            }
            folder.rename(name, late(count).name())?;
            count += 1;
        }
        let late: Vec<_> = (0..count).map(late).collect();
        for part in &late {
            wait_until_closed(data, part)?;
            let (mut lines, _) = folder.open_file(part.name())?;
            let mut transcript = folder.open_to_append(name)?;
            let added = io::copy(&mut lines, &mut transcript).and_then(|_| transcript.sync_data());
            added.io_context("write", folder.path().join(name))?;
        }
        late.iter().rev().try_for_each(|part| folder.remove(part.name()))
    }
}

fn wait_until_closed(data: &Dir, place: &Place) -> Result<()> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    while have_writers(data, &[place])?[0] {
        if Instant::now() > deadline {
            return Err(io::Error::other("a process has it open")).io_context("put back", place.absolute(data.path()));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// For each place, whether a process may be writing to the file there, or to one in the folder there.
pub(crate) fn have_writers(data: &Dir, places: &[&Place]) -> Result<Vec<bool>> {
    let mut remover = Remover::new(data);
    let mut answers = Vec::new();
    for place in places {
        let (mut has_writer, mut undecided) = (false, Vec::new());
        if let Some(folder) = remover.folder(place)? {
            folder.walk(place.name(), &mut |Visit { parent, name, meta }| {
                if meta.kind == FileType::RegularFile {
                    match parent.open_unchecked(name).map(lease::has_writer) {
                        Ok(Some(answer)) => has_writer |= answer,
                        Ok(None) | Err(_) => undecided.push(parent.path().join(name)),
                    }
                }
                Ok(())
            })?;
        }
        answers.push((has_writer, undecided));
    }
    let undecided: Vec<_> = answers.iter().flat_map(|(_, paths)| paths).cloned().collect();
    let is_open = if undecided.is_empty() { Ok(Vec::new()) } else { open_files::open_elsewhere(&undecided) };
    let mut is_open = is_open.io_context("see which files are open in", data.path())?.into_iter();
    let settle =
        |(has_writer, paths): (bool, Vec<_>)| is_open.by_ref().take(paths.len()).fold(has_writer, |a, b| a | b);
    Ok(answers.into_iter().map(settle).collect())
}
