//! Reads sessions out of a database, with one query built from the layout.

use foldhash::HashSet;
use serde_json::Value as Json;

use super::Database;
use super::catalog::Column;
use super::database::id_in;
use super::text::{array, quoted};
use crate::error::{Error, Result};
use crate::session::FactSet;
use crate::sql::schema::joined;
use crate::sql::sessions::{Raw, SessionColumns, SessionRow};
use crate::warning::{Warning, WarningCode};

/// What a layout's SQL calls a row of its `query` line.
const QUERY_ROW: &str = "session";

/// The query for a set of facts.
pub(crate) struct SessionQuery<'a> {
    rows: SessionRows<'a>,
    pub(crate) columns: SessionColumns<'a>,
    /// What the layout asks of the schema in vain.
    pub(crate) problems: Vec<Warning>,
}

/// Where a database has one row for each session.
struct SessionRows<'a> {
    database: &'a Database,
    source: String,
    alias: String,
    id_columns: Vec<&'a Column>,
}

impl SessionRows<'_> {
    /// Each row is a JSON array, which gives a value of any type a form that retain knows.
    fn select(&self, expressions: &[&str]) -> String {
        let Self { database, source, alias, id_columns } = self;
        // Only a cast drops the padding of `char(n)`. Asking for the type in this way evaluates nothing.
        let value = |sql: &&str| {
            format!(
                "CASE WHEN pg_typeof(CASE WHEN false THEN {0} END) = 'character'::regtype THEN to_json({0}::text)
                 ELSE to_json(coalesce({0})) END",
                database.piece(sql)
            )
        };
        let values = [id_in(alias, id_columns)].into_iter().chain(expressions.iter().map(value));
        format!("SELECT json_build_array({})::text FROM {source} AS {alias}", joined(values, ", "))
    }
}

impl<'a> SessionQuery<'a> {
    pub(crate) fn new(database: &'a Database, facts: FactSet) -> Result<Self> {
        let (table, id_columns) = database.session_table()?;
        if table.has_row_security || !table.is_readable {
            // The server's own refusal says best what is lacking.
            database.connection.run(&format!("SELECT FROM {} LIMIT 0", table.sql))?;
        }
        let (source, alias) = match &database.layout.query {
            Some(query) => (database.piece(query), QUERY_ROW.to_owned()),
            None => (table.sql.clone(), quoted(&table.name)),
        };
        let rows = SessionRows { database, source, alias, id_columns };
        let prepare_error = |expressions: &[&str]| database.connection.prepare_error(&rows.select(expressions));
        let mut columns = SessionColumns::choose(database, facts, &prepare_error)?;
        let mut problems = std::mem::take(&mut columns.problems);
        if let Err(why) = &database.trimmed {
            problems.push(Warning::new(WarningCode::UnfamiliarSchema, why.clone()));
        }
        Ok(Self { rows, columns, problems })
    }

    pub(crate) fn all(&self, visit: impl FnMut(SessionRow)) -> Result<()> {
        self.run("true", visit)
    }

    /// The sessions with these ids, and any that link to one of them.
    pub(crate) fn around<'s>(&self, ids: impl Iterator<Item = &'s str>, visit: impl FnMut(SessionRow)) -> Result<()> {
        let (SessionRows { database, alias, id_columns, .. }, ids) = (&self.rows, ids.collect::<Vec<_>>());
        let links = database.applicable(&database.layout.links);
        let links = links.map(|link| format!("{}::text = ANY({})", database.piece(&link.sql), array(ids.clone())));
        let tests = [database.holds_id_among(alias, id_columns, &ids)?].into_iter().chain(links);
        self.run(&joined(tests, " OR "), visit)
    }

    fn run(&self, condition: &str, mut visit: impl FnMut(SessionRow)) -> Result<()> {
        let sql = format!("{} WHERE {condition}", self.rows.select(&self.columns.expressions()));
        let unreadable = |error| Error::Unreadable(format!("a fact of a session cannot be read: {error}"));
        let mut texts = HashSet::default();
        let connection = &self.rows.database.connection;
        connection.read_only(|| {
            connection.each(&sql, &[], |row| {
                let mut values: Vec<Json> = serde_json::from_str(row.try_get(0)?).map_err(unreadable)?;
                for value in values.iter_mut().filter(|value| value.is_array() || value.is_object()) {
                    *value = value.to_string().into();
                }
                self.columns.decode(|at| Ok(raw(&values[at])), &mut texts)?.map(&mut visit);
                Ok(())
            })
        })
    }
}

fn raw(value: &Json) -> Raw<'_> {
    match value {
        Json::String(text) => Raw::Text(text.as_bytes()),
        Json::Bool(flag) => Raw::Integer(i64::from(*flag)),
        _ => value.as_i64().map(Raw::Integer).or(value.as_f64().map(Raw::Real)).unwrap_or(Raw::Null),
    }
}
