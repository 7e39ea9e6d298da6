//! The kinds that keep files and are a layout alone: Gemini CLI, Qwen Code, Pi, Copilot CLI and Cline.

use std::fs::{self, File};

use retain_engine::session::Fact;
use retain_engine::{Job, built_in_layout};
use retain_synth::{Database, Spec, inspect};
use serde_json::json;

use crate::support::{Check, DELETE, KEEP, Kind, TRASH, for_each_kind};

const NATIVE: &str = r#"rule "own" { delete after="native" }"#;
const NONE: [&str; 0] = [];

fn its_facts_are_read(kind: Kind) {
    let (world, mut sample) = kind.empty();
    let id = sample.add(Spec::new("chat").title("Fix: the \"cart\"").messages(4).created(30).days(20));
    let facts = world.facts(&id);
    assert_eq!(facts.title, Fact::Known("Fix: the \"cart\"".into()));
    assert_eq!(facts.project, Fact::Known(world.project("shop").to_str().unwrap().into()));
    let millis = [facts.created, facts.updated].map(|time| time.known().unwrap().as_millisecond());
    assert_eq!(millis, [world.millis(30.0), world.millis(20.0)]);
    assert_eq!(facts.messages, if kind == Kind::Cline { Fact::NotApplicable } else { Fact::Known(4) });
    assert_eq!(facts.tokens, Fact::Known(if kind == Kind::CopilotCli { 0 } else { 4_000 }));
}
for_each_kind!(its_facts_are_read: gemini GeminiCli, qwen QwenCode, pi Pi, copilot CopilotCli, cline Cline);

fn a_pin_keeps_and_all_else_of_a_session_goes(kind: Kind) {
    let (world, mut sample) = kind.empty();
    sample.add_with_files(Spec::new("pinned").pinned(), 200);
    let before = world.tree();
    let old = sample.add_with_files(Spec::new("old"), 200);
    assert_eq!(world.apply(DELETE).gone(), [&old]);
    let left = inspect::differences(&before, &world.tree());
    // Copilot's lock files stay, and SQLite never takes a serial number back.
    let stays =
        |difference: &String| [".session-operation-locks", "sqlite_sequence"].iter().any(|it| difference.contains(it));
    assert!(left.iter().all(stays), "{left:?}");
}
for_each_kind!(a_pin_keeps_and_all_else_of_a_session_goes: qwen QwenCode, copilot CopilotCli, cline Cline);

#[test]
fn a_policys_copy_of_a_built_in_layout_takes_its_place() {
    let (world, mut sample) = Kind::Pi.empty();
    let id = sample.add(Spec::new("chat").title("Hello"));
    let mended = built_in_layout("pi").unwrap().replace("[type=session_info].name", "[type=session].cwd");
    let world = world.with_stores(&format!("store \"pi\"\n{mended}"));
    assert_eq!(world.facts(&id).title, Fact::Known(world.project("shop").to_str().unwrap().into()));
    assert_eq!(world.job(KEEP).check_layouts(&world.host), []);
}

#[test]
fn gemini_sessions_are_told_apart_by_their_first_line() {
    let (world, mut sample) = Kind::GeminiCli.empty();
    let [old, used] = [("a", 200), ("b", 2)].map(|(end, days)| {
        sample.add_with_files(Spec::new(end).created(200).set("sessionId", format!("same-start-{end}")), days)
    });
    let report = world.apply(DELETE);
    assert_eq!((report.gone(), report.paths().len()), (vec![&*old], 4));
    assert!(sample.has(&used) && !sample.has(&old));
}

#[test]
fn a_gemini_id_never_claims_what_its_project_shares() {
    let (world, mut sample) = Kind::GeminiCli.empty();
    sample.add_with_files(Spec::new("new"), 2);
    for name in ["memory/notes.md", "plans/next.md", "logs.json", "checkpoint-x.json"] {
        world.put(sample.data.join("tmp/shop").join(name), "[]", 300).unwrap();
    }
    let before = world.tree();
    let ids = ["chats", "logs", "tool-outputs", "memory", "plans", "logs.json", ".project_root", "checkpoint-x.json"];
    for id in ids {
        sample.add(Spec::new(id).days(200).set("sessionId", id));
    }
    assert_eq!(world.apply(DELETE).gone().len(), ids.len());
    world.assert_is(&before);
}

