//! `retain optimize`

use retain_synth::{Hermes, Spec, inspect};

use crate::world::World;

fn with_free_pages() -> (World, Hermes) {
    let world = World::new();
    let mut hermes = world.hermes((0..10).map(|n| Spec::new(format!("s{n}")).messages(20).passage(2000)));
    hermes.sql.execute("DELETE FROM messages WHERE id % 10 > 0").unwrap();
    hermes.sql.close().unwrap();
    (world, hermes)
}

#[test]
fn shrinks_a_database_in_place_or_by_way_of_another_folder() {
    for line in ["optimize", "optimize --via spare"] {
        let (world, hermes) = with_free_pages();
        std::fs::create_dir(world.root.join("spare")).unwrap();
        let rows = world.tree();
        let size = || hermes.db.metadata().unwrap().len();
        let before = size();
        world.run(line).exits(3).complains("1 to compact");
        let sizes = &world.json(&format!("{line} --yes"))["stores"][0]["compacted"][0];
        assert_eq!((sizes["before"].as_u64(), sizes["after"].as_u64()), (Some(before), Some(size())));
        assert!(size() < before / 2, "{line}");
        assert_eq!(world.tree(), rows);
        inspect::check_sound(&hermes.db).unwrap();
        assert_eq!(world.root.join("spare").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn says_the_sizes_before_and_after() {
    with_free_pages().0.run("optimize --yes").exits(0).snapshot("optimize");
}

#[test]
fn is_refused_beside_an_agent_and_without_a_folder() {
    let (world, hermes) = with_free_pages();
    world.run("optimize --yes --via nowhere").exits(1).complains("`nowhere` is not a folder");
    let agent = rusqlite::Connection::open(&hermes.db).unwrap();
    agent.execute_batch("SELECT * FROM sessions").unwrap();
    world.run("optimize --yes").exits(3).complains("stop its agent first");
}
