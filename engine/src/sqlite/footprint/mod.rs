//! The footprint in one database: the rows of some sessions, marked in temporary tables.
//!
//! A preview sums the marks, a bundle copies them and a run deletes them, so the three cannot disagree.

use std::collections::BTreeSet;
use std::ops::Range;

use self::change::{Change, Prover};
use self::tables::{all_values, edit_table, free_values, gone_table, is_marked, marked_rows, remembered};
use super::Database;
use super::connection::{Db, quoted};
use super::graph::{Detach, Edge, Node, Referent};
use super::ids::id_in;
use super::schema::{Table, joined, qualified};
use crate::error::{Error, Result};
use crate::layout::ID_KEY;
use crate::report::DetachReport;
use crate::rows::Size;
use crate::sql::{Blocked, Contested, NOBODY, OwnerNumber};

mod change;
mod compare;
mod export;
mod find;
mod import;
mod parents;
mod rehearse;
mod remove;
mod tables;
pub(super) mod trim;
mod trim_rules;

pub(crate) use export::Exporter;
pub(super) use export::LARGE_VALUE;
pub(crate) use import::Importer;
pub(super) use tables::load_ids;

pub(crate) struct Footprint<'a> {
    pub(crate) database: &'a Database,
    db: &'a Db,
    ids: u64,
    /// Whether cascades are followed into the rows of other sessions.
    is_removal: bool,
    /// At least as many rows as each edge's table has, by name; 0 for an empty one.
    bounds: foldhash::HashMap<&'a str, u64>,
    /// How many rows are marked for each node of the graph.
    pub(crate) gone: Vec<u64>,
    /// How many rows are marked as belonging to nobody.
    pub(crate) orphans: u64,
    /// How many rows are marked for each detach of the graph.
    pub(crate) detached: Vec<u64>,
    /// The nodes in which a cascade has marked rows that do not name the session it came from.
    crossed: BTreeSet<usize>,
    /// The keys of which a leaving session has a value that another session has too.
    contested_keys: BTreeSet<&'a str>,
}

impl<'a> Footprint<'a> {
    /// Whether it has a row of the table of sessions.
    pub(crate) fn has_session(&self) -> bool {
        self.database.is_primary() && self.gone.first().is_some_and(|count| *count > 0)
    }

    /// What reports call each table that loses rows, with its entry in `sizes`, which [`Self::measure`] gave.
    pub(crate) fn tables(&self, sizes: &[Size]) -> impl Iterator<Item = (String, Size)> {
        self.nodes().map(|(at, node)| (self.database.label(&node.table.name), sizes[at]))
    }

    /// The references that are set to NULL.
    pub(crate) fn cleared_references(&self) -> impl Iterator<Item = DetachReport> {
        self.detaches().map(|(at, Detach { edge, note, .. })| DetachReport {
            table: self.database.label(&edge.table.name),
            column: edge.columns.join(", "),
            rows: self.detached[at],
            note: note.clone(),
        })
    }

