//! A server for the browser to open, and what the tests share.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use retain_synth::Spec;
use serde_json::Value;

use crate::webdriver::Browser;
use crate::world::{World, words};

#[path = "../../../engine/tests/stores/support/skip.rs"]
mod skip;

pub(crate) use skip::skip;

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);

pub(crate) const TRASH: &str = r#"trash after="90d""#;

/// `retain serve`, for as long as this lives.
pub(crate) struct Server(Child);

impl Server {
    /// Serves `policy.kdl`, and opens its page.
    pub(crate) fn open(world: &World, browser: &Browser) -> Self {
        Self::open_with(&mut Self::command(world), browser)
    }

    pub(crate) fn command(world: &World) -> Command {
        let mut command = world.command(&words("serve policy.kdl --listen 127.0.0.1:0"));
        // No real scheduler or browser can be found there.
        command.env("PATH", world.root.join("bin"));
        command
    }

    /// Starts it, and gives the link that it prints.
    pub(crate) fn start(command: &mut Command) -> (Self, String) {
        let mut server = Self(command.spawn().unwrap());
        let link = BufReader::new(server.0.stdout.take().unwrap()).lines().next().expect("it starts").unwrap();
        (server, link)
    }

    pub(crate) fn open_with(command: &mut Command, browser: &Browser) -> Self {
        let (server, link) = Self::start(command);
        browser.go(&link);
        browser.shows("h1", "Plan for policy.kdl");
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Sessions `old0`, `old1`… that are due, with the titles `Chat 0`, `Chat 1`…
pub(crate) fn old(count: usize) -> impl Iterator<Item = Spec> {
    (0..count).map(|n| Spec::new(format!("old{n}")).days(100).title(format!("Chat {n}")))
}

/// Opens the confirmation, and agrees.
pub(crate) fn apply(browser: &Browser) {
    browser.click("#apply");
    browser.click("#go");
}

/// What `retain log` has, the newest first.
pub(crate) fn log(world: &World) -> Vec<Value> {
    serde_json::from_value(world.json("log")["runs"].take()).unwrap()
}

/// The value of `attempt`, as soon as it has one.
#[track_caller]
pub(crate) fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(why) => assert!(start.elapsed() < PATIENCE, "{why}"),
        }
        std::thread::sleep(POLL);
    }
}

pub(crate) fn on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub(crate) fn is_root() -> bool {
    tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0
}
