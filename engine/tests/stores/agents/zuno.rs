//! Zuno's database and servers.

use std::net::{TcpListener, TcpStream};

use retain_engine::Selection;
use retain_engine::decide::Cause;
use retain_engine::job::{Approval, Task};
use retain_synth::{Spec, Store, Zuno, inspect};
use serde_json::json;

use crate::support::{Check, DELETE, KEEP, NOW, Server, TRASH, World, failure, only};

/// A store with the sessions `ses_old` and `ses_new`, and whatever `more` adds.
pub(super) fn store<T>(more: impl FnOnce(&mut Zuno) -> T) -> (World, Zuno, T) {
    store_of_format(15, more)
}

fn store_of_format<T>(format: u8, more: impl FnOnce(&mut Zuno) -> T) -> (World, Zuno, T) {
    let world = World::of("zuno");
    let mut zuno = Zuno::create(&world.path, format, NOW).unwrap();
    zuno.add(Spec::new("old").days(100).project("billing").learning()).unwrap();
    zuno.add(Spec::new("new").days(2).learning()).unwrap();
    let added = more(&mut zuno);
    zuno.close().unwrap();
    (world, zuno, added)
}

fn lines_about(world: &World, id: &str) -> Vec<String> {
    let lines = inspect::differences(&Default::default(), &world.tree());
    lines.into_iter().filter(|line| line.contains(id)).collect()
}

#[test]
fn in_every_format_a_session_goes_from_every_table_and_its_learning_stays() {
    for format in 7..=15 {
        let (world, zuno, ()) = store_of_format(format, |zuno| {
            for id in ["ses_old", "ses_new"] {
                zuno.note(id).and(zuno.goal(id, "complete")).unwrap();
            }
        });
        let before = world.tree();
        let bystander = lines_about(&world, "ses_new");
        let report = world.apply(TRASH);
        assert_eq!((report.gone(), report.rows("event_sequence")), (vec!["ses_old"], 2), "{format}");
        assert_eq!((report.totals.cost, report.totals.tokens), (0.008, 2_000));
        assert!(
            report.detached.iter().any(|edit| edit.note.as_deref() == Some("project learning is detached and kept"))
        );

        let left = lines_about(&world, "ses_old");
        let tables: Vec<_> = left.iter().map(|line| line.split(' ').nth(2).unwrap()).collect();
        assert_eq!(tables, ["experience_evidence", "experience_record", "memory_candidate"], "{format}");
        let references = "SELECT session_id, source_message_id, extraction_job_id, extraction_ordinal, status";
        let learning = inspect::column(&zuno.db, &format!("{references} FROM experience_record ORDER BY id")).unwrap();
        assert_eq!(learning[1], "NULL|NULL|NULL|NULL|active");
        assert_eq!(lines_about(&world, "ses_new"), bystander);
        inspect::check_sound(&zuno.db).unwrap();

        world.restore_all();
        world.assert_is(&before);
        inspect::check_sound(&zuno.db).unwrap();
    }
}

#[test]
fn compaction_keeps_the_search_indexes_that_go_by_rowid() {
    let (world, zuno, ()) = store(|zuno| {
        zuno.sql.execute("DELETE FROM experience_evidence; DELETE FROM experience_record WHERE rowid = 1").unwrap();
    });
    for via in [None, Some(world.outside("disk"))] {
        world.perform(&Task::Optimize { via });
        assert_eq!(inspect::column(&zuno.db, "SELECT rowid FROM experience_record").unwrap(), ["2"]);
        inspect::check_sound(&zuno.db).unwrap();
    }
}

#[test]
fn a_stray_part_under_a_survivors_message_is_counted_and_goes() {
    let (world, zuno, ()) = store(|zuno| {
        for (id, session, days) in [("a", "ses_old", 100.0), ("b", "ses_lost", 100.0), ("c", "ses_coming", 0.0)] {
            let at = zuno.home.millis(days);
            let part = json!({"id": id, "message_id": "msg_ses_new_0000", "session_id": session, "data": {}, "time_created": at, "time_updated": at});
            zuno.sql.insert("part", part).unwrap();
        }
    });
    assert_eq!(world.apply(KEEP).rows("part"), 0);
    assert_eq!((world.plan(DELETE).rows("part"), world.apply(DELETE).rows("part")), (8, 8));
    assert_eq!(inspect::column(&zuno.db, "SELECT id FROM part WHERE length(id) = 1").unwrap(), ["c"]);
}

