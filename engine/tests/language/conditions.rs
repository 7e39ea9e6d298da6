//! What `match`, `unless` and `when` say about one session.

use retain_engine::decide::{Cause, decide};
use retain_engine::policy::escape_glob;
use retain_engine::session::{Fact, FactName, Session};
use retain_engine::syntax::quote;

use crate::support::{NOW, compile, inventory, session, verdicts};

/// Whether `condition` holds; `None` if that is unknown.
fn holds(condition: &str, session: Session) -> Option<bool> {
    let verdicts = verdicts(&format!("rule \"r\" {{ {condition}; keep \"forever\" }}"), &inventory([session]));
    Some(verdicts.sessions[0].cause).filter(|cause| *cause != Cause::Unknown).map(|cause| cause == Cause::Kept)
}

/// It has no `branch` and no `open`, and its `model` is unknown.
fn sample() -> Session {
    Session {
        title: Fact::Known(" Café \"Draft\" ".into()),
        source: Fact::Known("cron".into()),
        branch: Fact::NotApplicable,
        open: Fact::NotApplicable,
        tags: Fact::Known(["keep".into(), "q3".into()].into()),
        messages: Fact::Known(0),
        tokens: Fact::Known(7),
        cost: Fact::Known(0.5),
        ..session("s", 45)
    }
}

#[test]
fn text_globs() {
    for (glob, title, expected) in [
        ("fix*", "fix a/b\nand more", true),
        ("*bug.", "The bug.", true),
        ("caf?", "café", true),
        ("[éa-c]{x,y*}", "éyz", true),
        ("[!a]", "a", false),
        ("[[]wip]*", "[wip] x", true),
        ("a.c", "abc", false),
        ("fix", "Fix", false),
        ("fix", "fix/it", false),
        ("~/x", "~/x", true),
        (&escape_glob("a*[b]{c,d}?\\"), "a*[b]{c,d}?\\", true),
        (&escape_glob("a*"), "ab", false),
    ] {
        let session = Session { title: Fact::Known(title.into()), ..sample() };
        assert_eq!(holds(&format!("match {{ title {} }}", quote(glob)), session), Some(expected), "{glob}");
    }
}

#[test]
fn project_globs() {
    for (glob, project, expected) in [
        ("/srv/app", "/srv/app/sub/", true),
        ("/srv/app/", "/srv/app", true),
        ("/srv/app", "/srv/apple", false),
        ("/srv/bill*", "/srv/billing/api", true),
        ("/srv/*/api", "/srv/a/b/api", false),
        ("/srv/**/api", "/srv/a/b/api", true),
        ("/srv/**/api", "/srv/api", true),
        ("/srv/**", "/srv", true),
        ("/srv/*", "/srv/", false),
        ("/srv/app", "/srv//app", true),
        ("**/api", "/srv/api/x", true),
        ("**/api", "/srv/rapi", false),
        ("/", "/srv", true),
        ("~", "/home/me/x", true),
        ("~/w*", "/home/me/work", true),
        ("~/w*", "/home/you/work", false),
    ] {
        let session = Session { project: Fact::Known(project.into()), ..sample() };
        assert_eq!(holds(&format!("match {{ project {} }}", quote(glob)), session), Some(expected), "{glob} {project}");
    }
}

