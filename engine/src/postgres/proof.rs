//! Proves that a change has done what was meant and no more, whatever keys, triggers and rules it has set off.
//!
//! The server counts the rows that the open transaction has written to each table, its own catalogs among them.

use std::collections::BTreeMap;

use super::Database;
use super::catalog::{Column, Relation, name_of};
use super::text::quoted;
use crate::error::{DatabaseFailure, Error, Result};
use crate::sql::schema::joined;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Written {
    inserted: u64,
    updated: u64,
    deleted: u64,
}

/// What is written to each table, by what a layout calls that.
#[derive(Default)]
pub(super) struct Changes(BTreeMap<String, Written>);

impl Changes {
    pub(super) fn inserting(mut self, table: &Relation, rows: u64) -> Self {
        self.0.entry(table.name.clone()).or_default().inserted += rows;
        self
    }

    pub(super) fn updating(mut self, table: &Relation, rows: u64) -> Self {
        self.0.entry(table.name.clone()).or_default().updated += rows;
        self
    }

    pub(super) fn deleting(mut self, table: &Relation, rows: u64) -> Self {
        self.0.entry(table.name.clone()).or_default().deleted += rows;
        self
    }

    fn of(&self, table: &str) -> Written {
        self.0.get(table).copied().unwrap_or_default()
    }
}

impl Database {
    /// Runs `change`, which says what it has meant to write. Anything else is an [`Error::SideEffect`] to roll back.
    pub(super) fn prove(&self, change: impl FnOnce() -> Result<Changes>) -> Result<()> {
        let before = self.written()?;
        // A deferred trigger would otherwise run after the count.
        let made = change().and_then(|meant| self.connection.run("SET CONSTRAINTS ALL IMMEDIATE").map(|_| meant));
        let meant = made.map_err(|error| match error {
            Error::Database { kind: DatabaseFailure::Constraint | DatabaseFailure::BadStatement, message } => {
                Error::SideEffect(format!("the database refuses the change ({message}); nothing was changed"))
            }
            other => other,
        })?;
        let after = self.written()?;
        for table in after.0.keys().chain(meant.0.keys()) {
            let (before, meant) = (before.of(table), meant.of(table));
            let loses_rows = after.of(table).deleted != before.deleted + meant.deleted;
            if self.graph.ignores(table) && !loses_rows {
                continue;
            }
            let expected =
                Written { updated: before.updated + meant.updated, deleted: before.deleted + meant.deleted, ..before };
            if after.of(table) != expected {
                return Err(Error::SideEffect(match (self.graph.accounts_for(table), loses_rows) {
                    (true, _) => format!("a key or a trigger would change other rows of `{table}` than those planned"),
                    (false, true) => format!(
                        "a key or a trigger would also delete rows of `{table}`; under `store`, add a `rows` line for it"
                    ),
                    (false, false) => format!(
                        "a key or a trigger would also change `{table}`; under `store`, add `ignore \"{table}\"` to allow that"
                    ),
                }));
            }
        }
        Ok(())
    }

    /// Runs `update`, which is to change one `column` of the `rows` of `table`. Those are a `FROM` clause, in which the
    /// table has its own name. A trigger that sets another column, such as a time of last use, is an [`Error::SideEffect`].
    pub(super) fn prove_only(
        &self,
        column: &Column,
        table: &Relation,
        rows: &str,
        update: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let name = |other: &Column| format!("{}.{}", table.name, other.name);
        let is_watched = |other: &&Column| other.name != column.name && !self.graph.ignores(&name(other));
        let others: Vec<_> = table.stored().filter(is_watched).collect();
        if !table.has_triggers || others.is_empty() {
            return update();
        }
        let digest = |it: &&Column| format!("sum(hashtextextended({}::text, 0))::text", it.of(&quoted(&table.name)));
        let sql = format!("(SELECT ARRAY[{}] FROM {rows})", joined(others.iter().map(digest), ", "));
        let digests = || self.connection.value::<Vec<Option<String>>>(&sql);
        let before = digests()?;
        update()?;
        match others.into_iter().zip(before.into_iter().zip(digests()?)).find(|(_, (was, is))| was != is) {
            Some((other, _)) => Err(Error::SideEffect(format!(
                "a trigger would also change `{0}`; under `store`, add `ignore \"{0}\"` to allow that",
                name(other)
            ))),
            None => Ok(()),
        }
    }

    /// Runs `restore`, which says what it has meant to write, and says whether triggers have changed nothing more.
    /// It is a conflict if they have deleted any row, or added one to a table that the layout does not know.
    pub(super) fn watch_restore(&self, restore: impl FnOnce() -> Result<Changes>) -> Result<bool> {
        let before = self.written()?;
        let meant = restore()?;
        self.connection.run("SET CONSTRAINTS ALL IMMEDIATE")?;
        let mut is_exact = true;
        for (table, now) in self.written()?.0 {
            let (before, meant) = (before.of(&table), meant.of(&table));
            if now.deleted != before.deleted {
                return Err(Error::Conflict(format!("a trigger would delete rows of `{table}`")));
            }
            if self.graph.ignores(&table) {
                continue;
            }
            let has_more = now.inserted > before.inserted + meant.inserted;
            if has_more && !self.graph.accounts_for(&table) {
                return Err(Error::Conflict(format!(
                    "a trigger would add rows to `{table}`; under `store`, add `ignore \"{table}\"` to allow that"
                )));
            }
            is_exact &= !has_more && now.updated <= before.updated + meant.updated;
        }
        Ok(is_exact)
    }

    /// The counts can include earlier transactions, so only their differences mean anything. A foreign table has
    /// no counts, so the lock that writing to it takes stands for one update.
    fn written(&self) -> Result<Changes> {
        let sql = format!(
            "SELECT {}, sum(inserted)::int8, sum(updated)::int8, sum(deleted)::int8 FROM (
                SELECT oid, pg_stat_get_xact_tuples_inserted(oid) AS inserted,
                    pg_stat_get_xact_tuples_updated(oid) AS updated, pg_stat_get_xact_tuples_deleted(oid) AS deleted
                FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't'
                UNION ALL SELECT ftrelid, 0, 1, 0 FROM pg_foreign_table WHERE ftrelid IN (
                    SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock')
            ) counted WHERE inserted + updated + deleted > 0 GROUP BY 1",
            name_of("coalesce(pg_partition_root(counted.oid), counted.oid)")
        );
        let counts = self.connection.all(&sql, &[], |row| {
            let count = |at| row.try_get(at).map(i64::unsigned_abs);
            Ok((row.try_get(0)?, Written { inserted: count(1)?, updated: count(2)?, deleted: count(3)? }))
        })?;
        Ok(Changes(counts.into_iter().collect()))
    }

    /// Fails on a server that keeps no counts.
    pub(super) fn expect_counts(&self) -> Result<()> {
        if !self.connection.value::<bool>("current_setting('track_counts')::bool")? {
            let why = "`track_counts` is off, so retain cannot prove what it has changed; turn it on";
            return Err(Error::Unreadable(why.to_owned()));
        }
        Ok(())
    }
}
