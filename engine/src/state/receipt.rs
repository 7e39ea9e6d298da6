//! Receipts: what each run did in one store.

use std::io::{self, Read, Write};
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::chain::{SEAL_KEY, Seal, Summary};
use super::folder::Folder;
use super::{RUNS, State, parse_versioned};
use crate::error::{IfExists, IoContext, Result};
use crate::fs::dir::Dir;
use crate::host::{Host, Step};
use crate::report::Report;

pub(super) const EXTENSION: &str = ".json.zst";
/// Comes between a receipt's name and the count of its amendments.
const AMENDED: char = '_';

/// Who ran what, where and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Provenance {
    /// The command, such as `apply` or `restore`.
    pub command: String,
    /// The machine's name.
    pub host: String,
    /// The account that ran it. Receipts of retain 0.1 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// The version of retain.
    pub version: String,
    /// The real time at which the run began.
    pub started: Timestamp,
    /// The policy's file, where it has one.
    pub policy: Option<String>,
    /// The BLAKE3 hash of the policy's text.
    pub policy_hash: String,
    /// What `--reason` said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why the run was refused, if it was. It then changed no session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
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

    /// Reads a receipt's file.
    pub(crate) fn parse(file: &[u8]) -> io::Result<Self> {
        let json = zstd::decode_all(file)?;
        Ok(Self { provenance: parse_versioned(&json)?, report: serde_json::from_slice(&json)? })
    }
}

impl State {
    /// Adds the receipt called `name` to the chain. The report is borrowed, since it can be large, and ends as it was.
    /// No file is replaced: a second receipt of one name amends the first.
    pub(crate) fn write_receipt(
        &self,
        name: &str,
        provenance: &Provenance,
        report: &mut Report,
        host: &Host,
    ) -> Result<()> {
        let folder = self.site().make_child(RUNS)?;
        host.before(Step::Receipt, folder.path())?;
        let names = folder.names_ending(EXTENSION)?;
        let mut file_name = format!("{name}{EXTENSION}");
        for count in 1.. {
            if !names.contains(&file_name) {
                break;
            }
            file_name = format!("{name}{AMENDED}{count:03}{EXTENSION}");
        }
        let seal = Seal::after(self.tip()?, name, Summary::of(provenance, report));
        let titles: Vec<_> = report.titles().map(Option::take).collect();
        let encoded = encode(&seal, provenance, report);
        for (slot, title) in report.titles().zip(titles) {
            *slot = title;
        }
        let encoded = encoded.io_context("write", folder.path().join(&file_name))?;
        folder.replace(&file_name, |file| file.write_all(&encoded))?;
        self.move_tip(seal, blake3::hash(&encoded), names.len() + 1)
    }

    /// The receipts of the data directory whose names `wanted` accepts, the newest first, each as last amended.
    /// Each is read when it is reached.
    pub(crate) fn receipts(&self, wanted: impl Fn(&str) -> bool) -> Result<impl Iterator<Item = Result<Receipt>>> {
        Ok(self.receipt_files(wanted)?.into_iter().map(|file| file.read()))
    }

    /// The same, not yet read.
    pub(crate) fn receipt_files(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<ReceiptFile>> {
        Ok(self.runs(EXTENSION)?.map_or_else(Vec::new, |(folder, names)| receipt_files(folder, names, wanted)))
    }
}

/// The receipts in the `.retain/` that has `trash`, which may be another machine's.
pub(crate) fn receipts_beside(trash: &Folder, wanted: impl Fn(&str) -> bool) -> Result<Vec<ReceiptFile>> {
    let Some(folder) = Dir::open(&trash.path().with_file_name(RUNS)).map(Folder::Disk).if_exists()? else {
        return Ok(Vec::new());
    };
    let names = folder.names_ending(EXTENSION)?;
    Ok(receipt_files(folder, names, wanted))
}

fn receipt_files(folder: Folder, mut names: Vec<String>, wanted: impl Fn(&str) -> bool) -> Vec<ReceiptFile> {
    names.retain(|name| wanted(receipt_name(name)));
    names.reverse();
    names.dedup_by(|a, b| receipt_name(a) == receipt_name(b));
    let folder = Arc::new(folder);
    names.into_iter().map(|name| ReceiptFile { folder: Arc::clone(&folder), name }).collect()
}

/// A receipt on the disk.
pub(crate) struct ReceiptFile {
    folder: Arc<Folder>,
    name: String,
}

impl ReceiptFile {
    /// The id of its run.
    pub(crate) fn run(&self) -> &str {
        self.name.rsplit_once('-').map_or(&self.name, |(run, _place)| run)
    }

    pub(crate) fn read(&self) -> Result<Receipt> {
        let file = read_bytes(&self.folder, &self.name)?;
        Receipt::parse(&file).io_context("read the receipt", self.folder.path().join(&self.name))
    }
}

/// `RUN-N`, from the name of a receipt's file or of an amendment's.
fn receipt_name(file: &str) -> &str {
    file.split([AMENDED, '.']).next().unwrap_or(file)
}

pub(super) fn read_bytes(folder: &Folder, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    folder.open(name)?.0.read_to_end(&mut bytes).io_context("read the receipt", folder.path().join(name))?;
    Ok(bytes)
}

/// One JSON object, whose seal is first and has a compressed block of its own.
fn encode(seal: &Seal, provenance: &Provenance, report: &Report) -> io::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Sealed<'a> {
        seal: &'a Seal,
        #[serde(flatten)]
        provenance: &'a Provenance,
        #[serde(flatten)]
        report: &'a Report,
    }
    let first_block = SEAL_KEY.len() + serde_json::to_vec(seal)?.len();
    let encoder = FlushedAfter { bytes: first_block, inner: zstd::Encoder::new(Vec::new(), 1)? };
    let mut json = io::BufWriter::with_capacity(1 << 16, encoder);
    serde_json::to_writer(&mut json, &Sealed { seal, provenance, report })?;
    json.into_inner().map_err(io::IntoInnerError::into_error)?.inner.finish()
}

/// A writer that flushes once, after its first `bytes`.
struct FlushedAfter<W> {
    bytes: usize,
    inner: W,
}

impl<W: Write> Write for FlushedAfter<W> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        if self.bytes == 0 {
            return self.inner.write(buffer);
        }
        let written = self.inner.write(&buffer[..buffer.len().min(self.bytes)])?;
        self.bytes -= written;
        if self.bytes == 0 {
            self.inner.flush()?;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
