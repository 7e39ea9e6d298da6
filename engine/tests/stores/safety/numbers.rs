//! A restore never takes a row for another because it has the same number, and leaves nothing out in silence.

use retain_engine::Selection;
use retain_engine::job::Task;

use retain_synth::inspect;

use crate::support::chats::{chats, column, execute, store};
use crate::support::{Check, KEEP, TRASH, World, failure};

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

#[test]
fn a_reused_number_gives_no_session_to_another_owner() {
    let tables = [
        "role TEXT, email TEXT, name TEXT",
        "role TEXT, email UNIQUE, name TEXT DEFAULT '', team DEFAULT 'a', plan DEFAULT 'b'",
        "role JSON, email JSON, name JSON, is_active DEFAULT 1, is_admin DEFAULT 0, is_sure DEFAULT 1",
    ];
    for (columns, on_delete) in tables.into_iter().flat_map(|it| [(it, ""), (it, "ON DELETE SET NULL")]) {
        let person =
            |name| format!("INSERT INTO people (role, email, name) VALUES ('member', '{name}@example.com', '{name}');");
        let people = format!(
            "CREATE TABLE people (id INTEGER PRIMARY KEY, {columns}); {}
             ALTER TABLE chats ADD person REFERENCES people {on_delete}; UPDATE chats SET person = 1 WHERE id = 'old'",
            person("ana")
        );
        let world = chats(&people, "");
        world.apply(TRASH);
        execute(&world, &format!("DELETE FROM people; {}", person("ben")));
        if on_delete.is_empty() {
            assert_old_stays_in_the_trash(&world);
        } else {
            assert_eq!((world.restore_all().restored.len(), world.trash().len()), (2, 2), "{columns}");
            assert_eq!(
                column(&world, "SELECT id FROM chats WHERE person IS NULL ORDER BY id"),
                ["old", "older", "young"]
            );
        }
    }
}

#[test]
fn a_later_restore_gives_no_ownerless_session_to_whoever_has_the_number_then() {
    let people = "CREATE TABLE people (id INTEGER PRIMARY KEY, name); INSERT INTO people VALUES (1, 'Ana');
        ALTER TABLE chats ADD person REFERENCES people ON DELETE SET NULL; UPDATE chats SET person = 1 WHERE id = 'old'";
    let world = chats(people, "");
    world.apply(TRASH);
    execute(&world, "DELETE FROM people");
    world.restore("old").unwrap();
    execute(&world, "INSERT INTO people (name) VALUES ('Ben')");
    world.restore_all();
    assert_eq!((column(&world, "SELECT id FROM chats WHERE person NOT NULL"), world.trash().len()), (vec![], 0));
}

#[test]
fn a_row_that_was_only_edited_is_still_the_same() {
    for columns in [
        "id INTEGER PRIMARY KEY AUTOINCREMENT, name UNIQUE, note",
        "id INTEGER PRIMARY KEY, name, note, created_at DEFAULT 7",
        "id INTEGER PRIMARY KEY, name, note, slug UNIQUE DEFAULT 'work'",
    ] {
        let folders = format!(
            "CREATE TABLE folders ({columns}, last_chat REFERENCES chats ON DELETE SET NULL);
             INSERT INTO folders (name, note, last_chat) VALUES ('Work', 'a', 'old');
             ALTER TABLE chats ADD folder REFERENCES folders; UPDATE chats SET folder = 1"
        );
        let world = chats(&folders, "");
        world.apply(TRASH);
        execute(&world, "UPDATE folders SET name = 'Office', note = 'b'");
        world.restore_all();
        assert_eq!(
            (column(&world, "SELECT id FROM chats WHERE folder = 1").len(), world.trash().len()),
            (3, 0),
            "{columns}"
        );
    }
}

#[test]
fn a_shared_row_that_is_there_with_another_text_keeps_the_bundle() {
    for columns in ["name TEXT PRIMARY KEY, body", "name TEXT UNIQUE, body JSON"] {
        let world = chats(
            &format!("CREATE TABLE files ({columns}); INSERT INTO files VALUES ('a.txt', 'first')"),
            r#"key "file" "SELECT 'old', 'a.txt' FROM chats WHERE id = 'old'"; rows "files" column="name" key="file" shared=#true"#,
        );
        world.apply(TRASH);
        execute(&world, "INSERT INTO files VALUES ('a.txt', 'second')");
        assert!(world.restore_all().warning("bundle-kept").unwrap().contains("`files`"));
        assert_eq!(world.trash().len(), 1);
    }
}

