//! Policies of several files, and mandatory rules.

use std::fs;
use std::os::unix::fs::symlink;

use retain_synth::Spec;

use crate::world::{World, chosen};

const BASELINE: &str = "store \"zuno\"\nrule \"max-age\" mandatory=#true { delete after=\"1y\" }\n";
const KEEP_ALL: &str = "rule \"all\" { keep \"forever\" }\n";

fn organisation() -> World {
    let world = World::new();
    world.zuno([Spec::new("old").days(400), Spec::new("young").days(200), Spec::new("case").days(400)]);
    world.write("org/baseline.kdl", format!("\u{feff}{BASELINE}import \"legal/*.kdl\"; // and legal's holds"));
    world.write("org/legal/7.kdl", "hold \"case-7\" reason=\"audit\" { match { id \"ses_case\" } }\n");
    world.write("org/teams/web.kdl", format!("{KEEP_ALL}import \"../baseline.kdl\"\nimport \"../legal/7.kdl\"\n"));
    world.write("org/teams/data.kdl", "import \"../baseline.kdl\"\n");
    world
}

fn commit(world: &World) {
    let script = "git init -q && git add org && git -c user.name=t -c user.email=t@example.com commit -qm first";
    world.finish(world.program("sh").args(["-c", script])).exits(0);
}

#[test]
fn only_a_hold_keeps_past_a_mandatory_rule() {
    let world = organisation();
    let plan = world.json("plan org/teams/web.kdl");
    assert_eq!(chosen(&plan, "delete"), ["ses_old"]);
    let sessions = &plan["stores"][0]["sessions"];
    assert_eq!((&sessions[0]["cause"], &sessions[2]["rule"]), (&"held".into(), &"all".into()));
    assert_eq!(sessions[2]["next"]["action"], "delete");
    world.run("explain org/teams/web.kdl ses_young").exits(0).prints("mandatory rule max-age");
}

