//! Puts rows back: first into temporary tables, with no lock held, and then a table at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use rusqlite::{ErrorCode, params_from_iter};

use super::Database;
use super::copy::{Cell, Edit, RowsHeader};
use super::graph::Target;
use super::remove::flush_indexes;
use crate::error::{Error, Result};
use crate::store::schema::{ForeignKey, OnDelete, ROWID, Table, joined, listed, qualified, same};
use crate::store::sqlite::quoted;

/// The column of a staging table that holds a row's old rowid.
const OLD_ROWID: &str = "retain_rowid";

/// Rows on their way back into one database.
pub(crate) struct Stage<'a> {
    database: &'a Database,
    tables: Vec<Staged>,
    /// References to set again. Those that still cannot be set stay here.
    pub(crate) edits: Vec<Edit>,
    /// The `table` or `table.column` of values for which the schema no longer has a place.
    pub(crate) homeless: BTreeSet<String>,
}

struct Staged {
    header: RowsHeader,
    table: Arc<Table>,
    /// The temporary table.
    name: String,
    /// The columns that both the bundle and the table have.
    columns: Vec<String>,
}

impl<'a> Stage<'a> {
    pub(crate) fn new(database: &'a Database) -> Self {
        Self { database, tables: Vec::new(), edits: Vec::new(), homeless: BTreeSet::new() }
    }

