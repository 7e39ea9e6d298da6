//! Beside a running agent, and beside another run.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use retain_engine::decide::Cause;
use retain_engine::host::Step;
use retain_engine::job::{Approval, Task};
use retain_engine::{Error, Refusal};
use retain_synth::{Spec, inspect};

use crate::support::process::{Agent, Order};
use crate::support::{Check, DELETE, KEEP, Kind, Sample, TRASH, Watcher, World, failure, for_each_kind, only, skip};

const WRITE: &str = "INSERT INTO probe DEFAULT VALUES";
const UNSHARED: [&str; 3] = ["unshare", "--mount", "sh"];
const HIDE_PROC: &str = "mount -t tmpfs tmpfs /proc";

/// Puts a store in a journal mode, and gives it a table that counts an agent's writes.
fn prepare(sample: &Sample, mode: &str) {
    sample.execute("CREATE TABLE probe (number INTEGER PRIMARY KEY)");
    assert_eq!(inspect::column(&sample.db(), &format!("PRAGMA journal_mode = {mode}")).unwrap(), [mode]);
}

fn a_writer_that_is_there_first_loses_nothing(kind: Kind) {
    for mode in ["wal", "delete"] {
        let (world, mut sample) = kind.empty();
        sample.fill(16);
        prepare(&sample, mode);
        let inode = sample.db().metadata().unwrap().ino();
        let mut agent = Agent::connect(&sample.db());
        let written = agent.repeating(WRITE, || {
            let report = world.apply(TRASH);
            assert_eq!(report.gone().len(), 12, "{mode}: {:?}", report.warnings);
            assert_eq!(report.compacted.iter().find(|size| sample.db().to_str() == Some(&size.path)), None);
            assert_eq!(world.restore_all().restored.len(), 12);
        });
        agent.execute(WRITE);
        drop(agent);
        assert_eq!(inspect::count(&sample.db(), "probe").unwrap(), written + 1);
        assert_eq!(inspect::column(&sample.db(), "PRAGMA journal_mode").unwrap(), [mode]);
        assert_eq!(sample.db().metadata().unwrap().ino(), inode);
        sample.assert_sound();
    }
}
for_each_kind!(a_writer_that_is_there_first_loses_nothing: zuno Zuno, hermes Hermes, opencode OpenCode, codex Codex);

