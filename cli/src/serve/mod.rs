//! The HTTP server: an API over the same jobs as the commands, and the plan's page, live.

mod browser;
mod endpoint;
mod guard;
mod openapi;
mod page;
mod policy;
mod previews;
mod prune;
mod response;
mod routes;
mod runs;
mod session;
mod transport;

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use retain_engine::host::{Disk, Monitor};
use retain_engine::{Host, Job};

pub(crate) use self::browser::open_in_browser;
pub(crate) use self::guard::{Guard, Token};
use self::previews::Previews;
use self::response::ApiError;
use self::runs::Runs;
pub(crate) use self::transport::serve;
use crate::args::shared::StoreArgs;
use crate::auto::policy::AutoPolicy;

/// What all requests share. The policy is read, and its stores are found, anew for each.
pub(crate) struct Server {
    stores: StoreArgs,
    guard: Guard,
    host: Host,
    /// `--now`
    fixed_now: Option<Timestamp>,
    previews: Previews,
    runs: Runs,
}

impl Server {
    pub(crate) fn new(stores: StoreArgs, guard: Guard, host: &Host) -> Self {
        let fixed_now = (host.now != host.clock).then_some(host.now);
        let host = Host { monitor: Arc::new(Quiet(Arc::clone(&host.monitor))), ..host.clone() };
        Self { stores, guard, host, fixed_now, previews: Previews::default(), runs: Runs::default() }
    }

    /// The host at this moment.
    fn host(&self) -> Host {
        let clock = Timestamp::now();
        Host { clock, now: self.fixed_now.unwrap_or(clock), ..self.host.clone() }
    }

    fn cleanup(&self, host: &Host) -> Result<AutoPolicy> {
        Ok(AutoPolicy::narrowed_to(&self.stores, host).map_err(ApiError::policy)?)
    }

    /// The policy's job, for the stores that `choice` means.
    fn job(&self, choice: Option<&str>, host: &Host) -> Result<Job> {
        Ok(policy::select_stores(self.cleanup(host)?.job, choice)?)
    }
}

/// Stops when the process is told to, and shows no progress.
struct Quiet(Arc<dyn Monitor>);

impl Monitor for Quiet {
    fn cancelled(&self) -> bool {
        self.0.cancelled()
    }

    fn disk(&self, path: &Path) -> io::Result<Disk> {
        self.0.disk(path)
    }
}

#[cfg(test)]
mod tests;
