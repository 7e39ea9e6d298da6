//! Layouts: what belongs to a session in one kind of store. KDL names things here; SQL computes them.

use std::collections::BTreeSet;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::session::{FactName, LinkKind};

mod debris;
pub(crate) mod id;
mod json_path;
mod messages;
mod parse;
mod pattern;
mod place;
mod records;
pub(crate) mod sql;

pub(crate) use debris::UID_KEY;
pub use debris::{Area, Debris, Leftover};
pub use json_path::JsonPath;
pub(crate) use json_path::time_in;
pub use messages::{Content, FileMessages, RecordShape, RowMessages, SavedState};
pub use pattern::Pattern;
pub(crate) use pattern::Segment;
pub use place::{Candidate, FixedRoot, Place, UsualHome};
pub(crate) use records::PID_KEY;
pub use records::{Cleanup, FactsBlock, Gives, IdPath, MarkLine, Marks, NearbyFile, Setting, Take, ValueLine};

/// The key that every session holds: its own id.
pub const ID_KEY: &str = "id";

/// `layout "NAME" { … }`
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// The kind of store that it describes.
    pub name: String,
    /// The block as it was written, so that a store can remember it.
    pub text: String,
    /// The built-in kind that its `like` line names.
    pub like: Option<String>,
    /// `home` lines: each is a data directory in which to look when a store has no `path`.
    pub homes: Vec<UsualHome>,
    /// `root` lines outside a database.
    pub roots: Vec<FixedRoot>,
    /// `split-by "$VARIABLE"…`: each moves a part of the store out of the layout's reach, so every session stays.
    pub split_by: Vec<String>,
    /// `facts` blocks.
    pub facts_blocks: Vec<FactsBlock>,
    /// `marks` blocks.
    pub marks: Vec<Marks>,
    /// The `cleanup` line.
    pub cleanup: Option<Cleanup>,
    /// `database` blocks. Of those with `sessions=`, the first whose table exists is used.
    pub databases: Vec<Database>,
    /// `transcripts` and `files` lines.
    pub files: Vec<Files>,
    /// `debris` lines.
    pub debris: Vec<Debris>,
    /// `leaves` lines.
    pub leftovers: Vec<Leftover>,
    /// `spare "PATTERN"…`: never touched, whatever else matches.
    pub spared: Vec<Pattern>,
    /// `lock "PATTERN" guard="PATH"`
    pub lock: Option<SessionLock>,
    /// `survives "TEXT"`: what an erasure leaves by design.
    pub survives: Vec<String>,
    /// `messages` blocks for files. The first whose name matches a file reads it.
    pub messages: Vec<FileMessages>,
}

impl Layout {
    /// The patterns of its `transcripts` lines.
    pub(crate) fn transcript_patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.files.iter().filter(|line| line.role == FileRole::Transcript).map(|line| &line.pattern)
    }

    pub(crate) fn session_databases(&self) -> impl Iterator<Item = &Database> {
        self.databases.iter().filter(|database| database.sessions.is_some())
    }

    /// The data directory in which `database` lies where the layout looks for one.
    pub(crate) fn data_directory_of<'p>(&self, database: &'p Path) -> Option<&'p Path> {
        self.session_databases().find_map(|it| it.file.start_of(database))
    }

    /// Its `trim` lines.
    pub(crate) fn trims(&self) -> impl Iterator<Item = &Trim> {
        self.databases.iter().flat_map(|database| &database.trims)
    }

    /// Whether it has a trim, and one by which sessions lose nothing.
    pub(crate) fn trims_without_loss(&self) -> bool {
        self.trims().next().is_some() && self.trims().all(|trim| trim.loses.is_none())
    }

    /// The lines of all `facts` blocks.
    pub(crate) fn value_lines(&self) -> impl Iterator<Item = &ValueLine> {
        self.facts_blocks.iter().flat_map(|block| &block.lines)
    }

    /// The SQL and the paths from which it reads `fact`, however they are spaced.
    pub(crate) fn sources_of(&self, fact: FactName) -> BTreeSet<String> {
        let lines = self.databases.iter().flat_map(|database| &database.facts).filter(|line| line.says.fact == fact);
        let paths = self.value_lines().filter(|line| line.gives == Gives::Fact(fact)).flat_map(|line| &line.paths);
        let written = lines.map(|line| &*line.says.sql).chain(paths.map(|path| &*path.written));
        written.map(|text| Vec::from_iter(text.split_whitespace()).join(" ")).collect()
    }

    /// The line that reads a session's id out of a transcript whose name has none.
    pub(crate) fn id_line(&self) -> Option<&ValueLine> {
        self.value_lines().find(|line| line.gives == Gives::Id)
    }

    pub(crate) fn has_transcripts(&self) -> bool {
        self.files.iter().any(|line| line.role == FileRole::Transcript)
    }
}

