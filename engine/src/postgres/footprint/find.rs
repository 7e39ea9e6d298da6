//! Finds the rows of some sessions, by following the layout's lines and the schema's keys a set at a time.

use std::collections::BTreeSet;

use super::Footprint;
use super::marks::{Marks, Selection};
use crate::error::Result;
use crate::layout::{ID_KEY, Key};
use crate::postgres::Database;
use crate::postgres::database::{id_in, part};
use crate::postgres::text::{Ids, id_of, parts_of, quoted, translated};
use crate::sql::graph::{Edge, Node, Referent};
use crate::sql::schema::joined;
use crate::sql::{NOBODY, OwnerNumber};

/// `PREFIX0`, `PREFIX1` and so on.
fn numbered(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |at| format!("{prefix}{at}"))
}

/// SQL that is true where each of `count` such columns is the same part of the mark `g`.
fn is_mark(prefix: &str, count: usize) -> String {
    joined(
        numbered(prefix, count).zip(numbered("g.k", count)).map(|(own, mark)| format!("{own}::text = {mark}")),
        " AND ",
    )
}

impl<'a> Footprint<'a> {
    /// Marks all that belongs to `sessions`, and with `orphans` what the layout says belongs to nobody.
    pub(crate) fn new<'s>(
        database: &'a Database,
        sessions: impl IntoIterator<Item = (OwnerNumber, &'s str)>,
        orphans: bool,
        erased: &[OwnerNumber],
    ) -> Result<Self> {
        let width = database.session_table()?.1.len();
        let parts = |(owner, id)| ((0..width).map(|at| part(id, at, width)).collect(), owner);
        Self::of_ids(database, Marks(sessions.into_iter().map(parts).collect()).distinct(), orphans, erased.to_vec())
    }

    pub(super) fn of_ids(
        database: &'a Database,
        ids: Marks,
        takes_orphans: bool,
        erased: Vec<OwnerNumber>,
    ) -> Result<Self> {
        let (keys, held, parents, nodes, detaches, measured) = Default::default();
        let mut footprint =
            Self { database, ids, takes_orphans, erased, keys, held, parents, nodes, detaches, orphans: 0, measured };
        database.connection.read_only(|| footprint.load_keys().and_then(|()| footprint.mark_rows()))?;
        if footprint.orphans > 0 && footprint.blocked_by_survivors()?.iter().any(|it| it.owners.contains(&NOBODY)) {
            return Self::of_ids(database, footprint.ids, false, footprint.erased);
        }
        for detach in &database.graph.detaches {
            let mut found = None;
            if let Some(selection) = footprint.staying_referrers(&detach.edge)? {
                let rows =
                    database.connection.count(&selection.in_table(&database.relation(&detach.edge.table).sql))?;
                found = (rows > 0).then_some((selection, rows));
            }
            footprint.detaches.push(found);
        }
        Ok(footprint)
    }

    /// The table `k(s0, …, v0, …)` of the parts of each session's id, and of the `width` parts of a value that it holds.
    fn key_table(&self, Key { query, .. }: &Key, width: usize) -> Result<String> {
        let database = self.database;
        let id_width = database.session_table()?.1.len();
        let names = joined(numbered("s", id_width).chain(numbered("v", width)), ", ");
        let spread = format!("({}\n) k({names})", translated(query, database.now, Ids::Spread));
        if database.connection.prepare_error(&format!("SELECT FROM {spread}"))?.is_none() {
            return Ok(spread);
        }
        let parts = [parts_of("session", id_width), parts_of("value", width)].concat().join(", ");
        Ok(format!("(SELECT {parts} FROM {} whole(session, value)) k({names})", database.piece(query)))
    }

    /// A key's value goes with a session that claims it, unless one that stays holds it too.
    fn load_keys(&mut self) -> Result<()> {
        let database = self.database;
        let Some(ids) = self.ids.sql() else { return Ok(()) };
        let is_leaving = is_mark("k.s", database.session_table()?.1.len());
        let wanted: BTreeSet<_> = (database.graph.edges())
            .filter_map(|edge| match &edge.referent {
                Referent::Key(key) if key != ID_KEY => Some((key.as_str(), edge.columns.len())),
                _ => None,
            })
            .collect();
        for (name, width) in wanted {
            let lines = database.keys().filter(|line| line.name == name);
            let tables = lines.map(|line| Ok((line, self.key_table(line, width)?))).collect::<Result<Vec<_>>>()?;
            let values = joined(numbered("k.v", width).map(|value| value + "::text"), ", ");
            let add_values = |held: &mut Marks, only_keeps: bool| -> Result<()> {
                for (_, table) in tables.iter().filter(|(line, _)| line.only_keeps == only_keeps) {
                    let sql = format!("SELECT DISTINCT g.owner, {values} FROM {table}, {ids} WHERE {is_leaving}");
                    held.0.extend(Marks::read(database, &sql, width)?.0);
                }
                held.0.sort_unstable();
                held.0.dedup();
                Ok(())
            };
            let mut held = Marks::default();
            add_values(&mut held, false)?;
            let mut free = held.clone().distinct();
            // A session that only keeps a shared row needs it in its bundle too, since its last holder can go.
            if database.graph.has_shared_rows(name) {
                add_values(&mut held, true)?;
            }
            for (line, table) in &tables {
                let Some(marks) = free.sql() else { break };
                let lets_go = if line.needs_erasure {
                    format!("g.owner = ANY('{{{}}}')", joined(self.erased.iter().map(ToString::to_string), ","))
                } else {
                    "true".to_owned()
                };
                let stays = format!("NOT EXISTS (SELECT FROM {ids} WHERE {is_leaving} AND {lets_go})");
                let kept = format!("SELECT FROM {table} WHERE {} AND {stays}", is_mark("k.v", width));
                let sql = format!("SELECT * FROM {marks} WHERE NOT EXISTS ({kept})");
                free = Marks::read(database, &sql, width)?.distinct();
            }
            self.keys.insert((name, width), free);
            self.held.insert((name, width), held);
        }
        Ok(())
    }

