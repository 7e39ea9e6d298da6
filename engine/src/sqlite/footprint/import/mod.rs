//! Puts rows back: first into temporary tables, with no lock held, and then a table at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::{DatabaseFailure, Error, Result};
use crate::rows::{Cell, Edit, RowsHeader};
use crate::sqlite::Database;
use crate::sqlite::connection::quoted;
use crate::sqlite::graph::Referent;
use crate::sqlite::schema::{Affinity, ForeignKey, Table, joined, listed, qualified, same};
use crate::sqlite::search::{flush_indexes, with_large_buffers};

mod reattach;
mod references;
mod renumber;
mod shared;
mod upkeep;

/// The column of a staging table that holds a row's old rowid.
const OLD_ROWID: &str = "`retain: rowid`";

/// The staged parent rows that are needed, each by its staging table and its place there.
const NEEDED: &str = "temp.retain_needed";

/// Rows on their way back into one database.
pub(crate) struct Importer<'a> {
    database: &'a Database,
    /// Whether the rows come from another database, whose numbers say nothing about this one's.
    is_elsewhere: bool,
    tables: Vec<Staged>,
    /// The rows that were referred to and not there, once [`Self::insert`] has set them apart.
    absent: Vec<Staged>,
    /// References to set again. Those that still cannot be set stay here.
    pub(crate) edits: Vec<Edit>,
    /// The `table` or `table.column` of values for which the schema no longer has a place.
    pub(crate) unplaced: BTreeSet<String>,
}

/// The staged rows of one table.
struct Staged {
    header: RowsHeader,
    table: Arc<Table>,
    /// The temporary table.
    name: String,
    /// The columns that both the bundle and the table have.
    columns: Vec<String>,
}

impl<'a> Importer<'a> {
    pub(crate) fn new(database: &'a Database, is_elsewhere: bool) -> Self {
        let (tables, absent, edits, unplaced) = Default::default();
        Self { database, is_elsewhere, tables, absent, edits, unplaced }
    }

    /// Stages one row: its rowid, then the values of the header's columns.
    pub(crate) fn add(&mut self, header: &RowsHeader, cells: Vec<Cell>) -> Result<()> {
        let Some(table) = self.database.schema.table(&header.table) else {
            self.unplaced.extend((!header.parent).then(|| header.table.clone()));
            return Ok(());
        };
        let at = match self.tables.iter().position(|staged| staged.header == *header) {
            Some(at) => at,
            None => self.add_table(header, table)?,
        };
        let staged = &self.tables[at];
        if staged.columns.len() < header.columns.len() && !header.parent {
            for (column, cell) in header.columns.iter().zip(cells.iter().skip(1)) {
                if !table.stores(column) && *cell != Cell::Null {
                    self.unplaced.insert(format!("{}.{column}", table.name));
                }
            }
        }
        let insert = format!("INSERT INTO {} VALUES (?{})", staged.name, ", ?".repeat(header.columns.len()));
        let mut insert = self.database.db.connection.prepare_cached(&insert)?;
        if cells.len() != insert.parameter_count() {
            return Err(rusqlite::Error::InvalidParameterCount(cells.len(), insert.parameter_count()).into());
        }
        // SQLite copies a value as it is bound, and again into the row. Ours is freed in between.
        for (cell, number) in cells.into_iter().zip(1_usize..) {
            insert.raw_bind_parameter(number, &cell)?;
        }
        insert.raw_execute()?;
        if header.shared && !header.parent && self.has_rival_of_last(staged)? {
            self.unplaced.insert(table.name.clone());
        }
        Ok(())
    }

