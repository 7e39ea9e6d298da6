//! A policy and the stores that it finds on a host: where every command starts.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use self::found::{FoundStores, UnreachableStore};
use self::locate::locate;
use crate::agents::{Agent, kinds};
use crate::decide::Verdicts;
use crate::error::{Error, Result};
use crate::fs::{open_files, platform};
use crate::host::{Host, in_threads};
use crate::layout::Layout;
use crate::plan::warnings::{FAR_OFF, threat_of};
use crate::plan::{LocatedStore, Planner, RunScope, StorePlan, space};
use crate::policy::{Backup, Destination, Hold, Places, Policy, StoreSpec};
use crate::report::{Report, StoreReport};
use crate::review::Scenario;
use crate::session::{FactSet, Inventory, Session, Text};
use crate::state::State;
use crate::store::adapter::Sweep;
use crate::syntax::Source;
use crate::warning::Warning;

mod catalog;
pub(crate) mod erasure;
mod found;
mod history;
mod idle_lines;
mod linked_homes;
mod locate;
mod overlapping;
mod real_home;
mod run;
mod saved;
mod servers;

mod status;
mod usage;
mod variables;

pub use crate::apply::restore::PathMap;
pub use catalog::{Ids, Listed, Outlook, Query, SessionList, Sort, Unread, Whereabouts};
pub use history::{Log, StoreTrash};
pub use locate::usual_folders;
pub use run::{Approval, KeepRequest, RestoreSource, Run, Task};
pub use saved::SavedPlan;
pub use status::{LargeSession, LastRun, Part, StoreStatus};
pub use usage::{Left, Usage};

/// A policy, and the stores that it finds.
pub struct Job {
    pub(crate) policy: Policy,
    /// The policy's file, where it has one.
    origin: Option<PathBuf>,
    scope: RunScope,
    is_previewed: bool,
    /// The policy's `receipts` lines, with each folder's whole path.
    destinations: Vec<Destination>,
    pub(crate) found: FoundStores,
}

/// Where a store is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The name of its `store` line.
    pub name: Text,
    /// Its kind.
    pub kind: Text,
    /// Its database of sessions, or else its data directory.
    pub path: PathBuf,
    /// Its data directory.
    pub data: PathBuf,
    /// The block of its `store` line, as a policy has it; empty if it has none.
    pub block: String,
}

/// A store's sessions, with all that was used to decide their fates.
#[derive(Clone, Debug)]
pub struct Judged {
    /// Where the store is.
    pub location: Location,
    /// The policy, with `~` standing for the home of the store's owner.
    pub policy: Policy,
    /// Its sessions, those that its rows keep marked as blocked.
    pub inventory: Inventory,
    /// The policy's holds, and those on record.
    pub holds: Vec<Hold>,
    /// What the policy makes of them.
    pub verdicts: Verdicts,
    /// The sessions that the agent has deleted, and that a backup stands in for.
    pub vanished: Vec<Session>,
    /// Whether it can have no other sessions.
    pub(crate) is_whole: bool,
    sweeps: Vec<Sweep>,
}

impl Judged {
    /// Where the agent's own cleanup gets to the session at `place` before the policy does.
    pub fn own_cleanup(&self, place: usize, now: Timestamp) -> Vec<Warning> {
        let session = (&self.inventory.sessions[place], &self.verdicts.sessions[place]);
        self.sweeps.iter().filter_map(|sweep| threat_of(sweep, &self.inventory.kind, [session], now)).collect()
    }
}

impl Job {
    /// Finds the stores of the policy in the file `origin`. No database is opened, but for several in PostgreSQL.
    pub fn new(policy: Policy, origin: &Path, host: &Host) -> Result<Self> {
        let origin: PathBuf = host.cwd.join(origin).components().collect();
        let found = locate(&policy, origin.parent().unwrap_or(&host.cwd), true, host)?;
        let folder = origin.parent().unwrap_or(&host.cwd);
        let place = |destination: &Destination| match destination {
            Destination::Folder(path) => {
                locate::resolve(&path.to_string_lossy(), folder, host).map(Destination::Folder)
            }
            Destination::Bucket { .. } => Ok(destination.clone()),
        };
        let destinations = policy.receipts.iter().map(place).collect::<Result<_>>()?;
        Ok(Self {
            policy: at_home(policy, host),
            destinations,
            origin: Some(origin),
            scope: RunScope::Policy,
            is_previewed: true,
            found,
        })
    }

