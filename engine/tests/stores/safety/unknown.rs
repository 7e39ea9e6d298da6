//! Unknown means keep.

use retain_engine::decide::Cause;
use retain_synth::{Spec, inspect};

use crate::support::{Check, DELETE, Kind, TRASH, for_each_kind};

/// Tries each line that the warning about `table` suggests, and gives what it leaves in the table.
fn settled_by_each_suggestion(definition: &str) -> Vec<Vec<String>> {
    let (world, sample, [first, second, _]) = Kind::Zuno.filled();
    sample.execute(&format!(r#"CREATE TABLE "my notes" {definition}"#));
    let before = world.tree();
    let start = world.image();
    let report = world.apply(DELETE);
    assert_eq!(report.gone(), [&second]);
    assert!(report.session(&first).cause == Cause::Blocked && report.session(&first).overdue);

    let (_, advice) = report.warning("unknown-table").unwrap().split_once("add ").unwrap();
    let settle = |line: &str| {
        world.go_back_to(&start);
        let settled = world.with_stores(&format!("store \"zuno\" {{ {line} }}"));
        assert_eq!(settled.apply(TRASH).gone().len(), 3, "{line}");
        sample.assert_sound();
        let left = inspect::column(&sample.db(), r#"SELECT * FROM "my notes""#).unwrap();
        world.restore_all();
        world.assert_is(&before);
        left
    };
    advice.split('`').skip(1).step_by(2).map(settle).collect()
}

#[test]
fn an_unknown_table_keeps_the_families_that_it_names() {
    let left = settled_by_each_suggestion(r#"(SessionId); INSERT INTO "my notes" VALUES ('ses_helper')"#);
    assert_eq!(left, [vec![], vec!["ses_helper"]]);
}

#[test]
fn a_blocking_key_to_a_session_keeps_its_family() {
    let table = r#"(about REFERENCES session); INSERT INTO "my notes" VALUES ('ses_first')"#;
    assert_eq!(settled_by_each_suggestion(table), [vec![], vec!["NULL"]]);
}

#[test]
fn a_blocking_key_to_a_message_keeps_its_family() {
    let table =
        r#"(about REFERENCES message ON DELETE RESTRICT); INSERT INTO "my notes" VALUES ('msg_ses_first_0001')"#;
    assert_eq!(settled_by_each_suggestion(table), [vec![], vec!["NULL"]]);
}

#[test]
fn an_unknown_table_with_a_cascading_key_goes_with_its_session() {
    let (world, sample, _) = Kind::OpenCode.filled();
    sample.execute(
        "CREATE TABLE rating (part REFERENCES part ON DELETE CASCADE, stars, PRIMARY KEY (part, stars)) WITHOUT ROWID;
         INSERT INTO rating SELECT id, 5 FROM part",
    );
    let before = world.tree();
    assert_eq!(world.apply(TRASH).rows("rating"), 6);
    world.restore_all();
    world.assert_is(&before);
}

#[test]
fn a_time_that_cannot_be_trusted_keeps_its_session() {
    let (world, mut sample) = Kind::Zuno.empty();
    let times = [serde_json::json!("yesterday"), 0.into(), (-5).into(), 1_700_000_000.into(), i64::MAX.into()];
    for (number, time) in times.into_iter().enumerate() {
        sample.add(Spec::new(number.to_string()).days(200).set("time_updated", time));
    }
    let report = world.apply(DELETE);
    assert_eq!(report.sessions.iter().map(|session| session.cause).collect::<Vec<_>>(), [Cause::Unknown; 5]);
}

#[test]
fn an_unfamiliar_schema_keeps_every_session() {
    for (sql, code) in [
        ("UPDATE zuno_schema SET format = 16", "cannot-remove"),
        ("ALTER TABLE session RENAME TO conversation", "cannot-remove"),
        ("ALTER TABLE session DROP time_compacting", "unfamiliar-schema"),
        ("ALTER TABLE session RENAME time_updated TO touched", "unfamiliar-schema"),
    ] {
        let (world, sample, _) = Kind::Zuno.filled();
        sample.execute(sql);
        let before = world.tree();
        assert!(world.apply(DELETE).warning(code).is_some(), "{sql}");
        world.assert_is(&before);
    }
}

#[test]
fn a_newer_format_is_not_archived_either() {
    let (world, sample, _) = Kind::Zuno.filled();
    sample.execute("UPDATE zuno_schema SET format = 16");
    let before = world.tree();
    world.apply(r#"rule "old" { archive after="30d"; delete after="90d" }"#);
    world.assert_is(&before);
}

#[test]
fn a_database_without_tables_has_no_sessions_and_loses_no_files() {
    let (world, sample, _) = Kind::Zuno.filled();
    std::fs::write(sample.db(), "").unwrap();
    let before = world.tree();
    assert_eq!(world.apply(DELETE).sessions, []);
    world.assert_is(&before);
}

#[test]
fn a_known_table_whose_session_column_is_gone_keeps_every_session() {
    let (world, sample, _) = Kind::Zuno.filled();
    sample.execute("ALTER TABLE verification_receipt RENAME session_id TO owner");
    let before = world.tree();
    assert!(world.apply(DELETE).warning("cannot-remove").unwrap().contains("`verification_receipt`"));
    world.assert_is(&before);
    for (line, rows) in [(r#"rows "verification_receipt" column="owner""#, 3), (r#"ignore "verification_receipt""#, 0)]
    {
        let plan = world.with_stores(&format!(r#"store "zuno" {{ {line} }}"#)).plan(DELETE);
        assert_eq!((plan.gone().len(), plan.rows("verification_receipt")), (3, rows));
    }
}

fn a_hold_covers_a_transcript_with_no_legible_record(kind: Kind) {
    let (world, _, [first, second, _]) = kind.filled();
    let transcript = world.paths().into_iter().find(|path| path.ends_with(format!("{first}.jsonl"))).unwrap();
    world.put(transcript, "\0\0\0\n", 200).unwrap();
    let rules = format!(r#"hold "case" reason="Audit" {{ match {{ title "Audit*" }} }}; {DELETE}"#);
    assert_eq!(world.plan(&rules).gone(), [second]);
}
for_each_kind!(a_hold_covers_a_transcript_with_no_legible_record: wave Wave, claude_code ClaudeCode);
