//! Builds the text that a command prints at a terminal: wrapped, styled and safe to print.

use std::path::{Path, PathBuf};

use anstyle::Style;
use textwrap::core::display_width;
use textwrap::{Options, WordSeparator, WordSplitter};

use super::plain;
use super::style::{COMMAND, FAINT, STRONG, paint};
use super::table::{Cell, Column, Table};

/// The width of tables where there is no screen. Sentences are then not wrapped at all, which suits a log.
const PIPED_WIDTH: usize = 120;
const NARROWEST_SCREEN: usize = 40;

/// The columns that text may use: `COLUMNS`, or else the terminal's.
fn screen_width() -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse::<usize>().ok());
    let measured = || terminal_size::terminal_size().map(|(width, _)| usize::from(width.0));
    Some(asked.filter(|columns| *columns > 0).or_else(measured)?.max(NARROWEST_SCREEN))
}

/// Lines for a terminal. Text is made safe to print, except where a method takes it "as it is".
pub(crate) struct Screen {
    text: String,
    width: Option<usize>,
    /// A folder, and what stands for it in paths.
    base: Option<(PathBuf, &'static str)>,
}

impl Screen {
    /// An empty screen as wide as the terminal, on which the home directory is `~`.
    pub(crate) fn new() -> Self {
        let home = std::env::var_os("HOME").map(PathBuf::from).filter(|home| home.parent().is_some());
        Self { text: String::new(), width: screen_width(), base: home.map(|home| (home, "~")) }
    }

    /// The text of a new screen, once `write` has filled it.
    pub(crate) fn of(write: impl FnOnce(&mut Self)) -> String {
        let mut screen = Self::new();
        write(&mut screen);
        screen.finish()
    }

    /// A screen on which `folder` is `name`.
    pub(crate) fn within(folder: &Path, name: &'static str) -> Self {
        Self { base: Some((folder.to_owned(), name)), ..Self::new() }
    }

    /// A path, as short as it can be written.
    pub(crate) fn path(&self, path: &str) -> String {
        let Some((base, name)) = &self.base else { return path.into() };
        match Path::new(path).strip_prefix(base) {
            Ok(rest) => format!("{name}/{}", rest.display()).trim_end_matches('/').into(),
            Err(_) => path.into(),
        }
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

    /// The start of a section: a name, and where that thing is.
    pub(crate) fn heading(&mut self, name: &str, path: &str) {
        let mut table = Table::new([Column::Whole, Column::Path]);
        table.row([Cell::styled(STRONG, name), Cell::styled(FAINT, path)]);
        self.table(0, &table);
    }

    /// Text wrapped at spaces only, so that paths and ids stay whole.
    pub(crate) fn paragraph(&mut self, indent: usize, style: Style, text: &str) {
        let margin = " ".repeat(indent);
        for line in wrap(text, self.width.map(|width| width - indent), "", "") {
            self.line(format!("{margin}{}", paint(style, line)));
        }
    }

    /// `label: text`, wrapped, with the later lines indented.
    pub(crate) fn labelled(&mut self, indent: usize, style: Style, label: &str, text: &str) {
        let margin = " ".repeat(indent);
        let first = format!("{margin}{} ", paint(style, format!("{}:", plain(label))));
        // A log keeps whole paths, since its reader may have another home.
        let text = match self.base.as_ref().filter(|_| self.width.is_some()) {
            Some((base, name)) => text.replace(&format!("`{}/", base.display()), &format!("`{name}/")),
            None => text.to_owned(),
        };
        for line in wrap(&text, self.width, &first, &format!("{margin}  ")) {
            self.line(line);
        }
    }

    pub(crate) fn notes(&mut self, notes: &[String]) {
        for note in notes {
            self.labelled(0, FAINT, "note", note);
        }
    }

    /// `lead` as it is, then a list wrapped in the room beside it. An item that fits a line is not split.
    pub(crate) fn hanging(&mut self, lead: &str, items: &[impl AsRef<str>]) {
        const GLUE: &str = "\u{a0}";
        let margin = " ".repeat(display_width(lead));
        let fits = |item: &str| self.width.is_some_and(|width| margin.len() + display_width(item) < width);
        let glued = |item: &str| if fits(item) { item.replace(' ', GLUE) } else { item.to_owned() };
        let text = items.iter().map(|item| glued(item.as_ref())).collect::<Vec<_>>().join(", ");
        for line in wrap(&text, self.width, lead, &margin) {
            self.line(line.replace(GLUE, " "));
        }
    }

    /// What to do next, and on a line of its own the command to copy.
    pub(crate) fn suggest(&mut self, purpose: &str, command: &str) {
        self.paragraph(0, Style::new(), &format!("{purpose}:"));
        self.line(format!("  {}", paint(COMMAND, plain(command))));
    }

    pub(crate) fn table<const N: usize>(&mut self, indent: usize, table: &Table<N>) {
        for line in table.lines(self.width.unwrap_or(PIPED_WIDTH) - indent) {
            self.line(format!("{:indent$}{line}", ""));
        }
    }

    /// The text, with its colours; [`crate::console::output::print`] takes them out where they are not wanted.
    pub(crate) fn finish(mut self) -> String {
        if self.text.ends_with("\n\n") {
            self.text.pop();
        }
        self.text
    }
}

fn wrap(text: &str, width: Option<usize>, first: &str, later: &str) -> Vec<String> {
    let options = Options::new(width.unwrap_or(u32::MAX as usize))
        .initial_indent(first)
        .subsequent_indent(later)
        .break_words(false)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit);
    textwrap::wrap(&plain(text), options).into_iter().map(Into::into).collect()
}
