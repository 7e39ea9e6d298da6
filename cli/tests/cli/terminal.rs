//! What every command has in common: help, colour, width, pipes, and the report's layout.

use std::process::Stdio;

use retain_synth::{Spec, Store, Wave};

use crate::world::{NOW, World, snapshot, words};

const COMMANDS: [&str; 14] = [
    "demo",
    "status",
    "init",
    "apply",
    "restore",
    "unarchive",
    "trash list",
    "trash purge",
    "log",
    "prune",
    "rm",
    "optimize",
    "completions",
    "man",
];

#[test]
fn help() {
    let world = World::new();
    let help =
        |command: &str| format!("$ retain {command} -h\n{}", world.run(&format!("{command} -h")).exits(0).stdout);
    snapshot("help", &world.run("--help").exits(0).stdout);
    snapshot("help-core", &COMMANDS.map(help).join("\n"));
    assert!(COMMANDS.map(help).iter().all(|help| help.contains("--format") && help.contains("--now")));
}

#[test]
fn a_mistyped_command_line_is_a_usage_error() {
    let world = World::new();
    world.run("aply policy.kdl").exits(2).complains("'apply'");
    world.run("status --now yesterday").exits(2).complains("write it like \"2027-06-30\"");
    world.run("status --format yaml").exits(2).complains("table, json");
    world.run("status --store zuno --policy policy.kdl").exits(2);
}

#[test]
fn the_preview_of_the_shipped_policy() {
    let world = World::demo();
    let before = world.tree();
    world.run("plan prod.kdl").exits(0).snapshot("plan-prod");
    assert_eq!(world.tree(), before);
}

#[test]
fn a_preview_with_holds_archives_budgets_and_notes() {
    let world = World::demo();
    let policy = r#"
        store "hermes"
        store "elsewhere" kind="wave" path="nowhere/*"
        hold "case-1142" reason="Legal request" until="2030-06-30" { match { project "~/work/billing" } }
        hold "typo" reason="Audit" { match { title "nothing" } }
        rule "cron" { match { source "cron" }; delete over="2KB" }
        rule "rest" { archive after="30d"; trash after="200d" }
    "#;
    world.write("policy.kdl", policy);
    world.run("plan policy.kdl").exits(0).snapshot("plan-holds");
}

