//! Which rows belong to a session: the layout's lines, and the foreign keys that follow from them.

use std::sync::Arc;

use crate::layout::{Database, GuardEffect, ID_KEY, Rows, Tables};
use crate::store::schema::{ForeignKey, OnDelete, Schema, Table, same};
use crate::syntax::quote;

/// The ownership of rows in one database.
#[derive(Debug, Default)]
pub(crate) struct Graph {
    /// The tables that lose rows: the sessions first, and parents before children where keys form no cycle.
    pub(crate) nodes: Vec<Node>,
    /// References that are set to NULL.
    pub(crate) detaches: Vec<Detach>,
    /// References that keep their target where it is.
    pub(crate) blockers: Vec<Blocker>,
    /// The `rows` lines of the layout and the policy, but for tables that are ignored.
    pub(crate) declared: Vec<Rows>,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) table: Arc<Table>,
    /// A row goes when any of these leads to something that goes. Those to other rows come first.
    pub(crate) claims: Vec<Edge>,
    /// Whether several families can hold one row.
    pub(crate) shared: bool,
}

/// Columns of a table that refer to something that a session holds.
#[derive(Clone, Debug)]
pub(crate) struct Edge {
    pub(crate) table: Arc<Table>,
    pub(crate) columns: Vec<String>,
    pub(crate) target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// A value of this key.
    Key(String),
    /// A row of this table, by these columns.
    Row { table: String, columns: Vec<String> },
}

#[derive(Debug)]
pub(crate) struct Detach {
    pub(crate) edge: Edge,
    /// The edge's columns, and any that must be NULL with them.
    pub(crate) cleared: Vec<String>,
    pub(crate) note: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Blocker {
    pub(crate) edge: Edge,
    /// Why the session stays.
    pub(crate) reason: String,
    /// For a table that the layout does not know: the lines that would settle it.
    pub(crate) remedy: Option<String>,
}

impl Graph {
    pub(crate) fn derive(schema: &Schema, database: &Database, added: &Tables) -> Self {
        let lines = Tables {
            rows: [&database.tables.rows[..], &added.rows].concat(),
            detaches: [&database.tables.detaches[..], &added.detaches].concat(),
            ignored: [&database.tables.ignored[..], &added.ignored].concat(),
        };
        let mut builder = Builder { schema, database, lines: &lines, graph: Self::default() };
        builder.add_declared_rows();
        builder.add_declared_blockers();
        builder.follow_foreign_keys();
        builder.add_plain_detaches();
        builder.add_unknown_tables();
        builder.graph.order_parents_first();
        let is_ignored = |rows: &Rows| lines.ignored.iter().any(|table| same(table, &rows.table));
        Self { declared: lines.rows.iter().filter(|rows| !is_ignored(rows)).cloned().collect(), ..builder.graph }
    }

    pub(crate) fn position(&self, table: &str) -> Option<usize> {
        self.nodes.iter().position(|node| same(&node.table.name, table))
    }

    /// Every edge, whatever becomes of its rows.
    pub(crate) fn edges(&self) -> impl Iterator<Item = &Edge> {
        let claims = self.nodes.iter().flat_map(|node| &node.claims);
        let detaches = self.detaches.iter().map(|detach| &detach.edge);
        claims.chain(detaches).chain(self.blockers.iter().map(|blocker| &blocker.edge))
    }

    /// The tables whose rows claim those of `node`.
    pub(crate) fn parents<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = usize> {
        node.claims.iter().filter_map(|edge| match &edge.target {
            Target::Row { table, .. } => self.position(table),
            Target::Key(_) => None,
        })
    }

    fn claim(&mut self, edge: Edge, shared: bool) {
        let at = self.position(&edge.table.name).unwrap_or(self.nodes.len());
        if at == self.nodes.len() {
            self.nodes.push(Node { table: Arc::clone(&edge.table), claims: Vec::new(), shared });
        }
        let claims = &mut self.nodes[at].claims;
        if !claims.iter().any(|known| known.columns == edge.columns && known.target == edge.target) {
            claims.push(edge);
            // A row that two families claim is bundled with the one that it cannot be restored without.
            claims.sort_by_key(|edge| matches!(edge.target, Target::Key(_)));
        }
    }

