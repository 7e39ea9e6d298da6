//! The rows that sessions which stay can do without.

use rusqlite::MAIN_DB;

use super::export::LARGE_VALUE;
use super::{OwnerNumber, load_ids};
use crate::error::{Error, Result};
use crate::rows::Size;
use crate::sql::trims::{Pick, TrimmedTable};
use crate::sqlite::Database;
use crate::sqlite::ids::id_in;
use crate::sqlite::schema::{Table, joined, listed, qualified};

/// The temporary table of the chosen sessions.
const CHOSEN: &str = "retain_trimmed";

/// The tables that the layout's `trim` lines name.
pub(crate) struct Trimmable<'a> {
    database: &'a Database,
    pub(crate) tables: &'a [TrimmedTable],
}

/// A row that a trim takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TrimmedRow {
    /// The place of its table among [`Trimmable::labels`].
    pub(crate) table: usize,
    rowid: i64,
    pub(crate) bytes: u64,
}

impl Database {
    /// `None` also where the schema makes trimming unsafe.
    pub(crate) fn trimmable(&self) -> Option<Trimmable<'_>> {
        match &self.trimmed {
            Ok(tables) if !tables.is_empty() => Some(Trimmable { database: self, tables }),
            _ => None,
        }
    }
}

impl Pick {
    /// The temporary table of the query's rows.
    fn table(&self) -> String {
        format!("temp.retain_picked_{}", self.line)
    }

    fn slots(&self) -> Vec<String> {
        (0..self.columns.len()).map(|at| format!("k{at}")).collect()
    }
}

impl TrimmedTable {
    /// SQL that is true where row `c` goes if its session is chosen.
    fn is_picked(&self) -> String {
        let Some(pick) = &self.pick else { return "1".to_owned() };
        let row = joined(pick.columns.iter().map(|column| format!("+{}", qualified("c", &[column]))), ", ");
        format!("EXISTS (SELECT 1 FROM {} p WHERE ({}) = ({row}))", pick.table(), qualified("p", &pick.slots()))
    }

    /// SQL that is true where row `c` goes.
    fn goes(&self) -> String {
        format!("{} AND {}", self.table.holds_id_among("c", &self.id_columns, CHOSEN), self.is_picked())
    }

    /// SQL that is true where row `c` is of the chosen session `g`.
    fn is_of_session(&self) -> String {
        self.table.holds_id("c", &self.id_columns, "g.value")
    }
}

impl<'a> Trimmable<'a> {
    /// What reports call its tables.
    pub(crate) fn labels(&self) -> Vec<String> {
        self.tables().map(|table| self.database.label(&table.name)).collect()
    }