#[test]
fn with_nothing_due_it_says_when_something_is() {
    let world = World::new();
    world.zuno([Spec::new("young").days(10)]);
    world.policy("zuno", r#"trash after="90d""#);
    world.run("plan policy.kdl").exits(0).snapshot("plan-nothing-due");
}

#[test]
fn two_hundred_stores_fit_a_screen() {
    let world = World::new();
    for user in 0..200 {
        let mut wave = Wave::create(&world.root.join(format!("users/u{user:03}")), NOW).unwrap();
        for days in [100, 20] {
            drop(wave.add(Spec::new(format!("{user}-{days}")).days(days)).unwrap());
        }
    }
    let policy = r#"store "team" kind="wave" path="users/*/.wave"; rule "old" { trash after="90d" }"#;
    world.write("policy.kdl", policy);
    world.run("plan policy.kdl").exits(0).snapshot("plan-many-stores");
    let status = world.run("status --policy policy.kdl").exits(0).prints("400 sessions");
    assert!(status.stdout.lines().count() < 30, "{}", status.stdout);
}

#[test]
fn hostile_text_stays_text_and_within_the_width() {
    let world = World::new();
    let title = format!("Zebra\x1b[2J\x1b]0;owned\x07\r\nDone: \u{9b}31m\u{202e}{}", "長い".repeat(500));
    world.zuno([Spec::new("x").title(&title).project("a\x1b[5mb").source(&title[..20]).days(100)]);
    world.policy("zuno", r#"trash after="90d""#);
    let lines = ["plan policy.kdl", "status", "apply policy.kdl --yes", "trash list", "restore --all --yes", "log"];
    for line in lines {
        let shown = world.at_terminal(line, &[("NO_COLOR", "1")]).typed("", &world).exits(0).stdout;
        assert!(!shown.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{shown:?}");
        assert!(shown.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 80), "{shown}");
    }
}

#[test]
fn only_a_terminal_gets_colour() {
    let world = World::new();
    world.zuno([Spec::new("old").days(100)]);
    world.policy("zuno", r#"trash after="90d""#);
    world.write("wrong.kdl", "store \"zuno\"\nrule \"r\" { trash after=90d }");
    for line in ["plan policy.kdl", "plan wrong.kdl", "plan missing.kdl"] {
        let shown = |variables| world.at_terminal(line, variables).typed("", &world).stdout;
        // The progress line moves the cursor whatever the colours.
        let has_colour = |text: String| text.contains("\x1b[0m");
        assert!(has_colour(shown(&[("TERM", "xterm")])), "{line}");
        assert!(!has_colour(shown(&[("TERM", "xterm"), ("NO_COLOR", "1")])), "{line}");
        let piped = world.finish(world.command(&words(line)).env("TERM", "xterm"));
        assert!(!piped.stdout.contains('\x1b') && !piped.stderr.contains('\x1b'), "{line}");
    }
}

#[test]
fn a_diagnostic_keeps_file_and_line_together_at_any_width() {
    let world = World::new();
    let name = format!("{}/policy.kdl", "a long-folder ".repeat(12));
    for padding in [0, 100_000] {
        world.write(&name, format!("store \"zuno\"\nrule \"r\" {{ trash after=90d }} // {}", "x".repeat(padding)));
        let outcome = world.finish(world.command(&["plan", &name]).env("COLUMNS", "20")).exits(1);
        assert!(outcome.stderr.contains(&format!("{name}:2:")), "{}", outcome.stderr);
    }
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let world = World::demo();
    for line in ["plan prod.kdl", "plan prod.kdl --format json", "status", "man", "completions zsh"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(world.finish(world.command(&words(line)).stdout(Stdio::from(writer))).exits(0).stderr, "");
    }
}

#[test]
fn with_no_screen_a_warning_is_one_line() {
    let world = World::new();
    world.wave([Spec::new("young").days(20)]);
    world.policy("wave", r#"trash after="1y""#);
    let plan = world.finish(world.command(&["plan", "policy.kdl"]).env_remove("COLUMNS")).exits(0).stdout;
    assert!(plan.lines().any(|line| line.contains("warning:") && line.contains("settings.json")), "{plan}");
}

#[test]
fn a_cleanup_that_is_years_off_is_no_warning() {
    let world = World::new();
    let claude = world.claude_code([Spec::new("young").days(20)]);
    world.policy("claude-code", r#"keep "forever""#);
    for (days, warns) in [(365, true), (3650, false)] {
        claude.cleanup_period(days).unwrap();
        assert_eq!(world.run("plan policy.kdl").exits(0).stdout.contains("cleanupPeriodDays"), warns);
    }
}

#[test]
fn settings_that_give_no_window_are_named() {
    let world = World::new();
    world.wave([Spec::new("old").days(100)]);
    world.hermes([Spec::new("old").days(100)]);
    for (kind, file, text, cause) in [
        (
            "wave",
            "settings.json",
            r#"{"cleanupPeriodDays": 60,}"#,
            "cannot read `~/.wave/settings.json`: trailing comma",
        ),
        ("wave", "settings.json", r#"{"cleanupPeriodDays": "60"}"#, "settings.json` is not a number of days"),
        ("wave", "settings.json", r#"{"cleanupPeriodDays": 60, "hooks": 1}"#, "that Wave finds invalid"),
        ("hermes", "config.yaml", "sessions:\n\tretention_days: 60", "cannot read `~/.hermes/config.yaml`"),
        ("hermes", "config.yaml", "sessions:\n  retention_days:", "`sessions.retention_days` in"),
    ] {
        world.policy(kind, r#"delete after="native""#);
        world.write(&format!("home/.{kind}/{file}"), text);
        world.run("plan policy.kdl").exits(0).prints(cause).prints("nothing to do");
    }
}

#[test]
fn a_plan_says_how_long_the_trash_keeps_things_and_a_receipt_what_was_erased() {
    let world = World::new();
    world.wave([Spec::new("old").days(100).messages(4000)]);
    for (action, line, total) in [
        (r#"trash after="90d" grace="2w""#, "restorable for 14 days", "the trash is emptied in 14 days."),
        (r#"trash after="90d" grace="forever""#, "restorable forever", "the trash is never emptied."),
    ] {
        world.policy("wave", action);
        world.run("plan policy.kdl").exits(0).prints(line).prints(total);
    }
    world.policy("wave", r#"delete after="90d" erase=#true"#);
    let run = world.json("apply policy.kdl --yes");
    assert_eq!(run["stores"][0]["sessions"][0]["erase"], true);
    world.run(&format!("log {}", run["run"].as_str().unwrap())).exits(0).prints("with every trace erased");
}

#[test]
fn overdue_sessions_come_with_their_cause_and_the_way_on() {
    let world = World::new();
    world.hermes([Spec::new("a").open().days(100), Spec::new("b").open().days(100), Spec::new("c").pinned().days(100)]);
    world.policy("hermes", r#"trash after="90d""#);
    let overdue =
        r#"Kept although old enough: 2 not ended (`include "open"` in a rule removes those too) and 1 pinned."#;
    world.run("plan policy.kdl").exits(0).prints(overdue).prints("lists their ids, and `retain explain`");
    world.run("apply policy.kdl --yes").exits(0).prints(overdue);
    world.run("explain policy.kdl a").exits(0).prints(r#"`include "open"` in the rule would override this protection"#);
}

#[test]
fn the_error_of_a_store_is_on_the_screen_once() {
    let world = World::new();
    world.write("home/.hermes/state.db", "not a database, and long enough to be looked at");
    world.policy("hermes", r#"trash after="90d""#);
    for line in ["plan policy.kdl", "apply policy.kdl --yes", "status"] {
        let shown = world.at_terminal(line, &[]).typed("", &world).exits(1).stdout;
        assert_eq!(shown.matches("the database is damaged").count(), 1, "{shown}");
    }
}
