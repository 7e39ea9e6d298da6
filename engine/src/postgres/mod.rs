//! The only code that knows PostgreSQL. It offers the operations of [`crate::database`] on a store's rows, and a place
//! for retain's own files and lock.
//!
//! Nothing here outlives a transaction: no temporary table, prepared statement, setting or lock. So a preview can be
//! read-only, and a pooler may give each transaction another backend.

mod catalog;
mod connect;
mod connection;
mod database;
mod error;
mod files;
mod footprint;
mod lock;
mod proof;
mod server;
mod sessions;
mod text;
mod trim;
mod witness;
mod writer;

pub(crate) use connect::{Address, variables};
pub(crate) use database::{Database, NAME};
pub(crate) use files::{Folder, NewFile};
pub(crate) use footprint::{Exporter, Footprint, Importer};
pub(crate) use lock::RunLock;
pub(crate) use server::Server;
pub(crate) use sessions::SessionQuery;
pub(crate) use trim::Trimmable;
pub(crate) use witness::Witness;
pub(crate) use writer::{WriteTx, Writer};
