//! Builds a database of the rows that stay, with the same schema, rowids and settings.

use std::path::Path;
use std::sync::Arc;

use rusqlite::limits::Limit as SqliteLimit;

use super::compact::ScratchDatabase;
use crate::error::{Error, Result};
use crate::host::{Host, in_threads};
use crate::sqlite::Database;
use crate::sqlite::connection::{Db, literal, quoted, uri};
use crate::sqlite::footprint::Footprint;
use crate::sqlite::footprint::trim::Trimmable;
use crate::sqlite::schema::{Table, TableKind, joined, listed, same};
use crate::sqlite::search::rebuild;
use crate::sqlite::watchdog::Watchdog;

/// What the copy is attached as.
const COPY: &str = "retain_copy";

/// A row is copied through memory, so a larger value makes the copy fail.
const LARGEST_VALUE: i32 = 24 << 20;

/// The copy is thrown away unless it is whole, so it needs neither a journal nor syncs.
const UNSAFE_AND_FAST: [&str; 3] = ["journal_mode = OFF", "synchronous = OFF", "cache_size = -24000"];

/// The rows of a database that neither `footprint` nor a trim take.
pub(crate) struct Survivors<'a> {
    database: &'a Database,
    footprint: &'a Footprint<'a>,
    trimmed: Option<&'a Trimmable<'a>>,
    /// The search indexes to build again, each with the node of the table that it indexes.
    stale: Vec<(&'a str, usize)>,
    /// The nodes whose delete triggers write nothing, and can only refuse.
    guarded: Vec<usize>,
}

impl<'a> Survivors<'a> {
    /// `None` where removing the rows would fire triggers whose work a copy does not do, or change a full-text table.
    pub(crate) fn of(footprint: &'a Footprint, trimmed: Option<&'a Trimmable>) -> Result<Option<Self>> {
        let database = footprint.database;
        let db = &footprint.database.db;
        let mut survivors = Self { database, footprint, trimmed, stale: Vec::new(), guarded: Vec::new() };
        for (at, node) in footprint.nodes() {
            if node.table.kind != TableKind::Ordinary {
                return Ok(None);
            }
            let triggers = db.triggers_of(&format!("DELETE FROM {}", node.table.sql()))?;
            let indexes = database.rebuildable_indexes(&node.table)?;
            if !indexes.is_empty() {
                survivors.stale.extend(indexes.into_iter().map(|index| (index, at)));
            } else if triggers.values().any(|written| !written.is_empty()) {
                return Ok(None);
            } else if !triggers.is_empty() {
                survivors.guarded.push(at);
            }
        }
        if footprint.detaches().any(|(_, detach)| detach.edge.table.kind != TableKind::Ordinary) {
            return Ok(None);
        }
        let trim = trimmed.into_iter().flat_map(Trimmable::tables).map(|table| format!("DELETE FROM {}", table.sql()));
        for statement in footprint.edits().map(|edit| edit.sql("main")).chain(trim) {
            if !db.triggers_of(&statement)?.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(survivors))
    }

    pub(crate) fn has_guards(&self) -> bool {
        !self.guarded.is_empty()
    }

    /// Lets the triggers that can refuse a deletion do so. The caller rolls this back.
    pub(crate) fn try_guards(&self) -> Result<()> {
        self.guarded.iter().try_for_each(|node| self.footprint.make(&self.footprint.deletion(*node)))
    }

    /// Fills `scratch`, and proves that nothing in it refers to a row that is not.
    pub(crate) fn copy_into(&self, scratch: &ScratchDatabase, watchdog: &Watchdog, host: &Host) -> Result<()> {
        let db = &self.database.db;
        self.create_tables(&open(&scratch.path, host)?)?;

        db.run(&format!("ATTACH {} AS {COPY}", literal(&uri(&scratch.path))))?;
        let copied = watchdog.enforce([db], || self.copy_rows());
        db.roll_back()?;
        db.connection.set_limit(SqliteLimit::SQLITE_LIMIT_LENGTH, i32::MAX)?;
        db.run(&format!("PRAGMA ignore_check_constraints = OFF; DETACH {COPY}"))?;
        copied?;

        let copy = open(&scratch.path, host)?;
        watchdog.enforce([&copy], || self.complete_schema(&copy))?;
        drop(copy);
        self.rebuild_indexes(scratch, watchdog, host)?;

        let copy = open(&scratch.path, host)?;
        if watchdog.enforce([&copy], || copy.value("SELECT EXISTS (SELECT 1 FROM pragma_foreign_key_check)"))? {
            return Err(Error::SideEffect("the copy has a reference that leads nowhere".to_owned()));
        }
        Ok(())
    }

