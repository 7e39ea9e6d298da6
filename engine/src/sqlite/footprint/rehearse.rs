//! Lets a preview know what triggers will do, by making the changes to a copy in memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use rusqlite::params_from_iter;

use super::change::{Change, Prover};
use super::{Footprint, NOBODY, OwnerNumber};
use crate::error::{Error, Result};
use crate::layout::sql::tokens;
use crate::rows::Cell;
use crate::sql::Refusals;
use crate::sqlite::connection::{Db, literal, quoted};
use crate::sqlite::schema::{Table, joined, listed};

/// The largest database that is copied.
const LARGEST: u64 = 32 << 20;

impl Footprint<'_> {
    /// The sessions whose removal a run would roll back. Nothing is changed.
    pub(crate) fn rehearse(&self) -> Result<Refusals> {
        let database = self.database;
        let deletions = self.in_order_of_deletion()?.into_iter().map(|(at, _)| self.deletion(at));
        let mut changes: Vec<_> = self.edits().chain(deletions).collect();
        let can_copy = self.db.pages()?.total <= LARGEST;
        let mut refusals = Refusals::new();
        let mut upkeep = BTreeSet::new();
        // The names of the tables whose changes are in doubt, and of all that their triggers read or write.
        let mut in_doubt = BTreeSet::new();
        for change in &changes {
            // A change of no rows fires no trigger, so it is no reason to copy the database.
            let has_rows = change.count > 0;
            let triggers = database.triggers(change.table, &change.sql("main"));
            let refusal = match triggers.map_err(|error| database.explain_refusal(change.table, error)) {
                Err(Error::SideEffect(why)) => Some(why),
                Err(error) => return Err(error),
                Ok(triggers) => {
                    // Without a copy, a trigger is taken to write every table that it can and the layout does not know.
                    let mut written = database.side_effects(&triggers).into_iter().map(|(table, _)| table);
                    let unknown = written.find(|table| !can_copy && !database.graph.accounts_for(&table.name));
                    for (name, writes) in triggers {
                        if database.is_upkeep(&writes) {
                            upkeep.insert(name);
                        } else if has_rows {
                            in_doubt.insert(change.table.name.to_ascii_lowercase());
                            in_doubt.extend(
                                tokens(&self.db.trigger_sql(&name)?)
                                    .filter_map(|it| Some(it.name()?.to_ascii_lowercase())),
                            );
                        }
                    }
                    unknown.map(|table| database.strays_into(table))
                }
            };
            if has_rows && change.columns.iter().any(|column| change.table.column(column).is_required) {
                in_doubt.insert(change.table.name.to_ascii_lowercase());
            }
            if let Some(why) = refusal {
                refusals.entry(why).or_default().extend(self.owners_of(change)?);
            }
        }
        refusals.retain(|_, owners| !owners.is_empty());
        changes.retain(|change| in_doubt.contains(&change.table.name.to_ascii_lowercase()));
        if refusals.is_empty() && !changes.is_empty() && can_copy {
            self.try_on(&self.copy_of(&in_doubt, &upkeep)?, &changes)
        } else {
            Ok(refusals)
        }
    }

    pub(super) fn owners_of(&self, change: &Change) -> Result<Vec<OwnerNumber>> {
        self.db
            .all(&format!("SELECT DISTINCT owner FROM temp.{} WHERE owner <> {NOBODY}", change.marks), |row| row.get(0))
    }

    /// A database in memory with at least the tables that have these `names`. The `upkeep` triggers only cost time.
    fn copy_of(&self, names: &BTreeSet<String>, upkeep: &BTreeSet<String>) -> Result<Db> {
        let schema = &self.database.schema;
        let is_named = |name: &str| names.contains(&name.to_ascii_lowercase());
        // A view or a virtual table stands on others that no trigger names.
        if !schema.others.iter().map(|table| &table.name).chain(&schema.search_indexes).any(|name| is_named(name)) {
            match self.copy_of_tables(schema.tables.iter().filter(|table| is_named(&table.name)), upkeep) {
                // Only the agent can create a table with its own collations or functions.
                Err(Error::Database { .. }) => {}
                copied => return copied,
            }
        }
        let copy = self.db.copy_into(self.db.empty_twin()?)?;
        for trigger in upkeep {
            copy.run(&format!("DROP TRIGGER {}", quoted(trigger)))?;
        }
        Ok(copy)
    }

    fn copy_of_tables<'t>(
        &self,
        tables: impl Iterator<Item = &'t Arc<Table>>,
        upkeep: &BTreeSet<String>,
    ) -> Result<Db> {
        let copy = self.db.empty_twin()?;
        copy.run("PRAGMA ignore_check_constraints = ON")?;
        for table in tables {
            let entries = format!(
                "SELECT type, name, sql FROM main.sqlite_schema WHERE tbl_name = {} COLLATE NOCASE AND sql NOT NULL
                 ORDER BY type <> 'table'",
                literal(&table.name)
            );
            for (kind, name, sql) in self.db.all(&entries, |row| <(String, String, String)>::try_from(row))? {
                if kind != "trigger" || !upkeep.contains(&name) {
                    copy.run(&sql)?;
                }
                if kind == "table" {
                    let rowid = (table.has_rowid && !table.key_is_rowid).then(|| format!("{}, ", table.rowid));
                    let columns = format!("{}{}", rowid.unwrap_or_default(), listed(&table.columns));
                    copy_rows(self.db, &copy, &table.sql(), &columns)?;
                }
            }
        }
        copy.run("PRAGMA ignore_check_constraints = OFF").map(|()| copy)
    }

    /// Makes all the changes in `copy` at once, and if that fails a session at a time.
    fn try_on(&self, copy: &Db, changes: &[Change]) -> Result<Refusals> {
        changes.iter().try_for_each(|change| copy_marks(self.db, copy, &change.marks))?;
        let prover = Prover { database: self.database, db: copy, going: Some(self) };
        let refusal_of = |changes: &[Change]| {
            copy.run("BEGIN")?;
            match changes.iter().filter(|change| change.count > 0).try_for_each(|change| prover.make(change)) {
                Ok(()) => copy.run("COMMIT").map(|()| None),
                Err(Error::SideEffect(why)) => copy.roll_back().map(|()| Some(why)),
                Err(error) => Err(error),
            }
        };

        let mut refusals = Refusals::new();
        if refusal_of(changes)?.is_none() {
            return Ok(refusals);
        }
        let mut owners = BTreeSet::new();
        for change in changes {
            owners.extend(self.owners_of(change)?);
            copy.run(&format!("CREATE INDEX temp.{0}_owner ON {0}(owner)", change.marks))?;
        }
        for owner in owners {
            let own: Vec<_> = changes.iter().map(|change| change.of(owner, copy)).collect::<Result<_>>()?;
            if let Some(why) = refusal_of(&own)? {
                refusals.entry(why).or_default().insert(owner);
            }
        }
        Ok(refusals)
    }
}

fn copy_marks(from: &Db, to: &Db, name: &str) -> Result<()> {
    let definition: String =
        from.value(&format!("SELECT sql FROM temp.sqlite_schema WHERE name = {}", literal(name)))?;
    to.run(&definition.replacen("CREATE TABLE", "CREATE TEMP TABLE", 1))?;
    let table = format!("temp.{name}");
    let columns = joined(to.connection.prepare(&format!("SELECT * FROM {table}"))?.column_names().map(quoted), ", ");
    copy_rows(from, to, &table, &columns)
}

fn copy_rows(from: &Db, to: &Db, table: &str, columns: &str) -> Result<()> {
    let select = format!("SELECT {columns} FROM {table}");
    let width = to.connection.prepare(&select)?.column_count();
    let mut insert =
        to.connection.prepare(&format!("INSERT INTO {table} ({columns}) VALUES ({})", vec!["?"; width].join(", ")))?;
    to.run("BEGIN")?;
    from.each(&select, |row| {
        let cells = (0..width).map(|at| row.get_ref(at).map(Cell::from)).collect::<Result<Vec<_>, _>>()?;
        Ok(insert.execute(params_from_iter(cells)).map(drop)?)
    })?;
    to.run("COMMIT")
}