#[test]
fn a_tilde_with_no_home_is_unknown() {
    let policy = compile(r#"rule "r" { unless { project "~/work" }; delete after="1d" }"#);
    assert_eq!(decide(&policy, &[], &inventory([sample()]), NOW).sessions[0].cause, Cause::Unknown);
}

#[test]
fn lines_combine_in_three_values() {
    for (condition, expected) in [
        (r#"match { source "cli" "cron"; tags "q?"; store "agent"; id "s" }"#, Some(true)),
        (r#"match { source "cron"; pinned #true }"#, Some(false)),
        (r#"match { branch "*" }"#, Some(false)),
        (r#"match { open #false }"#, Some(false)),
        (r#"unless { branch "*" }"#, Some(true)),
        (r#"unless { source "cron"; tags "other" }"#, Some(true)),
        (r#"match { id "s"; unless { source "cron" } }"#, Some(false)),
        (r#"match { model "*" }"#, None),
        (r#"unless { model "*" }"#, None),
        (r#"match { model "*"; source "cli" }"#, Some(false)),
    ] {
        assert_eq!(holds(condition, sample()), expected, "{condition}");
    }
}

fn assert_when(expected: Option<bool>, expressions: &[&str]) {
    for expression in expressions {
        assert_eq!(holds(&format!("when {}", quote(expression)), sample()), expected, "{expression}");
    }
}

#[test]
fn expressions_compute() {
    assert_when(
        Some(true),
        &[
            "session.cost < 1 && session.tokens > 6.5 && session.tokens == 7.0 && -session.cost < 0",
            "session.age > days(44.5) && session.age == weeks(6) + hours(72) && session.age / months(1) == 1.5",
            "now - session.created < years(1) && session.updated < now - days(30)",
            r#"session.updated == date("2026-11-17")"#,
            "session.bytes < kib(1) && session.bytes * 10 == kb(1) && mib(5) < gb(1)",
            r#"session.title.to_lower().contains("café") && session.title.trim().ends_with("\"")"#,
            r#"session.title.trim().to_upper().starts_with("CAF") && session.title.len == 14"#,
            r#""keep" in session.tags && "k" !in session.tags && !session.tags.is_empty()"#,
            r#"session.source in ["cron", "tool"] && session.tokens in [1, 7] && session.tokens in 1..=7"#,
            "session.tokens % 2 == 1 && session.tokens / 2 == 3 && session.tokens.to_float() / 2 == 3.5",
            "max(session.cost, 1) == 1 && min(session.tokens, 9) == abs(-7) && session.cost > 1e-7",
            "session.pinned == false && !session.shared && session.cost in 0..1 && 1 !in 0..1",
            "if session.pinned { false } else if session.tokens > 1 { true } else { false }",
            "session.age > if session.subagent { days(90) } else { days(9) }",
            r#"session.kind + "/" + session.id == "agent/s" && session.cost in [0.5, 1]"#,
        ],
    );
}

#[test]
fn every_fact_can_be_named_in_an_expression() {
    for fact in FactName::ALL {
        let policy = compile(&format!("hold \"h\" {{ when \"session.{0} == session.{0}\" }}", fact.name()));
        assert!(policy.facts().contains(*fact));
    }
}

#[test]
fn a_comparison_with_an_absent_fact_is_false() {
    assert_when(
        Some(false),
        &[
            r#"session.branch == "main""#,
            r#"session.branch != "main""#,
            r#"session.branch.to_lower().contains("")"#,
            "session.branch.len() + 1 > 0",
            "session.open",
            "session.open == false",
        ],
    );
    assert_when(
        Some(true),
        &[r#"!(session.branch == "a")"#, "!session.open", r#"(session.branch ?? "none") == "none""#],
    );
}

#[test]
fn an_unknown_fact_or_a_failure_is_neither_true_nor_false() {
    assert_when(
        None,
        &[
            r#"session.model != "a""#,
            r#"!(session.model == "a")"#,
            r#"(session.model ?? "") == """#,
            "10 / session.messages > 1",
            "session.cost / session.messages < 1",
            "session.tokens * 9223372036854775807 > 0",
        ],
    );
    assert_when(
        Some(false),
        &[r#"session.cost > 1 && session.model == "a""#, "session.messages > 0 && 1 / session.messages > 0"],
    );
}

#[test]
fn a_line_takes_thousands_of_values() {
    let ids: Vec<_> = (0..5000).map(|index| format!("\"ses_{index}\"")).collect();
    let rule = format!("rule \"r\" {{ match {{ id {} }}; delete after=\"1d\" }}", ids.join(" "));
    let sessions = (0..10_000).map(|index| session(&format!("ses_{index}"), 9));
    assert_eq!(verdicts(&rule, &inventory(sessions)).rule_matches, [5000]);
}
