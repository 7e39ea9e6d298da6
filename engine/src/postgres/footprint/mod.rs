//! The footprint in one database: the rows of some sessions, as selections of each table.
//!
//! A preview sums the selections, a bundle copies them and a run deletes them, so the three cannot disagree.

use std::cell::OnceCell;

use self::marks::{Marks, MarksBy, Selection};
use super::Database;
use super::catalog::{Column, Relation};
use super::database::id_in;
use crate::error::Result;
use crate::layout::ID_KEY;
use crate::report::DetachReport;
use crate::rows::Size;
use crate::sql::graph::{Edge, Node, Referent};
use crate::sql::schema::joined;
use crate::sql::{Blocked, Contested, NOBODY, OwnerNumber};

mod export;
mod find;
mod import;
mod marks;
mod remove;

pub(crate) use export::Exporter;
pub(crate) use import::Importer;

/// A number for row `c` that changes when anyone writes to it.
const STAMP: &str = "hashtid(c.ctid) # c.xmin::text::int8";

pub(crate) struct Footprint<'a> {
    database: &'a Database,
    ids: Marks,
    takes_orphans: bool,
    /// The owners that are being erased.
    erased: Vec<OwnerNumber>,
    /// The values that go, by a key's name and its number of parts.
    keys: MarksBy<(&'a str, usize)>,
    /// The values that the sessions hold, whether they go or not. Several can hold one.
    held: MarksBy<(&'a str, usize)>,
    /// What rows that go have in the columns that others refer to.
    parents: MarksBy<(&'a str, &'a [String])>,
    /// The rows that each node of the graph loses.
    nodes: Vec<Vec<Selection>>,
    /// The rows that each detach of the graph changes, with their number.
    detaches: Vec<Option<(Selection, u64)>>,
    /// How many rows belong to nobody.
    pub(crate) orphans: u64,
    /// Each node's rows when they were measured.
    measured: OnceCell<Vec<Versions>>,
}

/// A number of rows, and the sum of their stamps.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Versions {
    rows: u64,
    stamps: i64,
}

impl Versions {
    fn add(&mut self, rows: u64, stamps: i64) {
        (self.rows, self.stamps) = (self.rows + rows, self.stamps.wrapping_add(stamps));
    }
}

impl<'a> Footprint<'a> {
    /// The table and the columns that hold what an edge refers to; `None` for a key other than the id.
    fn source(&self, edge: &Edge) -> Result<Option<(&'a Relation, Vec<&'a Column>)>> {
        let database = self.database;
        match &edge.referent {
            Referent::Key(key) => (key == ID_KEY).then(|| database.session_table()).transpose(),
            Referent::Row { table, columns } => {
                let parent = database.schema.table(table).map(|table| database.relation(table));
                parent.map(|parent| Ok((parent, parent.columns_named(columns)?))).transpose()
            }
        }
    }

    /// The rows that refer, by `edge`, to something that goes. `None` where there can be none.
    fn referrers(&self, edge: &'a Edge) -> Result<Option<Selection>> {
        self.referrers_of(edge, &self.keys)
    }