    /// The keys other than the id by which rows of these tables are claimed.
    fn keys_of<'e>(&self, edges: impl Iterator<Item = &'e Edge>) -> BTreeSet<&'e str> {
        let keys = edges.filter(|edge| self.has_rows(&edge.table)).filter_map(|edge| match &edge.referent {
            Referent::Key(key) if key != ID_KEY => Some(key.as_str()),
            _ => None,
        });
        keys.collect()
    }

    /// The keys whose values a bundle needs even where a survivor holds them too.
    fn shared_keys(&self) -> BTreeSet<&'a str> {
        self.keys_of(self.database.graph.nodes.iter().filter(|node| node.shared).flat_map(|node| &node.claims))
    }

    fn has_rows(&self, table: &Table) -> bool {
        self.bounds[&*table.name] > 0
    }

    /// `FROM` the rows `c` that refer, by `edge`, to something `g` that goes. `None` where there can be none.
    fn referrers(&self, edge: &Edge) -> Option<String> {
        let from = self.possible_referrers(edge)?;
        Some(if self.database.is_loose(edge) {
            format!("{from} AND {}", self.database.is_uncontested(edge))
        } else {
            from
        })
    }

    /// Like [`Self::referrers`], with the rows that may just as well refer to something that stays.
    fn possible_referrers(&self, edge: &Edge) -> Option<String> {
        match &edge.referent {
            Referent::Key(key) => self.join(edge, &free_values(key), &["value".to_owned()], self.ids),
            Referent::Row { table, columns } => {
                let parent = self.database.graph.position(table)?;
                let slots: Vec<_> = columns.iter().map(|column| remembered(column)).collect();
                self.join(edge, &gone_table(parent), &slots, self.gone[parent])
            }
        }
    }

    fn join(&self, edge: &Edge, marks: &str, slots: &[String], marked: u64) -> Option<String> {
        let table = edge.table.sql();
        let bound = self.bounds[&*edge.table.name];
        // With no index, one scan of the table beats one for each mark, which is what SQLite's own cascade does.
        let is_indexed = edge.columns.iter().any(|column| edge.table.is_indexed(column));
        let by_index = is_indexed && bound >= marked && !self.database.converts(edge);
        // A `+` also takes away the column's affinity, which a loose edge matches by.
        let plain = if by_index || self.database.is_loose(edge) { "" } else { "+" };
        let pair =
            |(at, slot): (usize, &String)| format!("{plain}{} = g.{}", self.database.referring(edge, at), quoted(slot));
        let pairs = slots.iter().take(edge.columns.len()).enumerate().map(pair);
        let on =
            if edge.has_parts() { edge.table.holds_id("c", &edge.columns, "g.value") } else { joined(pairs, " AND ") };
        (bound > 0 && marked > 0).then(|| {
            if by_index {
                format!("temp.{marks} g CROSS JOIN {table} c ON {on}")
            } else {
                format!("{table} c CROSS JOIN temp.{marks} g ON {on}")
            }
        })
    }

    /// SQL that is true where row `c` of `table` is not marked; `None` if none is.
    pub(crate) fn stays(&self, table: &Table) -> Option<String> {
        Some(format!("NOT {}", is_marked(&self.gone_from(table)?, table, "c")))
    }

    /// The marks of the rows that go from `table`, if any do.
    fn gone_from(&self, table: &Table) -> Option<String> {
        self.database.graph.position(&table.name).filter(|node| self.gone[*node] > 0).map(gone_table)
    }

    /// The nodes that lose rows, with their places in the graph.
    pub(crate) fn nodes(&self) -> impl DoubleEndedIterator<Item = (usize, &'a Node)> {
        self.database.graph.nodes.iter().enumerate().filter(|(at, _)| self.gone[*at] > 0)
    }

    /// The detaches that change rows, with their places in the graph.
    pub(crate) fn detaches(&self) -> impl Iterator<Item = (usize, &'a Detach)> {
        self.database.graph.detaches.iter().enumerate().filter(|(at, _)| self.detached[*at] > 0)
    }

    /// The sessions that a row which stays refers to, with the reason.
    pub(crate) fn blocked(&self) -> Result<Vec<Blocked>> {
        let mut blocked = Vec::new();
        for blocker in &self.database.graph.blockers {
            if let Some(from) = self.possible_referrers(&blocker.edge) {
                let stays = self.stays(&blocker.edge.table).filter(|_| blocker.remedy.is_some()).unwrap_or("1".into());
                let sql = format!("SELECT DISTINCT g.owner FROM {from} WHERE g.owner <> {NOBODY} AND {stays}");
                let owners = self.db.all(&sql, |row| row.get(0))?;
                blocked.extend(Blocked::by(blocker, owners, self.database));
            }
        }
        blocked.extend(self.blocked_by_survivors()?);
        Ok(blocked)
    }

    /// Whether a cascade has reached rows that do not name the session which it came from.
    pub(crate) fn may_cross(&self) -> bool {
        !self.crossed.is_empty()
    }

    /// The owners, [`NOBODY`] among them, whose cascade takes rows of a session which stays, and names none that leaves.
    pub(crate) fn blocked_by_survivors(&self) -> Result<Vec<Blocked>> {
        let mut blocked = Vec::new();
        for (at, node) in self.nodes().filter(|(at, _)| self.crossed.contains(at)) {
            let stays = self.database.graph.owning_edges(node).into_iter().map(|edge| self.leads_to_survivor(edge));
            let leaves =
                self.database.graph.naming_edges(node).into_iter().filter(|_| !node.is_shared_by_key()).map(|edge| {
                    format!("{} IN (SELECT value FROM temp.{})", id_in("c", &edge.columns), free_values(ID_KEY))
                });
            let (stays, leaves) = (joined(stays, " OR "), joined(leaves.chain(["0".to_owned()]), " OR "));
            let from = marked_rows(&gone_table(at), &node.table);
            let sql = format!("SELECT DISTINCT g.owner FROM {from} WHERE ({stays}) AND ({leaves}) IS NOT TRUE");
            blocked.extend(Blocked::by_survivors(
                &node.table.name,
                self.db.all(&sql, |row| row.get(0))?,
                self.database,
            ));
        }
        Ok(blocked)
    }

    /// SQL that is true where `edge` leads from row `c` to a session or a row that stays.
    fn leads_to_survivor(&self, edge: &Edge) -> String {
        let graph = &self.database.graph;
        let (Referent::Row { columns, .. }, Some(at)) = (&edge.referent, graph.parent(edge)) else {
            return self.database.has_staying_holder(edge);
        };
        let parent = &graph.nodes[at].table;
        let goes = self.gone_from(parent).map_or_else(|| "0".to_owned(), |marks| is_marked(&marks, parent, "p"));
        let (theirs, ours) = (qualified("p", columns), qualified("c", &edge.columns));
        let is_owned =
            graph.owner_of_parent(edge).map_or("1".to_owned(), |column| format!("p.{} NOT NULL", quoted(column)));
        format!("EXISTS (SELECT 1 FROM {} p WHERE ({theirs}) = ({ours}) AND {is_owned} AND NOT {goes})", parent.sql())
    }

    /// The rows that are not `shared`, and that a key gives to several sessions all the same.
    pub(crate) fn contested(&self) -> Result<Vec<Contested<'a>>> {
        let mut contested = Vec::new();
        for (edge, key) in self.database.graph.unshared_keys().filter(|(_, key)| self.contested_keys.contains(key)) {
            let Some(from) = self.join(edge, &all_values(key), &["value".to_owned()], self.ids) else { continue };
            let taker = format!("SELECT min(owner) FROM temp.{} f WHERE f.value = g.value", free_values(key));
            let sql = format!("SELECT DISTINCT g.owner, ({taker}) FROM {from}");
            contested.push(Contested { edge, holders: self.db.all(&sql, |row| row.try_into())? });
        }
        Ok(contested)
    }

    /// The size of what each node loses. Each session's own rows are added to its entry in `owners`.
    pub(crate) fn measure(&self, owners: &mut [Size]) -> Result<Vec<Size>> {
        let mut tables = vec![Size::default(); self.gone.len()];
        for (at, node) in self.nodes() {
            let from = marked_rows(&gone_table(at), &node.table);
            self.db.each(&format!("SELECT g.owner, {} FROM {from}", node.table.size_sql()), |row| {
                let size = Size { rows: 1, bytes: row.get(1)? };
                tables[at] += size;
                if let Some(own) = owners.get_mut(row.get::<_, OwnerNumber>(0)? as usize).filter(|_| !node.shared) {
                    *own += size;
                }
                Ok(())
            })?;
        }
        Ok(tables)
    }

    /// Prepares the marks for many calls of [`Self::rows_of`] and [`Self::edits_of`].
    pub(super) fn index_by_owner(&self) -> Result<()> {
        let rows = self.nodes().map(|(at, _)| gone_table(at));
        let keys = self.shared_keys().into_iter().map(all_values);
        for name in rows.chain(keys).chain(self.detaches().map(|(at, _)| edit_table(at))) {
            let index = quoted(&format!("{name}_owner"));
            self.db.run(&format!("CREATE INDEX IF NOT EXISTS temp.{index} ON {name}(owner)"))?;
        }
        Ok(())
    }

    /// For each table, `FROM … WHERE` the rows `c` that the owners `?1..?2` need in their bundle.
    pub(super) fn rows_of(&self) -> Vec<(&'a Node, String)> {
        let mut sources = Vec::new();
        for (at, node) in self.database.graph.nodes.iter().enumerate() {
            if node.shared {
                let held = node.claims.iter().filter_map(|edge| match &edge.referent {
                    Referent::Key(key) => self.join(edge, &all_values(key), &["value".to_owned()], self.ids.min(1)),
                    Referent::Row { .. } => None,
                });
                sources.extend(held.map(|from| (node, format!("{from} WHERE {OWNED}"))));
            }
            let is_all_held = node.shared && self.database.graph.parents(node).next().is_none();
            if self.gone[at] > 0 && !is_all_held {
                let from = marked_rows(&gone_table(at), &node.table);
                sources.push((node, format!("{from} WHERE {OWNED} ORDER BY g.owner, g.k0")));
            }
        }
        sources
    }

    /// For each detach, `FROM … WHERE` the rows `c` that lose a reference to the owners `?1..?2`.
    pub(super) fn edits_of(&self) -> Vec<(&'a Detach, String)> {
        let from = |at, detach: &Detach| marked_rows(&edit_table(at), &detach.edge.table);
        self.detaches()
            .map(|(at, detach)| (detach, format!("{} WHERE {OWNED} ORDER BY g.owner, g.k0", from(at, detach))))
            .collect()
    }

    /// The changes that clear the references to what goes.
    pub(crate) fn edits(&self) -> impl Iterator<Item = Change<'a>> {
        self.detaches().map(|(at, Detach { edge, cleared, .. })| Change {
            table: &edge.table,
            marks: edit_table(at),
            count: self.detached[at],
            columns: cleared.iter().map(String::as_str).collect(),
            value: "NULL",
        })
    }

    /// The change that deletes the marked rows of one node.
    pub(crate) fn deletion(&self, node: usize) -> Change<'a> {
        let table = &self.database.graph.nodes[node].table;
        Change { table, marks: gone_table(node), count: self.gone[node], columns: Vec::new(), value: "" }
    }

    /// Makes a change. If it would do more or less than the marks say, that is a [`Error::SideEffect`] to roll back.
    pub(crate) fn make(&self, change: &Change) -> Result<()> {
        Prover { database: self.database, db: self.db, going: Some(self) }.make(change)
    }

    /// SQL that is true for the rows whose `column` holds the rowid of a marked row of a node's table.
    pub(crate) fn goes(node: usize, column: &str) -> String {
        format!("{} IN (SELECT k0 FROM temp.{})", quoted(column), gone_table(node))
    }

    /// Proves that no row refers to anything that went. Foreign keys are off, so SQLite has not.
    pub(super) fn prove_nothing_dangles(&self) -> Result<()> {
        for edge in self.database.graph.edges() {
            if let Some(from) = self.referrers(edge)
                && self.db.value(&format!("SELECT EXISTS (SELECT 1 FROM {from})"))?
            {
                let table = &edge.table.name;
                return Err(Error::SideEffect(format!(
                    "rows of `{table}` would be left referring to removed ones; nothing was removed"
                )));
            }
        }
        Ok(())
    }
}

const OWNED: &str = "g.owner >= ?1 AND g.owner < ?2";

/// The parameters of [`Footprint::rows_of`] and [`Footprint::edits_of`].
pub(crate) fn owned(owners: &Range<OwnerNumber>) -> [OwnerNumber; 2] {
    [owners.start, owners.end]
}
