//! Puts rows back: they wait in memory, with no lock held, and are then inserted a table at a time.

use std::collections::BTreeSet;

use postgres::types::Type;

use crate::error::{DatabaseFailure, Error, Result};
use crate::layout::Follows;
use crate::postgres::Database;
use crate::postgres::catalog::{Column, Relation};
use crate::postgres::connection::Parameter;
use crate::postgres::database::id_in;
use crate::postgres::proof::Changes;
use crate::postgres::text::quoted;
use crate::rows::{Cell, Edit, RowsHeader, Special};
use crate::sql::schema::{joined, same};

mod references;

/// Rows on their way back into one database.
pub(crate) struct Importer<'a> {
    database: &'a Database,
    tables: Vec<Staged<'a>>,
    /// References to set again. Those that still cannot be set stay here.
    pub(crate) edits: Vec<Edit>,
    /// The `table` or `table.column` of values for which the schema no longer has a place.
    pub(crate) unplaced: BTreeSet<String>,
}

/// One column of many rows, as the server reads it.
type Values = Vec<Option<String>>;

/// The rows of one table.
struct Staged<'a> {
    header: RowsHeader,
    table: &'a Relation,
    /// For each of the header's columns that the table stores, that and its values.
    columns: Vec<Option<(&'a Column, Values)>>,
    rows: u64,
}

impl Staged<'_> {
    fn columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().flatten().map(|(column, _)| *column)
    }

    fn values(&self, column: &str) -> Option<&Values> {
        self.columns.iter().flatten().find(|(it, _)| same(&it.name, column)).map(|(_, values)| values)
    }

    /// A query of the rows, with their own names and types, whose parameters end with number `last`.
    fn query(&self, last: usize) -> String {
        let first = last - self.columns().count() + 1;
        let arrays = joined(self.columns().zip(first..).map(|(_, at)| format!("${at}")), ", ");
        let names = joined(self.columns().map(|column| quoted(&column.name)), ", ");
        let typed = joined(self.columns().map(|column| format!("{}::{}", column.of("s"), column.type_name)), ", ");
        format!("SELECT {typed} FROM unnest({arrays}) s({names})")
    }

    /// The row `alias` as one text. Not every type has an equality, and some that have one ignore a part of the value.
    fn as_text(&self, alias: &str) -> String {
        format!("ROW({})::text", joined(self.columns().map(|it| it.of(alias)), ", "))
    }

    fn parameters(&self) -> impl Iterator<Item = Parameter<'_>> {
        self.columns.iter().flatten().map(|(_, values)| (values as _, Type::TEXT_ARRAY))
    }
}

/// What the server reads as this value.
fn text(cell: &Cell) -> Result<Option<String>> {
    Ok(Some(match cell {
        Cell::Null => return Ok(None),
        Cell::Text(text) => text.to_string(),
        Cell::Integer(number) => number.to_string(),
        Cell::Special(Special::Blob(bytes)) => format!("\\x{}", hex::encode(bytes)),
        _ => return Err(Error::Unreadable("the bundle has a value that did not come from PostgreSQL".to_owned())),
    }))
}

impl<'a> Importer<'a> {
    pub(crate) fn new(database: &'a Database) -> Self {
        Self { database, tables: Vec::new(), edits: Vec::new(), unplaced: BTreeSet::new() }
    }

