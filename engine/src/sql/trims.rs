//! What a layout's `trim` lines come to in one schema, and whether they are safe there.

use std::sync::Arc;

use crate::error::Result;
use crate::layout::sql::tokens;
use crate::layout::{ID_KEY, Trim};
use crate::session::FactName;
use crate::sql::Shape;
use crate::sql::graph::{Edge, Node, Referent};
use crate::sql::schema::{Table, same};

/// The tables that a trim takes rows from, or why it takes none.
pub(crate) type TrimmedTables = Result<Vec<TrimmedTable>, String>;

/// One table of a `trim` line.
pub(crate) struct TrimmedTable {
    pub(crate) table: Arc<Table>,
    /// Its columns that hold a session's id.
    pub(crate) id_columns: Vec<String>,
    pub(crate) pick: Option<Pick>,
    pub(crate) loses: Option<String>,
}

/// The `pick=` of a `trim` line.
#[derive(Clone)]
pub(crate) struct Pick {
    /// The line's place among the `trim` lines.
    pub(crate) line: usize,
    pub(crate) query: String,
    /// The columns that the query yields, in which a row must equal one of the query's.
    pub(crate) columns: Vec<String>,
}

/// What only the database itself can tell about a `trim` line.
pub(crate) trait TrimRules {
    /// The columns that a `pick=` yields, or why it cannot be read.
    fn picked_columns(&self, query: &str) -> Result<Result<Vec<String>, String>>;

    /// Why rows of `table`, which `edges` tie to their sessions, cannot be trimmed here.
    fn reason_not_to_trim(&self, table: &Table, edges: &[&Edge]) -> Result<Option<String>>;
}

impl Shape {
    /// A table that the schema lacks, or that an `ignore` line names, is passed over. The others may depend on each
    /// other, so one that is not safe rules out all.
    pub(crate) fn find_trimmed_tables(&self, rules: &impl TrimRules) -> Result<TrimmedTables> {
        let mut found = Vec::new();
        for (at, line) in self.layout.trims.iter().enumerate() {
            for name in line.tables.iter().filter(|name| !self.graph.ignores(name)) {
                let Some(table) = self.schema.table(name) else { continue };
                let Some(id_columns) = table.columns_in(&line.column) else { continue };
                let never = |why| Ok(Err(format!("`{}` is never trimmed, because {why}", table.name)));
                let mut pick = None;
                if let Some(query) = &line.pick {
                    match rules.picked_columns(query)? {
                        Ok(columns) => pick = Some(Pick { line: at, query: query.clone(), columns }),
                        Err(why) => return never(format!("its `pick=` cannot be read ({why})")),
                    }
                }
                let trimmed = TrimmedTable { table: Arc::clone(table), id_columns, pick, loses: line.loses.clone() };
                if let Some(why) = self.trim_obstacle(line, &trimmed, rules)? {
                    return never(why);
                }
                found.push(trimmed);
            }
        }
        Ok(Ok(found))
    }

    /// Trimmed rows go for good, one at a time and with no keys followed. This says why that is not safe here.
    fn trim_obstacle(&self, line: &Trim, trimmed: &TrimmedTable, rules: &impl TrimRules) -> Result<Option<String>> {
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
        let facts = self.layout.facts.iter().map(|line| &line.says);
        // A column can have the table's name, and only a subquery reads another table.
        let reads_it = |sql| {
            let mut rest = tokens(sql).skip_while(|token| !token.is_word("from") && !token.is_word("in"));
            rest.any(|token| token.name().is_some_and(is_table))
        };
        let mut lost = facts.filter(|it| pick.is_none() && reads_it(&it.sql));
        let mut by_id = self.graph.nodes.iter().filter(|node| is_table(&node.table.name)).flat_map(Node::claims_by_id);
        let picked = pick.as_ref().map(|pick| &pick.columns[..]);

        Ok(Some(if self.is_sessions(&table.name) && (pick.is_none() || self.layout.query.is_none()) {
            "it is the table of sessions".to_owned()
        } else if holds_messages && pick.is_none() {
            "no other table holds the messages, so its rows are not redundant; remove the `trim` line".to_owned()
        } else if let Some(fact) = lost.next() {
            format!(
                "the fact `{}` is read from it, so its rows are not redundant; remove the `trim` line",
                fact.fact.name()
            )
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
        } else if let Some(other) = by_id.find(|edge| !is_on_column(edge)) {
            format!("its rows also belong to the session in `{}`", other.columns.join("/"))
        } else if let Some(child) =
            self.schema.tables.iter().find(|it| it.foreign_keys.iter().any(|key| is_table(&key.parent)))
        {
            format!("rows of `{}` refer to it", child.name)
        } else {
            return rules.reason_not_to_trim(table, &edges);
        }))
    }

    pub(crate) fn is_sessions(&self, table: &str) -> bool {
        self.sessions().is_some_and(|sessions| same(&sessions.name, table))
    }

    /// Whether `edge` shows that its `columns`, in this order, hold the id of a session.
    pub(crate) fn holds_ids(&self, edge: &Edge, columns: &[String]) -> bool {
        match &edge.referent {
            Referent::Key(key) => key == ID_KEY && edge.columns.iter().zip(columns).all(|(a, b)| same(a, b)),
            Referent::Row { table, columns: targets } => self.id_columns().is_some_and(|id_columns| {
                let refers = |(own, target): (&String, &String)| {
                    edge.columns.iter().zip(targets).any(|(from, to)| same(from, own) && same(to, target))
                };
                self.is_sessions(table)
                    && id_columns.len() == columns.len()
                    && columns.iter().zip(&id_columns).all(refers)
            }),
        }
    }
}
