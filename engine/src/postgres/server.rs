//! One store's way to its server.

use std::sync::{Arc, OnceLock};

use super::Address;
use super::connection::Connection;
use super::files::Files;
use super::text::array;
use crate::error::Result;

/// The store's rows and retain's files share its connection, so one transaction can change both.
pub(crate) struct Server {
    pub(super) connection: Arc<Connection>,
    pub(super) files: Files,
    /// What the layout may call the table of sessions.
    tables: Vec<String>,
    store: OnceLock<String>,
}

impl Server {
    /// `tables` are those that the layout's blocks name as that of sessions. Nothing is connected to yet.
    pub(crate) fn new(address: Address, tables: Vec<String>) -> Self {
        Self { connection: Connection::to(&address.into()), files: Files::default(), tables, store: OnceLock::new() }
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
