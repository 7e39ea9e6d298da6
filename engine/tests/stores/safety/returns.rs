//! What has gone to the trash can come back, whatever the schema has against new rows, and then counts as used.

use std::fs;

use retain_engine::Selection;
use retain_engine::job::Task;
use retain_synth::Spec;

use crate::support::chats::{chats, column, db, execute, round_trip};
use crate::support::{Check, DELETE, KEEP, Kind, TRASH, World};

const DUE: [&str; 2] = ["old", "older"];

#[test]
fn a_reference_that_led_nowhere_comes_back_as_it_was() {
    let marks = "CREATE TABLE marks (session_id REFERENCES chats ON DELETE CASCADE, message NOT NULL REFERENCES messages ON DELETE CASCADE);
        INSERT INTO marks VALUES ('old', 2), ('old', 99)";
    let users = "CREATE TABLE users (id TEXT PRIMARY KEY); ALTER TABLE chats ADD owner REFERENCES users; UPDATE chats SET owner = 'nobody'";
    let folders = "CREATE TABLE folders (id INTEGER PRIMARY KEY); ALTER TABLE chats ADD folder REFERENCES folders ON DELETE SET NULL;
        UPDATE chats SET folder = 7";
    for schema in [marks, users, folders] {
        round_trip(&chats(&format!("PRAGMA foreign_keys = OFF; {schema}"), ""), &DUE);
    }
}

#[test]
fn a_fork_comes_back_without_the_base_that_its_agent_has_deleted() {
    let world =
        chats("ALTER TABLE chats ADD base REFERENCES chats; UPDATE chats SET base = 'young' WHERE id = 'old'", "");
    world.apply(TRASH);
    execute(&world, "DELETE FROM chats WHERE id = 'young'");
    world.restore_all();
    assert_eq!(column(&world, "SELECT id FROM chats WHERE base IS NULL ORDER BY id"), DUE);
}

#[test]
fn a_trigger_may_replace_an_entry_of_its_index() {
    let world = chats(
        "CREATE VIRTUAL TABLE latest USING fts5(body);
         CREATE TRIGGER added AFTER INSERT ON messages BEGIN
             INSERT OR REPLACE INTO latest (rowid, body) SELECT rowid, new.body FROM chats WHERE id = new.session_id; END;
         CREATE TRIGGER removed AFTER DELETE ON messages BEGIN
             DELETE FROM latest WHERE rowid = (SELECT rowid FROM chats WHERE id = old.session_id); END;
         INSERT INTO messages VALUES (4, 'old', 'farewell')",
        "",
    );
    assert_eq!(world.apply(TRASH).gone(), DUE);
    world.restore_all();
    assert_eq!(column(&world, "SELECT body FROM latest('farewell')"), ["farewell"]);
}

#[test]
fn an_index_that_is_kept_through_a_table_of_numbers_finds_restored_rows() {
    let world = chats(
        "CREATE TABLE numbers (n INTEGER PRIMARY KEY, message UNIQUE REFERENCES messages ON DELETE CASCADE);
         CREATE VIRTUAL TABLE words USING fts5(body);
         CREATE TRIGGER added AFTER INSERT ON messages BEGIN INSERT INTO numbers (message) VALUES (new.id);
             INSERT INTO words (rowid, body) SELECT n, new.body FROM numbers WHERE message = new.id; END;
         CREATE TRIGGER removed AFTER DELETE ON messages BEGIN
             DELETE FROM words WHERE rowid = (SELECT n FROM numbers WHERE message = old.id);
             DELETE FROM numbers WHERE message = old.id; END;
         INSERT INTO messages VALUES (4, 'old', 'farewell')",
        "",
    );
    assert_eq!(world.apply(TRASH).gone(), DUE);
    world.restore_all();
    assert_eq!(column(&world, "SELECT '' || message FROM words('farewell') JOIN numbers ON n = words.rowid"), ["4"]);
}

#[test]
fn rows_that_only_the_agent_can_insert_are_deleted_and_never_trashed() {
    let world = chats("CREATE TRIGGER told AFTER INSERT ON messages BEGIN SELECT tell_app(new.id); END", "");
    assert!(round_trip(&world, &[]).contains("no such function: tell_app"));
    assert_eq!(world.apply(DELETE).gone(), DUE);
}

#[test]
fn a_restore_still_counts_after_a_run_that_could_not_see_the_session() {
    let world = chats("", "");
    world.apply(TRASH);
    world.restore_all();
    let content = fs::read(db(&world)).unwrap();
    execute(&world, "DELETE FROM chats");
    world.apply(KEEP);
    fs::write(db(&world), content).unwrap();
    assert_eq!(world.apply(DELETE).gone(), [""; 0]);
}

/// A home whose agent is pointed to a database on another disk, and the same home when a policy names just that file.
fn two_routes() -> [World; 2] {
    let (world, mut sample) = Kind::OpenCode.empty();
    let root = sample.add(Spec::new("root").days(200));
    sample.add(Spec::new("helper").days(200).parent(&root));
    let database = world.outside("disk").join("opencode.db");
    fs::rename(sample.db(), &database).unwrap();
    [world.with_var("OPENCODE_DB", &database), world.with_stores(&format!(r#"store "opencode" path={database:?}"#))]
}

#[test]
fn a_restore_counts_under_every_route_to_its_database() {
    for (trashing, restoring) in [(0, 0), (1, 0), (1, 1), (0, 1)] {
        let routes = two_routes();
        assert_eq!(routes[trashing].apply(TRASH).gone().len(), 2);
        assert_eq!(routes[restoring].perform(&Task::Restore(Selection::All)).restored.len(), 1);
        assert_eq!(routes[1 - restoring].plan(DELETE).gone(), [""; 0]);
    }
}
