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
        // A table that is gone with no new one in its place was dropped, or the database has been begun afresh.
        let has_new_table = self.relation_names().any(|name| !had.contains(&name));
        let may_have_moved =
            |name: &str| has_new_table || name.split_once('.').is_some_and(|(table, _)| self.has(table));
        let is_lost = |Lost { name, .. }: &Lost| {
            let was_there = had.contains(&name.to_ascii_lowercase());
            (!self.has(name) && !self.graph.ignores(name))
                && ((was_there && may_have_moved(name))
                    || self.has_namesake_of(name)
                    || self.is_out_of_reach(name, was_there))
        };
        self.optional().filter(is_lost).collect()
    }

    /// What to remember for [`Self::lost`], given what it `had` before. A loss is remembered until it is accepted.
    pub(crate) fn has_had(&self, had: BTreeSet<String>) -> BTreeSet<String> {
        let present = self.optional().map(|it| it.name).filter(|name| self.has(name)).map(str::to_ascii_lowercase);
        let mut has_had: BTreeSet<_> = present.collect();
        if self.lost(&had).is_empty() {
            has_had.extend(self.relation_names());
        } else {
            has_had.extend(had.into_iter().filter(|name| !self.graph.ignores(name)));
        }
        has_had
    }

    /// A table with mentions that `other`, a database of the same layout, has, and that this one seems to have renamed.
    pub(crate) fn renamed_beside(&self, other: &Self) -> Option<&str> {
        let may_have_moved =
            self.layout.sessions == other.layout.sessions && self.table_names().any(|name| !other.has(&name));
        let mut tables = self.applicable(&self.layout.mentions).map(|mention| &*mention.table);
        tables.find(|table| may_have_moved && other.has(table) && !self.has(table) && !self.graph.ignores(table))
    }

    /// Whether a server has the table of `name` in a schema that is out of reach. Another tenant may have one of that name,
    /// so it counts only if it `was_there`, or if the search path or `name` itself has the schema.
    fn is_out_of_reach(&self, name: &str, was_there: bool) -> bool {
        let (name, elsewhere) = (name.to_lowercase(), &self.schema.elsewhere);
        let (first, second) = name.split_once('.').unwrap_or((&name, ""));
        let is_hidden = elsewhere.get(first).is_some_and(|is_on_path| *is_on_path || was_there);
        !self.has(first) && (is_hidden || elsewhere.contains_key(second))
    }

    fn table_names(&self) -> impl Iterator<Item = String> {
        self.schema.tables.iter().map(|table| table.name.to_ascii_lowercase())
    }

    /// The same with its views, which are marked, since a table can take the name of one.
    fn relation_names(&self) -> impl Iterator<Item = String> {
        let views = self.schema.others.iter().map(|view| format!("view {}", view.name.to_ascii_lowercase()));
        self.table_names().chain(views)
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
            .chain(layout.mentions.iter().map(|line| &line.says.table))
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
