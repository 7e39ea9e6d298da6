//! Reads sessions out of a database, with one query built from the layout.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;
use rusqlite::Row;
use rusqlite::types::ValueRef;

use super::Database;
use super::connection;
use super::footprint::load_ids;
use super::ids::SessionRows;
use super::schema::joined;
use crate::error::{Error, IfValid, Result};
use crate::layout::{FactSource, GuardEffect, Line, TimeUnit};
use crate::session::{Fact, FactName, FactSet, FactType, Link, LinkKind, Session, Text, Value};
use crate::warning::{Warning, WarningCode};

/// 2000-01-01. An earlier time is a wrong unit or a placeholder, and must not make a session look ancient.
const EARLIEST_SECOND: i64 = 946_684_800;

/// A session as its row describes it.
pub(crate) struct SessionRow {
    pub(crate) session: Session,
    /// Changes whenever anything that was read about the session does.
    pub(crate) stamp: u64,
    /// Whether the layout lets it be trimmed.
    pub(crate) trimmable: bool,
}

enum Column<'a> {
    Fact(&'a FactSource),
    Link(LinkKind),
    Guard(&'a GuardEffect),
    Untrimmable,
}

/// The query for a set of facts.
pub(crate) struct SessionQuery<'a> {
    database: &'a Database,
    rows: SessionRows<'a>,
    /// Each expression after the id, with its meaning.
    columns: Vec<(Column<'a>, String)>,
    /// What every session starts from: facts that no line gives are not applicable, those not read are unknown.
    blank: Session,
    /// What the layout asks of the schema in vain.
    pub(crate) problems: Vec<Warning>,
}

impl<'a> SessionQuery<'a> {
    /// `None` where the database has no table of sessions.
    pub(crate) fn new(database: &'a Database, facts: FactSet) -> Result<Option<Self>> {
        let layout = &database.layout;
        let Some(rows) = database.session_rows() else { return Ok(None) };
        let is_row_number =
            rows.id_columns.iter().any(|column| rows.table.is_rowid(column)) && !rows.table.key_is_rowid;
        let mut query = Self { database, rows, columns: Vec::new(), blank: Session::default(), problems: Vec::new() };
        if is_row_number {
            query.blank.blocked = Some("its id is a row number, which does not last".into());
            let message = format!(
                "`id=\"{}\"` is a row number, which SQLite changes and gives out again; every session stays until `id=` \
                 names a column",
                layout.id
            );
            query.problems.push(Warning::new(WarningCode::UnfamiliarSchema, message));
        }
        if let Err(why) = &database.trimmed {
            query.problems.push(Warning::new(WarningCode::UnfamiliarSchema, why.clone()));
        }
        for &fact in FactName::STORED.iter().filter(|fact| !matches!(fact, FactName::Bytes)) {
            let lines: Vec<_> = database.applicable(&layout.facts).filter(|line| line.fact == fact).collect();
            if lines.is_empty() || facts.contains(fact) {
                query.blank.set(fact, Fact::NotApplicable);
                query.columns.extend(lines.into_iter().map(|line| (Column::Fact(line), line.sql.clone())));
            }
        }
        for link in database.applicable(&layout.links) {
            let condition = link.condition.as_deref().unwrap_or("1");
            let sql = format!("CASE WHEN ({0}\n) IS NOT NULL AND ({condition}\n) THEN ({0}\n) END", link.sql);
            query.columns.push((Column::Link(link.kind), sql));
        }
        for Line { needs, says: guard } in layout.guards.iter().filter(|line| line.says.table.is_none()) {
            // A guard counts wherever it can be read, so that a slip in its `needs` does not drop it.
            if database.schema.meets(needs)
                || database.db.prepare_error(&query.select([guard.sql.clone()].into_iter()))?.is_none()
            {
                query.columns.push((Column::Guard(&guard.effect), guard.sql.clone()));
            }
        }
        query.columns.extend(layout.trims.iter().filter_map(|trim| Some((Column::Untrimmable, trim.unless.clone()?))));
        query.drop_what_cannot_be_read()?;
        Ok(Some(query))
    }

    fn select(&self, expressions: impl Iterator<Item = String>) -> String {
        let list = joined([self.rows.id()].into_iter().chain(expressions.map(|sql| format!("({sql}\n)"))), ", ");
        format!("SELECT {list} FROM {}", self.rows.from)
    }

    fn sql(&self) -> String {
        self.select(self.columns.iter().map(|(_, sql)| sql.clone()))
    }

    /// An unreadable fact becomes unknown. Anything else that cannot be read keeps every session.
    fn drop_what_cannot_be_read(&mut self) -> Result<()> {
        let db = &self.database.db;
        if db.prepare_error(&self.sql())?.is_none() {
            return Ok(());
        }
        if let Some(prepare_error) = db.prepare_error(&self.select(std::iter::empty()))? {
            return Err(Error::Unreadable(format!(
                "the layout's `query` cannot list the sessions ({prepare_error}); it must yield `{}`",
                self.database.layout.id
            )));
        }
        for (column, sql) in std::mem::take(&mut self.columns) {
            let Some(prepare_error) = db.prepare_error(&self.select([sql.clone()].into_iter()))? else {
                self.columns.push((column, sql));
                continue;
            };
            let message = if let Column::Fact(line) = column {
                self.blank.set(line.fact, Fact::Unknown);
                format!("`{}` cannot be read ({prepare_error}); whatever depends on it stays", line.fact.name())
            } else {
                self.blank.blocked = Some("the schema is unfamiliar".into());
                format!("the schema is not the one that the layout describes ({prepare_error}); every session stays")
            };
            self.problems.push(Warning::new(WarningCode::UnfamiliarSchema, message));
        }
        Ok(())
    }

    pub(crate) fn all(&self, visit: impl FnMut(SessionRow)) -> Result<()> {
        self.run(&self.sql(), visit)
    }

    /// The sessions with these ids, and any that link to one of them.
    pub(crate) fn around<'s>(&self, ids: impl Iterator<Item = &'s str>, visit: impl FnMut(SessionRow)) -> Result<()> {
        let layout = &self.database.layout;
        load_ids(&self.database.db, "retain_around", ids.map(|id| (0, id)))?;
        let links = self.database.applicable(&layout.links);
        let links = links.map(|link| format!("({}\n) IN (SELECT value FROM temp.retain_around)", link.sql));
        let tests = [self.rows.is_among("retain_around")].into_iter().chain(links);
        self.run(&format!("{} WHERE {}", self.sql(), joined(tests, " OR ")), visit)
    }

    fn run(&self, sql: &str, mut visit: impl FnMut(SessionRow)) -> Result<()> {
        let mut texts = HashSet::default();
        self.database.db.each(sql, |row| {
            self.decode(row, &mut texts)?.map(&mut visit);
            Ok(())
        })
    }

    fn decode(&self, row: &Row, texts: &mut HashSet<Text>) -> Result<Option<SessionRow>> {
        let mut session = self.blank.clone();
        match row.get_ref(0)? {
            ValueRef::Integer(id) => session.id = id.to_string().into(),
            ValueRef::Text(id) if let Ok(id) = str::from_utf8(id) => session.id = id.into(),
            ValueRef::Text(id) | ValueRef::Blob(id) => {
                session.id = id.escape_ascii().to_string().into();
                session.blocked = Some("its id is not UTF-8 text".into());
            }
            // It is listed, since to SQLite 7.0 is also the id 7.
            ValueRef::Real(id) => {
                session.id = id.to_string().into();
                session.blocked = Some("its id is neither text nor an integer".into());
            }
            ValueRef::Null => return Ok(None),
        }
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        let mut trimmable = true;
        for (at, (column, _)) in self.columns.iter().enumerate() {
            let value = row.get_ref(at + 1)?;
            hash(value, &mut hasher);
            let is_true = || flag(value) != Some(false);
            match column {
                Column::Fact(line) => {
                    let fact = combine(session.stored(line.fact), decode_fact(line, value, texts));
                    session.set(line.fact, fact);
                }
                Column::Link(kind) => {
                    let to = connection::text(value).filter(|to| !to.is_empty());
                    session.links.extend(to.map(|to| Link { kind: *kind, to: to.into() }));
                }
                Column::Guard(GuardEffect::Active(why)) if is_true() => session.active = Some(shared(why, texts)),
                Column::Guard(GuardEffect::Keep(why)) if is_true() => session.blocked = Some(shared(why, texts)),
                Column::Guard(GuardEffect::MemorySource) if is_true() => session.memory_source = true,
                Column::Guard(_) => {}
                Column::Untrimmable => trimmable &= !is_true(),
            }
        }
        Ok(Some(SessionRow { session, stamp: hasher.finish(), trimmable }))
    }
}

