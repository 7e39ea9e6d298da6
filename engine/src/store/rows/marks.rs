//! The footprint in one database: the rows of some sessions, marked in temporary tables.
//!
//! A preview sums the marks, a bundle copies them and a run deletes them, so the three cannot disagree.

use std::collections::BTreeSet;
use std::iter::Sum;
use std::ops::{AddAssign, Range};

use super::Database;
use super::graph::{Blocker, Detach, Edge, Node, Target};
use crate::error::{Error, Result};
use crate::layout::{ID_KEY, Key};
use crate::store::schema::{Table, joined, listed, qualified};
use crate::store::sqlite::{Db, quoted};

/// A session's number among those that are marked together.
pub(crate) type Owner = u32;

/// The owner of orphan rows.
const NOBODY: Owner = Owner::MAX;

/// A count of rows, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.bytes += other.bytes;
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| Self { rows: sum.rows + size.rows, bytes: sum.bytes + size.bytes })
    }
}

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

/// Fills a temporary table `name(value, owner)` with ids.
pub(crate) fn load_ids<'a>(db: &Db, name: &str, ids: impl IntoIterator<Item = (Owner, &'a str)>) -> Result<u64> {
    reset(db, name, "(value, owner, PRIMARY KEY (value, owner)) WITHOUT ROWID")?;
    let mut ids: Vec<_> = ids.into_iter().map(|(owner, id)| (id, owner)).collect();
    ids.sort_unstable();
    let mut insert = db.connection.prepare_cached(&format!("INSERT OR IGNORE INTO temp.{name} VALUES (?1, ?2)"))?;
    let own_transaction = db.connection.is_autocommit().then(|| db.connection.unchecked_transaction()).transpose()?;
    for &(id, owner) in &ids {
        insert.execute((id, owner))?;
        // SQLite holds 7 and '7' apart in a column with no type.
        if let Some(number) = id.parse::<i64>().ok().filter(|number| number.to_string() == id) {
            insert.execute((number, owner))?;
        }
    }
    own_transaction.map(rusqlite::Transaction::commit).transpose()?;
    Ok(ids.len() as u64)
}

fn reset(db: &Db, name: &str, definition: &str) -> Result<()> {
    db.change(&format!("CREATE TEMP TABLE IF NOT EXISTS {name} {definition}"))?;
    db.change(&format!("DELETE FROM temp.{name}")).map(drop)
}

/// The temporary table of a key's values that only leaving sessions hold.
fn free_values(key: &str) -> String {
    quoted(&format!("retain_free_{key}"))
}

/// The temporary table of all of a key's values that leaving sessions hold.
fn held_values(key: &str) -> String {
    if key == ID_KEY { free_values(key) } else { quoted(&format!("retain_held_{key}")) }
}

/// The columns of a marks table that hold the identity of a row of `table`.
fn identity_slots(table: &Table) -> Vec<String> {
    (0..table.identity().len()).map(|at| format!("k{at}")).collect()
}

/// The column of a marks table that remembers `column`, for rows that refer to it.
fn remembered(column: &str) -> String {
    format!("r_{}", column.to_ascii_lowercase())
}

fn reset_marks(db: &Db, name: &str, table: &Table, more: &[String]) -> Result<()> {
    let slots = listed(&identity_slots(table));
    let more: String = more.iter().map(|column| format!(", {}", quoted(column))).collect();
    let definition = if table.has_rowid {
        format!("(k0 INTEGER PRIMARY KEY, owner {more})")
    } else {
        format!("({slots}, owner {more}, PRIMARY KEY ({slots})) WITHOUT ROWID")
    };
    reset(db, name, &definition)
}

/// `FROM` the rows `c` of `table` that the marks `g` name.
fn marked_rows(marks: &str, table: &Table) -> String {
    let (row, mark) = (qualified("c", &table.identity()), qualified("g", &identity_slots(table)));
    format!("temp.{marks} g CROSS JOIN {} c ON ({row}) = ({mark})", table.sql())
}

fn among_marks(marks: &str, table: &Table) -> String {
    format!("({}) IN (SELECT {} FROM temp.{marks})", listed(&table.identity()), listed(&identity_slots(table)))
}

