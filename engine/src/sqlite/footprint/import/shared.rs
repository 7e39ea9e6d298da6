//! Rows that sessions share. A restore yields to one that is there, which may have changed or be another altogether.

use super::{Importer, Staged};
use crate::error::{Error, Result};
use crate::sqlite::connection::quoted;
use crate::sqlite::schema::{Affinity, joined, qualified, same};

/// The last words of the names of columns that hold a time.
const TIME_WORDS: [&str; 7] = ["at", "date", "modified", "seen", "time", "timestamp", "updated"];

/// Tests a value for being a text or a blob, which sort after every number. A column without a type can hold either.
const IS_TEXT: &str = ">= ''";

impl Staged {
    /// The columns whose texts and bytes say what a row is. Its counts and times change while it stays the same.
    fn contents(&self) -> Vec<&String> {
        let is_time = |column: &str| {
            column.ends_with("At")
                || TIME_WORDS.iter().any(|word| same(word, column.rsplit('_').next().unwrap_or(column)))
        };
        let is_content = |column: &&String| self.table.column(column).affinity != Affinity::Numeric && !is_time(column);
        self.columns.iter().filter(is_content).collect()
    }
}

/// The number of `columns` on which the rows `c` and `s` agree, as SQL.
fn agreeing(columns: &[&String]) -> String {
    format!("({})", joined(columns.iter().map(|column| format!("(c.{0} IS s.{0})", quoted(column))), " + "))
}

impl Importer<'_> {
    /// Whether the row that was staged last has its key in common with one that has other contents.
    pub(super) fn has_rival_of_last(&self, staged @ Staged { table, name, .. }: &Staged) -> Result<bool> {
        let contents = staged.contents();
        if contents.is_empty() || table.primary_key.is_empty() || !staged.has_all(&table.primary_key) {
            return Ok(false);
        }
        let differs = |column: &&String| format!("(s.{0} {IS_TEXT} AND c.{0} IS NOT s.{0})", quoted(column));
        self.has_rows(&format!(
            "{name} s CROSS JOIN {} c ON ({}) = ({}) WHERE s._rowid_ = last_insert_rowid() AND ({})",
            table.sql(),
            qualified("c", &table.primary_key),
            qualified("s", &table.primary_key),
            joined(contents.iter().map(differs), " OR ")
        ))
    }

    /// Fails if the number of a shared row has come to mean another row. Such rows are updated in place, so one is the
    /// same while it has most of its values, or its first text, such as a name, and half of its texts.
    pub(super) fn expect_same_rows(&self, staged @ Staged { table, name, .. }: &Staged) -> Result<()> {
        let Some(id) = table.primary_key.first().filter(|id| table.key_is_rowid && staged.has(id)) else {
            return Ok(());
        };
        let others: Vec<_> = staged.columns.iter().filter(|column| !same(column, id)).collect();
        let mut contents = Vec::new();
        for column in staged.contents() {
            contents.extend(self.has_rows(&format!("{name} WHERE {} {IS_TEXT}", quoted(column)))?.then_some(column));
        }
        if contents.is_empty() {
            return Ok(());
        }
        let has_texts = format!("{} AND 2 * {} >= {}", agreeing(&contents[..1]), agreeing(&contents), contents.len());
        let has_most = format!("2 * {} > {}", agreeing(&others), others.len());
        let (id, main) = (quoted(id), table.sql());
        let rivals = format!("{name} s CROSS JOIN {main} c ON c.{id} = s.{id} WHERE NOT ({has_texts} OR {has_most})");
        if self.has_rows(&rivals)? {
            return Err(Error::Conflict(format!(
                "a row of `{}` that it needs has given its number to another",
                table.name
            )));
        }
        Ok(())
    }
}
