//! Deletes the rows of a footprint, if they are exactly those that were measured.

use super::{Footprint, STAMP, Versions};
use crate::error::{Error, Result};
use crate::postgres::proof::Changes;
use crate::postgres::text::quoted;
use crate::sql::CHANGED;
use crate::sql::schema::joined;

impl Footprint<'_> {
    /// Removes its rows, in a transaction that has locked its sessions. They were [measured](Self::measure), and perhaps
    /// bundled, in an earlier one. An [`Error::SideEffect`] says that they have changed since, or that the schema would
    /// make this do more or less than that.
    pub(crate) fn remove(&self) -> Result<()> {
        let database = self.database;
        let now = Self::of_ids(database, self.ids.clone(), self.takes_orphans, self.erased.clone())?;
        if (&now.keys, &now.parents) != (&self.keys, &self.parents) || !now.blocked()?.is_empty() {
            return Err(changed());
        }
        database.prove(|| self.delete(self.clear_references()?))?;
        // With no row to lock, nothing has kept a writer from adding to a session meanwhile.
        if database.layout.query.is_some() {
            database.await_writers()?;
            for (_, table, selection) in self.selections() {
                if database.connection.value(&format!("EXISTS (SELECT FROM {})", selection.in_table(&table.sql)))? {
                    return Err(changed());
                }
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

    /// One statement deletes from every table, so keys are checked and triggers run when all of it has gone.
    fn delete(&self, mut changes: Changes) -> Result<Changes> {
        let (mut deletes, mut sums) = (Vec::new(), Vec::new());
        for (nth, (at, table, selection)) in self.selections().enumerate() {
            let delete = format!("DELETE FROM {} c USING {} WHERE {}", table.sql, selection.marks, selection.condition);
            deletes.push(format!("gone{nth} AS ({delete} RETURNING {STAMP} AS stamp)"));
            sums.push(format!("SELECT {at}::int8, count(*), coalesce(sum(stamp), 0)::int8 FROM gone{nth}"));
        }
        let mut gone = vec![Versions::default(); self.nodes.len()];
        if !deletes.is_empty() {
            let sql = format!("WITH {} {}", deletes.join(", "), sums.join(" UNION ALL "));
            self.database.connection.each(&sql, &[], |row| {
                gone[row.try_get::<_, i64>(0)? as usize].add(row.try_get(1)?, row.try_get(2)?);
                Ok(())
            })?;
        }
        let measured = self.measured.get().expect("a footprint is measured before it is removed");
        for ((node, gone), measured) in self.database.graph.nodes.iter().zip(gone).zip(measured) {
            let table = self.database.relation(&node.table);
            if gone.rows < measured.rows && table.has_triggers {
                let why =
                    format!("a trigger keeps rows of `{}`, or they have changed since they were planned", table.name);
                return Err(Error::SideEffect(why));
            } else if gone != *measured {
                return Err(changed());
            }
            changes = changes.deleting(table, gone.rows);
        }
        Ok(changes)
    }
}

fn changed() -> Error {
    Error::SideEffect(CHANGED.to_owned())
}
