//! A screenful of text in the making.

use std::path::{Path, PathBuf};

use anstyle::Style;
use textwrap::{Options, WordSeparator, WordSplitter};

use super::plain;
use super::style::{COMMAND, paint};
use super::table::Table;

const PIPED_WIDTH: usize = 100;

/// The columns that text may use: `COLUMNS`, or else the terminal's.
pub(crate) fn width() -> usize {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()).filter(|columns| *columns > 0);
    asked.or_else(|| terminal_size::terminal_size().map(|(width, _)| width.0.into())).unwrap_or(PIPED_WIDTH).max(40)
}

/// Lines for a terminal. Every method but [`Page::line`] makes its text safe to print.
pub(crate) struct Page {
    text: String,
    width: usize,
    /// A folder, and what stands for it in paths.
    base: Option<(PathBuf, &'static str)>,
}

impl Page {
    /// An empty page as wide as the screen, on which the home directory is `~`.
    pub(crate) fn new() -> Self {
        let home = std::env::var_os("HOME").map(PathBuf::from).filter(|home| home.parent().is_some());
        Self { text: String::new(), width: width(), base: home.map(|home| (home, "~")) }
    }

    /// A page on which `folder` is `name`.
    pub(crate) fn within(folder: &Path, name: &'static str) -> Self {
        Self { base: Some((folder.to_owned(), name)), ..Self::new() }
    }

    /// A path, as short as it can be written.
    pub(crate) fn path(&self, path: &str) -> String {
        let short = self.base.as_ref().and_then(|(base, name)| Some((name, Path::new(path).strip_prefix(base).ok()?)));
        short.map_or_else(|| path.into(), |(name, rest)| format!("{name}/{}", rest.display()))
    }

    /// A line as it is: whatever in it came from a store must have been through [`plain`].
    pub(crate) fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend([line.as_ref(), "\n"]);
    }

    /// One empty line between what has come and what follows.
    pub(crate) fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Text wrapped at spaces only, so that paths and ids stay whole.
    pub(crate) fn paragraph(&mut self, indent: usize, style: Style, text: &str) {
        let margin = " ".repeat(indent);
        for line in wrap(&plain(text), self.width - indent, "", "") {
            self.line(format!("{margin}{}", paint(style, line)));
        }
    }

    /// `label: text`, wrapped, with the later lines indented.
    pub(crate) fn labelled(&mut self, indent: usize, style: Style, label: &str, text: &str) {
        let margin = " ".repeat(indent);
        let first = format!("{margin}{} ", paint(style, format!("{}:", plain(label))));
        wrap(&plain(text), self.width, &first, &format!("{margin}  ")).into_iter().for_each(|line| self.line(line));
    }

    /// What to do next, and on a line of its own the command to copy.
    pub(crate) fn suggest(&mut self, purpose: &str, command: &str) {
        self.paragraph(0, Style::new(), &format!("{purpose}:"));
        self.line(format!("  {}", paint(COMMAND, plain(command))));
    }

    pub(crate) fn table<const N: usize>(&mut self, indent: usize, table: &Table<N>) {
        table.lines(self.width - indent).for_each(|line| self.line(format!("{:indent$}{line}", "")));
    }

    /// The text, with its colours; [`crate::context::print`] takes them out where they are not wanted.
    pub(crate) fn finish(mut self) -> String {
        if self.text.ends_with("\n\n") {
            self.text.pop();
        }
        self.text
    }
}

fn wrap(text: &str, width: usize, first: &str, later: &str) -> Vec<String> {
    let options = Options::new(width)
        .initial_indent(first)
        .subsequent_indent(later)
        .break_words(false)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit);
    textwrap::wrap(text, options).into_iter().map(Into::into).collect()
}
