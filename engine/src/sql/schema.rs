//! The tables and keys of a database. What only SQLite has, such as rowids, keeps its default elsewhere.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::layout::id::SEPARATOR;

/// Which database a schema is of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Dialect {
    #[default]
    Sqlite,
    Postgres,
}

impl Dialect {
    /// What a layout's `needs=` calls it.
    fn need(self) -> &'static str {
        match self {
            Self::Sqlite => "@sqlite",
            Self::Postgres => "@postgres",
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Schema {
    pub(crate) dialect: Dialect,
    /// Ordinary tables, by name.
    pub(crate) tables: Vec<Arc<Table>>,
    /// Views, and the virtual tables that hold data of their own.
    pub(crate) others: Vec<Arc<Table>>,
    /// The names of the full-text tables.
    pub(crate) search_indexes: Vec<String>,
    /// Those of them that index another table's text, each with that table.
    pub(crate) external_indexes: BTreeMap<String, String>,
    /// Whether the query planner keeps samples of indexed values, in `sqlite_stat4`.
    pub(crate) has_samples: bool,
    /// The tables in which full-text tables keep their data.
    pub(crate) shadows: Vec<Arc<Table>>,
    /// In lower case, the names of the tables that a server has in schemas out of reach. Each is true if the search path
    /// has its schema, and the role may not use that.
    pub(crate) elsewhere: BTreeMap<String, bool>,
}

#[derive(Debug, Default)]
pub(crate) struct Table {
    pub(crate) name: String,
    /// In a server, the schema that it is in. `name` has that only if it is not on the search path.
    pub(crate) schema: Option<String>,
    pub(crate) kind: TableKind,
    /// Its stored columns; generated ones are left out.
    pub(crate) columns: Vec<String>,
    pub(crate) primary_key: Vec<String>,
    pub(crate) has_rowid: bool,
    /// A name of its rowid that no column has.
    pub(crate) rowid: &'static str,
    /// Whether its primary key is its rowid.
    pub(crate) key_is_rowid: bool,
    /// Whether it never uses a rowid twice.
    pub(crate) autoincrements: bool,
    pub(crate) foreign_keys: Vec<ForeignKey>,
    /// The columns that lead an index over all rows.
    pub(crate) indexed: Vec<String>,
    /// Every column, generated ones too.
    pub(crate) definitions: Vec<Column>,
    pub(crate) has_triggers: bool,
    /// Whether it has an `ON CONFLICT` clause.
    pub(crate) resolves_conflicts: bool,
    /// Whether a value's bytes can be read in pieces, and are then what the value reads as.
    pub(crate) can_stream: bool,
    /// Whether it is a virtual table that the triggers of one table both fill and empty, and so an index of that.
    pub(crate) is_mirror: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TableKind {
    #[default]
    Ordinary,
    /// A full-text table that holds its own text.
    FullText,
    /// Any other virtual table. retain only reads it.
    Virtual,
    /// A virtual table whose module retain lacks. Its columns are a guess from its definition.
    Unreadable,
    View,
}

/// How a column compares.
#[derive(Debug, Default)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) affinity: Affinity,
    /// `None` for `BINARY`.
    pub(crate) collation: Option<String>,
    /// Whether it is `NOT NULL`.
    pub(crate) is_required: bool,
}

/// What SQLite turns a value into before it stores or compares it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Affinity {
    #[default]
    None,
    Text,
    Numeric,
}

#[derive(Clone, Debug)]
pub(crate) struct ForeignKey {
    pub(crate) columns: Vec<String>,
    pub(crate) parent: String,
    /// Empty where the key refers to the parent's primary key.
    pub(crate) parent_columns: Vec<String>,
    pub(crate) on_delete: OnDelete,
    /// The columns that `SET NULL` clears, where it names some.
    pub(crate) cleared: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnDelete {
    Cascade,
    SetNull,
    Block,
}

/// The names of the rowid, first the one that is least likely to be a column's too.
pub(crate) const ROWID_NAMES: [&str; 3] = ["_rowid_", "rowid", "oid"];

static ROWID: Column = Column { name: String::new(), affinity: Affinity::Numeric, collation: None, is_required: true };

/// SQL names ignore ASCII case.
pub(crate) fn same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
}

impl Schema {
    /// A table whose rows can be removed and restored.
    pub(crate) fn table(&self, name: &str) -> Option<&Arc<Table>> {
        self.relation(name).filter(|table| matches!(table.kind, TableKind::Ordinary | TableKind::FullText))
    }

