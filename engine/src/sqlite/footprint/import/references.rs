//! Foreign keys of restored rows, whose targets may have gone while the rows were in the trash.

use super::{Importer, OLD_ROWID, Staged};
use crate::error::{Error, Result};
use crate::rows::Edit;
use crate::sqlite::connection::quoted;
use crate::sqlite::footprint::parents::lacks_row_sql;
use crate::sqlite::schema::{ForeignKey, Table, joined, listed, qualified};

/// A foreign key of some staged rows.
struct Reference<'a> {
    staged: &'a Staged,
    key: &'a ForeignKey,
    parent: &'a Table,
    /// The columns to set to NULL so that a row can exist without its target, if it can.
    cleared: Option<&'a [String]>,
}

impl Importer<'_> {
    fn references(&self) -> impl Iterator<Item = Reference<'_>> {
        let database = self.database;
        let keys = self.tables.iter().flat_map(|staged| staged.table.foreign_keys.iter().map(move |key| (staged, key)));
        keys.filter(|(staged, key)| staged.has_all(&key.columns)).filter_map(move |(staged, key)| {
            let cleared = database.clearable(&staged.table, key).or(database.graph.nullable(&staged.table, key));
            Some(Reference { staged, key, parent: database.schema.table(&key.parent)?, cleared })
        })
    }

    /// Clears each reference that can be NULL and whose target is not back yet. Gives the edits that set them again.
    pub(super) fn loosen_references(&self) -> Result<Vec<Edit>> {
        let (db, mut edits) = (&self.database.db, Vec::new());
        for reference in self.references() {
            let Reference { staged, parent, cleared, .. } = reference;
            let Some(cleared) = cleared else { continue };
            let (table, from) = (&staged.table, format!("{} AS c", staged.name));
            let missing = self.lacks_target_sql(&reference);
            if !self.has_rows(&format!("{from} WHERE {missing}"))? {
                continue;
            }
            // No bundle brings back a row that is no session's, so the next one with its number would be another.
            if !parent.key_is_rowid || self.database.graph.position(&parent.name).is_some() {
                let identity = if table.primary_key.is_empty() {
                    // An edit must name the rowid that its row is going to have.
                    self.avoid_taken_rowids(staged)?;
                    OLD_ROWID.to_owned()
                } else {
                    listed(&table.primary_key)
                };
                let select = format!("SELECT {identity}, {} FROM {from} WHERE {missing}", listed(cleared));
                edits.extend(db.all(&select, |row| Edit::from_row(&self.database.name, table, cleared, row))?);
            }
            let set = joined(cleared.iter().map(|column| format!("{} = NULL", quoted(column))), ", ");
            db.run(&format!("UPDATE {from} SET {set} WHERE {missing}"))?;
        }
        Ok(edits)
    }

    /// Refuses rows that cannot exist without a target that has gone. It comes after the inserts, since only the real
    /// tables compare by the types and the collations of their keys.
    pub(super) fn expect_targets(&self) -> Result<()> {
        for reference in self.references().filter(|reference| reference.cleared.is_none()) {
            if self.has_rows(&format!("{} AS c WHERE {}", reference.staged.name, self.lacks_target_sql(&reference)))? {
                return Err(Error::Conflict(format!(
                    "its rows in `{}` need a row of `{}` that is gone; if another bundle has it, restore that first",
                    reference.staged.table.name, reference.parent.name
                )));
            }
        }
        Ok(())
    }

    /// The test that a row `c` refers to a row that has gone since, and is not staged.
    fn lacks_target_sql(&self, Reference { key, parent, .. }: &Reference) -> String {
        let targets = key.targets(parent);
        let mut tests: Vec<_> = key.columns.iter().map(|column| format!("c.{} IS NOT NULL", quoted(column))).collect();
        tests.push(lacks_row_sql(key, parent));
        let known = self.tables.iter().chain(&self.absent);
        for staged in known.filter(|staged| staged.table.name == parent.name && staged.has_all(&targets)) {
            let ours = qualified("c", &key.columns);
            tests.push(format!("({ours}) IN (SELECT {} FROM {}) IS NOT TRUE", listed(&targets), staged.name));
        }
        tests.join(" AND ")
    }
}
