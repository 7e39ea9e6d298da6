//! Writes a footprint's rows as JSON lines, for a bundle. `docs/formats.md` describes the result.
//!
//! Each value is the text that the server prints for it, which its type reads back exactly.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use postgres::SimpleQueryRow;

use super::Footprint;
use super::marks::Selection;
use crate::error::{Error, IfValid, Result};
use crate::postgres::Database;
use crate::postgres::catalog::{Column, Relation};
use crate::postgres::connection::{Purpose, Transaction};
use crate::rows::{Cell, EDITS_FOLDER, Edit, ROWS_FOLDER, RowsHeader, Sink, Special};
use crate::sql::OwnerNumber;
use crate::sql::entries::{ENTRY_BYTES, Entries, json_line};
use crate::sql::schema::joined;

/// The most that one fetch brings, unless one row is larger.
const FETCH_BYTES: u64 = 16 << 20;
const FETCH_ROWS: u64 = 2000;

/// Copies the rows of one family after another, with one cursor for each table.
pub(crate) struct Exporter<'a> {
    database: &'a Database,
    rows: Vec<(RowsHeader, Cursor<'a>)>,
    /// Their columns are the primary key, and then those that are cleared.
    edits: Vec<Cursor<'a>>,
    _transaction: Transaction,
}

/// The rows of one table in the order of their owners.
struct Cursor<'a> {
    table: &'a Relation,
    columns: Vec<&'a Column>,
    /// A query of the owner, a place within its rows, and the columns.
    query: String,
    fetch: u64,
    position: RefCell<Position>,
}

#[derive(Default)]
struct Position {
    /// The cursor's name on the server, once it is declared.
    name: Option<String>,
    /// No owner before this one can be read without beginning again.
    owner: OwnerNumber,
    fetched: VecDeque<SimpleQueryRow>,
    is_at_end: bool,
}

impl<'a> Cursor<'a> {
    /// `None` if there are no rows.
    fn new(
        database: &Database,
        table: &'a Relation,
        columns: Vec<&'a Column>,
        of: &[Selection],
    ) -> Result<Option<Self>> {
        let all = |list: &str| {
            joined(of.iter().map(|it| format!("SELECT {list} FROM {}", it.in_table(&table.sql))), " UNION ALL ")
        };
        let largest = format!("SELECT max(size) FROM ({}) sizes(size)", all(&table.size_sql()));
        let Some(largest) = (if of.is_empty() { None } else { database.connection.value::<Option<i64>>(&largest)? })
        else {
            return Ok(None);
        };
        // The order in which they were written, as far as it can be told.
        let place = match table.columns_named(&table.primary_key)?[..] {
            [serial] if serial.is_integer() => serial.of("c"),
            _ => "c.ctid".to_owned(),
        };
        let query = all(&format!("g.owner, {place}, {}", joined(columns.iter().map(|it| it.of("c")), ", ")));
        let fetch = (FETCH_BYTES / largest.unsigned_abs().max(1)).clamp(1, FETCH_ROWS);
        Ok(Some(Self { table, columns, query, fetch, position: RefCell::default() }))
    }

    /// Visits the values of each row of `owners`. It is fast where those come in their order.
    fn each(
        &self,
        database: &Database,
        owners: &Range<OwnerNumber>,
        mut visit: impl FnMut(Vec<Cell>) -> Result<()>,
    ) -> Result<()> {
        static DECLARED: AtomicU64 = AtomicU64::new(0);
        let position = &mut *self.position.borrow_mut();
        if position.name.is_none() || owners.start < position.owner {
            let name = format!("retain_{}", DECLARED.fetch_add(1, Ordering::Relaxed));
            let declare = format!("DECLARE {name} NO SCROLL CURSOR FOR {} ORDER BY 1, 2", self.query);
            database.connection.each(&declare, &[], |_| Ok(()))?;
            *position = Position { name: Some(name), ..Position::default() };
        }
        position.owner = owners.end;
        loop {
            if let Some(name) = position.name.as_ref().filter(|_| position.fetched.is_empty() && !position.is_at_end) {
                position.fetched = database.connection.run(&format!("FETCH {} FROM {name}", self.fetch))?.into();
                position.is_at_end = (position.fetched.len() as u64) < self.fetch;
            }
            let owner =
                |row: &SimpleQueryRow| row.get(0).and_then(|it| it.parse().if_valid()).unwrap_or(OwnerNumber::MAX);
            let Some(row) = position.fetched.pop_front_if(|row| owner(row) < owners.end) else { return Ok(()) };
            if owner(&row) >= owners.start {
                visit(self.columns.iter().zip(2..).map(|(it, at)| cell(it, row.try_get(at)?)).collect::<Result<_>>()?)?;
            }
        }
    }
}