    /// Stages one row: a rowid, which it has no use for, then the values of the header's columns.
    pub(crate) fn add(&mut self, header: &RowsHeader, cells: &[Cell]) -> Result<()> {
        let Some(table) = self.database.schema.table(&header.table).map(|it| self.database.relation(it)) else {
            self.unplaced.insert(header.table.clone());
            return Ok(());
        };
        if cells.len() != header.columns.len() + 1 {
            return Err(Error::Unreadable(format!(
                "a row of `{}` in the bundle does not fit its header",
                header.table
            )));
        }
        let at = self.tables.iter().position(|staged| staged.header == *header).unwrap_or(self.tables.len());
        if at == self.tables.len() {
            let place = |name: &String| table.stored().find(|it| it.name == *name).map(|column| (column, Vec::new()));
            let columns = header.columns.iter().map(place).collect();
            self.tables.push(Staged { header: header.clone(), table, columns, rows: 0 });
        }
        let staged = &mut self.tables[at];
        let texts = cells[1..].iter().map(text).collect::<Result<Vec<_>>>()?;
        for ((place, name), text) in staged.columns.iter_mut().zip(&header.columns).zip(texts) {
            match place {
                Some((_, values)) => values.push(text),
                None => self.unplaced.extend(text.map(|_| format!("{}.{name}", table.name))),
            }
        }
        staged.rows += 1;
        Ok(())
    }

    /// Whether the database has every staged row.
    pub(crate) fn is_back(&self) -> Result<bool> {
        self.has_all(|staged| !staged.header.shared)
    }

