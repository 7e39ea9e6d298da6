//! What a database says about itself: tables, keys, search indexes and triggers.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::sqlite::{Db, quoted};
use crate::error::Result;

#[derive(Debug, Default)]
pub(crate) struct Schema {
    /// Ordinary tables, by name.
    pub(crate) tables: Vec<Arc<Table>>,
    /// The names of the FTS5 tables.
    pub(crate) search_indexes: Vec<String>,
    /// The tables in which virtual tables keep their data.
    pub(crate) shadows: Vec<Arc<Table>>,
}

#[derive(Debug, Default)]
pub(crate) struct Table {
    pub(crate) name: String,
    /// Its stored columns; generated ones are left out.
    pub(crate) columns: Vec<String>,
    pub(crate) primary_key: Vec<String>,
    pub(crate) has_rowid: bool,
    /// Whether its primary key is its rowid.
    pub(crate) key_is_rowid: bool,
    pub(crate) foreign_keys: Vec<ForeignKey>,
    /// The columns that lead an index over all rows.
    indexed: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct ForeignKey {
    pub(crate) columns: Vec<String>,
    pub(crate) parent: String,
    /// Empty where the key refers to the parent's primary key.
    parent_columns: Vec<String>,
    pub(crate) on_delete: OnDelete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnDelete {
    Cascade,
    SetNull,
    Block,
}

/// The name of the rowid that is least likely to be a column's too.
pub(crate) const ROWID: &str = "_rowid_";

/// SQL names ignore ASCII case.
pub(crate) fn same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
}

impl Schema {
    pub(crate) fn read(db: &Db) -> Result<Self> {
        let mut schema = Self::default();
        let listed = db.all(
            "SELECT name, sql LIKE 'CREATE VIRTUAL%', sql LIKE '%fts5%' FROM main.sqlite_schema
             WHERE type = 'table' AND name NOT LIKE 'sqlite!_%' ESCAPE '!' ORDER BY name",
            |row| Ok((row.get::<_, String>(0)?, row.get::<_, bool>(1)?, row.get::<_, bool>(2)?)),
        )?;
        let is_shadow = |name: &str| {
            let (owner, suffix) = name.rsplit_once('_').unwrap_or_default();
            matches!(suffix, "data" | "idx" | "content" | "docsize" | "config")
                && listed.iter().any(|(name, is_virtual, _)| *is_virtual && name == owner)
        };
        for (name, is_virtual, is_fts5) in &listed {
            match (is_virtual, is_fts5) {
                (true, true) => schema.search_indexes.push(name.clone()),
                (true, false) => {}
                _ if is_shadow(name) => schema.shadows.push(Table::read(db, name)?.into()),
                _ => schema.tables.push(Table::read(db, name)?.into()),
            }
        }
        Ok(schema)
    }

    pub(crate) fn table(&self, name: &str) -> Option<&Arc<Table>> {
        self.tables.iter().find(|table| same(&table.name, name))
    }

    /// Whether it has every `TABLE` or `TABLE.COLUMN` in a line's `needs`.
    pub(crate) fn meets(&self, needs: &[String]) -> bool {
        needs.iter().all(|need| match need.split_once('.') {
            Some((table, column)) => self.table(table).is_some_and(|table| table.has(column)),
            None => self.table(need).is_some(),
        })
    }
}

impl Table {
    fn read(db: &Db, name: &str) -> Result<Self> {
        let pragma = |pragma: &str, of: &str| format!("PRAGMA main.{pragma}({})", quoted(of));
        let columns =
            db.all(&pragma("table_info", name), |row| Ok((row.get::<_, u32>(5)?, row.get::<_, String>(1)?)))?;
        let key: BTreeSet<_> = columns.iter().filter(|(place, _)| *place > 0).cloned().collect();
        let mut table = Self {
            name: name.to_owned(),
            columns: columns.into_iter().map(|(_, name)| name).collect(),
            primary_key: key.into_iter().map(|(_, name)| name).collect(),
            // Only a table without a rowid is also an index.
            has_rowid: db.all(&pragma("index_info", name), |_| Ok(()))?.is_empty(),
            ..Self::default()
        };

        let indexes = db.all(&pragma("index_list", name), |row| {
            Ok((row.get::<_, String>(1)?, row.get::<_, String>(3)? == "pk", row.get::<_, bool>(4)?))
        })?;
        table.key_is_rowid = table.primary_key.len() == 1 && !indexes.iter().any(|(_, is_key, _)| *is_key);
        table.indexed.extend(table.primary_key.first().cloned());
        for (index, ..) in indexes.iter().filter(|(_, is_key, is_partial)| !is_key && !is_partial) {
            let columns = db.all(&pragma("index_info", index), |row| row.get::<_, Option<String>>(2))?;
            table.indexed.extend(columns.into_iter().next().flatten());
        }

        db.each(&pragma("foreign_key_list", name), |row| {
            if row.get::<_, u32>(1)? == 0 {
                let on_delete = match row.get::<_, String>(6)?.as_str() {
                    "CASCADE" => OnDelete::Cascade,
                    "SET NULL" => OnDelete::SetNull,
                    _ => OnDelete::Block,
                };
                let (columns, parent_columns) = (Vec::new(), Vec::new());
                table.foreign_keys.push(ForeignKey { columns, parent: row.get(2)?, parent_columns, on_delete });
            }
            if let Some(key) = table.foreign_keys.last_mut() {
                key.columns.push(row.get(3)?);
                key.parent_columns.extend(row.get::<_, Option<String>>(4)?);
            }
            Ok(())
        })?;
        Ok(table)
    }

