//! The rows that sessions which stay can do without. One statement takes all of a session's, so that every pick sees the
//! same rows.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::Database;
use super::catalog::Relation;
use super::database::id_in;
use super::proof::Changes;
use super::text::{array, quoted};
use crate::error::{DatabaseFailure, Error, Result};
use crate::rows::Size;
use crate::sql::OwnerNumber;
use crate::sql::graph::Edge;
use crate::sql::schema::{Table, joined};
use crate::sql::trims::{TrimRules, TrimmedTable};

/// The tables that the layout's `trim` lines name.
pub(crate) struct Trimmable<'a> {
    database: &'a Database,
    pub(crate) tables: &'a [TrimmedTable],
    chosen: RefCell<BTreeMap<String, OwnerNumber>>,
}

impl Database {
    /// `None` also where the schema makes trimming unsafe.
    pub(crate) fn trimmable(&self) -> Option<Trimmable<'_>> {
        match &self.trimmed {
            Ok(tables) if !tables.is_empty() => Some(Trimmable { database: self, tables, chosen: RefCell::default() }),
            _ => None,
        }
    }

    /// The definition of the table `trimmed`, which a pick reads.
    fn trimmed_table(&self, ids: &[&str]) -> Result<String> {
        let (_, columns) = self.session_table()?;
        let type_name = if let [only] = columns[..] { &only.type_name } else { "text" };
        Ok(format!("trimmed(id) AS NOT MATERIALIZED (SELECT * FROM unnest({}::{type_name}[]))", array(ids.to_vec())))
    }
}

impl TrimRules for Database {
    fn picked_columns(&self, query: &str) -> Result<Result<Vec<String>, String>> {
        // A row of NULLs has the names even where the pick has no row.
        let named = format!(
            "SELECT to_json(p) FROM (SELECT p.* FROM (SELECT) one LEFT JOIN {} p ON false) p",
            self.piece(query)
        );
        let sql = format!("WITH {} SELECT json_object_keys(({named}))", self.trimmed_table(&[])?);
        let bearable = [DatabaseFailure::BadStatement, DatabaseFailure::BadValue, DatabaseFailure::Denied];
        self.connection.attempt(&bearable, || self.connection.column(&sql))
    }

    fn reason_not_to_trim(&self, table: &Table, _: &[&Edge]) -> Result<Option<String>> {
        Ok(self.relation(table).has_heirs.then(|| "other tables inherit from it".to_owned()))
    }
}

impl<'a> Trimmable<'a> {
    /// Chooses the sessions that all else is about.
    pub(crate) fn select<'s>(&self, sessions: impl IntoIterator<Item = (OwnerNumber, &'s str)>) {
        self.chosen.replace(sessions.into_iter().map(|(owner, id)| (id.to_owned(), owner)).collect());
    }

    /// Tells `visit` what each of the chosen sessions would lose from each table, by its label.
    pub(crate) fn measure(&self, mut visit: impl FnMut(OwnerNumber, &str, Size)) -> Result<()> {
        let select = |table: &str, using: &str, condition: &str, list: &str| {
            format!("SELECT {list} FROM {table} c, {using} WHERE {condition}")
        };
        self.run(select, |owner, table, size| visit(owner, &table.name, size))
    }

    /// Deletes that, within a transaction that writes, and gives what each table has lost.
    pub(crate) fn delete(&self) -> Result<BTreeMap<String, Size>> {
        let delete = |table: &str, using: &str, condition: &str, list: &str| {
            format!("DELETE FROM {table} c USING {using} WHERE {condition} RETURNING {list}")
        };
        let (mut lost, mut changes) = (BTreeMap::<_, Size>::new(), Changes::default());
        self.database.prove(|| {
            self.run(delete, |_, table, size| {
                *lost.entry(table.name.clone()).or_default() += size;
                changes = std::mem::take(&mut changes).deleting(table, size.rows);
            })?;
            Ok(changes)
        })?;
        self.expect_none_vanished().map(|()| lost)
    }

    /// Runs what `statement` makes of each table, and visits the rows that this yields for each session.
    fn run(
        &self,
        statement: impl Fn(&str, &str, &str, &str) -> String,
        mut visit: impl FnMut(OwnerNumber, &Relation, Size),
    ) -> Result<()> {
        let (database, chosen) = (self.database, self.chosen.borrow());
        let ids: Vec<_> = chosen.keys().map(String::as_str).collect();
        let (mut parts, mut sums) = (vec![database.trimmed_table(&ids)?], Vec::new());
        for (at, TrimmedTable { table, id_columns, pick, .. }) in self.tables.iter().enumerate() {
            let table = database.relation(table);
            let id_columns = table.columns_named(id_columns)?;
            let (using, condition) = match pick {
                Some(pick) => {
                    let name = format!("picked{}", pick.line);
                    let columns = table.columns_named(&pick.columns)?;
                    if !parts.iter().any(|part| part.starts_with(&format!("{name}("))) {
                        let names = joined(columns.iter().map(|it| quoted(&it.name)), ", ");
                        let is_chosen = database.holds_id_among("p", &id_columns, &ids)?;
                        let rows = format!("SELECT DISTINCT * FROM {} p({names})", database.piece(&pick.query));
                        parts.push(format!("{name}({names}) AS MATERIALIZED ({rows} WHERE {is_chosen})"));
                    }
                    let equal = columns.iter().map(|it| format!("{} = {}", it.of("c"), it.of("p")));
                    (format!("{name} p"), joined(equal, " AND "))
                }
                None => ("(SELECT) p".to_owned(), database.holds_id_among("c", &id_columns, &ids)?),
            };
            let list = format!("{}, {}", id_in("c", &id_columns), table.size_sql());
            parts.push(format!("gone{at}(id, size) AS ({})", statement(&table.sql, &using, &condition, &list)));
            sums.push(format!("SELECT {at}::int8, id, count(*), sum(size)::int8 FROM gone{at} GROUP BY id"));
        }
        database.connection.each(&format!("WITH {} {}", parts.join(", "), sums.join(" UNION ALL ")), &[], |row| {
            let number = |at| row.try_get(at).map(i64::unsigned_abs);
            let stranger = || Error::SideEffect("a trim would take rows of another session".to_owned());
            let owner = chosen.get(row.try_get::<_, &str>(1)?).ok_or_else(stranger)?;
            let table = database.relation(&self.tables[number(0)? as usize].table);
            visit(*owner, table, Size { rows: number(2)?, bytes: number(3)? });
            Ok(())
        })
    }

    /// Whatever a pick says, a trim never takes a session's last row in the table of sessions.
    fn expect_none_vanished(&self) -> Result<()> {
        let (database, chosen) = (self.database, self.chosen.borrow());
        let (table, columns) = database.session_table()?;
        if self.tables.iter().all(|trimmed| trimmed.table.name != table.name) {
            return Ok(());
        }
        let is_chosen =
            database.holds_id_among("c", &columns, &chosen.keys().map(String::as_str).collect::<Vec<_>>())?;
        let left = format!("(SELECT DISTINCT {} FROM {} c WHERE {is_chosen}) ids", id_in("c", &columns), table.sql);
        if database.connection.count(&left)? < chosen.len() as u64 {
            return Err(Error::SideEffect("its trim would take all of it".to_owned()));
        }
        Ok(())
    }
}
