//! Stores that a policy's own `layout` describes.

use retain_engine::host::Step;
use retain_engine::job::{Approval, Task};
use retain_engine::policy::compile;
use retain_engine::syntax::Source;
use retain_engine::{Job, Selection, kinds};
use retain_synth::{Database, inspect};

use crate::support::process::Order;
use crate::support::{Check, DELETE, KEEP, TRASH, Watcher, World, only};

const CHATS: &str = r#"
    store "chats" path="app"
    layout "chats" {
        database "chats.db" sessions="chat" id="number" {
            fact "updated" "seen" unit="iso"
            fact "pinned" "starred"
            link "subagent-of" "parent"
            archive "hidden"
            rows "line" column="chat"
            key "upload" "SELECT chat, upload FROM line"
        }
        files "uploads/{upload}.bin"
    }"#;

fn execute(world: &World, sql: &str) {
    let mut database = Database::at(&world.path.join("app/chats.db"));
    database.execute(sql).and_then(|()| database.close()).unwrap();
}

fn chats() -> World {
    let world = World::new(CHATS);
    execute(
        &world,
        "CREATE TABLE chat (number INTEGER PRIMARY KEY, seen, starred, hidden DEFAULT 0, parent);
         CREATE TABLE line (number INTEGER PRIMARY KEY, chat REFERENCES chat, upload);
         INSERT INTO chat (number, seen, starred, parent) VALUES (1, '2026-12-30T10:00:00+02:00', 0, NULL),
             (2, '2026-01-01', 1, NULL), (3, 'a while ago', 0, NULL), (4, '2026-01-01 08:00:00', 0, NULL),
             (5, '2026-01-01 09:00:00', 0, 4);
         INSERT INTO line (chat, upload) VALUES (1, 'both'), (4, 'both'), (5, 'own')",
    );
    for name in ["both", "own"] {
        world.put(format!("app/uploads/{name}.bin"), name, 300).unwrap();
    }
    world
}

