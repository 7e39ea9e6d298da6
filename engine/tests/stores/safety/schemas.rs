//! Schemas that no layout foresaw: what changes is what the plan says, and what is trashed comes back.

use retain_engine::Selection;
use retain_engine::job::Task;
use retain_synth::inspect;

use crate::support::chats::{CHATS, ERASE, chats, column, execute, has_traces, round_trip, store, with_lines};
use crate::support::{Check, DELETE, KEEP, TRASH, World};

const ARCHIVE: &str = r#"rule "old" { archive after="90d" }"#;

fn faults(world: &World) -> String {
    world.job(KEEP).check_layouts(&world.host).into_iter().map(|(_, fault)| fault).collect()
}

#[test]
fn a_trigger_that_reaches_other_rows_keeps_that_family() {
    for shape in ["", "WITHOUT ROWID"] {
        for (body, named) in [
            ("DELETE FROM notes WHERE owner = old.id", "`notes`"),
            ("UPDATE notes SET body = NULL WHERE owner = old.id", "`notes`"),
            ("REPLACE INTO notes SELECT owner, 'gone' FROM notes WHERE owner = old.id", "`notes`"),
            ("DELETE FROM messages WHERE old.id = 'old'", "`messages`"),
            ("UPDATE chats SET at = NULL WHERE old.id = 'old'", "`chats`"),
            ("DELETE FROM words WHERE owner = old.id", "`words`"),
            ("SELECT RAISE(IGNORE) WHERE old.id = 'old'", "`chats`"),
            ("SELECT RAISE(ROLLBACK, 'not this one') WHERE old.id = 'old'", "not this one"),
        ] {
            let more = format!(
                "CREATE TABLE notes (owner PRIMARY KEY, body) {shape}; INSERT INTO notes VALUES ('old', 'remember');
                 CREATE VIRTUAL TABLE words USING fts5 (owner); INSERT INTO words VALUES ('old');
                 CREATE TRIGGER tidy BEFORE DELETE ON chats BEGIN {body}; END"
            );
            assert!(round_trip(&chats(&more, ""), &["older"]).contains(named), "{body}");
        }
    }
}

const TIDY: &str = "CREATE TABLE notes (owner, body); INSERT INTO notes VALUES ('old', 'remember');
    CREATE TRIGGER tidy AFTER DELETE ON chats BEGIN DELETE FROM notes WHERE owner = old.id; END;";

#[test]
fn a_trigger_that_empties_a_table_is_seen() {
    let world = chats(&TIDY.replace(" WHERE owner = old.id", ""), "");
    assert!(round_trip(&world, &[]).contains("`notes`"));
}