fn cell<'r>(column: &Column, text: Option<&'r str>) -> Result<Cell<'r>> {
    let Some(text) = text else { return Ok(Cell::Null) };
    Ok(match text.strip_prefix("\\x").filter(|_| column.is_bytes()) {
        Some(digits) => Cell::Special(Special::Blob(
            hex::decode(digits).map_err(|error| Error::Unreadable(format!("`{}` is no hex: {error}", column.name)))?,
        )),
        None if column.is_integer()
            && let Some(number) = text.parse().if_valid() =>
        {
            Cell::Integer(number)
        }
        None => Cell::Text(text.into()),
    })
}

impl<'a> Exporter<'a> {
    pub(crate) fn new(footprint: &Footprint<'a>) -> Result<Self> {
        let database = footprint.database;
        let _transaction = database.connection.begin(Purpose::Read)?;
        let (mut rows, mut edits) = (Vec::new(), Vec::new());
        for (node, going) in database.graph.nodes.iter().zip(&footprint.nodes) {
            let mut held = Vec::new();
            for edge in node.claims.iter().filter(|_| node.shared) {
                held.extend(footprint.referrers_of(edge, &footprint.held)?);
            }
            let table = database.relation(&node.table);
            let header = RowsHeader {
                database: database.name.clone(),
                table: table.name.clone(),
                columns: node.table.columns.clone(),
                key: node.table.compound_key(),
                shared: node.shared,
                parent: false,
                absent: false,
            };
            let cursor =
                Cursor::new(database, table, table.stored().collect(), if node.shared { &held } else { going })?;
            rows.extend(cursor.map(|cursor| (header, cursor)));
        }
        for (detach, found) in database.graph.detaches.iter().zip(&footprint.detaches) {
            let Some((selection, _)) = found else { continue };
            let table = database.relation(&detach.edge.table);
            let columns = table.columns_named(&[&table.primary_key[..], &detach.cleared].concat())?;
            edits.extend(Cursor::new(database, table, columns, std::slice::from_ref(selection))?);
        }
        Ok(Self { database, rows, edits, _transaction })
    }

    /// Visits each row of `owners` as a bundle has it: no rowid, and then the header's columns.
    pub(in crate::postgres) fn each_row(
        &self,
        owners: &Range<OwnerNumber>,
        mut visit: impl FnMut(&RowsHeader, &[Cell]) -> Result<()>,
    ) -> Result<()> {
        self.rows.iter().try_for_each(|(header, cursor)| {
            cursor.each(self.database, owners, |mut cells| {
                cells.insert(0, Cell::Null);
                visit(header, &cells)
            })
        })
    }

    /// The references to `owners` that are cleared.
    pub(in crate::postgres) fn edits(&self, owners: &Range<OwnerNumber>) -> Result<Vec<Edit>> {
        let mut edits = Vec::new();
        for cursor @ Cursor { table, columns, .. } in &self.edits {
            cursor.each(self.database, owners, |cells| {
                let mut cells =
                    columns.iter().zip(cells).map(|(column, cell)| (column.name.clone(), cell.into_owned()));
                let key = cells.by_ref().take(table.primary_key.len()).collect();
                edits.push(Edit {
                    database: self.database.name.clone(),
                    table: table.name.clone(),
                    key,
                    was: cells.collect(),
                });
                Ok(())
            })?;
        }
        Ok(edits)
    }

    /// Hands the rows and edits of `owners` to `sink`, and adds every byte of them to `digest`.
    pub(crate) fn copy(&self, owners: &Range<OwnerNumber>, digest: &mut blake3::Hasher, sink: Sink) -> Result<()> {
        let mut entries = Entries::new(&self.database.name, digest, sink);
        let (mut lines, mut table) = (Vec::new(), String::new());
        self.each_row(owners, |header, cells| {
            if header.table != table || lines.len() >= ENTRY_BYTES {
                entries.put_lines(ROWS_FOLDER, &mut lines)?;
                table.clone_from(&header.table);
                json_line(&mut lines, header)?;
            }
            json_line(&mut lines, &cells)
        })?;
        entries.put_lines(ROWS_FOLDER, &mut lines)?;
        self.edits(owners)?.iter().try_for_each(|edit| json_line(&mut lines, edit))?;
        entries.put_lines(EDITS_FOLDER, &mut lines)
    }
}
