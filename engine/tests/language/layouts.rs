//! `layout` blocks.

use retain_engine::layout::Layout;
use retain_engine::session::{FactName, FactSet};

use crate::support::{codes, source, with_snapshots};

const EVERY_LINE: &str = r#"layout "example" {
    files "out/{output}" root="work" activity=#true label="output" longest=#true tidy=#true needs-survivor=#true
    database "state*.db" sessions="chat" id="uuid" {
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
