//! The policy that automatic cleanup offers: the user's own, or else the starter.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use retain_engine::syntax::Source;
use retain_engine::{Host, Job};

use super::answer;
use super::last_run;
use super::starter::starter_policy;
use crate::args::shared::StoreArgs;
use crate::files::read::{can_be_read_again, compile_job, is_absent, load_job};
use crate::files::write::replace_file;

/// `[POLICY]`, which other commands without a policy of their own take as `--policy`.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct PolicyArgs {
    /// The policy's file. By default, the one that `auto on` last used, or else one that trashes sessions idle for 90 days.
    #[arg(value_name = "POLICY", conflicts_with_all = ["store", "policy"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    stores: StoreArgs,
}

impl PolicyArgs {
    pub(crate) fn stores(&self) -> StoreArgs {
        StoreArgs { policy: self.file.clone().or_else(|| self.stores.policy.clone()), ..self.stores.clone() }
    }
}

/// The policy that automatic cleanup applies, with its stores.
pub(crate) struct AutoPolicy {
    pub(crate) job: Job,
    /// The policy's absolute path.
    pub(crate) file: PathBuf,
    /// Whether the policy is a starter that is not in `file` yet.
    pub(crate) is_new: bool,
}

impl AutoPolicy {
    /// The policy that `stores` names; else the one that `auto on` recorded; else the starter, as the user may have
    /// edited it since it was saved. Nothing is written.
    pub(crate) fn of(stores: &StoreArgs, host: &Host) -> Result<Self> {
        if let Some(policy) = &stores.policy {
            return Self::saved(host.cwd.join(policy).components().collect(), host);
        }
        let own = if stores.store.is_empty() { Self::own(host)? } else { None };
        own.map_or_else(|| Self::starter(stores, host), Ok)
    }

    /// The same for a single run. There `--store` only narrows the user's own policy, if that has any such store.
    pub(crate) fn narrowed_to(stores: &StoreArgs, host: &Host) -> Result<Self> {
        let chosen = Self::of(stores, host)?;
        let is_narrowed = stores.policy.is_none() && !stores.store.is_empty();
        let Some(own) = (if is_narrowed { Self::own(host)? } else { None }) else { return Ok(chosen) };
        let (wanted, file) = (chosen.job.locations(), own.file.display());
        if let Some(why) = wanted.iter().find_map(|it| own.job.why_unreachable(&it.kind)) {
            bail!("`{file}` may be the policy of this store, and cannot find its own: {why}");
        }
        let paths: Vec<_> = wanted.iter().flat_map(|it| it.path.canonicalize()).collect();
        let job = own.job.only(|it| it.path.canonicalize().is_ok_and(|path| paths.contains(&path)));
        if job.locations().is_empty() {
            return Ok(chosen);
        }
        ensure!(job.locations().len() >= paths.len(), "`{file}` has only some of these stores; add the others there");
        Ok(Self { job, ..own })
    }

    fn saved(file: PathBuf, host: &Host) -> Result<Self> {
        Ok(Self { job: load_job(&file, host)?, file, is_new: false })
    }

    /// The policy that `auto on` recorded, or else the starter as it was saved.
    fn own(host: &Host) -> Result<Option<Self>> {
        if let Some(recorded) = answer::recorded_policy(host)? {
            last_run::expect_policy(&recorded)?;
            return Self::saved(recorded, host).map(Some);
        }
        let file = starter_file(host)?;
        (!is_absent(&file)).then(|| Self::saved(file, host)).transpose()
    }

    fn starter(stores: &StoreArgs, host: &Host) -> Result<Self> {
        let (found, file) = (stores.job(host)?, starter_file(host)?);
        let text = starter_policy(&found, &stores.store, host);
        let job = compile_job(&Source::new(file.to_string_lossy(), text), &file, host)?.in_place_of(&found);
        Ok(Self { job, file, is_new: true })
    }

    /// Fails unless `file` can be what a schedule reads every day.
    pub(super) fn expect_readable_daily(&self) -> Result<()> {
        let file = self.file.display();
        if self.is_new {
            self.job.expect_whole_layouts()?;
            let is_other = std::fs::read(&self.file).is_ok_and(|saved| saved != self.job.policy().text.as_bytes());
            ensure!(!is_other, "`{file}` already has another policy; add the store there, or remove that file");
        } else {
            ensure!(can_be_read_again(&self.file), "`{file}` is not a regular file; save the policy where it can stay");
        }
        Ok(())
    }

    pub(super) fn save(&self) -> Result<()> {
        if self.is_new { replace_file(&self.file, self.job.policy().text.as_bytes(), 0o644) } else { Ok(()) }
    }
}

pub(super) fn starter_file(host: &Host) -> Result<PathBuf> {
    Ok(host.folder("XDG_CONFIG_HOME", ".config")?.join("retain/auto.kdl"))
}