#[test]
fn a_gemini_file_without_a_header_stays_and_keeps_only_its_namesake() {
    let (world, mut sample) = Kind::GeminiCli.empty();
    let [namesake, other] = ["namesake", "other"].map(|name| sample.add(Spec::new(name).days(200)));
    let name = format!("tmp/shop/chats/session-2026-01-01T00-00-{}.jsonl", &namesake[..8]);
    let headless = world.put(sample.data.join(name), r#"{"$set":{"sessionId":"x"}}"#, 200).unwrap();
    let report = world.apply(DELETE);
    assert_eq!(report.gone(), [other]);
    assert!(report.warning("transcript-unreadable").unwrap().contains("has no id") && headless.exists());
}

#[test]
fn geminis_own_cleanup_gives_the_native_window_and_threatens_what_is_restored() {
    let (world, mut sample) = Kind::GeminiCli.empty();
    let id = sample.add(Spec::new("old").days(100));
    let set = |retention: serde_json::Value| {
        let text = format!("// mine\n{}", json!({"general": {"sessionRetention": retention}}));
        world.put(sample.data.join("settings.json"), text, 1).unwrap();
    };
    assert_eq!(world.plan(NATIVE).gone(), [&id]);
    assert!(world.plan(KEEP).warning("own-cleanup").unwrap().contains("after 30d"));
    for (retention, goes) in [
        (json!({"maxAge": "3m"}), true),
        (json!({"maxAge": "4m"}), false),
        (json!({"maxAge": "soon"}), false),
        (json!({"enabled": false}), false),
    ] {
        set(retention.clone());
        assert_eq!(world.plan(NATIVE).gone().len(), usize::from(goes), "{retention}");
    }

    world.apply(TRASH);
    assert_eq!(world.restore_all().warning("own-cleanup"), None);
    set(json!({}));
    world.later(100).apply(TRASH);
    assert!(world.later(100).restore_all().warning("own-cleanup").unwrap().contains("enabled` to false"));
}

#[test]
fn the_warning_counts_what_gemini_will_delete_for_having_too_many() {
    let (world, mut sample) = Kind::GeminiCli.empty();
    for (name, project) in [("a", "shop"), ("b", "shop"), ("c", "shop"), ("d", "blog")] {
        sample.add(Spec::new(name).days(2).project(project));
    }
    let warning = |count: u32| {
        let settings = json!({"general": {"sessionRetention": {"maxAge": "9999d", "maxCount": count}}});
        world.put(sample.data.join("settings.json"), settings.to_string(), 1).unwrap();
        world.plan(KEEP).warning("own-cleanup").map(str::to_owned)
    };
    assert!(warning(1).unwrap().contains("newest 1 (`general.sessionRetention.maxCount`): it will delete 2 sessions"));
    assert_eq!(warning(3), None);
}

#[test]
fn qwen_is_in_use_only_while_its_process_may_run() {
    let (world, mut sample) = Kind::QwenCode.empty();
    let id = sample.add(Spec::new("old").days(200));
    for (process, goes) in [
        (json!({"pid": std::process::id(), "sessionId": id}), false),
        (json!({"pid": i32::MAX, "sessionId": id, "pidNs": 1}), false),
        (json!({"pid": i32::MAX, "sessionId": id, "pidNs": null}), true),
        (json!({"pid": std::process::id()}), false),
    ] {
        world.put(sample.data.join("sessions/1.json"), process.to_string(), 1).unwrap();
        assert_eq!(world.plan(DELETE).gone().len(), usize::from(goes), "{process}");
    }
}

#[test]
fn qwens_file_history_is_found_when_its_transcripts_are_moved() {
    let (world, mut sample) = Kind::QwenCode.empty();
    let id = sample.add_with_files(Spec::new("old").archived(), 200);
    let runtime = world.path.join("runtime");
    fs::create_dir(&runtime).and(fs::rename(sample.data.join("projects"), runtime.join("projects"))).unwrap();
    let (world, before) = (world.with_var("QWEN_RUNTIME_DIR", &runtime), world.tree());
    assert_eq!(world.facts(&id).archived, Fact::Known(true));

    let report = world.run(TRASH, &retain_engine::job::Task::Apply).unwrap();
    assert_eq!(report.stores.iter().map(Check::gone).collect::<Vec<_>>(), [vec![&*id], vec![]]);
    assert!(!sample.data.join("file-history").join(&id).exists());
    world.restore(&id).unwrap();
    world.assert_is(&before);
}

#[test]
fn qwens_running_sessions_are_seen_when_its_moved_transcripts_are_named_by_path() {
    let (world, mut sample) = Kind::QwenCode.empty();
    let [loaded, idle] = ["loaded", "idle"].map(|name| sample.add(Spec::new(name).days(200)));
    let runtime = world.path.join("runtime");
    fs::create_dir(&runtime).and(fs::rename(sample.data.join("projects"), runtime.join("projects"))).unwrap();
    let pid = std::process::id();
    world.put(format!(".qwen/sessions/{pid}.json"), json!({"pid": pid, "sessionId": loaded}).to_string(), 1).unwrap();
    assert_eq!(world.with_stores(r#"store "qwen-code" path="~/runtime""#).plan(DELETE).gone(), [idle]);
}

#[test]
fn one_pi_id_in_two_projects_keeps_both_sessions() {
    let (world, mut sample) = Kind::Pi.empty();
    sample.add(Spec::new("a").days(200).set("id", "my_own.id"));
    assert_eq!(world.plan(DELETE).gone(), ["my_own.id"]);
    sample.add(Spec::new("b").days(300).project("blog").set("id", "my_own.id"));
    assert_eq!(world.plan(DELETE).gone(), NONE);
}

#[test]
fn copilot_is_in_use_while_a_lock_is_held_or_a_terminal_lists_it() {
    let (world, mut sample) = Kind::CopilotCli.empty();
    let id = sample.add(Spec::new("old").days(200));
    let hold = world.put(sample.transcript(&id).unwrap().with_file_name("inuse.7.hold"), "", 200).unwrap();
    let fence = sample.data.join(format!("session-state/.session-operation-locks/{id}.lock"));
    for path in [&hold, &fence] {
        let file = File::open(path).unwrap();
        file.lock().unwrap();
        assert_eq!(world.plan(DELETE).gone(), NONE);
        file.unlock().unwrap();
    }
    let open = sample.data.join("open-sessions-state.json");
    world.put(&open, json!({&id: {"working": false}}).to_string(), 1).unwrap();
    assert_eq!(world.plan(DELETE).gone(), NONE);
    world.put(&open, "{}", 1).unwrap();
    assert_eq!(world.apply(DELETE).gone(), [&id]);
    assert!(fence.exists());
}

#[test]
fn copilots_rows_go_without_a_folder_and_its_folders_without_rows() {
    let (world, mut sample) = Kind::CopilotCli.empty();
    let [deleted, fork] = ["deleted", "fork"].map(|name| sample.add(Spec::new(name).days(200)));
    fs::remove_dir_all(sample.transcript(&deleted).unwrap().parent().unwrap()).unwrap();
    let tables = [("search_index", "session_id"), ("turns", "session_id"), ("sessions", "id")];
    for (table, column) in tables {
        sample.execute(&format!("DELETE FROM {table} WHERE {column} = '{fork}'"));
    }
    assert_eq!(world.apply(DELETE).gone().len(), 2);
    assert!(!sample.transcript(&fork).unwrap().exists());
    assert_eq!(tables.map(|(table, _)| inspect::count(&sample.db(), table).unwrap()), [0; 3]);
}

#[test]
fn a_copilot_workspace_that_is_cut_short_may_have_had_a_pin() {
    let (world, mut sample) = Kind::CopilotCli.empty();
    let id = sample.add(Spec::new("named").days(200).pinned());
    let workspace = sample.transcript(&id).unwrap().with_file_name("workspace.yaml");
    for (text, goes) in [
        ("cwd: /srv/sh", false),
        ("cwd: /srv/shop\n", false),
        ("updated_at: 2026-01-01T00:00:00Z\n", true),
        ("updated_at: 2026-01-01T00:00:00Z\nuser_named: false", true),
    ] {
        world.put(&workspace, text, 200).unwrap();
        assert_eq!(world.plan(DELETE).gone().len(), usize::from(goes), "{text}");
    }
}

#[test]
fn cline_metadata_that_is_not_json_keeps_only_its_own_session() {
    let (world, mut sample) = Kind::Cline.empty();
    let [torn, sound] = ["torn", "sound"].map(|name| sample.add(Spec::new(name).days(200)));
    sample.execute(&format!(r#"UPDATE sessions SET metadata_json = '{{"pinned":tr' WHERE session_id = '{torn}'"#));
    assert_eq!(world.apply(DELETE).gone(), [sound]);
}

#[test]
fn a_cline_session_without_a_row_is_open_by_its_manifest() {
    let (world, mut sample) = Kind::Cline.empty();
    sample.add(Spec::new("unfinished").days(200).open());
    let finished = sample.add(Spec::new("finished").days(200));
    sample.execute("DELETE FROM sessions");
    assert_eq!(world.plan(DELETE).gone(), [finished]);
}

#[test]
fn an_unfinished_cline_session_is_open_and_is_in_use_while_its_process_runs() {
    let (world, mut sample) = Kind::Cline.empty();
    let crashed = sample.add(Spec::new("crashed").days(200).open());
    sample.add(Spec::new("loaded").days(200).open().set("pid", std::process::id()));
    assert_eq!(world.plan(DELETE).gone(), NONE);
    let rule = r#"rule "old" { include "open"; delete after="90d" }"#;
    assert_eq!(world.plan(rule).gone(), [crashed]);
    assert_eq!(world.with_var("CLINE_DB_DATA_DIR", "elsewhere").plan(rule).gone(), NONE);
}

#[test]
fn a_cline_subagent_takes_its_file_out_of_its_parents_folder() {
    let (world, mut sample) = Kind::Cline.empty();
    let parent = sample.add(Spec::new("parent").days(200));
    let before = world.tree();
    let helper = sample.add(Spec::new("helper").days(200).parent(&parent));
    let rule = r#"rule "helpers" { match { subagent #true }; delete after="90d" }"#;
    assert_eq!(world.apply(rule).gone(), [helper]);
    world.assert_is(&before);
}

#[test]
fn clines_folders_are_found_from_its_database() {
    let (world, mut sample) = Kind::Cline.empty();
    sample.add(Spec::new("old").days(200));
    fs::rename(&sample.data, world.path.join("copy")).unwrap();
    let world = world.with_stores(r#"store "cline" path="copy/db/sessions.db""#);
    assert_eq!(world.plan(DELETE).paths().len(), 1);
    assert_eq!(Job::for_stores(&[], &world.host).unwrap().locations().len(), 0);
}

#[test]
fn an_erased_cline_subagent_does_not_come_back_with_its_parents_folder() {
    let (world, sample, [first, ..]) = Kind::Cline.filled();
    let of_subagents = || world.paths().into_iter().filter(|path| path.to_string_lossy().contains("/agent_")).count();
    assert_eq!(of_subagents(), 1);
    world
        .apply(&format!(r#"rule "helpers" {{ match {{ subagent #true }}; delete after="90d" erase=#true }}; {TRASH}"#));
    world.restore_all();
    assert!(sample.has(&first) && of_subagents() == 0);
}

#[test]
fn settings_of_another_shape_give_no_native_window() {
    let (world, sample, _) = Kind::GeminiCli.filled();
    let rule = r#"rule "old" { delete after="native" }"#;
    assert!(!world.plan(rule).gone().is_empty());
    for retention in ["false", r#""365d""#, r#"{"enabled": "$KEEP"}"#, "null", r#"{"enabled": null}"#] {
        world
            .put(sample.data.join("settings.json"), format!(r#"{{"general": {{"sessionRetention": {retention}}}}}"#), 1)
            .unwrap();
        assert_eq!(world.plan(rule).gone(), [""; 0], "{retention}");
    }
}

#[test]
fn a_hold_covers_a_copilot_session_in_each_directory_of_its_events() {
    for (event, data) in [
        ("session.resume", json!({"context": {"cwd": "/audit"}})),
        ("session.context_changed", json!({"cwd": "/audit"})),
    ] {
        let (world, sample, [first, ..]) = Kind::CopilotCli.filled();
        let project = world.facts(&first).project;
        let events = sample.data.join("session-state").join(&first).join("events.jsonl");
        let line = json!({"type": event, "data": data});
        world.put(&events, format!("{line}\n{}", fs::read_to_string(&events).unwrap()), 200).unwrap();
        assert!(world.plan(DELETE).gone().contains(&&*first));
        let held = world.plan(&format!(r#"hold "case" reason="Audit" {{ match {{ project "/audit" }} }}; {DELETE}"#));
        assert!(!held.gone().contains(&&*first));
        assert_eq!(world.facts(&first).project, project);
    }
}

#[test]
fn a_link_to_clines_database_leads_to_its_data_directory() {
    let (world, sample, _) = Kind::Cline.filled();
    let link = world.outside("links").join("cline.db");
    std::os::unix::fs::symlink(sample.data.join("db/sessions.db"), &link).unwrap();
    let linked = world.with_stores(&format!(r#"store "cline" path={link:?}"#));
    for world in [linked.with_var("HOME", world.outside("stranger")), linked] {
        assert_eq!(world.job(KEEP).locations()[0].data, sample.data);
    }
}

#[test]
fn geminis_sandbox_in_another_users_home_goes_by_that_users_settings() {
    let (world, sample, _) = Kind::GeminiCli.filled();
    let sandbox = world.path.join(".cache/.gemini");
    fs::create_dir(world.path.join(".cache")).and_then(|()| fs::rename(&sample.data, &sandbox)).unwrap();
    let operator = world
        .with_var("HOME", world.outside("operator"))
        .with_stores(&format!(r#"store "gemini-cli" path={sandbox:?}"#));
    assert!(!operator.plan(NATIVE).gone().is_empty());
    world
        .put(".gemini/settings.json", json!({"general": {"sessionRetention": {"enabled": false}}}).to_string(), 1)
        .unwrap();
    assert_eq!(operator.plan(NATIVE).gone(), NONE);
}

#[test]
fn qwens_file_history_stays_for_the_same_session_in_its_runtime_folder() {
    for is_linked in [false, true] {
        let (world, sample, [_, second, _]) = Kind::QwenCode.filled();
        let history = world.put(sample.data.join("file-history").join(&second).join("a@v1"), "text", 200).unwrap();
        let (stale, runtime) = (sample.transcript(&second).unwrap(), world.outside("runtime"));
        let real = if is_linked { world.outside("disk") } else { runtime.clone() };
        world
            .put(real.join(stale.strip_prefix(&sample.data).unwrap()), fs::read_to_string(&stale).unwrap(), 2)
            .unwrap();
        if is_linked {
            world.link(real.join("projects"), runtime.join("projects"), 1.0);
        }
        world.with_var("QWEN_RUNTIME_DIR", &runtime).run(DELETE, &retain_engine::job::Task::Apply).unwrap();
        assert!(!stale.exists() && history.exists());
    }
}

#[test]
fn geminis_native_window_heeds_the_settings_of_each_sessions_project() {
    let (world, ..) = Kind::GeminiCli.filled();
    let off = json!({"general": {"sessionRetention": {"enabled": false}}});
    assert!(!world.plan(NATIVE).gone().is_empty());
    world.put(world.project("billing/.gemini/settings.json"), off.to_string(), 1).unwrap();
    assert!(world.plan(NATIVE).gone().is_empty());
}

#[test]
fn geminis_native_window_is_not_known_without_the_project_and_binds_its_backups() {
    let (world, mut sample) = Kind::GeminiCli.empty();
    let world = world.with_stores(r#"store "gemini-cli" backup=#true"#);
    let [own, other] = ["billing", "shop"].map(|name| sample.add(Spec::new(name).project(name).days(100)));
    let year = json!({"general": {"sessionRetention": {"maxAge": "365d"}}});
    world.put(world.project("billing/.gemini/settings.json"), year.to_string(), 1).unwrap();
    let (start, transcript) = (world.image(), sample.transcript(&own).unwrap());
    fs::remove_file(transcript.ancestors().nth(2).unwrap().join(".project_root")).unwrap();
    assert_eq!(world.plan(NATIVE).gone(), [other]);

    world.go_back_to(&start);
    world.apply(KEEP);
    fs::remove_file(transcript).unwrap();
    assert_eq!(world.plan(NATIVE).purges, []);
}

#[test]
fn geminis_native_window_is_not_known_for_a_project_whose_disk_is_unmounted() {
    let (world, mut sample) = Kind::GeminiCli.empty();
    let [away, other] = ["disk/billing", "shop"].map(|name| sample.add(Spec::new(name).project(name).days(100)));
    world.put(world.project("shop/README"), "", 1).unwrap();
    fs::create_dir_all(world.project("disk")).unwrap();
    assert_eq!(world.plan(NATIVE).gone(), [&other]);
    fs::create_dir(world.project("disk/billing")).unwrap();
    assert!(world.plan(NATIVE).session(&away).reason.contains("may be unmounted"));
    fs::remove_dir_all(world.project("disk")).unwrap();
    assert!(world.plan(NATIVE).gone().contains(&&*away));
}

#[test]
fn a_cline_teammate_takes_its_messages_out_of_its_teams_folder() {
    let (world, sample, [.., young]) = Kind::Cline.filled();
    let [bob, eve] = ["bob__7OJi8W", "eve__x_2kQ1"].map(|name| {
        let (id, at) = (format!("{young}__teamtask__{name}"), world.iso(200.0).unwrap());
        sample.execute(&format!(
            "CREATE TEMP TABLE mate AS SELECT * FROM sessions WHERE session_id = '{young}';
             UPDATE mate SET session_id = '{id}', parent_session_id = '{young}', is_subagent = 1,
                 started_at = '{at}', updated_at = '{at}', ended_at = '{at}';
             INSERT INTO sessions SELECT * FROM mate; DROP TABLE mate"
        ));
        world.put(sample.data.join(format!("sessions/{young}/{name}.messages.json")), "{}", 200).unwrap()
    });
    world.apply(r#"rule "bob" { match { subagent #true; id "*bob*" }; delete after="90d" }"#);
    assert_eq!([bob.exists(), eve.exists()], [false, true]);
}

#[test]
fn any_sidecar_of_a_qwen_session_goes_with_it() {
    let (world, sample, [first, _, young]) = Kind::QwenCode.filled();
    let title = |id| world.put(sample.transcript(id).unwrap().with_extension("title.json"), "{}", 200).unwrap();
    let titles = [title(&first), title(&young)];
    world.apply(DELETE);
    assert_eq!(titles.map(|title| title.exists()), [false, true]);
}

#[test]
fn the_prompts_in_clines_queue_of_runs_go_with_their_session() {
    let (world, sample, [first, _, young]) = Kind::Cline.filled();
    let queue = sample.data.join("db/hub-runs-hub-production.db");
    let mut database = Database::at(&queue);
    let rows = format!(
        "CREATE TABLE hub_runs (session_id, prompt); INSERT INTO hub_runs VALUES ('{first}', 'a'), ('{young}', 'b')"
    );
    database.execute(&rows).and(database.close()).unwrap();
    world.apply(DELETE);
    assert_eq!(inspect::column(&queue, "SELECT prompt FROM hub_runs").unwrap(), ["b"]);
}
