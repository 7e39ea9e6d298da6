//! Reads rows and files as messages, as their layout says. What cannot be read that way is passed on raw.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde_json::{Map, Value, json};

use super::records::{File, MAX_RECORD, Record, Row, bytes_of, entry_name};
use super::{Message, message};
use crate::error::{IfValid, IoContext, Result};
use crate::layout::{Database, FileMessages, JsonPath, Layout, RecordShape, RowMessages};
use crate::rows::{Cell, Special};

/// The size of the pieces of a message that is streamed.
const PIECE: u64 = 1 << 20;
/// Far deeper than any message, and shallow enough for the stack.
const MAX_DEPTH: usize = 64;

pub(super) struct Decoder<'a> {
    layout: &'a Layout,
    /// The session's id.
    id: &'a str,
    /// Of the layout's databases of sessions, the one that the session's own row is from.
    database: Option<&'a Database>,
    /// The rows that `join=` may ask for, by their ids. A parent table comes before its children.
    parents: HashMap<String, Value>,
    /// Whether [`Self::read`] has left any file to [`Self::read_subagent`].
    pub(super) has_passed_subagents: bool,
    /// The records in the last row so far that holds the whole conversation, and how they read.
    state: Option<(&'a RecordShape, Vec<Value>)>,
    /// Whether every row is passed on raw, whatever the layout says.
    is_raw: bool,
    emit: &'a mut dyn FnMut(Message) -> Result<()>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(layout: &'a Layout, id: &'a str, emit: &'a mut dyn FnMut(Message) -> Result<()>) -> Self {
        Self {
            layout,
            id,
            database: None,
            parents: HashMap::new(),
            has_passed_subagents: false,
            state: None,
            is_raw: false,
            emit,
        }
    }

    /// Passes on the messages of the last saved state. If that has none, the rows are all that there is to show, and this
    /// is false: they must then be read again.
    pub(super) fn finish_state(&mut self) -> Result<bool> {
        let Some((shape, records)) = self.state.take() else { return Ok(true) };
        self.is_raw = records.is_empty();
        records.iter().try_for_each(|record| self.record(shape, record)).map(|()| !self.is_raw)
    }

    pub(super) fn read(&mut self, record: Record) -> Result<()> {
        match record {
            Record::Row(row) => self.row(&row),
            Record::File(file) if self.subagent_block(&file).is_some() => {
                self.has_passed_subagents = true;
                Ok(())
            }
            Record::File(file) => self.file(self.own_block(&file), file),
        }
    }

    /// Reads a record only if it is a subagent's file.
    pub(super) fn read_subagent(&mut self, record: Record) -> Result<()> {
        let Record::File(file) = record else { return Ok(()) };
        let Some(block) = self.subagent_block(&file) else { return Ok(()) };
        let name = String::from_utf8_lossy(file.name());
        let name = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem);
        let mut emit = |message| (self.emit)(Message { subagent: Some(name.to_owned()), ..message });
        Decoder::new(self.layout, self.id, &mut emit).file(Some(block), file)
    }

    fn own_block(&self, file: &File) -> Option<&'a FileMessages> {
        self.layout.messages.iter().find(|block| block.reads(file.name(), self.id))
    }

    fn subagent_block(&self, file: &File) -> Option<&'a FileMessages> {
        let block = self.layout.messages.iter().find(|block| block.reads_subagent(file.name(), self.id));
        block.filter(|_| self.own_block(file).is_none())
    }

    fn row_blocks(&self) -> impl Iterator<Item = &'a RowMessages> + use<'a> {
        let sides = self.layout.databases.iter().filter(|database| database.sessions.is_none());
        self.database.into_iter().chain(sides).flat_map(|database| &database.messages)
    }

    /// Whether the layout says nothing of messages, so that every record stands for one.
    fn is_blind(&self) -> bool {
        self.is_raw || (self.layout.messages.is_empty() && self.row_blocks().next().is_none())
    }

    fn row(&mut self, row: &Row) -> Result<()> {
        let is_own = |database: &&Database| database.sessions.as_ref().is_some_and(|table| row.is_of(table));
        // Blocks for two kinds of database can name the same table.
        let own = self.layout.databases.iter().filter(is_own);
        self.database = self.database.or_else(|| own.min_by_key(|database| database.messages.is_empty()));
        if self.row_blocks().flat_map(|block| &block.join).any(|(parent, _)| row.is_of(parent)) {
            let parent = object(row)?;
            self.parents.insert(parent["id"].to_string(), parent);
        }
        match self.row_blocks().find(|block| !self.is_raw && row.is_of(&block.table)) {
            Some(RowMessages { state: Some(state), shape, .. }) => {
                let (row, (_, records)) = (object(row)?, self.state.get_or_insert((shape, Vec::new())));
                if state.last.first(&row, |_| Some(())).is_some() {
                    records.clear();
                    state.each.select(&row, &mut |_, record| records.push(record.clone()));
                }
                return Ok(());
            }
            Some(RowMessages { join, shape, .. }) => {
                let mut record = object(row)?;
                if let Some((table, column)) = join {
                    record[table] = self.parents.get(&record[column].to_string()).cloned().unwrap_or_default();
                }
                self.record(shape, &record)?;
            }
            None if self.is_blind() => (self.emit)(Message::raw(format!("{} {}", row.header.table, object(row)?)))?,
            None => return Ok(()),
        }
        let mut too_large = row.cells.iter().filter_map(entry_name).filter(|name| row.large_size(name) > MAX_RECORD);
        too_large.try_for_each(|name| row.read_large(name, &mut |value| self.stream(value, None, name.as_ref())))
    }

    fn file(&mut self, block: Option<&FileMessages>, file: File) -> Result<()> {
        let path = file.path;
        if block.is_none() && !self.is_blind() {
            return Ok(());
        }
        let mut text = BufReader::with_capacity(1 << 16, file.text().io_context("read", path)?);
        let Some(block) = block else { return self.stream(&mut text, None, path) };
        let end = block.each.is_none().then_some(b'\n');
        let mut bytes = Vec::new();
        while read_up_to(&mut text, end, MAX_RECORD, &mut bytes).io_context("read", path)? {
            if bytes.len() as u64 == MAX_RECORD && bytes.last().copied() != end {
                self.stream_buffered(&mut (&bytes[..]).chain(&mut text), end, path)?;
            } else {
                self.json(&block.shape, block.each.as_ref(), &bytes)?;
            }
            bytes.clear();
        }
        Ok(())
    }

    /// One line, or a document with a record at `each`.
    fn json(&mut self, shape: &RecordShape, each: Option<&JsonPath>, bytes: &[u8]) -> Result<()> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
        match (serde_json::from_slice::<Value>(bytes), each) {
            _ if bytes.is_empty() => return Ok(()),
            (Ok(record), None) if let Some(messages) = message::in_record(shape, &record) => {
                return messages.into_iter().try_for_each(&mut *self.emit);
            }
            (Ok(document), Some(each)) => {
                let mut records = Vec::new();
                each.select(&document, &mut |_, record| records.push(record.clone()));
                if !records.is_empty() {
                    return records.iter().try_for_each(|record| self.record(shape, record));
                }
            }
            _ => {}
        }
        (self.emit)(Message::raw(String::from_utf8_lossy(bytes).into_owned()))
    }

    fn record(&mut self, shape: &RecordShape, record: &Value) -> Result<()> {
        let messages = message::in_record(shape, record).unwrap_or_else(|| vec![Message::raw(record.to_string())]);
        messages.into_iter().try_for_each(&mut *self.emit)
    }

    fn stream(&mut self, text: &mut dyn Read, end: Option<u8>, path: &Path) -> Result<()> {
        self.stream_buffered(&mut BufReader::new(text), end, path)
    }

    /// Passes on everything up to `end` as one raw message, in pieces that part no character.
    fn stream_buffered(&mut self, text: &mut dyn BufRead, end: Option<u8>, path: &Path) -> Result<()> {
        let (mut piece, mut continues) = (Vec::new(), false);
        loop {
            let is_last = !read_up_to(text, end, PIECE, &mut piece).io_context("read", path)?
                || piece.pop_if(|last| Some(*last) == end).is_some();
            let unfinished = piece.utf8_chunks().last().filter(|_| !is_last).map_or(0, |chunk| chunk.invalid().len());
            let rest = piece.split_off(piece.len() - unfinished);
            if !piece.is_empty() {
                (self.emit)(Message { continues, ..Message::raw(String::from_utf8_lossy(&piece).into_owned()) })?;
                continues = true;
            }
            if is_last {
                return Ok(());
            }
            piece = rest;
        }
    }
}

