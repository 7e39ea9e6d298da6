//! `retain man` and `retain completions`

use crate::world::World;

#[test]
fn there_is_a_page_for_retain_and_for_each_command() {
    let world = World::new();
    world.run("man").exits(0).prints(".TH retain 1").prints("restore");
    world.run("man --out man/man1").exits(0);
    assert!(world.read("man/man1/retain-prune.1").contains(r"older\-than"));
    assert!(world.read("man/man1/retain-trash-purge.1").contains("grace"));
}

#[test]
fn bash_completes_a_flag() {
    let world = World::new();
    world.write("completions", world.run("completions bash").exits(0).stdout);
    let script =
        ". ./completions; COMP_WORDS=(retain prune --old); COMP_CWORD=2; _retain retain --old prune; echo $COMPREPLY";
    assert_eq!(world.finish(world.program("bash").args(["-c", script])).exits(0).stdout, "--older-than\n");
    assert!(world.json("completions fish")["script"].as_str().unwrap().contains("older-than"));
    world.run("completions cmd").exits(2);
}
