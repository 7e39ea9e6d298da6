//! What earlier runs have left: bundles and receipts.

use std::collections::{BTreeMap, BTreeSet};

use index_vec::{IndexVec, index_vec};
use schemars::JsonSchema;
use serde::Serialize;

use super::Job;
use crate::error::Result;
use crate::host::Host;
use crate::plan::LocatedStore;
use crate::plan::moved_projects;
use crate::plan::trashed_families::{SessionLocation, TrashedFamilies};
use crate::policy::Destination;
use crate::report::{StoreReport, TrashEntry};
use crate::review::Evidence;
use crate::session::{Inventory, Text};
use crate::state::State;
use crate::state::bundle::Manifest;
use crate::state::outbox::Outbox;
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
        let unread = |StoreReport { name, kind, path, error, .. }| StoreTrash {
            name,
            kind,
            path,
            bundles: Vec::new(),
            errors: Vec::from_iter(error),
        };
        self.found.stores.iter().map(list).chain(self.unreachable_stores().map(unread)).collect()
    }

    pub(super) fn trash_of(&self, located: &LocatedStore, host: &Host) -> Result<(Vec<TrashEntry>, Vec<String>)> {
        let state = State::of(&located.store)?;
        let mut trash = state.trash()?;
        let holds = state.effective_holds(&self.policy.holds, |_| false, host)?.holds;
        let mut held_by: IndexVec<BundleIdx, _> = index_vec![None; trash.bundles.len()];
        if !holds.is_empty() {
            let stored = state.store_state()?;
            let sessions = trash.bundles.iter_mut().flat_map(|bundle| &mut bundle.manifest.sessions);
            moved_projects::follow(sessions, &stored.moved_projects);
            let store = stored.name.unwrap_or_else(|| located.spec.name.clone());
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
        let mut errors = Vec::new();
        let runs = self.runs(prefix, |store, error| errors.push((store, error)))?.take(count).collect();
        Ok(Log { runs, errors })
    }

    /// The runs whose ids begin with `prefix`, the newest first. Each is read when it is reached.
    /// `unreadable` is told of each receipt that cannot be read, as in [`Log::errors`].
    pub fn runs(
        &self,
        prefix: &str,
        mut unreadable: impl FnMut(String, String),
    ) -> Result<impl Iterator<Item = Receipt>> {
        let mut by_run = BTreeMap::<_, Vec<_>>::new();
        for located in self.data_directories() {
            for file in State::of(&located.store)?.receipt_files(|name| name.starts_with(prefix))? {
                by_run.entry(file.run().to_owned()).or_default().push((&located.store.data, file));
            }
        }
        Ok(by_run.into_values().rev().filter_map(move |files| {
            let receipts = files.iter().filter_map(|(data, file)| {
                file.read().map_err(|error| unreadable(data.display().to_string(), error.to_string())).ok()
            });
            receipts.reduce(|mut run, Receipt { report, .. }| {
                run.report.totals = run.report.totals + report.totals;
                run.report.interrupted |= report.interrupted;
                run.report.stores.extend(report.stores);
                run
            })
        }))
    }

    /// The receipts of each data directory.
    pub fn outboxes(&self) -> impl Iterator<Item = Result<Outbox>> {
        self.data_directories().map(|located| Outbox::of(State::of(&located.store)?))
    }

    /// Adds the stores' own receipts to an audit. A store that cannot be reached fails it.
    pub fn gather_receipts(&self, evidence: &Evidence) {
        for (located, outbox) in self.data_directories().zip(self.outboxes()) {
            match outbox {
                Ok(outbox) => evidence.add_outbox(&outbox),
                Err(error) => evidence.add_unreadable(&located.store.data.to_string_lossy(), &error),
            }
        }
        for store in self.unreachable_stores() {
            evidence.add_unreadable(&store.path, &store.error.unwrap_or_default());
        }
    }

    /// Where its policy has receipts delivered.
    pub fn destinations(&self) -> &[Destination] {
        &self.destinations
    }

    /// The first store in each data directory.
    fn data_directories(&self) -> impl Iterator<Item = &LocatedStore> {
        let mut seen = BTreeSet::new();
        self.found.stores.iter().filter(move |located| seen.insert(&located.store.data))
    }
}