    /// A job with no rules for the stores that `choices` name, each `KIND`, `KIND=PATH` or `KIND=URL`.
    /// With none, it is for all that are found.
    pub fn for_stores(choices: &[String], host: &Host) -> Result<Self> {
        let all = kinds().iter().map(|kind| kind.name.to_owned()).collect::<Vec<_>>();
        let (mut specs, mut layouts, mut in_servers) = (Vec::new(), Vec::new(), Vec::new());
        for choice in if choices.is_empty() { &all } else { choices } {
            let (kind, path) = choice.split_once('=').map_or((&**choice, None), |(kind, path)| (kind, Some(path)));
            if path == Some("") {
                return Err(Error::Usage(format!(
                    "`--store {choice}` has no path; for the usual place, leave out the `=`"
                )));
            }
            if servers::is_address(choice) {
                in_servers.push(servers::chosen(choice, &mut layouts, host)?);
                continue;
            }
            if Agent::named(kind).is_none() {
                layouts.push(recorded_layout(kind, path, host)?);
            }
            specs.push(StoreSpec {
                name: kind.into(),
                kind: kind.into(),
                path: path.map(str::to_owned),
                ..StoreSpec::default()
            });
        }
        let mut policy = Policy::for_stores(specs);
        policy.layouts = layouts;
        let mut found = locate(&policy, &host.cwd, !choices.is_empty(), host)?;

        let has_several_servers = in_servers.len() > 1;
        for located in in_servers {
            policy.stores.push(located.spec.clone());
            found.add_named(located)?;
        }
        for located in &mut found.stores {
            let doubt = locate::recall_policy(located, &mut policy, host);
            located.store.doubt = doubt.unwrap_or_else(|error| Some(error.to_string())).or(located.store.doubt.take());
        }
        if has_several_servers {
            overlapping::keep_all_in(&mut found.stores);
        }
        Ok(Self { policy, destinations: Vec::new(), origin: None, scope: RunScope::Marker, is_previewed: true, found })
    }

    /// The same stores under a policy that a command's flags stand for.
    pub(crate) fn with_rules(self, policy: Policy, scope: RunScope, host: &Host) -> Self {
        Self { policy: at_home(policy, host), origin: None, scope, ..self }
    }

    /// The same job for only those of its stores that `wanted` accepts.
    pub fn only(mut self, wanted: impl Fn(&Location) -> bool) -> Self {
        self.found.stores.retain(|located| wanted(&located.location()));
        self.found.globs.clear();
        self.found.out_of_reach.clear();
        self.found.failures.retain(|UnreachableStore { spec, path, .. }| {
            let (name, kind, block) = (spec.name.clone(), spec.kind.clone(), spec.tables.block());
            wanted(&Location { name, kind, path: path.clone(), data: path.clone(), block })
        });
        self
    }

    /// The absolute path of its policy's file, if it has one.
    pub fn origin(&self) -> Option<&Path> {
        self.origin.as_deref()
    }

    /// Its policy.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The stores that were found.
    pub fn locations(&self) -> Vec<Location> {
        self.found.stores.iter().map(LocatedStore::location).collect()
    }

    /// Why one of its stores of this `kind` cannot be looked into, if any.
    pub fn why_unreachable(&self, kind: &str) -> Option<&str> {
        self.found.failures.iter().find(|failure| *failure.spec.kind == *kind).map(|failure| &*failure.why)
    }

    /// The stores that were looked for and are absent.
    pub fn notes(&self) -> &[String] {
        &self.found.notes
    }

    /// For a run that has consent already: its plan does not estimate what the run will measure.
    pub fn without_preview(self) -> Self {
        Self { is_previewed: false, ..self }
    }

    /// For a policy that was written for the stores of `found`: keeps every session of a store that it sees otherwise.
    pub fn in_place_of(mut self, found: &Self) -> Self {
        for LocatedStore { store, .. } in &mut self.found.stores {
            let mut originals = found.found.stores.iter().map(|located| &located.store);
            if let Some(original) =
                originals.find(|it| it.path() == store.path() && it.layout.name == store.layout.name)
            {
                let is_other = original.layout.text != store.layout.text || original.added != store.added;
                let why =
                    || "the last `apply` gave this store another layout; pass its policy as `--policy`".to_owned();
                store.doubt = original.doubt.clone().or(is_other.then(why)).or(store.doubt.take());
            }
        }
        self
    }

    /// Fails if a policy knows more of one of its stores than it does, which a policy printed from it would lack too.
    pub fn expect_whole_layouts(&self) -> Result<()> {
        let stores = &self.found.stores;
        let is_unlike = |[a, b]: &[LocatedStore; 2]| {
            a.spec.name == b.spec.name && (a.spec.tables != b.spec.tables || a.store.layout.text != b.store.layout.text)
        };
        let unlike = stores.array_windows().find(|pair| is_unlike(pair)).map(|[a, _]| {
            format!(
                "the last `apply` saw the stores of `{}` in different ways; pass its policy as `--policy`",
                a.spec.name
            )
        });
        let doubt = stores.iter().find_map(|located| located.store.doubt.clone()).or(unlike);
        doubt.map_or(Ok(()), |why| Err(Error::Usage(why)))
    }

