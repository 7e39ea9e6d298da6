//! retain's own files, as rows of one table in the schema `retain`. `docs/formats.md` describes it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use postgres::types::Type;

use super::Server;
use super::connection::Purpose;
use super::lock::key;
use super::text::{array, literal};
use crate::error::{Error, IoContext, Result};

const TABLE: &str = "retain.state_files";

/// A file is cut into parts of about this size, and no more of it is in memory at once.
const PART: usize = 1 << 20;

/// Parts wait until there are this many bytes of them, so that many small files take one statement.
const OUTBOX: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Files {
    is_table_there: AtomicBool,
    outbox: Mutex<Outbox>,
}

/// The columns of the parts that wait.
#[derive(Default)]
struct Outbox {
    folders: Vec<String>,
    names: Vec<String>,
    parts: Vec<i32>,
    contents: Vec<Vec<u8>>,
    bytes: usize,
}

impl Server {
    fn has_table_of_files(&self) -> Result<bool> {
        let is_there = &self.files.is_table_there;
        if !is_there.load(Ordering::Relaxed) {
            // Unlike `to_regclass`, this needs no right on the schema.
            let sql = "EXISTS (SELECT FROM pg_tables WHERE schemaname = 'retain' AND tablename = 'state_files')";
            is_there.store(self.connection.value(sql)?, Ordering::Relaxed);
        }
        Ok(is_there.load(Ordering::Relaxed))
    }

    pub(super) fn make_table_of_files(&self) -> Result<()> {
        if self.has_table_of_files()? {
            return Ok(());
        }
        let transaction = self.connection.begin(Purpose::Write)?;
        self.connection.run(&format!("SELECT pg_advisory_xact_lock({})", key("setup", "")))?;
        // `IF NOT EXISTS` would need the right to create a schema even where it is there.
        if !self.connection.value::<bool>("EXISTS (SELECT FROM pg_namespace WHERE nspname = 'retain')")? {
            self.connection.run("CREATE SCHEMA retain")?;
        }
        if !self.has_table_of_files()? {
            self.connection.run(&format!(
                r#"CREATE TABLE {TABLE} (
                    store text COLLATE "C", folder text COLLATE "C", name text COLLATE "C", part integer,
                    content bytea NOT NULL, PRIMARY KEY (store, folder, name, part));
                ALTER TABLE {TABLE} ALTER content SET STORAGE EXTERNAL"#
            ))?;
        }
        transaction.commit()
    }

    /// The small file of this name in each store of the database.
    pub(crate) fn file_of_each_store(&self, name: &str) -> Result<Vec<Vec<u8>>> {
        if !self.has_table_of_files()? {
            return Ok(Vec::new());
        }
        let (whole, name) = ("string_agg(content, '' ORDER BY part)", literal(name));
        self.connection
            .column(&format!("SELECT {whole} FROM {TABLE} WHERE folder = '' AND name = {name} GROUP BY store"))
    }

    /// The file `name` of each other store, and whether this one may reach its sessions going by names: this layout names
    /// its table, in a schema where it finds any of its tables, or that table has since been moved or dropped.
    pub(crate) fn files_of_others(&self, name: &str) -> Result<Vec<(Vec<u8>, bool)>> {
        if !self.has_table_of_files()? {
            return Ok(Vec::new());
        }
        let (name, own, named) = (literal(name), literal(self.store()?), array(self.named.iter().map(String::as_str)));
        let sql = format!(
            "WITH known AS (SELECT concat(nspname, '.', relname) COLLATE \"C\" AS store, nspname, relname, c.oid
                FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE lower(relname) = ANY({named}))
             SELECT string_agg(content, '' ORDER BY part), bool_or(lower(substring(store FROM '[^.]*$')) = ANY({named})
                AND (oid IS NULL OR nspname IN (SELECT nspname FROM known WHERE pg_table_is_visible(oid))))
             FROM {TABLE} LEFT JOIN known USING (store) WHERE folder = '' AND name = {name} AND store <> {own}
             GROUP BY store"
        );
        self.connection.all(&sql, &[], |row| Ok((row.try_get(0)?, row.try_get(1)?)))
    }

    /// The tables that the layout takes rows from, by name or through a cascade. The server's own number for each outlasts
    /// a rename and a move, and its `SCHEMA.TABLE` a dump and restore.
    pub(crate) fn tables_reached(&self) -> Result<BTreeMap<i64, String>> {
        let named = array(self.named.iter().map(String::as_str));
        let sql = format!(
            "WITH RECURSIVE reached(number) AS (
                SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                    WHERE (lower(relname) = ANY({named}) AND pg_table_is_visible(c.oid))
                        OR lower(concat(nspname, '.', relname)) = ANY({named})
                UNION SELECT conrelid FROM pg_constraint JOIN reached ON confrelid = number
                    WHERE confdeltype = 'c' AND conparentid = 0)
             SELECT number::int8, concat(nspname, '.', relname)
             FROM reached JOIN pg_class c ON c.oid = number JOIN pg_namespace n ON n.oid = relnamespace"
        );
        Ok(self.connection.all(&sql, &[], |row| Ok((row.try_get(0)?, row.try_get(1)?)))?.into_iter().collect())
    }

    fn outbox(&self) -> MutexGuard<'_, Outbox> {
        self.files.outbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Inserts the parts that wait, in the open transaction if there is one.
    pub(super) fn send_outbox(&self) -> Result<()> {
        let Outbox { folders, names, parts, contents, .. } = &std::mem::take(&mut *self.outbox());
        if names.is_empty() {
            return Ok(());
        }
        let sql = format!("INSERT INTO {TABLE} SELECT {}, * FROM unnest($1, $2, $3, $4)", literal(self.store()?));
        let (texts, numbers) = (Type::TEXT_ARRAY, Type::INT4_ARRAY);
        let columns = [(folders as _, texts.clone()), (names as _, texts), (parts as _, numbers)];
        self.connection.change(&sql, &[&columns[..], &[(contents as _, Type::BYTEA_ARRAY)]].concat()).map(drop)
    }
}

