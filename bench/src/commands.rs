//! The commands that read a store or a policy, in every output format, on a small home and a large one.

use crate::case::{APPLY, Case, Job, Side, line};
use crate::fixture::{Fixture, KNOWN_SESSION};

const POLICY: &str = r#"store "zuno"
store "hermes"
store "wave"
store "opencode" trim="1h"
store "claude-code"
store "codex"

rule "expire" {
    keep last=3 per="project"
    archive after="30d"
    trash after="90d"
}
"#;

const TEXT: &[&str] = &["table", "json"];
const PAGES: &[&str] = &["table", "json", "markdown", "html"];

/// A row's name, its arguments, its formats, its job, and whether the policy is applied first.
const COMMANDS: &[(&str, &str, &[&str], Job, bool)] = &[
    ("status", "status", TEXT, Job::Read, false),
    ("init", "init", TEXT, Job::Write, false),
    ("plan", "plan policy.kdl", PAGES, Job::Read, false),
    ("save-plan", "plan policy.kdl --out plan.json", TEXT, Job::Read, false),
    ("explain", "explain policy.kdl ID", TEXT, Job::Read, false),
    ("ls", "ls", TEXT, Job::Read, false),
    ("show", "show ID", &["table", "json", "markdown"], Job::Read, false),
    ("search", "search deadlock", TEXT, Job::Read, false),
    ("export", "export ID --out exported", TEXT, Job::Write, false),
    ("lint", "lint policy.kdl", &["table", "json", "sarif", "github"], Job::Read, false),
    ("fmt", "fmt --check policy.kdl", TEXT, Job::Read, false),
    ("diff", "diff policy.kdl stricter.kdl", PAGES, Job::Read, false),
    ("capture", "capture", TEXT, Job::Read, false),
    ("advise", "advise", TEXT, Job::Read, false),
    ("prune", "prune --store hermes --all-projects --older-than 90", TEXT, Job::Read, false),
    ("rm", "rm ID --store hermes --yes", TEXT, Job::Write, false),
    ("optimize", "optimize --yes", TEXT, Job::Write, false),
    ("apply", "apply policy.kdl --yes --over-limit", TEXT, Job::Write, false),
    ("log", "log", TEXT, Job::Read, true),
    ("trash-list", "trash list", TEXT, Job::Read, true),
    ("trash-purge", "trash purge --all --yes", TEXT, Job::Write, true),
    ("restore", "restore --all --yes", TEXT, Job::Write, true),
];

pub(crate) fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (size, fixture) in [("small", Fixture::Demo), ("large", Fixture::Everything(5_000))] {
        for &(name, arguments, formats, job, applied) in COMMANDS {
            for format in formats {
                let command = format!("retain {} --format {format}", arguments.replace("ID", KNOWN_SESSION));
                let setup = applied.then(|| line(APPLY)).into_iter().collect();
                let side = Side { setup, ..Side::new(fixture, POLICY, &command) };
                cases.push(Case::new(&format!("{size}/{name}-{format}"), job, side));
            }
        }
    }
    cases
}
