//! `retain lint`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use retain_engine::policy::{compile, lint, resolve_imports};
use retain_engine::review::TestFile;
use retain_engine::syntax::{Code, Diagnostics, Finding, Source};
use retain_engine::{Host, Job, kinds};
use walkdir::WalkDir;

use crate::args::paths::{PathArgs, is_test};
use crate::console::exit::Exit;
use crate::console::output::{print, print_json};
use crate::files::imports::{Disk, Imported, imported_by, one_name};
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
    let files = args.paths.files()?;
    let imported = Imported::by(&files);
    let mut checked = Vec::new();
    // An imported file is checked as a part of each policy that imports it.
    for file in files.iter().filter(|file| !imported.has(file)) {
        let found = check(file, host)?;
        let is_fragment = found.iter().any(|diagnostic| diagnostic.finding.code == Code::NoStore);
        let importers = if is_fragment { importers_of(file) } else { BTreeSet::new() };
        checked.extend(importers.is_empty().then_some(found));
        for importer in importers {
            checked.push(check(&importer, host)?);
        }
    }
    let found = Findings::new(files.len(), &checked);
    match args.format {
        Format::Table => print(&findings::text(&found)),
        Format::Json => print_json(&found),
        Format::Sarif => print_json(&findings::sarif(&found)),
        Format::Github => print(&findings::github(&found)),
    }?;
    Ok(Exit::failed_if(found.errors > 0 || (args.deny_warnings && found.has_deniable_warning())))
}

/// The policies near the working directory that import `fragment`, which a commit hook can name alone.
fn importers_of(fragment: &Path) -> BTreeSet<PathBuf> {
    /// Enough for a repository's policies, and quick in a home.
    const DEPTH: usize = 5;
    let Some(name) = one_name(fragment).ok().filter(|name| name.is_relative()) else { return BTreeSet::new() };
    let is_shown =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let near = WalkDir::new(".").max_depth(DEPTH).into_iter().filter_entry(is_shown).flatten();
    let policies = near.filter(|entry| entry.path().extension() == Some("kdl".as_ref()));
    let policies = policies.filter_map(|entry| Some(entry.path().strip_prefix(".").ok()?.to_owned()));
    let importers: BTreeSet<_> = policies.filter(|policy| imported_by(policy).contains(&name)).collect();
    let imported = Imported::by(&importers);
    importers.into_iter().filter(|policy| !imported.has(policy)).collect()
}

fn check(file: &Path, host: &Host) -> Result<Diagnostics> {
    let source = read_source(file)?;
    if is_test(file) {
        return Ok(TestFile::parse(&source).err().unwrap_or_default());
    }
    Ok(match resolve_imports(&source, &Disk) {
        Ok(source) => lint(&source, kinds(), host.now).and(Diagnostics::new(&source, mismatches(&source, file, host))),
        Err(mistakes) => mistakes,
    })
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
