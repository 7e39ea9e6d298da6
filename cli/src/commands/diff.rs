//! `retain diff`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use retain_engine::policy::{Policy, compile};
use retain_engine::review::{Diff, Scenario};
use retain_engine::session::FactSet;
use retain_engine::{Host, Job, kinds};

use crate::args::shared::ReviewFormat;
use crate::console::exit::Exit;
use crate::console::output::{print, print_json};
use crate::files::git::read_version;
use crate::files::read::read_fixture;
use crate::render::screen::Screen;
use crate::render::{self, html, markdown};
use crate::run::context::Context;

/// Show the sessions that two policies treat differently, and any weakened holds. Nothing is changed.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The policy as it was: a file, or REV:path in git. An empty one, such as /dev/null, keeps everything.
    old: PathBuf,
    /// The policy as it will be, given in the same way.
    new: PathBuf,
    /// Compare on the sessions that `retain capture` wrote, as of that moment, and read no store.
    #[arg(long, value_name = "FILE")]
    fixture: Option<PathBuf>,
    /// Exit with 1 if the new policy removes more, weakens a hold, or cannot be checked on these sessions.
    #[arg(long)]
    fail_if_removes_more: bool,
    /// How results are printed.
    #[arg(long, value_enum, default_value_t)]
    format: ReviewFormat,
}

/// One side of the comparison.
struct Version {
    policy: Policy,
    /// The file that its relative paths start from.
    origin: PathBuf,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let host = &context.host;
    let old = Version::load(&args.old, host)?;
    let new = Version::load(&args.new, host)?;
    let (diff, policy) = match args.fixture.as_deref().map(read_fixture).transpose()? {
        Some(fixture) => {
            let [old, new] = [old, new].map(|version| Scenario::of_fixture(&version.policy, &fixture));
            (Diff::on_fixture(&old, &new, &fixture, context.now_or(fixture.now)), new.policy)
        }
        None => {
            let [old, new] = scenarios(&old.job(host)?, &new.job(host)?, host)?;
            (Diff::new(&old, &new, host.now), new.policy)
        }
    };
    context.terminal.clear();
    let names = [&*args.old.to_string_lossy(), &*args.new.to_string_lossy()];
    match args.format {
        ReviewFormat::Table => print(&Screen::of(|screen| render::diff::write(screen, &diff))),
        ReviewFormat::Json => print_json(&diff),
        ReviewFormat::Markdown => print(&markdown::diff(&diff, names)),
        ReviewFormat::Html => print(&html::diff(&diff, &policy, names)),
    }?;
    if args.fail_if_removes_more && !diff.removes_more {
        expect_conclusive(&diff)?;
    }
    Ok(Exit::failed_if(args.fail_if_removes_more && diff.removes_more))
}

/// Fails if the sessions at hand cannot show what the change does.
fn expect_conclusive(diff: &Diff) -> Result<()> {
    if let Some(store) = diff.untried.first() {
        bail!(
            "the change may remove more: `{store}` has no session here to try it on. Give `--fixture` a file that \
             `retain capture` wrote where that store is"
        );
    }
    if let Some(facts) = render::diff::hiding_facts(diff) {
        bail!(
            "the change may remove more: the fixture has pseudonyms or no values for {facts}. Capture it again with \
             `--reveal` for the pseudonyms, or compare on the real stores, without `--fixture`"
        );
    }
    Ok(())
}

fn scenarios(old: &Job, new: &Job, host: &Host) -> Result<[Scenario; 2]> {
    // Sizes and titles come from the new side, wherever it has the store.
    let new_stores = new.locations();
    let is_covered = old.locations().iter().all(|store| new_stores.iter().any(|new| new.path == store.path));
    let old_facts = if is_covered { FactSet::default() } else { html::FACTS };
    Ok([old.scenario(old_facts, host)?, new.scenario(html::FACTS, host)?])
}

impl Version {
    fn load(name: &Path, host: &Host) -> Result<Self> {
        let (source, origin) = read_version(name, host)?;
        let policy = if source.text().is_empty() { Policy::default() } else { compile(&source, kinds())? };
        Ok(Self { policy, origin })
    }

    fn job(&self, host: &Host) -> Result<Job> {
        Ok(Job::new(self.policy.clone(), &self.origin, host)?)
    }
}
