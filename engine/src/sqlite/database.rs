//! An open database, and the operations on it.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::connection::{Db, bytes, text};
use super::footprint::{Importer, load_ids};
use super::layout_check;
use super::schema::Schema;
use super::sessions::SessionQuery;
use super::space::{self, Pages};
use crate::error::{Error, Result};
use crate::fs::path_from_bytes;
use crate::fs::probe;
use crate::host::Host;
use crate::layout::{self, Archive, Requirement, Tables};
use crate::rows::Size;
use crate::session::FactSet;
use crate::sql::trims::TrimmedTables;
use crate::sql::{Access, Charge, LabelledSize, Shape};

/// An open database, with what the layout and its own schema say about it.
pub(crate) struct Database {
    pub(super) db: Db,
    shape: Shape,
    pub(super) trimmed: TrimmedTables,
    schema_version: Cell<i64>,
}

impl Deref for Database {
    type Target = Shape;

    fn deref(&self) -> &Shape {
        &self.shape
    }
}

impl Database {
    /// Opens `path` with the one of `candidates` that fits it.
    pub(crate) fn open(
        path: &Path,
        access: Access,
        candidates: &[&layout::Database],
        added: &Tables,
        now: Timestamp,
    ) -> Result<Self> {
        let db = match access {
            Access::Read => Db::read(path, now)?,
            Access::Write => Db::write(path, now)?,
        };
        db.run("BEGIN")?;
        let schema_version = db.value("PRAGMA main.schema_version")?;
        db.load_triggers()?;
        let schema = Schema::read(&db)?;
        db.run("COMMIT")?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let schema_version = Cell::new(schema_version);
        let shape = Shape::new(name, schema, candidates, added);
        let database = Self { db, shape, trimmed: Ok(Vec::new()), schema_version };
        Ok(Self { trimmed: database.find_trimmed_tables(&database)?, ..database })
    }

    pub(crate) fn path(&self) -> &Path {
        self.db.path()
    }

    /// From now on it is read as of one moment, where that keeps no writer waiting.
    pub(crate) fn begin_snapshot(&self) -> Result<()> {
        if self.db.is_wal()? { self.db.run("BEGIN") } else { Ok(()) }
    }

    /// A number that changes whenever another connection commits.
    pub(crate) fn version(&self) -> Result<i64> {
        self.db.version()
    }

    pub(crate) fn is_open_elsewhere(&self) -> Result<bool> {
        Ok(self.db.lock_probe()?.is_open_elsewhere())
    }