    /// Creates the temporary table for rows with this header, and gives its place.
    fn add_table(&mut self, header: &RowsHeader, table: &Arc<Table>) -> Result<usize> {
        let at = self.tables.len();
        let name = format!("temp.retain_stage_{at}");
        // A row's number may be held as text, and must compare equal to it here too.
        let is_number =
            |column: &str| table.column(column).affinity == Affinity::Text && self.refers_to_a_number(table, column);
        let define = |column: &String| format!("{} {}", quoted(column), if is_number(column) { "INTEGER" } else { "" });
        let all = joined(header.columns.iter().map(define), ", ");
        self.database.db.run(&format!("DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({OLD_ROWID}, {all})"))?;
        let columns = header.columns.iter().filter(|column| table.stores(column)).cloned().collect();
        self.tables.push(Staged { header: header.clone(), table: Arc::clone(table), name, columns });
        Ok(at)
    }

    /// Whether the database already has every staged row, apart from any numbers that a restore changes.
    pub(crate) fn is_back(&self) -> Result<bool> {
        // Shared rows and references prove nothing, and putting them back twice does no harm.
        if !self.database.is_primary() && self.tables.iter().all(|staged| staged.header.shared) {
            return Ok(false);
        }
        let renumbered = self.columns_that_may_be_renumbered();
        for Staged { table, name, columns, .. } in self.tables.iter().filter(|staged| !staged.header.shared) {
            let lasting =
                columns.iter().filter(|column| !renumbered.iter().any(|it| it.0 == table.name && same(it.1, column)));
            let tests = lasting.map(|column| format!("c.{0} IS s.{0}", quoted(column))).chain(["1".to_owned()]);
            let twin = format!("SELECT 1 FROM {} c WHERE {}", table.sql(), joined(tests, " AND "));
            if self.has_rows(&format!("{name} s WHERE NOT EXISTS ({twin})"))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn refers_to_a_number(&self, table: &Table, column: &str) -> bool {
        let is_to_rowid = |key: &ForeignKey| {
            let parent = self.database.schema.table(&key.parent).filter(|parent| parent.key_is_rowid);
            parent.is_some_and(|parent| key.targets(parent).iter().all(|target| same(target, &parent.primary_key[0])))
        };
        table.foreign_keys.iter().filter(|key| key.is_on(column)).any(is_to_rowid)
    }

    fn has_rows(&self, from: &str) -> Result<bool> {
        self.database.db.value(&format!("SELECT EXISTS (SELECT 1 FROM {from})"))
    }

    /// Inserts the staged rows and sets references again. The write lock must be held; a conflict is an error.
    /// With no agent waiting (`is_alone`), search indexes are written in large pieces.
    /// `has_leftovers` says that some rows of its sessions are there. False where a reference had to be left out.
    pub(crate) fn insert(&mut self, is_alone: bool, has_leftovers: bool) -> Result<bool> {
        let db = &self.database.db;
        let graph = &self.database.graph;
        let mut is_exact = true;
        self.absent.extend(self.tables.extract_if(.., |staged| staged.header.absent));
        for staged in self.tables.iter().filter(|staged| staged.header.shared) {
            is_exact &= self.avoid_reused_numbers(staged)?;
        }
        self.drop_needless_parents()?;
        self.tables.sort_by_key(|it| (!it.header.parent, graph.position(&it.table.name).unwrap_or(usize::MAX)));
        if has_leftovers {
            self.drop_twins()?;
        }
        is_exact &= self.renumber()?;
        let loosened = self.loosen_references()?;
        self.edits.extend(loosened);
        for staged in self.in_order_of_insertion()? {
            let indexes = if is_alone { self.database.rebuildable_indexes(&staged.table)? } else { Vec::new() };
            let insert = || with_large_buffers(db, &indexes, || self.insert_table(staged));
            self.with_upkeep_only(staged, insert).map_err(explain_conflict)?;
        }
        self.expect_targets()?;
        let edits = std::mem::take(&mut self.edits);
        for alike in edits.chunk_by(|a, b| a.table == b.table && a.was.keys().eq(b.was.keys())) {
            let pending = self.set_all_again(alike).map_err(explain_conflict)?;
            self.edits.extend(pending);
        }
        flush_indexes(db).map(|()| is_exact)
    }

    /// Leaves out the rows that are still there, as when an agent has deleted only a part of a session. They would be taken
    /// for others with the same numbers. Parents come first, so a row is a twin only if its own are not to be inserted.
    fn drop_twins(&self) -> Result<()> {
        let graph = &self.database.graph;
        for staged @ Staged { table, name, columns, .. } in
            self.tables.iter().filter(|it| !it.header.shared && !it.header.parent)
        {
            let Some(node) = graph.position(&table.name).map(|at| &graph.nodes[at]) else { continue };
            let mut tests = Vec::from_iter(table.has_rowid.then(|| format!("c.{} = s.{OLD_ROWID}", table.rowid)));
            tests.extend(columns.iter().map(|column| format!("c.{0} IS s.{0}", quoted(column))));
            for edge in node.claims.iter().filter(|edge| node.goes_with_parent() && staged.has_all(&edge.columns)) {
                let Referent::Row { table: parent, columns: targets } = &edge.referent else { continue };
                let parents = self.tables.iter().filter(|it| it.table.name == *parent && it.has_all(targets));
                let own = qualified("s", &edge.columns);
                tests.extend(
                    parents.map(|it| format!("({own}) IN (SELECT {} FROM {}) IS NOT TRUE", listed(targets), it.name)),
                );
            }
            let twin = format!("SELECT 1 FROM {} c WHERE {}", table.sql(), joined(tests, " AND "));
            self.database.db.change(&format!("DELETE FROM {name} AS s WHERE EXISTS ({twin})"))?;
        }
        Ok(())
    }

    /// Leaves one copy of each parent row that a staged row needs and the database lacks.
    fn drop_needless_parents(&mut self) -> Result<()> {
        let db = &self.database.db;
        let parents = || self.tables.iter().filter(|staged| staged.header.parent);
        if parents().next().is_none() {
            return Ok(());
        }
        db.run(&format!(
            "DROP TABLE IF EXISTS {NEEDED}; CREATE TABLE {NEEDED} (stage, number, UNIQUE (stage, number))"
        ))?;
        let mark = |parent @ Staged { name, .. }: &Staged| {
            let is_needed = self.is_needed_sql(parent);
            db.change(&format!(
                "INSERT OR IGNORE INTO {NEEDED} SELECT '{name}', _rowid_ FROM {name} s WHERE {is_needed}"
            ))
        };
        // A row that is needed has parents of its own.
        while parents().map(mark).sum::<Result<u64>>()? > 0 {}
        let mut empty = Vec::new();
        for staged @ Staged { table, name, columns, .. } in parents() {
            let has_key = !table.primary_key.is_empty() && staged.has_all(&table.primary_key);
            let key = listed(if has_key { &table.primary_key } else { columns });
            let group = if key.is_empty() { String::new() } else { format!("GROUP BY {key}") };
            let firsts = format!("SELECT min(_rowid_) FROM {} {group}", staged.needed_rows());
            db.change(&format!("DELETE FROM {name} WHERE (_rowid_ IN ({firsts})) IS NOT TRUE"))?;
            empty.extend((!self.has_rows(name)?).then(|| name.clone()));
        }
        self.tables.retain(|staged| !empty.contains(&staged.name));
        Ok(())
    }

    /// The test that a needed row refers to row `s` of `parent`, and finds none like it in the database.
    fn is_needed_sql(&self, parent: &Staged) -> String {
        let mut tests = vec!["0".to_owned()];
        for child in &self.tables {
            let keys = child.table.foreign_keys.iter().filter(|key| same(&key.parent, &parent.table.name));
            for key in keys.filter(|key| self.database.clearable(&child.table, key).is_none()) {
                let targets = key.targets(&parent.table);
                if child.has_all(&key.columns) && parent.has_all(&targets) && targets.len() == key.columns.len() {
                    let (ours, theirs) = (qualified("s", &targets), qualified("p", &targets));
                    tests.push(format!(
                        "(({ours}) IN (SELECT {} FROM {}) AND NOT EXISTS (SELECT 1 FROM {} p WHERE ({theirs}) = ({ours})))",
                        listed(&key.columns),
                        child.needed_rows(),
                        parent.table.sql()
                    ));
                }
            }
        }
        tests.join(" OR ")
    }

    /// Leaves rows their old rowids up to the first that is taken. The rest go last, so that they keep their order.
    fn avoid_taken_rowids(&self, Staged { header, table, name, .. }: &Staged) -> Result<()> {
        let (db, rowid, main) = (&self.database.db, table.rowid, table.sql());
        let is_taken = format!("EXISTS (SELECT 1 FROM {main} c WHERE c.{rowid} = {OLD_ROWID})");
        let first: Option<i64> = db.value(&format!("SELECT min({OLD_ROWID}) FROM {name} WHERE {is_taken}"))?;
        let Some(first) = first else { return Ok(()) };
        if !header.shared || header.parent {
            self.expect_no_key_on_numbers(table)?;
        }
        let shift = format!("(SELECT max({rowid}) FROM {main}) + 1 - {first}");
        db.run(&format!("UPDATE {name} SET {OLD_ROWID} = {OLD_ROWID} + {shift} WHERE {OLD_ROWID} >= {first}"))
    }

    fn insert_table(&self, staged: &Staged) -> Result<()> {
        let db = &self.database.db;
        let name = &staged.name;
        let table = staged.table.sql();
        let columns = listed(&staged.columns);
        let yields = staged.header.shared && !staged.header.parent;
        if yields && staged.table.primary_key.is_empty() {
            // No constraint may tell that a row is there already, or is in several of the bundles.
            let twin = format!(
                "SELECT 1 FROM {table} c WHERE ({}) IS ({})",
                qualified("c", &staged.columns),
                qualified("s", &staged.columns)
            );
            let firsts = format!("SELECT min(_rowid_) FROM {name} GROUP BY {columns}");
            db.change(&format!("DELETE FROM {name} AS s WHERE _rowid_ NOT IN ({firsts}) OR EXISTS ({twin})"))?;
        }
        // `OR ABORT` overrides a table's own `ON CONFLICT REPLACE`, but also any such clause in its triggers.
        let strict = if staged.table.resolves_conflicts { "INSERT OR ABORT" } else { "INSERT" };
        let insert = if yields { "INSERT OR IGNORE" } else { strict };
        let inserted = if !staged.table.has_rowid || staged.table.key_is_rowid {
            // A search index is written out whenever a rowid is lower than the last.
            db.change(&format!("{insert} INTO {table} ({columns}) SELECT {columns} FROM {name} ORDER BY {OLD_ROWID}"))?
        } else {
            self.avoid_taken_rowids(staged)?;
            let rowid = staged.table.rowid;
            db.change(&format!("{insert} INTO {table} ({rowid}, {columns}) SELECT {OLD_ROWID}, {columns} FROM {name}"))?
        };
        if yields {
            return self.expect_all_there(staged);
        }
        if inserted != db.value::<u64>(&format!("SELECT count(*) FROM {name}"))? {
            return Err(Error::Conflict(format!("a trigger keeps its rows out of `{}`", staged.table.name)));
        }
        Ok(())
    }
}

impl Staged {
    /// `FROM` all of a session's rows, or those parent rows that are known to be needed.
    fn needed_rows(&self) -> String {
        let name = &self.name;
        let marked = format!("{name} WHERE _rowid_ IN (SELECT number FROM {NEEDED} WHERE stage = '{name}')");
        if self.header.parent { marked } else { name.clone() }
    }

    fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|name| same(name, column))
    }

    fn has_all(&self, columns: &[String]) -> bool {
        columns.iter().all(|column| self.has(column))
    }
}

fn explain_conflict(error: Error) -> Error {
    match error {
        Error::Database { kind: DatabaseFailure::BadValue, message } => {
            Error::Conflict(format!("its rows do not fit the schema that the database has now ({message})"))
        }
        Error::Database { kind: DatabaseFailure::Constraint, message } => {
            Error::Conflict(format!("a row that is there now is in the way ({message})"))
        }
        error => error,
    }
}
