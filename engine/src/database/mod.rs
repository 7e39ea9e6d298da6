//! The operations on a store's rows, whichever database has them. All above this module is written once.
//!
//! | operation | where |
//! |---|---|
//! | List sessions, and read some again | [`Database::session_query`] |
//! | Build the footprint of some sessions, and measure it | [`Database::footprint`], [`Footprint`] |
//! | Export a footprint for a bundle, with its digest | [`Exporter`] |
//! | Run a transaction under a time budget | [`Writer::transaction`] |
//! | In one: remove a footprint, import rows, archive, trim | [`Footprint::remove`], [`Importer`], [`Database::set_archived`], [`Trimmable`] |
//!
//! What only a file has, such as free pages and claims on the files beside it, is reached by [`Database::file`].

use std::ops::Deref;
use std::rc::Rc;

use foldhash::HashSet;

use crate::error::Result;
use crate::postgres;
use crate::session::FactSet;
use crate::sql::sessions::SessionRow;
use crate::sql::{Charge, LabelledSize, OwnerNumber, Shape};
use crate::sqlite;
use crate::warning::Warning;

/// Evaluates the same text for either variant of an enum of this module.
macro_rules! either {
    ($value:expr, $it:ident => $body:expr) => {
        match $value {
            Self::Sqlite($it) => $body,
            Self::Postgres($it) => $body,
        }
    };
}

mod footprint;
mod importer;
mod trimmable;
mod writer;

pub(crate) use footprint::{Exporter, Footprint};
pub(crate) use importer::Importer;
pub(crate) use trimmable::Trimmable;
pub(crate) use writer::{WriteTx, Writer};

/// An open database. A [`Writer`] shares it.
pub(crate) enum Database {
    Sqlite(Rc<sqlite::Database>),
    Postgres(Rc<postgres::Database>),
}

impl Deref for Database {
    type Target = Shape;

    fn deref(&self) -> &Shape {
        either!(self, it => it)
    }
}

impl Database {
    /// `None` for a server's.
    pub(crate) fn file(&self) -> Option<&sqlite::Database> {
        match self {
            Self::Sqlite(database) => Some(database),
            Self::Postgres(_) => None,
        }
    }

    /// The same, to be closed by its new owner. `None` also while a writer shares it.
    pub(crate) fn into_file(self) -> Option<sqlite::Database> {
        match self {
            Self::Sqlite(database) => Rc::into_inner(database),
            Self::Postgres(_) => None,
        }
    }

    /// From now on it is read as of one moment, where that keeps no writer waiting.
    pub(crate) fn begin_snapshot(&self) -> Result<()> {
        either!(self, it => it.begin_snapshot())
    }

