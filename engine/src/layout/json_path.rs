//! Paths into JSON, such as `message.content[type=text].text`.

use std::str::FromStr;

use jiff::Timestamp;
use serde_json::Value;

use crate::error::IfValid;

/// 1973 in milliseconds, and the year 5138 in seconds.
const LEAST_MILLISECONDS: f64 = 1e11;

/// A way from a record to some of its values. Text that holds JSON is entered like the JSON itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonPath {
    steps: Vec<Step>,
    pub(crate) written: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    /// `.name`
    Key(String),
    /// `[2]`
    Index(usize),
    /// `[]` or `[TEST]`: each element of a list that passes. Any other value is a list of itself.
    Each(Option<Test>),
}

/// `path=a|b`, or `path!=a|b`
#[derive(Clone, Debug, PartialEq, Eq)]
struct Test {
    path: JsonPath,
    values: Vec<String>,
    is_negated: bool,
}

/// Takes a value, after the place of its element in the first list on the way to it.
type Visit<'a> = &'a mut dyn FnMut(Option<usize>, &Value);

impl JsonPath {
    /// Visits each value that it leads to, other than null.
    pub(crate) fn select(&self, record: &Value, visit: Visit) {
        follow(&self.steps, record, None, false, visit);
    }

    /// Visits every element of the first list on its way, whether that passes a test or not.
    pub(crate) fn elements(&self, record: &Value, visit: Visit) {
        follow(&self.steps, record, None, true, visit);
    }

    /// What `read` makes of the first value that it accepts.
    pub(crate) fn first<T>(&self, record: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let mut found = None;
        self.select(record, &mut |_, value| found = found.take().or_else(|| read(value)));
        found
    }

    /// False only where JSON with these bytes lacks a word that it needs. Words that a writer may escape prove nothing.
    pub(crate) fn may_be_in(&self, json: &[u8]) -> bool {
        let is_plain = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.$".contains(&byte));
        let may_have = |word: &String| memchr::memmem::find(json, word.as_bytes()).is_some() || !is_plain(word);
        self.steps.iter().all(|step| match step {
            Step::Key(key) => may_have(key),
            Step::Each(Some(Test { values, is_negated: false, .. })) => values
                .iter()
                .any(|value| may_have(value) || value.starts_with(|c: char| c == '-' || c.is_ascii_digit())),
            Step::Each(_) | Step::Index(_) => true,
        })
    }

    /// Whether each of its leading keys is asked of an object, or of nothing.
    pub(crate) fn fits(&self, mut value: &Value) -> bool {
        self.leading_keys().all(|key| {
            let fits = value.is_object() || value.is_null();
            value = &value[key];
            fits
        })
    }

    /// Whether one of its leading keys is there, with a null.
    pub(crate) fn meets_null(&self, value: &Value) -> bool {
        let mut keys = self.leading_keys();
        std::iter::successors(Some(value), |value| value.get(keys.next()?)).skip(1).any(Value::is_null)
    }

    fn leading_keys(&self) -> impl Iterator<Item = &String> {
        self.steps.iter().map_while(|step| if let Step::Key(key) = step { Some(key) } else { None })
    }
}

/// ISO 8601 text, in UTC where it names no offset, or Unix seconds or milliseconds.
pub(crate) fn time_in(value: &Value) -> Option<Timestamp> {
    let of_number = |number: f64| {
        Timestamp::from_millisecond(if number < LEAST_MILLISECONDS { number * 1e3 } else { number } as i64).if_valid()
    };
    let Some(text) = value.as_str() else { return of_number(value.as_f64()?) };
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().if_valid()?).if_valid();
    text.parse().if_valid().or_else(in_utc).or_else(|| of_number(text.parse::<u64>().if_valid()? as f64))
}

