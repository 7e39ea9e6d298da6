//! What every command runs in: this process's host, and its terminal.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use retain_engine::Host;

use crate::console::progress::Terminal;

/// The host and the terminal that a command runs with.
pub(crate) struct Context {
    pub(crate) host: Host,
    /// The host's monitor.
    pub(crate) terminal: Arc<Terminal>,
}

impl Context {
    /// This process's environment, working directory and clock. `now` is `--now`.
    pub(crate) fn real(now: Option<Timestamp>) -> Result<Self> {
        let cwd = std::env::current_dir().context("cannot find the working directory")?;
        let terminal = Arc::new(Terminal::default());
        let mut host = Host::new(std::env::vars_os(), cwd, Timestamp::now());
        host.http = std::sync::Arc::new(super::http::Client);
        host.now = now.unwrap_or(host.clock);
        host.monitor = terminal.clone();
        Ok(Self { host, terminal })
    }

    /// `--now`, or else `default`.
    pub(crate) fn now_or(&self, default: Timestamp) -> Timestamp {
        if self.host.now == self.host.clock { default } else { self.host.now }
    }
}
