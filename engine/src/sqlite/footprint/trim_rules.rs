//! What SQLite asks of a `trim` line.

use crate::error::Result;
use crate::sql::graph::Edge;
use crate::sql::schema::{Table, TableKind};
use crate::sql::trims::{Pick, TrimRules};
use crate::sqlite::Database;

impl Pick {
    /// A pick's `query`, in which the table `trimmed` has these `ids`.
    pub(super) fn given(query: &str, ids: &str) -> String {
        format!("WITH trimmed(id) AS ({ids}) SELECT * FROM ({query}\n)")
    }
}

impl TrimRules for Database {
    fn picked_columns(&self, query: &str) -> Result<Result<Vec<String>, String>> {
        let sql = Pick::given(query, "SELECT NULL");
        self.db.prepare_error(&sql)?.map_or_else(|| self.db.column_names(&sql).map(Ok), |why| Ok(Err(why)))
    }

    fn reason_not_to_trim(&self, table: &Table, edges: &[&Edge]) -> Result<Option<String>> {
        let (delete, column) = (format!("DELETE FROM {}", table.sql()), edges[0].columns.join("/"));
        Ok(Some(if edges.iter().any(|edge| self.is_loose(edge)) {
            format!("the collation or the type of its `{column}` lets one row match several sessions")
        } else if table.kind != TableKind::Ordinary || !table.has_rowid {
            "it is not an ordinary table with a rowid".to_owned()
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
}