#[test]
fn a_full_text_table_moves_with_the_rows_whose_text_it_has() {
    let tables = "DELETE FROM messages WHERE id <> 2;
        CREATE TABLE parts (id INTEGER PRIMARY KEY, message REFERENCES messages ON DELETE CASCADE);
        INSERT INTO parts VALUES (1, 2), (2, 2), (3, 2);
        CREATE VIRTUAL TABLE words USING fts5(body, session_id UNINDEXED);
        INSERT INTO words (rowid, body, session_id) SELECT id, body, session_id FROM messages";
    let world = chats(tables, r#"rows "words""#);
    world.apply(TRASH);
    execute(&world, "INSERT INTO messages VALUES (2, 'young', 'again'); INSERT INTO parts VALUES (1, 2), (7, 2)");
    world.restore_all();
    assert_eq!(column(&world, "SELECT m.body FROM words JOIN messages m ON m.id = words.rowid"), ["zqxjkvbw"]);
}

#[test]
fn another_sessions_row_in_a_second_database_is_not_taken_for_its_own() {
    let world = store(
        "CREATE TABLE chats (id INTEGER PRIMARY KEY, at, hidden DEFAULT 0);
         INSERT INTO chats (id, at) VALUES (1, '2026-01-01'), (2, '2026-12-30')",
        r#"}; database "settings.db" { rows "settings" column="chat""#,
    );
    let settings = world.path.join("app/settings.db");
    let rows =
        "CREATE TABLE settings (chat INTEGER PRIMARY KEY, model); INSERT INTO settings VALUES (1, 'm'), (2, 'm')";
    rusqlite::Connection::open(&settings).unwrap().execute_batch(rows).unwrap();
    assert_eq!(world.apply(TRASH).gone(), ["1"]);
    world.restore_all();
    assert_eq!(inspect::count(&settings, "settings").unwrap(), 2);
}

#[test]
fn a_cleared_reference_whose_column_is_gone_keeps_the_bundle() {
    let notes = "CREATE TABLE notes (id INTEGER PRIMARY KEY, chat REFERENCES chats ON DELETE SET NULL);
        INSERT INTO notes VALUES (1, 'old')";
    let world = chats(notes, "");
    world.apply(TRASH);
    execute(&world, "ALTER TABLE notes RENAME chat TO source");
    assert!(world.restore_all().warning("bundle-kept").unwrap().contains("`notes.chat`"));
}

#[test]
fn a_shared_repository_with_other_references_keeps_the_bundle() {
    for (file, left) in [("index", 0), ("packed-refs", 1), ("objects/ab/cdef", 1)] {
        let world = chats("", r#"key "repo" "SELECT id, 'shop' FROM chats WHERE id = 'old'""#);
        let layout = world.stores.strip_suffix('}').unwrap();
        let world = world.with_stores(&format!(r#"{layout} files "repos/{{repo}}" }}"#));
        let put = |file, text| world.put(world.path.join("app/repos/shop").join(file), text, 200).unwrap();
        let fill = |text| [put("objects/12/3456", "same"), put(file, text)];
        let files = fill("then");
        world.apply(TRASH);
        assert!(!files[0].exists());
        fill("now");
        world.restore_all();
        assert_eq!(world.trash().len(), left, "{file}");
    }
}

#[test]
fn a_store_that_has_moved_out_of_its_project_does_not_take_that_along() {
    let world = chats("ALTER TABLE chats ADD cwd", r#"fact "project" "cwd""#);
    let (project, data) = (world.path.join("app"), world.path.join("app/data"));
    execute(&world, &format!("UPDATE chats SET cwd = '{}'", project.display()));
    world.apply(TRASH);
    std::fs::create_dir(&data).unwrap();
    ["chats.db", ".retain"].iter().for_each(|name| std::fs::rename(project.join(name), data.join(name)).unwrap());
    world.with_stores(&world.stores.replace(r#"path="app""#, r#"path="app/data""#)).restore_all();
    let folders = inspect::column(&data.join("chats.db"), "SELECT cwd FROM chats").unwrap();
    assert_eq!(folders, [project.to_str().unwrap(); 3]);
}

#[test]
fn a_parent_without_its_unique_value_is_known_by_its_texts() {
    let people = "CREATE TABLE people (id INTEGER PRIMARY KEY, name, email UNIQUE);
        INSERT INTO people VALUES (1, 'Ana', 'a@example.com'), (2, 'Guest', NULL);
        ALTER TABLE chats ADD person REFERENCES people ON DELETE SET NULL; UPDATE chats SET person = 1 + (id = 'old')";
    let world = chats(people, "");
    let before = world.tree();
    world.apply(TRASH);
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_reference_that_is_left_out_costs_no_row_of_a_second_database() {
    let folders = "CREATE TABLE folders (id INTEGER PRIMARY KEY, name); INSERT INTO folders VALUES (1, 'Work');
        ALTER TABLE chats ADD folder REFERENCES folders ON DELETE SET NULL; UPDATE chats SET folder = 1 WHERE id = 'old'";
    let world = chats(folders, r#"}; database "texts.db" { rows "texts" column="chat""#);
    let texts = world.path.join("app/texts.db");
    let rows = "CREATE TABLE texts (chat); INSERT INTO texts VALUES ('old'), ('older')";
    rusqlite::Connection::open(&texts).unwrap().execute_batch(rows).unwrap();
    world.apply(TRASH);
    execute(&world, "UPDATE folders SET name = 'Office'");
    world.restore_all();
    assert_eq!((inspect::count(&texts, "texts").unwrap(), world.trash().len()), (2, 2));
}
