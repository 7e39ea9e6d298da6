//! Sets again the references that a removal has cleared in rows which stayed.

use rusqlite::params_from_iter;

use super::Importer;
use crate::error::{Error, Result};
use crate::rows::Edit;
use crate::sqlite::connection::{Verb, quoted};
use crate::sqlite::schema::{TableKind, joined, listed, same};
use crate::sqlite::triggers::Tripwire;

impl Importer<'_> {
    /// Undoes detaches of the same columns, with triggers held to upkeep. Gives those that must wait.
    pub(super) fn set_all_again(&self, edits: &[Edit]) -> Result<Vec<Edit>> {
        let database = self.database;
        let columns: Vec<_> = edits[0].was.keys().map(String::as_str).collect();
        let mut wires = Vec::new();
        if let Some(own) = database.schema.table(&edits[0].table).filter(|own| columns.iter().all(|it| own.stores(it)))
        {
            let set = joined(columns.iter().map(|column| format!("{} = NULL", quoted(column))), ", ");
            for (table, verb) in
                database.side_effects(&database.triggers(own, &format!("UPDATE {} SET {set}", own.sql()))?)
            {
                if table.kind != TableKind::Ordinary {
                    return Err(Error::Conflict(format!("a trigger would also change `{}`", table.name)));
                } else if table.name == own.name && verb == Verb::Update {
                    wires.extend(Tripwire::skip_other_columns(table, &columns, "1"));
                } else {
                    wires.push(Tripwire::skip(verb.sql(), table, "1"));
                }
            }
        }
        Tripwire::around(&database.db, &wires, || {
            let mut pending = Vec::new();
            for edit in edits {
                pending.extend((!self.set_again(edit)?).then(|| edit.clone()));
            }
            Ok(pending)
        })
    }

    /// Undoes a detach. False while its row or its target is absent; a reference that the agent has set since stays.
    fn set_again(&self, edit: &Edit) -> Result<bool> {
        let (db, schema) = (&self.database.db, &self.database.schema);
        let names = || edit.key.keys().chain(edit.was.keys());
        let Some(table) = schema.table(&edit.table).filter(|table| names().all(|column| table.has(column))) else {
            return Ok(true);
        };
        let slot = |column: &str| {
            names().enumerate().filter(|(_, name)| same(name, column)).last().map(|(at, _)| format!("?{}", at + 1))
        };
        let equal = |column: &String| format!("{} = {}", quoted(column), slot(column).unwrap_or_default());
        // A part of the row's key may be among what was cleared.
        let as_left = |column: &String| {
            let value = slot(column).filter(|_| !edit.was.contains_key(column));
            format!("{} IS {}", quoted(column), value.as_deref().unwrap_or("NULL"))
        };
        let row = joined(edit.key.keys().map(as_left), " AND ");
        let mut present = vec![format!("EXISTS (SELECT 1 FROM {} WHERE {row})", table.sql())];
        for key in &table.foreign_keys {
            if key.columns.iter().all(|column| edit.was.contains_key(column))
                && let Some(parent) = schema.table(&key.parent)
            {
                let targets = listed(&key.targets(parent));
                let values = joined(key.columns.iter().filter_map(|column| slot(column)), ", ");
                present.push(format!("EXISTS (SELECT 1 FROM {} WHERE ({targets}) = ({values}))", parent.sql()));
            }
        }
        let values = || params_from_iter(edit.key.values().chain(edit.was.values()));
        // The last slot is named so that the statement takes every value.
        let test = format!("SELECT {}, ?{}", present.join(" AND "), names().count());
        if !db.connection.prepare_cached(&test)?.query_row(values(), |row| row.get(0))? {
            return Ok(false);
        }
        let set = joined(edit.was.keys().map(equal), ", ");
        // Another detach of the same row may have set a part again.
        let is_unset = |column: &String| format!("({} IS NULL OR {})", quoted(column), equal(column));
        let unset = joined(edit.was.keys().map(is_unset), " AND ");
        let update = format!("UPDATE OR IGNORE {} SET {set} WHERE {row} AND {unset}", table.sql());
        if db.connection.prepare_cached(&update)?.execute(values())? > 0 {
            return Ok(true);
        }
        // A constraint is in the way if the reference is still unset.
        let is_set =
            format!("SELECT NOT EXISTS (SELECT 1 FROM {} WHERE {row} AND {unset}), ?{}", table.sql(), names().count());
        Ok(db.connection.prepare_cached(&is_set)?.query_row(values(), |row| row.get(0))?)
    }
}
