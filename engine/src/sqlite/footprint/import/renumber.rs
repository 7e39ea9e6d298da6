//! Row numbers that the agent has used again while a session was in the trash.

use std::collections::BTreeSet;

use super::{Importer, OLD_ROWID, Staged};
use crate::error::{Error, Result};
use crate::rows::Cell;
use crate::sqlite::connection::{literal, quoted};
use crate::sqlite::graph::{Edge, Referent};
use crate::sqlite::schema::{Affinity, Table, TableKind, joined, qualified, same};

/// Words in the name of a column whose small numbers are amounts, ranks or flags, which hold under any numbering.
const AMOUNT_WORDS: &str =
    "active bytes count depth has is length order ordinal position revision seq sequence size tokens total version";

/// Each number that this connection has changed, by its table's name. Bundles of different runs come back in turn.
const MOVED: &str = "temp.retain_moved";

impl<'a> Importer<'a> {
    /// Gives new numbers to the staged rows whose own are taken, and to all that refers to those.
    /// False if a reference to another bundle's row may now lead to one that has taken its number.
    pub(super) fn renumber(&mut self) -> Result<bool> {
        self.database
            .db
            .run(&format!("CREATE TABLE IF NOT EXISTS {MOVED} (name, old INTEGER, new, PRIMARY KEY (name, old))"))?;
        let shifts = (0..self.tables.len()).map(|at| self.renumber_if_taken(at)).collect::<Result<Vec<_>>>()?;
        let is_sure = self.follow_earlier_moves()?;
        let mut texts = self.tables.iter().filter(|staged| staged.table.kind == TableKind::FullText);
        texts.try_for_each(|text| self.renumber_full_text(text, &shifts)).map(|()| is_sure)
    }

    /// Points the staged references to rows that an earlier batch has given new numbers to those. False if one is left that
    /// leads out of the restored rows, into a table whose numbers have been used again.
    fn follow_earlier_moves(&self) -> Result<bool> {
        let (db, schema, mut is_sure) = (&self.database.db, &self.database.schema, true);
        let names: Vec<String> = db.all(&format!("SELECT DISTINCT name FROM {MOVED}"), |row| row.get(0))?;
        for table in names.iter().filter_map(|name| schema.table(name)) {
            let (moves, id) = (format!("{MOVED} m WHERE m.name = {}", literal(&table.name)), &table.primary_key[0]);
            let own = self.tables.iter().filter(|it| it.table.name == table.name && it.has(id));
            for (referrer, column) in self.referrers_of(table) {
                for Staged { name, .. } in self.tables.iter().filter(|it| it.table.name == referrer && it.has(column)) {
                    let column = quoted(column);
                    let is_not_in =
                        |it: &Staged| format!(" AND c.{column} NOT IN (SELECT {} FROM {})", quoted(id), it.name);
                    let leads_out = format!("c.{column} NOT NULL{}", joined(own.clone().map(is_not_in), ""));
                    let moved = format!("{moves} AND m.old = c.{column}");
                    is_sure &= !self
                        .has_rows(&format!("{name} c WHERE {leads_out} AND NOT EXISTS (SELECT 1 FROM {moved})"))?;
                    db.run(&format!("UPDATE {name} AS c SET {column} = m.new FROM {moved} AND {leads_out}"))?;
                }
            }
        }
        Ok(is_sure)
    }

    /// Whether the key of a table's rows is a number of their own: no session's id, and no other row's number.
    fn has_own_numbers(&self, table: &Table) -> bool {
        let names_sessions = |edge: &Edge| {
            edge.table.name == table.name
                && matches!(edge.referent, Referent::Key(_))
                && edge.columns == table.primary_key
        };
        table.key_is_rowid
            && !self.database.graph.edges().any(names_sessions)
            && !self.refers_to_a_number(table, &table.primary_key[0])
    }

    /// Each table and column whose values a restore may change.
    pub(super) fn columns_that_may_be_renumbered(&self) -> BTreeSet<(&str, &str)> {
        let own = self.tables.iter().filter(|staged| !staged.header.shared).map(|staged| &*staged.table);
        let numbered = own.filter(|table| self.has_own_numbers(table));
        numbered.flat_map(|it| self.referrers_of(it).into_iter().chain([(&*it.name, &*it.primary_key[0])])).collect()
    }