    fn referrers_of(&self, edge: &'a Edge, keys: &MarksBy<(&'a str, usize)>) -> Result<Option<Selection>> {
        let marks = match &edge.referent {
            Referent::Key(key) if key == ID_KEY => Some(&self.ids),
            Referent::Key(key) => keys.get(&(key.as_str(), edge.columns.len())),
            Referent::Row { table, columns } => self.parents.get(&(table.as_str(), &columns[..])),
        };
        let columns = self.database.relation(&edge.table).columns_named(&edge.columns)?;
        let sources = self.source(edge)?.map(|(_, columns)| columns).unwrap_or_default();
        let fits = |marks: &&Marks| marks.0.first().is_some_and(|(parts, _)| parts.len() == columns.len());
        Ok(marks.filter(fits).and_then(|marks| Selection::new(marks, &columns, &sources)))
    }

    /// Those of [`Self::referrers`] that do not go themselves.
    fn staying_referrers(&self, edge: &'a Edge) -> Result<Option<Selection>> {
        let going = self.database.graph.position(&edge.table.name).map_or(&[][..], |at| &self.nodes[at]);
        Ok(self.referrers(edge)?.map(|selection| selection.without(going)))
    }

    /// Each selection of rows that go, after its node's place and table.
    fn selections(&self) -> impl Iterator<Item = (usize, &'a Relation, &Selection)> {
        let nodes = self.database.graph.nodes.iter().zip(&self.nodes).enumerate();
        nodes.flat_map(move |(at, (node, own))| own.iter().map(move |it| (at, self.database.relation(&node.table), it)))
    }

    /// Whether it has a row of the table of sessions.
    pub(crate) fn has_session(&self) -> Result<bool> {
        let Some((_, table, selection)) = self.selections().next() else { return Ok(false) };
        self.database.connection.value(&format!("EXISTS (SELECT FROM {})", selection.in_table(&table.sql)))
    }

    /// The sessions that a row which stays refers to, with the reason.
    pub(crate) fn blocked(&self) -> Result<Vec<Blocked>> {
        let mut blocked = Vec::new();
        for blocker in &self.database.graph.blockers {
            let edge = &blocker.edge;
            let found = if blocker.remedy.is_some() { self.staying_referrers(edge) } else { self.referrers(edge) };
            let Some(selection) = found? else { continue };
            let from = selection.in_table(&self.database.relation(&edge.table).sql);
            let sql = format!("SELECT DISTINCT g.owner FROM {from} AND g.owner <> {NOBODY}");
            let owners = self.database.connection.column::<i64>(&sql)?.into_iter().map(|it| it as OwnerNumber);
            blocked.extend(Blocked::by(blocker, owners.collect(), self.database));
        }
        blocked.extend(self.blocked_by_survivors()?);
        Ok(blocked)
    }

    /// Whether a cascade can reach rows that do not name the session which it came from.
    pub(crate) fn may_cross(&self) -> bool {
        let graph = &self.database.graph;
        graph.nodes.iter().any(|node| node.claims.iter().any(|edge| graph.can_cross(node, edge)))
    }

    /// The rows that are not `shared`, and that a key gives to several sessions all the same.
    pub(crate) fn contested(&self) -> Result<Vec<Contested<'a>>> {
        let mut contested = Vec::new();
        for (edge, key) in self.database.graph.unshared_keys() {
            let key = (key, edge.columns.len());
            let (Some(held), Some(free)) = (self.held.get(&key), self.keys.get(&key)) else { continue };
            let taker = |value| {
                free.0.binary_search_by_key(&value, |(value, _)| value).map(|at| free.0[at].1).into_iter().next()
            };
            let holders = held.0.iter().map(|(value, holder)| (*holder, taker(value)));
            contested.push(Contested { edge, holders: holders.collect() });
        }
        Ok(contested)
    }

    /// The owners, [`NOBODY`] among them, whose cascade takes rows of a session that stays.
    pub(crate) fn blocked_by_survivors(&self) -> Result<Vec<Blocked>> {
        let mut blocked = Vec::new();
        for node in &self.database.graph.nodes {
            for edge in node.claims.iter().filter(|edge| self.database.graph.can_cross(node, edge)) {
                blocked.extend(Blocked::by_survivors(
                    &node.table.name,
                    self.takers_from_survivors(node, edge)?,
                    self.database,
                ));
            }
        }
        Ok(blocked)
    }

    /// The owners whose cascade by `edge` reaches rows of a session which stays, that name none which leaves.
    fn takers_from_survivors(&self, node: &'a Node, edge: &'a Edge) -> Result<Vec<OwnerNumber>> {
        let Some(cascade) = self.referrers(edge)? else { return Ok(Vec::new()) };
        let (table, (sessions, id)) = (self.database.relation(&node.table), self.database.session_table()?);
        let (mut own, mut names) = (Vec::new(), Vec::new());
        for edge in self.database.graph.owning_edges(node) {
            if !matches!(&edge.referent, Referent::Key(key) if key == ID_KEY) {
                names.push(self.leads_to_survivor(edge)?);
                continue;
            }
            own.extend(self.referrers(edge)?);
            let named = id_in("c", &table.columns_named(&edge.columns)?);
            names.push(format!("{named} IN (SELECT {} FROM {} k)", id_in("k", &id), sessions.sql));
        }
        let from = cascade.without(&own).in_table(&table.sql);
        let sql = format!("SELECT DISTINCT g.owner FROM {from} AND ({})", names.join(" OR "));
        Ok(self.database.connection.column::<i64>(&sql)?.into_iter().map(|it| it as OwnerNumber).collect())
    }

    /// SQL that is true where `edge` leads from row `c` to a row or a key's value that stays.
    fn leads_to_survivor(&self, edge: &'a Edge) -> Result<String> {
        let columns = self.database.relation(&edge.table).columns_named(&edge.columns)?;
        let mut test = joined(columns.iter().map(|column| format!("{} IS NOT NULL", column.of("c"))), " AND ");
        if let Some(((parent, theirs), owner)) = self.source(edge)?.zip(self.database.graph.owner_of_parent(edge)) {
            let pairs =
                columns.iter().zip(theirs).map(|(ours, theirs)| format!("{} = {}", ours.of("c"), theirs.of("p")));
            let (pairs, owner) = (joined(pairs, " AND "), parent.column(owner)?.of("p"));
            test = format!("EXISTS (SELECT FROM {} p WHERE {pairs} AND {owner} IS NOT NULL)", parent.sql);
        }
        Ok(format!("({test}{})", Selection::none_of(self.referrers(edge)?.as_slice())))
    }

    /// The size of what each node loses. Each session's own rows are added to its entry in `owners`.
    pub(crate) fn measure(&self, owners: &mut [Size]) -> Result<Vec<Size>> {
        let select = |table: &Relation, selection: &Selection, list: &str| {
            format!("SELECT {list} FROM {}", selection.in_table(&table.sql))
        };
        let (tables, versions) = self.sum(select, owners)?;
        self.measured.get_or_init(|| versions);
        Ok(tables)
    }

    /// Runs what `statement` makes of each selection, all as one, and sums the rows that this yields for each node.
    fn sum(
        &self,
        statement: impl Fn(&Relation, &Selection, &str) -> String,
        owners: &mut [Size],
    ) -> Result<(Vec<Size>, Vec<Versions>)> {
        let (mut parts, mut sums) = (Vec::new(), Vec::new());
        for (nth, (at, table, selection)) in self.selections().enumerate() {
            let list = format!("g.owner, {}, {STAMP}", table.size_sql());
            parts.push(format!("rows{nth}(owner, size, stamp) AS ({})", statement(table, selection, &list)));
            sums.push(format!(
                "SELECT {at}::int8, owner, count(*), sum(size)::int8, sum(stamp)::int8 FROM rows{nth} GROUP BY 2"
            ));
        }
        let mut tables = vec![Size::default(); self.nodes.len()];
        let mut versions = vec![Versions::default(); self.nodes.len()];
        if !parts.is_empty() {
            self.database.connection.each(
                &format!("WITH {} {}", parts.join(", "), sums.join(" UNION ALL ")),
                &[],
                |row| {
                    let number = |at| row.try_get(at).map(i64::unsigned_abs);
                    let (at, size) = (number(0)? as usize, Size { rows: number(2)?, bytes: number(3)? });
                    tables[at] += size;
                    if let Some(own) =
                        owners.get_mut(number(1)? as usize).filter(|_| !self.database.graph.nodes[at].shared)
                    {
                        *own += size;
                    }
                    versions[at].add(size.rows, row.try_get(4)?);
                    Ok(())
                },
            )?;
        }
        Ok((tables, versions))
    }

    /// What reports call each table that loses rows, with its entry in `sizes`, which [`Self::measure`] gave.
    pub(crate) fn tables(&self, sizes: &[Size]) -> impl Iterator<Item = (String, Size)> {
        let tables = self.database.graph.nodes.iter().zip(sizes).filter(|(_, size)| size.rows > 0);
        tables.map(|(node, size)| (node.table.name.clone(), *size))
    }

    /// The references that are set to NULL.
    pub(crate) fn cleared_references(&self) -> impl Iterator<Item = DetachReport> {
        self.database.graph.detaches.iter().zip(&self.detaches).filter_map(|(detach, found)| {
            let (table, column) = (detach.edge.table.name.clone(), detach.edge.columns.join(", "));
            Some(DetachReport { table, column, rows: found.as_ref()?.1, note: detach.note.clone() })
        })
    }
}
