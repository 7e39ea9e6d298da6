//! Rows that sessions share. A restore yields to one that is there, which may have changed or be another altogether.

use super::{Importer, Staged};
use crate::error::{Error, Result};
use crate::sqlite::connection::{literal, quoted};
use crate::sqlite::graph::{Edge, Referent};
use crate::sqlite::schema::{joined, qualified, same};

const CREATION_COLUMNS: [&str; 4] = ["created", "created_at", "createdAt", "time_created"];

/// The test that row `s` has a text or a blob in `column`, and no date. Counts and times change while a row stays the same.
fn has_content(column: &str) -> String {
    let is_date = "GLOB '[12][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'";
    format!("(s.{0} >= '' AND (s.{0} NOT {is_date} OR s.{0} GLOB '*[^-+:. 0-9TZUC]*')) IS TRUE", quoted(column))
}

/// Whether a column is named like a time or like a count of references, which a row has no need to get back.
fn is_bookkeeping(column: &str) -> bool {
    const WORDS: [&str; 12] = [
        "at",
        "time",
        "timestamp",
        "created",
        "updated",
        "modified",
        "seen",
        "used",
        "uses",
        "refs",
        "ref",
        "refcount",
    ];
    column.ends_with("At") || column.split('_').any(|word| WORDS.iter().any(|it| same(it, word)))
}

fn agrees(column: &str) -> String {
    format!("(c.{0} IS s.{0})", quoted(column))
}

impl Staged {
    /// The columns that say what a row is. A reference does not, since removing a session can clear it.
    fn own_columns(&self) -> impl Iterator<Item = &str> + Clone {
        let is_key = |column: &str| {
            self.table.primary_key.iter().any(|key| same(key, column))
                || self.table.foreign_keys.iter().any(|key| key.is_on(column))
        };
        self.columns.iter().map(String::as_str).filter(move |column| !is_key(column))
    }
}

