//! One store's way to its server.

use std::sync::{Arc, OnceLock};

use super::Address;
use super::connection::Connection;
use super::files::Files;
use super::text::array;
use crate::error::Result;
use crate::layout::{self, Tables};

/// The store's rows and retain's files share its connection, so one transaction can change both.
pub(crate) struct Server {
    pub(super) connection: Arc<Connection>,
    pub(super) files: Files,
    /// What the layout may call the table of sessions.
    tables: Vec<String>,
    /// Those and every other table that it takes rows from, in lower case.
    pub(super) named: Vec<String>,
    store: OnceLock<String>,
}

impl Server {
    /// `blocks` are those of a layout, to which a policy has `added` lines. Nothing is connected to yet.
    pub(crate) fn new(address: Address, blocks: &[layout::Database], added: &Tables) -> Self {
        let tables = blocks.iter().filter_map(|block| block.sessions.clone()).collect();
        Self::of_tables(Connection::to(&address.into()), tables, blocks, added)
    }

    /// The same store under another layout.
    pub(crate) fn with_layout(&self, blocks: &[layout::Database], added: &Tables) -> Self {
        Self::of_tables(Arc::clone(&self.connection), self.tables.clone(), blocks, added)
    }

    fn of_tables(
        connection: Arc<Connection>,
        tables: Vec<String>,
        blocks: &[layout::Database],
        added: &Tables,
    ) -> Self {
        let lines = blocks.iter().map(|block| &block.tables).chain([added]);
        let others = lines.flat_map(|lines| &lines.rows).map(|rows| &rows.table);
        let named = tables.iter().chain(others).map(|table| table.to_lowercase()).collect();
        Self { connection, files: Files::default(), tables, named, store: OnceLock::new() }
    }

    /// Its URL, without a password.
    pub(crate) fn label(&self) -> &str {
        &self.connection.address.label
    }

    /// What every host knows the store by, whatever its URL, role or layout: `SCHEMA.TABLE` of its sessions.
    pub(crate) fn store(&self) -> Result<&str> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let tables = array(self.tables.iter().map(String::as_str));
        let store = self.connection.value(&format!(
            "SELECT concat(coalesce(n.nspname, current_schema()), '.', coalesce(c.relname, t.name))
             FROM unnest({tables}) WITH ORDINALITY t(name, place)
             LEFT JOIN pg_class c ON lower(c.relname) = lower(t.name) AND pg_table_is_visible(c.oid)
             LEFT JOIN pg_namespace n ON n.oid = c.relnamespace ORDER BY c.oid IS NULL, t.place, c.relname LIMIT 1"
        ))?;
        Ok(self.store.get_or_init(|| store))
    }
}
