//! Which sessions the flags select.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use retain_synth::Spec;
use serde_json::json;

use super::{prune, selected};
use crate::world::{NOW, World, chosen};

fn old(name: &str) -> Spec {
    Spec::new(name).days(100)
}

fn with(sessions: impl IntoIterator<Item = Spec>) -> World {
    let world = World::new();
    world.zuno(sessions);
    world
}

#[test]
fn a_family_is_as_young_as_its_newest_member() {
    let world = with([old("root"), old("kid").parent("ses_root"), Spec::new("grandkid").parent("ses_kid")]);
    assert_eq!(selected(&prune(&world, "")), "");
    assert_eq!(selected(&world.json("prune --older-than 0 --all-projects")), "grandkid kid root");
}

#[test]
fn an_old_child_goes_without_its_new_parent() {
    assert_eq!(selected(&prune(&with([Spec::new("root"), old("kid").parent("ses_root")]), "")), "kid");
}

#[test]
fn shared_and_compacting_sessions_are_excluded_each_for_its_reason() {
    let world = with([old("busy").set("time_compacting", 1), old("public").shared()]);
    let busy = json!({ "session_id": "ses_busy", "reasons": ["compaction is in progress"] });
    let public = json!({ "session_id": "ses_public", "reasons": ["shared; pass include_shared to cross"] });
    assert_eq!(prune(&world, "")["excluded"], json!([busy, public]));
    let lifted = prune(&world, "--include-shared --include-recent");
    assert_eq!((selected(&lifted), &lifted["excluded"]), ("public".into(), &json!([busy])));
}

#[test]
fn a_shared_child_keeps_its_root() {
    let world = with([old("a"), old("kid").parent("ses_a").shared()]);
    let report = prune(&world, "");
    assert_eq!(selected(&report), "");
    let reasons = ["protected descendant ses_kid: shared; pass include_shared to cross"];
    assert_eq!(report["excluded"][0], json!({ "session_id": "ses_a", "reasons": reasons }));
    assert_eq!(selected(&prune(&world, "--include-shared")), "a kid");
}

#[test]
fn a_session_touched_within_the_hour_is_excluded() {
    let world = with([Spec::new("a").created(100).days(5.0 / 1440.0)]);
    let reasons = &prune(&world, "--by created")["excluded"][0]["reasons"];
    assert_eq!(reasons, &json!(["recently updated; pass include_recent to cross"]));
    assert_eq!(selected(&prune(&world, "--by created --include-recent")), "a");
}

