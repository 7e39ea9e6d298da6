//! `database` blocks.

use super::tables::{TABLE_LINES, columns, names, session_column};
use super::{Uses, pattern, text};
use crate::layout::id::SEPARATOR;
use crate::layout::sql::{self, Token};
use crate::layout::{
    self, Archive, Database, FactSource, Follows, Guard, GuardEffect, Key, LinkSource, Mention, Orphans, Pattern,
    Requirement, Root, RowMessages, Search, TimeUnit, Trim,
};
use crate::session::{FactName, FactType, LinkKind};
use crate::syntax::{Code, Entry, Line};

/// The lines that only a database with `sessions=` can have.
const SESSION_LINES: [&str; 13] = [
    "query",
    "require",
    "fact",
    "link",
    "active",
    "memory-source",
    "key",
    "mention",
    "root",
    "archive",
    "trim",
    "follows",
    "orphans",
];
const MAX_MENTION_LENGTH: usize = 128;

pub(super) fn read(line: &mut Line<'_>, uses: &mut Uses) -> Database {
    let file = line.argument("a file name", r#"database "state.db" sessions="session" { … }"#);
    let file = file.and_then(|entry| file_name(line, entry));
    let sessions = line.property("sessions");
    let mut database = Database {
        file: file.unwrap_or_default(),
        sessions: sessions.and_then(Entry::string),
        id: columns(line, "id").unwrap_or_else(|| "id".to_owned()),
        needs: needs(line),
        ..Database::default()
    };
    if sessions.is_none() && !database.needs.is_empty() {
        let help = "remove it; a table that this database lacks is passed over";
        line.report(Code::InvalidLayout, "`needs=` chooses among the blocks that have `sessions=`", help);
    }
    line.lines(&[&SESSION_LINES[..], &TABLE_LINES, &["keep", "search", "messages"]].concat(), |line| {
        let asks_sessions =
            SESSION_LINES.contains(&line.name) || (line.name == "keep" && line.property("table").is_none());
        if asks_sessions && sessions.is_none() {
            let message = format!("this `{}` needs a table of sessions", line.name);
            line.report(Code::InvalidLayout, message, r#"add `sessions="TABLE"` to the `database` line"#);
        }
        match line.name {
            "query" => database.query = query(line.once(), r#"query "SELECT DISTINCT thread_id FROM step""#),
            "require" => database.requirements.extend(requirement(line)),
            "fact" => database.facts.extend(conditional(line, fact)),
            "link" => database.links.extend(conditional(line, link)),
            "active" | "keep" | "memory-source" => database.guards.extend(conditional(line, guard)),
            "key" => database.keys.extend(conditional(line, key)),
            "mention" => database.mentions.extend(conditional(line, mention)),
            "root" => database.roots.extend(conditional(line, root)),
            "archive" => database.archive = archive(line.once(), &database.id),
            "trim" => database.trims.push(trim(line, &database)),
            "follows" => database.follows = follows(line.once()),
            "orphans" => database.orphans.extend(orphans(line)),
            "messages" => database.messages.extend(RowMessages::read(line)),
            "search" => database.search.extend(search(line)),
            _ => database.tables.read_line(line, uses),
        }
    });
    if database.facts.iter().all(|line| line.says.fact != FactName::Archived) {
        database.facts.extend(database.archive.as_ref().map(marker_fact));
    }
    database
}

pub(super) fn file_name(line: &Line<'_>, entry: Entry<'_>) -> Option<Pattern> {
    let file = pattern(entry);
    if file.as_ref().is_some_and(|file| file.keys().next().is_some()) {
        line.report(
            Code::InvalidPattern,
            "a database's name takes no placeholder",
            "write `*` for the part that varies",
        );
    }
    file
}

/// Without `archived`, no session would ever be found in need of the marker.
fn marker_fact(Archive { column, clear, .. }: &Archive) -> layout::Line<FactSource> {
    let column = format!("`{}`", column.replace('`', "``"));
    let sql = format!("coalesce({column} <> ({clear}\n), {column} IS NOT NULL)");
    layout::Line { needs: Vec::new(), says: FactSource { fact: FactName::Archived, sql, unit: None } }
}

fn conditional<T>(line: &mut Line<'_>, read: fn(&mut Line<'_>) -> Option<T>) -> Option<layout::Line<T>> {
    let says = read(line);
    Some(layout::Line { needs: needs(line), says: says? })
}

fn needs(line: &mut Line<'_>) -> Vec<String> {
    line.text("needs").unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

/// Checks a piece of SQL: [`sql::expression`] or [`sql::query`].
type Check = fn(&str) -> Result<String, String>;

fn checked(entry: Entry<'_>, check: Check) -> Option<String> {
    entry.text()?;
    entry.parse(Code::InvalidSql, check)
}

/// The next argument, as an SQL expression.
fn expression(line: &mut Line<'_>, usage: &str) -> Option<String> {
    checked(line.argument("an SQL expression", usage)?, sql::expression)
}

/// The next argument, as a whole query.
fn query(line: &mut Line<'_>, usage: &str) -> Option<String> {
    checked(line.argument("a query", usage)?, sql::query)
}

/// A property of SQL, which may be absent.
fn property(line: &mut Line<'_>, name: &'static str, check: Check) -> Option<String> {
    checked(line.property(name)?, check)
}

fn requirement(line: &mut Line<'_>) -> Option<Requirement> {
    let usage = r#"require "SELECT version <= 3 FROM meta" "the format is newer than 3""#;
    query(line, usage).zip(text(line, "a message", usage)).map(|(query, message)| Requirement { query, message })
}

pub(super) fn fact_name(line: &mut Line<'_>, usage: &str) -> Option<FactName> {
    let stored = FactName::STORED.iter().filter(|fact| **fact != FactName::Bytes);
    let choices: Vec<_> = stored.map(|fact| (fact.name(), *fact)).collect();
    line.argument("a fact", usage)?.one_of("a fact that a layout supplies", &choices)
}

pub(super) fn link_kind(line: &mut Line<'_>, usage: &str) -> Option<LinkKind> {
    line.argument("a kind of link", usage)?.one_of("a kind of link", &LinkKind::ALL.map(|kind| (kind.name(), kind)))
}

fn fact(line: &mut Line<'_>) -> Option<FactSource> {
    let usage = r#"fact "updated" "updated_at" unit="ms""#;
    let fact = fact_name(line, usage);
    let sql = expression(line, usage);
    let unit = match (line.property("unit"), fact?.fact_type()) {
        (Some(unit), FactType::Time) => unit.one_of(
            "a unit of time",
            &[
                ("s", TimeUnit::Seconds),
                ("ms", TimeUnit::Milliseconds),
                ("iso", TimeUnit::Iso),
                ("s|iso", TimeUnit::SecondsOrIso),
                ("local", TimeUnit::Local),
            ],
        ),
        (Some(unit), _) => unit.refuse(Code::Unexpected, "only a time has a unit", |finding| finding.help("remove it")),
        (None, FactType::Time) => {
            line.lacks(r#"`unit=` for a time: "s", "ms" or "iso""#, usage);
            None
        }
        (None, _) => None,
    };
    Some(FactSource { fact: fact?, sql: sql?, unit })
}

fn link(line: &mut Line<'_>) -> Option<LinkSource> {
    let usage = r#"link "subagent-of" "parent_id""#;
    let kind = link_kind(line, usage);
    let sql = expression(line, usage);
    let condition = property(line, "where", sql::expression);
    Some(LinkSource { kind: kind?, sql: sql?, condition })
}

fn guard(line: &mut Line<'_>) -> Option<Guard> {
    let reasoned = format!(r#"{} "a job is running" "status = 'busy'""#, line.name);
    let (effect, usage) = match line.name {
        "active" => (text(line, "a reason", &reasoned).map(GuardEffect::Active), reasoned.as_str()),
        "keep" => (text(line, "a reason", &reasoned).map(GuardEffect::Keep), reasoned.as_str()),
        _ => (Some(GuardEffect::MemorySource), r#"memory-source "session_id" table="memory""#),
    };
    let table = line.text("table");
    let sql = if table.is_some() { text(line, "a column", usage) } else { expression(line, usage) };
    Some(Guard { effect: effect?, sql: sql?, table })
}

fn key(line: &mut Line<'_>) -> Option<Key> {
    let only_keeps = line.flag("keeps");
    let needs_erasure = line.flag("erase");
    let usage = r#"key "prompt" "SELECT id, prompt_hash FROM session""#;
    let (name, query) = text(line, "a name", usage).zip(query(line, usage))?;
    Some(Key { name, query, only_keeps, needs_erasure })
}

fn mention(line: &mut Line<'_>) -> Option<Mention> {
    let usage = r#"mention "output" "message" "body" prefix="output/""#;
    let key = text(line, "a key", usage);
    let place = text(line, "a table", usage).zip(text(line, "a column", usage));
    let prefix = line.property("prefix");
    let session_column = session_column(line);
    if prefix.is_none() {
        line.lacks("`prefix=`", usage);
    }
    let length = line.property("length").map_or(Some(MAX_MENTION_LENGTH), |length| match length.count(1)? {
        count @ ..=MAX_MENTION_LENGTH => Some(count),
        _ => {
            length.refuse(Code::InvalidValue, "this is too long", |finding| finding.fix(MAX_MENTION_LENGTH.to_string()))
        }
    });
    let (table, text_column) = place?;
    Some(Mention { key: key?, table, text_column, session_column, prefix: prefix?.string()?, length: length? })
}

fn root(line: &mut Line<'_>) -> Option<Root> {
    let usage = r#"root "checkout" "SELECT directory FROM session""#;
    text(line, "a name", usage).zip(query(line, usage)).map(|(name, query)| Root { name, query })
}

fn archive(line: &mut Line<'_>, id: &str) -> Option<Archive> {
    let set = property(line, "set", sql::expression).unwrap_or_else(|| "1".to_owned());
    let clear = property(line, "clear", sql::expression).unwrap_or_else(|| "0".to_owned());
    let column = text(line, "a column", r#"archive "archived" set="1" clear="0""#)?;
    if id.split(SEPARATOR).chain([id]).any(|part| part.eq_ignore_ascii_case(&column)) {
        line.report(Code::InvalidLayout, "archiving would overwrite the session's id", "name the marker's own column");
    }
    Some(Archive { column, set, clear })
}

/// `database` has the lines above this one.
fn trim(line: &mut Line<'_>, database: &Database) -> Trim {
    let mut tables: Vec<String> = Vec::new();
    for entry in line.arguments("a table", r#"trim "event" column="session_id""#) {
        if database.trims.iter().flat_map(|trim| &trim.tables).chain(&tables).any(|table| entry.is(table)) {
            let help = "name each table once, and join the picks with `UNION`";
            entry.refuse::<()>(Code::Repeated, "this table is trimmed already", |finding| finding.help(help));
        }
        tables.extend(entry.string());
    }
    Trim {
        tables,
        column: session_column(line),
        pick: property(line, "pick", sql::query),
        loses: line.text("loses"),
        unless: property(line, "unless", sql::expression),
    }
}

fn follows(line: &mut Line<'_>) -> Option<Follows> {
    let usage = r#"follows "parent_step" "step""#;
    text(line, "a column", usage).zip(text(line, "a column", usage)).map(|(column, target)| Follows { column, target })
}

fn orphans(line: &mut Line<'_>) -> Option<Orphans> {
    let usage = r#"orphans "upload" "session_id IS NULL AND created < :now - 86400000""#;
    let (table, condition) = text(line, "a table", usage).zip(expression(line, usage))?;
    if !sql::tokens(&condition).any(|token| token == Token::Parameter(":now")) {
        let help = "compare a time with `:now`: a fresh orphan may be about to get its session";
        line.report(Code::InvalidLayout, "these orphans would go at any age", help);
    }
    Some(Orphans { table, condition })
}

fn search(line: &mut Line<'_>) -> Option<Search> {
    let usage = r#"search "message_fts" of="message""#;
    let indexes = names(line, usage);
    let table = line.property("of");
    let unless = property(line, "unless", sql::query);
    if table.is_none() {
        line.lacks("`of=`", usage);
    }
    Some(Search { indexes, table: table?.string()?, unless })
}
