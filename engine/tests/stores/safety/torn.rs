//! A torn line keeps what it may have said, and no more.

use std::fs;

use retain_synth::Spec;

use crate::support::{Check, DELETE, Kind, for_each_kind};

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

#[test]
fn torn_lines_make_the_count_of_messages_unknown() {
    let rules = r#"rule "long" { when "session.messages > 5"; keep "forever" }"#;
    for kind in [Kind::ClaudeCode, Kind::Wave] {
        assert!(goes(kind, rules, |text| text + "\n"));
        assert!(!goes(kind, rules, |text| text + "\0\0\0\0\n"), "{kind:?}");
    }
}

#[test]
fn a_torn_line_still_counts_for_its_branch_and_for_the_first_directory() {
    let hold = r#"hold "h" reason="Audit" { match { branch "release" } }"#;
    assert!(!goes(Kind::ClaudeCode, hold, |text| text + r#"{"gitBranch":"release","type":"user""#));

    let rule = r#"rule "dear" { match { project "/srv/billing" }; delete after="900d" }"#;
    assert!(!goes(Kind::ClaudeCode, rule, |text| format!("{}\n{text}", r#"{"cwd":"/srv/billing","mess"#)));
}

#[test]
fn zeros_or_a_turn_that_breaks_off_early_may_have_named_any_directory() {
    let hold = r#"hold "h" reason="Audit" { match { project "/srv/billing" } }"#;
    for rest in ["\0\0\0\n", r#"{"type":"turn_context","payload":{"c"#] {
        assert!(!goes(Kind::Codex, hold, |text| text + rest), "{rest}");
    }
}

#[test]
fn a_line_that_is_too_long_to_read_may_have_had_the_title() {
    let hold = r#"hold "h" reason="Audit" { match { title "Incident*" } }"#;
    let long = format!(r#"{{"type":"user","padding":"{}"}}"#, "x".repeat(17 << 20));

    assert!(goes(Kind::QwenCode, hold, |text| text));
    assert!(!goes(Kind::QwenCode, hold, |text| format!("{long}\n{text}")));
}

fn a_torn_last_turn_costs_no_place_among_the_newest(kind: Kind) {
    for torn in ["{\"timestamp\":\"20", "\0\0\0", "{\"time\n{\"type\":\"note\"}\n", "{\"timestamp\":[1]}\n"] {
        let (world, mut sample) = kind.empty();
        let [resumed, _] =
            [("resumed", 300), ("other", 200)].map(|(name, days)| sample.add(Spec::new(name).days(days)));
        let path = sample.transcript(&resumed).unwrap();
        world.put(&path, fs::read_to_string(&path).unwrap() + torn, 100).unwrap();
        let plan = world.plan(r#"rule "old" { keep last=1 per="store"; delete after="90d" }"#);
        assert_eq!(plan.gone(), [""; 0], "{torn:?}");
    }
}
for_each_kind!(a_torn_last_turn_costs_no_place_among_the_newest: claude_code ClaudeCode, codex Codex, wave Wave, pi Pi,
    gemini_cli GeminiCli, qwen_code QwenCode, copilot_cli CopilotCli);
