//! A store together with what its `store` line says about it.

use std::path::PathBuf;

use crate::policy::StoreSpec;
use crate::report::StoreReport;
use crate::store::Store;

/// A store, as one `store` line means it.
#[derive(Clone)]
pub(crate) struct LocatedStore {
    pub(crate) store: Store,
    pub(crate) spec: StoreSpec,
    /// The line's `trash=`, resolved.
    pub(crate) trash: Option<PathBuf>,
    /// The folder in its `backup=`, resolved.
    pub(crate) backups: Option<PathBuf>,
}

impl LocatedStore {
    /// A report that says only which store it is about.
    pub(crate) fn blank_report(&self) -> StoreReport {
        let path = self.store.path().to_string_lossy().into_owned();
        StoreReport { name: self.spec.name.clone(), kind: self.spec.kind.clone(), path, ..StoreReport::default() }
    }
}
