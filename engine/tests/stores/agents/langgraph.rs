//! LangGraph: sessions from a query, and a trim that picks rows.

use std::sync::Arc;

use retain_engine::host::Step;
use retain_engine::job::Query;
use retain_engine::session::Fact;
use retain_synth::{LangGraph, Spec, Store, inspect};
use serde_json::json;

use crate::support::process::Order;
use crate::support::{Check, DELETE, KEEP, NOW, TRASH, Watcher, World, failure};

const STORE: &str = r#"store "langgraph" path="app/checkpoints.sqlite""#;

fn threads<E: std::fmt::Debug>(fill: impl FnOnce(&mut LangGraph) -> Result<(), E>) -> (World, LangGraph) {
    let world = World::new(STORE);
    let mut graph = LangGraph::create(&world.path, NOW).unwrap();
    fill(&mut graph).unwrap();
    graph.close().unwrap();
    (world, graph)
}

fn old(name: &str) -> Spec {
    Spec::new(name).days(200).messages(4)
}

fn trimming(world: &World) -> World {
    world.with_stores(&format!(r#"{STORE} trim="1d""#))
}

/// `THREAD|NAMESPACE|ROWS` for each namespace that has rows in `table`.
fn counts(graph: &LangGraph, table: &str) -> Vec<String> {
    let sql = format!("SELECT thread_id, checkpoint_ns, count(*) FROM {table} GROUP BY 1, 2");
    inspect::column(&graph.db, &sql).unwrap()
}

#[test]
fn a_thread_is_as_old_as_its_newest_checkpoint_in_any_namespace() {
    let (world, _) = threads(|graph| {
        ["plain", "nested", "undated", "garbled"].iter().try_for_each(|name| graph.add(old(name)).map(drop))?;
        graph.run(&Spec::new("nested").days(3), "tools:1", None)?;
        graph.database.execute(
            "INSERT INTO checkpoints (thread_id, checkpoint_id) VALUES
             ('undated', '0b9d6f1e-2c3a-4e5f-8a7b-1c2d3e4f5a6b'), ('garbled', 'not-hex-at-al-6')",
        )
    });
    assert_eq!(world.facts("plain").updated, Fact::Known("2026-06-15T00:00:00Z".parse().unwrap()));
    assert_eq!(["undated", "garbled"].map(|id| world.facts(id).updated), [Fact::Unknown; 2]);
    assert_eq!(world.apply(DELETE).gone(), ["plain"]);
}

#[test]
fn a_thread_that_waits_for_a_person_is_open() {
    let (world, _) = threads(|graph| {
        graph.add(old("asked").open())?;
        graph.run(&old("paused"), "", Some("approve"))?;
        let answered = graph.run(&old("answered"), "", None)?;
        graph.write(&answered[1], "__interrupt__", &json!("May I?"))?;
        let failed = graph.run(&old("failed"), "", Some("fetch"))?;
        graph.write(&failed[3], "__error__", &json!("timeout"))
    });
    assert_eq!(world.apply(DELETE).gone(), ["answered", "failed"]);
}

#[test]
fn threads_come_back_from_the_trash_but_never_into_a_new_one_of_their_id() {
    let (world, mut graph) = threads(|graph| {
        graph.add(old("one").set("user_id", "ann"))?;
        graph.run(&old("one"), "tools:1", None)?;
        graph.add(Spec::new("new")).map(drop)
    });
    assert_eq!(world.facts("one").user, Fact::Known("ann".into()));
    let before = world.tree();
    let report = world.apply(TRASH);
    let trashed = world.image();
    assert_eq!((report.rows("checkpoints"), report.rows("writes")), (8, 6));
    world.restore_all();
    world.assert_is(&before);

    world.go_back_to(&trashed);
    graph.add(Spec::new("one")).and_then(|_| graph.close()).unwrap();
    let refusal = failure(world.restore("one"));
    assert!(refusal.contains("could not be restored"), "{refusal}");
    assert_eq!((counts(&graph, "checkpoints"), world.trash().len()), (vec!["new||2".into(), "one||2".into()], 1));
}

/// Large threads are trimmed by copying what stays, and small ones in place.
#[test]
fn a_trim_leaves_what_each_namespace_needs_to_resume() {
    for length in [10, 40_000] {
        let (world, graph) = threads(|graph| {
            graph.add(old("plain").text("x".repeat(length)))?;
            graph.add(old("asked").open())?;
            graph.add(old("held"))?;
            graph.add(Spec::new("fresh").days(0.1))?;
            graph.run(&old("plain"), "tools:1", None)?;
            // Its head has just made a snapshot, and so has no counters.
            graph.add(old("delta").days(201).set("counters_since_delta_snapshot", json!({"messages": [1, 1]})))?;
            graph.add(old("delta").messages(1))?;
            graph.add(old("delta-js").set("delta_writes_versioned", true))?;
            graph.add(old("garbled"))?;
            graph.database.execute("UPDATE checkpoints SET metadata = x'81' WHERE thread_id = 'garbled'")?;
            let sending = graph.run(&old("sending"), "", None)?;
            graph.write(&sending[2], "__pregel_tasks", &json!("worker"))
        });
        let rules = format!(r#"hold "case" reason="Legal" {{ match {{ id "held" }} }}; {KEEP}"#);
        let watcher = Arc::new(Watcher::default());
        let (plan, done) = (trimming(&world).plan(&rules), trimming(&world).watched(watcher.clone()).apply(&rules));
        assert_eq!(watcher.saw_a_rewrite(), length > 10);
        assert_eq!((&plan.tables, &plan.sessions), (&done.tables, &done.sessions));
        assert_eq!((done.totals.trimmed, done.rows("checkpoints"), done.rows("writes")), (3, 11, 11));
        assert!(plan.warning("lossy-trim").unwrap().contains("3 sessions will lose time travel"));
        let whole = ["delta||5", "delta-js||4", "fresh||2", "garbled||4", "held||4"];
        let trimmed = ["plain||1", "plain|tools:1|1", "sending||2"];
        assert_eq!(counts(&graph, "checkpoints"), [&["asked||1"], &whole[..], &trimmed].concat());
        assert_eq!(world.facts("asked").open, Fact::Known(true));
        assert_eq!(inspect::count(&graph.db, "writes WHERE thread_id = 'sending'").unwrap(), 2);
        assert_eq!(trimming(&world).plan(&rules).warning("lossy-trim"), None);
    }
}

#[test]
fn a_thread_that_goes_on_after_it_was_planned_is_left_whole() {
    for rules in [DELETE, KEEP] {
        let (world, graph) = threads(|graph| graph.add(old("busy")).and(graph.add(old("idle"))).map(drop));
        let db = graph.db.clone();
        let resume = Watcher::before(Step::Lock, move |_| {
            let mut database = retain_synth::Database::at(&db);
            let sql = "INSERT INTO checkpoints (thread_id, checkpoint_id, metadata)
                       VALUES ('busy', '1f1ffffe-0000-6000-8000-000000000000', '{}')";
            database.execute(sql).and_then(|()| database.close()).map_err(std::io::Error::other)
        });
        trimming(&world).watched(resume).apply(rules);
        assert_eq!(counts(&graph, "checkpoints")[0], "busy||5");
        assert_eq!(inspect::count(&graph.db, "checkpoints").unwrap(), if rules == KEEP { 6 } else { 5 });
    }
}

#[test]
fn a_run_that_is_killed_at_any_step_loses_no_thread() {
    let (world, _) = threads(|graph| graph.add(old("one")).and(graph.add(Spec::new("new"))).map(drop));
    let (start, before, counter) = (world.image(), world.tree(), Arc::new(Watcher::default()));
    world.watched(counter.clone()).apply(TRASH);
    for step in 0..counter.steps().len() {
        world.go_back_to(&start);
        Order::Apply(TRASH.into()).die_at(step, &world);
        world.apply(TRASH);
        world.restore_all();
        world.assert_is(&before);
    }
}

/// The rows of `writes` are picked through their checkpoints, so a trim that took those first could never finish.
#[test]
fn a_trim_that_is_killed_at_any_step_comes_to_the_same_when_it_is_run_again() {
    for length in [10, 40_000] {
        let (world, graph) = threads(|graph| graph.add(old("one").text("x".repeat(length))).map(drop));
        let (world, rows) = (trimming(&world), || ["checkpoints", "writes"].map(|table| counts(&graph, table)));
        let (start, whole, counter) = (world.image(), rows(), Arc::new(Watcher::default()));
        world.watched(counter.clone()).apply(KEEP);
        let trimmed = rows();
        assert_eq!([&whole[0][0], &trimmed[0][0]], ["one||4", "one||1"]);
        for step in 0..counter.steps().len() {
            world.go_back_to(&start);
            Order::Apply(KEEP.into()).die_at(step, &world);
            world.apply(KEEP);
            assert_eq!(rows(), trimmed, "step {step}");
        }
    }
}

/// A layout of one's own on the same tables.
fn with_lines(world: &World, query: &str, trim: &str) -> World {
    world.with_stores(&format!(
        r#"store "own" path="app/checkpoints.sqlite" trim="1d"
        layout "own" {{ database "*.sqlite" sessions="checkpoints" id="thread_id" {{
            query "{query}"
            fact "updated" "1780000000" unit="s"
            rows "writes" column="thread_id"
            trim "checkpoints" column="thread_id" {trim}
        }} }}"#
    ))
}

#[test]
fn a_faulty_query_or_pick_is_named_and_takes_nothing() {
    let (world, _) = threads(|graph| graph.add(old("one")).map(drop));
    let (before, threads) = (world.tree(), "SELECT DISTINCT thread_id FROM checkpoints");
    for (query, trim, fault) in [
        (threads, "", "it is the table of sessions"),
        (threads, r#"pick="SELECT checkpoint_id FROM checkpoints""#, "does not yield its `thread_id`"),
        (threads, r#"pick="SELECT thread_id, 1 AS step FROM checkpoints""#, "no column `step`"),
        (threads, r#"pick="SELECT thread_id FROM checkpoint""#, "no such table: checkpoint"),
        ("SELECT 1 AS id", "", "it must yield `thread_id`"),
    ] {
        let world = with_lines(&world, query, trim);
        let faults = world.job(KEEP).check_layouts(&world.host);
        assert!(faults.iter().any(|(_, found)| found.contains(fault)), "{fault}: {faults:?}");
        assert_eq!(world.preview(KEEP).totals.rows, 0);
    }
    let greedy = with_lines(&world, threads, r#"pick="SELECT id AS thread_id FROM trimmed""#);
    assert_eq!(greedy.apply(KEEP).totals.trimmed, 0);
    world.assert_is(&before);
}

#[test]
fn a_thread_reads_as_the_messages_of_its_head_or_else_as_its_records() {
    let (world, _) = threads(|graph| {
        ["chat", "other"].iter().try_for_each(|name| graph.add(old(name)).map(drop))?;
        graph.run(&old("chat").messages(1), "tools:1", None)?;
        graph.database.execute("UPDATE checkpoints SET checkpoint = x'80' WHERE thread_id = 'other'")
    });
    let roles = |id: &str| {
        let (job, mut roles) = (world.job(KEEP), Vec::new());
        let listed = job.sessions(&Query::default(), &world.host).sessions;
        let mut visit = |message: retain_engine::conversation::Message| {
            roles.push(message.role);
            Ok(())
        };
        let session = listed.iter().find(|session| &*session.id == id).unwrap();
        job.open(session, &world.host, |thread| thread.messages(&mut visit)).unwrap().unwrap();
        roles
    };
    assert_eq!(roles("chat"), ["user", "assistant", "user", "assistant"]);
    assert_eq!(roles("other"), ["raw"; 7]);
}

#[test]
fn a_thread_whose_head_is_damaged_is_neither_removed_nor_trimmed() {
    for damage in ["substr(checkpoint, 1, 9)", "zeroblob(99)", "NULL"] {
        let (world, graph) = threads(|graph| {
            graph.run(&old("paused"), "", Some("approve"))?;
            let head = "checkpoint_id = (SELECT max(checkpoint_id) FROM checkpoints)";
            graph.database.execute(&format!("UPDATE checkpoints SET checkpoint = {damage} WHERE {head}"))
        });
        let before = counts(&graph, "checkpoints");
        trimming(&world).apply(DELETE);
        assert_eq!(counts(&graph, "checkpoints"), before, "{damage}");
    }
}

#[test]
fn metadata_that_is_no_object_hides_the_user() {
    let (world, _) = threads(|graph| {
        graph.add(old("one").set("user_id", "ann"))?;
        graph.database.execute("UPDATE checkpoints SET metadata = json_quote(CAST(metadata AS TEXT))")
    });
    assert_eq!(world.facts("one").user, Fact::Unknown);
}

#[test]
fn a_head_in_json_is_read_like_one_in_msgpack() {
    let (world, graph) =
        threads(|graph| ["done", "paused", "torn"].iter().try_for_each(|it| graph.add(old(it)).map(drop)));
    let heads = r#"UPDATE checkpoints SET type = 'json', checkpoint = CAST(CASE thread_id
        WHEN 'done' THEN '{"channel_values": {"branch:to:sum": {"lc": 2, "type": "undefined"}}, "channel_versions": {"branch:to:pay": 3}}'
        WHEN 'paused' THEN '{"channel_values": {"branch:to:pay": null}}' ELSE '{"channel_val' END AS BLOB)"#;
    rusqlite::Connection::open(&graph.db).unwrap().execute_batch(heads).unwrap();
    assert_eq!(world.plan(DELETE).gone(), ["done"]);

    world.with_stores(&format!(r#"{} trim="7d""#, world.stores)).apply(KEEP);
    let rows = |thread| inspect::count(&graph.db, &format!("checkpoints WHERE thread_id = '{thread}'")).unwrap();
    assert!(rows("done") == 1 && rows("torn") > 1);
}

#[test]
fn a_thread_that_is_trimmed_between_its_turns_has_one_backup() {
    let (world, mut graph) = threads(|graph| graph.add(old("chat")).map(drop));
    let world = world.with_stores(&format!(r#"{STORE} trim="1d" backup=#true"#));
    for day in 0..3 {
        graph.add(Spec::new("chat").days(100 - day)).and_then(|_| graph.close()).unwrap();
        assert_eq!(world.later(day.into()).apply(KEEP).totals.trimmed, 1);
    }
    assert_eq!(world.paths().iter().filter(|path| path.to_string_lossy().contains("/backups/")).count(), 1);
}

#[test]
fn a_thread_keeps_its_user_after_a_run_that_names_none() {
    let (world, _) = threads(|graph| {
        graph.add(old("resumed").set("user_id", "ann"))?;
        graph.add(old("plain").set("user_id", "ann"))?;
        graph.run(&old("resumed").days(150), "", None).map(drop)
    });
    assert_eq!(trimming(&world).apply(KEEP).rows("checkpoints"), 3);
    assert_eq!(world.facts("resumed").user, Fact::Known("ann".into()));
}
