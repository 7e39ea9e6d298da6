//! Which of a layout's expressions describe a session, and what their values mean.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;
use jiff::tz::Offset;

use super::Shape;
use super::schema::Dialect;
use crate::error::{Error, IfValid, Result};
use crate::layout::{FactSource, GuardEffect, Line, TimeUnit};
use crate::session::{Fact, FactName, FactSet, FactType, Link, LinkKind, Session, Text, Value};
use crate::warning::{Warning, WarningCode};

/// 2000-01-01. An earlier time is a wrong unit or a placeholder, and must not make a session look ancient.
const EARLIEST_SECOND: i64 = 946_684_800;

/// The zone in which a time of day comes last.
const WESTERNMOST: Offset = Offset::constant(-12);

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

/// A value as a database gives it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Raw<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

impl<'a> Raw<'a> {
    /// It as the text of an id or a key.
    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Integer(number) => Some(number.to_string().into()),
            Self::Text(bytes) | Self::Blob(bytes) => Some(String::from_utf8_lossy(bytes)),
            Self::Null | Self::Real(_) => None,
        }
    }
}

/// Says why the database cannot select the id and these expressions from its sessions.
pub(crate) type PrepareError<'a> = &'a dyn Fn(&[&str]) -> Result<Option<String>>;

/// What is read of each session for a set of facts.
pub(crate) struct SessionColumns<'a> {
    /// Each expression after the id, with its meaning.
    columns: Vec<(Column<'a>, String)>,
    /// What every session starts from: facts that no line gives are not applicable, those not read are unknown.
    pub(crate) blank: Session,
    /// What the layout asks of the schema in vain.
    pub(crate) problems: Vec<Warning>,
}

impl<'a> SessionColumns<'a> {
    pub(crate) fn choose(shape: &'a Shape, facts: FactSet, prepare_error: PrepareError) -> Result<Self> {
        let layout = &shape.layout;
        let mut chosen = Self { columns: Vec::new(), blank: Session::default(), problems: Vec::new() };
        for &fact in FactName::STORED.iter().filter(|fact| !matches!(fact, FactName::Bytes)) {
            let lines: Vec<_> = shape.applicable(&layout.facts).filter(|line| line.fact == fact).collect();
            if lines.is_empty() || facts.contains(fact) {
                chosen.blank.set(fact, Fact::NotApplicable);
                chosen.columns.extend(lines.into_iter().map(|line| (Column::Fact(line), line.sql.clone())));
            }
        }
        for link in shape.applicable(&layout.links) {
            let condition = link.condition.as_deref().unwrap_or("1 = 1");
            // A server spells an id of any type as its text.
            let cast = if shape.schema.dialect == Dialect::Postgres { "::text" } else { "" };
            let sql = format!("CASE WHEN ({0}\n) IS NOT NULL AND ({condition}\n) THEN ({0}\n){cast} END", link.sql);
            chosen.columns.push((Column::Link(link.kind), sql));
        }
        for Line { needs, says: guard } in layout.guards.iter().filter(|line| line.says.table.is_none()) {
            // A guard counts wherever it can be read, so that a slip in its `needs` does not drop it.
            if shape.schema.meets(needs) || prepare_error(&[&guard.sql])?.is_none() {
                chosen.columns.push((Column::Guard(&guard.effect), guard.sql.clone()));
            }
        }
        chosen.columns.extend(layout.trims.iter().filter_map(|trim| Some((Column::Untrimmable, trim.unless.clone()?))));
        chosen.drop_what_cannot_be_read(shape, prepare_error).map(|()| chosen)
    }

    pub(crate) fn expressions(&self) -> Vec<&str> {
        self.columns.iter().map(|(_, sql)| sql.as_str()).collect()
    }

    /// Whether the schema lacks something that could keep a session.
    pub(crate) fn is_unfamiliar(&self) -> bool {
        self.blank.blocked.is_some()
    }

    /// An unreadable fact becomes unknown. Anything else that cannot be read keeps every session.
    fn drop_what_cannot_be_read(&mut self, shape: &Shape, prepare_error: PrepareError) -> Result<()> {
        if prepare_error(&self.expressions())?.is_none() {
            return Ok(());
        }
        if let Some(why) = prepare_error(&[])? {
            return Err(Error::Unreadable(format!(
                "the layout's `query` cannot list the sessions ({why}); it must yield `{}`",
                shape.layout.id
            )));
        }
        for (column, sql) in std::mem::take(&mut self.columns) {
            let Some(why) = prepare_error(&[&sql])? else {
                self.columns.push((column, sql));
                continue;
            };
            let message = if let Column::Fact(line) = column {
                self.blank.set(line.fact, Fact::Unknown);
                format!("`{}` cannot be read ({why}); whatever depends on it stays", line.fact.name())
            } else {
                self.blank.blocked = Some("the schema is unfamiliar".into());
                format!("the schema is not the one that the layout describes ({why}); every session stays")
            };
            self.problems.push(Warning::new(WarningCode::UnfamiliarSchema, message));
        }
        Ok(())
    }

