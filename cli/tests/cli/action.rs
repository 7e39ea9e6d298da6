//! The scripts of `action.yml`, run as a runner runs them.

use std::path::Path;

use retain_synth::Spec;

use crate::world::{Outcome, World};

const POLICY: &str = r#"store "zuno"

hold "case" reason="Legal" until="2999-01-01" {
    match { kind "zuno" }
}

rule "old" {
    trash after="90d"
}
"#;

/// Runs the step of this name on the folder `policies`, with `strict` as its flag.
fn step(world: &World, name: &str, strict: &str) -> Outcome {
    let (_, from_step) = include_str!("../../../action.yml").split_once(&format!("- name: {name}\n")).unwrap();
    let lines = from_step.split_once("run: |\n").unwrap().1.lines().map_while(|line| line.strip_prefix("        "));
    let script = lines.collect::<Vec<_>>().join("\n");
    let folder = Path::new(env!("CARGO_BIN_EXE_retain")).parent().unwrap();
    let mut bash = world.program("bash");
    bash.env("PATH", format!("{}:/usr/bin:/bin", folder.display())).env("RUNNER_TEMP", &world.root);
    bash.envs([("GITHUB_OUTPUT", "output"), ("GITHUB_STEP_SUMMARY", "summary"), ("STRICT", strict)]);
    bash.envs([("POLICIES", "policies"), ("FIXTURE", "f.json"), ("BASE", "HEAD")]);
    world.finish(bash.args(["-eo", "pipefail", "-c", &script]))
}

#[test]
fn a_renamed_policy_is_compared_with_its_old_self() {
    let world = World::new();
    world.zuno([Spec::new("old").days(100)]);
    world.run("capture --out f.json").exits(0);
    world.write("policies/a.kdl", POLICY);
    let git = |line: &str| world.finish(world.program("git").args(line.split(' '))).exits(0);
    for line in ["init -q", "add policies", "-c user.name=t -c user.email=t@example.com commit -qm first"] {
        git(line);
    }
    git("mv policies/a.kdl policies/b.kdl");
    let compare = || step(&world, "Compare", "--fail-if-removes-more");
    compare().exits(0).prints("From `HEAD:policies/a.kdl` to `policies/b.kdl`");
    world.write("policies/b.kdl", POLICY.replace("case", "other"));
    compare().exits(1).prints("Hold dropped");
    git("rm -qf policies/b.kdl");
    compare().exits(1).prints("Hold dropped");
}

#[test]
fn an_ended_hold_and_a_policy_without_tests_pass_but_other_findings_do_not() {
    let world = World::new();
    world.write("policies/a.kdl", POLICY.replace("2999", "2001"));
    let check = || step(&world, "Check", "--deny-warnings");
    check().exits(0).prints("expired-hold").prints("No policy has tests");

    world.write("policies/b.kdl", POLICY.replace("trash after=\"90d\"", "delete after=\"1d\""));
    check().exits(1).prints("short-window");
    world.write("policies/b.kdl", POLICY);
    let test = r#"now "2026-01-01"; test "t" { store "zuno" { session "s" age="1d" }; expect "trash" "s" }"#;
    world.write("policies/b.test.kdl", test);
    check().exits(1).prints("FAILED");
}
