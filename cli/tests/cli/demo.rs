//! `retain demo`

use retain_synth::Spec;

use crate::world::World;

#[test]
fn tells_its_story_and_leaves_nothing_behind() {
    let world = World::new();
    let demo = world.run("demo").exits(0);
    demo.prints("$ retain plan prod.kdl Plan for").prints("Done: 3 deleted, 36 trashed").prints("Done: 2 restored");
    assert_eq!(world.root.read_dir().unwrap().count(), 1);
}

#[test]
fn never_looks_at_the_users_stores() {
    let world = World::new();
    let hermes = world.hermes([Spec::new("mine").days(400)]);
    let before = world.tree();
    let demo = world.finish(world.command(&["demo", "--format", "json"]).env("HERMES_HOME", &hermes.data)).exits(0);
    assert!(!demo.stdout.contains(world.home.to_str().unwrap()));
    let story = demo.json();
    assert_eq!(story["plan"]["totals"]["rows"], story["apply"]["totals"]["rows"]);
    assert_eq!(story["restore"]["applied"], true);
    assert_eq!(world.tree(), before);
    assert!(!hermes.data.join(".retain").exists());
}

#[test]
fn writes_stores_to_practise_on_but_only_into_an_empty_folder() {
    let world = World::new();
    world.run("demo --out home").exits(0).prints("env -i HOME=");
    world.run("status").exits(0).prints("in 6 stores");
    let before = world.tree();
    world.run("demo --out home").exits(1).complains("it is not empty");
    assert_eq!(world.tree(), before);
}

#[test]
fn needs_no_environment() {
    let world = World::new();
    world.finish(world.command(&["demo"]).env_clear().env("TMPDIR", &world.root)).exits(0);
}
