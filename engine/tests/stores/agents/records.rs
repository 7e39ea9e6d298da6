//! The lines of a layout that read files: `facts`, `marks` and `home`.

use retain_engine::job::Task;
use retain_engine::session::Fact;
use retain_synth::Database;

use crate::support::{Check, DELETE, KEEP, TRASH, World};

const RUNS: &str = r#"
    store "runs"
    layout "runs" {
        home "$RUNS" "~/runs"
        transcripts "{id}.jsonl"
        facts {
            fact "created" "at"
            fact "updated" "at"
            fact "project" "cwd"
            fact "title" "name" last=#true
            fact "title" "[role=user].text" skip="<"
            fact "tags" "labels"
            fact "cost" "usd" once="reply"
            link "subagent-of" "parent"
            key "upload" "attached[]"
        }
        facts "{id}.meta.yaml" {
            fact "pinned" "starred"
        }
        files "{id}.meta.yaml"
        files "uploads/{upload}"
        marks "busy/{id}/{pid}" {
            active "a worker has it"
        }
    }"#;
const HEADER: &str = r#"{"at":"2026-01-01T00:00:00Z","cwd":"/srv/shop"}"#;

fn add(world: &World, id: &str, lines: &[&str]) {
    world.put(format!("runs/{id}.jsonl"), [&[HEADER], lines].concat().join("\n"), 200).unwrap();
    world.put(format!("runs/{id}.meta.yaml"), "starred: false", 200).unwrap();
}

#[test]
fn each_sort_of_fact_is_taken_in_its_own_way() {
    let world = World::new(RUNS);
    let filler = format!(r#"{{"text":"{}"}}"#, "x".repeat(100_000));
    add(
        &world,
        "a",
        &[
            r#"{"role":"user","text":"<context>"}"#,
            r#"{"role":"user","text":" Hello \ud83d","labels":["x","y"]}"#,
            &filler,
            r#"{"usd":1.5,"reply":1,"cwd":"/srv/blog"}"#,
            r#"{"usd":1.5,"reply":1,"labels":"x"}"#,
            &filler,
            r#"{"usd":2,"reply":2,"at":1790000000000}"#,
        ],
    );
    let facts = world.facts("a");
    assert_eq!((facts.title, facts.cost), (Fact::Known("Hello \u{fffd}".into()), Fact::Known(3.5)));
    assert_eq!(facts.tags, Fact::Known(["x".into(), "y".into()].into()));
    assert_eq!((facts.project, &*facts.elsewhere[0].project), (Fact::Known("/srv/shop".into()), "/srv/blog"));
    assert_eq!(facts.updated.known().unwrap().as_second(), 1_790_000_000);

    add(&world, "a", &[&filler, r#"{"name":"first"}"#, r#"{"name":"audit"}"#, &filler]);
    let hold = r#"hold "case" reason="Legal" { match { title "audit" } }"#;
    assert_eq!((world.plan(DELETE).gone().len(), world.plan(&format!("{hold}; {DELETE}")).gone().len()), (1, 0));
}

#[test]
fn a_record_that_cannot_be_read_makes_unknown_what_it_could_have_changed() {
    let world = World::new(RUNS);
    add(&world, "torn", &[r#"{"name":"old"}"#, r#"{"na"#]);
    add(&world, "renamed", &["noise", r#"{"name":"new"}"#]);
    let [torn, renamed] = ["torn", "renamed"].map(|id| world.facts(id));
    assert_eq!((torn.title, torn.cost, torn.project), (Fact::Unknown, Fact::Unknown, Fact::Known("/srv/shop".into())));
    assert_eq!(renamed.title, Fact::Known("new".into()));
    assert_eq!(world.plan(DELETE).gone(), ["renamed", "torn"]);

    std::fs::remove_file(world.path.join("runs/torn.meta.yaml")).unwrap();
    assert_eq!(world.plan(DELETE).gone(), ["renamed"]);
    for line in [r#"{"parent":"ren"#, r#"{"at":"soon"}"#] {
        add(&world, "torn", &[line]);
        assert_eq!(world.plan(DELETE).gone(), [""; 0], "{line}");
    }
}

#[test]
fn links_make_families_and_keys_claim_files() {
    let world = World::new(RUNS);
    add(&world, "old", &[r#"{"attached":["own","both"]}"#]);
    add(&world, "parent", &[]);
    add(&world, "child", &[r#"{"parent":"parent","attached":["both"],"at":"2026-12-30"}"#]);
    let [own, both] = ["own", "both"].map(|name| world.put(format!("runs/uploads/{name}"), name, 300).unwrap());
    let before = world.tree();
    assert_eq!(world.apply(TRASH).gone(), ["old"]);
    assert!(!own.exists() && both.exists());
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_name_can_give_the_session_and_the_pid() {
    let world = World::new(RUNS);
    for (id, pid) in [("alive", std::process::id()), ("dead", i32::MAX as u32)] {
        add(&world, id, &[]);
        world.put(format!("runs/busy/{id}/{pid}"), "", 1).unwrap();
    }
    assert_eq!(world.plan(DELETE).gone(), ["dead"]);
}

#[test]
fn lint_finds_a_path_that_leads_nowhere_and_a_file_that_cannot_be_read() {
    let world = World::new(&RUNS.replace(r#""cwd""#, r#""dir""#));
    add(&world, "a", &[r#"{"name":"A","usd":1}"#]);
    add(&world, "b", &[]);
    world.put("runs/b.meta.yaml", "- 1", 1).unwrap();
    let faults = world.job(KEEP).check_layouts(&world.host);
    let [(_, unreadable), (_, nowhere)] = &faults[..] else { panic!("{faults:?}") };
    assert!(unreadable.contains("b.meta.yaml") && nowhere.contains(r#"`fact "project"`"#), "{faults:?}");
}

#[test]
fn each_database_under_a_wildcard_is_a_store_with_its_own_trash() {
    let layout = r#"layout "bots" { database "*/state.db" sessions="chat" { fact "updated" "at" unit="iso" } }"#;
    let world = World::new(&format!("{layout}\nstore \"bots\" path=\"bots\""));
    for bot in ["a", "b"] {
        let mut database = Database::at(&world.path.join(format!("bots/{bot}/state.db")));
        let rows = format!(
            "CREATE TABLE chat (id PRIMARY KEY, at, bot); INSERT INTO chat VALUES ('1', '2026-01-01', '{bot}')"
        );
        database.execute(&rows).and_then(|()| database.close()).unwrap();
    }
    let before = world.tree();
    let report = world.run(TRASH, &Task::Apply).unwrap();
    assert_eq!(report.stores.iter().map(Check::gone).collect::<Vec<_>>(), [["1"], ["1"]]);
    assert_eq!(
        world.with_stores(&format!("{layout}\nstore \"bots\" path=\"bots/a/state.db\"")).restore_all().restored.len(),
        1
    );
    assert_eq!(world.trash().len(), 1);
    world.restore("1").unwrap();
    world.assert_is(&before);
}
