//! Codex.

use std::fs;

use retain_engine::decide::Cause;
use retain_engine::host::Step;
use retain_engine::session::Fact;
use retain_synth::{Codex, Database, Spec, Store, inspect};
use serde_json::json;

use crate::support::{Check, DELETE, NOW, TRASH, Watcher, World};

fn store<T>(fill: impl FnOnce(&mut Codex) -> T) -> (World, Codex, T) {
    let world = World::of("codex");
    let mut codex = Codex::create(&world.path, NOW).unwrap();
    let added = fill(&mut codex);
    codex.close().unwrap();
    (world, codex, added)
}

fn old(name: &str) -> Spec {
    Spec::new(name).days(100)
}

#[test]
fn a_thread_goes_from_every_database_with_all_its_rollouts_and_subagents() {
    let (world, mut codex, _) = store(|codex| codex.add(Spec::new("new")).unwrap());
    let bystander = world.tree();
    let root = codex.add(old("root")).unwrap();
    codex.revert(&root).and(codex.compress(&root)).and(codex.goal(&root, "complete")).unwrap();
    codex.add(old("helper").parent(&root).archived()).and(codex.close()).unwrap();
    world.put(codex.data.join(format!("shell_snapshots/{root}.1.sh")), "export A=1", 100).unwrap();
    let before = world.tree();
    assert_eq!(world.apply(TRASH).gone().len(), 2);
    let left = inspect::differences(&bystander, &world.tree());
    assert!(left.iter().all(|line| line.contains("sqlite_sequence")), "{left:?}");
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_fork_keeps_every_rollout_that_it_can_reach() {
    let (world, _, [base, middle, tip]) = store(|codex| {
        let base = codex.add(Spec::new("base").days(300).archived()).unwrap();
        codex.revert(&base).unwrap();
        let middle = codex.add(Spec::new("middle").days(200).fork_of(&base)).unwrap();
        codex.compress(&middle).unwrap();
        let tip = codex.add(Spec::new("tip").days(50).fork_of(&middle)).unwrap();
        [base, middle, tip]
    });
    let report = world.apply(DELETE);
    assert_eq!([&base, &middle].map(|id| report.session(id).cause), [Cause::Needed; 2]);
    assert!(world.apply(r#"rule "all" { delete after="30d" }"#).gone().contains(&&*tip));
    assert_eq!(world.plan(DELETE).sessions, []);
}

/// A base and its fork, which is 50 days old.
fn forked() -> (World, Codex, [String; 2]) {
    store(|codex| {
        let base = codex.add(old("base")).unwrap();
        let fork = codex.add(Spec::new("fork").days(50).fork_of(&base)).unwrap();
        [base, fork]
    })
}

#[test]
fn restoring_a_fork_brings_its_base_back_too() {
    let (world, _, [_, fork]) = forked();
    let before = world.tree();
    world.apply(r#"rule "all" { trash after="30d" }"#);
    assert!(!world.restore(&fork).unwrap().failed());
    world.assert_is(&before);
}

#[test]
fn a_base_is_not_deleted_while_its_fork_can_be_restored() {
    let (world, codex, [base, fork]) = forked();
    world.apply(&format!(r#"rule "fork" {{ match {{ id "{fork}" }}; trash after="30d" }}"#));
    assert!(world.apply(DELETE).session(&base).reason.contains("a session in the trash"));
    assert!(codex.transcript(&base).unwrap().exists());
    assert_eq!(world.later(31).apply(DELETE).purges.len(), 1);
    assert_eq!(world.later(32).apply(DELETE).gone(), [&base]);
}

#[test]
fn a_base_stays_in_the_trash_as_long_as_its_fork() {
    let (world, _, [_, fork]) = forked();
    world.apply(&format!(r#"rule "fork" {{ match {{ id "{fork}" }}; trash after="30d" grace="60d" }}"#));
    world.apply(TRASH);
    assert_eq!(world.later(31).apply(DELETE).purges, []);
    assert_eq!(world.later(61).apply(DELETE).purges.len(), 2);
}

#[test]
fn a_fork_made_during_the_run_keeps_its_base() {
    let (world, mut codex, base) = store(|codex| codex.add(old("base")).unwrap());
    let id = base.clone();
    let forking = Watcher::before(Step::WriteBundle, move |_| {
        codex.add(Spec::new("fork").days(0).fork_of(id)).and(codex.close()).map_err(std::io::Error::other)
    });
    assert_eq!(world.watched(forking).apply(TRASH).session(&base).cause, Cause::Deferred);
}

#[test]
fn every_kind_of_pin_a_side_chat_and_a_queue_keep_a_thread() {
    let (world, codex, [plain, listed, queued]) = store(|codex| {
        let parent = codex.add(old("parent")).unwrap();
        let side_chat = Spec::new("side").set("attached_thread_parent_id", parent);
        for spec in [old("section").pinned(), old("flag").set("is_pinned", 1), side_chat] {
            codex.add(spec).unwrap();
        }
        ["plain", "listed", "queued"].map(|name| codex.add(old(name)).unwrap())
    });
    world.put(".codex/.codex-global-state.json", json!({"pinned-thread-ids": [listed]}).to_string(), 1).unwrap();
    let mut queue = Database::at(&codex.data.join("queue_1.sqlite"));
    queue.insert("queued_items", json!({"id": "1", "thread_id": queued})).and(queue.close()).unwrap();
    assert_eq!(world.apply(DELETE).gone(), [plain]);
}

#[test]
fn a_loaded_thread_stays_and_one_that_is_going_cannot_be_loaded() {
    let (world, codex, [loaded, unloaded]) = store(|codex| ["a", "b"].map(|name| codex.add(old(name)).unwrap()));
    let _lock = codex.load(&loaded).unwrap();
    codex.load(&unloaded).unwrap().unlock().unwrap();
    let path = codex.data.join(format!("thread-writer-locks/{unloaded}.lock"));
    let lock = path.clone();
    let loading = Watcher::before(Step::Commit, move |_| {
        assert!(fs::File::open(lock)?.try_lock().is_err());
        Ok(())
    });
    let report = world.watched(loading).apply(DELETE);
    assert_eq!((report.gone(), report.session(&loaded).cause), (vec![&*unloaded], Cause::Active));
    assert!(!path.exists());
}

#[test]
fn a_rollout_path_is_never_followed_and_a_row_or_a_file_alone_is_a_thread() {
    let (world, codex, outside) = store(|codex| {
        let outside = codex.home.put("original/rollout.jsonl", "{}", 100).unwrap();
        let stale = codex.add(old("stale").set("rollout_path", outside.to_str())).unwrap();
        fs::remove_file(codex.transcript(&stale).unwrap()).unwrap();
        let unlisted = codex.add(old("unlisted")).unwrap();
        let forget = ["thread_dynamic_tools WHERE thread_id", "threads WHERE id"];
        for rows in &forget {
            codex.sql.execute(&format!("DELETE FROM {rows} = '{unlisted}'")).unwrap();
        }
        outside
    });
    assert_eq!(world.apply(DELETE).gone().len(), 2);
    assert!(outside.exists() && codex.data.join("sessions").read_dir().unwrap().count() == 0);
}

#[test]
fn what_cannot_be_seen_whole_is_reported_and_left() {
    let rollout = "sessions/2026/01/01/rollout-2026-00-00T00-00-00-1.jsonl";
    let stray = "sessions/old/rollout-1.jsonl";
    for (file, text) in
        [(rollout, "torn\n"), (stray, "torn\n"), ("state_6.sqlite", ""), ("config.toml", "sqlite_home = \"/srv\"")]
    {
        let (world, codex, _) = store(|codex| codex.add(old("old")).unwrap());
        world.put(codex.data.join(file), text, 100).unwrap();
        let report = world.apply(DELETE);
        assert!(report.gone().is_empty() && report.warning("cannot-remove").is_some(), "{file}");
    }
}

#[test]
fn turns_whose_numbers_were_used_again_come_back_with_their_facts() {
    let (world, mut codex, id) = store(|codex| codex.add(old("old")).unwrap());
    world.apply(TRASH);
    let new = codex.add(Spec::new("new")).and_then(|new| codex.close().map(|()| new)).unwrap();
    world.restore_all();
    let turns = "SELECT turn, rollout FROM facts JOIN turns ON id = turn ORDER BY turn";
    let turns = inspect::column(&codex.data.join("turn_metadata_1.sqlite"), turns).unwrap();
    assert_eq!(turns, [format!("1|{new}"), format!("2|{id}")]);
}

#[test]
fn a_base_stays_while_its_fork_is_behind_a_symlink() {
    for (levels_up, is_mounted) in [(0, true), (2, true), (2, false)] {
        let (world, codex, [_, fork]) = forked();
        let rollout = codex.transcript(&fork).unwrap();
        let moved = rollout.ancestors().nth(levels_up).unwrap();
        let disk = world.outside("disk");
        fs::rename(moved, disk.join("moved")).unwrap();
        std::os::unix::fs::symlink(disk.join(if is_mounted { "moved" } else { "absent" }), moved).unwrap();
        let report = world.apply(r#"rule "all" { delete after="30d" }"#);
        assert!(report.gone().is_empty() && report.warning("transcript-symlink").is_some(), "{levels_up}");
    }
}

#[test]
fn a_name_that_only_the_index_has_and_the_end_of_a_long_prompt_meet_a_hold() {
    let (world, codex, [indexed, renamed, plain]) = store(|codex| {
        codex.add(old("long").title("x".repeat(5000) + " audit")).unwrap();
        [old("indexed"), old("renamed").set("name", "audit"), old("plain")].map(|spec| codex.add(spec).unwrap())
    });
    let namings = [(&indexed, "draft"), (&indexed, "audit"), (&renamed, "draft"), (&plain, "other")];
    let index = namings.map(|(id, name)| json!({"id": id, "thread_name": name}).to_string()).join("\n");
    let policy = format!(r#"hold "case" reason="Legal" {{ match {{ title "*audit" }} }}; {DELETE}"#);
    let zeroed = format!("\0\0{}", index.lines().last().unwrap());
    world.put(codex.data.join("session_index.jsonl"), zeroed, 100).unwrap();
    assert_eq!(world.plan(&policy).gone(), [""; 0]);
    world.put(codex.data.join("session_index.jsonl"), index, 100).unwrap();
    let report = world.apply(&policy);
    assert_eq!(report.gone(), [plain]);
    assert!(report.warning("left-by-design").unwrap().contains("session_index.jsonl"));
}

#[test]
fn a_rollout_right_in_the_folder_of_sessions_goes_with_its_thread() {
    let (world, codex, id) = store(|codex| codex.add(old("moved")).unwrap());
    let rollout = codex.transcript(&id).unwrap();
    let moved = codex.data.join("sessions").join(rollout.file_name().unwrap());
    fs::rename(&rollout, &moved).unwrap();
    let report = world.apply(DELETE);
    assert!(report.gone() == [id] && !moved.exists());
    assert!(codex.ids().unwrap().is_empty() && report.warning("cannot-remove").is_none());
}

#[test]
fn recency_counts_in_seconds_where_its_twin_is_unset() {
    let used = old("used").set("recency_at_ms", 0).set("recency_at", NOW.as_second() - 86_400);
    let (world, _, _) = store(|codex| codex.add(used).unwrap());
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
}

#[test]
fn sqlite_home_counts_in_any_spelling_and_only_where_it_leads_elsewhere() {
    let (world, codex, _) = store(|codex| codex.add(old("old")).unwrap());
    for (config, due) in [
        (&*format!("sqlite_home = \"{}/\" # Ours.", codex.data.display()), 1),
        ("sqlite_home='~/.codex'", 1),
        ("# sqlite_home = \"/srv\"", 1),
        ("\"sqlite_home\" = \"/srv\"", 0),
        ("sqlite_home = \"\"\"\n/srv\"\"\"", 0),
    ] {
        world.put(".codex/config.toml", config, 1).unwrap();
        assert_eq!(world.plan(DELETE).gone().len(), due, "{config}");
    }
}

#[test]
fn a_damaged_side_database_is_named_and_keeps_only_what_it_could() {
    for (name, code, due) in [("logs_2.sqlite", "database-damaged", 1), ("queue_1.sqlite", "cannot-remove", 0)] {
        for sound_pages in [0, 1] {
            let (world, codex, _) = store(|codex| codex.add(old("old")).unwrap());
            let mut bytes = fs::read(codex.data.join(name)).unwrap();
            bytes[sound_pages * 4096..].fill(0xff);
            let damaged = world.put(codex.data.join(name), &bytes, 1).unwrap();
            let report = world.apply(DELETE);
            let warning = report.warning(code).unwrap();
            assert!(warning.contains(name) && warning.contains("move it away"), "{warning}");
            assert_eq!((report.gone().len(), fs::read(damaged).unwrap()), (due, bytes));
        }
    }
}

#[test]
fn a_torn_or_linked_rollout_keeps_only_the_threads_that_began_before_it() {
    for is_linked in [false, true] {
        let (world, codex, [base, odd, later]) = store(|codex| {
            let base = codex.add(Spec::new("base").days(300)).unwrap();
            let odd = codex.add(Spec::new("odd").days(200).fork_of(&base)).unwrap();
            [base, odd, codex.add(old("later")).unwrap()]
        });
        let rollout = codex.transcript(&odd).unwrap();
        if is_linked {
            let moved = world.outside("disk").join("moved");
            fs::rename(&rollout, &moved).unwrap();
            world.link(moved, &rollout, 1.0);
        } else {
            let text = fs::read_to_string(&rollout).unwrap();
            world.put(&rollout, text.split_once('\n').unwrap().1, 1).unwrap();
        }
        let report = world.apply(DELETE);
        assert_eq!(report.gone(), [later]);
        assert!(report.session(&base).reason.contains(rollout.to_str().unwrap()));
    }
}

#[test]
fn no_thread_goes_while_its_rows_may_be_elsewhere() {
    let (mut world, codex, _) = store(|codex| codex.add(old("old")).unwrap());
    world.host.root = world.outside("root");
    let config = world.put(world.host.root.join("etc/codex/config.toml"), "[a]\nsqlite_home = '/srv'", 1).unwrap();
    assert!(world.plan(DELETE).warning("cannot-remove").unwrap().contains("etc/codex/config.toml"));
    fs::remove_file(config).and(fs::remove_file(&codex.db)).unwrap();
    fs::create_dir_all(codex.data.join("thread-writer-locks")).unwrap();
    assert!(world.plan(DELETE).warning("cannot-remove").unwrap().contains("CODEX_SQLITE_HOME"));
}

#[test]
fn a_thread_that_the_desktop_apps_database_lists_stays() {
    let (world, mut codex, listed) = store(|codex| codex.add(old("listed")).unwrap());
    world.put(codex.data.join("sqlite/state_5.sqlite"), fs::read(&codex.db).unwrap(), 1).unwrap();
    let other = codex.add(old("other")).and_then(|id| codex.close().map(|()| id)).unwrap();
    let report = world.apply(DELETE);
    assert!(report.gone() == [other] && report.session(&listed).reason.contains("sqlite/state_5.sqlite"));
}

const SUBAGENTS: &str = r#"rule "helpers" { match { subagent #true }; delete after="7d" }"#;

/// A root that is `days` idle, its closed subagent and its open one.
fn with_subagents(days: u32) -> (World, Codex, [String; 3]) {
    store(|codex| {
        let root = codex.add(Spec::new("root").days(days)).unwrap();
        let [closed, open] = ["closed", "open"].map(|name| codex.add(old(name).parent(&root)).unwrap());
        codex
            .sql
            .execute(&format!("UPDATE thread_spawn_edges SET status = 'open' WHERE child_thread_id = '{open}'"))
            .unwrap();
        [root, closed, open]
    })
}

#[test]
fn a_parent_in_use_keeps_only_the_subagents_that_it_has_not_closed() {
    let (world, codex, [root, closed, open]) = with_subagents(0);
    assert_eq!([&closed, &open].map(|id| world.facts(id).open), [false, true].map(Fact::Known));
    let lock = codex.load(&root).unwrap();
    assert_eq!(world.plan(SUBAGENTS).gone(), [&closed]);
    let held = format!(r#"hold "case" reason="Legal" {{ match {{ id "{root}" }} }}; {SUBAGENTS}"#);
    assert_eq!(world.plan(&held).gone(), [""; 0]);
    drop(lock);
    let _lock = codex.load(&closed).unwrap();
    assert_eq!(world.plan(SUBAGENTS).gone(), [""; 0]);
}

#[test]
fn a_run_takes_a_closed_subagent_from_under_a_loaded_parent() {
    let (world, codex, [root, closed, _]) = with_subagents(0);
    let _lock = codex.load(&root).unwrap();
    assert_eq!(world.apply(SUBAGENTS).gone(), [closed]);
}

#[test]
fn an_open_subagent_goes_with_its_root_and_not_before() {
    let (world, _, [_, closed, open]) = with_subagents(100);
    let early = world.plan(SUBAGENTS);
    assert_eq!((early.gone(), early.session(&open).cause), (vec![&*closed], Cause::Open));
    assert_eq!(world.apply(DELETE).gone().len(), 3);
}

#[test]
fn a_hold_tries_the_directory_of_every_turn() {
    let (world, codex, [moved, other]) = store(|codex| ["moved", "other"].map(|name| codex.add(old(name)).unwrap()));
    let rollout = codex.transcript(&moved).unwrap();
    let turn = json!({"type": "turn_context", "payload": {"cwd": "/srv/audited"}});
    world.put(&rollout, format!("{}{turn}\n", fs::read_to_string(&rollout).unwrap()), 100).unwrap();
    let rules = format!(r#"hold "case" reason="Legal" {{ match {{ project "/srv/audited" }} }}; {DELETE}"#);
    assert_eq!(world.plan(&rules).gone(), [other]);
}

#[test]
fn a_threads_board_goes_with_it_and_an_erasure_names_the_catalog() {
    let (world, codex, ids) = store(|codex| [old("old"), Spec::new("new")].map(|spec| codex.add(spec).unwrap()));
    let path = codex.data.join("agent_message_board_1.sqlite");
    let mut board = Database::at(&path);
    let posts =
        format!("CREATE TABLE posts (board, text); INSERT INTO posts VALUES ('{}', 'a'), ('{}', 'b')", ids[0], ids[1]);
    board.execute(&posts).and(board.close()).unwrap();
    let report = world.apply(r#"rule "old" { delete after="90d" erase=#true }"#);
    assert_eq!(inspect::column(&path, "SELECT text FROM posts").unwrap(), ["b"]);
    assert!(report.warning("survives-erasure").unwrap().contains("codex-dev.db"));
}

#[test]
fn a_stray_rollout_keeps_its_thread_and_its_base_and_the_others_go() {
    for (folder, row_follows) in [("archived_sessions/2026", false), ("sessions/old", false), ("attic", true)] {
        let (world, mut codex, [_, fork]) = forked();
        let other = codex.add(old("other")).unwrap();
        let rollout = codex.transcript(&fork).unwrap();
        let moved = codex.data.join(folder).join(rollout.file_name().unwrap());
        fs::create_dir_all(codex.data.join(folder)).and_then(|()| fs::rename(&rollout, &moved)).unwrap();
        let follow = format!("UPDATE threads SET rollout_path = '{}' WHERE {row_follows}", moved.display());
        codex.sql.execute(&follow).and(codex.close()).unwrap();
        let report = world.apply(r#"rule "all" { delete after="30d" }"#);
        assert_eq!(report.gone(), [other], "{folder}");
        assert!(report.warning("stray-rollout").unwrap().contains(folder));
    }
}

#[test]
fn a_copy_of_a_rollout_is_no_thread_of_its_own() {
    let (world, codex, id) = store(|codex| codex.add(old("pinned").pinned()).unwrap());
    let rollout = codex.transcript(&id).unwrap();
    let copy = world.put(rollout.with_extension("sync-conflict-1.jsonl"), fs::read(&rollout).unwrap(), 100).unwrap();
    let report = world.apply(DELETE);
    assert!(report.sessions.len() == 1 && report.warning("stray-rollout").is_some() && copy.exists());
}

#[test]
fn a_symlink_in_which_no_rollout_can_be_stops_nothing() {
    let (world, codex, id) = store(|codex| codex.add(old("old")).unwrap());
    let snapshots = codex.data.join("shell_snapshots");
    let _ = fs::remove_dir_all(&snapshots);
    std::os::unix::fs::symlink(world.outside("disk"), snapshots).unwrap();
    let report = world.apply(DELETE);
    assert!(report.gone() == [id] && report.warning("root-unreadable").is_some());
}

#[test]
fn a_stray_rollout_is_not_read_through_a_symlink() {
    let (world, mut codex, [_, fork]) = forked();
    let other = codex.add(old("other")).unwrap();
    let (rollout, disk) = (codex.transcript(&fork).unwrap(), world.outside("disk"));
    let named = codex.data.join("attic").join(rollout.file_name().unwrap());
    world.link(disk, codex.data.join("attic"), 100.0);
    fs::rename(&rollout, &named).unwrap();
    codex.sql.execute(&format!("UPDATE threads SET rollout_path = '{}'", named.display())).and(codex.close()).unwrap();
    let report = world.apply(DELETE);
    assert!(report.gone().is_empty() && report.session(&other).reason.contains("attic"));
}
