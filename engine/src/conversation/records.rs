//! The rows and files of some sessions, each with the session that it belongs to.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::source::{Entry, Source};
use crate::error::{Error, IoContext, Result};
use crate::layout::{ID_KEY, Layout};
use crate::rows::{Cell, ROWS_FOLDER, RowsHeader, Special, VALUES_FOLDER};
use crate::session::Text;

/// The most of one record that is held in memory. A larger one is streamed.
pub(super) const MAX_RECORD: u64 = 32 << 20;

pub(crate) struct Records<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) source: Source<'a>,
    /// The sessions that the source holds, the root first. What names none of them is the root's.
    pub(crate) members: Vec<Text>,
}

pub(super) enum Record<'a> {
    Row(Row<'a>),
    File(File<'a>),
}

pub(super) struct Row<'a> {
    pub(super) header: &'a RowsHeader,
    pub(super) cells: &'a [Cell<'a>],
    large: &'a LargeValues<'a>,
}

pub(super) struct File<'a> {
    /// As a bundle names it.
    pub(super) path: &'a Path,
    /// The match of a pattern that it is, or is in.
    pub(super) item: &'a Path,
    pub(super) bytes: u64,
    pub(super) content: &'a mut dyn Read,
}

/// Values with entries of their own, which come before the rows that they are in.
struct LargeValues<'a> {
    source: &'a Source<'a>,
    /// The size of each since the last rows, with its bytes for as long as there was room.
    passed: HashMap<PathBuf, (u64, Option<Vec<u8>>)>,
    held: u64,
}

type Visitor<'a> = &'a mut dyn FnMut(usize, Record) -> Result<()>;

impl Records<'_> {
    /// Visits each record, after its session's place in `members`. Rows whose JSON is not `wanted` are never parsed.
    pub(super) fn each(&self, wanted: &dyn Fn(&[u8]) -> bool, visit: Visitor) -> Result<()> {
        let mut large = LargeValues { source: &self.source, passed: HashMap::new(), held: 0 };
        self.source.each(&mut |entry| {
            let Entry { name: path, bytes, .. } = entry;
            if let Some(place) = entry.item {
                let item = &place.path.0;
                visit(self.owner_of_file(item), Record::File(File { path, item, bytes, content: entry.content }))
            } else if path.starts_with(VALUES_FOLDER) {
                large.note(entry)
            } else if path.starts_with(ROWS_FOLDER) {
                self.each_row(entry, &large, wanted, visit)?;
                large.passed.clear();
                large.held = 0;
                Ok(())
            } else {
                Ok(())
            }
        })
    }

    fn each_row(
        &self,
        entry: Entry,
        large: &LargeValues,
        wanted: &dyn Fn(&[u8]) -> bool,
        visit: Visitor,
    ) -> Result<()> {
        let mut lines = BufReader::new(entry.content).split(b'\n');
        let first = lines.next().transpose().io_context("read", entry.name)?.unwrap_or_default();
        let header: RowsHeader = serde_json::from_slice(&first).io_context("read", entry.name)?;
        if header.parent {
            return Ok(());
        }
        for line in lines {
            let line = line.io_context("read", entry.name)?;
            if !large.passed.is_empty() || wanted(&line) {
                let cells: Vec<Cell> = serde_json::from_slice(&line).io_context("read", entry.name)?;
                let row = Row { header: &header, cells: cells.get(1..).unwrap_or_default(), large };
                visit(self.owner_of_row(&row), Record::Row(row))?;
            }
        }
        Ok(())
    }

    fn member(&self, id: &[u8]) -> Option<usize> {
        self.members.iter().position(|member| member.as_bytes() == id)
    }

    fn owner_of_file(&self, item: &Path) -> usize {
        if self.members.len() == 1 {
            return 0;
        }
        let patterns = self.layout.files.iter().map(|line| &line.pattern);
        let matching = patterns.filter(|pattern| pattern.matches(item.as_os_str().as_encoded_bytes()));
        let names = matching.flat_map(|pattern| pattern.segments().iter().zip(item));
        let mut ids = names
            .filter(|(segment, _)| segment.key() == Some(ID_KEY))
            .flat_map(|(segment, name)| segment.values(name.as_encoded_bytes()));
        ids.find_map(|id| self.member(id)).unwrap_or(0)
    }

    /// A bundle does not record whose a row is. The layout's column says, or else the first that holds an id.
    fn owner_of_row(&self, row: &Row) -> usize {
        if self.members.len() == 1 {
            return 0;
        }
        let declared = self.layout.databases.iter().flat_map(|database| {
            let lines = database.tables.rows.iter().filter(|line| row.is_of(&line.table));
            let id = database.sessions.as_ref().filter(|table| row.is_of(table)).map(|_| &*database.id);
            id.into_iter().chain(lines.map(|line| &*line.column))
        });
        let named = declared.chain(["session_id"]).filter_map(|column| row.get(column));
        let member = |cell: &Cell| match cell {
            Cell::Text(id) => self.member(id.as_bytes()),
            Cell::Integer(id) => self.member(id.to_string().as_bytes()),
            _ => None,
        };
        named.chain(row.cells.iter().filter(|cell| matches!(cell, Cell::Text(_)))).find_map(member).unwrap_or(0)
    }
}

