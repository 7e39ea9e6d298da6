//! `layout` blocks.

use retain_engine::layout::Layout;
use retain_engine::session::{FactName, FactSet};

use crate::support::{codes, source, with_snapshots};

const EVERY_LINE: &str = r#"layout "example" {
    files "out/{output}" root="work" activity=#true label="output" longest=#true tidy=#true needs-survivor=#true
    database "state*.db" sessions="chat" id="uuid" needs="chat.uuid" {
        query "SELECT * FROM chat"
        require "SELECT 1" "too new"
        fact "updated" "touched" unit="ms"
        fact "project" "cwd" needs="chat.cwd other"
        link "subagent-of" "parent" where="helper"
        active "busy" "busy = 1"
        keep "it has a job" "chat_id" table="job"
        memory-source "remembered"
        key "blob" "SELECT uuid, blob FROM chat" keeps=#true
        mention "output" "turn" "body" prefix="out/" length=26
        root "work" "SELECT cwd FROM chat"
        rows "blob" column="hash" key="blob" shared=#true
        detach "note" "chat_id" also="position" note="notes stay"
        ignore "audit"
        archive "hidden" set=":now"
        trim "event" unless="syncing"
        trim "step" "write" column="chat" pick="SELECT chat, number FROM step" loses="undo"
        orphans "upload" "made < :now - 1000"
        search "turn_fts" of="turn"
    }
    database "more.db" { rows "log" }
    files "tmp/*" unclaimed="7d"
    spare "out/keep"
    lock "locks/{id}" guard="locks/all"
    survives "the audit log"
}"#;

#[test]
fn every_line_is_read() {
    let layout = Layout::parse(&source(&format!("// before\n{EVERY_LINE} // after\n"))).unwrap();
    assert_eq!(layout.text, EVERY_LINE);
    let Layout { databases, files, spared, lock, survives, .. } = layout;
    with_snapshots(|| insta::assert_debug_snapshot!("layout", (databases, files, spared, lock, survives)));
}

#[test]
fn facts_follow_from_the_lines() {
    use FactName::{Archived, Bytes, Created, Project, Repo, Subagent, Updated};
    let facts = |text| Layout::parse(&source(text)).unwrap().facts();
    assert_eq!(facts(EVERY_LINE), FactSet::of(&[Bytes, Updated, Project, Repo, Subagent, Archived]));
    assert_eq!(facts(r#"layout "t" { transcripts "{id}.jsonl" }"#), FactSet::of(&[Bytes, Created, Updated]));
}

#[test]
fn rows_are_claimed_only_by_a_declared_key() {
    let store = |key| codes(&format!("store \"example\" path=\"data\" {{ rows \"t\" key=\"{key}\" }}\n{EVERY_LINE}"));
    assert!(store("blob").is_empty());
    assert_eq!(store("output"), ["unknown-name"]);
}

#[test]
fn a_text_has_exactly_one_layout() {
    assert!(["", &format!("{EVERY_LINE}\n{EVERY_LINE}")].iter().all(|text| Layout::parse(&source(text)).is_err()));
}

/// The codes of the findings on a layout with this database block.
fn findings(database: &str, line: &str) -> Vec<&'static str> {
    let block = format!(r#"database "{database}" sessions="s" {{ fact "updated" "at" unit="s"; {line} }}"#);
    codes(&format!(r#"store "own" path="data"; layout "own" {{ {block} }}"#))
}

#[test]
fn sql_stays_in_its_place() {
    let lines = [
        r#"require @ "why""#,
        r#"fact "title" @"#,
        r#"link "needs" @"#,
        r#"link "needs" "base" where=@"#,
        r#"keep "why" @"#,
        r#"key "k" @"#,
        r#"root "r" @"#,
        r#"archive "a" set=@"#,
        r#"archive "a" clear=@"#,
        r#"trim "t" unless=@"#,
        r#"trim "t" pick=@"#,
        "query @",
        r#"orphans "t" @"#,
        r#"search "f" of="t" unless=@"#,
    ];
    let escapes = ["), dir = (null", "; SELECT 2", " /* rest", " || 'open", " + (1", " + $a(') + (')", " INTO t"];
    let harmless = [" -- )", " /* ) */;", " || ')'' delete' || [)] || `;` || replace(a, b, c)"];
    for line in lines {
        let with = |tail: &str| findings("a.db", &line.replace('@', &format!(r#""SELECT :now{tail}""#)));
        for tail in escapes {
            assert_eq!(with(tail), ["invalid-sql"], "{line} {tail}");
        }
        for tail in harmless {
            assert_eq!(with(tail), [""; 0], "{line} {tail}");
        }
    }
}

#[test]
fn a_layout_that_would_lose_data_or_find_none_is_refused() {
    for (database, line, code) in [
        ("a.db", r#"root "r" "PRAGMA user_version = 1""#, "invalid-sql"),
        ("a.db", r#"root "r" "ATTACH 'b.db' AS b""#, "invalid-sql"),
        ("a.db", r#"key "k" "WITH x AS (SELECT 1) DELETE FROM s RETURNING id, id""#, "invalid-sql"),
        ("a.db", r#"orphans "t" "1 -- :now""#, "invalid-layout"),
        ("a.db", r#"archive "id""#, "invalid-layout"),
        ("a.db", r#"rows "t" column="app//id""#, "invalid-value"),
        ("a.db", r#"trim "t"; trim "u" "T""#, "repeated"),
        ("a.db", r#"query "SELECT 1"; query "SELECT 2""#, "repeated"),
        ("agents/{id}/a.db", "", "invalid-pattern"),
    ] {
        assert_eq!(findings(database, line), [code], "{database} {line}");
    }
}

#[test]
fn a_mistake_in_a_line_that_reads_files_is_named_once() {
    for (lines, code) in [
        (r#"home "data""#, "invalid-value"),
        (r#"home "~/a" "$B""#, "invalid-layout"),
        (r#"split-by "B""#, "invalid-value"),
        (r#"transcripts "other/*.jsonl""#, "invalid-pattern"),
        ("facts", "missing"),
        (r#"facts { fact "titel" "name"; }"#, "unknown-name"),
        (r#"facts { fact "title"; }"#, "missing"),
        (r#"facts { fact "title" "a..b"; }"#, "invalid-value"),
        (r#"facts { fact "created" "at" last=#true; }"#, "unexpected"),
        (r#"facts { fact "title" "name" once="id"; }"#, "unexpected"),
        (r#"facts "meta.json" { id "id"; }"#, "invalid-layout"),
        (r#"facts "meta" { fact "project"; fact "title" "name"; }"#, "invalid-layout"),
        (r#"facts "*.json" { fact "title" "name"; }"#, "invalid-pattern"),
        (r#"facts "../../project" { fact "project"; }"#, "invalid-layout"),
        (r#"marks "state.json" { pin; }"#, "missing"),
        (r#"marks "state.json" { pin "a{id}"; }"#, "invalid-value"),
        (r#"marks "{other}.json" { pin "ids"; }"#, "invalid-pattern"),
        (r#"lock "{id}/lock""#, "invalid-pattern"),
        (r#"cleanup "settings.json""#, "missing"),
        (r#"cleanup "settings.json" period="days" root="config""#, "unknown-name"),
    ] {
        let parsed = Layout::parse(&source(&format!("layout \"a\" {{\ntranscripts \"a/{{id}}.jsonl\"\n{lines}\n}}")));
        let found: Vec<_> = parsed.unwrap_err().iter().map(|diagnostic| diagnostic.finding.code.name()).collect();
        assert_eq!(found, [code], "{lines}");
    }
}
