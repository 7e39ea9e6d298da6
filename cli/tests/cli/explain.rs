//! `retain explain`

use retain_synth::{Spec, Store};

use crate::world::World;

const POLICY: &str = r#"store "zuno"
hold "case" { match { project "/srv/legal" } }
rule "titled" { match { title "keep*" }; keep "forever" }
rule "rest" { include "shared"; archive after="30d"; trash after="90d" }
"#;

fn family() -> World {
    let world = World::new();
    let root = Spec::new("root").days(25).title("Fix \x1b[2Jthe cart").shared();
    world.zuno([root, Spec::new("root-helper").days(20).parent("ses_root"), Spec::new("rival")]);
    world.write("policy.kdl", POLICY);
    world
}

#[test]
fn shows_dates_rules_holds_protections_and_family() {
    family().run("explain policy.kdl ses_root").prints("archive: after 2026-01-11").snapshot("explain");
}

#[test]
fn an_id_can_be_cut_short_while_it_is_the_only_one() {
    let world = family();
    let found = &world.json("explain policy.kdl ses_root-")["sessions"][0];
    assert_eq!((&found["id"], &found["judged_as"]), (&"ses_root-helper".into(), &"ses_root".into()));
    assert_eq!(found["coming"][1]["at"], "2026-03-12T00:00:00Z");
    world.run("explain policy.kdl ses_r").exits(1).complains("several ids begin with `ses_r`");
    world.run("explain policy.kdl nope").exits(1).complains("there is no session `nope`");
}

#[test]
fn swapped_arguments_are_put_in_order() {
    family().run("explain ses_root policy.kdl").exits(2).complains("`retain explain policy.kdl ses_root`");
}

#[test]
fn a_session_in_the_trash_is_said_to_be_there() {
    let world = World::new();
    world.zuno([Spec::new("old").days(100), Spec::new("older-looking"), Spec::new("stale").days(100)]);
    world.policy("zuno", r#"trash after="90d""#);
    world.run("apply policy.kdl --yes").exits(0);
    world.run("explain policy.kdl ses_st").exits(1).complains("`ses_stale` is in the trash");
    world.run("explain policy.kdl ses_old").exits(1).complains("retain restore ses_old --policy policy.kdl");
}

#[test]
fn it_says_what_may_come_before_the_dates() {
    let world = World::new();
    let mut wave = world.wave([]);
    let id = wave.add(Spec::new("idle").days(20)).unwrap();
    world.policy("wave", r#"when "session.age > days(60)"; trash after="90d""#);
    let shown = world.run(&format!("explain policy.kdl {id}")).exits(0);
    shown.prints("A `when` condition depends on the date").prints("own cleanup deletes sessions after 30d");
}
