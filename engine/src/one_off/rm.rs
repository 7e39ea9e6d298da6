//! `rm`: these sessions, with their subagents and continuations, or none of them.

use std::collections::BTreeSet;

use super::person::Person;
use super::{compile_flags, include_line, policy_text};
use crate::decide::Cause;
use crate::error::{Error, Refusal, Result};
use crate::host::Host;
use crate::job::erasure::Erasure;
use crate::job::{Job, Judged, Listed, Query, Run, Task, Whereabouts};
use crate::plan::RunScope;
use crate::policy::{Protection, escape_glob};
use crate::report::{Report, StoreReport};
use crate::session::FactSet;
use crate::store::Store;
use crate::store::survey::primary;
use crate::syntax::quote;

/// The flags of `rm`.
#[derive(Clone, Debug, Default)]
pub struct RemoveRequest {
    /// The sessions.
    pub ids: BTreeSet<String>,
    /// In place of `ids`, all the sessions of the user with this id.
    pub user: Option<String>,
    /// Whether a user's held sessions are left, and the others go all the same.
    pub skip_held: bool,
    /// What the receipt gives as the reason.
    pub reason: Option<String>,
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
    request: RemoveRequest,
    /// Where they are, for an erasure or a user.
    sessions: Vec<Listed>,
    /// Why a user may have more sessions.
    doubts: Vec<String>,
}

impl Remove {
    /// Finds the sessions in `stores`.
    pub fn new(mut stores: Job, mut request: RemoveRequest, host: &Host) -> Result<Self> {
        let (condition, doubts) = match &request.user {
            Some(user) => {
                let doubts = keep_stores_of(&mut stores, user, request.erase, host)?;
                // A chat on a gateway never ends.
                request.include.extend(
                    (request.erase && !request.include.contains(&Protection::Open)).then_some(Protection::Open),
                );
                (format!("user {}", quote(&escape_glob(user))), doubts)
            }
            None => {
                keep_stores_with(&mut stores, &request, host)?;
                let ids: Vec<_> = request.ids.iter().map(|id| quote(&escape_glob(id))).collect();
                (format!("id {}", ids.join(" ")), Vec::new())
            }
        };
        let sessions = selected(&stores, &request, host);
        let action = match request {
            RemoveRequest { to_trash: true, .. } => "trash after=\"1d\"",
            RemoveRequest { erase: true, .. } => "delete after=\"1d\" erase=#true",
            _ => "delete after=\"1d\"",
        };
        let body: Vec<_> = include_line(&request.include).into_iter().chain([action.to_owned()]).collect();
        let mut specs: Vec<_> = stores.found.stores.iter().map(|located| located.spec.clone()).collect();
        specs.sort_by(|a, b| a.kind.cmp(&b.kind));
        specs.dedup_by(|a, b| a.kind == b.kind);
        let text = policy_text(&stores, &specs, "rm", &[condition], &body);
        let mut policy = compile_flags(&stores, &text)?.at_any_age();
        // That takes a user's bundles from the trash too.
        policy.rules.iter_mut().for_each(|rule| rule.mandatory = request.user.is_some());
        Ok(Self { job: stores.with_rules(policy, RunScope::Remove, host), request, sessions, doubts })
    }

    /// Begins the run, and refuses it if one of the sessions would stay.
    pub fn begin<'a>(&'a self, host: &'a Host) -> Result<Run<'a>> {
        let mut run = self.job.begin(&Task::Apply, "rm", host)?;
        run.give_reason(self.request.reason.clone());
        if let Err(refusal) = self.check(run.report()) {
            return Err(run.refuse(refusal).into());
        }
        let sample = || Erasure::sample(&run, &self.sessions, self.request.user.clone(), &self.doubts);
        run.erasure = self.request.erase.then(sample);
        Ok(run)
    }

    /// What could not be read, and may hide more of the user's sessions.
    pub fn doubts(&self) -> &[String] {
        &self.doubts
    }

