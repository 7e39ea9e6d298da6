//! The record of a run in one store: a journal while it lasts, and a receipt from then on.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{State, Versioned, parse_versioned};
use crate::error::{IfExists, IoContext, Result};
use crate::host::{Host, Step};
use crate::report::{Report, SessionReport};
use crate::store::dir::Dir;
use crate::store::files::Doomed;

const FOLDER: &str = "runs";
const JOURNAL: &str = ".journal";
const RECEIPT: &str = ".json.zst";

/// Who ran what, where and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Provenance {
    /// The command, such as `apply` or `restore`.
    pub command: String,
    /// The machine's name.
    pub host: String,
    /// The version of retain.
    pub version: String,
    /// The real time at which the run began.
    pub started: Timestamp,
    /// The policy's file, where it has one.
    pub policy: Option<String>,
    /// The BLAKE3 hash of the policy's text.
    pub policy_hash: String,
}

/// What a run did: its report without titles, and its provenance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// Who ran what, where and when.
    #[serde(flatten)]
    pub provenance: Provenance,
    /// What happened.
    #[serde(flatten)]
    pub report: Report,
}

impl Receipt {
    /// The receipt for a run's report.
    pub fn new(provenance: Provenance, mut report: Report) -> Self {
        for title in report.titles() {
            *title = None;
        }
        Self { provenance, report }
    }
}

/// The first line of a journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub(crate) run: String,
    pub(crate) channel: String,
    pub(crate) now: Timestamp,
    pub(crate) provenance: Provenance,
}

/// Each later line. Batches follow one another, so every line is about the last intent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry<Families = Vec<FamilyIntent>> {
    /// These families are about to go. Their bundles are durable.
    Intent(Families),
    /// The database of sessions has committed that.
    Committed,
    /// The rows of these bundles are about to be committed.
    Restoring(Vec<String>),
    /// All that follows from the intent is done. The families at these places in it stayed after all.
    Settled { stayed: Vec<usize> },
}

/// All that recovery needs to finish removing a family, or to see that it never left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FamilyIntent {
    pub(crate) sessions: Vec<SessionIntent>,
    /// The name that its pending bundle takes.
    pub(crate) bundle: Option<String>,
    /// Transcripts first. For a family with no rows, removing the first is the commit.
    pub(crate) files: Vec<Doomed>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SessionIntent {
    pub(crate) report: SessionReport,
    pub(crate) has_row: bool,
    /// With its id, this tells it from a later session that was given the same one.
    pub(crate) created: Option<Timestamp>,
    pub(crate) aliases: Vec<String>,
}

/// The open record of a run. The journal's file is made when there is first something to put in it.
pub(crate) struct Record {
    folder: Dir,
    name: String,
    pub(crate) opening: Opening,
    journal: Option<File>,
    /// Whether the journal ends in an intent that is not settled.
    is_unsettled: bool,
}

/// The journal of a run that never completed its record.
pub(crate) struct Unfinished {
    pub(crate) record: Record,
    pub(crate) entries: Vec<Entry>,
}

impl Record {
    fn new(folder: Dir, name: String, opening: Opening) -> Self {
        Self { folder, name, opening, journal: None, is_unsettled: false }
    }

    /// What bundles and records of this run in this store are named after.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Adds a line. An intent is durable when this returns; the other lines only save recovery work.
    pub(crate) fn write(&mut self, entry: &Entry<&[FamilyIntent]>, host: &Host) -> Result<()> {
        let name = format!("{}{JOURNAL}", self.name);
        let path = self.folder.path().join(&name);
        host.before(Step::Journal, &path)?;
        let is_new = self.journal.is_none();
        let journal = match &mut self.journal {
            Some(journal) => journal,
            none => none.insert(self.folder.create(&name, 0o600)?),
        };
        let is_intent = matches!(entry, Entry::Intent(_) | Entry::Restoring(_));
        let append = || {
            let mut lines = io::BufWriter::new(&*journal);
            if is_new {
                serde_json::to_writer(&mut lines, &Versioned::new(&self.opening))?;
            }
            // The line break comes first, so that a line torn by a full disk does not spoil the next.
            lines.write_all(b"\n")?;
            serde_json::to_writer(&mut lines, entry)?;
            lines.flush()?;
            if is_intent { journal.sync_data() } else { Ok(()) }
        };
        append().while_("write", path)?;
        self.is_unsettled = !matches!(entry, Entry::Settled { .. });
        if is_new { self.folder.sync() } else { Ok(()) }
    }