fn hash(value: ValueRef, hasher: &mut impl Hasher) {
    match value {
        ValueRef::Null => 0_u8.hash(hasher),
        ValueRef::Integer(number) => (1_u8, number).hash(hasher),
        ValueRef::Real(number) => (2_u8, number.to_bits()).hash(hasher),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => (3_u8, bytes).hash(hasher),
    }
}

/// One copy of a text for all the sessions that have it.
fn shared(text: &str, texts: &mut HashSet<Text>) -> Text {
    texts.get(text).cloned().unwrap_or_else(|| {
        let text = Text::from(text);
        texts.insert(text.clone());
        text
    })
}

fn flag(value: ValueRef) -> Option<bool> {
    if value == ValueRef::Null { Some(false) } else { number(value).map(|number| number != 0.0) }
}

fn number(value: ValueRef) -> Option<f64> {
    match value {
        ValueRef::Integer(number) => Some(number as f64),
        ValueRef::Real(number) => Some(number).filter(|number| number.is_finite()),
        _ => None,
    }
}

fn decode_fact(line: &FactSource, value: ValueRef, texts: &mut HashSet<Text>) -> Fact<Value> {
    let fact_type = line.fact.fact_type();
    if fact_type != FactType::Flag && matches!(value, ValueRef::Null | ValueRef::Text(b"")) {
        return Fact::NotApplicable;
    }
    let mut text = || {
        let text = connection::text(value)?;
        Some(if line.fact == FactName::Title { text.into() } else { shared(&text, texts) })
    };
    Fact::or_unknown(match fact_type {
        FactType::Text => text().map(Value::Text),
        FactType::Path => text().map(Value::Path),
        FactType::List => {
            text().map(|text| Value::List(serde_json::from_str(&text).unwrap_or_else(|_| Arc::from([text]))))
        }
        FactType::Time => time(value, line.unit).filter(|time| time.as_second() >= EARLIEST_SECOND).map(Value::Time),
        FactType::Count => number(value).filter(|count| *count >= 0.0).map(|count| Value::Count(count as u64)),
        FactType::Number => number(value).map(Value::Number),
        FactType::Flag => flag(value).map(Value::Flag),
        FactType::Duration => None,
    })
}