/// `database "FILE" sessions="TABLE" id="COLUMN" { … }`
///
/// A database without `sessions=` holds more rows of the same sessions: only `rows`, `detach`, `ignore`, `search` and
/// `keep … table=` apply in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Database {
    /// The file's path from the data directory. With `sessions=`, each match of a `*` is a store of its own.
    pub file: Pattern,
    /// The table with one row for each session, or with a `query` any number of them.
    pub sessions: Option<String>,
    /// That table's id column, or several with `/` between them; `id` by default.
    pub id: String,
    /// `needs=`: the block is used only where the database has all of these.
    pub needs: Vec<String>,
    /// `query "SQL query"`: one row for each session, which the other lines read in place of the table's.
    pub query: Option<String>,
    /// `require "SQL query" "MESSAGE"`: unless it yields true, the schema is unfamiliar and every session stays.
    pub requirements: Vec<Requirement>,
    /// `fact "NAME" "SQL" unit="…"`. Of several lines, the newest time, any true flag or the first value counts.
    pub facts: Vec<Line<FactSource>>,
    /// `link "KIND" "SQL" where="SQL"`
    pub links: Vec<Line<LinkSource>>,
    /// `active "REASON" "SQL"`, `keep "REASON" "SQL"` and `memory-source "SQL"`
    pub guards: Vec<Line<Guard>>,
    /// `key "NAME" "SQL query" keeps=#true`
    pub keys: Vec<Line<Key>>,
    /// `mention "KEY" "TABLE" "COLUMN" prefix="TEXT" length=N column="session_id"`
    pub mentions: Vec<Line<Mention>>,
    /// `root "NAME" "SQL query"`
    pub roots: Vec<Line<Root>>,
    /// What belongs to a session, table by table.
    pub tables: Tables,
    /// `archive "COLUMN" set="SQL" clear="SQL"`
    pub archive: Option<Archive>,
    /// `trim "TABLE"… column="COLUMN" pick="SQL query" unless="SQL" loses="TEXT"`
    pub trims: Vec<Trim>,
    /// `follows "COLUMN" "COLUMN"`
    pub follows: Option<Follows>,
    /// `orphans "TABLE" "SQL"`
    pub orphans: Vec<Orphans>,
    /// `search "INDEX"… of="TABLE" unless="SQL query"`
    pub search: Vec<Search>,
    /// `messages` blocks for tables.
    pub messages: Vec<RowMessages>,
}

/// A line with the language's one conditional: `needs="TABLE"` or `needs="TABLE.COLUMN"`, several apart by spaces.
#[derive(Clone, Debug, PartialEq)]
pub struct Line<T> {
    /// The line counts only where the database has all of these.
    pub needs: Vec<String>,
    /// What the line says.
    pub says: T,
}

