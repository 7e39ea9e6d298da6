//! What is in a session: its records, read alike from the store and from a bundle, and the conversation that they hold.
//!
//! A `source` yields entries as a bundle holds them. `records` makes rows and files of those, which `decode` reads as
//! messages and `search` looks through.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use self::records::{Record, Records};
use crate::error::{IoContext, Result};

mod decode;
mod message;
pub(crate) mod records;
mod search;
pub(crate) mod source;
pub(crate) mod users;

pub use search::{Match, Needle};

/// One session, open to be read. Nothing is held in memory but the record at hand.
pub struct Conversation<'a> {
    pub(crate) records: Records<'a>,
    /// The session's place among those that the records are of.
    pub(crate) member: usize,
}

/// One thing that was said or done, or a piece of a very long one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// `user`, `assistant`, `system`, `tool`, `raw`, or the agent's own word. Untrusted text.
    pub role: String,
    /// What it is.
    pub kind: MessageKind,
    /// When it was written.
    pub time: Option<Timestamp>,
    /// Untrusted text.
    pub text: String,
    /// Whether this is more of the message before.
    pub continues: bool,
    /// The subagent that it is from, by the name of its file, if that has no id of its own. Untrusted text.
    pub subagent: Option<String>,
}

/// What a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MessageKind {
    /// What was said.
    Text,
    /// The model's reasoning.
    Thinking,
    /// A tool's name and arguments.
    Call,
    /// What a tool gave back.
    Output,
    /// A record as it is stored: torn, unknown to the layout, or too large to parse.
    Raw,
}

/// The rows of one table, or one file or folder, of a session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Share {
    /// The table's name, or the file's path.
    pub name: String,
    /// Its size.
    pub bytes: u64,
}

/// A record of a session as its agent wrote it.
pub enum Original<'a> {
    /// A line of JSON with `database`, `table` and `row`. A value is written as a bundle writes it.
    Row(&'a str),
    /// A file, or a value that a row refers to by this name. The name is untrusted.
    File(&'a Path, &'a mut dyn Read),
}

/// What an error of a visitor is said to be about.
const OUTPUT: &str = "the output";

impl Conversation<'_> {
    fn each_record(&self, visit: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
        self.records.each(&|_| true, &mut |owner, record| if owner == self.member { visit(record) } else { Ok(()) })
    }

    /// Visits its messages in order, and then those of its subagents that have no id. Where the layout does not say how
    /// to read them, each record is one.
    pub fn messages(&self, visit: &mut dyn FnMut(Message) -> io::Result<()>) -> Result<()> {
        let mut emit = |message| visit(message).io_context("write", OUTPUT);
        let mut decoder = decode::Decoder::new(self.records.layout, &self.records.members[self.member], &mut emit);
        self.each_record(&mut |record| decoder.read(record))?;
        if !decoder.finish_state()? {
            self.each_record(&mut |record| decoder.read(record))?;
        }
        if decoder.has_passed_subagents {
            self.each_record(&mut |record| decoder.read_subagent(record))?;
        }
        Ok(())
    }

    /// What takes its space, the largest first.
    pub fn shares(&self) -> Result<Vec<Share>> {
        let mut sizes = BTreeMap::<String, u64>::new();
        self.each_record(&mut |record| {
            let (name, bytes) = match record {
                Record::Row(row) => (format!("rows of {}", row.header.table), row.bytes()),
                Record::File(file) => (file.item.to_string_lossy().into_owned(), file.bytes),
            };
            *sizes.entry(name).or_default() += bytes;
            Ok(())
        })?;
        let mut shares: Vec<_> = sizes.into_iter().map(|(name, bytes)| Share { name, bytes }).collect();
        shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
        Ok(shares)
    }

    /// Visits its rows and files.
    pub fn originals(&self, visit: &mut dyn FnMut(Original) -> io::Result<()>) -> Result<()> {
        self.each_record(&mut |record| match record {
            Record::File(file) => visit(Original::File(file.path, file.content)).io_context("copy", file.path),
            Record::Row(row) => {
                for name in row.cells.iter().filter_map(records::entry_name) {
                    row.read_large(name, &mut |value| {
                        visit(Original::File(name.as_ref(), value)).io_context("copy", name)
                    })?;
                }
                let cells: BTreeMap<_, _> = row.columns().collect();
                let line = json!({"database": row.header.database, "table": row.header.table, "row": cells});
                visit(Original::Row(&line.to_string())).io_context("write", OUTPUT)
            }
        })
    }
}
