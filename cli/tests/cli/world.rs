//! A scratch home for one test: an emptied environment, a fixed clock and width, and generated stores.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use jiff::Timestamp;
use retain_synth::{ClaudeCode, Codex, Hermes, OpenCode, Spec, Store, Wave, Zuno, hermes, inspect, opencode};
use serde_json::Value;
use tempfile::TempDir;

/// In the past, since no command changes a store with a `--now` in the future.
pub(crate) const NOW_TEXT: &str = "2026-01-01T00:00:00Z";
pub(crate) const NOW: Timestamp = Timestamp::constant(1_767_225_600, 0);
/// The workspace.
pub(crate) const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub(crate) struct World {
    /// The working directory, where policies are written.
    pub(crate) root: PathBuf,
    /// `HOME`, which is `root/home`.
    pub(crate) home: PathBuf,
    _folder: TempDir,
}

impl World {
    /// A home with no stores.
    pub(crate) fn new() -> Self {
        // Not in TMPDIR: the length of the path decides where lines wrap, and how large rows are.
        let folder = tempfile::Builder::new().prefix("retain-").tempdir_in("/tmp").unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join("home")).unwrap();
        Self { home: root.join("home"), root, _folder: folder }
    }

    /// A home with a believable store of every kind, and the shipped policy as `prod.kdl`.
    pub(crate) fn demo() -> Self {
        let world = Self::new();
        retain_synth::demo(&world.home, NOW).unwrap();
        fs::copy(Path::new(PROJECT).join("policies/prod.kdl"), world.root.join("prod.kdl")).unwrap();
        world
    }

    /// A Zuno store with these sessions, closed. `Spec::new("old")` gets the id `ses_old`.
    pub(crate) fn zuno(&self, sessions: impl IntoIterator<Item = Spec>) -> Zuno {
        filled(Zuno::create(&self.home, 15, NOW).unwrap(), sessions)
    }

    pub(crate) fn hermes(&self, sessions: impl IntoIterator<Item = Spec>) -> Hermes {
        filled(Hermes::create(&self.home, hermes::Schema::V33, NOW).unwrap(), sessions)
    }

    pub(crate) fn wave(&self, sessions: impl IntoIterator<Item = Spec>) -> Wave {
        filled(Wave::create(&self.home, NOW).unwrap(), sessions)
    }

    pub(crate) fn opencode(&self, sessions: impl IntoIterator<Item = Spec>) -> OpenCode {
        filled(OpenCode::create(&self.home, opencode::Version::V1, NOW).unwrap(), sessions)
    }

    pub(crate) fn claude_code(&self, sessions: impl IntoIterator<Item = Spec>) -> ClaudeCode {
        filled(ClaudeCode::create(&self.home, NOW).unwrap(), sessions)
    }

    pub(crate) fn codex(&self, sessions: impl IntoIterator<Item = Spec>) -> Codex {
        filled(Codex::create(&self.home, NOW).unwrap(), sessions)
    }

    /// Writes a file below the working directory.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap()
    }

    /// Writes `policy.kdl`, of one store and one rule with this body.
    pub(crate) fn policy(&self, kind: &str, body: &str) {
        self.write("policy.kdl", format!("store \"{kind}\"\nrule \"expire\" {{\n    {body}\n}}\n"));
    }

    /// Every file and every row in the home, retain's own folders aside.
    pub(crate) fn tree(&self) -> BTreeMap<PathBuf, inspect::Entry> {
        inspect::tree(&self.home).unwrap()
    }

    /// Any program, in this world's environment.
    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", &self.home).env("TMPDIR", &self.root).current_dir(&self.root);
        command.envs([("PATH", "/usr/bin:/bin"), ("LANG", "C.UTF-8"), ("TZ", "UTC"), ("COLUMNS", "80")]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `retain`, ready to run, at [`NOW`] unless the arguments have a `--now`.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_retain"));
        if !arguments.contains(&"--now") {
            command.args(["--now", NOW_TEXT]);
        }
        command.args(arguments);
        command
    }

    /// Runs `retain` with the words of `line`. For arguments with spaces, `world.finish(&mut world.command(&[…]))`.
    pub(crate) fn run(&self, line: &str) -> Outcome {
        self.finish(&mut self.command(&words(line)))
    }

    /// Runs `retain` with `input` piped in.
    pub(crate) fn run_with_input(&self, line: &str, input: &str) -> Outcome {
        let mut child = self.command(&words(line)).stdin(Stdio::piped()).spawn().unwrap();
        // It may have ended without reading.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        self.outcome(child.wait_with_output().unwrap())
    }

    /// Starts `retain` with the words of `line` on a real terminal, which shows both of its streams.
    pub(crate) fn at_terminal(&self, line: &str, variables: &[(&str, &str)]) -> Screen {
        // A background job ignores Ctrl-C, and so would its children. Those of one that handles it do not.
        signal_hook::flag::register_conditional_default(signal_hook::consts::SIGINT, std::sync::Arc::new(true.into()))
            .unwrap();
        let line = format!("exec '{}' --now {NOW_TEXT} {line}", env!("CARGO_BIN_EXE_retain"));
        let mut script = self.program("script");
        let linux = ["-qec", &line, "/dev/null"];
        let macos = ["-q", "/dev/null", "sh", "-c", &line];
        script.args(if cfg!(target_os = "macos") { &macos[..] } else { &linux }).envs(variables.iter().copied());
        Screen { child: script.stdin(Stdio::piped()).spawn().unwrap(), shown: Vec::new() }
    }

    /// The result of a command that must succeed, in `--format json`.
    pub(crate) fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --format json")).exits(0).json()
    }

    pub(crate) fn finish(&self, command: &mut Command) -> Outcome {
        self.outcome(command.output().unwrap())
    }

    pub(crate) fn outcome(&self, output: Output) -> Outcome {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let root = self.root.to_string_lossy().into_owned();
        Outcome { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr), root }
    }
}

