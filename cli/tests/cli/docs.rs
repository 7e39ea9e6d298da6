//! The commands that the manual shows.

use crate::world::World;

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
