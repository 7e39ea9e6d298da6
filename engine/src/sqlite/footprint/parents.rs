//! The rows that belong to no session, and that a session's rows cannot exist without, such as that of its project.
//!
//! They stay in the database. A bundle has copies, for a database that lacks them. It also names each row that its own
//! refer to in vain, since a restore could not tell that from one which has gone since.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use rusqlite::{Params, params_from_iter};

use super::{Footprint, OwnerNumber, owned};
use crate::error::Result;
use crate::rows::{Cell, ROWS_FOLDER, RowsHeader, Sink};
use crate::sql::entries::json_line;
use crate::sqlite::Database;
use crate::sqlite::graph::{Edge, Referent};
use crate::sqlite::schema::{ForeignKey, OnDelete, Table, listed, qualified};

/// A row of a table, by the values of these columns.
type Reference<'a> = (&'a Table, Vec<String>, Vec<Cell<'static>>);

/// Finds the parent rows of one family after another.
pub(super) struct Parents<'a> {
    database: &'a Database,
    /// For each key from marked rows: the query for the values to look up, the table and the columns there.
    keys: Vec<(String, &'a Table, Vec<String>)>,
}

impl Database {
    /// The columns to set to NULL so that a row can exist without the target of `key`, if it can.
    pub(super) fn clearable<'k>(&'k self, table: &Table, key: &'k ForeignKey) -> Option<&'k [String]> {
        let mut optional = self.graph.optional_references();
        match optional.find(|(edge, _)| edge.table.name == table.name && edge.columns == key.columns) {
            Some((_, cleared)) => Some(cleared),
            None => (key.on_delete == OnDelete::SetNull).then_some(&key.columns),
        }
    }

    /// The foreign keys of `table` whose targets are in the schema, each with its parent.
    fn sound_keys_of<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = (&'a ForeignKey, &'a Table)> {
        let keys = table.foreign_keys.iter().filter_map(|key| Some((key, &**self.schema.table(&key.parent)?)));
        keys.filter(|(key, parent)| {
            let targets = key.targets(parent);
            targets.len() == key.columns.len() && targets.iter().all(|column| parent.has(column))
        })
    }

    /// Whether a bundle has the rows of `parent` that `key` leads to. A copy of another session's row would outlast that
    /// session's erasure.
    fn copies(&self, table: &Table, key: &ForeignKey, parent: &Table) -> bool {
        // A row that it can do without is copied only to tell whether its number has been used again.
        (parent.key_is_rowid || self.clearable(table, key).is_none()) && self.graph.position(&parent.name).is_none()
    }

    fn cells(&self, sql: &str, params: impl Params) -> Result<Vec<Vec<Cell<'static>>>> {
        let mut statement = self.db.connection.prepare_cached(sql)?;
        let width = statement.column_count();
        let rows = statement
            .query_map(params, |row| (0..width).map(|at| Ok(Cell::from(row.get_ref(at)?).into_owned())).collect())?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

/// The test that `key` leads from row `c` to no row of `parent`. The `+` leaves the comparison to the parent's types.
pub(super) fn lacks_row_sql(key: &ForeignKey, parent: &Table) -> String {
    let (ours, theirs) = (qualified("+c", &key.columns), qualified("p", &key.targets(parent)));
    format!("NOT EXISTS (SELECT 1 FROM {} p WHERE ({theirs}) = ({ours}))", parent.sql())
}

impl<'a> Parents<'a> {
    pub(super) fn new(footprint: &Footprint<'a>) -> Self {
        let database = footprint.database;
        let mut keys = Vec::new();
        for (node, from) in footprint.rows_of() {
            for (key, parent) in database.sound_keys_of(&node.table) {
                let (own, targets) = (qualified("c", &key.columns), key.targets(parent));
                let values = format!("SELECT DISTINCT {own} FROM {from}");
                let is_way_in = matches!(&node.claims[..], [Edge { columns, referent: Referent::Row { .. }, .. }] if *columns == key.columns);
                if database.copies(&node.table, key, parent) {
                    keys.push((values, parent, targets));
                } else if !is_way_in {
                    keys.push((
                        format!("SELECT * FROM ({values}) c WHERE {}", lacks_row_sql(key, parent)),
                        parent,
                        targets,
                    ));
                }
            }
        }
        Self { database, keys }
    }

    /// Hands `sink` the rows that those of `owners` need, and those that these need in turn.
    pub(super) fn copy(&self, owners: &Range<OwnerNumber>, sink: Sink) -> Result<()> {
        let mut waiting: Vec<Reference> = Vec::new();
        for (sql, table, columns) in &self.keys {
            let found = self.database.cells(sql, owned(owners))?;
            waiting.extend(found.into_iter().map(|values| (*table, columns.clone(), values)));
        }
        let (mut entries, mut seen) = (BTreeMap::<_, Vec<u8>>::new(), HashSet::new());
        while let Some(reference) = waiting.pop() {
            let (table, targets, values) = &reference;
            if values.contains(&Cell::Null) {
                continue;
            }
            let mut rows = self.read(&reference)?;
            let absent = rows.is_empty();
            rows.extend(absent.then(|| [&[Cell::Null], &values[..]].concat()));
            let entry = (&table.name, absent.then(|| targets.clone()));
            for row in rows {
                let mut line = Vec::new();
                json_line(&mut line, &row)?;
                if !seen.insert((entry.clone(), blake3::hash(&line))) {
                    continue;
                }
                let lines = entries.entry(entry.clone()).or_default();
                if lines.is_empty() {
                    json_line(lines, &self.header(table, entry.1.clone()))?;
                }
                lines.append(&mut line);
                if !absent {
                    waiting.extend(self.references_from(table, &row));
                }
            }
        }
        entries.values().zip(1..).try_for_each(|(lines, count): (_, u32)| {
            let name = format!("{ROWS_FOLDER}{}-parents-{count:04}.jsonl", self.database.name);
            sink(&name, lines.len() as u64, &mut &lines[..])
        })
    }

    /// Each row is its rowid and then its columns.
    fn read(&self, (table, columns, values): &Reference) -> Result<Vec<Vec<Cell<'static>>>> {
        let rowid = if table.has_rowid { table.rowid } else { "NULL" };
        let (all, slots) = (listed(&table.columns), vec!["?"; values.len()].join(", "));
        let sql = format!("SELECT {rowid}, {all} FROM {} WHERE ({}) = ({slots})", table.sql(), listed(columns));
        self.database.cells(&sql, params_from_iter(values))
    }

    fn references_from(&self, table: &'a Table, row: &[Cell<'static>]) -> Vec<Reference<'a>> {
        let value = |column: &String| {
            table.columns.iter().position(|own| own.eq_ignore_ascii_case(column)).map(|at| row[at + 1].clone())
        };
        let reference = |(key, parent): (&ForeignKey, &'a Table)| {
            Some((parent, key.targets(parent), key.columns.iter().map(value).collect::<Option<_>>()?))
        };
        let keys = self.database.sound_keys_of(table);
        keys.filter(|(key, parent)| self.database.copies(table, key, parent)).filter_map(reference).collect()
    }

    /// The header of whole rows, or of absent ones, of which only the `targets` of a key are known.
    fn header(&self, table: &Table, targets: Option<Vec<String>>) -> RowsHeader {
        let (database, absent) = (self.database.name.clone(), targets.is_some());
        let columns = targets.unwrap_or_else(|| table.columns.clone());
        RowsHeader { database, table: table.name.clone(), columns, key: Vec::new(), shared: true, parent: true, absent }
    }
}