#[test]
fn a_turn_that_a_server_reports_is_protected() {
    let world = with([old("idle"), old("running")]);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    world.write("home/.local/state/zuno/servers/1-1-1.url", format!("http://{}", server.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let body = r#"{"data":{"ses_running":{"type":"running"}}}"#;
            write!(client, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    let report = prune(&world, "--delete --yes --include-recent");
    assert_eq!(selected(&report), "idle");
    assert_eq!(report["excluded"][0]["reasons"], json!(["reported active by a reachable server"]));
}

#[test]
fn archived_sessions_and_cycles_are_selected_once() {
    let world = with([old("archived").archived(), old("x").set("parent_id", "ses_y"), old("y").parent("ses_x")]);
    assert_eq!(selected(&prune(&world, "")), "archived x y");
}

#[test]
fn the_cutoff_itself_is_kept() {
    let cutoff = NOW.as_millisecond() - 90 * 86_400_000;
    let at = |name, time: i64| old(name).messages(0).set("time_updated", time);
    assert_eq!(selected(&prune(&with([at("on", cutoff), at("past", cutoff - 1)]), "")), "past");
}

#[test]
fn scope_and_clock_each_change_the_selection() {
    let world = with([old("a"), old("b").project("blog"), Spec::new("revived").created(100).days(10)]);
    let select = |flags: &str| selected(&world.json(&format!("prune --older-than 90 {flags}")));
    assert_eq!(select("--all-projects"), "a b");
    assert_eq!(select(&format!("--project {}/work/blog", world.home.display())), "b");
    assert_eq!(select(&format!("--project {}/work/shop --by created", world.home.display())), "a revived");
    world.run("prune --older-than 90 --project nowhere").exits(1).complains("nowhere");
}

#[test]
fn a_project_is_an_id_or_a_directory_and_nothing_else() {
    let world = World::new();
    let opencode = world.opencode([old("a"), old("b").project("blog")]);
    let sql = "SELECT project_id, directory FROM session WHERE id = 'ses_b'";
    let database = rusqlite::Connection::open(&opencode.db).unwrap();
    let names: [String; 2] = database.query_row(sql, [], |row| Ok([row.get(0)?, row.get(1)?])).unwrap();
    drop(database);
    let select = |project: &str| selected(&world.json(&format!("prune --older-than 90 --project {project}")));
    assert_eq!(names.map(|name| select(&name)), ["b", "b"]);
    world.write("unused/file", "");
    assert_eq!([select("unused"), select("unused/../unused")], ["", ""]);
    for unknown in ["nope", "/no/such", "unused/file"] {
        world.run(&format!("prune --older-than 90 --project {unknown}")).exits(1).complains("no project has the id");
    }
    for flag in ["project", "title", "model"] {
        world.run(&format!("prune --older-than 90 --{flag}= --delete --yes")).exits(1).complains("is empty");
    }
}

#[test]
fn the_default_scope_is_the_working_directory() {
    let world = World::new();
    let hermes = world.hermes([old("here"), old("there").project("blog")]);
    std::fs::create_dir_all(hermes.home.project("shop")).unwrap();
    let mut command = world.command(&["prune", "--older-than", "90", "--format", "json"]);
    assert_eq!(selected(&world.finish(command.current_dir(hermes.home.project("shop"))).exits(0).json()), "here");
}

#[test]
fn the_window_is_days_or_a_duration() {
    let world = with([Spec::new("a").days(1.9 / 24.0), old("b")]);
    let select = |window: &str| selected(&world.json(&format!("prune --all-projects --older-than {window}")));
    assert_eq!(["0", "1h", "1.5h", "3MO", "101", "99999999999999999999"].map(select), ["a b", "a b", "b", "b", "", ""]);
    for (window, why) in [("-1", "is negative"), ("3m", "minutes or months"), ("1.5", "has no unit")] {
        world.run(&format!("prune --older-than {window}")).exits(2).complains(why);
    }
}

#[test]
fn filters_narrow_the_selection_together() {
    let world = World::new();
    world.hermes([
        old("a").source("cron").title("Morning DIGEST \"100%\"").set("model", "Small-1"),
        old("b").source("cron").title("Backup").messages(6).set("model", "large-2"),
        old("c").title("Digest of the week").set("model", "large-2"),
        old("d").open().title("Chat").set("model", "other"),
    ]);
    let select = |flags| selected(&prune(&world, flags));
    assert_eq!(select("--source cron"), "a b");
    assert_eq!(select("--source cro*"), "");
    assert_eq!(select("--title digest"), "a c");
    assert_eq!(select("--title \"100%\""), "a");
    assert_eq!(select("--model small"), "a");
    assert_eq!(select("--title digest --model LARGE"), "c");
    assert_eq!(select("--source cron --when session.messages>2"), "b");
    assert_eq!(select("--title digest --when false||true"), "a c");
    assert_eq!(select("--include-open"), "a b c d");
    world.run("prune --older-than 90 --when session.cots>1").exits(1).complains("cost");
}

#[test]
fn the_emitted_policy_selects_the_same() {
    let world = with([old("a").title("Digest"), old("b"), old("public").title("Digest").shared()]);
    let flags = "--title digest --include-shared --trash --emit-policy";
    let emitted = world.run(&format!("prune --older-than 90 --all-projects {flags}")).exits(0);
    emitted.snapshot("prune-emit-policy");
    assert_eq!(prune(&world, flags)["policy"], emitted.stdout);
    world.write("policy.kdl", emitted.stdout);
    assert_eq!(chosen(&world.json("plan policy.kdl"), "trash"), ["ses_a", "ses_public"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_selection_has_every_descendant_of_its_members(
        forest in prop::collection::vec((prop::option::of(0..20_usize), prop::bool::weighted(0.8)), 20),
    ) {
        let session = |(at, (parent, is_old)): (usize, &(Option<usize>, bool))| {
            let session = Spec::new(at.to_string()).messages(0).days(if *is_old { 100 } else { 10 });
            session.set("parent_id", parent.map(|parent| format!("ses_{parent}")))
        };
        let taken = selected(&prune(&with(forest.iter().enumerate().map(session)), ""));
        let is_taken = |at: usize| taken.split(' ').any(|id| id == at.to_string());
        for (at, (parent, is_old)) in forest.iter().enumerate() {
            prop_assert!(is_taken(at) || !parent.is_some_and(is_taken), "{at} stays without its parent");
            prop_assert!(*is_old || !is_taken(at));
        }
    }
}

#[test]
fn of_several_databases_only_a_main_one_is_taken_unasked() {
    let world = World::new();
    let zuno = world.zuno([Spec::new("old").days(100)]);
    let prune = |flags: &str| world.run(&format!("prune --older-than 90 --all-projects {flags}"));
    let channels = ["zuno-dev.db", "zuno-local.db", "zuno-feature.db"];
    for name in channels {
        std::fs::copy(&zuno.db, zuno.data.join(name)).unwrap();
    }
    prune("").exits(0).prints("zuno.db");
    let named = format!("--store zuno={} --store zuno={}/zuno-dev.db", zuno.db.display(), zuno.data.display());
    prune(&named).complains("several stores");
    std::fs::remove_file(&zuno.db).unwrap();
    prune("").complains("several stores");
    for name in &channels[..2] {
        std::fs::remove_file(zuno.data.join(name)).unwrap();
    }
    prune("").complains("looks like a copy");
}

#[test]
fn an_emitted_policy_has_the_lines_that_the_last_apply_had_under_its_store() {
    let world = with([old("a")]);
    let block = " {\n    rows \"notes\" column=\"chat\"\n    detach \"bills\" \"chat\"\n    ignore \"audit\"\n}\n";
    world.write("policy.kdl", format!("store \"zuno\"{block}rule \"all\" {{ keep \"forever\" }}"));
    world.run("apply policy.kdl --yes").exits(0);
    for command in ["prune --older-than 90 --all-projects --trash", "free 1KiB"] {
        assert!(world.run(&format!("{command} --emit-policy")).exits(0).stdout.contains(block), "{command}");
    }
}

#[test]
fn an_emitted_policy_has_the_holds_of_the_policy_that_named_the_stores() {
    let world = with([old("a")]);
    let hold = r#"hold "case" reason="Audit" { match { id "*" } }"#;
    world.write("policy.kdl", format!("store \"zuno\"\n{hold}\nrule \"all\" {{ keep \"forever\" }}"));
    for command in ["prune --older-than 90 --all-projects --trash", "free 1KiB"] {
        assert!(world.run(&format!("{command} --policy policy.kdl --emit-policy")).stdout.contains(hold), "{command}");
    }
}

#[test]
fn a_starter_policy_has_the_lines_that_the_last_apply_had_under_its_store() {
    let world = with([old("a")]);
    let block = " {\n    ignore \"audit\"\n}\n";
    world.write("policy.kdl", format!("store \"zuno\"{block}rule \"all\" {{ keep \"forever\" }}"));
    world.run("apply policy.kdl --yes").exits(0);
    assert!(world.run("init -").exits(0).stdout.contains(block));
}
