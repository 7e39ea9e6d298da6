//! Short questions to ask of a report.

use std::path::Path;

use retain_engine::Result;
use retain_engine::report::{Report, SessionReport, StoreReport};

/// The report on a policy's one store, which must have no error.
#[track_caller]
pub(crate) fn only(mut report: Report) -> StoreReport {
    assert_eq!(report.stores.len(), 1, "{:?}", report.notes);
    let store = report.stores.remove(0);
    assert_eq!(store.error, None, "{:?}", store.warnings);
    store
}

/// Why a run was refused, or failed in a store.
#[track_caller]
pub(crate) fn failure(outcome: Result<Report>) -> String {
    match outcome {
        Ok(report) => report.stores.into_iter().find_map(|store| store.error).expect("the run should fail"),
        Err(error) => error.to_string(),
    }
}

pub(crate) trait Check {
    /// The sessions that are trashed or deleted.
    fn gone(&self) -> Vec<&str>;
    fn session(&self, id: &str) -> &SessionReport;
    fn warning(&self, code: &str) -> Option<&str>;
    fn rows(&self, table: &str) -> u64;
    fn paths(&self) -> Vec<&Path>;
}

impl Check for StoreReport {
    fn gone(&self) -> Vec<&str> {
        self.sessions.iter().filter(|session| session.action.removes()).map(|session| &*session.id).collect()
    }

    #[track_caller]
    fn session(&self, id: &str) -> &SessionReport {
        self.sessions.iter().find(|session| *session.id == *id).expect("the session should be listed")
    }

    fn warning(&self, code: &str) -> Option<&str> {
        self.warnings.iter().find(|warning| warning.code.name() == code).map(|warning| &*warning.message)
    }

    fn paths(&self) -> Vec<&Path> {
        self.files.iter().map(|file| Path::new(&file.path)).collect()
    }

    fn rows(&self, table: &str) -> u64 {
        self.tables.iter().filter(|entry| entry.table == table).map(|entry| entry.rows).sum()
    }
}