    fn has_all(&self, of: impl Fn(&Staged) -> bool) -> Result<bool> {
        for staged in self.tables.iter().filter(|staged| of(staged)) {
            let key = staged.columns().filter(|column| staged.table.primary_key.contains(&column.name));
            let tests = key.map(|it| format!("{} = {}", it.of("c"), it.of("b"))).chain([format!(
                "{} = {}",
                staged.as_text("c"),
                staged.as_text("b")
            )]);
            if self.lacks_any(staged, &joined(tests, " AND "))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Inserts the staged rows and sets references again, in a transaction that writes. A conflict is an error.
    /// Says whether the rows are now as they were staged: a trigger may have changed one, and a shared one may have yielded.
    pub(crate) fn insert(&mut self) -> Result<bool> {
        Ok(self.insert_rows(false)? && self.has_all(|staged| staged.header.shared || staged.table.has_triggers)?)
    }

    /// Whether each of these sessions that is in the store has a row that, by the layout's `follows` line, follows a
    /// staged one. A new session that only has the same id has none.
    pub(crate) fn is_continued(&self, ids: &[&str]) -> Result<bool> {
        let (table, id_columns) = self.database.session_table()?;
        let staged = self.tables.iter().find(|staged| staged.table.name == table.name);
        let Some((Follows { column, target }, staged)) = self.database.layout.follows.as_ref().zip(staged) else {
            return Ok(false);
        };
        let parameters: Vec<_> = staged.parameters().collect();
        let (own, theirs) = (id_in("c", &id_columns), id_in("b", &id_columns));
        let (link, target) = (table.column(column)?.of("c"), table.column(target)?.of("b"));
        let sql = format!(
            "SELECT FROM {} c LEFT JOIN ({}) b ON {own} = {theirs} AND {link} = {target} WHERE {}
             GROUP BY {own} HAVING count({target}) = 0",
            table.sql,
            staged.query(parameters.len()),
            self.database.holds_id_among("c", &id_columns, ids)?
        );
        Ok(self.database.connection.all(&sql, &parameters, |_| Ok(()))?.is_empty())
    }

    /// Inserts them for sessions that are in the store again. A row that is there wins over one with its key.
    /// Says whether every row is there as it was staged.
    pub(crate) fn merge(&mut self) -> Result<bool> {
        Ok(self.insert_rows(true)? && self.has_all(|_| true)?)
    }

    /// Says whether nothing more has changed, by a trigger or for a key.
    fn insert_rows(&mut self, all_yield: bool) -> Result<bool> {
        let is_exact = self.loosen_references()?;
        let (connection, graph) = (&self.database.connection, &self.database.graph);
        self.tables.sort_by_key(|staged| graph.position(&staged.table.name).unwrap_or(usize::MAX));
        let yields = |staged: &Staged| all_yield || staged.header.shared;
        // One statement, so that keys are checked when all is there.
        let (mut inserts, mut counts, mut parameters) = (Vec::new(), Vec::new(), Vec::new());
        for (at, staged) in self.tables.iter().enumerate() {
            parameters.extend(staged.parameters());
            let names = joined(staged.columns().map(|column| quoted(&column.name)), ", ");
            let insert = format!("INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE", staged.table.sql);
            let conflict = if yields(staged) { "ON CONFLICT DO NOTHING" } else { "" };
            let mut rows = staged.query(parameters.len());
            if staged.header.shared && staged.table.primary_key.is_empty() {
                // No constraint may tell that a row is there already, or is in several of the bundles.
                let (there, bundled) = (staged.as_text("c"), staged.as_text("b"));
                let twin = format!("SELECT FROM {} c WHERE {there} = {bundled}", staged.table.sql);
                rows = format!("SELECT DISTINCT ON ({bundled}) * FROM ({rows}) b WHERE NOT EXISTS ({twin})");
            }
            inserts.push(format!("back{at} AS ({insert} {rows} {conflict} RETURNING 1)"));
            counts.push(format!("SELECT {at}::int8, count(*) FROM back{at}"));
        }
        let sql = format!("WITH {} {}", inserts.join(", "), counts.join(" UNION ALL "));
        let insert = || {
            let count = |row: &postgres::Row| Ok((row.try_get::<_, i64>(0)? as usize, row.try_get::<_, i64>(1)?));
            let counts = if inserts.is_empty() { Vec::new() } else { connection.all(&sql, &parameters, count)? };
            counts.into_iter().try_fold(Changes::default(), |changes, (at, count)| {
                let staged = &self.tables[at];
                if count.unsigned_abs() != staged.rows && !yields(staged) {
                    return Err(Error::Conflict(format!("a trigger keeps its rows out of `{}`", staged.table.name)));
                }
                Ok(changes.inserting(staged.table, count.unsigned_abs()))
            })
        };
        let is_untouched = self.database.watch_restore(insert).map_err(|error| match error {
            Error::Database { kind: DatabaseFailure::Constraint | DatabaseFailure::BadValue, message } => {
                Error::Conflict(format!("the database refuses its rows ({message})"))
            }
            other => other,
        })?;
        self.tables
            .iter()
            .filter(|staged| staged.header.shared)
            .try_for_each(|staged| self.expect_all_there(staged))?;
        if !self.edits.is_empty() {
            // Updates are what this is for, and a trigger that follows one runs as it did when the reference was cleared.
            self.database.watch_restore(|| {
                for edit in std::mem::take(&mut self.edits) {
                    if !self.set_again(&edit)? {
                        self.edits.push(edit);
                    }
                }
                Ok(Changes::default())
            })?;
        }
        Ok(is_untouched && is_exact)
    }

    /// A shared row may only yield to one with its key, and not to one that has taken another of its unique values.
    fn expect_all_there(&self, staged: &Staged) -> Result<()> {
        let claims =
            self.database.graph.edges().filter(|edge| edge.table.name == staged.table.name).map(|edge| &edge.columns);
        let Some(key) = [&staged.table.primary_key].into_iter().chain(claims).find(|key| !key.is_empty()) else {
            return Ok(());
        };
        let key = staged.columns().filter(|column| key.iter().any(|name| same(name, &column.name)));
        let tests = key.map(|it| format!("{} = {}", it.of("c"), it.of("b"))).chain(["true".to_owned()]);
        if self.lacks_any(staged, &joined(tests, " AND "))? {
            return Err(Error::Conflict(format!(
                "`{}` no longer takes a row that it shares with other sessions",
                staged.table.name
            )));
        }
        Ok(())
    }

    /// Whether some staged row `b` has no row `c` in its table for which `is_twin` holds.
    fn lacks_any(&self, staged: &Staged, is_twin: &str) -> Result<bool> {
        let parameters: Vec<_> = staged.parameters().collect();
        let twin = format!("SELECT FROM {} c WHERE {is_twin}", staged.table.sql);
        let sql = format!("SELECT FROM ({}) b WHERE NOT EXISTS ({twin}) LIMIT 1", staged.query(parameters.len()));
        Ok(!self.database.connection.all(&sql, &parameters, |_| Ok(()))?.is_empty())
    }
}
