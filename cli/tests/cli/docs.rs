//! The commands and the KDL that the manual shows.

use std::fs;
use std::path::Path;

use crate::world::{PROJECT, World};

#[test]
fn every_kdl_block_is_free_of_errors() {
    let (world, project) = (World::new(), Path::new(PROJECT));
    let pages = walkdir::WalkDir::new(project.join("docs")).into_iter().map(|entry| entry.unwrap().into_path());
    for page in pages.chain([project.join("README.md")]).filter(|page| page.extension() == Some("md".as_ref())) {
        let text = fs::read_to_string(&page).unwrap_or_default();
        for (at, block) in text.split("```kdl\n").skip(1).filter_map(|rest| rest.split("```").next()).enumerate() {
            let has = |name: &str| block.lines().any(|line| line.starts_with(name));
            // A part of a policy is given a store to go with it.
            let (ending, store) = match (has("test "), has("store ")) {
                (true, _) => ("test.kdl", ""),
                (_, true) => ("kdl", ""),
                _ => ("kdl", "store \"hermes\"\n"),
            };
            world.write(&format!("{}-{at}.{ending}", page.file_stem().unwrap().display()), [block, store].concat());
        }
    }
    world.run("lint .").exits(0);

    fs::rename(world.root.join("reviews-1.test.kdl"), world.root.join("reviews-0.test.kdl")).unwrap();
    world.run("test reviews-0.kdl --update --deny-unreached").exits(0);
}

#[test]
fn the_examples_of_each_command_run_in_order() {
    let world = World::demo();
    let blocks = include_str!("../../../docs/commands.md").split("```sh\n").skip(1);
    let lines: Vec<_> = blocks.flat_map(|block| block.lines().take_while(|line| *line != "```")).collect();
    assert!(lines.len() > 10);
    for line in lines {
        assert_ne!(world.run(line.strip_prefix("retain ").unwrap()).exits(0).stdout, "", "{line}");
    }
}
