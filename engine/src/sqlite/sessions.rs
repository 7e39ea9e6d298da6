//! Reads sessions out of a database, with one query built from the layout.

use foldhash::HashSet;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};

use super::Database;
use super::connection::quoted;
use super::footprint::load_ids;
use super::ids::SessionRows;
use super::schema::joined;
use crate::error::Result;
use crate::rows::Cell;
use crate::session::{FactSet, Text};
use crate::sql::sessions::{Raw, SessionColumns, SessionRow};
use crate::warning::{Warning, WarningCode};

impl<'a> From<ValueRef<'a>> for Raw<'a> {
    fn from(value: ValueRef<'a>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(bytes) => Self::Text(bytes),
            ValueRef::Blob(bytes) => Self::Blob(bytes),
        }
    }
}

/// The query for a set of facts.
pub(crate) struct SessionQuery<'a> {
    database: &'a Database,
    rows: SessionRows<'a>,
    pub(crate) columns: SessionColumns<'a>,
    /// What the layout asks of the schema in vain.
    pub(crate) problems: Vec<Warning>,
}

fn select(rows: &SessionRows, expressions: &[&str]) -> String {
    let list = joined([rows.id()].into_iter().chain(expressions.iter().map(|sql| format!("({sql}\n)"))), ", ");
    format!("SELECT {list} FROM {}", rows.from)
}

impl<'a> SessionQuery<'a> {
    /// `None` where the database has no table of sessions.
    pub(crate) fn new(database: &'a Database, facts: FactSet) -> Result<Option<Self>> {
        let Some(rows) = database.session_rows() else { return Ok(None) };
        let prepare_error = |expressions: &[&str]| database.db.prepare_error(&select(&rows, expressions));
        let mut columns = SessionColumns::choose(database, facts, &prepare_error)?;
        let mut problems = Vec::new();
        let is_row_number =
            rows.id_columns.iter().any(|column| rows.table.is_rowid(column)) && !rows.table.key_is_rowid;
        if is_row_number {
            columns.blank.blocked = Some("its id is a row number, which does not last".into());
            let message = format!(
                "`id=\"{}\"` is a row number, which SQLite changes and gives out again; every session stays until `id=` \
                 names a column",
                database.layout.id
            );
            problems.push(Warning::new(WarningCode::UnfamiliarSchema, message));
        }
        if let Err(why) = &database.trimmed {
            problems.push(Warning::new(WarningCode::UnfamiliarSchema, why.clone()));
        }
        problems.append(&mut columns.problems);
        Ok(Some(Self { database, rows, columns, problems }))
    }

    fn sql(&self) -> String {
        select(&self.rows, &self.columns.expressions())
    }

    pub(crate) fn all(&self, visit: impl FnMut(SessionRow)) -> Result<()> {
        self.run(&self.sql(), visit)
    }

    /// The sessions with these ids, and any that link to one of them.
    pub(crate) fn around<'s>(&self, ids: impl Iterator<Item = &'s str>, visit: impl FnMut(SessionRow)) -> Result<()> {
        let layout = &self.database.layout;
        load_ids(&self.database.db, "retain_around", ids.map(|id| (0, id)))?;
        let links = self.database.applicable(&layout.links);
        let links = links.map(|link| format!("({}\n) IN (SELECT value FROM temp.retain_around)", link.sql));
        let tests = [self.rows.is_among("retain_around")].into_iter().chain(links);
        self.run(&format!("{} WHERE {}", self.sql(), joined(tests, " OR ")), visit)
    }

    fn run(&self, sql: &str, mut visit: impl FnMut(SessionRow)) -> Result<()> {
        let mut texts = HashSet::default();
        self.database.db.each(sql, |row| {
            self.columns.decode(|at| Ok(row.get_ref(at)?.into()), &mut texts)?.map(&mut visit);
            Ok(())
        })
    }
}

impl Database {
    /// The first text that a layout's `expressions` give for a row of `table` that is in no database any more.
    /// One that needs more than the row fails.
    pub(crate) fn first_text(
        expressions: &[&str],
        table: &str,
        columns: &[String],
        cells: &[Cell],
    ) -> Result<Option<Text>> {
        let (table, names) = (quoted(table), joined(columns.iter().map(|column| quoted(column)), ", "));
        let values = vec!["?"; cells.len()].join(", ");
        let texts = joined(expressions.iter().map(|sql| format!("nullif(CAST(({sql}\n) AS TEXT), '')")), ", ");
        let sql = format!("WITH {table}({names}) AS (VALUES ({values})) SELECT coalesce({texts}, NULL) FROM {table}");
        let text: Option<String> =
            Connection::open_in_memory()?.query_row(&sql, params_from_iter(cells), |row| row.get(0))?;
        Ok(text.map(Text::from))
    }
}
