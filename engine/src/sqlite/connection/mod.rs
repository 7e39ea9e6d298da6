//! Connections to an agent's database that leave no trace, and that notice the agent.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::{FromSql, ValueRef};
use rusqlite::{CachedStatement, Connection, MAIN_DB, Row};
use sha2::Digest;

use self::mapping::ReadOnlyMapping;
use super::locks::{LockProbe, beside};
use super::space::Pages;
use crate::error::{DatabaseFailure, Error, IfValid, Result};

mod confine;
mod mapping;
mod open;
mod tokenizer;

/// Statements ask whether to stop after this many of SQLite's steps.
const STEPS_BETWEEN_CHECKS: u32 = 200;

/// Says whether the running statement must stop.
type Interrupter = Box<dyn FnMut() -> bool + Send>;

/// Triggers by name, each with what it writes.
pub(crate) type Triggers = BTreeMap<String, BTreeSet<Write>>;

/// A statement in a trigger that changes rows.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Write {
    pub(crate) table: String,
    pub(crate) verb: Verb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verb {
    Insert,
    Update,
    Delete,
}

impl Verb {
    pub(crate) fn sql(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

impl Write {
    fn of(action: AuthAction) -> Option<Self> {
        let (table, verb) = match action {
            AuthAction::Insert { table_name } => (table_name, Verb::Insert),
            AuthAction::Update { table_name, .. } => (table_name, Verb::Update),
            AuthAction::Delete { table_name } => (table_name, Verb::Delete),
            _ => return None,
        };
        Some(Self { table: table.to_owned(), verb })
    }
}

/// What the connection's callbacks share with it.
#[derive(Default)]
struct Hooks {
    interrupter: Option<Interrupter>,
    /// Filled in while it is `Some`.
    triggers: Option<Triggers>,
    /// Each table and column that is read. Filled in while it is `Some`.
    reads: Option<Vec<(String, String)>>,
    /// Whether the running statement may hold a layout's SQL.
    is_confined: bool,
}

fn locked(hooks: &Mutex<Hooks>) -> MutexGuard<'_, Hooks> {
    hooks.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An open database.
pub(crate) struct Db {
    pub(crate) connection: Connection,
    /// With symlinks resolved, as SQLite sees it.
    path: PathBuf,
    now: Timestamp,
    hooks: Arc<Mutex<Hooks>>,
    /// See [`tokenizer`]. Only a connection that writes heeds it.
    stops_at_nul: Arc<AtomicBool>,
    /// Declared after the connection, so that it is released after it.
    _mapping: Option<ReadOnlyMapping>,
}

/// The size of a database on disk, with its WAL.
#[expect(clippy::disallowed_methods, reason = "the size is only reported, and decides nothing")]
pub(crate) fn file_bytes(database: &Path) -> u64 {
    let Ok(real) = database.canonicalize() else { return 0 };
    ["", "-wal"].iter().filter_map(|suffix| fs::metadata(beside(&real, suffix)).ok()).map(|file| file.len()).sum()
}

impl Db {
    fn new(
        mut connection: Connection,
        path: PathBuf,
        now: Timestamp,
        _mapping: Option<ReadOnlyMapping>,
    ) -> Result<Self> {
        super::ids::add_functions(&connection)?;
        let hooks = Arc::<Mutex<Hooks>>::default();
        let for_progress = Arc::clone(&hooks);
        let for_authorizer = Arc::clone(&hooks);
        let must_stop = move || locked(&for_progress).interrupter.as_mut().is_some_and(|must_stop| must_stop());
        connection.progress_handler(STEPS_BETWEEN_CHECKS.cast_signed(), Some(must_stop))?;
        connection.authorizer(Some(move |context: AuthContext| {
            let mut hooks = locked(&for_authorizer);
            if let Some((trigger, triggers)) = context.accessor.zip(hooks.triggers.as_mut()) {
                triggers.entry(trigger.to_owned()).or_default().extend(Write::of(context.action));
            }
            if let (AuthAction::Read { table_name, column_name }, Some(reads)) = (context.action, &mut hooks.reads) {
                reads.push((table_name.to_owned(), column_name.to_owned()));
            }
            let is_denied = hooks.is_confined && confine::has_side_effect(context.action);
            if is_denied { Authorization::Deny } else { Authorization::Allow }
        }))?;
        Ok(Self { connection, path, now, hooks, stops_at_nul: Arc::default(), _mapping })
    }

    /// Says whether trigram indexes end a text at its first NUL.
    pub(crate) fn set_stops_at_nul(&self, stops: bool) {
        self.stops_at_nul.store(stops, Ordering::Relaxed);
    }

    pub(crate) fn stops_at_nul(&self) -> bool {
        self.stops_at_nul.load(Ordering::Relaxed)
    }

    /// From now on statements fail with [`Error::Interrupted`] when `interrupter` says so.
    pub(crate) fn interrupt_when(&self, interrupter: Option<Interrupter>) {
        locked(&self.hooks).interrupter = interrupter;
    }

    /// SQLite loads no triggers of a database that is open read-only. Temporary copies take their place, so that a
    /// statement is compiled as it would be for a writer.
    pub(crate) fn load_triggers(&self) -> Result<()> {
        if !self.connection.is_readonly(MAIN_DB)? {
            return Ok(());
        }
        let sql =
            "SELECT substr(sql, length('CREATE') + 1) FROM main.sqlite_schema WHERE type = 'trigger' ORDER BY rowid";
        let triggers = self.all(sql, |row| row.get::<_, String>(0))?;
        triggers.iter().try_for_each(|trigger| self.change(&format!("CREATE TEMP {trigger}")).map(drop))
    }

    /// The triggers that a statement would fire. Nothing is run.
    pub(crate) fn triggers_of(&self, statement: &str) -> Result<Triggers> {
        locked(&self.hooks).triggers = Some(Triggers::new());
        let prepared = self.connection.prepare(statement);
        let mut triggers = locked(&self.hooks).triggers.take().unwrap_or_default();
        prepared?;
        if triggers.is_empty() {
            return Ok(triggers);
        }
        // SQLite names the views that it reads through in the same way.
        let names =
            self.all("SELECT name FROM main.sqlite_schema WHERE type = 'trigger'", |row| row.get::<_, String>(0))?;
        triggers.retain(|name, _| names.contains(name));
        Ok(triggers)
    }

    /// Each table and column that a layout's `query` reads. Nothing is run.
    pub(crate) fn reads_of(&self, query: &str) -> Result<Vec<(String, String)>> {
        // The authorizer hears nothing of a statement that is prepared already.
        self.connection.flush_prepared_statement_cache();
        locked(&self.hooks).reads = Some(Vec::new());
        let prepared = self.prepare_error(&format!("SELECT 1 FROM ({query}\n)"));
        let reads = locked(&self.hooks).reads.take().unwrap_or_default();
        prepared.map(|_| reads)
    }

    /// The statement that made a trigger.
    pub(crate) fn trigger_sql(&self, name: &str) -> Result<String> {
        self.value(&format!("SELECT sql FROM main.sqlite_schema WHERE type = 'trigger' AND name = {}", literal(name)))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// An empty database in memory, with the same encoding and size of pages, to try changes on.
    pub(crate) fn empty_twin(&self) -> Result<Self> {
        let copy = Connection::open_in_memory()?;
        let encoding = literal(&self.value::<String>("PRAGMA encoding")?);
        let page_size: u32 = self.value("PRAGMA main.page_size")?;
        copy.execute_batch(&format!(
            "PRAGMA encoding = {encoding}; PRAGMA page_size = {page_size}; PRAGMA foreign_keys = OFF;
             PRAGMA temp_store = MEMORY"
        ))?;
        Self::new(copy, PathBuf::new(), self.now, None)
    }

    /// Fills an [empty twin](Self::empty_twin) with all of this database.
    pub(crate) fn copy_into(&self, mut twin: Self) -> Result<Self> {
        let step = Backup::new(&self.connection, &mut twin.connection)?.step(-1)?;
        if step == StepResult::Done { Ok(twin) } else { Err(Error::Interrupted) }
    }

    /// Runs statements of retain's own.
    pub(crate) fn run(&self, sql: &str) -> Result<()> {
        self.confined(false, || Ok(self.connection.execute_batch(sql)?))
    }

    /// Runs one statement, which may hold a layout's SQL, and counts the rows that it changed.
    pub(crate) fn change(&self, sql: &str) -> Result<u64> {
        self.confined(true, || Ok(self.prepare(sql)?.raw_execute()? as u64))
    }

    /// Runs one query, which can only read.
    pub(crate) fn each(&self, sql: &str, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        self.confined(true, || {
            let mut statement = self.prepare(sql)?;
            if !statement.readonly() {
                return Err(Error::Unreadable(format!("a query may only read, and this one writes: {sql}")));
            }
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                visit(row)?;
            }
            Ok(())
        })
    }

    /// One statement, with `:now` as Unix milliseconds.
    fn prepare(&self, sql: &str) -> Result<CachedStatement<'_>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        if let Some(index) = statement.parameter_index(":now")? {
            statement.raw_bind_parameter(index, self.now.as_millisecond())?;
        }
        Ok(statement)
    }