impl Importer<'_> {
    /// The columns by which a shared row is known.
    fn key_of<'s>(&'s self, staged @ Staged { table, .. }: &'s Staged) -> &'s [String] {
        let claims = self.database.graph.edges().filter(|edge| edge.table.name == table.name).map(|edge| &edge.columns);
        let key = [&table.primary_key].into_iter().chain(claims).find(|key| !key.is_empty() && staged.has_all(key));
        key.unwrap_or(&staged.columns)
    }

    /// `FROM` the rows `c` in the database that have the key of the staged row `s`.
    fn namesakes(&self, staged: &Staged) -> String {
        let key = self.key_of(staged);
        format!("{} c WHERE ({}) IS ({})", staged.table.sql(), qualified("c", key), qualified("s", key))
    }

    /// Whether rows with the key of the one that was staged last are there, and none of them has its contents.
    pub(super) fn has_rival_of_last(&self, staged: &Staged) -> Result<bool> {
        let matters = |it| if is_bookkeeping(it) { has_content(it) } else { format!("(s.{} NOT NULL)", quoted(it)) };
        let has_it = staged.own_columns().map(|it| format!(" AND ({} OR NOT {})", agrees(it), matters(it)));
        self.has_rows(&format!(
            "{} s WHERE s._rowid_ = last_insert_rowid()
             AND EXISTS (SELECT 1 FROM {1}) AND NOT EXISTS (SELECT 1 FROM {1}{2})",
            staged.name,
            self.namesakes(staged),
            joined(has_it, "")
        ))
    }

    /// A shared row may only yield to one with its key. `OR IGNORE` also passes over a row that breaks a constraint.
    pub(super) fn expect_all_there(&self, staged @ Staged { table, name, .. }: &Staged) -> Result<()> {
        if self.has_rows(&format!("{name} s WHERE NOT EXISTS (SELECT 1 FROM {})", self.namesakes(staged)))? {
            let why = format!("`{}` no longer takes a row that it shares with other sessions", table.name);
            return Err(Error::Conflict(why));
        }
        Ok(())
    }

    /// Deals with the shared rows whose numbers may have come to mean other rows. It clears the references that rows can
    /// do without, and then gives false. If one cannot, it fails.
    pub(super) fn avoid_reused_numbers(&self, staged @ Staged { table, name, .. }: &Staged) -> Result<bool> {
        let Some(id) = table.primary_key.first().filter(|id| table.key_is_rowid && staged.has(id)) else {
            return Ok(true);
        };

        let (id, main, is_same) = (quoted(id), table.sql(), self.is_same_row_sql(staged)?);
        let is_same = format!("({is_same}) AND {}", self.has_same_holder_sql(staged));
        let reused = format!("{name} s CROSS JOIN {main} c ON c.{id} = s.{id} WHERE NOT ({is_same})");
        if !self.has_rows(&reused)? {
            return Ok(true);
        }
        let conflict = || {
            Error::Conflict(format!(
                "a row of `{}` that it needs has changed so much that its number may now be another's",
                table.name
            ))
        };
        if !staged.header.parent {
            return Err(conflict());
        }
        for child in &self.tables {
            let keys = child.table.foreign_keys.iter().filter(|key| same(&key.parent, &table.name));
            for key in keys.filter(|key| key.columns.len() == 1 && child.has_all(&key.columns)) {
                let column = quoted(&key.columns[0]);
                let refers = format!("WHERE {column} IN (SELECT s.{id} FROM {reused})");
                if self.database.clearable(&child.table, key).is_some() {
                    self.database.db.run(&format!("UPDATE {} SET {column} = NULL {refers}", child.name))?;
                } else if self.has_rows(&format!("{} s {refers}{}", child.name, self.is_missing_sql(child)))? {
                    return Err(conflict());
                }
            }
        }
        Ok(false)
    }

    /// The test that row `c` bears a value by which sessions hold the staged row `s`. One that does not is another's.
    fn has_same_holder_sql(&self, staged: &Staged) -> String {
        let claims = self.database.graph.nodes.iter().flat_map(|node| &node.claims);
        let keyed =
            claims.filter(|edge| edge.table.name == staged.table.name && matches!(edge.referent, Referent::Key(_)));
        let test = |edge: &Edge| format!("({}) IS ({})", qualified("c", &edge.columns), qualified("s", &edge.columns));
        let tests = joined(keyed.filter(|edge| staged.has_all(&edge.columns)).map(test), " OR ");
        if tests.is_empty() { "1".to_owned() } else { format!("({tests})") }
    }

    /// One more test of the staged row `s`: a parent that is still there will not be inserted, so its references do not count.
    fn is_missing_sql(&self, staged: &Staged) -> String {
        if staged.header.parent {
            format!(" AND NOT EXISTS (SELECT 1 FROM {})", self.namesakes(staged))
        } else {
            String::new()
        }
    }

    /// The test that row `c` is the staged row `s`, which has its number. It is if it has all its texts. Otherwise the
    /// first of these that the table has decides: its time of creation, `AUTOINCREMENT`, its unique columns, and its
    /// texts, of which it must have most, or the first and half.
    fn is_same_row_sql(&self, staged @ Staged { table, name, .. }: &Staged) -> Result<String> {
        let (mut texts, mut created) = (Vec::new(), None);
        for column in staged.own_columns() {
            if CREATION_COLUMNS.iter().any(|it| same(it, column))
                && self.has_rows(&format!("{name} WHERE {} NOT NULL", quoted(column)))?
            {
                created = Some(column);
            }
            texts.extend(self.has_rows(&format!("{name} s WHERE {}", has_content(column)))?.then_some(column));
        }
        let unique: Vec<String> = self.database.db.all(
            &format!(
                r#"SELECT min(c.name) FROM pragma_index_list({}) i, pragma_index_info(i.name) c WHERE i."unique"
                   GROUP BY i.name HAVING count(*) = 1 AND count(c.name) = 1"#,
                literal(&table.name)
            ),
            |row| row.get(0),
        )?;
        let unique: Vec<_> = texts.iter().filter(|it| unique.iter().any(|own| same(own, it))).collect();
        let agreeing = joined(texts.iter().map(|column| agrees(column)), " + ");
        let is_unique = |column: &&&str| format!("c.{0} = s.{0} IS TRUE", quoted(column));
        let decisive = match (created, texts.first()) {
            (Some(created), None) => return Ok(agrees(created)),
            (Some(created), _) => agrees(created),
            (_, None) => return Ok("1".to_owned()),
            _ if table.autoincrements && !self.is_elsewhere => return Ok("1".to_owned()),
            _ if !unique.is_empty() => joined(unique.iter().map(is_unique), " OR "),
            (_, Some(first)) => format!("2 * ({agreeing}) + {} > {}", agrees(first), texts.len()),
        };
        Ok(format!("{agreeing} = {} OR {decisive}", texts.len()))
    }
}
