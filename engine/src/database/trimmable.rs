//! The rows that sessions which stay can do without.

use super::Database;
use crate::error::Result;
use crate::postgres;
use crate::rows::Size;
use crate::sql::OwnerNumber;
use crate::sql::trims::TrimmedTable;
use crate::sqlite;

/// The tables that the layout's `trim` lines name. SQLite takes their rows one at a time, and PostgreSQL a session at a time.
pub(crate) enum Trimmable<'a> {
    Sqlite(sqlite::Trimmable<'a>),
    Postgres(postgres::Trimmable<'a>),
}

impl Database {
    /// `None` also where the schema makes trimming unsafe.
    pub(crate) fn trimmable(&self) -> Option<Trimmable<'_>> {
        match self {
            Self::Sqlite(database) => database.trimmable().map(Trimmable::Sqlite),
            Self::Postgres(database) => database.trimmable().map(Trimmable::Postgres),
        }
    }
}

impl<'a> Trimmable<'a> {
    fn tables(&self) -> &'a [TrimmedTable] {
        either!(self, it => it.tables)
    }

    /// Those of its tables whose rows go with no loss.
    pub(crate) fn redundant_tables(&self) -> Vec<String> {
        let lossless = self.tables().iter().filter(|trimmed| trimmed.loses.is_none());
        lossless.map(|trimmed| trimmed.table.name.clone()).collect()
    }

    /// What a trimmed session can no longer do, in the layout's words. A lossless trim has none.
    pub(crate) fn losses(&self) -> Vec<&'a str> {
        let mut losses: Vec<_> = self.tables().iter().filter_map(|trimmed| trimmed.loses.as_deref()).collect();
        losses.dedup();
        losses
    }

    /// Chooses the sessions that all else is about.
    pub(crate) fn select<'s>(&self, sessions: impl IntoIterator<Item = (OwnerNumber, &'s str)>) -> Result<()> {
        match self {
            Self::Sqlite(trimmable) => trimmable.select(sessions)?,
            Self::Postgres(trimmable) => trimmable.select(sessions),
        }
        Ok(())
    }

    /// Tells `visit` what each of the chosen sessions would lose from each table, by its label.
    pub(crate) fn measure(&self, visit: impl FnMut(OwnerNumber, &str, Size)) -> Result<()> {
        either!(self, it => it.measure(visit))
    }
}
