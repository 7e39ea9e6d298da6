//! `retain diff`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use retain_engine::policy::{Policy, compile};
use retain_engine::report::REPORT_FORMAT;
use retain_engine::review::{Diff, Fixture, Scenario};
use retain_engine::session::FactSet;
use retain_engine::{Host, Job, kinds};

use crate::args::shared::ReviewFormat;
use crate::console::exit::{Exit, Usage, note};
use crate::console::output::{print, print_json};
use crate::files::git::{Revision, read_version};
use crate::files::read::read_fixture;
use crate::files::revisions::Changes;
use crate::render::review::{ChangedImport, Compared, Review};
use crate::render::screen::Screen;
use crate::render::{self, html, markdown};
use crate::run::context::Context;

/// What stands for the side on which a policy does not exist.
const NO_POLICY: &str = "/dev/null";

/// Show the sessions that two policies treat differently, and any weakened holds. Nothing is changed.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The policy or the folder of policies as it was: a path, or REV:path in git. An empty policy, such as /dev/null,
    /// keeps everything.
    old: PathBuf,
    /// The same as it will be, given in the same way.
    new: PathBuf,
    /// Compare on the sessions that `retain capture` wrote, as of that moment, and read no store; may be repeated.
    #[arg(long, value_name = "FILE")]
    fixture: Vec<PathBuf>,
    /// Exit with 1 if the new policy removes more, weakens a hold, or cannot be checked on these sessions.
    #[arg(long)]
    fail_if_removes_more: bool,
    /// Exit with 1 if the new policy keeps more, adds to a hold, drops a mandatory rule, or cannot be checked.
    #[arg(long)]
    fail_if_keeps_more: bool,
    /// Compare only the policies whose text differs, and let either side be absent. This is so for any folder.
    #[arg(long)]
    only_changed: bool,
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
    let fixtures: Vec<_> = args.fixture.iter().map(|path| read_fixture(path)).collect::<Result<_>>()?;
    if args.only_changed || is_folder(&args.old, &context.host)? || is_folder(&args.new, &context.host)? {
        return review(&args, &fixtures, context);
    }
    let (diff, policy) = compare(&args.old, &args.new, &fixtures, context)?;
    let names = [&*args.old.to_string_lossy(), &*args.new.to_string_lossy()];
    match args.format {
        ReviewFormat::Table => print(&Screen::of(|screen| render::diff::write(screen, &diff))),
        ReviewFormat::Json => print_json(&diff),
        ReviewFormat::Markdown => print(&markdown::diff(&diff, names)),
        ReviewFormat::Html => print(&html::diff(&diff, &policy, names)),
    }?;
    args.judge([&diff])
}

fn is_folder(name: &Path, host: &Host) -> Result<bool> {
    Ok(Revision::named_in(name, host)?.map_or_else(|| name.is_dir(), |(revision, path)| revision.has_folder(path)))
}

/// Compares each policy that differs between two versions of a folder.
fn review(args: &Args, fixtures: &[Fixture], context: &Context) -> Result<Exit> {
    let changes = Changes::between(&args.old, &args.new, &context.host)?;
    let mut policies = Vec::new();
    for pair in &changes.policies {
        let [old, new] = pair.each_ref().map(|side| side.as_deref().unwrap_or(Path::new(NO_POLICY)));
        let (diff, _) = compare(old, new, fixtures, context)?;
        policies.push(Compared { old: old.display().to_string(), new: new.display().to_string(), diff });
    }
    let name = |at: &usize| changes.policies[*at].iter().flatten().last().map(|name| name.display().to_string());
    let imports = changes.imports.iter().map(|(file, importers)| ChangedImport {
        file: file.display().to_string(),
        policies: importers.iter().filter_map(name).collect(),
    });
    let review = Review { format: REPORT_FORMAT, imports: imports.collect(), notes: Vec::new(), policies };
    let review = review.with_shared_notes();
    match args.format {
        ReviewFormat::Table => print(&Screen::of(|screen| review.write(screen))),
        ReviewFormat::Json => print_json(&review),
        ReviewFormat::Markdown => print(&review.markdown()),
        ReviewFormat::Html => Err(Usage("`--format html` shows one policy; name its file on both sides".into()).into()),
    }?;
    args.judge(review.policies.iter().map(|policy| &policy.diff))
}

/// The difference on the fixtures, or without any on the real stores, and the new policy.
fn compare(old: &Path, new: &Path, fixtures: &[Fixture], context: &Context) -> Result<(Diff, Policy)> {
    let host = &context.host;
    let (old, new) = (Version::load(old, host)?, Version::load(new, host)?);
    let on_fixture = |fixture: &Fixture| {
        let [old, new] = [&old, &new].map(|version| Scenario::of_fixture(&version.policy, fixture));
        Diff::on_fixture(&old, &new, fixture, context.now_or(fixture.now))
    };
    let diff = match fixtures.iter().map(on_fixture).reduce(Diff::and) {
        Some(diff) => diff,
        None => {
            let [old, new] = scenarios(&old.job(host)?, &new.job(host)?, host)?;
            Diff::new(&old, &new, host.now)
        }
    };
    context.terminal.clear();
    Ok((diff, new.policy))
}

impl Args {
    /// How the command ends, by its `--fail-if` flags.
    fn judge<'a>(&self, diffs: impl IntoIterator<Item = &'a Diff>) -> Result<Exit> {
        for diff in diffs {
            if self.fail_if_removes_more && diff.removes_more {
                return Ok(Exit::Failed);
            } else if self.fail_if_keeps_more && diff.keeps_more {
                note(
                    "the change keeps more, adds to a hold or drops a mandatory rule, so `--fail-if-keeps-more` fails",
                );
                return Ok(Exit::Failed);
            }
            if self.fail_if_removes_more {
                expect_conclusive("remove", diff, &diff.hidden_by)?;
            }
            if self.fail_if_keeps_more {
                expect_conclusive("keep", diff, &diff.keeping_hidden_by)?;
            }
        }
        Ok(Exit::Done)
    }
}

/// Fails if the sessions at hand cannot show whether the change would `verb` more.
fn expect_conclusive(verb: &str, diff: &Diff, hidden_by: &[String]) -> Result<()> {
    if let Some(store) = diff.untried.first() {
        bail!(
            "the change may {verb} more: `{store}` has no session here to try it on. Give `--fixture` a file that \
             `retain capture` wrote where that store is"
        );
    }
    if let Some(facts) = render::diff::fact_list(hidden_by) {
        bail!(
            "the change may {verb} more: the fixture has pseudonyms or no values for {facts}. Capture it again with \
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
