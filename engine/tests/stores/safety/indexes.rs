//! Full-text tables and search indexes, which triggers may keep well, badly or not at all.

use retain_engine::job::Task;
use retain_synth::inspect;

use crate::support::chats::{ERASE, chats, column, db, execute, has_traces, leave_wal, round_trip, with_lines};
use crate::support::{Check, DELETE, TRASH};

const WORDS: &str = "CREATE VIRTUAL TABLE words USING fts5 (body, content='messages');
    INSERT INTO words (words) VALUES ('rebuild');";
const FILL: &str = "CREATE TRIGGER fill AFTER INSERT ON messages BEGIN INSERT INTO words (rowid, body) VALUES (new.id, new.body); END;";
const EMPTY: &str = "CREATE TRIGGER empty AFTER DELETE ON messages BEGIN
    INSERT INTO words (words, rowid, body) VALUES ('delete', old.id, old.body); END;";

#[test]
fn erasure_rebuilds_or_names_an_index_whose_triggers_have_missed_words() {
    let edited = format!("{WORDS} {FILL} {EMPTY} UPDATE messages SET body = 'edited' WHERE id = 2");
    let world = chats(&edited, r#"search "words" of="messages""#);
    assert_eq!(world.apply(ERASE).warning("survives-erasure"), None);
    assert!(!has_traces(&world));

    for line in ["", r#"search "words" of="messages" unless="SELECT 1""#] {
        let done = chats(&edited, line).apply(ERASE);
        assert!(done.warning("survives-erasure").unwrap().contains("`words`") && !done.erasure_pending, "{line}");
    }
    assert_eq!(chats(&format!("{WORDS} {FILL} {EMPTY}"), "").apply(ERASE).warning("survives-erasure"), None);
}

#[test]
fn erasure_goes_on_beside_an_index_whose_table_cannot_be_read() {
    let index = format!(
        "CREATE VIRTUAL TABLE words USING fts5 (body, content='gone');
         INSERT INTO words (rowid, body) SELECT id, body FROM messages; {FILL} {EMPTY}"
    );
    for line in ["", r#"search "words" of="messages""#] {
        let world = chats(&index, line);
        let done = world.apply(r#"rule "one" { match { id "old" }; delete after="90d" erase=#true }"#);
        assert!(done.warning("survives-erasure").unwrap().contains("`words`") && !has_traces(&world), "{line}");
        assert_eq!(column(&world, "SELECT 'found' FROM words WHERE words MATCH 'hello'"), ["found"], "{line}");
    }
}

#[test]
fn only_a_trigger_that_comes_before_the_cascade_sees_the_children() {
    let again = "CREATE TRIGGER again AFTER DELETE ON chats BEGIN
        INSERT INTO words (words, rowid, body) SELECT 'delete', id, body FROM messages WHERE session_id = old.id; END;
        CREATE TRIGGER guard BEFORE DELETE ON chats BEGIN
        SELECT RAISE(ABORT, 'not empty') FROM messages WHERE session_id = old.id; END;";
    let world = chats(&format!("{WORDS} {FILL} {EMPTY} {again}"), "");
    assert_eq!(world.apply(TRASH).gone(), ["old", "older"]);
    inspect::check_sound(&db(&world)).unwrap();
}

#[test]
fn erasure_names_an_index_whose_tokenizer_is_missing() {
    let index = format!(
        "{} PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, 'ascii', 'own') WHERE name = 'words'",
        WORDS.replace("body,", "body, tokenize='ascii',")
    );
    assert!(chats(&index, "").plan(ERASE).warning("survives-erasure").unwrap().contains("`words`"));
}

#[test]
fn a_trigger_that_finds_its_index_entries_through_the_children_still_finds_them() {
    let world = chats(
        "CREATE VIRTUAL TABLE words USING fts5 (body); INSERT INTO words (rowid, body) SELECT id, body FROM messages;
         CREATE TRIGGER fill AFTER INSERT ON chats BEGIN
             INSERT INTO words (rowid, body) SELECT id, body FROM messages WHERE session_id = new.id; END;
         CREATE TRIGGER empty BEFORE DELETE ON chats BEGIN
             DELETE FROM words WHERE rowid IN (SELECT id FROM messages WHERE session_id = old.id); END;",
        "",
    );
    assert_eq!(world.apply(ERASE).gone(), ["old", "older"]);
    assert_eq!(column(&world, "SELECT body FROM words"), ["hello"]);
}

#[test]
fn an_erasure_leaves_no_entry_that_a_trigger_finds_in_a_roundabout_way() {
    let update = "UPDATE messages SET body = body WHERE session_id = old.id;";
    for (source, more) in [("messages", update), ("turns", "")] {
        let world = chats(
            &format!(
                "CREATE VIRTUAL TABLE words USING fts5 (body); INSERT INTO words (rowid, body) SELECT id, body FROM messages;
                 CREATE VIEW turns AS SELECT id, session_id AS session_id FROM messages;
                 CREATE TRIGGER empty BEFORE DELETE ON chats BEGIN
                     DELETE FROM words WHERE rowid IN (SELECT id FROM {source} WHERE session_id = old.id); {more} END;"
            ),
            "",
        );
        world.apply(ERASE);
        assert_eq!(column(&world, "SELECT body FROM words"), column(&world, "SELECT body FROM messages"), "{source}");
    }
}

#[test]
fn a_cascade_that_is_written_as_a_trigger_still_finds_its_index_entries() {
    let world = chats(
        "CREATE VIRTUAL TABLE words USING fts5 (body, content=''); INSERT INTO words (rowid, body) SELECT id, body FROM messages;
         CREATE TRIGGER empty AFTER DELETE ON chats BEGIN
             INSERT INTO words (words, rowid, body) SELECT 'delete', id, body FROM messages WHERE session_id = old.id;
             DELETE FROM messages WHERE session_id = old.id; END;",
        "",
    );
    assert_eq!(world.apply(ERASE).gone(), ["old", "older"]);
    assert!(!has_traces(&world));
}

#[test]
fn a_plan_names_an_index_that_triggers_do_not_keep() {
    for (triggers, is_named) in [("", true), (FILL, true), (EMPTY, true), (&format!("{FILL} {EMPTY}"), false)] {
        let world = chats(&format!("{WORDS} {triggers}"), "");
        let plan = world.plan(DELETE);
        assert_eq!(plan.warning("side-effect").is_some_and(|it| it.contains("`words`")), is_named, "{triggers}");
        leave_wal(&world);
        assert_eq!(world.plan(DELETE).warnings, plan.warnings, "{triggers}");
    }
}

#[test]
fn a_counter_that_a_restore_passes_over_does_not_reach_an_index() {
    let world = chats(
        "CREATE VIRTUAL TABLE names USING fts4 (id, content='chats'); INSERT INTO names (names) VALUES ('rebuild');
         CREATE TRIGGER a BEFORE UPDATE ON chats BEGIN DELETE FROM names WHERE docid = old.rowid; END;
         CREATE TRIGGER b BEFORE DELETE ON chats BEGIN DELETE FROM names WHERE docid = old.rowid; END;
         CREATE TRIGGER c AFTER UPDATE ON chats BEGIN INSERT INTO names (docid, id) VALUES (new.rowid, new.id); END;
         CREATE TRIGGER d AFTER INSERT ON chats BEGIN INSERT INTO names (docid, id) VALUES (new.rowid, new.id); END;
         CREATE VIRTUAL TABLE words USING fts5 (session_id, body);
         INSERT INTO words (rowid, session_id, body) SELECT * FROM messages;
         CREATE TRIGGER e AFTER INSERT ON messages BEGIN UPDATE chats SET hidden = 0 WHERE id = new.session_id;
             INSERT INTO words (rowid, session_id, body) VALUES (new.id, new.session_id, new.body); END;
         CREATE TRIGGER f AFTER DELETE ON messages BEGIN DELETE FROM words WHERE rowid = old.id; END;",
        "",
    );
    assert_eq!(world.apply(TRASH).gone(), ["old", "older"]);
    world.restore_all();
    assert_eq!(column(&world, "SELECT id FROM names WHERE names MATCH 'old'"), ["old"]);
}

#[test]
fn a_full_text_table_with_its_own_text_is_a_table() {
    for module in ["fts3", "fts4", "fts5"] {
        let more = format!(
            "CREATE VIRTUAL TABLE search USING {module} (session_id, body);
             INSERT INTO search (rowid, session_id, body) SELECT id, session_id, body FROM messages WHERE id < 3"
        );
        let world = chats(&more, "");
        assert!(world.plan(DELETE).warning("unknown-table").unwrap().contains(r#"`rows "search""#));
        let world = with_lines(&world, r#"rows "search""#);
        let start = world.image();
        round_trip(&world, &["old", "older"]);

        world.go_back_to(&start);
        world.apply(TRASH);
        execute(&world, "INSERT INTO messages VALUES (2, 'young', 'later')");
        world.restore_all();
        let found = "SELECT m.body FROM search JOIN messages m ON m.id = search.rowid WHERE search MATCH 'zqxjkvbw'";
        assert_eq!(column(&world, found), ["zqxjkvbw"]);

        world.go_back_to(&start);
        assert_eq!(world.apply(ERASE).rows("search"), 1);
        assert!(!has_traces(&world), "{module}");
    }
}

#[test]
fn erasure_reaches_an_index_that_no_trigger_keeps() {
    let index = "CREATE VIRTUAL TABLE search USING fts5 (body, content = messages, content_rowid = id);
        INSERT INTO search (search) VALUES ('rebuild')";
    let world = chats(index, "");
    world.apply(ERASE);
    assert!(!has_traces(&world));
    inspect::check_sound(&db(&world)).unwrap();
}

#[test]
fn a_full_text_table_that_triggers_keep_is_bundled_if_it_names_sessions_and_spared_if_it_is_ignored() {
    let notes = "CREATE VIRTUAL TABLE notes USING fts5(session_id, body);
        CREATE TRIGGER fill AFTER INSERT ON chats BEGIN INSERT INTO notes VALUES (new.id, ''); END;
        CREATE TRIGGER clear AFTER DELETE ON chats BEGIN DELETE FROM notes WHERE session_id = old.id; END;
        INSERT INTO notes VALUES ('old', 'the only copy');";
    let world = chats(notes, "");
    let before = world.tree();
    assert_eq!(world.apply(TRASH).gone(), ["old", "older"]);
    world.restore_all();
    world.assert_is(&before);

    assert_eq!(chats(notes, r#"ignore "notes""#).apply(TRASH).gone(), ["older"]);
}

#[test]
fn erasure_reaches_an_index_that_triggers_only_fill() {
    let index = "CREATE VIRTUAL TABLE words USING fts5(body, content='messages'); INSERT INTO words (words) VALUES ('rebuild');
        CREATE TRIGGER fill AFTER INSERT ON messages BEGIN INSERT INTO words (rowid, body) VALUES (new.id, new.body); END";
    let world = chats(index, "");
    world.apply(ERASE);
    assert!(!has_traces(&world));
}

#[test]
fn erasure_names_an_index_that_it_cannot_reach() {
    for columns in ["body, content=''", "body"] {
        let world = chats(&format!("CREATE VIRTUAL TABLE words USING fts5({columns})"), "");
        assert!(world.plan(ERASE).warning("survives-erasure").unwrap().contains("`words`"), "{columns}");
    }
    let unrelated = chats("CREATE VIRTUAL TABLE manual USING fts5(body)", r#"ignore "manual""#);
    assert_eq!(unrelated.plan(ERASE).warning("survives-erasure"), None);
}

#[test]
fn an_index_with_row_numbers_of_its_own_is_left_to_its_triggers() {
    let index = "CREATE VIRTUAL TABLE words USING fts5(message UNINDEXED, body);
        INSERT INTO words SELECT id, body FROM messages ORDER BY id DESC;
        CREATE TRIGGER fill AFTER INSERT ON messages BEGIN INSERT INTO words VALUES (new.id, new.body); END;
        CREATE TRIGGER empty AFTER DELETE ON messages BEGIN DELETE FROM words WHERE message = old.id; END";
    let world = chats(index, r#"search "words" of="messages""#);
    world.apply(DELETE);
    assert_eq!(column(&world, "SELECT body FROM words"), ["hello"]);
}

#[test]
fn a_restore_keeps_up_an_index_whose_trigger_also_fills_a_bundled_one() {
    let indexes = "CREATE VIRTUAL TABLE words USING fts5 (body, session_id UNINDEXED);
        CREATE VIRTUAL TABLE parts USING fts5 (body, content = messages, content_rowid = id);
        INSERT INTO words (rowid, body, session_id) SELECT id, body, session_id FROM messages;
        INSERT INTO parts (parts) VALUES ('rebuild');
        CREATE TRIGGER begin AFTER INSERT ON messages BEGIN
            INSERT INTO words (rowid, body, session_id) VALUES (new.id, new.body, new.session_id); -- one; of two
            INSERT INTO parts (rowid, body) VALUES (new.id, new.body);
        END;
        CREATE TRIGGER forget AFTER DELETE ON messages BEGIN
            DELETE FROM words WHERE rowid = old.id;
            INSERT INTO parts (parts, rowid, body) VALUES ('delete', old.id, old.body);
        END;";
    let world = chats(indexes, "");
    round_trip(&world, &["old", "older"]);
    assert_eq!(column(&world, "SELECT body FROM parts WHERE parts MATCH 'goodbye'"), ["goodbye"]);
}

#[test]
fn only_an_erasure_rebuilds_an_index_that_the_agent_fills() {
    let index = "CREATE VIRTUAL TABLE words USING fts5 (body, content = messages, content_rowid = id);
        INSERT INTO words (rowid, body) VALUES (1, 'greeting')";
    let world = chats(index, "");
    world.perform(&Task::Optimize { via: None });
    assert_eq!(column(&world, "SELECT body FROM words WHERE words MATCH 'greeting'"), ["hello"]);
}

/// The index has had several levels, and all that is left of it is on the lowest.
#[test]
fn an_erasure_leaves_no_marker_of_a_deleted_word_or_names_the_index() {
    let own = "CREATE TRIGGER empty AFTER DELETE ON messages BEGIN DELETE FROM words WHERE rowid = old.id; END;";
    for (content, empty) in [("", own), (", content='messages'", EMPTY), (", content=''", EMPTY)] {
        let world = chats(&format!("CREATE VIRTUAL TABLE words USING fts5 (body {content}); {FILL} {empty}"), "");
        execute(&world, "INSERT INTO words (rowid, body) SELECT id, body FROM messages");
        for _ in 0..3 {
            execute(
                &world,
                "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n WHERE x < 2000)
                 INSERT INTO messages SELECT NULL, 'young', 'word' || x FROM n; INSERT INTO words (words) VALUES ('optimize');
                 DELETE FROM messages WHERE id > 3; INSERT INTO words (words) VALUES ('optimize')",
            );
        }
        let is_named = world.apply(ERASE).warning("survives-erasure").is_some();
        assert_eq!(is_named, content.ends_with("''"), "{content}");
        assert!(is_named || !has_traces(&world), "{content}");
    }
}

#[test]
fn an_index_whose_rowids_are_computed_is_left_to_its_triggers() {
    let sql = "CREATE VIRTUAL TABLE words USING fts5 (body); INSERT INTO words (rowid, body) SELECT id * 2, body FROM messages;
        CREATE TRIGGER empty AFTER DELETE ON messages BEGIN DELETE FROM words WHERE rowid = old.id * 2; END;
        CREATE TRIGGER fill AFTER INSERT ON messages BEGIN INSERT INTO words (rowid, body) VALUES (new.id * 2, new.body); END;";
    let world = chats(sql, r#"search "words" of="messages""#);
    world.apply(DELETE);
    assert_eq!(column(&world, "SELECT body FROM words"), ["hello"]);
}
