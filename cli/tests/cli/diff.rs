//! `retain diff`

use retain_synth::Spec;
use serde_json::{Value, json};

use crate::world::World;

const HOLD: &str = r#"hold "case" until="2030-01-01" { match { id "ses_middle" "ses_ancient" } }"#;

fn three_ages() -> World {
    let world = World::new();
    world.zuno([
        Spec::new("ancient").days(400),
        Spec::new("middle").days(60).title("Merger | <b>"),
        Spec::new("young"),
    ]);
    world
}

fn write(world: &World, name: &str, holds: &str, actions: &str) {
    world.write(name, format!("store \"zuno\"\n{holds}\nrule \"r\" {{ {actions} }}\n"));
}

fn changes(diff: &Value) -> Vec<String> {
    let describe = |change: &Value| format!("{} {}", change["id"], change["direction"]).replace('"', "");
    diff["sessions"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn only_changed_fates_are_listed_each_with_its_direction() {
    let world = three_ages();
    for (old, new, id, kind) in [
        (r#"delete after="90d""#, r#"delete after="30d""#, "ses_middle", "removes"),
        (r#"trash after="90d""#, r#"delete after="90d""#, "ses_ancient", "removes"),
        (r#"trash after="90d""#, r#"trash after="90d" grace="29d""#, "ses_ancient", "removes"),
        (r#"trash after="90d" grace="forever""#, r#"trash after="90d" grace="9y""#, "ses_ancient", "removes"),
        (r#"delete after="90d""#, r#"delete after="90d" erase=#true"#, "ses_ancient", "removes"),
        (r#"archive after="90d""#, r#"archive after="30d""#, "ses_middle", "archives"),
    ] {
        write(&world, "old.kdl", "", old);
        write(&world, "new.kdl", "", new);
        assert_eq!(changes(&world.json("diff old.kdl new.kdl")), [format!("{id} {kind}-more")]);
        assert_eq!(changes(&world.json("diff new.kdl old.kdl --fail-if-removes-more")), [format!("{id} {kind}-less")]);
        world.run("diff old.kdl new.kdl --fail-if-removes-more").exits((kind == "removes").into());
    }
    world.run("diff old.kdl old.kdl").exits(0).prints("Both policies treat every session the same");
}

#[test]
fn a_weaker_hold_comes_first_and_the_record_does_not_hide_it() {
    let world = three_ages();
    write(&world, "old.kdl", HOLD, r#"archive after="1h"; trash after="30d""#);
    world.run("apply old.kdl --yes").exits(0);
    write(&world, "new.kdl", "", r#"trash after="30d""#);
    world.run("diff old.kdl new.kdl").snapshot("diff-table");
    world.run("diff old.kdl new.kdl --format markdown").snapshot("diff-markdown");
    let page = world.run("diff old.kdl new.kdl --format html").exits(0).prints("Hold dropped").stdout;
    assert!(!page.contains("<b>") && !page.contains("ses_young"));

    for (hold, weakened) in [
        (HOLD.replace("2030", "2029"), json!([["shortened", 2]])),
        (HOLD.replace(" \"ses_ancient\"", ""), json!([["narrowed", 1]])),
        (HOLD.replace("case", "renamed"), json!([["dropped", 2]])),
        (HOLD.replace("2030", "2031").replace("ses_ancient", "ses_a*"), json!([])),
    ] {
        write(&world, "new.kdl", &hold, r#"archive after="1h"; trash after="30d""#);
        let run = world.run("diff old.kdl new.kdl --fail-if-removes-more --format json");
        let diff = run.exits((weakened != json!([])).into()).json();
        let holds = diff["holds"].as_array().unwrap().iter().map(|hold| json!([hold["change"], hold["sessions"]]));
        assert_eq!(Value::from_iter(holds), weakened, "{hold}");
    }
}

#[test]
fn a_store_may_be_new_gone_or_renamed() {
    let world = three_ages();
    write(&world, "new.kdl", "", r#"trash after="90d""#);
    world.write("renamed.kdl", world.read("new.kdl").replace("\"zuno\"", "\"mine\" kind=\"zuno\""));
    world.run("capture --reveal id --out f.json").exits(0);
    for source in ["", "--fixture f.json"] {
        assert_eq!(changes(&world.json(&format!("diff /dev/null renamed.kdl {source}"))), ["ses_ancient removes-more"]);
        assert_eq!(changes(&world.json(&format!("diff new.kdl renamed.kdl {source}"))), [""; 0]);
        let gone = world.json(&format!("diff new.kdl /dev/null {source}"));
        assert_eq!(changes(&gone), ["ses_ancient removes-less"]);
        assert_eq!(gone["tried"], 3);
        assert!(gone["totals"][0]["bytes"].as_u64() > Some(0));
    }
    let later = world.json("diff /dev/null new.kdl --fixture f.json --now 2026-02-15");
    assert_eq!(later["totals"][0]["sessions"], 2);
}

#[test]
fn a_store_that_cannot_be_read_is_no_pass() {
    let world = World::new();
    std::fs::write(world.zuno([]).db, "not a database, and long enough to tell").unwrap();
    world.policy("zuno", r#"trash after="90d""#);
    world.run("diff /dev/null policy.kdl").exits(1).complains("cannot read the store `zuno`");
}

#[test]
fn either_side_can_be_in_git_which_is_needed_only_then() {
    let world = three_ages();
    let policy =
        |days| format!("store \"zuno\" path=\"../home/.local/share/zuno\"\nrule \"r\" {{ trash after=\"{days}d\" }}");
    world.write("p/a.kdl", policy(90));
    world.run("diff HEAD:p/a.kdl p/a.kdl").exits(1).complains("in no git repository");
    for line in ["init -q", "add p", "-c user.name=t -c user.email=t@example.com commit -qm first"] {
        world.finish(world.program("git").args(line.split(' '))).exits(0);
    }
    world.write("p/a.kdl", policy(30));
    for old in ["HEAD:p/a.kdl", "HEAD:./a.kdl"] {
        let mut command = world.command(&["diff", old, "a.kdl", "--format", "json"]);
        let diff = world.finish(command.current_dir(world.root.join("p"))).exits(0).json();
        assert_eq!(changes(&diff), ["ses_middle removes-more"]);
    }
    world.run("diff HEAD:p/b.kdl p/a.kdl").exits(1).complains("git finds none");
    world.run("diff absent:p/a.kdl p/a.kdl").exits(1).complains("git has no revision `absent`");
    world.run("diff -- --batch=:p p/a.kdl").exits(1).complains("cannot begin with `-`");

    world.write("p/a:b.kdl", policy(90));
    let without_git = |old| world.finish(world.command(&["diff", old, "p/a.kdl"]).env("PATH", "/nonexistent"));
    without_git("p/a:b.kdl").exits(0);
    without_git("HEAD:p/a.kdl").exits(1).complains("cannot run git");
}

#[test]
fn the_gate_does_not_pass_a_change_that_it_could_not_try() {
    let empty = World::new();
    write(&empty, "old.kdl", "", r#"delete after="90d""#);
    write(&empty, "new.kdl", "", r#"delete after="3d""#);
    empty.run("diff old.kdl new.kdl").exits(0).prints("no session here");
    empty.run("diff old.kdl new.kdl --fail-if-removes-more").exits(1).complains("--fixture");
    empty.run("diff old.kdl old.kdl --fail-if-removes-more").exits(0);

    let world = three_ages();
    write(&world, "old.kdl", "", r#"delete after="90d""#);
    write(&world, "new.kdl", r#"store "wave""#, r#"delete after="90d""#);
    let diff = world.run("diff old.kdl new.kdl --fail-if-removes-more --format json").exits(1).json();
    assert_eq!(diff["untried"], json!(["wave"]));
}

#[test]
fn where_a_policy_acts_and_whom_it_tells_are_noted_without_secrets() {
    let world = three_ages();
    world.write("old.kdl", r#"store "zuno" trash="/bin"; notify "./tell" "secret""#);
    world.write("new.kdl", r#"store "zuno" path="~/.local/*/zuno"; notify webhook="https://example.com/secret""#);
    let notes = [
        "`zuno` is now at `~/.local/*/zuno`",
        "`zuno` now has its trash at its usual place",
        "receipts now go to a webhook at `example.com`",
        "receipts no longer go to the program `./tell`",
    ];
    assert_eq!(world.json("diff old.kdl new.kdl")["notes"], json!(notes));
}

#[test]
fn the_gate_does_not_pass_a_change_that_the_fixture_hides() {
    let world = three_ages();
    world.run("capture --out f.json").exits(0);
    let hidden_by = |old: &str, new: &str| {
        for (name, rules) in [("old.kdl", old), ("new.kdl", new)] {
            world.write(name, format!("store \"zuno\"\n{rules}"));
        }
        let run = world.run("diff old.kdl new.kdl --fixture f.json --fail-if-removes-more --format json");
        let diff = run.json();
        assert_eq!(diff["removes_more"], false);
        run.exits((diff["hidden_by"] != json!([])).into());
        diff["hidden_by"].clone()
    };
    let rule = |condition: &str, actions: &str| format!("rule \"r\" {{ match {{ {condition} }}; {actions} }}\n");
    let (mild, harsh) = (r#"trash after="90d""#, r#"delete after="7d""#);
    for (fact, condition) in [("project", r#"project "~/shop""#), ("title", r#"title "M*""#), ("id", r#"id "ses_*""#)] {
        assert_eq!(hidden_by(&rule(condition, mild), &rule(condition, harsh)), json!([fact]));
        assert_eq!(hidden_by(&rule(condition, harsh), &rule(condition, mild)), json!([]));
    }
    let (spared, rest) = (rule(r#"title "M*""#, r#"keep "forever""#), format!("rule \"rest\" {{ {mild} }}"));
    let both = format!("{spared}{rest}");
    assert_eq!(hidden_by(&both, &rest), json!(["title"]));
    assert_eq!(hidden_by(&rest, &both), json!([]));
    // No session is between these two ages, whatever its title.
    assert_eq!(hidden_by(&both, &both.replace("90d", "80d")), json!([]));

    let mut fixture: Value = serde_json::from_str(&world.read("f.json")).unwrap();
    for session in fixture["stores"][0]["sessions"].as_array_mut().unwrap() {
        session.as_object_mut().unwrap().remove("messages").unwrap();
    }
    world.write("f.json", fixture.to_string());
    let short = r#"when "session.messages < 10""#;
    assert_eq!(hidden_by(&rule(short, mild), &rule(short, harsh)), json!(["messages"]));
}
