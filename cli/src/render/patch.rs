//! The difference between two texts.

use std::time::Duration;

use anstyle::AnsiColor;
use similar::TextDiff;

use super::plain;
use super::screen::Screen;
use super::style::{FAINT, PLAIN, paint};

/// A unified diff, without file names.
pub(crate) fn unified(old: &str, new: &str) -> String {
    // Past the deadline the diff is still right, only longer.
    TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(old, new).unified_diff().to_string()
}

pub(crate) fn write(screen: &mut Screen, indent: usize, unified: &str) {
    for line in unified.lines() {
        let style = match line.as_bytes().first() {
            Some(b'+') => AnsiColor::Green.on_default(),
            Some(b'-') => AnsiColor::Red.on_default(),
            Some(b'@') => FAINT,
            _ => PLAIN,
        };
        screen.line(format!("{:indent$}{}", "", paint(style, plain(line))));
    }
}
