//! The types in a `when`, and every operator and function that it may use.

use std::fmt;

use crate::session::FactType;
use crate::syntax::{Code, Finding, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Flag,
    Number,
    Text,
    Time,
    Duration,
    Texts,
    Numbers,
    Range,
}

impl From<FactType> for Type {
    fn from(fact: FactType) -> Self {
        match fact {
            FactType::Text | FactType::Path => Self::Text,
            FactType::List => Self::Texts,
            FactType::Time => Self::Time,
            FactType::Duration => Self::Duration,
            FactType::Count | FactType::Number => Self::Number,
            FactType::Flag => Self::Flag,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flag => "true or false",
            Self::Number => "a number",
            Self::Text => "text",
            Self::Time => "a time",
            Self::Duration => "a duration",
            Self::Texts => "a list of texts",
            Self::Numbers => "a list of numbers",
            Self::Range => "a range",
        })
    }
}

/// The name of each function, with an example of its use.
const FUNCTIONS: [(&str, &str); 25] = [
    ("minutes", "minutes(90)"),
    ("hours", "hours(12)"),
    ("days", "days(30)"),
    ("weeks", "weeks(2)"),
    ("months", "months(6)"),
    ("years", "years(1)"),
    ("date", r#"date("2027-06-30")"#),
    ("kb", "kb(5)"),
    ("mb", "mb(5)"),
    ("gb", "gb(5)"),
    ("kib", "kib(5)"),
    ("mib", "mib(5)"),
    ("gib", "gib(5)"),
    ("contains", r#"session.title.contains("draft")"#),
    ("starts_with", r#"session.title.starts_with("draft")"#),
    ("ends_with", r#"session.title.ends_with("draft")"#),
    ("to_lower", "session.title.to_lower()"),
    ("to_upper", "session.title.to_upper()"),
    ("trim", "session.title.trim()"),
    ("len", "session.tags.len()"),
    ("is_empty", "session.tags.is_empty()"),
    ("abs", "abs(session.cost)"),
    ("min", "min(session.tokens, 10)"),
    ("max", "max(session.tokens, 10)"),
    ("to_float", "session.tokens.to_float()"),
];

/// How many milliseconds or bytes the function `name` multiplies by.
pub(super) fn unit(name: &str) -> Option<(Type, f64)> {
    const DAY: f64 = 86_400_000.0;
    Some(match name {
        "minutes" => (Type::Duration, 60_000.0),
        "hours" => (Type::Duration, 3_600_000.0),
        "days" => (Type::Duration, DAY),
        "weeks" => (Type::Duration, 7.0 * DAY),
        "months" => (Type::Duration, 30.0 * DAY),
        "years" => (Type::Duration, 365.0 * DAY),
        "kb" => (Type::Number, 1e3),
        "mb" => (Type::Number, 1e6),
        "gb" => (Type::Number, 1e9),
        "kib" => (Type::Number, 1024.0),
        "mib" => (Type::Number, 1_048_576.0),
        "gib" => (Type::Number, 1_073_741_824.0),
        _ => return None,
    })
}

/// The type of a call and the Rhai that computes it; `None` if `name` does not take such arguments.
pub(super) fn call(name: &str, arguments: &[(Type, &str)]) -> Option<(Type, String)> {
    use Type::{Duration, Flag, Number, Numbers, Range, Text, Texts, Time};
    Some(match (name, arguments) {
        ("-", [(result @ (Number | Duration), a)]) => (*result, format!("(0 - {a})")),
        ("contains", [(Text | Texts, a), (Text, b)] | [(Numbers, a), (Number, b)])
        | ("starts_with" | "ends_with", [(Text, a), (Text, b)]) => (Flag, format!("{name}({a}, {b})")),
        ("min" | "max", [(result @ (Number | Duration | Time), a), (same, b)]) if result == same => {
            (*result, format!("{name}({a}, {b})"))
        }
        ("to_lower" | "to_upper", [(result @ Text, a)]) | ("abs", [(result @ (Number | Duration), a)]) => {
            (*result, format!("{name}({a})"))
        }
        (".." | "..=", [(Number, a), (Number, b)]) => (Range, format!("span({a} * 1.0, {b} * 1.0, {})", name == "..=")),
        ("contains", [(Range, a), (Number, b)]) => (Flag, format!("within({a}, {b} * 1.0)")),
        ("trim", [(Text, a)]) => (Text, format!("trimmed({a})")),
        ("len", [(Text | Texts | Numbers, a)]) => (Number, format!("len({a})")),
        ("is_empty", [(Text | Texts | Numbers, a)]) => (Flag, format!("is_empty({a})")),
        ("to_float", [(Number, a)]) => (Number, format!("({a} * 1.0)")),
        (_, [(Number, a)]) => unit(name).map(|(result, scale)| (result, format!("({a} * {scale:?})")))?,
        (_, [(left, a), (right, b)]) => {
            let result = match (name, left, right) {
                ("==" | "!=", Flag | Number | Text | Time | Duration | Texts, _)
                | ("<" | "<=" | ">" | ">=", Number | Text | Time | Duration, _)
                    if left == right =>
                {
                    Flag
                }
                ("+" | "-" | "*" | "/" | "%", Number, Number) | ("/", Duration, Duration) => Number,
                ("+" | "-", Duration, Duration)
                | ("-", Time, Time)
                | ("*" | "/", Duration, Number)
                | ("*", Number, Duration) => Duration,
                ("+" | "-", Time, Duration) | ("+", Duration, Time) => Time,
                ("+", Text, Text) => Text,
                _ => return None,
            };
            (
                result,
                if matches!(name, "/" | "%") {
                    format!("({a} {name} divisor({b}))")
                } else {
                    format!("({a} {name} {b})")
                },
            )
        }
        _ => return None,
    })
}

/// Says why [`call`] refused `name` with arguments of `types`.
pub(super) fn misuse(name: &str, types: &[Type], span: Span) -> Finding {
    let example = FUNCTIONS.iter().find(|(known, _)| *known == name).map(|(_, example)| example);
    if example.is_none() && name.starts_with(char::is_alphabetic) {
        let finding = Finding::new(Code::UnknownName, span, format!("there is no function `{name}`"));
        return finding.suggest(name, &FUNCTIONS.map(|(name, _)| name), str::to_owned);
    }
    let given: Vec<_> = types.iter().map(Type::to_string).collect();
    let given = if given.is_empty() { "nothing".to_owned() } else { given.join(" and ") };
    Finding::new(Code::WhenType, span, format!("`{name}` cannot take {given}")).help(match example {
        Some(example) => format!("for example: {example}"),
        None if types.contains(&Type::Time) => r#"write a time as `now - days(30)` or `date("2027-06-30")`"#.to_owned(),
        None if types.contains(&Type::Duration) => "write a duration with its unit, as in `days(30)`".to_owned(),
        None if types.contains(&Type::Texts) => {
            r#"look in a list with `in`, as in `"keep" in session.tags`"#.to_owned()
        }
        None if matches!(name, "&" | "|") => format!("write `{name}{name}`"),
        None if matches!(name, "**" | "^" | "<<" | ">>") => "`when` does not have this operator".to_owned(),
        None => "give both sides the same type; a number has no quotes".to_owned(),
    })
}
