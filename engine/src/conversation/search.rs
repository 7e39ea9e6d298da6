//! Finds text in records, as it reads once its JSON is decoded. The engines are ripgrep's: `regex-automata` and `memchr`.
//!
//! Decoding is the slow part, so raw bytes are first tested for a run of the text that JSON leaves as it is.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read};

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use schemars::JsonSchema;
use serde::Serialize;

use super::records::{MAX_RECORD, Record, Records, bytes_of, entry_name};
use crate::error::{Error, IfValid, IoContext, Result};

/// How much is searched at once.
const WINDOW: usize = 256 << 10;
/// How much of one window is also in the next, at least.
const OVERLAP: usize = 4 << 10;
/// A record, a tool's arguments in it, and a document in those.
const MAX_NESTING: usize = 3;
const MAX_MATCHES: usize = 3;
/// The bytes of an excerpt on each side of a match, and of the match itself.
const CONTEXT: usize = 60;
const MAX_SHOWN: usize = 200;
/// A space, a digit or a letter written as an escape, which JSON allows and hardly any writer does.
const NEEDLESS_ESCAPE: &str = r"\\u00(?:20|3[0-9]|[46][1-9a-fA-F]|[57][0-9aA])";

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// What to look for, in any case.
#[derive(Clone, Debug)]
pub struct Needle {
    regex: Regex,
    /// Raw bytes can hold a match only if one of these is found in them. With none, any can.
    signs: Vec<Regex>,
    overlap: usize,
    /// How far a window grows to end with its line, since a regular expression can match all of one.
    growth: u64,
}

/// A place where the text was found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Match {
    /// The match with the text around it.
    pub excerpt: String,
    /// Where the match is in `excerpt`, in bytes.
    pub range: std::ops::Range<usize>,
}

impl Needle {
    /// This text.
    pub fn literal(text: &str) -> Result<Self> {
        let escaped: String = text.chars().map(|character| format!(r"\x{{{:x}}}", u32::from(character))).collect();
        let mut needle = Self { growth: 0, ..Self::regex(&escaped)? };
        let runs = text.split(|character: char| !character.is_ascii_alphanumeric() && character != ' ');
        if let Some(run) = runs.max_by_key(|run| run.len()).filter(|run| !run.is_empty()) {
            needle.signs = vec![compile(run, true)?, compile(NEEDLESS_ESCAPE, false)?];
        }
        Ok(needle)
    }

    /// This regular expression, in ripgrep's syntax.
    pub fn regex(pattern: &str) -> Result<Self> {
        if pattern.is_empty() {
            return Err(Error::Usage("give some text to search for; `retain ls` lists every session".to_owned()));
        }
        let overlap = OVERLAP + 8 * pattern.len();
        Ok(Self { regex: compile(pattern, true)?, signs: Vec::new(), overlap, growth: MAX_RECORD })
    }

    /// The first matches in each of the sessions that `records` are of. They are kept even if a later record fails.
    pub(crate) fn search(&self, records: &Records, found: &mut [Vec<Match>]) -> Result<()> {
        // A row's JSON has its blobs in hex.
        let wanted = |row: &[u8]| self.may_be_in(row) || memchr::memmem::find(row, b",{\"").is_some();
        records.each(&wanted, &mut |owner, record| {
            let found = &mut found[owner];
            match record {
                _ if !found.is_empty() => Ok(()),
                Record::File(file) => {
                    let path = file.path;
                    file.text().and_then(|mut text| self.scan(&mut text, found)).io_context("search", path)
                }
                Record::Row(row) => {
                    for bytes in row.cells.iter().filter_map(bytes_of) {
                        self.find(bytes, is_json(bytes), found);
                    }
                    row.cells.iter().filter_map(entry_name).try_for_each(|name| {
                        row.read_large(name, &mut |value| self.scan(value, found).io_context("search", name))
                    })
                }
            }
        })
    }

    fn may_be_in(&self, raw: &[u8]) -> bool {
        self.signs.is_empty() || self.signs.iter().any(|sign| sign.is_match(raw))
    }

    /// Reads up to the first window that has a match.
    fn scan(&self, text: &mut dyn Read, found: &mut Vec<Match>) -> io::Result<()> {
        let (mut text, size) = (BufReader::new(text), WINDOW + self.overlap);
        BUFFER.with_borrow_mut(|buffer| {
            let (mut kept, mut starts_as_json) = (0, None);
            loop {
                buffer.resize(size, 0);
                let mut filled = kept + fill(&mut text, &mut buffer[kept..])?;
                if filled == size {
                    filled += (&mut text).take(self.growth).read_until(b'\n', buffer)?;
                }
                let window = &buffer[..filled];
                self.find(window, *starts_as_json.get_or_insert_with(|| is_json(window)), found);
                if filled < size || !found.is_empty() {
                    return Ok(());
                }
                // The next window begins with a line if one begins nearby, and otherwise not within an escape.
                let earliest = filled - self.overlap - OVERLAP;
                let near = &window[earliest..][..OVERLAP];
                let last = memchr::memrchr(b'\n', near).or_else(|| near.iter().rposition(|byte| *byte != b'\\'));
                let start = earliest + last.map_or(0, |last| last + 1);
                buffer.copy_within(start.., 0);
                kept = filled - start;
            }
        })
    }

    fn find(&self, raw: &[u8], is_json: bool, found: &mut Vec<Match>) {
        if !self.may_be_in(raw) {
            return;
        }
        let mut text = if is_json { values_of(raw) } else { raw.to_vec() };
        for _ in 0..MAX_NESTING {
            for hit in self.regex.find_iter(&text).take(MAX_MATCHES) {
                let hit = Match::new(&text, hit.range());
                if found.len() < MAX_MATCHES && !found.contains(&hit) {
                    found.push(hit);
                }
            }
            if !found.is_empty() || memchr::memchr(b'\\', &text).is_none() {
                return;
            }
            text = values_of(&text);
        }
    }
}

