//! What a command prints, and its exit status, once it has a report.

use anyhow::Result;
use retain_engine::report::Report;

use crate::args::shared::{Format, StoreArgs};
use crate::console::exit::{Exit, report_store_errors, report_store_errors_unless_shown};
use crate::console::output::{print, print_json};
use crate::render;

/// Prints the report of a run on `stores`, with the way back, and says how the command ends.
pub(crate) fn print_outcome(report: &Report, format: Format, stores: &StoreArgs) -> Result<Exit> {
    match format {
        Format::Table => print(&render::next_step::outcome(report, &stores.flags()))?,
        Format::Json => print_json(report)?,
    }
    Ok(exit_for(report, format == Format::Table))
}

/// Repeats the errors of single stores on standard error, and says how the command ends.
/// `has_shown_errors` says that what was printed has them in words, as a table does.
pub(crate) fn exit_for(report: &Report, has_shown_errors: bool) -> Exit {
    let errors = report.stores.iter().filter_map(|store| Some((&*store.path, store.error.as_deref()?)));
    let exit = if has_shown_errors { report_store_errors_unless_shown(errors) } else { report_store_errors(errors) };
    if report.interrupted { Exit::Failed } else { exit }
}

/// Why a run that has a report did not succeed.
pub(crate) fn failure_reason(report: &Report) -> Option<String> {
    let errors = report.stores.iter().filter_map(|store| Some(format!("{}: {}", store.name, store.error.as_ref()?)));
    let stopped = report.interrupted.then(|| "the run was interrupted".to_owned());
    errors.chain(stopped).reduce(|all, next| format!("{all}; {next}"))
}
