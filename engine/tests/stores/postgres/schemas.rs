//! Layouts of one's own, and schemas that would make a removal do more or less than its plan.

use retain_engine::job::Task;
use retain_engine::{Job, Selection};
use retain_synth::postgres::Framework::OpenAiAgents;

use super::Site;
use crate::support::{Check, DELETE, KEEP, TRASH, failure, only};

const LAYOUT: &str = r#"
    layout "own" {
        database "app.db" sessions="chat" {
            fact "updated" "updated" unit="iso"
            fact "pinned" "meta::jsonb @> '{\"pinned\": true}'"
            link "subagent-of" "parent"
            archive "hidden" set="true" clear="false"
        }
    }"#;

/// Chats 1 and 2 are old, and 3 is young.
pub(super) fn own(more: &str) -> Option<Site> {
    let mut site = Site::of("own")?;
    site.world.stores += LAYOUT;
    site.sql(&format!(
        "CREATE TABLE chat (id int PRIMARY KEY, parent int REFERENCES chat, updated timestamptz, meta json DEFAULT '{{}}',
            hidden bool DEFAULT false);
         INSERT INTO chat VALUES (1, NULL, '2026-01-01'), (2, NULL, '2026-02-01'), (3, NULL, '2026-12-25'); {more}"
    ));
    Some(site)
}

#[test]
fn every_type_comes_back_exactly() {
    let Some(site) = own(
        r#"CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (a int, b text); CREATE DOMAIN short AS varchar(3);
        CREATE TABLE "Odd ""one" (
            n int GENERATED ALWAYS AS IDENTITY, twice int GENERATED ALWAYS AS (n * 2) STORED,
            "user" bigint REFERENCES chat ON DELETE CASCADE, a bytea, b float8, c float4, d numeric, e json, f jsonb,
            g timestamp, h timestamptz, i interval, j int[], k text[], l uuid, m mood, o pair, p short, q char(5), r bit(3),
            s money, t inet, u int4range, v tsvector, w xml, x point, y bool, z text, aa date, ab bpchar);
        INSERT INTO "Odd ""one" VALUES
            (DEFAULT, DEFAULT, 1, '\x00ff5c', 0.1 + 0.2::float8, '-0', '1.50', '{"b": 1,  "a":"\u0000", "b":2}', '{"a": 1.0}',
             '2026-03-04 05:06:07.000008', 'infinity', '-1 mon 2 days -00:00:00.5', '[2:3]={1,NULL}', '{"NULL","a\"b",""}',
             gen_random_uuid(), 'ok', ROW(NULL, NULL), 'abc', 'a', '101', 12.34, '10.0.0.1', '[1,5)', 'a:1 b', 'x<b/>',
             '(0.1,1e300)', true, E'\\x41 \r\n\t''"é😀', '0044-03-15 BC', 'a  '),
            (DEFAULT, DEFAULT, 2, '', 'NaN', 'Infinity', 'NaN', 'null', 'null', NULL, NULL, NULL, '{}', NULL, NULL, NULL, NULL,
             '', '', NULL, NULL, NULL, 'empty', '', NULL, NULL, NULL, '', NULL, NULL);
        INSERT INTO "Odd ""one" ("user", a)
            SELECT 2, string_agg(sha256(n::text::bytea), '') FROM generate_series(1, 60000) n"#,
    ) else {
        return;
    };
    let before = site.dump();
    let odd = "-c extra_float_digits=-5 -c DateStyle=SQL,DMY -c IntervalStyle=sql_standard -c bytea_output=escape";
    assert_eq!(site.with_var("PGOPTIONS", odd).apply(TRASH).rows("Odd \"one"), 3);
    // The layout is on record, so a host without the policy can restore.
    let stores = Job::for_stores(&[format!("own={}", site.database.url())], &site.host).unwrap();
    only(
        stores
            .begin(&Task::Restore(Selection::All), "restore", &site.host)
            .unwrap()
            .execute(Default::default())
            .unwrap(),
    );
    assert!(site.dump() == before && site.trash().is_empty());
}

