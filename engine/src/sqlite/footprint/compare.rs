//! When a column's value is that of a session or a row. Collations and affinities make unequal values compare equal.

use super::tables::free_values;
use crate::layout::ID_KEY;
use crate::sqlite::Database;
use crate::sqlite::connection::quoted;
use crate::sqlite::graph::{Edge, Referent};
use crate::sqlite::ids::id_in;
use crate::sqlite::schema::{Affinity, Column, ForeignKey, joined, qualified};

impl Edge {
    /// The foreign key that declares an edge of one column.
    fn foreign_key(&self) -> Option<&ForeignKey> {
        self.table.foreign_keys.iter().find(|key| key.is_on(&self.columns[0]))
    }
}

impl Database {
    /// The column that the one at `at` in `edge` refers to, if this database has it.
    fn referent(&self, edge: &Edge, at: usize) -> Option<&Column> {
        match (&edge.referent, edge.foreign_key()) {
            (Referent::Row { table, columns }, _) => Some(self.schema.table(table)?.column(columns.get(at)?)),
            (Referent::Key(_), Some(key)) => {
                let parent = self.schema.table(&key.parent)?;
                Some(parent.column(key.targets(parent).first()?))
            }
            (Referent::Key(key), None) => Some(self.sessions().filter(|_| key == ID_KEY)?.column(&self.layout.id)),
        }
    }

    /// A foreign key compares by its parent's collation. Without one, the agent's queries may use that of either side.
    fn collation<'a>(&'a self, edge: &'a Edge, at: usize) -> Option<&'a str> {
        let own = edge.table.column(&edge.columns[at]).collation.as_deref();
        let is_declared = matches!(edge.referent, Referent::Row { .. }) || edge.foreign_key().is_some();
        match self.referent(edge, at) {
            Some(parent) if is_declared || own.is_none() => parent.collation.as_deref(),
            _ => own,
        }
    }

    /// The column at `at` in `edge`, of row `c`, with the collation by which it refers.
    pub(super) fn referring(&self, edge: &Edge, at: usize) -> String {
        let column = format!("c.{}", quoted(&edge.columns[at]));
        match self.collation(edge, at) {
            collation if collation == edge.table.column(&edge.columns[at]).collation.as_deref() => column,
            collation => format!("{column} COLLATE {}", quoted(collation.unwrap_or("BINARY"))),
        }
    }

    /// Whether a row's reference must first take its parent's affinity, which rules out its index.
    pub(super) fn converts(&self, edge: &Edge) -> bool {
        let differs = |(at, column): (usize, &String)| {
            self.referent(edge, at).is_some_and(|parent| parent.affinity != edge.table.column(column).affinity)
        };
        matches!(edge.referent, Referent::Row { .. }) && edge.columns.iter().enumerate().any(differs)
    }

    /// Whether one row can match several values of a key, such as `old` and `OLD`, or `7` and `07`.
    pub(crate) fn is_loose(&self, edge: &Edge) -> bool {
        let is_numeric = |column: &Column| column.affinity == Affinity::Numeric;
        let reads_text_as_numbers =
            is_numeric(edge.table.column(&edge.columns[0])) && !self.referent(edge, 0).is_some_and(is_numeric);
        matches!(edge.referent, Referent::Key(_))
            && !edge.has_parts()
            && (self.collation(edge, 0).is_some() || reads_text_as_numbers)
    }

    /// For a loose edge, SQL that is true where row `c`, which matches the value `g`, is nobody else's.
    pub(super) fn is_uncontested(&self, edge: &Edge) -> String {
        let column = format!("+c.{} COLLATE BINARY", quoted(&edge.columns[0]));
        let is_exact = format!("{column} = g.value");
        let Some(ids) = self.all_ids() else { return is_exact };
        let is_free = format!("NOT {}", self.has_staying_holder(edge));
        if !matches!(&edge.referent, Referent::Key(key) if key == ID_KEY) {
            return is_free;
        }
        // A row that spells out one session's id is that session's alone.
        let plain = if edge.foreign_key().is_some() { "" } else { "+" };
        let ids = format!("SELECT {plain}id FROM ({ids})");
        format!("iif({column} IN ({ids}), {is_exact}, {is_free})")
    }

    /// SQL that is true where `edge` leads from row `c` to a session that stays, or to any row that exists.
    pub(super) fn has_staying_holder(&self, edge: &Edge) -> String {
        let staying = |pairs: String| {
            format!(
                "({} IN (WITH k(session, value) AS ({pairs}\n) SELECT value FROM k
                  WHERE NOT EXISTS (SELECT 1 FROM temp.{} l WHERE l.value = +k.session))) IS TRUE",
                if edge.has_parts() { id_in("c", &edge.columns) } else { self.referring(edge, 0) },
                free_values(ID_KEY)
            )
        };
        let tests: Vec<_> = match &edge.referent {
            Referent::Key(key) if key == ID_KEY => {
                self.all_ids().map(|ids| staying(format!("SELECT id, id FROM ({ids})"))).into_iter().collect()
            }
            Referent::Key(key) => {
                self.keys().filter(|line| line.name == *key).map(|line| staying(line.query.clone())).collect()
            }
            Referent::Row { table, columns } => {
                let (theirs, ours) = (qualified("p", columns), qualified("c", &edge.columns));
                vec![format!("EXISTS (SELECT 1 FROM main.{} p WHERE ({theirs}) = ({ours}))", quoted(table))]
            }
        };
        format!("({})", joined(tests.into_iter().chain(["0".to_owned()]), " OR "))
    }
}
