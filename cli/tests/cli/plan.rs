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
