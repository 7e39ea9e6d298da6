//! What has gone to the trash can come back, whatever the schema has against new rows, and then counts as used.

use std::fs;

use crate::support::chats::{chats, column, db, execute, round_trip};
use crate::support::{Check, DELETE, KEEP, TRASH, failure};

const DUE: [&str; 2] = ["old", "older"];
const QUOTED: &str = "SELECT quoted.body FROM messages reply JOIN messages quoted ON quoted.id = reply.reply_to";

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

#[test]
fn a_bundle_that_could_not_be_restored_outlasts_its_grace() {
    let world = chats("", "");
    world.apply(TRASH);
    execute(&world, "INSERT INTO chats (id, at) VALUES ('old', '2026-12-30')");
    assert!(failure(world.restore("old")).contains("could not be restored"));
    assert_eq!(world.later(60).apply(KEEP).purges.len(), 1);
    execute(&world, "DELETE FROM chats WHERE id = 'old'");
    assert_eq!(world.later(60).restore_all().restored.len(), 1);
}

#[test]
fn a_foreign_key_is_compared_by_the_type_and_the_collation_of_its_target() {
    for (target, own, there, here) in [("BIGINT", "TEXT", "12", "12"), ("TEXT COLLATE NOCASE", "TEXT", "'AB'", "'ab'")]
    {
        let schema = format!(
            "CREATE TABLE runs (id {target} PRIMARY KEY, session_id REFERENCES chats ON DELETE CASCADE);
             CREATE TABLE steps (run {own} NOT NULL REFERENCES runs ON DELETE CASCADE);
             INSERT INTO runs VALUES ({there}, 'old'); INSERT INTO steps VALUES ({here})"
        );
        round_trip(&chats(&schema, ""), &DUE);
    }
}

#[test]
fn a_restore_does_not_clear_the_owner_in_a_key_of_several_columns() {
    let forks = "CREATE TABLE bases (owner, id, PRIMARY KEY (owner, id), FOREIGN KEY (id) REFERENCES chats ON DELETE CASCADE);
        CREATE TABLE forks (session_id REFERENCES chats ON DELETE CASCADE, owner, base, FOREIGN KEY (owner, base) REFERENCES bases);
        INSERT INTO bases VALUES ('ana', 'young'); INSERT INTO forks VALUES ('old', 'ana', 'young')";
    let world = chats(forks, "");
    world.apply(TRASH);
    execute(&world, "DELETE FROM bases");
    assert!(failure(world.restore("old")).contains("could not be restored"));
}

#[test]
fn a_trigger_that_a_restore_passes_over_cannot_fail_it() {
    let counter = "CREATE TRIGGER counted AFTER INSERT ON messages BEGIN
        UPDATE chats SET hidden = json_extract(new.body, '$.n') WHERE id = new.session_id; END";
    round_trip(&chats(counter, ""), &DUE);
}

#[test]
fn a_reference_that_waits_follows_its_row_to_a_new_rowid() {
    let notes = "CREATE TABLE notes (session_id NOT NULL REFERENCES chats ON DELETE CASCADE, message REFERENCES messages ON DELETE SET NULL);
        INSERT INTO notes VALUES ('older', 2)";
    let world = chats(notes, "");
    world.apply(TRASH);
    execute(&world, "INSERT INTO notes VALUES ('young', NULL)");
    world.restore("older").and(world.restore("old")).unwrap();
    assert_eq!(column(&world, "SELECT session_id FROM notes WHERE message = 2"), ["older"]);
}

#[test]
fn a_trigger_still_leaves_early_where_it_does_not_index_a_row() {
    let world = chats(
        "CREATE VIRTUAL TABLE words USING fts5(body);
         CREATE TRIGGER added AFTER INSERT ON messages BEGIN SELECT RAISE(IGNORE) WHERE new.body = 'goodbye';
             INSERT INTO words (rowid, body) VALUES (new.id, new.body); END;
         CREATE TRIGGER removed AFTER DELETE ON messages BEGIN DELETE FROM words WHERE rowid = old.id; END",
        "",
    );
    world.apply(TRASH);
    world.restore_all();
    assert_eq!(column(&world, "SELECT body FROM words"), ["zqxjkvbw"]);
}

