//! `retain log`

use std::io::{self, Write};
use std::iter::Peekable;

use anyhow::{Result, bail};
use clap::builder::RangedU64ValueParser;
use retain_engine::Receipt;
use retain_engine::report::REPORT_FORMAT;

use crate::args::shared::{Format, FormatArg, StoreArgs};
use crate::console::exit::{Exit, report_store_errors};
use crate::console::output::{print, print_with};
use crate::render::escape::write_json;
use crate::render::report;
use crate::render::screen::Screen;
use crate::render::sentences::backdated;
use crate::render::style::{FAINT, STRONG, WARNING};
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

/// A receipt can be large, so only one is in memory at a time.
pub(super) fn run(args: Args, Context { host, .. }: &Context) -> Result<Exit> {
    let (job, mut errors) = (args.stores.job(host)?, Vec::new());
    let runs = job.runs(args.run.as_deref().unwrap_or_default(), |store, error| errors.push((store, error)))?;
    let mut runs = runs.take(args.last).peekable();
    if runs.peek().is_some() {
        match args.output.format {
            Format::Json => print_with(|out| write_runs(out, runs)),
            Format::Table => print(&Screen::of(|screen| show_or_list(screen, runs, &args))),
        }?;
    } else {
        drop(runs);
        if let Some(run) = args.run.as_ref().filter(|_| errors.is_empty()) {
            bail!("there is no run `{run}` in these stores; `retain log{}` lists the runs", args.stores.flags());
        }
        match args.output.format {
            Format::Json => print_with(|out| write_runs(out, std::iter::empty()))?,
            Format::Table if errors.is_empty() => print("There has been no run in these stores.\n")?,
            Format::Table => {}
        }
    }
    Ok(report_store_errors(errors.iter().map(|(store, error)| (&**store, &**error))))
}

fn write_runs(out: &mut dyn Write, runs: impl Iterator<Item = Receipt>) -> io::Result<()> {
    write!(out, r#"{{"format":{REPORT_FORMAT},"runs":["#)?;
    for (at, run) in runs.enumerate() {
        out.write_all(if at == 0 { b"" } else { b"," })?;
        write_json(&mut *out, &run)?;
    }
    out.write_all(b"]}\n")
}

fn show_or_list(screen: &mut Screen, mut runs: Peekable<impl Iterator<Item = Receipt>>, args: &Args) {
    match runs.next() {
        Some(only) if args.run.is_some() && runs.peek().is_none() => show(screen, &only),
        first => list(screen, first.into_iter().chain(runs), args),
    }
}

fn list(screen: &mut Screen, runs: impl Iterator<Item = Receipt>, args: &Args) {
    // A run's id begins with its date and time.
    let mut table = Table::headed([("RUN", Whole), ("COMMAND", Whole), ("RESULT", Text)]);
    let mut count = 0;
    for Receipt { ref provenance, ref report } in runs {
        count += 1;
        let trouble = match report {
            _ if report.failed() => "errors; ",
            _ if report.interrupted => "stopped early; ",
            _ if report.has_pending_erasure() => "erasure not finished; ",
            _ => "",
        };
        let as_of = backdated(report, provenance).map(|now| format!("as of {}: ", date(now))).unwrap_or_default();
        let result = match &provenance.refused {
            Some(why) => format!("refused: {why}"),
            None => format!("{as_of}{trouble}{}", changes(report)),
        };
        table.row([report.run.as_deref().unwrap_or_default(), &provenance.command, &result].map(Into::into));
    }
    screen.table(0, &table);
    if count == args.last {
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
    for (label, text) in [("Account", &provenance.account), ("Reason", &provenance.reason)] {
        text.iter().for_each(|text| screen.labelled(0, STRONG, label, text));
    }
    if let Some(why) = &provenance.refused {
        return screen.labelled(0, WARNING, "Refused", why);
    }
    report::write(screen, report);
    screen.gap();
    screen.paragraph(0, FAINT, "`--format json` has every session's id, action and reason.");
}
