//! Finds the rows of some sessions, by following the layout's lines and the schema's keys a set at a time.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::tables::{all_values, edit_table, free_values, gone_table, load_ids, reset_marks};
use super::{Footprint, NOBODY, OwnerNumber};
use crate::error::Result;
use crate::layout::{ID_KEY, Key};
use crate::sqlite::Database;
use crate::sqlite::connection::quoted;
use crate::sqlite::graph::{Detach, Edge, Node, Referent};
use crate::sqlite::schema::{Table, joined, listed, qualified};

/// What a mark in one node's table records of its row `c`.
struct Marker {
    node: usize,
    identity: String,
    /// The columns that other rows refer to, each after a comma.
    referred: String,
}

impl Marker {
    /// The statement that marks the rows `c` in `from` as this owner's.
    fn insert(&self, owner: impl Display, from: &str) -> String {
        let Self { node, identity, referred } = self;
        format!("INSERT OR IGNORE INTO temp.{} SELECT {identity}, {owner} {referred} FROM {from}", gone_table(*node))
    }
}

impl<'a> Footprint<'a> {
    /// Marks all that goes with `sessions`, and with `orphans` what the layout says belongs to nobody.
    /// `erased` has the owners that are being erased.
    pub(crate) fn of_removal<'s>(
        database: &'a Database,
        sessions: impl IntoIterator<Item = (OwnerNumber, &'s str)>,
        orphans: bool,
        erased: &[OwnerNumber],
    ) -> Result<Self> {
        Self::unmarked(database, sessions, true)?.marked(orphans, erased)
    }

    /// Marks the rows of `sessions`, without those that a cascade reaches and that name another session.
    pub(crate) fn of_own_rows<'s>(
        database: &'a Database,
        sessions: impl IntoIterator<Item = (OwnerNumber, &'s str)>,
    ) -> Result<Self> {
        Self::unmarked(database, sessions, false)?.marked(false, &[])
    }

    fn unmarked<'s>(
        database: &'a Database,
        sessions: impl IntoIterator<Item = (OwnerNumber, &'s str)>,
        is_removal: bool,
    ) -> Result<Self> {
        let db = &database.db;
        let graph = &database.graph;
        let ids = load_ids(db, &free_values(ID_KEY), sessions)?;
        let mut bounds = foldhash::HashMap::default();
        for edge in graph.edges() {
            if !bounds.contains_key(&*edge.table.name) {
                bounds.insert(&*edge.table.name, edge.table.row_bound(db)?);
            }
        }
        let gone = vec![0; graph.nodes.len()];
        let detached = vec![0; graph.detaches.len()];
        Ok(Self {
            is_removal,
            database,
            db,
            ids,
            bounds,
            gone,
            orphans: 0,
            detached,
            crossed: BTreeSet::new(),
            contested_keys: BTreeSet::new(),
        })
    }

    fn marked(mut self, orphans: bool, erased: &[OwnerNumber]) -> Result<Self> {
        self.load_keys(erased)?;
        self.mark_rows(orphans)?;
        if self.orphans > 0 && self.blocked_by_survivors()?.iter().any(|it| it.owners.contains(&NOBODY)) {
            self.gone.fill(0);
            self.orphans = 0;
            self.mark_rows(false)?;
        }
        self.mark_detaches()?;
        Ok(self)
    }

