//! Reads a test file: sessions, a fixed clock, and what should become of them.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use crate::decide::Cause;
use crate::policy::Action;
use crate::session::{Fact, FactName, FactType, Link, LinkKind, Session, Text, Value};
use crate::syntax::{Code, Diagnostics, Entry, Finding, Line, Reader, Source, Span, parse_size, parse_time};

/// The tests of one policy.
#[derive(Debug)]
pub struct TestFile {
    pub(super) source: Source,
    pub(super) tests: Vec<Test>,
}

/// `test "NAME" now="…" { … }`
#[derive(Debug, Default)]
pub(super) struct Test {
    pub(super) name: String,
    /// Absent only where there is a fixture, which has its own.
    pub(super) now: Option<Timestamp>,
    pub(super) fixture: Option<String>,
    pub(super) stores: Vec<TestStore>,
    pub(super) expectations: Vec<Expectation>,
    pub(super) span: Span,
}

/// `store "NAME" native="30d" { session … }`
#[derive(Debug)]
pub(super) struct TestStore {
    pub(super) name: Text,
    pub(super) native_window: Option<SignedDuration>,
    pub(super) sessions: Vec<Sketch>,
    pub(super) span: Span,
}

/// `session "ID" age="90d" …`, before its kind and the clock fill in the rest.
#[derive(Debug, Default)]
pub(super) struct Sketch {
    /// Its id, links and protections.
    pub(super) session: Session,
    pub(super) facts: Vec<(FactName, Fact<Value>)>,
    pub(super) span: Span,
}

/// `expect "ACTION" "ID"… rule="…" cause="…"`
#[derive(Debug)]
pub(super) struct Expectation {
    pub(super) action: Action,
    pub(super) ids: Vec<(String, Span)>,
    pub(super) rule: Option<String>,
    pub(super) cause: Option<Cause>,
}