    /// The sessions that must go, each with the path of its store unless any will do.
    fn wanted(&self) -> BTreeSet<(Option<String>, &str)> {
        let RemoveRequest { ids, user, skip_held, to_trash, .. } = &self.request;
        let is_left =
            |it: &&Listed| (*skip_held && !it.holds.is_empty()) || (*to_trash && it.whereabouts == Whereabouts::Trash);
        let is_named = |it: &&Listed| user.is_some() && it.user.as_deref() == user.as_deref();
        let of_user = self.sessions.iter().filter(|it| is_named(it) && !is_left(it));
        of_user.map(|it| (Some(self.job.path_of(it)), &*it.id)).chain(ids.iter().map(|id| (None, &**id))).collect()
    }

    /// Refuses a plan in which one of the sessions stays.
    pub fn check(&self, planned: &Report) -> Result<(), Refusal> {
        let wanted = self.wanted();
        // A user's bundle can have the id of another user's session in the store.
        let in_store = self.sessions.iter().filter(|it| it.whereabouts == Whereabouts::Store);
        let in_store: BTreeSet<_> = in_store.map(|it| &*it.id).collect();
        let mut named = planned.stores.iter().flat_map(|store| {
            let is_wanted = |id| {
                wanted.contains(&(None, id))
                    || (wanted.contains(&(Some(store.path.clone()), id)) && in_store.contains(id))
            };
            Vec::from_iter(store.sessions.iter().filter(|session| is_wanted(&session.id)))
        });
        let Some(kept) = named.find(|session| !session.action.removes()) else { return self.check_trash(planned) };
        let why = match (kept.cause, &kept.family) {
            (Cause::NoRule, Some(root)) => {
                format!("it is part of the conversation `{root}`, which goes only as a whole")
            }
            (Cause::Held, _) if self.request.user.is_some() => {
                format!("{}; `--skip-held` takes the others", kept.reason)
            }
            (Cause::Shared, _) => format!("{}; `--include-shared` lifts that", kept.reason),
            (Cause::Recent, _) => format!("{}; `--include-recent` lifts that", kept.reason),
            (Cause::Open, _) => format!("{}; `--include-open` lifts that", kept.reason),
            (Cause::Pinned, _) => format!("{}; `--include-pinned` lifts that", kept.reason),
            (Cause::MemorySource, _) => format!("{}; `--include-memory-source` lifts that", kept.reason),
            _ => kept.reason.clone(),
        };
        Err(Refusal::Unsafe(format!("`{}` cannot be removed: {why}. Nothing was changed", kept.id)))
    }

    /// Refuses a plan that leaves one of the sessions in the trash, which is the only other place where it can be.
    fn check_trash(&self, planned: &Report) -> Result<(), Refusal> {
        let mut left = self.wanted();
        for store in &planned.stores {
            let purged = store.purges.iter().chain(&store.trashed_backups).flat_map(|bundle| &bundle.sessions);
            for id in store.sessions.iter().map(|session| &session.id).chain(purged) {
                left.remove(&(None, &**id));
                left.remove(&(Some(store.path.clone()), &**id));
            }
        }
        let Some((_, id)) = left.first().filter(|_| !planned.failed()) else { return Ok(()) };
        let why = format!(
            "`{id}` cannot be erased from the trash or the backups: it is held, as `retain trash list` then shows, or needs \
             `--include-recent` or another `--include-*` flag, or goes only with the rest of its conversation. Nothing \
             was changed"
        );
        Err(Refusal::Unsafe(why))
    }
}

/// The sessions that an erasure or a user's removal takes.
fn selected(stores: &Job, request: &RemoveRequest, host: &Host) -> Vec<Listed> {
    match &request.user {
        Some(user) => stores.sessions(&Query { user: Some(user.clone()), ..Query::default() }, host).sessions,
        None if request.erase => {
            stores
                .sessions(&Query { ids: Some(request.ids.iter().cloned().collect()), ..Query::default() }, host)
                .sessions
        }
        None => Vec::new(),
    }
}

