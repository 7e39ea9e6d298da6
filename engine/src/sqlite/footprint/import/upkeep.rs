//! Holds triggers to the upkeep of search indexes while rows are put back: the bundle has all else that went.

use std::collections::BTreeSet;

use super::{Importer, Staged};
use crate::error::{DatabaseFailure, Error, Result};
use crate::layout::sql::{Token, scan, tokens};
use crate::sql::Refusals;
use crate::sqlite::connection::{Verb, Write, quoted};
use crate::sqlite::graph::Node;
use crate::sqlite::schema::{Table, TableKind, joined, listed, same};
use crate::sqlite::triggers::Tripwire;
use crate::sqlite::{Database, Footprint};

impl Footprint<'_> {
    /// The sessions whose rows a restore could not put back, as where only the agent has a function that a check calls.
    pub(crate) fn unrestorable(&self) -> Result<Refusals> {
        let mut refusals = Refusals::new();
        for (at, Node { table, .. }) in self.nodes() {
            if let Some(cause) = self.database.obstacle_to_restoring(table)? {
                let table = self.database.label(&table.name);
                let why = format!(
                    "a restore could not put its rows back into `{table}` ({cause}); `delete` needs no restore"
                );
                refusals.entry(why).or_default().extend(self.owners_of(&self.deletion(at))?);
            }
        }
        Ok(refusals)
    }
}

impl Database {
    fn obstacle_to_restoring(&self, table: &Table) -> Result<Option<String>> {
        let triggers = match self.db.triggers_of(&any_insert(table)) {
            Err(Error::Database { kind: DatabaseFailure::BadStatement, message }) => return Ok(Some(message)),
            triggers => triggers?,
        };
        for (name, writes) in &triggers {
            let keeps_index = writes.iter().any(|write| self.side_effect(write).is_none());
            if keeps_index
                && !self.is_upkeep(writes)
                && tokens(&self.db.trigger_sql(name)?).any(|token| token.is_word("last_insert_rowid"))
            {
                return Ok(Some(format!("the trigger `{name}` numbers an index by a row that it inserts itself")));
            }
        }
        Ok(None)
    }
}

/// A statement that inserts a whole row, to learn what SQLite would make of one.
fn any_insert(table: &Table) -> String {
    let values = vec!["NULL"; table.columns.len()].join(", ");
    format!("INSERT INTO {} ({}) VALUES ({values})", table.sql(), listed(&table.columns))
}

