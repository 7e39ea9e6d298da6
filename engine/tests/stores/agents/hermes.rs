//! Hermes Agent.

use retain_engine::Selection;
use retain_engine::decide::Cause;
use retain_engine::job::Task;
use retain_synth::hermes::Schema::{self, V22, V33};
use retain_synth::{Hermes, Spec, Store, inspect};
use serde_json::json;

use crate::support::process::Agent;
use crate::support::{Check, DELETE, KEEP, NOW, TRASH, World};

const WITH_OPEN: &str = r#"rule "old" { include "open"; delete after="90d" }"#;

fn store(schema: Schema, specs: impl IntoIterator<Item = Spec>, more: impl FnOnce(&mut Hermes)) -> (World, Hermes) {
    let world = World::of("hermes");
    let mut hermes = Hermes::create(&world.path, schema, NOW).unwrap();
    for spec in specs {
        drop(hermes.add(spec).unwrap());
    }
    more(&mut hermes);
    hermes.close().unwrap();
    (world, hermes)
}

fn old(name: &str) -> Spec {
    Spec::new(name).days(100)
}

#[test]
fn both_index_layouts_stay_right_by_triggers_and_by_rebuild() {
    for (schema, going, is_open) in
        [V22, V33].into_iter().flat_map(|it| [(it, 1, false), (it, 8, false), (it, 8, true)])
    {
        let specs = (0..10).map(|n| {
            let spec = Spec::new(n.to_string()).messages(4).source(["cli", "cron"][n % 2]);
            if n < going { spec.days(100).text("departed") } else { spec.text("remaining") }
        });
        let setting = "INSERT INTO messages_fts (messages_fts, rank) VALUES ('automerge', 7)";
        let (world, hermes) = store(schema, specs, |hermes| hermes.sql.execute(setting).unwrap());
        let state = || {
            let tables = ["sqlite_schema", "messages_fts_config", "messages_fts_trigram_config"];
            let columns = |table| if table == "sqlite_schema" { "name, sql" } else { "k, v" };
            tables.map(|table| {
                inspect::column(&hermes.db, &format!("SELECT {} FROM {table} ORDER BY 1", columns(table))).unwrap()
            })
        };
        let found =
            |index: &str, word| inspect::count(&hermes.db, &format!("{index} WHERE {index} MATCH '{word}'")).unwrap();
        let before = state();
        let _agent = is_open.then(|| Agent::connect(&hermes.db));

        assert_eq!(world.apply(TRASH).gone().len(), going);
        assert_eq!((found("messages_fts", "departed"), found("messages_fts_trigram", "part")), (0, 0));
        assert_eq!(found("messages_fts", "remaining"), 4 * (10 - going));
        inspect::check_sound(&hermes.db).unwrap();
        assert_eq!(state(), before);

        world.restore_all();
        assert_eq!(found("messages_fts", "departed"), 4 * going);
        inspect::check_sound(&hermes.db).unwrap();
    }
}

#[test]
fn an_unfinished_backfill_is_not_overtaken() {
    let markers = "INSERT INTO state_meta VALUES ('fts_rebuild_progress', '0'), ('fts_rebuild_high_water', '100')";
    let (world, hermes) = store(V33, [], |hermes| {
        hermes.sql.execute(markers).unwrap();
        for it in [old("a"), old("b"), Spec::new("new").text("waiting")] {
            drop(hermes.add(it).unwrap());
        }
    });
    assert_eq!(world.apply(DELETE).gone(), ["a", "b"]);
    assert_eq!(inspect::count(&hermes.db, "messages_fts WHERE messages_fts MATCH 'waiting'").unwrap(), 0);
}