    /// Writes the receipt. The journal goes, unless the next run has something to finish.
    pub(crate) fn close(self, report: &mut Report, host: &Host) -> Result<()> {
        #[derive(Serialize)]
        struct Borrowed<'a> {
            #[serde(flatten)]
            provenance: &'a Provenance,
            #[serde(flatten)]
            report: &'a Report,
        }
        host.before(Step::Receipt, self.folder.path())?;
        let titles: Vec<_> = report.titles().map(Option::take).collect();
        let written = self.folder.replace(&format!("{}{RECEIPT}", self.name), |file| {
            let mut json = io::BufWriter::with_capacity(1 << 16, zstd::Encoder::new(file, 1)?);
            serde_json::to_writer(&mut json, &Borrowed { provenance: &self.opening.provenance, report })?;
            json.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
        });
        for (slot, title) in report.titles().zip(titles) {
            *slot = title;
        }
        written?;
        if self.is_unsettled { Ok(()) } else { self.folder.remove(format!("{}{JOURNAL}", self.name)) }
    }
}

impl Unfinished {
    /// The receipt that the run did write, if it ended in an error and not by being killed.
    pub(crate) fn receipt(&self) -> Result<Option<Receipt>> {
        read_receipt(&self.record.folder, &format!("{}{RECEIPT}", self.record.name)).if_exists()
    }
}

impl State {
    /// Begins the record of a run. `place` tells apart the stores of one run that share a data directory.
    pub(crate) fn begin_record(&self, run: &str, place: usize, provenance: &Provenance, host: &Host) -> Result<Record> {
        let opening = Opening {
            run: run.to_owned(),
            channel: self.channel.clone(),
            now: host.now,
            provenance: provenance.clone(),
        };
        let folder = self.make_folder()?.make_child(FOLDER, 0o700)?;
        Ok(Record::new(folder, format!("{run}-{place}"), opening))
    }

    /// The folder of records, if there is one, and the names in it that end in `suffix`.
    fn runs(&self, suffix: &str) -> Result<Option<(Dir, Vec<String>)>> {
        let Some(state) = self.folder()? else { return Ok(None) };
        let Some(runs) = state.child(FOLDER).if_exists()? else { return Ok(None) };
        let names = runs.names_ending(suffix)?;
        Ok(Some((runs, names)))
    }

    /// Whether any store of the data directory has a journal.
    pub(crate) fn has_journals(&self) -> Result<bool> {
        Ok(self.runs(JOURNAL)?.is_some_and(|(_, names)| !names.is_empty()))
    }

    /// This store's journals, the oldest first. The lock must be held.
    pub(crate) fn unfinished(&self) -> Result<Vec<Unfinished>> {
        let Some((folder, names)) = self.runs(JOURNAL)? else { return Ok(Vec::new()) };
        let mut unfinished = Vec::new();
        for name in names {
            let lines = BufReader::new(folder.open_file(&name)?.0).split(b'\n').collect::<io::Result<Vec<_>>>();
            let lines = lines.while_("read", folder.path().join(&name))?;
            // Nothing was done before the first intent was whole.
            let Some((first, rest)) = lines.split_first().filter(|(_, rest)| !rest.is_empty()) else {
                folder.remove(&name)?;
                continue;
            };
            let opening: Opening = parse_versioned(first).while_("read", folder.path().join(&name))?;
            if opening.channel == self.channel {
                let name = name.trim_end_matches(JOURNAL).to_owned();
                let record = Record::new(folder.descend("".as_ref())?, name, opening);
                // A line that was torn is skipped.
                let entries = rest.iter().filter_map(|line| serde_json::from_slice(line).ok()).collect();
                unfinished.push(Unfinished { record, entries });
            }
        }
        Ok(unfinished)
    }

    /// The receipts of the data directory whose names `wanted` accepts, the newest first.
    /// Each is read when it is reached.
    pub(crate) fn receipts(&self, wanted: impl Fn(&str) -> bool) -> Result<impl Iterator<Item = Result<Receipt>>> {
        Ok(self.runs(RECEIPT)?.into_iter().flat_map(move |(folder, mut names)| {
            names.retain(|name| wanted(name));
            names.into_iter().rev().map(move |name| read_receipt(&folder, &name))
        }))
    }
}

fn read_receipt(folder: &Dir, name: &str) -> Result<Receipt> {
    let (file, _) = folder.open_file(name)?;
    let read = || -> io::Result<_> {
        let json = zstd::decode_all(file)?;
        Ok(Receipt { provenance: parse_versioned(&json)?, report: serde_json::from_slice(&json)? })
    };
    read().while_("read the receipt", folder.path().join(name))
}
