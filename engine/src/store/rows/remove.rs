//! Deletes marked rows, and keeps search indexes right in the cheaper of two ways.

use super::Database;
use super::marks::Marks;
use crate::error::{Error, Result};
use crate::layout::Search;
use crate::store::schema::{Schema, Table, same};
use crate::store::sqlite::{Db, quoted};

/// Taking a row out of an index costs about one and a half times as much as indexing a survivor again.
const REBUILD_FROM_SHARE: f64 = 0.4;

/// The memory in which FTS5 gathers terms during bulk work. Its default of 1 MB writes, and then merges, many segments.
const BUFFER: u32 = 16 << 20;

impl Marks<'_> {
    /// Removes the marked rows, children first. A rebuild cannot be done in batches, so it needs `may_rebuild`.
    pub(crate) fn remove(&self, may_rebuild: bool) -> Result<()> {
        let database = self.database;
        let db = &self.database.db;
        self.detach_statements("main").try_for_each(|statement| db.change(&statement).map(drop))?;
        let mut stale = Vec::new();
        for (at, node) in self.nodes().rev() {
            let indexes = if may_rebuild { database.rebuildable_indexes(&node.table)? } else { Vec::new() };
            if indexes.is_empty() || !self.is_large_share(at, &node.table)? {
                with_large_buffers(db, &indexes, || self.delete(at))?;
                continue;
            }
            db.without_triggers(|| self.delete(at))?;
            for content in indexes.iter().filter_map(|index| database.own_content(index)) {
                db.change(&format!("DELETE FROM {} WHERE {}", content.sql(), self.goes(at, Some("id"))))?;
            }
            stale.extend(indexes);
        }
        // Last, since an index may read a view that joins the sessions.
        stale.into_iter().try_for_each(|index| rebuild(db, index))?;
        flush_indexes(db)?;
        self.prove_nothing_dangles()
    }

    /// Deletes the marked rows of one node.
    pub(crate) fn delete(&self, node: usize) -> Result<()> {
        let table = self.database.graph.nodes[node].table.sql();
        self.database.db.change(&format!("DELETE FROM {table} WHERE {}", self.goes(node, None))).map(drop)
    }

    fn is_large_share(&self, node: usize, table: &Table) -> Result<bool> {
        let rows: u64 = self.database.db.value(&format!("SELECT count(*) FROM {}", table.sql()))?;
        Ok(self.gone[node] as f64 >= rows as f64 * REBUILD_FROM_SHARE)
    }
}

impl Database {
    /// The indexes whose rebuild can stand in for the delete triggers of `table`; none if the triggers do more.
    pub(crate) fn rebuildable_indexes(&self, table: &Table) -> Result<Vec<&str>> {
        let Some(Search { indexes, unless, .. }) =
            self.layout.search.iter().find(|line| same(&line.table, &table.name))
        else {
            return Ok(Vec::new());
        };
        if !table.has_rowid || unless.as_ref().map_or(Ok(false), |unless| self.db.value(unless))? {
            return Ok(Vec::new());
        }
        let triggers = self.db.triggers_of(&format!("DELETE FROM {}", table.sql()))?;
        let is_written = |index: &&String| triggers.values().flatten().any(|written| same(written, index));
        let is_upkeep =
            |written: &String| same(written, &table.name) || indexes.iter().any(|index| same(index, written));
        let only_upkeep = triggers.values().all(|written| !written.is_empty() && written.iter().all(is_upkeep));
        Ok(indexes.iter().filter(is_written).filter(|_| only_upkeep).map(String::as_str).collect())
    }

    /// The table in which an index keeps its own copy of the text, if it does.
    pub(crate) fn own_content(&self, index: &str) -> Option<&Table> {
        self.schema.shadows.iter().map(|table| &**table).find(|table| same(&table.name, &format!("{index}_content")))
    }

    /// Why rows cannot be removed from this database, if a trigger writes an index that does not open here.
    pub(crate) fn unwritable_index(&self) -> Result<Option<String>> {
        for index in &self.schema.search_indexes {
            let Some(objection) = index_objection(&self.db, index)? else { continue };
            let mut triggers =
                self.db.connection.prepare("SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND instr(sql, ?1)")?;
            if triggers.exists([index])? {
                return Ok(Some(format!(
                    "its search index `{index}` cannot be updated from outside the agent ({objection})"
                )));
            }
        }
        Ok(None)
    }
}

/// A tokenizer is loaded only when it is needed, so only a search shows that it is missing.
fn index_objection(db: &Db, index: &str) -> Result<Option<String>> {
    let index = quoted(index);
    match db.each(&format!("SELECT 1 FROM main.{index} WHERE {index} MATCH 'qzqzqz' LIMIT 1"), |_| Ok(())) {
        Err(Error::Sqlite(objection)) => Ok(Some(objection.to_string())),
        searched => searched.map(|()| None),
    }
}

/// Merges each search index, which drops what is left in it of removed rows.
pub(crate) fn merge_indexes(db: &Db, schema: &Schema) -> Result<()> {
    for index in &schema.search_indexes {
        if index_objection(db, index)?.is_none() {
            command(db, index, "optimize")?;
        }
    }
    Ok(())
}

fn command(db: &Db, index: &str, command: &str) -> Result<()> {
    db.run(&format!("INSERT INTO main.{0}({0}) VALUES ('{command}')", quoted(index)))
}

/// Builds an index again from its content.
pub(crate) fn rebuild(db: &Db, index: &str) -> Result<()> {
    with_large_buffers(db, &[index], || command(db, index, "rebuild"))
}

/// Runs `work` with more memory for these indexes, and leaves their settings as they were.
fn with_large_buffers(db: &Db, indexes: &[&str], work: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some((index, others)) = indexes.split_first() else { return work() };
    let config = quoted(&format!("{index}_config"));
    let index = quoted(index);
    let set_buffer = |bytes| db.run(&format!("INSERT INTO main.{index}({index}, rank) VALUES ('hashsize', {bytes})"));
    let stored: Option<u32> = db.value(&format!("SELECT (SELECT v FROM main.{config} WHERE k = 'hashsize')"))?;
    set_buffer(BUFFER)?;
    with_large_buffers(db, others, work)?;
    flush_indexes(db)?;
    stored.map_or_else(|| db.run(&format!("DELETE FROM main.{config} WHERE k = 'hashsize'")), set_buffer)
}

/// Makes FTS5 write what it has gathered now, while that can still be interrupted, and not in the commit.
pub(crate) fn flush_indexes(db: &Db) -> Result<()> {
    db.run("SAVEPOINT flush; RELEASE flush")
}
