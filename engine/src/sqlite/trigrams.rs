//! Whether the agent's SQLite ends a text at its first NUL when it indexes trigrams, as those before 3.48 do.

use std::collections::BTreeSet;

use rusqlite::types::ValueRef;

use super::Database;
use super::connection::quoted;
use super::locks::handle::Handle;
use crate::error::DatabaseFailure::BadStatement;
use crate::error::{Error, IfValid, IoContext, Result};
use crate::fs::Positioned;

/// So many of an index's newest rows are searched for a NUL.
const ROWS: usize = 200;

const VERSION_IN_HEADER: u64 = 96;
const FIRST_TO_READ_ON: u32 = 3_048_000;
/// From this version on, the header can be that of a release of retain.
const FIRST_OF_RETAIN: u32 = 3_055_000;

impl Database {
    /// Makes its trigram indexes be kept up as the agent keeps them, and says whether that stops at a NUL. An index may show
    /// it, or else the version that last wrote to the file, and otherwise it is as `before`.
    pub(crate) fn index_as_the_agent(&self, before: impl FnOnce() -> Result<bool>) -> Result<Option<bool>> {
        let sql =
            "SELECT name, sql LIKE '%unindexed%' FROM main.sqlite_schema WHERE NOT rootpage AND sql LIKE '%trigram%'";
        let mut indexes: Vec<(String, bool)> = Vec::new();
        if !self.schema.search_indexes.is_empty() {
            indexes = self.db.all(sql, |row| row.try_into())?;
            indexes.retain(|(name, _)| self.schema.search_indexes.contains(name));
        }
        let Some((index, has_unindexed)) = indexes.first() else { return Ok(None) };
        let shown = if *has_unindexed { BTreeSet::new() } else { self.shown_by(index)? };
        // Rows differ where the agent's SQLite has been upgraded, or an earlier retain has restored some.
        let agreed = shown.first().copied().filter(|_| shown.len() == 1);
        let stops = agreed.or(self.shown_by_header()?).or(shown.last().copied()).map_or_else(before, Ok)?;
        self.db.set_stops_at_nul(stops);
        Ok(Some(stops))
    }

    /// Whether the index stops at a NUL, as each of its newest rows that has one shows it.
    fn shown_by(&self, index: &str) -> Result<BTreeSet<bool>> {
        let Some(sizes) = self.shadow(index, "docsize").map(|table| table.sql()) else { return Ok(BTreeSet::new()) };
        let index = quoted(index);
        let newest = format!("SELECT id FROM {sizes} ORDER BY id DESC LIMIT {ROWS}");
        let rows = format!("SELECT it.rowid, it.* FROM ({newest}) CROSS JOIN main.{index} it ON it.rowid = id");
        let mut found = Vec::new();
        let searched = self.db.each(&rows, |row| {
            let cells = (1..row.as_ref().column_count()).map(|at| row.get_ref_unwrap(at));
            let texts: Vec<_> =
                cells.filter_map(|it| if let ValueRef::Text(text) = it { Some(text) } else { None }).collect();
            found.extend(Some(row.get::<_, i64>(0)?).zip(only_after_nul(&texts)));
            Ok(())
        });
        // An index that does not match its table is the agent's to repair.
        if let Err(Error::Damaged(_) | Error::Database { kind: BadStatement, .. }) = searched {
            return Ok(BTreeSet::new());
        }
        searched?;
        let is_absent = |(rowid, trigram)| {
            self.db.value(&format!(
                "SELECT NOT EXISTS (SELECT 1 FROM main.{index}('\"{trigram}\"') WHERE rowid = {rowid})"
            ))
        };
        found.into_iter().map(is_absent).collect()
    }

    fn shown_by_header(&self) -> Result<Option<bool>> {
        let mut version = [0; 4];
        let read = Handle::open(self.path()).and_then(|file| file.read_exact_at(&mut version, VERSION_IN_HEADER));
        let version = read.map(|()| u32::from_be_bytes(version)).io_context("read", self.path())?;
        Ok((version < FIRST_OF_RETAIN).then_some(version < FIRST_TO_READ_ON))
    }
}

/// Three letters that follow a NUL in one of `texts`, and come before none.
fn only_after_nul(texts: &[&[u8]]) -> Option<String> {
    let end = |text: &[u8]| memchr::memchr(0, text).unwrap_or(text.len());
    let mut hidden = texts.iter().flat_map(|text| text[end(text)..].windows(3));
    let trigram = hidden.find(|it| it.iter().all(u8::is_ascii_alphabetic))?;
    let mut seen = texts.iter().flat_map(|text| text[..end(text)].windows(3));
    str::from_utf8(trigram).if_valid().filter(|_| !seen.any(|it| it.eq_ignore_ascii_case(trigram))).map(str::to_owned)
}
