//! What a layout's `trim` lines come to in one schema, and whether they are safe there.

use std::sync::Arc;

use crate::error::Result;
use crate::layout::sql::tokens;
use crate::layout::{ID_KEY, Trim};
use crate::session::FactName;
use crate::sqlite::Database;
use crate::sqlite::graph::{Edge, Referent};
use crate::sqlite::schema::{Table, TableKind, same};

/// The tables that a trim takes rows from, or why it takes none.
pub(in crate::sqlite) type TrimmedTables = Result<Vec<TrimmedTable>, String>;

/// One table of a `trim` line.
pub(in crate::sqlite) struct TrimmedTable {
    pub(super) table: Arc<Table>,
    /// Its columns that hold a session's id.
    pub(super) id_columns: Vec<String>,
    pub(super) pick: Option<Pick>,
    pub(super) loses: Option<String>,
}

/// The `pick=` of a `trim` line.
#[derive(Clone)]
pub(super) struct Pick {
    /// The line's place among the `trim` lines.
    pub(super) line: usize,
    pub(super) query: String,
    /// The columns that the query yields, in which a row must equal one of the query's.
    pub(super) columns: Vec<String>,
}

impl Pick {
    /// A pick's `query`, in which the table `trimmed` has these `ids`.
    pub(super) fn given(query: &str, ids: &str) -> String {
        format!("WITH trimmed(id) AS ({ids}) SELECT * FROM ({query}\n)")
    }
}

impl Database {
    /// A table that the schema lacks, or that an `ignore` line names, is passed over. The others may depend on each
    /// other, so one that is not safe rules out all.
    pub(in crate::sqlite) fn find_trimmed_tables(&self) -> Result<TrimmedTables> {
        let mut found = Vec::new();
        for (at, line) in self.layout.trims.iter().enumerate() {
            for name in line.tables.iter().filter(|name| !self.graph.ignores(name)) {
                let Some(table) = self.schema.table(name) else { continue };
                let Some(id_columns) = table.columns_in(&line.column) else { continue };
                let never = |why| Ok(Err(format!("`{}` is never trimmed, because {why}", table.name)));
                let mut pick = None;
                if let Some(query) = &line.pick {
                    let sql = Pick::given(query, "SELECT NULL");
                    if let Some(prepare_error) = self.db.prepare_error(&sql)? {
                        return never(format!("its `pick=` cannot be read ({prepare_error})"));
                    }
                    pick = Some(Pick { line: at, query: query.clone(), columns: self.db.column_names(&sql)? });
                }
                let trimmed = TrimmedTable { table: Arc::clone(table), id_columns, pick, loses: line.loses.clone() };
                if let Some(why) = self.trim_obstacle(line, &trimmed)? {
                    return never(why);
                }
                found.push(trimmed);
            }
        }
        Ok(Ok(found))
    }

    /// Trimmed rows go for good, one at a time and with no keys followed. This says why that is not safe here.
    fn trim_obstacle(&self, line: &Trim, trimmed: &TrimmedTable) -> Result<Option<String>> {
        let (TrimmedTable { table, id_columns, pick, .. }, column) = (trimmed, &line.column);
        let is_table = |name: &str| same(name, &table.name);
        let is_among = |columns: &[String], column: &str| columns.iter().any(|other| same(other, column));
        let is_on_column = |edge: &&Edge| {
            is_table(&edge.table.name)
                && edge.columns.len() == id_columns.len()
                && edge.columns.iter().all(|column| is_among(id_columns, column))
        };
        let edges: Vec<_> = self.graph.edges().filter(is_on_column).collect();
        let mut counts = self.layout.facts.iter().filter(|line| line.says.fact == FactName::Messages);
        let holds_messages = counts.any(|line| tokens(&line.says.sql).any(|token| token.name().is_some_and(is_table)))
            || self.graph.nodes.iter().skip(1).all(|node| is_table(&node.table.name));
        let picked = pick.as_ref().map(|pick| &pick.columns[..]);
        let delete = format!("DELETE FROM {}", table.sql());

        Ok(Some(if self.is_sessions(&table.name) && (pick.is_none() || self.layout.query.is_none()) {
            "it is the table of sessions".to_owned()
        } else if holds_messages && pick.is_none() {
            "no other table holds the messages, so its rows are not redundant; remove the `trim` line".to_owned()
        } else if holds_messages && line.loses.is_none() {
            "no other table holds the messages; say with `loses=` what its sessions give up".to_owned()
        } else if let Some(stranger) = picked.and_then(|picked| picked.iter().find(|column| !table.has(column))) {
            format!("it has no column `{stranger}`, which `pick=` yields")
        } else if picked.is_some_and(|picked| !id_columns.iter().all(|column| is_among(picked, column))) {
            format!("`pick=` does not yield its `{column}`, and so could match the rows of another session")
        } else if edges.is_empty() || !edges.iter().all(|edge| self.holds_ids(edge, id_columns)) {
            format!(
                "its `{column}` is not known to hold session ids; name the column of its `rows` line without `key=`"
            )
        } else if edges.iter().any(|edge| self.is_loose(edge)) {
            format!("the collation or the type of its `{column}` lets one row match several sessions")
        } else if table.kind != TableKind::Ordinary || !table.has_rowid {
            "it is not an ordinary table with a rowid".to_owned()
        } else if let Some(child) =
            self.schema.tables.iter().find(|it| it.foreign_keys.iter().any(|key| is_table(&key.parent)))
        {
            format!("rows of `{}` refer to it", child.name)
        } else if let Some(prepare_error) = self.db.prepare_error(&delete)? {
            format!("the database refuses to delete from it ({prepare_error})")
        } else if let Some((name, _)) =
            self.triggers(table, &delete)?.iter().find(|(_, writes)| !self.is_upkeep(writes))
        {
            format!("its trigger `{name}` does more than keep a search index")
        } else {
            return Ok(None);
        }))
    }

    fn is_sessions(&self, table: &str) -> bool {
        self.sessions().is_some_and(|sessions| same(&sessions.name, table))
    }

    /// Whether `edge` shows that its `columns`, in this order, hold the id of a session.
    fn holds_ids(&self, edge: &Edge, columns: &[String]) -> bool {
        match &edge.referent {
            Referent::Key(key) => key == ID_KEY && edge.columns.iter().zip(columns).all(|(a, b)| same(a, b)),
            Referent::Row { table, columns: targets } => self.session_rows().is_some_and(|sessions| {
                let refers = |(own, target): (&String, &String)| {
                    edge.columns.iter().zip(targets).any(|(from, to)| same(from, own) && same(to, target))
                };
                self.is_sessions(table)
                    && sessions.id_columns.len() == columns.len()
                    && columns.iter().zip(&sessions.id_columns).all(refers)
            }),
        }
    }
}