#[test]
fn a_long_grace_is_no_way_round_a_mandatory_delete() {
    let world = organisation();
    world.policy("zuno", r#"trash after="90d" grace="forever""#);
    world.run("apply policy.kdl --yes").exits(0);
    let run = world.json("apply org/teams/web.kdl --yes");
    assert_eq!(
        (&run["totals"]["purged"], &run["stores"][0]["purges"][0]["sessions"][0]),
        (&1.into(), &"ses_old".into())
    );
}

#[test]
fn a_mandatory_rule_that_only_keeps_is_refused() {
    let world = World::new();
    world.write("p.kdl", "store \"zuno\"\nrule \"least\" mandatory=#true { keep \"forever\" }\n");
    world.run("lint p.kdl").exits(1).prints("use a `hold`");
}

#[test]
fn a_mistake_is_reported_once_in_the_file_that_has_it() {
    let world = organisation();
    world.run("lint org --deny-warnings").exits(0);
    world.run("lint org/legal/7.kdl").exits(0);
    for (text, code, line) in [
        ("// a\nhold \"h\" reason=\"r\" untl=\"2030-01-01\"\n", "unknown-name", 2),
        ("rule \"open\" {\n", "syntax", 1),
        ("\n\nimport \"gone/*.kdl\"\n", "import-failed", 3),
        ("import \"gone.kdl\"\n", "import-failed", 1),
        ("hold \"case-7\" reason=\"again\"\n", "duplicate-name", 1),
    ] {
        world.write("org/legal/8.kdl", text);
        let found = world.run("lint org --format json").exits(1).json();
        let [finding] = &found["findings"].as_array().unwrap()[..] else { panic!("{found}") };
        assert_eq!((&finding["file"], &finding["code"]), (&"org/legal/8.kdl".into(), &code.into()));
        assert_eq!(finding["start"]["line"], line);
        world.run("apply org/teams/web.kdl --yes").exits(1);
    }
    world.write("org/legal/8.kdl", "import \"../baseline.kdl\"\n");
    world.run("lint org/teams/web.kdl").exits(1).prints("import-cycle");
}

#[test]
fn a_saved_plan_carries_its_imports() {
    let world = organisation();
    world.run("plan org/teams/web.kdl --out plan.json").exits(0);
    fs::remove_dir_all(world.root.join("org")).unwrap();
    assert_eq!(chosen(&world.json("apply plan.json --yes"), "delete"), ["ses_old"]);
}

#[test]
fn a_change_to_the_baseline_is_reported_once_with_its_effect_on_each_team() {
    let world = organisation();
    commit(&world);
    world.run("diff HEAD:org org --fail-if-keeps-more").exits(0).prints("No policy has changed");
    world.write("org/baseline.kdl", world.read("org/baseline.kdl").replace("1y", "2y"));
    let one = "diff HEAD:org/teams/web.kdl org/teams/web.kdl";
    world.run(&format!("{one} --fail-if-removes-more")).exits(0);
    world.run(&format!("{one} --fail-if-keeps-more")).exits(1);
    world.run("diff HEAD:org org --format markdown").exits(0).snapshot("diff-of-a-baseline");

    world.run("capture --reveal id --out f.json").exits(0);
    let twice = world.json(&format!("{one} --fixture f.json --fixture f.json"));
    assert_eq!((&twice["tried"], &twice["totals"][0]["sessions"]), (&6.into(), &2.into()));
}

#[test]
fn a_new_hold_keeps_more() {
    let world = organisation();
    commit(&world);
    world.write("org/legal/8.kdl", "hold \"all\" reason=\"r\" { match { id \"nobody\" } }\n");
    world.run("diff HEAD:org org --fail-if-keeps-more").exits(1).prints("`legal/8.kdl` has changed");
}

#[test]
fn a_glob_does_not_pass_over_a_folder_that_is_out_of_reach() {
    let world = organisation();
    world.write("cases/eu/holds.kdl", "hold \"eu\" reason=\"r\" { match { id \"ses_old\" } }\n");
    world.write("cases/README", "Not a folder.");
    world.write("cases/closed/notes", "No holds.");
    symlink("../share", world.root.join("cases/us")).unwrap();
    for glob in
        ["cases/*/holds.kdl", "cases/*/*.kdl", "cases/**/*.kdl", &format!("{}/c*/*/*.kdl", world.root.display())]
    {
        world.write("p.kdl", format!("{BASELINE}import \"{glob}\"\n"));
        world.run("plan p.kdl").exits(1).complains("import-failed");
        world.write("share/holds.kdl", world.read("org/legal/7.kdl"));
        assert_eq!(chosen(&world.json("plan p.kdl"), "keep"), ["ses_case", "ses_old", "ses_young"], "{glob}");
        fs::remove_dir_all(world.root.join("share")).unwrap();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_glob_imports_a_file_whose_name_is_not_utf_8() {
    let world = organisation();
    let name: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"M\xfcller.kdl");
    let hold = "hold \"m\" reason=\"r\" { match { id \"ses_old\" } }\n";
    fs::write(world.root.join("org/legal").join(name), hold).unwrap();
    assert_eq!(world.json("plan org/teams/web.kdl")["totals"]["deleted"], 0);
}

#[test]
fn a_saved_plan_waits_for_a_policy_that_is_out_of_reach() {
    let world = organisation();
    world.run("plan org/teams/web.kdl --out plan.json").exits(0);
    world.write("org/legal/8.kdl", "hold \"new\" reason=\"r\" { match { id \"ses_old\" } }\n");
    fs::rename(world.root.join("org"), world.root.join("offline")).unwrap();
    symlink("share", world.root.join("org")).unwrap();
    world.run("apply plan.json --yes").exits(1).complains("cannot read");
    fs::rename(world.root.join("offline"), world.root.join("share")).unwrap();
    assert_eq!(world.json("apply plan.json --yes")["totals"]["deleted"], 0);
}