/// The lines that a policy may also add under `store`. A table that the database lacks is passed over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tables {
    /// `rows "TABLE"… column="COLUMN" key="KEY" shared=#true`, one entry for each table.
    pub rows: Vec<Rows>,
    /// `detach "TABLE" "COLUMN" also="COLUMN" note="TEXT"`
    pub detaches: Vec<Detach>,
    /// `ignore "TABLE"…`: its rows stay, whatever else would take them.
    pub ignored: Vec<String>,
}

/// A test of the schema as a whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    /// A query of one value.
    pub query: String,
    /// What is wrong when it is not true.
    pub message: String,
}

/// Where a fact comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct FactSource {
    /// One of [`FactName::STORED`], other than `bytes`. `tags` takes a JSON array or one text.
    pub fact: FactName,
    /// An expression over a row of the sessions table.
    pub sql: String,
    /// Required for a time, and refused for anything else.
    pub unit: Option<TimeUnit>,
}

/// How a database writes a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    /// `unit="s"`: Unix seconds, whole or not.
    Seconds,
    /// `unit="ms"`: Unix milliseconds.
    Milliseconds,
    /// `unit="iso"`: ISO 8601 text, in UTC where it names no offset.
    Iso,
    /// `unit="s|iso"`: seconds where the value is a number, and ISO 8601 where it is text.
    SecondsOrIso,
    /// `unit="local"`: ISO 8601 text in a zone that is not known. Without an offset, it is the latest that it can be.
    Local,
}

/// Where a link comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct LinkSource {
    /// What the link means.
    pub kind: LinkKind,
    /// An expression for the other session's id.
    pub sql: String,
    /// The link exists only where this is true.
    pub condition: Option<String>,
}

/// A reason for a session to stay.
#[derive(Clone, Debug, PartialEq)]
pub struct Guard {
    /// What it does to the session.
    pub effect: GuardEffect,
    /// An expression over a row of the sessions table. With `table=`, the column that names the session.
    pub sql: String,
    /// `table="TABLE"`: the guard covers every session that a row of this table names.
    pub table: Option<String>,
}

/// What a guard does.
#[derive(Clone, Debug, PartialEq)]
pub enum GuardEffect {
    /// The `active` protection, with its reason.
    Active(String),
    /// The session cannot be removed, for this reason.
    Keep(String),
    /// The `memory-source` protection.
    MemorySource,
}

/// Values that sessions hold, and that claim rows and files. Several lines may feed one key.
#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    /// What `rows … key=` and `{NAME}` call it.
    pub name: String,
    /// A query of two columns: a session's id and a value.
    pub query: String,
    /// `keeps=#true`: the values keep items for survivors and claim nothing for those that leave.
    pub only_keeps: bool,
    /// `erase=#true`: the values outlive their sessions, and their rows go only when the last holders are erased.
    pub needs_erasure: bool,
}

/// Values of a key that stand anywhere in the bytes of a column.
#[derive(Clone, Debug, PartialEq)]
pub struct Mention {
    /// The key that it feeds; only files can be claimed by it.
    pub key: String,
    /// The table to search.
    pub table: String,
    /// The column to search.
    pub text_column: String,
    /// `column=`: the column that names the session; `session_id` by default.
    pub session_column: String,
    /// What stands before a value; not empty.
    pub prefix: String,
    /// A value is the letters, digits, `_` and `-` after the prefix, cut to this length; 128 by default and at most.
    pub length: usize,
}

/// Folders that hold files of the store.
#[derive(Clone, Debug, PartialEq)]
pub struct Root {
    /// What `files … root=` calls them.
    pub name: String,
    /// A query of paths; relative ones start at the data directory.
    pub query: String,
}

/// Rows that belong to the holder of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rows {
    /// The table.
    pub table: String,
    /// The column that holds the key's value, or has a foreign key to an owned row; `session_id` by default.
    pub column: String,
    /// The key; [`ID_KEY`] by default.
    pub key: String,
    /// Each holder's bundle gets a copy, and a restore yields to a row that is there.
    pub shared: bool,
}

