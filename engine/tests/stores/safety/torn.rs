//! A torn line keeps what it may have said, and no more.

use std::fs;

use retain_synth::Spec;

use crate::support::{Check, DELETE, Kind};

/// Whether an old session goes under `rules` once its transcript has been changed by `edit`.
fn goes(kind: Kind, rules: &str, edit: impl Fn(String) -> String) -> bool {
    let (world, mut sample) = kind.empty();
    let id = sample.add(Spec::new("torn").days(200).project("shop"));
    let path = sample.transcript(&id).unwrap();
    world.put(&path, edit(fs::read_to_string(&path).unwrap()), 200).unwrap();
    world.plan(&format!("{rules}; {DELETE}")).gone() == [id]
}

#[test]
fn a_torn_line_still_counts_for_its_directory_and_its_pin() {
    for rules in [
        r#"hold "h" reason="Audit" { match { project "/srv/billing" } }"#,
        r#"rule "dear" { match { project "/srv/billing" }; keep "forever" }"#,
    ] {
        for (line, is_free) in [
            (r#"{"cwd":"/srv/billing","message":{"con"#, false),
            (r#"{"cwd":"/srv/bil"#, false),
            (r#"{"cwd":"/srv/bil{"type":"user"}"#, false),
            (r#"{"entrypoint":"claude-desktop","mess"#, false),
            (r#"{"cwd":"/srv/other","entrypoint":"cli","message":{"con"#, true),
        ] {
            assert_eq!(goes(Kind::ClaudeCode, rules, |text| text + line), is_free, "{rules} {line}");
        }
    }
}

#[test]
fn a_torn_first_prompt_makes_the_title_unknown() {
    let hold = r#"hold "h" reason="Audit" { match { title "Incident*" } }"#;
    let torn = r#"{"role":"user","blocks":[{"content":"Incid"#;

    assert!(!goes(Kind::Wave, hold, |text| format!("{torn}\n{text}")));
    assert!(goes(Kind::Wave, hold, |text| text + torn));
}

#[test]
fn a_turn_that_breaks_off_in_its_directory_may_have_been_anywhere() {
    let hold = r#"hold "h" reason="Audit" { match { project "/srv/billing" } }"#;
    let turn = r#"{"type":"turn_context","payload":{"cwd":"/srv/"#;

    assert!(!goes(Kind::Codex, hold, |text| text + turn + "bil"));
    assert!(goes(Kind::Codex, hold, |text| text + turn + r#"other","mod"#));
}
