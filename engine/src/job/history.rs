//! What earlier runs have left: bundles and receipts.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use index_vec::{IndexVec, index_vec};
use schemars::JsonSchema;
use serde::Serialize;

use super::Job;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::plan::LocatedStore;
use crate::plan::trashed_families::{SessionLocation, TrashedFamilies};
use crate::report::TrashEntry;
use crate::session::{Inventory, Text};
use crate::state::State;
use crate::state::bundle::Manifest;
use crate::state::receipt::Receipt;
use crate::state::trash::BundleIdx;

/// The trash of one store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct StoreTrash {
    /// The name of its `store` line.
    pub name: Text,
    /// Its kind.
    pub kind: Text,
    /// Its database of sessions, or else its data directory.
    pub path: String,
    /// Its bundles, the oldest first.
    pub bundles: Vec<TrashEntry>,
    /// What could not be read.
    pub errors: Vec<String>,
}

/// The record of earlier runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Log {
    /// Their receipts, the newest first. Each has all its stores.
    pub runs: Vec<Receipt>,
    /// For each receipt that could not be read, its store's data directory and what is wrong.
    pub errors: Vec<(String, String)>,
}

impl Job {
    /// What is in each store's trash. No database is opened.
    pub fn trash(&self, host: &Host) -> Vec<StoreTrash> {
        let list = |located: &LocatedStore| {
            let (bundles, errors) =
                self.trash_of(located, host).unwrap_or_else(|error| (Vec::new(), vec![error.to_string()]));
            let store = located.blank_report();
            StoreTrash { name: store.name, kind: store.kind, path: store.path, bundles, errors }
        };
        self.found.stores.iter().map(list).collect()
    }

    pub(super) fn trash_of(&self, located: &LocatedStore, host: &Host) -> Result<(Vec<TrashEntry>, Vec<String>)> {
        let state = State::of(&located.store)?;
        let trash = state.trash()?;
        let holds = state.effective_holds(&self.policy.holds, |_| false, host)?.holds;
        let mut held_by: IndexVec<BundleIdx, _> = index_vec![None; trash.bundles.len()];
        if !holds.is_empty() {
            let store = state.store_state()?.name.unwrap_or_else(|| located.spec.name.clone());
            let empty = Inventory { store, kind: located.spec.kind.clone(), ..Inventory::default() };
            for (location, hold) in TrashedFamilies::new(&trash, &state.channel, &empty, []).held(&holds, host.now) {
                if let SessionLocation::Bundle(at) = location {
                    held_by[at] = Some(holds[hold].name.clone());
                }
            }
        }
        let entry = |(at, manifest): (BundleIdx, &Manifest)| TrashEntry {
            held_by: held_by[at].take(),
            purge: manifest.end_of_grace(host),
            ..trash.bundles[at].entry()
        };
        let bundles = trash.manifests_of(&state.channel).map(entry);
        Ok((bundles.collect(), trash.unreadable.iter().map(ToString::to_string).collect()))
    }

    /// The last `count` runs whose ids begin with `prefix`.
    pub fn log(&self, prefix: &str, count: usize) -> Result<Log> {
        let mut runs = BTreeMap::<_, Receipt>::new();
        let mut seen = BTreeSet::new();
        let mut errors = Vec::new();
        for located in self.found.stores.iter().filter(|located| seen.insert(&located.store.data)) {
            let mut ids = BTreeSet::new();
            for receipt in State::of(&located.store)?.receipts(|name| name.starts_with(prefix))? {
                let note = |error: Error| errors.push((located.store.data.display().to_string(), error.to_string()));
                let Ok(receipt) = receipt.map_err(note) else { continue };
                ids.insert(receipt.report.run.clone());
                if ids.len() > count {
                    break;
                }
                match runs.entry(receipt.report.run.clone()) {
                    Entry::Vacant(slot) => {
                        slot.insert(receipt);
                    }
                    Entry::Occupied(known) => {
                        let report = &mut known.into_mut().report;
                        report.totals = report.totals + receipt.report.totals;
                        report.interrupted |= receipt.report.interrupted;
                        report.stores.extend(receipt.report.stores);
                    }
                }
            }
        }
        Ok(Log { runs: runs.into_values().rev().take(count).collect(), errors })
    }
}
