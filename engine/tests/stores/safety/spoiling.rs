//! Spoil any one thing that a plan reads, and no more goes than before.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use retain_engine::decide::Cause;
use retain_engine::report::Report;
use retain_synth::{Codex, Database, OpenCode, Spec, Store, Zuno, opencode};
use serde_json::json;

use super::backups::agent_deletes;
use crate::support::{Check, DELETE, KEEP, Kind, NOW, Sample, Server, World, for_each_kind};

const HOLD: &str = r#"hold "case" reason="Legal" { match { repo "*audited*" } }"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Spoiling {
    Denied,
    DanglingLink,
    Garbage,
    Empty,
    WrongJsonType,
    Null,
    /// A file for a folder, or a folder for a file.
    WrongShape,
}

impl Spoiling {
    const ALL: [Self; 7] = [
        Self::Denied,
        Self::DanglingLink,
        Self::Garbage,
        Self::Empty,
        Self::WrongJsonType,
        Self::Null,
        Self::WrongShape,
    ];

    fn suits(self, path: &Path) -> bool {
        let is_json = path.extension().is_some_and(|end| ["json", "jsonl", "yaml"].iter().any(|json| end == *json));
        match self {
            Self::Garbage => path.is_file(),
            // An empty transcript, database or YAML file is one with nothing in it, and can be read.
            Self::Empty => path.extension().is_some_and(|end| end == "json" || end == "zst"),
            Self::WrongJsonType => is_json,
            Self::Null => is_json && path.extension().is_some_and(|end| end != "yaml"),
            // A plain file among the folders of projects is no project, and has nothing to hide.
            Self::WrongShape => {
                !(path.is_dir()
                    && ["projects", "agent/sessions", ".gemini/tmp"]
                        .iter()
                        .any(|it| path.parent().unwrap().ends_with(it)))
            }
            Self::Denied | Self::DanglingLink => true,
        }
    }

    /// What `look` sees while `path` is spoilt. A new file time would keep a session by itself, so the time stays.
    fn during<T>(self, path: &Path, aside: &Path, look: impl FnOnce() -> T) -> T {
        let before = path.metadata().unwrap();
        let put =
            |content: &[u8]| fs::write(path, content).and_then(|()| File::open(path)?.set_modified(before.modified()?));
        if self != Self::Denied {
            fs::rename(path, aside).unwrap();
        }
        match self {
            Self::Denied => fs::set_permissions(path, Permissions::from_mode(0o000)),
            Self::DanglingLink => symlink("nowhere", path),
            Self::Garbage => put(&b"\xff\0noise".repeat(100)),
            Self::Empty => put(b""),
            Self::Null => put(b"null\n"),
            Self::WrongJsonType => put(b"[7]\n"),
            Self::WrongShape if before.is_dir() => put(b""),
            Self::WrongShape => fs::create_dir(path),
        }
        .unwrap();
        let seen = look();
        match self {
            Self::Denied => fs::set_permissions(path, before.permissions()),
            _ => fs::remove_file(path).or_else(|_| fs::remove_dir(path)).and_then(|()| fs::rename(aside, path)),
        }
        .unwrap();
        seen
    }
}

/// All that a plan takes, with how many of each.
fn losses(report: &Report) -> BTreeMap<String, u64> {
    let mut losses = BTreeMap::new();
    for store in &report.stores {
        losses.extend(store.gone().iter().map(|id| (format!("session {id}"), 1)));
        losses.extend(store.files.iter().map(|file| (format!("file {}", file.path), 1)));
        losses.extend(store.purges.iter().map(|bundle| (format!("bundle {}", bundle.bundle), 1)));
        losses.extend(store.tables.iter().map(|table| (format!("rows {} {}", store.path, table.table), table.rows)));
    }
    losses
}