impl Importer<'_> {
    /// The staged tables in their order, but for those that another's triggers would fill. An index may be kept through
    /// such a table, so it comes first.
    pub(super) fn in_order_of_insertion(&self) -> Result<Vec<&Staged>> {
        let triggers = |it: &Staged| self.database.triggers(&it.table, &any_insert(&it.table));
        let triggers = self.tables.iter().map(triggers).collect::<Result<Vec<_>>>()?;
        let is_filled = |staged: &Staged| {
            let mut writes = triggers.iter().flat_map(|triggers| triggers.values().flatten());
            writes.any(|write| write.verb == Verb::Insert && same(&write.table, &staged.table.name))
        };
        let mut ordered = Vec::from_iter(self.tables.iter().zip(&triggers));
        ordered.sort_by_key(|(staged, own)| !(own.is_empty() && is_filled(staged)));
        Ok(ordered.into_iter().map(|(staged, _)| staged).collect())
    }

    /// Runs `insert`, which puts the `staged` rows back, so that triggers keep search indexes and write nothing else.
    pub(super) fn with_upkeep_only(&self, staged: &Staged, insert: impl FnOnce() -> Result<()>) -> Result<()> {
        let database = self.database;
        let db = &database.db;
        let triggers = database.triggers(&staged.table, &any_insert(&staged.table))?;
        let is_migrated = staged.columns.len() < staged.table.columns.len();
        let is_own = |table: &Table| table.name == staged.table.name;
        let can_trip =
            |table: &Table, verb| table.kind == TableKind::Ordinary && !(is_own(table) && verb == Verb::Insert);
        let mut wires = Vec::new();
        for (table, verb) in database.side_effects(&triggers) {
            if is_migrated && is_own(table) && verb == Verb::Update && can_trip(table, verb) {
                wires.push(self.only_new_columns(staged)?);
            } else if can_trip(table, verb) {
                wires.push(Tripwire::skip(verb.sql(), table, "1"));
            }
        }
        let insert = || Tripwire::around(db, &wires, insert);

        let is_unstoppable = |write: &Write| match database.side_effect(write) {
            Some(table) => !can_trip(table, write.verb),
            None => self.tables.iter().any(|staged| same(&staged.table.name, &write.table)),
        };
        let definitions = triggers.keys().map(|name| db.trigger_sql(name)).collect::<Result<Vec<_>>>()?;
        let has_guard = definitions.iter().any(|sql| refuses_rows(sql, sql));
        if wires.is_empty() && !has_guard && !triggers.values().flatten().any(is_unstoppable) {
            return insert();
        }
        // Copies of the triggers stand in for them, with only the upkeep. A statement can fail before a tripwire stops it.
        let fills_columns = |table: &Table, verb| is_migrated && is_own(table) && verb == Verb::Update;
        let is_unwanted = |write: &Write| {
            is_unstoppable(write) || database.side_effect(write).is_some_and(|table| !fills_columns(table, write.verb))
        };
        for (writes, definition) in triggers.values().zip(&definitions) {
            // A guard speaks of new rows, and these were in the store before.
            let is_wanted = |statement: &str| {
                !refuses_rows(statement, definition) && !writes_of(statement, writes).any(is_unwanted)
            };
            let copy = with_statements(definition, is_wanted);
            db.change(&copy.replacen("CREATE TRIGGER", "CREATE TEMP TRIGGER", 1))?;
        }
        db.without_triggers(insert)?;
        triggers.keys().try_for_each(|trigger| db.run(&format!("DROP TRIGGER temp.{}", quoted(trigger))))
    }

    /// Lets a trigger fill the columns that a migration has added to the `staged` rows, and change nothing else.
    fn only_new_columns(&self, staged @ Staged { table, name, columns, .. }: &Staged) -> Result<Tripwire> {
        let has_key = !table.primary_key.is_empty() && staged.has_all(&table.primary_key);
        let key = if has_key { &table.primary_key } else { columns };
        let stage = name.trim_start_matches("temp.");
        self.database.db.run(&format!("CREATE INDEX IF NOT EXISTS {name}_key ON {stage}({})", listed(key)))?;
        let is_staged = joined(key.iter().map(|column| format!("s.{0} IS +old.{0}", quoted(column))), " AND ");
        let differs = |column: &String| format!("old.{0} IS NOT new.{0} COLLATE BINARY", quoted(column));
        let differs = joined(columns.iter().map(differs), " OR ");
        Ok(Tripwire::skip(
            "UPDATE",
            table,
            &format!("{differs} OR NOT EXISTS (SELECT 1 FROM {name} s WHERE {is_staged})"),
        ))
    }
}

/// Whether a `part` of a `trigger` can refuse a row. After the insert, `RAISE(IGNORE)` only ends the trigger.
fn refuses_rows(part: &str, trigger: &str) -> bool {
    let is_after = tokens(trigger).take_while(|token| !token.is_word("on")).any(|token| token.is_word("after"));
    let refuses = |[raise, _, how]: &[Token; 3]| raise.is_word("raise") && !(is_after && how.is_word("ignore"));
    Vec::from_iter(tokens(part)).array_windows().any(refuses)
}

/// Those of a trigger's `writes` that are to the table which one of its statements changes.
fn writes_of<'a>(statement: &'a str, writes: &'a BTreeSet<Write>) -> impl Iterator<Item = &'a Write> {
    let is_written = |name: &&str| writes.iter().any(|write| same(&write.table, name));
    let is_query = tokens(statement).next().is_some_and(|first| first.is_word("select") || first.is_word("with"));
    let target = tokens(statement).filter_map(Token::name).find(is_written).filter(|_| !is_query);
    writes.iter().filter(move |write| target.is_some_and(|target| same(&write.table, target)))
}

/// The definition of a trigger, with only the statements of its body that are wanted.
fn with_statements(trigger: &str, is_wanted: impl Fn(&str) -> bool) -> String {
    let scanned: Vec<_> = scan(trigger).collect();
    // `begin` may also be a name, but then no statement follows it.
    let starts_statement = |token: Token| {
        ["insert", "replace", "update", "delete", "select", "with", "values"].iter().any(|word| token.is_word(word))
    };
    let body = scanned.windows(2).skip(3).find(|pair| pair[0].0.is_word("begin") && starts_statement(pair[1].0));
    let mut start = body.map_or(0, |pair| pair[0].1);
    let mut kept = format!("{} SELECT 1;", &trigger[..start]);
    for &(_, end) in scanned.iter().filter(|(token, _)| *token == Token::Symbol(';')) {
        kept.extend(Some(&trigger[start..end]).filter(|statement| is_wanted(statement)));
        start = end;
    }
    kept + " END"
}
