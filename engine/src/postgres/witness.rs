//! Guards sessions that have no row to lock against a writer that read one just before it was removed.
//!
//! A read leaves no trace, and the write that follows it succeeds: the session is then back without its past. So a second
//! connection keeps a snapshot from before the removal, in which that past can still be read and put back.

use super::connect::APPLICATION;
use super::{Database, Exporter, Footprint, Importer};
use crate::error::Result;
use crate::rows::Size;
use crate::sql::OwnerNumber;

pub(crate) struct Witness<'a> {
    now: &'a Database,
    before: Database,
}

impl Database {
    /// `None` where each session has a row that its writers lock.
    pub(crate) fn witness(&self) -> Result<Option<Witness<'_>>> {
        self.layout.query.as_ref().map(|_| Ok(Witness { now: self, before: self.snapshot_apart()? })).transpose()
    }
}

impl<'a> Witness<'a> {
    /// Whether anyone else is connected to the database, and so may be about to write. A pooler hides its clients,
    /// and shows itself by setting the application's name after it has connected.
    pub(crate) fn has_company(&self) -> Result<bool> {
        self.now.connection.value(&format!(
            "EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL
             AND pid <> pg_backend_pid() AND application_name IS DISTINCT FROM '{APPLICATION}')
             OR (SELECT source <> 'client' FROM pg_settings WHERE name = 'application_name')"
        ))
    }

    /// For each of these removed sessions, whether it has been carried on: it has rows again, and is no new session
    /// that only has the same id.
    pub(crate) fn have_returned(&self, ids: &[&str]) -> Result<Vec<bool>> {
        let mut sizes = vec![Size::default(); ids.len()];
        Footprint::new(self.now, (0..).zip(ids.iter().copied()), false, &[])?.measure(&mut sizes)?;
        let is_continued = |id| Ok(self.now.layout.follows.is_none() || self.past_of(&[id])?.0.is_continued(&[id])?);
        ids.iter().zip(sizes).map(|(id, size)| if size.rows > 0 { is_continued(*id) } else { Ok(false) }).collect()
    }

    /// Stages the rows that these sessions had, to be [merged](Importer::merge) with those that they have, and gives the
    /// size of those of each table.
    pub(crate) fn past_of(&self, ids: &[&str]) -> Result<(Importer<'a>, Vec<(String, Size)>)> {
        const ALL: std::ops::Range<OwnerNumber> = 0..1;
        let footprint = Footprint::new(&self.before, ids.iter().map(|id| (ALL.start, *id)), false, &[])?;
        let exporter = Exporter::new(&footprint)?;
        let mut importer = Importer::new(self.now);
        exporter.each_row(&ALL, |header, cells| importer.add(header, cells))?;
        importer.edits = exporter.edits(&ALL)?;
        Ok((importer, footprint.tables(&footprint.measure(&mut [])?).collect()))
    }
}
