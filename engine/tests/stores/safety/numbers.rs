//! A restore never takes a row for another because it has the same number, and leaves nothing out in silence.

use retain_engine::Selection;
use retain_engine::job::Task;

use super::schemas::{chats, column, execute};
use crate::support::{KEEP, TRASH, World, failure};

/// The chat `old` has prompt 1, which chats can share.
fn with_a_shared_prompt() -> World {
    let prompts = "CREATE TABLE prompts (id INTEGER PRIMARY KEY, body TEXT, uses DEFAULT 0);
        INSERT INTO prompts (body) VALUES ('Be brief'); ALTER TABLE chats ADD prompt; UPDATE chats SET prompt = 1 WHERE id = 'old'";
    let world = chats(
        prompts,
        r#"key "prompt" "SELECT id, prompt FROM chats"; rows "prompts" column="id" key="prompt" shared=#true"#,
    );
    world.apply(TRASH);
    world
}

#[track_caller]
fn assert_old_stays_in_the_trash(world: &World) {
    assert!(failure(world.run(KEEP, &Task::Restore(Selection::All))).contains("1 bundle could not be restored"));
    assert_eq!(world.trash().iter().map(|bundle| &*bundle.sessions[0]).collect::<Vec<_>>(), ["old"]);
}

#[test]
fn a_shared_row_yields_only_to_itself() {
    for change in [
        "INSERT INTO prompts (body) VALUES ('Be thorough')",
        "DROP TABLE prompts; CREATE TABLE prompts (id INTEGER PRIMARY KEY, body TEXT, uses, model NOT NULL)",
    ] {
        let world = with_a_shared_prompt();
        execute(&world, change);
        assert_old_stays_in_the_trash(&world);
    }
    let world = with_a_shared_prompt();
    execute(&world, "INSERT INTO prompts (body, uses) VALUES ('Be brief', 9)");
    world.restore_all();
    assert_eq!((column(&world, "SELECT uses FROM prompts"), world.trash().len()), (vec!["9".to_owned()], 0));
}

#[test]
fn rows_do_not_come_back_under_another_parent_with_the_same_number() {
    let projects = "CREATE TABLE projects (id INTEGER PRIMARY KEY, owner TEXT); INSERT INTO projects VALUES (1, 'ana');
        ALTER TABLE chats ADD project REFERENCES projects; UPDATE chats SET project = 1 WHERE id = 'old'";
    let world = chats(projects, "");
    world.apply(TRASH);
    execute(&world, "DELETE FROM projects; INSERT INTO projects (owner) VALUES ('ben')");
    assert_old_stays_in_the_trash(&world);
}

#[test]
fn a_new_number_reaches_every_row_that_refers_to_the_old() {
    for tables in [
        "CREATE TABLE outputs (message INTEGER REFERENCES messages(ID) ON DELETE CASCADE);",
        "CREATE TABLE outputs (message TEXT REFERENCES messages ON DELETE CASCADE);",
        "CREATE TABLE calls (message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE); INSERT INTO calls VALUES (2);
         CREATE TABLE outputs (message INTEGER REFERENCES calls ON DELETE CASCADE);",
    ] {
        for meanwhile in ["", "INSERT INTO messages (session_id, body) VALUES ('young', 'again')"] {
            let world = chats(&format!("{tables} INSERT INTO outputs VALUES (2)"), "");
            world.apply(TRASH);
            execute(&world, meanwhile);
            world.restore_all();
            let owners = column(&world, "SELECT session_id FROM outputs JOIN messages ON id = message");
            assert_eq!(owners, ["old"], "{tables} {meanwhile}");
        }
    }
}

#[test]
fn a_reference_that_is_part_of_a_key_is_set_again() {
    let stars = "CREATE TABLE stars (person, chat REFERENCES chats ON DELETE SET NULL, PRIMARY KEY (person, chat));
        INSERT INTO stars VALUES ('ana', 'old')";
    let world = chats(stars, "");
    world.apply(TRASH);
    world.restore_all();
    assert_eq!(column(&world, "SELECT chat FROM stars"), ["old"]);
}

#[test]
fn a_reference_in_a_database_with_no_other_row_of_the_session_is_set_again() {
    let world = chats("", r#"}; database "notes.db" { detach "notes" "chat""#);
    let mut notes = retain_synth::Database::at(&world.path.join("app/notes.db"));
    notes.execute("CREATE TABLE notes (chat); INSERT INTO notes VALUES ('old')").and(notes.close()).unwrap();
    let before = world.tree();
    world.apply(TRASH);
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn rows_keep_their_order_when_one_rowid_is_taken() {
    let events = "CREATE TABLE events (name TEXT PRIMARY KEY, session_id);
        INSERT INTO events VALUES ('a', 'young'), ('first', 'old'), ('second', 'old'), ('third', 'old')";
    let world = chats(events, r#"rows "events""#);
    world.apply(TRASH);
    execute(&world, "INSERT INTO events VALUES ('b', 'young')");
    world.restore_all();
    let names = column(&world, "SELECT name FROM events WHERE session_id = 'old' ORDER BY rowid");
    assert_eq!(names, ["first", "second", "third"]);
}

#[test]
fn rows_whose_numbers_a_key_yields_are_not_renumbered() {
    let parts = "CREATE TABLE parts (message, body); INSERT INTO parts VALUES (2, 'part of old')";
    let lines = r#"key "message" "SELECT session_id, id FROM messages"; rows "parts" column="message" key="message""#;
    let world =
        chats(&format!("DELETE FROM chats WHERE id = 'older'; DELETE FROM messages WHERE id = 3; {parts}"), lines);
    world.apply(TRASH);
    execute(&world, "INSERT INTO messages (session_id, body) VALUES ('young', 'again')");
    assert_old_stays_in_the_trash(&world);
}

#[test]
fn a_key_that_reads_no_number_stops_no_renumbering() {
    let lines = r#"key "text" "SELECT c.id, m.body FROM chats c JOIN messages m ON m.session_id = c.id""#;
    let world = chats("", lines);
    world.apply(TRASH);
    execute(&world, "INSERT INTO messages (session_id, body) VALUES ('young', 'again')");
    assert_eq!(world.restore_all().restored.len(), 2);
}
