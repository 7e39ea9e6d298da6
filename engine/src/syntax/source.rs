//! A named text, and places in it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

/// The text of a file, and what messages call it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    name: String,
    text: Arc<str>,
    /// Where the text comes from, if it was joined from several files.
    joined: Option<Arc<Joined>>,
}

#[derive(Debug, PartialEq, Eq)]
struct Joined {
    /// The file that imports the others.
    own: Source,
    pieces: Vec<Piece>,
}

/// The text of `file` at `span`, which is at the byte `at` of the joined text.
#[derive(Debug, PartialEq, Eq)]
struct Piece {
    at: usize,
    file: Source,
    span: Span,
}

/// Builds one text from pieces of several files.
#[derive(Default)]
pub(crate) struct Joiner {
    text: String,
    pieces: Vec<Piece>,
}

impl Joiner {
    pub(crate) fn copy(&mut self, file: &Source, span: Span) {
        self.pieces.push(Piece { at: self.text.len(), file: file.clone(), span });
        self.text += file.slice(span);
    }

    /// Adds text that is in no file.
    pub(crate) fn glue(&mut self, text: &str) {
        self.text += text;
    }

    /// The joined text, under the name of `own`.
    pub(crate) fn finish(self, own: &Source) -> Source {
        let joined = Joined { own: own.clone(), pieces: self.pieces };
        Source { name: own.name.clone(), text: self.text.into(), joined: Some(joined.into()) }
    }
}

/// A range of bytes in a [`Source`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Span {
    /// The first byte.
    pub start: usize,
    /// The byte after the last.
    pub end: usize,
}

/// A place as an editor counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Position {
    /// The line, from 1.
    pub line: usize,
    /// The character in that line, from 1.
    pub column: usize,
}

impl Source {
    /// Names a text.
    pub fn new(name: impl Into<String>, text: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), text: text.into(), joined: None }
    }

    /// The file itself, without what it imports.
    pub fn own(&self) -> &Self {
        self.joined.as_ref().map_or(self, |joined| &joined.own)
    }

    /// Each file that it imports, directly or not.
    pub fn imported(&self) -> impl Iterator<Item = &Self> {
        let pieces = self.joined.iter().flat_map(|joined| &joined.pieces);
        // A file's last piece is the one that reaches its end.
        pieces
            .filter(|piece| piece.span.end == piece.file.text.len())
            .map(|piece| &piece.file)
            .filter(|file| file.name != self.name)
    }

    /// The file in which `span` was written, and the span in that file. An empty span at 0 stands for the whole.
    pub fn origin(&self, span: Span) -> (&Self, Span) {
        let pieces = self.joined.as_ref().filter(|_| span != Span::default()).map_or(&[][..], |joined| &joined.pieces);
        let Some(piece) = pieces[..pieces.partition_point(|piece| piece.at <= span.start)].last() else {
            return (self.own(), span);
        };
        let place = |offset: usize| (piece.span.start + offset - piece.at).min(piece.span.end);
        (&piece.file, Span::new(place(span.start), place(span.end)))
    }

    /// Whether `span` was written in an imported file.
    pub(crate) fn is_imported(&self, span: Span) -> bool {
        self.origin(span).0.name != self.name
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The whole text.
    pub fn text(&self) -> &Arc<str> {
        &self.text
    }

    /// The text at `span`; empty if the span is not in this source.
    pub fn slice(&self, span: Span) -> &str {
        self.text.get(span.start..span.end).unwrap_or_default()
    }

    /// The line and column of a byte.
    pub fn position(&self, offset: usize) -> Position {
        let before = self.text[..self.text.floor_char_boundary(offset)].trim_start_matches('\u{feff}');
        let (earlier, last) = before.split_at(before.rfind('\n').map_or(0, |newline| newline + 1));
        Position { line: memchr::memchr_iter(b'\n', earlier.as_bytes()).count() + 1, column: last.chars().count() + 1 }
    }
}

impl Span {
    /// The bytes from `start` up to `end`.
    pub fn new(start: usize, end: usize) -> Self {
        Self { start, end }
    }

    /// From the start of this span to the end of `last`.
    pub fn through(self, last: Self) -> Self {
        Self::new(self.start, last.end)
    }
}
