//! Reads what a database says about itself: tables, keys, search indexes and triggers.

use std::collections::BTreeSet;

use super::connection::{Db, Verb, quoted};
use crate::error::{Error, Result};
use crate::layout::sql::{Token, tokens};
use crate::sql::schema::ROWID_NAMES;
pub(super) use crate::sql::schema::{Affinity, Column, ForeignKey, OnDelete, Schema, Table, TableKind, joined, same};

impl Affinity {
    /// By SQLite's rules for the name of a type.
    fn of(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
        match &*declared {
            _ if has(&["INT"]) => Self::Numeric,
            _ if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            "" | "ANY" => Self::None,
            _ if has(&["BLOB"]) => Self::None,
            _ => Self::Numeric,
        }
    }

    /// A type that has it.
    pub(crate) fn sql(self) -> &'static str {
        match self {
            Self::None => "BLOB",
            Self::Text => "TEXT",
            Self::Numeric => "NUMERIC",
        }
    }
}

/// A table or a view, as `sqlite_schema` lists it.
struct SchemaEntry {
    name: String,
    sql: String,
    is_view: bool,
    is_virtual: bool,
    has_triggers: bool,
}

/// Where the text of a full-text table is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content<'a> {
    Own,
    /// In this table or view.
    External(&'a str),
    Nowhere,
}

impl SchemaEntry {
    /// The module of a virtual table, and then its arguments.
    fn module(&self) -> Vec<Token<'_>> {
        tokens(&self.sql).skip_while(|token| !token.is_word("using")).skip(1).collect()
    }

    /// For a full-text table, how the names of its shadow tables end, and where its text is.
    fn full_text(&self) -> Option<(Vec<&'static str>, Content<'_>)> {
        let module = self.is_virtual.then(|| self.module())?;
        let mut parts = match &*module.first()?.name()?.to_ascii_lowercase() {
            "fts5" => vec!["data", "idx", "docsize", "config"],
            "fts3" | "fts4" => vec!["segments", "segdir", "docsize", "stat"],
            _ => return None,
        };
        let option =
            |name| module.windows(3).find(|it| it[0].is_word(name) && it[1] == Token::Symbol('=')).map(|it| it[2]);
        let content = match option("content").map(Token::name) {
            None => Content::Own,
            Some(None | Some("")) => Content::Nowhere,
            Some(Some(table)) => Content::External(table),
        };
        parts.extend((content == Content::Own || option("contentless_unindexed").is_some()).then_some("content"));
        Some((parts, content))
    }
}

impl Schema {
    pub(crate) fn read(db: &Db) -> Result<Self> {
        let entries = db.all(
            "SELECT name, sql, type = 'view', type = 'table' AND coalesce(rootpage, 0) = 0,
                name COLLATE NOCASE IN (SELECT tbl_name FROM main.sqlite_schema WHERE type = 'trigger')
             FROM main.sqlite_schema WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!'
             ORDER BY name",
            |row| {
                let (name, sql, is_view, is_virtual, has_triggers) = row.try_into()?;
                Ok(SchemaEntry { name, sql, is_view, is_virtual, has_triggers })
            },
        )?;
        let is_utf8 = db.value::<String>("PRAGMA encoding")? == "UTF-8";
        let mut schema =
            Self { has_samples: db.connection.table_exists(Some("main"), "sqlite_stat4")?, ..Self::default() };
        let (mut shadows, mut others) = (Vec::new(), Vec::new());
        for entry in entries.iter().filter(|entry| entry.is_view || entry.is_virtual) {
            let mut kind = if entry.is_view { TableKind::View } else { TableKind::Virtual };
            if let Some((parts, content)) = entry.full_text() {
                schema.search_indexes.push(entry.name.clone());
                shadows.extend(parts.iter().map(|part| format!("{}_{part}", entry.name)));
                if let Content::External(table) = content {
                    schema.external_indexes.insert(entry.name.clone(), table.to_owned());
                }
                if content != Content::Own {
                    continue;
                }
                kind = TableKind::FullText;
            }
            others.push(Table::read_other(db, entry, kind)?);
        }
        for entry in entries.iter().filter(|entry| !entry.is_view && !entry.is_virtual) {
            let is_shadow = shadows.iter().any(|name| same(name, &entry.name));
            let list = if is_shadow { &mut schema.shadows } else { &mut schema.tables };
            list.push(Table::read(db, entry, is_utf8)?.into());
        }
        let mirrors =
            if others.iter().any(|table| table.kind != TableKind::View) { schema.mirrors(db)? } else { Vec::new() };
        let mark = |table: Table| Table { is_mirror: mirrors.contains(&table.name), ..table }.into();
        schema.others = others.into_iter().map(mark).collect();
        Ok(schema)
    }

    /// The tables that the triggers of one table fill from its new rows, and empty by its old ones.
    fn mirrors(&self, db: &Db) -> Result<Vec<String>> {
        let written = |statement: String, verb, row| -> Result<BTreeSet<String>> {
            let mut tables = BTreeSet::new();
            if db.prepare_error(&statement)?.is_some() {
                return Ok(tables);
            }
            for (trigger, writes) in db.triggers_of(&statement)? {
                if tokens(&db.trigger_sql(&trigger)?).any(|token| token.name().is_some_and(|name| same(name, row))) {
                    tables.extend(writes.into_iter().filter(|write| write.verb == verb).map(|write| write.table));
                }
            }
            Ok(tables)
        };
        let mut mirrors = Vec::new();
        for table in self.tables.iter().filter(|table| table.has_triggers) {
            let filled = written(format!("INSERT INTO {} DEFAULT VALUES", table.sql()), Verb::Insert, "new")?;
            mirrors.extend(&filled & &written(format!("DELETE FROM {}", table.sql()), Verb::Delete, "old")?);
        }
        Ok(mirrors)
    }
}

