//! The footprint in one database: the rows of some sessions, marked in temporary tables.
//!
//! A preview sums the marks, a bundle copies them and a run deletes them, so the three cannot disagree.

use std::collections::BTreeSet;
use std::ops::Range;

use self::tables::{
    among_marks, edit_table, free_values, gone_table, held_values, identity_slots, marked_rows, remembered,
};
use super::Database;
use super::graph::{Blocker, Detach, Edge, Node, Target};
use super::sizes::Size;
use crate::error::{Error, Result};
use crate::layout::ID_KEY;
use crate::store::schema::{Table, joined, qualified};
use crate::store::sqlite::{Db, quoted};

mod find;
mod tables;

pub(crate) use tables::load_ids;

/// A session's number among those that are marked together.
pub(crate) type Owner = u32;

/// The owner of orphan rows.
const NOBODY: Owner = Owner::MAX;

pub(crate) struct Marks<'a> {
    pub(crate) database: &'a Database,
    db: &'a Db,
    ids: u64,
    /// At least as many rows as each edge's table has, by name; 0 for an empty one.
    bounds: foldhash::HashMap<&'a str, u64>,
    /// How many rows are marked for each node of the graph.
    pub(crate) gone: Vec<u64>,
    /// How many rows are marked as belonging to nobody.
    pub(crate) orphans: u64,
    /// How many rows are marked for each detach of the graph.
    pub(crate) detached: Vec<u64>,
}