    pub(in crate::sqlite) fn tables(&self) -> impl Iterator<Item = &'a Table> {
        self.tables.iter().map(|trimmed| &*trimmed.table)
    }

    /// Chooses the sessions that all else is about, and picks their rows. A pick can take long, so it is made without
    /// the write lock, and holds for the sessions whose facts have not changed since they were planned.
    pub(crate) fn select<'s>(&self, sessions: impl IntoIterator<Item = (OwnerNumber, &'s str)>) -> Result<()> {
        let db = &self.database.db;
        load_ids(db, CHOSEN, sessions)?;
        let mut picks: Vec<_> = self.tables.iter().filter_map(|trimmed| trimmed.pick.as_ref()).collect();
        picks.dedup_by_key(|pick| pick.line);
        for pick in picks {
            let (name, slots) = (pick.table(), listed(&pick.slots()));
            db.change(&format!("CREATE TABLE IF NOT EXISTS {name} ({slots}, PRIMARY KEY ({slots})) WITHOUT ROWID"))?;
            db.change(&format!("DELETE FROM {name}"))?;
            let query = Pick::given(&pick.query, &format!("SELECT value FROM temp.{CHOSEN}"));
            db.change(&format!("INSERT OR IGNORE INTO {name} {query}"))?;
        }
        self.release_those_that_would_vanish()
    }

    /// Whatever a pick says, a trim never takes a session's last row in the table of sessions.
    fn release_those_that_would_vanish(&self) -> Result<()> {
        let Some(sessions) = self.database.sessions().and_then(|table| self.find(table)) else { return Ok(()) };
        let (table, is_own, is_picked) = (sessions.table.sql(), sessions.is_of_session(), sessions.is_picked());
        let staying = format!("SELECT 1 FROM {table} c WHERE {is_own} AND NOT {is_picked}");
        self.database.db.change(&format!("DELETE FROM temp.{CHOSEN} AS g WHERE NOT EXISTS ({staying})")).map(drop)
    }

    /// Takes a session out of the chosen ones.
    pub(crate) fn release(&self, owner: OwnerNumber) -> Result<()> {
        self.database.db.change(&format!("DELETE FROM temp.{CHOSEN} WHERE owner = {owner}")).map(drop)
    }

    fn find(&self, table: &Table) -> Option<&'a TrimmedTable> {
        self.tables.iter().find(|trimmed| trimmed.table.name == table.name)
    }

    /// SQL that is true for the rows `c` of `table` that go, if it is trimmed at all.
    pub(in crate::sqlite) fn goes_from(&self, table: &Table) -> Option<String> {
        self.find(table).map(TrimmedTable::goes)
    }

    /// Tells `visit` what each of the chosen sessions would lose from each table, by its label.
    pub(crate) fn measure(&self, mut visit: impl FnMut(OwnerNumber, &str, Size)) -> Result<()> {
        for (trimmed, label) in self.tables.iter().zip(self.labels()) {
            let (table, size) = (trimmed.table.sql(), trimmed.table.size_sql());
            let (is_own, is_picked) = (trimmed.is_of_session(), trimmed.is_picked());
            let sql = format!(
                "SELECT g.owner, count(*), sum({size}) FROM temp.{CHOSEN} g JOIN {table} c ON {is_own}
                 WHERE {is_picked} GROUP BY g.value, g.owner"
            );
            self.database.db.each(&sql, |row| {
                visit(row.get(0)?, &label, Size { rows: row.get(1)?, bytes: row.get(2)? });
                Ok(())
            })?;
        }
        Ok(())
    }

    /// The first `count` rows that go, ending with the one that reaches `bytes`.
    pub(crate) fn next_rows(&self, count: usize, bytes: u64) -> Result<Vec<TrimmedRow>> {
        let (mut rows, mut total) = (Vec::new(), 0);
        for (at, trimmed) in self.tables.iter().enumerate() {
            let table = &trimmed.table;
            let sql = format!(
                "SELECT c.{}, {} FROM {} c WHERE {}",
                table.rowid,
                table.size_sql(),
                table.sql(),
                trimmed.goes()
            );
            let mut statement = self.database.db.connection.prepare_cached(&sql)?;
            for row in
                statement.query_map([], |row| Ok(TrimmedRow { table: at, rowid: row.get(0)?, bytes: row.get(1)? }))?
            {
                let row = row?;
                rows.push(row);
                total += row.bytes;
                if total >= bytes || rows.len() >= count {
                    return Ok(rows);
                }
            }
        }
        Ok(rows)
    }

    /// Reads through a large row. Its deletion cannot be interrupted, and must not wait for the disk under the lock.
    #[expect(clippy::let_underscore_must_use, reason = "a row that cannot be read ahead is only slower to delete")]
    pub(crate) fn warm(&self, row: TrimmedRow) {
        let (connection, table) = (&self.database.db.connection, &self.tables[row.table].table);
        for column in table.columns.iter().filter(|_| row.bytes > LARGE_VALUE as u64) {
            if let Ok(blob) = connection.blob_open(MAIN_DB, &*table.name, &**column, row.rowid, true) {
                let _ = blob.read_at(&mut [0], blob.len().saturating_sub(1));
            }
        }
    }

    /// Deletes one row, if it is still one that goes: the agent can have given its rowid to another.
    pub(crate) fn delete(&self, row: TrimmedRow) -> Result<bool> {
        let connection = &self.database.db.connection;
        let trimmed @ TrimmedTable { table, id_columns, .. } = &self.tables[row.table];
        let from = format!(
            "FROM {} AS c WHERE {} = ?1 AND +{} IN (SELECT value FROM temp.{CHOSEN}) AND {}",
            table.sql(),
            table.rowid,
            id_in("c", id_columns),
            trimmed.is_picked()
        );
        let is_deleted = connection.prepare_cached(&format!("DELETE {from}"))?.execute([row.rowid])? > 0;
        if !is_deleted && connection.prepare_cached(&format!("SELECT 1 {from}"))?.exists([row.rowid])? {
            return Err(Error::SideEffect(format!("a trigger keeps rows of `{}` from being trimmed", table.name)));
        }
        Ok(is_deleted)
    }
}
