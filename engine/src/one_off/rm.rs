//! `rm`: these sessions, with their subagents and continuations, or none of them.

use std::collections::BTreeSet;

use super::{compile_flags, include_line, policy_text};
use crate::decide::Cause;
use crate::error::{Error, Refusal, Result};
use crate::host::Host;
use crate::job::{Job, Judged};
use crate::plan::RunScope;
use crate::policy::{Protection, escape_glob};
use crate::report::Report;
use crate::session::FactSet;
use crate::syntax::quote;

/// The flags of `rm`.
#[derive(Clone, Debug, Default)]
pub struct RemoveRequest {
    /// The sessions.
    pub ids: BTreeSet<String>,
    /// Whether they go to the trash, and not for good.
    pub to_trash: bool,
    /// Whether every trace goes too.
    pub erase: bool,
    /// The protections that are lifted.
    pub include: Vec<Protection>,
}

/// A removal, ready to be run as its [`Remove::job`].
pub struct Remove {
    /// The stores that have any of the sessions, under the policy that the flags come to.
    pub job: Job,
    ids: BTreeSet<String>,
}

impl Remove {
    /// Finds the sessions in `stores`.
    pub fn new(mut stores: Job, request: RemoveRequest, host: &Host) -> Result<Self> {
        keep_stores_with(&mut stores, &request, host)?;
        let ids: Vec<_> = request.ids.iter().map(|id| quote(&escape_glob(id))).collect();
        let action = match request {
            RemoveRequest { to_trash: true, .. } => "trash after=\"1d\"",
            RemoveRequest { erase: true, .. } => "delete after=\"1d\" erase=#true",
            _ => "delete after=\"1d\"",
        };
        let body: Vec<_> = include_line(&request.include).into_iter().chain([action.to_owned()]).collect();
        let mut specs: Vec<_> = stores.found.stores.iter().map(|located| located.spec.clone()).collect();
        specs.sort_by(|a, b| a.kind.cmp(&b.kind));
        specs.dedup_by(|a, b| a.kind == b.kind);
        let text = policy_text(&stores, &specs, "rm", &[format!("id {}", ids.join(" "))], &body);
        let policy = compile_flags(&stores, &text)?.at_any_age();
        Ok(Self { job: stores.with_rules(policy, RunScope::Remove, host), ids: request.ids })
    }

    /// Refuses a plan in which one of the sessions stays.
    pub fn check(&self, planned: &Report) -> Result<()> {
        let sessions = planned.stores.iter().flat_map(|store| &store.sessions);
        let mut named = sessions.filter(|session| self.ids.contains(&*session.id));
        let Some(kept) = named.find(|session| !session.action.removes()) else { return self.check_trash(planned) };
        let why = match (kept.cause, &kept.family) {
            (Cause::NoRule, Some(root)) => {
                format!("it is part of the conversation `{root}`, which goes only as a whole")
            }
            (Cause::Shared, _) => format!("{}; `--include-shared` lifts that", kept.reason),
            (Cause::Recent, _) => format!("{}; `--include-recent` lifts that", kept.reason),
            (Cause::Open, _) => format!("{}; `--include-open` lifts that", kept.reason),
            (Cause::Pinned, _) => format!("{}; `--include-pinned` lifts that", kept.reason),
            (Cause::MemorySource, _) => format!("{}; `--include-memory-source` lifts that", kept.reason),
            _ => kept.reason.clone(),
        };
        Err(Refusal::Unsafe(format!("`{}` cannot be removed: {why}. Nothing was changed", kept.id)).into())
    }

    /// Refuses a plan that leaves one of the sessions in the trash, which is the only other place where it can be.
    fn check_trash(&self, planned: &Report) -> Result<()> {
        let mut left: BTreeSet<_> = self.ids.iter().map(String::as_str).collect();
        for store in &planned.stores {
            let purged = store.purges.iter().chain(&store.trashed_backups).flat_map(|bundle| &bundle.sessions);
            for id in store.sessions.iter().map(|session| &session.id).chain(purged) {
                left.remove(&**id);
            }
        }
        let Some(id) = left.first().filter(|_| !planned.failed()) else { return Ok(()) };
        let why = format!(
            "`{id}` cannot be erased from the trash or the backups: it is held, as `retain trash list` then shows, or needs \
             `--include-recent` or another `--include-*` flag, or goes only with the rest of its conversation. Nothing \
             was changed"
        );
        Err(Refusal::Unsafe(why).into())
    }
}

/// Narrows `stores` to those that have any of the sessions. Each must be in one; to be erased, its trash will do.
fn keep_stores_with(stores: &mut Job, RemoveRequest { ids, erase, .. }: &RemoveRequest, host: &Host) -> Result<()> {
    let mut missing = ids.clone();
    let mut has_any = Vec::new();
    let mut failure = None;
    for judged in stores.judge(FactSet::default(), host) {
        match judged {
            Ok(Judged { inventory, vanished, .. }) => {
                let has = |id: &String| inventory.position(id).is_some() || vanished.iter().any(|it| *it.id == **id);
                has_any.push(ids.iter().any(has));
                missing.retain(|id| !has(id));
            }
            Err(report) => {
                has_any.push(false);
                failure = report.error;
            }
        }
    }
    let trashes = if missing.is_empty() { Vec::new() } else { stores.trash(host) };
    for (trash, has_any) in trashes.iter().zip(&mut has_any) {
        for id in trash.bundles.iter().flat_map(|bundle| &bundle.sessions).filter(|id| missing.remove(&***id)) {
            if !erase {
                let advice = "`retain trash purge` removes its bundle, and `--erase` every other trace too";
                return Err(Error::Usage(format!("`{id}` is in the trash already; {advice}")));
            }
            *has_any = true;
        }
    }
    if let Some(id) = missing.first() {
        let failure = failure.or_else(|| trashes.into_iter().flat_map(|trash| trash.errors).next());
        let unread = failure.map_or_else(String::new, |error| format!(" that could be read ({error})"));
        return Err(Error::Usage(format!(
            "there is no session `{id}` in any store{unread}; give the whole id, and `--store KIND=PATH` for a store \
             that `retain status` does not list"
        )));
    }
    let mut has_any = has_any.into_iter();
    stores.found.stores.retain(|_| has_any.next() == Some(true));
    stores.found.failures.clear();
    Ok(())
}