#[test]
fn a_database_is_archived_trashed_and_restored_without_its_policy() {
    let world = chats();
    let before = world.tree();
    assert_eq!(world.job(KEEP).check_layouts(&world.host), []);
    assert_eq!(world.apply(r#"rule "old" { archive after="90d" }"#).totals.archived, 2);
    world.perform(&Task::Unarchive(Selection::All));
    let report = world.apply(TRASH);
    assert_eq!((report.gone(), report.rows("line")), (vec!["4", "5"], 2));
    assert_eq!(report.paths(), [world.path.join("app/uploads/own.bin")]);

    let job = Job::for_stores(&["chats=app".into()], &world.host).unwrap();
    only(
        job.begin(&Task::Restore(Selection::All), "restore", &world.host)
            .unwrap()
            .execute(Approval::default())
            .unwrap(),
    );
    world.assert_is(&before);
}

#[test]
fn rows_whose_numbers_are_taken_get_new_ones() {
    let world = chats();
    world.apply(TRASH);
    execute(&world, "INSERT INTO line (chat, upload) VALUES (1, 'later')");
    world.restore_all();
    let lines = inspect::column(&world.path.join("app/chats.db"), "SELECT * FROM line").unwrap();
    assert_eq!(lines, ["1|1|both", "2|1|later", "3|4|both", "4|5|own"]);
}

#[test]
fn without_a_time_of_creation_a_reused_id_does_not_cost_the_bundle() {
    let world = chats();
    let counter = std::sync::Arc::new(Watcher::default());
    let start = world.image();
    world.watched(counter.clone()).apply(TRASH);
    world.go_back_to(&start);
    let commit = counter.steps().iter().position(|step| *step == Step::Commit).unwrap();
    Order::Apply(TRASH.into()).die_at(commit + 1, &world);
    execute(&world, "INSERT INTO chat (seen) VALUES ('2027-01-01')");
    world.apply(KEEP);
    assert_eq!(world.trash().len(), 1);
}

#[test]
fn a_misspelt_column_is_found_and_removes_nothing() {
    for (right, wrong) in
        [(r#""starred""#, r#""stared""#), (r#""seen""#, r##"#""sen""#"##), (r#""parent""#, r#""parnt""#)]
    {
        let world = chats().with_stores(&CHATS.replace(right, wrong));
        assert_eq!(world.job(KEEP).check_layouts(&world.host).len(), 1, "{wrong}");
        assert_eq!(world.apply(DELETE).gone(), [""; 0]);
    }
}

#[test]
fn the_examples_in_the_reference_compile() {
    let page = include_str!("../../../../docs/stores.md");
    let examples: Vec<_> = page.split("```kdl\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        assert!(compile(&Source::new("example", example), kinds()).is_ok(), "{example}");
    }
}

#[test]
fn a_folder_tree_goes_by_the_times_of_its_files() {
    let world = World::new(
        r#"store "runs" path="runs"
           layout "runs" {
               transcripts "*/{id}.log" tidy=#true
               files "work/{id}" activity=#true
               files "scratch/*.tmp" unclaimed="7d"
               spare "*/index.log"
           }"#,
    );
    let put = |path: &str, days| world.put(format!("runs/{path}"), path, days).unwrap();
    for (path, days) in [("b/busy.log", 100), ("work/busy/out", 1), ("b/index.log", 300), ("scratch/new.tmp", 1)] {
        put(path, days);
    }
    let going = [put("a/old.log", 100), put("work/old/out", 100).parent().unwrap().to_owned()];
    let before = world.tree();
    let stale = put("scratch/old.tmp", 8);
    assert_eq!(world.apply(TRASH).paths(), [&going[0], &stale, &going[1]]);
    assert!(!world.path.join("runs/a").exists());
    world.restore_all();
    world.assert_is(&before);
}

/// A store of `lines`, with a folder for each of the sessions `old` and `busy`.
fn folders(lines: &str) -> World {
    let world = World::new(&format!(r#"store "runs" path="runs"; layout "runs" {{ {lines} }}"#));
    for (path, days) in [("old/log", 100), ("old/out/1", 100), ("busy/log", 100), ("busy/out/1", 1)] {
        world.put(format!("runs/{path}"), "12345", days).unwrap();
    }
    world
}

const FOLDER_LAYOUTS: [&str; 3] =
    [r#"transcripts "{id}""#, r#"files "{id}/""#, r#"transcripts "{id}/log"; files "{id}" activity=#true"#];

#[test]
fn a_folder_is_a_session() {
    for lines in FOLDER_LAYOUTS {
        let world = folders(lines);
        world.put("runs/.git/HEAD", "", 300).unwrap();
        let before = world.tree();
        assert_eq!(world.facts("old").bytes.known(), Some(&10), "{lines}");
        assert_eq!(world.apply(TRASH).paths(), [world.path.join("runs/old")], "{lines}");
        world.restore_all();
        world.assert_is(&before);
    }
}

#[test]
fn a_half_removed_folder_comes_back_whole() {
    for (lines, is_resumed) in FOLDER_LAYOUTS.into_iter().flat_map(|lines| [(lines, false), (lines, true)]) {
        let world = folders(lines);
        let counter = std::sync::Arc::new(Watcher::default());
        let before = world.tree();
        let start = world.image();
        world.watched(counter.clone()).apply(TRASH);
        world.go_back_to(&start);
        let unlink = counter.steps().iter().position(|step| *step == Step::Unlink).unwrap();
        Order::Apply(TRASH.into()).die_at(unlink, &world);
        std::fs::remove_file(world.path.join("runs/.old.retain-aside/log")).unwrap();
        let newer = is_resumed.then(|| world.put("runs/old/new", "", 0).unwrap());
        world.apply(KEEP);
        assert_eq!((world.trash().len(), world.path.join("runs/old").exists()), (1, is_resumed), "{lines}");
        if newer.is_none() {
            world.restore_all();
            world.assert_is(&before);
        }
    }
}

#[test]
fn no_pattern_matches_retains_own_files() {
    let world = folders(r#"transcripts "{id}/*""#);
    world.apply(KEEP);
    assert_eq!(world.plan(KEEP).sessions.iter().map(|session| &*session.id).collect::<Vec<_>>(), ["busy", "old"]);
}

fn why_not_restored(world: &World) -> String {
    world.restore("4").unwrap().stores[0].warning("not-restored").unwrap().to_owned()
}

#[test]
fn rows_are_not_renumbered_under_a_reference_that_no_key_declares() {
    let world = chats();
    execute(&world, "ALTER TABLE line ADD reply_id; UPDATE line SET reply_id = 2 WHERE number = 3");
    world.apply(TRASH);
    execute(&world, "INSERT INTO line (chat) VALUES (1)");
    let before = world.tree();
    assert!(why_not_restored(&world).contains("`line.reply_id` may refer"));
    world.assert_is(&before);
    assert_eq!(world.trash().len(), 1);
}

#[test]
fn a_schema_that_rows_no_longer_fit_is_named_as_the_cause() {
    let world = chats();
    world.apply(TRASH);
    execute(&world, "ALTER TABLE line ADD author DEFAULT 'me' CHECK (chat = 1)");
    assert!(why_not_restored(&world).contains("do not fit the schema"));
}