    /// `value` gives the id at 0, and then each of [`Self::expressions`]. `texts` are shared between the rows of a query.
    pub(crate) fn decode<'r>(
        &self,
        value: impl Fn(usize) -> Result<Raw<'r>>,
        texts: &mut HashSet<Text>,
    ) -> Result<Option<SessionRow>> {
        let mut session = self.blank.clone();
        match value(0)? {
            Raw::Integer(id) => session.id = id.to_string().into(),
            Raw::Text(id) if let Ok(id) = str::from_utf8(id) => session.id = id.into(),
            Raw::Text(id) | Raw::Blob(id) => {
                session.id = id.escape_ascii().to_string().into();
                session.blocked = Some("its id is not UTF-8 text".into());
            }
            // It is listed, since to SQLite 7.0 is also the id 7.
            Raw::Real(id) => {
                session.id = id.to_string().into();
                session.blocked = Some("its id is neither text nor an integer".into());
            }
            Raw::Null => return Ok(None),
        }
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        let mut trimmable = true;
        for (at, (column, _)) in self.columns.iter().enumerate() {
            let value = value(at + 1)?;
            hash(value, &mut hasher);
            let is_true = || flag(value) != Some(false);
            match column {
                Column::Fact(line) => {
                    let fact = combine(session.stored(line.fact), decode_fact(line, value, texts));
                    session.set(line.fact, fact);
                }
                Column::Link(kind) => {
                    let to = value.text().filter(|to| !to.is_empty());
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

fn hash(value: Raw, hasher: &mut impl Hasher) {
    match value {
        Raw::Null => 0_u8.hash(hasher),
        Raw::Integer(number) => (1_u8, number).hash(hasher),
        Raw::Real(number) => (2_u8, number.to_bits()).hash(hasher),
        Raw::Text(bytes) | Raw::Blob(bytes) => (3_u8, bytes).hash(hasher),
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

fn flag(value: Raw) -> Option<bool> {
    if value == Raw::Null { Some(false) } else { number(value).map(|number| number != 0.0) }
}

fn number(value: Raw) -> Option<f64> {
    match value {
        Raw::Integer(number) => Some(number as f64),
        Raw::Real(number) => Some(number).filter(|number| number.is_finite()),
        _ => None,
    }
}

fn decode_fact(line: &FactSource, value: Raw, texts: &mut HashSet<Text>) -> Fact<Value> {
    let fact_type = line.fact.fact_type();
    // Text is greater than any number, so an empty one can be the `max` that hides a recent time.
    let is_blank = value == Raw::Text(b"") && fact_type != FactType::Time;
    if fact_type != FactType::Flag && (value == Raw::Null || is_blank) {
        return Fact::NotApplicable;
    }
    let mut text = || {
        let text = value.text()?;
        Some(if line.fact == FactName::Title { text.into() } else { shared(&text, texts) })
    };
    Fact::or_unknown(match fact_type {
        FactType::Text => text().map(Value::Text),
        FactType::Path => text().map(Value::Path),
        FactType::List => text().and_then(list).map(Value::List),
        FactType::Time => time(value, line.unit).filter(|time| time.as_second() >= EARLIEST_SECOND).map(Value::Time),
        FactType::Count => number(value).filter(|count| *count >= 0.0).map(|count| Value::Count(count as u64)),
        FactType::Number => number(value).map(Value::Number),
        FactType::Flag => flag(value).map(Value::Flag),
        FactType::Duration => None,
    })
}

/// A JSON array, or one text. `None` for an array that is cut short, or has more than texts and NULLs.
fn list(text: Text) -> Option<Arc<[Text]>> {
    match serde_json::from_str::<Vec<Option<Text>>>(&text) {
        Ok(texts) => Some(texts.into_iter().flatten().collect()),
        Err(_) if text.starts_with('[') && text.contains('"') => None,
        Err(_) => Some([text].into()),
    }
}

fn time(value: Raw, unit: Option<TimeUnit>) -> Option<Timestamp> {
    let micros = |per_unit: f64| Timestamp::from_microsecond((number(value)? * per_unit).round() as i64).if_valid();
    match unit? {
        TimeUnit::Seconds => micros(1e6),
        TimeUnit::SecondsOrIso => micros(1e6).or_else(|| time(value, Some(TimeUnit::Iso))),
        TimeUnit::Milliseconds => micros(1e3),
        TimeUnit::Iso => iso(value, Offset::UTC),
        TimeUnit::Local => iso(value, WESTERNMOST),
    }
}

fn iso(value: Raw, unless_named: Offset) -> Option<Timestamp> {
    let text = value.text()?;
    text.parse().if_valid().or_else(|| unless_named.to_timestamp(text.parse().if_valid()?).if_valid())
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
