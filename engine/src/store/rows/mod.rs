//! The rows of a store: reading sessions, and marking, copying, removing and restoring what belongs to them.

use std::cell::Cell;
use std::path::Path;

use jiff::Timestamp;

use self::graph::Graph;
use super::schema::Schema;
use super::sqlite::Db;
use crate::error::{Error, Result};
use crate::layout::{self, Key, Tables};

pub(crate) mod compact;
pub(crate) mod copy;
pub(crate) mod graph;
pub(crate) mod health;
pub(crate) mod marks;
pub(crate) mod mentions;
pub(crate) mod overwrite;
pub(crate) mod remove;
pub(crate) mod search;
pub(crate) mod sessions;
pub(crate) mod sizes;
pub(crate) mod stage;
pub(crate) mod survivors;
pub(crate) mod trim;
pub(crate) mod watch;

/// Whether a database is opened to be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// An open database, with what the layout and its own schema say about it.
pub(crate) struct Database {
    pub(crate) db: Db,
    /// Its file's name.
    pub(crate) name: String,
    pub(crate) schema: Schema,
    pub(crate) layout: layout::Database,
    pub(crate) graph: Graph,
    schema_version: Cell<i64>,
}

impl Database {
    /// Opens `path` with the first of `candidates` whose table of sessions it has, or else with the last.
    pub(crate) fn open(
        path: &Path,
        access: Access,
        candidates: &[&layout::Database],
        added: &Tables,
        now: Timestamp,
    ) -> Result<Self> {
        let db = match access {
            Access::Read => Db::read(path, now)?,
            Access::Write => Db::write(path, now)?,
        };
        db.run("BEGIN")?;
        let schema_version = db.value("PRAGMA main.schema_version")?;
        let schema = Schema::read(&db)?;
        db.run("COMMIT")?;
        let fits =
            |layout: &&&layout::Database| layout.sessions.as_ref().is_some_and(|table| schema.table(table).is_some());
        let layout =
            candidates.iter().find(fits).or(candidates.last()).map(|&layout| layout.clone()).unwrap_or_default();
        let graph = Graph::derive(&schema, &layout, added);
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { db, name, schema, layout, graph, schema_version: Cell::new(schema_version) })
    }

    /// Whether it is the store's database of sessions, and not one with more rows of theirs.
    pub(crate) fn is_primary(&self) -> bool {
        self.layout.sessions.is_some()
    }

    /// What reports call one of its tables.
    pub(crate) fn label(&self, table: &str) -> String {
        if self.is_primary() { table.to_owned() } else { format!("{}:{table}", self.name) }
    }

    /// What these lines say, where their `needs` are met.
    pub(crate) fn applicable<'a, T>(&self, lines: &'a [layout::Line<T>]) -> impl Iterator<Item = &'a T> {
        lines.iter().filter(|line| self.schema.meets(&line.needs)).map(|line| &line.says)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.applicable(&self.layout.keys)
    }

    /// Writing a copy back counts as a change of schema, though the schema is the same.
    pub(crate) fn accept_own_rewrite(&self) {
        self.schema_version.update(|version| version + 1);
    }

    /// Why no session can go whole, if the layout names a table that nothing in it ties to a session any more.
    pub(crate) fn unreachable_table(&self) -> Option<String> {
        let is_lost = |line: &&layout::Rows| {
            self.schema.table(&line.table).is_some_and(|table| {
                !table.has(&line.column) && self.graph.edges().all(|edge| edge.table.name != table.name)
            })
        };
        let layout::Rows { table, column, .. } = self.graph.declared.iter().find(is_lost)?;
        Some(format!(
            "`{}` has no column `{column}`; under `store`, add a `rows` line with its column, or an `ignore` line",
            self.label(table)
        ))
    }

    /// Takes the write lock.
    pub(crate) fn lock(&self) -> Result<()> {
        self.db.run("BEGIN IMMEDIATE")?;
        if self.db.value::<i64>("PRAGMA main.schema_version")? != self.schema_version.get() {
            return Err(Error::Invalid(format!("the schema of `{}` changed during the run; run again", self.name)));
        }
        Ok(())
    }
}
