//! `retain diff`

use std::path::{Path, PathBuf};

use anyhow::Result;
use retain_engine::policy::{Policy, compile};
use retain_engine::review::{Diff, Scenario};
use retain_engine::session::FactSet;
use retain_engine::{Host, Job, kinds};

use crate::context::Context;
use crate::exit::Exit;
use crate::flags::ReviewFormat;
use crate::git::read_version;
use crate::input::read_fixture;
use crate::output::{print, print_json};
use crate::render::page::Page;
use crate::render::{changes, html, markdown};

/// Show the sessions whose fate differs between two policies, and the holds that are weaker. Nothing is changed.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The policy as it was: a file, or REV:path in git. An empty one, such as /dev/null, keeps everything.
    old: PathBuf,
    /// The policy as it will be, given in the same way.
    new: PathBuf,
    /// Compare on the sessions that `retain capture` wrote, as of that moment, and read no store.
    #[arg(long, value_name = "FILE")]
    fixture: Option<PathBuf>,
    /// Exit with 1 if any session loses more, or any hold is weaker.
    #[arg(long)]
    fail_if_removes_more: bool,
    /// How results are printed.
    #[arg(long, value_enum, default_value_t)]
    format: ReviewFormat,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let host = &context.host;
    let (old, old_origin) = load(&args.old, host)?;
    let (new, new_origin) = load(&args.new, host)?;
    let (old, new, now) = match args.fixture.as_deref().map(read_fixture).transpose()? {
        Some(fixture) => {
            (Scenario::of_fixture(&old, &fixture), Scenario::of_fixture(&new, &fixture), context.now_or(fixture.now))
        }
        None => {
            let old = Job::new(old, &old_origin, host)?;
            let new = Job::new(new, &new_origin, host)?;
            // Sizes and titles come from the new side, wherever it has the store.
            let is_covered = old.locations().iter().all(|it| new.locations().iter().any(|new| new.path == it.path));
            let old_facts = if is_covered { FactSet::default() } else { html::FACTS };
            (old.scenario(old_facts, host)?, new.scenario(html::FACTS, host)?, host.now)
        }
    };
    let diff = Diff::new(&old, &new, now);
    context.terminal.clear();
    let names = [&args.old, &args.new].map(|name| name.to_string_lossy());
    let names = [&*names[0], &*names[1]];
    match args.format {
        ReviewFormat::Table => print(&Page::of(|page| changes::write(page, &diff))),
        ReviewFormat::Json => print_json(&diff),
        ReviewFormat::Markdown => print(&markdown::diff(&diff, names)),
        ReviewFormat::Html => print(&html::diff(&diff, &new.policy, names)),
    }?;
    Ok(Exit::failed_if(args.fail_if_removes_more && diff.removes_more))
}

fn load(name: &Path, host: &Host) -> Result<(Policy, PathBuf)> {
    let (source, origin) = read_version(name, host)?;
    Ok((if source.text().is_empty() { Policy::default() } else { compile(&source, kinds())? }, origin))
}
