//! `retain log`

use retain_synth::Spec;

use crate::world::World;

#[test]
fn lists_runs_newest_first_and_shows_a_receipt_without_titles() {
    let world = World::new();
    world.zuno([Spec::new("old").title("Quarterly layoffs").days(100)]);
    world.run("log").exits(0).prints("no run");
    world.policy("zuno", r#"trash after="90d""#);
    let run = world.json("apply policy.kdl --yes")["run"].as_str().unwrap().to_owned();
    world.json("restore --all --yes");
    world.run("log").exits(0).snapshot("log");
    assert_eq!(world.json("log --last 1")["runs"].as_array().unwrap().len(), 1);

    let receipt = &world.json(&format!("log {}", &run[..run.len() - 1]))["runs"][0];
    assert_eq!((&receipt["command"], &receipt["stores"][0]["sessions"][0]["id"]), (&"apply".into(), &"ses_old".into()));
    let shown = world.run(&format!("log {run}")).exits(0).prints("Policy hash:").prints("Done: 1 trashed");
    assert!(!(shown.stdout + &*world.json("log").to_string()).contains("layoffs"));
    world.run("log typo").exits(1).complains("there is no run `typo`");
    world.run("log --last 0").exits(2);
}

#[test]
fn a_damaged_receipt_does_not_hide_the_others() {
    let world = World::new();
    world.zuno([Spec::new("old").days(100)]);
    world.policy("zuno", r#"trash after="90d""#);
    world.json("apply policy.kdl --yes");
    world.write("home/.local/share/zuno/.retain/runs/99-0.json.zst", "torn");
    world.run("log").exits(1).prints("1 trashed").complains("99-0.json.zst");
}