    /// A full-text table whose rowids are those of another table's rows is searched by them, and so moves with those.
    fn renumber_full_text(&self, text: &Staged, shifts: &[i64]) -> Result<()> {
        let name = &text.name;
        let (mut by_numbers, mut by_text) = (BTreeSet::new(), BTreeSet::new());
        for (rows, shift) in self.tables.iter().zip(shifts).filter(|(rows, _)| rows.table.key_is_rowid) {
            if self.has_rows(&format!("{name} WHERE {OLD_ROWID} NOT IN (SELECT {OLD_ROWID} FROM {})", rows.name))? {
                continue;
            }
            by_numbers.insert(*shift);
            let has = |column: &String| format!("t.{} IN ({})", quoted(column), qualified("r", &rows.columns));
            let is_copy = |column: &String| format!("(typeof(t.{}) = 'text' AND {})", quoted(column), has(column));
            let is_copy = joined(text.columns.iter().map(is_copy), " OR ");
            if self.has_rows(&format!("{name} t JOIN {} r USING ({OLD_ROWID}) WHERE {is_copy}", rows.name))? {
                by_text.insert(*shift);
            }
        }
        match Vec::from_iter(if by_text.is_empty() { by_numbers } else { by_text })[..] {
            [] | [0] => Ok(()),
            [shift] => self.database.db.run(&format!("UPDATE {name} SET {OLD_ROWID} = {OLD_ROWID} + {shift}")),
            _ => Err(Error::Conflict(format!(
                "rows that are there now have the numbers of its rows, and it is unclear which of those `{}` refers to",
                text.table.name
            ))),
        }
    }

    /// Moves a table's numbered rows past the last one when the agent has used their numbers again, and says by how
    /// much. Their order stays.
    fn renumber_if_taken(&mut self, at: usize) -> Result<i64> {
        let db = &self.database.db;
        let Staged { table, name, header, .. } = &self.tables[at];
        if header.shared || !self.has_own_numbers(table) || !self.tables[at].has(&table.primary_key[0]) {
            return Ok(0);
        }
        let id = quoted(&table.primary_key[0]);
        let main = table.sql();
        if !self.has_rows(&format!("{name} s CROSS JOIN {main} c ON c.{id} = s.{id}"))? {
            // The bundles that are still to come are older, and mean these rows by their numbers.
            let table = literal(&table.name);
            return db
                .run(&format!("DELETE FROM {MOVED} WHERE name = {table} AND old IN (SELECT {id} FROM {name})"))
                .map(|()| 0);
        }
        if let Some(column) = self.undeclared_reference(at)? {
            return Err(Error::Conflict(format!(
                "rows that are there now have the numbers of its rows in `{}`, and `{column}` may refer to those \
                 without a foreign key",
                table.name
            )));
        }
        self.expect_no_key_on_numbers(table)?;
        let shift: i64 = db.value(&format!("SELECT (SELECT max({id}) FROM {main}) + 1 - min({id}) FROM {name}"))?;
        let moved: BTreeSet<i64> = db.all(&format!("SELECT {id} FROM {name}"), |row| row.get(0))?.into_iter().collect();
        let referrers = self.referrers_of(table);
        let references = |child: &str| {
            referrers.iter().filter(|(table, _)| same(table, child)).map(|(_, column)| *column).collect::<Vec<_>>()
        };
        for child in &self.tables {
            if let Some(column) = references(&child.table.name).into_iter().find(|column| !child.table.stores(column)) {
                return Err(Error::Conflict(format!(
                    "rows that are there now have the numbers of its rows in `{}`, and `{}.{column}` is computed from those",
                    table.name, child.table.name
                )));
            }
            for column in references(&child.table.name).into_iter().filter(|column| child.has(column)) {
                let child = &child.name;
                let column = quoted(column);
                let is_moved = format!("{column} IN (SELECT {OLD_ROWID} FROM {name})");
                db.run(&format!("UPDATE {child} SET {column} = {column} + {shift} WHERE {is_moved}"))?;
            }
        }
        for edit in &mut self.edits {
            for column in references(&edit.table) {
                if let Some(Cell::Integer(number)) = edit.was.get_mut(column)
                    && moved.contains(number)
                {
                    *number += shift;
                }
            }
        }
        let moves = format!("SELECT {}, {id}, {id} + {shift} FROM {name}", literal(&table.name));
        db.run(&format!("INSERT OR REPLACE INTO {MOVED} {moves}"))?;
        db.run(&format!("UPDATE {name} SET {id} = {id} + {shift}")).map(|()| shift)
    }

