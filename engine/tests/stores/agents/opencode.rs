//! OpenCode 1.x and 2.x.

use std::fs;
use std::path::Path;

use retain_engine::decide::Cause;
use retain_engine::job::Task;
use retain_synth::opencode::Version::{self, V1, V2};
use retain_synth::{OpenCode, Spec, Store, inspect};
use serde_json::json;

use crate::support::process::Agent;
use crate::support::{Check, DELETE, KEEP, NOW, Server, TRASH, World, failure};

const TRIM: &str = r#"store "opencode" trim="1h""#;
const WITH_SHARED: &str = r#"rule "old" { include "shared"; delete after="90d" }"#;

fn store<T>(
    version: Version,
    specs: impl IntoIterator<Item = Spec>,
    more: impl FnOnce(&mut OpenCode) -> T,
) -> (World, OpenCode, T) {
    let world = World::of("opencode");
    let mut opencode = OpenCode::create(&world.path, version, NOW).unwrap();
    for spec in specs {
        drop(opencode.add(spec).unwrap());
    }
    let added = more(&mut opencode);
    opencode.close().unwrap();
    (world, opencode, added)
}

fn old(name: &str) -> Spec {
    Spec::new(name).days(100)
}

fn aggregates(opencode: &OpenCode, table: &str) -> Vec<String> {
    inspect::column(&opencode.db, &format!("SELECT DISTINCT aggregate_id FROM {table} ORDER BY 1")).unwrap()
}

#[test]
fn a_tree_goes_with_its_events_and_files_and_orphan_events_stay() {
    let specs =
        [old("root"), old("child").parent("ses_root"), old("leaf").parent("ses_child"), old("lost"), Spec::new("new")];
    let (world, opencode, files) = store(V1, specs, |opencode| {
        opencode.sql.execute("DELETE FROM session WHERE id = 'ses_lost'").unwrap();
        opencode.session_diff("ses_lost", 100).and(opencode.plan(&Spec::new("new"))).unwrap();
        [opencode.plan(&old("root")).unwrap(), opencode.session_diff("ses_leaf", 100).unwrap()]
    });
    assert_eq!(world.apply(DELETE).paths(), files);
    assert_eq!(opencode.ids().unwrap(), ["ses_new"]);
    assert_eq!(aggregates(&opencode, "event"), ["ses_lost", "ses_new"]);
}

