//! The upkeep of full-text search indexes.

use std::collections::BTreeSet;

use rusqlite::ErrorCode;

use super::Database;
use super::connection::{Db, Verb, Write, literal, quoted};
use super::schema::{Schema, Table, same};
use crate::error::{Error, Result};
use crate::layout::Search;
use crate::layout::sql::{Token, tokens};
use crate::sql::schema::TableKind;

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
        // An index with a `rows` line loses its own marked rows instead.
        let can_rebuild = |index: &&String| {
            self.is_fts5(index)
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

    /// Whether a delete trigger of `table` finds the entries of a search index through one of `others`, whose rows would
    /// still be there: it deletes those itself, or they are children and it runs before the cascade.
    pub(super) fn indexes_through(&self, table: &Table, others: &[(&str, bool)]) -> Result<bool> {
        let delete = format!("DELETE FROM {}", table.sql());
        let indexes = &self.schema.search_indexes;
        if indexes.is_empty() || others.is_empty() || !table.has_triggers || self.db.prepare_error(&delete)?.is_some() {
            return Ok(false);
        }
        for (name, writes) in self.db.triggers_of(&delete)? {
            let sql = self.db.trigger_sql(&name)?;
            let is_after = tokens(&sql).take_while(|token| !token.is_word("on")).any(|token| token.is_word("after"));
            let needs_rows = |&(other, is_child): &(&str, bool)| {
                // A name before a dot only qualifies a column.
                let words: Vec<_> = tokens(&sql).collect();
                // A view may stand on it.
                let is_view = |name: &str| self.schema.relation(name).is_some_and(|it| it.kind == TableKind::View);
                let names_it = |pair: &&[Token]| {
                    pair[0].name().is_some_and(|name| same(name, other) || is_view(name))
                        && pair[1] != Token::Symbol('.')
                };
                let mentions = words.windows(2).filter(names_it).count();
                let changes = || writes.iter().filter(|write| same(&write.table, other));
                let statements = usize::from(changes().next().is_some());
                mentions > statements && (changes().any(|write| write.verb == Verb::Delete) || (is_child && !is_after))
            };
            if writes.iter().any(|write| indexes.contains(&write.table)) && others.iter().any(needs_rows) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The indexes that an erasure cannot reach: those that do not open here, and those that nothing deletes from and
    /// that have no table to be rebuilt from.
    pub(crate) fn indexes_beyond_erasure(&self) -> Result<Vec<&str>> {
        let schema = &self.schema;
        let kept_up = written_by_each(&self.db, schema, |table| format!("DELETE FROM {table}"))?;
        let mut beyond = Vec::new();
        for index in &schema.search_indexes {
            let has_line = schema.relation(index).is_some() && self.graph.accounts_for(index);
            let is_reached = schema.external_indexes.contains_key(index) || kept_up.contains(index) || has_line;
            beyond.extend((!is_reached || index_error(&self.db, index)?.is_some()).then_some(&**index));
        }
        Ok(beyond)
    }

    /// The indexes that read their text from a table, and that triggers do not both fill and empty.
    pub(crate) fn indexes_kept_by_agent(&self) -> Result<Vec<&str>> {
        let (db, schema) = (&self.db, &self.schema);
        if schema.external_indexes.is_empty() {
            return Ok(Vec::new());
        }
        let emptied = written_by_each(db, schema, |table| format!("DELETE FROM {table}"))?;
        let kept_up = &emptied & &written_by_each(db, schema, |table| format!("INSERT INTO {table} DEFAULT VALUES"))?;
        let mut found = Vec::new();
        for (index, content) in schema.external_indexes.iter().filter(|(index, _)| !kept_up.contains(*index)) {
            let reads = db.reads_of(&format!("SELECT * FROM {}", quoted(content)))?;
            found.extend(reads.iter().any(|(table, _)| self.graph.position(table).is_some()).then_some(&**index));
        }
        Ok(found)
    }

    /// Drops what is left of removed rows in each search index of `db`, which is this database or a copy, by merging it.
    /// An erasure also drops the query planner's samples of indexed values. Gives the indexes that it leaves in doubt.
    pub(super) fn merge_indexes(&self, db: &Db, erases: bool) -> Result<Vec<String>> {
        let schema = &self.schema;
        if erases && schema.has_samples {
            db.run("DELETE FROM main.sqlite_stat4")?;
        }
        let kept_up = written_by_each(db, schema, |table| format!("DELETE FROM {table}"))?;
        let (mut unproved, mut in_doubt) = (Vec::new(), Vec::new());
        for index in &schema.search_indexes {
            if index_error(db, index)?.is_some() {
                continue;
            }
            // Triggers can have missed words, and FTS5's merge can keep the markers of deleted ones, which spell them
            // out. Only an erasure is worth a rebuild, and not where the agent may have indexed other words than its
            // table has.
            let (is_external, is_fts5) = (schema.external_indexes.contains_key(index), self.is_fts5(index));
            let may_be_stale = erases && (is_external || is_fts5);
            let rebuilds = may_be_stale && (!is_external || !kept_up.contains(index) || self.may_rebuild(index, db)?);
            if !(rebuilds && succeeds(db, &command_sql(index, "rebuild"))?) {
                db.run(&command_sql(index, "optimize"))?;
                unproved.extend(may_be_stale.then_some(index));
            }
        }
        for index in unproved {
            let is_clean = schema.external_indexes.contains_key(index)
                && self.matches_its_table(db, index)?
                && (!self.is_fts5(index) || succeeds(db, &command_sql(index, "rebuild"))?);
            in_doubt.extend((!is_clean).then(|| self.label(index)));
        }
        Ok(in_doubt)
    }

    /// Only FTS5 has a table of settings.
    fn is_fts5(&self, index: &str) -> bool {
        self.shadow(index, "config").is_some()
    }

    /// Whether a `search` line lets `index` be rebuilt now.
    fn may_rebuild(&self, index: &str, db: &Db) -> Result<bool> {
        match self.layout.search.iter().find(|line| line.indexes.iter().any(|name| same(name, index))) {
            Some(Search { unless: Some(unless), .. }) => db.value(unless).map(|is_barred: bool| !is_barred),
            line => Ok(line.is_some()),
        }
    }

    /// Whether `index` is shown to have exactly the words of the table that it reads its text from.
    fn matches_its_table(&self, db: &Db, index: &str) -> Result<bool> {
        let (rank, one) = if self.is_fts5(index) { (", rank", ", 1") } else { ("", "") };
        succeeds(db, &format!("INSERT INTO main.{0}({0}{rank}) VALUES ('integrity-check'{one})", quoted(index)))
    }

    /// Whether the trigger `name` finds an index's row by the rowid of the deleted row of `table`, and by nothing else.
    fn deletes_by_rowid(&self, name: &str, table: &Table) -> Result<bool> {
        let sql = self.db.trigger_sql(name)?;
        let is_rowid =
            |column: &str| table.is_rowid(column) || (table.key_is_rowid && same(column, &table.primary_key[0]));
        let words: Vec<_> = tokens(&sql).collect();
        let mut conditions = words.split(|word| word.is_word("where")).skip(1).peekable();
        Ok(conditions.peek().is_some() && conditions.all(|it| {
            matches!(it, [own, Token::Symbol('='), old, Token::Symbol('.'), column, Token::Symbol(';'), ..]
                if own.name().is_some_and(|own| same(own, "rowid")) && old.is_word("old") && column.name().is_some_and(is_rowid))
        }))
    }

    pub(super) fn shadow(&self, index: &str, part: &str) -> Option<&Table> {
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

/// The tables and indexes that the triggers of a `statement` on any table can write to.
fn written_by_each(db: &Db, schema: &Schema, statement: fn(String) -> String) -> Result<BTreeSet<String>> {
    let mut written = BTreeSet::new();
    for table in schema.tables.iter().filter(|table| table.has_triggers) {
        let statement = statement(table.sql());
        if db.prepare_error(&statement)?.is_none() {
            written.extend(db.triggers_of(&statement)?.into_values().flatten().map(|write| write.table));
        }
    }
    Ok(written)
}

fn command_sql(index: &str, command: &str) -> String {
    format!("INSERT INTO main.{0}({0}) VALUES ('{command}')", quoted(index))
}

/// Runs a command of an index. False if that cannot read its table, or finds that it does not match it. It is then
/// undone, since a rebuild begins by emptying the index.
fn succeeds(db: &Db, command: &str) -> Result<bool> {
    db.run("SAVEPOINT command")?;
    match db.connection.execute_batch(command) {
        Ok(()) => db.run("RELEASE command").map(|()| true),
        Err(error) if matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::Unknown)) => {
            db.run("ROLLBACK TO command; RELEASE command").map(|()| false)
        }
        Err(error) => Err(error.into()),
    }
}

/// Builds an index again from its content.
pub(crate) fn rebuild(db: &Db, index: &str) -> Result<()> {
    with_large_buffers(db, &[index], || db.run(&command_sql(index, "rebuild")))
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