fn pragma(pragma: &str, of: &str) -> String {
    format!("PRAGMA main.{pragma}({})", quoted(of))
}

impl Table {
    /// What tables of every kind have.
    fn read_columns(db: &Db, entry: &SchemaEntry, kind: TableKind) -> Result<Self> {
        const STORED: u8 = 0;
        const HIDDEN: u8 = 1;
        let mut table = Self { name: entry.name.clone(), kind, has_triggers: entry.has_triggers, ..Self::default() };
        let mut key = BTreeSet::new();
        db.each(&pragma("table_xinfo", &entry.name), |row| {
            let (name, place, storage): (String, u32, u8) = (row.get(1)?, row.get(5)?, row.get(6)?);
            key.extend((place > 0).then(|| (place, name.clone())));
            table.columns.extend((storage == STORED).then(|| name.clone()));
            if storage != HIDDEN {
                let affinity = Affinity::of(&row.get::<_, String>(2)?);
                table.definitions.push(Column { name, affinity, collation: None, is_required: row.get(3)? });
            }
            Ok(())
        })?;
        table.primary_key = key.into_iter().map(|(_, name)| name).collect();
        table.rowid = ROWID_NAMES.into_iter().find(|name| !table.declares(name)).unwrap_or_default();
        Ok(table)
    }

    fn read_other(db: &Db, entry: &SchemaEntry, kind: TableKind) -> Result<Self> {
        if db.prepare_error(&format!("SELECT * FROM main.{}", quoted(&entry.name)))?.is_none() {
            let table = Self::read_columns(db, entry, kind)?;
            return Ok(Self { has_rowid: kind == TableKind::FullText, ..table });
        }
        let module = if entry.is_virtual { entry.module() } else { Vec::new() };
        let arguments = module.windows(2).filter(|pair| matches!(pair[0], Token::Symbol('(' | ',' | '+')));
        let column = |pair: &[Token]| Some(Column { name: pair[1].name()?.to_owned(), ..Column::default() });
        let kind = if entry.is_view { kind } else { TableKind::Unreadable };
        Ok(Self {
            name: entry.name.clone(),
            kind,
            definitions: arguments.filter_map(column).collect(),
            ..Self::default()
        })
    }

    fn read(db: &Db, entry: &SchemaEntry, is_utf8: bool) -> Result<Self> {
        let name = &*entry.name;
        let mut table = Self::read_columns(db, entry, TableKind::Ordinary)?;
        if table.rowid.is_empty() && table.primary_key.is_empty() {
            let why = "its columns have taken every name of the rowid; give it a primary key";
            return Err(Error::Unreadable(format!("the rows of `{name}` cannot be told apart: {why}")));
        }
        // Only a table without a rowid is also an index.
        table.has_rowid = !table.rowid.is_empty() && db.all(&pragma("index_info", name), |_| Ok(()))?.is_empty();
        table.can_stream = table.has_rowid && is_utf8 && table.columns.len() == table.definitions.len();
        table.resolves_conflicts = tokens(&entry.sql).any(|token| token.is_word("conflict"));
        table.autoincrements = tokens(&entry.sql).any(|token| token.is_word("autoincrement"));
        for column in &mut table.definitions {
            let (_, collation, ..) = db.connection.column_metadata(Some("main"), name, &*column.name)?;
            let collation = collation.map(|collation| collation.to_string_lossy().to_ascii_uppercase());
            column.collation = collation.filter(|collation| collation != "BINARY");
        }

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
                table.foreign_keys.push(ForeignKey {
                    columns,
                    parent: row.get(2)?,
                    parent_columns,
                    on_delete,
                    cleared: None,
                });
            }
            if let Some(key) = table.foreign_keys.last_mut() {
                key.columns.push(row.get(3)?);
                key.parent_columns.extend(row.get::<_, Option<String>>(4)?);
            }
            Ok(())
        })?;
        Ok(table)
    }

    pub(crate) fn is_indexed(&self, column: &str) -> bool {
        self.indexed.iter().any(|name| same(name, column)) || self.is_rowid(column)
    }

    /// Its name, as SQL.
    pub(super) fn sql(&self) -> String {
        format!("main.{}", quoted(&self.name))
    }

    /// The columns that tell its rows apart within one transaction.
    pub(crate) fn identity(&self) -> Vec<&str> {
        if self.has_rowid { vec![self.rowid] } else { self.lasting_identity() }
    }

    /// The columns that still name a row after the agent has written more: rowids get reused.
    pub(crate) fn lasting_identity(&self) -> Vec<&str> {
        if self.primary_key.is_empty() {
            vec![self.rowid]
        } else {
            self.primary_key.iter().map(String::as_str).collect()
        }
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
        let (table, rowid) = (self.sql(), self.rowid);
        db.value(&if self.has_rowid {
            let first = format!("(SELECT min({rowid}) FROM {table})");
            let last = format!("(SELECT max({rowid}) FROM {table})");
            format!("SELECT CAST(coalesce(1.0 + {last} - {first}, 0) AS INTEGER)")
        } else {
            format!("SELECT EXISTS (SELECT 1 FROM {table}) << 40")
        })
    }
}

/// `alias.a, alias.b`
pub(crate) fn qualified(alias: &str, columns: &[impl AsRef<str>]) -> String {
    joined(columns.iter().map(|column| format!("{alias}.{}", quoted(column.as_ref()))), ", ")
}

/// `a, b`
pub(crate) fn listed(columns: &[impl AsRef<str>]) -> String {
    joined(columns.iter().map(|column| quoted(column.as_ref())), ", ")
}
