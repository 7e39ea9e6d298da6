//! `messages` blocks: how the records of a file, or the rows of a table, read as a conversation.

use super::{JsonPath, Pattern};
use crate::syntax::{Code, Entry, Line};

/// `messages "PATTERN" each="PATH" subagents="PATTERN" { … }`
#[derive(Clone, Debug, PartialEq)]
pub struct FileMessages {
    /// The files, by their names, in which `{id}` is the session's own. One that ends in `.zst` is read as what it holds.
    pub name: Pattern,
    /// The names of files that read the same way, and hold subagents that have no id of their own.
    pub subagents: Option<Pattern>,
    /// Where the records are in a file that is one JSON document. Without it, each line is a record.
    pub each: Option<JsonPath>,
    /// What a record says.
    pub shape: RecordShape,
}

/// `messages "TABLE" join="TABLE" on="COLUMN" each="PATH" last="PATH" { … }`, in a `database`
#[derive(Clone, Debug, PartialEq)]
pub struct RowMessages {
    /// The table, each row of which is a record with a key for each column.
    pub table: String,
    /// A parent table, and the column that holds its `id`. A record has that row under the table's name.
    pub join: Option<(String, String)>,
    /// Where each row holds the whole conversation so far.
    pub state: Option<SavedState>,
    /// What a record says.
    pub shape: RecordShape,
}

/// `each=` and `last=` on the `messages` of a table.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedState {
    /// Only the last row in which this leads to something is read.
    pub last: JsonPath,
    /// Where the records are in that row.
    pub each: JsonPath,
}

/// The lines of a `messages` block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordShape {
    /// `role "PATH"…`: the first that leads to text counts.
    pub role: Vec<JsonPath>,
    /// `user=`, `assistant=` and `system=` on `role`: each word of the agent's, with the usual one.
    pub role_names: Vec<(String, &'static str)>,
    /// `time "PATH"…`: ISO 8601 text, or Unix seconds or milliseconds.
    pub time: Vec<JsonPath>,
    /// What can be in a record, in the order of the lines.
    pub contents: Vec<(JsonPath, Content)>,
}

/// What a path leads to.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// `text "PATH"…`: what was said.
    Text,
    /// `thinking "PATH"…`: the model's reasoning.
    Thinking,
    /// `call "PATH"… name="PATH" input="PATH"`: a call of a tool.
    Call {
        /// From the call to the tool's name; `name` by default.
        name: JsonPath,
        /// From the call to its arguments; `input` by default.
        input: JsonPath,
    },
    /// `output "PATH"…`: what a tool gave back.
    Output,
    /// `skip "PATH"…`: bookkeeping, which is known to be no part of the conversation.
    Skip,
}

impl FileMessages {
    /// Whether the file of this `name` has the messages of the session `id` itself.
    pub(crate) fn reads(&self, name: &[u8], id: &str) -> bool {
        is_named(&self.name, name, id)
    }

    /// Whether the file of this `name` has the messages of a subagent of the session `id`.
    pub(crate) fn reads_subagent(&self, name: &[u8], id: &str) -> bool {
        self.subagents.as_ref().is_some_and(|pattern| is_named(pattern, name, id))
    }

    pub(super) fn read(line: &mut Line<'_>) -> Option<Self> {
        let entry = line.argument("a file's name", r#"messages "*.jsonl" { text "content"; }"#);
        let name = entry.and_then(file_name);
        let subagents = line.property("subagents").and_then(file_name);
        let each = line.property("each").and_then(path);
        let shape = RecordShape::read(line);
        Some(Self { name: name?, subagents, each, shape })
    }
}

/// An id has escapes for bytes that are not UTF-8.
fn is_named(pattern: &Pattern, name: &[u8], id: &str) -> bool {
    let is_own = |value: &[u8]| value == id.as_bytes() || value.escape_ascii().eq(id.bytes());
    let segment = &pattern.segments()[0];
    if segment.key().is_some() { segment.values(name).any(is_own) } else { segment.matches(name) }
}

fn file_name(entry: Entry<'_>) -> Option<Pattern> {
    match entry.text()?.parse::<Pattern>() {
        Ok(name) if name.segments().len() == 1 && name.keys().all(|key| key == super::ID_KEY) => Some(name),
        _ => entry.refuse(Code::InvalidPattern, "this is not the name of a file", |finding| {
            finding.help("leave the folders out, as in `{id}.jsonl` or `*.json`")
        }),
    }
}

impl RowMessages {
    pub(super) fn read(line: &mut Line<'_>) -> Option<Self> {
        let usage = r#"messages "part" join="message" on="message_id" { text "body"; }"#;
        let table = line.argument("a table", usage).and_then(Entry::string);
        let (parent, column) = (line.text("join"), line.text("on"));
        if parent.is_some() != column.is_some() {
            line.lacks("`join=` and `on=` together", usage);
        }
        let (last, each) = (line.property("last"), line.property("each"));
        if last.is_some() != each.is_some() {
            line.lacks("`last=` and `each=` together", r#"messages "step" last="state" each="state.messages[]" { … }"#);
        }
        let state = last.and_then(path).zip(each.and_then(path)).map(|(last, each)| SavedState { last, each });
        let shape = RecordShape::read(line);
        Some(Self { table: table?, join: parent.zip(column), state, shape })
    }
}

impl RecordShape {
    fn read(line: &mut Line<'_>) -> Self {
        let mut shape = Self::default();
        line.lines(&["role", "time", "text", "thinking", "call", "output", "skip"], |line| {
            let usage = format!(r#"{} "message.content""#, line.name);
            let paths: Vec<_> = line.arguments("a path", &usage).into_iter().filter_map(path).collect();
            let content = match line.name {
                "role" => return shape.read_role(line, paths),
                "time" => return shape.time.extend(paths),
                "text" => Content::Text,
                "thinking" => Content::Thinking,
                "call" => Content::Call { name: path_or_key(line, "name"), input: path_or_key(line, "input") },
                "output" => Content::Output,
                _ => Content::Skip,
            };
            shape.contents.extend(paths.into_iter().map(|path| (path, content.clone())));
        });
        if line.is_leaf() {
            line.lacks("a block", r#"{ role "role"; text "content"; }"#);
        }
        shape
    }

    fn read_role(&mut self, line: &mut Line<'_>, paths: Vec<JsonPath>) {
        self.role.extend(paths);
        for usual in ["user", "assistant", "system"] {
            let words = line.text(usual).unwrap_or_default();
            self.role_names.extend(words.split_whitespace().map(|word| (word.to_owned(), usual)));
        }
    }
}

pub(super) fn path(entry: Entry<'_>) -> Option<JsonPath> {
    match entry.text()?.parse() {
        Ok(path) => Some(path),
        Err(help) => entry.refuse(Code::InvalidValue, "this is not a path into JSON", |finding| finding.help(help)),
    }
}

/// A property that is a path, and by default the key of its own name.
fn path_or_key(line: &mut Line<'_>, name: &'static str) -> JsonPath {
    line.property(name).and_then(path).unwrap_or_else(|| name.parse().expect("a word is a path"))
}
