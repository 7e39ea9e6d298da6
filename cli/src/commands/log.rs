//! `retain log`

use anyhow::{Result, bail};
use clap::builder::RangedU64ValueParser;
use retain_engine::report::REPORT_FORMAT;
use retain_engine::{Receipt, job};
use serde::Serialize;

use crate::args::shared::{FormatArg, StoreArgs};
use crate::console::exit::{Exit, report_store_errors};
use crate::render::report;
use crate::render::screen::Screen;
use crate::render::sentences::backdated;
use crate::render::style::{FAINT, PLAIN, STRONG, WARNING};
use crate::render::summary::changes;
use crate::render::table::Column::{Text, Whole};
use crate::render::table::Table;
use crate::render::words::{date, minute};
use crate::run::context::Context;

/// List the runs so far, or show the record of one.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A run's id, or the start of it.
    run: Option<String>,
    /// Only this many runs, the newest first.
    #[arg(long, value_name = "N", default_value = "20", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    last: usize,
    #[command(flatten)]
    stores: StoreArgs,
    #[command(flatten)]
    output: FormatArg,
}

#[derive(Serialize)]
struct Log {
    format: u32,
    runs: Vec<Receipt>,
}

pub(super) fn run(args: Args, Context { host, .. }: &Context) -> Result<Exit> {
    let job::Log { runs, errors } = args.stores.job(host)?.log(args.run.as_deref().unwrap_or_default(), args.last)?;
    if let Some(run) = args.run.as_ref().filter(|_| runs.is_empty() && errors.is_empty()) {
        bail!("there is no run `{run}` in these stores; `retain log{}` lists the runs", args.stores.flags());
    }
    let log = Log { format: REPORT_FORMAT, runs };
    args.output.show(&log, |screen| match &log.runs[..] {
        [] if !errors.is_empty() => {}
        [] => screen.paragraph(0, PLAIN, "There has been no run in these stores."),
        [receipt] if args.run.is_some() => show(screen, receipt),
        runs => list(screen, runs, &args),
    })?;
    Ok(report_store_errors(errors.iter().map(|(store, error)| (&**store, &**error))))
}

fn list(screen: &mut Screen, runs: &[Receipt], args: &Args) {
    // A run's id begins with its date and time.
    let mut table = Table::headed([("RUN", Whole), ("COMMAND", Whole), ("RESULT", Text)]);
    for Receipt { provenance, report } in runs {
        let trouble = match report {
            _ if report.failed() => "errors; ",
            _ if report.interrupted => "stopped early; ",
            _ if report.has_pending_erasure() => "erasure not finished; ",
            _ => "",
        };
        let as_of = backdated(report, provenance).map(|now| format!("as of {}: ", date(now))).unwrap_or_default();
        let result = format!("{as_of}{trouble}{}", changes(report));
        table.row([report.run.as_deref().unwrap_or_default(), &provenance.command, &result].map(Into::into));
    }
    screen.table(0, &table);
    if runs.len() == args.last {
        screen.paragraph(0, FAINT, "`--last N` lists more runs.");
    }
    screen.gap();
    screen.suggest("To see one in full", &format!("retain log RUN{}", args.stores.flags()));
}

fn show(screen: &mut Screen, Receipt { provenance, report }: &Receipt) {
    screen.labelled(0, STRONG, "Run", report.run.as_deref().unwrap_or_default());
    screen.labelled(0, STRONG, "Started", &minute(provenance.started));
    if let Some(now) = backdated(report, provenance) {
        let effect = "Sessions that fell due after that time were kept.";
        screen.labelled(0, WARNING, "As of", &format!("{}, set with `--now`. {effect}", minute(now)));
    }
    screen.labelled(0, STRONG, "Command", &format!("{}, by retain {}", provenance.command, provenance.version));
    screen.labelled(0, STRONG, "Host", &provenance.host);
    if let Some(policy) = &provenance.policy {
        screen.labelled(0, STRONG, "Policy", &screen.path(policy));
        screen.labelled(0, STRONG, "Policy hash", &provenance.policy_hash);
    }
    report::write(screen, report);
    screen.gap();
    screen.paragraph(0, FAINT, "`--format json` has every session's id, action and reason.");
}
