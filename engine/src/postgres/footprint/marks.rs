//! Marks: the values by which rows go, each with its owner. They travel in the statements, since a preview can make no
//! temporary table.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::postgres::Database;
use crate::postgres::catalog::Column;
use crate::postgres::text::array;
use crate::sql::OwnerNumber;
use crate::sql::schema::joined;

/// Values of one or more parts. A value that has one owner is in it once.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Marks(pub(super) Vec<(Vec<String>, OwnerNumber)>);

impl Marks {
    /// The lowest owner of each value gets it.
    pub(super) fn distinct(mut self) -> Self {
        self.0.sort_unstable();
        self.0.dedup_by(|later, first| later.0 == first.0);
        self
    }

    /// Reads rows of an owner and then `width` texts. One with a NULL refers to nothing.
    pub(super) fn read(database: &Database, sql: &str, width: usize) -> Result<Self> {
        let mut marks = Vec::new();
        database.connection.each(sql, &[], |row| {
            let parts: Option<Vec<String>> = (1..=width).map(|at| row.try_get(at)).collect::<Result<_, _>>()?;
            marks.extend(parts.zip(Some(row.try_get::<_, i64>(0)? as OwnerNumber)));
            Ok(())
        })?;
        Ok(Self(marks))
    }

    /// The table `g(owner, k0, k1, …)`; `None` if it would be empty.
    pub(super) fn sql(&self) -> Option<String> {
        let width = self.0.first()?.0.len();
        let owners = joined(self.0.iter().map(|(_, owner)| owner.to_string()), ",");
        let parts = joined((0..width).map(|at| array(self.0.iter().map(|(parts, _)| &*parts[at]))), ", ");
        let names = joined((0..width).map(|at| format!("k{at}")), ", ");
        Some(format!("unnest('{{{owners}}}'::int8[], {parts}) g(owner, {names})"))
    }
}

/// The marks for each thing that edges refer to.
pub(super) type MarksBy<K> = BTreeMap<K, Marks>;

/// The rows `c` of a table that match a mark `g`.
#[derive(Clone)]
pub(super) struct Selection {
    pub(super) marks: String,
    pub(super) condition: String,
}

impl Selection {
    /// `sources` are the columns that the marks were read from, where they were.
    pub(super) fn new(marks: &Marks, columns: &[&Column], sources: &[&Column]) -> Option<Self> {
        let equals = |(at, column): (usize, &&Column)| {
            let source = sources.get(at).copied();
            match column.compared_as(source) {
                _ if column.is_inexact && source.is_none_or(|source| !source.is_inexact) => {
                    format!("{}::text COLLATE \"C\" = g.k{at}", column.of("c"))
                }
                Some(type_name) => format!("{} = g.k{at}::{type_name}", column.of("c")),
                None => format!("{}::text = g.k{at}", column.of("c")),
            }
        };
        Some(Self { marks: marks.sql()?, condition: joined(columns.iter().enumerate().map(equals), " AND ") })
    }

    /// The same without the rows of `others`.
    pub(super) fn without(mut self, others: &[Self]) -> Self {
        self.condition += &Self::none_of(others);
        self
    }

    /// What is added to a condition so that row `c` is in none of `selections`.
    pub(super) fn none_of(selections: &[Self]) -> String {
        let test =
            |Self { marks, condition }: &Self| format!(" AND NOT EXISTS (SELECT FROM {marks} WHERE {condition})");
        selections.iter().map(test).collect()
    }

    /// What follows `FROM` to give its rows of `table`.
    pub(super) fn in_table(&self, table: &str) -> String {
        format!("{table} c, {} WHERE {}", self.marks, self.condition)
    }
}