/// Adds at most `limit` bytes to `bytes`, stopping after `end`. Says whether there were any.
fn read_up_to(text: &mut dyn BufRead, end: Option<u8>, limit: u64, bytes: &mut Vec<u8>) -> io::Result<bool> {
    let mut text = text.take(limit);
    Ok(if let Some(end) = end { text.read_until(end, bytes)? } else { text.read_to_end(bytes)? } > 0)
}

/// A row as a record. A value that is too large for one is null.
fn object(row: &Row) -> Result<Value> {
    let mut object = Map::new();
    for (column, cell) in row.columns() {
        let is_blob = matches!(cell, Cell::Special(Special::Blob(_) | Special::BlobEntry(_)));
        let value = match entry_name(cell) {
            Some(name) if row.large_size(name) > MAX_RECORD => Value::Null,
            Some(name) => {
                let mut bytes = Vec::new();
                row.read_large(name, &mut |value| value.read_to_end(&mut bytes).map(drop).io_context("read", name))?;
                of_bytes(&bytes, is_blob)
            }
            None => bytes_of(cell).map_or_else(|| json!(cell), |bytes| of_bytes(bytes, is_blob)),
        };
        object.insert(column.clone(), value);
    }
    Ok(object.into())
}

fn of_bytes(bytes: &[u8], is_blob: bool) -> Value {
    let packed = (is_blob && str::from_utf8(bytes).if_valid().is_none()).then(|| unpack(bytes, MAX_DEPTH)).flatten();
    packed.unwrap_or_else(|| String::from_utf8_lossy(bytes).into())
}