    /// Runs `work` with side effects denied, or allowed. A pragma's function asks only once it runs.
    fn confined<T>(&self, is_confined: bool, work: impl FnOnce() -> T) -> T {
        let before = std::mem::replace(&mut locked(&self.hooks).is_confined, is_confined);
        let outcome = work();
        locked(&self.hooks).is_confined = before;
        outcome
    }

    /// Runs one query and converts each row.
    pub(crate) fn all<T>(&self, sql: &str, convert: impl Fn(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.each(sql, |row| {
            found.push(convert(row)?);
            Ok(())
        })?;
        Ok(found)
    }

    /// The first value that a query yields.
    pub(crate) fn value<T: FromSql>(&self, sql: &str) -> Result<T> {
        let first = self.all(sql, |row| row.get(0))?.into_iter().next();
        Ok(first.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
    }

    /// The answer to a pragma of retain's own that may write.
    pub(crate) fn pragma<T: FromSql>(&self, sql: &str) -> Result<T> {
        self.confined(false, || Ok(self.connection.prepare_cached(sql)?.query_row([], |row| row.get(0))?))
    }

    /// What SQLite has against a statement, if anything. Nothing is run.
    pub(crate) fn prepare_error(&self, sql: &str) -> Result<Option<String>> {
        match self.confined(true, || self.prepare(sql)) {
            Ok(_) => Ok(None),
            Err(Error::Database { kind, message }) if kind != DatabaseFailure::Busy => Ok(Some(message)),
            Err(error) => Err(error),
        }
    }

    /// The names of the columns that a query yields. Nothing is run.
    pub(crate) fn column_names(&self, sql: &str) -> Result<Vec<String>> {
        self.confined(true, || Ok(self.prepare(sql)?.column_names().map(str::to_owned).collect()))
    }

    /// A number that changes whenever another connection commits.
    pub(crate) fn version(&self) -> Result<i64> {
        self.value("PRAGMA main.data_version")
    }

    pub(crate) fn is_wal(&self) -> Result<bool> {
        Ok(self.pragma::<String>("PRAGMA main.journal_mode")? == "wal")
    }

    pub(crate) fn pages(&self) -> Result<Pages> {
        let size: u64 = self.value("PRAGMA main.page_size")?;
        let bytes = |pragma| self.value::<u64>(pragma).map(|pages| pages * size);
        Ok(Pages { total: bytes("PRAGMA main.page_count")?, free: bytes("PRAGMA main.freelist_count")? })
    }

    /// Its size on disk, with its WAL.
    pub(crate) fn disk_bytes(&self) -> u64 {
        file_bytes(&self.path)
    }

    /// A way to ask whether another process has the database open.
    pub(crate) fn lock_probe(&self) -> Result<LockProbe> {
        Ok(LockProbe { path: self.path.clone(), wal: self.is_wal()? })
    }

    /// Ends any open transaction without keeping its changes.
    pub(crate) fn roll_back(&self) -> Result<()> {
        if self.connection.is_autocommit() { Ok(()) } else { self.run("ROLLBACK") }
    }

    /// Runs `work` with the agent's own triggers switched off. Temporary triggers still fire.
    pub(crate) fn without_triggers<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        let outcome = work();
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, true)?;
        outcome
    }
}

pub(crate) fn hex_digest<D: Digest>(bytes: &[u8]) -> String {
    hex::encode(D::digest(bytes))
}

/// A `file:` URI, which can carry any byte of a path.
pub(crate) fn uri(path: &Path) -> String {
    let encode = |byte: &u8| if *byte == b'/' { "/".to_owned() } else { format!("%{byte:02X}") };
    format!("file://{}", path.as_os_str().as_encoded_bytes().iter().map(encode).collect::<String>())
}

/// A table's or a column's name, as SQL.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Any text, as an SQL literal.
pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The bytes of a text or a blob.
pub(crate) fn bytes(value: ValueRef<'_>) -> Option<&[u8]> {
    value.as_bytes().if_valid()
}

/// A value as the text of an id or a key.
pub(crate) fn text(value: ValueRef<'_>) -> Option<std::borrow::Cow<'_, str>> {
    match value {
        ValueRef::Integer(number) => Some(number.to_string().into()),
        other => bytes(other).map(String::from_utf8_lossy),
    }
}