#[test]
fn either_line_settles_a_trigger() {
    for (line, left) in [(r#"rows "notes" column="owner""#, 0), (r#"ignore "notes""#, 1)] {
        let world = chats(TIDY, line);
        let start = world.image();
        round_trip(&world, &["old", "older"]);
        world.go_back_to(&start);
        world.apply(DELETE);
        assert_eq!(column(&world, "SELECT * FROM notes").len(), left);
    }
}

#[test]
fn in_a_database_too_large_to_rehearse_the_run_finds_the_family() {
    let ballast = "CREATE TABLE ballast AS SELECT zeroblob(33 << 20);";
    let world = chats(&format!("{ballast} {TIDY}"), "");
    assert!(world.plan(DELETE).warning("side-effect").unwrap().contains(r#"`ignore "notes"`"#));
    execute(
        &world,
        "DROP TRIGGER tidy; CREATE TRIGGER wide AFTER DELETE ON chats WHEN old.id = 'old' BEGIN DELETE FROM messages; END",
    );
    let done = world.apply(DELETE);
    assert_eq!(done.gone(), ["older"]);
    assert!(done.warning("deferred").unwrap().contains("`messages`"));
    assert_eq!(column(&world, "SELECT session_id FROM messages"), ["young", "old"]);
}

#[test]
fn archiving_changes_only_the_marker() {
    for (body, archived) in [
        ("UPDATE chats SET at = '2027-01-01' WHERE id = new.id", 2),
        ("DELETE FROM messages WHERE session_id = new.id AND new.id = 'old'", 1),
        ("UPDATE chats SET hidden = 1 WHERE id = 'young' AND new.id = 'old'", 1),
        ("SELECT RAISE(IGNORE) WHERE new.id = 'old'", 1),
    ] {
        let world = chats(&format!("CREATE TRIGGER t BEFORE UPDATE OF hidden ON chats BEGIN {body}; END"), "");
        let before = world.tree();
        assert_eq!(world.apply(ARCHIVE).totals.archived, archived, "{body}");
        world.perform(&Task::Unarchive(Selection::All));
        world.assert_is(&before);
    }
}

#[test]
fn a_conflict_clause_replaces_no_row() {
    let unique = CHATS.replace("hidden DEFAULT 0", "hidden UNIQUE ON CONFLICT REPLACE");
    let world = store(&unique, "");
    assert_eq!(world.apply(ARCHIVE).totals.archived, 1);
    assert_eq!(column(&world, "SELECT id FROM chats").len(), 3);

    let more =
        "CREATE TABLE notes (about NOT NULL ON CONFLICT REPLACE DEFAULT 'young'); INSERT INTO notes VALUES ('old')";
    assert!(round_trip(&chats(more, r#"detach "notes" "about""#), &["older"]).contains("NOT NULL"));
}

#[test]
fn a_restore_lets_triggers_neither_write_nor_drop_rows() {
    let more = "CREATE TABLE log (line);
        CREATE TRIGGER t AFTER INSERT ON chats BEGIN INSERT INTO log VALUES (new.id); DELETE FROM messages; END";
    round_trip(&chats(more, ""), &["old", "older"]);

    for verdict in ["IGNORE", "ABORT, 'closed'"] {
        let guard = format!("CREATE TRIGGER t BEFORE INSERT ON messages BEGIN SELECT RAISE({verdict}); END");
        round_trip(&chats(&guard, ""), &["old", "older"]);
    }
}

#[test]
fn ids_that_compare_equal_keep_their_own_rows() {
    for (id, column_type, leaving, staying) in [
        ("TEXT", "TEXT COLLATE NOCASE", "old", "OLD"),
        ("TEXT COLLATE NOCASE", "TEXT", "old", "OLD"),
        ("TEXT COLLATE RTRIM", "TEXT COLLATE RTRIM", "old", "old "),
        ("TEXT", "INTEGER", "07", "7"),
        ("TEXT", "INTEGER", "7", "07"),
    ] {
        let sql = format!(
            "CREATE TABLE chats (id {id}, at, hidden DEFAULT 0); CREATE TABLE messages (session_id {column_type}, body);
             CREATE INDEX by_session ON messages (session_id);
             INSERT INTO chats (id, at) VALUES ('{leaving}', '2026-01-01'), ('{staying}', '2026-12-30');
             INSERT INTO messages SELECT id, at FROM chats"
        );
        let world = store(&sql, "");
        world.apply(ARCHIVE);
        assert_eq!(column(&world, "SELECT id FROM chats WHERE hidden"), [leaving]);
        assert_eq!(world.apply(DELETE).gone(), [leaving]);
        assert_eq!(column(&world, "SELECT id FROM chats"), [staying]);
        let left = column(&world, "SELECT body FROM messages");
        // Once stored as a number, a row could be either session's.
        assert_eq!(
            (left.last().unwrap().as_str(), left.len()),
            ("2026-12-30", 1 + usize::from(column_type == "INTEGER"))
        );
    }
}

#[test]
fn a_foreign_key_compares_as_its_parent_does() {
    let more = "CREATE TABLE files (name TEXT COLLATE NOCASE PRIMARY KEY, session_id REFERENCES chats ON DELETE CASCADE);
        CREATE TABLE tags (name TEXT PRIMARY KEY, session_id REFERENCES chats ON DELETE CASCADE);
        CREATE TABLE uses (file REFERENCES files ON DELETE CASCADE, tag COLLATE NOCASE REFERENCES tags ON DELETE CASCADE,
            message TEXT REFERENCES messages ON DELETE CASCADE);
        INSERT INTO files VALUES ('a', 'old'); INSERT INTO tags VALUES ('x', 'old'), ('X', 'young');
        INSERT INTO uses VALUES ('A', NULL, NULL), (NULL, 'x', NULL), (NULL, 'X', NULL), (NULL, NULL, 2)";
    let world = chats(more, "");
    world.apply(DELETE);
    assert_eq!(column(&world, "SELECT * FROM uses"), ["NULL|X|NULL"]);
}

#[test]
fn a_value_that_a_survivor_spells_otherwise_stays() {
    let more = "CREATE TABLE blobs (hash TEXT COLLATE NOCASE); INSERT INTO blobs VALUES ('Hello'), ('goodbye');
        UPDATE messages SET body = 'Hello' WHERE id = 2";
    let lines = r#"key "blob" "SELECT session_id, body FROM messages"; rows "blobs" column="hash" key="blob""#;
    let world = chats(more, lines);
    world.apply(DELETE);
    assert_eq!(column(&world, "SELECT * FROM blobs"), ["Hello"]);
}

#[test]
fn an_ignored_table_keeps_its_rows() {
    let more = "CREATE TABLE audit (session_id REFERENCES chats ON DELETE CASCADE); INSERT INTO audit VALUES ('old')";
    let world = chats(more, r#"ignore "audit" "messages""#);
    let done = world.apply(DELETE);
    assert_eq!((done.gone(), done.rows("audit"), done.rows("messages")), (vec!["older"], 0, 0));
    assert!(done.warning("unknown-table").unwrap().contains(r#"`detach "audit" "session_id"`"#));
}

#[test]
fn any_other_virtual_table_keeps_the_sessions_that_it_may_name() {
    let boxes = "CREATE VIRTUAL TABLE boxes USING rtree (id, low, high, +session_id); INSERT INTO boxes VALUES (1, 2, 3, 'old')";
    assert!(round_trip(&chats(boxes, ""), &["older"]).contains(r#"`ignore "boxes"`"#));
    let foreign = "PRAGMA writable_schema = ON; INSERT INTO sqlite_schema VALUES
        ('table', 'near', 'near', 0, 'CREATE VIRTUAL TABLE near USING vectors (session_id text, point float[3])')";
    let world = chats(foreign, "");
    assert!(world.plan(DELETE).warning("cannot-remove").unwrap().contains("`near`"));
    assert_eq!(with_lines(&world, r#"ignore "near""#).apply(DELETE).gone(), ["old", "older"]);
}

#[test]
fn odd_names_columns_and_encodings_survive_a_round_trip() {
    let rows = "SELECT session_id, 7 FROM messages";
    for (more, lines) in [
        (format!("CREATE TABLE odd (session_id, _rowid_); INSERT INTO odd {rows}"), r#"rows "odd""#),
        (format!("CREATE TABLE odd (owner, rowid, session_id AS (owner)); INSERT INTO odd {rows}"), r#"rows "odd""#),
        (
            format!("CREATE TABLE retain_gone_0 (session_id, k0); INSERT INTO retain_gone_0 {rows}"),
            r#"rows "retain_gone_0""#,
        ),
        (
            format!(
                "CREATE VIRTUAL TABLE f USING fts5 (body, content = ''); CREATE TABLE f_content (session_id, n);
                 INSERT INTO f_content {rows}"
            ),
            r#"rows "f_content""#,
        ),
    ] {
        for encoding in ["UTF-8", "UTF-16be"] {
            let world = store(&format!("PRAGMA encoding = '{encoding}'; {CHATS} {TIDY} {more}"), r#"ignore "notes""#);
            assert!(world.plan(TRASH).warning("unknown-table").is_some(), "{more}");
            let world = with_lines(&world, &format!(r#"ignore "notes"; {lines}"#));
            assert_eq!(world.plan(TRASH).tables.iter().map(|table| table.rows).collect::<Vec<_>>(), [2, 2, 2]);
            round_trip(&world, &["old", "older"]);
        }
    }
}

#[test]
fn a_guard_is_not_dropped_in_silence() {
    let more =
        "CREATE TABLE jobs (chat); INSERT INTO jobs VALUES ('old'); CREATE VIEW running AS SELECT chat FROM jobs";
    for (line, gone) in [
        (r#"keep "busy" "id IN (SELECT chat FROM jobs)" needs="job""#, &["older"][..]),
        (r#"keep "busy" "chat" table="running" needs="running.chat""#, &["older"]),
        (r#"keep "busy" "chat_id" table="jobs""#, &[]),
        (r#"rows "running" column="chat""#, &[]),
    ] {
        assert_eq!(chats(more, line).plan(DELETE).gone(), gone, "{line}");
    }
}

#[test]
fn rows_that_a_session_holds_are_no_orphans() {
    let lines = r#"orphans "messages" "id < :now -- any"; orphans "chats" ":now""#;
    let world = chats("INSERT INTO messages VALUES (4, 'nobody', '')", lines);
    world.apply(DELETE);
    assert_eq!(column(&world, "SELECT id FROM chats UNION ALL SELECT session_id FROM messages"), ["young", "young"]);
}

#[test]
fn a_row_number_is_no_id() {
    let world = chats("", "");
    let world = world.with_stores(&world.stores.replace(r#"sessions="chats""#, r#"sessions="chats" id="rowid""#));
    assert!(faults(&world).contains("is a row number"));
    round_trip(&world, &[]);
}

#[test]
fn only_redundant_rows_are_trimmed() {
    let events = "CREATE TABLE events (session_id TEXT, topic); INSERT INTO events VALUES ('old', 'young');";
    let rows = r#"rows "events"; trim "events""#;
    let by_topic = r#"key "topic" "SELECT id, at FROM chats"; rows "events" column="topic" key="topic"
        trim "events" column="topic""#;
    let trigger = format!("{events} CREATE TRIGGER t AFTER DELETE ON events BEGIN DELETE FROM messages; END");
    for (more, lines, why) in [
        (events, rows, None),
        ("", r#"trim "messages""#, Some("not redundant")),
        (events, r#"trim "chats" column="id""#, Some("table of sessions")),
        (events, by_topic, Some("not known to hold session ids")),
        (&events.replace("TEXT", "COLLATE NOCASE"), rows, Some("match several sessions")),
        (&trigger, rows, Some("its trigger `t`")),
    ] {
        let world = chats(more, lines);
        let world = world.with_stores(&world.stores.replace(r#"path="app""#, r#"path="app" trim="1h""#));
        assert!(faults(&world).contains(why.unwrap_or_default()), "{lines}");
        let before = world.tree();
        world.apply(KEEP);
        assert_eq!(inspect::differences(&before, &world.tree()).len(), usize::from(why.is_none()), "{lines}");
    }
}

#[test]
fn a_reference_by_any_name_stops_a_renumbering() {
    for (value, comes_back) in [("2", false), ("'2'", false), ("iif(id = 2, 2, 900)", true)] {
        let world = chats(&format!("ALTER TABLE messages ADD answers; UPDATE messages SET answers = {value}"), "");
        world.apply(TRASH);
        execute(&world, "INSERT INTO messages (session_id) VALUES ('young')");
        let report = world.restore("old").unwrap();
        assert_eq!(report.stores[0].warning("not-restored").is_none(), comes_back, "{value}");
    }
}

#[test]
fn a_cascade_does_not_take_the_rows_of_a_session_that_stays() {
    for forks in [
        "ALTER TABLE messages ADD after REFERENCES messages ON DELETE CASCADE; UPDATE messages SET after = 2 WHERE id = 1",
        "CREATE TABLE quotes (chat REFERENCES chats ON DELETE CASCADE, message REFERENCES messages ON DELETE CASCADE);
         INSERT INTO quotes VALUES ('young', 2), ('older', 3), ('older', 1), ('nobody', 3), (NULL, 3)",
    ] {
        let world = chats(&format!("PRAGMA foreign_keys = OFF; {forks}"), "");
        let plan = world.plan(DELETE);
        assert_eq!(plan.gone(), ["older"], "{forks}");
        assert!(plan.session("old").reason.contains("a session that stays has rows"));
    }
}

#[test]
fn a_key_to_messages_does_not_account_for_the_rows_in_which_it_is_null() {
    let attachments = "CREATE TABLE attachments (session_id, message REFERENCES messages ON DELETE CASCADE);
        INSERT INTO attachments VALUES ('old', NULL), ('older', 3)";
    assert!(round_trip(&chats(attachments, ""), &["older"]).contains("`attachments`"));
}

#[test]
fn erasure_drops_the_query_planners_samples() {
    let world = chats("CREATE INDEX by_body ON messages (body); ANALYZE", "");
    assert_ne!(column(&world, "SELECT count(*) FROM sqlite_stat4"), ["0"]);
    world.apply(ERASE);
    assert!(!has_traces(&world));
}

#[test]
fn an_orphan_stays_if_its_cascade_would_take_a_survivors_row() {
    let notes = "INSERT INTO messages VALUES (4, 'nobody', 'stray');
        CREATE TABLE notes (session_id, message REFERENCES messages ON DELETE CASCADE); INSERT INTO notes VALUES ('young', 4)";
    let world = chats(notes, r#"rows "notes"; orphans "messages" "session_id = 'nobody' AND :now""#);
    assert_eq!(world.apply(DELETE).gone(), ["old", "older"]);
    assert_eq!(column(&world, "SELECT body FROM notes JOIN messages ON id = message"), ["stray"]);
}

/// `older` is deleted, and `old` is trashed.
const MIXED: &str = r#"rule "old" { trash after="90d"; delete after="500d" }"#;

#[test]
fn a_deleted_sessions_cascade_takes_no_row_of_a_trashed_one() {
    let notes = "CREATE TABLE notes (session_id, message REFERENCES messages ON DELETE CASCADE); INSERT INTO notes VALUES ('old', 3)";
    let world = chats(notes, r#"rows "notes""#);
    let before = world.tree();
    assert_eq!(world.apply(MIXED).gone(), ["old"]);
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_row_that_several_hold_must_be_shared_before_one_of_them_is_trashed() {
    let blobs = "CREATE TABLE blobs (hash); INSERT INTO blobs VALUES ('h')";
    let lines = |holders| {
        format!(
            r#"key "blob" "SELECT id, 'h' FROM chats WHERE id IN {holders}"; rows "blobs" column="hash" key="blob""#
        )
    };
    let with_a_survivor = lines("('old', 'young')");
    let plan = chats(blobs, &with_a_survivor).plan(TRASH);
    assert!(plan.gone() == ["older"] && plan.session("old").reason.contains("`shared=#true`"));
    assert_eq!(chats(blobs, &with_a_survivor).plan(DELETE).gone(), ["old", "older"]);
    round_trip(&chats(blobs, &format!("{with_a_survivor} shared=#true")), &["old", "older"]);
    assert_eq!(chats(blobs, &lines("('old', 'older')")).plan(TRASH).gone(), [""; 0]);
}

#[test]
fn a_copy_of_the_survivors_breaks_no_check() {
    let notes = "UPDATE messages SET body = zeroblob(500000) WHERE id = 2;
        CREATE TABLE notes (chat REFERENCES chats ON DELETE SET NULL CHECK (chat NOTNULL)); INSERT INTO notes VALUES ('old')";
    let world = chats(notes, "");
    assert_eq!(world.apply(DELETE).gone(), ["older"]);
    assert_eq!(column(&world, "PRAGMA quick_check"), ["ok"]);
}

#[test]
fn a_row_of_two_sessions_is_not_trimmed_for_one() {
    let events = "CREATE TABLE events (session_id, other); INSERT INTO events VALUES ('old', 'young')";
    let world = chats(events, r#"rows "events"; rows "events" column="other"; trim "events""#);
    assert!(faults(&world).contains("also belong to the session in `other`"));
}

#[test]
fn after_a_migration_a_trigger_fills_only_the_new_columns_of_restored_rows() {
    let world = chats("", "");
    world.apply(TRASH);
    execute(
        &world,
        "ALTER TABLE chats ADD colour DEFAULT 'none';
         CREATE TRIGGER fill AFTER INSERT ON chats BEGIN
             UPDATE chats SET colour = 'red'; UPDATE chats SET at = 'now' WHERE id = new.id;
         END",
    );
    world.restore_all();
    let rows = column(&world, "SELECT id || ' ' || at || ' ' || colour FROM chats ORDER BY id");
    assert_eq!(rows, ["old 2026-01-01 red", "older 2025-01-01 red", "young 2026-12-30 none"]);
}

#[test]
fn a_keys_value_is_the_same_as_a_number_and_as_text() {
    let tables = r#"CREATE TABLE files (number TEXT PRIMARY KEY); INSERT INTO files VALUES ('5'), ('6'), ('7');
        UPDATE messages SET body = CASE session_id WHEN 'old' THEN '"5"' WHEN 'young' THEN '5' ELSE '6' END"#;
    let lines = r#"key "file" "SELECT session_id, body ->> '$' FROM messages"
        rows "files" column="number" key="file" shared=#true"#;
    let world = chats(tables, lines);
    round_trip(&world, &["old", "older"]);
    let world = chats(tables, lines);
    world.apply(DELETE);
    assert_eq!(column(&world, "SELECT number FROM files ORDER BY 1"), ["5", "7"]);
}

#[test]
fn a_table_that_only_the_agent_can_create_is_rehearsed_too() {
    let more = "CREATE TABLE notes (session_id, body CHECK (length(body))); INSERT INTO notes VALUES ('old', 'x');
        CREATE TRIGGER chats AFTER DELETE ON chats BEGIN DELETE FROM notes WHERE session_id = old.id; END;";
    let own_function = "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, 'length', 'its_own')";
    for change in ["", own_function] {
        let world = chats(&format!("{more} {change}"), r#"rows "notes""#);
        assert_eq!(world.plan(DELETE).gone(), ["old", "older"]);
    }
}

/// Message 1 is of `young`, 2 of `old`, 3 of `older` and 4 of nobody.
#[test]
fn a_cascade_tells_whose_a_row_is_by_its_parents_where_it_names_no_session() {
    let to_message = "REFERENCES messages ON DELETE CASCADE";
    for (columns, row, gone) in [
        (format!("own NOT NULL {to_message}, quoted {to_message}, body"), "1, 2, 'mine'", &["older"][..]),
        (format!("own NOT NULL {to_message}, quoted {to_message}, body"), "2, 1, 'mine'", &["old", "older"]),
        (format!("own {to_message}, quoted {to_message}, body"), "2, 1, 'unclear'", &["older"]),
        (format!("own {to_message}, quoted {to_message}, body"), "2, 3, 'both go'", &["old", "older"]),
        (format!("own {to_message}, quoted {to_message}"), "1, 2", &["old", "older"]),
        (format!("own REFERENCES messages, quoted {to_message}, body"), "1, 2, 'mine'", &["older"]),
        (format!("own NOT NULL REFERENCES messages, quoted NOT NULL {to_message}, body"), "1, 2, 'mine'", &["older"]),
        (
            format!("chat NOT NULL REFERENCES chats, quoted NOT NULL {to_message}, body"),
            "'young', 2, 'mine'",
            &["older"],
        ),
        (format!("own NOT NULL REFERENCES messages, quoted {to_message}, body"), "1, 2, 'mine'", &["older"]),
        (
            format!("chat REFERENCES chats ON DELETE CASCADE, own NOT NULL {to_message}, quoted {to_message}, body"),
            "NULL, 1, 2, 'mine'",
            &["older"],
        ),
        (
            format!("chat REFERENCES chats ON DELETE SET NULL, quoted {to_message}, body"),
            "'young', 2, 'mine'",
            &["older"],
        ),
        (format!("own {to_message}, quoted {to_message}, body"), "2, 4, 'of nobody'", &["old", "older"]),
    ] {
        let world = chats(
            &format!(
                "INSERT INTO messages (id) VALUES (4); CREATE TABLE parts ({columns}); INSERT INTO parts VALUES ({row})"
            ),
            "",
        );
        assert_eq!(world.apply(DELETE).gone(), gone, "{columns}: {row}");
    }
}

#[test]
fn a_computed_reference_stops_a_renumbering() {
    let world = chats(
        "CREATE TABLE notes (chat REFERENCES chats ON DELETE CASCADE, data,
             message AS (data ->> 'at') STORED REFERENCES messages ON DELETE CASCADE);
         INSERT INTO notes VALUES ('old', '{\"at\": 2}')",
        "",
    );
    world.apply(TRASH);
    execute(&world, "INSERT INTO messages VALUES (2, 'young', 'new')");
    let report = world.restore("old").unwrap();
    assert!(report.stores[0].warning("not-restored").unwrap().contains("`notes.message` is computed"));
}