impl TestFile {
    /// Reads a test file. It needs neither the policy nor the fixtures.
    pub fn parse(source: &Source) -> Result<Self, Diagnostics> {
        let reader = Reader::new(source);
        let mut now = None;
        let mut tests = Vec::<Test>::new();
        let all_known = reader.lines(&["now", "test"], |line| match line.name {
            "now" => now = line.once().argument("a time", r#"now "2027-01-01""#).and_then(time),
            _ => tests.push(read_test(line)),
        });
        let mut names = BTreeSet::new();
        let complain = |code, span, message: &str, help: &str| {
            reader.report(Finding::new(code, span, message).help(help));
        };
        for test in &mut tests {
            test.now = test.now.or(now);
            if test.now.is_none() && test.fixture.is_none() {
                complain(
                    Code::Missing,
                    test.span,
                    "this test has no clock",
                    r#"add a line `now "2027-01-01"` to the file"#,
                );
            }
            if !names.insert(test.name.clone()) {
                complain(Code::DuplicateName, test.span, "there is already a test of this name", "rename one of them");
            }
        }
        if all_known && tests.is_empty() {
            complain(Code::Missing, Span::default(), "this file has no test", r#"add a block `test "NAME" { … }`"#);
        }
        let diagnostics = reader.finish();
        if diagnostics.has_errors() { Err(diagnostics) } else { Ok(Self { source: source.clone(), tests }) }
    }

    /// The paths of its fixtures, as they are written.
    pub fn fixtures(&self) -> BTreeSet<&str> {
        self.tests.iter().filter_map(|test| test.fixture.as_deref()).collect()
    }
}

fn time(entry: Entry<'_>) -> Option<Timestamp> {
    entry.parse(Code::InvalidValue, parse_time)
}

fn read_test(line: &mut Line<'_>) -> Test {
    let name = line.argument("a name", r#"test "old sessions go""#).and_then(Entry::string).unwrap_or_default();
    let mut test = Test { name, now: line.property("now").and_then(time), span: line.head(), ..Test::default() };
    let mut ids = BTreeSet::new();
    let is_sound = line.reader.flawless(|| {
        line.lines(&["fixture", "store", "expect"], |line| match line.name {
            "fixture" => {
                test.fixture = line.once().argument("a path", r#"fixture "team.json""#).and_then(Entry::string);
            }
            "store" => test.stores.push(read_store(line, &mut ids)),
            _ => test.expectations.extend(read_expectation(line)),
        });
    });
    if is_sound.is_some() && test.fixture.is_none() && ids.is_empty() {
        line.lacks("a session or a fixture", r#"store "NAME" { session "old" age="100d" }"#);
    }
    test
}

fn read_store(line: &mut Line<'_>, ids: &mut BTreeSet<Text>) -> TestStore {
    let name = line.argument("the name of one of the policy's stores", r#"store "NAME" { … }"#).and_then(Entry::text);
    let mut sessions = Vec::new();
    line.lines(&["session"], |line| {
        let sketch = read_session(line);
        if !ids.insert(sketch.session.id.clone()) {
            line.report(Code::DuplicateName, "this test already has a session with this id", "rename one of them");
        }
        sessions.push(sketch);
    });
    let native_window = line.property("native").and_then(Entry::duration);
    TestStore { name: name.unwrap_or_default().into(), native_window, sessions, span: line.head() }
}

fn read_session(line: &mut Line<'_>) -> Sketch {
    const USAGE: &str = r#"session "old" age="100d""#;
    let mut sketch = Sketch { span: line.head(), ..Sketch::default() };
    let Sketch { session, facts, .. } = &mut sketch;
    session.id = line.argument("an id", USAGE).and_then(Entry::text).unwrap_or_default().into();
    let mut times = 0;
    for &fact in [FactName::Age].iter().chain(FactName::STORED).filter(|fact| fact.fact_type() != FactType::List) {
        if let Some(entry) = line.property(fact.name()) {
            times += usize::from(matches!(fact, FactName::Age | FactName::Updated));
            facts.extend(read_value(entry, fact).map(|value| (fact, Fact::Known(value))));
        }
    }
    for kind in LinkKind::ALL {
        session.links.extend(line.text(kind.name()).map(|to| Link { kind, to: to.into() }));
    }
    session.active = line.flag("active").then(|| "in use".into());
    session.memory_source = line.flag("memory-source");
    let names: Vec<_> = FactName::STORED.iter().map(|fact| (fact.name(), *fact)).collect();
    line.lines(&["tags", "unknown"], |line| match line.name {
        "tags" => {
            let tags = line.once().arguments("a tag", r#"tags "keep""#).into_iter().filter_map(Entry::text);
            facts.push((FactName::Tags, Fact::Known(Value::List(tags.map(Text::from).collect()))));
        }
        _ => {
            let unread = line.arguments("a fact", r#"unknown "cost""#);
            facts.extend(unread.into_iter().filter_map(|fact| Some((fact.one_of("a fact", &names)?, Fact::Unknown))));
        }
    });
    if times > 1 {
        line.report(Code::Repeated, "`age=` and `updated=` say the same", "remove one of them");
    } else if times == 0 && !facts.contains(&(FactName::Updated, Fact::Unknown)) {
        line.lacks("`age=` or `updated=`", USAGE);
    }
    sketch
}

fn read_value(entry: Entry<'_>, fact: FactName) -> Option<Value> {
    match fact.fact_type() {
        FactType::Text | FactType::List => entry.text().map(|text| Value::Text(text.into())),
        FactType::Path => entry.text().map(|path| Value::Path(path.into())),
        FactType::Time => time(entry).map(Value::Time),
        FactType::Duration => entry.duration().map(Value::Duration),
        FactType::Count if fact == FactName::Bytes && entry.written().contains('"') => {
            entry.parse(Code::InvalidValue, parse_size).map(Value::Count)
        }
        FactType::Count => entry.count(0).map(|count| Value::Count(count as u64)),
        FactType::Number => entry.number(1e9).map(Value::Number),
        FactType::Flag => entry.flag().map(Value::Flag),
    }
}

fn read_expectation(line: &mut Line<'_>) -> Option<Expectation> {
    const USAGE: &str = r#"expect "trash" "old""#;
    let actions =
        [("keep", Action::Keep), ("archive", Action::Archive), ("trash", Action::Trash), ("delete", Action::Delete)];
    let action = line.argument("an action", USAGE).and_then(|action| action.one_of("an action", &actions));
    let ids = line.arguments("a session's id", USAGE).into_iter().filter_map(|id| Some((id.string()?, id.span())));
    let cause = line.property("cause").and_then(|cause| cause.parse(Code::UnknownName, parse_cause));
    Some(Expectation { ids: ids.collect(), rule: line.text("rule"), cause, action: action? })
}

/// A cause is spelt as in a report.
fn parse_cause(text: &str) -> Result<Cause, String> {
    serde_json::from_value(text.into()).map_err(|_| format!("`{text}` is not a cause: docs/reviews.md lists them"))
}
