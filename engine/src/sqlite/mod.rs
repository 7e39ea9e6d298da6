//! The only code that knows SQLite. It offers the operations of [`crate::database`] on a store's rows, and keeps its
//! connections to itself. It also visits the claims of sessions on files, and measures and reclaims [`space`].

mod connection;
mod database;
mod error;
mod fingerprint;
mod footprint;
mod health;
mod held_values;
mod ids;
mod layout_check;
mod locks;
mod schema;
mod search;
mod sessions;
mod sizes;
pub(crate) mod space;
mod triggers;
mod trigrams;
mod watchdog;
mod writer;

pub(crate) use connection::{file_bytes, hex_digest};
pub(crate) use database::{Database, query_file};
pub(crate) use fingerprint::FileFingerprint;
pub(crate) use footprint::trim::Trimmable;
pub(crate) use footprint::{Exporter, Footprint, Importer};
pub(crate) use health::check_file;
pub(crate) use held_values::{ClaimKind, HeldValue};
pub(crate) use locks::waiting::between_writes;
pub(crate) use locks::{BUSY_TIMEOUT, LockProbe, expect_intact_locks};
pub(crate) use sessions::SessionQuery;
pub(crate) use watchdog::TX_TIME;
pub(crate) use writer::{WriteTx, Writer};

use crate::sql::TxBudget;
use crate::sql::graph;
