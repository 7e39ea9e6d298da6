//! Retain against itself: the cost of the trash, start-up, growth, and inputs of extreme size or shape.

use crate::case::{APPLY, Case, Goal, Job, Side, line, policy};
use crate::fixture::{Fixture, ZUNO_DB};
use crate::peers::{THREE_QUARTERS, delete};

const PLAN: &str = "retain plan policy.kdl";
const FLAT_MEMORY: Goal = Goal::Megabytes(200);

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

    vec![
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
