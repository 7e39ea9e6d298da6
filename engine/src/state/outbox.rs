//! The receipts of a data directory as files: to be audited, or delivered.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::chain::{Seal, Tip};
use super::receipt::{EXTENSION, read_bytes};
use super::{RUNS, State, load, save};
use crate::error::{IoContext, Result};
use crate::fs::platform;

const DELIVERED_FILE: &str = "delivered.json";
/// How many digits of a receipt's hash are in the key of its copy.
const DIGITS: usize = 32;

/// The receipts of one data directory.
pub struct Outbox {
    state: State,
    names: Vec<String>,
}

/// For each destination, the receipts that have arrived there.
#[derive(Default, Serialize, Deserialize)]
struct Delivered {
    destinations: BTreeMap<String, BTreeSet<String>>,
}

impl Outbox {
    pub(crate) fn of(state: State) -> Result<Self> {
        let names = state.runs(EXTENSION)?.map(|(_, names)| names).unwrap_or_default();
        Ok(Self { state, names })
    }

    /// The folder that has the receipts.
    pub fn folder(&self) -> PathBuf {
        self.state.runs_path()
    }

    /// The names of their files, the oldest first.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The content of one.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let folder = self.state.site().child(RUNS)?.ok_or(ErrorKind::NotFound).io_context("open", self.folder())?;
        read_bytes(&folder, name)
    }

    /// Where the store says that its chain ends.
    pub fn tip(&self) -> Result<Option<Tip>> {
        self.state.recorded_tip()
    }

    /// The names of those that are not known to have arrived at `destination`, the oldest first.
    pub fn waiting_for(&self, destination: &str) -> Vec<&str> {
        let arrived = self.delivered().destinations.remove(destination).unwrap_or_default();
        self.names.iter().filter(|name| !arrived.contains(*name)).map(String::as_str).collect()
    }

    /// Records that these have arrived. It needs no lock: a receipt that is sent twice is stored once.
    pub fn mark_delivered(&self, destination: &str, names: &[&str]) -> Result<()> {
        let mut delivered = self.delivered();
        let arrived = delivered.destinations.entry(destination.to_owned()).or_default();
        arrived.extend(names.iter().map(|name| (*name).to_owned()));
        save(&self.state.site().make_top()?, DELIVERED_FILE, delivered)
    }

    /// A record that is damaged only means that all are sent again.
    fn delivered(&self) -> Delivered {
        load(self.state.site(), DELIVERED_FILE).unwrap_or_else(|_| Delivered::default())
    }

    /// Where the copy of a receipt goes: `HOST/CHAIN/NAME.HASH.json.zst`. No two contents have one key.
    pub fn key(name: &str, file: &[u8]) -> String {
        let (host, chain) = match Seal::read(file) {
            Ok(Some(seal)) => (seal.summary.provenance.host, seal.chain),
            Ok(None) | Err(_) => (platform::host_name(), "unchained".into()),
        };
        let [host, chain, name] = [&host, &*chain, name.trim_end_matches(EXTENSION)].map(plain_name);
        format!("{host}/{chain}/{name}.{}{EXTENSION}", &blake3::hash(file).to_hex()[..DIGITS])
    }

    /// The digits of a hash in a [key](Self::key).
    pub(crate) fn hash_in(key: &str) -> Option<&str> {
        let (_, digits) = key.strip_suffix(EXTENSION)?.rsplit_once('.')?;
        (digits.len() == DIGITS && digits.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(digits)
    }

    /// Whether a file or a key of this name is a receipt's.
    pub fn is_receipt(name: &str) -> bool {
        name.ends_with(EXTENSION)
    }
}

/// A name that is safe in a path and in a URL. The store's owner can write anything into a receipt.
fn plain_name(text: &str) -> String {
    let is_plain = |(at, c): (usize, char)| c.is_ascii_alphanumeric() || c == '-' || (c == '.' && at > 0);
    let name: String = text.char_indices().take(100).map(|it| if is_plain(it) { it.1 } else { '_' }).collect();
    if name.is_empty() { "_".to_owned() } else { name }
}

#[cfg(test)]
mod tests {
    use super::plain_name;

    #[test]
    fn a_name_cannot_leave_its_folder() {
        assert_eq!(["../x", "", "gw-1.example"].map(plain_name), ["_._x", "_", "gw-1.example"]);
    }
}
