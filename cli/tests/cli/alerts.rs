//! The shipped alerts, and what they and webhooks rely on.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use retain_synth::Spec;

use crate::world::{PROJECT, World, tool};

fn gauge(world: &World, name: &str) -> Option<u64> {
    let metrics = world.read("m.prom");
    metrics.lines().find(|line| line.starts_with(&format!("{name}{{")))?.rsplit_once(' ')?.1.parse().ok()
}

#[test]
fn promtool_passes_the_rules() {
    let Some(promtool) = tool("promtool", "Prometheus") else { return };
    let world = World::new();
    let tests = format!("{PROJECT}/deploy/alerts.test.yml");
    world.finish(world.program(promtool.to_str().unwrap()).args(["test", "rules", &tests])).exits(0);
}

#[test]
fn an_old_pin_is_healthy_and_no_store_is_not() {
    let world = World::new();
    world.policy("hermes", r#"trash after="90d""#);
    world.run("apply policy.kdl --yes --metrics m.prom").exits(0);
    assert_eq!(gauge(&world, "retain_stores_found"), Some(0));
    assert_eq!(gauge(&world, "retain_last_success_timestamp_seconds"), Some(0));

    world.hermes([Spec::new("pin").days(400).pinned()]);
    world.run("apply policy.kdl --yes --metrics m.prom").exits(0);
    assert_eq!(gauge(&world, "retain_overdue_sessions"), Some(0));
    assert_eq!(gauge(&world, "retain_protected_sessions"), Some(1));
    let rules = include_str!("../../../deploy/alerts.yml");
    for name in rules.split([' ', '{']).filter(|word| word.starts_with("retain_")) {
        assert!(gauge(&world, name).is_some(), "the alerts use `{name}`");
    }
}

#[test]
fn a_webhook_takes_its_token_from_the_environment() {
    let (world, server) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let hook = format!("notify webhook=\"http://{}/\" token-env=\"HOOK\"", server.local_addr().unwrap());
    world.write("p.kdl", format!("store \"zuno\"\n{hook}\n"));
    world.run("apply p.kdl --yes").exits(0).complains("`HOOK`, which should have its token, is not set");

    let retain = world.command(&["apply", "p.kdl", "--yes"]).env("HOOK", "s3cret\n").spawn().unwrap();
    let (mut client, _) = server.accept().unwrap();
    let lines = BufReader::new(&client).lines().map(Result::unwrap);
    let request: Vec<_> = lines.take_while(|line| !line.starts_with('{')).collect();
    client.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    assert_eq!(world.outcome(retain.wait_with_output().unwrap()).exits(0).stderr, "");
    assert!(request.iter().any(|line| line == "authorization: Bearer s3cret"), "{request:?}");
}
