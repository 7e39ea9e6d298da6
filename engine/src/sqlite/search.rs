//! The upkeep of full-text search indexes.

use super::Database;
use super::connection::{Db, Write, literal, quoted};
use super::schema::{Schema, Table, same};
use crate::error::{Error, Result};
use crate::layout::Search;
use crate::layout::sql::{Token, tokens};
use std::collections::BTreeSet;

/// The memory in which FTS5 gathers terms during bulk work. Its default of 1 MB writes, and then merges, many segments.
const BUFFER: u32 = 16 << 20;

impl Database {
    /// The indexes whose rebuild can stand in for the delete triggers of `table`; none if the triggers do more.
    pub(super) fn rebuildable_indexes(&self, table: &Table) -> Result<Vec<&str>> {
        let Some(Search { indexes, unless, .. }) =
            self.layout.search.iter().find(|line| same(&line.table, &table.name))
        else {
            return Ok(Vec::new());
        };
        if !table.has_rowid || unless.as_ref().map_or(Ok(false), |unless| self.db.value(unless))? {
            return Ok(Vec::new());
        }
        let triggers = self.triggers(table, &format!("DELETE FROM {}", table.sql()))?;
        // Only FTS5 has a table of settings. An index with a `rows` line loses its own marked rows instead.
        let can_rebuild = |index: &&String| {
            self.shadow(index, "config").is_some()
                && self.schema.relation(index).is_none_or(|text| self.is_mere_index(text))
                && self.graph.position(index).is_none()
        };
        let indexes: Vec<_> = indexes.iter().filter(can_rebuild).map(String::as_str).collect();
        // Without its triggers, an index loses its own copy of the text by rowid.
        for (name, writes) in &triggers {
            let has_own_text = writes.iter().any(|write| self.own_content(&write.table).is_some());
            if has_own_text && !self.deletes_by_rowid(name, table)? {
                return Ok(Vec::new());
            }
        }
        let is_written = |index: &&str| triggers.values().flatten().any(|write| same(&write.table, index));
        let is_upkeep =
            |write: &Write| same(&write.table, &table.name) || indexes.iter().any(|index| same(index, &write.table));
        let only_upkeep = triggers.values().all(|writes| !writes.is_empty() && writes.iter().all(is_upkeep));
        Ok(indexes.iter().copied().filter(is_written).filter(|_| only_upkeep).collect())
    }

    /// The indexes that neither a trigger nor a line of the layout deletes from, and that have no table to be rebuilt from.
    pub(crate) fn indexes_beyond_erasure(&self) -> Result<Vec<&str>> {
        let schema = &self.schema;
        let kept_up = written_by_deletes(&self.db, schema)?;
        let has_line = |index: &str| schema.relation(index).is_some() && self.graph.accounts_for(index);
        let is_reached =
            |index: &String| schema.external_indexes.contains(index) || kept_up.contains(index) || has_line(index);
        Ok(schema.search_indexes.iter().filter(|index| !is_reached(index)).map(String::as_str).collect())
    }

    /// Whether the trigger `name` finds an index's row by the rowid of the deleted row of `table`.
    fn deletes_by_rowid(&self, name: &str, table: &Table) -> Result<bool> {
        let sql = self.db.trigger_sql(name)?;
        let is_rowid =
            |column: &str| table.is_rowid(column) || (table.key_is_rowid && same(column, &table.primary_key[0]));
        Ok(tokens(&sql).collect::<Vec<_>>().windows(5).any(|it| {
            matches!(it, [own, Token::Symbol('='), old, Token::Symbol('.'), column]
                if own.name().is_some_and(|own| same(own, "rowid")) && old.is_word("old") && column.name().is_some_and(is_rowid))
        }))
    }

    fn shadow(&self, index: &str, part: &str) -> Option<&Table> {
        self.schema.shadows.iter().map(|table| &**table).find(|table| same(&table.name, &format!("{index}_{part}")))
    }

    /// The table in which an index keeps its own copy of the text, if it does.
    pub(super) fn own_content(&self, index: &str) -> Option<&Table> {
        self.shadow(index, "content")
    }

    /// Why rows cannot be removed from this database, if that writes an index that does not open here.
    pub(super) fn unwritable_index(&self) -> Result<Option<String>> {
        for index in &self.schema.search_indexes {
            let Some(prepare_error) = index_error(&self.db, index)? else { continue };
            if is_named_by_a_trigger(&self.db, index)? || self.graph.position(index).is_some() {
                return Ok(Some(format!(
                    "its search index `{index}` cannot be updated from outside the agent ({prepare_error})"
                )));
            }
        }
        Ok(None)
    }
}

fn is_named_by_a_trigger(db: &Db, index: &str) -> Result<bool> {
    let names_it = format!("instr(lower(sql), lower({}))", literal(index));
    db.value(&format!("SELECT EXISTS (SELECT 1 FROM main.sqlite_schema WHERE type = 'trigger' AND {names_it})"))
}

/// A tokenizer is loaded only when it is needed, so only a search shows that it is missing.
fn index_error(db: &Db, index: &str) -> Result<Option<String>> {
    let index = quoted(index);
    match db.each(&format!("SELECT 1 FROM main.{index} WHERE {index} MATCH 'qzqzqz' LIMIT 1"), |_| Ok(())) {
        Err(Error::Database { message, .. }) => Ok(Some(message)),
        searched => searched.map(|()| None),
    }
}

/// The tables and indexes that the deletion of any row can write to.
fn written_by_deletes(db: &Db, schema: &Schema) -> Result<BTreeSet<String>> {
    let mut written = BTreeSet::new();
    for table in schema.tables.iter().filter(|table| table.has_triggers) {
        let delete = format!("DELETE FROM {}", table.sql());
        if db.prepare_error(&delete)?.is_none() {
            written.extend(db.triggers_of(&delete)?.into_values().flatten().map(|write| write.table));
        }
    }
    Ok(written)
}

/// Drops what is left of removed rows in each search index, by merging it. An erasure also drops the query planner's
/// samples of indexed values.
pub(crate) fn merge_indexes(db: &Db, schema: &Schema, erases: bool) -> Result<()> {
    if erases && schema.has_samples {
        db.run("DELETE FROM main.sqlite_stat4")?;
    }
    let kept_up = written_by_deletes(db, schema)?;
    for index in &schema.search_indexes {
        if index_error(db, index)?.is_none() {
            // An index that no trigger deletes from has not heard that rows went. Only an erasure is worth a rebuild,
            // since the agent may have indexed other words than its table has.
            let is_stale = schema.external_indexes.contains(index) && !kept_up.contains(index);
            command(db, index, if is_stale && erases { "rebuild" } else { "optimize" })?;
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
pub(crate) fn with_large_buffers(db: &Db, indexes: &[&str], work: impl FnOnce() -> Result<()>) -> Result<()> {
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
