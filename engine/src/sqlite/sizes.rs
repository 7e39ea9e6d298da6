//! Where the bytes of a database are: by table, and by session.

use foldhash::HashMap;

use super::graph::{Node, Referent};
use super::ids::id_in;
use super::schema::{Table, qualified};
use super::{Database, connection};
use crate::error::Result;
use crate::layout::ID_KEY;
use crate::rows::Size;
use crate::sql::{Charge, LabelledSize};

/// The size of one table.
pub(crate) struct TableSize<'a> {
    pub(crate) table: &'a Table,
    pub(crate) size: Size,
    /// Whether it comes from a sample of the rows.
    pub(crate) estimated: bool,
}

impl Database {
    /// Sums each of `tables`, and tells `charge` the bytes of each row that is one session's.
    /// A table of more than `sample` rows is estimated from that many, spread over its rowids.
    pub(crate) fn sizes<'a>(
        &self,
        tables: impl Iterator<Item = &'a Table>,
        sample: Option<u64>,
        mut charge: Option<Charge>,
    ) -> Result<Vec<TableSize<'a>>> {
        let mut sizes = Vec::new();
        for table in tables {
            let node = self.graph.position(&table.name).map(|at| &self.graph.nodes[at]);
            let claimant = node.filter(|_| charge.is_some()).and_then(|node| self.claimant_sql(node, "c", 0));
            let (claimant_sql, key) = claimant.unwrap_or(("NULL".to_owned(), ID_KEY));
            let sessions = self.sessions_by_value(key)?;
            let runs = if sample.is_some() && table.has_rowid { self.runs_of_rowids(table)? } else { Vec::new() };
            let rowids: u64 = runs.iter().map(|(first, last)| last.abs_diff(*first) + 1).sum();
            let step = sample.map_or(1, |sample| rowids.div_ceil(sample).max(1));
            let mut size = Size::default();
            self.db.each(&sampled(table, &format!("{claimant_sql}, {}", table.size_sql()), &runs, step), |row| {
                let bytes = row.get::<_, u64>(1)?.saturating_mul(step);
                size += Size { rows: step, bytes };
                if let (Some(charge), Some(value)) = (&mut charge, connection::text(row.get_ref(0)?)) {
                    charge(sessions.get(&*value).map_or(&value, String::as_str), bytes);
                }
                Ok(())
            })?;
            sizes.push(TableSize { table, size, estimated: step > 1 });
        }
        Ok(sizes)
    }

    /// The first and last rowid of each stretch that has any; none if they are scattered too widely to be sampled.
    /// A search index numbers each of its segments from a different multiple of 2³¹.
    fn runs_of_rowids(&self, table: &Table) -> Result<Vec<(i64, i64)>> {
        const MOST_RUNS: usize = 1000;
        let (name, rowid) = (table.sql(), table.rowid);
        let last = format!("(SELECT max({rowid}) FROM {name} WHERE {rowid} <= (run.first | 0x7fffffff))");
        let sql = format!(
            "WITH RECURSIVE run(first) AS (SELECT min({rowid}) FROM {name} UNION ALL
             SELECT (SELECT min({rowid}) FROM {name} WHERE {rowid} > (run.first | 0x7fffffff))
             FROM run WHERE first NOT NULL)
             SELECT first, {last} FROM run WHERE first NOT NULL LIMIT {MOST_RUNS}"
        );
        let runs = self.db.all(&sql, |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(if runs.len() < MOST_RUNS { runs } else { Vec::new() })
    }

    /// SQL for the key value by which row `alias` of a node is held, and that key.
    fn claimant_sql<'n>(&'n self, node: &'n Node, alias: &str, depth: usize) -> Option<(String, &'n str)> {
        if node.shared || depth > self.graph.nodes.len() {
            return None;
        }
        node.claims.iter().rev().find_map(|edge| match &edge.referent {
            Referent::Key(key) => Some((id_in(alias, &edge.columns), key.as_str())),
            Referent::Row { table, columns } => {
                let parent = &self.graph.nodes[self.graph.position(table)?];
                let inner = format!("p{depth}");
                let (claimant, key) =
                    self.claimant_sql(parent, &inner, depth + 1).filter(|_| *table != node.table.name)?;
                let theirs = qualified(&inner, columns);
                let ours = qualified(alias, &edge.columns);
                Some((
                    format!("(SELECT {claimant} FROM {} {inner} WHERE ({theirs}) = ({ours}))", parent.table.sql()),
                    key,
                ))
            }
        })
    }

    /// The session that holds each value of a key, where the value is not its id.
    fn sessions_by_value(&self, key: &str) -> Result<HashMap<String, String>> {
        let mut sessions = HashMap::default();
        for line in self.keys().filter(|line| line.name == key && key != ID_KEY && !line.only_keeps) {
            self.db.each(&line.query, |row| {
                let pair = connection::text(row.get_ref(1)?).zip(connection::text(row.get_ref(0)?));
                sessions.extend(pair.filter(|(value, id)| value != id).map(|(value, id)| (value.into(), id.into())));
                Ok(())
            })?;
        }
        Ok(sessions)
    }
}

/// Selects from one row in each `step` rowids. The place within the step varies, since rows come in patterns.
fn sampled(table: &Table, columns: &str, runs: &[(i64, i64)], step: u64) -> String {
    let (name, rowid) = (table.sql(), table.rowid);
    if step == 1 {
        return format!("SELECT {columns} FROM {name} c");
    }
    let starts: Vec<_> =
        runs.iter().enumerate().map(|(n, (first, last))| format!("({}, {first}, {last})", n + 1)).collect();
    format!(
        "WITH RECURSIVE pick(n, at, last) AS (SELECT * FROM (VALUES {}) UNION ALL SELECT n + 1, at + {step}, last
         FROM pick WHERE at + {step} <= last)
         SELECT {columns} FROM pick CROSS JOIN {name} c
         ON c.{rowid} = pick.at + pick.n * 2654435761 % 4294967291 % {step}",
        starts.join(", ")
    )
}

impl TableSize<'_> {
    pub(super) fn labelled(&self, database: &Database) -> LabelledSize {
        LabelledSize { label: database.label(&self.table.name), size: self.size, estimated: self.estimated }
    }
}