    /// A table of any kind, or a view. In a server its name may always have its schema.
    pub(crate) fn relation(&self, name: &str) -> Option<&Arc<Table>> {
        let is_qualified = |table: &Table| {
            let parts = name.split_once('.').zip(table.schema.as_ref());
            parts.is_some_and(|((schema, bare), own)| same(schema, own) && same(bare, &table.name))
        };
        self.tables.iter().chain(&self.others).find(|table| same(&table.name, name) || is_qualified(table))
    }

    /// Whether it has every `TABLE` or `TABLE.COLUMN` in a line's `needs`.
    pub(crate) fn meets(&self, needs: &[String]) -> bool {
        needs.iter().all(|need| match need.split_once('.') {
            Some((table, column)) => self.relation(table).is_some_and(|table| table.has(column)),
            None if need.starts_with('@') => need == self.dialect.need(),
            None => self.relation(need).is_some() || self.search_indexes.iter().any(|index| same(index, need)),
        })
    }
}

impl Table {
    /// The places among its columns of a primary key that has several.
    pub(crate) fn compound_key(&self) -> Vec<usize> {
        let key = self.primary_key.iter().filter(|_| self.primary_key.len() > 1);
        key.filter_map(|part| self.columns.iter().position(|column| column == part)).collect()
    }

    /// Whether a query can read this column of it.
    pub(crate) fn has(&self, column: &str) -> bool {
        self.declares(column) || self.is_rowid(column)
    }

    /// Whether an insert can give this column a value.
    pub(crate) fn stores(&self, column: &str) -> bool {
        self.columns.iter().any(|name| same(name, column))
    }

    pub(crate) fn declares(&self, column: &str) -> bool {
        self.column_names().any(|name| same(name, column))
    }

    /// Whether this is a name of the rowid, and no column's.
    pub(crate) fn is_rowid(&self, column: &str) -> bool {
        self.has_rowid && ROWID_NAMES.iter().any(|name| same(name, column)) && !self.declares(column)
    }

    /// The names of all columns, generated ones too.
    pub(crate) fn column_names(&self) -> impl Iterator<Item = &str> {
        self.definitions.iter().map(|column| &*column.name)
    }

    /// The definition of a column that it [has](Self::has).
    pub(crate) fn column(&self, name: &str) -> &Column {
        self.definitions.iter().find(|column| same(&column.name, name)).unwrap_or(&ROWID)
    }

    /// The columns that an `id=` or a `column=` names, if it has them all. A column's own name may have a `/`.
    pub(crate) fn columns_in(&self, names: &str) -> Option<Vec<String>> {
        if self.has(names) {
            return Some(vec![names.to_owned()]);
        }
        names.split(SEPARATOR).map(|name| self.has(name).then(|| name.to_owned())).collect()
    }
}

impl ForeignKey {
    /// The columns of `parent` that it refers to.
    pub(crate) fn targets(&self, parent: &Table) -> Vec<String> {
        if self.parent_columns.is_empty() { &parent.primary_key } else { &self.parent_columns }.clone()
    }

    /// Whether its columns are exactly those of a `column=`, in any order.
    pub(crate) fn is_on(&self, names: &str) -> bool {
        let parts = || names.split(SEPARATOR);
        match &self.columns[..] {
            [only] => same(only, names),
            several => {
                several.len() == parts().count() && several.iter().all(|own| parts().any(|name| same(own, name)))
            }
        }
    }
}

/// Joins pieces of SQL.
pub(crate) fn joined(pieces: impl IntoIterator<Item = String>, separator: &str) -> String {
    pieces.into_iter().collect::<Vec<_>>().join(separator)
}