/// The agent starts and writes before each step in turn, those of the compaction included.
fn a_late_writer_loses_nothing(kind: Kind, mode: &'static str, rewrites: bool) {
    let (world, sample, _) = if rewrites { kind.mostly_old() } else { kind.filled() };
    prepare(&sample, mode);
    let world = world.with_stores(&format!(r#"{} compact="always""#, world.stores));
    let start = world.image();
    let counter = Arc::new(Watcher::default());
    world.watched(Arc::clone(&counter)).apply(DELETE);
    assert!(counter.steps().contains(&Step::WriteBack) && counter.saw_a_rewrite() == rewrites);
    for (number, step) in counter.steps().into_iter().enumerate() {
        println!("an agent arrives before step {number}, {step:?}");
        world.go_back_to(&start);
        let slot = Arc::new(Mutex::new(None));
        let db = sample.db();
        let arrived = Arc::clone(&slot);
        let watcher = Watcher::at(number, move |_| {
            let mut agent = if mode == "wal" { Agent::connect(&db) } else { Agent::start(&db) };
            agent.send(WRITE);
            // Where retain holds no lock, the write is certain to fall between two of its steps.
            let is_done = matches!(step, Step::Lock | Step::Copy | Step::WriteBack).then(|| agent.wait()).is_some();
            *arrived.lock().unwrap() = Some((agent, is_done));
            Ok(())
        });
        assert_eq!(world.watched(watcher).apply(DELETE).gone().len(), 3);
        let Some((mut agent, is_done)) = slot.lock().unwrap().take() else { continue };
        if !is_done {
            agent.wait();
        }
        agent.execute(WRITE);
        drop(agent);
        assert_eq!(inspect::count(&sample.db(), "probe").unwrap(), 2);
        sample.assert_sound();
    }
}

#[test]
fn a_late_writer_loses_nothing_in_wal_mode() {
    a_late_writer_loses_nothing(Kind::Hermes, "wal", false);
    a_late_writer_loses_nothing(Kind::OpenCode, "wal", true);
}

#[test]
fn a_late_writer_loses_nothing_in_rollback_mode() {
    a_late_writer_loses_nothing(Kind::Hermes, "delete", false);
    a_late_writer_loses_nothing(Kind::OpenCode, "delete", true);
}

fn beside(sample: &Sample, suffix: &str) -> PathBuf {
    format!("{}{suffix}", sample.db().display()).into()
}

#[test]
fn an_agent_without_its_locks_or_its_wal_loses_nothing() {
    let mishaps: [(&[&str], &[&str], _); 5] = [
        (&[""], &[], None),
        (&["", "-shm"], &[], Some("has lost its locks")),
        (&[], &["-wal"], Some("has been deleted")),
        (&[], &["-wal", "-shm"], Some("has been deleted")),
        (&["", "-shm"], &["-wal", "-shm"], Some("has been deleted")),
    ];
    for (unlocked, deleted, refusal) in mishaps {
        println!("unlocked {unlocked:?}, deleted {deleted:?}");
        let (world, sample, [first, ..]) = Kind::Hermes.mostly_old();
        prepare(&sample, "wal");
        let mut agent = Agent::connect(&sample.db());
        agent.execute(WRITE);
        unlocked.iter().for_each(|suffix| agent.lose_locks_on(&beside(&sample, suffix)));
        deleted.iter().for_each(|suffix| std::fs::remove_file(beside(&sample, suffix)).unwrap());

        world.preview(DELETE);
        agent.execute(WRITE);
        let outcome = world.run(DELETE, &Task::Apply);
        match refusal {
            Some(why) => assert!(failure(outcome).contains(why)),
            None => assert_eq!(only(outcome.unwrap()).compacted, []),
        }
        agent.execute(WRITE);
        agent.quit();
        assert_eq!(inspect::count(&sample.db(), "probe").unwrap(), 3);
        assert_eq!(sample.has(&first), refusal.is_some());
        sample.assert_sound();
    }
}

#[test]
fn nothing_is_purged_beside_an_agent_whose_writes_are_out_of_sight() {
    let (world, sample, _) = Kind::Hermes.filled();
    prepare(&sample, "wal");
    world.apply(TRASH);
    let mut agent = Agent::connect(&sample.db());
    agent.execute(WRITE);
    ["", "-shm"].iter().for_each(|suffix| agent.lose_locks_on(&beside(&sample, suffix)));
    ["-wal", "-shm"].iter().for_each(|suffix| std::fs::remove_file(beside(&sample, suffix)).unwrap());
    assert!(failure(world.run(DELETE, &Task::Purge(Some(retain_engine::Selection::All)))).contains("has been deleted"));
    assert_eq!(world.trash().len(), 2);

    let backing_up = world.with_stores(r#"store "hermes" backup=#true"#).later(40);
    let report = backing_up.run(DELETE, &Task::Apply).unwrap();
    assert!(report.failed() && report.totals.purged == 0 && report.totals.backed_up > 0);
}

#[test]
fn an_agent_that_loses_its_locks_during_a_run_keeps_its_wal() {
    let (world, sample, _) = Kind::Hermes.filled();
    prepare(&sample, "wal");
    let agent = Arc::new(Mutex::new(Agent::connect(&sample.db())));
    let (careless, files) = (Arc::clone(&agent), ["", "-shm"].map(|suffix| beside(&sample, suffix)));
    let watcher = Watcher::before(Step::Commit, move |_| {
        files.iter().for_each(|file| careless.lock().unwrap().lose_locks_on(file));
        Ok(())
    });
    assert_eq!(world.watched(watcher).apply(DELETE).gone().len(), 3);
    assert!(beside(&sample, "-wal").exists());
    agent.lock().unwrap().execute(WRITE);
    drop(agent);
    assert_eq!(inspect::count(&sample.db(), "probe").unwrap(), 1);
}

#[test]
fn a_long_read_gives_way_to_a_writer_and_is_begun_again() {
    // Reading the session's time goes on for as long as the agent has not committed.
    let world = World::new(
        r#"store "chats" path="app"
        layout "chats" { database "chats.db" sessions="chat" id="number" { fact "updated" """
            (WITH RECURSIVE n(x) AS (
                SELECT 1 UNION ALL SELECT x + 1 FROM n WHERE x < 1e8 AND NOT EXISTS (SELECT 1 FROM probe)
            ) SELECT iif(max(x), '2020-01-01', NULL) FROM n)
            """ unit="iso"; }; }"#,
    );
    let mut agent = Agent::start(&world.put("app/chats.db", "", 0).unwrap());
    agent.execute("CREATE TABLE chat (number PRIMARY KEY); CREATE TABLE probe (x); INSERT INTO chat VALUES ('old')");
    agent.execute(&format!("BEGIN; {WRITE}"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // If the commit comes before the read after all, the test proves less, but does not fail.
            std::thread::sleep(Duration::from_millis(300));
            agent.execute("COMMIT");
        });
        assert_eq!(world.plan(DELETE).gone(), ["old"]);
    });
}

#[test]
fn a_database_that_loses_no_rows_is_never_locked() {
    let (world, sample, _) = Kind::Codex.filled();
    let memories = sample.data.join("memories_1.sqlite");
    let mut agent = Agent::connect(&memories);
    let watcher = Watcher::before(Step::Commit, move |_| {
        agent.execute("BEGIN; PRAGMA user_version; PRAGMA user_version = 1; COMMIT");
        Ok(())
    });
    assert_eq!(world.watched(watcher).apply(DELETE).gone().len(), 3);
    assert_eq!(inspect::column(&memories, "PRAGMA user_version").unwrap(), ["1"]);
}

#[test]
fn more_threads_than_descriptors_all_go() {
    let (world, mut sample) = Kind::Codex.empty();
    let old: Vec<_> = (0..300).map(|number| sample.add(Spec::new(format!("old{number}")).days(100))).collect();
    std::fs::create_dir_all(sample.data.join("thread-writer-locks")).unwrap();
    Order::Apply(format!("limit percent=100; {DELETE}")).try_after(&["sh"], "ulimit -n 256", &world).unwrap();
    assert!(!old.iter().any(|id| sample.has(id)));
}

/// Whether a run can be kept from seeing open files. If not, the test is skipped.
fn can_hide_open_files() -> bool {
    let hidden = Command::new(UNSHARED[0]).args(&UNSHARED[1..]).args(["-c", HIDE_PROC]).output();
    let can_hide = hidden.is_ok_and(|done| done.status.success());
    if !can_hide {
        skip("`/proc` cannot be hidden here");
    }
    can_hide
}

#[test]
fn an_agent_whose_wal_has_been_deleted_is_known_by_its_lock_where_open_files_cannot_be_seen() {
    if !can_hide_open_files() {
        return;
    }
    let (world, sample, [first, ..]) = Kind::Hermes.mostly_old();
    prepare(&sample, "wal");
    let mut agent = Agent::connect(&sample.db());
    agent.execute(WRITE);
    ["-wal", "-shm"].iter().for_each(|suffix| std::fs::remove_file(beside(&sample, suffix)).unwrap());
    let failure = Order::Apply(DELETE.to_owned()).try_after(&UNSHARED, HIDE_PROC, &world).unwrap_err();
    assert!(failure.contains("has been deleted"), "{failure}");
    agent.quit();
    assert!(sample.has(&first));
}

#[test]
fn a_rollback_mode_store_is_compacted_where_open_files_cannot_be_seen() {
    if !can_hide_open_files() {
        return;
    }
    let (world, sample, _) = Kind::Hermes.mostly_old();
    prepare(&sample, "delete");
    let size = sample.db().metadata().unwrap().len();
    Order::Apply(DELETE.to_owned()).try_after(&UNSHARED, HIDE_PROC, &world).unwrap();
    assert!(sample.db().metadata().unwrap().len() < size);
    sample.assert_sound();
}

fn a_session_resumed_after_the_plan_stays(kind: Kind) {
    for rules in [DELETE, TRASH] {
        let (world, sample, [first, second, _]) = kind.filled();
        let job = world.job(rules);
        let run = job.begin(&Task::Apply, "test", &world.host).unwrap();
        sample.resume(&first);
        let report = only(run.execute(Approval::default()).unwrap());
        assert_eq!(report.gone(), [&second]);
        assert_eq!(report.session(&first).cause, Cause::Deferred);
        assert!(sample.has(&first) && report.files.iter().all(|file| !file.path.contains(&first)));
        assert!(world.trash().iter().all(|bundle| *bundle.sessions[0] == *second));
    }
}
for_each_kind!(a_session_resumed_after_the_plan_stays);

/// The agent runs `sql` when the bundles are written and retain is about to take the write lock.
fn trash_with_a_last_write(world: &World, sample: &Sample, sql: String) -> retain_engine::report::StoreReport {
    let db = sample.db();
    let watcher = Watcher::before(Step::Lock, move |_| {
        Agent::connect(&db).execute(&sql);
        Ok(())
    });
    world.watched(watcher).apply(TRASH)
}

fn a_write_just_before_the_lock_keeps_its_family(kind: Kind) {
    let (world, sample, [first, second, _]) = kind.filled();
    let report = trash_with_a_last_write(&world, &sample, sample.touch_sql(&first).unwrap());
    assert_eq!(report.gone(), [&second]);
    assert_eq!(world.trash().len(), 1);
}
for_each_kind!(a_write_just_before_the_lock_keeps_its_family: databases);

#[test]
fn a_change_that_moves_no_time_is_noticed_too() {
    for sql in [
        "UPDATE part SET data = upper(data) WHERE session_id = 'ses_first'",
        "UPDATE session SET time_compacting = 1 WHERE id = 'ses_helper'",
        "INSERT INTO work_item (id, session_id) VALUES ('late', 'ses_first')",
        "UPDATE session SET parent_id = 'ses_first' WHERE id = 'ses_new'",
    ] {
        let (world, sample, [_, second, _]) = Kind::Zuno.filled();
        assert_eq!(trash_with_a_last_write(&world, &sample, sql.into()).gone(), [&second], "{sql}");
    }
}

#[test]
fn a_saved_plan_does_only_what_it_and_the_new_plan_agree_on() {
    let (world, mut sample, [first, second, _]) = Kind::Zuno.filled();
    let saved = world.preview(DELETE);
    sample.resume(&first);
    sample.add(Spec::new("imported").days(300));
    assert_eq!(only(world.run(DELETE, &Task::ApplySaved(saved)).unwrap()).gone(), [&second]);
}

#[test]
fn optimize_is_refused_beside_an_agent() {
    let (world, sample, _) = Kind::Hermes.filled();
    let _agent = Agent::connect(&sample.db());
    for via in [None, Some(world.outside("disk"))] {
        assert!(failure(world.run(KEEP, &Task::Optimize { via })).contains("stop its agent first"));
    }
}

#[test]
fn a_lock_on_one_store_does_not_keep_a_new_hold_out_of_the_others() {
    let (world, ..) = Kind::Wave.filled();
    Kind::Hermes.create_in(&world).add(Spec::new("old").days(200));
    let job = world.job(KEEP);
    let _first = job.begin(&Task::Apply, "test", &world.host).unwrap();
    let second =
        world.with_stores(r#"store "wave"; store "hermes""#).run(r#"hold "case" reason="Audit""#, &Task::Apply);
    assert!(matches!(second, Err(Error::Refused(Refusal::Locked(_)))));
    assert_eq!(world.with_stores(r#"store "hermes""#).plan(DELETE).gone(), [""; 0]);
}

#[test]
fn a_saved_plan_leaves_a_session_that_has_been_used_since() {
    let (world, sample, [first, second, _]) = Kind::Hermes.filled();
    let rule = r#"rule "old" { delete after="90d" by="created" }"#;
    let saved = world.preview(rule);
    sample.resume(&first);
    let report = world.later(1).run(rule, &Task::ApplySaved(saved)).unwrap();
    assert_eq!(report.stores[0].gone(), [second]);
}

#[test]
fn a_second_run_is_refused_and_a_preview_is_not() {
    let (world, _, _) = Kind::Wave.filled();
    let job = world.job(DELETE);
    let first = job.begin(&Task::Apply, "test", &world.host).unwrap();
    assert!(matches!(world.run(DELETE, &Task::Apply), Err(Error::Refused(Refusal::Locked(_)))));
    assert_eq!(world.plan(DELETE).gone().len(), 2);
    drop(first);
    assert_eq!(world.apply(DELETE).gone().len(), 2);
}

#[test]
fn a_stopped_run_says_what_it_did_and_what_it_left() {
    let (world, _, [first, ..]) = Kind::Zuno.filled();
    let before = world.tree();
    let report = world.watched(Watcher::before(Step::WriteBundle, Watcher::cancel)).run(TRASH, &Task::Apply).unwrap();
    assert!(report.interrupted);
    assert_eq!(only(report).session(&first).reason, "due for trash, but the run was stopped");
    assert!(world.job(KEEP).log("", 1).unwrap().runs[0].report.interrupted);
    world.assert_is(&before);
}

#[test]
fn a_saved_plan_is_not_made_harsher_by_an_edit() {
    let rule = |action: &str| format!(r#"rule "old" {{ {action} after="90d" }}"#);
    let (long, short) = (r#"trash grace="forever""#, r#"trash grace="2d""#);
    for (saved, edited, gone) in [(long, short, 0), (short, long, 2), ("delete", "delete erase=#true", 0)] {
        let (world, _, _) = Kind::Wave.filled();
        let saved = Task::ApplySaved(world.preview(&rule(saved)));
        assert_eq!(world.run(&rule(edited), &saved).unwrap().stores[0].gone().len(), gone, "{edited}");
    }
}
