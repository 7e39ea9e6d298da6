//! `retain test`

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use retain_engine::kinds;
use retain_engine::review::{TestFile, TestRun};

use crate::args::paths::{PathArgs, PolicyWithTests};
use crate::console::exit::Exit;
use crate::console::output::{print, print_json};
use crate::files::imports::Imported;
use crate::files::read::{load_policy, read_fixture, read_source, unreadable};
use crate::files::write::{create_folder_of, write_text};
use crate::render::patch;
use crate::render::screen::Screen;
use crate::render::test_results::{self, Snapshot, Suite, Suites};
use crate::run::context::Context;

/// Run the tests beside policies, and compare each preview with its snapshot. No store is read.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// Write the snapshots of the files whose `expect` lines all pass.
    #[arg(long)]
    update: bool,
    /// Fail if a policy has no test, or has a rule or hold that no test matches.
    #[arg(long)]
    deny_unreached: bool,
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
    /// JUnit XML, for a CI system.
    Junit,
}

pub(super) fn run(args: Args, Context { host, .. }: &Context) -> Result<Exit> {
    let policies: BTreeSet<_> = args.paths.files()?.iter().map(|file| PolicyWithTests::of(file)).collect();
    let imported = Imported::by(policies.iter().map(|files| &files.policy));
    let (mut untested, tested): (Vec<_>, Vec<_>) = policies.into_iter().partition(PolicyWithTests::is_untested);
    ensure!(!tested.is_empty(), "there is no test; those of `NAME.kdl` go beside it, in `NAME.test.kdl`");
    untested.retain(|files| !imported.has(&files.policy));
    let mut suites: Vec<Suite> =
        tested.iter().map(|files| run_suite(files, args.update, &host.cwd)).collect::<Result<_>>()?;
    let reached: Vec<_> = suites.iter().flat_map(|suite| suite.run.reached_imports.clone()).collect();
    suites.iter_mut().for_each(|suite| suite.run.credit_imports(&reached));
    let untested = untested.iter().map(|files| files.policy.to_string_lossy().into_owned()).collect();
    let all = Suites::new(suites, untested, args.deny_unreached);
    match args.format {
        Format::Table => print(&Screen::of(|screen| test_results::write(screen, &all))),
        Format::Json => print_json(&all),
        Format::Junit => print(&all.to_string()),
    }?;
    Ok(Exit::failed_if(!all.passed))
}

fn run_suite(PolicyWithTests { policy, tests }: &PolicyWithTests, update: bool, cwd: &Path) -> Result<Suite> {
    let run = run_file(policy, tests)?;
    let may_write = update && run.results.iter().all(|test| test.failures.is_empty());
    let path = snapshot_path(policy, cwd)?;
    let snapshot = compare(path.strip_prefix(cwd).unwrap_or(&path), &run.preview, may_write)?;
    Ok(Suite { policy: policy.to_string_lossy().into_owned(), run, snapshot })
}

fn run_file(policy: &Path, tests: &Path) -> Result<TestRun> {
    let (name, expected) = (tests.display(), policy.display());
    ensure!(policy.exists() || !tests.exists(), "`{name}` has no `{expected}` beside it; rename the two together");
    let policy = load_policy(policy)?;
    let file = TestFile::parse(&read_source(tests)?)?;
    let mut fixtures = BTreeMap::new();
    for name in file.fixtures() {
        fixtures.insert(name, read_fixture(&tests.parent().unwrap_or(tests).join(name))?);
    }
    Ok(file.run(&policy, kinds(), &fixtures))
}

/// `ROOT/a/b.kdl` has `ROOT/snapshots/a/b.txt`. The root is the nearest folder above that has this snapshot; for a new
/// one it is the working directory, or the policy's own folder if that lies elsewhere.
fn snapshot_path(policy: &Path, cwd: &Path) -> Result<PathBuf> {
    let folder = cwd.join(policy.parent().unwrap_or(cwd)).canonicalize().with_context(|| unreadable(policy))?;
    let name = folder.join(policy.file_name().unwrap_or_default()).with_extension("txt");
    let under = |root: &Path| Some(root.join("snapshots").join(name.strip_prefix(root).ok()?));
    let existing = folder.ancestors().filter_map(under).find(|path| path.is_file());
    existing.or_else(|| under(cwd)).or_else(|| under(&folder)).with_context(|| unreadable(policy))
}

fn compare(path: &Path, preview: &str, may_write: bool) -> Result<Snapshot> {
    let saved = path.exists().then(|| std::fs::read_to_string(path)).transpose().with_context(|| unreadable(path))?;
    // Git may have changed the line endings.
    let saved = saved.map(|text| text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
    let name = path.to_string_lossy().into_owned();
    Ok(match saved {
        Some(saved) if saved.trim_end() == preview.trim_end() => Snapshot::Matches { path: name },
        _ if may_write => {
            create_folder_of(path)?;
            write_text(path, preview)?;
            Snapshot::Written { path: name }
        }
        Some(saved) => Snapshot::Differs { path: name, diff: patch::unified(&saved, preview) },
        None => Snapshot::Missing { path: name },
    })
}