pub(super) fn checkout(world: &World, project: &str) {
    let git = world.project(project).join(".git");
    let config = format!("[remote \"origin\"]\nurl = https://git.example/{project}.git\n");
    world.put(git.join("HEAD"), "ref: refs/heads/main\n", 1).and(world.put(git.join("config"), config, 1)).unwrap();
    fs::create_dir_all(git.join("objects")).and(fs::create_dir_all(git.join("refs"))).unwrap();
}

/// Adds sessions and files that are old enough to go, and that one thing or another outside them keeps.
fn add_the_wanted(world: &World, sample: &mut Sample) {
    let data = sample.data.clone();
    let put =
        |path: &str, content: serde_json::Value| drop(world.put(data.join(path), content.to_string(), 1).unwrap());
    let mut old = |name: &str| sample.add(Spec::new(name).days(200));
    let [a, b, c] = ["a", "b", "c"].map(&mut old);
    match sample.kind {
        Kind::ClaudeCode => {
            put("settings.json", json!({"cleanupPeriodDays": 20}));
            world.put("etc/claude-code/managed-settings.json", r#"{"cleanupPeriodDays": 90}"#, 1).unwrap();
            put("sessions/2000000001.json", json!({"pid": 2_000_000_001, "pidDomain": "elsewhere", "sessionId": a}));
            put("jobs/1/state.json", json!({"sessionId": b}));
            put("daemon/roster.json", json!({"workers": [c]}));
            let [copied, base] = ["copied", "base"].map(|name| sample.add(Spec::new(name).days(200)));
            put(&format!("projects/-moved/{copied}.jsonl"), json!({"type": "user"}));
            let helper = sample.add(Spec::new("linked").days(200).parent(&base));
            let fork = sample.add(Spec::new("fork").days(3));
            let folder = sample.transcript(&fork).unwrap().with_extension("");
            fs::create_dir(&folder).unwrap();
            world.link(sample.transcript(&helper).unwrap(), folder.join("agent.jsonl"), 3.0);
        }
        Kind::Wave => {
            put("settings.json", json!({"cleanupPeriodDays": 90}));
            let snapshot = world.put(data.join(format!("file-history/{a}/0@v1")), "before", 200).unwrap();
            put("projects/other/later.jsonl", json!({"blocks": [{"snapshots": [{"snapshotPath": snapshot}]}]}));
            put(&format!("projects/moved/{b}.jsonl"), json!({"role": "user"}));
        }
        Kind::Codex => {
            put(".codex-global-state.json", json!({"pinned-thread-ids": [a]}));
            put("session_index.jsonl", json!({"id": b, "thread_name": "audit"}));
            let mut queue = Database::at(&data.join("queue_1.sqlite"));
            queue.insert("queued_items", json!({"id": "1", "thread_id": c})).and(queue.close()).unwrap();
            let [base, listed] = ["base", "listed"].map(|name| sample.add(Spec::new(name).days(200)));
            sample.add(Spec::new("fork").days(40).fork_of(base));
            sample.add(Spec::new("pinned").days(200).pinned());
            let mut desktop = Codex::create(&world.outside("desktop"), NOW).unwrap();
            assert_eq!(desktop.add(Spec::new("listed")).and_then(|id| desktop.close().map(|()| id)).unwrap(), listed);
            world.put(data.join("sqlite/state_5.sqlite"), fs::read(&desktop.db).unwrap(), 1).unwrap();
        }
        Kind::Hermes | Kind::Hermes19 => {
            world.put(data.join("config.yaml"), "sessions: {retention_days: 20}", 1).unwrap();
            world.put("etc/hermes/config.yaml", "sessions: {retention_days: 90}", 1).unwrap();
            put(&format!("sessions/{a}.jsonl"), json!({"role": "user"}));
            let chat = sample.add(Spec::new("chat").days(200).open());
            put("sessions/sessions.json", json!({"key": {"session_id": chat}}));
            sample.add(Spec::new("cron_j_20260101_000000").days(200).set("cwd", ()));
            put("cron/jobs.json", json!({"jobs": [{"id": "j", "workdir": world.project("audited")}]}));
        }
        Kind::OpenCode | Kind::OpenCode2 => {
            world.put(".local/state/opencode/session.json", json!({"pinned": [a]}).to_string(), 1).unwrap();
            let mut other = OpenCode::create(&world.outside("other"), opencode::Version::V1, NOW).unwrap();
            other.add(Spec::new("first")).and(other.close()).unwrap();
            fs::copy(&other.db, data.join("opencode-copy.db")).unwrap();
        }
        Kind::GeminiCli => {
            put("settings.json", json!({"general": {"sessionRetention": {"maxAge": "90d"}}}));
            // The file of an older version lies beside the one in which the session went on.
            let resumed = sample.add(Spec::new("resumed").days(3));
            let legacy = json!({"sessionId": resumed, "startTime": "2026-01-01T00:00:00Z", "messages": []});
            world.put(sample.transcript(&resumed).unwrap().with_extension("json"), legacy.to_string(), 200).unwrap();
        }
        Kind::QwenCode => {
            put("sessions/2000000001.json", json!({"pid": 2_000_000_001, "pidNs": 1, "sessionId": a}));
            sample.add(Spec::new("pinned").days(200).pinned());
        }
        Kind::Pi => drop(sample.add(Spec::new("same-id").days(300).project("billing").set("id", a))),
        Kind::CopilotCli => {
            put("open-sessions-state.json", json!({a: {"working": false}}));
            sample.add(Spec::new("named").days(200).pinned());
        }
        Kind::Cline => {
            sample.add(Spec::new("favourite").days(200).pinned());
            sample.execute(&format!("DELETE FROM sessions WHERE session_id = '{b}'"));
            let marked = sample.add(Spec::new("marked-in-its-manifest").days(200).pinned());
            sample.execute(&format!("UPDATE sessions SET metadata_json = '{{}}' WHERE session_id = '{marked}'"));
        }
        Kind::Zuno => {
            let server = Server::answering(200, r#"{"data":{"ses_a":{"type":"running"}}}"#);
            world.put(".local/state/zuno/servers/1.url", &server.url, 1).unwrap();
            let mut other = Zuno::create(&world.outside("other"), 15, NOW).unwrap();
            other.add(Spec::new("first")).and(other.close()).unwrap();
            fs::copy(&other.db, data.join("zuno-copy.db")).unwrap();
        }
    }
}

/// Adds the backups of two sessions that the agent has deleted. One is due, and one is a held subagent.
fn add_stand_ins(world: &World, sample: &mut Sample) {
    let due = sample.add(Spec::new("vanished").days(200).project("billing"));
    let root = sample.add(Spec::new("kept-by-a-backup").days(200).project("billing"));
    let has_subagents = [Kind::Zuno, Kind::Hermes, Kind::OpenCode, Kind::Codex, Kind::Cline].contains(&sample.kind);
    if has_subagents {
        sample.add(Spec::new("vanished-helper").days(200).title("audit").parent(&root));
    }
    let backing_up = world.with_stores(&format!("store \"{}\" backup=#true", sample.kind.name()));
    backing_up.later(-6).apply(KEEP);
    let rules = format!(
        r#"rule "helper" {{ match {{ subagent #true; title "audit" }}; delete after="1d" }}
           rule "due" {{ match {{ id "{due}" }}; delete after="1d" }}"#
    );
    assert_eq!(agent_deletes(world, &rules), 1 + u64::from(has_subagents));
}

/// Root can read anything, so it has the test run again by a user who cannot. Says whether it did.
pub(super) fn is_run_as_nobody() -> bool {
    const NOBODY: u32 = 65_534;
    if !rustix::process::geteuid().is_root() {
        return false;
    }
    // That user may be unable to reach the binary by its path.
    let binary = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists());
    let mut test = Command::new(binary.unwrap_or_else(|| std::env::current_exe().unwrap()));
    test.args(["--exact", std::thread::current().name().unwrap()]).env_clear().current_dir("/");
    let output = test.uid(NOBODY).gid(NOBODY).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    true
}

fn no_more_goes_when_any_one_file_or_folder_is_spoilt(kind: Kind) {
    if is_run_as_nobody() {
        return;
    }
    let (world, mut sample, _) = kind.filled();
    for project in ["shop", "billing", "audited"] {
        checkout(&world, project);
    }
    add_stand_ins(&world, &mut sample);
    // The trash has a bundle that is due, one that is not, and one that only a hold on record keeps.
    for (name, grace) in [("due", "1d"), ("waiting", "30d"), ("recorded", "1d")] {
        let id = sample.add_with_files(Spec::new(name).title(name).project("billing"), 300);
        world
            .later(-5)
            .apply(&format!(r#"{HOLD}; rule "one" {{ match {{ id "{id}" }}; trash after="1d" grace="{grace}" }}"#));
    }
    let recorded = world
        .trash()
        .into_iter()
        .find(|bundle| bundle.title.as_deref() == Some("recorded"))
        .unwrap()
        .sessions
        .remove(0);
    let on_record = format!(r#"hold "earlier" reason="Legal" {{ match {{ id "{recorded}" }} }}"#);
    world.later(-5).apply(&format!(r#"{HOLD}; {on_record}; rule "all" {{ keep "forever" }}"#));
    sample.add(Spec::new("held").days(200).project("audited"));
    sample.add(Spec::new("within-the-window").days(60));
    add_the_wanted(&world, &mut sample);

    let window =
        if matches!(kind, Kind::ClaudeCode | Kind::Wave | Kind::Hermes | Kind::GeminiCli) { "native" } else { "90d" };
    let rules = format!(
        r#"{HOLD}; hold "named" reason="Legal" {{ match {{ title "audit" }} }}
        rule "old" {{ include "open"; delete after="{window}" }}"#
    );
    let before = losses(&world.preview(&rules));
    for sort in ["session ", "bundle "] {
        assert!(before.keys().any(|loss| loss.starts_with(sort)), "no {sort}goes: {before:?}");
    }
    let aside = world.outside("aside").join("original");
    let mut faults = BTreeSet::new();
    for path in world.paths().into_iter().skip(1).filter(|path| !path.is_symlink()) {
        for spoiling in Spoiling::ALL.into_iter().filter(|spoiling| spoiling.suits(&path)) {
            let after = spoiling.during(&path, &aside, || losses(&world.preview(&rules)));
            let more = after.into_iter().find(|(loss, count)| before.get(loss).unwrap_or(&0) < count);
            faults.extend(more.map(|(loss, _)| format!("{spoiling:?} {}: {loss}", path.display())));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert_eq!(losses(&world.preview(&rules)), before);
}
for_each_kind!(no_more_goes_when_any_one_file_or_folder_is_spoilt);

/// A home with an old session in the checkout `audited`, one in `shop`, and the ids of both.
fn two_checkouts() -> (World, [String; 2]) {
    let (world, mut sample) = Kind::Wave.empty();
    let ids = ["audited", "shop"].map(|project| {
        checkout(&world, project);
        sample.add(Spec::new(project).days(200).project(project))
    });
    (world, ids)
}

fn held_plan(world: &World) -> retain_engine::report::StoreReport {
    world.plan(&format!("{HOLD}; {DELETE}"))
}

#[test]
fn a_hold_on_a_remote_binds_however_git_fails() {
    let (world, [_, other]) = two_checkouts();
    assert_eq!(held_plan(&world).gone(), [&other]);
    let programs = world.outside("bin");
    let world = world.with_var("PATH", &programs);
    assert_eq!(held_plan(&world).gone(), [""; 0]);
    // A script that this process has just written can be busy, so these are links to programs that exist.
    for program in ["/usr/bin/false", "/usr/bin/true", "/bin/echo"] {
        symlink(program, programs.join("git")).unwrap();
        assert_eq!(held_plan(&world).gone(), [""; 0], "{program}");
        fs::remove_file(programs.join("git")).unwrap();
    }
}

#[test]
fn git_is_not_led_to_another_repository() {
    let (world, [held, other]) = two_checkouts();
    let shop = world.project("shop").join(".git");
    for (variable, value) in [("GIT_DIR", shop.clone()), ("GIT_CONFIG", shop.join("config")), ("GIT_COMMON_DIR", shop)]
    {
        assert_eq!(held_plan(&world.with_var(variable, value)).gone(), [&other], "{variable}");
    }
    // The folder of all projects is a repository too, and the held one's is damaged, then gone, then all of it is.
    checkout(&world, "");
    let audited = world.project("audited");
    for lost in [audited.join(".git/objects"), audited.join(".git"), audited] {
        fs::remove_dir_all(&lost).unwrap();
        assert_eq!(held_plan(&world).session(&held).cause, Cause::Held, "{lost:?}");
    }
}

#[test]
fn a_hold_tries_every_remote_and_frees_a_checkout_that_has_none() {
    let (world, [_, other]) = two_checkouts();
    let renamed = "[remote \"upstream\"]\nurl = https://git.example/audited.git\n";
    world.put(world.project("audited").join(".git/config"), renamed, 1).unwrap();
    world.put(world.project("shop").join(".git/config"), "[core]\nbare = false\n", 1).unwrap();
    assert_eq!(held_plan(&world).gone(), [other]);
}

#[test]
fn a_tracked_folder_has_the_remote_of_its_checkout() {
    let (world, mut sample) = Kind::Wave.empty();
    checkout(&world, "shop");
    let id = sample.add(Spec::new("below").days(200).project("shop/src"));
    world.put(world.project("shop/src/main.rs"), "", 1).unwrap();
    let mut add = Command::new("git");
    assert!(add.env_clear().args(["add", "."]).current_dir(world.project("shop")).status().unwrap().success());
    assert_eq!(held_plan(&world).gone(), [id]);
}

#[test]
fn a_folder_is_not_tracked_because_another_ends_in_its_name() {
    let (world, mut sample) = Kind::Wave.empty();
    checkout(&world, "shop");
    sample.add(Spec::new("lost").days(200).project("shop/billing"));
    for file in ["shop/docs/billing/a.md", "shop/billing/b.md"] {
        world.put(world.project(file), "", 1).unwrap();
    }
    let mut add = Command::new("git");
    assert!(add.env_clear().args(["add", "docs"]).current_dir(world.project("shop")).status().unwrap().success());
    assert_eq!(held_plan(&world).gone(), [""; 0]);
}

#[test]
fn a_folder_without_a_repository_has_no_remote_for_a_rule_and_may_have_lost_one_for_a_hold() {
    let (world, mut sample) = Kind::Wave.empty();
    let id = sample.add(Spec::new("notes").days(200).project("notes"));
    world.put(world.project("notes/todo.md"), "", 1).unwrap();

    assert_eq!(
        world.plan(&format!(r#"rule "oss" {{ match {{ repo "*acme*" }}; keep "forever" }}; {DELETE}"#)).gone(),
        [id]
    );
    let held = held_plan(&world);
    assert!(held.gone().is_empty() && held.warning("hold-unanswerable").unwrap().contains("`project`"));
}

#[test]
fn an_empty_folder_may_be_the_mount_point_of_a_checkout() {
    let (world, mut sample) = Kind::Wave.empty();
    sample.add(Spec::new("away").days(200).project("disk"));
    fs::create_dir_all(world.project("disk")).unwrap();
    let policy = format!(r#"rule "oss" {{ match {{ repo "*acme*" }}; keep "forever" }}; {DELETE}"#);
    assert_eq!(world.plan(&policy).gone(), [""; 0]);
}
