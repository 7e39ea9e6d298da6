//! The HTTP server: an API over the same jobs as the commands, and the plan's page, live.

mod endpoint;
mod guard;
mod live_page;
mod openapi;
mod policy;
mod previews;
mod prune;
mod response;
mod routes;
mod transport;

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use retain_engine::Host;
use retain_engine::host::{Disk, Monitor};

pub(crate) use self::guard::{Guard, Token};
use self::previews::Previews;
use self::response::ApiError;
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
}

impl Server {
    pub(crate) fn new(stores: StoreArgs, guard: Guard, host: &Host) -> Self {
        let fixed_now = (host.now != host.clock).then_some(host.now);
        let host = Host { monitor: Arc::new(Quiet(Arc::clone(&host.monitor))), ..host.clone() };
        Self { stores, guard, host, fixed_now, previews: Previews::default() }
    }

    /// The host at this moment.
    fn host(&self) -> Host {
        let clock = Timestamp::now();
        Host { clock, now: self.fixed_now.unwrap_or(clock), ..self.host.clone() }
    }

    fn cleanup(&self, host: &Host) -> Result<AutoPolicy> {
        Ok(AutoPolicy::of(&self.stores, host).map_err(ApiError::policy)?)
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