impl<'a> Marks<'a> {
    /// Marks all that belongs to `sessions`, and with `orphans` what the layout says belongs to nobody.
    pub(crate) fn new<'s>(
        database: &'a Database,
        sessions: impl IntoIterator<Item = (Owner, &'s str)>,
        orphans: bool,
    ) -> Result<Self> {
        let (db, graph) = (&database.db, &database.graph);
        let ids = load_ids(db, &free_values(ID_KEY), sessions)?;
        let mut bounds = foldhash::HashMap::default();
        for edge in graph.edges() {
            if !bounds.contains_key(&*edge.table.name) {
                bounds.insert(&*edge.table.name, edge.table.row_bound(db)?);
            }
        }
        let (gone, detached) = (vec![0; graph.nodes.len()], vec![0; graph.detaches.len()]);
        let mut marks = Self { database, db, ids, bounds, gone, orphans: 0, detached };
        marks.load_keys()?;
        marks.mark_rows(orphans)?;
        marks.mark_detaches()?;
        Ok(marks)
    }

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

    fn load_keys(&self) -> Result<()> {
        for key in self.keys_of(self.database.graph.edges()) {
            let (ids, free) = (free_values(ID_KEY), free_values(key));
            let lines = || self.database.keys().filter(|line| line.name == key);
            load_ids(self.db, &free, [])?;
            for Key { query, .. } in lines().filter(|line| !line.only_keeps) {
                self.db.change(&format!(
                    "WITH k(session, value) AS ({query}\n) INSERT OR IGNORE INTO temp.{free}
                     SELECT value, (SELECT owner FROM temp.{ids} g WHERE g.value = +k.session) FROM k
                     WHERE session IN (SELECT value FROM temp.{ids})"
                ))?;
            }
            if self.shared_keys().contains(key) {
                load_ids(self.db, &held_values(key), [])?;
                self.db.change(&format!("INSERT INTO temp.{} SELECT * FROM temp.{free}", held_values(key)))?;
            }
            for Key { query, .. } in lines() {
                self.db.change(&format!(
                    "WITH k(session, value) AS ({query}\n) DELETE FROM temp.{free} WHERE value IN (SELECT value FROM k
                     WHERE value IN (SELECT value FROM temp.{free})
                     AND NOT EXISTS (SELECT 1 FROM temp.{ids} g WHERE g.value = +k.session))"
                ))?;
            }
        }
        Ok(())
    }

    fn mark_rows(&mut self, orphans: bool) -> Result<()> {
        let graph = &self.database.graph;
        let has_cycle = graph.nodes.iter().enumerate().any(|(at, node)| graph.parents(node).any(|parent| parent >= at));
        let mut inserts = Vec::new();
        for (at, node) in graph.nodes.iter().enumerate().filter(|(_, node)| self.has_rows(&node.table)) {
            let referred = self.referred_columns(&node.table);
            let slots: Vec<_> = referred.iter().map(|column| remembered(column)).collect();
            reset_marks(self.db, &Self::gone_table(at), &node.table, &slots)?;
            let more: String = referred.iter().map(|column| format!(", c.{}", quoted(column))).collect();
            let row = qualified("c", &node.table.identity());
            inserts.push((at, node, format!("INSERT OR IGNORE INTO temp.{} SELECT {row}", Self::gone_table(at)), more));
        }
        loop {
            let before: u64 = self.gone.iter().sum();
            for (at, node, insert, more) in &inserts {
                for edge in &node.claims {
                    if let Some(from) = self.referrers(edge) {
                        self.gone[*at] += self.db.change(&format!("{insert}, g.owner {more} FROM {from}"))?;
                    }
                }
                let lines = self.database.layout.orphans.iter();
                for line in lines.filter(|line| orphans && graph.position(&line.table) == Some(*at)) {
                    let (table, identity) = (node.table.sql(), listed(&node.table.identity()));
                    let found = self.db.change(&format!(
                        "{insert}, {NOBODY} {more} FROM {table} c WHERE ({identity}) IN (SELECT {identity} FROM {table} WHERE {})",
                        line.condition
                    ))?;
                    self.gone[*at] += found;
                    self.orphans += found;
                }
            }
            if !has_cycle || self.gone.iter().sum::<u64>() == before {
                return Ok(());
            }
        }
    }

    fn mark_detaches(&mut self) -> Result<()> {
        for (at, Detach { edge, .. }) in self.database.graph.detaches.iter().enumerate() {
            let Some(from) = self.referrers(edge) else { continue };
            let (name, row, stays) = (
                Self::edit_table(at),
                qualified("c", &edge.table.identity()),
                self.stays(&edge.table).unwrap_or("1".into()),
            );
            reset_marks(self.db, &name, &edge.table, &[])?;
            self.detached[at] = self.db.change(&format!(
                "INSERT OR IGNORE INTO temp.{name} SELECT {row}, g.owner FROM {from} WHERE {stays}"
            ))?;
        }
        Ok(())
    }

    fn gone_table(node: usize) -> String {
        format!("retain_gone_{node}")
    }

    fn edit_table(detach: usize) -> String {
        format!("retain_edit_{detach}")
    }

    fn has_rows(&self, table: &Table) -> bool {
        self.bounds[&*table.name] > 0
    }

    /// The columns of `table` that other rows refer to.
    fn referred_columns(&self, table: &Table) -> BTreeSet<String> {
        let columns = self.database.graph.edges().flat_map(|edge| match &edge.target {
            Target::Row { table: parent, columns } if *parent == table.name => &columns[..],
            _ => &[],
        });
        columns.map(|column| column.to_ascii_lowercase()).collect()
    }

    /// `FROM` the rows `c` that refer, by `edge`, to something `g` that goes. `None` where there can be none.
    fn referrers(&self, edge: &Edge) -> Option<String> {
        match &edge.target {
            Target::Key(key) => self.join(edge, &free_values(key), &["value".to_owned()], self.ids),
            Target::Row { table, columns } => {
                let parent = self.database.graph.position(table)?;
                let slots: Vec<_> = columns.iter().map(|column| remembered(column)).collect();
                self.join(edge, &Self::gone_table(parent), &slots, self.gone[parent])
            }
        }
    }

    fn join(&self, edge: &Edge, marks: &str, slots: &[String], marked: u64) -> Option<String> {
        let (table, bound) = (edge.table.sql(), self.bounds[&*edge.table.name]);
        // With no index, one scan of the table beats one for each mark, which is what SQLite's own cascade does.
        let by_index = edge.columns.iter().any(|column| edge.table.is_indexed(column)) && bound >= marked;
        let plain = if by_index { "" } else { "+" };
        let pairs = edge
            .columns
            .iter()
            .zip(slots)
            .map(|(column, slot)| format!("{plain}c.{} = g.{}", quoted(column), quoted(slot)));
        let on = joined(pairs, " AND ");
        (bound > 0 && marked > 0).then(|| match by_index {
            true => format!("temp.{marks} g CROSS JOIN {table} c ON {on}"),
            false => format!("{table} c CROSS JOIN temp.{marks} g ON {on}"),
        })
    }

    /// SQL that is true where row `c` of `table` is not marked; `None` if none is.
    pub(crate) fn stays(&self, table: &Table) -> Option<String> {
        let node = self.database.graph.position(&table.name).filter(|node| self.gone[*node] > 0)?;
        let row = joined(table.identity().iter().map(|column| format!("+c.{}", quoted(column))), ", ");
        let mark = qualified("m", &identity_slots(table));
        Some(format!("NOT EXISTS (SELECT 1 FROM temp.{} m WHERE ({mark}) = ({row}))", Self::gone_table(node)))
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
            let from = marked_rows(&Self::gone_table(at), &node.table);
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
        let rows = self.nodes().map(|(at, _)| Self::gone_table(at));
        let keys = self.shared_keys().into_iter().map(held_values);
        for name in rows.chain(keys).chain(self.detaches().map(|(at, _)| Self::edit_table(at))) {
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
                let from = marked_rows(&Self::gone_table(at), &node.table);
                sources.push((node, format!("{from} WHERE {OWNED} ORDER BY g.owner, g.k0")));
            }
        }
        sources
    }

    /// For each detach, `FROM … WHERE` the rows `c` that lose a reference to the owners `?1..?2`.
    pub(crate) fn edits_of(&self) -> Vec<(&'a Detach, String)> {
        let from = |at, detach: &Detach| marked_rows(&Self::edit_table(at), &detach.edge.table);
        self.detaches()
            .map(|(at, detach)| (detach, format!("{} WHERE {OWNED} ORDER BY g.owner, g.k0", from(at, detach))))
            .collect()
    }

    /// The statements that clear the references to what goes, in the database attached as `schema`.
    pub(crate) fn detach_statements(&self, schema: &str) -> impl Iterator<Item = String> {
        self.detaches().map(move |(at, Detach { edge, cleared, .. })| {
            let set = joined(cleared.iter().map(|column| format!("{} = NULL", quoted(column))), ", ");
            let marked = among_marks(&Self::edit_table(at), &edge.table);
            format!("UPDATE {schema}.{} SET {set} WHERE {marked}", quoted(&edge.table.name))
        })
    }

    /// SQL that is true for the marked rows of a node's table, or for rows with the same rowids in `column`.
    pub(crate) fn goes(&self, node: usize, column: Option<&str>) -> String {
        let marks = Self::gone_table(node);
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
