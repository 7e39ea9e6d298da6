//! Turns results into text for people. Whatever came from a store or a policy stays text.

use miette::{GraphicalReportHandler, GraphicalTheme};
use retain_engine::report::Report;

pub(crate) use self::escape::plain;
use self::screen::Screen;

pub(crate) mod audit;
pub(crate) mod auto_status;
pub(crate) mod conversation;
pub(crate) mod diff;
pub(crate) mod escape;
pub(crate) mod explanation;
pub(crate) mod findings;
pub(crate) mod html;
pub(crate) mod markdown;
pub(crate) mod next_step;
pub(crate) mod patch;
pub(crate) mod report;
pub(crate) mod review;
pub(crate) mod screen;
pub(crate) mod sentences;
pub(crate) mod sessions;
pub(crate) mod status;
pub(crate) mod style;
pub(crate) mod summary;
pub(crate) mod table;
pub(crate) mod test_results;
pub(crate) mod words;

/// Every finding, underlined in its source.
pub(crate) fn diagnostics(findings: &impl miette::Diagnostic) -> String {
    let mut text = String::new();
    // Wrapping could part a file's name from its line number.
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode()).with_wrap_lines(false);
    let _ = handler.render_report(&mut text, findings);
    // The escapes are miette's colours: a finding and its source have had their own masked.
    escape::plain_except(&text, &['\n', '\x1b']).into_owned()
}

/// A preview, or what a run did.
pub(crate) fn report(report: &Report) -> String {
    Screen::of(|screen| report::write(screen, report))
}
