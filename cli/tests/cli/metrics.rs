use std::fs;
use std::os::unix::fs::PermissionsExt;

use retain_synth::Spec;

use crate::world::World;

/// The value of the one sample of `name` whose labels have `label`.
fn sample(world: &World, name: &str, label: &str) -> Option<u64> {
    let text = world.read("out/m.prom");
    let mut lines = text.lines().filter(|line| line.starts_with(&format!("retain_{name}{{")) && line.contains(label));
    let value = lines.next().map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap());
    assert_eq!(lines.next(), None);
    value
}

fn world() -> World {
    let world = World::new();
    world.zuno([Spec::new("old").days(100), Spec::new("shared").days(100).shared(), Spec::new("young")]);
    world.policy("zuno", r#"delete after="90d""#);
    world
}

#[test]
fn a_plan_counts_sessions_and_bytes_for_any_reader() {
    let world = world();
    world.run("plan policy.kdl --check --metrics out/m.prom").exits(4);
    let sessions =
        ["keep", "trash", "delete"].map(|action| sample(&world, "sessions", &format!("action=\"{action}\"")));
    assert_eq!((sessions, sample(&world, "protected_sessions", "")), ([Some(2), Some(0), Some(1)], Some(1)));
    assert_eq!(world.json("status")["stores"][0]["bytes"], sample(&world, "store_bytes", "").unwrap());
    assert_eq!(sample(&world, "last_success_timestamp_seconds", "apply"), None);
    assert_eq!(fs::metadata(world.root.join("out/m.prom")).unwrap().permissions().mode() & 0o777, 0o644);
    assert_eq!(fs::read_dir(world.root.join("out")).unwrap().count(), 1);
}

#[test]
fn the_last_success_outlives_refusals_failures_and_plans() {
    let world = world();
    let last_success = || sample(&world, "last_success_timestamp_seconds", "apply").unwrap();
    world.run("apply policy.kdl --metrics out/m.prom").exits(3);
    assert_eq!((sample(&world, "last_run_exit_code", ""), last_success()), (Some(3), 0));
    world.run("apply policy.kdl --yes --metrics out/m.prom").exits(0);
    assert_eq!(Some(last_success()), sample(&world, "last_run_timestamp_seconds", ""));

    world.write("out/m.prom", world.read("out/m.prom").replace(&last_success().to_string(), "1234"));
    world.run("plan policy.kdl --metrics out/m.prom").exits(0);
    world.run("apply absent.kdl --yes --metrics out/m.prom").exits(1);
    assert_eq!((sample(&world, "last_run_exit_code", ""), last_success()), (Some(1), 1234));

    world.write("home/.local/share/zuno/zuno.db", "no database, and long enough for a header to be missed");
    world.run("apply policy.kdl --yes --metrics out/m.prom").exits(1);
    assert_eq!(
        (sample(&world, "store_failed", ""), sample(&world, "sessions", ""), last_success()),
        (Some(1), None, 1234)
    );
}

#[test]
fn a_path_stays_a_label() {
    let world = world();
    fs::rename(world.home.join(".local/share/zuno"), world.root.join("a\"b\\c\nd")).unwrap();
    world.write("policy.kdl", r#"store "zuno" path="a*d""#);
    world.run("plan policy.kdl --metrics out/m.prom").exits(0);
    assert_eq!(sample(&world, "store_failed", r#"/a\"b\\c\nd/zuno.db"}"#), Some(0));
}

#[test]
fn a_file_that_cannot_be_written_does_not_hide_the_run() {
    let done = world().run("apply policy.kdl --yes --metrics home --format json").exits(0);
    assert_eq!(done.complains("cannot write `home`: it is not a regular file").json()["totals"]["deleted"], 1);
}

#[test]
fn the_deployed_policies_compile() {
    let (world, deploy) = (World::new(), format!("{}/deploy", crate::world::PROJECT));
    let manifest = fs::read_to_string(format!("{deploy}/cronjob.yaml")).unwrap();
    world.write("pod.kdl", manifest.split_once("policy.kdl: |").unwrap().1.split_once("---").unwrap().0);
    for (policy, rules) in [("pod.kdl", 1), (&format!("{deploy}/policy.kdl"), 2)] {
        let text = fs::read_to_string(world.root.join(policy)).unwrap();
        let source = retain_engine::syntax::Source::new(policy, text);
        assert_eq!(retain_engine::policy::compile(&source, retain_engine::kinds()).unwrap().rules.len(), rules);
    }
}

#[test]
fn the_exit_code_is_the_commands_own() {
    let world = world();
    for (flags, code, has_succeeded) in [("--out home", 1, false), ("--out x.html", 2, false), ("--check", 4, true)] {
        world.run(&format!("plan policy.kdl {flags} --metrics out/m.prom")).exits(code);
        assert_eq!(sample(&world, "last_run_exit_code", ""), Some(code as u64));
        assert_eq!(sample(&world, "last_success_timestamp_seconds", "plan") > Some(0), has_succeeded);
    }
}

#[test]
fn two_files_share_no_series() {
    let world = world();
    world.write("broken.kdl", "oops");
    let mut seen = std::collections::BTreeSet::new();
    for (policy, file) in [("policy.kdl", "a.prom"), ("broken.kdl", "b.prom"), ("policy.kdl", "c.prom")] {
        world.run(&format!("plan {policy} --metrics {file}"));
        for line in world.read(file).lines().filter(|line| !line.starts_with('#')) {
            assert!(line.contains(policy) && seen.insert(line.rsplit_once(' ').unwrap().0.to_owned()), "{line}");
        }
    }
}

#[test]
fn a_past_now_shows_in_the_metrics_and_the_log() {
    let world = world();
    world.run("apply policy.kdl --yes --metrics out/m.prom").exits(0);
    let started = sample(&world, "last_run_timestamp_seconds", "").unwrap();
    let now = crate::world::NOW.as_second().unsigned_abs();
    assert_eq!(sample(&world, "last_run_backdated_seconds", ""), Some(started - now));
    let run = world.json("log")["runs"][0]["run"].as_str().unwrap().to_owned();
    world.run("log").prints("as of 2026-01-01");
    world.run(&format!("log {run}")).prints("As of: 2026-01-01 00:00 UTC, set with `--now`");

    let mut at_the_clock = world.program(env!("CARGO_BIN_EXE_retain"));
    world.finish(at_the_clock.args(["apply", "policy.kdl", "--yes", "--metrics", "out/m.prom"])).exits(0);
    assert_eq!(sample(&world, "last_run_backdated_seconds", ""), Some(0));
    assert!(!world.run("log --last 1").exits(0).stdout.contains("as of"));
}
