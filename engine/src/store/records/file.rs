//! Reads one file for one `facts` block, and no more of it than the question needs.

use std::ffi::OsStr;
use std::io::{self, BufReader, Seek};

use serde_json::Value;

use super::Question;
use super::format::{self, Format};
use super::tally::{Need, Tally};
use crate::error::{IoContext, Result};
use crate::fs::dir::Dir;
use crate::layout::{FactsBlock, Gives, ValueLine};
use crate::session::FactName;
use crate::store::adapter::Transcript;
use crate::store::jsonl::{self, WINDOW};

/// A document is held in memory whole.
const MAX_DOCUMENT: u64 = 256 << 20;
/// Enough for a header.
const FIRST_READ: usize = 1 << 10;

/// One tally for each line of `block`.
pub(super) fn read(block: &FactsBlock, file: &Transcript, question: Question) -> io::Result<Vec<Tally>> {
    let format = Format::of(file.name);
    let tallies = if block.is_text() {
        of_record(block, &format::text(&whole(file)?)?.trim().into(), question)
    } else if format == Format::Lines {
        of_lines(block, file, question)?
    } else {
        of_document(block, format, &whole(file)?, question)?
    };
    match block.lines.iter().zip(&tallies).find(|(line, tally)| tally.is_doubtful && is_vital(line, question)) {
        Some((line, _)) if is_last_turn(line) => Err(io::Error::other("the time of its last record is no time")),
        Some(_) => Err(io::Error::other("a line that is no record may name something that it needs")),
        None => Ok(tallies),
    }
}

/// The id in the first record of a transcript.
pub(crate) fn id_of(line: &ValueLine, folder: &Dir, name: &OsStr) -> Result<Box<str>> {
    let file = Transcript::open(folder, name)?;
    let read = || {
        let mut first = Vec::new();
        match Format::of(name) {
            Format::Lines => drop(jsonl::next_line(&mut BufReader::with_capacity(FIRST_READ, &file.file), &mut first)?),
            Format::Json | Format::Yaml => first = whole(&file)?,
        }
        let record = object(Format::of(name), &first)?;
        let text = |id: &Value| format::scalar(id).filter(|id| !id.is_empty()).map(Box::from);
        let id = line.paths.iter().find_map(|path| path.first(&record, text));
        id.ok_or_else(|| io::Error::other("its first record has no id"))
    };
    read().or_else(|cause| Err(cause).io_context("read", folder.path().join(name)))
}

fn whole(file: &Transcript) -> io::Result<Vec<u8>> {
    if file.bytes > MAX_DOCUMENT { Err(io::Error::other("it is too large")) } else { jsonl::read_from(file, 0) }
}

fn object(format: Format, bytes: &[u8]) -> io::Result<Value> {
    Some(format.document(bytes)?).filter(Value::is_object).ok_or_else(|| io::Error::other("it holds no JSON object"))
}

fn is_last_turn(line: &ValueLine) -> bool {
    line.gives == Gives::Fact(FactName::Updated)
}

/// Whether no unknown fact can stand for doubt about this line.
fn is_vital(line: &ValueLine, question: Question) -> bool {
    question.need_of(line) != Need::None && (is_last_turn(line) || !matches!(line.gives, Gives::Fact(_)))
}

/// YAML that is cut short is still YAML. So where its last line has no end, or it lacks the time that every whole file
/// has, any other fact that it lacks may have been cut off.
fn of_document(block: &FactsBlock, format: Format, bytes: &[u8], question: Question) -> io::Result<Vec<Tally>> {
    let record = object(format, bytes)?;
    let lacks = |line: &ValueLine| line.paths.iter().all(|path| path.first(&record, |_| Some(())).is_none());
    let mut tallies = of_record(block, &record, question);
    if format == Format::Yaml
        && (!bytes.ends_with(b"\n") || block.lines.iter().filter(|it| is_last_turn(it)).any(lacks))
    {
        for (line, tally) in block.lines.iter().zip(&mut tallies) {
            tally.is_doubtful |= lacks(line) && matches!(line.gives, Gives::Fact(_)) && !is_last_turn(line);
        }
    }
    Ok(tallies)
}

fn of_record(block: &FactsBlock, record: &Value, question: Question) -> Vec<Tally> {
    let tally = |line| {
        let mut tally = Tally::default();
        tally.add(line, question.need_of(line).max(Need::Exact), record);
        tally
    };
    block.lines.iter().map(tally).collect()
}

