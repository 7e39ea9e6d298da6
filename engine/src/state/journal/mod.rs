//! The journal of a run in one store. It exists from the run's first intent until its receipt is written.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};

use super::folder::NewFile;
use super::receipt::Provenance;
use super::{RUNS, State, Versioned, parse_versioned};
use crate::error::{Error, IoContext, Result};
use crate::host::{Host, Step};
use crate::report::Report;

mod entry;

pub(crate) use entry::{FamilyIntent, JournalLine, Opening, PurgeIntent, SessionIntent};

const EXTENSION: &str = ".journal";
/// What a journal gets after its name when its first line cannot be read.
const DAMAGED: &str = ".damaged";

/// A journal that is being written. Its file is made when there is first something to put in it.
pub(crate) struct Journal {
    /// What the run's journal, receipt and bundles in this store are named after.
    pub(crate) name: String,
    pub(crate) opening: Opening,
    file: Option<NewFile>,
    /// Lines that wait for room on the disk.
    waiting: Vec<u8>,
    is_deferring: bool,
    /// Whether it ends in an intent that is not settled.
    is_unsettled: bool,
}

/// The journal of a run that never wrote its last receipt.
pub(crate) struct Unfinished {
    pub(crate) journal: Journal,
    /// The lines that are whole.
    pub(crate) entries: Vec<JournalLine>,
}

impl Journal {
    fn new(name: String, opening: Opening) -> Self {
        Self { name, opening, file: None, waiting: Vec::new(), is_deferring: false, is_unsettled: false }
    }

    fn file_name(&self) -> String {
        format!("{}{EXTENSION}", self.name)
    }

    /// While `is_deferring`, lines stay in memory. They are written together with the first line after that.
    pub(crate) fn defer(&mut self, is_deferring: bool) {
        self.is_deferring = is_deferring;
    }

    /// Adds a line. An intent is durable when this returns; the other lines only save recovery work.
    pub(crate) fn write(&mut self, entry: &JournalLine<&[FamilyIntent]>, state: &State, host: &Host) -> Result<()> {
        let path = state.runs_path().join(self.file_name());
        host.before(Step::Journal, &path)?;
        let lines = lines_of(entry).io_context("write", &path)?;
        if self.is_deferring {
            self.waiting.extend(lines);
        } else {
            let mut file = self.file.take().map_or_else(|| self.create(state), Ok)?;
            let written = file.write_all(&self.waiting).and_then(|()| file.write_all(&lines));
            let synced = written.and_then(|()| if entry.is_intent() { file.sync() } else { file.flush() });
            self.file = Some(file);
            synced.io_context("write", &path)?;
            self.waiting.clear();
        }
        self.is_unsettled = !matches!(entry, JournalLine::Settled { .. });
        Ok(())
    }

    /// Makes the file, with its first line, or else leaves none.
    fn create(&self, state: &State) -> Result<NewFile> {
        let (folder, name) = (state.site().make_child(RUNS)?, self.file_name());
        let mut file = folder.create(&name)?;
        let opening = serde_json::to_vec(&Versioned::new(&self.opening)).map_err(io::Error::from);
        if let Err(cause) = opening.and_then(|line| file.write_all(&line)) {
            folder.remove(&name)?;
            return Err(cause).io_context("write", folder.path().join(name));
        }
        folder.sync().map(|()| file)
    }

    /// Writes the run's receipt. The journal goes, unless the next run has something to finish.
    pub(crate) fn close(self, report: &mut Report, state: &State, host: &Host) -> Result<()> {
        state.write_receipt(&self.name, &self.opening.provenance, report, host)?;
        if self.is_unsettled { Ok(()) } else { state.site().make_child(RUNS)?.remove(self.file_name()) }
    }
}

/// An entry, and after an intent its checksum. Line breaks come first, so that a torn line does not spoil the next.
fn lines_of(entry: &JournalLine<&[FamilyIntent]>) -> io::Result<Vec<u8>> {
    let mut lines = vec![b'\n'];
    serde_json::to_writer(&mut lines, entry)?;
    if entry.is_intent() {
        lines.extend(lines_of(&JournalLine::Checksum(checksum(&lines[1..])))?);
    }
    Ok(lines)
}

fn checksum(line: &[u8]) -> String {
    blake3::hash(line).to_hex()[..16].to_owned()
}

/// The entries among `lines` that are as they were written. Recovery proves what it does without the others.
fn whole_entries(lines: &[Vec<u8>], has_checksums: bool) -> Vec<JournalLine> {
    let mut entries = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        let Ok(entry) = serde_json::from_slice::<JournalLine>(line) else { continue };
        let next = || lines.get(at + 1).map(|next| serde_json::from_slice::<JournalLine>(next));
        let is_vouched_for = || matches!(next(), Some(Ok(JournalLine::Checksum(sum))) if sum == checksum(line));
        if !has_checksums || !entry.is_intent() || is_vouched_for() {
            entries.push(entry);
        }
    }
    entries
}

impl State {
    /// Begins the journal of a run. `place` tells apart the stores of one run that share a data directory.
    pub(crate) fn begin_journal(&self, run: &str, place: usize, provenance: &Provenance, host: &Host) -> Journal {
        let opening = Opening {
            run: run.to_owned(),
            channel: self.channel.clone(),
            now: host.now,
            provenance: provenance.clone(),
            checksums: true,
        };
        Journal::new(format!("{run}-{place}"), opening)
    }

    /// Whether any store of the data directory has a journal.
    pub(crate) fn has_journals(&self) -> Result<bool> {
        Ok(self.runs(EXTENSION)?.is_some_and(|(_, names)| !names.is_empty()))
    }

    /// This store's journals, the oldest first. The lock must be held.
    ///
    /// One whose first line is damaged is set aside, and is an error in the list. One from a newer release fails all.
    pub(crate) fn unfinished(&self) -> Result<Vec<Result<Unfinished>>> {
        let Some((folder, names)) = self.runs(EXTENSION)? else { return Ok(Vec::new()) };
        let mut unfinished = Vec::new();
        for name in names {
            let path = folder.path().join(&name);
            let lines = BufReader::new(folder.open(&name)?.0).split(b'\n').collect::<io::Result<Vec<_>>>();
            let lines = lines.io_context("read", &path)?;
            let (first, rest) = lines.split_first().map_or((&[][..], &[][..]), |(first, rest)| (first, rest));
            match parse_versioned::<Opening>(first) {
                Err(cause) if cause.kind() == ErrorKind::Unsupported => return Err(cause).io_context("read", &path),
                _ if rest.is_empty() => folder.remove(&name)?,
                Ok(opening) if !self.is_own_channel(&opening.channel) => {}
                Ok(opening) => {
                    let entries = whole_entries(rest, opening.checksums);
                    let journal = Journal::new(name.trim_end_matches(EXTENSION).to_owned(), opening);
                    unfinished.push(Ok(Unfinished { journal, entries }));
                }
                Err(cause) => {
                    folder.rename(&name, format!("{name}{DAMAGED}"))?;
                    unfinished.push(Err(Error::Io { doing: "read", path, cause }));
                }
            }
        }
        Ok(unfinished)
    }
}
