//! The formatter. It moves only space, line breaks and semicolons, so comments and strings stay as they were written.

use super::token::{Kind, Token, tokenize};
use super::{Diagnostics, Reader, Source};

const INDENT: &str = "    ";

/// Formats any KDL text. A block that is on one line stays so, and the file keeps its kind of line ending.
pub fn format(source: &Source) -> Result<String, Diagnostics> {
    let diagnostics = Reader::new(source).finish();
    if diagnostics.has_errors() {
        return Err(diagnostics);
    }
    let tokens = tokenize(source.text());
    let crlf = tokens.iter().find(|token| token.kind == Kind::Newline).is_some_and(|token| token.text == "\r\n");
    let mut printer = Printer { newline: if crlf { "\r\n" } else { "\n" }, ..Printer::default() };
    for (index, token) in tokens.iter().enumerate() {
        printer.take(token, &tokens[index + 1..]);
    }
    Ok(if printer.text.is_empty() { printer.text } else { printer.text + printer.newline })
}

#[derive(Default)]
struct Printer<'a> {
    text: String,
    newline: &'a str,
    /// For each open block, whether it is on one line.
    blocks: Vec<bool>,
    last: Option<Kind>,
    /// Line breaks in the source since the last token was printed.
    breaks: usize,
    /// The width of the space before this token.
    gap: usize,
    /// Whether a line has begun that no `;` or line break has ended.
    in_line: bool,
    /// Whether a `;` or a `{` has ended a line, so that the next must be set apart.
    ended: bool,
    /// Whether the next line break falls inside a line.
    continued: bool,
}

impl Printer<'_> {
    fn take(&mut self, token: &Token<'_>, rest: &[Token<'_>]) {
        match token.kind {
            Kind::Space => {}
            Kind::Newline => {
                self.breaks += 1;
                self.in_line &= std::mem::take(&mut self.continued);
            }
            Kind::Semicolon => {
                // After a `\`, it takes an empty line to do the work of a `;`.
                self.breaks += usize::from(self.in_line && self.breaks > 0);
                self.ended |= std::mem::take(&mut self.in_line);
            }
            Kind::LineComment | Kind::BlockComment => self.print(token),
            Kind::Close => {
                let inline = self.blocks.pop().unwrap_or_default();
                self.breaks = usize::from(!inline);
                self.print(token);
                self.in_line = true;
                self.ended = false;
            }
            kind => {
                match (std::mem::take(&mut self.ended), self.blocks.last()) {
                    (true, Some(true)) => self.text.push(';'),
                    (true, Some(false) | None) => self.breaks = self.breaks.max(1),
                    _ => {}
                }
                self.print(token);
                self.in_line = kind != Kind::Open;
                self.continued = kind == Kind::Continuation;
                if kind == Kind::Open {
                    let inline = closes_on_its_line(rest);
                    self.blocks.push(inline);
                    self.ended = !inline;
                }
            }
        }
        self.gap = if token.kind == Kind::Space { token.text.chars().count() } else { 0 };
    }

    fn print(&mut self, token: &Token<'_>) {
        let space = match (self.last, token.kind) {
            (None, _) => String::new(),
            (last, _) if self.breaks > 0 => {
                let breaks = if last == Some(Kind::Open) { 1 } else { self.breaks.min(2) };
                let hanging = self.in_line && token.kind != Kind::Close;
                self.newline.repeat(breaks) + INDENT.repeat(self.blocks.len() + usize::from(hanging)).as_str()
            }
            // Comments that were lined up stay so.
            (_, Kind::LineComment) => " ".repeat(self.gap.max(1)),
            (_, Kind::BlockComment) => " ".to_owned(),
            (Some(Kind::Equals | Kind::Slashdash), _) | (_, Kind::Equals) | (Some(Kind::Open), Kind::Close) => {
                String::new()
            }
            _ => " ".to_owned(),
        };
        self.text += &space;
        self.text += token.text.trim_end();
        self.last = Some(token.kind);
        self.breaks = 0;
    }
}

/// Whether the block that `rest` is inside of ends before the line does.
fn closes_on_its_line(rest: &[Token<'_>]) -> bool {
    let mut depth = 1;
    rest.iter().take_while(|token| token.kind != Kind::Newline).any(|token| {
        depth += i32::from(token.kind == Kind::Open) - i32::from(token.kind == Kind::Close);
        depth == 0
    })
}