/// Narrows `stores` to those that have a session of `user`, and gives the reasons why there may be more.
fn keep_stores_of(stores: &mut Job, user: &str, erase: bool, host: &Host) -> Result<Vec<String>> {
    let Person { sessions, doubts } = Person::find(stores, user, host)?;
    let paths: BTreeSet<_> = sessions.iter().map(|session| stores.path_of(session)).collect();
    stores.found.stores.retain(|located| paths.contains(&*located.store.path().to_string_lossy()));
    stores.found.stores.iter_mut().for_each(|located| located.store.takes_routes = erase);
    stores.found.failures.clear();
    Ok(doubts)
}

/// Narrows `stores` to those that have any of the sessions. Each must be in one; to be erased, its trash will do.
fn keep_stores_with(stores: &mut Job, RemoveRequest { ids, erase, .. }: &RemoveRequest, host: &Host) -> Result<()> {
    // An error comes up again below, where it is reported.
    if let ([only], [], []) = (&stores.found.stores[..], &stores.found.failures[..], &stores.found.globs[..])
        && matches!(has_rows(&only.store, ids, host), Ok(true))
    {
        return Ok(());
    }
    let (mut found, mut unread) = (BTreeSet::new(), Vec::new());
    for (at, judged) in stores.judge(FactSet::default(), host).into_iter().enumerate() {
        match judged {
            Ok(Judged { inventory, vanished, is_whole, .. }) => {
                unread.extend((!is_whole).then(|| stores.found.stores[at].blank_report()));
                let has = |id: &&String| inventory.position(id).is_some() || vanished.iter().any(|it| *it.id == ***id);
                found.extend(ids.iter().filter(has).map(|id| (&**id, at)));
            }
            Err(report) => unread.push(*report),
        }
    }
    let is_clear = stores.found.stores.len() == 1 && found.len() == ids.len();
    let trashes = if is_clear { Vec::new() } else { stores.trash(host) };
    let mut with_trashed = found.clone();
    for (at, trash) in trashes.iter().take(stores.found.stores.len()).enumerate() {
        let trashed = trash.bundles.iter().flat_map(|bundle| &bundle.sessions).filter_map(|id| ids.get(&**id));
        with_trashed.extend(trashed.map(|id| (&**id, at)));
        let failed =
            |error: &String| StoreReport { error: Some(error.clone()), ..stores.found.stores[at].blank_report() };
        unread.extend(trash.errors.first().map(failed));
    }
    // A script that is run again must not come to mean another store's session.
    stores.expect_one_session_each(&with_trashed, &unread, host)?;
    if *erase {
        found.clone_from(&with_trashed);
    }
    let present: BTreeSet<_> = found.iter().map(|(id, _)| *id).collect();
    if let Some(id) = ids.iter().find(|id| !present.contains(id.as_str())) {
        if with_trashed.iter().any(|(trashed, _)| trashed == id) {
            let advice = "`retain trash purge` removes its bundle, and `--erase` every other trace too";
            return Err(Error::Usage(format!("`{id}` is in the trash already; {advice}")));
        }
        let failure = unread.into_iter().find_map(|store| store.error);
        let unread = failure.map_or_else(String::new, |error| format!(" that could be read ({error})"));
        return Err(Error::Usage(format!(
            "there is no session `{id}` in any store{unread}; give the whole id, and `--store KIND=PATH` for a store \
             that `retain status` does not list"
        )));
    }
    let (wanted, mut places): (BTreeSet<_>, _) = (found.iter().map(|(_, at)| *at).collect(), 0..);
    stores.found.stores.retain(|_| places.next().is_some_and(|at| wanted.contains(&at)));
    stores.found.failures.clear();
    Ok(())
}

/// Whether a store's database has all of `ids`. Unlike a judgement, this reads no other session.
fn has_rows(store: &Store, ids: &BTreeSet<String>, host: &Host) -> Result<bool> {
    let databases = store.snapshot(host.now)?;
    let found = primary(&databases).map(|it| it.has_all(ids.iter().map(String::as_str))).transpose()?;
    Ok(found.flatten().unwrap_or(ids.is_empty()))
}
