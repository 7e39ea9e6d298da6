//! `retain fmt`

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::world::World;

const UNTIDY: &str = "store   \"zuno\" // ours\nrule \"r\" {\ntrash after=\"9d\";\n}\n";
const TIDY: &str = "store \"zuno\" // ours\nrule \"r\" {\n    trash after=\"9d\"\n}\n";

#[test]
fn check_shows_the_change_and_makes_none() {
    let world = World::new();
    world.write("a.kdl", UNTIDY);
    world.write("b.kdl", TIDY);
    world.run("fmt --check .").snapshot("fmt-check");
    assert_eq!(world.run("fmt --check . --format json").exits(1).json()["changed"][0]["file"], "a.kdl");
    assert_eq!(world.read("a.kdl"), UNTIDY);
}

#[test]
fn a_file_keeps_its_permissions_and_a_link_stays_a_link() {
    let world = World::new();
    let real = world.write("elsewhere/real", UNTIDY);
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    symlink(&real, world.root.join("a.kdl")).unwrap();
    world.run("fmt a.kdl").exits(0).prints("1 file formatted");
    assert_eq!(world.read("elsewhere/real"), TIDY);
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    world.run("fmt --check a.kdl").exits(0);
}

#[test]
fn a_broken_file_is_left_alone_and_the_others_are_formatted() {
    let world = World::new();
    world.write("a.kdl", "rule  \"open\" {\n");
    world.write("b.kdl", UNTIDY);
    world.run("fmt .").exits(1).complains("a.kdl:1:");
    assert_eq!([world.read("a.kdl"), world.read("b.kdl")], ["rule  \"open\" {\n", TIDY]);
}
