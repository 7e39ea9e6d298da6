//! Writes marked rows as JSON lines, for a bundle. `docs/formats.md` describes the result.

use std::io;
use std::ops::Range;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{MAIN_DB, Row, ToSql};

use super::parents::Parents;
use super::{Footprint, OwnerNumber, owned};
use crate::error::Result;
use crate::rows::{Cell, EDITS_FOLDER, Edit, ROWS_FOLDER, RowsHeader, Sink, Special, VALUES_FOLDER};
use crate::sql::entries::{ENTRY_BYTES, Entries, json_line};
use crate::sqlite::connection::quoted;
use crate::sqlite::graph::{Detach, Node};
use crate::sqlite::schema::{Table, joined, qualified};

/// A value of more bytes than this is streamed, and never held in memory whole.
pub(crate) const LARGE_VALUE: usize = 1 << 20;

impl<'a> From<ValueRef<'a>> for Cell<'a> {
    fn from(value: ValueRef<'a>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) if number.is_finite() => Self::Real(number),
            ValueRef::Real(number) => Self::Special(Special::Infinity(number.signum() as i8)),
            ValueRef::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => Self::Text(text.into()),
                Err(_) => Self::Special(Special::TextBytes(bytes.to_vec())),
            },
            ValueRef::Blob(bytes) => Self::Special(Special::Blob(bytes.to_vec())),
        }
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Special(Special::Blob(bytes)) => ValueRef::Blob(bytes),
            Self::Special(Special::TextBytes(bytes)) => ValueRef::Text(bytes),
            Self::Special(Special::Infinity(sign)) => ValueRef::Real(f64::INFINITY * f64::from(*sign)),
            Self::Special(Special::BlobEntry(name) | Special::TextEntry(name)) => {
                return Err(rusqlite::Error::ToSqlConversionFailure(format!("the bundle lacks `{name}`").into()));
            }
        };
        value.to_sql(assign)
    }
}

impl Edit {
    /// Reads a row of the table's lasting identity followed by the `cleared` columns.
    pub(in crate::sqlite) fn from_row(
        database: &str,
        table: &Table,
        cleared: &[String],
        row: &Row,
    ) -> rusqlite::Result<Self> {
        let key = table.lasting_identity();
        let cells = |names: Vec<&str>, first: usize| -> rusqlite::Result<_> {
            let cell =
                |(at, name): (usize, &str)| Ok((name.to_owned(), Cell::from(row.get_ref(first + at)?).into_owned()));
            names.into_iter().enumerate().map(cell).collect()
        };
        let was = cells(cleared.iter().map(String::as_str).collect(), key.len())?;
        Ok(Self { database: database.to_owned(), table: table.name.clone(), key: cells(key, 0)?, was })
    }
}

