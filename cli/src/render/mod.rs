//! Turns results into text for people. Whatever came from a store or a policy stays text.

use std::borrow::Cow;

use miette::{GraphicalReportHandler, GraphicalTheme};
use retain_engine::report::Report;
use retain_engine::syntax::Diagnostics;

pub(crate) mod digest;
pub(crate) mod html;
pub(crate) mod markdown;
pub(crate) mod page;
pub(crate) mod style;
pub(crate) mod table;
pub(crate) mod words;

/// Text with nothing in it that could drive a terminal or reorder a line.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.contains(is_unsafe) { text.replace(is_unsafe, " ").into() } else { text.into() }
}

/// Every finding, underlined in its source.
pub(crate) fn diagnostics(findings: &Diagnostics) -> String {
    let mut text = String::new();
    let _ = GraphicalReportHandler::new_themed(GraphicalTheme::unicode()).render_report(&mut text, findings);
    text
}

/// A preview, or what a run did.
pub(crate) fn report(report: &Report) -> String {
    let totals = report.totals;
    format!(
        "{} archived, {} trashed, {} deleted, {} kept\n",
        totals.archived, totals.trashed, totals.deleted, totals.kept
    )
}
