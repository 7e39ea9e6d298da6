//! A report with the command that follows it: the one that carries out a plan, or that undoes a run.

use std::path::Path;

use retain_engine::WarningCode;
use retain_engine::report::Report;

use super::report;
use super::screen::Screen;
use super::style::PLAIN;
use super::summary::Summary;
use super::words::shell_path;

const UNCHANGED: &str = "Nothing has been changed.";

/// A preview, and the command that applies it. `file` is its policy, or the saved plan.
pub(crate) fn preview(report: &Report, file: &Path) -> String {
    Screen::of(|screen| {
        report::write(screen, report);
        screen.gap();
        if report.forecast {
            screen.paragraph(
                0,
                PLAIN,
                "This forecast assumes that no session is used before that time. It cannot be applied.",
            );
        } else if report.has_warning(WarningCode::HoldDropped) {
            let remedy = "A hold that is missing from this policy is still in force, so `apply` will refuse to run. \
                          Restore the hold to the file. To end it, leave it there with an `until` date in the past.";
            screen.paragraph(0, PLAIN, &format!("{UNCHANGED} {remedy}"));
        } else if Summary::of(report).has_changes() {
            suggest_apply(screen, report, file);
        }
    })
}

fn suggest_apply(screen: &mut Screen, report: &Report, file: &Path) {
    let mut sentences = vec![UNCHANGED];
    if report.has_warning(WarningCode::Shared) {
        sentences.push(
            "If retain cannot revoke the link of a shared session, `apply` refuses to run. Revoke it by hand first, or \
             add `--force` to leave the shared copy online.",
        );
    }
    let is_over_limit = report.stores.iter().any(|store| store.over_limit.is_some());
    sentences.push(if is_over_limit {
        "To apply this plan, say yes at the prompt or add `--yes --over-limit`"
    } else {
        "To apply this plan"
    });
    screen.suggest(&sentences.join(" "), &format!("retain apply {}", shell_path(file)));
}

/// What a run did, and the way back. `flags` lead another command to the same stores.
pub(crate) fn outcome(report: &Report, flags: &str) -> String {
    Screen::of(|screen| {
        report::write(screen, report);
        screen.gap();
        let run = report.run.as_deref().unwrap_or_default();
        let totals = report.totals;
        if totals.trashed > 0 {
            screen.suggest("To bring back what was trashed", &format!("retain restore --run {run}{flags}"));
        }
        if totals.archived > 0 {
            screen.suggest("To bring back what was archived", &format!("retain unarchive --run {run}{flags}"));
        }
        if totals.trashed + totals.archived == 0 && totals.deleted + totals.purged > 0 {
            screen.suggest("To see the record of this run", &format!("retain log {run}{flags}"));
        }
    })
}
