//! Lets a preview know what triggers will do, by making the changes to a copy in memory.

use std::collections::BTreeSet;

use rusqlite::params_from_iter;

use super::change::{Change, Prover};
use super::{Footprint, NOBODY, OwnerNumber};
use crate::error::{Error, Result};
use crate::rows::Cell;
use crate::sql::Refusals;
use crate::sqlite::connection::{Db, literal, quoted};

/// The largest database that is copied.
const LARGEST: u64 = 32 << 20;

impl Footprint<'_> {
    /// The sessions whose removal a run would roll back. Nothing is changed.
    pub(crate) fn rehearse(&self) -> Result<Refusals> {
        let database = self.database;
        let changes: Vec<_> = self.edits().chain(self.nodes().rev().map(|(at, _)| self.deletion(at))).collect();
        let can_copy = self.db.pages()?.total <= LARGEST;
        let mut refusals = Refusals::new();
        let mut upkeep = BTreeSet::new();
        let mut is_in_doubt = false;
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
                        } else {
                            is_in_doubt |= has_rows;
                        }
                    }
                    unknown.map(|table| database.strays_into(table))
                }
            };
            is_in_doubt |= has_rows && change.columns.iter().any(|column| change.table.column(column).is_required);
            if let Some(why) = refusal {
                refusals.entry(why).or_default().extend(self.owners_of(change)?);
            }
        }
        refusals.retain(|_, owners| !owners.is_empty());
        if refusals.is_empty() && is_in_doubt && can_copy {
            self.try_on_a_copy(&changes, &upkeep)
        } else {
            Ok(refusals)
        }
    }

    fn owners_of(&self, change: &Change) -> Result<Vec<OwnerNumber>> {
        self.db
            .all(&format!("SELECT DISTINCT owner FROM temp.{} WHERE owner <> {NOBODY}", change.marks), |row| row.get(0))
    }

    /// Makes all the changes at once, and if that fails a session at a time. The `upkeep` triggers only cost time.
    fn try_on_a_copy(&self, changes: &[Change], upkeep: &BTreeSet<String>) -> Result<Refusals> {
        let copy = self.db.copy_to_memory()?;
        upkeep.iter().try_for_each(|trigger| copy.run(&format!("DROP TRIGGER {}", quoted(trigger))))?;
        changes.iter().try_for_each(|change| copy_marks(self.db, &copy, &change.marks))?;
        let prover = Prover { database: self.database, db: &copy, going: Some(self) };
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
            let own: Vec<_> = changes.iter().map(|change| change.of(owner, &copy)).collect::<Result<_>>()?;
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
    to.run(&format!("BEGIN; {}", definition.replacen("CREATE TABLE", "CREATE TEMP TABLE", 1)))?;
    let width = to.connection.prepare(&format!("SELECT * FROM temp.{name}"))?.column_count();
    let mut insert =
        to.connection.prepare(&format!("INSERT INTO temp.{name} VALUES ({})", vec!["?"; width].join(", ")))?;
    from.each(&format!("SELECT * FROM temp.{name}"), |row| {
        let cells = (0..width).map(|at| row.get_ref(at).map(Cell::from)).collect::<Result<Vec<_>, _>>()?;
        Ok(insert.execute(params_from_iter(cells)).map(drop)?)
    })?;
    to.run("COMMIT")
}