fn follow(steps: &[Step], value: &Value, place: Option<usize>, stops_at_list: bool, visit: Visit) {
    match (steps, value) {
        (_, Value::Null) => {}
        ([], _) if stops_at_list => {}
        ([], _) => visit(place, value),
        (_, Value::String(text)) if let Ok(inner @ (Value::Object(_) | Value::Array(_))) = text.parse() => {
            follow(steps, &inner, place, stops_at_list, visit);
        }
        ([Step::Key(key), rest @ ..], _) => follow(rest, &value[key], place, stops_at_list, visit),
        ([Step::Index(at), rest @ ..], _) => follow(rest, &value[at], place, stops_at_list, visit),
        ([Step::Each(test), rest @ ..], Value::Array(elements)) => {
            for (at, element) in elements.iter().enumerate() {
                if stops_at_list {
                    visit(Some(at), element);
                } else if test.as_ref().is_none_or(|test| test.passes(element)) {
                    follow(rest, element, place.or(Some(at)), false, visit);
                }
            }
        }
        ([Step::Each(test), rest @ ..], _) => {
            if test.as_ref().is_none_or(|test| test.passes(value)) {
                follow(rest, value, place, stops_at_list, visit);
            }
        }
    }
}

impl Test {
    fn passes(&self, value: &Value) -> bool {
        let is_listed = |found: &Value| {
            let found = found.as_str().map_or_else(|| found.to_string(), str::to_owned);
            self.values.contains(&found).then_some(())
        };
        self.path.first(value, is_listed).is_some() != self.is_negated
    }
}

const MALFORMED: &str = "write keys apart by `.`, with `[]`, `[2]`, `[key=a|b]` or `[key!=a]` after any of them";

impl FromStr for JsonPath {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let (mut text, mut steps) = (written, Vec::new());
        while !text.is_empty() {
            if let Some(opened) = text.strip_prefix('[') {
                let (inside, rest) = opened.split_once(']').ok_or(MALFORMED)?;
                steps.push(bracket(inside)?);
                text = rest;
            } else {
                let named = if steps.is_empty() { text } else { text.strip_prefix('.').ok_or(MALFORMED)? };
                let (key, rest) = named.split_at(named.find(['.', '[', ']', '=']).unwrap_or(named.len()));
                steps.push(Step::Key(Some(key).filter(|key| !key.is_empty()).ok_or(MALFORMED)?.to_owned()));
                text = rest;
            }
        }
        if steps.is_empty() { Err(MALFORMED) } else { Ok(Self { steps, written: written.into() }) }
    }
}

fn bracket(inside: &str) -> Result<Step, &'static str> {
    Ok(match inside.split_once('=') {
        Some((path, values)) => Step::Each(Some(Test {
            path: path.trim_end_matches('!').parse()?,
            values: values.split('|').map(str::to_owned).collect(),
            is_negated: path.ends_with('!'),
        })),
        None if inside.is_empty() => Step::Each(None),
        None => Step::Index(inside.parse().map_err(|_| MALFORMED)?),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_filters_lists_and_enters_text() {
        let record =
            json!({"type": "a.b", "data": r#"{"parts": [{"k": 1, "v": "x"}, {"k": 2, "v": "y"}, {"v": "z"}]}"#});
        let select = |path: &str| {
            let mut found = String::new();
            path.parse::<JsonPath>().unwrap().select(&record, &mut |_, value| found += value.as_str().unwrap());
            found
        };
        let paths =
            ["data.parts[].v", "data.parts[k=2|3].v", "data.parts[k!=2].v", "[type=a.b].data.parts[0].v", "no.v"];
        assert_eq!(paths.map(select), ["xyz", "y", "xz", "x", ""]);
    }

    #[test]
    fn a_malformed_path_is_refused() {
        for text in ["", ".a", "a.", "a..b", "a[", "a]", "a[b]", "a[]b", "a=b", "[=b]"] {
            assert_eq!(text.parse::<JsonPath>(), Err(MALFORMED), "{text}");
        }
    }
}
