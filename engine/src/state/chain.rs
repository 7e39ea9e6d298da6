//! The chain of a data directory's receipts. Each begins with a seal that names the hash of the file before it.

use std::io::{self, BufReader, Read};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::receipt::{EXTENSION, Provenance, read_bytes};
use super::{State, load, save};
use crate::error::{Error, Result};
use crate::report::{Report, Totals};
use crate::session::Text;

const TIP_FILE: &str = "chain.json";
/// How the JSON of a chained receipt begins.
pub(super) const SEAL_KEY: &[u8] = br#"{"seal":"#;

/// A receipt's place in its chain, and all that an audit needs of it. It is read without unpacking the rest.
#[derive(Serialize, Deserialize)]
pub(crate) struct Seal {
    /// The name of the chain's first receipt.
    pub(crate) chain: Text,
    /// From 1.
    pub(crate) number: u64,
    /// The BLAKE3 hash of the file before it.
    pub(crate) previous: Option<String>,
    pub(crate) previous_started: Option<Timestamp>,
    pub(crate) summary: Summary,
}

/// A run in one store, without its lists.
#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) provenance: Provenance,
    pub(crate) run: Text,
    pub(crate) now: Timestamp,
    pub(crate) store: Text,
    pub(crate) path: Text,
    pub(crate) failed: bool,
    pub(crate) interrupted: bool,
    pub(crate) erasure_pending: bool,
    /// The holds in force, each with how many sessions it matches.
    pub(crate) holds: Vec<(Text, u64)>,
    pub(crate) totals: Totals,
}

/// The end of a chain. Without this record, nothing would show that its newest receipts were changed or removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tip {
    pub(crate) chain: Text,
    pub(crate) number: u64,
    pub(crate) hash: String,
    pub(crate) started: Timestamp,
    /// How many receipts there were. Any other count means that a run may have died before it moved the tip.
    files: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct TipFile {
    tip: Option<Tip>,
}

impl Summary {
    pub(crate) fn of(provenance: &Provenance, report: &Report) -> Self {
        let store = report.stores.first();
        let holds = store.iter().flat_map(|store| &store.holds);
        Self {
            provenance: provenance.clone(),
            run: report.run.as_deref().unwrap_or_default().into(),
            now: report.now,
            store: store.map(|store| store.name.clone()).unwrap_or_default(),
            path: store.map_or("", |store| &store.path).into(),
            failed: report.failed(),
            interrupted: report.interrupted,
            erasure_pending: report.has_pending_erasure(),
            holds: holds.map(|hold| (hold.name.clone(), hold.sessions)).collect(),
            totals: report.totals,
        }
    }
}

impl Seal {
    /// The seal of the receipt `name`, which follows `tip`.
    pub(super) fn after(tip: Option<Tip>, name: &str, summary: Summary) -> Self {
        let Some(Tip { chain, number, hash, started, .. }) = tip else {
            return Self { chain: name.into(), number: 1, previous: None, previous_started: None, summary };
        };
        Self { chain, number: number.saturating_add(1), previous: Some(hash), previous_started: Some(started), summary }
    }

    /// The seal in a receipt's file. Those of retain 0.1 have none.
    pub(crate) fn read(file: &[u8]) -> io::Result<Option<Self>> {
        // Input comes in small pieces, so that the blocks after the seal's are never unpacked.
        let mut json = BufReader::new(zstd::Decoder::with_buffer(BufReader::with_capacity(1024, file))?);
        let mut start = [0; SEAL_KEY.len()];
        json.read_exact(&mut start)?;
        if start != SEAL_KEY {
            return Ok(None);
        }
        Ok(Some(Self::deserialize(&mut serde_json::Deserializer::from_reader(json))?))
    }

    fn into_tip(self, hash: blake3::Hash, files: usize) -> Tip {
        let started = self.summary.provenance.started;
        Tip { chain: self.chain, number: self.number, hash: hash.to_string(), started, files }
    }
}

impl State {
    pub(crate) fn recorded_tip(&self) -> Result<Option<Tip>> {
        Ok(load::<TipFile>(self.site(), TIP_FILE)?.tip)
    }

    /// What the next receipt follows. Damage to the chain stops no run: it is for an audit to report.
    pub(super) fn tip(&self) -> Result<Option<Tip>> {
        let mut tip = self.recorded_tip().into_iter().flatten().next();
        let Some((folder, names)) = self.runs(EXTENSION)? else { return Ok(tip) };
        if tip.as_ref().is_some_and(|tip| tip.files == names.len()) {
            return Ok(tip);
        }
        for file in names.iter().flat_map(|name| read_bytes(&folder, name)) {
            if let Ok(Some(later)) = Seal::read(&file)
                && tip.as_ref().is_none_or(|tip| later.number > tip.number)
            {
                tip = Some(later.into_tip(blake3::hash(&file), names.len()));
            }
        }
        Ok(tip)
    }

    /// Records that the receipt with this seal and hash is the newest of `files`.
    pub(super) fn move_tip(&self, seal: Seal, hash: blake3::Hash, files: usize) -> Result<()> {
        let moved = TipFile { tip: Some(seal.into_tip(hash, files)) };
        // The next run finds the receipt all the same.
        save(&self.site().make_top()?, TIP_FILE, moved)
            .or_else(|error: Error| error.is_disk_full().then_some(()).ok_or(error))
    }
}
