//! `retain unarchive`

use retain_synth::{Spec, inspect};

use crate::world::World;

#[test]
fn undoes_an_id_or_a_run_and_leaves_the_users_own_archive() {
    let world = World::new();
    let zuno = world.zuno([Spec::new("a").days(40), Spec::new("b").days(40), Spec::new("mine").days(40).archived()]);
    let archived =
        || inspect::column(&zuno.db, "SELECT id FROM session WHERE time_archived NOT NULL ORDER BY 1").unwrap();
    let before = world.tree();
    world.policy("zuno", r#"archive after="30d""#);
    let done = world.run("apply policy.kdl --yes").exits(0);
    world.run("unarchive ses_a").exits(3);
    world.run("unarchive ses_a --yes").exits(0).snapshot("unarchive");
    assert_eq!(archived(), ["ses_b", "ses_mine"]);
    world.run("unarchive ses_a --yes").exits(1).complains("`ses_a` is not archived");

    let way_back = done.stdout.lines().last().unwrap().trim().strip_prefix("retain ").unwrap();
    world.run(&format!("{way_back} --yes")).exits(0);
    assert_eq!(world.tree(), before);
    world.run("unarchive --yes").exits(2);
    assert_eq!(world.json("unarchive --all --yes")["stores"][0]["unarchived"][0], "ses_mine");
}
