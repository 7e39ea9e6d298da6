//! Columns that line up, and fit a width.

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::plain;
use super::style::{FAINT, PLAIN, paint};

const GAP: &str = "  ";
/// A column is cut no narrower than this; on a very narrow screen the lines overflow.
const NARROWEST: usize = 10;

/// An id moves out of the way before text is cut narrower than this.
const READABLE: usize = 24;

/// How a column is aligned, and how it gives way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    /// Never cut.
    Whole,
    /// Never cut, since it is there to be copied. Where it would crowd out the rest, it gets a line of its own.
    Id,
    /// Never cut, and aligned to the right.
    Number,
    /// Cut at the end.
    Text,
    /// Cut at the start.
    Path,
}

/// Text that is safe to print, and its style.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub(crate) fn styled(style: Style, text: impl AsRef<str>) -> Self {
        Self { text: plain(text.as_ref()).into_owned(), style }
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::styled(PLAIN, text)
    }
}

/// Rows of `N` cells. A column with nothing in it is left out.
pub(crate) struct Table<const N: usize> {
    columns: [Column; N],
    heading: Option<[Cell; N]>,
    rows: Vec<[Cell; N]>,
}

impl<const N: usize> Table<N> {
    pub(crate) fn new(columns: [Column; N]) -> Self {
        Self { columns, heading: None, rows: Vec::new() }
    }

    pub(crate) fn headed(columns: [(&str, Column); N]) -> Self {
        let heading = columns.map(|(name, _)| Cell::styled(FAINT, name));
        Self { heading: Some(heading), ..Self::new(columns.map(|(_, column)| column)) }
    }

    pub(crate) fn row(&mut self, cells: [Cell; N]) {
        self.rows.push(cells);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Its lines, the widest columns cut until all fit `width`. With no rows there are none.
    pub(crate) fn lines(&self, width: usize) -> Vec<String> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut natural: [usize; N] = std::array::from_fn(|index| self.natural_width(index));
        let id_below = self.crowding_id(natural, width);
        if let Some(index) = id_below {
            natural[index] = 0;
        }
        let widths = self.cut(natural, width);
        let mut lines: Vec<_> = self.heading.iter().map(|heading| self.line(heading, widths)).collect();
        for row in &self.rows {
            lines.push(self.line(row, widths));
            lines.extend(id_below.map(|index| format!("{GAP}{}", paint(row[index].style, &row[index].text))));
        }
        lines
    }

    /// What a column needs to be shown whole; 0 if its rows are all empty.
    fn natural_width(&self, index: usize) -> usize {
        let heading = self.heading.as_ref().map_or(0, |heading| heading[index].text.width());
        match self.rows.iter().map(|row| row[index].text.width()).max() {
            None | Some(0) => 0,
            Some(widest) => widest.max(heading),
        }
    }

    /// The column of ids, if it leaves another too narrow to read.
    fn crowding_id(&self, natural: [usize; N], room: usize) -> Option<usize> {
        let is_crowded = self.cut(natural, room).iter().zip(natural).any(|(cut, all)| *cut < all.min(READABLE));
        self.columns.iter().position(|column| *column == Column::Id).filter(|_| is_crowded)
    }

    fn line(&self, row: &[Cell; N], widths: [usize; N]) -> String {
        let cells =
            (0..N).filter(|index| widths[*index] > 0).map(|index| fit(&row[index], self.columns[index], widths[index]));
        cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    }

    /// Narrows the widest column that can be cut, one character at a time, until all fit `room`.
    fn cut(&self, mut widths: [usize; N], room: usize) -> [usize; N] {
        let can_be_cut = |index: &usize| matches!(self.columns[*index], Column::Text | Column::Path);
        for index in (0..N).filter(can_be_cut) {
            widths[index] = widths[index].min(room);
        }
        let total: usize = widths.iter().filter(|width| **width > 0).map(|width| width + GAP.len()).sum();
        for _ in room + GAP.len()..total {
            let widest =
                (0..N).filter(can_be_cut).filter(|index| widths[*index] > NARROWEST).max_by_key(|index| widths[*index]);
            let Some(widest) = widest else { break };
            widths[widest] -= 1;
        }
        widths
    }
}

fn fit(cell: &Cell, column: Column, width: usize) -> String {
    let text = match column {
        _ if cell.text.width() <= width => cell.text.clone(),
        Column::Path => shortened(cell.text.chars().rev(), width).chars().rev().collect(),
        _ => shortened(cell.text.chars(), width),
    };
    let padding = " ".repeat(width.saturating_sub(text.width()));
    let text = if text.is_empty() { text } else { paint(cell.style, text) };
    if column == Column::Number { [padding, text].concat() } else { [text, padding].concat() }
}

/// As many of the characters as fit `width` together with an ellipsis.
fn shortened(characters: impl Iterator<Item = char>, width: usize) -> String {
    /// Takes no room itself, and widens the character before it.
    const AS_EMOJI: char = '\u{fe0f}';
    let mut used = 1;
    let fitting = characters.take_while(|character| {
        used += if *character == AS_EMOJI { 1 } else { character.width().unwrap_or(0) };
        used <= width
    });
    fitting.chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::Column::{Number, Path, Text, Whole};
    use super::*;

    #[test]
    fn cuts_by_display_width_and_never_an_id() {
        let mut table = Table::new([Whole, Number, Text, Text, Path]);
        table.row(["ses_0123456789", "7", "", "日本語のとても長い題名です", "/srv/work/billing/api"].map(Cell::from));
        table.row(["ses_1", "12", "", "a\x1b[2J\nb", "/tmp"].map(Cell::from));
        assert_eq!(
            table.lines(46),
            ["ses_0123456789   7  日本語のと…   …billing/api", "ses_1           12  a [2J b       /tmp"]
        );
    }
}