/// The files of one store that have the same `folder`. It is there whether it has any or not.
#[derive(Clone)]
pub(crate) struct Folder {
    server: Arc<Server>,
    name: String,
    /// What reports call it.
    path: PathBuf,
}

impl std::fmt::Debug for Folder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.path.fmt(formatter)
    }
}

impl Folder {
    /// What `.retain/` is to a store on a disk.
    pub(crate) fn top(server: &Arc<Server>) -> Result<Self> {
        Ok(Self {
            server: Arc::clone(server),
            name: String::new(),
            path: format!("{TABLE}/{}", server.store()?).into(),
        })
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        let whole = Path::new(&self.name).join(name).to_string_lossy().into_owned();
        Self { server: Arc::clone(&self.server), name: whole, path: self.path.join(name) }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// SQL that is true of its rows, once all that was written is among them. `None` where there can be none.
    fn own_rows(&self) -> Result<Option<String>> {
        self.sync()?;
        let condition = format!("store = {} AND folder = {}", literal(self.server.store()?), literal(&self.name));
        Ok(self.server.has_table_of_files()?.then_some(condition))
    }

    fn absent<T>(&self, name: &str) -> Result<T> {
        Err(ErrorKind::NotFound).io_context("open", self.path.join(name))
    }

    /// The names that end in `suffix`, sorted.
    pub(crate) fn names_ending(&self, suffix: &str) -> Result<Vec<String>> {
        let Some(own) = self.own_rows()? else { return Ok(Vec::new()) };
        let ends = format!("right(name, {}) = {}", suffix.chars().count(), literal(suffix));
        self.server.connection.column(&format!("SELECT DISTINCT name FROM {TABLE} WHERE {own} AND {ends} ORDER BY 1"))
    }

    /// The size of all files in it and below it.
    pub(crate) fn bytes(&self) -> Result<u64> {
        if self.own_rows()?.is_none() {
            return Ok(0);
        }
        let (store, name) = (literal(self.server.store()?), literal(&self.name));
        let from = format!("{TABLE} WHERE store = {store} AND starts_with(folder, {name})");
        let sql = format!("SELECT coalesce(sum(octet_length(content)), 0)::int8 FROM {from}");
        self.server.connection.value(&sql).map(i64::unsigned_abs)
    }

    /// Visits the name, the size and the first `length` bytes of each of these files, with one query.
    pub(crate) fn heads(&self, names: &[String], length: u32, mut visit: impl FnMut(&str, u64, &[u8])) -> Result<()> {
        let Some(own) = self.own_rows()? else { return Ok(()) };
        let names = array(names.iter().map(String::as_str));
        let sql = format!(
            "SELECT name, (SELECT sum(octet_length(content)) FROM {TABLE} WHERE {own} AND name = first.name),
                substring(content FOR {length}) FROM {TABLE} first WHERE {own} AND name = ANY({names}) AND part = 0"
        );
        self.server.connection.each(&sql, &[], |row| {
            visit(row.try_get(0)?, row.try_get::<_, i64>(1)?.unsigned_abs(), row.try_get(2)?);
            Ok(())
        })
    }

    pub(crate) fn size(&self, name: &str) -> Result<u64> {
        let mut size = None;
        self.heads(&[name.to_owned()], 0, |_, bytes, _| size = Some(bytes))?;
        size.map_or_else(|| self.absent(name), Ok)
    }

    /// Opens a file to read, and gives its size.
    pub(crate) fn open(&self, name: &str) -> Result<(impl Read + Send + use<>, u64)> {
        let Some(own) = self.own_rows()? else { return self.absent(name) };
        let rows = format!("{TABLE} WHERE {own} AND name = {}", literal(name));
        let mut file =
            OpenFile { server: Arc::clone(&self.server), rows, part: -1, content: Default::default(), left: 0 };
        match file.advance()? {
            Some(size) => Ok((file, size)),
            None => self.absent(name),
        }
    }

    /// Begins a file, which must not exist.
    pub(crate) fn create(&self, name: &str) -> NewFile {
        NewFile { folder: self.clone(), name: name.to_owned(), part: 0, content: Vec::new() }
    }

    /// Replaces a file in one transaction.
    pub(crate) fn replace(&self, name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let transaction = self.server.connection.begin(Purpose::Write)?;
        self.remove_all(&[name])?;
        let mut file = self.create(name);
        let written = write(&mut file).and_then(|()| file.flush()).io_context("write", self.path.join(name));
        written.and(self.sync()).and_then(|()| transaction.commit())
    }

    /// Gives each file its new name, which must be free.
    pub(crate) fn rename_all(&self, names: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<()> {
        let (Some((first, _)), Some(own)) = (names.first(), self.own_rows()?) else { return Ok(()) };
        let (old, new) = (array(names.iter().map(|it| it.0.as_ref())), array(names.iter().map(|it| it.1.as_ref())));
        let sql = format!(
            "WITH renamed AS (UPDATE {TABLE} SET name = r.after FROM unnest({old}, {new}) r(before, after)
             WHERE {own} AND name = r.before RETURNING part) SELECT FROM renamed WHERE part = 0"
        );
        if self.server.connection.change(&sql, &[])? < names.len() as u64 {
            self.absent(first.as_ref())
        } else {
            Ok(())
        }
    }

    /// Removes files. One that is already gone is no error.
    pub(crate) fn remove_all(&self, names: &[impl AsRef<str>]) -> Result<()> {
        let Some(own) = self.own_rows()?.filter(|_| !names.is_empty()) else { return Ok(()) };
        let names = array(names.iter().map(AsRef::as_ref));
        self.server
            .connection
            .change(&format!("DELETE FROM {TABLE} WHERE {own} AND name = ANY({names})"), &[])
            .map(drop)
    }

    /// Makes all that was flushed durable, or a part of the open transaction.
    pub(crate) fn sync(&self) -> Result<()> {
        self.server.send_outbox()
    }
}

/// A file that is being written. Only what is flushed counts.
pub(crate) struct NewFile {
    folder: Folder,
    name: String,
    part: i32,
    content: Vec<u8>,
}

impl NewFile {
    /// See [`Folder::sync`].
    pub(crate) fn sync(&mut self) -> io::Result<()> {
        self.flush().and_then(|()| self.folder.sync().map_err(io::Error::other))
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.content.len() >= PART {
            self.flush()?;
        }
        let bytes = &bytes[..bytes.len().min(PART)];
        self.content.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.content.is_empty() && self.part > 0 {
            return Ok(());
        }
        let mut outbox = self.folder.server.outbox();
        outbox.bytes += self.content.len();
        outbox.folders.push(self.folder.name.clone());
        outbox.names.push(self.name.clone());
        outbox.parts.push(self.part);
        outbox.contents.push(std::mem::take(&mut self.content));
        self.part += 1;
        let is_full = outbox.bytes >= OUTBOX;
        drop(outbox);
        if is_full { self.folder.sync().map_err(io::Error::other) } else { Ok(()) }
    }
}

/// A file that is read a part at a time.
struct OpenFile {
    server: Arc<Server>,
    /// What follows `FROM` to give its parts.
    rows: String,
    part: i32,
    content: io::Cursor<Vec<u8>>,
    /// The bytes in the parts after this one.
    left: u64,
}

impl OpenFile {
    /// Fetches the next part, if there is one, and gives the size of that with all after it.
    fn advance(&mut self) -> Result<Option<u64>> {
        let rest = format!("{} AND part > {}", self.rows, self.part);
        let sql = format!(
            "SELECT part, content, (SELECT sum(octet_length(content)) FROM {rest}) FROM {rest} ORDER BY part LIMIT 1"
        );
        let read =
            |row: &postgres::Row| Ok((row.try_get(0)?, row.try_get::<_, Vec<u8>>(1)?, row.try_get::<_, i64>(2)?));
        let Some((part, content, size)) = self.server.connection.all(&sql, &[], read)?.pop() else { return Ok(None) };
        (self.part, self.left, self.content) =
            (part, size.unsigned_abs() - content.len() as u64, io::Cursor::new(content));
        Ok(Some(size.unsigned_abs()))
    }
}

impl Read for OpenFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.left > 0 && self.content.position() == self.content.get_ref().len() as u64 {
            let removed = || Error::Unreadable("it was removed while it was read".to_owned());
            self.advance().and_then(|size| size.ok_or_else(removed)).map_err(io::Error::other)?;
        }
        self.content.read(buffer)
    }
}
