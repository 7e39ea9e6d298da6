//! The flags of `prune`, and the policy that they come to.

use std::path::{Path, PathBuf};

use jiff::SignedDuration;

use crate::error::{Error, Result};
use crate::host::Host;
use crate::job::Job;
use crate::one_off::{compile_flags, holds_text, include_line, policy_text};
use crate::plan::{LocatedStore, RunScope};
use crate::policy::{Action, Clock, Protection, StoreSpec, escape_glob};
use crate::session::{FactName, FactSet, Session};
use crate::syntax::quote;

/// The flags of `prune`.
#[derive(Clone, Debug, Default)]
pub struct PruneRequest {
    /// The window, in whole hours. Zero takes every age.
    pub older_than: SignedDuration,
    /// Which time the window counts from.
    pub by: Clock,
    /// Which projects.
    pub scope: Projects,
    /// What happens; [`Action::Keep`] previews a deletion.
    pub action: Action,
    /// The protections that are lifted.
    pub include: Vec<Protection>,
    /// A Rhai predicate.
    pub when: Option<String>,
    /// The source, exactly.
    pub source: Option<String>,
    /// A part of the title, in any case.
    pub title: Option<String>,
    /// A part of the model's name, in any case.
    pub model: Option<String>,
}

impl PruneRequest {
    /// A window of so many days, or else the longest that a policy can have.
    pub fn days(count: u32) -> SignedDuration {
        SignedDuration::from_hours(24 * i64::from(count.min(3_650_000)))
    }

    /// A script's variable that is not set must not select more sessions.
    fn expect_no_empty_text(&self) -> Result<()> {
        let project = if let Projects::Project(it) | Projects::Known(it) = &self.scope { Some(it) } else { None };
        let texts = [("project", project), ("title", self.title.as_ref()), ("model", self.model.as_ref())];
        let empty = texts.into_iter().find(|(_, text)| text.is_some_and(String::is_empty));
        empty.map_or(Ok(()), |(name, _)| Err(Error::Usage(format!("the {name} to select by is empty"))))
    }

    /// The lines of its rule, but for `match`.
    fn rule_lines(&self) -> Vec<String> {
        let when = self.predicate().map(|predicate| format!("when {}", quote(&predicate)));
        [when, include_line(&self.include), Some(self.action_line())].into_iter().flatten().collect()
    }

    /// The flags that `match` cannot express, as one Rhai predicate.
    fn predicate(&self) -> Option<String> {
        let mut tests = Vec::new();
        for (fact, part) in [("title", &self.title), ("model", &self.model)] {
            if let Some(part) = part {
                let literal = serde_json::Value::from(part.to_lowercase());
                tests.push(format!("session.{fact}.to_lower().contains({literal})"));
            }
        }
        if let Some(when) = &self.when {
            // The line break ends any comment in it.
            tests.push(if tests.is_empty() { when.clone() } else { format!("({when}\n)") });
        }
        (!tests.is_empty()).then(|| tests.join(" && "))
    }