    /// A database has one writer, so the first of several indexes is built in a twin of the copy, and then moved over.
    fn rebuild_indexes(&self, scratch: &ScratchDatabase, watchdog: &Watchdog, host: &Host) -> Result<()> {
        let stops_at_nul = self.database.db.stops_at_nul();
        let rebuild_in = |(path, indexes): (&Path, &[(&str, usize)])| {
            let copy = open(path, host)?;
            copy.set_stops_at_nul(stops_at_nul);
            watchdog.enforce([&copy], || {
                copy.run("BEGIN")?;
                indexes.iter().try_for_each(|(index, _)| rebuild(&copy, index))?;
                copy.run("COMMIT")
            })
        };
        let (aside, others) = match &self.stale[..] {
            [] => return Ok(()),
            only @ [_] => return rebuild_in((&scratch.path, only)),
            [first, others @ ..] => (*first, others),
        };
        let twin = scratch.twin()?;
        let shares = [(&*scratch.path, others), (&*twin.path, &[aside])];
        in_threads(shares, rebuild_in).into_iter().collect::<Result<()>>()?;

        let copy = open(&scratch.path, host)?;
        copy.run(&format!("ATTACH {} AS twin", literal(&uri(&twin.path))))?;
        let is_built = |table: &&Arc<Table>| {
            table.name.rsplit_once('_').is_some_and(|(index, part)| same(index, aside.0) && part != "content")
        };
        for table in self.database.schema.shadows.iter().filter(is_built) {
            let name = quoted(&table.name);
            let sql = format!("DELETE FROM main.{name}; INSERT INTO main.{name} SELECT * FROM twin.{name}");
            watchdog.enforce([&copy], || copy.run(&sql))?;
        }
        Ok(())
    }

    fn schema_sql(&self, condition: &str) -> Result<Vec<String>> {
        let sql = format!("SELECT sql FROM main.sqlite_schema WHERE sql IS NOT NULL AND {condition} ORDER BY rowid");
        self.database.db.all(&sql, |row| row.get(0))
    }

    /// Shadow tables are made as plain ones, so that they can be copied as they are.
    fn create_tables(&self, copy: &Db) -> Result<()> {
        for setting in ["encoding", "page_size", "auto_vacuum", "application_id", "user_version"] {
            let value: String =
                self.database.db.value(&format!("SELECT CAST({setting} AS TEXT) FROM pragma_{setting}"))?;
            copy.run(&format!("PRAGMA {setting} = {}", literal(&value)))?;
        }
        // This allows SQLite's own names. `sqlite_sequence` comes first, or an AUTOINCREMENT table would make it.
        copy.run("PRAGMA writable_schema = ON")?;
        let mut tables = self.schema_sql("name = 'sqlite_sequence'")?;
        tables.extend(self.schema_sql("type = 'table' AND rootpage > 0 AND name <> 'sqlite_sequence'")?);
        tables.iter().try_for_each(|sql| copy.change(sql).map(drop))
    }

