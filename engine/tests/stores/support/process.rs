//! Other processes: this test binary again, as a run that is killed or as an agent. A process cannot see its own
//! locks, so a thread would not do.

use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use retain_engine::Selection;
use retain_engine::job::Task;
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

use super::{Watcher, World};

const ROLE: &str = "RETAIN_TEST_ROLE";

/// A [`Task`] that can be sent to another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Apply(String),
    Restore,
    Purge,
    Optimize(Option<PathBuf>),
}

#[derive(Serialize, Deserialize)]
enum Role {
    Run { home: PathBuf, stores: String, free: Option<u64>, order: Order, dies_at: usize },
    Confined { home: PathBuf, stores: String, order: Order },
    Agent(PathBuf),
}

impl Order {
    pub(crate) fn run(&self, world: &World) -> retain_engine::Result<retain_engine::report::Report> {
        match self {
            Self::Apply(rules) => world.run(rules, &Task::Apply),
            Self::Restore => world.run(super::KEEP, &Task::Restore(Selection::All)),
            Self::Purge => world.run(super::KEEP, &Task::Purge(Some(Selection::All))),
            Self::Optimize(via) => world.run(super::KEEP, &Task::Optimize { via: via.clone() }),
        }
    }

    /// Runs it in a process that is killed before the step with this number.
    pub(crate) fn die_at(&self, step: usize, world: &World) {
        let role = Role::Run {
            home: world.path.clone(),
            stores: world.stores.clone(),
            free: world.free,
            order: self.clone(),
            dies_at: step,
        };
        let output = role.spawn().wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(9), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// Runs it in a process that `shell`, such as `sh`, starts after the commands in `setup`. It must succeed.
    /// The error is what that printed.
    pub(crate) fn try_after(&self, shell: &[&str], setup: &str, world: &World) -> Result<(), String> {
        let role = Role::Confined { home: world.path.clone(), stores: world.stores.clone(), order: self.clone() };
        let mut command = Command::new(shell[0]);
        command.args(&shell[1..]).arg("-c").arg(format!(r#"{setup} && exec "$0" "$@""#));
        command.arg(std::env::current_exe().unwrap());
        let output = role.spawn_with(command).wait_with_output().unwrap();
        output.status.success().then_some(()).ok_or_else(|| String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

impl Role {
    fn spawn(&self) -> Child {
        self.spawn_with(Command::new(std::env::current_exe().unwrap()))
    }

    fn spawn_with(&self, mut command: Command) -> Child {
        command.args(["--exact", "support::process::play_a_role", "--ignored", "--nocapture"]);
        command.env_clear().env(ROLE, serde_json::to_string(self).unwrap());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    }
}

/// A process that has a database open, and runs the statements that it is sent. It is killed when this is dropped.
pub(crate) struct Agent {
    process: Child,
    replies: Lines<BufReader<ChildStderr>>,
}

impl Agent {
    /// Returns once the file is open. In WAL mode an agent shows only after its first query.
    pub(crate) fn start(database: &Path) -> Self {
        let mut process = Role::Agent(database.to_owned()).spawn();
        let mut agent = Self { replies: BufReader::new(process.stderr.take().unwrap()).lines(), process };
        agent.wait();
        agent
    }

    pub(crate) fn connect(database: &Path) -> Self {
        let mut agent = Self::start(database);
        agent.execute("PRAGMA user_version");
        agent
    }

    /// Sends statements on one line, and does not wait for them.
    pub(crate) fn send(&mut self, sql: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{sql}").unwrap();
    }

    /// Waits for what was sent, which must succeed, and gives how often it ran.
    #[track_caller]
    pub(crate) fn wait(&mut self) -> usize {
        let reply = self.replies.next().unwrap().unwrap();
        reply.parse().unwrap_or_else(|_| panic!("the agent's write failed: {reply}"))
    }

    #[track_caller]
    pub(crate) fn execute(&mut self, sql: &str) {
        self.send(sql);
        self.wait();
    }

    /// Has it open and close a file, which drops all its locks on that file.
    pub(crate) fn lose_locks_on(&mut self, file: &Path) {
        self.execute(&format!("TOUCH {}", file.display()));
    }

    /// Has it close the database, as it does when it ends in the normal way.
    pub(crate) fn quit(mut self) {
        assert!(self.process.wait().unwrap().success());
    }

    /// Has it run `sql` again and again while `work` lasts, and gives how often that was.
    #[track_caller]
    pub(crate) fn repeating(&mut self, sql: &str, work: impl FnOnce()) -> usize {
        self.send(&format!("REPEAT {sql}"));
        work();
        self.send("");
        self.wait()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// A file system that is mounted until this is dropped.
pub(crate) struct Mount(PathBuf);

impl Mount {
    /// `None` where this user may not mount.
    pub(crate) fn new(arguments: &[&str], at: &Path) -> Option<Self> {
        let mounted = Command::new("mount").args(arguments).arg(at).output();
        mounted.is_ok_and(|output| output.status.success()).then(|| Self(at.to_owned()))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).output();
    }
}

fn be_an_agent(database: &Path) {
    // With rusqlite's default, it waits 5 s for a lock, as most agents do.
    let connection = rusqlite::Connection::open(database).unwrap();
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || std::io::stdin().lines().try_for_each(|line| sender.send(line.unwrap())));
    eprintln!("0");
    for line in &lines {
        if let Some(file) = line.strip_prefix("TOUCH ") {
            drop(std::fs::File::open(file).unwrap());
            eprintln!("1");
            continue;
        }
        let repeated = line.strip_prefix("REPEAT ");
        let mut count = 0;
        let outcome = loop {
            count += 1;
            let outcome = connection.execute_batch(repeated.unwrap_or(&line));
            if outcome.is_err() || repeated.is_none() || lines.try_recv() != Err(TryRecvError::Empty) {
                break outcome;
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        eprintln!("{}", outcome.map_or_else(|error| error.to_string(), |()| count.to_string()));
    }
}

#[test]
#[ignore = "other tests start it as a process"]
fn play_a_role() {
    match std::env::var(ROLE).ok().map(|role| serde_json::from_str(&role).unwrap()) {
        Some(Role::Run { home, stores, free, order, dies_at }) => {
            let mut world = World::at(&home, &stores);
            world.free = free;
            let watcher = Watcher::at(dies_at, |_| Ok(kill_process(getpid(), Signal::KILL)?));
            panic!("the run ended before step {dies_at}: {:?}", order.run(&world.watched(watcher)));
        }
        Some(Role::Confined { home, stores, order }) => {
            drop(super::only(order.run(&World::at(&home, &stores)).unwrap()))
        }
        Some(Role::Agent(database)) => be_an_agent(&database),
        None => {}
    }
}
