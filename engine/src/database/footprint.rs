//! The rows of some sessions in one database. A preview sums them, a bundle copies them and a run deletes them.

use std::ops::Range;

use crate::error::Result;
use crate::postgres;
use crate::report::DetachReport;
use crate::rows::{Sink, Size};
use crate::sql::{Blocked, Contested, OwnerNumber, Refusals};
use crate::sqlite;

pub(crate) enum Footprint<'a> {
    Sqlite(sqlite::Footprint<'a>),
    Postgres(postgres::Footprint<'a>),
}

impl Footprint<'_> {
    /// Whether it has a row of the table of sessions.
    pub(crate) fn has_session(&self) -> Result<bool> {
        match self {
            Self::Sqlite(footprint) => Ok(footprint.has_session()),
            Self::Postgres(footprint) => footprint.has_session(),
        }
    }

    /// How many of its rows belong to nobody.
    pub(crate) fn orphans(&self) -> u64 {
        either!(self, it => it.orphans)
    }

    /// The sessions that a row which stays refers to, with the reason.
    pub(crate) fn blocked(&self) -> Result<Vec<Blocked>> {
        either!(self, it => it.blocked())
    }

    /// Whether [`Self::blocked_by_survivors`] can find any, for these sessions or some of them.
    pub(crate) fn may_cross(&self) -> bool {
        either!(self, it => it.may_cross())
    }

    /// Those of [`Self::blocked`] whose cascade would take rows of a session that stays.
    pub(crate) fn blocked_by_survivors(&self) -> Result<Vec<Blocked>> {
        either!(self, it => it.blocked_by_survivors())
    }

    /// The rows that are not `shared`, and that a key may give to several sessions all the same.
    pub(crate) fn contested(&self) -> Result<Vec<Contested<'_>>> {
        either!(self, it => it.contested())
    }

    /// The sessions whose removal a run would roll back. A server cannot try that without writing, so there only the run
    /// finds out.
    pub(crate) fn rehearse(&self) -> Result<Refusals> {
        match self {
            Self::Sqlite(footprint) => footprint.rehearse(),
            Self::Postgres(_) => Ok(Refusals::new()),
        }
    }

    /// The sessions whose rows a restore could not put back. A server has every function that its tables use.
    pub(crate) fn unrestorable(&self) -> Result<Refusals> {
        match self {
            Self::Sqlite(footprint) => footprint.unrestorable(),
            Self::Postgres(_) => Ok(Refusals::new()),
        }
    }

    /// The size of what each node loses. Each session's own rows are added to its entry in `owners`.
    pub(crate) fn measure(&self, owners: &mut [Size]) -> Result<Vec<Size>> {
        either!(self, it => it.measure(owners))
    }

    /// What reports call each table that loses rows, with its entry in `sizes`, which [`Self::measure`] gave.
    pub(crate) fn tables(&self, sizes: &[Size]) -> Vec<(String, Size)> {
        either!(self, it => it.tables(sizes).collect())
    }

    /// The references that are set to NULL.
    pub(crate) fn cleared_references(&self) -> Vec<DetachReport> {
        either!(self, it => it.cleared_references().collect())
    }

    /// Removes its rows, and proves that nothing else has changed. With no agent waiting (`is_alone`), search indexes
    /// may be rebuilt.
    pub(crate) fn remove(&self, is_alone: bool) -> Result<()> {
        match self {
            Self::Sqlite(footprint) => footprint.remove(is_alone),
            Self::Postgres(footprint) => footprint.remove(&mut []).map(drop),
        }
    }
}

/// Copies the rows of one family after another out of the same footprint.
pub(crate) enum Exporter<'a> {
    Sqlite(sqlite::Exporter<'a>),
    Postgres(postgres::Exporter<'a>),
}

impl<'a> Exporter<'a> {
    pub(crate) fn new(footprint: &'a Footprint<'a>) -> Result<Self> {
        match footprint {
            Footprint::Sqlite(footprint) => sqlite::Exporter::new(footprint).map(Self::Sqlite),
            Footprint::Postgres(footprint) => postgres::Exporter::new(footprint).map(Self::Postgres),
        }
    }

    /// Hands the rows and edits of `owners` to `sink`, and adds every byte of them to `digest`.
    pub(crate) fn copy(&self, owners: &Range<OwnerNumber>, digest: &mut blake3::Hasher, sink: Sink) -> Result<()> {
        either!(self, it => it.copy(owners, digest, sink))
    }

    /// Hands `sink` copies of the rows that those of `owners` need and no session owns. They serve a restore into another
    /// database, and a server's bundles stay in their own.
    pub(crate) fn copy_parents(&self, owners: &Range<OwnerNumber>, sink: Sink) -> Result<()> {
        if let Self::Sqlite(exporter) = self { exporter.copy_parents(owners, sink) } else { Ok(()) }
    }
}
