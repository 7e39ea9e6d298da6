//! `retain explain`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jiff::Timestamp;
use retain_engine::decide::{Explanation, explain};
use retain_engine::job::{Ids, Judged};
use retain_engine::policy::Policy;
use retain_engine::report::REPORT_FORMAT;
use retain_engine::review::Scenario;
use retain_engine::session::{FactName, FactSet, Inventory, Text};
use retain_engine::{Host, Job, Warning};
use schemars::JsonSchema;
use serde::Serialize;

use crate::args::shared::FormatArg;
use crate::console::exit::{Exit, Usage};
use crate::files::read::{load_job, load_policy, read_fixture};
use crate::render::explanation;
use crate::render::words::{shell_path, shell_word};
use crate::run::context::Context;

/// Say why one session is kept or removed, and when.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The policy's file.
    policy: PathBuf,
    /// The session's id, or a beginning that no other id has.
    id: String,
    /// Look in what `retain capture` wrote, as of that moment, and read no store.
    #[arg(long, value_name = "FILE")]
    fixture: Option<PathBuf>,
    #[command(flatten)]
    output: FormatArg,
}

/// Why a session stays or goes.
#[derive(Serialize, JsonSchema)]
pub(super) struct Explained {
    /// The format number.
    format: u32,
    /// The moment that ages are measured from.
    now: Timestamp,
    /// One for each store that has a session with this id.
    sessions: Vec<Found>,
}

/// A session in one store.
#[derive(Serialize, JsonSchema)]
struct Found {
    /// Where the store is.
    path: String,
    /// The session's title.
    title: Option<Text>,
    #[serde(flatten)]
    explanation: Explanation,
    /// Where the agent's own cleanup gets to it first.
    warnings: Vec<Warning>,
}

/// All that a session is looked for in.
struct Search {
    policy: Policy,
    now: Timestamp,
    stores: Vec<Store>,
    /// The errors of the stores that could not be read.
    unread: Vec<String>,
    /// What leads to the stores' trash. A fixture has none.
    job: Option<Job>,
}

enum Store {
    Real(Box<Judged>),
    Captured { place: String, inventory: Inventory },
}

impl Store {
    fn inventory(&self) -> &Inventory {
        match self {
            Self::Real(judged) => &judged.inventory,
            Self::Captured { inventory, .. } => inventory,
        }
    }
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    expect_in_order(&args)?;
    let search = match &args.fixture {
        Some(fixture) => Search::of_fixture(&args.policy, fixture, context)?,
        None => Search::of_stores(&args.policy, &context.host)?,
    };
    context.terminal.clear();
    let id = search.whole_id(&args, &context.host)?;
    let sessions = search.stores.iter().filter_map(|store| search.explain(&id, store)).collect();
    let explained = Explained { format: REPORT_FORMAT, now: search.now, sessions };
    args.output.show(&explained, |screen| {
        for Found { path, title, explanation, warnings } in &explained.sessions {
            explanation::write(screen, explanation, warnings, title.as_deref(), path, explained.now);
        }
    })?;
    Ok(Exit::Done)
}

fn expect_in_order(Args { policy, id, .. }: &Args) -> Result<(), Usage> {
    if policy.exists() || !Path::new(id).is_file() {
        return Ok(());
    }
    Err(Usage(format!("the policy comes first: `retain explain {} {}`", shell_word(id), shell_path(policy))))
}

impl Search {
    fn of_fixture(policy: &Path, fixture: &Path, context: &Context) -> Result<Self> {
        let fixture = read_fixture(fixture)?;
        let Scenario { policy, stores, .. } = Scenario::of_fixture(&load_policy(policy)?, &fixture);
        let stores = stores.into_iter().map(|(place, inventory)| Store::Captured { place, inventory }).collect();
        Ok(Self { policy, now: context.now_or(fixture.now), stores, unread: Vec::new(), job: None })
    }

    fn of_stores(policy: &Path, host: &Host) -> Result<Self> {
        let job = load_job(policy, host)?;
        let (mut stores, mut unread) = (Vec::new(), Vec::new());
        for judged in job.judge(FactSet::of(&[FactName::Title]), host) {
            match judged {
                Ok(judged) => stores.push(Store::Real(judged.into())),
                Err(failed) => unread.extend(failed.error),
            }
        }
        Ok(Self { policy: job.policy().clone(), now: host.now, stores, unread, job: Some(job) })
    }

    fn explain(&self, id: &str, store: &Store) -> Option<Found> {
        let inventory = store.inventory();
        let index = inventory.position(id)?;
        let (path, policy, holds, warnings) = match store {
            Store::Real(judged) => (
                judged.location.path.to_string_lossy().into_owned(),
                &judged.policy,
                &judged.holds,
                judged.own_cleanup(index, self.now),
            ),
            Store::Captured { place, .. } => (place.clone(), &self.policy, &self.policy.holds, Vec::new()),
        };
        let title = inventory.sessions[index].title.known().cloned();
        Some(Found { path, title, explanation: explain(policy, holds, inventory, self.now, index), warnings })
    }

    /// The id that was given, or else the only one that begins so.
    fn whole_id(&self, Args { id: start, policy, .. }: &Args, host: &Host) -> Result<Text> {
        let sessions = self.stores.iter().flat_map(|store| &store.inventory().sessions);
        let ids: Ids = sessions.map(|session| session.id.clone()).filter(|id| id.starts_with(start)).collect();
        let found = ids.resolve(start);
        if let Ok(Some(exact)) = found
            && **exact == **start
        {
            return Ok(exact.clone());
        }
        let is_meant = |id: &str| id == start || (matches!(found, Ok(None)) && id.starts_with(start));
        if let Some(id) = self.find_in_trash(is_meant, host) {
            let restore = format!("retain restore {} --policy {}", shell_word(&id), shell_path(policy));
            bail!("`{id}` is in the trash; to bring it back:\n{restore}");
        }
        match (found?, self.unread.first()) {
            (Some(only), _) => Ok(only.clone()),
            (None, Some(error)) => {
                bail!("there is no session `{start}` in the stores that could be read, and one could not: {error}")
            }
            (None, None) => bail!(
                "there is no session `{start}` in this policy's stores; `retain ls --policy {}` lists their ids",
                shell_path(policy)
            ),
        }
    }

    fn find_in_trash(&self, is_meant: impl Fn(&str) -> bool, host: &Host) -> Option<Text> {
        let bundles = self.job.as_ref()?.trash(host).into_iter().flat_map(|store| store.bundles);
        bundles.flat_map(|bundle| bundle.sessions).find(|id| is_meant(id))
    }
}