    fn order_parents_first(&mut self) {
        let mut waiting = std::mem::take(&mut self.nodes);
        while !waiting.is_empty() {
            let waits = |node: &Node| {
                node.claims.iter().any(|edge| {
                    matches!(&edge.target, Target::Row { table, .. } if *table != node.table.name && self.position(table).is_none())
                })
            };
            let next = waiting.iter().position(|node| !waits(node)).unwrap_or(0);
            self.nodes.push(waiting.remove(next));
        }
    }
}

struct Builder<'a> {
    schema: &'a Schema,
    database: &'a Database,
    lines: &'a Tables,
    graph: Graph,
}

impl Builder<'_> {
    fn is_sessions(&self, table: &str) -> bool {
        self.database.sessions.as_ref().is_some_and(|sessions| same(sessions, table))
    }

    fn keyed(&self, table: &str, column: &str, key: &str) -> Option<Edge> {
        let table = self.schema.table(table).filter(|table| table.has(column))?;
        Some(Edge { table: Arc::clone(table), columns: vec![column.to_owned()], target: Target::Key(key.to_owned()) })
    }

    fn add_declared_rows(&mut self) {
        if let Some(edge) =
            self.database.sessions.as_ref().and_then(|table| self.keyed(table, &self.database.id, ID_KEY))
        {
            self.graph.claim(edge, false);
        }
        for rows in &self.lines.rows {
            let Some(edge) = self.keyed(&rows.table, &rows.column, &rows.key) else { continue };
            // Such a column holds another row's key, not a session's: it is followed with the foreign keys.
            let refers_to_rows = rows.key == ID_KEY
                && edge.table.foreign_keys.iter().any(|key| key.is_on(&rows.column) && !self.names_a_session(key));
            if !refers_to_rows && !self.is_sessions(&rows.table) {
                self.graph.claim(edge, rows.shared);
            }
        }
    }

    /// Whether a foreign key holds session ids: it refers to the sessions, or to a column that holds their ids.
    fn names_a_session(&self, key: &ForeignKey) -> bool {
        let Some(parent) = self.schema.table(&key.parent) else { return true };
        let is_id = |column: &str| {
            (self.is_sessions(&parent.name) && same(column, &self.database.id))
                || self.lines.rows.iter().any(|rows| {
                    rows.key == ID_KEY
                        && same(&rows.table, &parent.name)
                        && same(&rows.column, column)
                        && parent.foreign_keys.iter().all(|key| !key.is_on(column) || self.is_sessions(&key.parent))
                })
        };
        matches!(&key.targets(parent)[..], [column] if is_id(column))
    }

    fn add_declared_blockers(&mut self) {
        for line in self.database.guards.iter().filter(|line| self.schema.meets(&line.needs)) {
            let reason = match &line.says.effect {
                GuardEffect::Active(reason) | GuardEffect::Keep(reason) => reason.clone(),
                GuardEffect::MemorySource => "it is the source of a long-term memory".to_owned(),
            };
            let edge = line.says.table.as_ref().and_then(|table| self.keyed(table, &line.says.sql, ID_KEY));
            self.graph.blockers.extend(edge.map(|edge| Blocker { edge, reason, remedy: None }));
        }
    }

    fn follow_foreign_keys(&mut self) {
        // The list of nodes grows as cascades are found.
        let mut next = 0;
        while let Some(node) = self.graph.nodes.get(next) {
            let (parent, shared) = (Arc::clone(&node.table), node.shared);
            for child in &self.schema.tables {
                for key in child.foreign_keys.iter().filter(|key| same(&key.parent, &parent.name)) {
                    self.add_foreign_key(child, key, &parent, shared);
                }
            }
            next += 1;
        }
    }

    fn add_foreign_key(&mut self, child: &Arc<Table>, key: &ForeignKey, parent: &Table, parent_is_shared: bool) {
        let target = if self.names_a_session(key) {
            Target::Key(ID_KEY.to_owned())
        } else {
            Target::Row { table: parent.name.clone(), columns: key.targets(parent) }
        };
        let edge = Edge { table: Arc::clone(child), columns: key.columns.clone(), target };
        let detach = self.lines.detaches.iter().find(|line| same(&line.table, &child.name) && key.is_on(&line.column));
        let is_declared = self.lines.rows.iter().any(|line| same(&line.table, &child.name) && key.is_on(&line.column));
        // A cascade must never take a session that was not chosen, nor rows through something that others share.
        let may_cascade = !self.is_sessions(&child.name) && !parent_is_shared;

        if detach.is_some() || (key.on_delete == OnDelete::SetNull && !is_declared) {
            let cleared = key.columns.iter().cloned().chain(detach.and_then(|line| line.also.clone())).collect();
            self.graph.detaches.push(Detach { edge, cleared, note: detach.and_then(|line| line.note.clone()) });
        } else if may_cascade && (is_declared || key.on_delete == OnDelete::Cascade) {
            self.graph.claim(edge, false);
        } else if !self.is_covered(child, &key.columns[0]) {
            let (table, column) = (quote(&child.name), quote(&key.columns[0]));
            let unlink = format!("`detach {table} {column}` to keep its rows without the reference");
            let remedy = if may_cascade {
                format!("`rows {table} column={column}` to remove them too, or {unlink}")
            } else {
                unlink
            };
            let reason = format!("rows of `{}` refer to it", child.name);
            self.graph.blockers.push(Blocker { edge, reason, remedy: Some(remedy) });
        }
    }

    /// A `detach` line on a column with no foreign key is about a session's id.
    fn add_plain_detaches(&mut self) {
        for line in &self.lines.detaches {
            let Some(edge) = self.keyed(&line.table, &line.column, ID_KEY) else { continue };
            if !edge.table.foreign_keys.iter().any(|key| key.is_on(&line.column)) {
                let cleared = [line.column.clone()].into_iter().chain(line.also.clone()).collect();
                self.graph.detaches.push(Detach { edge, cleared, note: line.note.clone() });
            }
        }
    }

    fn is_covered(&self, table: &Table, column: &str) -> bool {
        let declared = self.graph.blockers.iter().filter(|blocker| blocker.remedy.is_none());
        declared
            .map(|blocker| &blocker.edge)
            .any(|edge| edge.table.name == table.name && same(&edge.columns[0], column))
    }

    /// A table that nothing accounts for may be a newer agent's, and hold part of the session.
    fn add_unknown_tables(&mut self) {
        for table in &self.schema.tables {
            let is_known = self.graph.edges().any(|edge| edge.table.name == table.name)
                || self.lines.ignored.iter().any(|name| same(name, &table.name));
            let columns: Vec<_> =
                table.columns.iter().filter(|column| !is_known && self.is_session_column(column)).collect();
            for column in columns {
                let (name, column_name) = (quote(&table.name), quote(column));
                let remedy =
                    format!("`rows {name} column={column_name}` to remove them too, or `ignore {name}` to leave them");
                let reason = format!("the unknown table `{}` names it", table.name);
                let blocker = |edge| Blocker { edge, reason, remedy: Some(remedy) };
                self.graph.blockers.extend(self.keyed(&table.name, column, ID_KEY).map(blocker));
            }
        }
    }

    fn is_session_column(&self, column: &str) -> bool {
        let plain = column.to_ascii_lowercase().replace('_', "");
        ["session", "sessionid", "threadid", "conversationid", "aggregateid"].iter().any(|end| plain.ends_with(end))
            || self
                .lines
                .rows
                .iter()
                .any(|rows| rows.key == ID_KEY && same(&rows.column, column) && !same(column, "id"))
    }
}
