//! `retain apply`, and the gate that every change passes.

use std::process::Stdio;

use retain_synth::{Spec, Zuno};

use crate::world::{World, chosen, words};

fn old_and_young(body: &str) -> (World, Zuno) {
    let world = World::new();
    let zuno = world.zuno([Spec::new("old").title("Fix the cart").days(100).learning(), Spec::new("young").days(10)]);
    world.policy("zuno", body);
    (world, zuno)
}

fn deleting() -> (World, Zuno) {
    old_and_young(r#"delete after="90d""#)
}

#[test]
fn runs_the_shipped_policy_and_then_has_nothing_to_do() {
    let world = World::demo();
    world.run("apply prod.kdl --yes").exits(0).snapshot("apply-prod");
    let after = world.tree();
    world.run("apply prod.kdl").exits(0).prints("Done: nothing was changed");
    assert_eq!(world.tree(), after);
}

#[test]
fn a_pipe_cannot_confirm() {
    let (world, zuno) = deleting();
    world.run_with_input("apply policy.kdl", "yes\n").exits(3).snapshot("apply-no-terminal");
    assert_eq!(zuno.ids().unwrap().len(), 2);
}

#[test]
fn standard_input_is_never_read_without_a_terminal() {
    let (world, _) = deleting();
    world.write("input", "yes\n");
    for line in ["apply policy.kdl", "prune --older-than 90 --all-projects --delete", "apply policy.kdl --yes"] {
        // The file's offset is shared with the child, so a read would move it.
        let mut input = std::fs::File::open(world.root.join("input")).unwrap();
        let outcome = world.finish(world.command(&words(line)).stdin(input.try_clone().unwrap()));
        outcome.exits(if line.ends_with("--yes") { 0 } else { 3 });
        assert_eq!(std::io::Seek::stream_position(&mut input).unwrap(), 0, "{line}");
    }
}

#[test]
fn only_a_yes_at_the_prompt_goes_ahead() {
    let (world, zuno) = deleting();
    let answer = |keys| world.at_terminal("apply policy.kdl", &[]).prompted().typed(keys, &world);
    for keys in ["no\n", "\n", "yes please\n", "\x04"] {
        answer(keys).exits(3).prints("cancelled; nothing was changed");
    }
    assert_ne!(answer("\x03").code, Some(0));
    assert_eq!(zuno.ids().unwrap().len(), 2);
    answer(" YES \n").exits(0).snapshot("apply-at-the-prompt");
    assert_eq!(zuno.ids().unwrap(), ["ses_young"]);
}

#[test]
fn a_second_run_is_refused_and_a_preview_is_not() {
    let (world, zuno) = deleting();
    let first = world.at_terminal("apply policy.kdl", &[]).prompted();
    world.run("apply policy.kdl --yes").exits(3).complains("another run of retain");
    world.run("plan policy.kdl").exits(0);
    world.run("prune --older-than 90 --all-projects").exits(0);
    first.typed("y\n", &world).exits(0);
    assert_eq!(zuno.ids().unwrap(), ["ses_young"]);
}

#[test]
fn the_limit_needs_a_flag_or_a_person() {
    for by_flag in [true, false] {
        let world = World::new();
        let zuno = world.zuno((0..21).map(|n| Spec::new(format!("s{n}")).days(100).messages(0)));
        world.policy("zuno", r#"delete after="90d""#);
        world.run("plan policy.kdl").exits(0).prints("over the limit:").prints("`--yes --over-limit`");
        world.run("apply policy.kdl --yes").exits(3).complains("--over-limit");
        assert_eq!(zuno.ids().unwrap().len(), 21);
        if by_flag {
            world.run("apply policy.kdl --yes --over-limit").exits(0)
        } else {
            world.at_terminal("apply policy.kdl", &[]).prompted().typed("y\n", &world).prints("Careful:")
        };
        assert_eq!(zuno.ids().unwrap().len(), 0);
    }
}

#[test]
fn a_share_that_cannot_be_revoked_needs_force() {
    let world = World::new();
    let zuno = world.zuno([Spec::new("public").days(100).shared()]);
    world.policy("zuno", r#"include "shared"; delete after="90d""#);
    world.run("apply policy.kdl --yes").exits(3).complains("local rows were not deleted").complains("`--force`");
    world.run("apply policy.kdl --yes --force").exits(0).prints("the remote copy may survive");
    assert_eq!(zuno.ids().unwrap().len(), 0);
}

#[test]
fn a_forecast_changes_nothing() {
    let (world, _) = deleting();
    let before = world.tree();
    world.run("plan policy.kdl --now 2999-01-01 --out plan.json").exits(0).prints("It cannot be applied");
    world.run("apply plan.json --yes").exits(3).complains("forecast");
    let rm = "rm ses_old --keep-derived-experiences";
    for line in ["apply policy.kdl", "restore --all", "unarchive --all", "trash purge", "optimize", rm] {
        world.run(&format!("{line} --yes --now 2999-01-01")).exits(3).complains("forecast");
    }
    assert_eq!(world.tree(), before);
}

#[test]
fn a_policy_can_be_piped_in_and_the_way_back_still_works() {
    let (world, zuno) = old_and_young(r#"trash after="90d""#);
    let done = world.run_with_input("apply /dev/stdin --yes", &world.read("policy.kdl")).exits(0);
    assert_eq!(zuno.ids().unwrap(), ["ses_young"]);
    let way_back = done.stdout.lines().last().unwrap().trim().strip_prefix("retain ").unwrap();
    world.run(&format!("{way_back} --yes")).exits(0);
    assert_eq!(zuno.ids().unwrap().len(), 2);
}

#[test]
fn a_saved_plan_can_be_piped_in_and_outlives_its_policy() {
    let (world, _) = deleting();
    world.run("plan policy.kdl --out plan.json").exits(0).prints("retain apply plan.json");
    std::fs::remove_file(world.root.join("policy.kdl")).unwrap();
    let plan = format!("\u{feff}\r\n{}", world.read("plan.json"));
    let report = world.run_with_input("apply /dev/stdin --yes --format json", &plan).exits(0).json();
    assert_eq!(chosen(&report, "delete"), ["ses_old"]);
}

#[test]
fn a_file_that_is_neither_policy_nor_plan_is_explained() {
    let world = World::new();
    world.write("other.json", "{}");
    world.write("latin.kdl", b"// caf\xe9");
    world.run("apply other.json").exits(1).complains("no plan that `retain plan --out` saved");
    world.run("apply latin.kdl").exits(1).complains("save it as UTF-8");
    world.run("apply missing.kdl").exits(1).complains("cannot read `missing.kdl`").complains("`retain init` writes");
    world.run("apply home").exits(1).complains("cannot read `home`");
}

#[test]
fn a_damaged_store_is_reported_and_the_others_run() {
    let (world, zuno) = deleting();
    world.write("home/.hermes/state.db", "not a database, and long enough to be looked at");
    world.write("policy.kdl", format!("store \"hermes\"\n{}", world.read("policy.kdl")));
    world.run("plan policy.kdl --format json").exits(1).complains("state.db: the database is damaged");
    world.run("apply policy.kdl --yes").exits(1).snapshot("apply-damaged");
    assert_eq!(zuno.ids().unwrap(), ["ses_young"]);
}

#[test]
fn ctrl_c_takes_the_progress_line_off_the_screen() {
    let (world, zuno) = deleting();
    let agent = rusqlite::Connection::open(&zuno.db).unwrap();
    agent.execute_batch("BEGIN IMMEDIATE").unwrap();
    let waiting = world.at_terminal("apply policy.kdl --yes", &[("TERM", "xterm")]).showing("s)");
    let shown = waiting.typed("\x03", &world).stdout;
    assert!(shown.rsplit("s)").next().unwrap().contains("\x1b[K"), "{shown:?}");
    assert!(!shown.contains(&" ".repeat(30)), "padding would make the echo wrap: {shown:?}");
}

#[test]
fn an_interrupt_ends_the_run_with_a_report() {
    let (world, zuno) = deleting();
    let agent = rusqlite::Connection::open(&zuno.db).unwrap();
    agent.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut run = world.command(&words("apply policy.kdl --yes")).stdin(Stdio::null()).spawn().unwrap();
    // Once it has a journal, it is waiting for the agent's lock.
    while zuno.data.join(".retain/runs").read_dir().map_or(0, Iterator::count) == 0 {
        assert!(run.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    world.finish(world.program("sh").args(["-c", &format!("kill -INT {}", run.id())])).exits(0);
    world.outcome(run.wait_with_output().unwrap()).exits(1).prints("Stopped early").prints("same command again");
    drop(agent);
    assert_eq!(zuno.ids().unwrap().len(), 2);
    world.run("log").exits(0).prints("stopped early");
}

#[test]
fn a_hold_that_a_refused_run_has_recorded_is_announced_and_can_be_put_back() {
    let world = World::new();
    world.hermes([Spec::new("held").days(100), Spec::new("old").days(100)]);
    world.policy("hermes", r#"delete after="90d""#);
    let hold = r#"hold "case" reason="Audit" { match { id "held" } }"#;
    world.write("holding.kdl", world.read("policy.kdl") + hold);
    world.run("apply holding.kdl").exits(3).complains("the hold `case` is now recorded");
    world.run("apply policy.kdl --yes").exits(3).complains(hold);
}

#[test]
fn a_pending_erasure_shows_in_the_check_the_metrics_and_the_log() {
    let world = World::new();
    let hermes = world.hermes([Spec::new("old").days(100), Spec::new("new")]);
    let agent = rusqlite::Connection::open(&hermes.db).unwrap();
    agent.execute_batch("SELECT 1 FROM sessions WHERE 0").unwrap();
    world.policy("hermes", r#"delete after="90d" erase=#true"#);
    let is_pending = || {
        let metrics = world.read("retain.prom");
        metrics.lines().any(|line| line.starts_with("retain_erasure_pending{") && line.ends_with(" 1"))
    };
    world.run("apply policy.kdl --yes --metrics retain.prom").exits(0);
    assert!(is_pending());
    world.run("plan policy.kdl --check").exits(4);
    world.run("log").prints("erasure not finished");

    drop(agent);
    world.run("apply policy.kdl --yes --metrics retain.prom").exits(0);
    assert!(!is_pending());
    world.run("plan policy.kdl --check").exits(0);
}