impl<'a> Marks<'a> {
    /// The keys other than the id by which rows of these tables are claimed.
    fn keys_of<'e>(&self, edges: impl Iterator<Item = &'e Edge>) -> BTreeSet<&'e str> {
        let keys = edges.filter(|edge| self.has_rows(&edge.table)).filter_map(|edge| match &edge.target {
            Target::Key(key) if key != ID_KEY => Some(key.as_str()),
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
        match &edge.target {
            Target::Key(key) => self.join(edge, &free_values(key), &["value".to_owned()], self.ids),
            Target::Row { table, columns } => {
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
        let by_index = edge.columns.iter().any(|column| edge.table.is_indexed(column)) && bound >= marked;
        let plain = if by_index { "" } else { "+" };
        let pairs = edge
            .columns
            .iter()
            .zip(slots)
            .map(|(column, slot)| format!("{plain}c.{} = g.{}", quoted(column), quoted(slot)));
        let on = joined(pairs, " AND ");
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
        let node = self.database.graph.position(&table.name).filter(|node| self.gone[*node] > 0)?;
        let row = joined(table.identity().iter().map(|column| format!("+c.{}", quoted(column))), ", ");
        let mark = qualified("m", &identity_slots(table));
        Some(format!("NOT EXISTS (SELECT 1 FROM temp.{} m WHERE ({mark}) = ({row}))", gone_table(node)))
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
    pub(crate) fn blocked(&self) -> Result<Vec<(Owner, &'a Blocker)>> {
        let mut blocked = Vec::new();
        for blocker in &self.database.graph.blockers {
            if let Some(from) = self.referrers(&blocker.edge) {
                let stays = self.stays(&blocker.edge.table).filter(|_| blocker.remedy.is_some()).unwrap_or("1".into());
                let sql = format!("SELECT DISTINCT g.owner FROM {from} WHERE g.owner <> {NOBODY} AND {stays}");
                blocked.extend(self.db.all(&sql, |row| Ok((row.get(0)?, blocker)))?);
            }
        }
        Ok(blocked)
    }

    /// The size of what each node loses. Each session's own rows are added to its entry in `owners`.
    pub(crate) fn measure(&self, owners: &mut [Size]) -> Result<Vec<Size>> {
        let mut tables = vec![Size::default(); self.gone.len()];
        for (at, node) in self.nodes() {
            let from = marked_rows(&gone_table(at), &node.table);
            self.db.each(&format!("SELECT g.owner, {} FROM {from}", node.table.size_sql()), |row| {
                let size = Size { rows: 1, bytes: row.get(1)? };
                tables[at] += size;
                if let Some(own) = owners.get_mut(row.get::<_, Owner>(0)? as usize).filter(|_| !node.shared) {
                    *own += size;
                }
                Ok(())
            })?;
        }
        Ok(tables)
    }

    /// Prepares the marks for many calls of [`Self::rows_of`] and [`Self::edits_of`].
    pub(crate) fn index_by_owner(&self) -> Result<()> {
        let rows = self.nodes().map(|(at, _)| gone_table(at));
        let keys = self.shared_keys().into_iter().map(held_values);
        for name in rows.chain(keys).chain(self.detaches().map(|(at, _)| edit_table(at))) {
            let index = quoted(&format!("{name}_owner"));
            self.db.run(&format!("CREATE INDEX IF NOT EXISTS temp.{index} ON {name}(owner)"))?;
        }
        Ok(())
    }

    /// For each table, `FROM … WHERE` the rows `c` that the owners `?1..?2` need in their bundle.
    pub(crate) fn rows_of(&self) -> Vec<(&'a Node, String)> {
        let mut sources = Vec::new();
        for (at, node) in self.database.graph.nodes.iter().enumerate() {
            if node.shared {
                let held = node.claims.iter().filter_map(|edge| match &edge.target {
                    Target::Key(key) => self.join(edge, &held_values(key), &["value".to_owned()], self.ids.min(1)),
                    Target::Row { .. } => None,
                });
                sources.extend(held.map(|from| (node, format!("{from} WHERE {OWNED}"))));
            } else if self.gone[at] > 0 {
                let from = marked_rows(&gone_table(at), &node.table);
                sources.push((node, format!("{from} WHERE {OWNED} ORDER BY g.owner, g.k0")));
            }
        }
        sources
    }

    /// For each detach, `FROM … WHERE` the rows `c` that lose a reference to the owners `?1..?2`.
    pub(crate) fn edits_of(&self) -> Vec<(&'a Detach, String)> {
        let from = |at, detach: &Detach| marked_rows(&edit_table(at), &detach.edge.table);
        self.detaches()
            .map(|(at, detach)| (detach, format!("{} WHERE {OWNED} ORDER BY g.owner, g.k0", from(at, detach))))
            .collect()
    }

    /// The statements that clear the references to what goes, in the database attached as `schema`.
    pub(crate) fn detach_statements(&self, schema: &str) -> impl Iterator<Item = String> {
        self.detaches().map(move |(at, Detach { edge, cleared, .. })| {
            let set = joined(cleared.iter().map(|column| format!("{} = NULL", quoted(column))), ", ");
            let marked = among_marks(&edit_table(at), &edge.table);
            format!("UPDATE {schema}.{} SET {set} WHERE {marked}", quoted(&edge.table.name))
        })
    }

    /// SQL that is true for the marked rows of a node's table, or for rows with the same rowids in `column`.
    pub(crate) fn goes(&self, node: usize, column: Option<&str>) -> String {
        let marks = gone_table(node);
        match column {
            Some(column) => format!("{} IN (SELECT k0 FROM temp.{marks})", quoted(column)),
            None => among_marks(&marks, &self.database.graph.nodes[node].table),
        }
    }

    /// Proves that no row refers to anything that went. Foreign keys are off, so SQLite has not.
    pub(crate) fn prove_nothing_dangles(&self) -> Result<()> {
        for edge in self.database.graph.edges() {
            if let Some(from) = self.referrers(edge)
                && self.db.value(&format!("SELECT EXISTS (SELECT 1 FROM {from})"))?
            {
                let table = &edge.table.name;
                return Err(Error::Invalid(format!(
                    "rows of `{table}` would be left referring to removed ones; nothing was removed"
                )));
            }
        }
        Ok(())
    }
}

const OWNED: &str = "g.owner >= ?1 AND g.owner < ?2";

/// The parameters of [`Marks::rows_of`] and [`Marks::edits_of`].
pub(crate) fn owned(owners: &Range<Owner>) -> [Owner; 2] {
    [owners.start, owners.end]
}
