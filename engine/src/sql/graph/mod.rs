//! Which rows belong to a session, which only refer to it, and which keep it.

use std::ptr;
use std::sync::Arc;

use super::schema::{ForeignKey, Table, same};
use crate::layout::{ID_KEY, Rows};

mod derive;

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
    /// The tables that seem to name sessions, and cannot be read.
    pub(crate) unreadable: Vec<String>,
    ignored: Vec<String>,
}

/// A table that loses rows.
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
    pub(crate) referent: Referent,
}

/// What an edge refers to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Referent {
    /// A value of this key.
    Key(String),
    /// A row of this table, by these columns.
    Row { table: String, columns: Vec<String> },
}

/// A reference that is set to NULL when its target goes.
#[derive(Debug)]
pub(crate) struct Detach {
    pub(crate) edge: Edge,
    /// The edge's columns, and any that must be NULL with them.
    pub(crate) cleared: Vec<String>,
    pub(crate) note: Option<String>,
}

/// A reference that keeps its target from going.
#[derive(Debug)]
pub(crate) struct Blocker {
    pub(crate) edge: Edge,
    /// Why the session stays.
    pub(crate) reason: String,
    /// For a table that the layout does not know: the lines that would settle it.
    pub(crate) remedy: Option<String>,
}

impl Edge {
    fn is_required(&self) -> bool {
        self.columns.iter().all(|name| self.table.column(name).is_required || self.table.primary_key.contains(name))
    }

    /// Whether its columns are the parts of one id or value. Those compare by their exact spelling.
    pub(crate) fn has_parts(&self) -> bool {
        matches!(self.referent, Referent::Key(_)) && self.columns.len() > 1
    }
}

impl Node {
    /// Whether a row that two families claim is bundled with the one whose row it refers to. One that names its session is
    /// that session's, and comes back after what it refers to.
    pub(crate) fn goes_with_parent(&self) -> bool {
        self.claims_by_id().next().is_none() || self.has_only_references()
    }

    /// Whether its rows are nothing but references.
    fn has_only_references(&self) -> bool {
        self.table.columns.iter().all(|column| self.table.foreign_keys.iter().any(|key| key.is_on(column)))
    }

    /// The claims by a session's id.
    pub(crate) fn claims_by_id(&self) -> impl Iterator<Item = &Edge> {
        self.claims.iter().filter(|edge| matches!(&edge.referent, Referent::Key(key) if key == ID_KEY))
    }

    fn claims_by_other_keys(&self) -> impl Iterator<Item = &Edge> {
        self.claims.iter().filter(|edge| matches!(&edge.referent, Referent::Key(key) if key != ID_KEY))
    }

    /// Whether a row is every session's that holds its value of a key, whichever session or row it also refers to.
    pub(crate) fn is_shared_by_key(&self) -> bool {
        self.shared && self.claims_by_other_keys().next().is_some()
    }
}

