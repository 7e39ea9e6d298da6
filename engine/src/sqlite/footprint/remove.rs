//! Deletes marked rows, and keeps search indexes right in the cheaper of two ways.

use super::Footprint;
use crate::error::Result;
use crate::sqlite::graph::Node;
use crate::sqlite::schema::Table;
use crate::sqlite::search::{flush_indexes, rebuild, with_large_buffers};

/// Taking a row out of an index costs about one and a half times as much as indexing a survivor again.
const REBUILD_FROM_SHARE: f64 = 0.4;

/// Fewer rows fit in an index's usual buffer, and changing its settings costs more than removing them.
const MANY_ROWS: u64 = 64;

impl Footprint<'_> {
    /// Removes the marked rows. A rebuild cannot be done in batches, so it needs `may_rebuild`.
    /// A [`SideEffect`](crate::Error::SideEffect) error says that the schema would make it do more or less than that.
    pub(crate) fn remove(&self, may_rebuild: bool) -> Result<()> {
        let database = self.database;
        let db = &self.database.db;
        self.edits().try_for_each(|edit| self.make(&edit))?;
        let mut stale = Vec::new();
        for (at, node) in self.in_order_of_deletion()? {
            let indexes = if may_rebuild { database.rebuildable_indexes(&node.table)? } else { Vec::new() };
            if indexes.is_empty() || !self.is_large_share(at, &node.table)? {
                let buffered = if self.gone[at] < MANY_ROWS { &[][..] } else { &indexes };
                with_large_buffers(db, buffered, || self.make(&self.deletion(at)))?;
                continue;
            }
            db.without_triggers(|| self.make(&self.deletion(at)))?;
            for content in indexes.iter().filter_map(|index| database.own_content(index)) {
                db.change(&format!("DELETE FROM {} WHERE {}", content.sql(), Self::goes(at, "id")))?;
            }
            stale.extend(indexes);
        }
        // Last, since an index may read a view that joins the sessions.
        stale.into_iter().try_for_each(|index| rebuild(db, index))?;
        flush_indexes(db)?;
        self.prove_nothing_dangles()
    }

    /// The nodes that lose rows, children first. But a table whose trigger finds an index's entries through another's rows
    /// comes before that one.
    pub(super) fn in_order_of_deletion(&self) -> Result<Vec<(usize, &Node)>> {
        let (database, graph) = (self.database, &self.database.graph);
        let (mut first, mut rest) = (Vec::new(), Vec::new());
        for (at, node) in self.nodes() {
            let is_child = |other: &Node| (at == 0 && database.is_primary()) || graph.parents(other).any(|it| it == at);
            let others = self.nodes().filter(|(place, _)| *place != at);
            let others: Vec<_> = others.map(|(_, other)| (&*other.table.name, is_child(other))).collect();
            let list = if database.indexes_through(&node.table, &others)? { &mut first } else { &mut rest };
            list.push((at, node));
        }
        first.extend(rest.into_iter().rev());
        Ok(first)
    }

    fn is_large_share(&self, node: usize, table: &Table) -> Result<bool> {
        let rows: u64 = self.database.db.value(&format!("SELECT count(*) FROM {}", table.sql()))?;
        Ok(self.gone[node] as f64 >= rows as f64 * REBUILD_FROM_SHARE)
    }
}
