//! `retain audit`

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use retain_engine::policy::Destination;
use retain_engine::review::{Audit, AuditScope, Evidence};
use retain_engine::syntax::{parse_duration, parse_time};

use crate::args::shared::StoreArgs;
use crate::console::exit::Exit;
use crate::console::output::{print, print_json};
use crate::files::read::unreadable;
use crate::receipts;
use crate::render::audit;
use crate::render::screen::Screen;
use crate::run::context::Context;

/// Check that receipts are complete and unchanged, and sum them up for each host and store.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Where `receipts` lines have delivered them. By default, the stores' own receipts are read.
    #[arg(value_name = "FOLDER|s3://BUCKET/PREFIX", conflicts_with_all = ["store", "policy"])]
    sources: Vec<Destination>,
    /// Only the runs from this date on.
    #[arg(long, value_name = "DATE", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Fail if a host in this file, which has one name on each line, is silent.
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// A longer time without a run is a gap, and makes an expected host silent.
    #[arg(long, value_name = "DURATION", default_value = "3d", value_parser = parse_duration)]
    max_gap: SignedDuration,
    #[command(flatten)]
    stores: StoreArgs,
    /// How results are printed.
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Format {
    /// For people.
    #[default]
    Table,
    /// For programs.
    Json,
    /// One self-contained page.
    Html,
}

pub(super) fn run(args: Args, Context { host, .. }: &Context) -> Result<Exit> {
    let expected = args.expect.as_deref().map(read_hosts).transpose()?.unwrap_or_default();
    let evidence = Evidence::default();
    if args.sources.is_empty() {
        args.stores.job(host)?.gather_receipts(&evidence);
    }
    for source in &args.sources {
        receipts::gather(source, &evidence, host)?;
    }
    let found = Audit::new(evidence, &AuditScope { since: args.since, expected, max_gap: args.max_gap, now: host.now });
    match args.format {
        Format::Table => print(&Screen::of(|screen| audit::write(screen, &found))),
        Format::Json => print_json(&found),
        Format::Html => print(&audit::html(&found)),
    }?;
    Ok(Exit::failed_if(!found.passed))
}

/// A `#` begins a comment.
fn read_hosts(file: &Path) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(file).with_context(|| unreadable(file))?;
    let lines = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next());
    let hosts: Vec<_> = lines.flat_map(str::split_whitespace).map(str::to_owned).collect();
    ensure!(!hosts.is_empty(), "`{}` names no host; write one on each line", file.display());
    Ok(hosts)
}