    pub(crate) fn database(&self) -> &'a Database {
        self.database
    }

    /// Stages one row: its rowid, then the values of the header's columns.
    pub(crate) fn add(&mut self, header: &RowsHeader, cells: &[Cell]) -> Result<()> {
        let Some(table) = self.database.schema.table(&header.table) else {
            self.homeless.insert(header.table.clone());
            return Ok(());
        };
        let db = &self.database.db;
        let at = self.tables.iter().position(|staged| staged.header == *header).unwrap_or(self.tables.len());
        if at == self.tables.len() {
            let name = format!("temp.retain_stage_{at}");
            db.run(&format!(
                "DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({OLD_ROWID}, {})",
                listed(&header.columns)
            ))?;
            let columns = header.columns.iter().filter(|column| table.has(column)).cloned().collect();
            self.tables.push(Staged { header: header.clone(), table: Arc::clone(table), name, columns });
        }
        let staged = &self.tables[at];
        if staged.columns.len() < header.columns.len() {
            let lost = header
                .columns
                .iter()
                .zip(cells.iter().skip(1))
                .filter(|(column, cell)| !table.has(column) && **cell != Cell::Null);
            self.homeless.extend(lost.map(|(column, _)| format!("{}.{column}", table.name)));
        }
        let insert = format!("INSERT INTO {} VALUES (?{})", staged.name, ", ?".repeat(header.columns.len()));
        db.connection.prepare_cached(&insert)?.execute(params_from_iter(cells))?;
        Ok(())
    }

    /// Whether the database already has every staged row, apart from any numbers that a restore changes.
    pub(crate) fn is_back(&self) -> Result<bool> {
        let Database { db, schema, .. } = self.database;
        for Staged { table, name, columns, .. } in self.tables.iter().filter(|staged| !staged.header.shared) {
            let is_number = |column: &String| {
                let mut keys = table.foreign_keys.iter().filter(|key| key.is_on(column));
                (table.key_is_rowid && same(column, &table.primary_key[0]))
                    || keys.any(|key| schema.table(&key.parent).is_some_and(|parent| parent.key_is_rowid))
            };
            let tests = columns.iter().filter(|column| !is_number(column));
            let tests = tests.map(|column| format!("c.{0} IS s.{0}", quoted(column))).chain(["1".to_owned()]);
            let twin = format!("SELECT 1 FROM {} c WHERE {}", table.sql(), joined(tests, " AND "));
            if db.value(&format!("SELECT EXISTS (SELECT 1 FROM {name} s WHERE NOT EXISTS ({twin}))"))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Inserts the staged rows and sets references again. The write lock must be held; a conflict is an error.
    pub(crate) fn insert(&mut self) -> Result<()> {
        let (db, graph) = (&self.database.db, &self.database.graph);
        self.tables.sort_by_key(|staged| graph.position(&staged.table.name).unwrap_or(usize::MAX));
        for at in 0..self.tables.len() {
            self.renumber_if_taken(at)?;
        }
        let mut loose = Vec::new();
        for staged in &self.tables {
            for key in
                staged.table.foreign_keys.iter().filter(|key| key.columns.iter().all(|column| staged.has(column)))
            {
                self.settle_missing_parents(staged, key, &mut loose)?;
            }
        }
        self.edits.append(&mut loose);
        for staged in &self.tables {
            self.with_upkeep_only(staged, || self.insert_table(staged)).map_err(|error| match error {
                Error::Sqlite(cause) if cause.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                    Error::Invalid(format!("a row that is there now is in the way ({cause})"))
                }
                other => other,
            })?;
        }
        for edit in std::mem::take(&mut self.edits) {
            if !self.set_again(&edit)? {
                self.edits.push(edit);
            }
        }
        flush_indexes(db)
    }

    /// Moves a table's numbered rows past the last one when the agent has used their numbers again. Their order stays.
    fn renumber_if_taken(&mut self, at: usize) -> Result<()> {
        let (db, Staged { table, name, header, .. }) = (&self.database.db, &self.tables[at]);
        let names_sessions = self.database.graph.edges().any(|edge| {
            edge.table.name == table.name && matches!(edge.target, Target::Key(_)) && edge.columns == table.primary_key
        });
        if !table.key_is_rowid || header.shared || names_sessions || !self.tables[at].has(&table.primary_key[0]) {
            return Ok(());
        }
        let (id, main) = (quoted(&table.primary_key[0]), table.sql());
        if !db.value(&format!("SELECT EXISTS (SELECT 1 FROM {name} s CROSS JOIN {main} c ON c.{id} = s.{id})"))? {
            return Ok(());
        }
        let shift: i64 = db.value(&format!("SELECT (SELECT max({id}) FROM {main}) + 1 - min({id}) FROM {name}"))?;
        let moved: BTreeSet<i64> = db.all(&format!("SELECT {id} FROM {name}"), |row| row.get(0))?.into_iter().collect();
        let references = |child: &Table| -> Vec<String> {
            let keys = child
                .foreign_keys
                .iter()
                .filter(|key| same(&key.parent, &table.name) && key.targets(table) == table.primary_key);
            keys.map(|key| key.columns[0].clone()).collect()
        };
        for child in &self.tables {
            for column in
                references(&child.table).iter().filter(|column| child.has(column)).map(|column| quoted(column))
            {
                db.run(&format!(
                    "UPDATE {} SET {column} = {column} + {shift} WHERE {column} IN (SELECT {OLD_ROWID} FROM {name})",
                    child.name
                ))?;
            }
        }
        for edit in &mut self.edits {
            for column in self.database.schema.table(&edit.table).map(|child| references(child)).unwrap_or_default() {
                if let Some(Cell::Integer(number)) = edit.was.get_mut(&column)
                    && moved.contains(number)
                {
                    *number += shift;
                }
            }
        }
        db.run(&format!("UPDATE {name} SET {id} = {id} + {shift}"))
    }

    /// Loosens references whose target is not back yet, and refuses rows that cannot exist without theirs.
    fn settle_missing_parents(&self, staged: &Staged, key: &ForeignKey, loose: &mut Vec<Edit>) -> Result<()> {
        let Database { db, schema, graph, name, .. } = self.database;
        let Some(parent) = schema.table(&key.parent) else { return Ok(()) };
        let (ours, targets) = (qualified("c", &key.columns), key.targets(parent));
        let mut tests: Vec<_> = key.columns.iter().map(|column| format!("c.{} IS NOT NULL", quoted(column))).collect();
        tests.push(format!(
            "NOT EXISTS (SELECT 1 FROM {} p WHERE ({}) = ({ours}))",
            parent.sql(),
            qualified("p", &targets)
        ));
        let staged_parents = self
            .tables
            .iter()
            .filter(|other| other.table.name == parent.name && targets.iter().all(|column| other.has(column)));
        tests.extend(
            staged_parents
                .map(|other| format!("({ours}) IN (SELECT {} FROM {}) IS NOT TRUE", listed(&targets), other.name)),
        );
        let (from, missing) = (format!("{} AS c", staged.name), tests.join(" AND "));

        let detach = graph
            .detaches
            .iter()
            .find(|detach| detach.edge.table.name == staged.table.name && detach.edge.columns == key.columns);
        let cleared =
            detach.map(|detach| &detach.cleared).or((key.on_delete == OnDelete::SetNull).then_some(&key.columns));
        let Some(cleared) = cleared else {
            return match db.value(&format!("SELECT EXISTS (SELECT 1 FROM {from} WHERE {missing})"))? {
                true => Err(Error::Invalid(format!(
                    "its rows in `{}` need a row of `{}` that is gone",
                    staged.table.name, parent.name
                ))),
                false => Ok(()),
            };
        };
        let identity =
            if staged.table.primary_key.is_empty() { OLD_ROWID.to_owned() } else { listed(&staged.table.primary_key) };
        let select = format!("SELECT {identity}, {} FROM {from} WHERE {missing}", listed(cleared));
        loose.extend(db.all(&select, |row| Edit::from_row(name, &staged.table, cleared, row))?);
        let set = joined(cleared.iter().map(|column| format!("{} = NULL", quoted(column))), ", ");
        db.run(&format!("UPDATE {from} SET {set} WHERE {missing}"))
    }

    /// Runs `insert` without the triggers that would write rows which the bundle brings back itself.
    fn with_upkeep_only(&self, staged: &Staged, insert: impl FnOnce() -> Result<()>) -> Result<()> {
        let Database { db, graph, .. } = self.database;
        let triggers = db.triggers_of(&format!("INSERT INTO {} DEFAULT VALUES", staged.table.sql()))?;
        // After a migration, a table's triggers may be what fills its new columns.
        let is_migrated = staged.columns.len() < staged.table.columns.len();
        let is_restored =
            |written: &str| graph.position(written).is_some() && !(is_migrated && same(written, &staged.table.name));
        let (unwanted, wanted): (Vec<_>, Vec<_>) =
            triggers.keys().partition(|name| triggers[*name].iter().any(|table| is_restored(table)));
        if unwanted.is_empty() {
            return insert();
        }
        for trigger in &wanted {
            let sql: String =
                db.connection
                    .query_row("SELECT sql FROM main.sqlite_schema WHERE name = ?1", [trigger], |row| row.get(0))?;
            db.change(&sql.replacen("CREATE TRIGGER", "CREATE TEMP TRIGGER", 1))?;
        }
        db.without_triggers(insert)?;
        wanted.iter().try_for_each(|trigger| db.run(&format!("DROP TRIGGER temp.{}", quoted(trigger))))
    }

    fn insert_table(&self, staged: &Staged) -> Result<()> {
        let (db, table, name, columns) = (&self.database.db, staged.table.sql(), &staged.name, listed(&staged.columns));
        // `OR ABORT` overrides a table's own `ON CONFLICT REPLACE`.
        let insert = if staged.header.shared { "INSERT OR IGNORE" } else { "INSERT OR ABORT" };
        if !staged.table.has_rowid || staged.table.key_is_rowid {
            // A search index is written out whenever a rowid is lower than the last.
            return db
                .run(&format!("{insert} INTO {table} ({columns}) SELECT {columns} FROM {name} ORDER BY {OLD_ROWID}"));
        }
        db.run(&format!(
            "UPDATE {name} SET {OLD_ROWID} = NULL WHERE EXISTS (SELECT 1 FROM {table} c WHERE c.{ROWID} = {OLD_ROWID});
             {insert} INTO {table} ({ROWID}, {columns}) SELECT {OLD_ROWID}, {columns} FROM {name} WHERE {OLD_ROWID} IS NOT NULL;
             {insert} INTO {table} ({columns}) SELECT {columns} FROM {name} WHERE {OLD_ROWID} IS NULL"
        ))
    }

    /// Undoes a detach. False while its row or its target is absent; a reference that the agent has set since stays.
    fn set_again(&self, edit: &Edit) -> Result<bool> {
        let Database { db, schema, .. } = self.database;
        let names = || edit.key.keys().chain(edit.was.keys());
        let Some(table) = schema.table(&edit.table).filter(|table| names().all(|column| table.has(column))) else {
            return Ok(true);
        };
        let slot = |column: &str| names().position(|name| same(name, column)).map(|at| format!("?{}", at + 1));
        let equal = |column: &String| format!("{} = {}", quoted(column), slot(column).unwrap_or_default());
        let row = joined(edit.key.keys().map(equal), " AND ");
        let mut present = vec![format!("EXISTS (SELECT 1 FROM {} WHERE {row})", table.sql())];
        for key in
            table.foreign_keys.iter().filter(|key| key.columns.iter().all(|column| edit.was.contains_key(column)))
        {
            let Some(parent) = schema.table(&key.parent) else { continue };
            let values = joined(key.columns.iter().filter_map(|column| slot(column)), ", ");
            present.push(format!(
                "EXISTS (SELECT 1 FROM {} WHERE ({}) = ({values}))",
                parent.sql(),
                listed(&key.targets(parent))
            ));
        }
        let values = || params_from_iter(edit.key.values().chain(edit.was.values()));
        let test = format!("SELECT {}, ?{}", present.join(" AND "), names().count());
        if !db.connection.prepare_cached(&test)?.query_row(values(), |row| row.get(0))? {
            return Ok(false);
        }
        let set = joined(edit.was.keys().map(equal), ", ");
        let unset = joined(edit.was.keys().map(|column| format!("{} IS NULL", quoted(column))), " AND ");
        db.connection
            .prepare_cached(&format!("UPDATE OR IGNORE {} SET {set} WHERE {row} AND {unset}", table.sql()))?
            .execute(values())?;
        Ok(true)
    }
}

impl Staged {
    fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|name| same(name, column))
    }
}
