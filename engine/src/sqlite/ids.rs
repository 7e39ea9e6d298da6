//! The SQL for an id, or a key's value, that one column holds or several hold together. See [`crate::layout::id`].

use std::borrow::Cow;

use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};

use super::Database;
use super::connection::quoted;
use super::schema::{Affinity, Table, joined, qualified};
use crate::error::{IfValid, Result};
use crate::layout::id;

/// What a layout's SQL calls a row of its `query` line.
const QUERY_ROW: &str = "session";

/// Adds `id_of(PART, …)`, which layouts have too, `id_part(ID, N)` and `respelled(VALUE)`.
pub(super) fn add_functions(connection: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_DIRECTONLY;
    connection.create_scalar_function("id_of", -1, flags, |call| Ok(id_of(call)))?;
    connection.create_scalar_function("respelled", 1, flags, |call| Ok(respelled(call.get_raw(0))))?;
    Ok(connection.create_scalar_function("id_part", 2, flags, |call| {
        let at = call.get(1)?;
        Ok(call.get_raw(0).as_str().if_valid().and_then(|whole| id::part(whole, at)))
    })?)
}

/// 7 for `'7'`, and the reverse. SQLite takes them for one value or for two, by the types of the columns compared.
pub(super) fn respelled(value: ValueRef) -> Option<Value> {
    if let ValueRef::Integer(number) = value {
        return Some(Value::Text(number.to_string()));
    }
    let text = value.as_str().if_valid()?;
    text.parse::<i64>().if_valid().filter(|number| number.to_string() == text).map(Value::Integer)
}

/// A part that is neither text nor an integer cannot be found again by its spelling. The id is then a blob, which keeps
/// its session.
fn id_of(call: &Context) -> Value {
    let (mut parts, mut is_exact) = (Vec::new(), true);
    for value in (0..call.len()).map(|at| call.get_raw(at)) {
        is_exact &= matches!(value, ValueRef::Integer(_)) || value.as_str().if_valid().is_some();
        parts.push(match value {
            ValueRef::Null => return Value::Null,
            ValueRef::Integer(number) => Cow::from(number.to_string()),
            ValueRef::Real(number) => number.to_string().into(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes),
        });
    }
    let whole = id::join(parts.iter().map(AsRef::as_ref));
    if is_exact { Value::Text(whole) } else { Value::Blob(whole.into_bytes()) }
}

/// The id in these columns of the row `alias`.
pub(super) fn id_in(alias: &str, columns: &[String]) -> String {
    let list = qualified(alias, columns);
    if columns.len() == 1 { list } else { format!("id_of({list})") }
}

impl Table {
    /// SQL that is true where these columns of its row `alias` hold the id `value`.
    pub(super) fn holds_id(&self, alias: &str, columns: &[String], value: &str) -> String {
        let parts = self.searchable_parts(alias, columns, value).map(|(column, part)| format!("{column} = {part}"));
        joined(parts.chain([format!("{} = {value}", id_in(alias, columns))]), " AND ")
    }

    /// SQL that is true where they hold an id in the temporary table `ids`.
    pub(super) fn holds_id_among(&self, alias: &str, columns: &[String], ids: &str) -> String {
        let exact = format!("{} IN (SELECT value FROM temp.{ids})", id_in(alias, columns));
        let (columns, parts): (Vec<_>, Vec<_>) = self.searchable_parts(alias, columns, "value").unzip();
        if columns.is_empty() {
            return exact;
        }
        format!("({}) IN (SELECT {} FROM temp.{ids}) AND {exact}", columns.join(", "), parts.join(", "))
    }

    /// Each of several columns with its part of the id `value`, for an index to go by. A column without a type is left
    /// out, since there the number 7 is not the part `'7'`.
    fn searchable_parts(&self, alias: &str, columns: &[String], value: &str) -> impl Iterator<Item = (String, String)> {
        let is_searchable = |column: &str| columns.len() > 1 && self.column(column).affinity != Affinity::None;
        let searchable = columns.iter().enumerate().filter(move |(_, column)| is_searchable(column));
        searchable.map(move |(at, column)| (format!("{alias}.{}", quoted(column)), format!("id_part({value}, {at})")))
    }
}

/// Where a database has one row for each session.
pub(super) struct SessionRows<'a> {
    /// The table of sessions.
    pub(super) table: &'a Table,
    pub(super) id_columns: Vec<String>,
    /// What follows `FROM`: that table, or the layout's `query`.
    pub(super) from: String,
    /// What a layout's SQL calls one of the rows.
    alias: String,
}

impl SessionRows<'_> {
    /// The id of the row's session.
    pub(super) fn id(&self) -> String {
        id_in(&self.alias, &self.id_columns)
    }

    /// SQL that is true where that is in the temporary table `ids`.
    pub(super) fn is_among(&self, ids: &str) -> String {
        self.table.holds_id_among(&self.alias, &self.id_columns, ids)
    }
}

impl Database {
    /// `None` where it has no table of sessions.
    pub(super) fn session_rows(&self) -> Option<SessionRows<'_>> {
        let table = self.sessions()?;
        let (from, alias) = match &self.layout.query {
            Some(query) => (format!("({query}\n) AS {QUERY_ROW}"), QUERY_ROW.to_owned()),
            None => (table.sql(), quoted(&table.name)),
        };
        Some(SessionRows { table, id_columns: table.columns_in(&self.layout.id)?, from, alias })
    }

    /// A query of the id in each row of the table of sessions, whatever a `query` line leaves out.
    pub(super) fn all_ids(&self) -> Option<String> {
        let SessionRows { table, id_columns, .. } = self.session_rows()?;
        Some(format!("SELECT {} AS id FROM {} s", id_in("s", &id_columns), table.sql()))
    }
}
