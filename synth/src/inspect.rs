//! Looking at stores from tests, with no help from the code under test.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use crate::random::sha256;

/// Each table's rows, sorted. The schema is there as the table `sqlite_schema`.
pub type Dump = BTreeMap<String, Vec<String>>;

/// What a path holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A file, by its SHA-256.
    File(String),
    /// A symbolic link, by its target.
    Link(PathBuf),
    /// An SQLite database, by its content.
    Database(Dump),
}

/// A database's schema and rows. Of a full-text table only its own text is there, as equal indexes can differ in form.
pub fn dump(db: &Path) -> Result<Dump> {
    let connection = open(db)?;
    let tables = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND name != 'sqlite_schema'
        AND (type = 'table' OR type = 'shadow' AND name GLOB '*_content')";
    let mut dump = Dump::new();
    dump.insert("sqlite_schema".into(), rows(&connection, "SELECT type, name, sql FROM sqlite_schema")?);
    for table in rows(&connection, tables)? {
        let content = rows(&connection, &format!("SELECT * FROM \"{table}\""))?;
        dump.insert(table, content);
    }
    for rows in dump.values_mut() {
        rows.sort();
    }
    Ok(dump)
}

/// Every file below `root`, by relative path. `.retain` folders and SQLite's `-wal` and `-shm` files are left out.
pub fn tree(root: &Path) -> Result<BTreeMap<PathBuf, Entry>> {
    let mut tree = BTreeMap::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let path = entry.path();
            let kind = entry.file_type()?;
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if name == ".retain" || name.ends_with("-wal") || name.ends_with("-shm") {
                continue;
            }
            if kind.is_dir() {
                folders.push(path);
                continue;
            }
            let entry = if kind.is_symlink() {
                Entry::Link(fs::read_link(&path)?)
            } else if is_database(&path)? {
                Entry::Database(dump(&path)?)
            } else {
                Entry::File(sha256(fs::read(&path)?))
            };
            tree.insert(path.strip_prefix(root)?.to_owned(), entry);
        }
    }
    Ok(tree)
}

/// What one [`tree`] has and the other lacks, a line for each file or row: `-` for `before`, `+` for `after`.
pub fn differences(before: &BTreeMap<PathBuf, Entry>, after: &BTreeMap<PathBuf, Entry>) -> Vec<String> {
    let mut balance = BTreeMap::<String, i64>::new();
    for (tree, other, sign) in [(before, after, -1), (after, before, 1)] {
        for (path, entry) in tree.iter().filter(|(path, entry)| other.get(*path) != Some(entry)) {
            let lines = match entry {
                Entry::Database(dump) => {
                    dump.iter().flat_map(|(table, rows)| rows.iter().map(move |row| format!("{table} {row}"))).collect()
                }
                other => vec![format!("{other:?}")],
            };
            for line in &lines {
                *balance.entry(format!("{} {line}", path.display())).or_default() += sign;
            }
        }
    }
    let unequal = balance.into_iter().filter(|(_, balance)| *balance != 0);
    unequal.map(|(line, balance)| format!("{} {line:.300}", if balance < 0 { '-' } else { '+' })).collect()
}

/// Fails unless a database's pages, foreign keys and search indexes are all consistent.
pub fn check_sound(db: &Path) -> Result<()> {
    let connection = open(db)?;
    let integrity = rows(&connection, "PRAGMA integrity_check")?;
    ensure!(integrity == ["ok"], "{} is damaged: {integrity:?}", db.display());
    let dangling = rows(&connection, "PRAGMA foreign_key_check")?;
    ensure!(dangling.is_empty(), "{} has dangling references: {dangling:?}", db.display());
    for index in rows(&connection, "SELECT name FROM sqlite_schema WHERE type = 'table' AND sql LIKE '%USING fts5%'")? {
        // Only with rank 1 is an external-content index compared with its content.
        connection
            .execute(&format!("INSERT INTO {index} ({index}, rank) VALUES ('integrity-check', 1)"), [])
            .with_context(|| format!("the search index `{index}` does not match its content"))?;
    }
    Ok(())
}

/// The rows of a query as text, with `|` between columns.
pub fn column(db: &Path, sql: &str) -> Result<Vec<String>> {
    rows(&open(db)?, sql)
}

/// How many rows `from` has: a table, with or without a `WHERE` clause.
pub fn count(db: &Path, from: &str) -> Result<usize> {
    Ok(open(db)?.query_row(&format!("SELECT count(*) FROM {from}"), [], |row| row.get(0))?)
}

/// Opens for writing, because a read-only connection leaves `-wal` and `-shm` files behind.
fn open(db: &Path) -> Result<Connection> {
    Connection::open_with_flags(db, OpenFlags::SQLITE_OPEN_READ_WRITE)
        .with_context(|| format!("cannot open {}", db.display()))
}

fn is_database(path: &Path) -> Result<bool> {
    let mut header = Vec::new();
    fs::File::open(path)?.take(16).read_to_end(&mut header)?;
    Ok(header == b"SQLite format 3\0")
}

fn rows(connection: &Connection, sql: &str) -> Result<Vec<String>> {
    let mut statement = connection.prepare(sql)?;
    let width = statement.column_count();
    let rows = statement.query_map([], |row| {
        let cells: rusqlite::Result<Vec<_>> = (0..width).map(|index| row.get_ref(index).map(show)).collect();
        Ok(cells?.join("|"))
    })?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}

fn show(cell: ValueRef) -> String {
    match cell {
        ValueRef::Null => "NULL".into(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => format!("{number:?}"),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned(),
        ValueRef::Blob(bytes) => format!("x'{}'", hex::encode(bytes)),
    }
}
