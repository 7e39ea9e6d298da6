//! What every SQL database has in common: what a layout means for a schema, and the words of the operations.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::graph::{Blocker, Edge};
use crate::rows::Size;

mod absences;
pub(crate) mod entries;
pub(crate) mod graph;
pub(crate) mod optional;
pub(crate) mod schema;
pub(crate) mod sessions;
mod shape;
pub(crate) mod trims;

pub(crate) use shape::Shape;

/// Why a session is left for a later run.
pub(crate) const CHANGED: &str = "it has changed since it was planned";
pub(crate) const LOCKED: &str = "another transaction is using it, or has removed it";

/// Whether a database is opened to be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Is told a session's id, and the bytes of one of its rows.
pub(crate) type Charge<'a> = &'a mut dyn FnMut(&str, u64);

/// The size of one table, by what reports call it.
pub(crate) struct LabelledSize {
    pub(crate) label: String,
    pub(crate) size: Size,
    /// Whether it comes from a sample of the rows.
    pub(crate) estimated: bool,
}

/// A session's number among those that are marked together.
pub(crate) type OwnerNumber = u32;

/// The owner of orphan rows.
pub(crate) const NOBODY: OwnerNumber = OwnerNumber::MAX;

/// Sessions that cannot go, because rows of one table that stay refer to them.
pub(crate) struct Blocked {
    pub(crate) owners: Vec<OwnerNumber>,
    /// What reports call the table.
    pub(crate) table: String,
    pub(crate) reason: String,
    /// For a table that the layout does not know: the lines that would settle it.
    pub(crate) remedy: Option<String>,
}

/// Rows that several sessions hold by a key, and that only one can take.
pub(crate) struct Contested<'a> {
    pub(crate) edge: &'a Edge,
    /// Each leaving holder, with the owner whose marks have the rows. None has them if a survivor holds them too.
    pub(crate) holders: Vec<(OwnerNumber, Option<OwnerNumber>)>,
}

/// The sessions that cannot go, by the reason.
pub(crate) type Refusals = BTreeMap<String, BTreeSet<OwnerNumber>>;

/// How long one transaction may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TxBudget {
    /// Nobody else has the store open: as long as that lasts. In a server, as long as nobody waits.
    Idle,
    /// An agent has it open: this long.
    Shared(Duration),
}

impl Blocked {
    /// For the owners whose cascade would take rows of `table` that name a session which stays. `None` if there are none.
    pub(crate) fn by_survivors(table: &str, owners: Vec<OwnerNumber>, shape: &Shape) -> Option<Self> {
        let table = shape.label(table);
        let reason = format!("a session that stays has rows in `{table}` that would go with it");
        (!owners.is_empty()).then_some(Self { owners, table, reason, remedy: None })
    }

    /// `None` if the blocker keeps no session.
    pub(crate) fn by(
        Blocker { edge, reason, remedy }: &Blocker,
        owners: Vec<OwnerNumber>,
        shape: &Shape,
    ) -> Option<Self> {
        let table = shape.label(&edge.table.name);
        (!owners.is_empty()).then(|| Self { owners, table, reason: reason.clone(), remedy: remedy.clone() })
    }
}