#[test]
fn keys_are_followed_through_partitions_schemas_and_cycles() {
    let Some(site) =
        own("INSERT INTO chat VALUES (4, 1, '2026-01-01', DEFAULT), (5, NULL, '2026-01-01', '{\"pinned\": true}');
         CREATE TABLE turn (id int PRIMARY KEY, chat int REFERENCES chat ON DELETE CASCADE) PARTITION BY HASH (id);
         CREATE TABLE turn0 PARTITION OF turn FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE turn1 PARTITION OF turn FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE SCHEMA other;
         CREATE TABLE other.part (id int PRIMARY KEY, turn int REFERENCES turn ON DELETE CASCADE,
            after int REFERENCES other.part ON DELETE CASCADE);
         CREATE TABLE note (id int PRIMARY KEY, about int REFERENCES chat ON DELETE SET NULL);
         INSERT INTO turn VALUES (10, 1), (11, 4), (12, 3);
         INSERT INTO other.part VALUES (1, 10, NULL), (2, NULL, 1), (3, NULL, 2), (4, 12, NULL);
         INSERT INTO note VALUES (1, 2), (2, 3)")
    else {
        return;
    };
    let before = site.dump();
    let done = site.apply(TRASH);
    assert_eq!(
        (done.gone(), done.rows("turn"), done.rows("other.part")),
        (vec!["1", "2", "4"], 2, 3),
        "{:?}",
        done.warnings
    );
    assert_eq!(site.sql("TABLE note ORDER BY 1"), ["1|NULL", "2|3"]);
    site.restore_all();
    assert_eq!(site.dump(), before);
}

#[test]
fn archiving_sets_only_the_marker() {
    let Some(site) = own("") else { return };
    let before = site.dump();
    site.apply(r#"rule "old" { archive after="90d" }"#);
    assert_eq!(site.sql("SELECT id FROM chat WHERE hidden ORDER BY 1"), ["1", "2"]);
    site.perform(&Task::Unarchive(Selection::All));
    assert_eq!(site.dump(), before);
}

#[test]
fn a_table_that_the_layout_does_not_know_keeps_the_sessions_that_it_names() {
    let Some((site, [_, second, _])) = Site::filled(OpenAiAgents) else { return };
    site.sql(
        "CREATE TABLE billing (session_id text); INSERT INTO billing VALUES ('first');
         CREATE TABLE logins (session_id uuid); INSERT INTO logins VALUES (gen_random_uuid())",
    );
    let done = site.apply(DELETE);
    assert!(done.gone() == [&second] && done.warning("unknown-table").unwrap().contains("billing"));
}

#[test]
fn a_restore_overwrites_no_new_session_of_the_same_id() {
    let Some((site, [first, ..])) = Site::filled(OpenAiAgents) else { return };
    site.apply(TRASH);
    site.sql("INSERT INTO agent_sessions VALUES ('first')");
    let before = site.dump();
    assert!(failure(site.restore(&first)).contains("could not be restored"));
    assert_eq!((site.dump(), site.trash().len()), (before, 2));
}

#[test]
fn a_cascade_does_not_take_the_rows_of_a_session_that_stays() {
    let Some(site) = own("CREATE TABLE turn (id int PRIMARY KEY, chat int REFERENCES chat ON DELETE CASCADE,
            after int REFERENCES turn ON DELETE CASCADE);
         INSERT INTO turn VALUES (10, 1, NULL), (11, 3, 10), (20, 2, NULL), (21, 2, 20), (22, NULL, 21)")
    else {
        return;
    };
    let done = site.apply(DELETE);
    assert_eq!((done.gone(), done.rows("turn")), (vec!["2"], 3));
}

#[test]
fn a_key_that_clears_some_of_its_columns_keeps_the_others() {
    let Some(site) = own("CREATE TABLE run (tenant int, id int, chat int REFERENCES chat ON DELETE CASCADE, PRIMARY KEY (tenant, id));
         CREATE TABLE note (id int PRIMARY KEY, tenant int, run int, FOREIGN KEY (tenant, run) REFERENCES run ON DELETE SET NULL (run));
         INSERT INTO run VALUES (7, 1, 1); INSERT INTO note VALUES (1, 7, 1)")
    else {
        return;
    };
    let before = site.dump();
    site.apply(TRASH);
    assert_eq!(site.sql("SELECT tenant FROM note WHERE run IS NULL"), ["7"]);
    site.restore_all();
    assert_eq!(site.dump(), before);
}

#[test]
fn a_shared_row_comes_back_once_and_yields_to_no_other() {
    for (columns, meanwhile, left) in [
        ("hash text, body text", "", 0),
        ("hash text PRIMARY KEY, body text, more text", "INSERT INTO blob VALUES ('h', 'x', 'other')", 2),
        ("hash text PRIMARY KEY, body text UNIQUE", "INSERT INTO blob VALUES ('new', 'x')", 2),
    ] {
        let Some(mut site) = own(&format!("CREATE TABLE blob ({columns}); INSERT INTO blob VALUES ('h', 'x')")) else {
            return;
        };
        let lines = r#"key "blob" "SELECT id, 'h' FROM chat WHERE id < 3"; rows "blob" column="hash" key="blob" shared=#true; archive "#;
        site.world.stores = site.stores.replace("archive ", lines);
        site.apply(TRASH);
        site.sql(meanwhile);
        site.run(KEEP, &Task::Restore(Selection::All)).unwrap();
        assert_eq!((site.sql("SELECT body FROM blob"), site.trash().len()), (vec!["x".to_owned()], left));
    }
}

#[test]
fn a_cascade_tells_whose_a_row_is_by_its_parents_where_it_names_no_session() {
    let Some(site) = own("CREATE TABLE turn (id int PRIMARY KEY, chat int REFERENCES chat ON DELETE CASCADE);
         CREATE TABLE part (turn int NOT NULL REFERENCES turn ON DELETE CASCADE,
             quoted int REFERENCES turn ON DELETE CASCADE, body text);
         INSERT INTO turn VALUES (10, 1), (20, 2), (30, 3), (40, NULL);
         INSERT INTO part VALUES (30, 10, 'stays'), (20, 30, 'goes'), (40, 20, 'of nobody')")
    else {
        return;
    };
    let done = site.apply(DELETE);
    assert_eq!((done.gone(), done.rows("part")), (vec!["2"], 2));
}

#[test]
fn a_hold_finds_values_that_are_padded_or_among_nulls() {
    let columns = "ALTER TABLE chat ADD who char(9), ADD tags text[];
        UPDATE chat SET who = 'bob', tags = '{legal,NULL}' WHERE id = 1";
    let Some(mut site) = own(columns) else { return };
    site.world.stores = site.stores.replace("archive ", r#"fact "user" "who"; fact "tags" "tags"; archive "#);
    for line in [r#"user "bob""#, r#"tags "legal""#] {
        let policy = format!(r#"hold "case" reason="Audit" {{ match {{ {line} }} }}; {DELETE}"#);
        assert_eq!(site.plan(&policy).gone(), ["2"], "{line}");
    }
}

#[test]
fn a_row_goes_only_with_the_session_that_it_spells_exactly() {
    let Some(site) = Site::of("own") else { return };
    site.sql(
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE chat (id text PRIMARY KEY, at date); CREATE TABLE note (session_id text COLLATE loose);
         INSERT INTO chat VALUES ('old', '2026-01-01'), ('OLD', '2026-12-25'); INSERT INTO note VALUES ('old'), ('OLD')",
    );
    let layout = r#"layout "own" { database "app.db" sessions="chat" { fact "updated" "at::timestamptz" unit="iso"; rows "note" } }"#;
    assert_eq!(site.with_stores(&format!("{}; {layout}", site.stores)).apply(DELETE).gone(), ["old"]);
    assert_eq!(site.sql("SELECT session_id FROM note"), ["OLD"]);
}

#[test]
fn a_function_that_a_layout_calls_cannot_write() {
    let Some(mut site) = own("CREATE TABLE cache AS SELECT 1 AS n;
         CREATE FUNCTION title_of(int) RETURNS text LANGUAGE plpgsql AS
         $$ BEGIN BEGIN DELETE FROM cache; EXCEPTION WHEN OTHERS THEN NULL; END; RETURN $1; END $$")
    else {
        return;
    };
    site.world.stores = site.stores.replace("archive ", r#"fact "title" "title_of(id)"; archive "#);
    assert_eq!(site.apply(DELETE).gone(), ["1", "2"]);
    assert_eq!(site.sql("SELECT n FROM cache"), ["1"]);
}

#[test]
fn shared_rows_stay_for_a_survivor_and_come_back_for_a_session_that_keeps_them() {
    let Some(mut site) = own("CREATE TABLE blob (hash text PRIMARY KEY, origin int REFERENCES chat ON DELETE CASCADE);
         INSERT INTO blob VALUES ('h3', 2), ('h2', NULL)")
    else {
        return;
    };
    let lines = r#"key "blob" "SELECT id, 'h' || id FROM chat"; key "blob" "SELECT 1, 'h2'" keeps=#true
        rows "blob" column="hash" key="blob" shared=#true; archive"#;
    site.world.stores = site.world.stores.replace("archive", lines);
    assert_eq!(site.world.apply(TRASH).gone(), ["1"]);
    site.sql("DELETE FROM blob WHERE hash = 'h2'");
    site.world.restore_all();
    assert_eq!(site.sql("SELECT hash FROM blob ORDER BY 1"), ["h2", "h3"]);
}

#[test]
fn references_that_have_a_column_in_common_are_all_set_again() {
    let Some(mut site) =
        own("CREATE TABLE memo (id int PRIMARY KEY, a int REFERENCES chat, b int REFERENCES chat, quote text);
         INSERT INTO memo VALUES (1, 1, 1, 'words')")
    else {
        return;
    };
    let lines = r#"detach "memo" "a" also="quote"; detach "memo" "b" also="quote"; archive"#;
    site.world.stores = site.world.stores.replace("archive", lines);
    assert_eq!(site.world.apply(TRASH).gone(), ["1", "2"]);
    site.world.restore_all();
    assert_eq!(site.sql("SELECT memo::text FROM memo"), ["(1,1,1,words)"]);
}

#[test]
fn a_second_key_to_the_sessions_takes_no_row_of_a_survivor() {
    let Some(site) = own(
        "CREATE TABLE message (chat int NOT NULL REFERENCES chat ON DELETE CASCADE, origin int REFERENCES chat ON DELETE CASCADE, body text);
         INSERT INTO message VALUES (3, 1, 'forwarded'), (2, 3, 'goes')",
    ) else {
        return;
    };
    assert_eq!(site.apply(DELETE).gone(), ["2"]);
    assert_eq!(site.sql("SELECT body FROM message"), ["forwarded"]);
}

#[test]
fn a_session_comes_back_without_an_optional_reference_until_its_target_does() {
    for action in ["ON DELETE SET NULL", ""] {
        let Some(site) = own(&format!(
            "ALTER TABLE chat ADD v json DEFAULT '{{}}', ADD origin int REFERENCES chat {action};
         UPDATE chat SET origin = 1 WHERE id = 2"
        )) else {
            return;
        };
        let before = site.dump();
        site.apply(r#"rule "fork" { match { id "2" }; trash after="90d" }"#);
        site.apply(TRASH);
        assert!(!site.restore("2").unwrap().failed());
        assert_eq!(site.sql("SELECT count(origin)::text FROM chat"), ["0"]);
        site.restore_all();
        assert_eq!(site.dump(), before);
    }
}

#[test]
fn a_line_names_a_table_with_or_without_its_schema() {
    for (schema, line, gone) in [
        ("public", r#"ignore "public.usage""#, vec!["2"]),
        ("billing", r#"ignore "usage""#, vec!["2"]),
        ("public", r#"keep "it is billed" "chat" table="public.usage""#, vec!["2"]),
        ("public", "", vec!["1", "2"]),
    ] {
        let Some(mut site) = own(&format!(
            "CREATE SCHEMA billing; CREATE TABLE {schema}.usage (chat int REFERENCES chat ON DELETE CASCADE);
             INSERT INTO {schema}.usage VALUES (1)"
        )) else {
            return;
        };
        site.world.stores = site.stores.replace("archive", &format!("{line}\narchive"));
        assert_eq!(site.plan(DELETE).gone(), gone, "{line}");
    }
}

#[test]
fn a_column_that_was_added_with_a_default_does_not_make_rows_seem_to_change() {
    let Some(site) = own("ALTER TABLE chat ADD more json DEFAULT '{}', ADD tags text[] DEFAULT '{a}'") else { return };
    assert_eq!(site.apply(TRASH).gone(), ["1", "2"]);
}

#[test]
fn a_row_is_bundled_with_what_it_cannot_do_without_and_comes_back_before_the_rest() {
    let Some(site) = own("CREATE TABLE doc (id int PRIMARY KEY, chat int NOT NULL REFERENCES chat ON DELETE CASCADE);
        CREATE TABLE turn (id int PRIMARY KEY, chat int NOT NULL REFERENCES chat ON DELETE CASCADE);
        CREATE TABLE part (id int PRIMARY KEY, doc int REFERENCES doc ON DELETE CASCADE,
            turn int NOT NULL REFERENCES turn ON DELETE CASCADE);
        INSERT INTO doc VALUES (1, 1); INSERT INTO turn VALUES (1, 2); INSERT INTO part VALUES (7, 1, 1)")
    else {
        return;
    };
    let before = site.dump();
    site.apply(TRASH);
    assert!(!site.restore("2").unwrap().failed());
    assert_eq!(site.sql("SELECT id FROM part WHERE doc IS NULL"), ["7"]);
    assert!(!site.restore("1").unwrap().failed());
    assert_eq!(site.dump(), before);
}

#[test]
fn a_column_of_large_objects_keeps_every_session() {
    let Some(site) = own("CREATE TABLE turn (chat int REFERENCES chat ON DELETE CASCADE, body oid)") else { return };
    let report = site.apply(TRASH);
    assert!(
        report.gone().is_empty() && report.warning("cannot-remove").unwrap().contains("`turn.body` refers to large")
    );
}

#[test]
fn a_bundle_is_kept_when_a_reference_that_never_held_is_cleared() {
    let Some(site) = own(
        "ALTER TABLE chat ADD origin int DEFAULT 99; ALTER TABLE chat ADD FOREIGN KEY (origin) REFERENCES chat NOT VALID",
    ) else {
        return;
    };
    site.apply(TRASH);
    assert!(site.restore_all().warning("bundle-kept").is_some());
}