    /// The error for a job without a store: why one cannot be used or was not found, or else `otherwise`.
    pub(crate) fn no_store(&self, otherwise: &str) -> Error {
        match (self.found.failures.first(), self.found.notes.first()) {
            (Some(UnreachableStore { why, .. }), _) => Error::Unreadable(why.clone()),
            (None, note) => Error::Usage(note.map_or(otherwise, String::as_str).to_owned()),
        }
    }

    /// Whether the user has told an agent itself to clean up, or not to. No database is opened.
    pub fn is_decided_in_agent(&self, host: &Host) -> bool {
        self.found.stores.iter().any(|LocatedStore { store, .. }| store.own_cleanup(host).decided)
    }

    /// The kinds among its stores whose agents may delete old sessions by themselves. No database is opened.
    pub fn kinds_with_own_cleanup(&self, host: &Host) -> Vec<Text> {
        let sweeps = |LocatedStore { store, .. }: &&LocatedStore| {
            let cleanup = store.own_cleanup(host);
            cleanup.is_unread || cleanup.sweeps.iter().any(|sweep| sweep.after < FAR_OFF || sweep.most.is_some())
        };
        self.found.stores.iter().filter(sweeps).map(|located| located.spec.kind.clone()).collect()
    }

    /// What each layout of the policy's own asks of a store in vain: the layout's name, and the fault.
    pub fn check_layouts(&self, host: &Host) -> Vec<(Text, String)> {
        let mut all = Vec::new();
        for located in self.found.stores.iter().filter(|located| self.policy.layouts.contains(&located.store.layout)) {
            let faults = located.store.layout_faults(host).unwrap_or_else(|error| vec![error.to_string()]);
            all.extend(faults.into_iter().map(|fault| (located.spec.kind.clone(), fault)));
        }
        all
    }

    /// Previews the policy. `facts` are read for every session, whether the policy needs them or not.
    pub fn plan(&self, facts: FactSet, host: &Host) -> Report {
        let plan = |located| Planner { facts, ..self.planner(located, host)? }.plan(located);
        let stores = self.read_each(|located| match plan(located) {
            Ok((plan, report)) => {
                // Freeing a million sessions takes as long as printing them.
                let sessions = plan.survey.inventory.sessions;
                rayon::spawn(|| drop(sessions));
                report
            }
            Err(error) => located.failure(&error),
        });
        self.report(stores, host)
    }

    /// Previews a job of one store, and keeps the plan behind the report.
    pub(crate) fn plan_only_store(&self, host: &Host) -> Result<(StorePlan<'_>, Report)> {
        let located = &self.found.stores[0];
        let (plan, report) =
            self.planner(located, host)?.plan(located).map_err(|error| Error::Unreadable(error.to_string()))?;
        Ok((plan, self.report(vec![report], host)))
    }

    /// Reads the stores of different kinds side by side. Those of one kind can open each other's databases.
    fn read_each<'a, T: Send>(&'a self, read: impl Fn(&'a LocatedStore) -> T + Sync) -> Vec<T> {
        open_files::forget_last_look();
        self.read_each_at(|_, located| read(located))
    }

