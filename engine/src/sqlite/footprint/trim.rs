//! Redundant rows of sessions that stay.

use rusqlite::MAIN_DB;

use super::export::LARGE_VALUE;
use super::{OwnerNumber, load_ids};
use crate::error::{Error, Result};
use crate::layout::sql::tokens;
use crate::layout::{ID_KEY, Trim};
use crate::rows::Size;
use crate::session::FactName;
use crate::sqlite::Database;
use crate::sqlite::connection::quoted;
use crate::sqlite::graph::{Edge, Referent};
use crate::sqlite::schema::{Table, TableKind, same};

/// The table that the layout's `trim` line names.
pub(crate) struct Trimmable<'a> {
    database: &'a Database,
    pub(in crate::sqlite) table: &'a Table,
    column: String,
}

impl Database {
    /// `None` also where the schema makes trimming unsafe.
    pub(crate) fn trimmable(&self) -> Option<Trimmable<'_>> {
        let (trim, table) = self.trim_line().filter(|_| self.trim_obstacle.is_none())?;
        Some(Trimmable { database: self, table, column: quoted(&trim.column) })
    }

    /// The layout's line, if the schema has what it names and no `ignore` line overrules it.
    fn trim_line(&self) -> Option<(&Trim, &Table)> {
        let trim = self.layout.trim.as_ref().filter(|trim| !self.graph.ignores(&trim.table))?;
        Some((trim, self.schema.table(&trim.table).filter(|table| table.has(&trim.column))?))
    }

    /// Trimmed rows go for good, one at a time and with no keys followed. This says why that is not safe here.
    pub(in crate::sqlite) fn find_trim_obstacle(&self) -> Result<Option<String>> {
        let Some((Trim { column, .. }, table)) = self.trim_line() else { return Ok(None) };
        let is_table = |name: &str| same(name, &table.name);
        let is_on_column =
            |edge: &&Edge| is_table(&edge.table.name) && matches!(&edge.columns[..], [only] if same(only, column));
        let edges: Vec<_> = self.graph.edges().filter(is_on_column).collect();
        let holds_ids = |edge: &&Edge| matches!(&edge.referent, Referent::Key(key) if key == ID_KEY);
        let mut counts = self.layout.facts.iter().filter(|line| line.says.fact == FactName::Messages);
        let holds_messages = counts.any(|line| tokens(&line.says.sql).any(|token| token.name().is_some_and(is_table)));
        let delete = format!("DELETE FROM {}", table.sql());

        let why = if self.sessions().is_some_and(|sessions| is_table(&sessions.name)) {
            "it is the table of sessions".to_owned()
        } else if holds_messages || self.graph.nodes.iter().skip(1).all(|node| is_table(&node.table.name)) {
            "no other table holds the messages, so its rows are not redundant; remove the `trim` line".to_owned()
        } else if edges.is_empty() || !edges.iter().all(holds_ids) {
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
        };
        Ok(Some(format!("`{}` is never trimmed, because {why}", table.name)))
    }
}

impl Trimmable<'_> {
    /// What reports call its table.
    pub(crate) fn label(&self) -> String {
        self.database.label(&self.table.name)
    }

    /// Chooses the sessions that [`Self::goes`] and [`Self::measure`] are about.
    pub(crate) fn select<'s>(&self, sessions: impl IntoIterator<Item = (OwnerNumber, &'s str)>) -> Result<()> {
        load_ids(&self.database.db, "retain_trimmed", sessions).map(drop)
    }

    /// SQL that is true for the rows `c` of the chosen sessions.
    pub(crate) fn goes(&self) -> String {
        format!("c.{} IN (SELECT value FROM temp.retain_trimmed)", self.column)
    }

    /// What each of the chosen sessions would lose, if anything.
    pub(crate) fn measure(&self) -> Result<Vec<(OwnerNumber, Size)>> {
        let table = self.table.sql();
        let size = self.table.size_sql();
        let column = &self.column;
        let sql = format!(
            "SELECT g.owner, count(*), sum({size}) FROM temp.retain_trimmed g JOIN {table} c ON c.{column} = g.value
             GROUP BY g.value, g.owner"
        );
        self.database.db.all(&sql, |row| Ok((row.get(0)?, Size { rows: row.get(1)?, bytes: row.get(2)? })))
    }

    /// The first `count` rows of the chosen sessions, each with its size, ending with the one that reaches `bytes`.
    pub(crate) fn next_rows(&self, count: u64, bytes: u64) -> Result<Vec<(i64, u64)>> {
        let sql = format!(
            "SELECT c.{}, {} FROM {} c WHERE {} LIMIT ?1",
            self.table.rowid,
            self.table.size_sql(),
            self.table.sql(),
            self.goes()
        );
        let mut statement = self.database.db.connection.prepare_cached(&sql)?;
        let (mut rows, mut total) = (Vec::new(), 0);
        for row in statement.query_map([count], |row| Ok((row.get(0)?, row.get::<_, u64>(1)?)))? {
            let row = row?;
            rows.push(row);
            total += row.1;
            if total >= bytes {
                break;
            }
        }
        Ok(rows)
    }

    /// Reads through a large row. Its deletion cannot be interrupted, and must not wait for the disk under the lock.
    #[expect(clippy::let_underscore_must_use, reason = "a row that cannot be read ahead is only slower to delete")]
    pub(crate) fn warm(&self, rowid: i64, bytes: u64) {
        for column in self.table.columns.iter().filter(|_| bytes > LARGE_VALUE as u64) {
            if let Ok(blob) = self.database.db.connection.blob_open(MAIN_DB, &*self.table.name, &**column, rowid, true)
            {
                let _ = blob.read_at(&mut [0], blob.len().saturating_sub(1));
            }
        }
    }

    /// Deletes one row, if it is still one of the chosen sessions'.
    pub(crate) fn delete(&self, rowid: i64) -> Result<bool> {
        let Self { database: Database { db, .. }, table, .. } = self;
        let row = format!("FROM {} AS c WHERE {} = ?1 AND +{}", table.sql(), table.rowid, self.goes());
        let is_deleted = db.connection.prepare_cached(&format!("DELETE {row}"))?.execute([rowid])? > 0;
        if !is_deleted && db.connection.prepare_cached(&format!("SELECT 1 {row}"))?.exists([rowid])? {
            return Err(Error::SideEffect(format!("a trigger keeps rows of `{}` from being trimmed", table.name)));
        }
        Ok(is_deleted)
    }
}