impl LargeValues<'_> {
    fn note(&mut self, Entry { name, bytes, content, .. }: Entry) -> Result<()> {
        let mut kept = None;
        if self.held + bytes <= MAX_RECORD {
            self.held += bytes;
            content.read_to_end(kept.insert(Vec::new())).io_context("read", name)?;
        }
        self.passed.insert(name.to_owned(), (bytes, kept));
        Ok(())
    }
}

/// The entry that holds a large value.
pub(super) fn entry_name<'c>(cell: &'c Cell) -> Option<&'c str> {
    match cell {
        Cell::Special(Special::TextEntry(name) | Special::BlobEntry(name)) => Some(name),
        _ => None,
    }
}

/// The bytes of a text or a blob that is in its row.
pub(super) fn bytes_of<'c>(cell: &'c Cell) -> Option<&'c [u8]> {
    match cell {
        Cell::Text(text) => Some(text.as_bytes()),
        Cell::Special(Special::Blob(bytes) | Special::TextBytes(bytes)) => Some(bytes),
        _ => None,
    }
}

impl Row<'_> {
    pub(super) fn is_of(&self, table: &str) -> bool {
        self.header.table.eq_ignore_ascii_case(table)
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = (&String, &Cell<'_>)> {
        self.header.columns.iter().zip(self.cells)
    }

    pub(super) fn get(&self, column: &str) -> Option<&Cell<'_>> {
        self.columns().find(|(name, _)| name.eq_ignore_ascii_case(column)).map(|(_, cell)| cell)
    }

    pub(super) fn large_size(&self, name: &str) -> u64 {
        self.large.passed.get(Path::new(name)).map_or(0, |(bytes, _)| *bytes)
    }

    pub(super) fn bytes(&self) -> u64 {
        let size = |cell: &Cell| match cell {
            Cell::Integer(number) => number.to_string().len() as u64,
            Cell::Real(number) => number.to_string().len() as u64,
            _ if let Some(name) = entry_name(cell) => self.large_size(name),
            _ => bytes_of(cell).map_or(0, |bytes| bytes.len() as u64),
        };
        self.cells.iter().map(size).sum()
    }

    /// Gives `read` a large value. One that there was no room for is streamed by a second pass over the source.
    pub(super) fn read_large(&self, name: &str, read: &mut dyn FnMut(&mut dyn Read) -> Result<()>) -> Result<()> {
        match self.large.passed.get(Path::new(name)) {
            Some((_, Some(bytes))) => read(&mut &bytes[..]),
            Some((_, None)) => {
                self.large.source.each(&mut |entry| if entry.name == name { read(entry.content) } else { Ok(()) })
            }
            None => Err(Error::Unreadable(format!("a row refers to `{name}`, which its bundle lacks"))),
        }
    }
}

impl<'a> File<'a> {
    /// Its name, less any `.zst`.
    pub(super) fn name(&self) -> &'a [u8] {
        let name = if self.is_compressed() { self.path.file_stem() } else { self.path.file_name() };
        name.unwrap_or_default().as_encoded_bytes()
    }

    fn is_compressed(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == "zst")
    }

    /// What it holds, decompressed.
    pub(super) fn text(self) -> io::Result<Box<dyn Read + 'a>> {
        Ok(if self.is_compressed() { Box::new(zstd::Decoder::new(self.content)?) } else { Box::new(self.content) })
    }
}
