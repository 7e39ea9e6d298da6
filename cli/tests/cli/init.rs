//! `retain init`

use retain_synth::{Spec, Store, Wave};

use crate::world::{NOW, World, chosen, snapshot};

#[test]
fn writes_a_policy_that_trashes_after_90_days() {
    let world = World::new();
    world.zuno([Spec::new("old").days(91), Spec::new("young").days(89)]);
    world.hermes([]).profile("work").unwrap().close().unwrap();
    world.run("init").exits(0).snapshot("init");
    snapshot("init-policy", &world.read("retain.kdl"));
    assert_eq!(chosen(&world.json("plan retain.kdl"), "trash"), ["ses_old"]);
    assert_eq!(world.run("init -").exits(0).stdout, world.read("retain.kdl"));
}

#[test]
fn never_overwrites() {
    let world = World::new();
    world.write("mine.kdl", "// mine");
    world.run("init mine.kdl").exits(1).complains("`mine.kdl` exists");
    assert_eq!(world.read("mine.kdl"), "// mine");
}

#[test]
fn with_no_store_it_names_every_kind() {
    let world = World::new();
    world.json("init");
    let kinds = retain_engine::usual_kinds().collect::<Vec<_>>().join(", ");
    let note = format!("no store at the usual place for {kinds}");
    assert_eq!(world.json("plan retain.kdl")["notes"], serde_json::json!([note]));
}

#[test]
fn keeps_the_paths_that_it_was_given() {
    let world = World::new();
    for user in ["a", "b\"[1]"] {
        Wave::create(&world.root.join(user), NOW).unwrap().add(Spec::new(user).days(100)).unwrap();
    }
    world.run("init home/p.kdl --store wave=a/.wave --store wave=b\"[1]/.wave").exits(0);
    assert_eq!(world.json("plan home/p.kdl")["totals"]["trashed"], 2);
    world.run("init --store zuno").exits(1).complains("no store at");
}

#[test]
fn a_copy_of_a_database_stops_no_command() {
    let world = World::new();
    let zuno = world.zuno([Spec::new("old").days(91), Spec::new("young")]);
    let copy = zuno.data.join("zuno-saved.db");
    let bytes = std::fs::copy(&zuno.db, &copy).unwrap();
    for line in ["init", "init - --store zuno", "capture", "prune --older-than 90 --all-projects", "optimize --yes"] {
        world.run(line).exits(0);
    }
    for line in ["status", "plan retain.kdl", "apply retain.kdl --yes"] {
        world.run(line).exits(0).prints("looks like a copy");
    }
    assert_eq!(copy.metadata().unwrap().len(), bytes);
}

#[test]
fn a_dormant_opencode_project_keeps_its_last_session() {
    let world = World::new();
    world.opencode([Spec::new("last").days(120), Spec::new("earlier").days(200)]);
    world.zuno([Spec::new("elsewhere").days(120)]);
    world.run("init").exits(0);
    world.run("lint retain.kdl --deny-warnings").exits(0);
    assert_eq!(chosen(&world.json("plan retain.kdl"), "trash"), ["ses_earlier", "ses_elsewhere"]);
}

#[test]
fn writes_no_policy_that_knows_less_of_a_store_than_its_own() {
    let world = World::new();
    world.hermes([Spec::new("old").days(91)]);
    let layout =
        retain_engine::built_in_layout("hermes").unwrap().replacen(r#"layout "hermes""#, r#"layout "mine""#, 1);
    world.write("mine.kdl", format!("{layout}\nstore \"mine\" path=\"~/.hermes\""));
    world.run("apply mine.kdl --yes").exits(0);
    world.run("init").exits(1).complains("gives this store another layout");
}

#[test]
fn an_agent_whose_settings_cannot_be_read_gets_backups() {
    let world = World::new();
    world.claude_code([Spec::new("chat").days(1)]);
    world.write("home/.claude/settings.json", "{");
    world.run("init -").exits(0).prints("backup=#true");
}