fn compile(pattern: &str, any_case: bool) -> Result<Regex> {
    let syntax = syntax::Config::new().case_insensitive(any_case).multi_line(true);
    Regex::builder().syntax(syntax).build(pattern).map_err(|error| {
        let why = error.syntax_error().map_or_else(|| error.to_string(), ToString::to_string);
        Error::Usage(format!("this cannot be searched for: {why}"))
    })
}

/// Fills `buffer` unless the text ends first, and says how far.
fn fill(text: &mut dyn Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match text.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

fn is_json(text: &[u8]) -> bool {
    let opened = text.trim_ascii_start().split_first().filter(|(first, _)| matches!(first, b'{' | b'['));
    opened.is_some_and(|(_, rest)| matches!(rest.trim_ascii_start(), [b'"' | b'{', ..]))
}

/// Any stretch of JSON, torn or not, with each string decoded on lines of its own, and without its keys.
fn values_of(mut json: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(json.len());
    let mut string_start = 0;
    while let Some(at) = memchr::memchr3(b'"', b'\\', b'\n', json) {
        text.extend_from_slice(&json[..at]);
        let (mark, rest) = (json[at], &json[at + 1..]);
        json = rest;
        if mark == b'\\' {
            let (character, length) = unescape(rest).unwrap_or(('\\', 0));
            text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            json = &rest[length..];
        } else if mark == b'"' && rest.starts_with(b":") {
            text.truncate(string_start);
        } else {
            text.push(b'\n');
            string_start = text.len();
        }
    }
    text.extend_from_slice(json);
    text
}

/// The character that the bytes after a backslash stand for, and how many they are.
fn unescape(rest: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| u16::from_str_radix(str::from_utf8(rest.get(at..at + 4)?).if_valid()?, 16).if_valid();
    let character = match rest.first()? {
        b'u' => {
            let second = unit(7).filter(|_| rest[5..].starts_with(b"\\u"));
            let decoded = char::decode_utf16([unit(1)?].into_iter().chain(second)).next()?;
            let Ok(character) = decoded else { return Some((char::REPLACEMENT_CHARACTER, 5)) };
            return Some((character, 6 * character.len_utf16() - 1));
        }
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        byte @ (b'"' | b'\\' | b'/') => char::from(*byte),
        _ => return None,
    };
    Some((character, 1))
}

impl Match {
    /// The match at `range` of `text`, with some of its line.
    fn new(text: &[u8], range: std::ops::Range<usize>) -> Self {
        let end = range.end.min(range.start + MAX_SHOWN);
        let before = &text[range.start.saturating_sub(CONTEXT)..range.start];
        let after = &text[end..text.len().min(end + CONTEXT)];
        let before = String::from_utf8_lossy(before.rsplit(|byte| *byte == b'\n').next().unwrap_or_default());
        let after = String::from_utf8_lossy(after.split(|byte| *byte == b'\n').next().unwrap_or_default());
        // A cut through a character leaves a replacement at the edge.
        let is_edge = |character: char| character.is_whitespace() || character == char::REPLACEMENT_CHARACTER;
        let (before, after) = (before.trim_start_matches(is_edge), after.trim_end_matches(is_edge));
        let hit = String::from_utf8_lossy(&text[range.start..end]);
        Self { excerpt: [before, &hit, after].concat(), range: before.len()..before.len() + hit.len() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpts(needle: &str, text: &str) -> Vec<String> {
        let mut found = Vec::new();
        Needle::literal(needle).unwrap().scan(&mut text.as_bytes(), &mut found).unwrap();
        found.into_iter().map(|found| found.excerpt).collect()
    }

    #[test]
    fn text_is_matched_as_it_reads() {
        let record = r#"{"role":"a \"caf\u00e9\"\nfoo \ud83d\ude00","input":"{\"x\":\"na\\u00efve\"}","y":"\u0062ar"}"#;
        assert_eq!(excerpts("\"CAFÉ", record), ["a \"café\""]);
        assert_eq!(excerpts("😀", record), ["foo 😀"]);
        assert_eq!(excerpts("naïve", record), ["naïve"]);
        assert_eq!(excerpts("bar", record), ["bar"]);
        for absent in ["role", "u00e9", "nfoo"] {
            assert_eq!(excerpts(absent, record), [""; 0], "{absent}");
        }
        assert_eq!(excerpts(r"C:\new", r"[log] in C:\new"), [r"[log] in C:\new"]);
    }

    #[test]
    fn a_regular_expression_matches_a_line_of_any_length() {
        for (before, between) in [(WINDOW - 3 * OVERLAP, 8 * OVERLAP), (WINDOW + 2 * OVERLAP, 2 * WINDOW)] {
            let line = |text: String| format!("{{\"a\":\"{text}\"}}\n");
            let text = [line("x".repeat(before)), line(format!("begin{}end", "y".repeat(between)))].concat();
            let mut found = Vec::new();
            Needle::regex("^begin.*end$").unwrap().scan(&mut text.as_bytes(), &mut found).unwrap();
            assert_eq!(found.len(), 1, "{before}");
        }
    }

    #[test]
    fn a_match_is_found_across_windows() {
        let edge = WINDOW + Needle::literal("né e").unwrap().overlap;
        for length in edge - 18..edge {
            let text = format!(r#"{{"a":"{}n\u00e9 e"}}"#, "x".repeat(length));
            assert_eq!(excerpts("né e", &text).len(), 1, "{length}");
        }
    }
}