#[test]
fn rows_are_not_trashed_whose_index_a_restore_would_number_wrongly() {
    let world = chats(
        "CREATE TABLE numbers (n INTEGER PRIMARY KEY, message REFERENCES messages ON DELETE CASCADE);
         CREATE VIRTUAL TABLE words USING fts5(body);
         CREATE TRIGGER added AFTER INSERT ON messages BEGIN INSERT INTO numbers (message) VALUES (new.id);
             INSERT INTO words (rowid, body) VALUES (last_insert_rowid(), new.body); END;
         CREATE TRIGGER removed AFTER DELETE ON messages BEGIN
             DELETE FROM words WHERE rowid = (SELECT n FROM numbers WHERE message = old.id); END",
        "",
    );
    assert!(round_trip(&world, &[]).contains("`added` numbers an index"));
}

#[test]
fn a_reference_that_no_bundle_can_mend_is_not_cleared() {
    let projects = "CREATE TABLE projects (id TEXT COLLATE NOCASE PRIMARY KEY); INSERT INTO projects VALUES ('Shop');
        ALTER TABLE chats ADD project REFERENCES projects; UPDATE chats SET project = 'shop' WHERE id = 'old'";
    let world = chats(projects, "");
    world.apply(TRASH);
    execute(&world, "DELETE FROM projects");
    assert!(failure(world.restore("old")).contains("could not be restored"));
    execute(&world, "INSERT INTO projects VALUES ('Shop')");
    world.restore_all();
    assert_eq!(column(&world, "SELECT project FROM chats WHERE id = 'old'"), ["shop"]);
}

#[test]
fn a_reference_follows_a_row_that_a_later_run_has_trashed_to_its_new_number() {
    let world = chats(
        "ALTER TABLE messages ADD reply_to REFERENCES messages; UPDATE messages SET reply_to = 3 WHERE id = 2",
        "",
    );
    world.apply(r#"rule "one" { match { id "old" }; trash after="90d" }"#);
    world.later(1).apply(TRASH);
    execute(&world, "INSERT INTO messages (id, session_id, body) VALUES (3, 'young', 'unrelated')");
    world.later(1).restore_all();
    assert_eq!(column(&world, QUOTED), ["goodbye"]);
}

#[test]
fn a_reference_does_not_follow_a_later_row_that_had_the_same_number() {
    let world = chats(
        "ALTER TABLE messages ADD reply_to REFERENCES messages; UPDATE messages SET reply_to = 3 WHERE id = 2",
        "",
    );
    world.apply(r#"rule "one" { match { id "old" }; trash after="90d" }"#);
    world.later(1).apply(TRASH);
    let third = "INSERT INTO chats (id, at) VALUES ('third', '2026-01-01');
        INSERT INTO messages (id, session_id, body) VALUES (3, 'third', 'one'), (4, 'third', 'two')";
    execute(&world, third);
    world.later(2).apply(TRASH);
    execute(&world, "INSERT INTO messages (id, session_id, body) VALUES (4, 'young', 'unrelated')");
    world.later(2).restore_all();
    assert_eq!(column(&world, QUOTED), ["goodbye"]);
}

#[test]
fn a_bundle_is_kept_when_its_reference_may_lead_to_a_row_that_has_taken_the_number() {
    let world = chats(
        "ALTER TABLE messages ADD reply_to REFERENCES messages; UPDATE messages SET reply_to = 3 WHERE id = 2",
        "",
    );
    world.apply(TRASH);
    execute(&world, "INSERT INTO messages (id, session_id, body) VALUES (2, 'young', 'one'), (3, 'young', 'two')");
    assert!(world.restore("old").unwrap().stores[0].warning("bundle-kept").is_some());
}
