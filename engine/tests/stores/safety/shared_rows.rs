//! Rows and files that several sessions hold, by a key or by several references.

use std::fs;

use retain_engine::job::{KeepRequest, Task};

use crate::support::chats::{chats, column, execute, round_trip};
use crate::support::{Check, DELETE, TRASH, World, failure};

const BLOBS: &str =
    r#"key "blob" "SELECT session_id, body FROM messages"; rows "blobs" column="hash" key="blob" shared=#true"#;

fn one(id: &str, action: &str) -> String {
    format!(r#"rule "one" {{ match {{ id "{id}" }}; {action} after="1d" }}"#)
}

#[test]
fn references_that_have_a_column_in_common_are_all_set_again() {
    let pair = "CREATE UNIQUE INDEX pair ON messages (session_id, id);
        CREATE TABLE memos (chat REFERENCES chats ON DELETE SET NULL, message,
            FOREIGN KEY (chat, message) REFERENCES messages (session_id, id) ON DELETE SET NULL);
        INSERT INTO memos VALUES ('old', 2)";
    let quote = "CREATE TABLE memos (chat REFERENCES chats, message REFERENCES messages, quote);
        INSERT INTO memos VALUES ('old', 2, 'words')";
    for (sql, lines) in
        [(pair, ""), (quote, r#"detach "memos" "chat" also="quote"; detach "memos" "message" also="quote""#)]
    {
        round_trip(&chats(sql, lines), &["old", "older"]);
    }
}

#[test]
fn a_cascade_takes_no_shared_row_of_a_survivor_and_bundles_the_others() {
    for (parent, [old, older]) in [("messages", ["2", "3"]), ("chats", ["'old'", "'older'"])] {
        let blobs = format!(
            "CREATE TABLE blobs (hash PRIMARY KEY, origin REFERENCES {parent} ON DELETE CASCADE);
             INSERT INTO blobs VALUES ('hello', {old}), ('goodbye', {older}), ('thumbnail', {older})"
        );
        round_trip(&chats(&blobs, BLOBS), &["older"]);
    }
}

#[test]
fn a_bundle_has_the_shared_rows_that_its_session_only_keeps() {
    let lines = format!(r#"{BLOBS}; key "blob" "SELECT id, 'zqxjkvbw' FROM chats WHERE id = 'older'" keeps=#true"#);
    let world = chats("CREATE TABLE blobs (hash PRIMARY KEY); INSERT INTO blobs VALUES ('zqxjkvbw')", &lines);
    world.apply(&one("older", "trash"));
    assert_eq!(world.apply(&one("old", "delete")).rows("blobs"), 1);
    world.restore_all();
    assert_eq!(column(&world, "SELECT hash FROM blobs"), ["zqxjkvbw"]);
}

#[test]
fn a_shared_row_does_not_yield_to_one_that_another_value_holds() {
    let blobs =
        "CREATE TABLE blobs (id INTEGER PRIMARY KEY, hash, a, b); INSERT INTO blobs VALUES (1, 'goodbye', 'x', 'y')";
    let world = chats(blobs, BLOBS);
    world.apply(TRASH);
    execute(&world, "INSERT INTO blobs VALUES (NULL, 'hello', 'x', 'y')");
    assert!(failure(world.restore("older")).contains("could not be restored"));
    assert_eq!(world.trash().len(), 2);
}

#[test]
fn equal_shared_rows_stay_in_their_bundle() {
    let world =
        chats("CREATE TABLE blobs (hash); INSERT INTO blobs VALUES ('goodbye'), ('goodbye'), ('zqxjkvbw')", BLOBS);
    world.apply(TRASH);
    assert!(world.restore_all().warning("bundle-kept").unwrap().contains("blobs"));
    assert!(matches!(&world.trash()[..], [kept] if &*kept.sessions[0] == "older"));
}

#[test]
fn a_file_with_an_id_and_another_key_is_that_sessions_unless_the_key_keeps_it() {
    for keeps in [false, true] {
        let world: World = chats("", "").with_stores(&format!(
            r#"store "app" path="app"
               layout "app" {{
                   database "chats.db" sessions="chats" {{
                       fact "updated" "at" unit="iso"; rows "messages"
                       key "user" "SELECT id, 'ann' FROM chats" keeps=#{keeps}
                   }}
                   files "uploads/{{user}}/{{id}}"
               }}"#
        ));
        let [old, young] = ["old", "young"].map(|id| world.put(format!("app/uploads/ann/{id}"), id, 200).unwrap());
        world.apply(DELETE);
        assert_eq!((old.exists(), fs::read(young).unwrap()), (keeps, b"young".to_vec()));
    }
}

#[test]
fn a_second_key_to_the_sessions_takes_no_row_of_a_survivor() {
    let forwarded = "ALTER TABLE messages ADD COLUMN origin REFERENCES chats ON DELETE CASCADE;
        UPDATE messages SET origin = iif(id = 1, 'old', 'young')";
    round_trip(&chats(forwarded, ""), &["older"]);
}

#[test]
fn a_shared_row_with_other_numbers_or_notes_keeps_its_bundle() {
    for (change, is_kept) in
        [("credits = 0", true), ("note = '2026-03-01 coffee'", true), ("used_at = 2, refs = 2", false)]
    {
        let blobs = "CREATE TABLE blobs (hash PRIMARY KEY, credits, note, used_at, refs);
            INSERT INTO blobs VALUES ('goodbye', 950, '2026-03-01 tea', 1, 1); UPDATE messages SET body = 'goodbye' WHERE id = 1";
        let world = chats(blobs, BLOBS);
        world.apply(TRASH);
        execute(&world, &format!("UPDATE blobs SET {change}"));
        world.restore_all();
        assert_eq!(world.trash().len(), usize::from(is_kept), "{change}");
    }
}

/// A message of `older` cites a document of `old`.
fn with_a_citation() -> World {
    chats(
        "CREATE TABLE documents (id INTEGER PRIMARY KEY, chat NOT NULL REFERENCES chats ON DELETE CASCADE);
         INSERT INTO documents VALUES (1, 'old');
         ALTER TABLE messages ADD COLUMN cites REFERENCES documents ON DELETE CASCADE;
         UPDATE messages SET cites = 1 WHERE session_id = 'older'",
        "",
    )
}

#[test]
fn a_row_that_names_its_session_is_in_no_other_sessions_bundle() {
    let world = with_a_citation();
    round_trip(&world, &["old", "older"]);
    world.later(100).apply(TRASH);
    assert!(!world.restore("old").unwrap().failed());
    assert_eq!(column(&world, "SELECT body FROM messages"), ["zqxjkvbw"]);
}

/// A part of a message of `older`, which names no session, quotes a document of `old`. Either reference can be first.
fn with_a_quote() -> [World; 2] {
    let (own, other) = ("message NOT NULL REFERENCES messages", "quotes REFERENCES documents");
    [[own, other], [other, own]].map(|[first, second]| {
        let sql = format!(
            "CREATE TABLE documents (id INTEGER PRIMARY KEY, chat NOT NULL REFERENCES chats ON DELETE CASCADE);
             CREATE TABLE parts (id INTEGER PRIMARY KEY, {first} ON DELETE CASCADE, {second} ON DELETE CASCADE, body);
             INSERT INTO documents VALUES (1, 'old'); INSERT INTO parts (message, quotes, body) VALUES (3, 1, 'words')"
        );
        chats(&sql, "")
    })
}

#[test]
fn a_row_is_bundled_with_what_it_cannot_do_without_and_comes_back_before_the_rest() {
    for world in with_a_quote() {
        let before = world.tree();
        world.apply(TRASH);
        assert!(!world.restore("older").unwrap().failed());
        assert_eq!(column(&world, "SELECT body FROM parts WHERE quotes IS NULL"), ["words"]);
        assert!(!world.restore("old").unwrap().failed());
        world.assert_is(&before);
    }
}

#[test]
fn a_reference_from_one_backup_to_another_is_set_again() {
    let [world, _] = with_a_quote();
    let before = world.tree();
    world
        .perform(&Task::Keep(KeepRequest { ids: ["old", "older"].map(String::from).into(), ..KeepRequest::default() }));
    let gone = "DELETE FROM parts; DELETE FROM documents; DELETE FROM messages WHERE id > 1";
    execute(&world, &format!("{gone}; DELETE FROM chats WHERE id <> 'young'"));
    assert!(["older", "old"].iter().all(|id| !world.restore(id).unwrap().failed()));
    world.assert_is(&before);
}

#[test]
fn a_backup_has_no_row_that_merely_refers_to_it() {
    for world in with_a_quote() {
        world.perform(&Task::Keep(KeepRequest { ids: ["old".to_owned()].into(), ..KeepRequest::default() }));
        execute(&world, "DELETE FROM parts; DELETE FROM documents; DELETE FROM chats WHERE id = 'old'");
        world.restore_all();
        assert_eq!(column(&world, "SELECT chat FROM documents UNION ALL SELECT body FROM parts"), ["old"]);
    }
}

#[test]
fn nor_is_it_in_another_sessions_backup() {
    let world = with_a_citation();
    world.perform(&Task::Keep(KeepRequest { ids: ["old".to_owned()].into(), ..KeepRequest::default() }));
    execute(&world, "DELETE FROM messages; DELETE FROM documents; DELETE FROM chats WHERE id = 'old'");
    world.restore_all();
    assert_eq!(column(&world, "SELECT body FROM messages"), ["zqxjkvbw"]);
}

#[test]
fn a_restore_adds_only_the_rows_that_the_agent_has_not_left_behind() {
    let parts = "CREATE TABLE parts (id INTEGER PRIMARY KEY, message REFERENCES messages ON DELETE CASCADE, body);
        INSERT INTO messages VALUES (4, 'old', 'more'); INSERT INTO parts VALUES (1, 2, 'a'), (2, 4, 'b')";
    let world = chats(parts, "");
    let before = world.tree();
    world.perform(&Task::Keep(KeepRequest { ids: ["old".to_owned()].into(), ..KeepRequest::default() }));
    execute(
        &world,
        "DELETE FROM parts WHERE id = 2; DELETE FROM messages WHERE id = 4; DELETE FROM chats WHERE id = 'old'",
    );
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_row_that_refers_to_a_survivors_row_is_no_orphan() {
    let files = "CREATE TABLE uploads (session_id, message REFERENCES messages ON DELETE CASCADE, at);
        INSERT INTO uploads VALUES (NULL, 1, 0), (NULL, NULL, 0)";
    let world = chats(files, r#"rows "uploads"; orphans "uploads" "session_id IS NULL AND at < :now""#);
    world.apply(DELETE);
    assert_eq!(column(&world, "SELECT message FROM uploads"), ["1"]);
}

#[test]
fn a_row_that_only_a_leaving_session_refers_to_is_no_orphan_of_that_run() {
    let files = "CREATE TABLE uploads (session_id, name); INSERT INTO uploads VALUES (NULL, 'goodbye'), (NULL, 'junk')";
    let lines = r#"rows "uploads"; orphans "uploads" ":now AND name NOT IN (SELECT body FROM messages)""#;
    let world = chats(files, lines);
    let plan = world.plan(TRASH);
    assert_eq!(world.apply(TRASH).tables, plan.tables);
    assert_eq!(column(&world, "SELECT name FROM uploads"), ["goodbye"]);
}

#[test]
fn a_table_that_a_fact_is_read_from_is_not_trimmed() {
    let events = "CREATE TABLE events (session_id, kind); INSERT INTO events VALUES ('old', 'pin')";
    let pinned = r#"fact "pinned" "EXISTS (SELECT 1 FROM main.events WHERE session_id = chats.id)""#;
    let world = chats(events, &format!(r#"{pinned}; rows "events"; trim "events""#));
    let world = world.with_stores(&world.stores.replace(r#"path="app""#, r#"path="app" trim="1h""#));
    world.apply(DELETE);
    assert_eq!(
        (world.apply(DELETE).gone(), column(&world, "SELECT kind FROM events")),
        (vec![], vec!["pin".to_owned()])
    );

    execute(&world, "ALTER TABLE chats ADD events");
    let by_column = world.with_stores(&world.stores.replace(pinned, r#"fact "title" "chats.events""#));
    assert_eq!(by_column.plan(crate::support::KEEP).rows("events"), 1);
}
