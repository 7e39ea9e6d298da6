//! `retain explain`

use std::path::PathBuf;

use anyhow::{Result, bail};
use jiff::Timestamp;
use retain_engine::decide::{Explanation, explain};
use retain_engine::policy::{Hold, Policy};
use retain_engine::report::REPORT_FORMAT;
use retain_engine::review::Scenario;
use retain_engine::session::{FactName, FactSet, Inventory, Session, Text};
use schemars::JsonSchema;
use serde::Serialize;

use crate::context::Context;
use crate::exit::Exit;
use crate::flags::FormatArg;
use crate::input::{load_job, load_policy, read_fixture};
use crate::render::explanation;

/// Say why one session stays or goes, and on which date.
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
}

/// Where a store is, its sessions, and the holds that bind it.
type Store = (String, Inventory, Vec<Hold>);

pub(super) fn run(args: Args, context: &Context) -> Result<Exit> {
    let host = &context.host;
    let mut unread = Vec::new();
    let (policy, stores, now): (Policy, Vec<Store>, _) = match args.fixture.as_deref().map(read_fixture).transpose()? {
        Some(fixture) => {
            let Scenario { policy, stores, .. } = Scenario::of_fixture(&load_policy(&args.policy)?, &fixture);
            let stores = stores.into_iter().map(|(place, store)| (place, store, policy.holds.clone())).collect();
            (policy, stores, context.now_or(fixture.now))
        }
        None => {
            let job = load_job(&args.policy, host)?;
            let judged = job.judge(FactSet::of(&[FactName::Title]), host).into_iter();
            let read = judged.filter_map(|store| store.map_err(|failed| unread.extend(failed.error)).ok());
            let stores = read.map(|it| (it.location.path.to_string_lossy().into_owned(), it.inventory, it.holds));
            (job.policy().clone(), stores.collect(), host.now)
        }
    };
    context.terminal.clear();
    let id = whole_id(&args.id, &stores, &unread)?;
    let found = |(path, inventory, holds): &Store| {
        let at = inventory.position(id)?;
        let title = inventory.sessions[at].title.known().cloned();
        let explanation = explain(&policy, holds, inventory, now, at);
        Some(Found { path: path.clone(), title, explanation })
    };
    let explained = Explained { format: REPORT_FORMAT, now, sessions: stores.iter().filter_map(found).collect() };
    args.output.show(&explained, |page| {
        for Found { path, title, explanation } in &explained.sessions {
            explanation::write(page, explanation, title.as_deref(), path, now);
        }
    })?;
    Ok(Exit::Done)
}

/// The least id that begins with `start`, if that is `start` itself or the only one.
fn whole_id<'a>(start: &str, stores: &'a [Store], unread: &[String]) -> Result<&'a str> {
    let sessions = stores.iter().flat_map(|(_, inventory, _)| &inventory.sessions);
    let mut ids: Vec<_> = sessions.map(|Session { id, .. }| &**id).filter(|id| id.starts_with(start)).collect();
    ids.sort_unstable();
    ids.dedup();
    match (&*ids, unread) {
        ([first, rest @ ..], _) if *first == start || rest.is_empty() => Ok(first),
        ([first, second, ..], _) => {
            bail!("several ids begin with `{start}`, such as `{first}` and `{second}`; give more of it")
        }
        (_, [error, ..]) => {
            bail!("there is no session `{start}` in the stores that could be read, and one could not: {error}")
        }
        _ => bail!(
            "there is no session `{start}` in this policy's stores; `retain plan --format json` lists their ids, \
             and `retain trash list` those in the trash"
        ),
    }
}
