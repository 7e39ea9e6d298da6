//! Changes to marked rows, each with the proof that those rows changed and no others.

use super::tables::{among_marks, is_marked, load_ids, reset_marks};
use super::{Footprint, OwnerNumber};
use crate::error::{DatabaseFailure, Error, Result};
use crate::sqlite::Database;
use crate::sqlite::connection::{Db, Verb, quoted};
use crate::sqlite::ids::{SessionRows, id_in};
use crate::sqlite::schema::{Table, TableKind, joined, listed};
use crate::sqlite::triggers::Tripwire;
use crate::syntax::quote;

/// How each message of a tripwire begins.
const STRAYS: &str = "a trigger would also change other rows of";

/// One `DELETE` or `UPDATE` of the marked rows of a table.
pub(crate) struct Change<'a> {
    pub(super) table: &'a Table,
    /// The temporary table of marks.
    pub(super) marks: String,
    pub(super) count: u64,
    /// The columns that get `value`; none if the rows go.
    pub(super) columns: Vec<&'a str>,
    pub(super) value: &'a str,
}

impl Change<'_> {
    /// The statement, for the database attached as `schema`.
    pub(crate) fn sql(&self, schema: &str) -> String {
        let table = format!("{schema}.{}", quoted(&self.table.name));
        let marked = among_marks(&self.marks, self.table);
        if self.columns.is_empty() {
            return format!("DELETE FROM {table} WHERE {marked}");
        }
        // A table's own `ON CONFLICT REPLACE` would delete the row that is in the way.
        let or_abort = if self.table.resolves_conflicts { "OR ABORT" } else { "" };
        let set = joined(self.columns.iter().map(|column| format!("{} = ({}\n)", quoted(column), self.value)), ", ");
        format!("UPDATE {or_abort} {table} SET {set} WHERE {marked}")
    }

    /// The part of it that is about one owner's rows.
    pub(super) fn of(&self, owner: OwnerNumber, db: &Db) -> Result<Self> {
        let marks = format!("{} WHERE owner = {owner}", self.marks);
        let count = db.value(&format!("SELECT count(*) FROM temp.{marks}"))?;
        Ok(Self { marks, count, columns: self.columns.clone(), ..*self })
    }

    /// Runs the statement, and proves that it reached each marked row and no other row of its table.
    fn run(&self, db: &Db) -> Result<()> {
        let changed = db.change(&self.sql("main"))?;
        let (table, marked) = (self.table.sql(), among_marks(&self.marks, self.table));
        // Rows that a trigger has deleted already are not counted.
        let is_exact = changed == self.count
            || (changed < self.count
                && self.columns.is_empty()
                && db.value(&format!("SELECT NOT EXISTS (SELECT 1 FROM {table} WHERE {marked})"))?);
        if is_exact {
            return Ok(());
        }
        let cause =
            if changed < self.count { "a trigger holds back its rows" } else { "its key does not single out rows" };
        Err(Error::SideEffect(format!("`{}` cannot be changed as planned, because {cause}", self.table.name)))
    }
}

/// Makes changes to a database or to a copy of it. One that does more or less than it should is a [`Error::SideEffect`],
/// which the caller rolls back.
pub(super) struct Prover<'a> {
    pub(super) database: &'a Database,
    pub(super) db: &'a Db,
    /// The rows that go in the same transaction, which triggers are free to delete.
    pub(super) going: Option<&'a Footprint<'a>>,
}

