//! What a layout comes to in one database.

use super::graph::{Graph, Referent};
use super::schema::{Schema, Table, TableKind};
use crate::error::Error;
use crate::layout::{self, ID_KEY, Key, Tables};

/// A database's schema, the block of the layout that fits it, and the graph that follows from the two.
pub(crate) struct Shape {
    /// What bundles and messages call the database.
    pub(crate) name: String,
    pub(crate) schema: Schema,
    pub(crate) layout: layout::Database,
    pub(crate) graph: Graph,
    /// The tables of sessions of the blocks that the layout tries before this one.
    pub(super) preferred_tables: Vec<String>,
}

impl Shape {
    /// Takes the first of `candidates` whose table of sessions and `needs` the schema has, or else the last.
    pub(crate) fn new(name: String, schema: Schema, candidates: &[&layout::Database], added: &Tables) -> Self {
        let fits = |layout: &&layout::Database| {
            layout.sessions.as_ref().is_some_and(|table| schema.table(table).is_some()) && schema.meets(&layout.needs)
        };
        let at = candidates.iter().position(fits).unwrap_or(candidates.len().saturating_sub(1));
        let layout = candidates.get(at).map_or_else(layout::Database::default, |&layout| layout.clone());
        let preferred_tables = candidates[..at].iter().filter_map(|layout| layout.sessions.clone()).collect();
        Self { graph: Graph::derive(&schema, &layout, added), name, schema, layout, preferred_tables }
    }

    /// The columns of a session's id, in its table of sessions.
    pub(crate) fn id_columns(&self) -> Option<Vec<String>> {
        self.sessions()?.columns_in(&self.layout.id)
    }

    /// The error for a database without that table.
    pub(crate) fn lacks_sessions(&self) -> Error {
        Error::Unreadable(format!("`{}` has no table of sessions that this kind knows", self.name))
    }

    /// Whether it has no table yet. An agent creates the file before its tables.
    pub(crate) fn is_empty(&self) -> bool {
        self.schema.tables.is_empty()
    }

    /// Whether it has this `TABLE` or `TABLE.COLUMN`.
    pub(crate) fn has(&self, name: &str) -> bool {
        self.schema.meets(&[name.to_owned()])
    }

    /// Its table of sessions, if it has one with the layout's id, and all else that the block needs.
    pub(crate) fn sessions(&self) -> Option<&Table> {
        let table = self.schema.table(self.layout.sessions.as_ref()?)?;
        (table.columns_in(&self.layout.id).is_some() && self.schema.meets(&self.layout.needs)).then_some(table)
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

    /// Why no session can go, if a table bears on that and cannot be tied to the sessions.
    pub(crate) fn unreachable_table(&self) -> Option<String> {
        self.graph.declared.iter().find_map(|line| self.lost_rows(line)).or_else(|| self.lost_guard()).or_else(|| self.partial_id()).or_else(|| {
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
            TableKind::Ordinary | TableKind::FullText => {
                let is_lost =
                    table.columns_in(column).is_none() && self.graph.edges().all(|edge| edge.table.name != table.name);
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
            (table.kind == TableKind::Unreadable || table.columns_in(column).is_none()).then(|| {
                format!(
                    "`{}` tells which sessions must stay, and its `{column}` cannot be read",
                    self.label(&table.name)
                )
            })
        })
    }

    /// Columns that are more or fewer than those of the id would never match a session.
    fn partial_id(&self) -> Option<String> {
        let parts = self.id_columns()?.len();
        let mut by_id = self.graph.edges().filter(|edge| matches!(&edge.referent, Referent::Key(key) if key == ID_KEY));
        let edge = by_id.find(|edge| edge.columns.len() != parts)?;
        Some(format!(
            "`{}` is tied to sessions by `{}`, but an id is `{}`; name one column for each part, with `/` between them",
            edge.table.name,
            edge.columns.join("/"),
            self.layout.id
        ))
    }
}
