//! Receipts: what each run did in one store.

use std::io;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{State, make_runs_folder, parse_versioned};
use crate::error::{IoContext, Result};
use crate::fs::dir::Dir;
use crate::host::{Host, Step};
use crate::report::Report;

const EXTENSION: &str = ".json.zst";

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

impl State {
    /// Writes the receipt called `name`. The report is borrowed, since it can be large, and ends as it was.
    pub(crate) fn write_receipt(
        &self,
        name: &str,
        provenance: &Provenance,
        report: &mut Report,
        host: &Host,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Borrowed<'a> {
            #[serde(flatten)]
            provenance: &'a Provenance,
            #[serde(flatten)]
            report: &'a Report,
        }
        let folder = make_runs_folder(&self.data)?;
        host.before(Step::Receipt, folder.path())?;
        let titles: Vec<_> = report.titles().map(Option::take).collect();
        let written = folder.replace(&format!("{name}{EXTENSION}"), |file| {
            let mut json = io::BufWriter::with_capacity(1 << 16, zstd::Encoder::new(file, 1)?);
            serde_json::to_writer(&mut json, &Borrowed { provenance, report })?;
            json.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
        });
        for (slot, title) in report.titles().zip(titles) {
            *slot = title;
        }
        written
    }

    /// The receipts of the data directory whose names `wanted` accepts, the newest first.
    /// Each is read when it is reached.
    pub(crate) fn receipts(&self, wanted: impl Fn(&str) -> bool) -> Result<impl Iterator<Item = Result<Receipt>>> {
        Ok(self.runs(EXTENSION)?.into_iter().flat_map(move |(folder, mut names)| {
            names.retain(|name| wanted(name.trim_end_matches(EXTENSION)));
            names.into_iter().rev().map(move |name| read(&folder, &name))
        }))
    }
}

fn read(folder: &Dir, name: &str) -> Result<Receipt> {
    let (file, _) = folder.open_file(name)?;
    let read = || -> io::Result<_> {
        let json = zstd::decode_all(file)?;
        Ok(Receipt { provenance: parse_versioned(&json)?, report: serde_json::from_slice(&json)? })
    };
    read().io_context("read the receipt", folder.path().join(name))
}