/// `None` unless the bytes are one whole value of MessagePack.
fn unpack(mut bytes: &[u8], depth: usize) -> Option<Value> {
    match rmpv::decode::read_value_with_max_depth(&mut bytes, depth) {
        Ok(value) if bytes.is_empty() => Some(unpacked(value, depth)),
        _ => None,
    }
}

/// An extension is read as the MessagePack that it holds, which is how Python's serialisers write objects.
fn unpacked(value: rmpv::Value, depth: usize) -> Value {
    use rmpv::Value as Packed;
    let inner = |value| unpacked(value, depth.saturating_sub(1));
    let lossy = |bytes: &[u8]| Value::from(String::from_utf8_lossy(bytes));
    match value {
        Packed::Nil => Value::Null,
        Packed::Boolean(flag) => flag.into(),
        Packed::Integer(number) => number.as_i64().map_or_else(|| number.as_u64().into(), Value::from),
        Packed::F32(number) => number.into(),
        Packed::F64(number) => number.into(),
        Packed::String(text) => lossy(text.as_bytes()),
        Packed::Binary(bytes) => lossy(&bytes),
        Packed::Array(values) => values.into_iter().map(inner).collect(),
        Packed::Map(pairs) => {
            let name = |key: Packed| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
            pairs.into_iter().map(|(key, value)| (name(key), inner(value))).collect()
        }
        Packed::Ext(_, bytes) => unpack(&bytes, depth.saturating_sub(1)).unwrap_or_else(|| lossy(&bytes)),
    }
}
