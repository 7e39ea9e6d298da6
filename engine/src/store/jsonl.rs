//! Reads transcripts of JSON lines in bounded memory.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de};

use crate::error::IfValid;
use crate::fs::Positioned;
use crate::session::Text;
use crate::store::adapter::Transcript;

/// How much is read at each end of a transcript.
pub(crate) const WINDOW: u64 = 64 << 10;

/// A longer line is a pasted file or a tool's output, and is not parsed.
const MAX_LINE: u64 = 16 << 20;

/// A title is cut to this many characters. A prompt can stand for one, and holds must find what is said in it.
const MAX_TITLE: usize = 10_000;

/// A string that may hold half of a surrogate pair, which JavaScript writes when it cuts text short.
pub(crate) struct Lossy(pub(crate) String);

impl<'de> Deserialize<'de> for Lossy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Lossy;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Lossy, E> {
                Ok(Lossy(String::from_utf8_lossy(bytes).into_owned()))
            }
        }

        deserializer.deserialize_bytes(Visitor)
    }
}

/// Visits the whole lines at both ends of a transcript, in order. Says whether that was all of it.
pub(crate) fn ends(transcript: &Transcript, mut visit: impl FnMut(&[u8])) -> io::Result<bool> {
    ends_apart(transcript, |line, _| visit(line))
}

/// As [`ends`], and tells `visit` whether nothing after a line is skipped.
pub(crate) fn ends_apart(transcript: &Transcript, mut visit: impl FnMut(&[u8], bool)) -> io::Result<bool> {
    if transcript.bytes <= 2 * WINDOW {
        for line in split(&read_from(transcript, 0)?) {
            visit(line, true);
        }
        return Ok(true);
    }
    // The first records say where the session ran, however long they are.
    // What lies past the longest line that could begin in the window would only be skipped.
    let mut head = BufReader::with_capacity(WINDOW as usize, (&transcript.file).take(WINDOW + MAX_LINE));
    let (mut line, mut seen) = (Vec::new(), 0);
    while seen < WINDOW
        && let Some(length) = next_line(&mut head, &mut line)?
    {
        visit(&line, false);
        seen += length;
    }
    for line in split(&tail(transcript, seen.saturating_sub(1).min(transcript.bytes))?) {
        visit(line, true);
    }
    Ok(false)
}

/// The last whole lines that begin after `earliest`. The window grows until it holds one.
pub(crate) fn tail(transcript: &Transcript, earliest: u64) -> io::Result<Vec<u8>> {
    let mut window = WINDOW;
    loop {
        let start = transcript.bytes.saturating_sub(window).max(earliest);
        let mut bytes = read_from(transcript, start)?;
        bytes.drain(..memchr::memchr(b'\n', &bytes).unwrap_or(bytes.len()));
        if !bytes.trim_ascii().is_empty() || start == earliest || window >= MAX_LINE {
            return Ok(bytes);
        }
        window *= 2;
    }
}

pub(crate) fn read_from(transcript: &Transcript, start: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (transcript.bytes - start) as usize];
    transcript.file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

/// Visits every line. One that is too long is seen as empty.
pub(crate) fn lines(text: impl Read, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let mut text = BufReader::with_capacity(WINDOW as usize, text);
    let mut line = Vec::new();
    while next_line(&mut text, &mut line)?.is_some() {
        visit(&line);
    }
    Ok(())
}

/// Reads a line into `line`, and gives its length in the file.
pub(crate) fn next_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<Option<u64>> {
    line.clear();
    let mut length = 0;
    // `read_until` looks for the end a word at a time, which takes longer than reading the file.
    loop {
        let buffer = text.fill_buf()?;
        let end = memchr::memchr(b'\n', buffer);
        let taken = end.map_or(buffer.len(), |at| at + 1);
        length += taken as u64;
        if length <= MAX_LINE {
            line.extend_from_slice(&buffer[..taken]);
        } else {
            line.clear();
        }
        text.consume(taken);
        if end.is_some() || taken == 0 {
            return Ok((length > 0).then_some(length));
        }
    }
}

pub(crate) fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]);
    ends.map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end]).filter(|line| !line.is_empty())
}

/// A record, or `None` for a line that is not one.
#[expect(clippy::disallowed_methods, reason = "the bytes have been read; callers decide what a torn line means")]
pub(crate) fn record<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Option<T> {
    serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).ok()
}

pub(crate) fn time(text: Option<&str>) -> Option<Timestamp> {
    text?.parse::<Timestamp>().if_valid()
}

/// A prompt as a title; `None` if it is blank.
pub(crate) fn title(text: &str) -> Option<Text> {
    let text = text.trim();
    let end = text.char_indices().nth(MAX_TITLE).map_or(text.len(), |(at, _)| at);
    (end > 0).then(|| text[..end].into())
}

/// The texts that a torn line gives for `key`, which is written with its quotes. `None` for one that is cut short.
pub(crate) fn salvage<'a>(line: &'a [u8], key: &'a str) -> impl Iterator<Item = Option<Text>> {
    memchr::memmem::find_iter(line, key).map(move |at| {
        let value = line[at + key.len()..].trim_ascii_start().strip_prefix(b":")?;
        let mut texts = serde_json::Deserializer::from_slice(value).into_iter::<Lossy>();
        let Some(Ok(Lossy(text))) = texts.next() else { return None };
        // The quote that seems to close it may be the first of the next record.
        let is_closed = matches!(value[texts.byte_offset()..].trim_ascii_start(), [] | [b',' | b'}', ..]);
        is_closed.then(|| text.into())
    })
}
