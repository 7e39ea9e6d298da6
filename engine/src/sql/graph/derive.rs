//! Derives a database's graph from the layout's lines, and the foreign keys that follow from them.

use std::sync::Arc;

use super::{Blocker, Detach, Edge, Graph, Node, Referent};
use crate::layout::{Database, GuardEffect, ID_KEY, Rows, Tables};
use crate::sql::schema::{ForeignKey, OnDelete, Schema, Table, TableKind, same};
use crate::syntax::quote;

/// How the names of columns that hold a session's id tend to end, in lower case and without underscores.
const SESSION_COLUMN_ENDINGS: [&str; 5] = ["session", "sessionid", "threadid", "conversationid", "aggregateid"];

impl Graph {
    /// `added` has the lines that a policy adds to those of the layout.
    pub(crate) fn derive(schema: &Schema, database: &Database, added: &Tables) -> Self {
        let mut lines = Tables {
            rows: [&database.tables.rows[..], &added.rows].concat(),
            detaches: [&database.tables.detaches[..], &added.detaches].concat(),
            ignored: [&database.tables.ignored[..], &added.ignored].concat(),
        };
        spell_as_in(schema, &mut lines);
        let graph = Self { ignored: lines.ignored.clone(), ..Self::default() };
        let mut builder = Builder { schema, database, lines: &lines, graph };
        builder.add_declared_rows();
        builder.add_declared_blockers();
        builder.follow_foreign_keys();
        builder.add_plain_detaches();
        builder.add_unknown_tables();
        builder.graph.order_parents_first();
        let declared = lines.rows.iter().filter(|rows| !builder.graph.ignores(&rows.table)).cloned().collect();
        Self { declared, ..builder.graph }
    }

    fn claim(&mut self, edge: Edge, shared: bool) {
        let at = self.position(&edge.table.name).unwrap_or(self.nodes.len());
        if at == self.nodes.len() {
            self.nodes.push(Node { table: Arc::clone(&edge.table), claims: Vec::new(), shared });
        }
        let claims = &mut self.nodes[at].claims;
        if !claims.iter().any(|known| known.columns == edge.columns && known.referent == edge.referent) {
            claims.push(edge);
            // A row that two families claim is bundled with the one that it cannot be restored without.
            claims.sort_by_key(|edge| matches!(edge.referent, Referent::Key(_)));
        }
    }

    fn order_parents_first(&mut self) {
        let mut waiting = std::mem::take(&mut self.nodes);
        while !waiting.is_empty() {
            let next = waiting.iter().position(|node| self.has_parents_of(node)).unwrap_or(0);
            self.nodes.push(waiting.remove(next));
        }
    }

    /// Whether every other table that claims rows of `node` is among the nodes.
    fn has_parents_of(&self, node: &Node) -> bool {
        node.claims.iter().all(|edge| match &edge.referent {
            Referent::Row { table, .. } => *table == node.table.name || self.position(table).is_some(),
            Referent::Key(_) => true,
        })
    }
}