    fn action_line(&self) -> String {
        let action = if self.action == Action::Keep { Action::Delete } else { self.action };
        let hours = self.older_than.as_hours().max(1);
        let window = if hours % 24 == 0 { format!("{}d", hours / 24) } else { format!("{hours}h") };
        let by = if self.by == Clock::Created { r#" by="created""# } else { "" };
        let remark = if self.older_than.is_zero() { " // The command takes any age, which no policy can." } else { "" };
        format!(r#"{action} after="{window}"{by}{remark}"#)
    }
}

/// Which projects a prune covers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Projects {
    /// The one that the working directory is in.
    #[default]
    Current,
    /// The one with this id, or in this directory.
    Project(String),
    /// The one that the store knows by exactly this id or directory, which is never looked up on the disk.
    Known(String),
    /// All of them.
    All,
}

/// A prune, ready to be planned or run as its [`Prune::job`].
pub struct Prune {
    /// The store, under the policy that the flags come to.
    pub job: Job,
    /// That policy.
    pub policy_text: String,
    pub(super) request: PruneRequest,
}

impl Prune {
    /// `stores` must have found one store, or a main database beside its channels, which is then the one.
    pub fn new(mut stores: Job, request: PruneRequest, host: &Host) -> Result<Self> {
        request.expect_no_empty_text()?;
        let located = main_store(&stores)?.clone();
        stores.found.stores.truncate(1);

        let mut conditions = Vec::from_iter(scope_condition(&stores, &located, &request.scope, host)?);
        conditions.extend(request.source.iter().map(|source| format!("source {}", quote(&escape_glob(source)))));
        let store = StoreSpec { path: Some(located.store.path().to_string_lossy().into_owned()), ..located.spec };
        let policy_text = policy_text(&stores, &[store], "prune", &conditions, &request.rule_lines());
        let mut policy = compile_flags(&stores, &policy_text)?;
        let policy_text = policy_text + holds_text(&stores).as_str();
        if request.older_than.is_zero() {
            policy = policy.at_any_age();
        }
        let scope = if request.action == Action::Archive { RunScope::Marker } else { RunScope::Prune };
        Ok(Self { job: stores.with_rules(policy, scope, host), policy_text, request })
    }
}

/// The only store, or the main database beside its channels.
fn main_store(job: &Job) -> Result<&LocatedStore> {
    let stores = &job.found.stores;
    // One that cannot be reached may be the one that is meant.
    let Some(first) = stores.first().filter(|_| job.found.failures.is_empty()) else {
        return Err(job.no_store("no store was found; name one with `--store KIND=PATH`"));
    };
    let stem = |located: &LocatedStore| located.store.path().with_extension("").into_os_string().into_encoded_bytes();
    let is_channel = |other: &LocatedStore| {
        other.store.data == first.store.data
            && other.spec.path == first.spec.path
            && stem(other).starts_with(&stem(first))
    };
    if !stores.iter().all(is_channel) {
        let flag = |LocatedStore { spec, store, .. }: &LocatedStore| {
            format!("\n--store {}={}", spec.kind, store.path().display())
        };
        let choices: String = stores.iter().map(flag).collect();
        return Err(Error::Usage(format!("several stores were found; choose one of these:{choices}")));
    }
    Ok(first)
}

/// The line of `match` that confines a prune to its scope. `located` is the one store of `stores`.
fn scope_condition(
    stores: &Job,
    LocatedStore { store, .. }: &LocatedStore,
    scope: &Projects,
    host: &Host,
) -> Result<Option<String>> {
    let named = match scope {
        Projects::All => return Ok(None),
        Projects::Current => None,
        Projects::Project(named) | Projects::Known(named) => Some(&**named),
    };
    let written: PathBuf = host.cwd.join(named.unwrap_or_default()).components().collect();
    let real = if matches!(scope, Projects::Known(_)) { None } else { written.canonicalize().ok() };
    // No session has a directory with `..` in it.
    let written = real.clone().filter(|_| written.iter().any(|name| name == "..")).unwrap_or(written);
    if let Some(id) = store.adapter.project_id(store, named, real.as_deref(), host)? {
        return Ok(Some(id_condition(&id)));
    }
    // A store that cannot be read is left to the run, which reports it.
    if let Some(named) = named
        && let Some(sessions) = sessions_with_projects(stores, host)
    {
        if sessions.iter().any(|session| session.project_id.known().is_some_and(|id| **id == *named)) {
            return Ok(Some(id_condition(named)));
        }
        let is_directory = real.as_deref().is_some_and(Path::is_dir);
        let is_exact = matches!(scope, Projects::Known(_));
        let is_it = |project: &Path| if is_exact { project == written } else { project.starts_with(&written) };
        let mut projects = sessions.iter().filter_map(|session| session.project.known());
        // The folder need not exist any more.
        if !is_directory && !projects.any(|project| is_it(Path::new(&**project))) {
            return Err(Error::Usage(format!("no project has the id or the directory `{named}`")));
        }
    }
    Ok(Some(folder_condition(written, real)))
}

fn sessions_with_projects(stores: &Job, host: &Host) -> Option<Vec<Session>> {
    let facts = FactSet::of(&[FactName::Project, FactName::ProjectId]);
    Some(stores.judge(facts, host).into_iter().next()?.ok()?.inventory.sessions)
}

fn id_condition(id: &str) -> String {
    format!("project_id {}", quote(&escape_glob(id)))
}

/// A folder as it was written, and as it is with its symlinks resolved.
fn folder_condition(written: PathBuf, real: Option<PathBuf>) -> String {
    let real = real.filter(|real| *real != written);
    let folders: Vec<_> =
        [written].into_iter().chain(real).map(|folder| quote(&escape_glob(&folder.to_string_lossy()))).collect();
    format!("project {}", folders.join(" "))
}