#[test]
fn archive_sets_the_marker_and_unarchive_clears_it() {
    let (world, zuno, ()) = store(|_| ());
    let before = world.tree();
    assert_eq!(world.apply(r#"rule "old" { archive after="90d" }"#).totals.archived, 1);
    let marked = inspect::column(&zuno.db, "SELECT id, time_archived FROM session WHERE time_archived").unwrap();
    assert_eq!(marked, [format!("ses_old|{}", NOW.as_millisecond())]);
    assert_eq!(inspect::differences(&before, &world.tree()).len(), 2);
    assert_eq!(world.plan(DELETE).gone(), ["ses_old"]);
    world.perform(&Task::Unarchive(Selection::All));
    world.assert_is(&before);
}

#[test]
fn unfinished_work_keeps_its_family() {
    let lease = format!("UPDATE learning_job SET status = 'running', lease_expires = {}", NOW.as_millisecond() + 1);
    for sql in
        ["UPDATE goal SET status = 'active'", "UPDATE session SET time_compacting = 1 WHERE parent_id NOTNULL", &lease]
    {
        let (world, _, ()) = store(|zuno| {
            let helper = zuno.add(Spec::new("helper").days(100).parent("ses_old")).unwrap();
            zuno.goal(&helper, "paused").and(zuno.sql.execute(sql)).unwrap();
        });
        assert_eq!(world.apply(DELETE).session("ses_old").cause, Cause::Active, "{sql}");
    }
}

#[test]
fn the_newest_source_of_a_memory_stays() {
    let (world, _, ()) = store(|zuno| {
        let older = zuno.add(Spec::new("older").days(200).learning()).unwrap();
        zuno.memory("Run the migrations first", &["ses_old", &older]).unwrap();
    });
    let report = world.apply(DELETE);
    assert_eq!((report.gone(), report.session("ses_old").cause), (vec!["ses_older"], Cause::MemorySource));
    assert_eq!(world.apply(r#"rule "old" { include "memory-source"; delete after="90d" }"#).gone(), ["ses_old"]);
}

#[test]
fn a_shared_session_goes_only_by_force() {
    let (world, _, _) = store(|zuno| zuno.add(Spec::new("shared").days(100).shared().set("share_url", ())).unwrap());
    assert_eq!(world.plan(DELETE).session("ses_shared").cause, Cause::Shared);
    let before = world.tree();
    let rules = r#"rule "old" { include "shared"; delete after="90d" }"#;
    let failed =
        "remote unshare failed for shared session ses_shared: Zuno has no way to revoke a share; local rows were";
    assert_eq!(failure(world.run(rules, &Task::Apply)), format!("{failed} not deleted"));
    world.assert_is(&before);

    let job = world.job(rules);
    let forced =
        job.begin(&Task::Apply, "test", &world.host).unwrap().execute(Approval { force: true, over_limit: false });
    let report = only(forced.unwrap());
    assert_eq!(report.gone(), ["ses_old", "ses_shared"]);
    let warning = format!("{failed} deleted because --force was supplied and the remote copy may survive");
    assert_eq!(report.warning("unshare-failed"), Some(&*warning));
}

#[test]
fn a_session_that_a_server_is_running_stays() {
    let (world, _, _) = store(|zuno| zuno.add(Spec::new("busy").days(100)).unwrap());
    let running = Server::answering(200, r#"{"data":{"ses_busy":{"type":"running"}}}"#);
    // Nothing can listen on the port of a connection that is open.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let crashed = format!("http://{}", client.local_addr().unwrap());
    for (number, url) in [&running.url, &crashed].iter().enumerate() {
        world.put(format!(".local/state/zuno/servers/{number}.url"), url, 0).unwrap();
    }
    let report = world.with_var("ZUNO_SERVER_PASSWORD", "open").apply(DELETE);
    assert_eq!((report.gone(), report.session("ses_busy").cause), (vec!["ses_old"], Cause::Active));
    assert!(report.warning("server-running").unwrap().contains("standing authorizations"));
    let request = running.requests().remove(0);
    assert!(request.starts_with("GET /api/session/active ") && request.contains("Basic enVubzpvcGVu"));
}

#[test]
fn a_server_is_asked_about_a_store_that_is_named_by_its_path() {
    let (world, zuno, ()) = store(|_| ());
    let running = Server::answering(200, r#"{"data":{"ses_old":{"type":"running"}}}"#);
    world.put(".local/state/zuno/servers/1.url", &running.url, 0).unwrap();
    let moved = world.outside("big").join(".local/share/zuno");
    std::fs::create_dir_all(moved.parent().unwrap()).and_then(|()| std::fs::rename(zuno.data, &moved)).unwrap();
    let plan = world.with_stores(&format!(r#"store "zuno" path={moved:?}"#)).plan(DELETE);
    assert_eq!(plan.session("ses_old").cause, Cause::Active);
}

#[test]
fn a_server_that_does_not_say_what_it_is_running_keeps_every_session() {
    let (world, _, ()) = store(|_| ());
    let [refusing, babbling] =
        [(500, r#"{"data":{}}"#), (200, "<html>")].map(|(status, body)| Server::answering(status, body));
    let unasked = Server::answering(200, r#"{"data":{}}"#);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for url in [
        refusing.url,
        babbling.url,
        format!("http://{}", silent.local_addr().unwrap()),
        format!("{}/path", unasked.url),
        unasked.url.replace("127.0.0.1", "localhost"),
    ] {
        world.put(".local/state/zuno/servers/1.url", &url, 0).unwrap();
        let plan = world.plan(DELETE);
        assert!(plan.gone().is_empty() && plan.warning("cannot-remove").unwrap().contains("servers/1.url"), "{url}");
    }
    assert_eq!(unasked.requests(), [""; 0]);
}

#[test]
fn a_server_with_its_own_password_keeps_what_has_changed_since_it_started() {
    let (world, mut sample) = crate::support::Kind::Zuno.empty();
    let [idle, since] = [("idle", 300), ("since", 100)].map(|(id, days)| sample.add(Spec::new(id).days(days)));
    let supervisor = Server::answering(401, "");
    world.put(".local/state/zuno/servers/1.url", &supervisor.url, 150).unwrap();

    let report = world.apply(DELETE);
    assert_eq!(report.gone(), [idle]);
    assert!(report.session(&since).reason.contains("servers/1.url"));
}

#[test]
fn each_channel_is_a_store_unless_one_is_named() {
    let (world, zuno, ()) = store(|zuno| zuno.channel("local").unwrap().close().unwrap());
    let found = |world: &World| world.job(KEEP).locations().into_iter().map(|store| store.path).collect::<Vec<_>>();
    let local = zuno.data.join("zuno-local.db");
    assert_eq!(found(&world), [zuno.db, local.clone()]);
    assert_eq!(found(&world.with_var("ZUNO_DB", "zuno-local.db")), [local]);
    assert_eq!(found(&world.with_var("XDG_DATA_HOME", "")).len(), 2);
    assert_eq!(found(&world.with_var("XDG_DATA_HOME", world.outside("data"))).len(), 0);
}

#[test]
fn only_a_channels_database_is_found() {
    let (world, zuno, ()) = store(|_| ());
    for name in ["zuno_backup.db", "zuno copy.db", "zuno-before-upgrade.db", "zuno-beta.db"] {
        std::fs::copy(&zuno.db, zuno.data.join(name)).unwrap();
    }
    let report = world.preview(DELETE);
    assert_eq!(report.stores.len(), 2);
    assert!(report.notes[0].contains("(and 2 more) looks like a copy"), "{:?}", report.notes);
}