/// The last turn is sought from the end, and all else from the start.
fn of_lines(block: &FactsBlock, file: &Transcript, question: Question) -> io::Result<Vec<Tally>> {
    let is_small = file.bytes <= 2 * WINDOW;
    let end = if is_small { jsonl::read_from(file, 0)? } else { jsonl::tail(file, 0)? };
    let mut pass = Pass::new(block, question);
    let is_whole =
        if is_small { jsonl::split(&end).all(|line| pass.add(line, true)) } else { pass.add_from_start(file)? };
    if is_whole && pass.has_torn && !pass.has_record {
        return Err(io::Error::other("none of its lines is a record"));
    }
    let finish = |Source { line, need, mut tally }: Source| {
        if is_last_turn(line) {
            return last_value(line, &end);
        }
        tally.is_doubtful |= need == Need::None || (!is_whole && need != Need::Shown && tally.is_open(line, need));
        tally
    };
    Ok(pass.sources.into_iter().map(finish).collect())
}

/// A torn line at the end is passed over. The survey then goes by the file's own time.
fn last_value(line: &ValueLine, end: &[u8]) -> Tally {
    let mut tally = Tally::default();
    let mut rest = end;
    while !rest.is_empty() && tally.value.is_none() && !tally.is_doubtful {
        let (before, last) = rest.split_at(memchr::memrchr(b'\n', rest).unwrap_or(0));
        match line.may_be_in(last).then(|| format::json(last)).flatten() {
            Some(record) => tally.add(line, Need::Exact, &record),
            None => tally.ends_torn |= !last.trim_ascii().is_empty() && !format::is_record(last),
        }
        rest = before;
    }
    tally
}

struct Source<'a> {
    line: &'a ValueLine,
    need: Need,
    tally: Tally,
}

impl Source<'_> {
    fn is_open(&self) -> bool {
        self.tally.is_open(self.line, self.need)
    }
}

/// A walk through a file's lines, which parses only those that may hold a value that is still sought.
struct Pass<'a> {
    sources: Vec<Source<'a>>,
    has_record: bool,
    has_torn: bool,
}

impl<'a> Pass<'a> {
    fn new(block: &'a FactsBlock, question: Question) -> Self {
        let source = |line| {
            let need = if is_last_turn(line) { Need::None } else { question.need_of(line) };
            Source { line, need, tally: Tally::default() }
        };
        Self { sources: block.lines.iter().map(source).collect(), has_record: false, has_torn: false }
    }

    /// Says whether it reached the end.
    fn add_from_start(&mut self, file: &Transcript) -> io::Result<bool> {
        let mut text = BufReader::with_capacity(WINDOW as usize, &file.file);
        let (mut line, mut seen, mut goes_on) = (Vec::new(), 0, true);
        while goes_on && let Some(length) = jsonl::next_line(&mut text, &mut line)? {
            // A line that is too long comes as an empty one, and counts as torn.
            goes_on = self.add(&line, seen < WINDOW);
            seen += length;
        }
        (&file.file).rewind()?;
        Ok(goes_on)
    }

    /// Takes one more line, unless nothing more is sought; what is only shown is sought only `near_start`.
    fn add(&mut self, line: &[u8], near_start: bool) -> bool {
        let keenest = self.sources.iter().filter(|source| source.is_open()).map(|source| source.need).max();
        let is_exact = !self.has_record || keenest >= Some(Need::Exact);
        if !is_exact && (keenest.is_none() || !near_start) {
            return false;
        }
        if !line.is_empty() && line.trim_ascii().is_empty() {
            return true;
        }
        let may_have_value = self.sources.iter().any(|source| source.is_open() && source.line.may_be_in(line));
        let record = may_have_value.then(|| format::json(line)).flatten().filter(Value::is_object);
        let is_torn = if may_have_value { record.is_none() } else { is_exact && !format::is_record(line) };
        for Source { line: sought, need, tally } in self.sources.iter_mut().filter(|source| source.is_open()) {
            match &record {
                Some(record) => tally.add(sought, *need, record),
                None if is_torn => tally.add_torn(sought, line),
                None => {}
            }
        }
        self.has_torn |= is_torn;
        self.has_record |= !is_torn;
        true
    }
}
