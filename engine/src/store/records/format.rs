//! Turns the bytes of JSON and of flat YAML into records.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io;
use std::path::Path;

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::store::jsonl;

/// How a file holds its records, which its extension says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    /// One on each line.
    Lines,
    /// `.json`: it is one.
    Json,
    /// `.yaml` or `.yml`: it is one, of `key: value` lines.
    Yaml,
}

impl Format {
    pub(super) fn of(name: &OsStr) -> Self {
        match Path::new(name).extension().and_then(OsStr::to_str) {
            Some("json") => Self::Json,
            Some("yaml" | "yml") => Self::Yaml,
            _ => Self::Lines,
        }
    }

    /// The one record of a file that is no file of lines.
    pub(super) fn document(self, bytes: &[u8]) -> io::Result<Value> {
        match self {
            Self::Yaml => flat_yaml(text(bytes)?),
            Self::Json | Self::Lines => json(bytes).ok_or_else(|| io::Error::other("it is not JSON")),
        }
    }
}

pub(super) fn text(bytes: &[u8]) -> io::Result<&str> {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}')),
        _ => Err(io::Error::other("it is not text")),
    }
}

/// `None` for what is not JSON. Text that was cut within a character is, since JavaScript writes that.
pub(super) fn json(bytes: &[u8]) -> Option<Value> {
    jsonl::record(bytes).or_else(|| jsonl::record(without_lone_surrogates(&String::from_utf8_lossy(bytes)).as_bytes()))
}

/// Whether a line is a JSON object. Much quicker than reading it.
pub(super) fn is_record(line: &[u8]) -> bool {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start();
    line.starts_with(b"{") && jsonl::record::<IgnoredAny>(line).is_some()
}

fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    const ESCAPE: usize = r"\ud800".len();
    let is_half = |at: usize, digits: &[u8]| match text.as_bytes().get(at..at + ESCAPE) {
        Some([b'\\', b'u', b'd' | b'D', digit, rest @ ..]) => {
            digits.contains(&digit.to_ascii_lowercase()) && rest.iter().all(u8::is_ascii_hexdigit)
        }
        _ => false,
    };
    let (mut mended, mut at) = (Cow::from(text), 0);
    while let Some(skipped) = text.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += skipped;
        if is_half(at, b"89ab") && is_half(at + ESCAPE, b"cdef") {
            at += ESCAPE;
        } else if is_half(at, b"89abcdef") {
            mended.to_mut().replace_range(at..at + ESCAPE, r"\ufffd");
        }
        at += 2;
    }
    mended
}

/// The scalars of one mapping, all as text. What is nested in it is passed over.
fn flat_yaml(text: &str) -> io::Result<Value> {
    let (mut record, mut key, mut depth, mut is_mapping) = (Map::new(), None, 0, false);
    for event in Parser::new_from_str(text) {
        let (event, _) = event.map_err(|error| io::Error::other(format!("it is not YAML: {error}")))?;
        let value = match event {
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                is_mapping |= depth == 0 && matches!(event, Event::MappingStart(..));
                depth += 1;
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                depth -= 1;
                Value::Null
            }
            Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&*text, "" | "~" | "null") => Value::Null,
            Event::Scalar(text, ..) => text.into(),
            Event::Alias(_) => return Err(io::Error::other("it is not flat YAML: it has an alias")),
            _ => continue,
        };
        if depth == 1 {
            match key.take() {
                None => key = Some(value.as_str().unwrap_or_default().to_owned()),
                Some(key) => drop(record.insert(key, value)),
            }
        }
    }
    if is_mapping { Ok(record.into()) } else { Err(io::Error::other("it has no `key: value` lines")) }
}

/// A string, a number or a flag, as text.
pub(super) fn scalar(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// Anything is true but null, false, zero and empty text, so that a date can stand for a flag.
pub(super) fn is_true(value: &Value) -> bool {
    !value.is_null() && scalar(value).is_none_or(|text| !["", "0", "false"].contains(&&*text.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn flat_yaml_keeps_text_as_text_and_passes_over_what_is_nested() {
        let text = "name: |-\n  two: lines\n  here\nlist: [a, {b: c}]\nquoted: 'null'\nnone:\nid: 007\n";
        let record = json!({"name": "two: lines\nhere", "list": null, "quoted": "null", "none": null, "id": "007"});
        assert_eq!(flat_yaml(text).unwrap(), record);
        for text in ["", "[7]", "words", "a: 'open", "a: &x b\nc: *x"] {
            flat_yaml(text).expect_err(text);
        }
    }

    #[test]
    fn half_of_a_surrogate_pair_does_not_spoil_a_record() {
        let line = br#"{"a":"\ud83d\ude00 \ud83d","b":"\\ud83d \ude00"}"#;
        assert_eq!(json(line), Some(json!({"a": "\u{1f600} \u{fffd}", "b": "\\ud83d \u{fffd}"})));
        assert_eq!(json(br#"{"a":"\"#), None);
    }
}