impl Prover<'_> {
    pub(super) fn make(&self, change: &Change) -> Result<()> {
        self.run_guarded(change).map_err(|error| self.database.explain_refusal(change.table, error))
    }

    fn run_guarded(&self, change: &Change) -> Result<()> {
        let Self { database, db, .. } = *self;
        let mut wires = Vec::new();
        let mut counted = Vec::new();
        for (table, verb) in database.side_effects(&database.triggers(change.table, &change.sql("main"))?) {
            match (table.kind, verb) {
                (TableKind::Ordinary, _) => wires.extend(self.tripwires(change, table, verb)),
                // A virtual table can have no trigger, but its rows can be counted.
                (_, Verb::Delete) => counted.push((table, self.count_staying(table)?)),
                _ => return Err(Error::SideEffect(database.strays_into(table))),
            }
        }
        Tripwire::around(db, &wires, || change.run(db))?;
        for (table, before) in counted {
            if self.count_staying(table)? != before {
                return Err(Error::SideEffect(database.strays_into(table)));
            }
        }
        Ok(())
    }

    /// SQL that is true where the row `old` of `table` is marked to go.
    fn goes(&self, table: &Table) -> String {
        let marks = self.going.and_then(|marks| marks.gone_from(table));
        marks.map_or_else(|| "0".to_owned(), |marks| is_marked(&marks, table, "old"))
    }

    fn count_staying(&self, table: &Table) -> Result<u64> {
        self.db.value(&format!("SELECT count(*) FROM {} old WHERE NOT {}", table.sql(), self.goes(table)))
    }

    /// What keeps the triggers of `change` from doing `verb` to rows of `table` that stay.
    fn tripwires(&self, change: &Change, table: &Table, verb: Verb) -> Vec<Tripwire> {
        let stop = |when: &str| {
            if self.database.graph.ignores(&table.name) {
                Tripwire::skip(verb.sql(), table, when)
            } else {
                Tripwire::fail(verb.sql(), table, when, &self.database.strays_into(table))
            }
        };
        let goes = self.goes(table);
        match verb {
            Verb::Insert => vec![stop("1")],
            Verb::Delete => vec![stop(&format!("NOT {goes}"))],
            Verb::Update => {
                let differs = |column: &String| format!("old.{0} IS NOT new.{0} COLLATE BINARY", quoted(column));
                let differs = joined(table.columns.iter().map(differs), " OR ");
                let is_own = table.name == change.table.name && !change.columns.is_empty();
                let edited = if is_own { is_marked(&change.marks, table, "old") } else { "0".to_owned() };
                // A row that goes needs no update, and one could move it away from its mark.
                let mut wires = vec![
                    Tripwire::skip("UPDATE", table, &goes),
                    stop(&format!("NOT {goes} AND NOT {edited} AND ({differs})")),
                ];
                // Such as a time of last use, which would make the session young again.
                wires.extend(Tripwire::skip_other_columns(table, &change.columns, &edited).filter(|_| is_own));
                wires
            }
        }
    }
}

impl Database {
    /// Sets one column of these sessions' rows to the expression `value`, and changes nothing else.
    pub(crate) fn update_sessions<'s>(
        &self,
        column: &str,
        value: &str,
        ids: impl Iterator<Item = &'s str>,
    ) -> Result<()> {
        let Some(SessionRows { table, id_columns, .. }) = self.session_rows() else { return Ok(()) };
        let (db, marks) = (&self.db, "retain_updated".to_owned());
        load_ids(db, "retain_updated_ids", ids.map(|id| (0, id)))?;
        reset_marks(db, &marks, table, &[])?;
        let is_chosen = table.holds_id_among("c", &id_columns, "retain_updated_ids");
        let is_exact =
            format!("+{} COLLATE BINARY IN (SELECT value FROM temp.retain_updated_ids)", id_in("c", &id_columns));
        let count = db.change(&format!(
            "INSERT INTO temp.{marks} SELECT {}, 0 FROM {} c WHERE {is_chosen} AND {is_exact}",
            listed(&table.identity()),
            table.sql()
        ))?;
        Prover { database: self, db, going: None }.make(&Change { table, marks, count, columns: vec![column], value })
    }

    /// Why a change is refused whose triggers reach rows of `table` that stay, with the remedy.
    pub(super) fn strays_into(&self, table: &Table) -> String {
        let name = quote(&table.name);
        let rows = format!("`rows {name} column=\"COLUMN\"` if they belong to the session");
        let remedy = match table.kind {
            _ if self.graph.position(&table.name).is_some() => "do this in the agent, or narrow the trigger".to_owned(),
            TableKind::Ordinary => format!("under `store`, add {rows}, or `ignore {name}` to leave them as they are"),
            TableKind::FullText => format!("under `store`, add {rows}"),
            _ => "do this in the agent".to_owned(),
        };
        format!("{STRAYS} `{}`; {remedy}", self.label(&table.name))
    }

    /// Turns an objection of the schema to a change of `table` into a [`Error::SideEffect`]. Other errors pass.
    pub(super) fn explain_refusal(&self, table: &Table, error: Error) -> Error {
        let Error::Database {
            kind: DatabaseFailure::BadStatement | DatabaseFailure::BadValue | DatabaseFailure::Constraint,
            message: cause,
        } = error
        else {
            return error;
        };
        Error::SideEffect(if cause.starts_with(STRAYS) {
            cause
        } else {
            format!("the database refuses the change to `{}` ({cause}); do this in the agent", self.label(&table.name))
        })
    }
}
