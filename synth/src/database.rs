//! Writing rows quickly.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rusqlite::types::Value as Cell;
use rusqlite::{Connection, params_from_iter};
use serde_json::Value;

use crate::schema::Table;

/// An SQLite database in WAL mode. All writes share one transaction, which [`Database::close`] commits.
pub struct Database {
    path: PathBuf,
    connection: Option<Connection>,
}

impl Database {
    /// The database at `path`, which the first write opens or creates.
    pub fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), connection: None }
    }

    /// Runs SQL statements.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.connection()?.execute_batch(sql).with_context(|| format!("cannot change {}", self.path.display()))
    }

    /// Inserts a JSON object as a row. Nested objects and arrays are stored as JSON text.
    pub fn insert(&mut self, table: &str, row: Value) -> Result<()> {
        self.write("INSERT", table, row)
    }

    /// Commits and disconnects.
    pub fn close(&mut self) -> Result<()> {
        Ok(self.connection.take().map_or(Ok(()), |connection| connection.execute_batch("COMMIT"))?)
    }

    /// Inserts a row unless its key is taken.
    pub(crate) fn ensure(&mut self, table: &str, row: Value) -> Result<()> {
        self.write("INSERT OR IGNORE", table, row)
    }

    pub(crate) fn create(&mut self, tables: impl IntoIterator<Item = Table>) -> Result<()> {
        tables.into_iter().try_for_each(|table| self.execute(&table.sql()))
    }

    pub(crate) fn has(&mut self, table: &str) -> Result<bool> {
        Ok(self.connection()?.table_exists(None, table)?)
    }

    pub(crate) fn connection(&mut self) -> Result<&Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => connect(&self.path).with_context(|| format!("cannot open {}", self.path.display()))?,
        };
        Ok(self.connection.insert(connection))
    }

    fn write(&mut self, verb: &str, table: &str, row: Value) -> Result<()> {
        let Value::Object(row) = row else { anyhow::bail!("a row of `{table}` must be a JSON object") };
        let columns = row.keys().map(String::as_str).collect::<Vec<_>>().join("\", \"");
        let sql = format!("{verb} INTO {table} (\"{columns}\") VALUES ({})", vec!["?"; row.len()].join(", "));
        self.connection()?
            .prepare_cached(&sql)
            .and_then(|mut statement| statement.execute(params_from_iter(row.into_values().map(cell))))
            .with_context(|| format!("cannot add a row to `{table}`"))?;
        Ok(())
    }
}

fn connect(path: &Path) -> Result<Connection> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let connection = Connection::open(path)?;
    connection.set_prepared_statement_cache_capacity(64);
    // Foreign keys are off so that tests can build damaged stores, and cycles.
    connection.execute_batch(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; PRAGMA foreign_keys = OFF; PRAGMA cache_size = -65536; BEGIN",
    )?;
    Ok(connection)
}

fn cell(value: Value) -> Cell {
    match value {
        Value::Null => Cell::Null,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Cell::Integer),
        Value::String(text) => text.into(),
        nested => nested.to_string().into(),
    }
}
