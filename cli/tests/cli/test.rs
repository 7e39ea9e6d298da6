//! `retain test`

use retain_synth::Spec;

use crate::world::{PROJECT, World};

const POLICY: &str = r#"store "hermes"
hold "case" { match { project "/srv/legal" } }
rule "cron" { match { source "cron" }; delete after="7d" }
rule "rest" { trash after="90d" }
"#;
const TESTS: &str = r#"now "2026-01-01"
test "old <sessions> go" {
    store "hermes" {
        session "old" age="100d"
        session "new" age="10d"
    }
    expect "trash" "old" rule="rest" cause="expired"
}
"#;
const SNAPSHOT: &str = "snapshots/policies/team.txt";

fn tested() -> World {
    let world = World::new();
    world.write("policies/team.kdl", POLICY);
    world.write("policies/team.test.kdl", TESTS);
    world.run("test policies").exits(1).prints("does not exist; `--update` writes it");
    world.run("test policies --update").exits(0).prints(SNAPSHOT);
    world
}

#[test]
fn the_shipped_policies_pass() {
    let world = World::new();
    for line in ["test --deny-unreached", "lint --deny-warnings", "fmt --check"] {
        let arguments: Vec<_> = line.split(' ').chain(["policies"]).collect();
        world.finish(world.command(&arguments).current_dir(PROJECT)).exits(0);
    }
}

#[test]
fn a_changed_preview_fails_until_it_is_accepted() {
    let world = tested();
    world.write("policies/team.kdl", POLICY.replace("90d", "80d"));
    world.run("test policies").snapshot("test-stale-snapshot");
    world.run("test policies --update").exits(0);
    world.run("test policies").exits(0);
}

#[test]
fn update_cannot_accept_a_failed_expectation() {
    let world = tested();
    let saved = world.read(SNAPSHOT);
    world.write("policies/team.kdl", POLICY.replace("90d", "900d"));
    world.run("test policies --update --format junit").snapshot("test-junit");
    assert_eq!(world.read(SNAPSHOT), saved);
}

#[test]
fn neither_the_directory_nor_the_clock_nor_line_endings_matter() {
    let world = tested();
    world.write(SNAPSHOT, world.read(SNAPSHOT).replace('\n', "\r\n"));
    world.run("test policies/team.kdl --now 2031-01-01").exits(0);
    world.finish(world.command(&["test", "team.test.kdl"]).current_dir(world.root.join("policies"))).exits(0);
    world.finish(world.command(&["test", "../policies"]).current_dir(&world.home).env_remove("HOME")).exits(0);
}

#[test]
fn what_no_test_reaches_is_reported() {
    let world = tested();
    world.write("policies/other.kdl", POLICY);
    let result = world.json("test policies");
    assert_eq!(result["policies"][0]["unreached_rules"], serde_json::json!(["cron"]));
    assert_eq!(result["policies"][0]["unreached_holds"], serde_json::json!(["case"]));
    assert_eq!(result["untested"][0], "policies/other.kdl");
    world.run("test policies --deny-unreached").exits(1).prints("2 failures");
    world.run("test policies/other.kdl").exits(1).complains("there is no test");
}

#[test]
fn a_test_that_cannot_mean_what_it_says_fails() {
    let world = tested();
    for (from, to, complaint) in [
        ("\"trash\" \"old\"", "\"trash\" \"odl\"", "team.test.kdl:7: there is no session `odl`"),
        ("store \"hermes\"", "store \"zuno\"", "the policy has no store `zuno`"),
        ("age=\"10d\"", "age=\"10d\" shared=#true", "no session of a `hermes` store has `shared`"),
        ("cause=\"expired\"", "cause=\"over-budget\"", "`old` should be"),
        ("rule=\"rest\"", "rule=\"cron\"", "`old` should be"),
    ] {
        world.write("policies/team.test.kdl", TESTS.replace(from, to));
        world.run("test policies --update").exits(1).prints(complaint);
    }
    for (from, to, complaint) in [
        ("now \"2026-01-01\"", "", "this test has no clock"),
        (" age=\"10d\"", "", "needs `age=` or `updated=`"),
        ("age=\"10d\"", "age=\"10d\" updated=\"2025-01-01\"", "say the same"),
        ("session \"new\"", "session \"old\"", "already has a session with this id"),
        ("age=\"10d\"", "age=\"10d\" pined=#true", "did you mean `pinned`?"),
        ("expired", "stale", "`stale` is not a cause"),
        (TESTS, "", "this file has no test"),
    ] {
        world.write("policies/team.test.kdl", TESTS.replace(from, to));
        world.run("test policies").exits(1).complains(complaint);
    }
}

#[test]
fn a_captured_fixture_supplies_sessions_and_a_clock() {
    let world = tested();
    world.hermes([Spec::new("job").days(8).source("cron")]);
    world.run("capture --out policies/real.json").exits(0);
    let tests = "test \"real\" {\n    fixture \"real.json\"\n    expect \"delete\" \"session-1\"\n}\n";
    world.write("policies/team.test.kdl", tests);
    world.run("test policies --update").exits(0).prints("`retain capture --reveal project` keeps it");

    world.write("policies/team.kdl", "store \"zuno\"\n");
    world.run("test policies").exits(1).prints("the fixture has no session in any of the policy's stores");
}

#[test]
fn tests_without_their_policy_are_named() {
    let world = tested();
    world.write("policies/renamed.test.kdl", "");
    world.run("test policies").exits(1).complains("rename the two together");
}
