//! The rows of a store: reading sessions, and marking, copying, removing and restoring what belongs to them.

use std::cell::Cell;
use std::path::Path;

use jiff::Timestamp;

use self::graph::Graph;
use super::schema::{Kind, Schema, Table};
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
mod triggers;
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
    /// Why the layout's `trim` line cannot be used here.
    trim_obstacle: Option<String>,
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
        let schema_version = Cell::new(schema_version);
        let database = Self { db, name, schema, layout, graph, trim_obstacle: None, schema_version };
        Ok(Self { trim_obstacle: database.find_trim_obstacle()?, ..database })
    }

    /// Its table of sessions, if it has one with the layout's id.
    pub(crate) fn sessions(&self) -> Option<&Table> {
        let table = self.schema.table(self.layout.sessions.as_ref()?)?;
        table.has(&self.layout.id).then_some(table)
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

    /// Why no session can go, if a table has a say in that and cannot be tied to the sessions.
    pub(crate) fn unreachable_table(&self) -> Option<String> {
        self.graph.declared.iter().find_map(|line| self.lost_rows(line)).or_else(|| self.lost_guard()).or_else(|| {
            let table = self.label(self.graph.unreadable.first()?);
            Some(format!(
                "the virtual table `{table}` has a session column and cannot be read outside the agent; under `store`, \
                 add an `ignore` line to leave its rows"
            ))
        })
    }

    fn lost_rows(&self, layout::Rows { table: name, column, .. }: &layout::Rows) -> Option<String> {
        let table = self.schema.relation(name)?;
        let name = self.label(name);
        match table.kind {
            Kind::Ordinary | Kind::FullText => {
                let is_lost = !table.has(column) && self.graph.edges().all(|edge| edge.table.name != table.name);
                is_lost.then(|| {
                    format!(
                        "`{name}` has no column `{column}`; under `store`, add a `rows` line with its column, or an \
                         `ignore` line"
                    )
                })
            }
            _ if table.is_mirror => None,
            _ => Some(format!(
                "rows cannot be removed from `{name}`, which is a view or a virtual table; under `store`, add a `rows` \
                 line for the table behind it, and an `ignore` line for `{name}`"
            )),
        }
    }

    /// A guard's table may be absent. One that is there must have the column.
    fn lost_guard(&self) -> Option<String> {
        self.applicable(&self.layout.guards).find_map(|layout::Guard { table, sql: column, .. }| {
            let table = self.schema.relation(table.as_ref()?)?;
            (table.kind == Kind::Unreadable || !table.has(column)).then(|| {
                format!(
                    "`{}` tells which sessions must stay, and its `{column}` cannot be read",
                    self.label(&table.name)
                )
            })
        })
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
