//! Keeps control characters, and those that reorder a line, out of everything that people look at.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

/// Whether a character can drive a terminal, reorder or break a line, or is not allowed in XML.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{206f}')
        || matches!(character, '\u{fff9}'..='\u{fffb}' | '\u{fffe}' | '\u{ffff}')
}

/// One line of text, with a space for each unsafe character.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    plain_except(text, &[])
}

/// The same for a whole document, whose own layout needs the characters `allowed`.
pub(crate) fn plain_except<'a>(text: &'a str, allowed: &[char]) -> Cow<'a, str> {
    let is_replaced = |character| is_unsafe(character) && !allowed.contains(&character);
    if text.contains(is_replaced) { text.replace(is_replaced, " ").into() } else { text.into() }
}

/// Writes JSON in which every unsafe character is an escape, so that its values stay exact.
pub(crate) fn write_json(out: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, EscapeUnsafe))?)
}

/// The same as a string, for a value that is only text and numbers.
pub(crate) fn json(value: &impl Serialize) -> String {
    let mut json = Vec::new();
    write_json(&mut json, value).expect("text and numbers can be written");
    String::from_utf8(json).expect("JSON is UTF-8")
}

struct EscapeUnsafe;

impl serde_json::ser::Formatter for EscapeUnsafe {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        let mut written = 0;
        // serde_json has escaped what lies below the space. Most text has nothing above `~`.
        if fragment.bytes().max() > Some(b'~') {
            for (start, character) in fragment.char_indices().filter(|(_, character)| is_unsafe(*character)) {
                write!(out, "{}\\u{:04x}", &fragment[written..start], u32::from(character))?;
                written = start + character.len_utf8();
            }
        }
        out.write_all(&fragment.as_bytes()[written..])
    }
}
