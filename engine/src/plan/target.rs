//! A store together with what its `store` line says about it.

use std::path::PathBuf;

use jiff::Timestamp;

use crate::error::Result;
use crate::policy::StoreSpec;
use crate::report::StoreReport;
use crate::store::Store;
use crate::store::rows::{Access, Database};

/// A store, as one `store` line means it.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) store: Store,
    pub(crate) spec: StoreSpec,
    /// The line's `trash=`, resolved.
    pub(crate) trash: Option<PathBuf>,
}

impl Target {
    /// A report that says only which store it is about.
    pub(crate) fn blank_report(&self) -> StoreReport {
        let path = self.store.path().to_string_lossy().into_owned();
        StoreReport { name: self.spec.name.clone(), kind: self.spec.kind.clone(), path, ..StoreReport::default() }
    }

    /// Opens its databases to read. In WAL mode, where a reader is in nobody's way, all is read from one snapshot.
    pub(crate) fn snapshot(&self, now: Timestamp) -> Result<Vec<Database>> {
        let databases = self.store.open_databases(Access::Read, now)?;
        for Database { db, .. } in &databases {
            if db.is_wal()? {
                db.run("BEGIN")?;
            }
        }
        Ok(databases)
    }
}
