//! Turns results into text for people. Whatever came from a store or a policy stays text.

use std::borrow::Cow;
use std::path::Path;

use miette::{GraphicalReportHandler, GraphicalTheme};
use retain_engine::report::Report;

use self::page::Page;
use self::style::PLAIN;
use self::words::shell_word;

pub(crate) mod changes;
pub(crate) mod digest;
pub(crate) mod explanation;
pub(crate) mod findings;
pub(crate) mod html;
pub(crate) mod markdown;
pub(crate) mod page;
pub(crate) mod patch;
pub(crate) mod report;
pub(crate) mod status;
pub(crate) mod style;
pub(crate) mod suites;
pub(crate) mod table;
pub(crate) mod words;

/// Text with nothing in it that could drive a terminal or reorder a line.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.contains(is_unsafe) { text.replace(is_unsafe, " ").into() } else { text.into() }
}

/// Every finding, underlined in its source.
pub(crate) fn diagnostics(findings: &impl miette::Diagnostic) -> String {
    let mut text = String::new();
    // Wrapping could part a file's name from its line number.
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode()).with_wrap_lines(false);
    let _ = handler.render_report(&mut text, findings);
    text
}

/// A preview, or what a run did.
pub(crate) fn report(report: &Report) -> String {
    Page::of(|page| report::write(page, report))
}

/// A preview, and how to carry it out. `file` is its policy, or the saved plan.
pub(crate) fn preview(report: &Report, file: &Path) -> String {
    Page::of(|page| {
        report::write(page, report);
        page.gap();
        if report.forecast {
            page.paragraph(0, PLAIN, "A forecast supposes that no session is used until then. It cannot be applied.");
        } else if report.has_work() {
            let purpose = if report.stores.iter().any(|store| store.over_limit.is_some()) {
                "Nothing has been changed. To do it, say yes at the prompt or add `--yes --over-limit`"
            } else {
                "Nothing has been changed. To do it"
            };
            page.suggest(purpose, &format!("retain apply {}", shell_word(&file.to_string_lossy())));
        }
    })
}

/// What a run did, and the way back. `flags` lead another command to the same stores.
pub(crate) fn outcome(report: &Report, flags: &str) -> String {
    Page::of(|page| {
        report::write(page, report);
        page.gap();
        let run = report.run.as_deref().unwrap_or_default();
        let totals = report.totals;
        if totals.trashed > 0 {
            page.suggest("To bring back what was trashed", &format!("retain restore --run {run}{flags}"));
        }
        if totals.archived > 0 {
            page.suggest("To bring back what was archived", &format!("retain unarchive --run {run}{flags}"));
        }
        if totals.trashed + totals.archived == 0 && totals.deleted + totals.purged > 0 {
            page.suggest("To see the receipt", &format!("retain log {run}{flags}"));
        }
    })
}