fn time(value: ValueRef, unit: Option<TimeUnit>) -> Option<Timestamp> {
    let micros = |per_unit: f64| Timestamp::from_microsecond((number(value)? * per_unit).round() as i64).if_valid();
    match unit? {
        TimeUnit::Seconds => micros(1e6),
        TimeUnit::SecondsOrIso => micros(1e6).or_else(|| time(value, Some(TimeUnit::Iso))),
        TimeUnit::Milliseconds => micros(1e3),
        TimeUnit::Iso => {
            let text = value.as_str().if_valid()?;
            let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().if_valid()?).if_valid();
            text.parse().if_valid().or_else(in_utc)
        }
    }
}

/// What two sources say about one fact: the newer time, any true flag, or else the first value.
pub(crate) fn combine(first: Fact<Value>, second: Fact<Value>) -> Fact<Value> {
    use Fact::{Known, NotApplicable, Unknown};
    match (first, second) {
        (Known(Value::Flag(true)), _) | (_, Known(Value::Flag(true))) => Known(Value::Flag(true)),
        (Known(Value::Time(a)), Known(Value::Time(b))) => Known(Value::Time(a.max(b))),
        (Known(Value::Time(_) | Value::Flag(_)), Unknown) | (Unknown, _) => Unknown,
        (NotApplicable, fact) | (fact, _) => fact,
    }
}
