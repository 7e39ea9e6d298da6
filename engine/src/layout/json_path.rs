//! Paths into JSON, such as `message.content[type=text].text`.

use std::str::FromStr;

use serde_json::Value;

/// A way from a record to some of its values. Text that holds JSON is entered like the JSON itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonPath(Vec<Step>);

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
        follow(&self.0, record, None, false, visit);
    }

    /// Visits every element of the first list on its way, whether that passes a test or not.
    pub(crate) fn elements(&self, record: &Value, visit: Visit) {
        follow(&self.0, record, None, true, visit);
    }

    /// What `read` makes of the first value that it accepts.
    pub(crate) fn first<T>(&self, record: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let mut found = None;
        self.select(record, &mut |_, value| found = found.take().or_else(|| read(value)));
        found
    }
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

    fn from_str(mut text: &str) -> Result<Self, Self::Err> {
        let mut steps = Vec::new();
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
        if steps.is_empty() { Err(MALFORMED) } else { Ok(Self(steps)) }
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
