//! `prune`: everything older than a window, in one store.

use jiff::SignedDuration;

use super::{include_line, into_job, policy_text};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::job::Job;
use crate::plan::Target;
use crate::policy::{Action, Clock, Protection, StoreSpec, escape_glob};
use crate::syntax::quote;

/// The flags of `prune`.
#[derive(Clone, Debug, Default)]
pub struct PruneRequest {
    /// The window, in whole hours. Zero takes every age.
    pub older_than: SignedDuration,
    /// Which time the window counts from.
    pub by: Clock,
    /// Which projects.
    pub scope: Scope,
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
}

/// Which projects a prune covers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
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
    /// `stores` must have found one data directory. Of several databases there, the main one is pruned.
    pub fn new(mut stores: Job, request: PruneRequest, host: &Host) -> Result<Self> {
        let targets = &mut stores.located.targets;
        let is_apart = targets.iter().any(|target| target.store.data != targets[0].store.data);
        if targets.is_empty() || is_apart {
            let found: Vec<_> = targets
                .iter()
                .map(|target| format!("\n--store {}={}", target.spec.kind, target.store.path().display()))
                .collect();
            return Err(Error::Invalid(match (&found[..], stores.notes().first()) {
                ([], Some(note)) => note.clone(),
                ([], None) => "no store was found; name one with `--store KIND=PATH`".to_owned(),
                _ => format!("several stores were found; choose one of these:{}", found.concat()),
            }));
        }
        targets.truncate(1);
        let target = targets[0].clone();

        let mut conditions = Vec::from_iter(scope_condition(&target, &request.scope, host)?);
        conditions.extend(request.source.iter().map(|source| format!("source {}", quote(&escape_glob(source)))));
        let has_part = |(fact, part): (&str, &Option<String>)| {
            let text = serde_json::to_string(&part.as_ref()?.to_lowercase()).ok()?;
            Some(format!("session.{fact}.to_lower().contains({text})"))
        };
        let mut tests: Vec<_> =
            [("title", &request.title), ("model", &request.model)].into_iter().filter_map(has_part).collect();
        tests.extend(
            request
                .when
                .iter()
                .map(|when| if tests.is_empty() { when.clone() } else { format!("({when}\n)") })
                .collect::<Vec<_>>(),
        );

        let hours = request.older_than.as_hours().max(1);
        let window = if hours % 24 == 0 { format!("{}d", hours / 24) } else { format!("{hours}h") };
        let action = if request.action == Action::Keep { Action::Delete } else { request.action };
        let by = if request.by == Clock::Created { " by=\"created\"" } else { "" };
        let when = (!tests.is_empty()).then(|| format!("when {}", quote(&tests.join(" && "))));
        let body: Vec<_> = when
            .into_iter()
            .chain(include_line(&request.include))
            .chain([format!("{action} after=\"{window}\"{by}")])
            .collect();

        let store = StoreSpec { path: Some(target.store.path().to_string_lossy().into_owned()), ..target.spec };
        let policy_text = policy_text(&stores, &[store], "prune", &conditions, &body);
        Ok(Self { job: into_job(stores, &policy_text, request.older_than.is_zero(), host)?, policy_text, request })
    }
}

fn scope_condition(Target { store, .. }: &Target, scope: &Scope, host: &Host) -> Result<Option<String>> {
    let named = match scope {
        Scope::All => return Ok(None),
        Scope::Current => None,
        Scope::Project(named) | Scope::Known(named) => Some(&**named),
    };
    let written: std::path::PathBuf = host.cwd.join(named.unwrap_or_default()).components().collect();
    let real = if matches!(scope, Scope::Known(_)) { None } else { written.canonicalize().ok() };
    if let Some(id) = store.reader.project_id(store, named, real.as_deref(), host)? {
        return Ok(Some(format!("project_id {}", quote(&escape_glob(&id)))));
    }
    let real = real.filter(|real| *real != written);
    let folders: Vec<_> =
        [written].into_iter().chain(real).map(|folder| quote(&escape_glob(&folder.to_string_lossy()))).collect();
    Ok(Some(format!("project {}", folders.join(" "))))
}
