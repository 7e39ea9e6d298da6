//! Retain against itself: the cost of the trash, start-up, growth, and inputs of extreme size or shape.

use crate::case::{APPLY, Case, Goal, Job, Side, line, policy};
use crate::fixture::{Fixture, ZUNO_DB};
use crate::peers::{THREE_QUARTERS, delete};

const PLAN: &str = "retain plan policy.kdl";
const FLAT_MEMORY: Goal = Goal::Megabytes(200);

const RULE: &str = r#"rule "rN" { match { project "/srv/clients/N/*" }; delete after="90d" }"#;
const HOLD: &str = r#"hold "hN" { match { id "ses_N" } }"#;
const WHEN_RULE: &str =
    r##"rule "rN" { when #"session.project.ends_with("/N") && session.cost < 1"#; delete after="90d" }"##;
const WHEN_HOLD: &str = r#"hold "hN" { when "session.tokens == 9N" }"#;

/// So many lines, each with a number of its own for `N`.
fn numbered(count: usize, line: &str) -> String {
    (0..count).map(|number| line.replace('N', &format!("{number:05}")) + "\n").collect()
}

pub(crate) fn cases() -> Vec<Case> {
    let trash =
        |fixture, store| Side::new(fixture, &policy(store, &format!("trash after=\"{THREE_QUARTERS}d\"")), APPLY);
    let quick = |name, command| {
        let side = Side::new(Fixture::Demo, &policy("hermes", "delete after=\"10y\""), command);
        Case::new(name, Job::Read, side).goal(Goal::Seconds(0.02))
    };
    let million = |name, rule| {
        let side = Side::new(Fixture::Bare(1_000_000), &policy("zuno", rule), PLAN);
        Case::new(name, Job::Read, side).goal(Goal::Seconds(5.0)).goal(Goal::Megabytes(1_000))
    };
    let tenfold = |name, store, fixture: fn(usize) -> Fixture, count| {
        let [small, large] = [count, count * 10].map(|count| delete(fixture(count), store, THREE_QUARTERS));
        Case { peer: Some(small), ..Case::new(name, Job::Remove, large) }.goal(Goal::Within(12.0))
    };

    let mut delete_and_compress = delete(Fixture::Zuno(3_000), "zuno", THREE_QUARTERS);
    delete_and_compress.timed.insert(0, line(&format!("bench compress {ZUNO_DB} 0.75")));
    let trash_cost = Case::new("limit/trash", Job::Shrink, trash(Fixture::Zuno(3_000), "zuno"));

    let rule = "delete after=\"10y\"";
    let nothing_new = |name, fixture, store| {
        let side = Side {
            setup: vec![line(APPLY)],
            ..Side::new(fixture, &policy(&format!("{store} backup=#true"), rule), APPLY)
        };
        let plan = Side::new(fixture, &policy(store, rule), PLAN);
        Case { peer: Some(plan), ..Case::new(name, Job::Write, side) }.goal(Goal::Within(1.5))
    };

    let restore = |fixture, store, what: &str| Side {
        setup: vec![line(APPLY)],
        timed: vec![line(&format!("retain restore {what} --yes"))],
        ..trash(fixture, store)
    };
    let undo = |name, fixture, store| {
        let restoring = Case::new(name, Job::Write, restore(fixture, store, "--all"));
        Case { peer: Some(trash(fixture, store)), ..restoring }.goal(Goal::Within(1.0))
    };
    let changing = |name, fixture, store, folder| {
        let side = Side { timed: vec![line(&format!("changing {folder} {APPLY}"))], ..trash(fixture, store) };
        Case::new(name, Job::Write, side).against([line(APPLY)]).goal(Goal::Within(2.0))
    };
    let crowded = |name, seconds, rule, hold| {
        let text = numbered(5_000, rule) + &numbered(2_000, hold) + "store zuno\n";
        Case::new(name, Job::Read, Side::new(Fixture::Bare(100_000), &text, PLAN)).goal(Goal::Seconds(seconds))
    };
    let recorded = Side::new(Fixture::Bare(10_000), &(numbered(8_000, HOLD) + "store zuno\n"), "retain status");
    let keep_project = |name, fixture, store| {
        let plain = policy(store, rule);
        let keeping = format!("rule \"keep\" {{ match {{ project \"**/shop\" }}; keep \"forever\" }}\n{plain}");
        let peer = Some(Side::new(fixture, &plain, PLAN));
        Case { peer, ..Case::new(name, Job::Read, Side::new(fixture, &keeping, PLAN)) }
    };
    let transcripts = Side::new(Fixture::Stubs(1_000_000), &policy("wave", "delete after=\"90d\""), PLAN);

    vec![
        Case::new("limit/holds", Job::Read, Side { setup: vec![line(APPLY)], ..recorded }).goal(Goal::Seconds(1.0)),
        crowded("limit/rules-match", 3.0, RULE, HOLD),
        crowded("limit/rules-when", 20.0, WHEN_RULE, WHEN_HOLD),
        keep_project("limit/keep-claude-code", Fixture::ClaudeCode(3_000), "claude-code"),
        keep_project("limit/keep-codex", Fixture::Codex(3_000), "codex"),
        changing("limit/changing-wave", Fixture::Transcripts(30_000), "wave", ".wave/projects"),
        changing("limit/changing-codex", Fixture::Codex(3_000), "codex", ".codex/sessions"),
        undo("limit/restore-files", Fixture::Transcripts(30_000), "wave"),
        undo("limit/restore-rows", Fixture::Zuno(3_000), "zuno"),
        Case::new("limit/restore-member", Job::Write, restore(Fixture::Wide(40_000), "zuno", "ses_9"))
            .against([line("retain restore --all --yes")])
            .goal(Goal::Within(1.2)),
        Case::new("limit/restore-huge-row", Job::Write, restore(Fixture::HugeRow, "zuno", "--all")).goal(FLAT_MEMORY),
        Case::new("limit/million-files", Job::Read, transcripts).goal(Goal::Megabytes(1_000)),
        nothing_new("limit/backup-files", Fixture::Transcripts(30_000), "wave"),
        nothing_new("limit/backup-rows", Fixture::Zuno(3_000), "zuno"),
        Case { peer: Some(delete_and_compress), ..trash_cost }.goal(Goal::Within(2.0)),
        quick("limit/quick-apply", APPLY),
        quick("limit/quick-lint", "retain lint policy.kdl"),
        quick("limit/quick-advise", "retain advise"),
        tenfold("limit/tenfold-rows", "zuno", Fixture::Zuno, 300),
        tenfold("limit/tenfold-files", "wave", Fixture::Transcripts, 5_000),
        million("limit/million-plain", "delete after=\"90d\""),
        million("limit/million-rhai", "when \"session.cost < 0.05 && session.age > days(7)\"; delete after=\"90d\""),
        Case::new("limit/10gb", Job::Remove, trash(Fixture::OpenCode(8_400), "opencode")).goal(FLAT_MEMORY),
        Case::new("limit/status-10gb", Job::Read, Side::new(Fixture::OpenCode(8_400), "", "retain status"))
            .goal(Goal::Seconds(1.0)),
        Case::new("limit/huge-row", Job::Remove, trash(Fixture::HugeRow, "zuno")).goal(FLAT_MEMORY),
        Case::new("limit/huge-transcript", Job::Remove, trash(Fixture::HugeTranscript, "claude-code"))
            .goal(FLAT_MEMORY),
        Case::new("limit/family-deep", Job::Remove, trash(Fixture::Deep(100_000), "zuno")),
        Case::new("limit/family-wide", Job::Remove, trash(Fixture::Wide(100_000), "zuno")),
    ]
}