    /// The same, with each store's place.
    fn read_each_at<'a, T: Send>(&'a self, read: impl Fn(usize, &'a LocatedStore) -> T + Sync) -> Vec<T> {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for (at, located) in self.found.stores.iter().enumerate() {
            by_kind.entry(&located.spec.kind).or_default().push((at, located));
        }
        let read_all =
            |stores: Vec<(usize, &'a LocatedStore)>| Vec::from_iter(stores.iter().map(|(at, it)| (*at, read(*at, it))));
        let mut results = in_threads(by_kind.into_values(), read_all).into_iter().flatten().collect::<Vec<_>>();
        results.sort_by_key(|(at, _)| *at);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Each store's sessions and verdicts, or the report of why it cannot be read.
    pub fn judge(&self, facts: FactSet, host: &Host) -> Vec<Result<Judged, Box<StoreReport>>> {
        let judge = |located: &LocatedStore| {
            let planner = Planner { facts, ..self.planner(located, host)? };
            let judgement = planner.judge(located)?;
            Ok(Judged {
                location: located.location(),
                policy: planner.policy.into_owned(),
                is_whole: judgement.survey.sees_all(),
                inventory: judgement.survey.inventory,
                holds: judgement.effective_holds.holds,
                verdicts: judgement.verdicts,
                vanished: judgement.stand_ins.bundles.into_iter().flat_map(|it| it.manifest.sessions).collect(),
                sweeps: if located.spec.backup == Backup::All { Vec::new() } else { judgement.own_cleanup.sweeps },
            })
        };
        let judged = self.read_each(|located| judge(located).map_err(|error| located.failure(&error).into()));
        judged.into_iter().chain(self.unreachable_stores().map(|report| Err(report.into()))).collect()
    }

    /// Like [`Self::judge`], where a part of the stores is no answer.
    pub fn judge_all(&self, facts: FactSet, host: &Host) -> Result<Vec<Judged>> {
        let unread = |store: Box<StoreReport>| {
            Error::Unreadable(format!("cannot read the store `{}`: {}", store.name, store.error.unwrap_or_default()))
        };
        self.judge(facts, host).into_iter().map(|judged| judged.map_err(unread)).collect()
    }

    /// The policy with the sessions of its stores, each store placed by its real path.
    pub fn scenario(&self, facts: FactSet, host: &Host) -> Result<Scenario> {
        let (mut stores, mut placed) = (Vec::new(), BTreeMap::new());
        for Judged { location, inventory, mut policy, holds, .. } in self.judge_all(facts, host)? {
            let place = location.path.canonicalize().unwrap_or(location.path).to_string_lossy().into_owned();
            // The policy's own holds come first, and only what they mean here is taken from them.
            for (own, in_force) in policy.holds.iter_mut().zip(holds) {
                own.other_meanings = in_force.other_meanings;
            }
            placed.insert(place.clone(), policy);
            stores.push((place, inventory));
        }
        Ok(Scenario { policy: self.policy.clone(), stores, placed, notes: self.found.notes.clone() })
    }

    fn planner<'a>(&'a self, located: &LocatedStore, host: &'a Host) -> Result<Planner<'a>> {
        let home = located.store.homes(host)?.owner;
        let policy = if home.as_deref().map(Path::new) == host.path_var("HOME").as_deref() {
            Cow::Borrowed(&self.policy)
        } else {
            Cow::Owned(self.policy.clone().placed(Places { home: home.as_deref(), real: &platform::real_path }))
        };
        Ok(Planner {
            policy,
            scope: &self.scope,
            facts: FactSet::default(),
            is_previewed: self.is_previewed,
            saved: None,
            host,
        })
    }

    fn unreachable_stores(&self) -> impl Iterator<Item = StoreReport> {
        self.found.failures.iter().map(|UnreachableStore { spec, path, why }| StoreReport {
            name: spec.name.clone(),
            kind: spec.kind.clone(),
            path: path.to_string_lossy().into_owned(),
            error: Some(why.clone()),
            ..StoreReport::default()
        })
    }

    /// The report on these stores, one for each target, and on those that could not be looked into.
    fn report(&self, mut stores: Vec<StoreReport>, host: &Host) -> Report {
        space::share_room(&mut stores);
        stores.extend(self.unreachable_stores());
        let idle = self.idle_lines(&stores, host);
        if let Some(first) = stores.iter_mut().find(|store| store.error.is_none()) {
            first.warnings.extend(idle);
        }
        Report { forecast: host.is_forecast(), notes: self.found.notes.clone(), ..Report::new(host.now, stores) }
    }
}

impl LocatedStore {
    fn location(&self) -> Location {
        Location {
            name: self.spec.name.clone(),
            kind: self.spec.kind.clone(),
            path: self.store.path().to_owned(),
            data: self.store.data.clone(),
            block: self.spec.tables.block(),
        }
    }

    fn failure(&self, error: &Error) -> StoreReport {
        StoreReport { error: Some(error.to_string()), ..self.blank_report() }
    }
}

fn at_home(policy: Policy, host: &Host) -> Policy {
    let home = host.home().ok().map(|home| home.to_string_lossy().into_owned());
    policy.placed(Places { home: home.as_deref(), real: &platform::real_path })
}

/// The layout of a policy's own that a store was last run with.
fn recorded_layout(kind: &str, path: Option<&str>, host: &Host) -> Result<Layout> {
    let path = path.map(|path| locate::resolve(path, &host.cwd, host)).transpose()?;
    let data = path.as_deref().and_then(|path| if path.is_file() { path.parent() } else { Some(path) });
    let recorded = data.map(State::recorded_layouts).transpose()?.unwrap_or_default();
    layout_among(recorded, kind)
}

fn parse_recorded(text: String) -> Result<Layout> {
    Layout::parse(&Source::new("the recorded layout", text)).map_err(|_| {
        Error::Unreadable("this retain cannot read the layout of the last `apply`; pass `--policy`".to_owned())
    })
}

fn layout_among(recorded: Vec<String>, kind: &str) -> Result<Layout> {
    recorded.into_iter().flat_map(parse_recorded).find(|layout| layout.name == kind).ok_or_else(|| {
        let built_in = kinds().iter().map(|kind| kind.name).collect::<Vec<_>>().join(", ");
        Error::Usage(format!(
            "`{kind}` is no kind of store; the built-in ones are {built_in}, and a policy's own needs `--policy`"
        ))
    })
}