/// A program that a test needs. Without it the test is skipped, unless `RETAIN_TEST_ALL` is set.
pub(crate) fn tool(name: &str, package: &str) -> Option<PathBuf> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&search).map(|folder| folder.join(name)).find(|path| path.is_file());
    if found.is_none() {
        assert!(std::env::var_os("RETAIN_TEST_ALL").is_none(), "`{name}` is not on PATH; install {package}");
        eprintln!("skipped: `{name}` is not on PATH; install {package}");
    }
    found
}

pub(crate) fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

fn filled<S: Store>(mut store: S, sessions: impl IntoIterator<Item = Spec>) -> S {
    for session in sessions {
        store.add(session).unwrap();
    }
    store.close().unwrap();
    store
}

/// A command that runs on a terminal.
pub(crate) struct Screen {
    child: Child,
    shown: Vec<u8>,
}

impl Screen {
    /// Waits until the prompt is up.
    pub(crate) fn prompted(self) -> Self {
        self.showing("[y/N] ")
    }

    /// Waits until `text` is on the screen.
    pub(crate) fn showing(mut self, text: &str) -> Self {
        while !self.shown.ends_with(text.as_bytes()) {
            let mut byte = [0];
            let read = self.child.stdout.as_mut().unwrap().read_exact(&mut byte);
            read.unwrap_or_else(|_| panic!("no `{text}` in:\n{}", String::from_utf8_lossy(&self.shown)));
            self.shown.extend(byte);
        }
        self
    }

    /// Types `keys`, and waits for the end. All that was shown is the outcome's standard output.
    pub(crate) fn typed(mut self, keys: &str, world: &World) -> Outcome {
        let mut keyboard = self.child.stdin.take().unwrap();
        keyboard.write_all(keys.as_bytes()).unwrap();
        let mut output = self.child.wait_with_output().unwrap();
        output.stdout = self.shown.into_iter().chain(output.stdout).filter(|byte| *byte != b'\r').collect();
        world.outcome(output)
    }
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    root: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that standard output has `text`, wherever its lines were wrapped.
    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(words(&self.stdout).join(" ").contains(text), "no `{text}` in:\n{}", self.stdout);
        self
    }

    /// The same for standard error.
    #[track_caller]
    pub(crate) fn complains(self, text: &str) -> Self {
        assert!(words(&self.stderr).join(" ").contains(text), "no `{text}` in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}{}", self.stdout, self.stderr))
    }

    /// Compares all of it with `snapshots/cli/NAME.snap`, with the scratch folder, run ids and the real time hidden.
    #[track_caller]
    pub(crate) fn snapshot(&self, name: &str) {
        let mut text = format!("exit: {}\n", self.code.unwrap_or(-1));
        for (stream, content) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            if !content.is_empty() {
                text += &format!("--- {stream}\n{content}");
            }
        }
        snapshot(name, &text.replace(&self.root, "[ROOT]"));
    }
}

/// Compares `text` with `snapshots/cli/NAME.snap`.
#[track_caller]
pub(crate) fn snapshot(name: &str, text: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(Path::new(PROJECT).join("snapshots/cli"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.add_filter(r"\d{8}-\d{6}-[0-9a-f]{8}", "[RUN]");
    settings.add_filter(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", "[TIME]");
    // Whether the disk is low depends on the machine.
    settings.add_filter(r"\nLow disk: .*\n(  .*\n)*", "");
    settings.bind(|| insta::assert_snapshot!(name, text));
}

/// The ids of the sessions that a report gives this action, sorted.
pub(crate) fn chosen<'a>(report: &'a Value, action: &str) -> Vec<&'a str> {
    let sessions = report["stores"].as_array().unwrap().iter().flat_map(|store| store["sessions"].as_array().unwrap());
    let mut ids: Vec<_> =
        sessions.filter(|session| session["action"] == action).map(|session| session["id"].as_str().unwrap()).collect();
    ids.sort_unstable();
    ids
}