    fn load_keys(&mut self, erased: &[OwnerNumber]) -> Result<()> {
        for key in self.keys_of(self.database.graph.edges()) {
            let ids = free_values(ID_KEY);
            let free = free_values(key);
            let database = self.database;
            let lines = || database.keys().filter(|line| line.name == key);
            let is_in_use = self.is_in_use_sql(key);
            load_ids(self.db, &free, [])?;
            let add_values = |values: &str, only_keeps: bool| {
                for Key { query, .. } in lines().filter(|line| line.only_keeps == only_keeps) {
                    self.db.change(&format!(
                        "WITH k(session, value) AS ({query}\n) INSERT OR IGNORE INTO temp.{values}
                         SELECT value, (SELECT owner FROM temp.{ids} g WHERE g.value = +k.session) FROM k
                         WHERE {is_in_use} AND session IN (SELECT value FROM temp.{ids})"
                    ))?;
                }
                self.db.change(&format!(
                    "INSERT OR IGNORE INTO temp.{values} SELECT respelled(value), owner FROM temp.{values}
                     WHERE respelled(value) NOT NULL"
                ))
            };
            add_values(&free, false)?;
            load_ids(self.db, &all_values(key), [])?;
            let held = self.db.change(&format!("INSERT INTO temp.{} SELECT * FROM temp.{free}", all_values(key)))?;
            // A session that only keeps a shared row needs it in its bundle too, since its last holder can go.
            if database.graph.has_shared_rows(key) && lines().any(|line| line.only_keeps) {
                add_values(&all_values(key), true)?;
            }
            for Key { query, needs_erasure, .. } in lines() {
                let lets_go = if *needs_erasure {
                    format!("+g.owner IN ({})", joined(erased.iter().map(ToString::to_string), ", "))
                } else {
                    "1".to_owned()
                };
                self.db.change(&format!(
                    "WITH k(session, value) AS ({query}\n) DELETE FROM temp.{free} WHERE value IN (SELECT value FROM k
                     WHERE value IN (SELECT value FROM temp.{free})
                     AND NOT EXISTS (SELECT 1 FROM temp.{ids} g WHERE g.value = +k.session AND {lets_go}))"
                ))?;
            }
            // A survivor that holds a value in one spelling holds it in both.
            self.db.change(&format!(
                "DELETE FROM temp.{free} WHERE respelled(value) NOT NULL
                 AND respelled(value) NOT IN (SELECT value FROM temp.{free})"
            ))?;
            if self.db.value::<u64>(&format!("SELECT count(DISTINCT value) FROM temp.{free}"))? < held {
                self.contested_keys.insert(key);
            }
        }
        Ok(())
    }

    /// SQL that is true at least where a row has the `value` of `key`. Most sessions have no such row, and leaving their
    /// values out pays where the tables are small.
    fn is_in_use_sql(&self, key: &str) -> String {
        let edges =
            self.database.graph.edges().filter(|edge| matches!(&edge.referent, Referent::Key(own) if own == key));
        let test = |edge: &Edge| {
            let is_plain =
                !edge.has_parts() && !self.database.is_loose(edge) && self.bounds[&*edge.table.name] <= self.ids;
            let (column, table) = (quoted(&edge.columns[0]), edge.table.sql());
            if is_plain { format!("+k.value IN (SELECT c.{column} FROM {table} c)") } else { "1".to_owned() }
        };
        format!("({})", joined(edges.map(test), " OR "))
    }

    fn mark_rows(&mut self, takes_orphans: bool) -> Result<()> {
        let graph = &self.database.graph;
        let has_cycle = graph.nodes.iter().enumerate().any(|(at, node)| graph.parents(node).any(|parent| parent >= at));
        let filled = (0..graph.nodes.len()).filter(|at| self.has_rows(&graph.nodes[*at].table));
        let markers: Vec<_> = filled.map(|at| self.marker(at)).collect::<Result<_>>()?;
        // Parents come first, so only a cycle of keys needs another pass.
        loop {
            let before: u64 = self.gone.iter().sum();
            for marker in &markers {
                self.mark_claimed(marker)?;
                if takes_orphans {
                    self.mark_orphans(marker)?;
                }
            }
            if !has_cycle || self.gone.iter().sum::<u64>() == before {
                return Ok(());
            }
        }
    }

    /// Empties the marks of a node, ready to be filled.
    fn marker(&self, node: usize) -> Result<Marker> {
        let table = &self.database.graph.nodes[node].table;
        let referred = Vec::from_iter(self.referred_columns(table));
        reset_marks(self.db, &gone_table(node), table, &referred)?;
        let referred = referred.iter().map(|column| format!(", c.{}", quoted(column))).collect();
        Ok(Marker { node, identity: qualified("c", &table.identity()), referred })
    }

    /// Keys come first, so that a cascade shows whether it reaches any row that they have not marked.
    fn mark_claimed(&mut self, marker: &Marker) -> Result<()> {
        let graph = &self.database.graph;
        let node = &graph.nodes[marker.node];
        let (keyed, cascades): (Vec<_>, Vec<_>) =
            node.claims.iter().partition(|edge| matches!(edge.referent, Referent::Key(_)));
        for edge in keyed {
            let Some(from) = self.claimed(node, edge) else { continue };
            let changed = self.db.change(&marker.insert("g.owner", &from))?;
            self.gone[marker.node] += changed;
            self.crossed.extend((changed > 0 && graph.can_cross(node, edge)).then_some(marker.node));
        }
        for edge in cascades.into_iter().rev() {
            let Some(from) = self.claimed(node, edge) else { continue };
            let may_be_marked =
                self.gone[marker.node] > 0 && graph.parent(edge).is_some_and(|parent| parent < marker.node);
            let mut insert = marker.insert("g.owner", &from);
            if may_be_marked {
                // A row of another owner counts as changed even if it stays that one's, which shows that the cascade crosses.
                let owner = if graph.decides_bundle(node, edge) { "excluded.owner" } else { "owner" };
                insert += &format!(" WHERE 1 ON CONFLICT DO UPDATE SET owner = {owner} WHERE owner <> excluded.owner");
            }
            let changed = self.db.change(&insert)?;
            self.gone[marker.node] = if may_be_marked && changed > 0 {
                self.db.value(&format!("SELECT count(*) FROM temp.{}", gone_table(marker.node)))?
            } else {
                self.gone[marker.node] + changed
            };
            self.crossed.extend((changed > 0 && graph.can_cross(node, edge)).then_some(marker.node));
        }
        Ok(())
    }

    /// `FROM` the rows of `node` that `edge` marks.
    fn claimed(&self, node: &Node, edge: &Edge) -> Option<String> {
        let (from, graph) = (self.referrers(edge)?, &self.database.graph);
        if self.is_removal || node.shared || graph.decides_bundle(node, edge) || !graph.can_cross(node, edge) {
            return Some(from);
        }
        let owning = if node.goes_with_parent() { graph.owning_edges(node) } else { graph.naming_edges(node) };
        let of_others = owning.into_iter().map(|edge| self.leads_to_survivor(edge));
        Some(format!("{from} AND NOT ({})", joined(of_others, " OR ")))
    }

    fn mark_orphans(&mut self, marker: &Marker) -> Result<()> {
        let (graph, layout) = (&self.database.graph, &self.database.layout);
        let Node { table, claims, .. } = &graph.nodes[marker.node];
        for line in layout.orphans.iter().filter(|line| graph.position(&line.table) == Some(marker.node)) {
            let (name, identity) = (table.sql(), listed(&table.identity()));
            let mut from =
                format!("{name} c WHERE ({identity}) IN (SELECT {identity} FROM {name} WHERE ({}\n))", line.condition);
            // Whatever the condition says, a row that a session holds is no orphan.
            let is_keyed = |edge: &&Edge| matches!(edge.referent, Referent::Key(_));
            let is_null = |edge: &Edge| format!(" AND c.{} IS NULL", quoted(&edge.columns[0]));
            let names_none = joined(claims.iter().filter(is_keyed).map(is_null), "");
            for edge in claims {
                let unless_named = if is_keyed(&edge) { "" } else { &names_none };
                from = format!("{from} AND NOT ({}{unless_named})", self.database.has_staying_holder(edge));
            }
            // A session whose id has an odd type matches none of its own rows.
            if let Some(ids) = self.database.all_ids() {
                from += &format!(" AND NOT EXISTS (SELECT 1 FROM ({ids}) WHERE typeof(id) IN ('blob', 'real'))");
            }
            let found = self.db.change(&marker.insert(NOBODY, &from))?;
            self.gone[marker.node] += found;
            self.orphans += found;
        }
        Ok(())
    }

    fn mark_detaches(&mut self) -> Result<()> {
        for (at, Detach { edge, .. }) in self.database.graph.detaches.iter().enumerate() {
            let Some(from) = self.referrers(edge) else { continue };
            let name = edit_table(at);
            let row = qualified("c", &edge.table.identity());
            let stays = self.stays(&edge.table).unwrap_or("1".into());
            reset_marks(self.db, &name, &edge.table, &[])?;
            self.detached[at] = self.db.change(&format!(
                "INSERT OR IGNORE INTO temp.{name} SELECT {row}, g.owner FROM {from} WHERE {stays}"
            ))?;
        }
        Ok(())
    }

    /// The columns of `table` that other rows refer to.
    fn referred_columns(&self, table: &Table) -> BTreeSet<String> {
        let columns = self.database.graph.edges().flat_map(|edge| match &edge.referent {
            Referent::Row { table: parent, columns } if *parent == table.name => &columns[..],
            _ => &[],
        });
        columns.map(|column| column.to_ascii_lowercase()).collect()
    }
}