#[test]
fn an_index_whose_tokenizer_is_missing_is_explained_by_the_plan() {
    let (world, _) = store(V33, [old("a")], |hermes| {
        hermes
            .sql
            .execute(
                "CREATE VIRTUAL TABLE messages_fts_cjk USING fts5(content, tokenize='unicode61');
             CREATE TRIGGER cjk AFTER DELETE ON messages BEGIN DELETE FROM messages_fts_cjk WHERE rowid = old.id; END;
             PRAGMA writable_schema = ON;
             UPDATE sqlite_schema SET sql = replace(sql, 'unicode61', 'cjk_unicode61') WHERE name = 'messages_fts_cjk'",
            )
            .unwrap();
    });
    for report in [world.plan(DELETE), world.apply(DELETE)] {
        assert!(report.gone().is_empty() && report.warning("cannot-remove").unwrap().contains("messages_fts_cjk"));
    }
    assert_eq!(world.apply(r#"rule "old" { archive after="90d" }"#).totals.archived, 1);
    assert_eq!(world.perform(&Task::Optimize { via: None }).compacted.len(), 1);
}

#[test]
fn age_is_that_of_the_last_activity() {
    let recently = (NOW.as_second() - 86_400) as f64;
    let specs = [
        Spec::new("talking").created(200).days(5).set("last_activity_at", ()),
        old("heartbeat").set("last_activity_at", recently),
        old("reaped").set("end_reason", "startup_orphan_reap").set("ended_at", recently),
        old("closed").set("ended_at", recently),
        old("empty").messages(0).set("last_activity_at", ()),
    ];
    assert_eq!(store(V33, specs, |_| ()).0.apply(DELETE).gone(), ["closed", "empty"]);
}

#[test]
fn a_lineage_is_one_family_and_a_branch_is_its_own() {
    for schema in [V22, V33] {
        let specs = [
            old("start"),
            Spec::new("tip").continues("start").set("model_config", json!({"_branched_from": "long ago"})),
            old("base"),
            old("continued").continues("base").set("model_config", "not json"),
            old("delegate").parent("continued"),
            Spec::new("branch").fork_of("base"),
            Spec::new("reset").fork_of("base").set("model_config", json!({"_reset_from": "base"})),
        ];
        let (world, hermes) = store(schema, specs, |_| ());
        let before = world.tree();
        assert_eq!(world.apply(r#"rule "old" { archive after="90d" }"#).totals.archived, 3);
        assert_eq!(world.perform(&Task::Unarchive(Selection::Ids(["continued".into()].into()))).unarchived.len(), 3);
        assert_eq!(world.apply(TRASH).gone(), ["base", "continued", "delegate"]);
        let children = inspect::column(&hermes.db, "SELECT id FROM sessions WHERE parent_session_id NOTNULL");
        assert_eq!(children.unwrap(), ["tip"]);
        world.restore_all();
        world.assert_is(&before);
    }
}

#[test]
fn pins_leases_and_the_ledger_keep_their_lineages() {
    let names = ["leased", "lapsed", "compressing", "ledger", "local"];
    let specs = names.map(old).into_iter().chain([
        old("pinned").pinned(),
        old("pinned-2").continues("pinned"),
        old("leased-2").continues("leased"),
        old("bot").title("Bot Chat").set("hidden", 1),
        old("open").open(),
    ]);
    let (world, hermes) = store(V33, specs, |hermes| {
        hermes.lease("leased", 1, 60).and(hermes.lease("lapsed", 1, -60)).unwrap();
        hermes.compression_lock("compressing", 1, 60).and(hermes.ledger("ledger", "terminal")).unwrap();
        hermes
            .sql
            .execute("INSERT INTO state_meta VALUES ('gateway.local_policy.v1:local', '{}'), ('goal:lapsed', '{}')")
            .unwrap();
    });
    let report = world.apply(DELETE);
    assert_eq!((report.gone(), report.rows("session_turn_leases"), report.rows("state_meta")), (vec!["lapsed"], 1, 1));
    let causes = ["pinned-2", "bot", "leased-2", "compressing", "open", "local"].map(|id| report.session(id).cause);
    assert_eq!(causes, [Cause::Pinned, Cause::Pinned, Cause::Active, Cause::Active, Cause::Open, Cause::Blocked]);
    assert!(report.session("ledger").reason.contains("only Hermes can retire"));
    inspect::check_sound(&hermes.db).unwrap();
}

#[test]
fn an_open_session_may_go_unless_a_chat_is_routed_to_it() {
    let specs = [old("cron").open(), old("chat").open(), old("indexed").open(), old("ended")];
    let (world, hermes) = store(V22, specs, |hermes| hermes.route("chat").and(hermes.route("ended")).unwrap());
    world.put(".hermes/sessions/sessions.json", r#"{"key": {"session_id": "indexed"}}"#, 1).unwrap();
    assert_eq!(world.apply(WITH_OPEN).gone(), ["cron", "ended"]);
    assert_eq!(
        inspect::column(&hermes.db, "SELECT entry_json ->> 'session_id' FROM gateway_routing").unwrap(),
        ["chat"]
    );
}

#[test]
fn routes_that_cannot_be_read_keep_every_open_session() {
    let (world, _) = store(V22, [old("cron").open(), old("ended")], |_| ());
    world.put(".hermes/sessions/sessions.json", r#"{"key": {"sess"#, 1).unwrap();
    let report = world.apply(WITH_OPEN);
    assert!(report.gone() == ["ended"] && report.session("cron").reason.contains("routes cannot be read"));
}

#[test]
fn a_prompt_goes_when_neither_column_of_a_survivor_names_it() {
    let (world, hermes) = store(V33, [old("alone").project("billing"), old("sharing"), Spec::new("new")], |_| ());
    assert_eq!(world.apply(DELETE).rows("system_prompts"), 2);
    let named = "system_prompts p JOIN sessions s ON p.hash IN (s.system_prompt_hash, s.tool_names)";
    assert_eq!(inspect::count(&hermes.db, named).unwrap(), 2);
}

#[test]
fn a_sessions_files_go_and_those_of_a_longer_id_or_of_no_row_stay() {
    let (world, hermes) = store(V22, [old("job"), Spec::new("job_2")], |_| ());
    let [mut own, ..] = ["job", "job_2", "diverted"].map(|id| hermes.files(id, 100).unwrap());
    own.sort();
    assert_eq!(world.apply(DELETE).paths(), own);
}

#[test]
fn each_profile_is_a_store_and_its_routes_may_be_in_the_root() {
    let (world, hermes) = store(V33, [old("a")], |hermes| {
        let mut work = hermes.profile("work").unwrap();
        work.add(old("b")).and(work.add(old("chat").open())).and(work.close()).and(hermes.route("chat")).unwrap();
    });
    assert_eq!(world.with_var("HERMES_HOME", hermes.data.join("profiles/work")).plan(WITH_OPEN).gone(), ["b"]);
    world.link(hermes.data.join("profiles/work"), world.path.join("alias"), 1.0);
    let alias = world.with_stores(r#"store "hermes" path="alias""#);
    for runner in [&alias, &alias.with_var("HOME", world.outside("admin"))] {
        assert_eq!(runner.plan(WITH_OPEN).gone(), ["b"]);
    }
    let real = world.outside("disk").join("work");
    std::fs::rename(hermes.data.join("profiles/work"), &real).unwrap();
    world.link(&real, hermes.data.join("profiles/work"), 1.0);
    assert_eq!(world.with_var("HERMES_HOME", &real).plan(WITH_OPEN).gone(), ["b"]);
    let both = format!(r#"store "hermes" path={:?}; store "work" kind="hermes" path={real:?}"#, hermes.data);
    let report =
        world.with_var("HOME", world.outside("admin")).with_stores(&both).run(WITH_OPEN, &Task::Apply).unwrap();
    assert_eq!(report.stores.iter().map(Check::gone).collect::<Vec<_>>(), [["a"], ["b"]]);
    std::fs::rename(&hermes.data, world.outside("away").join("root")).and(std::fs::create_dir(&hermes.data)).unwrap();
    assert_eq!(world.with_var("HERMES_HOME", &real).plan(WITH_OPEN).gone(), [""; 0]);
}

#[test]
fn the_native_window_and_the_warning_come_from_its_config() {
    let (world, _) = store(V33, [old("a"), Spec::new("b").days(40)], |_| ());
    for (config, due, warns) in [
        ("", 1, true),
        ("sessions:\n  retention_days: 30", 2, true),
        ("\u{feff}sessions:\r\n  auto_prune: yes\r\n  retention_days: '30'\r\n", 2, true),
        ("sessions: {auto_prune: true}", 1, true),
        ("sessions: {auto_prune: false, retention_days: -1}", 0, false),
        ("sessions: [", 0, false),
        ("sessions:", 1, true),
        ("sessions: {auto_prune: false}", 1, false),
        ("sessions: 5", 0, false),
        ("- sessions", 0, false),
        ("sessions:\n  retention_days:365", 0, false),
        ("sessions: {retention_days:365}", 0, false),
        ("base: &base {retention_days: 365, auto_prune: true}\nsessions:\n  <<: *base", 0, true),
        ("base: &base {retention_days: 365}\nsessions: {<<: [*base], retention_days: 30}", 2, true),
        ("sessions: {auto_prune: true, retention_days: 0}", 0, true),
        ("model: a\nmodel: b\nsessions: {retention_days: 365}\nsessions: {auto_prune: true}", 1, true),
    ] {
        world.put(".hermes/config.yaml", config, 1).unwrap();
        assert_eq!(world.plan(r#"rule "own" { delete after="native" }"#).gone().len(), due, "{config}");
        let plan = world.plan(KEEP);
        assert_eq!(
            plan.warning("own-cleanup").is_some_and(|text| text.contains("sessions.auto_prune")),
            warns,
            "{config}"
        );
    }
}

#[test]
fn optimize_names_the_command_that_converts_inline_indexes() {
    for (schema, advises) in [(V22, true), (V33, false)] {
        let report = store(schema, [old("a")], |_| ()).0.perform(&Task::Optimize { via: None });
        let advice = report.warning("inline-search-index");
        assert_eq!(advice.is_some_and(|text| text.contains("hermes sessions optimize-storage")), advises);
    }
}

#[test]
fn a_folder_that_cannot_be_a_profile_is_a_store_only_by_its_path() {
    let (world, _) = store(V33, [old("a")], |hermes| {
        let mut copy = hermes.profile("work.bak").unwrap();
        copy.add(old("b")).and(copy.close()).unwrap();
    });
    assert_eq!(world.plan(DELETE).gone(), ["a"]);
    assert_eq!(world.with_stores(r#"store "hermes" path="~/.hermes/profiles/work.bak""#).plan(DELETE).gone(), ["b"]);
}

#[test]
fn turns_that_were_diverted_to_a_file_count_towards_age() {
    let (world, _) = store(V33, [old("diverted"), old("dumped")], |_| ());
    world
        .put(".hermes/sessions/diverted.jsonl", "{}", 1)
        .and(world.put(".hermes/sessions/dumped.json", "{}", 1))
        .unwrap();
    assert_eq!(world.plan(DELETE).gone(), ["dumped"]);
}

#[test]
fn a_route_to_a_compressed_session_keeps_its_open_continuation() {
    let specs =
        [old("first"), old("second").continues("first"), old("third").continues("second").open(), old("cron").open()];
    let (world, _) = store(V22, specs, |hermes| hermes.route("first").unwrap());
    assert_eq!(world.plan(WITH_OPEN).gone(), ["cron"]);
}

#[test]
fn a_lease_whose_expiry_cannot_be_read_still_protects() {
    let (world, _) = store(V33, [old("leased"), old("locked")], |hermes| {
        hermes.lease("leased", 1, -60).and(hermes.compression_lock("locked", 1, -60)).unwrap();
        for table in ["session_turn_leases", "compression_locks"] {
            hermes.sql.execute(&format!("UPDATE {table} SET expires_at = 'soon'")).unwrap();
        }
    });
    assert!(world.plan(DELETE).sessions.iter().all(|session| session.cause == Cause::Active));
}

#[test]
fn a_cron_run_is_in_the_project_of_its_job() {
    let runs = ["cron_a1_20260901_080000", "cron_b2_20260901_080000"];
    let (world, _) = store(V22, runs.map(|id| old(id).source("cron").set("cwd", ())), |_| ());
    let rules = format!(r#"hold "case" reason="Legal" {{ match {{ project "/srv/billing" }} }}; {DELETE}"#);
    assert_eq!(world.plan(&rules).gone(), [""; 0]);
    let jobs = json!({"jobs": [{"id": "a1", "workdir": "/srv/billing"}, {"id": "b2", "workdir": null}]});
    world.put(".hermes/cron/jobs.json", jobs.to_string(), 1).unwrap();
    assert_eq!(world.plan(&rules).gone(), [runs[1]]);
    for without_them in ["{", r#"{"jobs": []}"#] {
        world.put(".hermes/cron/jobs.json", without_them, 1).unwrap();
        assert_eq!(world.plan(&rules).gone(), [""; 0]);
    }
    let erasure = world.plan(r#"rule "old" { delete after="90d" erase=#true }"#);
    assert!(erasure.warning("survives-erasure").unwrap().contains("cron/output"));
}

#[test]
fn a_diverted_turn_counts_behind_a_symlink() {
    for is_folder in [true, false] {
        let (world, hermes) = store(V22, [old("diverted"), old("idle")], |_| ());
        let (sessions, outside) = (hermes.data.join("sessions"), world.outside("disk"));
        let turns = world.put(outside.join("diverted.jsonl"), "{}", 1).unwrap();
        let _ = std::fs::remove_dir_all(&sessions);
        if is_folder {
            world.link(outside, sessions, 100.0);
        } else {
            std::fs::create_dir(&sessions).unwrap();
            world.link(turns, sessions.join("diverted.jsonl"), 100.0);
        }
        assert_eq!(world.apply(DELETE).gone(), ["idle"]);
    }
}

#[test]
fn only_a_release_after_0_19_may_prune_unasked() {
    for (schema, warns) in [(V22, false), (V33, true)] {
        let (world, _) = store(schema, [old("a")], |_| ());
        assert_eq!(world.plan(KEEP).warning("own-cleanup").is_some(), warns);
    }
}

#[test]
fn the_managed_config_beats_the_homes_key_by_key() {
    let (world, _) = store(V22, [old("a"), Spec::new("b").days(400)], |_| ());
    world.put(".hermes/config.yaml", "sessions: {retention_days: 30, auto_prune: true}", 1).unwrap();
    world.put("managed/config.yaml", "sessions: {retention_days: 365}", 1).unwrap();
    let world = world.with_var("HERMES_MANAGED_DIR", world.path.join("managed"));
    assert_eq!(world.plan(r#"rule "own" { delete after="native" }"#).gone(), ["b"]);
    assert!(world.plan(KEEP).warning("own-cleanup").unwrap().contains(".hermes/config.yaml"));
}

#[test]
fn a_sessions_loop_and_heartbeat_go_with_it() {
    let rows = "INSERT INTO state_meta VALUES ('loop:a', 'x'), ('heartbeat:a', 'x'), ('loop:b', 'x')";
    let (world, hermes) = store(V33, [old("a"), Spec::new("b")], |hermes| hermes.sql.execute(rows).unwrap());
    world.apply(DELETE);
    assert_eq!(inspect::column(&hermes.db, "SELECT key FROM state_meta WHERE value = 'x'").unwrap(), ["loop:b"]);
}
