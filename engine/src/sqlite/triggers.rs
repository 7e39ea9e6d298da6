//! Holds an agent's triggers to the upkeep of search indexes.
//!
//! SQLite's authorizer tells which tables a statement's triggers can write. Each of those gets a temporary trigger of
//! retain's own, which fires first and sees every row: also in a `WITHOUT ROWID` table, or one that is emptied whole.

use std::collections::BTreeSet;

use super::Database;
use super::connection::{Db, Triggers, Verb, Write, literal};
use super::schema::{Table, TableKind, listed, same};
use crate::error::Result;

/// A temporary trigger that stops a write before it happens.
pub(super) struct Tripwire(String);

impl Tripwire {
    /// Passes over each row for which `when` is true. The statement goes on.
    pub(super) fn skip(event: &str, table: &Table, when: &str) -> Self {
        Self::new(event, table, when, "IGNORE")
    }

    /// Fails the statement, with this message, at the first row for which `when` is true.
    pub(super) fn fail(event: &str, table: &Table, when: &str, message: &str) -> Self {
        Self::new(event, table, when, &format!("ABORT, {}", literal(message)))
    }

    /// Passes over each update that sets another column than these, where `when` is true.
    pub(super) fn skip_other_columns(table: &Table, columns: &[&str], when: &str) -> Option<Self> {
        let others: Vec<_> = table.columns.iter().filter(|name| !columns.iter().any(|own| same(own, name))).collect();
        (!others.is_empty()).then(|| Self::skip(&format!("UPDATE OF {}", listed(&others)), table, when))
    }

    fn new(event: &str, table: &Table, when: &str, raise: &str) -> Self {
        Self(format!("BEFORE {event} ON {} WHEN {when} BEGIN SELECT RAISE({raise}); END", table.sql()))
    }

    /// Runs `work` with `wires` in place. After a failure the caller rolls back, which removes them too.
    pub(super) fn around<T>(db: &Db, wires: &[Self], work: impl FnOnce() -> Result<T>) -> Result<T> {
        for (at, Self(definition)) in wires.iter().enumerate() {
            db.run(&format!("CREATE TEMP TRIGGER retain_tripwire_{at} {definition}"))?;
        }
        let outcome = work()?;
        (0..wires.len()).try_for_each(|at| db.run(&format!("DROP TRIGGER temp.retain_tripwire_{at}")))?;
        Ok(outcome)
    }
}

impl Database {
    /// The triggers that a statement on `table` would fire.
    pub(super) fn triggers(&self, table: &Table, statement: &str) -> Result<Triggers> {
        if table.has_triggers { self.db.triggers_of(statement) } else { Ok(Triggers::new()) }
    }

    /// The table that `write` changes, unless that is upkeep of an index. A view's own triggers are listed apart.
    pub(super) fn side_effect(&self, write: &Write) -> Option<&Table> {
        self.schema
            .relation(&write.table)
            .filter(|table| table.kind != TableKind::View && !self.is_mere_index(table))
            .map(|it| &**it)
    }

    /// Whether triggers may do as they like to a table. One that is ignored or bundled is proved like any other.
    pub(super) fn is_mere_index(&self, table: &Table) -> bool {
        table.is_mirror && !self.graph.accounts_for(&table.name)
    }

    /// All that these triggers do beside upkeep.
    pub(super) fn side_effects(&self, triggers: &Triggers) -> Vec<(&Table, Verb)> {
        let writes: BTreeSet<_> = triggers.values().flatten().collect();
        writes.into_iter().filter_map(|write| Some((self.side_effect(write)?, write.verb))).collect()
    }

    /// Whether a trigger with these writes keeps indexes, and does nothing else. One that writes nothing is a guard.
    pub(super) fn is_upkeep(&self, writes: &BTreeSet<Write>) -> bool {
        !writes.is_empty() && writes.iter().all(|write| self.side_effect(write).is_none())
    }
}