#[test]
fn the_second_generation_is_judged_by_its_own_tables() {
    let specs = [old("native"), old("busy").set("time_suspended", 1), old("scheduled"), Spec::new("new")];
    let (world, opencode, ()) = store(V2, specs, |opencode| {
        opencode.add_migrated(Spec::new("daily"), 300).and(opencode.add_migrated(old("migrated"), 300)).unwrap();
        opencode.blob("own", &["ses_native"]).and(opencode.blob("shared", &["ses_native", "ses_new"])).unwrap();
        let schedule = json!({"id": "1", "session_id": "ses_scheduled", "next_due_at": NOW.as_millisecond() + 1});
        opencode.sql.insert("schedule", schedule).unwrap();
    });
    let before = world.tree();
    let report = world.apply(TRASH);
    assert_eq!(report.gone(), ["ses_migrated", "ses_native"]);
    assert_eq!(["session", "message", "part", "blob"].map(|table| report.rows(table)), [1, 2, 2, 1]);
    assert_eq!(aggregates(&opencode, "event_sequence"), opencode.ids().unwrap());
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn trim_drops_only_the_events_of_idle_sessions_that_need_no_replay() {
    let specs = [
        old("idle"),
        old("pinned").pinned(),
        old("held").project("billing"),
        old("remote").set("workspace_id", "wrk_1"),
        old("owned"),
        Spec::new("recent").days(0.01),
        Spec::new("running").days(0.2),
    ];
    let (world, opencode, ()) = store(V1, specs, |opencode| {
        opencode
            .sql
            .execute(
                "UPDATE event_sequence SET owner_id = 'peer' WHERE aggregate_id = 'ses_owned';
             UPDATE message SET data = json_remove(data, '$.time.completed') WHERE session_id = 'ses_running'",
            )
            .unwrap();
    });
    let (world, before) = (world.with_stores(TRIM), world.tree());
    let hold = r#"hold "case" reason="Legal" { match { project "~/work/billing" } }"#;
    assert_eq!(world.plan(hold).tables, world.apply(hold).tables);
    assert_eq!(aggregates(&opencode, "event"), ["ses_held", "ses_owned", "ses_recent", "ses_remote", "ses_running"]);
    assert!(inspect::differences(&before, &world.tree()).iter().all(|line| line.contains(".db event evt_")));
    assert!(!world.plan(hold).has_work());
}

#[test]
fn trim_takes_a_very_large_row_beside_a_live_writer() {
    let (world, opencode, ()) = store(V1, [old("idle").messages(40), Spec::new("live").days(0)], |opencode| {
        opencode.sql.execute("UPDATE event SET data = zeroblob(100000000) WHERE id = 'evt_ses_idle_00002'").unwrap();
    });
    let write = "UPDATE event_sequence SET seq = seq + 1 WHERE aggregate_id = 'ses_live'";
    let written = Agent::connect(&opencode.db).repeating(write, || {
        let report = world.with_stores(TRIM).apply("");
        assert!(report.session("ses_idle").trimmed && report.totals.bytes_waiting > 99_000_000);
    });
    assert_eq!(aggregates(&opencode, "event"), ["ses_live"]);
    assert_eq!(
        inspect::count(
            &opencode.db,
            &format!("event_sequence WHERE seq = 14 + {written} AND aggregate_id = 'ses_live'")
        )
        .unwrap(),
        1
    );
}

#[test]
fn a_second_account_in_one_home_has_that_homes_pins() {
    let (world, _, ()) = store(V1, [old("pinned").pinned(), old("plain")], |_| ());
    let share = world.path.join("second/.local/share");
    std::fs::create_dir_all(&share).unwrap();
    std::fs::rename(world.path.join(".local/share/opencode"), share.join("opencode")).unwrap();
    let named = world.with_stores(r#"store "opencode" path="~/second/.local/share/opencode""#);
    assert_eq!(named.plan(DELETE).gone(), ["ses_plain"]);
}

#[test]
fn another_homes_pins_count_by_every_route_to_its_database() {
    let (world, opencode, ()) = store(V1, [old("pinned").pinned(), old("plain")], |_| ());
    let operator = world.with_var("HOME", world.outside("operator"));
    let shared = operator.with_var("XDG_DATA_HOME", world.path.join(".local/share"));
    fs::create_dir_all(world.outside("operator").join(".local/share/opencode")).unwrap();
    for route in [shared, operator.with_var("OPENCODE_DB", &opencode.db)] {
        assert_eq!(route.plan(DELETE).gone(), ["ses_plain"]);
    }
}

#[test]
fn pins_are_read_from_the_state_folder_and_must_be_readable() {
    let (world, _, ()) = store(V1, [old("pinned").pinned(), old("plain")], |_| ());
    assert_eq!(world.plan(DELETE).session("ses_pinned").cause, Cause::Pinned);
    assert_eq!(world.with_var("XDG_STATE_HOME", world.outside("state")).plan(DELETE).gone(), ["ses_plain"]);
    world.put(".local/state/opencode/session.json", r#"{"pinned": ["#, 1).unwrap();
    let report = world.apply(DELETE);
    assert!(report.gone().is_empty() && report.warning("cannot-remove").unwrap().contains("session.json"));
}

fn shared_on(server: &Server) -> (World, OpenCode) {
    let (world, opencode, ()) = store(V1, [old("shown").shared(), old("plain")], |_| ());
    let config = format!("// Ours.\n{{\"enterprise\": {{\"url\": \"{}/\"}},}}", server.url);
    world.put(".config/opencode/opencode.jsonc", config, 1).unwrap();
    (world, opencode)
}

#[test]
fn a_share_is_revoked_before_its_session_goes_and_never_by_a_preview() {
    let server = Server::answering(200, "{}");
    let (world, _) = shared_on(&server);
    assert_eq!(world.plan(WITH_SHARED).gone().len(), 2);
    assert_eq!(world.apply(DELETE).gone(), ["ses_plain"]);
    assert_eq!(server.requests(), [""; 0]);
    assert_eq!(world.apply(WITH_SHARED).gone(), ["ses_shown"]);
    let [request] = &server.requests()[..] else { panic!("one request is enough") };
    assert!(request.starts_with("DELETE /api/share/shown ") && request.ends_with(r#"{"secret":"secret-shown"}"#));
}

#[test]
fn a_share_is_revoked_once_and_a_new_one_again() {
    let server = Server::answering(200, "{}");
    let (world, mut opencode) = shared_on(&server);
    let requests_of_a_round = |day| {
        world.later(day).apply(r#"rule "old" { include "shared"; trash after="90d" }"#);
        assert_eq!(world.later(day).restore_all().restored.len(), 2);
        server.requests().len()
    };
    assert_eq!([0, 100].map(requests_of_a_round), [1, 0]);
    opencode.sql.execute("UPDATE session_share SET secret = 'new'").and(opencode.close()).unwrap();
    assert_eq!(requests_of_a_round(200), 1);
}

#[test]
fn a_refusal_names_the_share_that_is_revoked_already() {
    let server = Server::answering_each([200, 500], "{}");
    let (world, mut opencode) = shared_on(&server);
    opencode.add(old("two").shared()).and_then(|_| opencode.close()).unwrap();
    assert!(failure(world.run(WITH_SHARED, &Task::Apply)).ends_with("the share of ses_shown is revoked already"));
}

#[test]
fn a_failed_revocation_refuses_the_whole_run() {
    let (world, _) = shared_on(&Server::answering(500, ""));
    let before = world.tree();
    assert!(failure(world.run(WITH_SHARED, &Task::Apply)).starts_with("remote unshare failed for shared session"));
    world.assert_is(&before);
}

#[test]
fn an_organisations_share_is_revoked_with_its_account() {
    let server = Server::answering(204, "");
    let (world, mut opencode) = shared_on(&server);
    opencode.sql.insert("account", json!({"id": "me", "url": server.url, "access_token": "token"})).unwrap();
    opencode.sql.insert("account_state", json!({"id": 1, "active_account_id": "me", "active_org_id": "org"})).unwrap();
    opencode.close().unwrap();
    world.apply(WITH_SHARED);
    let request = server.requests().remove(0);
    assert!(["DELETE /api/shares/shown ", "Bearer token", "x-org-id: org"].iter().all(|part| request.contains(part)));
}

#[test]
fn tool_output_stays_while_a_fork_names_it() {
    let (world, _, (own, shared)) = store(V1, [old("base"), Spec::new("fork").days(50)], |opencode| {
        opencode.tool_output("unnamed", &[], 100).unwrap();
        let own = opencode.tool_output("own", &["ses_base"], 100).unwrap();
        (own, opencode.tool_output("shared", &["ses_base", "ses_fork"], 100).unwrap())
    });
    assert_eq!(world.apply(DELETE).paths(), [own]);
    assert_eq!(world.apply(r#"rule "rest" { delete after="30d" }"#).paths(), [shared]);
}

#[test]
fn a_trashed_session_is_read_with_the_output_that_it_left_to_its_fork() {
    use retain_engine::conversation::{Needle, Original};
    use retain_engine::job::Query;

    let (world, _, shared) = store(V1, [old("base"), Spec::new("fork").days(50)], |opencode| {
        opencode.tool_output("shared", &["ses_base", "ses_fork"], 100).unwrap()
    });
    world.put(&shared, "a zebra crossing", 100).unwrap();
    world.apply(crate::support::TRASH);
    let job = world.job(crate::support::KEEP);
    let found = job
        .sessions(&Query { text: Some(Needle::literal("zebra").unwrap()), ..Query::default() }, &world.host)
        .sessions;
    assert_eq!(found.iter().map(|session| &*session.id).collect::<Vec<_>>(), ["ses_fork", "ses_base"]);

    let mut has_output = false;
    let mut note = |original: Original| {
        has_output |= matches!(original, Original::File(path, _) if path.file_name() == shared.file_name());
        Ok(())
    };
    job.open(&found[1], &world.host, |it| it.originals(&mut note)).unwrap().unwrap();
    assert!(has_output);
}

#[test]
fn a_snapshot_store_stays_while_any_session_of_its_checkout_does() {
    let specs =
        [old("a").project("billing"), old("b"), old("c").project("infra"), Spec::new("new").project("shop/src")];
    let (world, _, going) = store(V1, specs, |opencode| {
        let mut next = opencode.channel("next").unwrap();
        next.add(Spec::new("elsewhere").project("infra")).and_then(|_| next.close()).unwrap();
        let [billing, shop, infra] = ["billing", "shop", "infra"].map(|it| opencode.snapshot(it, 100).unwrap());
        opencode.abandoned_pack(&infra, 0.5).and(opencode.abandoned_pack(&billing, 5)).unwrap();
        [billing, opencode.abandoned_pack(&shop, 2).unwrap()]
    });
    assert_eq!(world.run(DELETE, &Task::Apply).unwrap().stores[0].paths(), going);
}

/// A store in which an old session is the last of its checkout, and that checkout's snapshot store.
fn with_last_of_checkout() -> (World, OpenCode, std::path::PathBuf) {
    store(V1, [old("last").project("billing"), Spec::new("new")], |opencode| opencode.snapshot("billing", 100).unwrap())
}

#[test]
fn the_database_that_the_variable_names_keeps_shared_files() {
    for name in ["work.db", "../elsewhere.db"] {
        let (world, opencode, snapshot) = with_last_of_checkout();
        fs::copy(&opencode.db, opencode.data.join(name)).unwrap();
        let world =
            world.with_var("OPENCODE_DB", name).with_stores(r#"store "opencode" path="~/.local/share/opencode""#);
        assert_eq!(world.apply(DELETE).gone(), ["ses_last"]);
        assert!(snapshot.exists(), "{name}");
    }
}

#[test]
fn a_copy_of_the_database_is_a_store_only_by_its_path_and_keeps_shared_files() {
    let (world, opencode, snapshot) = with_last_of_checkout();
    for suffix in [".backup", "_old", " (1)", "-Backup2", "-2026-12-01", "-local.bak"] {
        fs::copy(&opencode.db, opencode.data.join(format!("opencode{suffix}.db"))).unwrap();
    }
    assert_eq!(world.apply(DELETE).gone(), ["ses_last"]);
    assert!(snapshot.exists());
    let named = world.with_stores(r#"store "opencode" path="~/.local/share/opencode/opencode_old.db""#);
    assert_eq!(named.plan(DELETE).gone(), ["ses_last"]);
}

/// A row of `ses_<name>` that was written `days` before now.
fn row(name: &str, id: &str, days: f64, more: serde_json::Value) -> serde_json::Value {
    let at = NOW.as_millisecond() - (days * 86_400_000.0) as i64;
    let mut row = json!({"id": id, "session_id": format!("ses_{name}"), "time_created": at, "time_updated": at});
    row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    row
}

#[test]
fn a_turn_is_running_behind_a_queued_prompt_or_in_a_tool_for_a_day() {
    let (world, _, ()) = store(V1, ["queued", "tool", "crashed", "done"].map(old), |opencode| {
        let reply = json!({"data": {"role": "assistant", "time": {}}});
        let finished = json!({"data": {"role": "assistant", "time": {"completed": 1}}});
        let tool =
            |message, status| json!({"message_id": message, "data": {"type": "tool", "state": {"status": status}}});
        for (table, row) in [
            ("message", row("queued", "1", 0.3, reply.clone())),
            ("message", row("queued", "2", 0.2, json!({"data": {"role": "user"}}))),
            ("message", row("tool", "3", 0.3, finished.clone())),
            ("part", row("tool", "1", 0.3, tool("3", "pending"))),
            ("part", row("tool", "2", 0.2, tool("3", "completed"))),
            ("message", row("crashed", "4", 2.0, reply)),
            ("part", row("crashed", "3", 2.0, tool("4", "running"))),
            ("message", row("done", "5", 0.2, finished)),
            ("part", row("done", "4", 0.2, tool("5", "completed"))),
        ] {
            opencode.sql.insert(table, row).unwrap();
        }
    });
    assert_eq!(world.plan(r#"rule "idle" { delete after="2h" }"#).gone(), ["ses_crashed", "ses_done"]);
}

#[test]
fn a_recent_message_or_queued_prompt_counts_towards_age() {
    let message = row("used", "1", 2.0, json!({"data": {}}));
    let newer = row("used", "1", 2.0, json!({"type": "user", "seq": 9, "data": {}}));
    let queued = json!({"id": "1", "session_id": "ses_used", "enqueued_seq": 1, "time_created": NOW.as_millisecond()});
    for (version, table, row) in [
        (V1, "message", message),
        (V1, "session_message", newer.clone()),
        (V2, "session_message", newer),
        (V2, "session_inbox", queued),
    ] {
        let (world, _, ()) = store(version, ["used", "idle"].map(old), |it| it.sql.insert(table, row).unwrap());
        assert_eq!(world.plan(DELETE).gone(), ["ses_idle"], "{table}");
    }
}

#[test]
fn a_job_a_schedule_and_a_subagent_of_the_first_generation_keep_a_session() {
    let (world, _, ()) = store(V2, ["owner", "worker", "overdue", "finished"].map(old), |opencode| {
        let job = json!({
            "notification_id": "1", "session_id": "ses_owner", "child_session_id": "ses_worker", "status": "running",
        });
        opencode.sql.insert("job", job).unwrap();
        for (id, status) in [("ses_overdue", "active"), ("ses_finished", "done")] {
            opencode
                .sql
                .insert("schedule", json!({"id": id, "session_id": id, "status": status, "next_due_at": 1}))
                .unwrap();
        }
        opencode
            .add_migrated(old("parent"), 100)
            .and(opencode.add_migrated(old("late").parent("ses_parent"), 1))
            .unwrap();
        opencode.sql.execute("DELETE FROM session_v2 WHERE id = 'ses_late'").unwrap();
    });
    let plan = world.plan(DELETE);
    assert_eq!(plan.gone(), ["ses_finished"]);
    assert!(plan.warning("unlisted-sessions").unwrap().contains("1 session "));
}

#[test]
fn pins_of_an_unfamiliar_shape_keep_every_session() {
    let (world, _, ()) = store(V1, [old("a")], |_| ());
    for (state, due) in [("{}", 1), (r#"{"pinned": "ses_a"}"#, 0), (r#"{"pinned": [{"id": "ses_a"}]}"#, 0), ("[]", 0)] {
        world.put(".local/state/opencode/session.json", state, 1).unwrap();
        assert_eq!(world.plan(DELETE).gone().len(), due, "{state}");
    }
}

#[test]
fn a_share_without_its_secret_still_protects_but_refuses_no_run() {
    let (world, _, ()) = store(V1, [old("shown").shared()], |it| it.sql.execute("DELETE FROM session_share").unwrap());
    assert_eq!(world.plan(DELETE).gone(), [""; 0]);
    for report in [world.plan(WITH_SHARED), world.apply(WITH_SHARED)] {
        assert!(report.gone() == ["ses_shown"] && report.warning("share-without-secret").is_some());
        assert_eq!(report.warning("shared"), None);
    }
}

#[test]
fn the_service_can_be_named_by_a_variable() {
    let server = Server::answering(200, "{}");
    let (world, _) = shared_on(&server);
    world.put(".config/opencode/opencode.jsonc", r#"{"enterprise": {"url": "{env:SHARES}/"}}"#, 1).unwrap();
    assert!(failure(world.run(WITH_SHARED, &Task::Apply)).contains("`SHARES`"));
    world.with_var("SHARES", &server.url).apply(WITH_SHARED);
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_commands_output_goes_with_the_last_session_that_names_it() {
    let (world, opencode, ()) = store(V2, [old("old"), Spec::new("new")], |opencode| {
        for (session, names) in [("ses_old", "own shared"), ("ses_new", "shared")] {
            let paths: Vec<_> = names.split(' ').map(|name| format!("/data/shell/p/sh_{name}.out")).collect();
            let data = serde_json::json!({"text": format!("The rest is in {}", paths.join(" and "))});
            opencode
                .sql
                .execute(&format!("UPDATE session_message SET data = '{data}' WHERE session_id = '{session}'"))
                .unwrap();
        }
    });
    let outputs = ["own", "shared", "unnamed"]
        .map(|name| world.put(opencode.data.join(format!("shell/p/sh_{name}.out")), "output", 100).unwrap());
    world.apply(DELETE);
    assert_eq!(outputs.map(|output| output.exists()), [false, true, true]);
}

#[test]
fn a_snapshot_store_stays_for_the_backup_of_another_channel() {
    let (world, _, (snapshot, next)) = store(V1, [old("last").project("billing"), Spec::new("new")], |opencode| {
        let mut next = opencode.channel("next").unwrap();
        next.add(Spec::new("elsewhere").project("billing")).and_then(|_| next.close()).unwrap();
        (opencode.snapshot("billing", 100).unwrap(), next.db.clone())
    });
    world.with_stores(r#"store "opencode" backup=#true"#).run(KEEP, &Task::Apply).unwrap();
    std::fs::write(next, "").unwrap();
    let report = world.run(DELETE, &Task::Apply).unwrap();
    assert!(report.totals.deleted == 1 && snapshot.exists());
}

/// Has `ses_moved` work in `folder` before it came to its own.
fn move_from(opencode: &mut OpenCode, version: Version, folder: &Path) {
    let folder = folder.display();
    let change = match version {
        V1 => format!("message SET data = json_set(data, '$.path.cwd', '{folder}')"),
        V2 => format!(
            "session_message SET type = 'location-switched', data = json_set(data, '$.previous.location.directory', '{folder}')"
        ),
    };
    opencode.sql.execute(&format!("UPDATE {change} WHERE session_id = 'ses_moved'")).unwrap();
}

#[test]
fn a_hold_covers_a_session_that_has_been_moved_away() {
    for version in [V1, V2] {
        let (world, ..) = store(version, [old("moved"), old("plain")], |it| move_from(it, version, "/audit".as_ref()));
        let policy = format!(r#"hold "case" reason="Audit" {{ match {{ project "/audit" }} }}; {DELETE}"#);
        assert_eq!(world.plan(&policy).gone(), ["ses_plain"]);
        world.apply(TRASH);
        assert_eq!(world.later(100).plan(&policy).purges.len(), 1);
    }
}

#[test]
fn a_snapshot_store_stays_for_a_session_that_has_moved_out_of_its_checkout() {
    for version in [V1, V2] {
        let specs = [Spec::new("moved").days(5), old("plain").project("billing")];
        let (world, mut opencode, snapshot) = store(version, specs, |it| it.snapshot("billing", 200).unwrap());
        assert_eq!(world.plan(DELETE).paths(), [&snapshot]);
        move_from(&mut opencode, version, &world.project("billing/src"));
        opencode.close().unwrap();
        assert_eq!((world.apply(DELETE).gone(), snapshot.exists()), (vec!["ses_plain"], true));
    }
}

#[test]
fn a_bundle_is_kept_if_its_rows_come_back_to_tables_that_opencode_has_left() {
    let (world, opencode, ()) = store(V1, [old("old"), Spec::new("new")], |_| ());
    world.apply(TRASH);
    let (_elsewhere, upgraded, ()) = store(V2, [Spec::new("new")], |_| ());
    std::fs::copy(&upgraded.db, &opencode.db).unwrap();
    assert!(world.restore_all().warning("bundle-kept").unwrap().contains("no longer reads"));
    assert_eq!(world.trash().len(), 1);
}
