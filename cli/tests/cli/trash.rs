//! `retain trash`

use retain_synth::Spec;

use crate::world::World;

/// Four sessions in the trash: one for ever, one held since, and two with a grace of a week.
fn with_trash() -> (World, String) {
    let world = World::new();
    let session = |name: &str| Spec::new(name).title(format!("About {name}")).days(100);
    world.opencode([]);
    world.zuno([session("forever"), session("held").project("billing"), session("a"), session("b")]);
    let policy = r#"
        store "zuno"
        rule "precious" { match { id "ses_forever" }; trash after="90d" grace="forever" }
        rule "rest" { trash after="90d" grace="7d" }
    "#;
    world.write("policy.kdl", policy);
    let run = world.json("apply policy.kdl --yes")["run"].as_str().unwrap().to_owned();
    world.write("policy.kdl", format!(r#"{policy} hold "case" reason="Audit" {{ match {{ project "**/billing" }} }}"#));
    world.json("apply policy.kdl --yes");
    (world, run)
}

fn left(world: &World) -> Vec<String> {
    let list = world.json("trash list --store zuno");
    let bundles = list["stores"][0]["bundles"].as_array().unwrap();
    let mut ids: Vec<_> = bundles.iter().map(|bundle| bundle["sessions"][0].as_str().unwrap().to_owned()).collect();
    ids.sort();
    ids
}

#[test]
fn lists_title_project_size_and_purge() {
    let (world, _) = with_trash();
    let list = world
        .run("trash list")
        .exits(0)
        .prints("ID TITLE PROJECT SIZE KEPT UNTIL")
        .prints("4 sessions in 4 conversations");
    list.prints("ses_held About held billing").prints("KiB held by case").prints("KiB forever").prints("KiB 20");
}

#[test]
fn purges_nothing_before_its_time_unless_it_is_named() {
    let (world, run) = with_trash();
    world.run("trash purge --yes").exits(0).prints("nothing was changed");
    world.run("trash purge ses_a").exits(3).complains("Plan: 1 to purge");
    world.run("trash purge ses_held --yes").exits(3).complains("case");
    world.run("trash purge ses_typo --yes").exits(1).complains("not in the trash");
    assert_eq!(left(&world).len(), 4);
    world.run("trash purge ses_a --yes").exits(0).prints("ses_a About a").prints("Done: 1 purged");
    assert_eq!(left(&world), ["ses_b", "ses_forever", "ses_held"]);
    world.json(&format!("trash purge --run {run} --yes"));
    assert_eq!(left(&world), ["ses_forever", "ses_held"]);
    world.run("trash purge ses_forever --yes").exits(0).prints("The trash still has 1 conversation");
    assert_eq!(left(&world), ["ses_held"]);
}

#[test]
fn purging_all_spares_what_is_held_or_kept_forever() {
    let (world, _) = with_trash();
    assert_eq!(world.json("trash purge --all --yes")["totals"]["purged"], 2);
    assert_eq!(left(&world), ["ses_forever", "ses_held"]);
}

#[test]
fn a_long_id_leaves_room_for_the_title() {
    let world = World::new();
    let claude = world.claude_code([Spec::new("a").title("Choose a queue for order events").days(100)]);
    let transcript = claude.folder("shop").read_dir().unwrap().next().unwrap().unwrap().path();
    world.policy("claude-code", r#"trash after="90d""#);
    world.json("apply policy.kdl --yes");
    let id = transcript.file_stem().unwrap().to_str().unwrap();
    world.run("trash list").exits(0).prints("Choose a queue for order events shop").prints(id);
}

#[test]
fn shared_options_can_stand_before_either_name() {
    let (world, _) = with_trash();
    let expected = world.run("trash list --format json --store zuno").exits(0).stdout;
    for line in ["--format json --store zuno trash list", "--format=json trash --store zuno list"] {
        assert_eq!(world.run(line).exits(0).stdout, expected);
    }
    world.run("--store trash list").exits(2);
    world.run("--format").exits(2);
}
