//! A compact way to describe tables and search indexes.
//!
//! Columns are listed by type, with spaces between them: `title` may be NULL, `title!` may not, and `title=''` has
//! a default as well.

/// A table with its constraints and indexes.
#[must_use]
pub(crate) struct Table {
    name: &'static str,
    columns: Vec<String>,
    constraints: Vec<String>,
    indexes: Vec<String>,
}

pub(crate) fn table(name: &'static str) -> Table {
    Table { name, columns: Vec::new(), constraints: Vec::new(), indexes: Vec::new() }
}

impl Table {
    pub(crate) fn text(self, columns: &str) -> Self {
        self.columns("TEXT", columns)
    }

    pub(crate) fn int(self, columns: &str) -> Self {
        self.columns("INTEGER", columns)
    }

    pub(crate) fn real(self, columns: &str) -> Self {
        self.columns("REAL", columns)
    }

    pub(crate) fn blob(self, columns: &str) -> Self {
        self.columns("BLOB", columns)
    }

    /// A text primary key of one column.
    pub(crate) fn id(self, column: &str) -> Self {
        self.text(column).key(column)
    }

    /// An integer primary key that is never reused.
    pub(crate) fn serial(mut self, column: &str) -> Self {
        self.columns.push(format!("{column} INTEGER PRIMARY KEY AUTOINCREMENT"));
        self
    }

    pub(crate) fn key(self, columns: &str) -> Self {
        self.constraint(format!("PRIMARY KEY ({columns})"))
    }

    pub(crate) fn cascade(self, columns: &str, parent: &str) -> Self {
        self.references(columns, parent, "CASCADE")
    }

    pub(crate) fn set_null(self, columns: &str, parent: &str) -> Self {
        self.references(columns, parent, "SET NULL")
    }

    /// A foreign key to `parent`, written as `table(columns)`.
    pub(crate) fn references(self, columns: &str, parent: &str, on_delete: &str) -> Self {
        self.constraint(format!("FOREIGN KEY ({columns}) REFERENCES {parent} ON DELETE {on_delete}"))
    }

    pub(crate) fn check(self, name: &str, condition: &str) -> Self {
        self.constraint(format!("CONSTRAINT {name} CHECK ({condition})"))
    }

    /// An index on `columns`, which may end in ` WHERE condition`.
    pub(crate) fn index(self, columns: &str) -> Self {
        self.indexed("INDEX", None, columns)
    }

    /// An index whose name the agent relies on.
    pub(crate) fn named_index(self, name: &str, columns: &str) -> Self {
        self.indexed("INDEX", Some(name), columns)
    }

    pub(crate) fn unique(self, columns: &str) -> Self {
        self.indexed("UNIQUE INDEX", None, columns)
    }

    /// Applies `change` in the versions that have it.
    pub(crate) fn when(self, condition: bool, change: impl FnOnce(Self) -> Self) -> Self {
        if condition { change(self) } else { self }
    }

    pub(crate) fn sql(self) -> String {
        let definitions = [self.columns, self.constraints].concat().join(", ");
        format!("CREATE TABLE {} ({definitions});{}", self.name, self.indexes.concat())
    }

    fn columns(mut self, kind: &str, columns: &str) -> Self {
        self.columns.extend(columns.split_whitespace().map(|column| {
            match (column.split_once('='), column.strip_suffix('!')) {
                (Some((name, default)), _) => format!("{name} {kind} NOT NULL DEFAULT {default}"),
                (None, Some(name)) => format!("{name} {kind} NOT NULL"),
                (None, None) => format!("{column} {kind}"),
            }
        }));
        self
    }

    fn constraint(mut self, constraint: String) -> Self {
        self.constraints.push(constraint);
        self
    }

    fn indexed(mut self, kind: &str, name: Option<&str>, columns: &str) -> Self {
        let name = name.map_or_else(|| format!("{}_by_{}", self.name, self.indexes.len()), str::to_owned);
        let (columns, filter) = columns.split_at(columns.find(" WHERE ").unwrap_or(columns.len()));
        self.indexes.push(format!("CREATE {kind} {name} ON {} ({columns}){filter};", self.name));
        self
    }
}

/// An FTS5 table and the three triggers that keep it in step. In expressions, `@` stands for the row.
pub(crate) struct SearchIndex<'a> {
    pub(crate) name: &'a str,
    pub(crate) tokenizer: &'a str,
    /// The table whose changes are followed, and its integer key.
    pub(crate) follows: (&'a str, &'a str),
    /// The table or view that the text is read from. Without one, the index keeps its own copy.
    pub(crate) content: Option<&'a str>,
    pub(crate) columns: &'a str,
    pub(crate) values: &'a str,
    /// Which rows are indexed.
    pub(crate) filter: Option<&'a str>,
    /// The event that re-indexes a row.
    pub(crate) update: &'a str,
}

impl SearchIndex<'_> {
    pub(crate) fn sql(&self) -> String {
        let Self { name, tokenizer, follows: (table, key), content, columns, values, filter, update } = *self;
        let source = content.map_or_else(String::new, |from| format!(", content='{from}', content_rowid='{key}'"));
        let [only, when] =
            ["WHERE", "WHEN"].map(|word| filter.map_or_else(String::new, |test| format!("{word} {test}")));
        let add = format!("INSERT INTO {name} (rowid, {columns}) SELECT @.{key}, {values}");
        let remove = match content {
            Some(_) => format!("INSERT INTO {name} ({name}, rowid, {columns}) SELECT 'delete', @.{key}, {values}"),
            None => format!("DELETE FROM {name} WHERE rowid = @.{key}"),
        };
        let [new, old] = ["new.", "old."].map(|row| move |sql: String| sql.replace("@.", row));
        [
            format!("CREATE VIRTUAL TABLE {name} USING fts5({columns}{source}, tokenize='{tokenizer}');"),
            new(format!("CREATE TRIGGER {name}_insert AFTER INSERT ON {table} {when} BEGIN {add}; END;")),
            old(format!("CREATE TRIGGER {name}_delete AFTER DELETE ON {table} {when} BEGIN {remove}; END;")),
            old(format!("CREATE TRIGGER {name}_update AFTER {update} ON {table} BEGIN {remove} {only};")),
            new(format!(" {add} {only}; END;")),
        ]
        .concat()
    }
}