/// A reference that is set to NULL when its target goes, and set again by a restore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Detach {
    /// The table whose rows stay.
    pub table: String,
    /// The column with the foreign key; without one it holds a session's id.
    pub column: String,
    /// A column that must be NULL together with it.
    pub also: Option<String>,
    /// What the plan says when it happens.
    pub note: Option<String>,
}

/// The agent's archive marker, a column of the sessions table.
#[derive(Clone, Debug, PartialEq)]
pub struct Archive {
    /// The column.
    pub column: String,
    /// Its value when archived; `1` by default.
    pub set: String,
    /// Its value when not; `0` by default.
    pub clear: String,
}

/// Rows that an idle session can do without.
#[derive(Clone, Debug, PartialEq)]
pub struct Trim {
    /// The tables.
    pub tables: Vec<String>,
    /// Their column with the session's id; `session_id` by default.
    pub column: String,
    /// Only the rows go that equal a row of this query in each of its columns.
    pub pick: Option<String>,
    /// What a trimmed session can no longer do, where the rows are more than duplicates.
    pub loses: Option<String>,
    /// An expression over a row of the sessions table: true where the rows are still needed.
    pub unless: Option<String>,
}

/// How the rows of one session, in the table of a `query`, follow one another.
#[derive(Clone, Debug, PartialEq)]
pub struct Follows {
    /// The column that names the row before.
    pub column: String,
    /// The column that it names that row by.
    pub target: String,
}

/// Rows that belong to nobody and may go.
#[derive(Clone, Debug, PartialEq)]
pub struct Orphans {
    /// The table.
    pub table: String,
    /// An expression over its rows. It must mention `:now`, so that it is gated by age.
    pub condition: String,
}

/// FTS5 indexes that may be rebuilt from the survivors, in place of running the table's delete triggers.
#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    /// The indexes, whose rowids are those of the table.
    pub indexes: Vec<String>,
    /// The table.
    pub table: String,
    /// A query that yields true when a rebuild is not safe.
    pub unless: Option<String>,
}

/// `files "PATTERN" root="NAME" …`, or `transcripts "PATTERN"` where each match is a session.
#[derive(Clone, Debug, PartialEq)]
pub struct Files {
    /// Files, or folders taken whole. A transcript's pattern has no `root`, and no key but `{id}`.
    pub pattern: Pattern,
    /// What the files are to their session.
    pub role: FileRole,
    /// The `root` lines that the pattern starts at; the data directory by default.
    pub root: Option<String>,
    /// `label=`: what reports call these files.
    pub label: Option<String>,
    /// `longest=#true`: of several ways to read a name, only the longest value counts.
    pub longest: bool,
    /// `regular=#true`: only regular files match, and no folder or symlink.
    pub regular: bool,
    /// `archived=#true`: the agent moves a transcript here to archive it.
    pub archived: bool,
    /// `tidy=#true`: folders that a `*` matched go once they are empty.
    pub tidy: bool,
    /// `needs-survivor=#true`: it stays while the database has no other session, which may be the wrong database.
    pub needs_survivor: bool,
    /// `unclaimed="7d"`: an item that nobody claims goes at this age. Required where the pattern has no placeholder.
    pub unclaimed: Option<jiff::SignedDuration>,
}

/// What files are to their session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileRole {
    /// `transcripts`: the file, or the folder, is the session.
    Transcript,
    /// `files … activity=#true`: their modification times count towards `updated`.
    Activity,
    /// `files`: they only go with it.
    Side,
}

/// The agent's `flock` on each loaded session.
#[derive(Clone, Debug, PartialEq)]
pub struct SessionLock {
    /// The lock file, with `{id}` in its name and no wildcard.
    pub file: Pattern,
    /// The lock, in the same folder, under which lock files are made and removed. Without one, they all stay.
    pub guard: Option<String>,
}
