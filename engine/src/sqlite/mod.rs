//! The only code that knows SQLite. It offers operations on a store's rows, and keeps its connections to itself.
//!
//! | operation | where |
//! |---|---|
//! | List sessions, and read some again | [`Database::session_query`] |
//! | Visit the claims of sessions on files | [`Database::each_key_value`], [`Database::find_mentions`], [`Database::roots`] |
//! | Build the footprint of some sessions, and measure it | [`Database::footprint`], [`Footprint`] |
//! | Export a footprint for a bundle, with its digest | [`Exporter`] |
//! | Run a transaction under a time budget | [`Writer::transaction`] |
//! | In one: remove a footprint, import rows, archive, trim | [`Footprint::remove`], [`Importer`], [`Database::set_archived`], [`Database::trimmable`] |
//! | Measure and reclaim space | [`Database::owned_sizes`], [`Database::pages`], [`space`] |

mod connection;
mod database;
mod error;
mod fingerprint;
mod footprint;
mod health;
mod ids;
mod layout_check;
mod locks;
mod mentions;
mod schema;
mod search;
mod sessions;
mod sizes;
pub(crate) mod space;
mod triggers;
mod watchdog;
mod writer;

pub(crate) use connection::{file_bytes, hex_digest};
pub(crate) use database::{Database, query_file};
pub(crate) use fingerprint::FileFingerprint;

pub(crate) use footprint::{Exporter, Footprint, Importer};
pub(crate) use health::check_file;
pub(crate) use locks::waiting::between_writes;
pub(crate) use locks::{BUSY_TIMEOUT, expect_intact_locks};
pub(crate) use watchdog::TX_TIME;
pub(crate) use writer::Writer;

use crate::sql::graph;
pub(crate) use crate::sql::sessions::{SessionRow, combine};
pub(crate) use crate::sql::{Access, Blocked, LabelledSize, OwnerNumber, Refusals, TxBudget};
