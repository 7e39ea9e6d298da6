//! Reads transcripts of JSON lines in bounded memory.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use jiff::Timestamp;
use serde::Deserialize;

use crate::session::{Fact, FactName, Session, Text};
use crate::store::reader::Transcript;

/// How much is read at each end of a transcript.
const WINDOW: u64 = 64 << 10;

/// A longer line is a pasted file or a tool's output, and holds no fact.
const MAX_LINE: u64 = 16 << 20;

/// A title is cut to this many characters.
const MAX_TITLE: usize = 200;

/// Visits the whole lines at both ends of a transcript, in order. Says whether that was all of it.
pub(super) fn ends(transcript: &Transcript, mut visit: impl FnMut(&[u8])) -> io::Result<bool> {
    ends_apart(transcript, |line, _| visit(line))
}

/// As [`ends`], and tells `visit` whether nothing after a line is skipped.
pub(super) fn ends_apart(transcript: &Transcript, mut visit: impl FnMut(&[u8], bool)) -> io::Result<bool> {
    let read = |start: u64, length: u64| {
        let mut bytes = vec![0; length as usize];
        transcript.file.read_exact_at(&mut bytes, start).map(|()| bytes)
    };
    if transcript.bytes <= 2 * WINDOW {
        for line in split(&read(0, transcript.bytes)?) {
            visit(line, true);
        }
        return Ok(true);
    }
    // The first records say where the session ran, however long they are.
    let mut head = BufReader::with_capacity(WINDOW as usize, &transcript.file);
    let (mut line, mut seen) = (Vec::new(), 0);
    while seen < WINDOW
        && let Some(length) = next_line(&mut head, &mut line)?
    {
        visit(&line, false);
        seen += length;
    }
    let start = (transcript.bytes - WINDOW).max(seen - 1).min(transcript.bytes);
    let tail = read(start, transcript.bytes - start)?;
    for line in split(&tail[memchr::memchr(b'\n', &tail).unwrap_or(tail.len())..]) {
        visit(line, true);
    }
    Ok(false)
}

/// Visits every line. One that is too long is seen as empty.
pub(super) fn lines(text: impl Read, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let mut text = BufReader::with_capacity(WINDOW as usize, text);
    let mut line = Vec::new();
    while next_line(&mut text, &mut line)?.is_some() {
        visit(&line);
    }
    Ok(())
}

/// Reads a line into `line`, and gives its length in the file.
pub(super) fn next_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<Option<u64>> {
    line.clear();
    let mut length = text.take(MAX_LINE).read_until(b'\n', line)? as u64;
    if length == MAX_LINE && !line.ends_with(b"\n") {
        length += text.skip_until(b'\n')? as u64;
        line.clear();
    }
    Ok((length > 0).then_some(length))
}

fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]);
    ends.map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end]).filter(|line| !line.is_empty())
}

/// A record, or `None` for a line that is not one.
pub(super) fn record<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Option<T> {
    serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).ok()
}

/// Where no record could be read, finding nothing does not show that there is nothing.
pub(super) fn mark_illegible(session: &mut Session, facts: &[FactName]) {
    for fact in facts {
        session.set(*fact, Fact::Unknown);
    }
}

pub(super) fn time(text: Option<&str>) -> Option<Timestamp> {
    text?.parse().ok()
}

/// A prompt as a title; `None` if it is blank.
pub(super) fn title(text: &str) -> Option<Text> {
    let text = text.trim();
    let end = text.char_indices().nth(MAX_TITLE).map_or(text.len(), |(at, _)| at);
    (end > 0).then(|| text[..end].into())
}