    /// Parents come first, so only a cycle of keys needs another pass.
    fn mark_rows(&mut self) -> Result<()> {
        let graph = &self.database.graph;
        let has_cycle = graph.nodes.iter().enumerate().any(|(at, node)| graph.parents(node).any(|parent| parent >= at));
        loop {
            let marked = |footprint: &Self| footprint.parents.values().map(|marks| marks.0.len()).sum::<usize>();
            let before = marked(self);
            (self.nodes, self.orphans) = (Vec::new(), 0);
            for node in &graph.nodes {
                let selections = self.select(node)?;
                self.remember_referred(node, &selections)?;
                self.nodes.push(selections);
            }
            if !has_cycle || marked(self) <= before {
                return Ok(());
            }
        }
    }

    /// The rows that a node loses, each in one selection.
    fn select(&mut self, node: &'a Node) -> Result<Vec<Selection>> {
        let mut overlapping = Vec::new();
        let mut claims = Vec::from_iter(&node.claims);
        claims.sort_by_key(|edge| {
            matches!(edge.referent, Referent::Row { .. }) && !self.database.graph.decides_bundle(node, edge)
        });
        for edge in claims {
            overlapping.extend(self.referrers(edge)?);
        }
        let orphans = if self.takes_orphans { self.select_orphans(node)? } else { None };
        overlapping.extend(orphans.clone());
        let apart = |(at, selection): (usize, &Selection)| selection.clone().without(&overlapping[..at]);
        let selections: Vec<_> = overlapping.iter().enumerate().map(apart).collect();
        if let Some(orphans) = orphans.and(selections.last()) {
            self.orphans +=
                self.database.connection.count(&orphans.in_table(&self.database.relation(&node.table).sql))?;
        }
        Ok(selections)
    }

    fn select_orphans(&self, Node { table, claims, .. }: &Node) -> Result<Option<Selection>> {
        let (database, relation) = (self.database, self.database.relation(table));
        let lines = database
            .layout
            .orphans
            .iter()
            .filter(|line| database.graph.position(&line.table) == database.graph.position(&table.name));
        let conditions = joined(lines.map(|line| database.piece(&line.condition)), " OR ");
        if conditions.is_empty() {
            return Ok(None);
        }
        let chosen =
            format!("SELECT tableoid, ctid FROM {} AS {} WHERE {conditions}", relation.sql, quoted(&table.name));
        let mut condition = format!("(c.tableoid, c.ctid) IN ({chosen})");
        // Whatever the condition says, a row that a session holds is no orphan.
        for edge in claims {
            let own = id_in("c", &relation.columns_named(&edge.columns)?);
            for (holders, value) in self.holders(edge)? {
                condition += &format!(" AND NOT EXISTS (SELECT FROM {holders} WHERE {value} = {own})");
            }
        }
        Ok(Some(Selection { marks: format!("(SELECT {NOBODY}::int8) g(owner)"), condition }))
    }

    /// Each table `k` that has what `edge` can refer to, with that as one text.
    fn holders(&self, edge: &Edge) -> Result<Vec<(String, String)>> {
        match (&edge.referent, self.source(edge)?) {
            (_, Some((table, columns))) => Ok(vec![(format!("{} k", table.sql), id_in("k", &columns))]),
            (referent, None) => {
                let (width, lines) = (edge.columns.len(), self.database.keys());
                let value = id_of(&numbered("k.v", width).collect::<Vec<_>>());
                let lines = lines.filter(|line| matches!(referent, Referent::Key(key) if *key == line.name));
                lines.map(|line| Ok((self.key_table(line, width)?, value.clone()))).collect()
            }
        }
    }

    /// Marks the values by which other rows refer to those that a node loses.
    fn remember_referred(&mut self, node: &'a Node, selections: &[Selection]) -> Result<()> {
        let (database, relation) = (self.database, self.database.relation(&node.table));
        let referred = database.graph.edges().filter_map(|edge| match &edge.referent {
            Referent::Row { table, columns } if *table == node.table.name => Some((table.as_str(), &columns[..])),
            _ => None,
        });
        for (table, columns) in referred.collect::<BTreeSet<_>>() {
            let values = joined(relation.columns_named(columns)?.iter().map(|it| it.of("c") + "::text"), ", ");
            let mut marks = Marks::default();
            for selection in selections {
                let sql = format!("SELECT g.owner, {values} FROM {}", selection.in_table(&relation.sql));
                marks.0.extend(Marks::read(database, &sql, columns.len())?.0);
            }
            self.parents.insert((table, columns), marks.distinct());
        }
        Ok(())
    }
}
