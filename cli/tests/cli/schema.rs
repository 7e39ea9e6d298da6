//! `retain schema`

use std::fs;

use crate::world::{PROJECT, World};

#[test]
fn the_committed_schemas_are_current() {
    let world = World::new();
    let refusal = world.run("schema none").exits(2).stderr;
    let names = refusal.split("possible values: ").nth(1).unwrap().split(']').next().unwrap();
    for name in names.split(',').map(str::trim) {
        let committed = fs::read_to_string(format!("{PROJECT}/schemas/{name}.json")).unwrap_or_default();
        let is_current = committed == world.run(&format!("schema {name}")).exits(0).stdout;
        assert!(is_current, "run `cargo run -p retain -- schema {name} > schemas/{name}.json`");
    }
    assert_eq!(fs::read_dir(format!("{PROJECT}/schemas")).unwrap().count(), names.split(',').count());
}

#[test]
fn a_policy_can_be_printed_in_its_compiled_form() {
    let world = World::new();
    world.policy("zuno", r#"trash after="1w""#);
    let step = &world.json("schema --compile policy.kdl")["rules"][0]["steps"][0];
    assert_eq!((&step["action"], &step["trigger"]["window"]), (&"trash".into(), &"PT168H".into()));
}