    /// Reads sessions, with these facts; `None` where it has no table of them.
    pub(crate) fn session_query(&self, facts: FactSet) -> Result<Option<SessionQuery<'_>>> {
        Ok(match self {
            Self::Sqlite(database) => database.session_query(facts)?.map(SessionQuery::Sqlite),
            Self::Postgres(database) => Some(SessionQuery::Postgres(postgres::SessionQuery::new(database, facts)?)),
        })
    }

    /// Visits the id of every session, at least once.
    pub(crate) fn each_id(&self, visit: impl FnMut(&str)) -> Result<()> {
        either!(self, it => it.each_id(visit))
    }

    /// The message of the first `require` line that it does not meet.
    pub(crate) fn unmet_requirement(&self) -> Result<Option<&str>> {
        either!(self, it => it.unmet_requirement())
    }

    /// Why no rows can be removed from it, if its schema rules that out.
    pub(crate) fn obstacle(&self) -> Result<Option<String>> {
        match self {
            Self::Sqlite(database) => database.obstacle(),
            Self::Postgres(database) => Ok(database.obstacle()),
        }
    }

    /// What the layout asks of it in vain.
    pub(crate) fn layout_faults(&self) -> Result<Vec<String>> {
        either!(self, it => it.layout_faults())
    }

    /// Whether its table of sessions has each of `ids`; `None` if it has no such table. No other session is read.
    pub(crate) fn has_all<'s>(&self, ids: impl Iterator<Item = &'s str> + Clone) -> Result<Option<bool>> {
        let Some(query) = self.session_query(FactSet::default())? else { return Ok(None) };
        let mut missing: HashSet<_> = ids.clone().collect();
        query.around(ids, |row| _ = missing.remove(&*row.session.id))?;
        Ok(Some(missing.is_empty()))
    }

    /// Marks the rows of `sessions`, to read or to copy them.
    pub(crate) fn footprint<'s>(
        &self,
        sessions: impl IntoIterator<Item = (OwnerNumber, &'s str)>,
    ) -> Result<Footprint<'_>> {
        match self {
            Self::Sqlite(database) => sqlite::Footprint::of_own_rows(database, sessions).map(Footprint::Sqlite),
            Self::Postgres(_) => self.footprint_of_removal(sessions, false, &[]),
        }
    }

    /// Marks all that removing `sessions` takes: also other sessions' rows that a cascade reaches, with `orphans` those
    /// that belong to nobody, and those that go only because the owners in `erased` are being erased.
    pub(crate) fn footprint_of_removal<'s>(
        &self,
        sessions: impl IntoIterator<Item = (OwnerNumber, &'s str)>,
        orphans: bool,
        erased: &[OwnerNumber],
    ) -> Result<Footprint<'_>> {
        match self {
            Self::Sqlite(database) => {
                sqlite::Footprint::of_removal(database, sessions, orphans, erased).map(Footprint::Sqlite)
            }
            Self::Postgres(database) => {
                postgres::Footprint::new(database, sessions, orphans, erased).map(Footprint::Postgres)
            }
        }
    }

    /// Sets or clears the agent's archive marker, if it has one, within a transaction.
    pub(crate) fn set_archived<'s>(&self, ids: impl Iterator<Item = &'s str>, is_archived: bool) -> Result<()> {
        either!(self, it => it.set_archived(ids, is_archived))
    }

    /// The size of each table that sessions own rows of. `charge` is told the bytes of each session's.
    /// A table of more than `sample` rows may be estimated.
    pub(crate) fn owned_sizes(&self, sample: Option<u64>, charge: Charge) -> Result<Vec<LabelledSize>> {
        match self {
            Self::Sqlite(database) => database.owned_sizes(sample, charge),
            Self::Postgres(database) => database.owned_sizes(charge),
        }
    }

    /// What it takes on its disk. Of a server's database, only the tables that sessions own count.
    pub(crate) fn disk_bytes(&self) -> Result<u64> {
        match self {
            Self::Sqlite(database) => Ok(database.disk_bytes()),
            Self::Postgres(database) => database.disk_bytes(),
        }
    }

    /// Whether a bundle that names a database `name` means this one.
    pub(crate) fn goes_by(&self, name: &str) -> bool {
        self.file().map_or(name == self.name, |file| file.goes_by(name))
    }
}

/// The query for a set of facts.
pub(crate) enum SessionQuery<'a> {
    Sqlite(sqlite::SessionQuery<'a>),
    Postgres(postgres::SessionQuery<'a>),
}

impl SessionQuery<'_> {
    pub(crate) fn all(&self, visit: impl FnMut(SessionRow)) -> Result<()> {
        either!(self, it => it.all(visit))
    }

    /// The sessions with these ids, and any that link to one of them.
    pub(crate) fn around<'s>(&self, ids: impl Iterator<Item = &'s str>, visit: impl FnMut(SessionRow)) -> Result<()> {
        either!(self, it => it.around(ids, visit))
    }

    pub(crate) fn is_unfamiliar(&self) -> bool {
        either!(self, it => it.columns.is_unfamiliar())
    }

    /// What the layout asks of the schema in vain.
    pub(crate) fn into_problems(self) -> Vec<Warning> {
        either!(self, it => it.problems)
    }
}