/// Copies the rows of one family after another out of the same marks.
pub(crate) struct Exporter<'a> {
    footprint: &'a Footprint<'a>,
    rows: Vec<(&'a Node, String, Vec<u8>)>,
    edits: Vec<(&'a Detach, String)>,
    parents: Parents<'a>,
}

impl<'a> Exporter<'a> {
    pub(crate) fn new(footprint: &'a Footprint<'a>) -> Result<Self> {
        footprint.index_by_owner()?;
        let database = footprint.database;
        let mut rows = Vec::new();
        for (node, from) in footprint.rows_of() {
            let table = &node.table;
            let rowid = if table.has_rowid { format!("c.{}", table.rowid) } else { "NULL".into() };
            let limit = if table.can_stream { LARGE_VALUE } else { usize::MAX >> 1 };
            let columns = table.columns.iter().map(|column| format!("c.{}", quoted(column)));
            let values =
                joined(columns.map(|value| format!("iif(octet_length({value}) > {limit}, NULL, {value})")), ", ");
            let sql = format!("SELECT {rowid}, {values}, {} > {limit} FROM {from}", table.size_sql());
            let database = database.name.clone();
            let columns = table.columns.clone();
            let mut header = Vec::new();
            json_line(
                &mut header,
                &RowsHeader {
                    database,
                    table: table.name.clone(),
                    columns,
                    key: table.compound_key(),
                    shared: node.shared,
                    parent: false,
                    absent: false,
                },
            )?;
            rows.push((node, sql, header));
        }
        let select = |(detach, from): (&'a Detach, String)| {
            let key = qualified("c", &detach.edge.table.lasting_identity());
            (detach, format!("SELECT {key}, {} FROM {from}", qualified("c", &detach.cleared)))
        };
        let edits = footprint.edits_of().into_iter().map(select).collect();
        Ok(Self { footprint, rows, edits, parents: Parents::new(footprint) })
    }

    /// Hands the rows and edits of `owners` to `sink`, and adds every byte of them to `digest`.
    pub(crate) fn copy(&self, owners: &Range<OwnerNumber>, digest: &mut blake3::Hasher, sink: Sink) -> Result<()> {
        let database = self.footprint.database;
        let mut entries = Entries::new(&database.name, digest, sink);
        let mut lines = Vec::new();
        for (node, sql, header) in &self.rows {
            let mut statement = database.db.connection.prepare_cached(sql)?;
            let mut rows = statement.query(owned(owners))?;
            while let Some(row) = rows.next()? {
                if lines.is_empty() {
                    lines.extend_from_slice(header);
                }
                json_line(&mut lines, &self.cells(&node.table, row, &mut entries)?)?;
                if lines.len() >= ENTRY_BYTES {
                    entries.put_lines(ROWS_FOLDER, &mut lines)?;
                }
            }
            entries.put_lines(ROWS_FOLDER, &mut lines)?;
        }
        for (Detach { edge, cleared, .. }, sql) in &self.edits {
            let mut statement = database.db.connection.prepare_cached(sql)?;
            for edit in
                statement.query_map(owned(owners), |row| Edit::from_row(&database.name, &edge.table, cleared, row))?
            {
                json_line(&mut lines, &edit?)?;
            }
        }
        entries.put_lines(EDITS_FOLDER, &mut lines)
    }

    /// Hands `sink` the rows of no session that those of `owners` need. They change on their own, so no digest has them.
    pub(crate) fn copy_parents(&self, owners: &Range<OwnerNumber>, sink: Sink) -> Result<()> {
        self.parents.copy(owners, sink)
    }

    /// A row's values. Each large one is first written as an entry of its own.
    fn cells<'r>(&self, table: &Table, row: &'r Row, entries: &mut Entries) -> Result<Vec<Cell<'r>>> {
        let width = table.columns.len() + 1;
        let mut cells = (0..width).map(|at| row.get_ref(at).map(Cell::from)).collect::<Result<Vec<_>, _>>()?;
        if !row.get::<_, bool>(width)? {
            return Ok(cells);
        }
        let db = &self.footprint.database.db;
        let rowid = row.get::<_, i64>(0)?;
        for (column, cell) in table.columns.iter().zip(&mut cells[1..]).filter(|(_, cell)| **cell == Cell::Null) {
            let sql = format!("SELECT typeof({}) FROM {} WHERE {} = ?1", quoted(column), table.sql(), table.rowid);
            let refer = match db.connection.query_row(&sql, [rowid], |row| row.get::<_, String>(0))?.as_str() {
                "text" => Special::TextEntry,
                "blob" => Special::BlobEntry,
                _ => continue,
            };
            let blob = db.connection.blob_open(MAIN_DB, &*table.name, &**column, rowid, true)?;
            let size = blob.len() as u64;
            *cell = Cell::Special(refer(entries.put(
                VALUES_FOLDER,
                "",
                size,
                io::BufReader::with_capacity(LARGE_VALUE, blob),
            )?));
        }
        Ok(cells)
    }
}