impl Graph {
    /// The one column of `key`, if that can be NULL until another bundle has brought its target back. It cannot where it
    /// makes a row of `table` a session's.
    pub(crate) fn nullable<'k>(&self, table: &Table, key: &'k ForeignKey) -> Option<&'k [String]> {
        let ([column], Some(_)) = (&key.columns[..], self.position(&key.parent)) else { return None };
        let mut claims = self.position(&table.name).into_iter().flat_map(|at| &self.nodes[at].claims);
        let is_optional = !table.column(column).is_required && !table.primary_key.contains(column);
        (is_optional && claims.all(|edge| !edge.columns.contains(column))).then_some(&key.columns)
    }

    /// The edges that tell whose a row of `node` is: those that name its session and, since a row may name none, its
    /// other keys and its references to sessions' own rows. If a cascade is required, optional ones do not count. A row that is
    /// nothing but references is no session's own.
    pub(crate) fn owning_edges<'a>(&'a self, node: &'a Node) -> Vec<&'a Edge> {
        let (table, mut edges) = (&node.table, self.naming_edges(node));
        let is_required = |edge: &&Edge| edge.is_required();
        if node.is_shared_by_key() {
            return node.claims_by_other_keys().collect();
        }
        if node.shared || edges.iter().any(is_required) || node.has_only_references() {
            return edges;
        }
        edges.extend(node.claims_by_other_keys());
        let is_to_own_row = |edge: &&Edge| self.parent(edge).is_some_and(|at| !self.nodes[at].shared);
        let names_a_session = |edge: &&Edge| matches!(&edge.referent, Referent::Key(key) if key == ID_KEY);
        let has_required = node.claims.iter().filter(is_to_own_row).any(|edge| is_required(&edge));
        let references = node.claims.iter().chain(self.blocking_from(node)).filter(is_to_own_row);
        edges.extend(references.filter(|edge| !has_required || is_required(edge)));
        edges.extend(self.blocking_from(node).filter(names_a_session));
        let cleared = self.detaches.iter().map(|it| &it.edge).filter(|edge| edge.table.name == table.name);
        edges.extend(cleared.filter(|edge| !has_required && (is_to_own_row(edge) || names_a_session(edge))));
        edges
    }

    /// Whether `edge`, a claim of `node`, is a reference that a row can do without, while others tell whose the row is.
    pub(crate) fn is_optional(&self, node: &Node, edge: &Edge) -> bool {
        let (owning, table) = (self.owning_edges(node), &node.table);
        let may_be_null = |name: &String| !table.column(name).is_required && !table.primary_key.contains(name);
        !owning.is_empty() && !owning.into_iter().any(|it| ptr::eq(it, edge)) && edge.columns.iter().all(may_be_null)
    }

    /// Whether a row that two families claim is bundled with the one that `edge`, a cascade of `node`, leads to.
    pub(crate) fn decides_bundle(&self, node: &Node, edge: &Edge) -> bool {
        node.goes_with_parent() && !self.is_optional(node, edge)
    }

    /// The references that a restore leaves NULL while their targets are gone, each with all the columns to clear.
    pub(crate) fn optional_references(&self) -> impl Iterator<Item = (&Edge, &[String])> {
        let claims = self.nodes.iter().flat_map(|node| node.claims.iter().filter(|edge| self.is_optional(node, edge)));
        let detaches = self.detaches.iter().map(|detach| (&detach.edge, &detach.cleared[..]));
        detaches.chain(claims.map(|edge| (edge, &edge.columns[..])))
    }

    /// The claims by which a row names its own session. Beside a column that is required or has a `rows` line, an optional
    /// foreign key to the sessions only refers to one, as that of a forwarded message does.
    pub(crate) fn naming_edges<'a>(&self, node: &'a Node) -> Vec<&'a Edge> {
        let has_line = |edge: &Edge| {
            let mut lines = self.declared.iter().filter(|line| same(&line.table, &node.table.name));
            lines.any(|line| {
                node.table
                    .columns_in(&line.column)
                    .is_some_and(|it| it.iter().zip(&edge.columns).all(|(a, b)| same(a, b)))
            })
        };
        let sure = Vec::from_iter(node.claims_by_id().filter(|edge| edge.is_required() || has_line(edge)));
        if sure.is_empty() || node.has_only_references() { node.claims_by_id().collect() } else { sure }
    }

    /// The references by which rows of `node` keep their targets.
    fn blocking_from<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Edge> {
        self.blockers.iter().map(|blocker| &blocker.edge).filter(|edge| edge.table.name == node.table.name)
    }

    /// The one column by which the rows that `edge` refers to are a session's. Where that is NULL, a row is nobody's.
    pub(crate) fn owner_of_parent(&self, edge: &Edge) -> Option<&str> {
        let parent = &self.nodes[self.parent(edge)?];
        let [only] = &parent.claims[..] else { return None };
        only.columns.first().map(String::as_str).filter(|_| self.blocking_from(parent).next().is_none())
    }

    /// Whether `edge`, a claim of `node`, can lead from one session's row to a row of another session.
    pub(crate) fn can_cross(&self, node: &Node, edge: &Edge) -> bool {
        let is_within = |own: &Edge| own.columns.iter().all(|column| edge.columns.iter().any(|it| same(it, column)));
        let only_refers = || {
            node.claims_by_id().any(|it| ptr::eq(it, edge))
                && !self.naming_edges(node).into_iter().any(|it| ptr::eq(it, edge))
        };
        (matches!(edge.referent, Referent::Row { .. }) || node.is_shared_by_key() || only_refers())
            && !self.owning_edges(node).into_iter().all(is_within)
    }

    /// The place of a table among the nodes.
    pub(crate) fn position(&self, table: &str) -> Option<usize> {
        self.nodes.iter().position(|node| same(&node.table.name, table))
    }

    /// Whether an `ignore` line names a table.
    pub(crate) fn ignores(&self, table: &str) -> bool {
        self.ignored.iter().any(|ignored| same(ignored, table))
    }

    /// Whether it says what becomes of a table's rows.
    pub(crate) fn accounts_for(&self, table: &str) -> bool {
        self.ignores(table)
            || self.position(table).is_some()
            || self.detaches.iter().any(|detach| same(&detach.edge.table.name, table))
    }

    /// Every edge, whatever becomes of its rows.
    pub(crate) fn edges(&self) -> impl Iterator<Item = &Edge> {
        let claims = self.nodes.iter().flat_map(|node| &node.claims);
        let detaches = self.detaches.iter().map(|detach| &detach.edge);
        claims.chain(detaches).chain(self.blockers.iter().map(|blocker| &blocker.edge))
    }

    /// The claims by a key other than the id, with that key, on rows that go into only one bundle.
    pub(crate) fn unshared_keys(&self) -> impl Iterator<Item = (&Edge, &str)> {
        let claims = self.nodes.iter().filter(|node| !node.shared).flat_map(|node| &node.claims);
        claims.filter_map(|edge| match &edge.referent {
            Referent::Key(key) if key != ID_KEY => Some((edge, key.as_str())),
            _ => None,
        })
    }

    /// Whether `key` claims rows that go into the bundle of each session that holds their value.
    pub(crate) fn has_shared_rows(&self, key: &str) -> bool {
        let mut claims = self.nodes.iter().filter(|node| node.shared).flat_map(|node| &node.claims);
        claims.any(|edge| matches!(&edge.referent, Referent::Key(own) if own == key))
    }

    /// The tables whose rows claim those of `node`.
    pub(crate) fn parents<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = usize> {
        node.claims.iter().filter_map(|edge| self.parent(edge))
    }

    /// The place of the table whose rows `edge` refers to.
    pub(crate) fn parent(&self, edge: &Edge) -> Option<usize> {
        match &edge.referent {
            Referent::Row { table, .. } => self.position(table),
            Referent::Key(_) => None,
        }
    }
}