    fn copy_rows(&self) -> Result<()> {
        let (db, schema) = (&self.database.db, &self.database.schema);
        db.run(&joined(UNSAFE_AND_FAST.map(|pragma| format!("PRAGMA {COPY}.{pragma}")), ";"))?;
        db.connection.set_limit(SqliteLimit::SQLITE_LIMIT_LENGTH, LARGEST_VALUE)?;
        db.run("PRAGMA ignore_check_constraints = ON; BEGIN")?;
        for table in &schema.tables {
            let trimmed = self.trimmed.and_then(|trimmed| trimmed.goes_from(table));
            let untrimmed = trimmed.as_ref().map(|goes| format!("({goes}) IS NOT TRUE"));
            let tests: Vec<_> = self.footprint.stays(table).into_iter().chain(untrimmed).collect();
            self.copy_table(table, (!tests.is_empty()).then(|| tests.join(" AND ")))?;
            if trimmed.is_none() {
                self.prove_count(table, db.connection.changes())?;
            }
        }
        for table in &schema.shadows {
            match table.name.rsplit_once('_').and_then(|(index, part)| Some((self.stale_node(index)?, part))) {
                None | Some((_, "config")) => self.copy_table(table, None)?,
                Some((node, "content")) => {
                    self.copy_table(table, Some(format!("NOT {}", Footprint::goes(node, "id"))))?;
                }
                // The index is opened before it is rebuilt, and then wants its first two records.
                Some((_, "data")) => self.copy_table(table, Some("id <= 10".to_owned()))?,
                Some(_) => {}
            }
        }
        let own_tables = "SELECT name FROM main.sqlite_schema WHERE type = 'table' AND name GLOB 'sqlite_*'";
        for table in db.all(own_tables, |row| row.get::<_, String>(0).map(|name| quoted(&name)))? {
            db.run(&format!("DELETE FROM {COPY}.{table}; INSERT INTO {COPY}.{table} SELECT * FROM main.{table}"))?;
        }
        // The rows were sound where they came from, but clearing a reference can break a check.
        db.run("PRAGMA ignore_check_constraints = OFF")?;
        self.footprint.edits().try_for_each(|edit| db.change(&edit.sql(COPY)).map(drop))?;
        db.run("COMMIT")
    }

    /// Proves that the `copied` rows of a table that loses some are all but the marked ones.
    fn prove_count(&self, table: &Table, copied: u64) -> Result<()> {
        let Some((node, _)) = self.footprint.nodes().find(|(_, node)| node.table.name == table.name) else {
            return Ok(());
        };
        let rows: u64 = self.database.db.value(&format!("SELECT count(*) FROM {}", table.sql()))?;
        if copied + self.footprint.gone[node] == rows {
            return Ok(());
        }
        Err(Error::SideEffect(format!("the copy of `{}` does not have exactly the rows that stay", table.name)))
    }

    fn stale_node(&self, index: &str) -> Option<usize> {
        self.stale.iter().find(|(stale, _)| stale.eq_ignore_ascii_case(index)).map(|(_, node)| *node)
    }

    /// Copies the rows `c` of a table for which `stays` is true.
    fn copy_table(&self, table: &Table, stays: Option<String>) -> Result<()> {
        let rowid = table.rowid;
        let first = if table.has_rowid && !table.key_is_rowid { format!("{rowid}, ") } else { String::new() };
        let columns = format!("{first}{}", listed(&table.columns));
        let from = table.sql();
        let filter = match stays {
            // The inner query needs only an index, so the pages of the rows that go are never read.
            Some(stays) if table.has_rowid => format!("{rowid} IN (SELECT {rowid} FROM {from} c WHERE {stays})"),
            other => other.unwrap_or_else(|| "1".to_owned()),
        };
        let into = quoted(&table.name);
        // `OR FAIL` needs no statement journal.
        self.database.db.run(&format!(
            "INSERT OR FAIL INTO {COPY}.{into} ({columns}) SELECT {columns} FROM {from} c WHERE {filter}"
        ))
    }

    /// Adds the indexes, and then, as `VACUUM` does, the entries of the schema that have no pages.
    fn complete_schema(&self, copy: &Db) -> Result<()> {
        copy.run("BEGIN; PRAGMA writable_schema = ON")?;
        self.schema_sql("type = 'index'")?.iter().try_for_each(|sql| copy.change(sql).map(drop))?;
        let pageless =
            "SELECT type, name, tbl_name, sql FROM main.sqlite_schema WHERE coalesce(rootpage, 0) = 0 ORDER BY rowid";
        for entry in self.database.db.all(pageless, |row| <(String, String, String, String)>::try_from(row))? {
            copy.connection.execute("INSERT INTO sqlite_schema VALUES (?1, ?2, ?3, 0, ?4)", entry)?;
        }
        copy.run("COMMIT")
    }
}

fn open(copy: &Path, host: &Host) -> Result<Db> {
    let copy = Db::write(copy, host.now)?;
    copy.run(&joined(UNSAFE_AND_FAST.map(|pragma| format!("PRAGMA {pragma}")), ";"))?;
    Ok(copy)
}
