//! Redundant rows of sessions that stay.

use rusqlite::MAIN_DB;

use super::Database;
use super::copy::LARGE_VALUE;
use super::marks::{Owner, load_ids};
use super::sizes::Size;
use crate::error::Result;
use crate::store::schema::{ROWID, Table};
use crate::store::sqlite::quoted;

/// The table that the layout's `trim` line names.
pub(crate) struct Trimmable<'a> {
    database: &'a Database,
    pub(crate) table: &'a Table,
    column: String,
}

impl Database {
    /// `None` also where other rows refer to the table: trimming follows no keys.
    pub(crate) fn trimmable(&self) -> Option<Trimmable<'_>> {
        let trim = self.layout.trim.as_ref()?;
        let table = self.schema.table(&trim.table).filter(|table| table.has_rowid && table.has(&trim.column))?;
        let mut keys = self.schema.tables.iter().flat_map(|other| &other.foreign_keys);
        let is_referred_to =
            keys.any(|key| self.schema.table(&key.parent).is_some_and(|parent| parent.name == table.name));
        (!is_referred_to).then(|| Trimmable { database: self, table, column: quoted(&trim.column) })
    }
}

impl Trimmable<'_> {
    /// Chooses the sessions that [`Self::goes`] and [`Self::measure`] are about.
    pub(crate) fn select<'s>(&self, sessions: impl IntoIterator<Item = (Owner, &'s str)>) -> Result<()> {
        load_ids(&self.database.db, "retain_trimmed", sessions).map(drop)
    }

    /// SQL that is true for the rows `c` of the chosen sessions.
    pub(crate) fn goes(&self) -> String {
        format!("c.{} IN (SELECT value FROM temp.retain_trimmed)", self.column)
    }

    /// What each of the chosen sessions would lose, if anything.
    pub(crate) fn measure(&self) -> Result<Vec<(Owner, Size)>> {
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
            "SELECT c.{ROWID}, {} FROM {} c WHERE {} LIMIT ?1",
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
        let sql = format!("DELETE FROM {} AS c WHERE {ROWID} = ?1 AND +{}", self.table.sql(), self.goes());
        Ok(self.database.db.connection.prepare_cached(&sql)?.execute([rowid])? > 0)
    }
}
