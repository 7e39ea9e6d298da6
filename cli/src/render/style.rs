//! The few colours in use. Nothing is said by colour alone.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use retain_engine::policy::Action;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const ERROR: Style = AnsiColor::Red.on_default().bold();
/// Something to type.
pub(crate) const COMMAND: Style = AnsiColor::Cyan.on_default().bold();

/// The harder an action is to undo, the warmer its colour.
pub(crate) fn of_action(action: Action) -> Style {
    match action {
        Action::Keep => GOOD,
        Action::Archive => AnsiColor::Cyan.on_default(),
        Action::Trash => AnsiColor::Yellow.on_default(),
        Action::Delete => AnsiColor::Red.on_default(),
    }
}

pub(crate) fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}
