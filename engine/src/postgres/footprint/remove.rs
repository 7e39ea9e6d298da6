//! Deletes the rows of a footprint, and proves that they were all that changed.

use super::Footprint;
use super::marks::Selection;
use crate::error::{Error, Result};
use crate::postgres::catalog::Relation;
use crate::postgres::proof::Changes;
use crate::postgres::text::quoted;
use crate::rows::Size;
use crate::sql::CHANGED;
use crate::sql::schema::joined;

impl Footprint<'_> {
    /// Removes its rows, in a transaction that has locked its sessions, and gives what [`Self::measure`] would have. If it
    /// was measured, and so perhaps bundled, they must be exactly those rows. An [`Error::SideEffect`] says that they have
    /// changed, or that the schema would make this do more or less.
    pub(crate) fn remove(&self, owners: &mut [Size]) -> Result<Vec<Size>> {
        let database = self.database;
        let now = Self::of_ids(database, self.ids.clone(), self.takes_orphans, self.erased.clone())?;
        if (&now.keys, &now.parents) != (&self.keys, &self.parents) || !now.blocked()?.is_empty() {
            return Err(changed());
        }
        let delete = |table: &Relation, Selection { marks, condition }: &Selection, list: &str| {
            format!("DELETE FROM {} c USING {marks} WHERE {condition} RETURNING {list}", table.sql)
        };
        let mut gone = Default::default();
        database.prove(|| {
            let changes = self.clear_references()?;
            // One statement deletes from every table, so keys are checked and triggers run when all of it has gone.
            gone = self.sum(delete, owners)?;
            let tables = database.graph.nodes.iter().map(|node| database.relation(&node.table)).zip(&gone.0);
            Ok(tables.fold(changes, |changes, (table, size)| changes.deleting(table, size.rows)))
        })?;
        self.expect_none_left()?;
        let (tables, versions) = gone;
        if self.measured.get().is_some_and(|measured| *measured != versions) { Err(changed()) } else { Ok(tables) }
    }

    /// A trigger can keep a row. And with no row to lock, nothing has kept a writer from adding one meanwhile.
    fn expect_none_left(&self) -> Result<()> {
        let (database, is_unlocked) = (self.database, self.database.layout.query.is_some());
        if is_unlocked {
            database.await_writers()?;
        }
        for (_, table, selection) in self.selections().filter(|(_, table, _)| is_unlocked || table.has_triggers) {
            if database.connection.value(&format!("EXISTS (SELECT FROM {})", selection.in_table(&table.sql)))? {
                let kept =
                    || Error::SideEffect(format!("a trigger keeps rows of `{}`, or new ones have come", table.name));
                return Err(if table.has_triggers { kept() } else { changed() });
            }
        }
        Ok(())
    }

    fn clear_references(&self) -> Result<Changes> {
        let mut changes = Changes::default();
        for (detach, found) in self.database.graph.detaches.iter().zip(&self.detaches) {
            let Some(selection) = self.staying_referrers(&detach.edge)? else { continue };
            let table = self.database.relation(&detach.edge.table);
            let columns = table.columns_named(&detach.cleared)?;
            let nulls = joined(columns.iter().map(|column| format!("{} = NULL", quoted(&column.name))), ", ");
            let sql =
                format!("UPDATE {} c SET {nulls} FROM {} WHERE {}", table.sql, selection.marks, selection.condition);
            let rows = self.database.connection.change(&sql, &[])?;
            if rows != found.as_ref().map_or(0, |(_, rows)| *rows) {
                return Err(changed());
            }
            changes = changes.updating(table, rows);
        }
        Ok(changes)
    }
}

fn changed() -> Error {
    Error::SideEffect(CHANGED.to_owned())
}
