//! Rows on their way back into one database.

use std::collections::BTreeSet;

use super::{Database, Footprint};
use crate::error::Result;
use crate::postgres;
use crate::rows::{Cell, Edit, RowsHeader};
use crate::sqlite;

pub(crate) struct Importer<'a> {
    database: &'a Database,
    staged: Staged<'a>,
}

enum Staged<'a> {
    Sqlite(sqlite::Importer<'a>),
    Postgres(postgres::Importer<'a>),
}

impl Database {
    /// Begins putting the rows of bundles back. `is_elsewhere` says that they come from another store.
    pub(crate) fn importer(&self, is_elsewhere: bool) -> Importer<'_> {
        let staged = match self {
            Self::Sqlite(database) => Staged::Sqlite(database.importer(is_elsewhere)),
            Self::Postgres(database) => Staged::Postgres(postgres::Importer::new(database)),
        };
        Importer { database: self, staged }
    }
}

impl<'a> Importer<'a> {
    pub(crate) fn database(&self) -> &'a Database {
        self.database
    }

    /// References to set again. Those that still cannot be set stay here.
    pub(crate) fn edits(&mut self) -> &mut Vec<Edit> {
        match &mut self.staged {
            Staged::Sqlite(staged) => &mut staged.edits,
            Staged::Postgres(staged) => &mut staged.edits,
        }
    }

    /// The `table` or `table.column` of values for which the schema no longer has a place.
    pub(crate) fn unplaced(&mut self) -> &mut BTreeSet<String> {
        match &mut self.staged {
            Staged::Sqlite(staged) => &mut staged.unplaced,
            Staged::Postgres(staged) => &mut staged.unplaced,
        }
    }

    /// Stages one row: its rowid, then the values of the header's columns.
    pub(crate) fn add(&mut self, header: &RowsHeader, cells: Vec<Cell>) -> Result<()> {
        match &mut self.staged {
            Staged::Sqlite(staged) => staged.add(header, cells),
            Staged::Postgres(staged) => staged.add(header, &cells),
        }
    }

    /// Stages one reference to set again.
    pub(crate) fn add_edit(&mut self, edit: Edit) {
        let table = self.database.schema.table(&edit.table);
        match edit.key.keys().chain(edit.was.keys()).find(|column| !table.is_some_and(|table| table.has(column))) {
            Some(column) => self.unplaced().extend([format!("{}.{column}", edit.table)]),
            None => self.edits().push(edit),
        }
    }

    /// Whether the database already has every staged row.
    pub(crate) fn is_back(&self) -> Result<bool> {
        match &self.staged {
            Staged::Sqlite(staged) => staged.is_back(),
            Staged::Postgres(staged) => staged.is_back(),
        }
    }

    /// Inserts the staged rows and sets references again, within a transaction. A conflict is an error. False where a
    /// row has changed on its way. With no agent waiting (`is_alone`), search indexes are written in large pieces.
    /// `found` is what the database has of these sessions now.
    pub(crate) fn insert(&mut self, is_alone: bool, found: &Footprint) -> Result<bool> {
        match &mut self.staged {
            Staged::Sqlite(staged) => {
                staged.insert(is_alone, matches!(found, Footprint::Sqlite(found) if found.nodes().next().is_some()))
            }
            Staged::Postgres(staged) => staged.insert(),
        }
    }

    /// Puts the staged rows under sessions that a writer has carried on after their removal. `None`, and nothing is
    /// changed, unless each of `ids` that is in the store is shown to follow on from them. False where a row has yielded.
    pub(crate) fn merge_if_continued(&mut self, ids: &[&str]) -> Result<Option<bool>> {
        match &mut self.staged {
            Staged::Postgres(staged) if staged.is_continued(ids)? => staged.merge().map(Some),
            _ => Ok(None),
        }
    }
}