    /// Reads sessions, with these facts; `None` where it has no table of them. See [`super::sessions`].
    pub(crate) fn session_query(&self, facts: FactSet) -> Result<Option<SessionQuery<'_>>> {
        SessionQuery::new(self, facts)
    }

    /// Visits the id of every session, at least once.
    pub(crate) fn each_id(&self, mut visit: impl FnMut(&str)) -> Result<()> {
        self.each_text(&self.all_ids().ok_or_else(|| self.lacks_sessions())?, |[id]| visit(id))
    }

    /// Visits the first values of each row of a query, as text. A NULL is empty.
    pub(crate) fn each_text<const N: usize>(&self, sql: &str, mut visit: impl FnMut([&str; N])) -> Result<()> {
        self.db.each(sql, |row| {
            let mut values = [const { Cow::Borrowed("") }; N];
            for (at, value) in values.iter_mut().enumerate() {
                *value = text(row.get_ref(at)?).unwrap_or_default();
            }
            visit(values.each_ref().map(|value| &**value));
            Ok(())
        })
    }

    /// The same for the rows whose `session_id` is among `ids`.
    pub(crate) fn each_text_of<const N: usize>(
        &self,
        sql: &str,
        ids: &[&str],
        visit: impl FnMut([&str; N]),
    ) -> Result<()> {
        load_ids(&self.db, "retain_around", ids.iter().map(|id| (0, *id)))?;
        self.each_text(
            &format!("SELECT * FROM ({sql}) WHERE session_id IN (SELECT value FROM temp.retain_around)"),
            visit,
        )
    }

    /// The rows of an adapter's own query, whose values must all be text.
    pub(crate) fn query<const N: usize>(&self, sql: &str, parameters: &[&str]) -> Result<Vec<[String; N]>> {
        query(&self.db, sql, parameters)
    }

    /// Each folder that a `root` line names, after that line's name.
    pub(crate) fn roots(&self) -> Result<Vec<(&str, PathBuf)>> {
        let mut roots = Vec::new();
        for root in self.applicable(&self.layout.roots) {
            self.db.each(&root.query, |row| {
                let path = bytes(row.get_ref(0)?).filter(|path| !path.is_empty());
                roots.extend(path.map(|path| (&*root.name, path_from_bytes(path).components().collect())));
                Ok(())
            })?;
        }
        Ok(roots)
    }

    /// The message of the first `require` line that it does not meet.
    pub(crate) fn unmet_requirement(&self) -> Result<Option<&str>> {
        for Requirement { query, message } in &self.layout.requirements {
            if self.db.prepare_error(query)?.is_some()
                || !self.db.value::<bool>(&format!("SELECT ({query}\n) IS TRUE"))?
            {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Why no rows can be removed from it, if its schema rules that out.
    pub(crate) fn obstacle(&self) -> Result<Option<String>> {
        self.unreachable_table().map_or_else(|| self.unwritable_index(), |why| Ok(Some(why)))
    }

    /// See [`super::layout_check`].
    pub(crate) fn layout_faults(&self) -> Result<Vec<String>> {
        layout_check::faults_in(self)
    }

    /// Fails if it is damaged. See [`super::health`].
    pub(crate) fn check_health(&self, host: &Host) -> Result<()> {
        self.health_check().run_on(&self.db, host)
    }

    /// Begins putting the rows of bundles back.
    pub(crate) fn importer(&self, is_elsewhere: bool) -> Importer<'_> {
        Importer::new(self, is_elsewhere)
    }

    /// Sets or clears the agent's archive marker, if it has one. The write lock must be held.
    pub(crate) fn set_archived<'s>(&self, ids: impl Iterator<Item = &'s str>, is_archived: bool) -> Result<()> {
        let Some(Archive { column, set, clear }) = &self.layout.archive else { return Ok(()) };
        self.update_sessions(column, if is_archived { set } else { clear }, ids)
    }

    /// The size of each table that sessions own rows of. `charge` is told the bytes of each row that is one session's.
    /// A table of more than `sample` rows is estimated. See [`super::sizes`].
    pub(crate) fn owned_sizes(&self, sample: Option<u64>, charge: Charge) -> Result<Vec<LabelledSize>> {
        let sizes = self.sizes(self.graph.nodes.iter().map(|node| &*node.table), sample, Some(charge))?;
        Ok(sizes.iter().map(|size| size.labelled(self)).collect())
    }

    /// The size of each of the other tables. A search index counts as one table with no rows.
    pub(crate) fn other_sizes(&self, sample: u64) -> Result<Vec<LabelledSize>> {
        let unowned = self.schema.tables.iter().filter(|table| self.graph.position(&table.name).is_none());
        let mut sizes: Vec<_> = self
            .sizes(unowned.map(AsRef::as_ref), Some(sample), None)?
            .iter()
            .map(|size| size.labelled(self))
            .collect();
        for shadow in self.sizes(self.schema.shadows.iter().map(AsRef::as_ref), Some(sample / 10), None)? {
            let (index, _) = shadow.table.name.rsplit_once('_').unwrap_or_default();
            sizes.push(LabelledSize {
                label: self.label(index),
                size: Size { rows: 0, ..shadow.size },
                estimated: false,
            });
        }
        Ok(sizes)
    }

    /// About how much text these search indexes keep a copy of.
    pub(crate) fn copied_text(&self, indexes: &[&str]) -> Result<u64> {
        let copies = indexes.iter().filter_map(|index| self.own_content(index));
        Ok(self.sizes(copies, Some(10_000), None)?.iter().map(|copy| copy.size.bytes).sum())
    }

    pub(crate) fn pages(&self) -> Result<Pages> {
        self.db.pages()
    }

    /// Its likely pages once it has lost these rows, by the label of their table. See [`super::space`].
    pub(crate) fn pages_without(&self, lost: &BTreeMap<String, Size>) -> Result<Pages> {
        space::estimate(self, lost)
    }

    /// What compacting it writes once it has these pages: the copy, and the journal of writing that back.
    pub(crate) fn room_to_compact(&self, pages: Pages) -> Result<u64> {
        Ok(pages.used() + if self.db.is_wal()? { pages.used() } else { pages.total })
    }

    /// Its size on the disk, with its WAL.
    pub(crate) fn disk_bytes(&self) -> u64 {
        self.db.disk_bytes()
    }

    /// Gives the disk back what its WAL has taken, unless a reader is in the way.
    pub(crate) fn empty_log(&self) -> Result<()> {
        self.db.empty_wal().map(drop)
    }

    /// Writing a copy back counts as a change of schema, though the schema is the same.
    pub(super) fn accept_own_rewrite(&self) {
        self.schema_version.update(|version| version + 1);
    }

    /// Whether a bundle that names a database `name` means this one.
    pub(crate) fn goes_by(&self, name: &str) -> bool {
        name == self.name || probe::is_name_of(name, self.path())
    }

    /// Takes the write lock.
    pub(crate) fn lock(&self) -> Result<()> {
        self.db.run("BEGIN IMMEDIATE")?;
        if self.db.value::<i64>("PRAGMA main.schema_version")? != self.schema_version.get() {
            return Err(Error::InUse(format!("the schema of `{}` changed during the run; run again", self.name)));
        }
        Ok(())
    }
}

/// Runs an adapter's own query on a database that no layout describes. It has no rows if the database lacks the
/// table that it `needs`.
pub(crate) fn query_file<const N: usize>(
    path: &Path,
    needs: Option<&str>,
    sql: &str,
    parameters: &[&str],
    now: Timestamp,
) -> Result<Vec<[String; N]>> {
    let db = Db::read(path, now)?;
    match needs {
        Some(table) if !db.connection.table_exists(None, table)? => Ok(Vec::new()),
        _ => query(&db, sql, parameters),
    }
}

fn query<const N: usize>(db: &Db, sql: &str, parameters: &[&str]) -> Result<Vec<[String; N]>> {
    let mut statement = db.connection.prepare_cached(sql)?;
    let rows = statement.query_map(rusqlite::params_from_iter(parameters), |row| {
        let mut values = [const { String::new() }; N];
        values.iter_mut().enumerate().try_for_each(|(at, value)| row.get(at).map(|text| *value = text))?;
        Ok(values)
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}
