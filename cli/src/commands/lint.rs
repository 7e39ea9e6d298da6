//! `retain lint`

use std::path::Path;

use anyhow::Result;
use retain_engine::policy::{compile, lint};
use retain_engine::review::TestFile;
use retain_engine::syntax::{Code, Diagnostics, Finding, Source};
use retain_engine::{Host, Job, kinds};

use crate::args::paths::{PathArgs, is_test};
use crate::console::exit::Exit;
use crate::console::output::{print, print_json};
use crate::files::read::read_source;
use crate::render::findings::{self, Findings};
use crate::run::context::Context;

/// Check policies for mistakes. No store is needed.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// Fail on a warning too, except on one that a hold has ended.
    #[arg(long)]
    deny_warnings: bool,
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
    /// SARIF 2.1.0, for code scanning.
    Sarif,
    /// Annotations in GitHub Actions.
    Github,
}

pub(super) fn run(args: Args, Context { host, .. }: &Context) -> Result<Exit> {
    let files = args.paths.files()?.iter().map(|file| check(file, host)).collect::<Result<Vec<_>>>()?;
    let found = Findings::new(&files);
    match args.format {
        Format::Table => print(&findings::text(&found)),
        Format::Json => print_json(&found),
        Format::Sarif => print_json(&findings::sarif(&found)),
        Format::Github => print(&findings::github(&found)),
    }?;
    Ok(Exit::failed_if(found.errors > 0 || (args.deny_warnings && found.has_deniable_warning())))
}

fn check(file: &Path, host: &Host) -> Result<Diagnostics> {
    let source = read_source(file)?;
    if is_test(file) {
        return Ok(TestFile::parse(&source).err().unwrap_or_default());
    }
    let found = lint(&source, kinds(), host.now);
    let findings = found.iter().map(|diagnostic| diagnostic.finding.clone());
    Ok(Diagnostics::new(&source, findings.chain(mismatches(&source, file, host))))
}

/// Where the policy's own layouts do not fit those of their stores that are here.
fn mismatches(source: &Source, file: &Path, host: &Host) -> Vec<Finding> {
    let Ok(mut policy) = compile(source, kinds()) else { return Vec::new() };
    let mut findings = Vec::new();
    // One at a time, since a store that is absent fails its whole job.
    for store in std::mem::take(&mut policy.stores) {
        let Some(index) = policy.layouts.iter().position(|layout| *layout.name == *store.kind) else { continue };
        policy.stores = vec![store];
        let faults = Job::new(policy.clone(), file, host).map(|job| job.check_layouts(host)).unwrap_or_default();
        findings.extend(faults.into_iter().map(|(_, fault)| {
            Finding::new(Code::SchemaMismatch, policy.layout_spans[index], fault)
                .help("correct the layout, or the `path` of its store")
        }));
    }
    findings
}