    pub(crate) fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|name| same(name, column)) || self.is_rowid(column)
    }

    fn is_rowid(&self, column: &str) -> bool {
        self.has_rowid && (same(column, "rowid") || column == ROWID)
    }

    pub(crate) fn is_indexed(&self, column: &str) -> bool {
        self.indexed.iter().any(|name| same(name, column)) || self.is_rowid(column)
    }

    /// Its name, as SQL.
    pub(crate) fn sql(&self) -> String {
        format!("main.{}", quoted(&self.name))
    }

    /// The columns that tell its rows apart within one transaction.
    pub(crate) fn identity(&self) -> Vec<&str> {
        if self.has_rowid { vec![ROWID] } else { self.lasting_identity() }
    }

    /// The columns that still name a row after the agent has written more: rowids get reused.
    pub(crate) fn lasting_identity(&self) -> Vec<&str> {
        if self.primary_key.is_empty() { vec![ROWID] } else { self.primary_key.iter().map(String::as_str).collect() }
    }

    /// The size of row `c`. `octet_length` does not read a value's payload. With the last column first, SQLite parses
    /// the row's header in one go.
    pub(crate) fn size_sql(&self) -> String {
        let size = |column: &String| format!("iif(c.{0} IS NULL, 0, octet_length(c.{0}))", quoted(column));
        let sizes = self.columns.iter().rev().map(size);
        joined(sizes, " + ")
    }

    /// At least as many rows as it has, found without counting them.
    pub(crate) fn row_bound(&self, db: &Db) -> Result<u64> {
        let table = self.sql();
        db.value(&if self.has_rowid {
            let first = format!("(SELECT min({ROWID}) FROM {table})");
            let last = format!("(SELECT max({ROWID}) FROM {table})");
            format!("SELECT CAST(coalesce(1.0 + {last} - {first}, 0) AS INTEGER)")
        } else {
            format!("SELECT EXISTS (SELECT 1 FROM {table}) << 40")
        })
    }
}

impl ForeignKey {
    /// The columns of `parent` that it refers to.
    pub(crate) fn targets(&self, parent: &Table) -> Vec<String> {
        if self.parent_columns.is_empty() { &parent.primary_key } else { &self.parent_columns }.clone()
    }

    pub(crate) fn is_on(&self, column: &str) -> bool {
        matches!(&self.columns[..], [only] if same(only, column))
    }
}

/// Joins pieces of SQL.
pub(crate) fn joined(pieces: impl IntoIterator<Item = String>, separator: &str) -> String {
    pieces.into_iter().collect::<Vec<_>>().join(separator)
}

/// `alias.a, alias.b`
pub(crate) fn qualified(alias: &str, columns: &[impl AsRef<str>]) -> String {
    joined(columns.iter().map(|column| format!("{alias}.{}", quoted(column.as_ref()))), ", ")
}

/// `a, b`
pub(crate) fn listed(columns: &[impl AsRef<str>]) -> String {
    joined(columns.iter().map(|column| quoted(column.as_ref())), ", ")
}
