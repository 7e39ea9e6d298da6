//! `retain plan`: saving it, checking it, and its pages.

use std::os::unix::fs::PermissionsExt;

use retain_engine::policy::{Action, compile};
use retain_engine::review::{Bar, Overview};
use retain_engine::syntax::Source;
use retain_synth::Spec;
use serde_json::{Value, from_value};

use crate::world::World;

#[test]
fn a_saved_plan_is_for_its_owner_and_replaces_the_old_one_whole() {
    let world = World::demo();
    let out = world.write("plan.json", "old");
    std::fs::hard_link(&out, world.root.join("before")).unwrap();
    world.run("plan prod.kdl --out plan.json").exits(0);
    assert_eq!(out.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(world.read("before"), "old");
    world.run("plan prod.kdl --out home").exits(1).complains("cannot write `home`");
}

#[test]
fn check_fails_in_every_format_while_a_session_is_due() {
    let world = World::new();
    world.zuno([Spec::new("old").days(100)]);
    for format in ["table", "json", "markdown", "html"] {
        for (days, code) in [(90, 4), (110, 0)] {
            world.policy("zuno", &format!("trash after=\"{days}d\""));
            world.run(&format!("plan policy.kdl --check --format {format}")).exits(code);
        }
    }
}

#[test]
fn markdown_tells_a_reviewer_what_goes() {
    let world = World::demo();
    world.write(
        "prod.kdl",
        world.read("prod.kdl") + r#"hold "case" reason="Ask @legal" { match { project "**/billing" } }"#,
    );
    world.run("plan prod.kdl --format markdown").snapshot("plan-markdown");
}

#[test]
fn every_format_names_the_largest_that_leave_and_titles_stay_text() {
    let world = World::new();
    let title = "Zebra|`x`\x1b[2J</script><img src=x>";
    let small = (0..12).map(|n| Spec::new(format!("s{n}")).days(100).messages(2));
    world.claude_code(small.chain([Spec::new("large").days(100).title(title).messages(40)]));
    world.policy("claude-code", r#"trash after="90d""#);
    let [table, json, markdown, html] = ["table", "json", "markdown", "html"]
        .map(|format| world.run(&format!("plan policy.kdl --format {format}")).exits(0).prints("Zebra").stdout);
    assert!([&table, &json, &markdown, &html].iter().all(|text| !text.contains('\x1b')));
    assert!(markdown.contains("| `` Zebra\\|`x` [2J</script><img src=x> `` |"), "{markdown}");
    assert!(
        !html.contains("<img") && !html.contains(" style=") && !html.contains("http://") && !html.contains("https://")
    );
    let rows = html.split("type=\"application/json\">").nth(1).unwrap().split("</script>").next().unwrap();
    assert_eq!(serde_json::from_str::<Value>(rows).unwrap()["rows"].as_array().unwrap().len(), 13);
}

#[test]
fn the_charts_are_cut_at_the_windows_and_forecast_both_actions() {
    let world = World::new();
    let ages = [1, 45, 46, 100];
    world.zuno((0..12).map(|n| Spec::new(format!("s{n}")).days(ages[n % 4]).project(format!("p{n}"))));
    world.policy("zuno", r#"archive after="20d"; trash after="45d""#);
    let policy = compile(&Source::new("policy.kdl", world.read("policy.kdl")), retain_engine::kinds()).unwrap();
    let overview = Overview::new(&from_value(world.json("plan policy.kdl")).unwrap(), &policy);
    let filled = |bars: &[Bar]| -> Vec<String> {
        let shares = bars.iter().flat_map(|bar| bar.shares.iter().map(move |share| (bar, share)));
        shares.map(|(bar, (action, amount))| format!("{}: {action} {}", bar.label, amount.sessions)).collect()
    };
    let ages = ["up to 7d: keep 3", "30d to 45d: archive 3", "45d to 90d: trash 3", "90d to 180d: trash 3"];
    assert_eq!(filled(&overview.ages), ages);
    assert_eq!(overview.ages[4].cut_offs, ["trash (expire)"]);
    assert_eq!(filled(&overview.forecast), ["Jan 2026: archive 3", "Jan 2026: trash 3", "Feb 2026: trash 3"]);
    assert_eq!((overview.projects.len(), &*overview.projects[9].label), (10, "3 others"));
    assert_eq!(overview.total.share(Action::Trash).sessions, 6);
}

#[test]
fn no_flag_that_writes_a_file_replaces_a_policy() {
    let world = World::new();
    let zuno = world.zuno([Spec::new("old").days(100)]);
    world.policy("zuno", r#"trash after="90d""#);
    let policy = world.read("policy.kdl");
    world.write("rules", &policy);
    world.write("draft.KDL", "rule {");
    std::os::unix::fs::symlink("draft.KDL", world.root.join("link.json")).unwrap();
    let commands =
        ["plan policy.kdl --out", "plan policy.kdl --metrics", "apply policy.kdl -y --metrics", "capture --out"];
    for command in commands {
        for file in ["policy.kdl", "rules", "draft.KDL", "link.json"] {
            world.run(&format!("{command} {file}")).exits(2).complains("is a policy");
        }
    }
    assert_eq!(["policy.kdl", "rules", "draft.KDL"].map(|file| world.read(file)), [&*policy, &policy, "rule {"]);

    world.write("plan.json", "");
    world.run("plan policy.kdl --out plan.json").exits(0);
    world.run("apply plan.json --yes --metrics ./plan.json").exits(2).complains("this command's input");
    assert_eq!(zuno.ids().unwrap(), ["ses_old"]);
}

#[test]
fn out_is_not_for_a_page() {
    let world = World::new();
    world.policy("zuno", r#"trash after="90d""#);
    world.run("plan policy.kdl --format html --out x.html").exits(2).complains("policy.kdl --format html > x.html");
    world.run("plan policy.kdl --format markdown --out x").exits(2).complains("--format markdown > x");
    world.run("plan policy.kdl --out x.md").exits(2).complains("redirect");
    assert!(!world.root.join("x.html").exists());
    world.run("plan policy.kdl --format markdown --out plan.json").exits(0);
}

#[test]
fn the_last_hint_says_what_apply_will_need() {
    let world = World::new();
    world.zuno([Spec::new("public").days(100).shared(), Spec::new("young")]);
    world.policy("zuno", r#"include "shared"; delete after="90d""#);
    world.run("plan policy.kdl").exits(0).prints("Revoke it by hand first, or add `--force`");

    world.write("held.kdl", r#"store "zuno"; hold "case" reason="Audit" { match { id "ses_young" } }"#);
    world.run("apply held.kdl --yes").exits(0);
    let dropped = world.run("plan policy.kdl").exits(0).prints("Restore the hold to the file");
    assert!(!dropped.stdout.contains("retain apply"), "{}", dropped.stdout);
}

#[test]
fn an_empty_home_is_told_how_to_name_a_store() {
    let world = World::new();
    world.policy("zuno", r#"trash after="90d""#);
    assert!(!world.run("plan policy.kdl").exits(0).prints("on a `store` line").stdout.contains("retain status"));
}

#[test]
fn a_trash_that_cannot_be_read_passes_for_neither_empty_nor_erased() {
    let world = World::new();
    world.zuno([Spec::new("old").days(100), Spec::new("young")]);
    world.write("bin.kdl", r#"store "zuno" trash="bin"; rule "r" { trash after="90d" }"#);
    world.run("apply bin.kdl --yes").exits(0);
    std::fs::rename(world.root.join("bin"), world.root.join("unplugged")).unwrap();
    world.run("plan bin.kdl --check").exits(0);
    world.policy("zuno", r#"delete after="90d" erase=#true"#);
    world.run("plan policy.kdl --check").exits(4);
    world.run("trash list").exits(1).prints("Nothing in the trash can be read");
    world.run("rm ses_old --erase --yes").exits(1).complains("that could be read");
}
