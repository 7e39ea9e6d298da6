//! `retain rm --user`, and the search that ends an erasure.

use retain_synth::{Spec, Store};
use serde_json::Value;

use crate::world::{World, chosen};

const ERASE: &str = "rm --user 77001 --erase --reason DSR-42 --yes";
const ROUTES: &str = "home/.hermes/sessions/sessions.json";

fn of(user: &str, id: &str) -> Spec {
    Spec::new(id).days(5).set("user_id", user)
}

fn ids(world: &World) -> Vec<String> {
    let list = world.json("ls");
    let mut ids: Vec<_> =
        list["sessions"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().into()).collect();
    ids.sort();
    ids
}

fn remains(report: &Value) -> Vec<String> {
    let remains = report["stores"][0]["searched"]["remains"].as_array().unwrap();
    remains.iter().map(|it| format!("{}: {}", it["place"].as_str().unwrap(), it["why"].as_str().unwrap())).collect()
}

#[test]
fn takes_one_person_from_the_store_and_the_trash_and_no_namesake() {
    for flags in ["", "--erase"] {
        let world = World::new();
        let mut hermes = world.hermes([of("77001", "a"), of("77001", "old").days(200), of("770012", "b")]);
        let mut work = hermes.profile("work").unwrap();
        for session in [of("9", "a"), of("77001", "c")] {
            retain_synth::Store::add(&mut work, session).unwrap();
        }
        retain_synth::Store::close(&mut work).and(retain_synth::Store::close(&mut hermes)).unwrap();
        world.policy("hermes", r#"trash after="90d""#);
        world.run("apply policy.kdl --yes").exits(0);
        world.run("rm --user 7700* --yes").exits(1).complains("has no session in any store");
        let report = world.json(&format!("rm --user 77001 --reason DSR-42 --yes {flags}"));
        assert_eq!((chosen(&report, "delete"), &report["totals"]["purged"]), (vec!["a", "c"], &1.into()));
        assert_eq!(ids(&world), ["a", "b"]);
        assert_eq!(world.json("log")["runs"][0]["reason"], "DSR-42");
    }
}

#[test]
fn the_receipt_says_where_text_remains_and_never_quotes_it() {
    let world = World::new();
    let hermes = world.hermes([of("77001", "a"), of("8", "b")]);
    let said = "my passport is zqxjkvbwpfhg";
    let database = rusqlite::Connection::open(&hermes.db).unwrap();
    database.execute("UPDATE messages SET content = ?1 WHERE session_id = 'a'", [said]).unwrap();
    drop(database);
    world.write("home/.hermes/memories/USER.md", format!("They said: {said}."));
    world.run(ERASE).exits(0).prints("memories/USER.md");
    let receipt = &world.json("log")["runs"][0];
    let [remnant] = &remains(receipt)[..] else { panic!("{:?}", remains(receipt)) };
    assert!(remnant.contains("USER.md: this file belongs to no erased session"), "{remnant}");
    assert!(!receipt.to_string().contains("zqxjkvbwpfhg"));
}

#[test]
fn a_hold_refuses_the_erasure_unless_it_is_skipped() {
    let world = World::new();
    world.hermes([of("77001", "a"), of("77001", "held")]);
    world.write("p.kdl", "store \"hermes\"\nhold \"case\" reason=\"r\" { match { id \"held\" } }");
    world.run("apply p.kdl --yes").exits(0);
    world.run(ERASE).exits(3).complains("`--skip-held`");
    assert_eq!(world.json("audit")["stores"][0]["requests"][0]["completed"], false);
    let report = world.json(&format!("{ERASE} --skip-held"));
    assert!(remains(&report).contains(&"session held: it is held by case".to_owned()));
    assert_eq!(ids(&world), ["held"]);
}

#[test]
fn a_routed_chat_goes_with_its_routes_once_the_gateway_is_stopped() {
    let world = World::new();
    world.hermes([of("77001", "chat").open(), of("8", "other").open()]);
    let routes = r#"{"_note": "x", "k1": {"session_id": "chat"}, "k2": {"session_id": "other"},
        "k3": {"session_id": "pruned", "origin": {"user_id": "77001"}}}"#;
    world.write(ROUTES, routes);
    let pid = world.write("home/.hermes/gateway.pid", format!(r#"{{"pid": {}}}"#, std::process::id()));
    world.run(ERASE).exits(3).complains("stop the gateway");
    assert_eq!(world.read(ROUTES), routes);

    std::fs::remove_file(pid).unwrap();
    world.run("rm --user 77001 --include-open --yes").exits(3).complains("routed");
    world.run(ERASE).exits(0);
    assert_eq!(ids(&world), ["other"]);
    let routes: Value = serde_json::from_str(&world.read(ROUTES)).unwrap();
    assert_eq!(Vec::from_iter(routes.as_object().unwrap().keys()), ["_note", "k2"]);
}

#[test]
fn a_gateway_counts_as_running_while_its_pid_is_unreadable_or_its_database_is_open() {
    let world = World::new();
    let hermes = world.hermes([of("77001", "chat").open()]);
    world.write(ROUTES, r#"{"k1": {"session_id": "chat"}}"#);
    let pid = world.write("home/.hermes/gateway.pid", r#"{"pid": null}"#);
    world.run(ERASE).exits(3).complains("stop the gateway");
    std::fs::remove_file(pid).unwrap();

    let open = std::fs::File::open(&hermes.db).unwrap();
    world.run(ERASE).exits(3).complains("stop the gateway");
    assert_eq!(ids(&world), ["chat"]);
    drop(open);
    world.run(ERASE).exits(0);
}

#[test]
fn a_bundle_of_the_first_release_is_known_by_its_rows() {
    let world = World::new();
    world.hermes([of("77001", "a").days(200), of("77002", "b").days(200), Spec::new("nobody").days(200)]);
    world.policy("hermes", r#"trash after="90d""#);
    world.run("apply policy.kdl --yes").exits(0);
    for bundle in std::fs::read_dir(world.root.join("home/.hermes/.retain/trash")).unwrap() {
        let path = bundle.unwrap().path();
        let mut archive = zstd::decode_all(&std::fs::read(&path).unwrap()[..]).unwrap();
        let start = archive.windows(7).position(|text| text == br#""user":"#).unwrap();
        let length = archive[start..].iter().position(|byte| *byte == b',').unwrap();
        archive[start..=start + length].fill(b' ');
        std::fs::write(path, zstd::encode_all(&archive[..], 1).unwrap()).unwrap();
    }
    assert_eq!(world.json("ls --user 77002")["sessions"][0]["id"], "b");
    assert_eq!(world.json(ERASE)["totals"]["purged"], 1);
    assert_eq!(ids(&world), ["b", "nobody"]);
}

#[test]
fn a_hold_on_a_user_outlasts_the_column_that_names_them() {
    let world = World::new();
    let hermes = world.hermes([of("77001", "a")]);
    world.write("p.kdl", "store \"hermes\"\nhold \"case\" reason=\"r\" { match { user \"77001\" } }");
    world.run("apply p.kdl --yes").exits(0);
    let rename = "ALTER TABLE sessions RENAME COLUMN user_id TO person";
    rusqlite::Connection::open(&hermes.db).unwrap().execute_batch(rename).unwrap();
    world.run("rm a --yes").exits(3).complains("case");
}

#[test]
fn a_route_to_a_held_session_in_another_profile_stays() {
    let world = World::new();
    let mut work = world.hermes([of("77001", "chat")]).profile("work").unwrap();
    work.add(of("77001", "dear")).and_then(|_| work.close()).unwrap();
    world.run("keep dear --yes").exits(0);
    world.write(ROUTES, r#"{"k1": {"session_id": "dear", "origin": {"user_id": "77001"}}}"#);
    world.run(&format!("{ERASE} --skip-held"));
    assert!(ids(&world) == ["dear"] && world.read(ROUTES).contains("dear"));
}
