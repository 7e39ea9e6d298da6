//! `retain restore`

use retain_synth::Spec;

use crate::world::World;

#[test]
fn a_run_comes_back_whole_in_every_kind_of_store() {
    let world = World::demo();
    let stores = ["claude-code", "codex", "hermes", "opencode", "wave", "zuno"].map(|kind| format!("store {kind:?}\n"));
    world.write("policy.kdl", format!("{}rule \"r\" {{ trash after=\"200d\" }}", stores.concat()));
    let sessions = || {
        world.json("plan policy.kdl")["stores"]
            .as_array()
            .unwrap()
            .iter()
            .map(|store| store["sessions"].as_array().unwrap().len())
            .collect::<Vec<_>>()
    };
    let before = sessions();
    let run = world.json("apply policy.kdl --yes")["run"].as_str().unwrap().to_owned();
    assert!(sessions().iter().zip(&before).all(|(now, before)| now < before));
    world.run(&format!("restore --run {run} --yes --policy policy.kdl")).exits(0).prints("Restored from the trash");
    assert_eq!(sessions(), before);
    world.run("trash list").exits(0).prints("The trash is empty");
}

#[test]
fn an_id_brings_back_its_family_and_no_other() {
    let world = World::new();
    let zuno =
        world.zuno([Spec::new("a").days(100), Spec::new("kid").days(100).parent("ses_a"), Spec::new("b").days(100)]);
    world.policy("zuno", r#"trash after="90d""#);
    world.json("apply policy.kdl --yes");
    world.run("restore ses_kid").exits(3).complains("Plan: 2 to restore").complains("--yes");
    world.run("restore ses_kid ses_typo --yes").exits(1).complains("`ses_typo` is not in the trash");
    assert_eq!(zuno.ids().unwrap().len(), 0);
    world.run("restore ses_kid --yes").exits(0).prints("Done: 2 restored");
    assert_eq!(zuno.ids().unwrap(), ["ses_a", "ses_kid"]);
    assert_eq!(world.json("restore --all --yes")["stores"][0]["restored"][0]["sessions"][0], "ses_b");
    world.run("restore --all").exits(0).prints("nothing was changed");
}

#[test]
fn a_conflict_overwrites_nothing_and_fails() {
    let world = World::new();
    let transcript = {
        let wave = world.wave([Spec::new("old").days(100)]);
        wave.folder("shop").read_dir().unwrap().next().unwrap().unwrap().path()
    };
    world.policy("wave", r#"trash after="90d""#);
    world.json("apply policy.kdl --yes");
    world.write(transcript.to_str().unwrap(), "newer work\n");
    world.run("restore --all --yes").exits(1).prints("stays in the trash");
    assert_eq!(world.read(transcript.to_str().unwrap()), "newer work\n");
}

#[test]
fn takes_exactly_one_selection() {
    let world = World::new();
    world.run("restore --yes").exits(2).complains("retain trash list");
    for line in ["restore a --all", "restore a --run r", "restore --run r --all"] {
        world.run(line).exits(2);
    }
    world.run("restore --run typo").exits(1).complains("nothing of the run `typo`");
}

#[test]
fn sizes_say_that_the_trash_uses_space_and_is_compressed() {
    let world = World::new();
    world.wave([Spec::new("old").days(100).messages(4000)]);
    world.policy("wave", r#"trash after="90d""#);
    let trashed = world.run("apply policy.kdl --yes").exits(0).prints("once the trash is emptied in 30 days");
    // Of 1.6 MiB, the bundle keeps about 0.5.
    trashed.prints("Freed 1.1 MiB");
    world
        .run("restore --all --yes")
        .exits(0)
        .prints("1 compressed conversation, from the trash")
        .prints("by compressed size");
}

#[test]
fn an_address_in_place_of_a_path_keeps_its_password() {
    let world = World::new();
    world.hermes([Spec::new("a")]);
    for (command, status) in [("restore --from", 2), ("restore --all --policy", 1), ("plan", 1)] {
        let outcome = world.run(&format!("{command} postgresql://app:hunter2@/app?host=/nonexistent")).exits(status);
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
}