/// Gives each table in `lines` the name that it has in `schema`, which in a server depends on the search path. An `ignore`
/// line with no schema still covers a table that has left the search path.
fn spell_as_in(schema: &Schema, lines: &mut Tables) {
    let (rows, detaches) =
        (lines.rows.iter_mut().map(|it| &mut it.table), lines.detaches.iter_mut().map(|it| &mut it.table));
    for name in rows.chain(detaches).chain(&mut lines.ignored).filter(|name| name.contains('.')) {
        schema.relation(name).into_iter().for_each(|table| name.clone_from(&table.name));
    }
    let is_ignored = |bare| lines.ignored.iter().any(|name| same(name, bare)) && schema.relation(bare).is_none();
    let off_path = schema
        .tables
        .iter()
        .filter(|it| it.schema.is_some() && it.name.split_once('.').is_some_and(|it| is_ignored(it.1)));
    let off_path: Vec<_> = off_path.map(|table| table.name.clone()).collect();
    lines.ignored.extend(off_path);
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

    /// The `rows` lines whose column holds a session's id.
    fn rows_by_id(&self) -> impl Iterator<Item = &Rows> {
        self.lines.rows.iter().filter(|rows| rows.key == ID_KEY)
    }

    /// The edge from a `column=` to the values of `key`, if the schema has that and it can be read.
    fn keyed(&self, table: &str, column: &str, key: &str) -> Option<Edge> {
        let table = self.schema.relation(table).filter(|table| table.kind != TableKind::Unreadable)?;
        Some(Edge {
            table: Arc::clone(table),
            columns: table.columns_in(column)?,
            referent: Referent::Key(key.to_owned()),
        })
    }

    fn add_declared_rows(&mut self) {
        if let Some(sessions) = &self.database.sessions
            && self.schema.table(sessions).is_some()
            && let Some(edge) = self.keyed(sessions, &self.database.id, ID_KEY)
        {
            if self.graph.ignores(sessions) {
                let reason = format!("an `ignore` line names `{sessions}`");
                self.graph.blockers.push(Blocker { edge: edge.clone(), reason, remedy: None });
            }
            self.graph.claim(edge, false);
        }
        for rows in self.lines.rows.iter().filter(|rows| self.schema.table(&rows.table).is_some()) {
            let Some(edge) = self.keyed(&rows.table, &rows.column, &rows.key) else { continue };
            // Such a column holds another row's key, not a session's: it is followed with the foreign keys.
            let refers_to_rows = rows.key == ID_KEY
                && edge.table.foreign_keys.iter().any(|key| key.is_on(&rows.column) && !self.names_a_session(key));
            if !refers_to_rows && !self.is_sessions(&rows.table) && !self.graph.ignores(&rows.table) {
                self.graph.claim(edge, rows.shared);
            }
        }
    }

    /// Whether a foreign key holds session ids: it refers to the sessions, or to a column that holds their ids.
    fn names_a_session(&self, key: &ForeignKey) -> bool {
        let Some(parent) = self.schema.table(&key.parent) else { return true };
        matches!(&key.targets(parent)[..], [column] if self.holds_session_ids(parent, column))
    }

    fn holds_session_ids(&self, table: &Table, column: &str) -> bool {
        if self.is_sessions(&table.name) && same(column, &self.database.id) {
            return true;
        }
        let is_declared = self.rows_by_id().any(|rows| same(&rows.table, &table.name) && same(&rows.column, column));
        let mut keys = table.foreign_keys.iter().filter(|key| key.is_on(column));
        is_declared && keys.all(|key| self.is_sessions(&key.parent))
    }

    fn add_declared_blockers(&mut self) {
        // A guard counts wherever it can be read, so that a slip in its `needs` does not drop it.
        for line in &self.database.guards {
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
            let parent = Arc::clone(&node.table);
            let shared = node.shared;
            for child in &self.schema.tables {
                for key in child.foreign_keys.iter().filter(|key| same(&key.parent, &parent.name)) {
                    self.add_foreign_key(child, key, &parent, shared);
                }
            }
            next += 1;
        }
    }

    fn add_foreign_key(&mut self, child: &Arc<Table>, key: &ForeignKey, parent: &Table, parent_is_shared: bool) {
        let referent = if self.names_a_session(key) {
            Referent::Key(ID_KEY.to_owned())
        } else {
            Referent::Row { table: parent.name.clone(), columns: key.targets(parent) }
        };
        let edge = Edge { table: Arc::clone(child), columns: key.columns.clone(), referent };
        let detach = self.lines.detaches.iter().find(|line| same(&line.table, &child.name) && key.is_on(&line.column));
        let is_declared = self.lines.rows.iter().any(|line| same(&line.table, &child.name) && key.is_on(&line.column));
        // A cascade must never take a session that was not chosen, nor rows through something that others share.
        let may_cascade = !self.is_sessions(&child.name) && !parent_is_shared && !self.graph.ignores(&child.name);

        let is_declared = is_declared && !self.graph.ignores(&child.name);

        if detach.is_some() || (key.on_delete == OnDelete::SetNull && !is_declared) {
            let cleared = key
                .cleared
                .as_ref()
                .unwrap_or(&key.columns)
                .iter()
                .cloned()
                .chain(detach.and_then(|line| line.also.clone()))
                .collect();
            self.graph.detaches.push(Detach { edge, cleared, note: detach.and_then(|line| line.note.clone()) });
        } else if may_cascade && (is_declared || key.on_delete == OnDelete::Cascade) {
            self.graph.claim(edge, false);
        } else if !self.is_guarded(child, &key.columns[0]) {
            let table = quote(&child.name);
            let column = quote(&key.columns.join("/"));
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
        for line in self.lines.detaches.iter().filter(|line| self.schema.table(&line.table).is_some()) {
            let Some(edge) = self.keyed(&line.table, &line.column, ID_KEY) else { continue };
            if !edge.table.foreign_keys.iter().any(|key| key.is_on(&line.column)) {
                let cleared = edge.columns.iter().cloned().chain(line.also.clone()).collect();
                self.graph.detaches.push(Detach { edge, cleared, note: line.note.clone() });
            }
        }
    }

    /// Whether a guard of the layout already blocks on this column.
    fn is_guarded(&self, table: &Table, column: &str) -> bool {
        let mut guards = self.graph.blockers.iter().filter(|blocker| blocker.remedy.is_none());
        guards.any(|Blocker { edge, .. }| edge.table.name == table.name && same(&edge.columns[0], column))
    }

    fn edges_of(&self, table: &Table) -> impl Iterator<Item = &Edge> {
        self.graph.edges().filter(|edge| edge.table.name == table.name)
    }

    /// Whether a line, or a key to the sessions, says what becomes of a table's rows. A key to another table, such as
    /// that of messages, says nothing of the rows in which it is NULL.
    fn is_known(&self, table: &Table) -> bool {
        let is_to_sessions = |edge: &Edge| match &edge.referent {
            Referent::Key(_) => true,
            Referent::Row { table, .. } => self.is_sessions(table),
        };
        let mut named =
            self.lines.rows.iter().map(|it| &it.table).chain(self.lines.detaches.iter().map(|it| &it.table));
        let has_line = self.edges_of(table).next().is_some() && named.any(|name| same(name, &table.name));
        has_line || self.graph.ignores(&table.name) || self.edges_of(table).any(is_to_sessions)
    }

    /// A table that nothing accounts for may be a newer agent's, and hold part of the session.
    fn add_unknown_tables(&mut self) {
        let may_hold_text = |table: &Table| table.kind == TableKind::FullText || !table.is_mirror;
        let virtuals = self.schema.others.iter().filter(|table| table.kind != TableKind::View && may_hold_text(table));
        for table in self.schema.tables.iter().chain(virtuals) {
            if self.is_known(table) {
                continue;
            }
            for column in table.column_names() {
                if !self.looks_like_session_id(column)
                    || self.edges_of(table).any(|edge| edge.columns.iter().any(|it| same(it, column)))
                {
                    continue;
                }
                let Some(edge) = self.keyed(&table.name, column, ID_KEY).map(|edge| self.by_last_part(edge)) else {
                    self.graph.unreadable.push(table.name.clone());
                    break;
                };
                // Triggers remove these rows in any case, and would not bring back those that the agent wrote itself.
                if table.is_mirror && matches!(edge.referent, Referent::Key(_)) {
                    self.graph.claim(edge, false);
                    break;
                }
                let reason = format!("the unknown table `{}` names it", table.name);
                let (name, column) = (quote(&table.name), quote(&edge.columns.join("/")));
                let remedy = if table.kind == TableKind::Virtual {
                    format!("`ignore {name}` to leave them")
                } else {
                    format!("`rows {name} column={column}` to remove them too, or `ignore {name}` to leave them")
                };
                self.graph.blockers.push(Blocker { edge, reason, remedy: Some(remedy) });
            }
        }
    }

    /// Where an id has several columns, one that looks like it holds only the last. The edge then goes by that, and by
    /// the other columns of the id that its table has too.
    fn by_last_part(&self, edge: Edge) -> Edge {
        let Some(sessions) = self.database.sessions.as_ref().and_then(|name| self.schema.table(name)) else {
            return edge;
        };
        let mut targets = sessions.columns_in(&self.database.id).unwrap_or_default();
        let Some(last) = targets.pop().filter(|_| !targets.is_empty()) else { return edge };
        targets.retain(|column| edge.table.has(column) && !same(column, &edge.columns[0]));
        let columns = [&targets[..], &edge.columns].concat();
        targets.push(last);
        Edge { columns, referent: Referent::Row { table: sessions.name.clone(), columns: targets }, ..edge }
    }

    fn looks_like_session_id(&self, column: &str) -> bool {
        let plain = column.to_ascii_lowercase().replace('_', "");
        SESSION_COLUMN_ENDINGS.iter().any(|ending| plain.ends_with(ending))
            || (!same(column, "id") && self.rows_by_id().any(|rows| same(&rows.column, column)))
    }
}