    /// Fails if a key reads the numbers of the rows of `table`, since what it finds by them cannot be renumbered.
    pub(super) fn expect_no_key_on_numbers(&self, table: &Table) -> Result<()> {
        let mut numbers = if table.key_is_rowid { self.referrers_of(table) } else { BTreeSet::new() };
        numbers.insert((&table.name, if table.key_is_rowid { &table.primary_key[0] } else { "rowid" }));
        for key in self.database.keys() {
            let is_number =
                |read: &(String, String)| numbers.iter().any(|it| same(it.0, &read.0) && same(it.1, &read.1));
            if self.database.db.reads_of(&key.query)?.iter().any(is_number) {
                return Err(Error::Conflict(format!(
                    "rows that are there now have the numbers of its rows in `{}`, which the key `{}` may refer to",
                    table.name, key.name
                )));
            }
        }
        Ok(())
    }

    /// Each table and column that holds the numbers of the rows of `numbered`, by one foreign key or a chain of them.
    fn referrers_of(&self, numbered: &Table) -> BTreeSet<(&'a str, &'a str)> {
        let schema = &self.database.schema;
        let mut found = BTreeSet::new();
        let mut waiting = vec![(&*numbered.name, &*numbered.primary_key[0])];
        while let Some((parent, target)) = waiting.pop() {
            let Some(parent) = schema.table(parent) else { continue };
            for child in &schema.tables {
                for key in child.foreign_keys.iter().filter(|key| same(&key.parent, &parent.name)) {
                    let at = key.targets(parent).iter().position(|column| same(column, target));
                    let referrer = at.and_then(|at| Some((&*child.name, &**key.columns.get(at)?)));
                    waiting.extend(referrer.filter(|referrer| found.insert(*referrer)));
                }
            }
        }
        found
    }

    /// A staged `table.column` that looks like a reference to the numbered rows at `at`, and that no key declares.
    fn undeclared_reference(&self, at: usize) -> Result<Option<String>> {
        for Staged { table, name, columns, .. } in &self.tables {
            let is_known = |column: &str| {
                (table.key_is_rowid && same(column, &table.primary_key[0]))
                    || table
                        .foreign_keys
                        .iter()
                        .any(|key| key.is_on(column) && self.database.schema.table(&key.parent).is_some())
                    || self.database.graph.edges().any(|edge| {
                        edge.table.name == table.name
                            && edge.columns.iter().any(|it| it == column)
                            && (edge.columns.len() == 1 || edge.has_parts())
                    })
            };
            for column in columns.iter().filter(|name| !is_known(name)) {
                if self.may_refer_to(&self.tables[at], table, name, column)? {
                    return Ok(Some(format!("{}.{column}", table.name)));
                }
            }
        }
        Ok(None)
    }

    /// Whether a column holds numbers of the `numbered` rows, and either is named like an id or never holds anything else.
    fn may_refer_to(&self, numbered: &Staged, table: &Table, staged: &str, column: &str) -> Result<bool> {
        let value = format!("c.{}", quoted(column));
        let number = format!("CAST({value} AS INTEGER)");
        let is_among =
            |numbers: &str| format!("(CAST({number} AS TEXT) = CAST({value} AS TEXT) AND {number} IN ({numbers}))");
        let is_moved = is_among(&format!("SELECT {OLD_ROWID} FROM {}", numbered.name));
        if !self.has_rows(&format!("{staged} c WHERE {is_moved}"))? {
            return Ok(false);
        }
        // These are the usual ways to write "none".
        let is_set = format!("coalesce(CAST({value} AS TEXT), '') NOT IN ('', '0', '-1')");
        // Digits in a text that every one of the numbered rows has are their label: the first has nothing to refer to.
        let is_own_text = table.name == numbered.table.name && table.column(column).affinity == Affinity::Text;
        if is_own_text && !self.has_rows(&format!("{staged} c WHERE NOT {is_set}"))? {
            return Ok(false);
        }
        let name = column.to_ascii_lowercase();
        if name.ends_with("id") {
            return Ok(true);
        }
        if name.split('_').any(|word| AMOUNT_WORDS.split(' ').any(|amount| amount == word)) {
            return Ok(false);
        }
        let is_there = is_among(&format!("SELECT {} FROM {}", numbered.table.rowid, numbered.table.sql()));
        let has_other =
            |rows: &str| self.has_rows(&format!("{rows} c WHERE {is_set} AND NOT {is_moved} AND NOT {is_there}"));
        Ok(!has_other(staged)? && !has_other(&table.sql())?)
    }
}
