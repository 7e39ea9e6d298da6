//! Tells a table or a column that a database never had from one that it has lost.
//!
//! A line with `needs=` is passed over in an agent's older schema, which has no pins or leases to read. Once a newer
//! schema has renamed the column, passing over the line would drop the pins that it still has.

use std::collections::BTreeSet;

use super::Shape;
use super::schema::same;
use crate::layout::Line;
use crate::session::FactName;

/// A `TABLE` or `TABLE.COLUMN` that a layout reads where it can, and that the database has lost.
pub(crate) struct Lost<'a> {
    pub(crate) name: &'a str,
    /// The fact that is read from it; `None` where it bears on which sessions or rows may go.
    pub(crate) fact: Option<FactName>,
}

impl Shape {
    /// What the database has lost: it is among those that it `had`, or a column seems to be renamed.
    /// An `ignore` line accepts a loss.
    pub(crate) fn lost<'a>(&'a self, had: &BTreeSet<String>) -> Vec<Lost<'a>> {
        let is_lost = |Lost { name, .. }: &Lost| {
            (!self.has(name) && !self.graph.ignores(name))
                && (had.contains(&name.to_ascii_lowercase()) || self.has_namesake_of(name))
        };
        self.optional().filter(is_lost).collect()
    }

    /// What to remember for [`Self::lost`], given what it `had` before.
    pub(crate) fn has_had(&self, mut had: BTreeSet<String>) -> BTreeSet<String> {
        had.retain(|name| !self.graph.ignores(name));
        let names = self.optional().map(|it| it.name).chain(self.layout.sessions.as_deref());
        had.extend(names.filter(|name| self.has(name)).map(str::to_ascii_lowercase));
        had
    }

    /// All whose absence changes what the layout reads, as it would be if it were lost.
    fn optional(&self) -> impl Iterator<Item = Lost<'_>> {
        fn needs<T>(lines: &[Line<T>]) -> impl Iterator<Item = &String> {
            lines.iter().flat_map(|line| &line.needs)
        }
        let layout = &self.layout;
        let facts = layout.facts.iter().flat_map(|line| line.needs.iter().map(|name| (name, Some(line.says.fact))));
        let others = (needs(&layout.links).chain(needs(&layout.guards)).chain(needs(&layout.keys)))
            .chain(needs(&layout.mentions).chain(needs(&layout.roots)))
            .chain(layout.guards.iter().filter_map(|line| line.says.table.as_ref()))
            .chain(&self.preferred_tables);
        let all = facts.chain(others.map(|name| (name, None)));
        all.filter(|(name, _)| !name.starts_with('@')).map(|(name, fact)| Lost { name, fact })
    }

    /// Whether the table of this `TABLE.COLUMN` has a column like `is_pinned` or `pinned_at` for `pinned`, which no
    /// line reads. That shows a loss in a store that retain has never run in.
    fn has_namesake_of(&self, name: &str) -> bool {
        let Some((table, column)) = name.split_once('.') else { return false };
        let words = || column.split('_').filter(|word| !same(word, "is"));
        let is_namesake = |other: &&str| words().all(|word| other.split('_').any(|other| same(other, word)));
        let layout = &self.layout;
        let sql = || {
            let facts = layout.facts.iter().map(|line| &line.says.sql);
            facts
                .chain(layout.links.iter().map(|line| &line.says.sql))
                .chain(layout.guards.iter().map(|line| &line.says.sql))
        };
        let is_read = |other| {
            sql().flat_map(|sql| sql.split(|c: char| c != '_' && !c.is_alphanumeric())).any(|it| same(it, other))
        };
        let others = self.schema.relation(table).into_iter().flat_map(|table| table.column_names());
        others.filter(is_namesake).any(|other| !is_read(other))
    }
}
