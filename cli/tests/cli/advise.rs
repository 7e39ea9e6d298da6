//! The thresholds and the answers are tested beside the advisor, where a disk can be injected.

use retain_synth::Spec;

use crate::world::World;

#[test]
fn with_nothing_to_ask_it_prints_and_writes_nothing() {
    let world = World::new();
    let silent = world.run("advise").exits(0);
    assert_eq!((&*silent.stdout, &*silent.stderr, world.tree().len()), ("", "", 0));
    assert_eq!(world.json("advise"), serde_json::json!({"format": 1, "silent": "enough-space", "question": null}));
}

#[test]
fn it_never_fails_a_start_up() {
    let world = World::new();
    world.zuno([Spec::new("old").days(400)]);
    world.write("home/.local/state/retain/auto.json", "{");
    world.write("bad.kdl", "rule {");
    for line in ["advise", "advise bad.kdl", "advise --policy absent.kdl", "advise --store nonsense"] {
        assert_eq!(world.run(line).exits(0).stdout, "", "{line}");
    }
    world.run("advise bad.kdl").complains("warning:").complains("bad.kdl");
    assert_eq!(world.json("advise bad.kdl")["silent"], "error");
    world.finish(world.command(&["advise"]).env_remove("HOME")).exits(0);
    let in_deleted_folder = r#"mkdir gone && cd gone && rmdir ../gone && exec "$0" advise"#;
    world.finish(world.program("sh").args(["-c", in_deleted_folder, env!("CARGO_BIN_EXE_retain")])).exits(0);
}
